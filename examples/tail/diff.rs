//! What differs between two versions of an object, field by field.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;

/// Whether a diff holds values. A Secret's must hold none at all, since annotations such as kubectl's
/// last applied configuration repeat its data.
#[derive(Clone, Copy, PartialEq)]
pub enum Values {
    Shown,
    Hidden,
}

#[derive(Serialize)]
pub struct Difference {
    /// As jq writes it, less the first dot: `spec.containers[0].image`, `data["index.html"]`.
    path: String,
    op: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    old: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    new: Option<Value>,
}

pub fn between(old: &Value, new: &Value, values: Values) -> Vec<Difference> {
    let mut found = Vec::new();
    descend(String::new(), Some(old), Some(new), values, &mut found);
    found
}

fn descend(
    path: String,
    old: Option<&Value>,
    new: Option<&Value>,
    values: Values,
    found: &mut Vec<Difference>,
) {
    // The version always differs, and the line has it already.
    if old == new || path == "metadata.resourceVersion" {
        return;
    }
    let sides = || old.into_iter().chain(new);
    let names: BTreeSet<_> = sides().filter_map(Value::as_object).flat_map(|map| map.keys()).collect();
    if sides().all(Value::is_object) && !names.is_empty() {
        for name in names {
            let [old, new] = [old, new].map(|side| side?.get(name));
            descend(member(&path, name), old, new, values, found);
        }
    } else if let (Some(Value::Array(old)), Some(Value::Array(new))) = (old, new) {
        for index in 0..old.len().max(new.len()) {
            descend(format!("{path}[{index}]"), old.get(index), new.get(index), values, found);
        }
    } else {
        let op = match (old, new) {
            (None, _) => "add",
            (_, None) => "remove",
            _ => "replace",
        };
        let [old, new] = [old, new].map(|side| side.filter(|_| values == Values::Shown).cloned());
        found.push(Difference { path, op, old, new });
    }
}

fn member(path: &str, name: &str) -> String {
    let is_word = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    match (is_word, path) {
        (true, "") => name.into(),
        (true, _) => format!("{path}.{name}"),
        (false, _) => format!("{path}[{}]", Value::from(name)),
    }
}
