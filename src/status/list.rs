//! The stored list of conditions, and what `managedFields` shows of whose it is.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use serde_json::{Map, Value};

use super::{patch, stored::StoredStatus};
use crate::{
    Error,
    write::{Apply, CONDITIONS, Snapshot, manager_owns},
};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sharing {
    /// The schema gives the list a key, so the server merges it.
    Keyed,
    /// The schema makes all of the status one writer's.
    AtomicStatus,
    /// It has no entries, and nothing shows whether it has a key.
    Empty,
    /// It has no key, and the applier or a predecessor wrote all of it.
    Ours,
    /// It has no key, and somebody else has written to it. From a cache, that is only a suspicion.
    Shared,
}

pub(super) struct ConditionList {
    conditions: Vec<Value>,
    pub(super) sharing: Sharing,
    /// The `managedFields` entries that own something of the status. A cache keeps only this controller's.
    writers: Vec<ManagedFieldsEntry>,
}

impl ConditionList {
    pub(super) fn of(object: &Snapshot, apply: &Apply) -> Result<Self, Error> {
        let StoredStatus { mut status } = object.part()?;
        let conditions = status.get_mut("conditions").and_then(Value::as_array_mut).map(std::mem::take);
        let mut writers = object.managed_fields()?;
        writers.retain(|entry| status_tree(entry).is_some());
        let mut list = Self { conditions: conditions.unwrap_or_default(), sharing: Sharing::Empty, writers };
        list.sharing = if list.is_keyed() {
            Sharing::Keyed
        } else if list.conditions.is_empty() {
            Sharing::Empty
        } else if object.is_from_server() && !list.writers.is_empty() && !list.status_has_owned_members() {
            Sharing::AtomicStatus
        } else if list.is_applied_by(apply) {
            Sharing::Ours
        } else {
            Sharing::Shared
        };
        Ok(list)
    }

    /// The field managers of the status.
    pub(super) fn managers(&self) -> impl Iterator<Item = &str> {
        self.writers.iter().filter_map(|entry| entry.manager.as_deref())
    }

    /// If not, the status is atomic or has no owner.
    pub(super) fn status_has_owned_members(&self) -> bool {
        self.writers.iter().filter_map(status_tree).any(|tree| tree.keys().any(|step| step.starts_with("f:")))
    }

    fn is_keyed(&self) -> bool {
        let mut lists =
            self.writers.iter().filter_map(|entry| status_tree(entry)?.get(CONDITIONS[1])?.as_object());
        lists.any(|items| !items.is_empty())
    }

    /// An update owns the whole list too, but with the entries of others that it only carried along.
    fn is_applied_by(&self, apply: &Apply) -> bool {
        let is_ours = |manager: &str| apply.managers().any(|own| own == manager);
        let mut applies = self.writers.iter().filter(|entry| entry.operation.as_deref() == Some("Apply"));
        applies.any(|entry| manager_owns(std::slice::from_ref(entry), is_ours, &CONDITIONS))
    }

    /// The JSON Patch that sets the `declared` conditions, and removes any other whose type `was_ours`.
    pub(super) fn operations(&self, declared: &[Value], was_ours: impl Fn(&str) -> bool) -> Vec<Value> {
        let mut operations = Vec::new();
        for (index, old) in self.conditions.iter().enumerate().rev() {
            let new = declared.iter().find(|new| new["type"] == old["type"]).map(without_nulls);
            match new {
                Some(new) if new != *old => operations.extend(patch::replace_entry(index, old, &new)),
                None if old["type"].as_str().is_some_and(&was_ours) => {
                    operations.extend(patch::remove_entry(index, old));
                }
                _ => {}
            }
        }
        let added =
            declared.iter().filter(|new| self.conditions.iter().all(|old| old["type"] != new["type"]));
        operations.extend(added.map(|new| patch::append_entry(&without_nulls(new))));
        operations
    }
}

/// What the entry owns of the status.
fn status_tree(entry: &ManagedFieldsEntry) -> Option<&Map<String, Value>> {
    entry.fields_v1.as_ref()?.0[CONDITIONS[0]].as_object()
}

fn without_nulls(condition: &Value) -> Value {
    let members = condition.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    members.map(|(name, value)| (name.clone(), value.clone())).collect::<Map<_, _>>().into()
}
