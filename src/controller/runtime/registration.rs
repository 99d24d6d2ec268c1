//! A controller that has been declared, and how it is run.

use std::{
    future::ready,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use futures::{FutureExt, future::BoxFuture};
use kube::Client;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::dispatcher::{Dispatcher, Signals};
use crate::{Key, RunSummary, cache::AnyCache, controller::shared::Controller, executor::Executor};

pub(crate) struct Registration {
    pub(crate) controller: Arc<Controller>,
    pub(in crate::controller) dispatcher: Dispatcher,
}

impl Registration {
    /// The cache of the controller's own kind.
    pub(crate) fn primary(&self) -> Option<Arc<dyn AnyCache>> {
        self.dispatcher.declared.first().map(|declared| declared.cache())
    }

    /// The caches whose objects it runs: the primary one, and those of the objects that may have left it.
    pub(crate) fn running_caches(&self) -> Vec<Arc<dyn AnyCache>> {
        let others = self.dispatcher.declared.iter().map(|declared| declared.cache());
        self.primary().into_iter().chain(others.filter(|cache| cache.scope().only_deleting)).collect()
    }

    /// The caches of its `owns` watches.
    pub(crate) fn owned_caches(&self) -> impl Iterator<Item = Arc<dyn AnyCache>> {
        self.dispatcher
            .declared
            .iter()
            .filter(|declared| declared.is_owned())
            .map(|declared| declared.cache())
    }

    pub(crate) fn declares(&self, cache: &Arc<dyn AnyCache>) -> bool {
        self.dispatcher.declared.iter().any(|declared| Arc::ptr_eq(&declared.cache(), cache))
    }

    /// Lets the dispatcher carry out the first job for `key`, and no other. Nothing publishes its Events.
    pub(crate) async fn run_once(self, client: Client, key: Key) -> RunSummary {
        let Self { controller, mut dispatcher } = self;
        let summary = controller.summary.get_or_init(|| Mutex::new(RunSummary::new()));
        let runner = std::mem::replace(&mut dispatcher.runner, Box::new(|_, _, _, _| ready(None).boxed()));
        let has_begun = AtomicBool::new(false);
        let ended = CancellationToken::new();
        let end = ended.clone();
        dispatcher.runner = Box::new(move |client, tenure, start, job| {
            if start.key != key || has_begun.swap(true, Ordering::Relaxed) {
                return ready(None).boxed();
            }
            // Also if the job panics.
            let ends_on_drop = end.clone().drop_guard();
            runner(client, tenure, start, job).inspect(move |_| drop(ends_on_drop)).boxed()
        });
        let (stop, cancel) = Default::default();
        let signals = Signals { stop, cancel, executor: Executor::default() };
        ended.run_until_cancelled(dispatcher.run(client, signals)).await;
        std::mem::replace(&mut summary.lock(), RunSummary::new())
    }

    /// Nothing runs before `caught_up` completes.
    pub(crate) fn run(
        self,
        client: Client,
        signals: Signals,
        caught_up: impl Future<Output = ()> + Send + 'static,
    ) -> BoxFuture<'static, ()> {
        let Self { controller, dispatcher } = self;
        Box::pin(async move {
            if signals.stop.run_until_cancelled(caught_up).await.is_none() {
                return;
            }
            tokio::select! {
                biased;
                () = dispatcher.run(client.clone(), signals.clone()) => {}
                () = controller.recorder.publish_events(&client) => {}
            }
            if !signals.cancel.is_cancelled() {
                signals.cancel.run_until_cancelled(controller.recorder.flush_events(&client)).await;
            }
        })
    }
}
