//! The apply of a status that has conditions.
//!
//! An apply replaces the whole of a list that the schema does not key. That is right while this controller wrote all of
//! it, which the list's owner in `managedFields` shows. Once somebody else has written to it, the controller's own
//! entries are patched one by one, and the apply leaves the list out.
//!
//! A type is [noted](super::notes) before it is added and until it has been removed. Only the first apply has to come
//! before its note, as it is what shows that the list has no key.

use std::sync::Arc;

use serde_json::Value;

use super::{
    list::{ConditionList, Sharing},
    notes::{Notes, SentNotes, may_have_notes},
    write::conditions_manager,
};
use crate::{
    Error,
    children::marks::is_conditions_note,
    write::{
        AppliedConditions, Apply, Body, Facts, Intent, Live, Outcome, Purpose, Request, Seen, Snapshot, Step,
        Verb, is_failed_guard, send_conditionally,
    },
};

/// How often the patch is made anew for a list that has shifted.
const SHIFT_LIMIT: u32 = 10;

const FIELD: &str = "status.conditions";

pub(crate) struct ApplyStatus {
    apply: Apply,
    /// The request's body, as its caller gave it.
    whole: Body,
    /// The object as the run last saw it. It spares a fetch while the cache is behind.
    known: Option<Snapshot>,
    stage: Stage,
    /// The declaration is the same as before and nothing has been written yet, so a request undoes somebody's work.
    is_mend: bool,
    /// What the request under way leaves, if it lands.
    applied: Option<AppliedConditions>,
    /// The notes will need a look once the apply has landed.
    has_notes_due: bool,
    sent_notes: SentNotes,
}

enum Stage {
    /// The status has no conditions, but one that an earlier process applied may have had.
    LookingForNotes {
        known_version: Option<String>,
    },
    /// The write cannot erase a condition or leave one behind, or its caller has guarded against that.
    Plain,
    Applying {
        is_patched: bool,
    },
    /// The apply has ended like this, and only notes are left to do.
    Noting(Outcome),
}

impl ApplyStatus {
    pub(crate) fn new(apply: Apply, known: Option<Snapshot>, facts: &Facts) -> Self {
        let request = &apply.request;
        let has_conditions = request.manifest().is_some_and(|it| it.mentions(r#""conditions":"#));
        let stage = if request.options.no_force || request.callers_version().is_some() {
            Stage::Plain
        } else if has_conditions || remembered(facts).is_some() {
            Stage::Applying { is_patched: false }
        } else if facts.memo.is_none() {
            Stage::LookingForNotes { known_version: facts.version.clone() }
        } else {
            Stage::Plain
        };
        Self {
            whole: request.body.clone(),
            known: known.filter(Snapshot::is_whole),
            stage,
            is_mend: apply.is_repeat(facts),
            applied: None,
            has_notes_due: false,
            sent_notes: SentNotes::after(remembered(facts).and_then(|it| it.refusal_of_notes.clone())),
            apply,
        }
    }

    /// Why the server refused a note, now or at an earlier apply.
    pub(crate) fn refusal_of_notes(&self) -> Option<&Error> {
        self.sent_notes.refusal.as_ref()
    }

    fn look_for_notes(&mut self, facts: &mut Facts, known_version: Option<String>) -> Result<Step, Error> {
        let object = match (&facts.object, &self.known) {
            (Seen::Present(live), _) => Some(&***live),
            (Seen::Absent(_), _) => None,
            (_, Some(known)) => Some(known),
            (Seen::Unknown | Seen::NotCached, None) => return Ok(Step::Fetch),
            // The apply itself may not need that right, so it goes on as if nobody had asked.
            (Seen::Unreadable(_), None) => {
                (facts.object, facts.version) = (Seen::Unknown, known_version);
                self.stage = Stage::Plain;
                None
            }
        };
        if object.is_some_and(|object| may_have_notes(object, &self.apply)) {
            self.stage = Stage::Applying { is_patched: false };
            return self.decide(facts);
        }
        self.apply.decide(facts)
    }

    fn apply_conditions(&mut self, facts: &mut Facts, is_patched: bool) -> Result<Step, Error> {
        let Some(declared) = self.declared_conditions()? else { return self.apply.decide(facts) };
        let is_newest = |known: &&Snapshot| facts.version.as_deref() == Some(known.version());
        let live = match (&facts.object, self.known.as_ref().filter(is_newest)) {
            (Seen::Present(live), _) => live.clone(),
            (Seen::Absent(_) | Seen::Unreadable(_), _) => return self.apply.decide(facts),
            (_, Some(known)) => Live::new(known.clone()),
            (_, None) => return Ok(Step::Fetch),
        };
        // What is decided here holds for this version only.
        facts.version = Some(live.version().into());
        let list = ConditionList::of(&live, &self.apply)?;
        let is_shared = list.sharing == Sharing::Shared;
        let types: Vec<_> = declared.iter().filter_map(|it| it["type"].as_str()).map(Into::into).collect();
        let notes = Notes::of(&list, &self.apply, &types);
        // The cache keeps only this controller's entries of `managedFields`.
        let is_known_as_shared =
            remembered(facts).is_some_and(|it| it.is_shared) && types.iter().all(|type_| notes.has(type_));
        if is_shared && !live.is_from_server() && !is_known_as_shared {
            return Ok(Step::Fetch);
        }
        self.has_notes_due = !notes.are_right() || (list.sharing == Sharing::Empty && !types.is_empty());
        self.applied = Some(AppliedConditions { types, is_shared, refusal_of_notes: None });
        if let Some(note) = self.sent_notes.next(notes.additions(), &self.apply.request)? {
            return self.send_damped(note, &live, facts);
        }
        if is_shared && !is_patched {
            // Notes that cannot be changed may name a type that is another writer's by now.
            let are_notes_current = self.refusal_of_notes().is_none();
            let was_ours = |type_: &str| {
                (are_notes_current && notes.has(type_))
                    || remembered(facts).is_some_and(|it| it.types.iter().any(|own| own == type_))
            };
            let operations = list.operations(&declared, was_ours);
            if !operations.is_empty() {
                return self.send_damped(self.patch(operations), &live, facts);
            }
        }
        self.apply.request.body = if is_shared { self.without_conditions()? } else { self.whole.clone() };
        match self.apply.decide(facts)? {
            Step::Done(outcome) => match self.conclude(facts, outcome) {
                Some(outcome) => Ok(Step::Done(outcome)),
                None => self.decide(facts),
            },
            // However many conflicts it has met: with no condition, it would erase an entry that came meanwhile.
            Step::Send(mut apply) if !is_shared && list.sharing != Sharing::Keyed => {
                apply.version.get_or_insert_with(|| live.version().into());
                Ok(Step::Send(apply))
            }
            step => Ok(step),
        }
    }

    /// Takes the apply's outcome, and gives it back unless the notes need a look first.
    fn conclude(&mut self, facts: &mut Facts, outcome: Outcome) -> Option<Outcome> {
        self.remember(facts);
        let is_postponed = facts.fight.is_some() && !outcome.is_written();
        if !self.has_notes_due || is_postponed || self.apply.request.options.dry_run {
            return Some(outcome);
        }
        self.is_mend &= !outcome.is_written();
        self.sent_notes.apply_is_in_effect();
        self.stage = Stage::Noting(outcome);
        None
    }

    fn finish_notes(&self, facts: &mut Facts, outcome: &Outcome) -> Result<Step, Error> {
        let is_its_object = |live: &Arc<Live>| outcome.object().is_some_and(|it| it.uid() == live.uid());
        let live = match &facts.object {
            Seen::Present(live) if is_its_object(live) => live.clone(),
            Seen::Unknown => return Ok(Step::Fetch),
            _ => return Ok(Step::Done(outcome.clone())),
        };
        let list = ConditionList::of(&live, &self.apply)?;
        let types = self.applied.as_ref().map_or(&[][..], |applied| &applied.types);
        match self.sent_notes.next(Notes::of(&list, &self.apply, types).changes(), &self.apply.request)? {
            Some(note) => self.send_damped(note, &live, facts),
            None if outcome.is_written() => Ok(Step::Done(Outcome::Written(live.snapshot()))),
            None => Ok(Step::Done(Outcome::Untouched(live.snapshot()))),
        }
    }

    /// There are none if the list is not one of conditions.
    fn declared_conditions(&self) -> Result<Option<Vec<Value>>, Error> {
        let Body::Object(manifest) = &self.whole else { return Ok(None) };
        let content = Value::from(manifest.content()?);
        Ok(match &content["status"]["conditions"] {
            Value::Null => Some(Vec::new()),
            Value::Array(list) if list.iter().all(|it| it["type"].is_string()) => Some(list.clone()),
            _ => None,
        })
    }

    fn send_damped(&self, request: Request, live: &Live, facts: &mut Facts) -> Result<Step, Error> {
        if self.is_mend && !facts.may_mend(&live.target.address(), FIELD) {
            return Ok(Step::Done(Outcome::Untouched(live.snapshot())));
        }
        send_conditionally(request, facts)
    }

    fn count_write(&mut self, request: &Request, facts: &mut Facts) {
        if std::mem::take(&mut self.is_mend) && !request.options.dry_run {
            facts.count_mend(&request.target.address(), FIELD, None);
        }
    }

    fn without_conditions(&self) -> Result<Body, Error> {
        let Body::Object(manifest) = &self.whole else { return Ok(self.whole.clone()) };
        let mut content = manifest.content()?;
        if let Some(status) = content.get_mut("status").and_then(Value::as_object_mut) {
            status.remove("conditions");
        }
        let mut manifest = manifest.clone();
        manifest.set_content(&content);
        Ok(Body::Object(manifest))
    }

    fn remember(&self, facts: &mut Facts) {
        if let Some(applied) = self.applied.clone().filter(|_| !self.apply.request.options.dry_run) {
            let applied = AppliedConditions { refusal_of_notes: self.refusal_of_notes().cloned(), ..applied };
            facts.memo.get_or_insert_default().conditions = Some(Box::new(applied));
        }
    }

    fn patch(&self, operations: Vec<Value>) -> Request {
        let apply = &self.apply.request;
        Request {
            verb: Verb::JsonPatch,
            body: Body::Patch(operations.into()),
            purpose: Purpose::Call,
            manager: conditions_manager(&apply.manager).into(),
            ..apply.clone()
        }
    }
}

impl Intent for ApplyStatus {
    fn decide(&mut self, facts: &mut Facts) -> Result<Step, Error> {
        match &self.stage {
            Stage::LookingForNotes { known_version } => self.look_for_notes(facts, known_version.clone()),
            Stage::Plain => self.apply.decide(facts),
            Stage::Applying { is_patched } => self.apply_conditions(facts, *is_patched),
            Stage::Noting(outcome) => {
                let step = self.finish_notes(facts, outcome)?;
                // Or the run that follows a failure of this step would skip the notes with the apply.
                if !matches!(step, Step::Done(_)) {
                    facts.memo.get_or_insert_default().unsettle();
                }
                self.remember(facts);
                Ok(step)
            }
        }
    }

    fn answered(
        &mut self,
        facts: &mut Facts,
        request: &Request,
        answer: Result<Snapshot, Error>,
    ) -> Result<Option<Outcome>, Error> {
        if is_conditions_note(&request.manager) {
            if answer.is_ok() {
                self.count_write(request, facts);
            }
            return self.sent_notes.answered(&request.manager, answer.map(drop)).map(|()| None);
        }
        if request.purpose != Purpose::Call {
            let outcome = self.apply.answered(facts, request, answer)?;
            return Ok(outcome.and_then(|outcome| self.conclude(facts, outcome)));
        }
        match answer {
            Ok(_) => {
                self.count_write(request, facts);
                self.stage = Stage::Applying { is_patched: true };
                self.remember(facts);
            }
            Err(error) if is_failed_guard(&error) && facts.conflicts < SHIFT_LIMIT => {
                facts.conflicts += 1;
                facts.object = Seen::Unknown;
                facts.version = None;
            }
            Err(error) => return Err(error),
        }
        Ok(None)
    }
}

fn remembered(facts: &Facts) -> Option<&AppliedConditions> {
    facts.memo.as_ref()?.conditions.as_deref()
}
