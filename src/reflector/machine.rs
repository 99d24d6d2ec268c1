//! Decides which request comes next, and how long to wait before it.
//!
//! A server that was restored from a backup accepts a watch from a version that it has not reached, and
//! then says nothing. So a watch that ended early, or brought nothing, is followed by a check of the
//! server's version. A check never holds a cache up: if it fails, the watch goes on and the check is
//! repeated beside it. Nor is a check believed alone, as some servers give a late version for an empty
//! list. An ordinary list must confirm it.
//!
//! No check can tell a restore once the server has passed the cache's version again. But a restore takes the server
//! down, so a long outage ends in a list. A server that has only restarted demands one too.

use std::{cmp::Ordering, time::Duration};

use crate::{Error, ErrorKind, resource::version, wire::PageEnd};

const FIRST_RETRY: Duration = Duration::from_millis(200);

/// Short enough that a server which is back is followed within 20 s.
const LONGEST_RETRY: Duration = Duration::from_secs(15);

/// A watch that lasts this long was answered, and so ends the backoff.
const STEADY_WATCH: Duration = Duration::from_secs(20);

/// Longer than a short watch term, so only a watch that is dead is silent for this long.
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(40);

/// When a server that answers lists fails this many watches from one version, a list is the only way on.
const STALLS_BEFORE_RELIST: u32 = 5;

/// An outage this long may be a restore. Five watches that are refused at once take about as long.
const LONG_OUTAGE: Duration = Duration::from_secs(3);

/// k3s answers an empty list with a version that can be a second old. Jitter may halve this wait.
const LAG_ALLOWANCE: Duration = Duration::from_secs(3);

/// What some aggregated servers give as the version of an empty list. It says nothing of their history.
const NO_VERSION: &str = "0";

/// A request to make.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Step {
    /// A streaming list, which goes on as a watch.
    Stream,
    /// One page of a list. The token of the first is empty.
    Page(String),
    /// A list of one name, for the server's newest version.
    Check,
    /// The start of an ordinary list, for the same. It costs the server more than a check.
    Confirm,
    Watch,
}

/// How a step ended without an error.
#[derive(Debug)]
pub(super) enum Ended {
    Page(PageEnd),
    Check {
        is_behind: bool,
    },
    Confirm {
        version: String,
        is_empty: bool,
    },
    /// The server ended a watch, or a streaming list fell silent after its last object.
    Watch {
        full_term: bool,
    },
    /// A streaming list is complete, and its connection is given up.
    Listed,
    /// The server took a streaming list for a plain watch, and will never say that the list is complete.
    NotStreaming,
}

/// What is known of the way that the server lists.
#[derive(Clone, Copy, PartialEq)]
enum Listing {
    /// Streaming is tried first.
    Streaming,
    /// Streaming is tried first, but the last list came in pages.
    LastPaged,
    /// Pages are tried first, as the server took a streaming list for a plain watch.
    Paged,
    /// Streaming is never tried, as only pages are compressed.
    OnlyPaged,
}

#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub(super) struct Machine {
    step: Step,
    listing: Listing,
    /// Where a watch resumes. There is none while a list is under way.
    version: Option<String>,
    /// The version that was given up for the list that is under way.
    left_at: Option<String>,
    /// The server's versions went backwards, and no list has ended since.
    rewound: bool,
    /// The latest check failed, so one is still owed.
    unchecked: bool,
    /// The server was down for long enough to be restored, and no list has ended since.
    was_down: bool,
    protobuf: bool,
    /// The version moved during this step.
    progressed: bool,
    /// Attempts that failed in a row.
    failures: u32,
    /// Watches that failed from the current version.
    stalls: u32,
}

/// What to do when a step has ended.
#[derive(Debug, Default)]
pub(super) struct Next {
    /// Jitter may shorten this by up to half.
    pub(super) delay: Duration,
    /// An error that is not part of the normal course of things.
    pub(super) report: Option<Error>,
}

pub(super) fn is_behind(newest: &str, known: &str) -> bool {
    version::compare(newest, known) == Some(Ordering::Less)
}

/// Whatever stands in front of a server that is down may answer for it with any of these codes.
fn is_outage(error: &Error) -> bool {
    error.kind() == ErrorKind::Unreachable || matches!(error.code(), Some(500..))
}

impl Machine {
    pub(super) fn new(protobuf: bool, only_pages: bool) -> Self {
        Self {
            step: if only_pages { Step::Page(String::new()) } else { Step::Stream },
            listing: if only_pages { Listing::OnlyPaged } else { Listing::Streaming },
            version: None,
            left_at: None,
            rewound: false,
            unchecked: false,
            was_down: false,
            protobuf,
            progressed: false,
            failures: 0,
            stalls: 0,
        }
    }

    pub(super) fn step(&self) -> &Step {
        &self.step
    }

    pub(super) fn version(&self) -> Option<&str> {
        self.version.as_deref()
    }

    pub(super) fn rewound(&self) -> bool {
        self.rewound
    }

    pub(super) fn owes_check(&self) -> bool {
        self.unchecked && self.step == Step::Watch
    }

    pub(super) fn protobuf(&self) -> bool {
        self.protobuf
    }

    pub(super) fn failures(&self) -> u32 {
        self.failures
    }

    /// Whether an earlier list had a version, so that a list without one cannot be this kind's.
    pub(super) fn expects_versions(&self) -> bool {
        self.left_at.as_ref().is_some_and(|version| !version.is_empty())
    }

    /// Takes the version of a complete list, and tells whether the server was restored before it.
    pub(super) fn listed(&mut self, version: &str) -> bool {
        let went_back =
            self.left_at.take().is_some_and(|old| version != NO_VERSION && is_behind(version, &old));
        self.version = Some(version.into());
        self.unchecked = false;
        self.was_down = false;
        self.listing = match (self.listing, &self.step) {
            (_, Step::Stream) => Listing::Streaming,
            (Listing::Streaming, _) => Listing::LastPaged,
            (listing, _) => listing,
        };
        std::mem::take(&mut self.rewound) || went_back
    }

    /// Takes the version of an event. Those inside a streaming list come in no order and are ignored.
    pub(super) fn saw(&mut self, version: &str) {
        if let Some(current) = &mut self.version
            && current != version
        {
            version.clone_into(current);
            self.progressed = true;
        }
    }

    /// A check that ran beside the watch found the server where it should be. Tells whether the watch may go on.
    pub(super) fn checked(&mut self) -> bool {
        self.unchecked = false;
        !self.was_down
    }

    /// Gives up the current version, so that a list comes next.
    pub(super) fn relist(&mut self) {
        self.left_at = self.version.take().or(self.left_at.take());
        let streams = matches!(self.listing, Listing::Streaming | Listing::LastPaged);
        self.step = if streams { Step::Stream } else { Step::Page(String::new()) };
        self.stalls = 0;
    }

    /// Gives up whatever was under way, and lists at once in the way that last worked.
    pub(super) fn list_now(&mut self) {
        self.relist();
        self.failures = 0;
        if self.listing == Listing::LastPaged {
            self.step = Step::Page(String::new());
        }
    }

    pub(super) fn finish(&mut self, outcome: Result<Ended, Error>, lasted: Duration) -> Next {
        let progressed = std::mem::take(&mut self.progressed);
        let watched = self.version.is_some() && matches!(self.step, Step::Stream | Step::Watch);
        // A list alone does not end the backoff: a server may list, and then refuse every watch.
        if progressed || (watched && lasted >= STEADY_WATCH) {
            self.failures = 0;
            if progressed || outcome.is_ok() || lasted < IDLE_TIMEOUT {
                self.stalls = 0;
            }
        }
        match outcome {
            Ok(Ended::Page(PageEnd { next, .. })) => {
                self.step = if next.is_empty() { Step::Watch } else { Step::Page(next) };
            }
            Ok(Ended::Listed) => self.step = Step::Watch,
            Ok(Ended::NotStreaming) => {
                self.listing = Listing::Paged;
                self.step = Step::Page(String::new());
            }
            Ok(Ended::Check { is_behind }) => {
                self.unchecked = is_behind || self.was_down;
                self.step = if self.unchecked { Step::Confirm } else { Step::Watch };
            }
            Ok(Ended::Confirm { version, is_empty }) => return self.confirm(&version, is_empty),
            Ok(Ended::Watch { full_term: true }) => {
                self.step = if progressed { Step::Watch } else { Step::Check }
            }
            Ok(Ended::Watch { full_term: false }) => {
                self.step = Step::Check;
                return self.back_off(None);
            }
            Err(error) => return self.fail(error, lasted),
        }
        Next::default()
    }

    fn confirm(&mut self, version: &str, is_empty: bool) -> Next {
        self.step = Step::Watch;
        self.unchecked = false;
        if !is_behind(version, self.version().unwrap_or("")) || (is_empty && version == NO_VERSION) {
            if self.was_down {
                self.relist();
            }
            return Next::default();
        }
        // An empty list may only be late. The full list, a little later, then decides by its own version.
        self.rewound |= !is_empty;
        self.relist();
        Next { delay: if is_empty { LAG_ALLOWANCE } else { Duration::ZERO }, report: None }
    }

    fn fail(&mut self, error: Error, lasted: Duration) -> Next {
        if matches!(self.step, Step::Check | Step::Confirm) {
            // Where packets are dropped, each attempt takes so long that five would outlast a restore.
            self.was_down |= self.stalls > 0 && lasted >= LONG_OUTAGE && is_outage(&error);
            self.step = Step::Watch;
            self.unchecked = true;
            return Next::default();
        }
        if error.code() == Some(406) && std::mem::take(&mut self.protobuf) {
            if self.version.is_none() {
                self.relist();
            }
            return Next::default();
        }
        if self.version.is_none() { self.fail_list(error) } else { self.fail_watch(error) }
    }

    fn fail_watch(&mut self, error: Error) -> Next {
        self.stalls = self.stalls.saturating_add(1);
        self.was_down |= is_outage(&error) && self.stalls >= STALLS_BEFORE_RELIST;
        let is_stuck = self.stalls >= STALLS_BEFORE_RELIST && !self.unchecked;
        // With a 403 or a 405 the role, or the kind, may still allow a list.
        if is_stuck || matches!(error.code(), Some(403 | 405 | 410)) {
            self.relist();
            return self.back_off(Some(error).filter(|error| error.code() != Some(410)));
        }
        // A server that is restored says this, but so does one whose watch cache lags.
        let is_ahead =
            error.status().is_some_and(|status| status.message.contains("Too large resource version"));
        self.step = if is_ahead || self.unchecked { Step::Confirm } else { Step::Check };
        self.back_off((!is_ahead || self.stalls > 1).then_some(error))
    }

    /// The two kinds of list take turns, so whichever the server serves is found by trying.
    fn fail_list(&mut self, error: Error) -> Next {
        if self.step != Step::Stream {
            let expired = error.code() == Some(410);
            self.step =
                if self.listing == Listing::OnlyPaged { Step::Page(String::new()) } else { Step::Stream };
            return self.back_off((!expired || self.failures > 0).then_some(error));
        }
        self.step = Step::Page(String::new());
        match error.code() {
            None | Some(429) => self.back_off(Some(error)),
            Some(_) => Next::default(),
        }
    }

    fn back_off(&mut self, report: Option<Error>) -> Next {
        let delay = FIRST_RETRY.saturating_mul(2u32.saturating_pow(self.failures)).min(LONGEST_RETRY);
        self.failures = self.failures.saturating_add(1);
        Next { delay, report }
    }
}
