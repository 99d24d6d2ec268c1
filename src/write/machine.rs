//! Takes one write from what is known to its end, through any conflicts.

use super::{
    condition::{is_failed_guard, is_version_conflict},
    facts::{Facts, Owner, Seen},
    intent::{Intent, Outcome, Step},
    request::{Request, Verb},
    snapshot::{Live, Snapshot},
    target::Target,
};
use crate::Error;

/// The most conflicts that any write sits out.
const CONFLICT_LIMIT: u32 = 15;

/// Far more than any write takes. Only a server or webhook that undoes each request can lead this far.
const STEP_LIMIT: u32 = 128;

/// One write, as a state machine. It does no I/O and reads no clock.
///
/// Call [`next`](Self::next), do what it says, give it the answer, and repeat until it is done or fails. A request
/// that finds the object changed is not an error: the intent looks again and decides anew, up to a limit.
pub(crate) struct Machine<'a> {
    pub(crate) target: Target,
    pub(crate) facts: Facts,
    /// The version at which the first conflict was met. The change from it is somebody else's.
    pub(crate) contested: Option<String>,
    intent: &'a mut dyn Intent,
    steps: u32,
    end: Option<Result<Outcome, Error>>,
}

impl<'a> Machine<'a> {
    pub(crate) fn new(target: Target, intent: &'a mut dyn Intent, facts: Facts) -> Self {
        Self { target, facts, contested: None, intent, steps: 0, end: None }
    }

    pub(crate) fn next(&mut self) -> Result<Step, Error> {
        if let Some(end) = self.end.take() {
            return end.map(Step::Done);
        }
        self.steps += 1;
        if self.steps > STEP_LIMIT {
            let target = &self.target;
            return Err(Error::usage(format!(
                "{target} does not stay as written: check its admission webhooks"
            )));
        }
        self.intent.decide(&mut self.facts)
    }

    pub(crate) fn fetched(&mut self, answer: Result<Snapshot, Error>) {
        match answer {
            Ok(object) => self.see(object),
            Err(error) if error.is_absent() => self.forget(Seen::Absent(error)),
            Err(error) if error.is_forbidden() => self.forget(Seen::Unreadable(error)),
            Err(error) => self.end = Some(Err(error)),
        }
    }

    pub(crate) fn owner_fetched(&mut self, owner: Owner) {
        self.facts.owner = owner;
        self.facts.is_owner_fresh = true;
        self.facts.is_owner_as_given = None;
    }

    /// A write of this run's has shown the owner anew.
    pub(crate) fn owner_changed(&mut self, owner: Owner) {
        self.facts.owner = owner;
    }

    pub(crate) fn answered(&mut self, request: &Request, answer: Result<Snapshot, Error>) {
        let is_real = !request.options.dry_run && request.target.key == self.target.key;
        match &answer {
            Err(error)
                if self.finds_object_changed(request, error) && self.facts.conflicts < CONFLICT_LIMIT =>
            {
                self.facts.conflicts += 1;
                self.contested = self.contested.take().or_else(|| self.facts.version.clone());
                return self.forget(Seen::Unknown);
            }
            Ok(_) if is_real && request.verb == Verb::Delete => self.forget(Seen::Unknown),
            Ok(object) if is_real => self.see(object.clone()),
            Err(error) if is_real && error.is_absent() => self.forget(Seen::Absent(error.clone())),
            _ => {}
        }
        self.end = self.intent.answered(&mut self.facts, request, answer).transpose();
    }

    fn finds_object_changed(&self, request: &Request, error: &Error) -> bool {
        if request.version.is_some() {
            return is_version_conflict(error);
        }
        // The UID is the last resort, and the next look tells a replaced object from one that has changed shape.
        let is_last_resort =
            self.facts.conflicts > 0 && request.uid.is_some() && request.verb != Verb::Delete;
        is_last_resort && (is_failed_guard(error) || is_version_conflict(error))
    }

    fn see(&mut self, object: Snapshot) {
        let version = object.version().into();
        self.forget(Seen::Present(Live::new(object)));
        self.facts.version = Some(version);
    }

    fn forget(&mut self, object: Seen) {
        self.facts.object = object;
        self.facts.version = None;
        self.facts.is_owner_fresh = false;
        self.facts.is_owner_selected = None;
    }
}
