//! Chooses which objects stay decoded.
//!
//! Evicting the least recently read would fail when reads go round a set that is a little too large: each
//! object would leave just before its turn. So once the budget is full, a newcomer takes another's place only
//! if it is read more often. Otherwise it waits in a short queue, for the readers that follow at once.

use std::{collections::VecDeque, sync::Weak};

/// The queue of newcomers gets this part of the budget.
const QUEUE_SHARE: usize = 32;

/// A kept object gives way if it has gone unread for this many times the newcomer's gap between two reads.
const STALENESS: u32 = 3;

/// A newcomer gives up after this many kept objects that do not give way.
const SEARCH: usize = 8;

/// An object that only its own runs read is kept once two of them come within this many decodes. If they are further
/// apart, decoding it is a small part of each, and keeping all such objects would double the cache.
const FREQUENT_RUNS: Tick = 64;

/// A time, counted in decodes. It wraps.
pub(super) type Tick = u32;

/// An entry that holds a decoded object.
pub(super) trait Evictable: Send + Sync {
    fn last_read(&self) -> Tick;
    fn evict(&self, cost: usize);
}

/// Who is about to read an object that has just been decoded.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Readers {
    /// It does not wait in the queue, so the thread that allocated it also frees it, which is much cheaper.
    One,
    Several,
}

struct Charge {
    entry: Weak<dyn Evictable>,
    cost: usize,
}

#[derive(Default)]
pub(super) struct Budget {
    pub(super) limit: usize,
    kept: Queue,
    newcomers: Queue,
    retired_since_sweep: usize,
}

#[derive(Default)]
struct Queue {
    charges: VecDeque<Charge>,
    used: usize,
}

impl Budget {
    pub(super) fn used(&self) -> usize {
        self.kept.used + self.newcomers.used
    }

    pub(super) fn admit(
        &mut self,
        entry: Weak<dyn Evictable>,
        cost: usize,
        previous_read: Option<Tick>,
        readers: Readers,
        now: impl Fn() -> Tick,
    ) {
        let is_frequent = |read| now().wrapping_sub(read) <= FREQUENT_RUNS;
        if readers == Readers::One && !previous_read.is_some_and(is_frequent) {
            return Charge { entry, cost }.evict();
        }
        let queue_limit = self.limit / QUEUE_SHARE;
        let lacking = (self.kept.used + cost).saturating_sub(self.limit - queue_limit);
        if lacking == 0 || previous_read.is_some_and(|read| self.make_room(lacking, read, now)) {
            return self.kept.push(Charge { entry, cost });
        }
        if readers == Readers::One {
            return Charge { entry, cost }.evict();
        }
        self.newcomers.push(Charge { entry, cost });
        // The newest stays even if it overfills the queue, for the other subscribers that are about to read it.
        let least = usize::from(cost <= self.limit);
        while self.newcomers.used > queue_limit
            && self.newcomers.charges.len() > least
            && let Some(oldest) = self.newcomers.pop()
        {
            oldest.evict();
        }
    }

    /// Evicts `lacking` bytes of objects that are read less often than the newcomer, or none at all.
    fn make_room(&mut self, lacking: usize, previous_read: Tick, now: impl Fn() -> Tick) -> bool {
        let stale_after = now().wrapping_sub(previous_read).saturating_mul(STALENESS);
        let mut victims = Queue::default();
        let mut spared = 0;
        for _ in 0..self.kept.charges.len() {
            if victims.used >= lacking || spared > SEARCH + victims.charges.len() {
                break;
            }
            let Some(charge) = self.kept.pop() else { break };
            let last_read = charge.entry.upgrade().map(|entry| entry.last_read());
            if last_read.is_none_or(|read| now().wrapping_sub(read) > stale_after) {
                victims.push(charge);
            } else {
                spared += 1;
                self.kept.push(charge);
            }
        }
        let has_room = victims.used >= lacking;
        for charge in victims.charges {
            if has_room { charge.evict() } else { self.kept.push(charge) }
        }
        has_room
    }

    /// A retired entry is dropped soon after, and its charge goes at a later sweep.
    pub(super) fn note_retirement(&mut self) {
        self.retired_since_sweep += 1;
        if self.retired_since_sweep > self.kept.charges.len() / 4 + SEARCH {
            self.sweep();
        }
    }

    pub(super) fn sweep(&mut self) {
        self.retired_since_sweep = 0;
        let Queue { charges, used } = &mut self.kept;
        charges.retain(|charge| charge.entry.strong_count() > 0);
        *used = charges.iter().map(|charge| charge.cost).sum();
        if charges.len() < charges.capacity() / 4 {
            charges.shrink_to_fit();
        }
    }
}

impl Charge {
    fn evict(self) {
        if let Some(entry) = self.entry.upgrade() {
            entry.evict(self.cost);
        }
    }
}

impl Queue {
    fn push(&mut self, charge: Charge) {
        self.used += charge.cost;
        self.charges.push_back(charge);
    }

    fn pop(&mut self) -> Option<Charge> {
        self.charges.pop_front().inspect(|charge| self.used -= charge.cost)
    }
}
