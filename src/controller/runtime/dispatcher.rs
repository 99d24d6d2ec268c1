//! A controller's own task: it gives the core its inputs, and starts and reaps runs.

use std::{
    collections::BTreeMap,
    future::poll_fn,
    pin::pin,
    sync::{Arc, atomic::Ordering},
    task::{self, Poll},
    time::Duration,
};

use futures::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{BoxStream, SelectAll},
};
use kube::Client;
use tokio::{
    task::{AbortHandle, Id, JoinError, JoinSet},
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Key,
    controller::{
        core::{Job, Next, ObjectId, Output, PRIMARY, ResolvedDelta, RunRecord, Start},
        leavers::Leavers,
        shared::Controller,
        source::{AnyDeclared, Source, SourceItem},
        tenure::RunTenure,
    },
    executor::Executor,
    time::later,
    write::{Applier, Snapshot, Target, owned_digest},
};

/// How many changes of one source are taken in before runs get a turn.
const BATCH: usize = 64;

/// How a manager runs and stops a controller.
#[derive(Clone)]
pub(crate) struct Signals {
    /// Start no further run.
    pub(crate) stop: CancellationToken,
    /// Cancel the runs that are under way.
    pub(crate) cancel: CancellationToken,
    pub(crate) executor: Executor,
}

type Ended = Option<(RunRecord, Next)>;

/// Does one job. It catches the panics of the user's functions.
type Runner = Box<dyn Fn(Arc<Client>, RunTenure, Start, Job) -> BoxFuture<'static, Ended> + Send + Sync>;

pub(in crate::controller) struct Dispatcher {
    pub(in crate::controller) controller: Arc<Controller>,
    pub(in crate::controller) declared: Vec<Box<dyn AnyDeclared>>,
    /// `None` is every object.
    pub(in crate::controller) triggers: SelectAll<BoxStream<'static, Option<Key>>>,
    pub(in crate::controller) runner: Runner,
}

/// The jobs that are under way.
#[derive(Default)]
struct Jobs {
    tasks: JoinSet<Ended>,
    keys: BTreeMap<Id, (Key, AbortHandle)>,
}

impl Dispatcher {
    /// Returns once it has been stopped and no run is left.
    pub(super) async fn run(mut self, client: Client, signals: Signals) {
        let controller = self.controller.clone();
        let client = Arc::new(client);
        let mut unsynced = self.subscribe();
        let mut leavers = Leavers::default();
        let mut jobs = Jobs::default();
        let never = later(Instant::now(), Duration::MAX);
        let mut alarm = pin!(sleep_until(never));
        let mut stop = pin!(signals.stop.cancelled());
        loop {
            let nudged = controller.nudge.notified();
            tokio::select! {
                biased;
                () = &mut stop => break,
                Some(ended) = jobs.tasks.join_next_with_id() => {
                    self.reap(&mut jobs, ended);
                    // Changes that are already here belong to the next run, not to one after it.
                    _ = poll_fn(|cx| Poll::Ready(self.take_in(cx, &mut unsynced, &mut leavers))).await;
                }
                () = poll_fn(|cx| self.take_in(cx, &mut unsynced, &mut leavers)) => {}
                () = nudged => {}
                () = &mut alarm => controller.failure_log.summarise(Some(Instant::now())),
            }
            self.accept_offer();
            self.carry_out(&mut jobs, &client, &signals);
            let due = controller.core().wake_at();
            let due = due.into_iter().chain(controller.failure_log.due()).min().unwrap_or(never);
            if alarm.deadline() != due || alarm.is_elapsed() {
                alarm.as_mut().reset(due);
            }
        }
        self.wind_down(&mut jobs, &client, &signals).await;
    }

    async fn wind_down(&mut self, jobs: &mut Jobs, client: &Arc<Client>, signals: &Signals) {
        let controller = self.controller.clone();
        controller.core().stop();
        controller.gateway.stop_waiting();
        while let Some(Some(ended)) = signals.cancel.run_until_cancelled(jobs.tasks.join_next_with_id()).await
        {
            self.reap(jobs, ended);
        }
        if !jobs.keys.is_empty() {
            tracing::warn!(
                controller = &*controller.name,
                runs = jobs.keys.len(),
                "cancelling the runs that are left"
            );
        }
        for (key, _) in jobs.keys.values() {
            controller.core().key_lost(key, Instant::now());
        }
        self.carry_out(jobs, client, signals);
        while let Some(ended) = jobs.tasks.join_next_with_id().await {
            self.reap(jobs, ended);
        }
        controller.failure_log.summarise(None);
    }

    /// Returns the number of sources that must sync before the first run.
    fn subscribe(&mut self) -> usize {
        let controller = &self.controller;
        let subscribe = |declared: Box<dyn AnyDeclared>| {
            Arc::new(declared.subscribe(controller.number_source(), controller.kind.clone()))
        };
        controller.set_sources(self.declared.drain(..).map(subscribe).collect());
        for source in controller.sources().iter() {
            hear_of_other_shards(controller, source);
        }
        controller.sources().iter().filter(|source| source.declared).count()
    }

    /// A change that is still in the feed may be the add of an object, or the end of its predecessor.
    fn accept_offer(&self) {
        if self.controller.core().has_offer() {
            let sources = self.controller.sources();
            let mut core = self.controller.core();
            if sources.first().is_some_and(|primary| primary.feed.is_drained()) {
                core.accept_offer(Instant::now());
            }
        }
    }

    fn carry_out(&self, jobs: &mut Jobs, client: &Arc<Client>, signals: &Signals) {
        let poll = || {
            let mut core = self.controller.core();
            if signals.stop.is_cancelled() {
                core.stop();
            }
            // Read under the lock, so that no run from before a revocation gets the term after it.
            Some((core.poll(Instant::now())?, self.controller.term.load(Ordering::SeqCst)))
        };
        while let Some((output, term)) = poll() {
            match output {
                Output::Start(start, job) => {
                    let key = start.key.clone();
                    let controller = self.controller.clone();
                    let tenure =
                        RunTenure { controller, key: key.clone(), term, cancel: signals.cancel.clone() };
                    let mut work = (self.runner)(client.clone(), tenure.clone(), start, job);
                    // Runs that block can keep this task from aborting the others, so each one looks for itself.
                    let work =
                        poll_fn(move |cx| if tenure.is_over() { Poll::Pending } else { work.poll_unpin(cx) });
                    let task = signals.executor.spawn_in(&mut jobs.tasks, work);
                    jobs.keys.insert(task.id(), (key, task));
                }
                Output::Cancel(key) => {
                    jobs.keys.values().filter(|(its, _)| *its == key).for_each(|(_, task)| task.abort());
                }
                Output::Sweep(id) => self.sweep(&id),
            }
        }
        self.controller.drop_unused_sources();
    }

    /// Ready if anything came in.
    fn take_in(
        &mut self,
        cx: &mut task::Context<'_>,
        unsynced: &mut usize,
        leavers: &mut Leavers,
    ) -> Poll<()> {
        let controller = &*self.controller;
        let mut progress = Poll::Pending;
        controller.taking_in.store(true, Ordering::SeqCst);
        for source in controller.sources().iter() {
            for _ in 0..BATCH {
                // Until the first run, every object is queued anyway.
                let Poll::Ready(item) = source.feed.poll(cx, *unsynced == 0) else { break };
                progress = Poll::Ready(());
                let now = Instant::now();
                match item {
                    SourceItem::Changed(delta) => take_change(controller, source, delta, leavers, now),
                    SourceItem::Lagged => controller.core().lagged(now),
                    SourceItem::Listed(gap) => {
                        source.look(|cache| controller.core().listed(&source.info, &gap, cache, now));
                    }
                    SourceItem::Synced if source.declared => {
                        *unsynced -= 1;
                        if *unsynced == 0 {
                            controller.core().start(now);
                        }
                    }
                    SourceItem::Synced => controller.core().synced(&source.info, now),
                }
            }
        }
        if take_triggers(controller, &mut self.triggers, cx) {
            progress = Poll::Ready(());
        }
        controller.taking_in.store(false, Ordering::SeqCst);
        progress
    }

    /// Has the core forget the object's writes that every cache has caught up with.
    fn sweep(&self, id: &ObjectId) {
        let controller = &*self.controller;
        let now = Instant::now();
        let sources = controller.sources();
        let written = controller.core().begin_sweep(id);
        for source in sources.iter().filter(|source| written.contains(&source.info.resource)) {
            source.look(|cache| {
                controller.core().show_cache(id, &source.info, cache, source.feed.is_drained(), now);
            });
        }
        let mut unfollowed = controller.caches.live();
        unfollowed.retain(|cache| !sources.iter().any(|source| Arc::ptr_eq(&source.cache, cache)));
        let unfollowed =
            unfollowed.iter().map(|cache| cache.scope().kind.resource.clone()).collect::<Vec<_>>();
        controller.core().end_sweep(id, &unfollowed, now);
    }

    fn reap(&self, jobs: &mut Jobs, ended: Result<(Id, Ended), JoinError>) {
        let controller = &*self.controller;
        let now = Instant::now();
        let id = ended.as_ref().map_or_else(JoinError::id, |(id, _)| *id);
        let Some((key, _)) = jobs.keys.remove(&id) else { return };
        let run = match ended {
            Ok((_, run)) => run,
            Err(error) if error.is_cancelled() => None,
            // Even a `Drop` of the user's can panic, and its object must run again.
            Err(error) => {
                controller.failure_log.add(&key, format!("the run failed: {error}"), now);
                Some((RunRecord::of_panic(error.to_string(), now), Next::BackOff))
            }
        };
        #[cfg(feature = "admin")]
        if let (Some(meter), Some((run, next))) = (controller.meter.get(), &run) {
            meter(crate::controller::observe::Measured::of(run, *next));
        }
        let causes = run.as_ref().map(|(run, _)| run.causes.clone());
        let is_hot = controller.core().run_ended(&key, run, now);
        if let Some(causes) = causes.filter(|_| is_hot) {
            tracing::warn!(
                controller = &*controller.name,
                object = %key,
                "this object runs in a hot loop, woken by: {causes}. Look for a write that bypasses the \
                 context, or for another writer that undoes this one's changes"
            );
        }
    }
}

/// Tells whether there were any.
fn take_triggers(
    controller: &Controller,
    triggers: &mut SelectAll<BoxStream<'static, Option<Key>>>,
    cx: &mut task::Context<'_>,
) -> bool {
    let mut any = false;
    let mut all = false;
    for _ in 0..BATCH {
        let Poll::Ready(Some(key)) = triggers.poll_next_unpin(cx) else { break };
        (any, all) = (true, all || key.is_none());
        let Some(key) = key.map(|key| controller.kind.qualify(key, None)) else { continue };
        if let Err(error) = controller.kind.check_namespace(&key) {
            tracing::warn!(controller = &*controller.name, "an outside trigger is ignored: {error}");
        }
        controller.core().triggered(&key, Instant::now());
    }
    if all {
        controller.core().triggered_all(Instant::now());
    }
    any
}

fn hear_of_other_shards(controller: &Arc<Controller>, source: &Arc<Source>) {
    let Some(division) = source.cache.division() else { return };
    let controller = Arc::downgrade(controller);
    let source = Arc::downgrade(source);
    division.listen(move |object| {
        if let Some((controller, source)) = controller.upgrade().zip(source.upgrade())
            && controller.core().passed_by(&source.info, object, Instant::now())
        {
            controller.nudge.notify_one();
        }
    });
}

fn take_change(
    controller: &Controller,
    source: &Source,
    mut delta: ResolvedDelta,
    leavers: &mut Leavers,
    now: Instant,
) {
    let is_primary = source.info.id == PRIMARY;
    if is_primary {
        leavers.hand_back(controller, delta.latest.identity(), now);
    } else if source.follows_leavers {
        leavers.address(&mut delta);
    }
    route(controller, source, &delta, now);
    if source.follows_leavers || (is_primary && delta.gone.is_some()) {
        leavers.review(controller, &delta.latest.identity().key, now);
    }
}

fn route(controller: &Controller, source: &Source, delta: &ResolvedDelta, now: Instant) {
    let appliers = controller.core().changed(&source.info, delta, now);
    let has_kept_its_fields = |applier: &Applier| {
        let digest = |entry: &Arc<_>| {
            let target = Target { kind: source.kind().clone(), key: delta.latest.identity().key.clone() };
            owned_digest(&Snapshot::cached(target, Arc::clone(entry), source.decoder, true), applier)
        };
        source.cache.keeps_fields_of(&applier.manager)
            && delta
                .before
                .as_ref()
                .and_then(digest)
                .is_some_and(|before| Some(before) == digest(&delta.latest))
    };
    for (object, _) in appliers.iter().filter(|(_, applier)| !has_kept_its_fields(applier)) {
        controller.core().applied_fields_changed(object, &source.info, delta, now);
    }
}

/// The report and clones of a context outlive the controller. They must not keep its caches running, nor write.
impl Drop for Dispatcher {
    fn drop(&mut self) {
        self.controller.term.fetch_add(1, Ordering::SeqCst);
        self.controller.set_sources(Arc::default());
        self.controller.core().stop();
    }
}
