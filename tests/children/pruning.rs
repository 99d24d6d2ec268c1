//! Pruning deletes what a run left out, and nothing else.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    ResourceExt,
    api::{DeleteParams, ObjectMeta},
};
use kubeloop::{Context, Watch, WriteOptions};
use kubeloop_testkit::{Fault, Operator, eventually};
use serde_json::json;

use crate::{
    stage::{Builder, NONE, Stage},
    support::{
        Journal, Widget, World, object,
        objects::{config_map, controlled_by, owner_uids},
        runs::{Run, Runs},
    },
};

fn owns_both(widgets: Builder<'_>) -> Builder<'_> {
    widgets.owns(Watch::<ConfigMap>::all()).owns(Watch::<Secret>::all())
}

/// Wants a config map and a Secret for each number from `size` to 2. `source` names a way to go wrong.
async fn reconcile(widget: Arc<Widget>, cx: Context) -> anyhow::Result<()> {
    if widget.spec.source == "paused" {
        return Ok(());
    }
    cx.prune();
    for name in (widget.spec.size..3).map(|number| number.to_string()) {
        cx.apply_owned(config_map(&name, "")).await?;
        cx.apply_owned(object::<Secret>(json!({"metadata": {"name": name}}))).await?;
    }
    match &*widget.spec.source {
        "fails" => anyhow::bail!("as the test asked"),
        "is refused" => drop(cx.apply_owned(config_map("Not Valid", "")).await?),
        "ignores a refusal" => drop(cx.apply_owned(config_map("Not Valid", "")).await.unwrap_err()),
        _ => {}
    }
    Ok(())
}

async fn start() -> Stage {
    Stage::start(World::new().await, owns_both, reconcile).await
}

async fn children(world: &World) -> [String; 2] {
    [world.names::<ConfigMap>().await.join(" "), world.names::<Secret>().await.join(" ")]
}

#[tokio::test]
async fn what_is_left_out_goes_across_kinds_also_after_a_restart_and_a_skipped_apply_counts_as_wanted() {
    let mut stage = start().await;
    assert_eq!((stage.rerun().await, stage.restart().await), (vec![], vec![]));
    let mut writes = stage.resize(1).await;
    writes.sort();
    assert_eq!(writes, ["DELETE configmaps/0", "DELETE secrets/0"]);

    stage.crash();
    stage.set_size(2).await;
    stage.restart().await;
    assert_eq!(children(&stage.world).await, ["2", "2"]);
    // No run now mentions either kind, as after an upgrade that no longer makes them.
    stage.crash();
    stage.set_size(3).await;
    stage.restart().await;
    assert_eq!(children(&stage.world).await, ["", ""]);
    stage.assert_no_errors();
}

#[tokio::test]
async fn a_run_that_returns_early_fails_or_meets_a_refusal_deletes_nothing() {
    let mut stage = start().await;
    for source in ["paused", "fails", "is refused", "ignores a refusal"] {
        stage.world.merge::<Widget>("w", json!({"spec": {"size": 2, "source": source}})).await;
        stage.settle().await;
        assert_eq!(children(&stage.world).await, ["0 1 2", "0 1 2"], "when it {source}");
    }
    stage.world.merge::<Widget>("w", json!({"spec": {"source": ""}})).await;
    stage.settle().await;
    assert_eq!(children(&stage.world).await, ["2", "2"]);
}

#[tokio::test]
async fn a_child_that_is_kept_or_marked_is_spared_and_one_that_was_created_is_not() {
    let reconcile = async |widget: Arc<Widget>, cx: Context| {
        if widget.spec.size == 0 {
            cx.apply_owned(config_map("kept", "")).await?;
            cx.with(WriteOptions::new().never_prune()).apply_owned(config_map("marked", "")).await?;
            cx.create_owned(config_map("created", "")).await?;
        } else if widget.spec.size == 1 {
            cx.keep::<ConfigMap>("kept")?;
        }
        cx.prune();
        Ok(())
    };
    let mut stage = Stage::start(World::new().await, owns_both, reconcile).await;
    assert_eq!(stage.world.names::<ConfigMap>().await, ["created", "kept", "marked"]);
    stage.resize(1).await;
    stage.restart().await;
    assert_eq!(stage.world.names::<ConfigMap>().await, ["kept", "marked"]);
    stage.resize(2).await;
    assert_eq!(stage.world.names::<ConfigMap>().await, ["marked"]);
    stage.assert_no_errors();
}

#[tokio::test]
async fn look_alikes_and_what_others_made_for_the_same_owner_are_left_alone() {
    let mut stage = start().await;
    let world = &stage.world;
    let ObjectMeta { labels, annotations, owner_references, .. } =
        world.get::<ConfigMap>("0").await.unwrap().metadata;
    let copied = json!({"labels": labels, "annotations": annotations});
    world.create::<ConfigMap>("copied-labels", json!({"metadata": copied})).await;
    world
        .create::<ConfigMap>("copied-reference", json!({"metadata": {"ownerReferences": owner_references}}))
        .await;

    let mut manager = world.manager();
    let mut runs = Runs::of(owns_both(manager.controller("colleague", Watch::all())));
    let _colleague = Operator::start(manager, world.client.clone());
    runs.next().await.apply_owned(config_map("colleagues", "")).await.unwrap();
    drop(runs);

    stage.resize(3).await;
    stage.restart().await;
    assert_eq!(stage.world.names::<ConfigMap>().await, ["colleagues", "copied-labels", "copied-reference"]);
}

/// An owner with the child `a`, in a run that is about to prune it. No later run does anything.
async fn about_to_prune(world: &World) -> (Operator, Run) {
    world.widget("w").await;
    let (operator, mut runs) = world.by_hand(owns_both);
    let first = runs.next().await;
    first.apply_owned(config_map("a", "")).await.unwrap();
    first.get::<ConfigMap>("a").await.unwrap();
    drop(first);
    world.merge::<Widget>("w", json!({"spec": {"size": 1}})).await;
    let run = runs.next().await;
    run.prune();
    (operator, run)
}

async fn until_pruned(operator: &Operator) {
    let ended = || operator.monitor().report()["controllers"][0]["runs"].as_u64() >= Some(2);
    eventually("the run to end", async || ended()).await;
}

#[tokio::test]
async fn a_run_whose_owner_has_since_changed_gone_or_been_replaced_deletes_nothing() {
    for fate in ["unchanged", "edited", "deleting", "gone", "replaced"] {
        let world = World::new().await;
        let (operator, run) = about_to_prune(&world).await;
        let _held = world.hold_watch("widgets");
        match fate {
            "edited" => drop(world.merge::<Widget>("w", json!({"spec": {"size": 0}})).await),
            "deleting" => drop(world.api::<Widget>().delete("w", &DeleteParams::orphan()).await.unwrap()),
            "gone" | "replaced" => world.delete::<Widget>("w").await,
            _ => {}
        }
        if fate == "replaced" {
            world.create::<Widget>("w", json!({"spec": {"size": 1}})).await;
        }
        drop(run);
        until_pruned(&operator).await;
        assert_eq!(world.get::<ConfigMap>("a").await.is_some(), fate != "unchanged", "{fate}");
    }
}

#[tokio::test]
async fn a_child_that_is_replaced_released_or_taken_just_before_its_delete_stays() {
    for fate in ["replaced", "released", "taken"] {
        let world = World::new().await;
        let (operator, run) = about_to_prune(&world).await;
        let delete = world.proxy.inject(|request| request.method() == "DELETE", Fault::HoldRequest);
        drop(run);
        eventually("the delete", async || delete.hits() > 0).await;
        let theirs: ConfigMap = match fate {
            "replaced" => {
                world.delete::<ConfigMap>("a").await;
                world.config_map("a", "successor").await
            }
            "released" => world.merge("a", json!({"metadata": {"ownerReferences": null}})).await,
            _ => world.merge("a", controlled_by(&world.config_map("landlord", "").await)).await,
        };
        drop(delete);
        until_pruned(&operator).await;
        assert_eq!(world.get("a").await, Some(theirs), "{fate}");
    }
}

#[tokio::test]
async fn a_successor_does_not_prune_its_predecessors_children() {
    let mut stage = start().await;
    let predecessor = stage.world.get::<Widget>("w").await.unwrap();
    stage.crash();
    stage.world.delete::<Widget>("w").await;
    stage.world.create::<Widget>("w", json!({"spec": {"size": 3}})).await;
    assert_eq!(stage.restart().await, NONE);
    assert_eq!(owner_uids(&stage.world.get::<ConfigMap>("0").await.unwrap()), [predecessor.uid().unwrap()]);
}

#[tokio::test]
async fn a_child_that_only_a_reads_watch_shows_is_named_with_the_fix() {
    let (world, (warnings, _logging)) = (World::new().await, Journal::of_warnings());
    world.widget("w").await;
    let (_operator, mut runs) = world.by_hand(|widgets| {
        widgets.owns(Watch::<ConfigMap>::all().labels("app=web")).reads(Watch::<ConfigMap>::all())
    });
    runs.next().await.apply_owned(config_map("unlabelled", "")).await.unwrap();
    let is_named = |line: &String| line.contains("unlabelled is never pruned") && line.contains("app=web");
    assert!(warnings.entries().iter().any(is_named), "{:?}", warnings.entries());
}
