use std::{future::ready, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::{Api, ResourceExt, api::PostParams};
use kubeloop::{Action, Context, Key, Manager, Watch, predicate};
use kubeloop_testkit::{Fault, Request, eventually};
use serde_json::json;
use tokio::sync::Semaphore;

use crate::{fixtures::*, support::*};

#[tokio::test]
async fn a_deleted_child_runs_only_its_owner_and_returns_live_or_after_a_gap() {
    let world = World::new().await;
    let (ran, mut manager) = (Journal::default(), world.manager());
    let children = Watch::<ConfigMap>::all().when(predicate::from_fn(|_, _| false));
    manager.controller("owner", Watch::<Widget>::all()).owns(children).reconcile(with(
        &ran,
        async |widget: Arc<Widget>, cx: Context, ran: Journal| {
            ran.note(widget.name_any());
            cx.apply_owned(config_map(cx.key().name(), "")).await?;
            done()
        },
    ));
    world.widget("a").await;
    world.widget("b").await;
    let mut operator = world.run(manager);
    operator.idle().await;
    assert_eq!(ran.take(), ["a", "b"]);

    for in_gap in [false, true] {
        let gap = in_gap.then(|| world.proxy.gap());
        world.delete::<ConfigMap>("a").await;
        if let Some(gap) = gap {
            gap.expire().await;
        }
        operator.idle().await;
        assert_eq!(ran.take(), ["a"]);
        assert!(world.get::<ConfigMap>("a").await.is_some());
    }
}

#[tokio::test]
async fn old_and_new_owners_are_found_as_the_garbage_collector_finds_them() {
    let world = World::new().await;
    let (a, b) = (world.widget("a").await, world.widget("b").await);
    world.create::<ConfigMap>("child", owned_by(&a)).await;
    let (ran, mut manager) = (Journal::default(), world.manager());
    manager
        .controller("owner", Watch::<Widget>::all())
        .owns(Watch::<ConfigMap>::all())
        .reconcile(noting(&ran));
    let mut operator = world.run(manager);
    operator.idle().await;
    ran.take();

    world.merge::<ConfigMap>("child", owned_by(&b)).await;
    operator.idle().await;
    assert_eq!(ran.take(), ["a", "b"]);

    for (n, (field, value, wakes)) in [
        ("apiVersion", "test.example.com/v9", 1),
        ("apiVersion", "other.example.com/v1", 0),
        ("kind", "Other", 0),
        ("kind", "widget", 1),
        ("uid", "earlier", 0),
    ]
    .into_iter()
    .enumerate()
    {
        let mut child = owned_by(&a);
        child["metadata"]["ownerReferences"][0][field] = value.into();
        world.create::<ConfigMap>(&format!("child-{n}"), child).await;
        operator.idle().await;
        assert_eq!(ran.take().len(), wakes, "{field}: {value}");
    }
}

#[tokio::test]
async fn a_mapper_sees_old_and_new_and_its_panic_runs_everything() {
    let world = World::new().await;
    for name in ["a", "b", "c"] {
        world.widget(name).await;
    }
    world.config_map("pointer", "a").await;
    let (ran, mut manager) = (Journal::default(), world.manager());
    let mapper = |object: &ConfigMap| {
        assert_ne!(value(object), "boom");
        [value(object).to_owned(), "nobody".into()]
    };
    manager
        .controller("mapped", Watch::<Widget>::all())
        .watches(Watch::<ConfigMap>::all(), mapper)
        .reconcile(noting(&ran));
    let mut operator = world.run(manager);
    operator.idle().await;
    ran.take();
    for (target, woken) in [("b", &["a", "b"][..]), ("boom", &["a", "b", "c"])] {
        set_value(&world, "pointer", target).await;
        operator.idle().await;
        assert_eq!(ran.take(), woken);
    }
}

#[tokio::test]
async fn any_number_of_triggers_during_a_run_give_one_more_and_never_two_at_once() {
    let world = World::new().await;
    world.widget("a").await;
    let (ran, gate, mut manager) = (Journal::default(), Arc::new(Semaphore::new(0)), world.manager());
    let (outside, keys) = futures::channel::mpsc::unbounded::<Key>();
    let cache = manager.caches().share(Watch::<Widget>::all());
    manager.controller("gated", Watch::<Widget>::all()).triggers(keys).reconcile(with(
        &(ran.clone(), gate.clone()),
        async |widget: Arc<Widget>, _, (ran, gate): (Journal, Arc<Semaphore>)| {
            ran.note(format!("start {}", widget.spec.size));
            drop(gate.acquire().await);
            ran.note("end");
            done()
        },
    ));
    let mut operator = world.run(manager);
    eventually("the first run", || ready(ran.count("start 0") == 1)).await;
    for size in 1..=10 {
        outside.unbounded_send((&world.namespace, "a").into()).unwrap();
        caught_up(&cache, &set_size(&world, "a", size).await).await;
    }
    gate.add_permits(10);
    operator.idle().await;
    assert_eq!(ran.entries(), ["start 0", "end", "start 10", "end"]);

    outside.unbounded_send((&world.namespace, "a").into()).unwrap();
    drop(outside);
    eventually("the outside trigger", || ready(ran.count("start 10") == 2)).await;
}

#[tokio::test]
async fn no_run_starts_before_a_late_secondary_list() {
    let world = World::new().await;
    world.widget("a").await;
    world.config_map("exists", "").await;
    let late = world.proxy.inject(|request: &Request| request.path().ends_with("/configmaps"), Fault::Hold);
    let (ran, mut manager) = (Journal::default(), world.manager());
    let unhindered = Journal::default();
    manager.controller("free", Watch::<Widget>::all()).reconcile(noting(&unhindered));
    manager.controller("late", Watch::<Widget>::all()).reads(Watch::<ConfigMap>::all()).reconcile(with(
        &ran,
        async |_: Arc<Widget>, cx: Context, ran: Journal| {
            ran.note("started");
            ran.note(cx.get::<ConfigMap>("exists").await?.is_some().to_string());
            done()
        },
    ));
    let mut operator = world.run(manager);
    set_size(&world, "a", 1).await;
    world.widget("b").await;
    eventually("the other controller to run", || ready(unhindered.count("b") == 1)).await;
    assert!(ran.entries().is_empty());
    drop(late);
    operator.idle().await;
    assert_eq!(ran.take(), ["started", "started", "true", "true"]);
}

#[tokio::test]
async fn a_cluster_scoped_owner_has_one_run_at_a_time_for_children_in_three_namespaces() {
    let world = World::new().await;
    let owner = Api::<Namespace>::all(world.client.clone()).get(&world.namespace).await.unwrap();
    let homes = [world.namespace.clone(), new_namespace(world.plane).await, new_namespace(world.plane).await];
    let (ran, gate, mut manager) =
        (Journal::default(), Arc::new(Semaphore::new(0)), Manager::namespaced(homes.clone()));
    let children = manager.caches().share(Watch::<ConfigMap>::all());
    let primary = Watch::<Namespace>::all().fields(format!("metadata.name={}", world.namespace));
    manager.controller("wide", primary).owns(Watch::<ConfigMap>::all()).reconcile(with(
        &(ran.clone(), gate.clone()),
        async |_: Arc<Namespace>, _, (ran, gate): (Journal, Arc<Semaphore>)| {
            ran.note("start");
            drop(gate.acquire().await);
            ran.note("end");
            anyhow::Ok(Action::requeue(Duration::from_hours(1)))
        },
    ));
    let mut operator = world.run(manager);
    eventually("the first run", || ready(ran.count("start") == 1)).await;
    for home in &homes {
        let mut child: ConfigMap = serde_json::from_value(owned_by(&owner)).unwrap();
        child.metadata.name = Some("child".into());
        caught_up(
            &children,
            &Api::namespaced(world.client.clone(), home)
                .create(&PostParams::default(), &child)
                .await
                .unwrap(),
        )
        .await;
    }
    gate.add_permits(10);
    operator.idle().await;
    assert_eq!(ran.entries(), ["start", "end", "start", "end"]);
    let report = operator.monitor().report();
    assert_eq!(report["controllers"][0]["objects"].as_array().unwrap().len(), 1);
    assert_eq!(report["controllers"][0]["objects"][0]["key"], json!(world.namespace));
}
