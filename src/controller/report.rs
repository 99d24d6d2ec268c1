//! A controller's state, for people and for metrics. It holds no object's body.

use std::cmp::Reverse;

use serde::Serialize;
use tokio::time::Instant;

use super::{
    Controller,
    history::Ending,
    state::{Served, State},
};
use crate::Key;

/// How many of an object's reads a report names.
const REPORTED_READS: usize = 100;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ControllerReport {
    pub(crate) name: String,
    pub(crate) resource: String,
    /// It leads, and its caches have synced.
    pub(crate) started: bool,
    #[serde(flatten)]
    pub(crate) load: Load,
    pub(crate) failing: usize,
    /// The number of entries in all per-object tables. With no objects it is zero.
    pub(crate) entries: usize,
    pub(crate) object_count: usize,
    /// How many objects the filter accepts. `objects` may hold fewer.
    pub(crate) matching: usize,
    pub(crate) objects: Vec<ObjectReport>,
}

/// The figures that take no walk over the objects.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Load {
    pub(crate) concurrency: usize,
    /// How many objects are ready to run because of a change, of a timer, and as background work.
    pub(crate) queued: [usize; 3],
    /// How long each run that is under way has taken so far.
    pub(crate) running_seconds: Vec<f64>,
    pub(crate) enqueues: u64,
    pub(crate) runs: u64,
    pub(crate) skipped_own_writes: u64,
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
    /// `depends_on` may hold fewer.
    pub(crate) dependency_count: usize,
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

/// How well a key matches a filter, from worst to best.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Part,
    Name,
    Whole,
}

impl Fit {
    fn of(key: &Key, filter: &str) -> Option<Self> {
        if filter.is_empty() {
            return Some(Self::Part);
        }
        match key.to_string() {
            whole if whole == filter => Some(Self::Whole),
            _ if key.name() == filter => Some(Self::Name),
            whole => whole.contains(filter).then_some(Self::Part),
        }
    }
}

impl Controller {
    /// Details at most `limit` of the objects whose key contains `filter`. An exact match comes first,
    /// so that no object hides behind others. Then come failing ones, and those that ran last.
    pub(crate) fn report(&self, limit: usize, filter: &str) -> ControllerReport {
        let state = self.state.lock();
        let (mut failing, mut ledgers, mut shown) = (0, 0, Vec::new());
        for (key, slot) in &state.objects {
            let served = slot.served.as_deref();
            let last = served.and_then(|served| served.history.runs.front());
            let is_failing = last.is_some_and(|run| run.error.is_some());
            failing += usize::from(is_failing);
            ledgers += served.map_or(0, |served| served.ledger.len());
            if let Some(fit) = Fit::of(key, filter) {
                let ran = state.running.get(key).copied().or(last.map(|run| run.started));
                shown.push((Reverse((fit, is_failing, ran)), key));
            }
        }
        let matching = shown.len();
        if matching > limit {
            shown.select_nth_unstable(limit);
            shown.truncate(limit);
        }
        shown.sort_unstable();
        let now = Instant::now();
        ControllerReport {
            name: self.name.clone(),
            resource: self.kind.to_string(),
            started: state.started,
            load: self.load_of(&state),
            failing,
            entries: state.objects.len()
                + state.queue.len()
                + state.dependencies.len()
                + state.running.len()
                + ledgers,
            object_count: state.objects.len(),
            matching,
            objects: shown
                .into_iter()
                .map(|(_, key)| object(&state, key, state.objects[key].served.as_deref(), now))
                .collect(),
        }
    }

    pub(super) fn load_of(&self, state: &State) -> Load {
        Load {
            concurrency: self.options.concurrency,
            queued: state.queue.depths(),
            running_seconds: state.running.values().map(|since| since.elapsed().as_secs_f64()).collect(),
            enqueues: state.queue.tickets,
            runs: state.counts.runs,
            skipped_own_writes: state.counts.skipped_own_writes,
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
        dependency_count: state.dependencies.of(key).count(),
        depends_on: state
            .dependencies
            .of(key)
            .take(REPORTED_READS)
            .filter_map(|(id, read)| Some(format!("{} {read}", state.source(*id)?.resource)))
            .collect(),
        run_count: served.map_or(0, |served| served.history.total),
        runs: runs.collect(),
    }
}
