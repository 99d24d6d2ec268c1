//! The JSON Patch that puts conditions into a stored status.
//!
//! An apply or a merge patch replaces the whole of a list that the schema does not key. This patch names single
//! entries instead, and tests that each is still of its type. So it leaves another writer's condition as it is,
//! also one that came after the status was read. If the list has shifted, the server refuses the patch.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    ConditionSchema, Wanted,
    rule::items,
    summary::{Condition, READY, RECONCILING, STALLED},
};

const LIST: &str = "/status/conditions";

pub(super) struct StatusPatch<'a> {
    pub(super) wanted: &'a Wanted,
    pub(super) schema: &'a ConditionSchema,
    /// The generation that the conditions speak of.
    pub(super) generation: Option<i64>,
    pub(super) now: Timestamp,
}

impl StatusPatch<'_> {
    /// The operations for an object with this `status`, which may be null. There are none if it says all already.
    pub(super) fn operations(&self, status: &Value) -> Vec<Value> {
        let stored = items(&status["conditions"]);
        if self.is_up_to_date(status) {
            return Vec::new();
        }
        let mut operations = self.replacements(stored);
        operations.extend(self.removals(stored));
        let is_absent = |condition: &&Condition| find(stored, condition).is_none();
        let added: Vec<_> =
            self.conditions().filter(is_absent).map(|it| self.render(it, &Value::Null)).collect();
        if !added.is_empty() {
            // A test for null passes only where there is nothing, so these cannot replace what came meanwhile.
            if !status.is_object() {
                operations.extend([test("/status", &Value::Null), add("/status", &json!({}))]);
            }
            if !status["conditions"].is_array() {
                operations.extend([test(LIST, &Value::Null), add(LIST, &json!([]))]);
            }
            operations.extend(added.iter().map(append_entry));
        }
        if let Some(generation) = self.observed_generation() {
            operations.push(add("/status/observedGeneration", &generation.into()));
        }
        operations
    }

    /// Whether the server kept the conditions, and did not drop them for want of a place in the schema.
    pub(super) fn is_stored_in(&self, status: &Value) -> bool {
        let stored = items(&status["conditions"]);
        self.conditions().all(|condition| find(stored, condition).is_some())
    }

    /// `status` with the wanted conditions alone, to try whether a Rust type can hold them.
    pub(super) fn preview(&self, status: &Value) -> Value {
        let stored = items(&status["conditions"]);
        let list: Vec<_> =
            self.conditions().map(|it| self.render(it, find(stored, it).unwrap_or(&Value::Null))).collect();
        let mut preview = status.as_object().cloned().unwrap_or_default();
        preview.insert("conditions".into(), list.into());
        preview.into()
    }

    /// A field that the status lacks is taken for one that the schema lacks, as writing it again and again would
    /// change nothing. It comes with the next real change.
    fn is_up_to_date(&self, status: &Value) -> bool {
        let stored = items(&status["conditions"]);
        let says = |condition: &Condition, old: &Value| {
            old["status"] == condition.status
                && agrees(&old["reason"], &condition.reason.as_str().into())
                && agrees(&old["message"], &self.schema.message(condition).into())
                && agrees(&old["observedGeneration"], &self.generation.into())
        };
        // If `Ready` is in kubeloop's words, a false condition that it lacks is one that the schema refused.
        let is_reported = self
            .conditions()
            .any(|it| it.type_ == READY && find(stored, it).is_some_and(|old| old["message"] == it.message));
        let is_said = |condition: &Condition| match find(stored, condition) {
            Some(old) => says(condition, old),
            None => {
                is_reported
                    && condition.status == "False"
                    && [RECONCILING, STALLED].contains(&&*condition.type_)
            }
        };
        self.conditions().all(is_said)
            && self.observed_generation().is_none_or(|it| agrees(&status["observedGeneration"], &it.into()))
            && self.removals(stored).is_empty()
    }

    fn observed_generation(&self) -> Option<i64> {
        self.generation.filter(|_| self.wanted.sets_observed_generation)
    }

    fn conditions(&self) -> impl Iterator<Item = &Condition> {
        self.wanted.conditions.iter().filter(|condition| self.schema.allows(condition))
    }

    fn replacements(&self, stored: &[Value]) -> Vec<Value> {
        let mut operations = Vec::new();
        for condition in self.conditions() {
            let Some(index) = stored.iter().position(|old| old["type"] == condition.type_) else { continue };
            let value = self.render(condition, &stored[index]);
            if value != stored[index] {
                operations.extend(replace_entry(index, &stored[index], &value));
            }
        }
        operations
    }

    /// Of the types that are to go, and of second entries of one type, as a write whose reply was lost can leave.
    fn removals(&self, stored: &[Value]) -> Vec<Value> {
        let mut operations = Vec::new();
        for (index, old) in stored.iter().enumerate().rev() {
            let is_unwanted = self.wanted.removed.iter().any(|type_| old["type"] == *type_);
            let is_ours = self.conditions().any(|condition| old["type"] == condition.type_);
            let is_second = is_ours && stored[..index].iter().any(|earlier| earlier["type"] == old["type"]);
            if is_unwanted || is_second {
                operations.extend(remove_entry(index, old));
            }
        }
        operations
    }

    fn render(&self, condition: &Condition, stored: &Value) -> Value {
        let now = self.now.strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
        self.schema.render(condition, stored, self.generation, &now)
    }
}

fn find<'a>(stored: &'a [Value], condition: &Condition) -> Option<&'a Value> {
    stored.iter().find(|old| old["type"] == condition.type_)
}

fn agrees(stored: &Value, wanted: &Value) -> bool {
    stored.is_null() || stored == wanted
}

pub(super) fn append_entry(condition: &Value) -> Value {
    add(&format!("{LIST}/-"), condition)
}

pub(super) fn replace_entry(index: usize, old: &Value, new: &Value) -> [Value; 2] {
    [test_type(index, old), json!({"op": "replace", "path": format!("{LIST}/{index}"), "value": new})]
}

pub(super) fn remove_entry(index: usize, old: &Value) -> [Value; 2] {
    [test_type(index, old), json!({"op": "remove", "path": format!("{LIST}/{index}")})]
}

fn test_type(index: usize, stored: &Value) -> Value {
    test(&format!("{LIST}/{index}/type"), &stored["type"])
}

fn test(path: &str, value: &Value) -> Value {
    json!({"op": "test", "path": path, "value": value})
}

fn add(path: &str, value: &Value) -> Value {
    json!({"op": "add", "path": path, "value": value})
}
