//! One object's own writes, and the proof that a change is one of them and nothing more.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use super::{barrier::Barrier, cause::Cause};
use crate::Key;

/// Past this many changes waiting for a reply, the next wakes the object at once.
const HELD_LIMIT: usize = 256;

/// Past this many proofs for one target, the oldest is dropped, which costs at most a run.
const PROOF_LIMIT: usize = 256;

/// The resource and key of an object that is written.
pub(super) type Address = (Arc<str>, Key);

/// One object's move from one version to another. A proof and a change must be equal to match.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Transition {
    pub(super) uid: String,
    /// There is none for a create.
    pub(super) from: Option<String>,
    pub(super) to: String,
}

impl Transition {
    /// What a successful write proves. One that changes nothing is answered with the current
    /// version, which may be another writer's, so an unconditional write proves nothing.
    pub(super) fn proven(created: bool, condition: Option<&str>, uid: &str, version: &str) -> Option<Self> {
        let from = if created { None } else { Some(condition.filter(|from| *from != version)?.into()) };
        Some(Self { uid: uid.into(), from, to: version.into() })
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Skip,
    /// A reply that may prove it is still to come.
    Hold,
    Wake(Cause),
}

/// An acknowledged write.
pub(super) struct Receipt {
    pub(super) key: Key,
    pub(super) proof: Option<Transition>,
    pub(super) barrier: Option<Barrier>,
}

#[derive(Default)]
pub(super) struct Record {
    proofs: VecDeque<Transition>,
    pub(super) barriers: Vec<Barrier>,
}

#[derive(Default)]
pub(super) struct Ledger {
    /// Writes with no reply yet. The name is empty where the server is to choose it.
    pub(super) flights: Vec<Address>,
    held: Vec<(Address, Transition, Cause)>,
    pub(super) records: BTreeMap<Address, Record>,
}

impl Ledger {
    pub(super) fn begin(&mut self, address: Address) {
        self.flights.push(address);
    }

    /// Ends a write, with a receipt if it was acknowledged, and judges again what was held.
    pub(super) fn end(&mut self, flight: &Address, receipt: Option<Receipt>) -> Vec<Verdict> {
        if let Some(index) = self.flights.iter().position(|address| address == flight) {
            self.flights.swap_remove(index);
        }
        if let Some(Receipt { key, proof, barrier }) = receipt {
            let record = self.records.entry((flight.0.clone(), key)).or_default();
            record.proofs.extend(proof);
            if record.proofs.len() > PROOF_LIMIT {
                record.proofs.pop_front();
            }
            if let Some(mut barrier) = barrier {
                record.barriers.retain(|earlier| !barrier.absorb(earlier));
                record.barriers.push(barrier);
            }
        }
        let held = std::mem::take(&mut self.held);
        held.into_iter().map(|(address, change, cause)| self.judge(&address, &change, cause)).collect()
    }

    pub(super) fn judge(&mut self, address: &Address, change: &Transition, cause: Cause) -> Verdict {
        if self.records.get(address).is_some_and(|record| record.proofs.contains(change)) {
            return Verdict::Skip;
        }
        let may_explain = |flight: &Address| {
            flight == address
                || (flight.0 == address.0 && flight.1.name().is_empty() && change.from.is_none())
        };
        if self.held.len() < HELD_LIMIT && self.flights.iter().any(may_explain) {
            self.held.push((address.clone(), change.clone(), cause));
            return Verdict::Hold;
        }
        Verdict::Wake(cause)
    }

    /// For when the server gives out the same versions again.
    pub(super) fn forget_proofs(&mut self) {
        self.records.values_mut().for_each(|record| record.proofs.clear());
    }

    pub(super) fn len(&self) -> usize {
        self.flights.len() + self.held.len() + self.records.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A server with one object, a watch that may be replaced by a relist, and one writer.
    #[derive(Default)]
    struct World {
        ledger: Ledger,
        /// For each version from 1 on, whether a foreign write made it.
        foreign: Vec<bool>,
        delivered: usize,
        /// The condition of the write in flight, and its reply once the server has handled it.
        #[expect(clippy::option_option, reason = "a write is not handled yet, or refused, or acknowledged")]
        flight: Option<(Option<usize>, Option<Option<Receipt>>)>,
        foreign_changes: usize,
        wakes: usize,
        skips: usize,
    }

    fn address() -> Address {
        ("things".into(), "a".into())
    }

    impl World {
        fn count(&mut self, verdict: &Verdict) {
            match verdict {
                Verdict::Skip => self.skips += 1,
                Verdict::Wake(Cause::Outside) => self.wakes += 1,
                _ => {}
            }
        }

        fn deliver(&mut self, to: usize) {
            let from = std::mem::replace(&mut self.delivered, to);
            let is_foreign = self.foreign[from..to].contains(&true);
            self.foreign_changes += usize::from(is_foreign);
            let change = Transition { uid: "u".into(), from: Some(from.to_string()), to: to.to_string() };
            let verdict = self.ledger.judge(
                &address(),
                &change,
                if is_foreign { Cause::Outside } else { Cause::Changed },
            );
            self.count(&verdict);
        }

        fn advance_write(&mut self, rng: &mut fastrand::Rng) {
            match self.flight.take() {
                None => {
                    self.ledger.begin(address());
                    self.flight = Some(((rng.u8(..4) > 0).then_some(self.delivered), None));
                }
                Some((condition, None)) => {
                    let accepted = condition.is_none_or(|version| version == self.foreign.len());
                    if accepted && rng.u8(..3) > 0 {
                        self.foreign.push(false);
                    }
                    let (sent, version) =
                        (condition.map(|from| from.to_string()), self.foreign.len().to_string());
                    let proof = Transition::proven(false, sent.as_deref(), "u", &version);
                    let reply = accepted.then(|| Receipt { key: address().1, proof, barrier: None });
                    self.flight = Some((condition, Some(reply)));
                }
                Some((_, Some(reply))) => {
                    for verdict in self.ledger.end(&address(), reply.filter(|_| rng.u8(..5) > 0)) {
                        self.count(&verdict);
                    }
                }
            }
        }
    }

    #[test]
    fn no_order_of_reply_event_foreign_write_and_relist_hides_a_foreign_change() {
        let mut skips = 0;
        for seed in 0..2000 {
            let (mut world, mut rng) = (World::default(), fastrand::Rng::with_seed(seed));
            for _ in 0..80 {
                let behind = world.delivered < world.foreign.len();
                match rng.u8(..10) {
                    0 => world.foreign.push(true),
                    1 if behind => world.deliver(world.foreign.len()),
                    2..5 if behind => world.deliver(world.delivered + 1),
                    _ => world.advance_write(&mut rng),
                }
            }
            while world.flight.is_some() {
                world.advance_write(&mut rng);
            }
            assert_eq!(world.wakes, world.foreign_changes, "seed {seed}");
            assert!(world.ledger.held.is_empty() && world.ledger.flights.is_empty(), "seed {seed}");
            skips += world.skips;
        }
        assert!(skips > 2000, "only {skips} own writes were skipped");
    }

    #[test]
    fn a_create_with_a_generated_name_is_skipped_though_its_event_comes_first() {
        let (mut ledger, flight) = (Ledger::default(), ("things".into(), Key::named("")));
        let added = |uid: &str| Transition { uid: uid.into(), from: None, to: "7".into() };
        ledger.begin(flight.clone());
        assert_eq!(ledger.judge(&address(), &added("ours"), Cause::Added), Verdict::Hold);
        assert_eq!(ledger.judge(&address(), &added("theirs"), Cause::Outside), Verdict::Hold);
        let receipt =
            Receipt { key: address().1, proof: Transition::proven(true, None, "ours", "7"), barrier: None };
        assert_eq!(ledger.end(&flight, Some(receipt)), [Verdict::Skip, Verdict::Wake(Cause::Outside)]);
    }
}
