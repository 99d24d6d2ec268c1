//! A Job with a TTL expires, and does not run again for that.

use std::sync::Arc;

use k8s_openapi::api::batch::v1::Job;
use kube::{ResourceExt, api::DeleteParams};
use kubeloop::{Context, Watch, WriteOptions};
use kubeloop_testkit::{Fault, Request, eventually};
use serde_json::{Map, json};

use crate::{
    stage::{Builder, Stage},
    support::{Widget, World, objects::job},
};

fn expiring(name: &str) -> Job {
    let mut job = job(name, "migrate:1");
    job.spec.as_mut().unwrap().ttl_seconds_after_finished = Some(3600);
    job
}

fn owning_jobs(widgets: Builder<'_>) -> Builder<'_> {
    widgets.owns(Watch::<Job>::all())
}

async fn complete(stage: &Stage, name: &str) {
    let time = "2020-01-01T00:00:00Z";
    let conditions = ["SuccessCriteriaMet", "Complete"]
        .map(|it| json!({"type": it, "status": "True", "lastTransitionTime": time}));
    let status = json!({"startTime": time, "completionTime": time, "succeeded": 1, "conditions": conditions});
    stage.set_status::<Job>(name, status).await;
}

async fn ttl(stage: &Stage, name: &str) -> Option<i32> {
    stage.world.get::<Job>(name).await.unwrap().spec.unwrap().ttl_seconds_after_finished
}

/// Gives the TTL that the Job has once the operator has seen it finish.
async fn finish(stage: &mut Stage, name: &str) -> Option<i32> {
    complete(stage, name).await;
    stage.settle().await;
    ttl(stage, name).await
}

async fn expire(stage: &Stage, name: &str) {
    stage.world.api::<Job>().delete(name, &DeleteParams::background()).await.unwrap();
}

#[tokio::test]
async fn one_that_no_run_names_again_gets_its_ttl() {
    let reconcile = async |widget: Arc<Widget>, cx: Context| {
        if widget.spec.size == 0 {
            cx.apply_owned(expiring("once")).await?;
        }
        Ok(())
    };
    let mut stage = Stage::start(World::new().await, owning_jobs, reconcile).await;
    stage.resize(1).await;
    assert_eq!(finish(&mut stage, "once").await, Some(3600));
    assert_eq!(stage.rerun().await.len(), 0);

    expire(&stage, "once").await;
    assert_eq!(stage.resize(0).await.len(), 0);
    stage.assert_no_errors();
}

#[tokio::test]
async fn it_gets_its_ttl_also_from_a_run_that_fails_for_good() {
    let reconcile = async |widget: Arc<Widget>, cx: Context| {
        anyhow::ensure!(widget.spec.size == 0, "the size is wrong");
        cx.apply_owned(expiring("once")).await?;
        Ok(())
    };
    let mut stage = Stage::start(World::new().await, owning_jobs, reconcile).await;
    stage.resize(1).await;
    assert_eq!(finish(&mut stage, "once").await, Some(3600));
}

#[tokio::test]
async fn it_gets_none_while_its_owner_is_paused_even_from_a_run_that_fails() {
    let reconcile = async |_, cx: Context| Ok(cx.apply_owned(expiring("once")).await.map(drop)?);
    let mut stage = Stage::start(World::new().await, owning_jobs, reconcile).await;
    let is_report = |request: &Request| request.path().ends_with("widgets/w/status");
    let broken = stage.world.proxy.inject(is_report, Fault::status(500, "InternalError", "no"));
    stage
        .world
        .merge::<Widget>("w", json!({"metadata": {"annotations": {"kubeloop.dev/paused": "true"}}}))
        .await;
    eventually("a failed run", async || broken.hits() > 0).await;
    complete(&stage, "once").await;
    let before = broken.hits();
    eventually("another, from start to end", async || broken.hits() > before + 2).await;
    drop(broken);
    stage.settle().await;
    assert_eq!(ttl(&stage, "once").await, None);
}

#[tokio::test]
async fn it_gets_none_if_it_is_orphaned_while_its_ttl_is_on_its_way() {
    let reconcile = async |widget: Arc<Widget>, cx: Context| {
        if widget.spec.size == 0 {
            cx.apply_owned(expiring("once")).await?;
        }
        Ok(())
    };
    let mut stage = Stage::start(World::new().await, owning_jobs, reconcile).await;
    stage.resize(1).await;
    let is_ttl = |request: &Request| request.method() == "PATCH" && request.path().ends_with("jobs/once");
    let on_its_way = stage.world.proxy.inject(is_ttl, Fault::HoldRequest);
    complete(&stage, "once").await;
    eventually("the TTL", async || on_its_way.hits() > 0).await;
    stage.world.merge::<Job>("once", json!({"metadata": {"ownerReferences": null}})).await;
    drop(on_its_way);
    stage.settle().await;
    assert_eq!(ttl(&stage, "once").await, None);
}

#[tokio::test]
async fn it_gets_the_ttl_that_was_stored_and_not_that_of_a_dry_run() {
    let reconcile = async |widget: Arc<Widget>, cx: Context| {
        let mut job = expiring("once");
        if widget.spec.size == 0 {
            cx.apply_owned(job).await?;
        } else {
            job.spec.as_mut().unwrap().ttl_seconds_after_finished = Some(0);
            cx.with(WriteOptions::new().dry_run()).apply_owned(job).await?;
        }
        Ok(())
    };
    let mut stage = Stage::start(World::new().await, owning_jobs, reconcile).await;
    stage.resize(1).await;
    assert_eq!(finish(&mut stage, "once").await, Some(3600));
    stage.assert_no_errors();
}

#[tokio::test]
async fn a_full_owner_makes_room_only_with_the_note_of_a_job_that_is_not_declared() {
    let reconcile = async |_, cx: Context| {
        for name in ["first", "second", "third"] {
            cx.apply_owned(expiring(name)).await?;
        }
        Ok(())
    };
    let mut stage = Stage::start(World::new().await, owning_jobs, reconcile).await;
    assert_eq!(finish(&mut stage, "first").await, Some(3600));
    expire(&stage, "first").await;
    let note = |number| {
        let controller = if number == 0 { "widgets" } else { "a-colleague" };
        (
            format!("kubeloop.dev/finished-{number}"),
            json!(format!("2099-01-01T00:00:00Z Complete 0 {controller}")),
        )
    };
    let notes: Map<_, _> = (0..999).map(note).collect();
    stage.world.merge::<Widget>("w", json!({"metadata": {"annotations": notes}})).await;
    stage.settle().await;

    assert_eq!((finish(&mut stage, "second").await, finish(&mut stage, "third").await), (Some(3600), None));
    let owner = stage.world.get::<Widget>("w").await.unwrap();
    assert!(
        owner.annotations().len() == 1000 && !owner.annotations().contains_key("kubeloop.dev/finished-0")
    );
    assert_eq!(stage.world.names::<Job>().await, ["second", "third"]);
}
