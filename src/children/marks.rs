//! What kubeloop stores on children and their owners. This is a format: see `docs/reference/stored-formats.md`.

use std::{borrow::Cow, collections::BTreeMap};

use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

use crate::resource::Address;

/// On every child: an [`OwnerMark`], as JSON.
pub(crate) const OWNER_ANNOTATION: &str = "kubeloop.dev/owner";

/// On a child that cannot have an owner reference: its owner's UID. It stands in for that reference.
pub(crate) const OWNER_LABEL: &str = "kubeloop.dev/owner-uid";

/// Followed by a hash of a field manager's name, it tells what that manager last declared.
pub(super) const APPLIED_PREFIX: &str = "kubeloop.dev/applied-";

/// Followed by a hash of a finalizer, it is a label on an object with that finalizer. Its value is a [`holder_name`].
pub(crate) const HOLDER_PREFIX: &str = "kubeloop.dev/holder-";

/// Starts the name of a field manager that notes which conditions another manager has in a list with no key.
pub(crate) const CONDITIONS_NOTE_PREFIX: &str = "kubeloop-conditions-";

/// Starts the name of a field manager that holds inherited fields until an apply has taken those that it declares.
pub(crate) const PARKED_PREFIX: &str = "kubeloop-inherited-";

/// What the `applied` annotation starts with on a child that was created and not applied.
pub(super) const CREATED: &str = "created";

/// With the value `true`, a user hands an object over to the owner that wants it.
pub(super) const ADOPT_ANNOTATION: &str = "kubeloop.dev/adopt";

/// Keeps a child from being pruned.
pub(super) const NEVER_PRUNE: Flag = Flag { annotation: "kubeloop.dev/prune", value: "false" };

/// Leaves a child out of its owner's readiness.
pub(crate) const IGNORE_READINESS: Flag = Flag { annotation: "kubeloop.dev/readiness", value: "ignore" };

/// Keeps what `create_once` generated from being removed by an apply that adds to the child.
pub(super) const CREATED_ONCE: Flag = Flag { annotation: "kubeloop.dev/created-once", value: "true" };

/// An annotation that a write option sets, and that a user may set too.
#[derive(Clone, Copy)]
pub(crate) struct Flag {
    pub(super) annotation: &'static str,
    pub(super) value: &'static str,
}

impl Flag {
    pub(crate) fn is_on(self, annotations: &BTreeMap<String, String>) -> bool {
        annotations.get(self.annotation).is_some_and(|value| value.trim().eq_ignore_ascii_case(self.value))
    }
}

/// Which controller made a child, and for whom. It outlasts the reference and `managedFields`.
#[derive(Serialize, Deserialize)]
pub(crate) struct OwnerMark<'a> {
    #[serde(borrow)]
    pub(crate) controller: Cow<'a, str>,
    /// The owner's, as in `databases.example.com`.
    #[serde(borrow)]
    pub(crate) resource: Cow<'a, str>,
    #[serde(borrow)]
    pub(crate) namespace: Cow<'a, str>,
    #[serde(borrow)]
    pub(crate) name: Cow<'a, str>,
    /// The address of the child itself, so that a copy of its metadata on another object means nothing. It lacks
    /// the name if the server chose that.
    #[serde(borrow)]
    pub(crate) child: Cow<'a, str>,
}

impl<'a> OwnerMark<'a> {
    /// The mark on the object at `address`, if it has one of its own.
    pub(crate) fn on(address: &Address, annotations: &'a BTreeMap<String, String>) -> Option<Self> {
        let mark: Self = serde_json::from_str(annotations.get(OWNER_ANNOTATION)?).ok()?;
        (mark.child == address.text()).then_some(mark)
    }
}

pub(crate) fn applied_annotation(manager: &str) -> String {
    format!("{APPLIED_PREFIX}{:08x}", fnv1a(manager))
}

/// Whether kubeloop keeps this label or annotation for its own sake. Those that a user may set too are not counted.
pub(crate) fn is_mark(name: &str) -> bool {
    [OWNER_ANNOTATION, OWNER_LABEL].contains(&name)
        || name.starts_with(APPLIED_PREFIX)
        || is_holder_label(name)
}

pub(crate) fn holder_label(finalizer: &str) -> String {
    format!("{HOLDER_PREFIX}{:08x}", fnv1a(finalizer))
}

pub(crate) fn is_holder_label(name: &str) -> bool {
    name.starts_with(HOLDER_PREFIX)
}

pub(crate) fn is_conditions_note(manager: &str) -> bool {
    manager.starts_with(CONDITIONS_NOTE_PREFIX)
}

/// Instances of one operator differ in nothing but their selectors, so those are what names them.
pub(crate) fn holder_name(labels: &str, fields: &str) -> String {
    format!("{:08x}", fnv1a(&format!("{labels}\n{fields}")))
}

/// Takes out of a declaration what the server or kubeloop has put in, in case it is a child that was read back.
pub(crate) fn remove_marks(metadata: &mut ObjectMeta, owner_uid: &str) {
    metadata.uid = None;
    metadata.generation = None;
    metadata.creation_timestamp = None;
    metadata.managed_fields = None;
    if let Some(annotations) = &mut metadata.annotations {
        annotations.retain(|name, _| !name.starts_with(APPLIED_PREFIX));
    }
    remove_link(metadata, owner_uid);
}

/// Takes out all that ties a child to its owner.
pub(super) fn remove_link(metadata: &mut ObjectMeta, owner_uid: &str) {
    if let Some(references) = &mut metadata.owner_references {
        references.retain(|reference| reference.uid != owner_uid);
    }
    if let Some(labels) = &mut metadata.labels {
        labels.remove(OWNER_LABEL);
    }
    if let Some(annotations) = &mut metadata.annotations {
        annotations.remove(OWNER_ANNOTATION);
    }
    metadata.owner_references.take_if(|references| references.is_empty());
    metadata.annotations.take_if(|annotations| annotations.is_empty());
}

/// Holds an owner until this controller has dealt with its children in other namespaces.
pub(crate) fn children_finalizer(controller: &str) -> String {
    format!("kubeloop.dev/children-{:08x}", fnv1a(controller))
}

/// The name of the `ControllerRevision` that shows whether an owner's delete was an orphaning one.
pub(crate) fn sentinel_name(controller: &str, owner_uid: &str) -> String {
    format!("kubeloop-{owner_uid}-{:08x}", fnv1a(controller))
}

/// A controller may be called anything, and these names may not. The hash is stored, so it must never change.
pub(crate) fn fnv1a(text: &str) -> u32 {
    text.bytes().fold(0x811c_9dc5, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_names_use_the_published_fnv_1a() {
        assert_eq!(children_finalizer("foobar"), "kubeloop.dev/children-bf9cf968");
        assert_eq!(applied_annotation("foobar"), "kubeloop.dev/applied-bf9cf968");
        assert_eq!(sentinel_name("a", "uid"), "kubeloop-uid-e40c292c");
    }
}
