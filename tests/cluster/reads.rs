use std::{future::ready, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{ResourceExt, api::Patch};
use kubeloop::{Action, Context, ErrorKind, Query, Retry, Watch};
use kubeloop_testkit::{Fault, Request, eventually};
use serde_json::json;
use tokio::sync::Semaphore;

use crate::{
    fixtures::*,
    support::*,
    writes::{FINE, script},
};

fn by_value() -> Watch<ConfigMap> {
    Watch::all().index("value", |object| [value(object).to_owned()])
}

#[tokio::test]
async fn with_late_watches_a_generated_child_is_made_once() {
    let world = World::new().await;
    let (ran, mut manager) = (Journal::default(), world.manager());
    manager.controller("spawner", Watch::<Widget>::all()).reads(Watch::<ConfigMap>::all()).reconcile(with(
        &ran,
        async |_: Arc<Widget>, cx: Context, ran: Journal| {
            let children = cx.list::<ConfigMap>(Query::all().labels("role=child")).await?.len();
            ran.note(children.to_string());
            if children > 0 {
                return done();
            }
            cx.create::<ConfigMap>(&serde_json::from_value(
                json!({"metadata": {"generateName": "c-", "labels": {"role": "child"}}}),
            )?)
            .await?;
            Ok(Action::requeue(Duration::ZERO))
        },
    ));
    let mut operator = world.run(manager);
    operator.idle().await;
    let _late = world.proxy.inject(Request::is_watch, Fault::Delay(Duration::from_secs(2)));
    world.widget("w").await;
    operator.idle().await;
    assert_eq!(ran.entries(), ["0", "1"]);
}

#[tokio::test]
async fn with_late_watches_and_fast_triggers_no_run_sees_an_older_status() {
    let world = World::new().await;
    world.widget("w").await;
    let _late = world.proxy.inject(Request::is_watch, Fault::Delay(Duration::from_millis(50)));
    let (seen, mut manager, key) =
        (Journal::default(), world.manager(), kubeloop::Key::from((&world.namespace, "w")));
    let ticks = futures::stream::unfold(key, async |key| {
        tokio::time::sleep(Duration::from_millis(1)).await;
        Some((key.clone(), key))
    });
    manager.controller("counter", Watch::<Widget>::all()).triggers(ticks).reconcile(with(
        &seen,
        async |widget: Arc<Widget>, cx: Context, seen: Journal| {
            seen.note(runs(&widget).to_string());
            cx.apply_status(&*widget, json!({"runs": runs(&widget) + 1})).await?;
            done()
        },
    ));
    let _operator = world.run(manager);
    eventually("30 runs", || ready(seen.entries().len() >= 30)).await;
    assert_eq!(seen.entries()[..30], (0..30).map(|n| n.to_string()).collect::<Vec<_>>());
}

#[tokio::test]
async fn get_list_and_index_follow_own_creates_updates_and_deletes() {
    let world = World::new().await;
    world.config_map("old", "x").await;
    let _late = world.proxy.inject(Request::is_watch, Fault::Delay(Duration::from_millis(200)));
    let (ran, mut manager) = (Journal::default(), world.manager());
    let look = async |cx: &Context, name: &str| {
        let got = cx.get::<ConfigMap>(name).await?.map(|object| value(&object).to_owned());
        anyhow::Ok(format!("{got:?}"))
    };
    manager.controller("reader", Watch::<Widget>::all()).reads(by_value()).reconcile(with(
        &ran,
        move |_: Arc<Widget>, cx: Context, ran: Journal| async move {
            if !ran.entries().is_empty() {
                return done();
            }
            let indexed = async |key| {
                cx.list::<ConfigMap>(Query::all().index("value", key))
                    .await
                    .map(|found| found.len().to_string())
            };
            cx.create(&config_map("new", "x")).await?;
            ran.note(indexed("x").await?);
            cx.apply(&config_map("new", "y")).await?;
            ran.note(look(&cx, "new").await?);
            cx.delete::<ConfigMap>("old").await?;
            ran.note(indexed("x").await?);
            cx.create(&config_map("brief", "z")).await?;
            cx.delete::<ConfigMap>("brief").await?;
            ran.note(look(&cx, "brief").await?);
            cx.patch::<ConfigMap>(
                "new",
                &Patch::Merge(json!({"metadata": {"finalizers": ["example.com/x"]}})),
            )
            .await?;
            cx.delete::<ConfigMap>("new").await?;
            ran.note(
                cx.get::<ConfigMap>("new")
                    .await?
                    .is_some_and(|object| object.metadata.deletion_timestamp.is_some())
                    .to_string(),
            );
            cx.patch::<ConfigMap>("new", &Patch::Merge(json!({"metadata": {"finalizers": null}}))).await?;
            ran.note(cx.list::<ConfigMap>(Query::all()).await?.len().to_string());
            done()
        },
    ));
    world.widget("w").await;
    world.run(manager).idle().await;
    assert_eq!(ran.entries(), ["2", r#"Some("y")"#, "0", "None", "true", "0"]);
}

#[tokio::test]
async fn past_its_bound_a_read_fails_unless_the_cache_can_never_see_the_write() {
    let world = World::new().await;
    let (ran, mut manager) = (Journal::default(), world.manager());
    let views = [
        Watch::<ConfigMap>::all(),
        Watch::all().labels("chosen"),
        Watch::all().fields("metadata.name=other"),
    ];
    let controller =
        manager.controller("bounded", Watch::<Widget>::all()).read_timeout(Duration::from_secs(3));
    let controller = views.iter().fold(controller, |controller, view| controller.reads(view.clone()));
    controller.reconcile(with(
        &(ran.clone(), views),
        async |_: Arc<Widget>, cx: Context, (ran, views): (Journal, [Watch<ConfigMap>; 3])| {
            cx.apply(&config_map("written", 1)).await?;
            ran.note(format!("{:?}", cx.get::<ConfigMap>("written").await.map_err(|error| error.kind())));
            for view in views {
                ran.note(format!(
                    "{:?}",
                    cx.using(view).list::<ConfigMap>(Query::all()).await.map_err(|error| error.kind())
                ));
            }
            ran.note(value(&cx.fetch::<ConfigMap>("written").await?.unwrap()));
            done()
        },
    ));
    let mut operator = world.run(manager);
    operator.idle().await;
    let _held = world
        .proxy
        .inject(|request| request.is_watch() && request.path().ends_with("/configmaps"), Fault::Hold);
    world.widget("w").await;
    eventually("the reads", || ready(ran.entries().len() == 5)).await;
    assert_eq!(ran.entries(), ["Err(Usage)", "Err(Stale)", "Ok([])", "Ok([])", "1"]);
}

#[tokio::test]
async fn what_a_run_read_is_what_wakes_it() {
    let world = World::new().await;
    let (ran, mut manager) = (Journal::default(), world.manager());
    manager.controller("tracker", Watch::<Widget>::all()).reads(by_value()).reconcile(with(
        &ran,
        async |widget: Arc<Widget>, cx: Context, ran: Journal| {
            ran.note(widget.name_any());
            match &*widget.name_any() {
                "by-name" => drop(cx.get::<ConfigMap>(&widget.spec.source).await?),
                "by-label" => drop(cx.list::<ConfigMap>(Query::all().labels("app=web")).await?),
                _ => drop(cx.list::<ConfigMap>(Query::all().index("value", "wanted")).await?),
            }
            done()
        },
    ));
    for name in ["by-name", "by-label", "by-index"] {
        world.create::<Widget>(name, json!({"spec": {"source": "a"}})).await;
    }
    let mut operator = world.run(manager);
    let mut woken = async || {
        operator.idle().await;
        ran.take().join(" ")
    };
    woken().await;
    world.config_map("b", "").await;
    assert_eq!(woken().await, "");
    world.config_map("a", "").await;
    assert_eq!(woken().await, "by-name");
    for app in ["web", "db"] {
        world.merge::<ConfigMap>("b", json!({"metadata": {"labels": {"app": app}}})).await;
        assert_eq!(woken().await, "by-label");
    }
    for key in ["wanted", "other"] {
        set_value(&world, "b", key).await;
        assert_eq!(woken().await, "by-index");
    }
    world.merge::<Widget>("by-name", json!({"spec": {"source": "b"}})).await;
    assert_eq!(woken().await, "by-name");
    set_value(&world, "a", "no longer read").await;
    assert_eq!(woken().await, "");
    world.delete::<ConfigMap>("b").await;
    assert_eq!(woken().await, "by-name");
}

#[tokio::test]
async fn a_change_during_the_run_that_read_it_is_not_missed_and_a_failed_run_keeps_its_reads() {
    let world = World::new().await;
    world.config_map("a", "1").await;
    let (ran, gate, mut manager) = (Journal::default(), Arc::new(Semaphore::new(0)), world.manager());
    let cache = manager.caches().share(Watch::<ConfigMap>::all());
    manager.controller("tracker", Watch::<Widget>::all()).reads(Watch::<ConfigMap>::all()).reconcile(with(
        &(ran.clone(), gate.clone()),
        async |widget: Arc<Widget>, cx: Context, (ran, gate): (Journal, Arc<Semaphore>)| {
            if widget.spec.size == 1 {
                ran.note("failed");
                return Err(Retry::never("before any read").into());
            }
            ran.note(value(&cx.get::<ConfigMap>("a").await?.unwrap()));
            drop(gate.acquire().await);
            cx.get::<ConfigMap>("a").await?;
            done()
        },
    ));
    world.widget("w").await;
    let mut operator = world.run(manager);
    eventually("the read", || ready(ran.count("1") == 1)).await;
    caught_up(&cache, &set_value(&world, "a", 2).await).await;
    gate.add_permits(1);
    operator.idle().await;
    set_size(&world, "w", 1).await;
    operator.idle().await;
    set_value(&world, "a", 3).await;
    operator.idle().await;
    assert_eq!(ran.entries(), ["1", "2", "failed", "failed"]);
}

#[tokio::test]
async fn reading_an_undeclared_kind_says_what_to_add_and_starts_no_watch() {
    let world = World::new().await;
    let (mut operator, ran) = script(&world, async |_, cx| {
        let error = cx.get::<Secret>("any").await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Usage
                && error.to_string().contains("add `.reads(Watch::<Secret>::all())`"),
            "{error}"
        );
        Ok(())
    })
    .await;
    operator.idle().await;
    assert_eq!(ran.entries(), ["run", FINE]);
    assert!(world.proxy.requests().iter().all(|request| !request.path().contains("secrets")));
}
