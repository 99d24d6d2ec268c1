//! A valid declaration lands beside other writers and the server's defaults, and what it drops goes.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Event, Secret, Service},
};
use kube::{
    Api,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams},
    discovery::Scope,
};
use kubeloop::{Context, Watch, WriteOptions, prometheus::TextEncoder};
use kubeloop_testkit::eventually;
use serde_json::{Value, json};

use crate::{
    declaring::{Declaring, with},
    stage::{NONE, Stage},
    support::{
        Widget, World,
        log::Log,
        object,
        objects::{config_map, job, workload_spec},
        runs::done,
    },
};

const DEPLOYMENT: &str = "apps/v1 Deployment";
const CONTAINER: &str = "/spec/template/spec/containers/0";

async fn declaring(kind: &str, first: &Value) -> Declaring {
    let mut operator = Declaring::start(World::new().await, kind, WriteOptions::new()).await;
    operator.declare(first.clone()).await;
    operator
}

fn workload() -> Value {
    json!({"spec": workload_spec("app:1")})
}

fn in_container(workload: &Value, member: &str, value: Value) -> Value {
    with(workload, &format!("{CONTAINER}/{member}"), value)
}

fn restarted() -> Value {
    json!({"spec": {"replicas": 7, "template": {"metadata": {"annotations": {"restartedAt": "noon"}}}}})
}

fn assert_restart_and_count_survive(stored: &Value) {
    let spec = &stored["spec"];
    assert_eq!(
        (&spec["replicas"], &spec["template"]["metadata"]["annotations"]["restartedAt"]),
        (&json!(7), &json!("noon"))
    );
}

#[tokio::test]
async fn a_field_that_the_server_keeps_under_another_name_goes_when_it_is_dropped() {
    let account = with(&workload(), "/spec/template/spec/serviceAccountName", json!("admin"));
    for (kind, first, dropped, stored) in [
        (
            "v1 Secret",
            json!({"stringData": {"kept": "1", "revoked": "2"}}),
            "/stringData/revoked",
            "/data/revoked",
        ),
        (
            DEPLOYMENT,
            account,
            "/spec/template/spec/serviceAccountName",
            "/spec/template/spec/serviceAccountName",
        ),
    ] {
        let mut operator = declaring(kind, &first).await;
        assert!(operator.stored().await.pointer(stored).is_some());
        operator.declare(with(&first, dropped, Value::Null)).await;
        assert_eq!(operator.stored().await.pointer(stored), None);
        operator.assert_settled(kind).await;
    }
}

#[tokio::test]
async fn no_mark_of_a_secret_depends_on_its_values() {
    let mut operator = declaring("v1 Secret", &json!({"stringData": {"pin": "1234"}})).await;
    let before = operator.stored().await;
    operator.declare(json!({"stringData": {"pin": "5678"}})).await;
    let after = operator.stored().await;
    assert_eq!(
        (&after["metadata"]["annotations"], &after["data"]["pin"]),
        (&before["metadata"]["annotations"], &json!("NTY3OA=="))
    );
}

#[tokio::test]
async fn what_the_controller_itself_created_or_patched_goes_when_its_declaration_leaves_it_out() {
    let probe = |handler: &str| json!({handler: {"port": 80}});
    let old = in_container(
        &in_container(&workload(), "env", json!([{"name": "OLD"}])),
        "livenessProbe",
        probe("httpGet"),
    );
    let new = in_container(&workload(), "livenessProbe", probe("tcpSocket"));
    let named = |body: &Value| object::<Deployment>(with(body, "/metadata", json!({"name": "child"})));
    let world = World::new().await;
    world.widget("w").await;
    let (_operator, mut runs) = world.by_hand(|widgets| widgets.owns(Watch::<Deployment>::all()));
    let run = runs.next().await;
    run.create_owned(named(&old)).await.unwrap();
    run.patch::<Deployment>("child", &Patch::Merge(json!({"spec": {"paused": true}}))).await.unwrap();
    world.merge::<Deployment>("child", restarted()).await;
    let stored = json!(run.apply_owned(named(&new)).await.unwrap());
    let container = stored.pointer(CONTAINER).unwrap();
    assert_eq!(
        [&container["env"], &container["livenessProbe"]["httpGet"], &stored["spec"]["paused"]],
        [&Value::Null; 3]
    );
    assert_restart_and_count_survive(&stored);
}

#[tokio::test]
async fn an_apply_that_adds_to_a_generated_secret_or_to_a_shared_object_removes_nothing() {
    let reconcile = async |widget: Arc<Widget>, cx: Context| {
        let size = widget.spec.size.to_string();
        cx.create_once("login", || anyhow::Ok(object::<Secret>(json!({"stringData": {"password": "x"}}))))
            .await?;
        cx.apply_owned(object::<Secret>(
            json!({"metadata": {"name": "login"}, "stringData": {"size": size}}),
        ))
        .await?;
        cx.apply(&config_map("board", &size)).await?;
        cx.patch::<ConfigMap>("board", &Patch::Merge(json!({"data": {size: "seen"}}))).await?;
        Ok(())
    };
    let mut stage = Stage::start(
        World::new().await,
        |widgets| widgets.owns(Watch::<Secret>::all()).owns(Watch::<ConfigMap>::all()),
        reconcile,
    )
    .await;
    stage.resize(1).await;
    assert_eq!(
        json!(stage.world.get::<Secret>("login").await)["data"],
        json!({"password": "eA==", "size": "MQ=="})
    );
    assert_eq!(
        json!(stage.world.get::<ConfigMap>("board").await)["data"],
        json!({"0": "seen", "1": "seen", "value": "1"})
    );
}

#[tokio::test]
async fn a_child_that_has_lost_its_managed_fields_is_mended_and_loses_what_is_dropped_and_no_more() {
    let first =
        in_container(&workload(), "env", json!([{"name": "KEPT", "value": "1"}, {"name": "DROPPED"}]));
    let second = in_container(&workload(), "env", json!([{"name": "KEPT", "value": "1"}]));
    join_all([true, false].map(async |is_dropped_meanwhile| {
        let mut operator = declaring(DEPLOYMENT, &first).await;
        operator.edit_as("kubectl", restarted()).await;
        operator.stage.crash();
        operator.edit_as("backup", json!({"metadata": {"managedFields": [{}]}})).await;
        operator
            .edit_as(
                "kubectl",
                json!([{"op": "add", "path": format!("{CONTAINER}/env/0/value"), "value": "wrong"}]),
            )
            .await;
        if !is_dropped_meanwhile {
            operator.stage.restart().await;
        }
        operator.rewrite(second.clone());
        operator.stage.restart().await;
        let stored = operator.stored().await;
        assert_eq!(stored.pointer(CONTAINER).unwrap()["env"], json!([{"name": "KEPT", "value": "1"}]));
        assert_restart_and_count_survive(&stored);
        operator.assert_settled("after the loss").await;
    }))
    .await;
}

#[tokio::test]
async fn a_foreign_edit_that_makes_the_merged_object_invalid_is_undone_and_nothing_else_is() {
    let service = json!({"spec": {"ports": [{"name": "web", "port": 80}]}});
    let mut operator = declaring("v1 Service", &service).await;
    let other = json!({"name": "debug", "port": 9, "protocol": "TCP", "targetPort": 9});
    operator.edit_as("kubectl", json!({"spec": {"ports": [{"name": "web", "port": 81}, other]}})).await;
    operator.stage.settle().await;
    let ports = operator.stored().await["spec"]["ports"].take();
    let mut numbers: Vec<_> =
        ports.as_array().unwrap().iter().map(|port| port["port"].as_u64().unwrap()).collect();
    numbers.sort_unstable();
    assert_eq!(numbers, [9, 80]);
    operator.assert_settled("a port").await;

    let probed = in_container(&workload(), "livenessProbe", json!({"tcpSocket": {"port": 80}}));
    let declared = in_container(&probed, "env", json!([{"name": "A", "value": "1"}]));
    let mut operator = declaring(DEPLOYMENT, &declared).await;
    operator.stage.crash();
    operator.edit_as("kubectl", restarted()).await;
    let set = |member: &str, value: Value| json!({"op": "add", "path": format!("{CONTAINER}/{member}"), "value": value});
    let indirect = json!([{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]);
    operator
        .edit_as(
            "kubectl",
            json!([set("livenessProbe", json!({"httpGet": {"port": 80}})), set("env", indirect)]),
        )
        .await;
    operator.stage.restart().await;
    operator.assert_settled("a probe and a variable").await;
    let stored = operator.stored().await;
    let container = stored.pointer(CONTAINER).unwrap();
    assert_eq!(
        (&container["env"], &container["livenessProbe"]["httpGet"]),
        (&json!([{"name": "A", "value": "1"}]), &Value::Null)
    );
    assert_restart_and_count_survive(&stored);
}

#[tokio::test]
async fn a_default_that_no_longer_fits_gives_way_and_an_invalid_declaration_takes_nothing() {
    join_all(
        [(DEPLOYMENT, "strategy", "Recreate"), ("apps/v1 StatefulSet", "updateStrategy", "OnDelete")].map(
            async |(kind, member, strategy)| {
                let mut operator = declaring(kind, &workload()).await;
                operator.edit_as("kubectl", restarted()).await;
                let before = operator.stored().await;
                operator.declare(with(&workload(), "/spec/minReadySeconds", json!(-1))).await;
                assert!(!operator.stage.errors.take().is_empty());
                assert_eq!(operator.stored().await, before);

                operator
                    .declare(with(&workload(), &format!("/spec/{member}"), json!({"type": strategy})))
                    .await;
                operator.assert_settled(kind).await;
                let stored = operator.stored().await;
                assert_eq!(stored["spec"][member], json!({"type": strategy}));
                assert_restart_and_count_survive(&stored);
            },
        ),
    )
    .await;
}

#[tokio::test]
#[ignore = "needs kube-controller-manager"]
async fn leaving_replicas_out_keeps_the_count_for_the_autoscaler() {
    let mut operator =
        Declaring::start(World::with_collector(&[]).await, DEPLOYMENT, WriteOptions::new()).await;
    operator.declare(with(&workload(), "/spec/replicas", json!(10))).await;
    operator.declare(workload()).await;
    assert_eq!(operator.stored().await["spec"]["replicas"], 10);

    let world = &operator.stage.world;
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("autoscaling", "v2", "HorizontalPodAutoscaler"));
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "child"});
    let scaler = DynamicObject::new("child", &kind)
        .data(json!({"spec": {"scaleTargetRef": target, "maxReplicas": 8}}));
    Api::namespaced_with(world.client.clone(), &world.namespace, &kind)
        .create(&PostParams::default(), &scaler)
        .await
        .unwrap();
    eventually("the autoscaler", async || operator.stored().await["spec"]["replicas"] == 8).await;
    assert_eq!(operator.stage.settle().await, NONE);
    operator.declare(in_container(&workload(), "image", json!("app:2"))).await;
    assert_eq!(operator.stored().await["spec"]["replicas"], 8);
}

#[tokio::test]
#[ignore = "needs kube-controller-manager"]
async fn a_job_that_expires_runs_once_for_each_declaration() {
    let options = WriteOptions::new().recreate_if_immutable();
    let mut operator = Declaring::start(World::with_collector(&[]).await, "batch/v1 Job", options).await;
    let expiring = |image| with(&json!(job("child", image)), "/spec/ttlSecondsAfterFinished", json!(0));
    for image in ["migrate:1", "migrate:2"] {
        operator.declare(expiring(image)).await;
        // One that is deleted before it has finished has not run.
        operator.api.delete("child", &DeleteParams::background()).await.unwrap();
        operator.stage.settle().await;
        operator.stage.crash();
        let time = "2020-01-01T00:00:00Z";
        let conditions = ["SuccessCriteriaMet", "Complete"]
            .map(|it| json!({"type": it, "status": "True", "lastTransitionTime": time}));
        let status = json!({"status": {"startTime": time, "completionTime": time, "succeeded": 1, "conditions": conditions}});
        operator.api.patch_status("child", &PatchParams::default(), &Patch::Merge(status)).await.unwrap();
        operator.stage.restart().await;
        eventually("the Job to expire", async || operator.stored().await.is_null()).await;
        operator.stage.settle().await;
        operator.assert_settled(image).await;
        assert!(operator.stored().await.is_null());
    }
}

#[tokio::test]
#[ignore = "needs kube-controller-manager"]
async fn a_fight_with_the_role_aggregator_is_damped_and_names_the_field_and_the_rival() {
    let (log, world) = (Log::start(), World::with_collector(&[]).await);
    let kind =
        ApiResource::from_gvk(&GroupVersionKind::gvk("rbac.authorization.k8s.io", "v1", "ClusterRole"));
    let selector = json!({"matchLabels": {"rbac.authorization.k8s.io/aggregate-to-view": "true"}});
    let role = DynamicObject::new(&world.namespace, &kind)
        .data(json!({"aggregationRule": {"clusterRoleSelectors": [selector]}, "rules": []}));
    let mut manager = world.manager();
    let metrics = manager.metrics().clone();
    let widgets = manager.controller("widgets", Watch::<Widget>::all()).reports_readiness();
    widgets.owns(Watch::<DynamicObject>::dynamic(&kind, &Scope::Cluster)).reconcile(move |_, cx: Context| {
        let role = role.clone();
        async move { cx.apply_owned(role).await.map(|_| done())? }
    });
    world.widget("w").await;
    let operator = world.run(manager);
    let applies = || {
        let requests = world.proxy.requests().into_iter();
        let stored = requests.filter(|it| {
            it.resource() == Some("clusterroles") && it.method() == "PATCH" && it.status() < Some(300)
        });
        stored.map(|request| request.arrived()).collect::<Vec<_>>()
    };
    eventually("the sixth apply", async || applies().len() >= 6).await;
    let times = applies();
    assert!(
        times[4] - times[3] >= Duration::from_millis(1500) && times[5] - times[4] >= Duration::from_secs(3)
    );

    let names_both = |text: &str| {
        text.contains("rules of clusterroles") && text.contains("clusterrole-aggregation-controller")
    };
    let status = json!(world.get::<Widget>("w").await)["status"].take();
    let events = json!(world.all::<Event>().await);
    for shown in [
        status.to_string(),
        events.to_string(),
        log.lines().concat(),
        operator.monitor().report().to_string(),
    ] {
        assert!(names_both(&shown), "{shown}");
    }
    let page = TextEncoder.encode_to_string(&metrics.gather()).unwrap();
    let labels = r#"field="rules",manager="clusterrole-aggregation-controller""#;
    assert!(
        page.lines()
            .any(|line| line.starts_with("kubeloop_contested_applies_total") && line.contains(labels)),
        "{page}"
    );
}

#[tokio::test]
async fn an_apply_to_somebody_elses_object_displaces_nothing_of_theirs() {
    let world = World::new().await;
    let port = |port: u16| json!({"metadata": {"name": "theirs"}, "spec": {"ports": [{"name": "metrics", "port": port}]}});
    let theirs: Service = world.create("theirs", port(8080)).await;
    let (_operator, run) = world.first_run().await;
    assert!(run.apply(&object::<Service>(port(9090))).await.unwrap_err().is_invalid());
    assert_eq!(world.get("theirs").await, Some(theirs));
}

#[tokio::test]
async fn a_child_that_is_read_back_and_applied_comes_to_rest() {
    let world = World::new().await;
    let (_operator, run) = world.first_run().await;
    let mut child = run
        .apply_owned(object::<Deployment>(with(&workload(), "/metadata", json!({"name": "child"}))))
        .await
        .unwrap();
    let mut versions = Vec::new();
    for _ in 0..3 {
        child = run.apply_owned(child.into_inner()).await.unwrap();
        versions.push(child.metadata.resource_version.clone());
    }
    assert_eq!(versions[1], versions[2]);
}

#[tokio::test]
async fn an_apply_that_does_not_force_adds_to_a_child_that_an_earlier_process_created_once() {
    let world = World::new().await;
    let (_operator, run) = world.first_run().await;
    run.create_once("login", || anyhow::Ok(config_map("", "password"))).await.unwrap();
    let (_successor, mut runs) = world.by_hand(|widgets| widgets.owns(Watch::<ConfigMap>::all()));
    let polite = runs.next().await.with(WriteOptions::new().no_force());
    for key in ["host", "url"] {
        let child = polite
            .apply_owned(object::<ConfigMap>(json!({"metadata": {"name": "login"}, "data": {key: "a"}})))
            .await;
        assert_eq!(json!(child.unwrap().data), json!({key: "a", "value": "password"}));
    }
}

#[tokio::test]
async fn a_mend_that_had_to_wait_comes_also_after_a_failure_that_is_not_retried() {
    let reconcile = async |_, cx: Context| {
        cx.apply_owned(config_map("a", "ours")).await?;
        anyhow::bail!("the spec is wrong")
    };
    let stage = Stage::start(World::new().await, |it| it.owns(Watch::<ConfigMap>::all()), reconcile).await;
    let data = async || stage.world.get::<ConfigMap>("a").await.unwrap().data;
    let declared = data().await;
    for _ in 0..4 {
        stage.world.merge::<ConfigMap>("a", json!({"data": config_map("a", "theirs").data})).await;
        eventually("the mend", async || data().await == declared).await;
    }
}
