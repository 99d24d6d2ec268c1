//! Inherited fields that were written at another version than the applier's own entry.
//!
//! Their paths may mean nothing at that version, and only the server can convert them. So a takeover parks them as the
//! apply of a field manager of their own. Once the declaration is in effect, that manager applies nothing, and the
//! server removes what it alone still holds. This is a format: see `docs/reference/stored-formats.md`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry};

use super::{
    field_set::{FieldSet, to_tree},
    manifest::Manifest,
    request::{Purpose, Request, Verb},
    snapshot::Snapshot,
};
use crate::{
    Error,
    children::marks::{PARKED_PREFIX, fnv1a},
};

/// The entry that keeps these `fields` of `entry` for the manager `heir`.
pub(super) fn park(entry: &ManagedFieldsEntry, fields: &FieldSet, heir: &str) -> ManagedFieldsEntry {
    let origin =
        [&entry.manager, &entry.operation, &entry.api_version].map(|it| it.as_deref().unwrap_or_default());
    ManagedFieldsEntry {
        manager: Some(format!("{}-{:08x}", prefix(heir), fnv1a(&origin.join(" ")))),
        operation: Some("Apply".into()),
        fields_v1: Some(FieldsV1(to_tree(fields))),
        ..entry.clone()
    }
}

/// The applies that give up what is parked on `object` for the manager of `apply`.
pub(super) fn releases(apply: &Request, object: &Snapshot) -> Result<Vec<Request>, Error> {
    if apply.options.dry_run || !object.mentions(PARKED_PREFIX) {
        return Ok(Vec::new());
    }
    let (prefix, applier) = (prefix(&apply.manager), apply.applier());
    let mut writers = object.metadata()?.writers;
    writers
        .retain(|writer| writer.manager.starts_with(&prefix) && writer.subresource == applier.subresource());
    let release = |manager: String| Request {
        manager: manager.into(),
        subresource: apply.subresource,
        uid: Some(object.uid().into()),
        ..apply.related(Verb::Apply, Manifest::default().into(), Purpose::Call)
    };
    Ok(writers.into_iter().map(|writer| release(writer.manager)).collect())
}

fn prefix(heir: &str) -> String {
    format!("{PARKED_PREFIX}{:08x}", fnv1a(heir))
}
