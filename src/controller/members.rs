//! Compares a write with a change by the members at the top of the object, such as `spec` and `status`.
//!
//! Versions alone do not prove an update that a list shows: a CRD may have gained a default meanwhile, which changes
//! objects under the versions that they have. It is proven if every member that changed is just as it was sent, or
//! is new and just as the reply showed it: no run can have read a new one without its defaults.

use serde_json::Value;

use crate::{
    Cached,
    wire::{Encoding, Reply, parts},
    write::{Body, digest::hash_value, is_content, quick_hash},
};

/// A hash of each change that a write with this body and this reply accounts for.
pub(super) fn sent(body: &Body, reply: &Reply) -> Box<[u64]> {
    let json = match body {
        Body::Object(manifest) => manifest.content_json(),
        Body::Patch(merge @ Value::Object(_)) => merge.to_string().into(),
        Body::Patch(_) | Body::None => return Box::default(),
    };
    // Only a custom resource gains defaults, and it comes as JSON.
    let stored = Some(&reply.bytes)
        .filter(|_| reply.encoding == Encoding::Json)
        .and_then(|json| parts::members(json).ok());
    let hash = |json: &[u8]| hash_value(&mut serde_json::Deserializer::from_slice(json));
    let mut changes = Vec::new();
    for (name, member) in parts::members(&json).iter().flatten().filter(|(name, _)| is_content(name)) {
        let sent = hash(member);
        let stored = stored.iter().flatten().find(|(other, stored)| other == name && stored != member);
        changes
            .extend([change(name, false, sent), change(name, true, stored.map_or(sent, |(_, it)| hash(it)))]);
    }
    changes.into()
}

/// A hash of the change of each member that differs. There are none to give if a version does not decode.
pub(super) fn changed<T>(before: &Cached<T>, after: &Cached<T>) -> Option<Box<[u64]>> {
    let before: Value = before.decode_part().ok()?;
    let after: Value = after.decode_part().ok()?;
    let names = [&before, &after].into_iter().filter_map(Value::as_object).flat_map(|object| object.keys());
    let differing = names.filter(|name| is_content(name) && before[name] != after[name]);
    Some(differing.map(|name| change(name, before[name].is_null(), hash_value(&after[name]))).collect())
}

fn change(name: &str, is_new: bool, member: Option<u64>) -> u64 {
    quick_hash((name, is_new, member))
}
