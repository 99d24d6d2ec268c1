//! An event wakes those that it concerns, and nobody else.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{Resource, ResourceExt};
use kubeloop::{Action, Context, Manager, Namespaces, Query, Retry, Watch};
use kubeloop_testkit::Operator;
use serde_json::json;
use tokio::time::sleep;

use crate::{
    mock::{NAMESPACE, Server},
    support::{
        Journal, Widget,
        runs::{HOUR, done, with},
    },
};

/// Virtual time passes only when nothing is left to do, so whatever was going to run has run after this.
const SETTLE: Duration = Duration::from_secs(5);

/// Widgets that read Pods in each way, in their own namespace. The one called `curious` reads in `other`.
async fn readers(server: &Server, namespaces: &Namespaces) -> (Operator, Journal) {
    server.fill::<Widget>(NAMESPACE, 100);
    server.put::<Widget>(NAMESPACE, "curious", json!({"spec": {}}));
    let (ran, mut manager) = (Journal::default(), Manager::namespaced(namespaces));
    manager.controller("readers", Watch::<Widget>::all()).owns(Watch::<Pod>::all()).reconcile(with(
        &ran,
        async |widget: Arc<Widget>, cx: Context, ran: Journal| {
            ran.note(widget.name_any());
            if widget.name_any() == "curious" {
                cx.list::<Pod>(Query::all()).await?;
            }
            cx.get::<Pod>("cached").await?;
            cx.fetch::<Pod>("fresh").await?;
            cx.list::<Pod>(Query::all().namespace(NAMESPACE).labels("app=web")).await?;
            done()
        },
    ));
    let operator = server.run(manager);
    sleep(SETTLE).await;
    assert_eq!(ran.take().len(), 101);
    (operator, ran)
}

#[tokio::test(start_paused = true)]
async fn a_namespace_that_leaves_runs_only_those_that_read_in_it() {
    let (server, namespaces) = (Server::default(), Namespaces::new([NAMESPACE, "other"]));
    server.fill::<Pod>("other", 5000);
    let (_operator, ran) = readers(&server, &namespaces).await;
    namespaces.set([NAMESPACE]);
    sleep(SETTLE).await;
    let mut woken = ran.take();
    woken.dedup();
    println!("a namespace with 5,000 Pods leaves: {} of 101 objects run", woken.len());
    assert_eq!(woken, ["curious"]);
}

#[tokio::test(start_paused = true)]
async fn an_empty_namespace_that_joins_runs_nobody_who_reads_elsewhere() {
    let (server, namespaces) = (Server::default(), Namespaces::new([NAMESPACE]));
    let (_operator, ran) = readers(&server, &namespaces).await;
    namespaces.set([NAMESPACE, "other"]);
    sleep(SETTLE).await;
    let mut woken = ran.take();
    woken.retain(|name| name != "curious");
    println!("an empty namespace joins: {} of 100 objects run", woken.len());
    assert_eq!(woken, [""; 0]);

    server.fill::<Pod>("other", 1);
    sleep(SETTLE).await;
    assert_eq!(ran.take(), ["curious"]);
}

#[tokio::test(start_paused = true)]
async fn a_change_that_is_lost_in_a_lag_still_ends_the_wait_for_a_retry() {
    let (server, ran) = (Server::default(), Journal::default());
    let widget: Widget =
        serde_json::from_value(server.put::<Widget>(NAMESPACE, "w", json!({"spec": {}}))).unwrap();
    let mut manager = Manager::namespaced([NAMESPACE]);
    manager
        .controller("waiter", Watch::<Widget>::all())
        .owns(Watch::<ConfigMap>::all().backlog(1))
        .reconcile(with(&ran, async |_, _, ran: Journal| {
            ran.note("run");
            Err::<Action, _>(Retry::after(HOUR, "the backend is busy"))
        }));
    let _operator = server.run(manager);
    sleep(SETTLE).await;
    assert_eq!(ran.take(), ["run"]);

    // All this arrives at once, so the controller's backlog merges the child's coming and going into nothing.
    server.fill::<ConfigMap>(NAMESPACE, 10);
    server.put::<ConfigMap>(
        NAMESPACE,
        "child",
        json!({"metadata": {"ownerReferences": [widget.owner_ref(&())]}}),
    );
    server.remove::<ConfigMap>("child");
    sleep(SETTLE).await;
    assert_eq!(ran.take(), ["run"]);
}

#[tokio::test(start_paused = true)]
async fn a_resync_runs_its_objects_evenly_over_half_of_its_period() {
    let (server, ran, mut manager) =
        (Server::default(), Journal::default(), Manager::namespaced([NAMESPACE]));
    server.fill::<Widget>(NAMESPACE, 30);
    let widgets = manager.controller("widgets", Watch::<Widget>::all()).resync(HOUR);
    widgets.reconcile(with(&ran, async |widget: Arc<Widget>, _, ran: Journal| {
        ran.note(widget.name_any());
        done()
    }));
    let _operator = server.run(manager);
    sleep(SETTLE).await;
    assert_eq!(ran.take().len(), 30);

    // Each count is taken half a minute before a turn.
    sleep(Duration::from_secs(59 * 60 + 25)).await;
    let mut runs_in_ten_minutes = vec![ran.take().len()];
    for _ in 0..4 {
        sleep(Duration::from_mins(10)).await;
        runs_in_ten_minutes.push(ran.take().len());
    }
    assert_eq!(runs_in_ten_minutes, [0, 10, 10, 10, 0]);
}
