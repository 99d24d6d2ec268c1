//! A child is made again for a changed declaration alone, and only if the new one will be accepted.

use std::{
    convert::Infallible,
    sync::atomic::{AtomicBool, Ordering},
};

use futures::future::join_all;
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{ResourceQuota, Service},
};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams},
};
use kubeloop::{
    Manager, WriteOptions,
    webhook::{Hook, Operation, Request, Verdict, Webhooks},
};
use kubeloop_testkit::{Operator, eventually};
use serde_json::{Value, json};

use crate::{
    declaring::{Declaring, with},
    stage::NONE,
    support::{
        World,
        objects::{job, pod_spec},
    },
};

const IMAGE: &str = "/spec/template/spec/containers/0/image";

async fn recreating(world: World, kind: &str, first: Value) -> (Declaring, Value) {
    let mut operator = Declaring::start(world, kind, WriteOptions::new().recreate_if_immutable()).await;
    operator.declare(first).await;
    assert_eq!(operator.stage.errors.take(), NONE, "{kind}");
    let uid = uid(&operator).await;
    (operator, uid)
}

async fn uid(operator: &Declaring) -> Value {
    operator.stored().await["metadata"]["uid"].take()
}

/// Starts a webhook that puts a registry in front of the image of each Job that is created.
async fn mirror_images(world: &World, registry: fn() -> &'static str) -> Operator {
    let mut webhooks = Webhooks::new(&format!("mirror-{}", world.namespace));
    let hook = Hook::new("mirror.example.com")
        .namespace_labels(format!("kubernetes.io/metadata.name={}", world.namespace));
    webhooks.mutate(hook.operations([Operation::Create]), async move |job: &mut Job, _: &Request<Job>| {
        let mut rewritten = json!(job);
        let image = rewritten.pointer_mut(IMAGE).unwrap();
        *image = format!("{}/{}", registry(), image.as_str().unwrap()).into();
        *job = serde_json::from_value(rewritten).unwrap();
        Ok::<_, Infallible>(Verdict::allow())
    });
    world.plane.start_with_webhooks(Manager::new(), webhooks, world.client.clone()).await.unwrap()
}

#[tokio::test]
async fn a_job_that_a_webhook_rewrote_at_its_creation_stays_until_its_declaration_changes() {
    static HAS_MOVED: AtomicBool = AtomicBool::new(false);
    let world = World::new().await;
    let _mirror =
        mirror_images(&world, || if HAS_MOVED.load(Ordering::SeqCst) { "moved" } else { "mirror" }).await;
    let declared = with(&json!(job("child", "app:1")), "/metadata/labels", json!({"tier": "a"}));
    let (mut operator, first) = recreating(world, "batch/v1 Job", declared.clone()).await;
    operator.assert_settled("at first").await;

    // As a Job of the last release would be, and then as one that has drifted, and one with a new label.
    let annotations = operator.stored().await["metadata"]["annotations"].take();
    let unmark: Value =
        annotations.as_object().unwrap().keys().map(|name| (name.clone(), Value::Null)).collect();
    for edit in [json!({"annotations": unmark}), json!({"labels": {"tier": "wrong"}})] {
        operator.edit_as("somebody", json!({"metadata": edit})).await;
        operator.stage.settle().await;
        operator.assert_settled(&edit.to_string()).await;
    }
    operator.declare(with(&declared, "/metadata/labels/tier", json!("b"))).await;
    operator.assert_settled("with a new label").await;
    let stored = operator.stored().await;
    assert_eq!((&stored["metadata"]["uid"], &stored["metadata"]["labels"]["tier"]), (&first, &json!("b")));

    // The server would now create another Job from the same declaration, which is no reason to run it again.
    HAS_MOVED.store(true, Ordering::SeqCst);
    operator.edit_as("somebody", json!({"metadata": {"labels": {"tier": "wrong"}}})).await;
    operator.stage.settle().await;
    assert_eq!(uid(&operator).await, first);
    assert!(operator.stage.errors.take()[0].contains("field is immutable"));

    operator.declare(with(&declared, IMAGE, json!("app:2"))).await;
    assert_eq!(operator.stored().await.pointer(IMAGE).unwrap(), "moved/app:2");
}

/// With no controller for quotas here, it stays full whatever is deleted.
async fn fill_quota_of_jobs(world: &World) {
    let one = json!({"count/jobs.batch": "1"});
    world.create::<ResourceQuota>("jobs", json!({"spec": {"hard": one}})).await;
    let status = Patch::Merge(json!({"status": {"hard": one, "used": one}}));
    world.api::<ResourceQuota>().patch_status("jobs", &PatchParams::default(), &status).await.unwrap();
    let (jobs, dry_run) = (world.api::<Job>(), PostParams { dry_run: true, ..PostParams::default() });
    eventually("the quota to count", async || jobs.create(&dry_run, &job("second", "app")).await.is_err())
        .await;
}

#[tokio::test]
async fn under_a_full_quota_a_rewritten_job_stays_through_a_change_that_it_could_take() {
    let world = World::new().await;
    let _mirror = mirror_images(&world, || "mirror").await;
    let declared = with(&json!(job("child", "app:1")), "/metadata/labels", json!({"tier": "a"}));
    let (operator, first) = recreating(world, "batch/v1 Job", declared.clone()).await;
    fill_quota_of_jobs(&operator.stage.world).await;

    for (pointer, value) in [("/metadata/labels/tier", json!("b")), ("/spec/parallelism", json!(2))] {
        operator.rewrite(with(&declared, pointer, value));
        operator.stage.trigger();
        eventually("the refusal", async || !operator.stage.errors.entries().is_empty()).await;
        assert_eq!(uid(&operator).await, first, "{pointer}");
        let error = operator.stage.errors.take().remove(0);
        assert!(error.contains("field is immutable") && error.contains("exceeded quota"), "{error}");
    }
}

#[tokio::test]
async fn a_service_stays_if_its_new_address_is_taken_and_keeps_its_node_port_if_not() {
    let world = World::new().await;
    let spec = json!({"spec": {"type": "NodePort", "ports": [{"port": 80}]}});
    let taken = json!(world.create::<Service>("other", spec.clone()).await)["spec"].take();
    let (mut operator, first) = recreating(world, "v1 Service", spec.clone()).await;
    let fixed = with(&spec, "/spec/ports", operator.stored().await["spec"]["ports"].take());
    let at_taken_address = |service| with(service, "/spec/clusterIP", taken["clusterIP"].clone());
    operator.declare(at_taken_address(&spec)).await;
    assert_eq!(uid(&operator).await, first);
    assert!(operator.stage.errors.take()[0].contains("already allocated"));

    operator.stage.world.delete::<Service>("other").await;
    operator.declare(at_taken_address(&fixed)).await;
    let stored = operator.stored().await["spec"].take();
    assert_eq!((&stored["clusterIP"], &stored["ports"]), (&taken["clusterIP"], &fixed["spec"]["ports"]));
    assert_eq!(operator.stage.world.names::<Service>().await, ["child"]);
}

#[tokio::test]
#[ignore = "needs kube-controller-manager"]
async fn a_job_is_made_again_where_it_fills_the_quota() {
    let (operator, first) =
        recreating(World::with_collector(&[]).await, "batch/v1 Job", json!(job("child", "app:1"))).await;
    let world = &operator.stage.world;
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", "ResourceQuota"));
    let quotas = Api::namespaced_with(world.client.clone(), &world.namespace, &kind);
    let quota = DynamicObject::new("jobs", &kind).data(json!({"spec": {"hard": {"count/jobs.batch": "1"}}}));
    quotas.create(&PostParams::default(), &quota).await.unwrap();
    let (jobs, dry_run) = (world.api::<Job>(), PostParams { dry_run: true, ..PostParams::default() });
    let is_full = async || {
        jobs.create(&dry_run, &job("second", "app"))
            .await
            .is_err_and(|it| it.to_string().contains("exceeded"))
    };
    eventually("the quota to count", is_full).await;

    operator.rewrite(json!(job("child", "app:2")));
    // The quota's controller takes a moment to see the old one go, and this operator has no retries of its own.
    let is_replaced = async || {
        operator.stage.trigger();
        ![Value::Null, first.clone()].contains(&uid(&operator).await)
    };
    eventually("the new Job", is_replaced).await;
}

#[tokio::test]
async fn each_wording_of_an_immutable_field_is_recognised() {
    let pod = json!({"spec": pod_spec("app")});
    let tolerant = with(&pod, "/spec/tolerations", json!([{"key": "a", "operator": "Exists"}]));
    let two = json!([{"name": "main", "image": "app"}, {"name": "side", "image": "app"}]);
    let volume = json!({"spec": {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/a"}}});
    let class = json!({"provisioner": "a.example.com", "reclaimPolicy": "Delete"});
    let attributes = json!({"driverName": "a.example.com", "parameters": {"speed": "1"}});
    let indexed = with(
        &with(&json!(job("child", "app")), "/spec/completionMode", json!("Indexed")),
        "/spec/completions",
        json!(2),
    );
    let headless = json!({"spec": {"clusterIP": "None", "ports": [{"port": 80}]}});
    let cases = [
        ("v1 Pod", &pod, "/spec/containers", two),
        ("v1 Pod", &tolerant, "/spec/tolerations/0/key", json!("b")),
        ("v1 PersistentVolume", &volume, "/spec/hostPath/path", json!("/b")),
        ("scheduling.k8s.io/v1 PriorityClass", &json!({"value": 1}), "/value", json!(2)),
        ("storage.k8s.io/v1 StorageClass", &class, "/reclaimPolicy", json!("Retain")),
        ("storage.k8s.io/v1 VolumeAttributesClass", &attributes, "/driverName", json!("b.example.com")),
        ("batch/v1 Job", &indexed, "/spec/completions", json!(3)),
        ("v1 Service", &headless, "/spec/clusterIP", Value::Null),
    ];
    let outcomes = join_all(cases.map(async |(kind, first, pointer, value)| {
        let (mut operator, before) = recreating(World::new().await, kind, first.clone()).await;
        operator.declare(with(first, pointer, value)).await;
        // No controller here takes the protection off a volume or a class.
        if !operator.stored().await["metadata"]["deletionTimestamp"].is_null() {
            operator.edit_as("controller", json!({"metadata": {"finalizers": null}})).await;
            operator.stage.settle().await;
        }
        let is_replaced = ![Value::Null, before].contains(&uid(&operator).await);
        (!is_replaced).then(|| format!("{kind} {pointer}: {:?}", operator.stage.errors.take()))
    }));
    assert_eq!(outcomes.await.into_iter().flatten().collect::<Vec<_>>(), NONE);
}
