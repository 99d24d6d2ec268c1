//! Starts the manager's phases in order, and stops them in reverse.
//!
//! | Phase | Starts | Stops |
//! |---|---|---|
//! | Probes | First, on a thread of their own | Last |
//! | Servers | Next, as a cache may need a webhook to sync | Once the Lease is released |
//! | Election, or membership among shards | Once the servers answer | Once all work has ended |
//! | Caches | Once the Lease has been read, or after a second; with shards, at once | With their last handle |
//! | Work | Sharded controllers and tasks for every replica with the caches, and the rest on becoming leader | First |

use std::{collections::BTreeSet, pin::pin, sync::Arc, time::Duration};

use futures::FutureExt;
use kube::Client;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    builder::Manager,
    coordination::Coordination,
    phase::Phase,
    server::{Server, ServerSignals},
    supervision::{await_sync, crashed_cache, termination},
    task::Task,
};
use crate::{
    Caches, Error, Key,
    cache::AnyCache,
    controller::{Registration, Signals},
    executor::Executor,
    lease::{CatchUp, Standing},
    resource::Selector,
    time::later,
};

/// The API server's limit for a field manager.
const LONGEST_NAME: usize = 128;

/// How long the caches wait for the election. If they start after it is won, they need not catch up.
const ELECTION_WAIT: Duration = Duration::from_secs(1);

/// How long cancelled work gets to reach an `.await`, and a server to close.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(1);

impl Manager {
    /// Runs until SIGTERM or SIGINT, and then stops as [`run_until`](Self::run_until) does.
    pub async fn run(self, client: Client) -> Result<(), Error> {
        self.run_until(client, termination()?).await
    }

    /// Runs until `stop` completes. Then no run starts, the runs and tasks under way may finish until the
    /// [`shutdown_timeout`](Self::shutdown_timeout), the rest are cancelled, and the Lease is released.
    /// A task that fails stops it in the same way, and the first error is the result.
    ///
    /// Dropping this future cancels everything at once, as a crash would.
    pub async fn run_until(mut self, client: Client, stop: impl Future<Output = ()>) -> Result<(), Error> {
        self.check_controllers()?;
        #[cfg(feature = "admin")]
        let client = self.admin.metrics.measure_requests(client);
        let own_leases = self.own_leases(&client);
        let coordination = (self.coordinate)(&mut self, &client)?;
        self.monitor.register(self.controllers.iter().map(|declared| declared.controller.clone()).collect());
        // Only a Lease or a server needs this, and it costs each run a hop between threads.
        let isolate = coordination.is_some() || !self.servers.is_empty();
        let executor = if isolate { Executor::isolated("kubeloop-work")? } else { Executor::default() };
        #[cfg(feature = "admin")]
        let probes = self.admin.start(
            self.servers.iter().map(|it| it.checks.clone()).collect(),
            &executor,
            &client,
        )?;

        let mut phases = Phases::new(client, executor);
        let _cancel_on_drop = phases.signals.cancel.clone().drop_guard();
        let (leader_tasks, tasks): (Vec<_>, _) =
            self.tasks.into_iter().partition(|task| task.needs_leadership);
        let shards = coordination.as_ref().is_some_and(|it| it.has_shards);
        let (sharded, singletons): (Vec<_>, _) =
            self.controllers.into_iter().partition(|it| shards && !it.controller.options.singleton);
        let mut has_work = shards;
        let life = async {
            phases.start_servers(self.servers, &own_leases).await?;
            let standing = phases.start_coordination(coordination);
            let caches_predate_term =
                phases.start_caches(&self.caches, standing.clone().filter(|_| !shards)).await? || shards;
            phases.start_tasks(tasks);
            phases.start_controllers(sharded, Vec::new());
            phases.supervise(elected(standing)).await?;
            has_work = true;
            phases.start_tasks(leader_tasks);
            let behind = if caches_predate_term { self.caches.live() } else { Vec::new() };
            phases.start_controllers(singletons, behind);
            phases.supervise(std::future::pending()).await
        };
        let result = tokio::select! {
            biased;
            () = stop => Ok(()),
            Err(error) = await_sync(&self.caches, self.sync_timeout) => Err(error),
            error = crashed_cache(&self.caches) => Err(error),
            result = life => result,
        };
        let result = phases.stop(result, has_work, self.shutdown_timeout).await;
        #[cfg(feature = "admin")]
        probes.stop().await;
        result
    }

    pub(super) fn check_controllers(&self) -> Result<(), Error> {
        let mut seen = BTreeSet::new();
        for declared in &self.controllers {
            let name = &declared.controller.name;
            let options = &declared.controller.options;
            if options.finalizers.is_empty()
                && (options.has_finalizer_condition || options.cleans_up_on_leaving)
            {
                return Err(Error::usage(format!(
                    "controller {name:?} says when to clean up, and has no cleanup: add `.finalizer(name, cleanup)`"
                )));
            }
            if options.finalizers.len() > 1 {
                return Err(Error::usage(format!(
                    "controller {name:?} declares several finalizers: do all the cleanup under one"
                )));
            }
            if name.is_empty() || name.len() > LONGEST_NAME || name.contains(char::is_control) {
                return Err(Error::usage(format!(
                    "the controller name {name:?} must be 1 to {LONGEST_NAME} printable bytes"
                )));
            }
            for (labels, _) in &declared.controller.identity.former_selectors {
                Selector::parse(labels)?;
            }
            if !seen.insert(name) {
                return Err(Error::usage(format!(
                    "two controllers are named {name:?}: they would undo each other's applies"
                )));
            }
        }
        Ok(())
    }
}

struct Phases {
    client: Client,
    signals: Signals,
    servers: Phase,
    election: Phase,
    work: Phase,
}

impl Phases {
    fn new(client: Client, executor: Executor) -> Self {
        let work = Phase::new("work", executor.clone());
        Self {
            client,
            signals: Signals { stop: work.stop.clone(), cancel: CancellationToken::new(), executor },
            servers: Phase::new("servers", Executor::default()),
            election: Phase::new("election", Executor::default()),
            work,
        }
    }

    async fn start_servers(&mut self, servers: Vec<Server>, own_leases: &[Key]) -> Result<(), Error> {
        for server in servers {
            let serving = CancellationToken::new();
            let stopping = self.work.stop.child_token();
            let stop = self.servers.stop.child_token();
            let signals =
                ServerSignals { own_leases: own_leases.into(), serving: serving.clone(), stopping, stop };
            self.servers.spawn((server.run)(self.client.clone(), signals));
            self.supervise(serving.cancelled()).await?;
        }
        Ok(())
    }

    fn start_coordination(
        &mut self,
        coordination: Option<Coordination>,
    ) -> Option<watch::Receiver<Standing>> {
        let Coordination { standing, take_part, .. } = coordination?;
        self.election.spawn(take_part(self.signals.clone(), self.election.stop.clone()));
        Some(standing)
    }

    /// Tells whether another process may still write after the caches' first lists.
    async fn start_caches(
        &mut self,
        caches: &Caches,
        standing: Option<watch::Receiver<Standing>>,
    ) -> Result<bool, Error> {
        let mut leads = true;
        if let Some(mut standing) = standing {
            let decided = standing.wait_for(|standing| *standing != Standing::Undecided).map(drop);
            _ = self.supervise(timeout(ELECTION_WAIT, decided)).await?;
            leads = *standing.borrow() == Standing::Leading;
        }
        caches.start(&self.client, &self.signals.executor);
        Ok(!leads)
    }

    fn start_tasks(&mut self, tasks: Vec<Task>) {
        for task in tasks {
            self.work.spawn(task.run(self.signals.clone()));
        }
    }

    /// The last leader's writes must be in the caches that are `behind` before anything is decided from them.
    fn start_controllers(&mut self, controllers: Vec<Registration>, behind: Vec<Arc<dyn AnyCache>>) {
        let catch_up = CatchUp::of(behind);
        for controller in controllers {
            let caught_up = catch_up.wait(&|cache| controller.declares(cache));
            self.work.spawn(controller.run(self.client.clone(), self.signals.clone(), caught_up).map(Ok));
        }
    }

    /// Waits for `step`, unless something that has started fails first.
    async fn supervise<T>(&mut self, step: impl Future<Output = T>) -> Result<T, Error> {
        tokio::select! {
            biased;
            error = self.election.failure() => Err(error),
            error = self.servers.failure() => Err(error),
            error = self.work.failure() => Err(error),
            done = pin!(step) => Ok(done),
        }
    }

    async fn stop(
        mut self,
        mut result: Result<(), Error>,
        has_work: bool,
        limit: Duration,
    ) -> Result<(), Error> {
        tracing::info!(error = result.as_ref().err().map(ToString::to_string), "stopping");
        let deadline = later(Instant::now(), limit);
        if !has_work {
            // It must not win a Lease that it will not use.
            self.election.stop.cancel();
        }
        self.signals.cancel.run_until_cancelled(self.work.finish(deadline, &mut result)).await;
        self.signals.cancel.cancel();
        if self.work.finish(Instant::now() + CANCEL_TIMEOUT, &mut result).await {
            self.election.finish(later(Instant::now(), Duration::MAX), &mut result).await;
        } else {
            tracing::warn!("a run or a task is blocking its thread, so any Lease is left to run out");
            drop(self.election);
        }
        self.servers.finish(deadline.max(Instant::now() + CANCEL_TIMEOUT), &mut result).await;
        result
    }
}

/// Completes when this process may do a leader's work.
async fn elected(standing: Option<watch::Receiver<Standing>>) {
    let Some(mut standing) = standing else { return };
    if standing.wait_for(|standing| *standing == Standing::Leading).await.is_err() {
        std::future::pending::<()>().await;
    }
}
