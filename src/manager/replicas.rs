//! How this process agrees with its replicas: by an election, or by shards.

use futures::FutureExt;
use kube::Client;
use tokio_util::sync::CancellationToken;

use super::{builder::Manager, coordination::Coordination};
use crate::{
    Error, Key,
    controller::Signals,
    lease::Election,
    shard::{Declarations, Membership},
};

impl Manager {
    pub(super) fn own_leases(&self, client: &Client) -> Vec<Key> {
        let sharded = self.sharding.as_ref().map(|sharding| &sharding.lease);
        let Some(lease) = sharded.or(self.election.as_ref()) else { return Vec::new() };
        let namespace = lease.namespace.as_deref().unwrap_or(client.default_namespace());
        let mut names = sharded.map(|lease| crate::shard::member_names(&lease.name)).unwrap_or_default();
        names.push(lease.name.clone());
        names.iter().map(|name| Key::namespaced(namespace, name)).collect()
    }

    pub(super) fn by_election(&mut self, client: &Client) -> Result<Option<Coordination>, Error> {
        let Some(settings) = self.election.take() else { return Ok(None) };
        let election = Election::new(settings, client.clone())?;
        self.monitor.follow(&election);
        Ok(Some(Coordination {
            has_shards: false,
            standing: election.standing.subscribe(),
            take_part: Box::new(|signals, resign| take_part(election, signals, resign).boxed()),
        }))
    }

    pub(super) fn by_shards(&mut self, client: &Client) -> Result<Option<Coordination>, Error> {
        let Some(sharding) = self.sharding.take() else { return Ok(None) };
        let declarations = Declarations {
            controllers: &self.controllers,
            has_leader_tasks: self.tasks.iter().any(|task| task.needs_leadership),
            caches: &self.caches,
            election: self.election.as_ref(),
            shutdown_timeout: self.shutdown_timeout,
        };
        let membership = Membership::new(sharding, declarations, client.clone())?;
        self.monitor.follow_shards(&membership);
        Ok(Some(Coordination {
            has_shards: true,
            standing: membership.standing.subscribe(),
            take_part: Box::new(|signals, resign| membership.take_part(signals, resign).boxed()),
        }))
    }
}

/// Campaigns until it is told to resign. If it ends in any other way, all work is cancelled.
async fn take_part(mut election: Election, signals: Signals, resign: CancellationToken) -> Result<(), Error> {
    // Dropped in reverse, so that no run starts once the others are cancelled.
    let cancel = signals.cancel.drop_guard();
    let _stop = signals.stop.drop_guard();
    if let Some(lost) = resign.run_until_cancelled(election.campaign()).await {
        return Err(lost);
    }
    cancel.disarm();
    election.release().await;
    Ok(())
}
