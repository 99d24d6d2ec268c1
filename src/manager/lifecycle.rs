//! Starts everything, and stops it in order.

use std::{collections::BTreeSet, pin::pin, time::Duration};

use futures::FutureExt;
use kube::Client;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    Manager,
    election::{Election, Standing},
};
use crate::{Caches, Connection, Error, ErrorKind, controller::Signals};

/// The API server's limit for a field manager.
const LONGEST_NAME: usize = 128;

/// How often a cache that has not synced is logged.
const SYNC_REMINDER: Duration = Duration::from_secs(30);

/// How soon a cache that has crashed is noticed.
const CRASH_CHECK: Duration = Duration::from_secs(1);

type Jobs = JoinSet<Result<(), Error>>;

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
    pub async fn run_until(self, client: Client, stop: impl Future<Output = ()>) -> Result<(), Error> {
        self.check_controllers()?;
        let election = self.election.map(|settings| Election::new(settings, client.clone())).transpose()?;
        if let Some(election) = &election {
            self.monitor.follow(election);
        }
        self.monitor.register(self.controllers.iter().map(|declared| declared.controller.clone()).collect());
        #[cfg(feature = "admin")]
        let _admin = self.admin.start()?;
        self.caches.start(&client);

        let (signals, resign) = (Signals::default(), CancellationToken::new());
        let (mut work, mut campaign) = (Jobs::new(), Jobs::new());
        let elected = elected(election.as_ref().map(|election| election.standing.subscribe()));
        campaign.extend(election.map(|election| take_part(election, signals.clone(), resign.clone())));
        let (leader_tasks, tasks): (Vec<_>, _) =
            self.tasks.into_iter().partition(|task| task.needs_leadership);
        work.extend(tasks.into_iter().map(|task| task.run(signals.clone())));

        let mut ending = pin!(async {
            tokio::select! {
                biased;
                () = stop => Ok(()),
                Err(error) = await_sync(&self.caches, self.sync_timeout) => Err(error),
                error = crashed_cache(&self.caches) => Err(error),
            }
        });
        let (mut elected, mut held_back) = (pin!(elected), Some((self.controllers, leader_tasks)));
        let mut result = loop {
            tokio::select! {
                biased;
                result = &mut ending => break result,
                Some(ended) = next(&mut campaign) => break ended,
                Some(ended) = next(&mut work) => if ended.is_err() { break ended },
                () = &mut elected, if held_back.is_some() => if let Some((controllers, tasks)) = held_back.take() {
                    work.extend(controllers.into_iter().map(|one| one.run(client.clone(), signals.clone()).map(Ok)));
                    work.extend(tasks.into_iter().map(|task| task.run(signals.clone())));
                },
            }
        };

        tracing::info!(error = result.as_ref().err().map(ToString::to_string), "stopping");
        signals.stop.cancel();
        if held_back.is_some() {
            // It must not win a Lease that it will not use.
            resign.cancel();
        }
        _ = timeout(self.shutdown_timeout, drain(&mut work, &mut result)).await;
        signals.cancel.cancel();
        drain(&mut work, &mut result).await;
        resign.cancel();
        drain(&mut campaign, &mut result).await;
        result
    }

    fn check_controllers(&self) -> Result<(), Error> {
        let mut seen = BTreeSet::new();
        for declared in &self.controllers {
            let name = &declared.controller.name;
            if declared.finalizers > 1 {
                return Err(Error::usage(format!(
                    "controller {name:?} declares several finalizers: do all the cleanup under one"
                )));
            }
            if name.is_empty() || name.len() > LONGEST_NAME || name.contains(char::is_control) {
                return Err(Error::usage(format!(
                    "the controller name {name:?} must be 1 to {LONGEST_NAME} printable bytes"
                )));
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

/// Completes when this process may do a leader's work.
async fn elected(standing: Option<watch::Receiver<Standing>>) {
    let Some(mut standing) = standing else { return };
    if standing.wait_for(|standing| *standing == Standing::Leading).await.is_err() {
        std::future::pending::<()>().await;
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

async fn next(jobs: &mut Jobs) -> Option<Result<(), Error>> {
    let crashed =
        |panic| Err(Error::new(ErrorKind::Task, format!("a controller or the election failed: {panic}")));
    Some(jobs.join_next().await?.unwrap_or_else(crashed))
}

/// Waits for all of them. The first error is kept, and later ones are logged.
async fn drain(jobs: &mut Jobs, result: &mut Result<(), Error>) {
    while let Some(ended) = next(jobs).await {
        match (&*result, ended) {
            (Ok(()), ended) => *result = ended,
            (Err(_), Err(error)) => tracing::error!("{error}"),
            (Err(_), Ok(())) => {}
        }
    }
}

/// A cache whose task has died would serve old objects for ever.
async fn crashed_cache(caches: &Caches) -> Error {
    loop {
        sleep(CRASH_CHECK).await;
        let mut healths = caches.live().into_iter().map(|cache| cache.health());
        if let Some(error) =
            healths.find_map(|health| health.last_error.filter(|_| health.connection == Connection::Crashed))
        {
            return error;
        }
    }
}

/// Logs the caches that hold up the start, and fails if they do so past the limit.
async fn await_sync(caches: &Caches, limit: Option<Duration>) -> Result<(), Error> {
    let (started, limit) = (Instant::now(), limit.unwrap_or(Duration::MAX));
    let mut waiting: Vec<_> = caches.live().iter().map(std::sync::Arc::downgrade).collect();
    loop {
        sleep(limit.saturating_sub(started.elapsed()).min(SYNC_REMINDER)).await;
        waiting.retain(|cache| cache.upgrade().is_some_and(|cache| !cache.health().synced));
        let holdups: Vec<_> =
            waiting.iter().filter_map(|cache| Some(cache.upgrade()?.health().holdup())).collect();
        if holdups.is_empty() {
            return Ok(());
        }
        if started.elapsed() >= limit {
            return Err(Error::new(ErrorKind::NotSynced, format!("after {limit:?}, {}", holdups.join("; "))));
        }
        tracing::warn!("still waiting to start: {}", holdups.join("; "));
    }
}

/// Listens from now on, and completes at the first SIGTERM or SIGINT.
#[cfg(unix)]
fn termination() -> Result<impl Future<Output = ()>, Error> {
    use tokio::signal::unix::{SignalKind, signal};

    let listen = |kind| {
        signal(kind)
            .map_err(|error| Error::new(ErrorKind::Task, format!("cannot listen for signals: {error}")))
    };
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

#[cfg(not(unix))]
fn termination() -> Result<impl Future<Output = ()>, Error> {
    Ok(async { _ = tokio::signal::ctrl_c().await })
}
