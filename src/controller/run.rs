//! One run: from the cached object, through the finalizer, to the user's function and back.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use kube::Client;
use tokio::time::Instant;
use tracing::Instrument;

use super::{
    Action, Cleanup, Context, Controller, Failure,
    dispatcher::Finished,
    finalizer::Finalizer,
    history::{ERROR_LIMIT, Ending, Run},
    queue::{Next, Start},
    state::Job,
};
use crate::{Cache, Cached, Object, error::panic_text};

pub(super) type Handler<K, T> =
    Box<dyn Fn(Arc<K>, Context) -> BoxFuture<'static, Result<T, Failure>> + Send + Sync>;
pub(super) type ErrorHook<K> = Box<dyn Fn(Arc<K>, Failure, Context) -> BoxFuture<'static, ()> + Send + Sync>;
pub(super) type GoneHook<K> = Box<dyn Fn(Cached<K>) -> BoxFuture<'static, ()> + Send + Sync>;

/// The user's functions for one controller.
pub(super) struct Program<K> {
    pub(super) controller: Arc<Controller>,
    pub(super) cache: Cache<K>,
    pub(super) reconcile: Handler<K, Action>,
    pub(super) finalizer: Option<(Finalizer, Handler<K, Cleanup>)>,
    pub(super) on_error: Option<ErrorHook<K>>,
    pub(super) on_gone: Option<GoneHook<K>>,
}

impl<K: Object> Program<K> {
    pub(super) async fn work(self: Arc<Self>, client: Arc<Client>, start: Start, job: Job) -> Finished {
        let Start { key, causes, attempt, waited } = start;
        let span = tracing::info_span!("reconcile", controller = self.controller.name, object = %key, attempt, triggers = %causes);
        let (uid, incarnation) = match job {
            Job::Reconcile { uid, incarnation } => (uid, incarnation),
            Job::Farewell(last) => {
                if let Some((hook, last)) = self.on_gone.as_ref().zip(Cached::recover(last)) {
                    self.run_hook("on_gone", async { hook(last).await }).instrument(span).await;
                }
                return (key, None);
            }
        };
        let cx = Context::new(self.controller.clone(), client, key.clone(), uid, incarnation);
        let started = Instant::now();
        let run = self.attempt(&cx).instrument(span).await.map(|result| {
            let (ending, next) = classify(&result);
            let error = result.err().map(|failure| {
                let text = failure.to_string();
                text[..text.floor_char_boundary(ERROR_LIMIT)].into()
            });
            (Run { causes, started, waited, took: started.elapsed(), ending, error }, next)
        });
        (key, run)
    }

    /// `None` if the object is gone, which its delete event will deal with.
    async fn attempt(&self, cx: &Context) -> Option<Result<Action, Failure>> {
        let object = match cx.primary(&self.cache).await {
            Ok(object) => object?,
            Err(error) => {
                tracing::warn!("the run cannot start: {error}");
                return Some(Err(Failure::error(error)));
            }
        };
        let result = isolate(self.controller.options.timeout, self.serve(object.clone(), cx)).await.flatten();
        if let Err(failure) = &result {
            if cx.is_gone(&self.cache) {
                tracing::debug!("the run failed after its object was deleted: {failure}");
                return None;
            }
            tracing::error!("the run failed: {failure}");
            if let Some(hook) = &self.on_error {
                self.run_hook("on_error", async { hook(object, failure.clone(), cx.clone()).await }).await;
            }
        }
        Some(result)
    }

    async fn serve(&self, object: Arc<K>, cx: &Context) -> Result<Action, Failure> {
        let Some((finalizer, cleanup)) = &self.finalizer else {
            return (self.reconcile)(object, cx.clone()).await;
        };
        let Some(object) = finalizer.add(object, &self.cache, cx).await.map_err(Failure::error)? else {
            return Ok(Action::await_change());
        };
        if object.meta().deletion_timestamp.is_none() {
            return (self.reconcile)(object, cx.clone()).await;
        }
        if finalizer.is_on(&*object) {
            match cleanup(object.clone(), cx.clone()).await? {
                Cleanup::Pending(after) => return Ok(Action::requeue(after)),
                Cleanup::Done => finalizer.remove(object, &self.cache, cx).await.map_err(Failure::error)?,
            }
        }
        Ok(Action::await_change())
    }

    async fn run_hook(&self, name: &str, hook: impl Future<Output = ()>) {
        if let Err(failure) = isolate(self.controller.options.timeout, hook).await {
            tracing::error!("the {name} hook failed: {failure}");
        }
    }
}

async fn isolate<T>(limit: Duration, work: impl Future<Output = T>) -> Result<T, Failure> {
    // The timeout is inside, so that a panic while the cancelled work is dropped is caught too.
    let bounded = AssertUnwindSafe(async { tokio::time::timeout(limit, work).await }).catch_unwind().await;
    bounded.map_err(|panic| Failure::Panic(panic_text(&*panic).into()))?.map_err(|_| Failure::Timeout(limit))
}

fn classify(result: &Result<Action, Failure>) -> (Ending, Next) {
    match result {
        Ok(Action { requeue: None }) => (Ending::Success, Next::Succeeded { requeue: None }),
        Ok(Action { requeue }) => (Ending::Requeue, Next::Succeeded { requeue: *requeue }),
        Err(Failure::Panic(_)) => (Ending::Panic, Next::BackOff),
        Err(Failure::Timeout(_)) => (Ending::Timeout, Next::BackOff),
        Err(failure) => match failure.chosen_retry() {
            None => (Ending::Error, Next::BackOff),
            Some(None) => (Ending::TerminalError, Next::Failed { retry: None }),
            Some(retry) => (Ending::Error, Next::Failed { retry }),
        },
    }
}
