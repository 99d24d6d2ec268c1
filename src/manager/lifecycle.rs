//! Starts everything, and stops it in order.

use std::{collections::BTreeSet, time::Duration};

use kube::Client;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

use super::Manager;
use crate::{Caches, Error, ErrorKind, controller::Signals};

/// The API server's limit for a field manager.
const LONGEST_NAME: usize = 128;

/// How often a cache that has not synced is logged.
const SYNC_REMINDER: Duration = Duration::from_secs(30);

impl Manager {
    /// Runs until SIGTERM or SIGINT, and then stops as [`run_until`](Self::run_until) does.
    pub async fn run(self, client: Client) -> Result<(), Error> {
        self.run_until(client, termination()?).await
    }

    /// Runs until `stop` completes. Then no run starts, those under way may finish until the
    /// [`shutdown_timeout`](Self::shutdown_timeout), and the rest are cancelled.
    ///
    /// Dropping this future cancels everything at once, as a crash would.
    pub async fn run_until(self, client: Client, stop: impl Future<Output = ()>) -> Result<(), Error> {
        self.check_names()?;
        self.monitor.register(self.controllers.iter().map(|declared| declared.controller.clone()).collect());
        self.caches.start(&client);
        let signals = Signals::default();
        let mut running = JoinSet::new();
        for controller in self.controllers {
            running.spawn(controller.run(client.clone(), signals.clone()));
        }
        let result = tokio::select! {
            biased;
            () = stop => Ok(()),
            Err(error) = await_sync(&self.caches, self.sync_timeout) => Err(error),
            Some(Err(panic)) = running.join_next() => Err(Error::new(ErrorKind::Task, format!("a controller failed: {panic}"))),
            () = std::future::pending() => Ok(()),
        };
        signals.stop.cancel();
        _ = timeout(self.shutdown_timeout, async { while running.join_next().await.is_some() {} }).await;
        signals.cancel.cancel();
        while running.join_next().await.is_some() {}
        result
    }

    fn check_names(&self) -> Result<(), Error> {
        let mut seen = BTreeSet::new();
        for name in self.controllers.iter().map(|declared| &declared.controller.name) {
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
