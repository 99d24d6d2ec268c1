//! Keeps the values of Secrets out of a plan, also where a run has copied one into another object.

use std::collections::BTreeSet;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

use super::report::FieldChange;
use crate::resource::Kind;

const WITHHELD: &str = "(sensitive)";

/// A shorter value, such as `true` or a port, turns up by chance in fields that have nothing to do with it.
const SHORTEST_TRACED: usize = 6;

/// All that is shown of a Secret itself. An annotation can hold a copy of the whole.
const PUBLIC_FIELDS: [&str; 5] =
    ["type", "immutable", "metadata.labels", "metadata.ownerReferences", "metadata.finalizers"];

/// Where the built-in kinds have a program's settings.
const SETTINGS: [&str; 7] = ["env", "args", "command", "httpHeaders", "data", "binaryData", "annotations"];

/// The values of the Secrets that one run has read or written, as text and in base64.
#[derive(Default)]
pub(super) struct SecretValues(BTreeSet<String>);

impl SecretValues {
    pub(super) fn add(&mut self, secret: &Value) {
        let values = |member: &str| {
            secret[member].as_object().into_iter().flatten().filter_map(|(_, value)| value.as_str())
        };
        let decoded = values("data").filter_map(|encoded| STANDARD.decode(encoded).ok());
        for value in decoded.chain(values("stringData").map(Vec::from)) {
            let text = String::from_utf8_lossy(&value);
            if text.trim().len() >= SHORTEST_TRACED {
                self.0.extend([text.trim().into(), STANDARD.encode(&value)]);
            }
        }
    }

    /// `is_suspect` says that its old value may be a copy from a Secret that the run has not seen.
    pub(super) fn withhold(&self, field: &mut FieldChange, is_of_secret: bool, is_suspect: bool) {
        let is_private = is_of_secret && !PUBLIC_FIELDS.iter().any(|public| field.path.starts_with(public));
        let mut values = field.old.iter().chain(&field.new);
        field.sensitive =
            is_private || is_suspect || values.any(|value| self.0.iter().any(|text| mentions(value, text)));
        if field.sensitive {
            field.old.iter_mut().chain(&mut field.new).for_each(|value| *value = WITHHELD.into());
        }
    }

    pub(super) fn scrub(&self, text: String) -> String {
        // Of two values with the same start, the longer goes first.
        self.0.iter().rev().fold(text, |text, value| text.replace(value, WITHHELD))
    }
}

/// Whether the change has an object refer to a Secret, as by a `secretKeyRef`. A release that does so in place of
/// copying the value need not read the Secret any more, and the copy is still in the stored object.
pub(super) fn adds_reference(field: &FieldChange) -> bool {
    let names_secret = |name: &str| name.to_lowercase().contains("secret");
    let is_added = field.old.is_none() && members(&field.path).any(names_secret);
    let references = |value: &Option<Value>| value.as_ref().map_or(0, |it| count_members(it, &names_secret));
    is_added || references(&field.new) > references(&field.old)
}

/// Whether its old value has text, in a place where a setting can be.
pub(super) fn may_be_copy(field: &FieldChange, kind: &Kind) -> bool {
    let is_setting = |name: &str| SETTINGS.contains(&name);
    let has_text = |value: &&Value| mentions(value, "");
    let Some(old) = field.old.as_ref().filter(has_text) else { return false };
    !kind.is_built_in() || members(&field.path).any(is_setting) || count_members(old, &is_setting) > 0
}

/// The names in a path, without what is in brackets.
fn members(path: &str) -> impl Iterator<Item = &str> {
    path.split(']').filter_map(|part| part.split('[').next()).flat_map(|plain| plain.split('.'))
}

/// At any depth.
fn count_members(value: &Value, is_wanted: &dyn Fn(&str) -> bool) -> usize {
    match value {
        Value::Array(items) => items.iter().map(|item| count_members(item, is_wanted)).sum(),
        Value::Object(members) => members
            .iter()
            .map(|(name, below)| usize::from(is_wanted(name)) + count_members(below, is_wanted))
            .sum(),
        _ => 0,
    }
}

/// Whether any string in `value` has `text` in it.
pub(super) fn mentions(value: &Value, text: &str) -> bool {
    match value {
        Value::String(string) => string.contains(text),
        Value::Array(items) => items.iter().any(|item| mentions(item, text)),
        Value::Object(members) => members.values().any(|member| mentions(member, text)),
        _ => false,
    }
}
