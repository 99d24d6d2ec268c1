//! Which objects a change wakes.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::{
    cause::{Cause, Relation},
    ledger::{Address, Ledger, Transition, Verdict},
    queue::Lane,
    source::{Observed, PRIMARY, Source},
    state::State,
};
use crate::{Key, cache::Gap, store::Identified};

impl State {
    pub(super) fn route(&mut self, source: &Source, change: &Observed, now: Instant) {
        let (before, latest) = (change.before.as_deref().map(Identified::identity), change.latest.identity());
        let mut targets = BTreeMap::new();
        if source.id == PRIMARY {
            match before {
                None => self.added(&latest.key, latest.uid(), now),
                Some(_) if change.gone.is_some() => self.deleted(&change.latest, now),
                // Even if the object's own run deleted it, its cleanup must run.
                Some(before) if before.deleting != latest.deleting => {
                    self.wake(&latest.key, Lane::Change, Cause::Changed, now);
                }
                Some(_) if change.wakes_itself => drop(targets.insert(latest.key.clone(), Cause::Changed)),
                Some(_) => {}
            }
        }
        if change.wakes_all {
            self.wake_all(&Cause::Lagged, now);
        }
        let is_owner = |(key, uid): &&(Key, String)| {
            self.objects.get(key).is_some_and(|slot| slot.live.as_deref() == Some(uid))
        };
        let owners = change.owners.iter().filter(is_owner).map(|(key, _)| (key, Relation::Owned));
        let mapped = change.mapped.iter().map(|key| (key, Relation::Mapped));
        let after = change.gone.is_none().then_some(latest);
        let readers =
            self.dependencies.readers(source.id, [before, after], change.sequence, change.wakes_readers);
        for (key, relation) in owners.chain(mapped).chain(readers.iter().map(|key| (key, Relation::Read))) {
            let cause = || Cause::Related(relation, source.resource.clone(), latest.key.clone());
            targets.entry(key.clone()).or_insert_with(cause);
        }
        if targets.is_empty() {
            return;
        }
        let address = (source.resource.clone(), latest.key.clone());
        let from = before.map(|before| before.version().into());
        let transition = Transition { uid: latest.uid().into(), from, to: latest.version().into() };
        for (key, cause) in targets {
            let verdict = match self.objects.get_mut(&key).and_then(|slot| slot.served.as_mut()) {
                // A delete that was inferred has no version of its own, so nothing can prove it.
                Some(served) if change.gone != Some(false) => {
                    served.ledger.judge(&address, &transition, cause)
                }
                _ => Verdict::Wake(cause),
            };
            self.carry_out(&key, verdict, now);
        }
    }

    /// A list may hide that an own write was undone. A child that was created and then deleted within
    /// its gap makes no change at all, so the writer has to be found from its ledger.
    pub(super) fn route_gap(&mut self, source: &Source, gap: &Gap, now: Instant) {
        if gap.rewound {
            let served = self.objects.values_mut().filter_map(|slot| slot.served.as_mut());
            served.for_each(|served| served.ledger.forget_proofs());
            return self.wake_all(&Cause::Lagged, now);
        }
        let is_concerned = |writer: &Key, ledger: &Ledger| {
            let matters = |(resource, key): &Address| {
                *resource == source.resource
                    && (gap.namespace.is_none() || gap.namespace.as_deref() == key.namespace())
                    && self.could_wake(source, key, writer)
            };
            let passed_over = |barrier, key| source.passed_over(barrier, key, Some(&gap.from));
            let mut records = ledger.records.iter().filter(|(address, _)| matters(address));
            ledger.flights.iter().any(matters)
                || records.any(|((_, key), record)| record.barriers.iter().any(|one| passed_over(one, key)))
        };
        let concerned = self.objects.iter().filter(|(writer, slot)| {
            slot.served.as_ref().is_some_and(|served| is_concerned(writer, &served.ledger))
        });
        let concerned: Vec<_> = concerned.map(|(writer, _)| writer.clone()).collect();
        for writer in concerned {
            self.wake(&writer, Lane::Change, Cause::Lagged, now);
        }
        self.wake_list_readers(source, now);
    }

    pub(super) fn wake_list_readers(&mut self, source: &Source, now: Instant) {
        for key in self.dependencies.awaiting_list(source.id) {
            self.wake(&key, Lane::Change, Cause::Lagged, now);
        }
    }

    /// Whether a change to `changed` in this source might wake `object`.
    pub(super) fn could_wake(&self, source: &Source, changed: &Key, object: &Key) -> bool {
        source.relates
            || (source.id == PRIMARY && changed == object)
            || self.dependencies.of(object).any(|(id, read)| *id == source.id && read.reaches(changed))
    }

    pub(super) fn carry_out(&mut self, key: &Key, verdict: Verdict, now: Instant) {
        match verdict {
            Verdict::Wake(cause) => self.wake(key, Lane::Change, cause, now),
            Verdict::Skip => self.counts.skipped_own_writes += 1,
            Verdict::Hold => {}
        }
    }
}
