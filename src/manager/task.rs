//! The user's background tasks.

use std::panic::AssertUnwindSafe;

use futures::{FutureExt, future::BoxFuture};
use tokio_util::sync::CancellationToken;

use super::Manager;
use crate::{
    Error, ErrorKind,
    controller::Signals,
    error::{describe, panic_text},
};

use crate::error::BoxError;

/// Tells a [task](Manager::task) that its manager is stopping. Cloning is cheap.
#[derive(Clone, Debug)]
pub struct Stop(CancellationToken);

impl Stop {
    /// Completes once the task should finish. It borrows nothing, so it can be handed to a server.
    pub fn requested(&self) -> impl Future<Output = ()> + Send + use<> {
        self.0.clone().cancelled_owned()
    }

    /// Whether the task should finish.
    pub fn is_requested(&self) -> bool {
        self.0.is_cancelled()
    }
}

pub(super) struct Task {
    name: String,
    pub(super) needs_leadership: bool,
    work: Box<dyn FnOnce(Stop) -> BoxFuture<'static, Result<(), BoxError>> + Send>,
}

impl Task {
    pub(super) async fn run(self, signals: Signals) -> Result<(), Error> {
        let Self { name, work, .. } = self;
        let work = signals.cancel.run_until_cancelled(async { work(Stop(signals.stop.child_token())).await });
        let failure = match AssertUnwindSafe(work).catch_unwind().await {
            Ok(Some(Ok(()))) => return Ok(()),
            Ok(None) => {
                tracing::warn!(task = name, "cancelled a task that had not finished");
                return Ok(());
            }
            Ok(Some(Err(error))) => format!("failed: {}", describe(&*error)),
            Err(panic) => format!("panicked: {}", panic_text(&*panic)),
        };
        Err(Error::new(ErrorKind::Task, format!("the task {name:?} {failure}")))
    }
}

impl Manager {
    /// Runs `work` beside the controllers: it starts when this process leads, or at once if there is no
    /// election. It does not wait for caches, for which there is [`Cache::synced`](crate::Cache::synced).
    ///
    /// When the [`Stop`] is requested, it has until the [`shutdown_timeout`](Self::shutdown_timeout) to
    /// finish. If the Lease is lost, it is cancelled at once. It may finish early, but an error or a
    /// panic stops the manager with [`ErrorKind::Task`].
    pub fn task<F, E>(&mut self, name: &str, work: impl FnOnce(Stop) -> F + Send + 'static) -> &mut Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.add_task(name, true, work)
    }

    /// A [`task`](Self::task) that runs on standbys too, such as a webhook server.
    pub fn task_on_every_replica<F, E>(
        &mut self,
        name: &str,
        work: impl FnOnce(Stop) -> F + Send + 'static,
    ) -> &mut Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.add_task(name, false, work)
    }

    fn add_task<F, E>(
        &mut self,
        name: &str,
        needs_leadership: bool,
        work: impl FnOnce(Stop) -> F + Send + 'static,
    ) -> &mut Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError>,
    {
        let work = Box::new(|stop| work(stop).map(|result| result.map_err(Into::into)).boxed());
        self.tasks.push(Task { name: name.into(), needs_leadership, work });
        self
    }
}
