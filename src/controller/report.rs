//! A controller's state, for people and for metrics. It holds no object's body.

use serde::Serialize;
use tokio::time::Instant;

use super::{
    Controller,
    history::Ending,
    state::{Served, State},
};
use crate::Key;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ControllerReport {
    pub(crate) name: String,
    pub(crate) resource: String,
    /// It leads, and its caches have synced.
    pub(crate) started: bool,
    pub(crate) concurrency: usize,
    /// How many objects are ready to run because of a change, of a timer, and as background work.
    pub(crate) queued: [usize; 3],
    /// How long each run that is under way has taken so far.
    pub(crate) running_seconds: Vec<f64>,
    pub(crate) failing: usize,
    pub(crate) enqueues: u64,
    pub(crate) runs: u64,
    pub(crate) skipped_own_writes: u64,
    /// The number of entries in all per-object tables. With no objects it is zero.
    pub(crate) entries: usize,
    pub(crate) object_count: usize,
    pub(crate) objects: Vec<ObjectReport>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ObjectReport {
    pub(crate) key: Key,
    pub(crate) running: bool,
    pub(crate) queued: bool,
    pub(crate) failures: u32,
    pub(crate) next_run_in_seconds: Option<f64>,
    pub(crate) depends_on: Vec<String>,
    pub(crate) run_count: u64,
    /// Newest first.
    pub(crate) runs: Vec<RunReport>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct RunReport {
    pub(crate) triggers: Vec<String>,
    pub(crate) seconds_ago: f64,
    pub(crate) waited_seconds: f64,
    pub(crate) took_seconds: f64,
    pub(crate) result: Ending,
    pub(crate) error: Option<String>,
}

/// Why a manager is not idle.
pub(crate) enum Unrest {
    Object(String),
    Other(String),
}

impl Controller {
    /// Details at most `limit` of the objects that `wanted` accepts: failing ones first, and then
    /// those that ran last.
    pub(crate) fn report(&self, limit: usize, wanted: impl Fn(&Key) -> bool) -> ControllerReport {
        let (now, state) = (Instant::now(), self.state.lock());
        let served = || state.objects.iter().filter_map(|(key, slot)| Some((key, slot.served.as_deref()?)));
        let is_failing = |served: &Served| served.history.runs.front().is_some_and(|run| run.error.is_some());
        let mut shown: Vec<_> = state.objects.iter().filter(|(key, _)| limit > 0 && wanted(key)).collect();
        shown.sort_by_cached_key(|(_, slot)| {
            let last_run =
                |served: &Served| served.running_since.or(served.history.runs.front().map(|run| run.started));
            std::cmp::Reverse(slot.served.as_deref().map(|served| (is_failing(served), last_run(served))))
        });
        let ledgers: usize = served().map(|(_, served)| served.ledger.len()).sum();
        ControllerReport {
            name: self.name.clone(),
            resource: self.kind.to_string(),
            started: state.started,
            concurrency: self.options.concurrency,
            queued: state.queue.depths(),
            running_seconds: served()
                .filter_map(|(_, served)| Some((now - served.running_since?).as_secs_f64()))
                .collect(),
            failing: served().filter(|(_, served)| is_failing(served)).count(),
            enqueues: state.queue.tickets,
            runs: state.counts.runs,
            skipped_own_writes: state.counts.skipped_own_writes,
            entries: state.objects.len() + state.queue.len() + state.dependencies.len() + ledgers,
            object_count: state.objects.len(),
            objects: shown
                .into_iter()
                .take(limit)
                .map(|(key, slot)| object(&state, key, slot.served.as_deref(), now))
                .collect(),
        }
    }

    /// A count that moves whenever there is work, or else what keeps this controller busy. A pending
    /// requeue is not work, but a pending retry is.
    pub(crate) fn rest(&self) -> Result<u64, Unrest> {
        let state = self.state.lock();
        let name = &self.name;
        if !state.started {
            return Err(Unrest::Other(format!("controller {name:?} has not started")));
        }
        let busy = state.objects.iter().filter(|(key, _)| {
            let standing = state.queue.standing(key);
            standing.running || standing.queued || (standing.failures > 0 && standing.again.is_some())
        });
        let histories = busy.map(|(key, slot)| (key, slot.served.as_ref().map(|served| &served.history)));
        if let Some((key, history)) =
            histories.max_by_key(|(_, history)| history.map(|history| history.total))
        {
            let last = history.and_then(|history| Some((history.total, history.runs.front()?)));
            let past = last.map_or_else(String::new, |(total, run)| {
                let error =
                    run.error.as_ref().map_or_else(String::new, |error| format!(", and failed: {error}"));
                format!(" after {total} runs; the last was woken by {}{error}", run.causes)
            });
            return Err(Unrest::Object(format!("controller {name:?} is still busy with {key}{past}")));
        }
        if state.taking_in || !state.sources.iter().all(|source| source.events.is_drained()) {
            return Err(Unrest::Other(format!("controller {name:?} has changes to take in")));
        }
        Ok(state.queue.tickets)
    }
}

fn object(state: &State, key: &Key, served: Option<&Served>, now: Instant) -> ObjectReport {
    let standing = state.queue.standing(key);
    let reads = state.dependencies.of(key);
    let runs = served.iter().flat_map(|served| &served.history.runs).map(|run| RunReport {
        triggers: run.causes.texts(),
        seconds_ago: (now - run.started).as_secs_f64(),
        waited_seconds: run.waited.as_secs_f64(),
        took_seconds: run.took.as_secs_f64(),
        result: run.ending,
        error: run.error.as_deref().map(Into::into),
    });
    ObjectReport {
        key: key.clone(),
        running: standing.running,
        queued: standing.queued,
        failures: standing.failures,
        next_run_in_seconds: standing.again.map(|due| (due - now).as_secs_f64()),
        depends_on: reads
            .filter_map(|(id, read)| Some(format!("{} {read}", state.source(*id)?.resource)))
            .collect(),
        run_count: served.map_or(0, |served| served.history.total),
        runs: runs.collect(),
    }
}
