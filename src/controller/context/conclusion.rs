//! What the runtime does once a reconciler has returned `Ok`, from what the run's ledger shows.

use std::time::Duration;

use tokio::time::Instant;

use super::{handle::Context, prune::Pruned};
use crate::{Action, Event, Failure, Retry};

/// The object has changed under its run, and a predicate may drop that change.
const PRUNE_AGAIN: Duration = Duration::from_secs(1);

/// A child that becomes ready wakes its owner, unless a predicate hides that.
const READINESS_POLL: Duration = Duration::from_secs(10);

impl Context {
    /// Prunes, and fails the run if it has left something undone that nothing else would bring it back for.
    pub(in crate::controller) async fn conclude(&self, mut action: Action) -> Result<Action, Failure> {
        let (undecodable, prune, fight, fault, was_refused) = {
            let mut record = self.run.ledger.lock();
            (
                record.undecodable.take(),
                record.prune.take(),
                record.fight.take(),
                record.fault(),
                record.was_refused,
            )
        };
        if let Some(error) = undecodable {
            return Err(Failure::error(error));
        }
        let pruned = match prune {
            Some(prune) => Box::pin(self.carry_out_prune(prune)).await.map_err(Failure::error)?,
            None => Pruned::Done,
        };
        self.let_all_expire(true).await.map_err(Failure::error)?;
        match pruned {
            Pruned::Done => {}
            Pruned::Outdated => {
                self.report(Event::normal(
                    "PruneWaiting",
                    "nothing is pruned until a run sees the object as it is",
                ));
                action = action.at_the_latest(PRUNE_AGAIN);
            }
            Pruned::Waiting(why) => {
                self.report(Event::normal("PruneWaiting", why));
                action = action.at_the_latest(READINESS_POLL);
            }
            Pruned::HeldBack(why) => {
                self.report(Event::warning("PruneHeldBack", &why));
                return Err(Failure::error(Retry::backoff_up_to(action.requeue, why)));
            }
        }
        if let Some(fight) = fight {
            self.report(Event::warning("FieldContested", &fight));
            let wait = action.requeue.map_or(fight.retry, |requeue| requeue.min(fight.retry));
            return Err(Failure::error(Retry::after(wait, fight.to_string())));
        }
        // The object cannot be called ready until a run has gone well.
        if let Some(fault) =
            fault.filter(|_| self.controller().options.reports_readiness && self.own_object().is_alive())
        {
            return Err(Failure::error(Retry::backoff_up_to(action.requeue, fault)));
        }
        let retry = self.run.memory.lock().retry_refusal(was_refused, Instant::now());
        Ok(retry.map_or(action, |wait| action.at_the_latest(wait)))
    }

    /// An Event of kubeloop's own. Whoever wrote the object cannot see the operator's log.
    pub(in crate::controller) fn report(&self, event: Event) {
        self.controller().recorder.record(self.key(), self.uid(), event);
    }
}
