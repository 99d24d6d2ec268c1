//! Why did this run? Spans, history and the hot-loop warning.

use std::sync::atomic::{AtomicBool, Ordering};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use kubeloop::{Context, Watch};
use serde_json::json;

use crate::{
    harness::{Admin, log, succeed},
    support::{Widget, World},
};

#[tokio::test]
async fn each_run_has_a_span_with_its_object_attempt_and_triggers() {
    let world = World::new().await;
    world.widget("a").await;
    let (mut manager, first) = (world.manager(), AtomicBool::new(true));
    Admin::of(&mut manager);
    manager.controller("w", Watch::<Widget>::all()).reads(Watch::<ConfigMap>::all()).reconcile(
        move |widget, cx: Context| {
            let fails = first.swap(false, Ordering::Relaxed);
            async move {
                cx.get::<ConfigMap>("settings").await?;
                tracing::info!("the user's line");
                anyhow::ensure!(!fails, "not yet");
                succeed(widget, cx).await
            }
        },
    );
    let mut operator = world.run(manager);
    operator.idle().await;
    world.config_map("settings", "1").await;
    operator.idle().await;

    let (log, namespace) = (log(), &world.namespace);
    let lines = log.lines().filter(|line| line.ends_with("the user's line"));
    let spans: Vec<_> = lines.map(|line| line.split(['{', '}']).nth(1).unwrap()).collect();
    let expected = [(1, "start-up"), (2, "retry"), (1, &format!("read configmaps {namespace}/settings"))]
        .map(|(attempt, why)| {
            format!(r#"controller="w" object={namespace}/a attempt={attempt} triggers={why}"#)
        });
    assert_eq!(spans, expected);
}

#[tokio::test]
async fn a_hot_loop_gets_one_warning_that_names_its_trigger_and_keeps_five_runs() {
    let world = World::new().await;
    world.widget("calm").await;
    world.config_map("counter", "0").await;
    let mut manager = world.manager();
    let admin = Admin::of(&mut manager);
    manager.controller("w", Watch::<Widget>::all()).reads(Watch::<ConfigMap>::all()).reconcile(
        |widget, cx: Context| async move {
            if widget.metadata.name.as_deref() == Some("hot") {
                let counter = cx.get::<ConfigMap>("counter").await?.unwrap();
                let value: u32 = counter.data.as_ref().unwrap()["value"].parse()?;
                let next = Patch::Merge(json!({"data": {"value": (value + 1).min(160).to_string()}}));
                // A write that bypasses the context wakes its own object.
                let maps = Api::<ConfigMap>::namespaced(cx.client().clone(), cx.key().namespace().unwrap());
                maps.patch("counter", &PatchParams::default(), &next).await?;
            }
            succeed(widget, cx).await
        },
    );
    let mut operator = world.run(manager);
    world.widget("hot").await;
    operator.idle().await;

    let (log, namespace) = (log(), &world.namespace);
    let warnings: Vec<_> = log.lines().filter(|line| line.contains("hot loop")).collect();
    let [warning] = warnings[..] else { panic!("{warnings:#?}") };
    let trigger = format!("read configmaps {namespace}/counter");
    assert!(warning.contains("WARN") && warning.contains(&trigger), "{warning}");
    assert!(warning.contains(&format!("object={namespace}/hot")), "{warning}");

    let hot = &admin.status("hot").await["controllers"][0]["objects"][0];
    assert!(hot["runCount"].as_u64() > Some(160), "{hot}");
    assert_eq!(hot["runs"].as_array().unwrap().len(), 5);
    assert_eq!(hot["runs"][0]["triggers"], json!([trigger]));
}
