//! One run: from the cached object, through the finalizer, to the user's function and back.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use kube::Client;
use tokio::time::Instant;
use tracing::Instrument;

use crate::{
    Cache, Cached, Error, ErrorKind, Event, Key, Object,
    children::marks::is_holder_label,
    controller::{
        action::{Action, Cleanup, Failure},
        context::{Claimed, Context, Given, RunSetup},
        core::{ERROR_LIMIT, Ending, Job, Next, RunRecord, Start},
        finalizer::Need,
        shared::Controller,
        tenure::RunTenure,
    },
    error::{abridge, causes, panic_text},
    write::Snapshot,
};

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
enum Standing {
    Selected,
    /// It has left, and stays in the cache until its finalizer is off: see `cleans_up_on_leaving`.
    Leaving,
    /// It has left the cache, and is being deleted.
    Left,
}

/// How a run went, with any error already in words.
struct Outcome {
    ending: Ending,
    next: Next,
    failure: Option<(Failure, String)>,
    /// The failure, as the status page shows it.
    summary: Option<Box<str>>,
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
            Err(error) => return Some(self.fail_to_start(cx, error)),
        };
        let limit = self.controller.options.timeout;
        let serve = async {
            let action = match standing {
                Standing::Left => Box::pin(self.serve_deleting(object.clone(), standing, cx)).await?,
                _ => self.serve(object.clone(), standing, cx).await?,
            };
            cx.flush_conditions::<K>().await.map_err(Failure::error)?;
            Ok(action)
        };
        let outcome = self.outcome(isolate(limit, serve).await.flatten());
        if let Some((failure, text)) = &outcome.failure {
            if cx.is_gone(&self.cache) {
                tracing::debug!("the run failed after its object was deleted: {text}");
                return None;
            }
            // A plan has the failure in its report.
            if cx.draft().is_none() {
                self.log(cx.key(), format!("the run failed: {text}"));
            }
            // Boxed, as it is large and rare.
            Box::pin(self.after_failure(object, cx, failure, text)).await;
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

    fn fail_to_start(&self, cx: &Context, error: Error) -> Outcome {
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

    async fn serve(&self, mut object: Arc<K>, standing: Standing, cx: &Context) -> Result<Action, Failure> {
        let is_selected = standing == Standing::Selected;
        if cx.check_pause(object.meta()) {
            // An object is often paused while it is handed over.
            claim(standing, cx).await?;
            Box::pin(cx.report_pause::<K>()).await.map_err(Failure::error)?;
            return Ok(Action::await_change());
        }
        let needs_finalizer = |object: &K| self.needs_finalizer.as_ref().is_none_or(|needs| needs(object));
        let mut is_needed = is_selected && needs_finalizer(&object);
        // The cleanup deletes things, so the cache's word that the need has ended is not enough.
        if is_selected && !is_needed && cx.has_any_finalizer(&self.controller.cleanup_finalizers) {
            let current = Box::pin(self.current(cx)).await.map_err(Failure::error)?;
            let Some(current) = current else { return Ok(Action::await_change()) };
            is_needed = needs_finalizer(&current);
            object = current;
        }
        let finalizer = self.controller.options.finalizers.first().filter(|_| is_needed);
        let was_written = object.meta().deletion_timestamp.is_none() && self.hold(finalizer, cx).await?;
        let claimed = claim(standing, cx).await?;
        if claimed == Claimed::Lost {
            return Ok(Action::await_change());
        }
        if was_written || claimed == Claimed::Written {
            let Some(stored) = cx.stored_object() else { return Ok(Action::await_change()) };
            object = self.shaped(cx, &stored).map_err(Failure::error)?;
        }
        if object.meta().deletion_timestamp.is_some() {
            return Box::pin(self.serve_deleting(object, standing, cx)).await;
        }
        let is_held = cx.has_any_finalizer(&self.controller.cleanup_finalizers);
        if finalizer.is_none() && is_held {
            match Box::pin(self.clean_up(object.clone(), cx)).await? {
                Cleanup::Pending(after) => return Ok(Action::requeue(after)),
                // Taking the finalizer off is an own write, so nothing else would bring the reconciler back.
                Cleanup::Done if is_selected => return Ok(Action::requeue(Duration::ZERO)),
                Cleanup::Done => {}
            }
        }
        if !is_selected {
            Box::pin(cx.release_if_childless()).await.map_err(Failure::error)?;
            return Ok(Action::await_change());
        }
        // One that could not be given its finalizer has left the selectors.
        if finalizer.is_some() && !is_held {
            return Ok(Action::await_change());
        }
        let result = (self.reconcile)(object.clone(), cx.clone()).await;
        // The run's own write may have taken it off, and that write will not wake the object.
        self.hold(finalizer, cx).await?;
        claim(standing, cx).await?;
        let action = cx.conclude(result?).await?;
        if self.controller.options.reports_readiness {
            return cx.report_success::<K>(action).await.map_err(Failure::error);
        }
        Ok(action)
    }

    /// Puts the finalizer on, in place of any predecessor's. Tells whether that took a request.
    async fn hold(&self, finalizer: Option<&String>, cx: &Context) -> Result<bool, Failure> {
        let Some(name) = finalizer else { return Ok(false) };
        let former = &self.controller.identity.former_finalizers;
        let is_stranded = |old: &String| old != name && cx.has_any_finalizer(std::slice::from_ref(old));
        if cx.has_any_finalizer(std::slice::from_ref(name)) && !former.iter().any(is_stranded) {
            return Ok(false);
        }
        Box::pin(cx.edit_finalizers(Some(name), former)).await.map_err(Failure::error)?;
        Ok(true)
    }

    async fn serve_deleting(
        &self,
        object: Arc<K>,
        standing: Standing,
        cx: &Context,
    ) -> Result<Action, Failure> {
        if let Cleanup::Pending(after) = self.clean_up(object.clone(), cx).await? {
            return Ok(Action::requeue(after));
        }
        // Before the reconciler, so that one which fails on a deleting object does not keep it for ever.
        cx.finalize_outside_children().await.map_err(Failure::error)?;
        if self.cleanup.is_some() || standing == Standing::Left {
            return Ok(Action::await_change());
        }
        cx.conclude((self.reconcile)(object, cx.clone()).await?).await
    }

    /// Calls the cleanup if the object has the finalizer or a predecessor's, and takes those off once it is done.
    async fn clean_up(&self, object: Arc<K>, cx: &Context) -> Result<Cleanup, Failure> {
        let finalizers = &self.controller.cleanup_finalizers;
        if !cx.has_any_finalizer(finalizers) {
            return Ok(Cleanup::Done);
        }
        if let Some(cleanup) = &self.cleanup {
            cx.begin_cleanup();
            if let Cleanup::Pending(after) = cleanup(object, cx.clone()).await? {
                return Ok(Cleanup::Pending(after));
            }
        }
        cx.edit_finalizers(None, finalizers).await.map_err(Failure::error)?;
        Ok(Cleanup::Done)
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

    async fn current(&self, cx: &Context) -> Result<Option<Arc<K>>, Error> {
        cx.fetch_own_object().await?.map(|stored| self.shaped(cx, &stored)).transpose()
    }

    /// The run's object from the server, made to look as it would from the cache.
    fn shaped(&self, cx: &Context, stored: &Snapshot) -> Result<Arc<K>, Error> {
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

async fn claim(standing: Standing, cx: &Context) -> Result<Claimed, Failure> {
    if standing != Standing::Selected {
        return Ok(Claimed::Unchanged);
    }
    cx.claim_finalizers().await.map_err(Failure::error)
}

/// Reconcilers copy their object's labels into Pod templates and selectors, where a new one restarts Pods or is refused.
fn without_holder_labels<K: Object>(mut object: Arc<K>) -> Arc<K> {
    if object.meta().labels.iter().flatten().any(|(name, _)| is_holder_label(name)) {
        let labels = &mut Arc::make_mut(&mut object).meta_mut().labels;
        labels.get_or_insert_default().retain(|name, _| !is_holder_label(name));
        labels.take_if(|labels| labels.is_empty());
    }
    object
}

impl Outcome {
    /// An error's `Display` and `source` are the user's code too.
    fn of(result: Result<Action, Failure>) -> Self {
        let examine = |result: Result<Action, Failure>| {
            let (ending, next) = classify(&result);
            let failure = result.err().map(|failure| (failure.clone(), failure.to_string()));
            let summary = failure.as_ref().map(|(failure, text)| summarise(failure, text));
            Self { ending, next, failure, summary }
        };
        catch_unwind(AssertUnwindSafe(|| examine(result)))
            .unwrap_or_else(|panic| examine(Err(Failure::Panic(panic_text(&*panic).into()))))
    }
}

/// The API server gives its reason last, and anybody else first.
fn summarise(failure: &Failure, text: &str) -> Box<str> {
    match failure {
        Failure::Error(error)
            if causes(&**error).any(|cause| cause.is::<Error>() || cause.is::<kube::Error>()) =>
        {
            abridge(text, ERROR_LIMIT).into()
        }
        _ => text[..text.floor_char_boundary(ERROR_LIMIT)].into(),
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
        Err(failure) if failure.is_terminal() => (Ending::TerminalError, failure.next()),
        Err(failure) => (Ending::Error, failure.next()),
    }
}
