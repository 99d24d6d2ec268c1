//! The life of each object, from its add to its end, and the choice of what runs next.

use std::{collections::BTreeMap, ops::Bound, sync::Arc, time::Duration};

use foldhash::HashSet;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    cause::Cause,
    dependencies::Dependencies,
    history::{History, RunRecord},
    own_writes::Reaction,
    queue::{Lane, Next, Pacing, Queue, Start},
    resync::Resync,
    types::{HeldShards, ObjectId, SourceId},
    write_log::WriteLog,
};
use crate::{
    Key,
    store::Identified,
    write::{Deletion, Memory},
};

/// All that a controller knows of its objects, as a state machine.
///
/// It takes no lock, reads no clock, holds no cache and starts no task. Time and randomness are passed in, and
/// so is a view of a cache where it needs one. A test can therefore step it through any ordering by hand.
///
/// | Inputs | Methods |
/// |---|---|
/// | The controller | `start`, `stop` |
/// | Its keys | `key_gained`, `key_deleted`, `key_lost` |
/// | Its shards | `divide`, `offer`, `accept_offer`, `cancel_unheld` |
/// | Its caches | `changed`, `passed_by`, `applied_fields_changed`, `listed`, `synced`, `lagged`; and `triggered`, `triggered_all` |
/// | Its runs | `read`, `write_sent`, `write_ended`, `outdated`, `run_ended` |
///
/// After any input, call [`poll`](Self::poll) until it gives nothing, and again at [`wake_at`](Self::wake_at).
///
/// It promises that a key has one job at a time, that no more than `concurrency` are under way, and that a
/// trigger is followed by a run which starts after it, unless it is proven to be the object's own write. Once an
/// object is gone and its job has ended, nothing is kept of it.
///
/// In return, the caller gives it the changes of each cache in order, answers each `Start` with one `run_ended`
/// and each `write_sent` with one `write_ended`, and calls `read` while the cache cannot change. It does not
/// promise that a cancelled run has stopped: that is what `run_ended` tells it.
pub(crate) struct Core {
    pub(super) settings: Settings,
    random: fastrand::Rng,
    pub(super) started: bool,
    resync: Option<Resync>,
    pub(super) queue: Queue,
    pub(super) slots: BTreeMap<Key, Slot>,
    pub(super) dependencies: Dependencies,
    /// When each job that is under way began. A gone hook has no time, as it is no run.
    pub(super) jobs: BTreeMap<Key, Option<Instant>>,
    /// The incarnations that have a run under way, which ask for themselves at each read and write.
    running: HashSet<u64>,
    pub(super) cancellations: Vec<Key>,
    /// There is none if it runs every object.
    pub(super) share: Option<Box<HeldShards>>,
    pub(super) writes: WriteLog,
    incarnations: u64,
    pub(super) runs: u64,
    pub(super) skipped_own_writes: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct Settings {
    pub(crate) concurrency: usize,
    pub(crate) resync: Option<Duration>,
    pub(crate) pacing: Pacing,
    pub(crate) has_gone_hook: bool,
}

pub(crate) enum Output {
    Start(Start, Job),
    /// Cancel the job of this key.
    Cancel(Key),
    /// Show this object's writes to the caches: see [`Core::begin_sweep`].
    Sweep(ObjectId),
}

pub(crate) enum Job {
    Reconcile {
        id: ObjectId,
        uid: Arc<str>,
        is_first: bool,
        memory: Arc<Mutex<Memory>>,
    },
    /// Call the gone hook with the object's last version.
    Gone(Arc<dyn Identified>),
}

/// One name of the controller's kind. The object that was run may be gone while its successor waits.
#[derive(Default)]
pub(super) struct Slot {
    /// The UID of the object that has the name now.
    pub(super) live: Option<Arc<str>>,
    /// All that this object's deletion was ever seen to ask for.
    pub(super) deletion: Deletion,
    pub(super) state: Option<Box<ObjectState>>,
    /// The last version of an object for which the gone hook is still to run.
    awaits_gone_hook: Option<Arc<dyn Identified>>,
}

/// What is kept for an object that has started a run.
#[derive(Default)]
pub(super) struct ObjectState {
    pub(super) incarnation: u64,
    /// Only its runs look inside.
    pub(super) memory: Arc<Mutex<Memory>>,
    pub(super) history: History,
    /// Set if it went during the run that is under way.
    end: Option<End>,
}

enum End {
    Deleted(Arc<dyn Identified>),
    Lost,
}

impl Core {
    pub(crate) fn new(settings: Settings, random: fastrand::Rng) -> Self {
        Self {
            settings,
            random,
            started: false,
            resync: None,
            queue: Queue::new(settings.pacing),
            slots: BTreeMap::new(),
            dependencies: Dependencies::default(),
            jobs: BTreeMap::new(),
            running: HashSet::default(),
            cancellations: Vec::new(),
            share: None,
            writes: WriteLog::default(),
            incarnations: 0,
            runs: 0,
            skipped_own_writes: 0,
        }
    }

    /// Every declared cache has synced, so runs may start.
    pub(crate) fn start(&mut self, now: Instant) {
        self.started = true;
        self.resync = self.settings.resync.map(|period| Resync::new(period, now));
    }

    /// No further job starts.
    pub(crate) fn stop(&mut self) {
        self.started = false;
        self.resync = None;
    }

    /// An object of the controller's kind has come into its cache.
    pub(crate) fn key_gained(&mut self, key: &Key, uid: &str, now: Instant) {
        let slot = self.slots.entry(key.clone()).or_default();
        slot.live = Some(uid.into());
        slot.deletion = Deletion::default();
        let (lane, cause) =
            if self.started { (Lane::Change, Cause::Added) } else { (Lane::Background, Cause::Startup) };
        if self.holds(key) {
            self.queue.trigger(key, lane, cause, now);
        }
    }

    /// The object was deleted or left the watch. Its run may finish, and then the gone hook is called.
    pub(crate) fn key_deleted(&mut self, last: &Arc<dyn Identified>, now: Instant) {
        self.end(&last.identity().key, End::Deleted(last.clone()), now);
    }

    /// The object is no longer this process's to run, though it may exist. Its job is cancelled, and no hook
    /// is called for it.
    pub(crate) fn key_lost(&mut self, key: &Key, now: Instant) {
        if self.jobs.contains_key(key) {
            self.cancellations.push(key.clone());
        }
        self.end(key, End::Lost, now);
    }

    /// A stream of the user's named this key.
    pub(crate) fn triggered(&mut self, key: &Key, now: Instant) {
        self.wake(key, Cause::Outside, now);
    }

    /// A run has found that it may have gone by something outdated, though no change may ever be announced.
    pub(crate) fn outdated(&mut self, key: &Key, now: Instant) {
        self.wake(key, Cause::Changed, now);
    }

    /// A stream of the user's asked for every object.
    pub(crate) fn triggered_all(&mut self, now: Instant) {
        self.wake_all(&Cause::Outside, now);
    }

    /// Changes were missed, so any object may be concerned.
    pub(crate) fn lagged(&mut self, now: Instant) {
        self.wake_all(&Cause::Lagged, now);
    }

    /// Ends a job, and tells whether it shows a hot loop. There is no `run` after a hook, or if the object
    /// was gone or the job cancelled.
    pub(crate) fn run_ended(&mut self, key: &Key, run: Option<(RunRecord, Next)>, now: Instant) -> bool {
        self.runs += u64::from(run.is_some());
        self.jobs.remove(key);
        self.cancellations.retain(|cancelled| cancelled != key);
        let state = self.slots.get_mut(key).and_then(|slot| slot.state.as_deref_mut());
        if let Some(state) = &state {
            self.running.remove(&state.incarnation);
        }
        let Some(state) = state.filter(|state| state.end.is_none()) else {
            self.free(key, now);
            return false;
        };
        let next = run.as_ref().map_or(Next::Succeeded { requeue: None }, |(_, next)| *next);
        let succeeded = matches!(next, Next::Succeeded { .. });
        let is_hot = run.is_some_and(|(run, _)| state.history.add(run));
        self.queue.finish(key, next, self.random.f64(), now);
        self.dependencies.end_run(key, succeeded);
        is_hot
    }

    pub(crate) fn poll(&mut self, now: Instant) -> Option<Output> {
        if let Some(key) = self.cancellations.pop() {
            return Some(Output::Cancel(key));
        }
        self.resync_due_objects(now);
        self.next_job(now).or_else(|| self.next_sweep(now))
    }

    /// When [`poll`](Self::poll) will have something, if no input comes before.
    pub(crate) fn wake_at(&self) -> Option<Instant> {
        let timer = self.queue.next_timer().filter(|_| self.has_room());
        [timer, self.resync.as_ref().map(Resync::due), self.writes.sweep_due()].into_iter().flatten().min()
    }

    /// Whether an object has this name, be it this process's to run or not.
    pub(crate) fn has_object(&self, key: &Key) -> bool {
        self.slots.get(key).is_some_and(|slot| slot.live.is_some())
    }

    /// Whether any object's last run used this source.
    pub(crate) fn uses(&self, source: SourceId) -> bool {
        self.dependencies.uses(source)
    }

    fn resync_due_objects(&mut self, now: Instant) {
        let Some(resync) = &mut self.resync else { return };
        let after = |last: Option<&Key>| {
            let start = last.cloned().map_or(Bound::Unbounded, Bound::Excluded);
            self.slots.range((start, Bound::Unbounded)).map(|(key, _)| key.clone())
        };
        for key in resync.poll(self.slots.len(), after, now) {
            if self.is_live(&key) {
                self.queue.trigger(&key, Lane::Background, Cause::Resync, now);
            }
        }
    }

    fn has_room(&self) -> bool {
        self.started && self.jobs.len() < self.settings.concurrency
    }

    fn next_job(&mut self, now: Instant) -> Option<Output> {
        let start = self.has_room().then(|| self.queue.start(now))??;
        let slot = self.slots.get_mut(&start.key)?;
        let key = start.key.clone();
        if let Some(last) = slot.awaits_gone_hook.take() {
            self.jobs.insert(key, None);
            return Some(Output::Start(start, Job::Gone(last)));
        }
        let uid = slot.live.clone()?;
        let is_first = slot.state.is_none();
        self.incarnations += 1;
        let fresh = || Box::new(ObjectState { incarnation: self.incarnations, ..ObjectState::default() });
        let state = slot.state.get_or_insert_with(fresh);
        let id = ObjectId { key: key.clone(), incarnation: state.incarnation };
        let job = Job::Reconcile { id, uid, is_first, memory: state.memory.clone() };
        self.running.insert(state.incarnation);
        self.jobs.insert(key, Some(now));
        Some(Output::Start(start, job))
    }

    fn next_sweep(&mut self, now: Instant) -> Option<Output> {
        let key = self.writes.next_sweep(now)?;
        let incarnation = self.slots.get(&key)?.state.as_ref()?.incarnation;
        Some(Output::Sweep(ObjectId { key, incarnation }))
    }

    /// False for a context that has outlived its object.
    pub(super) fn is_current(&self, id: &ObjectId) -> bool {
        let state = || self.slots.get(&id.key).and_then(|slot| slot.state.as_ref());
        self.running.contains(&id.incarnation)
            || state().is_some_and(|state| state.incarnation == id.incarnation)
    }

    /// A trigger for a name that no object has leaves nothing behind: an add runs anyway.
    pub(super) fn wake(&mut self, key: &Key, cause: Cause, now: Instant) {
        if self.is_live(key) {
            self.queue.trigger(key, Lane::Change, cause, now);
        }
    }

    pub(super) fn carry_out(&mut self, key: &Key, reaction: Reaction, now: Instant) {
        match reaction {
            Reaction::Wake(cause) => self.wake(key, cause, now),
            Reaction::Echo(echo, cause) if self.is_live(key) => self.queue.echo(key, echo, cause, now),
            Reaction::Skip => self.skipped_own_writes += 1,
            Reaction::Echo(..) | Reaction::Hold => {}
        }
    }

    /// Whether an object has this name, and is this process's to run.
    pub(super) fn is_live(&self, key: &Key) -> bool {
        self.has_object(key) && self.holds(key)
    }

    fn wake_all(&mut self, cause: &Cause, now: Instant) {
        let share = self.share.as_deref();
        for (key, _) in
            self.slots.iter().filter(|(key, slot)| slot.live.is_some() && HeldShards::holds(share, key))
        {
            self.queue.trigger(key, Lane::Background, cause.clone(), now);
        }
    }

    /// Forgets an object that stays in the cache, once any job of its has ended. No hook is called for it.
    pub(super) fn let_go(&mut self, key: &Key, now: Instant) {
        self.retire(key, End::Lost, now);
    }

    fn end(&mut self, key: &Key, end: End, now: Instant) {
        if let Some(slot) = self.slots.get_mut(key) {
            slot.live = None;
            self.retire(key, end, now);
        }
    }

    fn retire(&mut self, key: &Key, end: End, now: Instant) {
        if let Some(state) = self.slots.get_mut(key).and_then(|slot| slot.state.as_mut()) {
            state.end.get_or_insert(end);
        }
        if !self.jobs.contains_key(key) {
            self.free(key, now);
        }
    }

    /// Frees all that was kept for the object that is gone, and queues what is next for its name.
    fn free(&mut self, key: &Key, now: Instant) {
        self.queue.forget(key);
        self.dependencies.forget(key);
        self.writes.forget(key);
        let is_held = self.holds(key);
        let Some(slot) = self.slots.get_mut(key) else { return };
        if let Some(End::Deleted(last)) = slot.state.take().and_then(|state| state.end)
            && self.settings.has_gone_hook
        {
            slot.awaits_gone_hook = Some(last);
        }
        match (&slot.awaits_gone_hook, &slot.live) {
            (Some(_), _) => self.queue.trigger(key, Lane::Timer, Cause::Deleted, now),
            (None, Some(_)) if is_held => self.queue.trigger(key, Lane::Change, Cause::Added, now),
            (None, Some(_)) => {}
            (None, None) => drop(self.slots.remove(key)),
        }
    }
}
