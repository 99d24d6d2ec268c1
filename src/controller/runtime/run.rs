//! One run: it loads the object, bounds the user's functions, and deals with their failure.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use kube::Client;
use tokio::time::Instant;
use tracing::Instrument;

use super::outcome::Outcome;
use crate::{
    Cache, Cached, Error, ErrorKind, Event, Key, Object,
    children::marks::is_holder_label,
    controller::{
        action::{Action, Cleanup, Failure},
        context::{Context, Given, RunSetup},
        core::{Job, Next, RunRecord, Start},
        finalizer::Need,
        shared::Controller,
        tenure::RunTenure,
    },
    error::panic_text,
    write::Snapshot,
};

/// For a run that is not retried by itself, and could not give a Job its TTL.
const EXPIRY_RETRY: Duration = Duration::from_mins(1);

pub(in crate::controller) type Handler<K, T> =
    Box<dyn Fn(Arc<K>, Context) -> BoxFuture<'static, Result<T, Failure>> + Send + Sync>;
pub(in crate::controller) type ErrorHook<K> =
    Box<dyn Fn(Arc<K>, Failure, Context) -> BoxFuture<'static, ()> + Send + Sync>;
pub(in crate::controller) type GoneHook<K> = Box<dyn Fn(Cached<K>) -> BoxFuture<'static, ()> + Send + Sync>;

/// The user's functions for one controller.
pub(in crate::controller) struct Program<K> {
    pub(in crate::controller) controller: Arc<Controller>,
    pub(in crate::controller) cache: Cache<K>,
    pub(in crate::controller) reconcile: Handler<K, Action>,
    pub(in crate::controller) cleanup: Option<Handler<K, Cleanup>>,
    pub(in crate::controller) needs_finalizer: Option<Need<K>>,
    pub(in crate::controller) on_error: Option<ErrorHook<K>>,
    pub(in crate::controller) on_gone: Option<GoneHook<K>>,
}

/// Where an object stands with the controller's selectors.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Standing {
    Selected,
    /// It has left, and stays in the cache until its finalizer is off: see `cleans_up_on_leaving`.
    Leaving,
    /// It has left the cache, and is being deleted.
    Left,
}

impl<K: Object> Program<K> {
    /// There is no record of a hook, or of a run whose object is gone: its delete event deals with that.
    pub(in crate::controller) async fn work(
        self: Arc<Self>,
        client: Arc<Client>,
        tenure: RunTenure,
        start: Start,
        job: Job,
    ) -> Option<(RunRecord, Next)> {
        let Start { key, causes, attempt, waited, resync } = start;
        let span = tracing::info_span!("reconcile", controller = &*self.controller.name, object = %key, attempt, triggers = %causes);
        let cx = match job {
            Job::Reconcile { id, uid, is_first, memory } => {
                Context::new(RunSetup { id, uid, tenure, client, memory, is_first, is_resync: resync })
            }
            Job::Gone(last) => {
                let (hook, last) = self.on_gone.as_ref().zip(Cached::recover(last))?;
                let result = isolate(self.controller.options.timeout, async { hook(last).await })
                    .instrument(span)
                    .await;
                result.err().inspect(|failure| self.log(&key, format!("the on_gone hook failed: {failure}")));
                return None;
            }
        };
        let started = Instant::now();
        let Outcome { ending, next, summary: error, .. } = self.attempt(&cx).instrument(span).await?;
        let took = started.elapsed();
        let sent_applies = cx.end_run(matches!(next, Next::Succeeded { .. }));
        Some((RunRecord { causes, started, waited, took, ending, error, sent_applies }, next))
    }

    async fn attempt(&self, cx: &Context) -> Option<Outcome> {
        let (object, standing) = match self.load(cx).await {
            Ok(loaded) => loaded?,
            Err(error) => return Some(Box::pin(self.fail_to_start(cx, error)).await),
        };
        let limit = self.controller.options.timeout;
        let serve = async {
            let action = self.serve(object.clone(), standing, cx).await?;
            cx.flush_conditions::<K>().await.map_err(Failure::error)?;
            Ok(action)
        };
        let mut outcome = self.outcome(isolate(limit, serve).await.flatten());
        if let Some((failure, text)) = &outcome.failure {
            if cx.is_gone(&self.cache) {
                tracing::debug!("the run failed after its object was deleted: {text}");
                return None;
            }
            // A plan has the failure in its report.
            if cx.draft().is_none() {
                self.log(cx.key(), format!("the run failed: {text}"));
            }
            let is_paused = cx.heeds_pause(object.meta());
            // Boxed, as it is large and rare.
            Box::pin(self.after_failure(object, cx, failure, text)).await;
            // A reconciler may well fail for good because its Job has.
            let expire = async { cx.let_all_expire(false).await.map_err(Failure::error) };
            if !is_paused && let Err(why) = isolate(limit, expire).await.flatten() {
                self.log(cx.key(), format!("a finished Job could not be given its TTL: {why}"));
                outcome.next = outcome.next.at_the_latest(EXPIRY_RETRY);
            }
        }
        if let Some(wait) = cx.postponed_write() {
            outcome.next = outcome.next.at_the_latest(wait);
        }
        Some(outcome)
    }

    /// The object to run, unless it is gone.
    async fn load(&self, cx: &Context) -> Result<Option<(Arc<K>, Standing)>, Error> {
        let Some(cached) = cx.primary(&self.cache).await? else {
            let leaver = Box::pin(cx.fetch_leaver()).await?;
            return leaver.map(|stored| Ok((self.shaped(cx, &stored)?, Standing::Left))).transpose();
        };
        let mut object = without_holder_labels(cached.decode_for_one_reader()?);
        cx.give_labels(cached.identity().labels());
        cx.give(object.meta(), Given::Cached(cached.erased()));
        if cx.doubts_cache()
            && let Some(served) = Box::pin(cx.fetch_if_cache_differs()).await?
        {
            object = self.shaped(cx, &served)?;
        }
        let standing = if self.is_selected(&cached) { Standing::Selected } else { Standing::Leaving };
        Ok(Some((object, standing)))
    }

    async fn fail_to_start(&self, cx: &Context, mut error: Error) -> Outcome {
        if error.kind() == ErrorKind::Decode {
            match cx.finalize_undecoded().await {
                Ok(true) => return self.outcome(Ok(Action::await_change())),
                Ok(false) => {}
                Err(other) => error = other,
            }
        }
        self.log(cx.key(), format!("the run cannot start: {error}"));
        if error.kind() == ErrorKind::Decode {
            let note = format!(
                "{} can neither reconcile nor clean up this object until it is mended: {error}",
                self.controller.name
            );
            cx.report(Event::warning("Undecodable", note));
        }
        self.outcome(Err(Failure::error(error)))
    }

    fn outcome(&self, result: Result<Action, Failure>) -> Outcome {
        self.controller.summarize(|summary| summary.result.clone_from(&result));
        Outcome::of(result)
    }

    /// An object outside the selector is in the cache only until its finalizer is off.
    fn is_selected(&self, object: &Cached<K>) -> bool {
        !self.controller.options.cleans_up_on_leaving
            || self
                .cache
                .erased()
                .scope()
                .local
                .as_ref()
                .is_none_or(|it| it.selects(object.identity().labels()))
    }

    async fn after_failure(&self, object: Arc<K>, cx: &Context, failure: &Failure, text: &str) {
        let limit = self.controller.options.timeout;
        let wrote_itself = cx.begin_error_hook();
        let is_reported =
            self.controller.options.reports_readiness && object.meta().deletion_timestamp.is_none();
        let report = async {
            if is_reported {
                cx.report_failure::<K>(failure, text).await
            } else {
                cx.flush_conditions::<K>().await
            }
        };
        // The run's own error is often the same, and is the one to read.
        if let Err(why) = isolate(limit, report).await.and_then(|result| result.map_err(Failure::error)) {
            tracing::debug!("the failure could not be put in the status: {why}");
        }
        let Some(hook) = &self.on_error else { return };
        let call = async {
            // A hook that edits the status that it is given must start from what the run has stored.
            let current = if wrote_itself { self.current(cx).await? } else { Some(object) };
            if let Some(current) = current {
                hook(current, failure.clone(), cx.clone()).await;
            }
            cx.flush_conditions::<K>().await
        };
        if let Err(why) = isolate(limit, call).await.and_then(|result| result.map_err(Failure::error)) {
            self.log(cx.key(), format!("the on_error hook failed: {why}"));
        }
    }

    pub(super) async fn current(&self, cx: &Context) -> Result<Option<Arc<K>>, Error> {
        cx.fetch_own_object().await?.map(|stored| self.shaped(cx, &stored)).transpose()
    }

    /// The run's object from the server, made to look as it would from the cache.
    pub(super) fn shaped(&self, cx: &Context, stored: &Snapshot) -> Result<Arc<K>, Error> {
        let shows_all = self.cache.erased().shows_managed_fields();
        let mut object: K = if shows_all { stored.decode() } else { stored.decode_without_managed_fields() }?;
        self.cache.shape(&mut object);
        cx.give(object.meta(), Given::Served(stored.clone()));
        Ok(without_holder_labels(Arc::new(object)))
    }

    fn log(&self, key: &Key, failure: String) {
        self.controller.failure_log.add(key, failure, Instant::now());
    }
}

/// The context's writes leave out any copy of them. This also keeps them from the plain client, and out of a checksum.
fn without_holder_labels<K: Object>(mut object: Arc<K>) -> Arc<K> {
    if object.meta().labels.iter().flatten().any(|(name, _)| is_holder_label(name)) {
        let labels = &mut Arc::make_mut(&mut object).meta_mut().labels;
        labels.get_or_insert_default().retain(|name, _| !is_holder_label(name));
        labels.take_if(|labels| labels.is_empty());
    }
    object
}

async fn isolate<T>(limit: Duration, work: impl Future<Output = T>) -> Result<T, Failure> {
    // The timeout is inside, so that a panic while the cancelled work is dropped is caught too.
    let bounded = AssertUnwindSafe(async { tokio::time::timeout(limit, work).await }).catch_unwind().await;
    bounded.map_err(|panic| Failure::Panic(panic_text(&*panic).into()))?.map_err(|_| Failure::Timeout(limit))
}
