//! Picks the condition on which a request is sent.
//!
//! A condition on the version lets the reply prove what the write changed, and keeps it off a later object of the
//! same name. But it cannot be met on an object that others keep changing. So after conflicts a request goes out
//! with its UID as the only guard, and costs its object one more run.

use kube::api::PropagationPolicy;
use serde_json::{Value, json};

use super::{
    facts::{Deletion, Facts, Seen},
    intent::Step,
    request::{Body, Request, Verb},
    snapshot::Snapshot,
};
use crate::{Error, ErrorKind};

/// After this many conflicts, a request that a UID can guard gives up on the version.
pub(super) const CONFLICTS: u32 = 2;

/// The same for one whose only other guard is a read just before it.
pub(crate) const CONFLICTS_BEFORE_TRUST: u32 = 4;

/// An apply creates an absent object whatever its version condition, and no object has this version. So with it,
/// an apply creates the object or meets a conflict.
pub(crate) const ONLY_IF_ABSENT: &str = "1";

/// Sends `request` on the best condition that the facts allow, or asks for the fact that it lacks.
pub(crate) fn send_conditionally(mut request: Request, facts: &Facts) -> Result<Step, Error> {
    if request.callers_version().is_some() || matches!(request.verb, Verb::Create | Verb::Evict) {
        return Ok(Step::send(request));
    }
    // Here the version serves only the proof, so it gets one try.
    if request.uid.is_none() || request.verb == Verb::Delete {
        request.version = facts.version.clone().filter(|_| facts.conflicts == 0);
        return Ok(Step::send(request));
    }
    match &facts.object {
        Seen::Absent(error) | Seen::Unreadable(error) => return Err(error.clone()),
        Seen::Present(live) if live.is_from_server() => check_same_object(&request, live)?,
        _ if facts.version.is_none() => return Ok(Step::Fetch),
        _ => {}
    }
    if facts.conflicts < tries_with_version(&request) {
        request.version.clone_from(&facts.version);
    } else if request.verb == Verb::MergePatch
        && request.is_status()
        && let (Body::Patch(merge), Some(live)) = (&request.body, facts.live())
    {
        // Only a JSON Patch can test the UID there.
        request.body = Body::Patch(as_json_patch(merge, &live.to_value()?));
        request.verb = Verb::JsonPatch;
    }
    Ok(Step::send(request))
}

fn tries_with_version(request: &Request) -> u32 {
    match request.verb {
        // The status of a custom resource ignores the UID in an apply.
        Verb::Apply if request.is_status() => CONFLICTS_BEFORE_TRUST,
        // A custom resource cannot be replaced without a version.
        Verb::Replace if !request.target.kind.is_built_in() => u32::MAX,
        _ => CONFLICTS,
    }
}

/// Fails if `object` is not the one that the request is meant for.
pub(super) fn check_same_object(request: &Request, object: &Snapshot) -> Result<(), Error> {
    let is_removal = matches!(request.verb, Verb::Delete | Verb::Evict);
    if is_removal || request.uid.as_ref().is_none_or(|uid| uid == object.uid()) {
        return Ok(());
    }
    let message = format!("{}: it was deleted, and another object now has its name", request.call());
    Err(Error::new(ErrorKind::Replaced, message))
}

/// A delete that names no policy follows the object's own finalizers, and one that names a policy overrides them.
/// So none is named, except for the two kinds that would otherwise orphan their Pods.
pub(crate) fn set_default_propagation(delete: &mut Request, finalizers: &[String]) {
    if needs_propagation(delete) && Deletion::of(finalizers) == Deletion::default() {
        delete.options.propagation = Some(PropagationPolicy::Background);
    }
}

pub(super) fn needs_propagation(request: &Request) -> bool {
    let resource = &request.target.kind.resource;
    request.verb == Verb::Delete
        && request.options.propagation.is_none()
        && (resource.is_job() || resource.is("", "replicationcontrollers"))
}

/// As opposed to a conflict between field managers, which no second attempt gets past.
pub(super) fn is_version_conflict(error: &Error) -> bool {
    error.is_conflict() && !error.causes().any(|cause| cause.reason == "FieldManagerConflict")
}

/// Whether a write was refused for its UID, or for a JSON Patch that does not fit, which has no causes.
pub(crate) fn is_failed_guard(error: &Error) -> bool {
    let is_invalid_as_a_whole = error.is_invalid() && error.causes().count() == 0;
    is_invalid_as_a_whole || error.causes().any(|cause| cause.field == "metadata.uid")
}

/// A member's name as a step of a JSON pointer.
pub(super) fn pointer_step(name: &str) -> String {
    format!("/{}", name.replace('~', "~0").replace('/', "~1"))
}

/// The steps that do what a merge patch would, to any object that has objects where `current` has them.
fn as_json_patch(merge: &Value, current: &Value) -> Value {
    let mut steps = Vec::new();
    add_steps("", merge, current, &mut steps);
    steps.into()
}

fn add_steps(parent: &str, merge: &Value, current: &Value, steps: &mut Vec<Value>) {
    for (name, value) in merge.as_object().into_iter().flatten() {
        let path = format!("{parent}{}", pointer_step(name));
        match (value, &current[name]) {
            (Value::Object(_), inner @ Value::Object(_)) => add_steps(&path, value, inner, steps),
            // Somebody may make it meanwhile, and adding it whole would then erase their members.
            (Value::Object(_), other) => steps.extend([
                json!({"op": "test", "path": path, "value": other}),
                json!({"op": "add", "path": path, "value": without_nulls(value)}),
            ]),
            // Only what is there can be removed.
            (Value::Null, _) => {
                steps.extend([
                    json!({"op": "add", "path": path, "value": 0}),
                    json!({"op": "remove", "path": path}),
                ]);
            }
            _ => steps.push(json!({"op": "add", "path": path, "value": value})),
        }
    }
}

fn without_nulls(value: &Value) -> Value {
    let Value::Object(members) = value else { return value.clone() };
    let kept = members.iter().filter(|(_, value)| !value.is_null());
    kept.map(|(name, value)| (name.clone(), without_nulls(value))).collect()
}
