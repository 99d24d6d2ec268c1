//! Objects that somebody else edits between any two of the operator's requests, so that no version is ever
//! current. That is the worst that a distant server and a busy object can do.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use futures::future::join_all;
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams},
    client::Body,
};
use kubeloop::{Cleanup, Watch};
use kubeloop_testkit::{Operator, eventually};
use serde_json::{Value, json};

use crate::{
    parent::OURS,
    support::{
        Journal, Namespaced, Widget, World,
        log::Log,
        object,
        objects::{config_map, controlled_by, owner_uids, value},
        runs::{Run, Runs, done, with},
    },
};

/// More than any write needs to reach its last resort.
const ATTEMPTS: usize = 6;

/// When the busy object gives way to another of its name. The operator's writes are counted from 1.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Swap {
    Never,
    BeforeWrite(usize),
    AfterWrite(usize),
}

/// Edits the object `w` before each write to its kind.
struct Meddler<K> {
    api: Api<K>,
    swap: Swap,
    successor: K,
    writes: AtomicUsize,
}

impl<K: Namespaced> Meddler<K> {
    fn client(world: &World, swap: Swap, mut successor: Value) -> Client {
        successor["metadata"]["name"] = "w".into();
        successor["metadata"]["labels"] = json!({"successor": "yes"});
        let meddler =
            Arc::new(Self { api: world.api(), swap, successor: object(successor), writes: 0.into() });
        let upstream = world.proxy.client();
        Client::new(
            tower::service_fn(move |request| meddler.clone().pass(upstream.clone(), request)),
            "default",
        )
    }

    async fn pass(
        self: Arc<Self>,
        upstream: Client,
        request: http::Request<Body>,
    ) -> kube::Result<http::Response<Body>> {
        if request.method().is_safe() || !request.uri().path().contains(&*K::plural(&())) {
            return upstream.send(request).await;
        }
        let number = self.writes.fetch_add(1, SeqCst) + 1;
        self.merge(json!({"metadata": {"annotations": {"edits": number.to_string()}}})).await;
        self.swap_at(Swap::BeforeWrite(number)).await;
        let response = upstream.send(request).await;
        self.swap_at(Swap::AfterWrite(number)).await;
        response
    }

    async fn swap_at(&self, moment: Swap) {
        if self.swap == moment {
            self.merge(json!({"metadata": {"finalizers": null}})).await;
            _ = self.api.delete("w", &DeleteParams::default()).await;
            self.api.create(&PostParams::default(), &self.successor).await.unwrap();
        }
    }

    /// The object may be gone by now.
    async fn merge(&self, patch: Value) {
        _ = self.api.patch("w", &PatchParams::default(), &Patch::Merge(patch)).await;
    }
}

async fn first_run(world: &World, client: Client) -> (Operator, Run) {
    world.widget("w").await;
    first_run_of_existing(world, client).await
}

async fn first_run_of_existing(world: &World, client: Client) -> (Operator, Run) {
    let mut manager = world.manager();
    let controller = manager.controller("busy", Watch::<Widget>::all());
    let mut runs = Runs::of(controller.owns(Watch::<ConfigMap>::all()).owns(Watch::<Service>::all()));
    (Operator::start(manager, client), runs.next().await)
}

async fn busy_widget(swap: Swap) -> (World, Operator, Run) {
    let world = World::new().await;
    let (operator, run) =
        first_run(&world, Meddler::<Widget>::client(&world, swap, json!({"spec": {}}))).await;
    (world, operator, run)
}

fn merge(patch: Value) -> Patch<Value> {
    Patch::Merge(patch)
}

#[tokio::test]
async fn a_status_patch_lands_on_a_busy_object() {
    let (world, _operator, run) = busy_widget(Swap::Never).await;
    for patch in [json!({"runs": 1, "ratio": 0.5}), json!({"size": 2}), json!({"runs": 3, "ratio": null})] {
        run.patch_status(&*run.object, &merge(json!({"status": patch}))).await.unwrap();
    }
    let steps =
        serde_json::from_value(json!([{"op": "replace", "path": "/status/size", "value": 4}])).unwrap();
    run.patch_status(&*run.object, &Patch::<()>::Json(steps)).await.unwrap();
    let status = world.get::<Widget>("w").await.unwrap().status.unwrap();
    assert_eq!((status.runs, status.size, status.ratio), (3, 4, None));
}

#[tokio::test]
async fn a_status_apply_a_patch_and_a_delete_land_on_a_busy_object() {
    let (world, _operator, run) = busy_widget(Swap::Never).await;
    run.apply_status(&*run.object, json!({"runs": 1})).await.unwrap();
    run.patch::<Widget>("w", &merge(json!({"spec": {"size": 2}}))).await.unwrap();
    let stored = world.get::<Widget>("w").await.unwrap();
    assert_eq!((stored.status.unwrap().runs, stored.spec.size), (1, 2));
    run.delete::<Widget>("w").await.unwrap();
    assert!(world.get::<Widget>("w").await.is_none());
}

#[tokio::test]
async fn a_busy_child_is_applied() {
    let world = World::new().await;
    let (_operator, run) =
        first_run(&world, Meddler::<ConfigMap>::client(&world, Swap::Never, json!({}))).await;
    for contents in ["first", "second"] {
        let child = run.apply_owned(config_map("w", contents)).await.unwrap();
        assert_eq!((value(&child), owner_uids(&child)), (contents, vec![run.object.uid().unwrap()]));
    }
}

#[tokio::test]
async fn a_write_that_could_lose_something_fails_rather_than_go_unguarded() {
    let (world, _operator, run) = busy_widget(Swap::Never).await;
    let time = "2020-01-01T00:00:00Z";
    let built = json!({"type": "Built", "status": "True", "reason": "Done", "message": "", "lastTransitionTime": time});
    let refusal = run.apply_status(&*run.object, json!({"conditions": [built]})).await.unwrap_err();
    assert!(refusal.is_conflict() && world.get::<Widget>("w").await.unwrap().status.is_none(), "{refusal}");

    let world = World::new().await;
    let (operator, run) =
        first_run(&world, Meddler::<ConfigMap>::client(&world, Swap::Never, json!({}))).await;
    run.apply_owned(config_map("w", "first")).await.unwrap();
    drop((run, operator));
    let (operator, run) =
        first_run_of_existing(&world, Meddler::<ConfigMap>::client(&world, Swap::Never, json!({}))).await;
    run.prune();
    drop(run);
    eventually("the failure", async || operator.monitor().report().to_string().contains("cannot delete"))
        .await;
    assert!(world.get::<ConfigMap>("w").await.is_some());
}

#[tokio::test]
async fn a_busy_child_that_gives_way_to_another_owners_is_left_alone() {
    join_all((2..=ATTEMPTS).map(async |write| {
        let world = World::new().await;
        let theirs = controlled_by(&world.config_map("landlord", "").await);
        let client = Meddler::<ConfigMap>::client(&world, Swap::BeforeWrite(write), theirs);
        let (_operator, run) = first_run(&world, client).await;
        run.apply_owned(config_map("w", "first")).await.unwrap();
        let outcome = run.apply_owned(config_map("w", "second")).await;
        let child = world.get::<ConfigMap>("w").await.unwrap();
        let swapped = child.labels().contains_key("successor");
        assert_eq!((outcome.is_ok(), value(&child) == "second"), (!swapped, !swapped), "write {write}");
    }))
    .await;
}

#[tokio::test]
async fn no_attempt_at_a_status_patch_lands_on_a_successor() {
    join_all((1..=ATTEMPTS).map(async |write| {
        let (world, _operator, run) = busy_widget(Swap::BeforeWrite(write)).await;
        let outcome = run.patch_status(&*run.object, &merge(json!({"status": {"runs": 1}}))).await;
        let stored = world.get::<Widget>("w").await.unwrap();
        let swapped = stored.uid() != run.object.uid();
        assert_eq!((outcome.is_ok(), stored.status.is_some()), (!swapped, !swapped), "write {write}");
    }))
    .await;
}

#[tokio::test]
async fn no_attempt_at_the_status_of_a_built_in_kind_lands_on_a_successor() {
    join_all((1..=ATTEMPTS).map(async |write| {
        let (world, body) = (World::new().await, json!({"spec": {"clusterIP": "None"}}));
        let service: Service = world.create("w", body.clone()).await;
        let (_operator, run) =
            first_run(&world, Meddler::<Service>::client(&world, Swap::BeforeWrite(write), body)).await;
        let mut conditions = Vec::new();
        kubeloop::conditions::set(&mut conditions, &service, "Ready", true, "Fine", "");
        let outcome = run.apply_status(&service, json!({"conditions": conditions})).await;
        let stored = world.get::<Service>("w").await.unwrap();
        let (swapped, landed) = (stored.uid() != service.uid(), stored.status.unwrap().conditions.is_some());
        assert_eq!((outcome.is_ok(), landed), (!swapped, !swapped), "write {write}: {outcome:?}");
    }))
    .await;
}

/// The server has no guard but the version for this write. So the last attempt follows a read, and only a
/// swap between those two can go unnoticed.
#[tokio::test]
async fn a_status_apply_notices_a_successor_that_came_after_any_attempt() {
    join_all((1..=ATTEMPTS).map(async |write| {
        let (world, _operator, run) = busy_widget(Swap::AfterWrite(write)).await;
        let outcome = run.apply_status(&*run.object, json!({"runs": 1})).await;
        let stored = world.get::<Widget>("w").await.unwrap();
        assert_eq!(stored.status.is_some(), stored.uid() == run.object.uid(), "write {write}: {outcome:?}");
    }))
    .await;
}

fn run_with_finalizer(world: &World, client: Client, journal: &Journal) -> Operator {
    let mut manager = world.manager();
    let unmoved_by_edits = Watch::<Widget>::all().when(kubeloop::predicate::generation());
    let cleanup = with(journal, async |_, _, journal: Journal| {
        journal.note("cleaned");
        anyhow::Ok(Cleanup::Done)
    });
    manager.controller("busy", unmoved_by_edits).finalizer(OURS, cleanup).reconcile(async |_, _| done());
    Operator::start(manager, client)
}

#[tokio::test]
async fn the_finalizer_goes_on_and_comes_off_a_busy_object() {
    let log = Log::start();
    for others in [vec![], vec!["other.io/hold"]] {
        let (world, journal) = (World::new().await, Journal::default());
        world.create::<Widget>("w", json!({"metadata": {"finalizers": others}, "spec": {}})).await;
        let finalizers =
            async || world.get::<Widget>("w").await.map_or(Vec::new(), |w| w.finalizers().to_vec());
        let client = Meddler::<Widget>::client(&world, Swap::Never, json!({"spec": {}}));
        let mut operator = run_with_finalizer(&world, client, &journal);
        operator.idle().await;
        assert_eq!(finalizers().await, [&others[..], &[OURS]].concat());
        world.delete::<Widget>("w").await;
        operator.idle().await;
        assert_eq!(finalizers().await, others);
        assert_ne!(journal.count("cleaned"), 0);
    }
    log.assert_no_complaints();
}

#[tokio::test]
async fn no_attempt_to_remove_the_finalizer_takes_it_off_a_successor() {
    let outcomes = join_all((1..=ATTEMPTS).map(async |write| {
        // If ours were taken off the successor, it would come back at the end of the list.
        let body = json!({"metadata": {"finalizers": [OURS, "other.io/hold"]}, "spec": {}});
        let world = World::new().await;
        world.create::<Widget>("w", body.clone()).await;
        world.delete::<Widget>("w").await;
        let client = Meddler::<Widget>::client(&world, Swap::BeforeWrite(write), body);
        run_with_finalizer(&world, client, &Journal::default()).idle().await;
        let stored = world.get::<Widget>("w").await.unwrap();
        (stored.labels().contains_key("successor"), stored.finalizers().join(" "))
    }))
    .await;
    // The third attempt is the last resort, which lands. A later swap never comes.
    let (spared, released) = ((true, format!("{OURS} other.io/hold")), (false, "other.io/hold".to_owned()));
    assert_eq!(outcomes, [vec![spared; 3], vec![released; 3]].concat());
}
