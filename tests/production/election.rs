//! Of two replicas, only one ever reconciles.

use k8s_openapi::api::coordination::v1::Lease;
use kubeloop::ErrorKind;
use kubeloop_testkit::{Fault, Operator, Request, eventually};
use serde_json::json;

use crate::{
    replica::{
        LEASE, LEASE_DURATION, brisk, holder, leads, lease, noted, outlast_a_term, replica, sluggish,
        until_it_fails,
    },
    support::{Journal, World},
};

const HANDOVER: [&str; 3] = ["a runs", "a is cancelled", "b runs"];

async fn world() -> (World, Journal) {
    let world = World::new().await;
    world.widget("w").await;
    (world, Journal::default())
}

fn writes_lease(request: &Request) -> bool {
    request.resource() == Some("leases") && request.method() != "GET"
}

#[tokio::test]
async fn a_clean_stop_hands_over_without_waiting_for_any_timer() {
    let (world, journal) = world().await;
    let a = world.run(replica(&world, "a", sluggish(&world, "a"), &journal));
    noted(&journal, "a runs").await;
    let mut b = world.run(replica(&world, "b", sluggish(&world, "b"), &journal));
    b.idle().await;
    assert_eq!(b.monitor().report()["leader"], json!({"lease": LEASE, "identity": "b", "leading": false}));

    let former = a.monitor().clone();
    a.stop().await.unwrap();
    noted(&journal, "b runs").await;
    assert_eq!(journal.entries(), HANDOVER);
    assert!(leads(b.monitor()) && !leads(&former));
    assert_eq!(lease(&world).await.lease_transitions, Some(1));
}

#[tokio::test]
async fn a_standby_keeps_a_warm_cache_and_writes_nothing() {
    let (world, journal) = world().await;
    let _a = Operator::start(replica(&world, "a", brisk(&world, "a"), &journal), world.client.clone());
    noted(&journal, "a runs").await;
    let mut b = world.run(replica(&world, "b", brisk(&world, "b"), &journal));
    outlast_a_term(&world).await;
    b.idle().await;
    assert_eq!(b.monitor().report()["caches"][0]["objects"], 1);
    b.stop().await.unwrap();
    assert!(world.proxy.requests().iter().all(|request| request.method() == "GET"));
    assert_eq!(journal.entries(), ["a runs"]);
}

#[tokio::test]
async fn a_killed_leader_is_replaced_only_when_its_term_has_run_out() {
    let (world, journal) = world().await;
    let a = world.run(replica(&world, "a", brisk(&world, "a"), &journal));
    noted(&journal, "a runs").await;
    let mut b = world.run(replica(&world, "b", brisk(&world, "b"), &journal));
    b.idle().await;

    let killed = a.monitor().clone();
    drop(a);
    let last_renewal = lease(&world).await.renew_time.unwrap().0;
    noted(&journal, "b runs").await;
    assert!(lease(&world).await.acquire_time.unwrap().0 >= last_renewal + LEASE_DURATION);
    assert_eq!(journal.entries(), HANDOVER);
    assert!(!leads(&killed));
}

async fn a_cut_off_leader_stops_before_its_successor_starts(fault: Fault) {
    let (world, journal) = world().await;
    let mut manager = replica(&world, "a", brisk(&world, "a"), &journal);
    manager.shutdown_timeout(std::time::Duration::MAX);
    let a = until_it_fails(manager, world.proxy.client());
    noted(&journal, "a runs").await;
    let mut b = Operator::start(replica(&world, "b", brisk(&world, "b"), &journal), world.client.clone());
    b.idle().await;

    let _partition = world.proxy.inject(|_| true, fault);
    let error = a.await;
    assert_eq!(error.kind(), ErrorKind::LeadershipLost);
    assert!(error.to_string().contains("not renewed for 5s: cannot "), "{error}");
    noted(&journal, "b runs").await;
    assert_eq!(journal.entries(), HANDOVER);
}

#[tokio::test]
async fn a_leader_stops_in_time_if_its_requests_fail_hang_or_are_retried_by_the_client() {
    let faults =
        [Fault::Refuse, Fault::Hold, Fault::HoldRequest, Fault::status(503, "ServiceUnavailable", "busy")];
    futures::future::join_all(faults.map(a_cut_off_leader_stops_before_its_successor_starts)).await;
}

#[tokio::test]
async fn a_leader_survives_a_hung_renewal_a_lost_reply_and_an_edit() {
    let (world, journal) = world().await;
    let a = world.run(replica(&world, "a", brisk(&world, "a"), &journal));
    noted(&journal, "a runs").await;
    for fault in [Fault::HoldRequest, Fault::LoseReply] {
        let rule = world.proxy.inject(writes_lease, fault).times(1);
        eventually("the fault to strike", || async { rule.hits() > 0 }).await;
        let later = k8s_openapi::jiff::Timestamp::now();
        eventually("a renewal", || async { lease(&world).await.renew_time.unwrap().0 > later }).await;
    }
    world.merge::<Lease>(LEASE, json!({"metadata": {"labels": {"team": "web"}}})).await;
    outlast_a_term(&world).await;
    assert!(leads(a.monitor()));
    assert_eq!(journal.entries(), ["a runs"]);
    assert!(world.get::<Lease>(LEASE).await.unwrap().metadata.labels.is_some());
}

#[tokio::test]
async fn a_deposed_leader_stops_at_once_and_leaves_the_lease_alone() {
    let (world, journal) = world().await;
    let a = until_it_fails(replica(&world, "a", sluggish(&world, "a"), &journal), world.proxy.client());
    noted(&journal, "a runs").await;
    world.merge::<Lease>(LEASE, json!({"spec": {"holderIdentity": "usurper"}})).await;
    let error = a.await;
    assert_eq!(error.kind(), ErrorKind::LeadershipLost);
    assert!(error.to_string().contains(r#""usurper" has taken it"#), "{error}");
    assert_eq!(journal.entries(), HANDOVER[..2]);
    assert_eq!(holder(&world).await, "usurper");
}

#[tokio::test]
async fn a_deleted_lease_is_restored_by_its_leader() {
    let (world, journal) = world().await;
    let _a = world.run(replica(&world, "a", sluggish(&world, "a"), &journal));
    noted(&journal, "a runs").await;
    let mut b = world.run(replica(&world, "b", sluggish(&world, "b"), &journal));
    b.idle().await;
    world.delete::<Lease>(LEASE).await;
    eventually("the Lease to return", || async { holder(&world).await == "a" }).await;
    b.idle().await;
    assert_eq!(journal.entries(), ["a runs"]);
}

#[tokio::test]
async fn a_release_that_hangs_does_not_hold_up_the_exit() {
    let (world, journal) = world().await;
    let a = world.run(replica(&world, "a", sluggish(&world, "a"), &journal));
    noted(&journal, "a runs").await;
    let _hang = world.proxy.inject(writes_lease, Fault::HoldRequest);
    a.stop().await.unwrap();
    assert_eq!(holder(&world).await, "a");
}
