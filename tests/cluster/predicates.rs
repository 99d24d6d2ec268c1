use std::{future::ready, sync::Arc};

use k8s_openapi::api::core::v1::ConfigMap;
use kubeloop::{
    Change, Context, Predicate, Watch,
    predicate::{annotations, finalizers, from_fn, generation, labels, projection},
};
use kubeloop_testkit::eventually;
use serde_json::json;
use tokio::{runtime::Handle, sync::Semaphore};

use crate::{fixtures::*, support::*};

#[tokio::test]
async fn each_predicate_passes_its_own_updates_and_all_pass_adds_deletes_and_the_start_of_deletion() {
    let world = World::new().await;
    let cache = synced(&world, world.watch::<Widget>()).await;
    let size = || projection(|widget: &Widget| widget.spec.size);
    let cases: [(Predicate<Widget>, &str); 10] = [
        (generation(), "sS"),
        (labels(), "l"),
        (annotations(), "a"),
        (finalizers(), "f"),
        (size(), "s"),
        (from_fn(|old: &Widget, new| old.spec.source < new.spec.source), "S"),
        (labels().or(annotations()), "la"),
        (generation().and(size().not()), "S"),
        (from_fn(|_, _| true).not(), ""),
        (from_fn(|_, _| panic!("a predicate that cannot tell")), "sSlaf"),
    ];
    let subscribers = cases.map(|(predicate, passes)| (cache.subscribe().when(predicate), passes));

    let mut given = vec![('+', world.widget("w").await)];
    for (letter, patch) in [
        ('s', json!({"spec": {"size": 1}})),
        ('S', json!({"spec": {"source": "x"}})),
        ('l', json!({"metadata": {"labels": {"a": "b"}}})),
        ('a', json!({"metadata": {"annotations": {"a": "b"}}})),
        ('f', json!({"metadata": {"finalizers": ["example.com/hold"]}})),
    ] {
        given.push((letter, world.merge("w", patch).await));
    }
    world.delete::<Widget>("w").await;
    given.push(('d', world.get("w").await.unwrap()));
    world.merge::<Widget>("w", json!({"metadata": {"finalizers": null}})).await;

    let letter = |version: &str| {
        given
            .iter()
            .find(|(_, object)| object.metadata.resource_version.as_deref() == Some(version))
            .unwrap()
            .0
    };
    for (mut changes, passes) in subscribers {
        let mut seen = String::new();
        loop {
            match next(&mut changes).await {
                Change::Added(new) => seen.push(letter(new.resource_version())),
                Change::Updated { old, new, .. } => {
                    assert!(
                        seen.ends_with(letter(old.resource_version())),
                        "`old` is not what was last given"
                    );
                    seen.push(letter(new.resource_version()));
                }
                Change::Deleted { .. } => break,
                _ => {}
            }
        }
        assert_eq!(seen, format!("+{passes}d"));
    }
}

#[tokio::test]
async fn generation_passes_every_change_of_a_kind_that_has_none() {
    let world = World::new().await;
    world.config_map("a", "1").await;
    let mut changes = synced(&world, world.watch::<ConfigMap>().when(generation())).await.subscribe();
    set_value(&world, "a", 2).await;
    world.delete::<ConfigMap>("a").await;
    assert_eq!(until(&mut changes, "deleted a").await, ["added a", "synced", "updated a"]);
}

#[tokio::test]
async fn merging_does_not_hide_a_change_that_was_undone() {
    let world = World::new().await;
    world.config_map("a", "A").await;
    let cache = synced(&world, world.watch::<ConfigMap>().backlog(1)).await;
    let mut changes = cache.subscribe().when(projection(|object| value(object).to_owned()));
    until(&mut changes, "synced").await;
    set_value(&world, "a", "B").await;
    set_value(&world, "a", "A").await;
    caught_up(&cache, &world.config_map("end", "").await).await;
    assert_eq!(until(&mut changes, "added end").await, ["lagged", "updated a"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_controller_that_lagged_runs_the_owner_of_a_child_that_it_never_saw() {
    let world = World::new().await;
    let owner = world.widget("owner").await;
    let (ran, mut manager) = (Journal::default(), world.manager());
    let (cache, gate) = (manager.caches().share(Watch::<ConfigMap>::all()), Arc::new(Semaphore::new(0)));
    let (stalled, journal) = (gate.clone(), ran.clone());
    // A mapper runs on the controller's own task, which takes in nothing meanwhile.
    let stall = move |_: &ConfigMap| {
        journal.note("stalled");
        tokio::task::block_in_place(|| drop(Handle::current().block_on(stalled.acquire())));
        None::<&str>
    };
    manager
        .controller("lagging", Watch::<Widget>::all())
        .owns(Watch::<ConfigMap>::all().backlog(1))
        .watches(Watch::<ConfigMap>::all(), stall)
        .reconcile(noting(&ran));
    let mut operator = world.run(manager);
    operator.idle().await;
    ran.take();

    world.config_map("first", "").await;
    eventually("the stall", || ready(ran.count("stalled") == 1)).await;
    world.create::<ConfigMap>("child", owned_by(&owner)).await;
    world.delete::<ConfigMap>("child").await;
    caught_up(&cache, &world.config_map("end", "").await).await;
    gate.add_permits(1);
    operator.idle().await;
    assert_eq!(ran.count("owner"), 1);
}

#[tokio::test]
async fn each_watch_of_a_controller_has_its_own_predicate() {
    let world = World::new().await;
    let owner = world.widget("w").await;
    world.create::<ConfigMap>("child", owned_by(&owner)).await;
    world.config_map("mapped", "").await;
    world.config_map("read", "").await;
    let (ran, mut manager) = (Journal::default(), world.manager());
    manager
        .controller("picky", Watch::<Widget>::all().when(generation()))
        .owns(Watch::<ConfigMap>::all().when(labels()))
        .watches(Watch::<ConfigMap>::all().when(annotations()), |object| {
            (object.metadata.name.as_deref() == Some("mapped")).then_some("w")
        })
        .reads(Watch::<ConfigMap>::all().when(projection(|object| value(object).to_owned())))
        .reconcile(with(&ran, async |_: Arc<Widget>, cx: Context, ran: Journal| {
            ran.note("run");
            cx.get::<ConfigMap>("read").await?;
            done()
        }));
    let mut operator = world.run(manager);
    eventually("the first run", || ready(ran.take().len() == 1)).await;

    let label = json!({"metadata": {"labels": {"a": "b"}}});
    let patches = [
        ("child", label.clone()),
        ("mapped", json!({"metadata": {"annotations": {"a": "b"}}})),
        ("read", json!({"data": {"value": "new"}})),
    ];
    world.merge::<Widget>("w", label).await;
    for (name, _) in &patches {
        for (heeded_on, patch) in &patches {
            world.merge::<ConfigMap>(name, patch.clone()).await;
            operator.idle().await;
            assert_eq!(ran.take().len(), usize::from(name == heeded_on), "{patch} on {name}");
        }
    }
}
