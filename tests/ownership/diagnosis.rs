//! What goes wrong can be seen, by the operator's owner and by its users.

use k8s_openapi::api::{batch::v1::Job, core::v1::ConfigMap, events::v1::Event, rbac::v1::ClusterRole};
use kube::{Api, CustomResource, ResourceExt, api::Patch};
use kubeloop::{Context, Watch};
use kubeloop_testkit::eventually;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::support::{
    Widget, World,
    log::Log,
    object,
    objects::job,
    runs::{HOUR, done},
};

#[tokio::test]
async fn the_servers_warning_of_a_misspelt_field_is_logged_once() {
    let (log, world) = (Log::start(), World::new().await);
    world.config_map("map", "").await;
    let (_operator, run) = world.first_run().await;
    for field in ["dta", "dta", "dta", "daat"] {
        run.patch::<ConfigMap>("map", &Patch::Merge(json!({field: {"value": "1"}}))).await.unwrap();
    }
    let warnings = log.complaints();
    assert!(
        warnings.len() == 2 && warnings[0].contains("dta") && warnings[1].contains("daat"),
        "{warnings:#?}"
    );
}

#[tokio::test]
async fn the_reason_for_a_refusal_is_shown_after_however_long_a_dump() {
    let world = World::new().await;
    let (_operator, run) = world.first_run().await;
    let with_variables = |image| {
        let variables =
            (0..25).map(|number| json!({"name": format!("SETTING_{number}"), "value": "x".repeat(60)}));
        let mut body = json!(job("migrate", image));
        body["spec"]["template"]["spec"]["containers"][0]["env"] = variables.collect();
        object::<Job>(body)
    };
    run.apply(&with_variables("app:1")).await.unwrap();
    let error = run.apply(&with_variables("app:2")).await.unwrap_err().to_string();
    assert!(error.contains("spec.template") && error.contains("field is immutable"), "{error}");
}

#[tokio::test]
async fn a_failure_is_logged_with_its_controller_and_object_even_without_spans() {
    let (log, world) = (Log::start(), World::new().await);
    world.widget("unlucky").await;
    let (_operator, mut runs) = world.by_hand(|controller| controller.backoff(HOUR, HOUR));
    runs.next().await.fail(anyhow::anyhow!("out of luck"));
    let line = eventually("the line", async || log.containing("out of luck").pop()).await;
    assert!(line.contains("widgets") && line.contains(&format!("{}/unlucky", world.namespace)), "{line}");
}

/// A Widget, as read by a type that is stricter than its CRD.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "test.example.com", version = "v1", kind = "Widget", root = "Small", namespaced)]
struct SmallSpec {
    size: u8,
}

#[tokio::test]
async fn an_object_that_no_longer_decodes_can_be_deleted_with_its_child_outside() {
    let world = World::new().await;
    world.widget("w").await;
    let mut manager = world.manager();
    let name = format!("child-of-{}", world.namespace);
    let role: ClusterRole = object(json!({"metadata": {"name": name}}));
    manager.controller("small", Watch::<Small>::all()).owns(Watch::<ClusterRole>::all()).reconcile(
        move |_, cx: Context| {
            let role = role.clone();
            async move { cx.apply_owned(role).await.map(|_| done())? }
        },
    );
    let _operator = world.run(manager);
    let roles = Api::<ClusterRole>::all(world.client.clone());
    eventually("the child", async || roles.get_opt(&name).await.unwrap()).await;
    world.merge::<Widget>("w", json!({"spec": {"size": 256}})).await;
    world.delete::<Widget>("w").await;
    world.until_gone::<Widget>("w").await;
    assert_eq!(roles.get_opt(&name).await.unwrap(), None);
}

#[tokio::test]
async fn an_object_that_does_not_decode_gets_an_event_that_names_the_field() {
    let world = World::new().await;
    let widget: Widget = world.create("w", json!({"spec": {"size": 256}})).await;
    let mut manager = world.manager();
    manager.controller("small", Watch::<Small>::all()).emits_events().reconcile(async |_, _| done());
    let _operator = world.run(manager);
    let event = eventually("the Event", async || world.all::<Event>().await.pop()).await;
    assert_eq!(event.regarding.unwrap().uid, widget.uid());
    assert_eq!([event.type_, event.reason].map(Option::unwrap), ["Warning", "Undecodable"]);
    assert!(event.note.as_ref().unwrap().contains("spec.size"), "{:?}", event.note);
}
