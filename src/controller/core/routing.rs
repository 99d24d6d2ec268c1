//! The inputs that come from caches: which objects a change or a list wakes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tokio::time::Instant;

use super::{
    cause::{Cause, Relation},
    machine::Core,
    own_writes::{Delivery, OwnWrites, Reaction, Transition},
    read::Read,
    types::{PRIMARY, ResolvedDelta, SourceInfo},
};
use crate::{
    Key,
    cache::{Gap, Lookup},
    resource::Address,
    store::Identity,
    write::Applier,
};

impl Core {
    /// Wakes whom a change concerns, and gives the objects that it concerns only if it touched the fields of
    /// an applier. For those, call [`applied_fields_changed`](Self::applied_fields_changed) if it did.
    #[must_use]
    pub(crate) fn changed(
        &mut self,
        source: &SourceInfo,
        delta: &ResolvedDelta,
        now: Instant,
    ) -> Vec<(Key, Applier)> {
        let mut targets = BTreeMap::new();
        if source.id == PRIMARY && self.primary_changed(delta, now) {
            targets.insert(delta.latest.identity().key.clone(), Cause::Changed);
        }
        if delta.wakes_all {
            self.lagged(now);
        }
        let is_owner = |(key, uid): &&(Key, String)| {
            self.slots.get(key).is_some_and(|slot| slot.live.as_deref() == Some(uid))
        };
        let owners = delta.owners.iter().filter(is_owner).map(|(key, _)| (key, Relation::Owned));
        let mapped = delta.mapped.iter().map(|key| (key, Relation::Mapped));
        let mut concerned = self.dependencies.concerned(source.id, delta);
        let readers = concerned.readers.iter().map(|key| (key, Relation::Read));
        for (key, relation) in owners.chain(mapped).chain(readers) {
            targets
                .entry(key.clone())
                .or_insert_with(|| Cause::Related(relation, address(source, delta).into()));
        }
        concerned.appliers.retain(|(key, _)| !targets.contains_key(key));
        for (key, cause) in targets {
            self.deliver(&key, source, delta, cause, now);
        }
        concerned.appliers
    }

    /// The change took away the proof on which `object` left an apply unsent.
    pub(crate) fn applied_fields_changed(
        &mut self,
        object: &Key,
        source: &SourceInfo,
        delta: &ResolvedDelta,
        now: Instant,
    ) {
        self.deliver(
            object,
            source,
            delta,
            Cause::Related(Relation::Read, address(source, delta).into()),
            now,
        );
    }

    /// An object has changed that the cache leaves to other replicas. A run may have read it from the server.
    /// Tells whether one has.
    pub(crate) fn passed_by(&mut self, source: &SourceInfo, object: &Identity, now: Instant) -> bool {
        let readers = self.dependencies.readers_of(source.id, object);
        for reader in &readers {
            let address = Address { resource: source.resource.clone(), key: object.key.clone() };
            self.wake(reader, Cause::Related(Relation::Read, address.into()), now);
        }
        !readers.is_empty()
    }

    /// A cache has finished its first list.
    pub(crate) fn synced(&mut self, source: &SourceInfo, now: Instant) {
        self.wake_readers_of_cache(source, |read| matches!(read, Read::NextList(_)), now);
    }

    /// A cache has finished a later list, which may hide that an own write was undone. A child that was created
    /// and then deleted within the gap makes no change at all, so its owner has to be found by its writes.
    pub(crate) fn listed(&mut self, source: &SourceInfo, gap: &Gap, cache: &dyn Lookup, now: Instant) {
        if gap.rewound {
            for state in self.slots.values_mut().filter_map(|slot| slot.state.as_mut()) {
                // A version that is remembered may now mean other contents.
                state.memory = Arc::default();
            }
            self.writes.doubt();
            return self.lagged(now);
        }
        let in_gap =
            |namespace: Option<&str>| gap.namespace.is_none() || gap.namespace.as_deref() == namespace;
        let is_concerned = |writer: &Key, writes: &OwnWrites| {
            let matters = |Address { resource, key }: &Address| {
                *resource == source.resource
                    && in_gap(key.namespace())
                    && self.could_wake(source, key, writer)
            };
            let mut records = writes.records.iter().filter(|(address, _)| matters(address));
            writes.pending.iter().any(matters)
                || records.any(|(address, record)| {
                    record
                        .barriers
                        .iter()
                        .any(|one| one.was_passed_over(&address.key, source, cache, &gap.from))
                })
        };
        let concerned = self.writes.all().filter(|(writer, writes)| is_concerned(writer, writes));
        for writer in concerned.map(|(writer, _)| writer.clone()).collect::<BTreeSet<_>>() {
            self.wake(&writer, Cause::Lagged, now);
        }
        let is_stale = |read: &Read| match read {
            Read::NextList(namespace) => namespace.is_none() || in_gap(namespace.as_deref()),
            Read::Served => gap.served_changed,
            _ => false,
        };
        self.wake_readers_of_cache(source, is_stale, now);
    }

    /// Whether a change to `changed` in this source might wake `object`.
    pub(crate) fn could_wake(&self, source: &SourceInfo, changed: &Key, object: &Key) -> bool {
        source.relates
            || (source.id == PRIMARY && changed == object)
            || self.dependencies.reaches(object, source.id, changed)
    }

    /// Tells whether the change wakes its own object, unless it is that object's own write.
    fn primary_changed(&mut self, delta: &ResolvedDelta, now: Instant) -> bool {
        let latest = delta.latest.identity();
        let mut wakes = false;
        match delta.before.as_ref().map(|before| before.identity()) {
            None => self.key_gained(&latest.key, latest.uid(), now),
            Some(_) if delta.gone.is_some() => self.key_deleted(&delta.latest, now),
            // Even if the object's own run brought this about, its cleanup must run.
            Some(before) if before.deleting != latest.deleting || delta.finalizer_due => {
                self.wake(&latest.key, Cause::Changed, now);
            }
            Some(_) => wakes = delta.wakes_itself,
        }
        if let Some(slot) = latest.deleting.then(|| self.slots.get_mut(&latest.key)).flatten() {
            slot.deletion = slot.deletion.or(delta.deletion);
        }
        wakes
    }

    fn deliver(
        &mut self,
        object: &Key,
        source: &SourceInfo,
        delta: &ResolvedDelta,
        cause: Cause,
        now: Instant,
    ) {
        let latest = delta.latest.identity();
        let reaction = match self.writes.of(object) {
            // A delete that was inferred has no version of its own, so nothing can prove it.
            Some(writes) if delta.gone != Some(false) => writes.judge(Delivery {
                address: address(source, delta),
                transition: Transition {
                    uid: latest.uid().into(),
                    from: delta.before.as_ref().map(|before| before.identity().version().into()),
                    to: latest.version().into(),
                },
                removed: delta.gone.is_some(),
                merged: delta.merged,
                changed_members: delta.changed_members.clone(),
                cause,
            }),
            _ => Reaction::Wake(cause),
        };
        self.carry_out(object, reaction, now);
    }

    fn wake_readers_of_cache(&mut self, source: &SourceInfo, wanted: impl Fn(&Read) -> bool, now: Instant) {
        for key in self.dependencies.readers_of_cache(source.id, wanted) {
            self.wake(&key, Cause::Lagged, now);
        }
    }
}

fn address(source: &SourceInfo, delta: &ResolvedDelta) -> Address {
    Address { resource: source.resource.clone(), key: delta.latest.identity().key.clone() }
}
