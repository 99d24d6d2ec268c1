//! Adds and removes finalizers of the object being reconciled, each with the label that names its holder.

use serde_json::{Map, Value, json};

use super::{
    condition::{CONFLICTS, pointer_step},
    facts::{Facts, Life, Owner},
    holder::Holder,
    intent::{Intent, Outcome, Question, Step},
    request::{Body, Request, Verb},
    snapshot::Snapshot,
};
use crate::Error;

const FINALIZERS: &str = "/metadata/finalizers";
const LABELS: &str = "/metadata/labels";

/// Its outcome is always `Nothing`: the run learns of its object from each reply.
pub(crate) struct EditFinalizers<'a> {
    /// A patch of the owner, with no body yet.
    pub(crate) request: Request,
    /// If the owner's deletion has begun, nothing is added, and then nothing is removed in its place.
    pub(crate) add: Option<&'a str>,
    pub(crate) remove: &'a [String],
    pub(crate) uid: &'a str,
    pub(crate) holder: &'a Holder,
    /// The object is outside the selectors, so a finalizer that another instance has taken over stays.
    pub(crate) has_left: bool,
}

impl EditFinalizers<'_> {
    fn edit(&self, owner: &Owner) -> Vec<String> {
        let may_remove = |name: &str| !self.has_left || self.holder.holds(name, self.uid, &owner.holders);
        let mut edited = owner.finalizers.clone();
        edited.retain(|name| !(self.remove.contains(name) && may_remove(name)) || self.add == Some(name));
        edited.extend(self.add.filter(|name| !owner.finalizers.iter().any(|it| it == name)).map(Into::into));
        edited
    }

    /// The holder labels that change with the finalizers.
    fn labels(&self, owner: &Owner, edited: &[String]) -> Map<String, Value> {
        let added = difference(edited, &owner.finalizers);
        self.holder.changes(self.uid, &owner.holders, &added, &difference(&owner.finalizers, edited))
    }

    fn merge_patch(&self, owner: &Owner, edited: &[String]) -> Value {
        let labels = self.labels(owner, edited);
        let mut patch = json!({"metadata": {"finalizers": edited}});
        if !labels.is_empty() {
            patch["metadata"]["labels"] = labels.into();
        }
        patch
    }

    /// A JSON Patch that needs no version: it fails unless what it changes is still as it was.
    fn json_patch(&self, owner: &Owner, edited: &[String]) -> Value {
        // A test for null passes where there is no such member.
        let test = |path: &str, value: Value| json!({"op": "test", "path": path, "value": value});
        let add = |path: &str, value: Value| json!({"op": "add", "path": path, "value": value});
        let before = Some(&owner.finalizers).filter(|finalizers| !finalizers.is_empty());
        let mut operations = vec![test(FINALIZERS, json!(before)), add(FINALIZERS, edited.into())];
        if self.add.is_some() {
            operations.push(test("/metadata/deletionTimestamp", Value::Null));
        }
        let labels = self.labels(owner, edited);
        if !labels.is_empty() && !owner.has_labels {
            operations.extend([test(LABELS, Value::Null), add(LABELS, json!({}))]);
        }
        for (label, holder) in labels {
            let path = format!("{LABELS}{}", pointer_step(&label));
            operations.push(test(&path, json!(owner.holders.get(&label))));
            operations.push(if holder.is_null() {
                json!({"op": "remove", "path": path})
            } else {
                add(&path, holder)
            });
        }
        operations.into()
    }
}

impl Intent for EditFinalizers<'_> {
    fn decide(&mut self, facts: &mut Facts) -> Result<Step, Error> {
        let Owner { life, finalizers, version, .. } = &facts.owner;
        let is_adding = self.add.is_some();
        let edited = self.edit(&facts.owner);
        if edited == *finalizers || *life == Life::Gone || (is_adding && *life != Life::Alive) {
            return Ok(Step::Done(Outcome::Nothing));
        }
        if facts.conflicts > 0 && !facts.is_owner_fresh {
            return Ok(Step::Ask(Question::Owner));
        }
        // Outside the selectors, it is not this controller's to hold.
        match facts.is_owner_selected {
            None if is_adding && facts.conflicts > 0 => return Ok(Step::Ask(Question::IsOwnerSelected)),
            Some(false) => return Ok(Step::Done(Outcome::Nothing)),
            _ => {}
        }
        let mut request = self.request.clone();
        if facts.conflicts < CONFLICTS {
            request.body = Body::Patch(self.merge_patch(&facts.owner, &edited));
            request.version = Some(version.clone());
        } else {
            request.verb = Verb::JsonPatch;
            request.body = Body::Patch(self.json_patch(&facts.owner, &edited));
        }
        facts.version = Some(version.clone());
        Ok(Step::send(request))
    }

    fn answered(
        &mut self,
        _: &mut Facts,
        _: &Request,
        answer: Result<Snapshot, Error>,
    ) -> Result<Option<Outcome>, Error> {
        match answer {
            Err(error) if error.is_absent() => Ok(Some(Outcome::Nothing)),
            // A webhook may have undone the edit, so it is checked again.
            answer => answer.map(|_| None),
        }
    }
}

fn difference(these: &[String], without: &[String]) -> Vec<String> {
    these.iter().filter(|name| !without.contains(name)).cloned().collect()
}
