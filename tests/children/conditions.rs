//! How reported conditions are written: beside other writers', and into a CRD with a shape of its own.

use std::sync::Arc;

use kube::{
    CustomResource, CustomResourceExt,
    api::{Patch, PatchParams},
};
use kubeloop::{Action, Cleanup, Context, Reasons, Retry, Watch, predicate};
use kubeloop_testkit::{Fault, Request, eventually};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::support::{
    Widget, World,
    runs::{HOUR, Runs},
};

pub const TIME: &str = "2020-01-01T00:00:00Z";

/// Another controller puts a condition first in the list, which the schema does not key.
pub async fn prepend(world: &World, type_: &str) {
    let condition = json!({"type": type_, "status": "True", "reason": "Theirs", "message": "", "lastTransitionTime": TIME});
    let step = if world.get::<Widget>("w").await.unwrap().status.is_some() {
        json!({"op": "add", "path": "/status/conditions/0", "value": condition})
    } else {
        json!({"op": "add", "path": "/status", "value": {"conditions": [condition]}})
    };
    let patch = Patch::Json::<()>(serde_json::from_value(json!([step])).unwrap());
    world.api::<Widget>().patch_status("w", &PatchParams::default(), &patch).await.unwrap();
}

/// Each as `Type=Status:Reason`.
pub async fn conditions(world: &World) -> Vec<String> {
    let list = world.get::<Widget>("w").await.unwrap().status.unwrap_or_default().conditions;
    list.iter().map(|it| format!("{}={}:{}", it.type_, it.status, it.reason)).collect()
}

async fn until_conditions(world: &World, expected: &[&str]) {
    eventually(&expected.join(" "), async || conditions(world).await == expected).await;
}

fn is_report(request: &Request) -> bool {
    request.query("fieldManager") == Some("widgets-readiness")
}

#[tokio::test]
async fn a_condition_that_another_writer_adds_while_the_report_is_on_its_way_stays() {
    let world = World::new().await;
    let schema = json!(Widget::crd())["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take();
    assert!(schema["properties"]["status"]["properties"]["conditions"]["x-kubernetes-list-type"].is_null());
    world.widget("w").await;
    let (_operator, mut runs) = world.by_hand(|widgets| widgets.reports_readiness().backoff(HOUR, HOUR));
    let race = async |run, type_| {
        let on_its_way = world.proxy.inject(is_report, Fault::HoldRequest);
        drop(run);
        eventually("the report", async || on_its_way.hits() > 0).await;
        prepend(&world, type_).await;
    };
    let ours = ["Ready=True:Succeeded", "Reconciling=False:Succeeded", "Stalled=False:Succeeded"];
    race(runs.next().await, "First").await;
    until_conditions(&world, &[&["First=True:Theirs"][..], &ours].concat()).await;

    let run = runs.next().await;
    run.not_ready("DNS");
    race(run, "Second").await;
    let ours = ["Ready=False:Progressing", "Reconciling=True:Progressing", "Stalled=False:Progressing"];
    until_conditions(&world, &[&["Second=True:Theirs", "First=True:Theirs"][..], &ours].concat()).await;
}

#[tokio::test]
async fn two_writers_that_race_lose_no_condition_and_a_report_that_is_erased_comes_back() {
    let world = World::new().await;
    world.widget("w").await;
    prepend(&world, "Theirs").await;
    let mut manager = world.manager();
    let widgets = manager.controller("widgets", Watch::<Widget>::all().when(predicate::generation()));
    drop(Runs::of(widgets.reports_readiness()));
    let mut operator = world.run(manager);
    let theirs = async {
        for number in 1..30 {
            prepend(&world, &format!("Theirs{number}")).await;
        }
    };
    let ours = async {
        for size in 1..30 {
            world.merge::<Widget>("w", json!({"spec": {"size": size}})).await;
        }
    };
    tokio::join!(theirs, ours);
    operator.idle().await;
    let status = world.get::<Widget>("w").await.unwrap().status.unwrap();
    let (theirs, ours) = status.conditions.split_at(30);
    assert!(theirs.iter().all(|it| it.reason == "Theirs" && it.observed_generation.is_none()), "{theirs:#?}");
    assert_eq!(ours.iter().map(|it| it.observed_generation).collect::<Vec<_>>(), [Some(30); 3]);

    let erase = Patch::Merge(json!({"status": {"conditions": []}}));
    world.api::<Widget>().patch_status("w", &PatchParams::default(), &erase).await.unwrap();
    until_conditions(
        &world,
        &["Ready=True:Succeeded", "Reconciling=False:Succeeded", "Stalled=False:Succeeded"],
    )
    .await;
}

#[tokio::test]
async fn further_conditions_are_written_by_a_failed_run_and_a_cleanup_and_stay_until_removed() {
    let world = World::new().await;
    world.widget("w").await;
    let cleanup = async |_, cx: Context| {
        cx.set_condition("Draining", true, "Busy", "");
        anyhow::Ok(Cleanup::Pending(HOUR))
    };
    let (_operator, mut runs) =
        world.by_hand(|widgets| widgets.finalizer("test.example.com/drain", cleanup).backoff(HOUR, HOUR));
    let run = runs.next().await;
    run.set_condition("BackedUp", None, "Checking", "");
    run.set_condition("Tuned", true, "Done", "");
    run.fail(anyhow::anyhow!("the backend is down"));
    until_conditions(&world, &["BackedUp=Unknown:Checking", "Tuned=True:Done"]).await;

    world.merge::<Widget>("w", json!({"spec": {"size": 1}})).await;
    runs.next().await.remove_condition("BackedUp");
    until_conditions(&world, &["Tuned=True:Done"]).await;
    world.delete::<Widget>("w").await;
    until_conditions(&world, &["Tuned=True:Done", "Draining=True:Busy"]).await;
}

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "test.example.com", version = "v1", kind = "Relic", namespaced, status = "RelicStatus")]
struct RelicSpec {
    step: u8,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
struct RelicStatus {
    step: Option<u8>,
    conditions: Vec<RelicCondition>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct RelicCondition {
    #[serde(rename = "type")]
    type_: RelicConditionType,
    status: String,
    reason: RelicReason,
    #[schemars(length(max = 64))]
    message: String,
    last_update_time: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
enum RelicConditionType {
    Ready,
    Audited,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
enum RelicReason {
    Up,
    Starting,
    Broken,
    Unlicensed,
}

async fn reconcile_relic(relic: Arc<Relic>, cx: Context) -> Result<Action, Retry> {
    let status = RelicStatus { step: Some(relic.spec.step), ..RelicStatus::default() };
    cx.apply_status(&*relic, status).await.map_err(Retry::never)?;
    match relic.spec.step {
        1 => cx.not_ready("DNS"),
        2 => return Err(Retry::never("no ".repeat(99))),
        3 => cx.set_condition("Ready", false, "Unlicensed", "buy one"),
        _ => {}
    }
    Ok(Action::await_change())
}

#[tokio::test]
async fn a_released_crd_with_its_own_shape_and_reasons_is_used_as_it_is() {
    let world = World::new().await;
    world.plane.install_crd(&Relic::crd()).await.unwrap();
    world.create::<Relic>("r", json!({"spec": {"step": 0}})).await;
    let start = async || {
        let mut manager = world.manager();
        let reasons = Reasons::new().ready("Up").progressing("Starting").run_failed("Broken");
        manager
            .controller("relics", Watch::<Relic>::all())
            .reports_readiness_with(reasons)
            .reconcile(reconcile_relic);
        let mut operator = world.run(manager);
        operator.idle().await;
        operator
    };
    let stored = async || json!(world.get::<Relic>("r").await.unwrap().status)["conditions"].take();
    let mut operator = start().await;
    let ready = stored().await[0].take();
    assert_eq!((&ready["status"], &ready["reason"]), (&json!("True"), &json!("Up")));

    let theirs =
        json!({"type": "Audited", "status": "True", "reason": "Up", "message": "", "lastUpdateTime": TIME});
    let patch = Patch::Merge(json!({"status": {"conditions": [theirs, ready]}}));
    world.api::<Relic>().patch_status("r", &PatchParams::default(), &patch).await.unwrap();
    for (step, expected) in
        [(1, "False Starting"), (2, "False Broken"), (3, "False Unlicensed"), (4, "True Up")]
    {
        world.merge::<Relic>("r", json!({"spec": {"step": step}})).await;
        operator.idle().await;
        let list = stored().await;
        let text = |field: &str| list[1][field].as_str().unwrap().to_owned();
        assert_eq!(format!("{} {}", text("status"), text("reason")), expected);
        assert_eq!((&list[0], &list[2]), (&theirs, &Value::Null));
    }

    world.take_writes();
    world.merge::<Relic>("r", json!({"metadata": {"labels": {"run": "again"}}})).await;
    operator.idle().await;
    assert_eq!(world.take_writes().len(), 0);
    drop(operator);
    let _operator = start().await;
    assert_eq!(world.take_writes().len(), 0);
}
