//! Shards move with their members, and nothing else does.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use k8s_openapi::api::{coordination::v1::Lease, core::v1::ConfigMap};
use kube::ResourceExt;
use kubeloop::{Cleanup, Context, Manager, Query, Watch};
use kubeloop_testkit::{Fault, Request, eventually};
use serde_json::json;

use super::fleet::{Replica, brisk, members, settle, widgets};
use crate::{
    replica::{LEASE, hang, holder, noted},
    support::{
        Journal, Widget, World, object,
        runs::{Runs, done, with},
    },
};

/// Notes the name of each Widget that it runs, and gives it one config map with a generated name.
fn maker(world: &World, identity: &str, journal: &Journal) -> Manager {
    let (mut manager, gone) = (world.manager(), journal.clone());
    manager.sharding(brisk(world, identity));
    let cleanup = async |_, _, journal: Journal| {
        journal.note("cleanup");
        anyhow::Ok(Cleanup::Done)
    };
    let reconcile = async |widget: Arc<Widget>, cx: Context, journal: Journal| {
        let name = widget.name_any();
        if cx.list::<ConfigMap>(Query::all().labels(format!("of={name}"))).await?.is_empty() {
            let metadata = json!({"generateName": "child-", "labels": {"of": name}});
            cx.create_owned(object::<ConfigMap>(json!({"metadata": metadata}))).await?;
        }
        journal.note(name);
        done()
    };
    manager
        .controller("widgets", Watch::<Widget>::all())
        .owns(Watch::<ConfigMap>::all())
        .finalizer("test.example.com/cleanup", with(journal, cleanup))
        .on_gone(move |_| {
            gone.note("gone");
            async {}
        })
        .reconcile(with(journal, reconcile));
    manager
}

fn ran(journal: &Journal) -> BTreeSet<String> {
    journal.take().into_iter().collect()
}

#[tokio::test]
async fn a_join_and_a_leave_move_one_share_with_its_children_and_call_no_hook() {
    let (world, [on_a, on_b, on_c]) = (World::new().await, <[Journal; 3]>::default());
    let all = BTreeSet::from_iter(widgets(&world, 60).await);
    let mut a = Replica::start(&world, maker(&world, "a", &on_a)).await;
    settle([&mut a]).await;
    assert_eq!(ran(&on_a), all);
    let mut b = Replica::start(&world, maker(&world, "b", &on_b)).await;
    settle([&mut a, &mut b]).await;
    let of_b = ran(&on_b);
    assert!((15..45).contains(&of_b.len()), "{of_b:?}");
    let mut c = Replica::start(&world, maker(&world, "c", &on_c)).await;
    settle([&mut a, &mut b, &mut c]).await;
    let of_c = ran(&on_c);
    assert!((8..35).contains(&of_c.len()), "{of_c:?}");
    assert_eq!([ran(&on_a), ran(&on_b)], [(); 2].map(|()| BTreeSet::new()));

    let shares = [&(&all - &of_b) - &of_c, &of_b - &of_c, of_c];
    for (replica, share) in [&a, &b, &c].into_iter().zip(&shares) {
        assert_eq!(["widgets", "configmaps"].map(|kind| replica.stores(kind)), [share.len() as u64; 2]);
    }
    for name in &all {
        world.merge::<Widget>(name, json!({"spec": {"size": 1}})).await;
    }
    settle([&mut a, &mut b, &mut c]).await;
    assert_eq!([&on_a, &on_b, &on_c].map(ran), shares);

    b.operator.stop().await.unwrap();
    settle([&mut a, &mut c]).await;
    assert_eq!([&a, &c].map(|replica| replica.stores("widgets")).iter().sum::<u64>(), 60);
    let moved = [&on_a, &on_b, &on_c].map(ran).into_iter().flatten().collect::<BTreeSet<_>>();
    assert!(moved.is_superset(&shares[1]) && moved.is_subset(&all), "{moved:?}");
    assert_eq!(world.names::<ConfigMap>().await.len(), 60);

    for replica in [a, c] {
        replica.operator.stop().await.unwrap();
    }
    assert_eq!((members(&world).await, holder(&world).await), (vec![], String::new()));
}

#[tokio::test]
async fn a_replica_whose_watch_is_silent_sees_all_that_the_last_holder_wrote() {
    let (world, [on_a, on_b]) = (World::new().await, <[Journal; 2]>::default());
    let counter = |identity, journal| {
        let mut manager = world.manager();
        manager.sharding(brisk(&world, identity)).controller("widgets", Watch::<Widget>::all()).reconcile(
            with(journal, async |widget: Arc<Widget>, cx: Context, journal: Journal| {
                let runs = widget.status.as_ref().map_or(0, |status| status.runs);
                cx.apply_status(&*widget, json!({"runs": runs + 1})).await?;
                journal.note(format!("after {runs}"));
                done()
            }),
        );
        manager
    };
    let mut a = Replica::start(&world, counter("a", &on_a)).await;
    let mut b = Replica::start(&world, counter("b", &on_b)).await;
    settle([&mut a, &mut b]).await;
    let silence = b.proxy.inject(|request| request.resource() == Some("widgets"), Fault::Hold);
    widgets(&world, 20).await;
    a.operator.idle().await;
    let of_a = on_a.count("after 0");
    a.operator.stop().await.unwrap();
    eventually("b to hold every shard", async || b.shards()["held"] == 1024).await;
    assert_eq!(on_b.entries(), [""; 0]);
    drop(silence);
    settle([&mut b]).await;
    // An object that ran on a would count from 0 again if b ran it from its stale cache.
    assert_eq!(on_b.count("after 0"), 20 - of_a);
    assert!(of_a > 0 && on_b.count("after 1") >= of_a, "{:?}", on_b.entries());
}

#[tokio::test]
async fn a_gained_shard_waits_for_a_cache_that_is_not_divided() {
    let (world, [on_a, on_b]) = (World::new().await, <[Journal; 2]>::default());
    let reader = |identity, journal| {
        let mut manager = world.manager();
        let widgets = manager.sharding(brisk(&world, identity)).controller("widgets", Watch::<Widget>::all());
        widgets.reads(Watch::<ConfigMap>::all()).reconcile(with(
            journal,
            async |_, cx: Context, journal: Journal| {
                journal.note(if cx.get::<ConfigMap>("news").await?.is_some() { "present" } else { "absent" });
                done()
            },
        ));
        manager
    };
    let mut a = Replica::start(&world, reader("a", &on_a)).await;
    let mut b = Replica::start(&world, reader("b", &on_b)).await;
    widgets(&world, 20).await;
    settle([&mut a, &mut b]).await;
    let before = on_b.count("absent");
    let silence = b.proxy.inject(|request| request.resource() == Some("configmaps"), Fault::Hold);
    world.config_map("news", "").await;
    a.operator.stop().await.unwrap();
    eventually("b to store every object", async || b.stores("widgets") == 20).await;
    let renewals =
        || b.proxy.requests().iter().filter(|request| request.resource() == Some("leases")).count();
    let so_far = renewals();
    eventually("b to renew its Lease", async || renewals() > so_far + 1).await;
    drop(silence);
    settle([&mut b]).await;
    assert_eq!((on_b.count("absent"), on_b.count("present") >= 20), (before, true));
}

#[tokio::test]
async fn a_run_keeps_its_own_shard_until_it_ends_and_holds_up_no_other() {
    let world = World::new().await;
    widgets(&world, 20).await;
    let (mut manager, journal) = (world.manager(), Journal::default());
    manager.sharding(brisk(&world, "a")).shutdown_timeout(Duration::from_hours(1));
    let mut runs = Runs::of(manager.controller("widgets", Watch::<Widget>::all()).concurrency(20));
    let mut a = Replica::start(&world, manager).await;
    let mut under_way = Vec::new();
    while under_way.len() < 20 {
        under_way.push(runs.next().await);
    }
    drop(runs);
    let mut b = Replica::start(&world, maker(&world, "b", &journal)).await;
    let lacks = || Some(b.shards()["wanted"].as_u64()? - b.shards()["held"].as_u64()?);
    eventually("the idle shards to move", async || {
        b.shards()["held"] != 0 && lacks().is_some_and(|n| n <= 20)
    })
    .await;
    assert!(lacks() > Some(0) && journal.entries().is_empty());
    drop(under_way);
    settle([&mut a, &mut b]).await;
    assert_eq!(ran(&journal).len() as u64 + a.stores("widgets"), 20);
}

fn hanging(world: &World, identity: &'static str, journal: &Journal) -> Manager {
    let (mut manager, journal) = (world.manager(), journal.clone());
    manager.sharding(brisk(world, identity).shards(1)).shutdown_timeout(Duration::ZERO);
    manager.controller("widgets", Watch::<Widget>::all()).reconcile(move |_, _| {
        let work = hang(journal.clone(), identity);
        async { work.await.map(|()| kubeloop::Action::await_change()) }
    });
    manager
}

#[tokio::test]
async fn a_replica_that_is_cut_off_cancels_its_runs_before_another_starts_and_joins_again() {
    let (world, journal) = (World::new().await, Journal::default());
    world.widget("w").await;
    let mut manager = hanging(&world, "a", &journal);
    // A replica that gives a shard away waits this long for its runs. One that has lost it must not.
    manager.shutdown_timeout(Duration::from_hours(1));
    let a = Replica::start(&world, manager).await;
    noted(&journal, "a runs").await;
    let cut = a.proxy.inject(|_| true, Fault::HoldRequest);
    let b = Replica::start(&world, hanging(&world, "b", &journal)).await;
    noted(&journal, "b runs").await;
    assert_eq!(journal.entries(), ["a runs", "a is cancelled", "b runs"]);
    eventually("a's Lease to go", async || members(&world).await == ["widgets-member-1"]).await;
    drop(cut);
    b.operator.stop().await.unwrap();
    journal.until("a runs", 2).await;
    assert_eq!(journal.entries()[3..], ["b is cancelled", "a runs"]);
}

#[tokio::test]
async fn deleting_the_leases_or_spoiling_the_table_cancels_the_runs_until_it_is_safe() {
    let spoil = async |damage: &str| {
        let (world, journal) = (World::new().await, Journal::default());
        world.widget("w").await;
        let a = Replica::start(&world, hanging(&world, "a", &journal)).await;
        noted(&journal, "a runs").await;
        let garbled = json!({"metadata": {"annotations": {"kubeloop.dev/shards": "[{"}}});
        match damage {
            "cannot be read" => drop(world.merge::<Lease>(LEASE, garbled).await),
            "was deleted" => world.delete::<Lease>(LEASE).await,
            _ => world.delete::<Lease>("widgets-member-0").await,
        }
        noted(&journal, "a is cancelled").await;
        let explains = async || a.shards()["waitingFor"].as_str().unwrap_or_default().contains(damage);
        eventually("the reason", explains).await;
        journal.until("a runs", 2).await;
    };
    futures::future::join_all(["cannot be read", "was deleted", ""].map(spoil)).await;
}

#[tokio::test]
async fn a_replica_that_starts_after_the_table_is_deleted_waits_for_one_that_does_not_know() {
    let (world, journal) = (World::new().await, Journal::default());
    world.widget("w").await;
    let a = Replica::start(&world, hanging(&world, "a", &journal)).await;
    noted(&journal, "a runs").await;
    let _cut = a.proxy.inject(|_| true, Fault::Hold);
    world.delete::<Lease>(LEASE).await;
    let _b = Replica::start(&world, hanging(&world, "b", &journal)).await;
    noted(&journal, "b runs").await;
    assert_eq!(journal.entries(), ["a runs", "a is cancelled", "b runs"]);
}

/// Each run asks for a child that does not exist, which only the server can say. A relist would run it again.
fn asker(world: &World, identity: &str, journal: &Journal) -> Manager {
    let mut manager = world.manager();
    let reconcile = async |widget: Arc<Widget>, cx: Context, journal: Journal| {
        cx.get::<ConfigMap>("absent").await?;
        journal.note(widget.name_any());
        done()
    };
    let widgets = manager.sharding(brisk(world, identity)).controller("widgets", Watch::<Widget>::all());
    widgets.owns(Watch::<ConfigMap>::all()).reconcile(with(journal, reconcile));
    manager
}

#[tokio::test]
async fn gaining_shards_neither_holds_up_nor_runs_the_other_shards_objects() {
    let (world, [on_a, on_b]) = (World::new().await, <[Journal; 2]>::default());
    let mut a = Replica::start(&world, asker(&world, "a", &on_a)).await;
    let mut b = Replica::start(&world, asker(&world, "b", &on_b)).await;
    settle([&mut a, &mut b]).await;
    widgets(&world, 24).await;
    settle([&mut a, &mut b]).await;
    let (mut of_a, of_b) = (ran(&on_a), ran(&on_b));

    // The server answers the list, and the answer is out of date by the time that it arrives.
    let is_list = |request: &Request| request.is_list() && request.query("limit") == Some("500");
    let slow_list = b.proxy.inject(is_list, Fault::Hold);
    a.operator.stop().await.unwrap();
    eventually("both lists", async || slow_list.hits() >= 2).await;
    let (deleted, changed) = (of_a.pop_first().unwrap(), of_a.first().unwrap());
    world.delete::<Widget>(&deleted).await;
    world.merge::<Widget>(changed, json!({"spec": {"size": 1}})).await;
    let own = of_b.first().unwrap();
    world.merge::<Widget>(own, json!({"spec": {"size": 1}})).await;
    on_b.until(own, 1).await;
    assert_eq!(on_b.take(), [own.as_str()]);

    drop(slow_list);
    settle([&mut b]).await;
    assert_eq!(on_b.take(), Vec::from_iter(of_a));
    assert_eq!(b.stores("widgets"), 23);
}

#[tokio::test]
async fn an_object_that_came_and_went_behind_a_late_watch_is_never_run_by_the_next_holder() {
    let (world, [on_a, on_b]) = (World::new().await, <[Journal; 2]>::default());
    let mut a = Replica::start(&world, asker(&world, "a", &on_a)).await;
    let mut b = Replica::start(&world, asker(&world, "b", &on_b)).await;
    settle([&mut a, &mut b]).await;
    let is_watch = |request: &Request| request.is_watch() && request.resource() == Some("widgets");
    let late_watch = b.proxy.inject(is_watch, Fault::Hold);
    for name in widgets(&world, 40).await {
        world.delete::<Widget>(&name).await;
    }
    a.operator.stop().await.unwrap();
    settle([&mut b]).await;
    drop(late_watch);
    world.widget("last").await;
    on_b.until("last", 1).await;
    assert_eq!(on_b.entries(), ["last"]);
}

#[tokio::test]
async fn a_replica_that_cannot_list_gives_back_what_it_gained_and_takes_it_again_once_it_can() {
    let (world, [on_a, on_b, on_c]) = (World::new().await, <[Journal; 3]>::default());
    let mut a = Replica::start(&world, asker(&world, "a", &on_a)).await;
    let mut b = Replica::start(&world, asker(&world, "b", &on_b)).await;
    let mut c = Replica::start(&world, asker(&world, "c", &on_c)).await;
    settle([&mut a, &mut b, &mut c]).await;
    widgets(&world, 30).await;
    settle([&mut a, &mut b, &mut c]).await;
    let [_, of_b, of_c] = [&on_a, &on_b, &on_c].map(ran);
    let held = b.shards()["held"].as_u64().unwrap();

    let is_list = |request: &Request| request.is_list() && request.resource() == Some("widgets");
    let outage = b.proxy.inject(is_list, Fault::status(500, "InternalError", "etcd is slow"));
    c.operator.stop().await.unwrap();
    eventually("a to hold the rest", async || a.shards()["held"] == 1024 - held).await;
    a.operator.idle().await;
    assert_eq!(ran(&on_a), of_c);
    assert!(b.shards()["waitingFor"].as_str().unwrap().contains("etcd is slow"), "{}", b.shards());
    let own = of_b.first().unwrap();
    world.merge::<Widget>(own, json!({"spec": {"size": 1}})).await;
    on_b.until(own, 1).await;

    drop(outage);
    eventually("b to take its share", async || b.shards()["held"].as_u64() > Some(held)).await;
    settle([&mut a, &mut b]).await;
    assert_eq!((a.stores("widgets") + b.stores("widgets"), &b.shards()["waitingFor"]), (30, &json!(null)));
}
