//! An object's recent runs.

use std::{collections::VecDeque, time::Duration};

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

#[derive(Default)]
pub(super) struct History {
    /// Newest first.
    pub(super) runs: VecDeque<RunRecord>,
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
        self.runs.truncate(KEPT_RUNS - 1);
        self.runs.reserve_exact(1);
        self.runs.push_front(run);
        count + 1 >= HOT_RUNS && !std::mem::replace(&mut self.warned, true)
    }
}
