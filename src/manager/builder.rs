//! The declaration of everything that one process runs.

use std::{fmt, time::Duration};

use kube::Client;

use super::{
    coordination::Coordination,
    rights::Rights,
    server::Server,
    task::{Stop, Task},
};
use crate::{
    Caches, ControllerBuilder, Error, LeaderElection, Monitor, Namespaces, Object, Sharding, Watch,
    controller::Registration, error::BoxError,
};

/// The call that declares an election or shards names this function, so a program links only what it uses.
type Coordinate = fn(&mut Manager, &Client) -> Result<Option<Coordination>, Error>;

/// Runs controllers, shares their caches, and stops them cleanly.
///
/// It needs no cluster until [`run`](Self::run).
pub struct Manager {
    pub(super) caches: Caches,
    /// Those of each watch that names none. `None` is all.
    pub(super) namespaces: Option<Namespaces>,
    pub(super) controllers: Vec<Registration>,
    pub(super) tasks: Vec<Task>,
    pub(super) election: Option<LeaderElection>,
    pub(super) sharding: Option<Sharding>,
    pub(super) coordinate: Coordinate,
    pub(crate) servers: Vec<Server>,
    pub(crate) grants: Rights,
    pub(super) monitor: Monitor,
    #[cfg(feature = "admin")]
    pub(super) admin: crate::admin::Admin,
    pub(super) sync_timeout: Option<Duration>,
    pub(super) shutdown_timeout: Duration,
}

impl Manager {
    /// A manager whose watches cover all namespaces.
    pub fn new() -> Self {
        Self::with(None)
    }

    /// A manager whose watches cover these namespaces, unless one names its own.
    pub fn namespaced(namespaces: impl Into<Namespaces>) -> Self {
        Self::with(Some(namespaces.into()))
    }

    fn with(namespaces: Option<Namespaces>) -> Self {
        let caches = Caches::new(namespaces.clone());
        let monitor = Monitor::new(caches.clone());
        Self {
            caches,
            namespaces,
            controllers: Vec::new(),
            tasks: Vec::new(),
            election: None,
            sharding: None,
            coordinate: |_, _| Ok(None),
            servers: Vec::new(),
            grants: Rights::default(),
            #[cfg(feature = "admin")]
            admin: crate::admin::Admin::new(&monitor),
            monitor,
            sync_timeout: None,
            shutdown_timeout: Duration::from_secs(25),
        }
    }

    /// Starts to declare a controller for the objects of `watch`.
    ///
    /// `name` is its field manager, and labels its logs and metrics. Keep it from release to release, or name
    /// the old one with [`succeeds`](ControllerBuilder::succeeds).
    pub fn controller<K: Object>(&mut self, name: &str, watch: Watch<K>) -> ControllerBuilder<'_, K> {
        ControllerBuilder::new(&mut self.controllers, self.caches.clone(), name, watch)
    }

    /// The shared caches, for code outside the controllers.
    pub fn caches(&self) -> &Caches {
        &self.caches
    }

    /// A view of the manager that can be kept while it runs.
    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    /// Runs the controllers and [tasks](Self::task) only while this process holds a Lease. Until then it
    /// fills its caches and writes nothing.
    ///
    /// If it loses the Lease, they are cancelled at once and [`run`](Self::run) fails with
    /// [`LeadershipLost`](crate::ErrorKind::LeadershipLost): exit, and be restarted as a standby.
    ///
    /// Default: no election, so every replica reconciles.
    pub fn leader_election(&mut self, election: LeaderElection) -> &mut Self {
        self.election = Some(election);
        if self.sharding.is_none() {
            self.coordinate = Self::by_election;
        }
        self
    }

    /// Spreads the objects of every controller over the live replicas. Each replica runs its own, and stores only
    /// those and their children. [Tasks](Self::task) and [singletons](ControllerBuilder::singleton) run on one.
    ///
    /// A replica that cannot renew its Lease cancels its runs, and joins again when it can. If it ran the singletons,
    /// [`run`](Self::run) fails with [`LeadershipLost`](crate::ErrorKind::LeadershipLost) instead.
    ///
    /// It takes the place of a [`leader_election`](Self::leader_election) on the same Lease. While replicas with
    /// that election or with other shards hold the Lease, this one waits.
    pub fn sharding(&mut self, sharding: Sharding) -> &mut Self {
        self.sharding = Some(sharding);
        self.coordinate = Self::by_shards;
        self
    }

    /// Runs `work` beside the controllers: it starts when this process leads, or at once if there is no
    /// election. It does not wait for caches, for which there is [`Cache::synced`](crate::Cache::synced).
    ///
    /// When the [`Stop`] is requested, it has until the [`shutdown_timeout`](Self::shutdown_timeout) to
    /// finish. If the Lease is lost, it is cancelled at once. It may finish early, but an error or a
    /// panic stops the manager with [`ErrorKind::Task`](crate::ErrorKind::Task).
    pub fn task<F, E>(&mut self, name: &str, work: impl FnOnce(Stop) -> F + Send + 'static) -> &mut Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.tasks.push(Task::new(name, true, work));
        self
    }

    /// A [`task`](Self::task) that runs on standbys too.
    pub fn task_on_every_replica<F, E>(
        &mut self,
        name: &str,
        work: impl FnOnce(Stop) -> F + Send + 'static,
    ) -> &mut Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.tasks.push(Task::new(name, false, work));
        self
    }

    /// Makes [`run`](Self::run) fail if a cache has not synced this long after the start. The error
    /// names the cache and the reason.
    ///
    /// Default: no limit. The reason is logged, and a CRD or a role that comes late is picked up.
    pub fn sync_timeout(&mut self, limit: Duration) -> &mut Self {
        self.sync_timeout = Some(limit);
        self
    }

    /// How long runs and tasks may go on after the signal to stop, before they are cancelled. A run in a
    /// [shard](Self::sharding) that is moving to another replica gets as long.
    ///
    /// Default: 25 s. With up to 3 s more to release the Lease, that fits in
    /// a Pod's default grace period of 30 s.
    pub fn shutdown_timeout(&mut self, limit: Duration) -> &mut Self {
        self.shutdown_timeout = limit;
        self
    }
}

impl Default for Manager {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.controllers.iter().map(|declared| &declared.controller.name).collect();
        f.debug_struct("Manager")
            .field("controllers", &names)
            .field("caches", &self.caches)
            .finish_non_exhaustive()
    }
}
