//! Notes which conditions an applier has in a list with no key, so that another process can remove those that it drops.
//!
//! `managedFields` gives such a list one owner, and none to its entries. So the note is the name of a field manager
//! that applies an empty status. Unlike an annotation, that takes no further right and is never copied. This is a
//! format: see `docs/reference/stored-formats.md`.
//!
//! A list that is all the applier's has notes too, as its first other writer may come while no operator runs.

use serde_json::json;

use super::list::{ConditionList, Sharing};
use crate::{
    Error,
    children::marks::{CONDITIONS_NOTE_PREFIX, fnv1a, is_conditions_note},
    write::{Apply, Manifest, Purpose, Request, Snapshot},
};

/// More would not fit the 128 bytes of a manager's name.
const TYPES_IN_A_NOTE: usize = 11;

/// The notes of one applier on one version of an object, held against the types that it declares.
pub(super) struct Notes {
    /// With those of its predecessors.
    stored: Vec<String>,
    missing: Vec<String>,
    /// Those that name a type which is not declared, or are a predecessor's.
    surplus: Vec<String>,
    /// A note must not be all of the status, or it would replace that, or take it along when it goes.
    may_add: bool,
    may_remove: bool,
}

pub(super) enum Change<'a> {
    Add(&'a str),
    Remove(&'a str),
}

impl Notes {
    pub(super) fn of(list: &ConditionList, apply: &Apply, types: &[String]) -> Self {
        let prefixes: Vec<_> = apply.managers().map(prefix).collect();
        let stored = list.managers().filter(|name| prefixes.iter().any(|prefix| name.starts_with(prefix)));
        let has_no_key = matches!(list.sharing, Sharing::Ours | Sharing::Shared);
        let types = if has_no_key { types } else { &[] };
        let stored: Vec<_> = stored.map(Into::into).collect();
        let (missing, surplus) = missing_and_surplus(&stored, &apply.request.manager, types);
        let may_remove = !list.managers().all(is_conditions_note);
        Self { stored, missing, surplus, may_add: list.status_has_owned_members(), may_remove }
    }

    pub(super) fn are_right(&self) -> bool {
        self.missing.is_empty() && self.surplus.is_empty()
    }

    pub(super) fn has(&self, type_: &str) -> bool {
        names(&self.stored, &hash(type_))
    }

    pub(super) fn additions(&self) -> impl Iterator<Item = Change<'_>> {
        self.missing.iter().filter(|_| self.may_add).map(|note| Change::Add(note))
    }

    /// Additions come first, so that no type is ever without a note.
    pub(super) fn changes(&self) -> impl Iterator<Item = Change<'_>> {
        self.additions()
            .chain(self.surplus.iter().filter(|_| self.may_remove).map(|note| Change::Remove(note)))
    }
}

/// Which notes a write has sent, and how that went.
pub(super) struct SentNotes {
    /// They are not sent again, as the server may not have stored them.
    names: Vec<String>,
    /// A policy's. It would meet every later note too.
    pub(super) refusal: Option<Error>,
    /// Until the apply is in effect, a note may be turned down for a fault of the stored status.
    is_status_valid: bool,
}

impl SentNotes {
    pub(super) fn after(refusal: Option<Error>) -> Self {
        Self { names: Vec::new(), refusal, is_status_valid: false }
    }

    /// The request for the first of `changes` that is still to be sent. It goes to the same status as `apply`.
    pub(super) fn next<'a>(
        &self,
        mut changes: impl Iterator<Item = Change<'a>>,
        apply: &Request,
    ) -> Result<Option<Request>, Error> {
        let is_unsent =
            |(Change::Add(note) | Change::Remove(note)): &Change<'_>| !self.names.iter().any(|it| it == note);
        let (note, content) = match changes.find(is_unsent) {
            _ if apply.options.dry_run || self.refusal.is_some() => return Ok(None),
            None => return Ok(None),
            Some(Change::Add(note)) => (note, json!({"status": {}})),
            Some(Change::Remove(note)) => (note, json!({})),
        };
        let body = Manifest::from_value(&apply.target, &content)?.into();
        Ok(Some(Request { body, purpose: Purpose::Bookkeeping, manager: note.into(), ..apply.clone() }))
    }

    /// A note that is turned down is no error, as the apply may land all the same.
    pub(super) fn answered(&mut self, note: &str, answer: Result<(), Error>) -> Result<(), Error> {
        self.names.push(note.into());
        match answer {
            Err(error) if error.is_absent() => {}
            Err(error) if matches!(error.code(), Some(400 | 403 | 422)) => {
                self.refusal = self.is_status_valid.then_some(error);
            }
            answer => answer?,
        }
        Ok(())
    }

    /// A note that was turned down gets another try.
    pub(super) fn apply_is_in_effect(&mut self) {
        self.is_status_valid = true;
        self.names.clear();
    }
}

/// Whether the object may have notes of this applier or its predecessors. It takes no parsing.
pub(super) fn may_have_notes(object: &Snapshot, apply: &Apply) -> bool {
    apply.managers().any(|manager| object.mentions(&prefix(manager)))
}

/// A further type gets a note of its own, so one that comes and goes costs one write each time.
fn missing_and_surplus(stored: &[String], manager: &str, types: &[String]) -> (Vec<String>, Vec<String>) {
    let prefix = prefix(manager);
    let mut wanted: Vec<_> = types.iter().map(|type_| hash(type_)).collect();
    wanted.sort_unstable();
    wanted.dedup();
    let (kept, surplus): (Vec<_>, Vec<_>) = stored.iter().cloned().partition(|note| {
        note.starts_with(&prefix) && hashes_in(note).all(|hash| wanted.iter().any(|it| it == hash))
    });
    wanted.retain(|hash| !names(&kept, hash));
    (wanted.chunks(TYPES_IN_A_NOTE).map(|some| format!("{prefix}-{}", some.join("."))).collect(), surplus)
}

fn names(notes: &[String], hash: &str) -> bool {
    notes.iter().flat_map(|note| hashes_in(note)).any(|noted| noted == hash)
}

fn hashes_in(note: &str) -> impl Iterator<Item = &str> {
    note.rsplit('-').next().unwrap_or_default().split('.')
}

fn prefix(manager: &str) -> String {
    format!("{CONDITIONS_NOTE_PREFIX}{}", hash(manager))
}

fn hash(name: &str) -> String {
    format!("{:08x}", fnv1a(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_has_the_stored_form_and_fits_a_managers_name() {
        let types = ["foobar", "a", "foobar"].map(String::from);
        assert_eq!(
            missing_and_surplus(&[], "a", &types).0,
            ["kubeloop-conditions-e40c292c-bf9cf968.e40c292c"]
        );

        let types: Vec<_> = (0..30).map(|number| format!("Step{number}")).collect();
        let (notes, _) = missing_and_surplus(&[], "widgets", &types);
        assert_eq!(notes.iter().map(String::len).collect::<Vec<_>>(), [127, 127, 100]);
        assert!(types.iter().all(|type_| names(&notes, &hash(type_))) && !names(&notes, &hash("widgets")));
        assert_eq!(missing_and_surplus(&notes, "widgets", &types), (vec![], vec![]));
    }
}
