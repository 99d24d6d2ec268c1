//! Everything that a controller keeps for its objects, from an object's add to its end.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    barrier::Progress,
    cause::Cause,
    dependencies::Dependencies,
    history::{History, Run},
    ledger::Ledger,
    queue::{Lane, Next, Pacing, Queue, Start},
    source::{Source, SourceId},
};
use crate::{Caches, Key, store::Identified};

/// A write that blocks no read is forgotten after this long, whether or not its event has come.
const RECORD_LIFETIME: Duration = Duration::from_mins(5);

pub(super) struct State {
    caches: Caches,
    pub(super) queue: Queue,
    pub(super) objects: BTreeMap<Key, Slot>,
    pub(super) dependencies: Dependencies,
    /// Replaced whole, so that the dispatcher can poll them without the lock.
    pub(super) sources: Arc<[Arc<Source>]>,
    /// Every declared cache has synced.
    pub(super) started: bool,
    /// A change may have left its feed and not be routed yet.
    pub(super) taking_in: bool,
    has_gone_hook: bool,
    /// Numbers incarnations, barriers and run-time sources.
    pub(super) serial: u64,
    pub(super) counts: Counts,
    /// When each run that is under way began.
    pub(super) running: BTreeMap<Key, Instant>,
    #[cfg(feature = "admin")]
    pub(super) meter: Option<super::meter::Meter>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    pub(super) runs: u64,
    pub(super) skipped_own_writes: u64,
}

/// One name of the primary kind. The object that was run may be gone while its successor waits.
#[derive(Default)]
pub(super) struct Slot {
    /// The UID of the object that has the name now.
    pub(super) live: Option<Arc<str>>,
    pub(super) served: Option<Box<Served>>,
    /// The last version of an object for which the gone hook is still to run.
    farewell: Option<Arc<dyn Identified>>,
}

/// An object that has started a run.
pub(super) struct Served {
    pub(super) incarnation: u64,
    pub(super) ledger: Ledger,
    pub(super) history: History,
    /// Its last version, if it went during the run that is under way.
    pub(super) ended: Option<Arc<dyn Identified>>,
}

pub(super) enum Job {
    Reconcile { uid: Arc<str>, incarnation: u64 },
    Farewell(Arc<dyn Identified>),
}

impl State {
    pub(super) fn new(pacing: Pacing, caches: Caches, has_gone_hook: bool) -> Self {
        let (objects, dependencies, sources, counts) = Default::default();
        let queue = Queue::new(pacing);
        Self {
            caches,
            queue,
            objects,
            dependencies,
            sources,
            started: false,
            taking_in: false,
            has_gone_hook,
            serial: 0,
            counts,
            running: BTreeMap::new(),
            #[cfg(feature = "admin")]
            meter: None,
        }
    }

    pub(super) fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// There is none for a context that has outlived its object.
    pub(super) fn served(&mut self, key: &Key, incarnation: u64) -> Option<&mut Served> {
        self.objects.get_mut(key)?.served.as_deref_mut().filter(|served| served.incarnation == incarnation)
    }

    pub(super) fn source(&self, id: SourceId) -> Option<&Arc<Source>> {
        self.sources.iter().find(|source| source.id == id)
    }

    /// A trigger for a name that no object has leaves nothing behind: an add runs anyway.
    pub(super) fn wake(&mut self, key: &Key, lane: Lane, cause: Cause, now: Instant) {
        if self.objects.get(key).is_some_and(|slot| slot.live.is_some()) {
            self.queue.trigger(key, lane, cause, now);
        }
    }

    pub(super) fn wake_all(&mut self, cause: &Cause, now: Instant) {
        for (key, _) in self.objects.iter().filter(|(_, slot)| slot.live.is_some()) {
            self.queue.trigger(key, Lane::Background, cause.clone(), now);
        }
    }

    pub(super) fn added(&mut self, key: &Key, uid: &str, now: Instant) {
        self.objects.entry(key.clone()).or_default().live = Some(uid.into());
        let (lane, cause) =
            if self.started { (Lane::Change, Cause::Added) } else { (Lane::Background, Cause::Startup) };
        self.queue.trigger(key, lane, cause, now);
    }

    pub(super) fn deleted(&mut self, last: &Arc<dyn Identified>, now: Instant) {
        let key = &last.identity().key;
        let Some(slot) = self.objects.get_mut(key) else { return };
        slot.live = None;
        if let Some(served) = &mut slot.served {
            served.ended.get_or_insert_with(|| last.clone());
        }
        if !self.queue.standing(key).running {
            self.turn_over(key, now);
        }
    }

    /// Frees all that was kept for the object that is gone, and queues what is next for its name.
    fn turn_over(&mut self, key: &Key, now: Instant) {
        self.queue.forget(key);
        self.dependencies.forget(key);
        self.drop_unused_sources();
        let Some(slot) = self.objects.get_mut(key) else { return };
        if let Some(served) = slot.served.take() {
            slot.farewell = served.ended.filter(|_| self.has_gone_hook);
        }
        match (&slot.farewell, &slot.live) {
            (Some(_), _) => self.queue.trigger(key, Lane::Timer, Cause::Deleted, now),
            (None, Some(_)) => self.queue.trigger(key, Lane::Change, Cause::Added, now),
            (None, None) => drop(self.objects.remove(key)),
        }
    }

    pub(super) fn start(&mut self, now: Instant) -> Option<(Start, Job)> {
        let start = self.started.then(|| self.queue.start(now))??;
        let incarnation = self.next_serial();
        let slot = self.objects.get_mut(&start.key)?;
        if let Some(last) = slot.farewell.take() {
            return Some((start, Job::Farewell(last)));
        }
        let served = slot.served.get_or_insert_with(|| {
            let (ledger, history) = Default::default();
            Box::new(Served { incarnation, ledger, history, ended: None })
        });
        self.running.insert(start.key.clone(), now);
        Some((start, Job::Reconcile { uid: slot.live.clone()?, incarnation: served.incarnation }))
    }

    /// Ends a job, and tells whether it shows a hot loop. There is no `run` after a hook, or if the
    /// object was gone.
    pub(super) fn finish(&mut self, key: &Key, run: Option<(Run, Next)>, now: Instant) -> bool {
        self.counts.runs += u64::from(run.is_some());
        self.running.remove(key);
        #[cfg(feature = "admin")]
        if let (Some(meter), Some((run, next))) = (&self.meter, &run) {
            meter(super::Measured::of(run, *next));
        }
        let served = self.objects.get_mut(key).and_then(|slot| slot.served.as_deref_mut());
        let Some(served) = served.filter(|served| served.ended.is_none()) else {
            self.turn_over(key, now);
            return false;
        };
        let next = run.as_ref().map_or(Next::Succeeded { requeue: None }, |(_, next)| *next);
        let is_hot = run.is_some_and(|(run, _)| served.history.add(run));
        prune(&mut served.ledger, &self.sources, &self.caches, now);
        self.queue.finish(key, next, fastrand::f64(), now);
        self.dependencies.end_run(key, matches!(next, Next::Succeeded { .. }));
        self.drop_unused_sources();
        is_hot
    }

    fn drop_unused_sources(&mut self) {
        let wanted = |source: &&Arc<Source>| source.declared || self.dependencies.uses(source.id);
        if !self.sources.iter().all(|source| wanted(&source)) {
            self.sources = self.sources.iter().filter(wanted).cloned().collect();
        }
    }
}

/// Forgets the writes that every cache has passed, and whose events have therefore been judged.
fn prune(ledger: &mut Ledger, sources: &[Arc<Source>], caches: &Caches, now: Instant) {
    if ledger.records.is_empty() {
        return;
    }
    // A later run may turn to one of these with `using`. A cache that starts later lists after the write.
    let unfollowed = caches
        .live()
        .into_iter()
        .filter(|cache| !sources.iter().any(|source| Arc::ptr_eq(&source.cache, cache)));
    let unfollowed: Vec<Arc<str>> = unfollowed.map(|cache| cache.scope().kind.to_string().into()).collect();
    ledger.records.retain(|(resource, key), record| {
        record.barriers.retain(|barrier| {
            let old = now - barrier.made > RECORD_LIFETIME;
            (!old && unfollowed.contains(resource))
                || sources.iter().filter(|source| source.resource == *resource).any(|source| {
                    match source.progress(barrier, key) {
                        // A list that is under way may have passed over it, which is judged at its end.
                        Progress::Passed => {
                            !old && (source.passed_over(barrier, key, None) || !source.events.is_drained())
                        }
                        Progress::Clear | Progress::Unknown => !old,
                        Progress::Behind => true,
                    }
                })
        });
        !record.barriers.is_empty()
    });
}
