//! Rewrites `managedFields`, so that the next apply removes the right fields and no others.
//!
//! An apply removes only what its own manager's Apply entry held, and only if nobody else holds it too.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry};
use serde_json::Value;

use super::{
    applier::Applier,
    digest::Digest,
    field_set::{FieldSet, Path, is_entry_of, path, subresource_of, to_set, to_tree, tree_of},
    parked::park,
};
use crate::children::marks::{PARKED_PREFIX, is_holder_label};

/// The server gives all fields to this manager when an object with no `managedFields` is applied.
pub(super) const BEFORE_FIRST_APPLY: &str = "before-first-apply";

pub(super) const REPLICAS: [&str; 2] = ["f:spec", "f:replicas"];

pub(crate) const CONDITIONS: [&str; 2] = ["f:status", "f:conditions"];

pub(super) struct Takeover<'a> {
    pub(super) applier: &'a Applier,
    pub(super) api_version: &'a str,
    /// The fields of the apply, with their values.
    pub(super) declared: &'a Value,
    pub(super) live: &'a Value,
    /// Whether all that a manager wrote by this operation counts as the applier's own.
    pub(super) inherits: &'a dyn Fn(&str, &str) -> bool,
    pub(super) record: Option<Record<'a>>,
    /// Undeclared fields that make the server refuse the apply.
    pub(super) obstacles: &'a [Path],
    /// Leaving `replicas` out hands the count to an autoscaler, so it must not fall back to its default.
    pub(super) keeps_replicas: bool,
    /// An apply that is not forced would conflict with whoever else holds its own annotation.
    pub(super) is_forced: bool,
}

/// What a child's annotation says was declared.
pub(super) struct Record<'a> {
    pub(super) annotation: &'a str,
    pub(super) earlier: Option<Digest>,
    pub(super) current: &'a Digest,
}

impl Takeover<'_> {
    /// The new entries, or `None` if they would be the same.
    pub(super) fn rewrite(&self, entries: &[ManagedFieldsEntry]) -> Option<Vec<ManagedFieldsEntry>> {
        let own = entries.iter().find(|entry| is_entry_of(self.applier, entry));
        // Paths mean something only within one version. The server converts our entry at the next apply.
        let version = own.or_else(|| entries.iter().find(|entry| self.is_inherited(entry)));
        let version = version.and_then(|entry| entry.api_version.as_deref()).unwrap_or(self.api_version);
        let before = own.map(|entry| to_set(tree_of(entry))).unwrap_or_default();
        let mut ours = before.clone();
        let mut has_taken = false;
        let mut rewritten = Vec::new();
        for entry in entries.iter().filter(|entry| !is_entry_of(self.applier, entry)) {
            let theirs = to_set(tree_of(entry));
            let is_restorer = self.is_restorer(entry, &theirs);
            let (taken, left): (FieldSet, FieldSet) = theirs
                .into_iter()
                .partition(|path| self.is_obstacle(path) || self.takes(entry, is_restorer, path));
            has_taken |= !taken.is_empty();
            let is_comparable = entry.api_version.as_deref() == Some(version);
            // Parked conditions would pass for another writer's, and so be left out of the apply.
            let (taken, parked): (FieldSet, FieldSet) = taken
                .into_iter()
                .partition(|path| is_comparable || self.is_obstacle(path) || *path == CONDITIONS);
            ours.extend(taken);
            if !parked.is_empty() {
                rewritten.push(park(entry, &parked, &self.applier.manager));
            }
            if !left.is_empty() {
                rewritten
                    .push(ManagedFieldsEntry { fields_v1: Some(FieldsV1(to_tree(&left))), ..entry.clone() });
            }
        }
        ours.extend(self.obstacles.iter().cloned());
        ours.extend(self.dropped_aliases(&ours));
        if self.keeps_replicas {
            ours.remove(&path(&REPLICAS));
        }
        if !has_taken && ours == before {
            return None;
        }
        rewritten.push(ManagedFieldsEntry {
            manager: Some((*self.applier.manager).into()),
            operation: Some("Apply".into()),
            subresource: self.applier.status.then(|| "status".into()),
            api_version: Some(version.into()),
            fields_type: Some("FieldsV1".into()),
            fields_v1: Some(FieldsV1(to_tree(&ours))),
            time: own.and_then(|entry| entry.time.clone()),
        });
        Some(rewritten)
    }

    fn is_inherited(&self, entry: &ManagedFieldsEntry) -> bool {
        let manager = entry.manager.as_deref().unwrap_or_default();
        subresource_of(entry) == self.applier.subresource()
            && (self.inherits)(manager, entry.operation.as_deref().unwrap_or_default())
    }

    /// Whether this manager put the whole child there from a copy, as a restore does. It then owns kubeloop's mark.
    fn is_restorer(&self, entry: &ManagedFieldsEntry, fields: &FieldSet) -> bool {
        let manager = entry.manager.as_deref().unwrap_or_default();
        manager != &*self.applier.manager
            && !manager.starts_with(PARKED_PREFIX)
            && self.mark().is_some_and(|mark| manager == BEFORE_FIRST_APPLY || fields.contains(&mark))
    }

    fn mark(&self) -> Option<Path> {
        Some(path(&["f:metadata", "f:annotations", &format!("f:{}", self.record.as_ref()?.annotation)]))
    }

    fn is_obstacle(&self, field: &Path) -> bool {
        self.obstacles.iter().any(|obstacle| field.starts_with(obstacle))
    }

    fn takes(&self, entry: &ManagedFieldsEntry, is_restorer: bool, field: &Path) -> bool {
        // A finalizer comes off only once its work is done, and its holder's labels with it.
        let is_finalizer = field.starts_with(&path(&["f:metadata", "f:finalizers"]));
        let is_holder = field.last().and_then(|step| step.strip_prefix("f:")).is_some_and(is_holder_label);
        // An update owns all of a list with no key, though it only carried the conditions of others along.
        let is_carried = *field == CONDITIONS && entry.operation.as_deref() != Some("Apply");
        if is_finalizer || is_holder || is_carried || (self.keeps_replicas && *field == REPLICAS) {
            return false;
        }
        self.is_inherited(entry)
            || (is_restorer && self.was_declared(field))
            || (!self.is_forced && self.mark().as_ref() == Some(field))
    }

    fn was_declared(&self, field: &Path) -> bool {
        let Some(Record { earlier, current, .. }) = &self.record else { return false };
        let declares = |digest: &Digest, length: usize| digest.declares(&field[..length], self.live);
        // The defaults inside a list's item go with it. A map may have gained members from others.
        let is_dropped_item = |earlier, length: usize| {
            field[length - 1].starts_with("k:") && declares(earlier, length) && !declares(current, length)
        };
        declares(current, field.len())
            || earlier.as_ref().is_some_and(|earlier| {
                declares(earlier, field.len())
                    || (1..field.len()).any(|length| is_dropped_item(earlier, length))
            })
    }

    /// The server keeps two fields under another name too, which nobody owns. That copy would outlive them.
    fn dropped_aliases(&self, ours: &FieldSet) -> Vec<Path> {
        let alias_of = |field: &Path| {
            let alias = match &field[..] {
                [first, key] if first == "f:stringData" => vec!["f:data".into(), key.clone()],
                [pod @ .., last]
                    if last == "f:serviceAccountName" && value_at(self.declared, field).is_none() =>
                {
                    [pod, &["f:serviceAccount".into()]].concat()
                }
                _ => return None,
            };
            (value_at(self.live, &alias).is_some() && value_at(self.declared, &alias).is_none())
                .then_some(alias)
        };
        ours.iter().filter_map(alias_of).collect()
    }
}

/// For a path that leads through members alone.
fn value_at<'a>(object: &'a Value, path: &[String]) -> Option<&'a Value> {
    path.iter().try_fold(object, |value, step| value.get(step.strip_prefix("f:")?))
}
