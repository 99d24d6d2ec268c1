//! A child moves to another version with a release of its operator. `partial_objects` serves the conversions.

use std::sync::Arc;

use kube::{
    Api,
    api::{ApiResource, DynamicObject, Patch, PatchParams},
    discovery::Scope,
};
use kubeloop::{Action, Context, Manager, Watch, plan::PlanOptions};
use kubeloop_testkit::{Fault, Request, eventually};
use serde_json::{Value, json};

use crate::{
    database,
    partial_objects::{owners, relays, resource},
    support::{
        Widget, World,
        runs::{HOUR, with},
    },
};

/// A release that has a `child` of this kind, at this version.
fn operator_of(world: &World, resource: &ApiResource, spec: &Value) -> Manager {
    let child = DynamicObject::new("child", resource).data(json!({"spec": spec}));
    let reconcile = async |_: Arc<Widget>, cx: Context, child: DynamicObject| {
        cx.apply_owned(child).await.map(|_| Action::await_change())
    };
    let mut manager = world.manager();
    let children = Watch::<DynamicObject>::dynamic(resource, &Scope::Namespaced);
    let widgets = manager.controller("widgets", Watch::<Widget>::all()).owns(children);
    widgets.backoff(HOUR, HOUR).plannable().reconcile(with(&child, reconcile));
    manager
}

/// Runs that release until it is idle, and gives the child.
async fn release(world: &World, resource: &ApiResource, spec: &Value) -> Value {
    world.take_writes();
    world.run(operator_of(world, resource, spec)).idle().await;
    let api = Api::<DynamicObject>::namespaced_with(world.client.clone(), &world.namespace, resource);
    json!(api.get("child").await.unwrap())
}

pub async fn a_renamed_field_goes_whichever_version_it_was_written_at(world: &World) {
    let old = json!({"address": "db:80", "timeout": "after 9 seconds", "mode": "Plain"});
    release(world, &resource("v1alpha1", "Relay"), &old).await;
    let as_controller = PatchParams { field_manager: Some("widgets".into()), ..PatchParams::default() };
    let patch = Patch::Merge(json!({"spec": {"note": "old", "seconds": 7}}));
    world.api::<relays::v1::Relay>().patch("child", &as_controller, &patch).await.unwrap();

    let v1 = resource("v1", "Relay");
    let new = json!({"target": {"host": "db", "port": 80}, "seconds": 7, "tls": true, "engine": "classic", "routes": []});
    let plan = operator_of(world, &v1, &new).plan(world.proxy.client(), PlanOptions::new()).await.unwrap();
    assert!(plan.to_string().contains("written at another version"), "{plan}");

    // The first process ends between its apply and the removal.
    let is_removal = |request: &Request| request.query("fieldManager").is_some_and(|name| name != "widgets");
    let held = world.proxy.inject(is_removal, Fault::Refuse);
    let first = world.run(operator_of(world, &v1, &new));
    eventually("the removal", async || held.hits() > 0).await;
    drop((first, held));
    let moved = release(world, &v1, &new).await;
    assert_eq!(moved["spec"], new);
    assert_eq!(owners(&moved), json!({"widgets": "v1: engine seconds target tls"}));
    release(world, &v1, &new).await;
    assert_eq!(world.take_writes().len(), 0);
}

pub async fn a_child_moves_with_a_release_of_its_operator(world: &World) {
    world.widget("w").await;
    release(world, &resource("v1alpha1", "Database"), &json!({"image": "a", "size": 3, "host": "db"})).await;
    // As if the controller had also patched it, at the version that it is about to move to.
    let as_controller = PatchParams { field_manager: Some("widgets".into()), ..PatchParams::default() };
    let patch = Patch::Merge(json!({"spec": {"shards": 2}}));
    world.api::<database::resource::Database>().patch("child", &as_controller, &patch).await.unwrap();

    let moved = release(world, &resource("v1", "Database"), &json!({"image": "b", "replicas": 2})).await;
    assert_eq!(moved["spec"], json!({"image": "b", "replicas": 2, "shards": 1, "monitoring": false}));
    assert_eq!(owners(&moved), json!({"widgets": "v1: image replicas"}));
    release(world, &resource("v1", "Database"), &json!({"image": "b", "replicas": 2})).await;
    assert_eq!(world.take_writes().len(), 0);
}
