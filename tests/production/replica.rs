//! Replicas of an operator that note when they work.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::Client;
use kubeloop::{Action, Error, LeaderElection, Manager, Monitor, Watch};
use kubeloop_testkit::eventually;
use tokio_util::task::AbortOnDropHandle;

use crate::support::{Journal, Widget, World};

pub const LEASE: &str = "widgets";

/// The shortest timings that a busy machine can keep.
pub const LEASE_DURATION: Duration = Duration::from_secs(7);
pub const RENEW_DEADLINE: Duration = Duration::from_secs(5);
pub const RETRY_PERIOD: Duration = Duration::from_millis(500);

pub fn brisk(world: &World, identity: &str) -> LeaderElection {
    let election = LeaderElection::new(LEASE).namespace(&world.namespace).identity(identity);
    election.lease_duration(LEASE_DURATION).renew_deadline(RENEW_DEADLINE).retry_period(RETRY_PERIOD)
}

/// No timer fires during a test, so whatever happens is the watch's doing.
pub fn sluggish(world: &World, identity: &str) -> LeaderElection {
    let hours = Duration::from_hours;
    brisk(world, identity).lease_duration(hours(3)).renew_deadline(hours(2)).retry_period(hours(1))
}

/// Each run notes "NAME runs", never finishes, and notes "NAME is cancelled".
pub fn replica(world: &World, name: &'static str, election: LeaderElection, journal: &Journal) -> Manager {
    let (mut manager, journal) = (world.manager(), journal.clone());
    manager.leader_election(election).shutdown_timeout(Duration::ZERO);
    manager.controller("widgets", Watch::<Widget>::all()).reconcile(move |_, _| {
        let work = hang(journal.clone(), name);
        async { work.await.map(|()| Action::await_change()) }
    });
    manager
}

pub async fn hang(journal: Journal, name: &str) -> Result<(), Error> {
    struct Farewell<'a>(Journal, &'a str);
    impl Drop for Farewell<'_> {
        fn drop(&mut self) {
            self.0.note(format!("{} is cancelled", self.1));
        }
    }
    journal.note(format!("{name} runs"));
    let _farewell = Farewell(journal, name);
    std::future::pending().await
}

/// Runs a manager that is expected to end by itself.
pub fn until_it_fails(manager: Manager, client: Client) -> impl Future<Output = Error> {
    let task = AbortOnDropHandle::new(tokio::spawn(manager.run_until(client, std::future::pending())));
    async {
        eventually("the manager to end", || async { task.is_finished() }).await;
        task.await.unwrap().unwrap_err()
    }
}

pub async fn noted(journal: &Journal, entry: &str) {
    eventually(entry, || async { journal.count(entry) > 0 }).await;
}

pub fn leads(monitor: &Monitor) -> bool {
    monitor.is_leader()
}

pub async fn lease(world: &World) -> LeaseSpec {
    world.get::<Lease>(LEASE).await.and_then(|lease| lease.spec).unwrap_or_default()
}

pub async fn holder(world: &World) -> String {
    lease(world).await.holder_identity.unwrap_or_default()
}

/// Waits until the Lease has been renewed for longer than it lasts.
pub async fn outlast_a_term(world: &World) {
    let renewed = || async { lease(world).await.renew_time.unwrap().0 };
    let end = renewed().await + LEASE_DURATION + RETRY_PERIOD * 4;
    eventually("renewals", || async { renewed().await > end }).await;
}
