//! Bounds a controller's requests, and spaces them out while the server is overloaded.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, Semaphore, SemaphorePermit},
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;

use crate::{Error, Key};

/// Each request in flight takes a connection. A controller with a higher concurrency gets one for each run.
const REQUESTS_IN_FLIGHT: usize = 64;

/// The gap between requests doubles from the first to the longest, and each answer cuts it to a quarter.
const FIRST_GAP: Duration = Duration::from_millis(25);
const LONGEST_GAP: Duration = Duration::from_secs(1);

/// A 5xx may be the fault of one object, so it takes this many objects in a row to mean overload.
const OBJECTS_IN_A_ROW: usize = 3;

/// How often an overload that lasts, or keeps coming back, is logged.
const REMINDER: Duration = Duration::from_secs(30);

pub(super) struct Throttle {
    controller: Arc<str>,
    permits: Semaphore,
    /// Held by the request that is next, so that the others wait in order.
    turn: tokio::sync::Mutex<()>,
    pace: Mutex<Pace>,
    eased: Notify,
    /// Ends all waiting, so that an overload does not hold up a shutdown.
    pub(super) stop: CancellationToken,
}

impl Throttle {
    pub(super) fn new(controller: Arc<str>, concurrency: usize) -> Self {
        Self {
            controller,
            permits: Semaphore::new(concurrency.clamp(REQUESTS_IN_FLIGHT, Semaphore::MAX_PERMITS)),
            turn: tokio::sync::Mutex::default(),
            pace: Mutex::default(),
            eased: Notify::new(),
            stop: CancellationToken::new(),
        }
    }

    /// The right to have one request in flight.
    pub(super) async fn permit(&self) -> Option<SemaphorePermit<'_>> {
        self.permits.acquire().await.ok()
    }

    /// Returns when the next request may be sent.
    pub(super) async fn await_turn(&self) {
        if self.pace.lock().gap.is_zero() {
            return;
        }
        let wait = async {
            let _turn = self.turn.lock().await;
            let jitter = 0.5 + fastrand::f64();
            loop {
                let eased = self.eased.notified();
                let Err(due) = self.pace.lock().take_turn(jitter, Instant::now()) else { return };
                tokio::select! {
                    biased;
                    () = sleep_until(due) => {}
                    () = eased => {}
                }
            }
        };
        // Boxed, so that the usual request does not pay for its size.
        Box::pin(self.stop.run_until_cancelled(wait)).await;
    }

    /// Waits as the server asked, and tells whether to send the request again.
    pub(super) async fn await_retry(&self, wait: Duration) -> bool {
        self.stop.run_until_cancelled(sleep(wait.mul_f64(1.0 + fastrand::f64() / 4.0))).await.is_some()
    }

    /// Takes the result of a request that a run of `object` made at `sent`.
    pub(super) fn note(&self, object: &Key, is_write: bool, sent: Instant, error: Option<&Error>) {
        let controller = &*self.controller;
        let mut pace = self.pace.lock();
        match error {
            Some(error) if error.is_overload() => {
                let now = Instant::now();
                pace.refused(object, is_write, error.is_too_many_requests(), sent, now);
                if !pace.gap.is_zero() && pace.logged.is_none_or(|logged| now - logged >= REMINDER) {
                    pace.logged = Some(now);
                    pace.owes_all_clear = true;
                    drop(pace);
                    tracing::warn!(
                        controller,
                        "the server is overloaded, so this controller slows down: {error}"
                    );
                }
            }
            // With no answer, nothing is known of the server's load.
            Some(error) if error.status().is_none() => {}
            _ => {
                let was_slow = !pace.gap.is_zero();
                pace.answered(is_write);
                let is_over = pace.gap.is_zero() && std::mem::take(&mut pace.owes_all_clear);
                drop(pace);
                if was_slow {
                    self.eased.notify_waiters();
                }
                if is_over {
                    tracing::info!(
                        controller,
                        "the server has recovered, so this controller is back at full speed"
                    );
                }
            }
        }
    }
}

#[derive(Default)]
struct Pace {
    /// Zero at full speed.
    gap: Duration,
    last_sent: Option<Instant>,
    /// Requests that were sent before this say nothing about the present gap.
    widened: Option<Instant>,
    /// The objects that met a 5xx since the last answer.
    failed_objects: Vec<Key>,
    /// A server that refuses writes may still answer reads.
    refuses_writes: bool,
    logged: Option<Instant>,
    owes_all_clear: bool,
}

impl Pace {
    /// Fails with the time at which to ask again.
    fn take_turn(&mut self, jitter: f64, now: Instant) -> Result<(), Instant> {
        if let Some(due) = self.last_sent.map(|last| last + self.gap.mul_f64(jitter)).filter(|due| *due > now)
        {
            return Err(due);
        }
        self.last_sent = Some(now);
        Ok(())
    }

    fn refused(&mut self, object: &Key, is_write: bool, is_explicit: bool, sent: Instant, now: Instant) {
        self.refuses_writes |= is_write;
        if self.failed_objects.len() < OBJECTS_IN_A_ROW && !self.failed_objects.contains(object) {
            self.failed_objects.push(object.clone());
        }
        if (is_explicit || self.failed_objects.len() == OBJECTS_IN_A_ROW)
            && self.widened.is_none_or(|widened| sent >= widened)
        {
            self.gap = (self.gap * 2).clamp(FIRST_GAP, LONGEST_GAP);
            self.widened = Some(now);
            self.last_sent = Some(now);
        }
    }

    fn answered(&mut self, is_write: bool) {
        if is_write || !self.refuses_writes {
            self.failed_objects.clear();
            self.gap = Some(self.gap / 4).filter(|gap| *gap >= FIRST_GAP / 2).unwrap_or_default();
            self.refuses_writes &= !self.gap.is_zero();
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::{ConfigMap, Secret};
    use kube::core::Status;

    use super::*;
    use crate::{resource::Kind, wire::Call};

    #[test]
    fn a_500_for_one_request_is_no_overload_even_if_its_message_is_withheld() {
        for (message, expected) in [
            ("etcdserver: request timed out", true),
            ("rpc error: code = Unavailable desc = error reading from server: EOF", true),
            ("Internal Server Error", true),
            ("etcdserver: request is too large", false),
            (
                "failed to convert new object (a/b) to proper version: quantities must match the regular",
                false,
            ),
            ("rpc error: code = ResourceExhausted desc = trying to send message larger than max", false),
            (
                "failed to create typed patch object (a/b; /v1, Kind=C): .d: field not declared in schema",
                false,
            ),
            (r#"Internal error occurred: failed calling webhook "policy.example.com": EOF"#, false),
        ] {
            for kind in [Kind::new::<ConfigMap>(&()), Kind::new::<Secret>(&())] {
                let status = Status::failure(message, "").with_code(500);
                let error = Call::on("apply", &kind, &"a".into()).refused(status);
                assert_eq!(error.is_overload(), expected, "{error}");
            }
        }
    }

    #[test]
    fn the_gap_doubles_once_for_each_round_of_refusals_and_four_answers_end_it() {
        let (mut pace, mut now, mut gaps) = (Pace::default(), Instant::now(), Vec::new());
        for _ in 0..8 {
            let sent = now;
            now += Duration::from_millis(1);
            (0..16).for_each(|_| pace.refused(&"a".into(), true, true, sent, now));
            gaps.push(pace.gap.as_millis());
        }
        assert_eq!(gaps, [25, 50, 100, 200, 400, 800, 1000, 1000]);
        pace.answered(false);
        assert_eq!(pace.take_turn(1.0, now), Err(now + LONGEST_GAP));
        (0..4).for_each(|_| pace.answered(true));
        assert_eq!(pace.take_turn(1.0, now), Ok(()));
    }

    #[test]
    fn errors_of_two_objects_slow_nobody_and_those_of_three_do() {
        let (mut pace, now) = (Pace::default(), Instant::now());
        for name in ["a", "b", "a", "b"] {
            pace.refused(&name.into(), true, false, now, now);
        }
        assert_eq!(pace.gap, Duration::ZERO);
        pace.refused(&"c".into(), true, false, now, now);
        assert_eq!(pace.gap, FIRST_GAP);
    }
}
