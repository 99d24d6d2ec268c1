//! Everybody else who writes to the cluster. Values come from small sets, so A to B to A is common.

use http::Method;
use kubeloop::Key;
use serde_json::{Value, json};

use crate::{
    kinds::Kind,
    model::{Address, Request},
    plan::{Feature, NAMESPACES, one_in, pick},
    world::{Sender, World},
};

const FOREIGN_FINALIZER: &str = "example.com/foreign";

pub(crate) fn meddle(world: &World) {
    match fastrand::u8(..8) {
        0..3 => widget(world),
        3 if world.plan.has(Feature::ReadsGadgets) => gadget(world),
        3..6 => config(world),
        _ => part(world),
    }
}

pub(crate) fn populate(world: &World) {
    for _ in 0..fastrand::usize(..=world.plan.names * world.plan.namespaces) {
        widget(world);
        config(world);
    }
}

/// Deletes every widget, in a state in which its controllers can decode it. It may be outside their selector.
pub(crate) fn delete_widgets(world: &World) {
    let widgets: Vec<_> =
        world.state().server.of_kind(Kind::Widget).map(|widget| widget.key.clone()).collect();
    for address in widgets.into_iter().map(|key| (Kind::Widget, key)) {
        patch(world, &address, json!({"spec": {"parts": fastrand::u8(..3)}}));
        delete(world, &address);
        edit_finalizers(world, &address, |names| names.retain(|name| name != FOREIGN_FINALIZER));
    }
}

fn widget(world: &World) {
    let address = choose(world, Kind::Widget, "w");
    let spec = json!({
        "source": name(world, "c"), "tier": tier(), "parts": fastrand::u8(..3), "pool": fastrand::u8(..3),
    });
    let whole = json!({"metadata": {"name": address.1.name(), "labels": {"app": "sim"}}, "spec": spec});
    if create_or_delete(world, &address, whole) {
        return;
    }
    match fastrand::u8(..12) {
        0 => patch(world, &address, json!({"metadata": {"labels": {"app": app()}}})),
        1 => patch(world, &address, noise()),
        2 => edit_finalizers(world, &address, |names| {
            match names.iter().position(|it| it == FOREIGN_FINALIZER) {
                Some(at) => drop(names.remove(at)),
                None => names.insert(0, FOREIGN_FINALIZER.into()),
            }
        }),
        3 => edit_finalizers(world, &address, Vec::clear),
        4 | 5 if world.plan.has(Feature::Undecodable) => {
            patch(world, &address, json!({"spec": {"parts": "two"}}));
        }
        6 if !world.plan.has(Feature::WidgetPredicate) => {
            patch_status(world, &address, json!({pick(&["digest", "echo"]): value()}));
        }
        7..11 if world.plan.has(Feature::Prunes) => patch(world, &address, json!({"spec": spec})),
        _ => {
            let field = pick(&["source", "tier", "parts", "pool"]);
            patch(world, &address, json!({"spec": {field: spec[field]}}));
        }
    }
}

fn gadget(world: &World) {
    let address = choose(world, Kind::Gadget, "g");
    let whole = json!({"metadata": {"name": address.1.name()}, "spec": {"value": value()}});
    if !create_or_delete(world, &address, whole.clone()) {
        patch(world, &address, whole);
    }
}

fn config(world: &World) {
    if world.plan.has(Feature::WritesConfig) && one_in(4) {
        return patch(world, &choose(world, Kind::ConfigMap, "out-w"), json!({"data": {"value": value()}}));
    }
    let address = choose(world, Kind::ConfigMap, "c");
    let metadata = json!({"name": address.1.name(), "labels": {"app": app(), "tier": tier()}});
    let whole = json!({"metadata": metadata, "data": {"value": value(), "target": name(world, "w")}});
    if create_or_delete(world, &address, whole) {
        return;
    }
    let change = match fastrand::u8(..7) {
        0 => json!({"metadata": {"labels": {"app": app()}}}),
        1 => json!({"metadata": {"labels": {"tier": tier()}}}),
        2 => json!({"data": {"target": name(world, "w")}}),
        3 => noise(),
        _ => json!({"data": {"value": value()}}),
    };
    patch(world, &address, change);
}

fn part(world: &World) {
    let parts: Vec<_> = world.state().server.of_kind(Kind::Part).map(|part| part.key.clone()).collect();
    let Some(address) = fastrand::choice(parts).map(|key| (Kind::Part, key)) else { return config(world) };
    match fastrand::u8(..if world.plan.has(Feature::Guests) { 12 } else { 9 }) {
        0 => patch(world, &address, json!({"metadata": {"labels": {"app": app()}}})),
        1 => patch(world, &address, json!({"metadata": {"ownerReferences": null}})),
        2 => patch(world, &address, noise()),
        3 | 4 => patch(world, &address, json!({"spec": {"value": pick(&["", "p", "q"])}})),
        5 => patch_status(world, &address, json!({"echo": value()})),
        6..9 => send(world, Method::DELETE, &address, Value::Null),
        _ => hand_over(world, &address),
    }
}

/// Gives some widget this part, or a look-alike with the same labels.
fn hand_over(world: &World, address: &Address) {
    let (_, owner) = choose(world, Kind::Widget, "w");
    let owner = Key::namespaced(address.1.namespace().unwrap_or_default(), owner.name());
    let [owner, part] =
        [(Kind::Widget, owner), address.clone()].map(|it| world.state().server.objects.get(&it).cloned());
    let (Some(owner), Some(part)) = (owner, part) else { return };
    let references = json!([{
        "apiVersion": "sim.example.com/v1", "kind": "Widget", "name": owner.key.name(), "uid": owner.uid,
        "controller": true, "blockOwnerDeletion": true,
    }]);
    // Two cleanups that each need a child of the other's would rightly never end.
    if fastrand::bool() && !part.key.name().ends_with("-last") {
        return patch(world, address, json!({"metadata": {"ownerReferences": references}}));
    }
    let labels = &part.value["metadata"]["labels"];
    let metadata = json!({"name": name(world, "guest"), "labels": labels, "ownerReferences": references});
    send(world, Method::POST, address, json!({"metadata": metadata, "spec": {"value": ""}}));
}

/// A second delete names no policy, and so keeps the first one's.
fn delete(world: &World, address: &Address) {
    let is_live = world.state().server.objects.get(address).is_some_and(|object| !object.is_deleting());
    let has_policy = address.0 == Kind::Widget && is_live && world.plan.has(Feature::Policies);
    let policy = has_policy.then(|| pick(&["Background", "Orphan", "Foreground"]));
    send(world, Method::DELETE, address, json!({"propagationPolicy": policy}));
}

/// Creates an object that is absent. One that exists is now and then deleted, or deleted and created.
fn create_or_delete(world: &World, address: &Address, whole: Value) -> bool {
    let exists = world.state().server.objects.contains_key(address);
    if exists && !one_in(4) {
        return false;
    }
    if exists {
        delete(world, address);
    }
    if !exists || fastrand::bool() {
        send(world, Method::POST, address, whole);
    }
    true
}

fn edit_finalizers(world: &World, address: &Address, edit: impl FnOnce(&mut Vec<String>)) {
    let Some(object) = world.state().server.objects.get(address).cloned() else { return };
    let mut names = object.finalizers().map(Into::into).collect();
    edit(&mut names);
    patch(world, address, json!({"metadata": {"finalizers": names}}));
}

fn choose(world: &World, kind: Kind, prefix: &str) -> Address {
    (kind, Key::namespaced(pick(&NAMESPACES[..world.plan.namespaces]), &name(world, prefix)))
}

fn name(world: &World, prefix: &str) -> String {
    format!("{prefix}{}", fastrand::usize(..world.plan.names))
}

fn app() -> &'static str {
    pick(&["sim", "sim", "other"])
}

fn tier() -> &'static str {
    pick(&["x", "y"])
}

fn value() -> &'static str {
    pick(&["p", "q", "r"])
}

/// A change that every predicate drops.
fn noise() -> Value {
    json!({"metadata": {"annotations": {"noise": value()}}})
}

fn patch(world: &World, address: &Address, body: Value) {
    send(world, Method::PATCH, address, body);
}

fn patch_status(world: &World, address: &Address, status: Value) {
    let request = Request::new(Method::PATCH, address.clone(), Value::from_iter([("status", status)]));
    world.serve(&Request { status: true, ..request }, Sender::Foreign);
}

fn send(world: &World, method: Method, address: &Address, body: Value) {
    world.serve(&Request::new(method, address.clone(), body), Sender::Foreign);
}
