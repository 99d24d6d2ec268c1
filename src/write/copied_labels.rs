//! Keeps copies of the labels that name a holder out of what is written.

use serde_json::Value;

use crate::children::marks::is_holder_label;

/// Takes holder labels out of the body of a write, at any depth. Reconcilers copy an object's labels into Pod templates
/// and selectors, where a new one restarts Pods or is refused.
pub(super) fn remove_copied_labels(body: &mut Value) {
    match body {
        Value::Object(members) => {
            members.retain(|name, value| !(is_holder_label(name) && value.is_string()));
            members.values_mut().for_each(remove_copied_labels);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_copied_labels),
        _ => {}
    }
}

/// The same for a patch. The object's own metadata stays as it is, as a patch may set all of its labels at once.
pub(super) fn remove_copied_labels_from_patch(patch: &mut Value) {
    for (_, part) in patch.as_object_mut().into_iter().flatten().filter(|(name, _)| *name != "metadata") {
        remove_copied_labels(part);
    }
    let is_of_metadata =
        |step: &Value| step["path"].as_str().is_some_and(|path| path.starts_with("/metadata"));
    for step in patch.as_array_mut().into_iter().flatten().filter(|step| !is_of_metadata(step)) {
        remove_copied_labels(step);
    }
}
