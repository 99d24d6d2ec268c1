//! Runs each object once, with dry runs in place of its writes.

use std::{collections::BTreeSet, time::Duration};

use futures::future::join_all;
use kube::Client;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::builder::Manager;
use crate::{
    Connection, Error, ErrorKind, Key,
    cache::{AnyCache, View},
    controller::Registration,
    executor::Executor,
    plan::{Findings, Plan, PlanOptions, dry_run_client},
    resource::Selector,
    store::Filter,
};

/// How long a list may keep failing. Somebody is waiting for the plan, so it does not sit out an outage.
const OUTAGE_LIMIT: Duration = Duration::from_secs(10);

/// A failure is no change to a cache, so it has to be looked for.
const HEALTH_CHECK: Duration = Duration::from_millis(100);

impl Manager {
    /// Runs each object of each [`plannable`](crate::ControllerBuilder::plannable) controller once against the live
    /// cluster, and tells what a real run would write. It can run beside the operator, and needs the same rights.
    ///
    /// Nothing is stored: each write is a dry run, no Lease is taken, and no Event is published. No task, server or
    /// trigger starts. A reconciler that keeps a client of its own must be given a
    /// [`dry_run_client`](crate::plan::dry_run_client).
    ///
    /// It fails if no controller is plannable, or if a kind cannot be listed. A run that fails is part of the plan.
    pub async fn plan(mut self, client: Client, options: PlanOptions) -> Result<Plan, Error> {
        self.check_controllers()?;
        let selector = options.selector()?;
        let (controllers, left_out) = self.take_plannable()?;
        // A second line of defence, as each run makes its own writes dry runs.
        let client = dry_run_client(&client);
        self.caches.start(&client, &Executor::default());
        let started = Instant::now();
        for cache in self.caches.live() {
            await_list(&*cache, started, self.sync_timeout).await?;
        }

        let mut selected = Vec::new();
        for controller in controllers {
            let mut keys = BTreeSet::new();
            for cache in controller.running_caches() {
                keys.extend(select(&*cache, &options, &selector).await?);
            }
            selected.push((keys, controller));
        }
        let total = selected.iter().map(|(keys, _)| keys.len()).sum();
        if let (0, Some(name)) = (total, &options.name) {
            return Err(Error::usage(format!(
                "no plannable controller has an object {name:?} within these limits"
            )));
        }

        options.report_progress(0, total);
        let state = Mutex::new((Plan { left_out, ..Plan::default() }, 0));
        let report = |findings: Option<Findings>| {
            let (plan, done) = &mut *state.lock();
            if let Some(findings) = findings {
                findings.add_to(plan);
            }
            *done += 1;
            options.report_progress(*done, total);
        };
        let run =
            |(keys, it): (_, Registration)| it.plan(client.clone(), keys, options.includes_paused, &report);
        join_all(selected.into_iter().map(run).collect::<Vec<_>>()).await;

        let (mut plan, _) = state.into_inner();
        plan.objects.sort_by(|a, b| (&a.controller, &a.object).cmp(&(&b.controller, &b.object)));
        plan.bookkeeping.sort();
        plan.paused.sort();
        Ok(plan)
    }

    /// Of the others only the names are left, so the caches that only they declare never start.
    fn take_plannable(&mut self) -> Result<(Vec<Registration>, Vec<String>), Error> {
        let (plannable, others): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.controllers).into_iter().partition(|it| it.controller.options.plannable);
        let left_out: Vec<_> = others.into_iter().map(|it| it.controller.name.to_string()).collect();
        if plannable.is_empty() {
            return Err(Error::usage(format!(
                "there is nothing to plan, as every controller is left out: {left_out:?}. Add `.plannable()` to \
                 each whose reconciler has no effect outside the cluster, or wraps each in `Context::effect`"
            )));
        }
        Ok((plannable, left_out))
    }
}

async fn await_list(cache: &dyn AnyCache, started: Instant, limit: Option<Duration>) -> Result<(), Error> {
    loop {
        let changed = cache.changed();
        let health = cache.health();
        if health.synced {
            return Ok(());
        }
        let mut refusal = None;
        cache.look(&mut |contents| refusal = contents.refusal());
        if let Some(refusal) = refusal.filter(|_| !cache.scope().optional) {
            return Err(refusal);
        }
        let is_failing = health.connection >= Connection::Retrying && started.elapsed() > OUTAGE_LIMIT;
        if is_failing || limit.is_some_and(|limit| started.elapsed() > limit) {
            return Err(Error::new(ErrorKind::NotSynced, health.holdup()));
        }
        _ = timeout(HEALTH_CHECK, changed).await;
    }
}

/// It fails where a namespace cannot be listed, as the objects there would pass for unchanged.
async fn select(
    cache: &dyn AnyCache,
    options: &PlanOptions,
    selector: &Selector,
) -> Result<BTreeSet<Key>, Error> {
    let kind = &cache.scope().kind;
    loop {
        let changed = cache.changed();
        let mut view = View::Pending;
        let mut objects = Vec::new();
        cache.look(&mut |contents| {
            view = contents.view(options.namespace.as_deref().filter(|_| kind.namespaced));
            objects = contents.select(&Filter::default());
        });
        match view {
            View::Pending => _ = timeout(HEALTH_CHECK, changed).await,
            View::Partial(error) => return Err(error),
            View::Whole => {
                let identities = objects.iter().map(|object| object.identity());
                let wanted =
                    identities.filter(|it| options.covers(kind, &it.key) && selector.matches(it.labels()));
                return Ok(wanted.map(|it| it.key.clone()).collect());
            }
        }
    }
}
