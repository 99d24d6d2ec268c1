//! The decoded objects of one cache, kept within a budget, and those that failed to decode.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, Weak, atomic::Ordering},
};

use parking_lot::Mutex;

use super::entry::{Decoded, Entry};
use crate::{
    Error, ErrorKind, Key, Object,
    wire::{Decoder, Kind},
};

/// A decoded object takes about this many times the bytes of its encoding.
const DECODED_GROWTH: usize = 8;

pub(crate) struct Shelf<K> {
    pub(crate) kind: Arc<Kind>,
    pub(crate) decoder: Decoder,
    clock: Mutex<Clock<K>>,
    failures: Mutex<BTreeMap<Key, Error>>,
}

/// Evicts the oldest object that was not read again, so that one pass over everything leaves the
/// hot set in place.
struct Clock<K> {
    entries: VecDeque<(Weak<Entry<K>>, usize)>,
    used: usize,
    budget: usize,
}

impl<K> Shelf<K> {
    pub(crate) fn new(kind: Arc<Kind>, decoder: Decoder) -> Self {
        let clock = Mutex::new(Clock { entries: VecDeque::new(), used: 0, budget: 0 });
        Self { kind, decoder, clock, failures: Mutex::default() }
    }

    pub(crate) fn set_budget(&self, bytes: usize) {
        self.clock.lock().budget = bytes;
    }

    /// The errors of the stored objects that somebody has tried to decode.
    pub(crate) fn failures(&self) -> Vec<Error> {
        self.failures.lock().values().cloned().collect()
    }

    pub(super) fn error(&self, key: &Key, why: &str) -> Error {
        Error::new(ErrorKind::Decode, format!("{} {key} does not decode: {why}", self.kind))
    }

    pub(super) fn forget_failure(&self, key: &Key) {
        self.failures.lock().remove(key);
    }
}

impl<K: Object> Shelf<K> {
    /// Takes note of an entry that has just been decoded, or has failed to be.
    pub(super) fn record(&self, entry: &Arc<Entry<K>>, failure: Option<&Error>) {
        let Some(error) = failure else {
            let cost = size_of::<K>() + entry.packed.unpacked_length() * DECODED_GROWTH;
            return self.clock.lock().admit(Arc::downgrade(entry), cost);
        };
        let mut failures = self.failures.lock();
        if !entry.retired.load(Ordering::Relaxed) {
            tracing::warn!("{error}");
            failures.insert(entry.identity.key.clone(), error.clone());
        }
    }
}

impl<K> Clock<K> {
    fn admit(&mut self, entry: Weak<Entry<K>>, cost: usize) {
        self.entries.push_back((entry, cost));
        self.used += cost;
        // Readers may mark entries as fast as this clears the marks, so each gets one second chance.
        let mut chances = self.entries.len();
        while self.used > self.budget
            && let Some((weak, cost)) = self.entries.pop_front()
        {
            if let Some(entry) = weak.upgrade() {
                let mut decoded = entry.decoded.lock();
                if let Decoded::Yes { read_again: read_again @ true, .. } = &mut *decoded
                    && chances > 0
                    && !entry.retired.load(Ordering::Relaxed)
                {
                    (*read_again, chances) = (false, chances - 1);
                    self.entries.push_back((weak, cost));
                    continue;
                }
                *decoded = Decoded::No;
            }
            self.used -= cost;
        }
    }
}
