//! `reconcile`: the start-up work of a controller, then its delay from event to run.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use kubeloop_bench::contender::unix_micros;
use tokio::time::{sleep, timeout};

use crate::{
    bench::Bench, catalog::Scenario, corpus::Corpus, process::Process, relay::Relay, results::quantile,
};

/// A dozen are then past the 99th percentile. With four, it differed threefold between runs.
const EVENTS: usize = 1200;

/// Lets the contender finish with one event before the server starts on the next.
const PAUSE: Duration = Duration::from_millis(2);
const DELIVERY_TIMEOUT: Duration = Duration::from_mins(1);

pub async fn run(bench: &Bench<'_>, pods: &mut Corpus<'_>) -> Result<()> {
    for contender in bench.turns("reconcile", bench.caches()) {
        let mut relay = Relay::start(pods.cluster.address()?).await?;
        let kubeconfig = pods.cluster.kubeconfig_via("https", relay.listener.address)?;
        let expected = pods.contents();
        let mut process = Process::start(contender, "reconcile", &kubeconfig).await?;
        process.check_delivered(1, expected, 0).await?;
        let mut figures = process.meter_since_spawn().read()?;
        let delays = delays(&mut process, pods, &mut relay).await?;
        figures.extend([("p50_us", quantile(&delays, 50)), ("p99_us", quantile(&delays, 99))]);
        bench.results.add(Scenario::Reconcile, contender, pods.objects.len(), &figures);
        process.stop().await?;
    }
    Ok(())
}

/// Updates Pods one at a time, and returns the microseconds from each event to its run.
async fn delays(process: &mut Process<'_>, pods: &mut Corpus<'_>, relay: &mut Relay) -> Result<Vec<f64>> {
    let (mut expected, mut writes) = (pods.contents(), Vec::new());
    for pod in pods.shuffled().into_iter().take(EVENTS) {
        let sent = unix_micros();
        pods.update_statuses(&[pod], &ProgressBar::hidden()).await?;
        let delivery = relay.deliveries.wait_for(|times| times.last() > Some(&sent));
        drop(timeout(DELIVERY_TIMEOUT, delivery).await.context("the server sent no event")??);
        sleep(PAUSE).await;
        expected.add(pods.objects[pod].content());
        writes.push((pods.objects[pod].version, sent, unix_micros()));
    }
    process.check_delivered(1, expected, 0).await?;

    let runs: HashMap<u64, u64> = process.ask("runs").await?;
    let deliveries = relay.deliveries.borrow();
    let delays = writes.into_iter().map(|(version, sent, done)| {
        let ran = *runs.get(&version)?;
        Some((ran - arrival(&deliveries, sent, done.min(ran))?) as f64)
    });
    delays.collect::<Option<_>>().context("a run came before its event; was the clock changed?")
}

/// An event has arrived with the last bytes that were delivered in its own period.
fn arrival(deliveries: &[u64], from: u64, until: u64) -> Option<u64> {
    deliveries.iter().copied().filter(|time| (from..=until).contains(time)).max()
}
