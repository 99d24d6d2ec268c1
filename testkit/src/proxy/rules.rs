//! Decides which faults each exchange suffers.

use std::sync::{
    Arc, Weak,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{Fault, Request};

pub(super) struct Rule {
    matches: Box<dyn Fn(&Request) -> bool + Send + Sync>,
    pub(super) fault: Fault,
    pub(super) ended: CancellationToken,
    hits: AtomicUsize,
    limit: AtomicUsize,
}

/// A rule's grip on one exchange.
pub(super) struct Hit {
    pub(super) rule: Arc<Rule>,
    pub(super) bytes_passed: usize,
}

impl Rule {
    fn hit(self: &Arc<Self>) -> Hit {
        self.hits.fetch_add(1, SeqCst);
        Hit { rule: self.clone(), bytes_passed: 0 }
    }
}

/// A request and its response, for as long as either is in flight.
pub(super) struct Exchange {
    pub(super) request: Request,
    pub(super) hits: Mutex<Vec<Hit>>,
    /// Drops the connection.
    cut: CancellationToken,
}

/// One lock covers both lists, so that a rule meets each exchange exactly once: as open, or as new.
#[derive(Default)]
pub(super) struct Rules(Mutex<State>);

#[derive(Default)]
struct State {
    rules: Vec<Arc<Rule>>,
    open: Vec<Weak<Exchange>>,
}

impl Rules {
    /// Also returns the open requests that the rule matched.
    pub(super) fn add(
        &self,
        matches: impl Fn(&Request) -> bool + Send + Sync + 'static,
        fault: Fault,
    ) -> (Injected, Vec<Request>) {
        let rule = Arc::new(Rule {
            matches: Box::new(matches),
            fault,
            ended: CancellationToken::new(),
            hits: AtomicUsize::new(0),
            limit: AtomicUsize::new(usize::MAX),
        });
        let mut state = self.0.lock();
        let mut caught = Vec::new();
        for exchange in state.open.iter().filter_map(Weak::upgrade) {
            if exchange.cut.is_cancelled() || !(rule.matches)(&exchange.request) {
                continue;
            }
            match rule.fault {
                Fault::Refuse => {
                    rule.hit();
                    exchange.cut.cancel();
                }
                Fault::Hold | Fault::Delay(_) | Fault::CutAfter(_) => exchange.hits.lock().push(rule.hit()),
                Fault::LoseReply if exchange.request.status().is_none() => {
                    exchange.hits.lock().push(rule.hit());
                }
                Fault::Respond { .. } | Fault::Expire if exchange.request.is_watch() => exchange.cut.cancel(),
                _ => {}
            }
            caught.push(exchange.request.clone());
        }
        state.rules.push(rule.clone());
        (Injected(rule), caught)
    }

    pub(super) fn admit(&self, request: Request, cut: CancellationToken) -> Arc<Exchange> {
        let mut state = self.0.lock();
        state.rules.retain(|rule| !rule.ended.is_cancelled());
        state.open.retain(|exchange| exchange.strong_count() > 0);

        let mut hits = Vec::new();
        for rule in &state.rules {
            if rule.hits.load(SeqCst) >= rule.limit.load(SeqCst) || !(rule.matches)(&request) {
                continue;
            }
            match rule.fault {
                Fault::Expire if !request.is_resumed_watch() => {}
                Fault::Refuse => {
                    // Marks the exchange as over, so that a rule added right now does not meet it.
                    cut.cancel();
                    hits.push(rule.hit());
                    break;
                }
                Fault::Respond { .. } => {
                    hits.push(rule.hit());
                    break;
                }
                _ => hits.push(rule.hit()),
            }
        }
        let exchange = Arc::new(Exchange { request, hits: Mutex::new(hits), cut });
        state.open.push(Arc::downgrade(&exchange));
        exchange
    }
}

/// Keeps a [rule](crate::Proxy::inject) in force until it is dropped.
#[must_use = "the fault ends when this is dropped"]
pub struct Injected(Arc<Rule>);

impl Injected {
    /// How many requests the fault has struck, those that were open when it began included.
    pub fn hits(&self) -> usize {
        self.0.hits.load(SeqCst)
    }

    /// Spares new requests once there have been `limit` [hits](Self::hits). The default is no limit.
    ///
    /// Requests that were struck stay so until the guard is dropped, and all that were open are struck.
    pub fn times(self, limit: usize) -> Self {
        self.0.limit.store(limit, SeqCst);
        self
    }
}

impl Drop for Injected {
    fn drop(&mut self) {
        self.0.ended.cancel();
    }
}

impl std::fmt::Debug for Injected {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Injected").field("fault", &self.0.fault).field("hits", &self.hits()).finish()
    }
}
