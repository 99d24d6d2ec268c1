//! Outside edits that race with the operator's own writes. None may be lost.

use std::{future::ready, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Resource,
    api::{Patch, PatchParams},
};
use kubeloop::{Context, Watch};
use kubeloop_testkit::{Fault, Request, eventually};
use serde_json::json;
use tokio::sync::Semaphore;

use crate::{
    fixtures::*,
    support::*,
    writes::{FINE, script},
};

fn is_write(request: &Request) -> bool {
    request.method() == "PATCH"
}

async fn edit(api: &Api<ConfigMap>) -> anyhow::Result<ConfigMap> {
    Ok(api
        .patch("child", &PatchParams::default(), &Patch::Merge(json!({"data": {"foreign": "edit"}})))
        .await?)
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edit_just_before_a_write_that_changes_nothing_is_reconciled() {
    let world = World::new().await;
    let (api, gate) = (world.api::<ConfigMap>(), Arc::new(Semaphore::new(0)));
    let go = gate.clone();
    let (mut operator, ran) = script(
        &world,
        with(&(api, go), async |_, cx: Context, (api, go): (Api<ConfigMap>, Arc<Semaphore>)| {
            drop(go.acquire().await);
            cx.apply_owned(config_map("child", 1)).await?;
            let foreign = edit(&api).await?;
            assert_eq!(
                cx.apply_owned(config_map("child", 1)).await?.metadata.resource_version,
                foreign.metadata.resource_version
            );
            Ok(())
        }),
    )
    .await;
    eventually("the run", || ready(ran.count("run") == 1)).await;
    let held = world.proxy.inject(Request::is_watch, Fault::Hold);
    gate.add_permits(1);
    eventually("the writes", || ready(ran.entries().len() == 2)).await;
    drop(held);
    operator.idle().await;
    assert_eq!(ran.entries(), ["run", FINE, "run"]);
}

/// The write meets no conflict, and its reply has the version of the other's create.
#[tokio::test(flavor = "multi_thread")]
async fn a_create_just_before_a_write_that_changes_nothing_is_reconciled() {
    let (world, gate) = (World::new().await, Arc::new(Semaphore::new(0)));
    let (mut operator, ran) = script(
        &world,
        with(&gate, async |_, cx: Context, gate: Arc<Semaphore>| {
            drop(gate.acquire().await);
            cx.patch::<ConfigMap>("child", &Patch::Merge(json!({"data": {"value": "1"}}))).await?;
            Ok(())
        }),
    )
    .await;
    eventually("the run", || ready(ran.count("run") == 1)).await;
    let held = world.proxy.inject(Request::is_watch, Fault::Hold);
    let owner = world.get::<Widget>("w").await.unwrap().controller_owner_ref(&());
    let child = json!({"metadata": {"ownerReferences": [owner]}, "data": {"value": "1"}});
    let created = world.create::<ConfigMap>("child", child).await;
    gate.add_permits(1);
    eventually("the write", || ready(ran.entries().len() == 2)).await;
    assert_eq!(world.get::<ConfigMap>("child").await, Some(created));
    drop(held);
    operator.idle().await;
    assert_eq!(ran.entries(), ["run", FINE, "run"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_event_that_comes_before_its_reply_is_skipped_and_a_foreign_one_after_it_is_not() {
    for foreign in [false, true] {
        let world = World::new().await;
        let held = world.proxy.inject(is_write, Fault::Hold);
        let (mut operator, ran) = script(&world, async |_, cx| {
            cx.apply_owned(config_map("child", 1)).await?;
            Ok(())
        })
        .await;
        let cached = || operator.monitor().report()["caches"][1]["objects"] == 1;
        eventually("the event", || ready(cached())).await;
        if foreign {
            edit(&world.api()).await.unwrap();
        }
        drop(held);
        operator.idle().await;
        assert_eq!(ran.entries(), ["run", FINE, "run"][..2 + usize::from(foreign)]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_event_that_waited_for_a_reply_in_vain_wakes_its_object() {
    let world = World::new().await;
    let _held = world.proxy.inject(is_write, Fault::Hold);
    let (mut operator, ran) = script(&world, async |_, cx| {
        cx.apply_owned(config_map("child", 1)).await.unwrap_err();
        Ok(())
    })
    .await;
    eventually("the event", || ready(operator.monitor().report()["caches"][1]["objects"] == 1)).await;
    world.proxy.cut();
    operator.idle().await;
    assert_eq!(ran.entries(), ["run", FINE, "run"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reply_that_never_arrives_proves_nothing() {
    let world = World::new().await;
    let _lost = world.proxy.inject(is_write, Fault::LoseReply);
    let (mut operator, ran) = script(&world, async |widget, cx| {
        assert_eq!(
            cx.apply_status(&*widget, json!({"runs": 1})).await.unwrap_err().kind(),
            kubeloop::ErrorKind::Unreachable
        );
        Ok(())
    })
    .await;
    operator.idle().await;
    assert_eq!(ran.entries(), ["run", FINE, "run"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_relist_that_merges_an_own_write_with_another_wakes_the_writer() {
    for (before, after, expected) in [(false, false, 1), (true, false, 2), (false, true, 2)] {
        let (world, gate) = (World::new().await, Arc::new(Semaphore::new(0)));
        let (mut operator, ran) = script(
            &world,
            with(&gate, async |widget: Arc<Widget>, cx: Context, gate: Arc<Semaphore>| {
                drop(gate.acquire().await);
                cx.apply_status(&*widget, json!({"runs": 1})).await?;
                Ok(())
            }),
        )
        .await;
        eventually("the run", || ready(ran.count("run") == 1 && is_watching(&operator))).await;
        let gap = world.proxy.gap();
        if before {
            set_size(&world, "w", 1).await;
        }
        gate.add_permits(1);
        eventually("the write", || ready(ran.count(FINE) == 1)).await;
        if after {
            set_size(&world, "w", 1).await;
        }
        gap.expire().await;
        operator.idle().await;
        assert_eq!(ran.count("run"), expected, "edited before: {before}, after: {after}");
    }
}

/// Each edit is the last until it has been reconciled, so no later trigger can make up for a lost one.
#[tokio::test(flavor = "multi_thread")]
async fn a_thousand_racing_edits_of_spec_and_child_are_all_reconciled() {
    const WIDGETS: i64 = 8;
    const ROUNDS: i64 = 64;
    let world = World::new().await;
    let mut manager = world.manager();
    manager.controller("racer", Watch::<Widget>::all()).owns(Watch::<ConfigMap>::all()).reconcile(
        async |widget: Arc<Widget>, cx: Context| {
            cx.apply_owned(config_map(cx.key().name(), widget.spec.size)).await?;
            cx.apply_status(&*widget, json!({"size": widget.spec.size, "runs": runs(&widget) + 1})).await?;
            cx.apply_status(&*widget, json!({"size": widget.spec.size, "runs": runs(&widget) + 1})).await?;
            done()
        },
    );
    let _operator = world.run(manager);
    let race = async |n: i64| {
        let (name, mut rng) = (format!("w{n}"), fastrand::Rng::with_seed(n.unsigned_abs()));
        let settled = async |size: i64| {
            let right = async || {
                let (widget, child) =
                    (world.get::<Widget>(&name).await?, world.get::<ConfigMap>(&name).await?);
                (widget.status?.size == size && value(&child) == size.to_string()).then_some(())
            };
            eventually(&format!("size {size} of {name}"), right).await;
        };
        world.widget(&name).await;
        settled(0).await;
        for round in 1..=ROUNDS {
            // The first edit starts a run, and the second lands somewhere among that run's writes.
            let mut size = round * 2;
            set_size(&world, &name, size).await;
            tokio::time::sleep(Duration::from_millis(rng.u64(..60))).await;
            if rng.bool() {
                size += 1;
                set_size(&world, &name, size).await;
            } else {
                set_value(&world, &name, "tampered").await;
            }
            settled(size).await;
        }
    };
    futures::future::join_all((0..WIDGETS).map(race)).await;
    let conflicts = world.proxy.requests().iter().filter(|request| request.status() == Some(409)).count();
    assert!(conflicts > 0, "no edit raced with a write");
}
