//! Makes the requests that the machine asks for, and waits between them.

use std::time::Duration;

use futures::future::BoxFuture;
use tokio::time::{Instant, sleep};

use super::{
    check::{check, confirm},
    discovery::{Discovery, Presence},
    list::Reader,
    machine::{Ended, Machine, Step},
    sink::Sink,
    target::Target,
};
use crate::{Error, ErrorKind};

/// The most that an API server asks for with `Retry-After`.
const LONGEST_REQUESTED_WAIT: Duration = Duration::from_secs(32);

/// Keeps a sink equal to a target.
pub(crate) struct Reflector<'a> {
    target: &'a Target,
    discovery: &'a Discovery,
    machine: Machine,
}

impl<'a> Reflector<'a> {
    pub(crate) fn new(target: &'a Target, discovery: &'a Discovery, protobuf: bool) -> Self {
        Self { target, discovery, machine: Machine::new(protobuf, target.compressed) }
    }

    /// Starts with a new list, whatever an earlier run was doing, and runs until it is dropped. Boxed, so that it is
    /// compiled once for all types.
    pub(crate) fn run<'r>(&'r mut self, sink: &'r mut dyn Sink) -> BoxFuture<'r, ()> {
        self.machine.list_now();
        Box::pin(Reader::new(self.target, &mut self.machine, sink).follow(self.discovery))
    }
}

impl Reader<'_> {
    async fn follow(mut self, discovery: &Discovery) {
        loop {
            let started = Instant::now();
            // Boxed, so that a partition holds the state of its current request alone.
            let outcome = match self.machine.step().clone() {
                Step::Stream | Step::Watch => Box::pin(self.watch()).await,
                Step::Page(token) => Box::pin(self.page(&token)).await,
                step @ (Step::Check | Step::Confirm) => Box::pin(self.check(step)).await,
            };
            let next = self.machine.finish(outcome, started.elapsed());
            let delay = next.delay.mul_f64(0.5 + fastrand::f64() / 2.0);
            match next.report {
                Some(error) => Box::pin(self.recover(error, delay, discovery)).await,
                None if delay.is_zero() => {}
                None => sleep(delay).await,
            }
        }
    }

    async fn check(&mut self, step: Step) -> Result<Ended, Error> {
        let Self { target, machine, sink, .. } = self;
        let outcome = match step {
            Step::Check => check(target, machine.version().unwrap_or("")).await,
            _ => confirm(target).await,
        };
        if let Err(error) = &outcome {
            // A refusal's own words may name the check's made-up namespace, so only its code is logged.
            tracing::debug!(kind = %target.kind, code = error.code(), "a check of the server's version failed");
            if error.kind() == ErrorKind::Malformed {
                sink.check_skipped(error.clone());
            }
            sleep(requested_wait(error)).await;
        }
        outcome
    }

    /// Reports an error, and waits until the next attempt is due.
    async fn recover(&mut self, error: Error, delay: Duration, discovery: &Discovery) {
        let Self { target, machine, sink, .. } = self;
        let presence = match error.code() {
            Some(403 | 404) => discovery.presence(target).await,
            _ => Presence::Unknown,
        };
        if presence.is_not_served() {
            machine.relist();
            if target.optional {
                sink.not_served();
                discovery.wait_for_arrival(target).await;
                return machine.list_now();
            }
        }
        let delay = delay.max(requested_wait(&error));
        sink.failed(error, presence);
        sleep(delay).await;
    }
}

fn requested_wait(error: &Error) -> Duration {
    error.requested_wait().min(LONGEST_REQUESTED_WAIT)
}
