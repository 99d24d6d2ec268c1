//! Notes which conditions an applier has in a list with no key, so that another process can remove those that it drops.
//!
//! `managedFields` gives such a list one owner, and none to its entries. So the note is the name of a field manager
//! that applies an empty status. Unlike an annotation, that takes no further right and is never copied. This is a
//! format: see `docs/reference/stored-formats.md`.

use serde_json::json;

use crate::{
    Error,
    children::marks::{CONDITIONS_NOTE_PREFIX, fnv1a},
    write::{Manifest, Metadata, Purpose, Request},
};

/// More would not fit the 128 bytes of a manager's name.
const TYPES_IN_A_NOTE: usize = 11;

#[derive(Clone, Copy)]
pub(super) enum Change {
    Add,
    Remove,
}

impl Change {
    /// It goes to the same status as `apply`.
    pub(super) fn request(self, note: &str, apply: &Request) -> Result<Request, Error> {
        let content = match self {
            Self::Add => json!({"status": {}}),
            Self::Remove => json!({}),
        };
        let body = Manifest::from_value(&apply.target, &content)?.into();
        Ok(Request { body, purpose: Purpose::Bookkeeping, manager: note.into(), ..apply.clone() })
    }
}

/// The notes that say that `manager` has these types.
pub(super) fn notes_for(manager: &str, types: &[String]) -> Vec<String> {
    let mut hashes: Vec<_> = types.iter().map(|type_| hash(type_)).collect();
    hashes.sort_unstable();
    hashes.dedup();
    hashes.chunks(TYPES_IN_A_NOTE).map(|some| format!("{}-{}", prefix(manager), some.join("."))).collect()
}

/// The notes of these managers that an object has.
pub(super) fn notes_on<'a>(metadata: &Metadata, managers: impl Iterator<Item = &'a str>) -> Vec<String> {
    let prefixes: Vec<_> = managers.map(prefix).collect();
    let names = metadata.writers.iter().map(|writer| &writer.manager);
    names.filter(|name| prefixes.iter().any(|prefix| name.starts_with(prefix))).cloned().collect()
}

pub(super) fn is_noted(type_: &str, notes: &[String]) -> bool {
    let hash = hash(type_);
    notes.iter().filter_map(|note| note.rsplit('-').next()).any(|hashes| hashes.contains(&hash))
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
        assert_eq!(notes_for("a", &types), ["kubeloop-conditions-e40c292c-bf9cf968.e40c292c"]);

        let types: Vec<_> = (0..30).map(|number| format!("Step{number}")).collect();
        let notes = notes_for("widgets", &types);
        assert_eq!(notes.iter().map(String::len).collect::<Vec<_>>(), [127, 127, 100]);
        assert!(types.iter().all(|type_| is_noted(type_, &notes)));
        assert!(!is_noted("widgets", &notes));
    }
}
