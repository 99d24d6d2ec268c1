//! An object's recent runs.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::cause::Causes;
use crate::write::SentApply;

const KEPT_RUNS: usize = 5;

/// How much of an error's text a run keeps.
pub(crate) const ERROR_LIMIT: usize = 1024;

/// This many runs within `HOT_WINDOW` are more than people or rollouts cause.
const HOT_RUNS: u32 = 50;
const HOT_WINDOW: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Ending {
    Success,
    Requeue,
    Error,
    TerminalError,
    Panic,
    Timeout,
}

pub(crate) struct RunRecord {
    pub(crate) causes: Causes,
    pub(crate) started: Instant,
    /// The time between being ready and starting.
    pub(crate) waited: Duration,
    pub(crate) took: Duration,
    pub(crate) ending: Ending,
    pub(crate) error: Option<Box<str>>,
    /// Why the first few applies that it sent could not be skipped.
    pub(crate) sent_applies: Box<[SentApply]>,
}

impl RunRecord {
    /// For a run that panicked too late to give an account of itself.
    pub(crate) fn of_panic(message: String, now: Instant) -> Self {
        let (causes, waited, took, sent_applies) = Default::default();
        Self {
            causes,
            started: now,
            waited,
            took,
            ending: Ending::Panic,
            error: Some(message.into()),
            sent_applies,
        }
    }
}

/// A [`RunRecord`] in less room, as each object keeps several.
pub(super) struct PastRun {
    /// Shared with the object's other runs that had the same.
    pub(super) causes: Arc<Causes>,
    pub(super) started: Instant,
    pub(super) waited_seconds: f32,
    pub(super) took_seconds: f32,
    pub(super) ending: Ending,
    details: Option<Box<Details>>,
}

struct Details {
    error: Option<Box<str>>,
    sent_applies: Box<[SentApply]>,
}

impl PastRun {
    pub(super) fn error(&self) -> Option<&str> {
        self.details.as_ref()?.error.as_deref()
    }

    pub(super) fn sent_applies(&self) -> &[SentApply] {
        self.details.as_ref().map_or(&[], |details| &details.sent_applies)
    }
}

#[derive(Default)]
pub(super) struct History {
    /// Newest first.
    pub(super) runs: VecDeque<PastRun>,
    pub(super) total: u64,
    window: Option<(Instant, u32)>,
    warned: bool,
}

impl History {
    /// Adds a run, and tells whether it is the one that first shows the object to be in a hot loop.
    pub(super) fn add(&mut self, run: RunRecord) -> bool {
        let (opened, count) =
            self.window.filter(|(opened, _)| run.started - *opened < HOT_WINDOW).unwrap_or((run.started, 0));
        self.window = Some((opened, count + 1));
        self.total += 1;
        let RunRecord { causes, started, waited, took, ending, error, sent_applies } = run;
        let same_causes = self.runs.iter().find(|earlier| *earlier.causes == causes);
        let has_details = error.is_some() || !sent_applies.is_empty();
        let run = PastRun {
            causes: same_causes.map_or_else(|| causes.into(), |earlier| earlier.causes.clone()),
            started,
            waited_seconds: waited.as_secs_f32(),
            took_seconds: took.as_secs_f32(),
            ending,
            details: has_details.then(|| Details { error, sent_applies }.into()),
        };
        self.runs.truncate(KEPT_RUNS - 1);
        self.runs.reserve_exact(1);
        self.runs.push_front(run);
        count + 1 >= HOT_RUNS && !std::mem::replace(&mut self.warned, true)
    }
}
