//! A default that the owner's CRD gains changes the owner with no new version. Nothing is deleted for the old one.

use k8s_openapi::{
    api::core::v1::ConfigMap, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams},
    discovery::Scope,
};
use kubeloop::{Cleanup, ControllerBuilder, Watch, WriteOptions};
use kubeloop_testkit::{Operator, eventually};
use serde_json::{Value, json};

use crate::support::{
    Journal, World,
    objects::config_map,
    runs::{HOUR, Run, Runs},
};

type Builder<'a> = ControllerBuilder<'a, DynamicObject>;

/// The Lamp `lamp`, of a CRD of the test's own. Its `spec.color` is red at first.
struct Lamp {
    world: World,
    kind: ApiResource,
    api: Api<DynamicObject>,
    runs: Runs<DynamicObject>,
    _operator: Operator,
}

impl Lamp {
    async fn start(declare: impl FnOnce(Builder<'_>) -> Builder<'_>) -> Self {
        let world = World::new().await;
        let group = format!("{}.example.com", world.namespace);
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(&group, "v1", "Lamp"));
        world.plane.install_crd(&crd(&kind, &json!({"type": "string"}))).await.unwrap();
        let api = Api::namespaced_with(world.client.clone(), &world.namespace, &kind);
        let lamp = DynamicObject::new("lamp", &kind).data(json!({"spec": {"color": "red"}}));
        api.create(&PostParams::default(), &lamp).await.unwrap();

        let mut manager = world.manager();
        let lamps = manager.controller("lamps", Watch::dynamic(&kind, &Scope::Namespaced));
        let runs = Runs::of(declare(lamps.owns(Watch::<ConfigMap>::all()).backoff(HOUR, HOUR)));
        let operator = world.run(manager);
        Self { world, kind, api, runs, _operator: operator }
    }

    async fn unset_color(&self) {
        let patch = Patch::Merge(json!({"spec": {"color": null}}));
        self.api.patch("lamp", &PatchParams::default(), &patch).await.unwrap();
    }

    async fn default_to_red(&self) {
        let color = json!({"type": "string", "default": "red"});
        self.world.plane.install_crd(&crd(&self.kind, &color)).await.unwrap();
        let is_red = async || self.api.get("lamp").await.unwrap().data["spec"]["color"] == "red";
        eventually("the default", is_red).await;
    }

    /// Ends the `first` run, and gives one whose lamp has no color.
    async fn run_with_no_color(&mut self, first: Run<DynamicObject>) -> Run<DynamicObject> {
        self.unset_color().await;
        drop(first);
        let run = self.runs.next().await;
        assert_eq!(color(&run), &Value::Null);
        run
    }
}

fn crd(kind: &ApiResource, color: &Value) -> CustomResourceDefinition {
    let properties = json!({
        "spec": {"type": "object", "properties": {"color": color, "watts": {"type": "integer"}}},
        "status": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
    });
    let version = json!({
        "name": "v1", "served": true, "storage": true, "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": {"type": "object", "properties": properties}},
    });
    let names = json!({"kind": kind.kind, "plural": kind.plural});
    let spec = json!({"group": kind.group, "scope": "Namespaced", "names": names, "versions": [version]});
    serde_json::from_value(json!({"metadata": {"name": format!("lamps.{}", kind.group)}, "spec": spec}))
        .unwrap()
}

fn color(run: &Run<DynamicObject>) -> &Value {
    &run.object.data["spec"]["color"]
}

#[tokio::test]
async fn a_prune_waits_for_a_run_that_sees_the_default_even_if_the_cache_never_does() {
    let mut lamp = Lamp::start(|lamps| lamps).await;
    let first = lamp.runs.next().await;
    for name in ["red", "spare"] {
        first.apply_owned(config_map(name, "")).await.unwrap();
    }
    let stale = lamp.run_with_no_color(first).await;
    let _stale_cache = lamp.world.hold_watch("lamps");
    lamp.default_to_red().await;
    stale.prune();
    drop(stale);

    let next = lamp.runs.next().await;
    assert_eq!(lamp.world.names::<ConfigMap>().await, ["red", "spare"]);
    assert_eq!(color(&next), "red");
    next.keep::<ConfigMap>("red").unwrap();
    next.prune();
    drop(next);
    lamp.world.until_gone::<ConfigMap>("spare").await;
    assert_eq!(lamp.world.names::<ConfigMap>().await, ["red"]);
}

#[tokio::test]
async fn the_runs_own_writes_to_its_object_neither_hide_a_default_nor_hold_a_prune_back() {
    let write_itself = async |run: &Run<DynamicObject>, watts: u8| {
        // More writes than a run keeps apart.
        for step in 0..33 {
            run.patch_status(&*run.object, &Patch::Merge(json!({"status": {"step": step}}))).await.unwrap();
        }
        run.apply_status(&*run.object, json!({"watts": watts})).await.unwrap();
        run.patch::<DynamicObject>("lamp", &Patch::Merge(json!({"spec": {"watts": watts}}))).await.unwrap();
        run.prune();
    };
    let mut lamp = Lamp::start(|lamps| lamps).await;
    let first = lamp.runs.next().await;
    first.apply_owned(config_map("red", "")).await.unwrap();
    let stale = lamp.run_with_no_color(first).await;
    lamp.default_to_red().await;
    write_itself(&stale, 40).await;
    drop(stale);

    let next = lamp.runs.next().await;
    assert_eq!(lamp.world.names::<ConfigMap>().await, ["red"]);
    assert_eq!(color(&next), "red");
    write_itself(&next, 60).await;
    drop(next);
    lamp.world.until_gone::<ConfigMap>("red").await;
}

#[tokio::test]
async fn a_child_is_not_made_again_for_an_owner_that_has_gained_a_default() {
    let immutable = |color| ConfigMap { immutable: Some(true), ..config_map("color", color) };
    let mut lamp = Lamp::start(|lamps| lamps).await;
    let first = lamp.runs.next().await;
    let made = first.apply_owned(immutable("red")).await.unwrap().uid();
    let stale = lamp.run_with_no_color(first).await;
    let _stale_cache = lamp.world.hold_watch("lamps");
    lamp.default_to_red().await;

    let answer = stale.with(WriteOptions::new().recreate_if_immutable()).apply_owned(immutable("none")).await;
    assert_eq!(lamp.world.get::<ConfigMap>("color").await.unwrap().uid(), made);
    stale.fail(answer.map(drop).unwrap_err());
    assert_eq!(color(&lamp.runs.next().await), "red");
}

#[tokio::test]
async fn an_object_that_needs_its_finalizer_by_a_new_default_is_not_cleaned_up() {
    let cleanups = Journal::default();
    let journal = cleanups.clone();
    let cleanup = move |_, _| {
        journal.note("cleaned");
        async { anyhow::Ok(Cleanup::Done) }
    };
    let mut lamp = Lamp::start(|lamps| {
        lamps.finalizer("example.com/red", cleanup).finalizer_when(|it| it.data["spec"]["color"] == "red")
    })
    .await;
    let first = lamp.runs.next().await;
    lamp.unset_color().await;
    let has_no_color = async || {
        let cached = first.get::<DynamicObject>("lamp").await.unwrap().unwrap();
        cached.data["spec"]["color"].is_null()
    };
    eventually("the cache to have the change", has_no_color).await;
    let _stale_cache = lamp.world.hold_watch("lamps");
    lamp.default_to_red().await;
    drop(first);

    tokio::select! {
        next = lamp.runs.next() => assert_eq!(color(&next), "red"),
        () = cleanups.until("cleaned", 1) => panic!("it was cleaned up"),
    }
}
