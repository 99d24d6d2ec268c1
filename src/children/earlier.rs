//! Works out what was declared for a child before, from the child and from the hash that it keeps of that.

use serde_json::Value;

use super::marks::applied_annotation;
use crate::{
    Error,
    write::{Live, digest::Digest, serialize},
};

/// The declaration that `manager` last applied to the child, if that is `declared` with the child's values in place of
/// its own. It is not if a webhook rewrote one of them, or if a field has been dropped since.
pub(super) fn as_stored(declared: &Value, child: &Live, manager: &str) -> Result<Option<Value>, Error> {
    let stored = child.to_value()?;
    let projected = project(declared, &stored);
    let without_additions = common_part(&projected, &stored);
    for candidate in [projected, without_additions] {
        if was_applied(&candidate, child, manager)? {
            return Ok(Some(candidate));
        }
    }
    Ok(None)
}

/// Whether `declared` is known to differ from the last declaration in its metadata alone.
pub(super) fn differs_in_metadata_alone(
    declared: &Value,
    child: &Live,
    manager: &str,
) -> Result<bool, Error> {
    let stored = &child.to_value()?["metadata"];
    let projected = project(&declared["metadata"], stored);
    for metadata in [common_part(&projected, stored), projected] {
        let mut candidate = declared.clone();
        candidate["metadata"] = metadata;
        if was_applied(&candidate, child, manager)? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn was_applied(declaration: &Value, child: &Live, manager: &str) -> Result<bool, Error> {
    let recorded = child.metadata()?.annotation(&applied_annotation(manager)).and_then(Digest::parse);
    let hash = Digest::of(&serialize(declaration)?)?.hash;
    Ok(recorded.is_some_and(|recorded| recorded.hash == hash))
}

/// The declared fields, each with the value that it has in `other`.
pub(super) fn project(declared: &Value, other: &Value) -> Value {
    match (declared, other) {
        (_, Value::Null) => declared.clone(),
        (Value::Object(members), Value::Object(_)) => {
            members.iter().map(|(name, value)| (name.clone(), project(value, &other[name]))).collect()
        }
        (Value::Array(items), Value::Array(others)) if are_named(items) => {
            items.iter().map(|item| project(item, namesake(item, others).unwrap_or(&Value::Null))).collect()
        }
        (Value::Array(items), Value::Array(others)) if items.len() == others.len() => {
            items.iter().zip(others).map(|(item, other)| project(item, other)).collect()
        }
        _ => other.clone(),
    }
}

/// `declared`, less the members and the named items that `other` lacks.
fn common_part(declared: &Value, other: &Value) -> Value {
    match (declared, other) {
        (Value::Object(members), Value::Object(others)) => {
            let common =
                |(name, value): (&String, _)| Some((name.clone(), common_part(value, others.get(name)?)));
            members.iter().filter_map(common).collect()
        }
        (Value::Array(items), Value::Array(others)) if are_named(items) => {
            items.iter().filter_map(|item| Some(common_part(item, namesake(item, others)?))).collect()
        }
        _ => declared.clone(),
    }
}

fn are_named(items: &[Value]) -> bool {
    items.iter().all(|item| item["name"].is_string())
}

fn namesake<'a>(item: &Value, others: &'a [Value]) -> Option<&'a Value> {
    others.iter().find(|other| other["name"] == item["name"])
}
