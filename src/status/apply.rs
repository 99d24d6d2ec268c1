//! The apply of a status that has conditions.
//!
//! An apply replaces the whole of a list that the schema does not key. That is right while this controller wrote all of
//! it, which the list's owner in `managedFields` shows. Once somebody else has written to it, the controller's own
//! entries are patched one by one, and the apply leaves the list out.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use serde_json::{Map, Value};

use super::{
    notes::{Change, is_noted, notes_for, notes_on},
    patch,
    rule::items,
    stored::StoredStatus,
    write::conditions_manager,
};
use crate::{
    Error,
    children::marks::CONDITIONS_NOTE_PREFIX,
    write::{
        AppliedConditions, Apply, Body, CONDITIONS, Facts, Intent, Live, Outcome, Purpose, Request, Seen,
        Snapshot, Step, Verb, is_failed_guard, manager_owns, send_conditionally,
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
    is_patched: bool,
    /// A request of this write has changed the list or a note.
    has_written: bool,
    /// What the request under way leaves, if it lands.
    applied: Option<AppliedConditions>,
    /// Each is sent once, as the server may refuse it, and in a plan does not store it.
    sent_notes: Vec<String>,
}

impl ApplyStatus {
    pub(crate) fn new(apply: Apply, known: Option<Snapshot>) -> Self {
        Self {
            whole: apply.request.body.clone(),
            apply,
            known,
            is_patched: false,
            has_written: false,
            applied: None,
            sent_notes: Vec::new(),
        }
    }

    /// There are none if the write cannot erase a condition, or if its caller has guarded against that.
    fn declared_conditions(&self, facts: &Facts) -> Result<Option<Vec<Value>>, Error> {
        let request = &self.apply.request;
        let Body::Object(manifest) = &self.whole else { return Ok(None) };
        let has_conditions =
            manifest.mentions(r#""conditions":"#) || remembered(facts).is_some() || self.may_have_note(facts);
        if !has_conditions || request.options.no_force || request.callers_version().is_some() {
            return Ok(None);
        }
        let content = Value::from(manifest.content()?);
        Ok(match &content["status"]["conditions"] {
            Value::Null => Some(Vec::new()),
            Value::Array(list) if list.iter().all(|it| it["type"].is_string()) => Some(list.clone()),
            _ => None,
        })
    }

    /// A new version of the reconciler may have no conditions at all.
    fn may_have_note(&self, facts: &Facts) -> bool {
        let object =
            if let Seen::Present(live) = &facts.object { Some(&***live) } else { self.known.as_ref() };
        facts.memo.is_none() && object.is_some_and(|object| object.mentions(CONDITIONS_NOTE_PREFIX))
    }

    /// Those of this applier and its predecessors.
    fn notes(&self, live: &Live) -> Result<Vec<String>, Error> {
        let predecessors = self.apply.inheritance.predecessors.iter().map(String::as_str);
        Ok(notes_on(live.metadata()?, predecessors.chain([&*self.apply.request.manager])))
    }

    /// The first of `notes` that is not among `except`, and has not been sent.
    fn first_due<'a>(&self, notes: &'a [String], except: &[String]) -> Option<&'a str> {
        let is_due = |note: &&String| !except.contains(note) && !self.sent_notes.contains(note);
        notes.iter().find(is_due).filter(|_| !self.apply.request.options.dry_run).map(String::as_str)
    }

    /// There is no step if the note would add or remove more than itself: all of a status that is atomic or unowned.
    fn change_note(
        &self,
        note: &str,
        change: Change,
        live: &Live,
        facts: &mut Facts,
    ) -> Result<Option<Step>, Error> {
        if !live.is_from_server() {
            return Ok(Some(Step::Fetch));
        }
        if !has_owned_members(&live.managed_fields()?) {
            return Ok(None);
        }
        self.send_damped(change.request(note, &self.apply.request)?, live, facts).map(Some)
    }

    /// With the same declaration as before, the request undoes what somebody else has done.
    fn send_damped(&self, request: Request, live: &Live, facts: &mut Facts) -> Result<Step, Error> {
        let is_mend = !self.has_written && self.apply.is_repeat(facts);
        if is_mend && !facts.may_mend(&live.target.address(), FIELD) {
            return Ok(Step::Done(Outcome::Untouched(live.snapshot())));
        }
        send_conditionally(request, facts)
    }

    fn count_write(&mut self, request: &Request, facts: &mut Facts) {
        let is_first = !std::mem::replace(&mut self.has_written, true);
        if is_first && self.apply.is_repeat(facts) && !request.options.dry_run {
            facts.count_mend(&request.target.address(), FIELD, None);
        }
    }

    /// Whether the list is known to have a key, or to be all this controller's. An atomic status is one writer's.
    fn is_safe_to_apply(&self, object: &Snapshot) -> Result<bool, Error> {
        let mut entries = object.managed_fields()?;
        let is_atomic = object.is_from_server()
            && !has_owned_members(&entries)
            && status_trees(&entries).next().is_some();
        if is_keyed(&entries) || is_atomic {
            return Ok(true);
        }
        let own = &*self.apply.request.manager;
        let is_ours = |manager: &str| {
            manager == own || self.apply.inheritance.predecessors.iter().any(|it| it == manager)
        };
        // An update owns the whole list, with the entries of others that it only carried along.
        entries.retain(|entry| entry.operation.as_deref() == Some("Apply"));
        Ok(manager_owns(&entries, is_ours, &CONDITIONS))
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
        let Some(declared) = self.declared_conditions(facts)? else { return self.apply.decide(facts) };
        let is_newest =
            |known: &&Snapshot| known.is_whole() && facts.version.as_deref() == Some(known.version());
        let live = match (&facts.object, self.known.as_ref().filter(is_newest)) {
            (Seen::Present(live), _) => live.clone(),
            (Seen::Absent(_) | Seen::Unreadable(_), _) => return self.apply.decide(facts),
            (_, Some(known)) => Live::new(known.clone()),
            (_, None) => return Ok(Step::Fetch),
        };
        // What is decided here holds for this version only.
        facts.version = Some(live.version().into());
        let StoredStatus { status } = live.part()?;
        let stored = items(&status["conditions"]);
        let is_shared = !stored.is_empty() && !self.is_safe_to_apply(&live)?;
        // The cache keeps only this controller's entries of `managedFields`.
        if is_shared && !live.is_from_server() && !remembered(facts).is_some_and(|it| it.is_shared) {
            return Ok(Step::Fetch);
        }
        let types: Vec<_> = declared.iter().filter_map(|it| it["type"].as_str()).map(Into::into).collect();
        let notes = self.notes(&live)?;
        let wanted_notes =
            if is_shared { notes_for(&self.apply.request.manager, &types) } else { Vec::new() };
        self.applied = Some(AppliedConditions { types, is_shared });
        // A type is noted before it is added and until it has been removed, so a crash leaves none unaccounted for.
        if let Some(note) = self.first_due(&wanted_notes, &notes)
            && let Some(step) = self.change_note(note, Change::Add, &live, facts)?
        {
            return Ok(step);
        }
        if is_shared && !self.is_patched {
            let was_ours = |type_: &str| {
                is_noted(type_, &notes)
                    || remembered(facts).is_some_and(|it| it.types.iter().any(|own| own == type_))
            };
            let operations = operations(stored, &declared, was_ours);
            if !operations.is_empty() {
                return self.send_damped(self.patch(operations), &live, facts);
            }
        }
        if let Some(note) = self.first_due(&notes, &wanted_notes)
            && let Some(step) = self.change_note(note, Change::Remove, &live, facts)?
        {
            return Ok(step);
        }
        self.apply.request.body = if is_shared { self.without_conditions()? } else { self.whole.clone() };
        let mut step = self.apply.decide(facts)?;
        match &mut step {
            Step::Done(_) => self.remember(facts),
            // However many conflicts it has met: with no condition, it would erase an entry that came meanwhile.
            Step::Send(apply)
                if apply.version.is_none() && !is_shared && !is_keyed(&live.managed_fields()?) =>
            {
                apply.version = Some(live.version().into());
            }
            _ => {}
        }
        Ok(step)
    }

    fn answered(
        &mut self,
        facts: &mut Facts,
        request: &Request,
        answer: Result<Snapshot, Error>,
    ) -> Result<Option<Outcome>, Error> {
        if request.manager.starts_with(CONDITIONS_NOTE_PREFIX) {
            self.sent_notes.push(request.manager.to_string());
            self.count_write(request, facts);
            return match answer {
                // The stored status is not valid, and the apply may be what mends it.
                Err(error) if error.is_invalid() => Ok(None),
                answer => answer.map(|_| None),
            };
        }
        if request.purpose != Purpose::Call {
            let outcome = self.apply.answered(facts, request, answer)?;
            return Ok(outcome.inspect(|_| self.remember(facts)));
        }
        match answer {
            Ok(_) => {
                self.count_write(request, facts);
                self.is_patched = true;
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

/// What each entry owns of the status.
fn status_trees(entries: &[ManagedFieldsEntry]) -> impl Iterator<Item = &Map<String, Value>> {
    entries.iter().filter_map(|entry| entry.fields_v1.as_ref()?.0[CONDITIONS[0]].as_object())
}

fn has_owned_members(entries: &[ManagedFieldsEntry]) -> bool {
    status_trees(entries).any(|tree| tree.keys().any(|step| step.starts_with("f:")))
}

fn is_keyed(entries: &[ManagedFieldsEntry]) -> bool {
    status_trees(entries)
        .filter_map(|tree| tree.get(CONDITIONS[1])?.as_object())
        .any(|items| !items.is_empty())
}

fn remembered(facts: &Facts) -> Option<&AppliedConditions> {
    facts.memo.as_ref()?.conditions.as_deref()
}

/// Sets the `declared` conditions, and removes any other whose type `was_ours`.
fn operations(stored: &[Value], declared: &[Value], was_ours: impl Fn(&str) -> bool) -> Vec<Value> {
    let mut operations = Vec::new();
    for (index, old) in stored.iter().enumerate().rev() {
        let new = declared.iter().find(|new| new["type"] == old["type"]).map(without_nulls);
        match new {
            Some(new) if new != *old => operations.extend(patch::replace_entry(index, old, &new)),
            None if old["type"].as_str().is_some_and(&was_ours) => {
                operations.extend(patch::remove_entry(index, old));
            }
            _ => {}
        }
    }
    let added = declared.iter().filter(|new| stored.iter().all(|old| old["type"] != new["type"]));
    operations.extend(added.map(|new| patch::append_entry(&without_nulls(new))));
    operations
}

fn without_nulls(condition: &Value) -> Value {
    let members = condition.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    members.map(|(name, value)| (name.clone(), value.clone())).collect::<Map<_, _>>().into()
}
