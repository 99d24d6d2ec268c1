//! The own writes of every object, kept until each cache has shown them.

use std::{collections::BTreeSet, time::Duration};

use foldhash::HashMap;
use tokio::time::Instant;

use super::own_writes::{OwnWrites, Reaction, WriteOutcome};
use crate::{
    Key,
    resource::{Address, GroupResource},
};

/// Nearly every write's event has come by then.
const FIRST_SWEEP: Duration = Duration::from_secs(1);

/// What is left after that waits for a watch that is down, or for an event that will never come.
const LATER_SWEEP: Duration = Duration::from_secs(30);

/// Sweeps are not urgent, so the controller wakes once for all that are due within this time.
const SWEEP_SLACK: Duration = Duration::from_millis(500);

/// An object that has written nothing lately takes no room here.
#[derive(Default)]
pub(super) struct WriteLog {
    writers: HashMap<Key, Writer>,
    /// When to look for writes that can be forgotten.
    sweeps: BTreeSet<(Instant, Key)>,
    /// How many writes have ended. It numbers their barriers.
    ended: u64,
}

#[derive(Default)]
struct Writer {
    writes: Box<OwnWrites>,
    /// Its entry in `sweeps`.
    sweep_at: Option<Instant>,
}

impl WriteLog {
    pub(super) fn of(&mut self, object: &Key) -> Option<&mut OwnWrites> {
        self.writers.get_mut(object).map(|writer| &mut *writer.writes)
    }

    /// In no order.
    pub(super) fn all(&self) -> impl Iterator<Item = (&Key, &OwnWrites)> {
        self.writers.iter().map(|(object, writer)| (object, &*writer.writes))
    }

    pub(super) fn sent(&mut self, object: &Key, address: Address, now: Instant) {
        self.writers.entry(object.clone()).or_default().writes.pending.push(address);
        self.plan_sweep(object, now + FIRST_SWEEP);
    }

    /// Gives what to do about each change that was held for this write.
    pub(super) fn ended(
        &mut self,
        object: &Key,
        address: &Address,
        mut outcome: WriteOutcome,
        now: Instant,
    ) -> Vec<Reaction> {
        self.ended += 1;
        if let WriteOutcome::Acknowledged(receipt) = &mut outcome {
            receipt.barrier.id = self.ended;
        }
        self.plan_sweep(object, now + FIRST_SWEEP);
        self.of(object).map(|writes| writes.end(address, outcome, now)).unwrap_or_default()
    }

    pub(super) fn sweep_due(&self) -> Option<Instant> {
        self.sweeps.first().map(|(due, _)| *due + SWEEP_SLACK)
    }

    /// The next object whose writes are to be shown to the caches.
    pub(super) fn next_sweep(&mut self, now: Instant) -> Option<Key> {
        self.sweeps.first().filter(|(due, _)| *due <= now)?;
        let (_, object) = self.sweeps.pop_first()?;
        self.writers.get_mut(&object)?.sweep_at = None;
        Some(object)
    }

    pub(super) fn end_sweep(&mut self, object: &Key, unfollowed: &[GroupResource], now: Instant) {
        let Some(writes) = self.of(object) else { return };
        writes.sweep(unfollowed, now);
        if writes.len() == 0 {
            self.forget(object);
        } else {
            self.plan_sweep(object, now + LATER_SWEEP);
        }
    }

    /// For when the server gives out the same versions again.
    pub(super) fn doubt(&mut self) {
        self.writers.values_mut().for_each(|writer| writer.writes.doubt());
    }

    pub(super) fn forget(&mut self, object: &Key) {
        if let Some(due) = self.writers.remove(object).and_then(|writer| writer.sweep_at) {
            self.sweeps.remove(&(due, object.clone()));
        }
        if self.writers.len() < self.writers.capacity() / 64 {
            self.writers.shrink_to_fit();
        }
    }

    pub(super) fn len(&self) -> usize {
        self.sweeps.len() + self.all().map(|(_, writes)| writes.len()).sum::<usize>()
    }

    fn plan_sweep(&mut self, object: &Key, due: Instant) {
        let Some(writer) = self.writers.get_mut(object) else { return };
        if writer.sweep_at.is_some_and(|planned| planned <= due) {
            return;
        }
        if let Some(planned) = writer.sweep_at.replace(due) {
            self.sweeps.remove(&(planned, object.clone()));
        }
        self.sweeps.insert((due, object.clone()));
    }
}
