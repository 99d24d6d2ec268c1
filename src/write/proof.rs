//! Tells whether an apply would change an object, from the fields that its applier owns there.
//!
//! A field leaves the applier's `managedFields` entry when another writer changes it. So if the declaration is the
//! one that was last applied, and the entry still holds exactly its fields, nothing has drifted, whatever the server
//! made of the values. Otherwise the values are compared too. Nothing here predicts the server: what is not plainly
//! the same is a difference.

use std::{
    fmt::{self, Write},
    hash::{Hash, Hasher},
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use serde_json::{Map, Value};

use super::{
    applier::Applier,
    field_set::{ItemStep, Path, branches, find_item, is_entry_of, is_leaf, match_items, tree_of},
    hash::quick_hasher,
    manifest::Manifest,
    snapshot::Snapshot,
};
use crate::{
    Error,
    children::marks::is_conditions_note,
    wire::{
        field_tree,
        managed_fields::{self, EntryName},
    },
};

/// Where a declaration and an object part ways. It shows no value, nor the key of a list's item.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Difference {
    /// As in `spec.ports[0].name`.
    pub(super) field: String,
    pub(super) how: How,
    /// The manager that has the field now, where the object came with all its entries.
    pub(super) rival: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum How {
    /// It is new in the declaration, or somebody has changed or removed it.
    NotOwned,
    /// Somebody has moved the items of this list.
    Reordered,
    /// The applier last gave it another value.
    Differs,
    /// The applier no longer declares it.
    Dropped,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let how = match self.how {
            How::NotOwned => "is not owned by this controller",
            How::Reordered => "is in another order",
            How::Differs => "differs",
            How::Dropped => "is no longer set",
        };
        write!(f, "{} {how}", self.field)
    }
}

/// The first difference between `declared` and the object, if there is one.
pub(super) fn find_difference(
    declared: &Manifest,
    object: &Snapshot,
    applier: &Applier,
    compares_values: bool,
) -> Result<Option<Difference>, Error> {
    let is_built_in = object.target.kind.is_built_in();
    if is_built_in && !compares_values && owns_exactly(declared, object, applier) {
        return Ok(None);
    }
    let Value::Object(mut declared) = declared.fields()? else { return Ok(None) };
    let entries = object.managed_fields()?;
    let tree = own_tree(&entries, applier, object);
    let mut comparison = Comparison {
        others: entries.iter().filter(|entry| !is_entry_of(applier, entry) && !is_note(entry)).collect(),
        has_all_entries: object.is_from_server(),
        // The hash of a declaration says nothing of its status.
        compares_values: compares_values || tree.get("f:status").is_some(),
        is_built_in,
        trail: Vec::new(),
    };
    // The server ignores the status in a write to the object, if that has a subresource for it, and the other way round.
    let is_ignored =
        |name: &str| (name == "status") != applier.status && tree.get(format!("f:{name}")).is_none();
    declared.retain(|name, _| !((applier.status || name == "status") && is_ignored(name)));
    Ok(comparison.members(tree, &declared, &object.to_value()?).err())
}

/// The bytes of the entry alone settle the usual case, and decoding is most of the cost.
fn owns_exactly(declared: &Manifest, object: &Snapshot, applier: &Applier) -> bool {
    let entry = EntryName {
        manager: applier.manager.as_bytes(),
        operation: b"Apply",
        api_version: object.target.kind.api_version.as_bytes(),
        subresource: applier.subresource().as_bytes(),
    };
    let Ok((encoding, bytes)) = object.bytes() else { return false };
    let both = managed_fields::tree_of(encoding, &bytes, &entry).zip(declared.fields_of_child());
    both.is_some_and(|(tree, declared)| field_tree::has_exactly(tree, &declared))
}

fn own_tree<'a>(entries: &'a [ManagedFieldsEntry], applier: &Applier, object: &Snapshot) -> &'a Value {
    let is_own = |entry: &&ManagedFieldsEntry| {
        is_entry_of(applier, entry) && entry.api_version.as_ref() == Some(&object.target.kind.api_version)
    };
    entries.iter().find(is_own).map_or(&Value::Null, tree_of)
}

struct Comparison<'a> {
    others: Vec<&'a ManagedFieldsEntry>,
    has_all_entries: bool,
    compares_values: bool,
    is_built_in: bool,
    /// The way from the top to the node at hand.
    trail: Vec<Turn<'a>>,
}

enum Turn<'a> {
    Member(&'a str),
    /// Its place in the declared list, and its step.
    Item(usize, &'a str),
}

impl<'a> Comparison<'a> {
    fn members(
        &mut self,
        tree: &'a Value,
        declared: &'a Map<String, Value>,
        live: &Value,
    ) -> Result<(), Difference> {
        // The metadata comes last, so that a lost field of the user's is named before a lost mark of kubeloop's.
        let is_late = |name: &str| matches!(name, "metadata" | "annotations");
        let early = declared.iter().filter(|(name, _)| !is_late(name));
        let mut step = String::new();
        for (name, value) in early.chain(declared.iter().filter(|(name, _)| is_late(name))) {
            step.clear();
            step.extend(["f:", name]);
            self.trail.push(Turn::Member(name));
            match tree.get(&step) {
                Some(owned) => self.owned(owned, value, &live[name])?,
                None => self.unowned(value, &live[name])?,
            }
            self.trail.pop();
        }
        let mut owned = branches(tree).map(|(step, _)| step.strip_prefix("f:").unwrap_or_default());
        let Some(dropped) = owned.find(|name| !declared.contains_key(*name)) else { return Ok(()) };
        self.trail.push(Turn::Member(dropped));
        Err(self.difference(How::Dropped))
    }

    fn owned(&mut self, tree: &'a Value, declared: &'a Value, live: &Value) -> Result<(), Difference> {
        match declared {
            Value::Object(members) if !is_leaf(tree) => self.members(tree, members, live),
            Value::Array(items) if !is_leaf(tree) => self.items(tree, items, live),
            _ if !is_leaf(tree) => Err(self.difference(How::Differs)),
            _ if self.compares_values && !self.is_same(declared, live) => Err(self.difference(How::Differs)),
            // In a custom resource, a map that has lost all its members looks like one that is owned whole.
            Value::Object(_) if !self.is_built_in && !is_within(declared, live) => {
                Err(self.difference(How::NotOwned))
            }
            _ => Ok(()),
        }
    }

    fn unowned(&mut self, declared: &'a Value, live: &Value) -> Result<(), Difference> {
        match declared {
            Value::Object(members) if !members.is_empty() => self.members(&Value::Null, members, live),
            // The server gives nobody an empty list whose items have keys, and others may then fill it.
            _ if is_empty(declared)
                && (is_empty(live) || (self.has_all_entries && !self.is_taken_whole())) =>
            {
                Ok(())
            }
            _ => Err(self.difference(How::NotOwned)),
        }
    }

    fn items(&mut self, tree: &'a Value, declared: &'a [Value], live: &Value) -> Result<(), Difference> {
        let live = live.as_array().map_or(&[][..], Vec::as_slice);
        let mut previous = None;
        for (index, (item, step)) in declared.iter().zip(match_items(tree, declared)).enumerate() {
            let place = step.and_then(|step| {
                let step = ItemStep::parse(step)?;
                live.iter().position(|item| step.names(item))
            });
            let (Some(step), Some(place)) = (step, place) else { return Err(self.difference(How::NotOwned)) };
            // An apply also puts the items that it names in its own order.
            if previous.replace(place) > Some(place) {
                return Err(self.difference(How::Reordered));
            }
            self.trail.push(Turn::Item(index, step));
            self.owned(&tree[step], item, &live[place])?;
            self.trail.pop();
        }
        if branches(tree).count() > declared.len() { Err(self.difference(How::Dropped)) } else { Ok(()) }
    }

    /// A built-in kind does not store most zero values.
    fn is_same(&self, declared: &Value, live: &Value) -> bool {
        let is_zero = is_empty(declared) || *declared == false || *declared == 0 || *declared == "";
        declared == live || (self.is_built_in && live.is_null() && is_zero)
    }

    /// The other entries that hold the node at hand or something that it is part of, with their trees there.
    fn holders(&self) -> impl Iterator<Item = (&'a ManagedFieldsEntry, &'a Value)> {
        let path = self.path();
        self.others.iter().filter_map(move |&entry| {
            let mut tree = Some(tree_of(entry)).filter(|tree| !is_leaf(tree))?;
            for step in &path {
                if !is_leaf(tree) {
                    tree = tree.get(step)?;
                }
            }
            Some((entry, tree))
        })
    }

    fn is_taken_whole(&self) -> bool {
        self.holders().any(|(_, tree)| is_leaf(tree))
    }

    fn path(&self) -> Path {
        let step = |turn: &Turn<'_>| match turn {
            Turn::Member(name) => format!("f:{name}"),
            Turn::Item(_, step) => (*step).into(),
        };
        self.trail.iter().map(step).collect()
    }

    fn difference(&self, how: How) -> Difference {
        let mut field = String::new();
        for turn in &self.trail {
            _ = match turn {
                Turn::Member(name) if field.is_empty() => write!(field, "{name}"),
                Turn::Member(name) => write!(field, ".{name}"),
                Turn::Item(index, _) => write!(field, "[{index}]"),
            };
        }
        let latest = self.holders().map(|(entry, _)| entry).max_by_key(|entry| entry.time.as_ref());
        Difference { field, how, rival: latest.and_then(|entry| entry.manager.clone()) }
    }
}

/// Its empty status would read as all of the status.
fn is_note(entry: &ManagedFieldsEntry) -> bool {
    entry.manager.as_deref().is_some_and(is_conditions_note)
}

fn is_empty(value: &Value) -> bool {
    value.is_null()
        || value.as_array().is_some_and(Vec::is_empty)
        || value.as_object().is_some_and(Map::is_empty)
}

/// Whether `live` is `declared`, but for defaults.
fn is_within(declared: &Value, live: &Value) -> bool {
    match (declared, live) {
        (Value::Null, _) => true,
        (Value::Object(members), _) => members.iter().all(|(name, value)| is_within(value, &live[name])),
        (Value::Array(items), Value::Array(live)) => {
            items.len() == live.len() && items.iter().zip(live).all(|(item, live)| is_within(item, live))
        }
        _ => declared == live,
    }
}

/// A hash of the fields that the applier owns, with their values. What others own does not change it.
pub(crate) fn owned_digest(object: &Snapshot, applier: &Applier) -> Option<u64> {
    let entries = object.managed_fields().ok()?;
    let tree = own_tree(&entries, applier, object);
    let mut hasher = quick_hasher();
    tree.hash(&mut hasher);
    if !tree.is_null() {
        hash_owned(tree, &object.to_value().ok()?, &mut hasher);
    }
    Some(hasher.finish())
}

fn hash_owned(tree: &Value, live: &Value, hasher: &mut impl Hasher) {
    if is_leaf(tree) {
        return live.hash(hasher);
    }
    let mut below: Vec<_> = branches(tree)
        .filter_map(|(step, tree)| {
            let value =
                step.strip_prefix("f:").map_or_else(|| find_item(step, live), |name| live.get(name))?;
            let place =
                live.as_array().and_then(|items| items.iter().position(|item| std::ptr::eq(item, value)));
            Some(((place, step), tree, value))
        })
        .collect();
    // Items go in the list's order, and members by name.
    below.sort_unstable_by_key(|(order, ..)| *order);
    for ((_, step), tree, value) in below {
        step.hash(hasher);
        hash_owned(tree, value, hasher);
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Service;
    use serde_json::json;

    use super::*;
    use crate::{resource::Kind, write::Target};

    fn applier() -> Applier {
        Applier { manager: "ours".into(), status: false }
    }

    /// We own the selector and the ports 80 and 81, and a rival the `externalIPs`.
    fn service(ports: &[u16]) -> Snapshot {
        let port = json!({".": {}, "f:port": {}, "f:name": {}});
        let owned =
            json!({r#"k:{"port":80,"protocol":"TCP"}"#: port, r#"k:{"port":81,"protocol":"TCP"}"#: port});
        let entry = |manager, fields| json!({"manager": manager, "operation": "Apply", "apiVersion": "v1", "fieldsV1": {"f:spec": fields}});
        let entries = [
            entry("ours", json!({"f:selector": {}, "f:ports": owned})),
            entry("rival", json!({"f:externalIPs": {}})),
        ];
        let ports: Value =
            ports.iter().map(|port| json!({"port": port, "protocol": "TCP", "name": "web"})).collect();
        let spec = json!({"selector": {"app": "a"}, "clusterIP": "10.0.0.1", "externalIPs": ["10.0.0.2"], "ports": ports});
        let object = json!({"metadata": {"name": "a", "managedFields": entries}, "spec": spec});
        let target = Target { kind: Kind::new::<Service>(&()).into(), key: "a".into() };
        Snapshot::from_json(target, object.to_string().into())
    }

    #[test]
    fn only_the_same_fields_match_and_values_count_only_where_they_are_compared() {
        let port = |port| json!({"port": port, "name": "web"});
        let (selector, ports) = (json!({"app": "a"}), [port(80), port(81)]);
        for (spec, compares_values, expected) in [
            (json!({"selector": selector, "ports": ports}), true, "same"),
            (json!({"selector": {"app": "b"}, "ports": ports}), true, "spec.selector differs"),
            (json!({"selector": {"app": "b"}, "ports": ports}), false, "same"),
            (json!({"ports": ports}), false, "spec.selector is no longer set"),
            (
                json!({"selector": selector, "ports": [port(81), port(80)]}),
                false,
                "spec.ports is in another order",
            ),
            (json!({"selector": selector, "ports": [port(80)]}), false, "spec.ports is no longer set"),
            (
                json!({"selector": selector, "ports": [port(80), {"port": 81}]}),
                false,
                "spec.ports[1].name is no longer set",
            ),
            (json!({"selector": selector, "ports": ports, "clusterIPs": []}), false, "same"),
            (
                json!({"selector": selector, "ports": ports, "externalIPs": []}),
                false,
                "spec.externalIPs is not owned by this controller: rival",
            ),
            (
                json!({"selector": selector, "ports": ports, "clusterIP": "10.0.0.1"}),
                true,
                "spec.clusterIP is not owned by this controller",
            ),
        ] {
            let service = service(&[80, 99, 81]);
            let declared = Manifest::from_value(&service.target, &json!({"spec": spec})).unwrap();
            let found = find_difference(&declared, &service, &applier(), compares_values);
            let text = match found.unwrap() {
                None => "same".into(),
                Some(Difference { rival: Some(rival), field, how }) => {
                    format!("{}: {rival}", Difference { field, how, rival: None })
                }
                Some(difference) => difference.to_string(),
            };
            assert_eq!(text, expected);
        }
    }

    #[test]
    fn the_digest_follows_owned_items_and_their_order_and_nothing_else() {
        let digest = |ports: &[u16]| owned_digest(&service(ports), &applier()).unwrap();
        assert_eq!(digest(&[80, 81]), digest(&[99, 80, 81]));
        assert_ne!(digest(&[80, 81]), digest(&[81, 80]));
        assert_ne!(digest(&[80, 81]), digest(&[80]));
    }
}
