//! A server in memory, for answers that no real one gives. Its tests run in virtual time.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use http_body_util::StreamBody;
use hyper::body::Frame;
use kube::{
    Client,
    client::{Body, retry::RetryPolicy},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tower::{BoxError, ServiceBuilder, ServiceExt, retry::RetryLayer};

pub const JSON: &str = "application/json";
pub const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

/// The size of the chunks of an endless body.
pub const CHUNK: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Asked {
    StreamingList,
    List,
    /// A list of one name, for its version.
    Probe,
    Watch,
}

pub type Answer = http::Response<stream::BoxStream<'static, Bytes>>;

pub fn answer(status: u16, content_type: &str, body: impl Into<Bytes>) -> Answer {
    streamed(status, content_type, stream::iter([body.into()]))
}

pub fn streamed(status: u16, content_type: &str, body: impl Stream<Item = Bytes> + Send + 'static) -> Answer {
    http::Response::builder().status(status).header("content-type", content_type).body(body.boxed()).unwrap()
}

/// `start`, and then `filler` for ever.
pub fn endless(status: u16, content_type: &str, start: &'static [u8], filler: u8) -> Answer {
    let rest = stream::repeat(Bytes::from(vec![filler; CHUNK]));
    streamed(status, content_type, stream::iter([Bytes::from(start)]).chain(rest))
}

pub fn failure(code: u16, reason: &str) -> String {
    json!({"kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": "no"})
        .to_string()
}

pub fn config_map(name: &str) -> Value {
    json!({"metadata": {"namespace": "default", "name": name, "uid": name, "resourceVersion": "1"}})
}

type Script = Box<dyn Fn(Asked) -> Option<Answer> + Send>;

#[derive(Default)]
struct State {
    objects: Vec<Value>,
    version: u64,
    script: Option<Script>,
    open_watches: CancellationToken,
    requests: Vec<(Instant, Asked)>,
}

/// Serves its objects, except where a script answers. A watch from an older version has expired, and
/// one from a newer version is silent.
#[derive(Clone, Default)]
pub struct Server {
    state: Arc<Mutex<State>>,
    /// The most bytes that a client has taken of one body.
    most_read: Arc<AtomicUsize>,
}

impl Server {
    pub fn hold(&self, objects: impl IntoIterator<Item = Value>) {
        let mut state = self.state.lock();
        state.objects = objects.into_iter().collect();
        state.version += 1;
        std::mem::take(&mut state.open_watches).cancel();
    }

    /// Holds `objects` at a version before any that it has had.
    pub fn restore(&self, objects: impl IntoIterator<Item = Value>) {
        self.hold(objects);
        self.state.lock().version = 0;
    }

    /// Ends the open watches, and lets `script` answer from now on.
    pub fn follow(&self, script: impl Fn(Asked) -> Option<Answer> + Send + 'static) {
        let mut state = self.state.lock();
        state.script = Some(Box::new(script));
        state.requests.clear();
        std::mem::take(&mut state.open_watches).cancel();
    }

    /// The requests since the script last changed.
    pub fn requests(&self) -> Vec<(Instant, Asked)> {
        self.state.lock().requests.clone()
    }

    pub fn most_read(&self) -> usize {
        self.most_read.load(Relaxed)
    }

    /// A client with the retries that kube gives one by default.
    pub fn client(&self) -> Client {
        let server = self.clone();
        let service = tower::service_fn(move |request: http::Request<Body>| {
            let (most_read, mut read) = (server.most_read.clone(), 0);
            let count = move |chunk: Bytes| {
                read += chunk.len();
                most_read.fetch_max(read, Relaxed);
                Ok::<_, Infallible>(Frame::data(chunk))
            };
            let answer = server.answer(request.uri().query().unwrap_or(""));
            std::future::ready(Ok::<_, Infallible>(answer.map(|body| StreamBody::new(body.map(count)))))
        });
        let retries = RetryLayer::new(RetryPolicy::server_retry());
        Client::new(ServiceBuilder::new().layer(retries).service(service.map_err(BoxError::from)), "default")
    }

    fn answer(&self, query: &str) -> Answer {
        let parameter = |name| query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
        let asked = match (parameter("watch"), parameter("sendInitialEvents"), parameter("limit")) {
            (Some(_), Some(_), _) => Asked::StreamingList,
            (Some(_), None, _) => Asked::Watch,
            (None, _, Some("1")) => Asked::Probe,
            (None, ..) => Asked::List,
        };
        let mut state = self.state.lock();
        state.requests.push((Instant::now(), asked));
        if let Some(scripted) = state.script.as_ref().and_then(|script| script(asked)) {
            return scripted;
        }
        let version = state.version.to_string();
        let list =
            |items: &[Value]| json!({"metadata": {"resourceVersion": version}, "items": items}).to_string();
        match asked {
            Asked::StreamingList => answer(422, JSON, failure(422, "Invalid")),
            Asked::List => answer(200, JSON, list(&state.objects)),
            Asked::Probe => answer(200, JSON, list(&[])),
            Asked::Watch if parameter("resourceVersion").unwrap().parse::<u64>().unwrap() < state.version => {
                answer(410, JSON, failure(410, "Expired"))
            }
            Asked::Watch => {
                let term = Duration::from_secs(parameter("timeoutSeconds").unwrap().parse().unwrap());
                let open = state.open_watches.clone().run_until_cancelled_owned(sleep(term));
                streamed(200, JSON, stream::pending().take_until(open))
            }
        }
    }
}
