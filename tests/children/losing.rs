//! No clone of a context writes once its process has lost the object.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::{coordination::v1::Lease, core::v1::ConfigMap};
use kube::{Api, api::PostParams};
use kubeloop::{Context, ErrorKind, Failure, LeaderElection, Sharding, Watch};
use kubeloop_testkit::{Fault, Operator, eventually};
use serde_json::json;

use crate::support::{Widget, World, objects::config_map, runs::Runs};

/// Whether a write through the context, and one through its client, were both refused.
async fn is_barred(cx: &Context) -> bool {
    let Err(refusal) = cx.apply(&config_map("late", fastrand::u64(..))).await else { return false };
    assert_eq!(refusal.kind(), ErrorKind::LeadershipLost, "{refusal}");
    let maps = Api::<ConfigMap>::namespaced(cx.client().clone(), cx.key().namespace().unwrap());
    assert!(maps.get_opt("raw").await.unwrap().is_none());
    maps.create(&PostParams::default(), &config_map("raw", ""))
        .await
        .unwrap_err()
        .to_string()
        .contains("has lost")
}

#[tokio::test]
async fn a_task_that_outlives_its_run_stops_writing_when_the_lease_is_lost() {
    let world = World::new().await;
    world.widget("w").await;
    let mut manager = world.manager();
    let election =
        LeaderElection::new("lease").namespace(&world.namespace).retry_period(Duration::from_millis(200));
    manager.leader_election(election);
    let mut runs = Runs::of(manager.controller("widgets", Watch::<Widget>::all()));
    let _operator = world.run(manager);
    let cx = Context::clone(&*runs.next().await);
    assert!(!is_barred(&cx).await);
    world.merge::<Lease>("lease", json!({"spec": {"holderIdentity": "another"}})).await;
    eventually("its writes to fail", async || is_barred(&cx).await).await;
}

#[tokio::test]
async fn the_error_of_a_contexts_client_names_its_cause_and_not_the_layers_that_it_passed() {
    let world = World::new().await;
    let (_operator, run) = world.first_run().await;
    let _outage = world.proxy.inject(|_| true, Fault::Refuse);
    let maps = Api::<ConfigMap>::namespaced(run.client().clone(), &world.namespace);
    let error = maps.get("any").await.unwrap_err();
    let failure = Failure::Error(Arc::new(error)).to_string();
    assert!(!failure.is_empty() && !failure.contains("ServiceError"), "{failure}");
}

#[tokio::test]
async fn a_task_that_outlives_its_run_stops_writing_when_its_shard_moves() {
    const OWNERS: usize = 24;
    let world = World::new().await;
    let replica = |identity: &str| -> (Operator, Runs) {
        let mut manager = world.manager();
        let sharding = Sharding::new("shards").namespace(&world.namespace).identity(identity);
        manager.sharding(sharding.retry_period(Duration::from_millis(200)));
        let runs = Runs::of(manager.controller("widgets", Watch::<Widget>::all()));
        (world.run(manager), runs)
    };
    let (_first, mut runs) = replica("first");
    let mut contexts = Vec::new();
    for number in 0..OWNERS {
        world.widget(&format!("w{number}")).await;
        contexts.push(Context::clone(&*runs.next().await));
    }
    drop(runs);
    let (_second, mut runs) = replica("second");
    let moved = runs.next().await;
    assert!(is_barred(contexts.iter().find(|cx| cx.key() == moved.key()).unwrap()).await);
    let still_held = futures::future::join_all(contexts.iter().map(is_barred)).await;
    assert!(still_held.contains(&false));
}
