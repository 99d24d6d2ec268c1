//! Runs some of a controller's objects once each, with a draft in place of their writes.

use std::{collections::BTreeSet, future::ready, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::{FutureExt, stream::SelectAll};
use kube::Client;
use parking_lot::Mutex;
use tokio::{sync::mpsc, time::timeout};

use super::{dispatcher::Signals, registration::Registration};
use crate::{
    Key,
    controller::core::{Job, Next, RunRecord},
    error::panic_text,
    executor::Executor,
    plan::{Draft, Findings},
    write::Target,
};

/// How soon it is noticed that an object went before its run.
const CHECK_FOR_GONE: Duration = Duration::from_millis(250);

impl Registration {
    /// Calls `report` once for each key, with nothing for an object that has gone meanwhile.
    pub(crate) async fn plan(
        self,
        client: Client,
        keys: BTreeSet<Key>,
        ignores_pause: bool,
        report: impl Fn(Option<Findings>),
    ) {
        let caches = self.running_caches();
        let Self { controller, mut dispatcher } = self;
        let mut outstanding = keys.len();
        let (sender, mut ended) = mpsc::channel(outstanding.max(1));
        let unstarted = Arc::new(Mutex::new(keys));

        dispatcher.triggers = SelectAll::new();
        let runner = std::mem::replace(&mut dispatcher.runner, Box::new(|_, _, _, _| ready(None).boxed()));
        let to_start = unstarted.clone();
        dispatcher.runner = Box::new(move |client, tenure, start, job| {
            if !matches!(job, Job::Reconcile { .. }) || !to_start.lock().remove(&start.key) {
                return ready(None).boxed();
            }
            let controller = controller.clone();
            let sender = sender.clone();
            let draft = Draft::new(ignores_pause);
            let object = Target { kind: controller.kind.clone(), key: start.key.clone() };
            let run =
                AssertUnwindSafe(draft.clone().scope(runner(client, tenure, start, job))).catch_unwind();
            async move {
                let failure = match run.await {
                    Ok(ending) => ending.map(|(record, next)| failure_of(record, next, &draft)),
                    Err(panic) => Some(Some(format!("it panicked: {}", panic_text(&*panic)))),
                };
                let findings =
                    failure.map(|failure| Findings::of(&draft, &controller.name, &object, failure));
                _ = sender.send(findings).await;
                None
            }
            .boxed()
        });

        let collect = async move {
            while outstanding > 0 {
                if let Ok(Some(findings)) = timeout(CHECK_FOR_GONE, ended.recv()).await {
                    outstanding -= 1;
                    report(findings);
                    continue;
                }
                let mut absent = unstarted.lock().clone();
                for cache in &caches {
                    cache.look(&mut |contents| absent.retain(|key| contents.identity(key).is_none()));
                }
                let gone = absent.iter().filter(|key| unstarted.lock().remove(key)).count();
                outstanding -= gone;
                (0..gone).for_each(|_| report(None));
            }
        };
        let (stop, cancel) = Default::default();
        tokio::select! {
            () = collect => {}
            () = dispatcher.run(client, Signals { stop, cancel, executor: Executor::default() }) => {}
        }
    }
}

fn failure_of(record: RunRecord, next: Next, draft: &Draft) -> Option<String> {
    if matches!(next, Next::Succeeded { requeue: Some(Duration::ZERO) }) {
        draft.note_unknown("what its next run does, which follows at once".into());
    }
    record.error.map(Into::into)
}
