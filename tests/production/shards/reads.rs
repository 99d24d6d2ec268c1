//! What a run reads and writes of objects that are in other replicas' shards, or in none.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Resource, ResourceExt};
use kubeloop::{Context, ControllerBuilder, ErrorKind, Manager, Query, Sharding, Watch};
use kubeloop_testkit::{Fault, Request};
use serde_json::{Value, json};

use super::fleet::{Replica, brisk, settle, widgets};
use crate::support::{
    Journal, Widget, World, object,
    runs::{done, with},
};

/// Two replicas that own config maps, with what each run of `w0` notes.
async fn pair<F: Future<Output = anyhow::Result<String>> + Send + 'static>(
    world: &World,
    shard: fn(Sharding) -> Sharding,
    declare: fn(ControllerBuilder<'_, Widget>) -> ControllerBuilder<'_, Widget>,
    look: impl Fn(Context) -> F + Copy + Send + Sync + 'static,
) -> (Replica, Replica, Journal) {
    let journal = Journal::default();
    let manager = |identity| {
        let mut manager = world.manager();
        manager.sharding(shard(brisk(world, identity)));
        let reconcile = move |widget: Arc<Widget>, cx: Context, journal: Journal| async move {
            if widget.name_any() == "w0" {
                journal.note(look(cx).await.unwrap_or_else(|error| error.to_string()));
            }
            done()
        };
        declare(manager.controller("widgets", Watch::<Widget>::all()).owns(Watch::<ConfigMap>::all()))
            .reconcile(with(&journal, reconcile));
        manager
    };
    let (mut a, mut b) =
        (Replica::start(world, manager("a")).await, Replica::start(world, manager("b")).await);
    settle([&mut a, &mut b]).await;
    widgets(world, 12).await;
    settle([&mut a, &mut b]).await;
    (a, b, journal)
}

fn last(journal: &Journal) -> String {
    journal.entries().pop().unwrap()
}

async fn names(cx: &Context, query: Query) -> anyhow::Result<String> {
    Ok(cx.list::<ConfigMap>(query).await?.iter().map(|map| map.key().name().to_owned()).collect())
}

async fn owned_by(world: &World, names: impl IntoIterator<Item = usize>, controls: bool) -> Value {
    let mut references = Vec::new();
    for number in names {
        let owner = world.get::<Widget>(&format!("w{number}")).await.unwrap();
        references.push(if controls { owner.controller_owner_ref(&()) } else { owner.owner_ref(&()) });
    }
    json!({"metadata": {"ownerReferences": references}})
}

#[tokio::test]
async fn a_get_finds_what_other_shards_have_and_is_woken_by_it() {
    let world = World::new().await;
    let (mut a, mut b, journal) = pair(
        &world,
        |it| it,
        |it| it,
        async |cx: Context| {
            let mut sizes = 0;
            for number in 0..12 {
                sizes += cx.get::<Widget>(format!("w{number}")).await?.map_or(100, |widget| widget.spec.size);
            }
            Ok(format!("{sizes} {}", cx.get::<ConfigMap>("ownerless").await?.is_some()))
        },
    )
    .await;
    assert!(a.stores("widgets") > 0 && b.stores("widgets") > 0);
    assert_eq!(last(&journal), "0 false");
    for number in 1..12 {
        world.merge::<Widget>(&format!("w{number}"), json!({"spec": {"size": 1}})).await;
        journal.until(&format!("{number} false"), 1).await;
    }
    world.config_map("ownerless", "").await;
    journal.until("11 true", 1).await;
    journal.take();
    world.delete::<ConfigMap>("ownerless").await;
    journal.until("11 false", 1).await;
    settle([&mut a, &mut b]).await;
    assert_eq!(a.stores("configmaps") + b.stores("configmaps"), 0);
}

#[tokio::test]
async fn a_list_by_label_has_every_shard_and_is_woken_by_what_enters_or_leaves() {
    let world = World::new().await;
    let (_a, _b, journal) =
        pair(&world, |it| it, |it| it, async |cx: Context| names(&cx, Query::all().labels("in")).await).await;
    for name in ["x", "y"] {
        world.create::<ConfigMap>(name, json!({"metadata": {"labels": {"in": ""}}})).await;
    }
    journal.until("xy", 1).await;
    world.merge::<ConfigMap>("x", json!({"metadata": {"labels": null}})).await;
    journal.until("y", 1).await;
    journal.take();
    world.delete::<ConfigMap>("y").await;
    journal.until("", 1).await;
}

#[tokio::test]
async fn reads_that_ask_the_server_slow_down_when_it_answers_429() {
    const READS: usize = 8;
    let (warnings, _logging) = Journal::of_warnings();
    let read_repeatedly = async |cx: Context| {
        let how = cx.get::<Widget>("w0").await?.unwrap().spec.source.clone();
        let mut refused = 0;
        for _ in 0..READS {
            let error = match how.as_str() {
                "by name" => cx.get::<ConfigMap>("absent").await.err(),
                "by label" => cx.list::<ConfigMap>(Query::all().labels("in")).await.err(),
                _ => None,
            };
            refused += usize::from(error.is_some_and(|error| error.is_too_many_requests()));
        }
        Ok(format!("{refused} refused"))
    };
    let is_read = |request: &Request| {
        request.query("fieldSelector") == Some("metadata.name=absent")
            || request.query("labelSelector") == Some("in")
    };
    let check = async |how| {
        let world = World::new().await;
        let (a, b, journal) = pair(&world, |it| it, |it| it, read_repeatedly).await;
        let busy = || Fault::status(429, "TooManyRequests", "too many requests, please try again later");
        let _faults = [&a, &b].map(|replica| replica.proxy.inject(is_read, busy()));
        world.merge::<Widget>("w0", json!({"spec": {"source": how}})).await;
        journal.until(&format!("{READS} refused"), 1).await;
        let requests = a.proxy.requests().into_iter().chain(b.proxy.requests());
        let times: Vec<_> = requests.filter(is_read).map(|request| request.arrived()).collect();
        // The gaps double from 25 ms to 1 s, and jitter at most halves them. A slow machine only adds to that.
        let taken = times[READS - 1] - times[0];
        assert!(taken > Duration::from_millis(1250), "{READS} reads {how} took {taken:?}");
    };
    tokio::join!(check("by name"), check("by label"));
    // On a slow machine the reads take that long with no brake too.
    let slowdowns = warnings.entries().concat().matches("this controller slows down").count();
    assert!(slowdowns >= 2, "{:?}", warnings.entries());
}

#[tokio::test]
async fn a_list_of_everything_is_refused_and_each_fix_that_it_names_works() {
    let everything =
        async |cx: Context| names(&cx, Query::all().namespace(cx.key().namespace().unwrap())).await;
    let world = World::new().await;
    world.config_map("ownerless", "").await;
    let (_a, _b, journal) = pair(&world, |it| it, |it| it, everything).await;
    assert!(
        last(&journal).contains("has only this replica's shards: declare the same watch with `.reads(..)`")
    );

    let world = World::new().await;
    world.config_map("ownerless", "").await;
    let (a, b, journal) = pair(&world, |it| it, |it| it.reads(Watch::<ConfigMap>::all()), everything).await;
    assert_eq!((last(&journal), a.stores("configmaps"), b.stores("configmaps")), ("ownerless".into(), 1, 1));

    let world = World::new().await;
    world.config_map("ownerless", "").await;
    let (a, b, journal) = pair(&world, Sharding::by_namespace, |it| it, everything).await;
    let mut stored = [a, b].map(|replica| (replica.stores("widgets"), replica.stores("configmaps")));
    stored.sort_unstable();
    assert_eq!((last(&journal), stored), ("ownerless".into(), [(0, 0), (12, 1)]));
}

#[tokio::test]
async fn a_child_of_another_shard_is_refused_until_it_is_free_and_is_never_pruned() {
    let world = World::new().await;
    let (mut a, mut b, journal) = pair(
        &world,
        |it| it,
        |it| it,
        async |cx: Context| {
            cx.prune();
            let source = cx.get::<Widget>("w0").await?.unwrap().spec.source.clone();
            if source.is_empty() {
                return Ok("nothing".into());
            }
            match cx.apply_owned(object::<ConfigMap>(json!({"metadata": {"name": source}}))).await {
                Err(error) if error.kind() == ErrorKind::NotOwned => Ok(format!("refused {source}")),
                result => Ok(format!("owns {}", result?.name_any())),
            }
        },
    )
    .await;
    for number in 1..12 {
        let name = format!("of-{number}");
        world.create::<ConfigMap>(&name, owned_by(&world, [number], true).await).await;
        world.merge::<Widget>("w0", json!({"spec": {"source": name}})).await;
        journal.until(&format!("refused {name}"), 1).await;
        if number % 2 == 0 {
            let handed_over = json!({"ownerReferences": null, "annotations": {"kubeloop.dev/adopt": "true"}});
            world.merge::<ConfigMap>(&name, json!({"metadata": handed_over})).await;
            journal.until(&format!("owns {name}"), 1).await;
        }
    }
    world.merge::<Widget>("w0", json!({"spec": {"source": ""}})).await;
    settle([&mut a, &mut b]).await;
    assert_eq!(world.names::<ConfigMap>().await, [1, 11, 3, 5, 7, 9].map(|number| format!("of-{number}")));
    assert_eq!(a.stores("configmaps") + b.stores("configmaps"), 6);
}

#[tokio::test]
async fn a_child_of_several_owners_wakes_each_on_its_own_replica() {
    let (world, journal) = (World::new().await, Journal::default());
    let manager = |identity| -> Manager {
        let mut manager = world.manager();
        let note = async |widget: Arc<Widget>, _, journal: Journal| {
            journal.note(widget.name_any());
            done()
        };
        let controller =
            manager.sharding(brisk(&world, identity)).controller("widgets", Watch::<Widget>::all());
        controller.owns(Watch::<ConfigMap>::all()).reconcile(with(&journal, note));
        manager
    };
    let mut all = widgets(&world, 20).await;
    world.create::<ConfigMap>("shared", owned_by(&world, 0..20, false).await).await;
    let (mut a, mut b) =
        (Replica::start(&world, manager("a")).await, Replica::start(&world, manager("b")).await);
    settle([&mut a, &mut b]).await;
    journal.take();
    world.merge::<ConfigMap>("shared", json!({"data": {"a": "b"}})).await;
    settle([&mut a, &mut b]).await;
    all.sort();
    assert_eq!((journal.take(), a.stores("configmaps"), b.stores("configmaps")), (all, 1, 1));
}
