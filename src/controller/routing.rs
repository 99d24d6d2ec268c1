//! Which objects a change wakes.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::{
    cause::{Cause, Relation},
    ledger::{Transition, Verdict},
    queue::Lane,
    source::{Observed, PRIMARY, Source},
    state::State,
};
use crate::Key;

impl State {
    pub(super) fn route(&mut self, source: &Source, change: &Observed, now: Instant) {
        let (before, latest) =
            (change.before.as_deref().map(|before| before.identity()), change.latest.identity());
        let mut targets = BTreeMap::new();
        if source.id == PRIMARY {
            match before {
                None => self.added(&latest.key, latest.uid(), now),
                Some(_) if change.gone.is_some() => self.deleted(&change.latest, now),
                // Even if the object's own run deleted it, its cleanup must run.
                Some(before) if before.deleting != latest.deleting => {
                    self.wake(&latest.key, Lane::Change, Cause::Changed, now)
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

    pub(super) fn carry_out(&mut self, key: &Key, verdict: Verdict, now: Instant) {
        match verdict {
            Verdict::Wake(cause) => self.wake(key, Lane::Change, cause, now),
            Verdict::Skip => self.counts.skipped_own_writes += 1,
            Verdict::Hold => {}
        }
    }
}
