//! Turns the draft of a run into its part of the plan.

use std::sync::Arc;

use serde_json::Value;

use super::{
    diff::diff,
    draft::{Draft, Notes},
    hazards::hazards,
    merge::set_member,
    outlook::Outlook,
    report::{Bookkeeping, BookkeepingKind, Change, ChangeKind, FieldChange, ObjectName, ObjectPlan, Plan},
    secrets::{SecretValues, adds_reference, may_be_copy, mentions},
};
use crate::{children::marks::is_mark, resource::Kind, write::Target};

/// They name the object, or change with every write.
const SERVER_METADATA: [&str; 7] =
    ["name", "namespace", "uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"];

/// What one run would do.
pub(crate) struct Findings {
    object: ObjectPlan,
    bookkeeping: Vec<Bookkeeping>,
    is_paused: bool,
}

impl Findings {
    pub(crate) fn of(draft: &Draft, controller: &str, object: &Target, failure: Option<String>) -> Self {
        let mut notes = std::mem::take(&mut *draft.notes());
        for (child, why) in std::mem::take(&mut notes.postponed) {
            let mut outlook = Outlook::new(child.target.clone(), child.to_value().unwrap_or_default());
            outlook.planned = Value::Null;
            outlook.unknown = Some(why);
            notes.outlooks.push(outlook);
        }
        let mut changes = Vec::new();
        let mut bookkeeping = Vec::new();
        let has_text = failure.is_some() || !notes.effects.is_empty();
        let secrets = if has_text || !notes.outlooks.is_empty() {
            secret_values(&notes)
        } else {
            SecretValues::default()
        };
        for outlook in &mut notes.outlooks {
            if let Some(change) = change_of(outlook, &notes.made_up) {
                changes.push((change, outlook.target.kind.clone()));
            } else if outlook.baseline != outlook.planned {
                outlook.bookkeeping.insert(BookkeepingKind::Records);
            }
            let entry = |&what| Bookkeeping { what, object: ObjectName::of(&outlook.target) };
            bookkeeping.extend(outlook.bookkeeping.iter().map(entry));
        }
        let scrub = |texts: Vec<String>| texts.into_iter().map(|text| secrets.scrub(text)).collect();
        let object = ObjectPlan {
            controller: controller.into(),
            object: ObjectName::of(object),
            changes: without_secrets(changes, &secrets),
            effects: scrub(notes.effects),
            unknown: scrub(notes.unknown),
            failure: failure.map(|text| secrets.scrub(text)),
        };
        Self { object, bookkeeping, is_paused: notes.is_paused }
    }

    pub(crate) fn add_to(self, plan: &mut Plan) {
        let Self { object, bookkeeping, is_paused } = self;
        let summary = &mut plan.summary;
        summary.objects += 1;
        summary.failing += usize::from(object.failure.is_some());
        summary.effects += object.effects.len();
        summary.unknown += object.unknown.len();
        for change in &object.changes {
            *match change.action {
                ChangeKind::Create => &mut summary.create,
                ChangeKind::Update => &mut summary.update,
                ChangeKind::Recreate => &mut summary.recreate,
                ChangeKind::Adopt => &mut summary.adopt,
                ChangeKind::Delete => &mut summary.delete,
            } += 1;
            summary.hazardous += usize::from(!change.hazards.is_empty());
            summary.unknown += usize::from(change.unknown.is_some());
        }
        plan.bookkeeping.extend(bookkeeping);
        if object.has_changes() || object.failure.is_some() {
            plan.objects.push(object);
        } else if is_paused {
            plan.paused.push(object.object);
        } else {
            summary.unchanged += 1;
        }
    }
}

fn secret_values(notes: &Notes) -> SecretValues {
    let mut values = SecretValues::default();
    notes.secrets.iter().filter_map(|secret| secret.to_value().ok()).for_each(|secret| values.add(&secret));
    for outlook in notes.outlooks.iter().filter(|outlook| outlook.target.kind.is_secret()) {
        values.add(&outlook.stored);
        values.add(&outlook.planned);
    }
    values
}

fn without_secrets(changes: Vec<(Change, Arc<Kind>)>, secrets: &SecretValues) -> Vec<Change> {
    let moves_to_secret = changes.iter().flat_map(|(change, _)| &change.fields).any(adds_reference);
    let withhold = |(mut change, kind): (Change, Arc<Kind>)| {
        for field in &mut change.fields {
            let is_suspect = moves_to_secret && may_be_copy(field, &kind);
            secrets.withhold(field, kind.is_secret(), is_suspect);
        }
        change
    };
    changes.into_iter().map(withhold).collect()
}

/// There is none if only bookkeeping would change.
fn change_of(outlook: &Outlook, made_up: &[String]) -> Option<Change> {
    let action = match (outlook.baseline.is_null(), outlook.planned.is_null()) {
        (true, true) => return None,
        (true, false) => ChangeKind::Create,
        (false, true) => ChangeKind::Delete,
        (false, false) if outlook.was_deleted => ChangeKind::Recreate,
        (false, false) if outlook.was_adopted => ChangeKind::Adopt,
        (false, false) => ChangeKind::Update,
    };
    let old = users_part(&outlook.baseline);
    let mut new = users_part(&outlook.planned);
    if action == ChangeKind::Create {
        set_member(&mut new, "status", Value::Null);
    }
    let mut fields = if action == ChangeKind::Delete { Vec::new() } else { diff(&old, &new) };
    match action {
        // The new object is as declared, and lacks the defaults that it will get.
        ChangeKind::Recreate => fields.retain(|field| field.new.is_some()),
        ChangeKind::Update if fields.is_empty() && outlook.unknown.is_none() => return None,
        _ => {}
    }
    for field in &mut fields {
        hide_made_up(field, made_up);
    }
    let mut object = ObjectName::of(&outlook.target);
    if object.name.is_empty() || made_up.contains(&object.name) {
        object.name =
            format!("{}*", outlook.planned["metadata"]["generateName"].as_str().unwrap_or_default());
    }
    let hazards = hazards(&outlook.target.kind, action, &old, &new);
    Some(Change { action, object, fields, hazards, unknown: outlook.unknown.clone() })
}

fn hide_made_up(field: &mut FieldChange, made_up: &[String]) {
    field.unknown = field.new.as_ref().is_some_and(|new| made_up.iter().any(|text| mentions(new, text)));
    if field.unknown {
        field.new = Some("(unknown)".into());
    }
}

/// The object without what the server and kubeloop keep on it.
fn users_part(object: &Value) -> Value {
    let mut object = object.clone();
    for member in ["apiVersion", "kind"] {
        set_member(&mut object, member, Value::Null);
    }
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.retain(|name, value| match (name.as_str(), value) {
            ("annotations" | "labels", Value::Object(entries)) => {
                entries.retain(|name, _| !is_mark(name));
                !entries.is_empty()
            }
            (name, _) => !SERVER_METADATA.contains(&name),
        });
    }
    object
}
