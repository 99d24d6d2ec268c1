//! The record of one run: what it named, and whether all its calls went well. A prune and the readiness rest on it.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::{
    Error,
    resource::Address,
    write::{Fight, SentApply, Snapshot, WriteOptions},
};

/// How many of a run's applies are explained on the status page.
const EXPLAINED_APPLIES: usize = 8;

/// Cloning is cheap. No other lock may be taken while this one is held.
#[derive(Clone, Default)]
pub(crate) struct Ledger(Arc<Mutex<Record>>);

#[derive(Default)]
pub(crate) struct Record {
    pub(crate) named: HashMap<Address, Named>,
    /// The first call that failed or was cancelled, in words.
    failure: Option<String>,
    /// The same, leaving out a create that found its object there. That is no sign of trouble, though the run may
    /// have ended early for it.
    fault: Option<String>,
    open_calls: usize,
    /// It was refused a child that is not its own.
    pub(crate) was_refused: bool,
    /// A child that the reconciler looked at did not decode.
    pub(crate) undecodable: Option<Error>,
    /// The one that is to be looked at again first.
    pub(crate) fight: Option<Fight>,
    pub(crate) prune: Option<PruneRequest>,
    /// Why its first few applies could not be skipped.
    pub(crate) sent_applies: Vec<SentApply>,
    /// The run is over, and a context that outlives it adds nothing.
    is_closed: bool,
}

/// An object that some call of the run named.
#[derive(Clone, Default)]
pub(crate) struct Named {
    /// The child as the last `apply_owned`, `create_owned` or `create_once` for it left it.
    pub(crate) child: Option<Snapshot>,
    pub(crate) ignores_readiness: bool,
    /// The run has deleted it, and a cache may not know that yet.
    pub(crate) is_deleted: bool,
    /// It is a Job, and its call has let it expire if it has finished.
    pub(crate) is_expiry_judged: bool,
    /// That Job, if its owner had no room for a further note.
    pub(crate) job_awaiting_room: Option<Snapshot>,
}

#[derive(Clone)]
pub(crate) struct PruneRequest {
    pub(crate) options: WriteOptions,
    pub(crate) awaits_readiness: bool,
}

impl Ledger {
    pub(crate) fn lock(&self) -> parking_lot::MutexGuard<'_, Record> {
        self.0.lock()
    }

    /// The call counts as cancelled unless it is given its result.
    pub(crate) fn open_call(&self) -> OpenCall {
        self.lock().open_calls += 1;
        OpenCall { ledger: self.clone(), has_ended: false }
    }

    /// Spares the object from this run's prune, and lets `update` say more of it.
    pub(crate) fn name<R: Default>(&self, address: Address, update: impl FnOnce(&mut Named) -> R) -> R {
        let mut record = self.lock();
        if record.is_closed { R::default() } else { update(record.named.entry(address).or_default()) }
    }

    pub(crate) fn explain_apply(&self, apply: SentApply) {
        let mut record = self.lock();
        if record.sent_applies.len() < EXPLAINED_APPLIES {
            record.sent_applies.push(apply);
        }
    }

    pub(crate) fn note_fight(&self, fight: Fight) {
        let mut record = self.lock();
        record.fight = record.fight.take().into_iter().chain([fight]).min_by_key(|fight| fight.retry);
    }

    /// Ends the run, and gives the reasons for its applies.
    pub(crate) fn close(&self) -> Vec<SentApply> {
        let mut record = self.lock();
        record.is_closed = true;
        record.named = HashMap::default();
        std::mem::take(&mut record.sent_applies)
    }
}

impl Record {
    /// Why the run may not have named all that it wants.
    pub(crate) fn failure(&self) -> Option<String> {
        self.failure.clone().or_else(|| self.unfinished())
    }

    /// Why the run may not have done all that it should.
    pub(crate) fn fault(&self) -> Option<String> {
        self.fault.clone().or_else(|| self.unfinished())
    }

    fn unfinished(&self) -> Option<String> {
        (self.open_calls > 0).then(|| "a call on the context was still under way when the run ended".into())
    }
}

pub(crate) struct OpenCall {
    ledger: Ledger,
    has_ended: bool,
}

impl OpenCall {
    pub(crate) fn end<T>(mut self, result: Result<T, Error>) -> Result<T, Error> {
        self.has_ended = true;
        if let Err(error) = &result {
            let mut record = self.ledger.lock();
            record.failure.get_or_insert_with(|| error.to_string());
            record.was_refused |= error.kind() == crate::ErrorKind::NotOwned;
            if !error.is_already_exists() {
                record.fault.get_or_insert_with(|| error.to_string());
            }
        }
        result
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        const CANCELLED: &str = "a call on the context was cancelled";
        let mut record = self.ledger.lock();
        record.open_calls -= 1;
        if !self.has_ended {
            record.failure.get_or_insert_with(|| CANCELLED.into());
            record.fault.get_or_insert_with(|| CANCELLED.into());
        }
    }
}
