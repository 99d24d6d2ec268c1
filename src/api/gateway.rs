//! Sends the requests of a controller's runs.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use kube::Client;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::throttle::Throttle;
use crate::{
    Error, ErrorKind, Key,
    resource::Kind,
    wire::{Call, Reply, SendOnce},
};

/// A request is repeated for this long while the server answers with `Retry-After`.
const RETRY_LIMIT: Duration = Duration::from_mins(1);

/// How many different warnings a controller logs once each. Past that, it logs no new ones.
const REMEMBERED_WARNINGS: usize = 512;

pub(crate) type HttpRequest = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

/// Whether this process is still the one that reconciles an object.
pub(crate) trait Tenure: Send + Sync {
    fn object(&self) -> &Key;

    /// False once the Lease or the object's shard is lost, or the controller has stopped.
    fn is_held(&self) -> bool;

    fn check(&self) -> Result<(), Error> {
        if self.is_held() {
            return Ok(());
        }
        let message = format!(
            "cannot write for {}: this process has stopped, or has lost its Lease or the object's shard",
            self.object()
        );
        Err(Error::new(ErrorKind::LeadershipLost, message))
    }
}

/// What the requests of one controller share.
pub(crate) struct Gateway {
    controller: Arc<str>,
    throttle: Throttle,
    send_once: SendOnce,
    warned: Mutex<BTreeSet<String>>,
}

impl Gateway {
    pub(crate) fn new(controller: Arc<str>, concurrency: usize) -> Self {
        Self {
            throttle: Throttle::new(controller.clone(), concurrency),
            controller,
            send_once: SendOnce::default(),
            warned: Mutex::default(),
        }
    }

    /// Ends all waiting for a turn, so that an overload does not hold up a shutdown.
    pub(crate) fn stop_waiting(&self) {
        self.throttle.stop.cancel();
    }

    /// Whether this warning is new, and so to be logged.
    pub(crate) fn is_first_warning(&self, topic: String) -> bool {
        let mut warned = self.warned.lock();
        warned.len() < REMEMBERED_WARNINGS && warned.insert(topic)
    }
}

/// Makes requests on behalf of one object.
#[derive(Clone, Copy)]
pub(crate) struct Caller<'a> {
    pub(crate) gateway: &'a Gateway,
    pub(crate) client: &'a Client,
    pub(crate) tenure: &'a dyn Tenure,
}

impl Caller<'_> {
    pub(crate) async fn read(
        self,
        call: Call<'_>,
        request: impl FnMut() -> HttpRequest,
    ) -> Result<Reply, Error> {
        self.exchange(call, false, request).await
    }

    /// `request` is called just before each attempt, and not at all if the object is lost by then.
    pub(crate) async fn write(
        self,
        call: Call<'_>,
        request: impl FnMut() -> HttpRequest,
    ) -> Result<Reply, Error> {
        self.exchange(call, true, request).await
    }

    /// Puts a list that a cache makes for a run under the same throttle.
    pub(crate) async fn list<T>(self, list: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let throttle = &self.gateway.throttle;
        let _permit = throttle.permit().await;
        throttle.await_turn().await;
        let sent = Instant::now();
        let result = list.await;
        throttle.note(self.tenure.object(), false, sent, result.as_ref().err());
        result
    }

    async fn exchange(
        self,
        call: Call<'_>,
        is_write: bool,
        mut request: impl FnMut() -> HttpRequest,
    ) -> Result<Reply, Error> {
        let throttle = &self.gateway.throttle;
        let _permit = throttle.permit().await;
        let started = Instant::now();
        loop {
            throttle.await_turn().await;
            // After the waits, as the object can be lost during them.
            if is_write {
                self.tenure.check()?;
            }
            let mut request = request();
            if let Ok(request) = &mut request {
                request.extensions_mut().insert(self.gateway.send_once.clone());
            }
            let sent = Instant::now();
            let result = call.send(self.client, request).await;
            throttle.note(self.tenure.object(), is_write, sent, result.as_ref().err());
            let error = match result {
                Ok(reply) => {
                    self.log_warnings(call.kind, &reply);
                    return Ok(reply);
                }
                Err(error) => error,
            };
            // Only these two codes mean that the request was not carried out.
            let may_repeat = matches!(error.code(), Some(429 | 503)) && error.is_overload();
            let wait = error.requested_wait();
            let is_in_time = !wait.is_zero() && started.elapsed() + wait < RETRY_LIMIT;
            if !(may_repeat && is_in_time && throttle.await_retry(wait).await) {
                return Err(error);
            }
        }
    }

    /// The server warns of a field that it does not know, and of an API that is deprecated.
    fn log_warnings(self, kind: &Kind, reply: &Reply) {
        for header in &reply.warnings {
            let header = String::from_utf8_lossy(header.as_bytes());
            let quoted = header.trim_start_matches("299 - ");
            let text = serde_json::from_str::<String>(quoted).unwrap_or_else(|_| quoted.into());
            // A webhook may put anything in a warning.
            let is_safe = !kind.is_secret() || text.starts_with("unknown field ");
            let text = if is_safe { &text } else { "the text is withheld, as it may quote the Secret" };
            let message = format!("the server warns about {kind}: {text}");
            if self.gateway.is_first_warning(message.clone()) {
                tracing::warn!(controller = &*self.gateway.controller, object = %self.tenure.object(), "{message}");
            }
        }
    }
}
