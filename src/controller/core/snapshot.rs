//! The core's state, for people and for metrics. It holds no object's body.

use std::{cmp::Reverse, collections::BTreeMap};

use serde::Serialize;
use tokio::time::Instant;

use super::{history::Ending, machine::Core, types::SourceId};
use crate::Key;

/// How many of an object's reads a report names.
const REPORTED_READS: usize = 100;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ControllerReport {
    pub(crate) name: String,
    pub(crate) resource: String,
    /// The one that its cleanup runs under.
    pub(crate) finalizer: Option<String>,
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
    pub(crate) applies_sent: u64,
    pub(crate) applies_skipped: u64,
    /// Those that met a field which another writer keeps changing, by resource, field and that writer.
    #[serde(skip)]
    #[cfg_attr(not(feature = "admin"), allow(dead_code, reason = "only the metrics read it"))]
    pub(crate) applies_contested: BTreeMap<[String; 3], u64>,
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
    pub(crate) sent_applies: Vec<String>,
}

/// Why a manager is not idle.
pub(crate) enum Obstacle {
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

impl Core {
    /// Details at most `limit` of the objects whose key contains `filter`. An exact match comes first,
    /// so that no object hides behind others. Then come failing ones, and those that ran last.
    ///
    /// The controller's name, resource and finalizer are left for the caller to fill in.
    pub(crate) fn report(
        &self,
        limit: usize,
        filter: &str,
        name_source: &dyn Fn(SourceId) -> Option<String>,
        now: Instant,
    ) -> ControllerReport {
        let mut object_count = 0;
        let mut failing = 0;
        let mut shown = Vec::new();
        for (key, slot) in self.slots.iter().filter(|(key, _)| self.holds(key) || self.jobs.contains_key(key))
        {
            object_count += 1;
            let state = slot.state.as_deref();
            let last = state.and_then(|state| state.history.runs.front());
            let is_failing = last.is_some_and(|run| run.error().is_some());
            failing += usize::from(is_failing);
            if let Some(fit) = Fit::of(key, filter) {
                let ran = self.jobs.get(key).copied().flatten().or(last.map(|run| run.started));
                shown.push((Reverse((fit, is_failing, ran)), key));
            }
        }
        let matching = shown.len();
        if matching > limit {
            shown.select_nth_unstable(limit);
            shown.truncate(limit);
        }
        shown.sort_unstable();
        let tables =
            [self.slots.len(), self.queue.len(), self.dependencies.len(), self.jobs.len(), self.writes.len()];
        ControllerReport {
            name: String::new(),
            resource: String::new(),
            finalizer: None,
            started: self.started,
            load: self.load(now),
            failing,
            entries: tables.iter().sum(),
            object_count,
            matching,
            objects: shown.into_iter().map(|(_, key)| self.report_object(key, name_source, now)).collect(),
        }
    }

    /// The counts of applies are left for the caller to fill in.
    pub(crate) fn load(&self, now: Instant) -> Load {
        Load {
            concurrency: self.settings.concurrency,
            queued: self.queue.depths(),
            running_seconds: self.jobs.values().flatten().map(|since| (now - *since).as_secs_f64()).collect(),
            enqueues: self.queue.tickets,
            runs: self.runs,
            skipped_own_writes: self.skipped_own_writes,
            applies_sent: 0,
            applies_skipped: 0,
            applies_contested: BTreeMap::new(),
        }
    }

    /// A count that moves whenever there is work, or else the end of a sentence on what keeps the controller
    /// busy. A pending requeue is not work, but a pending retry is.
    pub(crate) fn rest(&self) -> Result<u64, Obstacle> {
        if !self.started {
            return Err(Obstacle::Other("has not started".into()));
        }
        if self.has_offer() {
            return Err(Obstacle::Other("is taking shards over".into()));
        }
        let busy = self.slots.iter().filter(|(key, _)| {
            let place = self.queue.state_of(key);
            place.running || place.queued || place.is_retrying
        });
        let histories = busy.map(|(key, slot)| (key, slot.state.as_ref().map(|state| &state.history)));
        let Some((key, history)) = histories.max_by_key(|(_, history)| history.map(|history| history.total))
        else {
            return Ok(self.queue.tickets);
        };
        let last = history.and_then(|history| Some((history.total, history.runs.front()?)));
        let past = last.map_or_else(String::new, |(total, run)| {
            let error = run.error().map_or_else(String::new, |error| format!(", and failed: {error}"));
            format!(" after {total} runs; the last was woken by {}{error}", run.causes)
        });
        Err(Obstacle::Object(format!("is still busy with {key}{past}")))
    }

    fn report_object(
        &self,
        key: &Key,
        name_source: &dyn Fn(SourceId) -> Option<String>,
        now: Instant,
    ) -> ObjectReport {
        let (place, state) =
            (self.queue.state_of(key), self.slots.get(key).and_then(|slot| slot.state.as_deref()));
        let runs = state.iter().flat_map(|state| &state.history.runs).map(|run| RunReport {
            triggers: run.causes.texts(),
            seconds_ago: (now - run.started).as_secs_f64(),
            waited_seconds: run.waited_seconds.into(),
            took_seconds: run.took_seconds.into(),
            result: run.ending,
            error: run.error().map(Into::into),
            sent_applies: run.sent_applies().iter().map(ToString::to_string).collect(),
        });
        let reads = self.dependencies.of(key).take(REPORTED_READS);
        ObjectReport {
            key: key.clone(),
            running: place.running,
            queued: place.queued,
            failures: place.failures,
            next_run_in_seconds: place.again.map(|due| (due - now).as_secs_f64()),
            dependency_count: self.dependencies.of(key).count(),
            depends_on: reads
                .filter_map(|(id, read)| Some(format!("{} {read}", name_source(*id)?)))
                .collect(),
            run_count: state.map_or(0, |state| state.history.total),
            runs: runs.collect(),
        }
    }
}
