//! One object's own writes, and the proof that a change is one of them and nothing more.
//!
//! `docs/architecture.md` follows one write through this.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use tokio::time::Instant;

use super::{
    barrier::{Barrier, Effect, Progress},
    cause::Cause,
    queue::Echo,
    read::Read,
    types::{SourceId, SourceInfo},
};
use crate::{
    Key,
    cache::Lookup,
    resource::{Address, GroupResource},
};

/// Past this many changes waiting for a reply, the next wakes the object at once.
const HELD_LIMIT: usize = 256;

/// Past this many expected changes to one object, the oldest is dropped, which costs at most a run.
const EXPECTED_LIMIT: usize = 256;

/// A write that blocks no read is forgotten after this long, whether or not its event has come.
const RECORD_LIFETIME: Duration = Duration::from_mins(5);

/// One object's move from one version to another.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Transition {
    pub(super) uid: String,
    /// There is none for a create.
    pub(super) from: Option<String>,
    pub(super) to: String,
}

impl Transition {
    /// What a successful write proves. One that changes nothing is answered with the current
    /// version, which may be another writer's, so an unconditional write proves nothing.
    pub(crate) fn proven(created: bool, condition: Option<&str>, uid: &str, version: &str) -> Option<Self> {
        let from = if created { None } else { Some(condition.filter(|from| *from != version)?.into()) };
        Some(Self { uid: uid.into(), from, to: version.into() })
    }
}

/// A change that a watch delivered, on its way to one object.
#[derive(Clone)]
pub(super) struct Delivery {
    pub(super) address: Address,
    pub(super) transition: Transition,
    pub(super) removed: bool,
    /// It may stand for several changes.
    pub(super) merged: bool,
    pub(super) changed_members: Option<Box<[u64]>>,
    pub(super) cause: Cause,
}

#[derive(Debug, PartialEq)]
pub(super) enum Reaction {
    /// It is proven to be an own write.
    Skip,
    /// A reply that may prove it is still to come.
    Hold,
    /// It comes from an own write, but there is no proof that it is nothing more.
    Echo(Echo, Cause),
    Wake(Cause),
}

pub(crate) enum WriteOutcome {
    Acknowledged(Box<Receipt>),
    /// The server did not carry it out.
    Refused,
    /// No reply says whether the server carried it out.
    Lost,
}

/// What the reply to a write showed.
pub(crate) struct Receipt {
    pub(crate) key: Key,
    pub(crate) proof: Option<Transition>,
    /// A hash of each change of a member that the write accounts for.
    pub(crate) sent_members: Box<[u64]>,
    /// An earlier attempt met a conflict at this version, so the change from it is somebody else's.
    pub(crate) contested: Option<String>,
    pub(crate) barrier: Barrier,
}

/// A change that an own write is going to cause.
enum Expected {
    Proven { proof: Transition, sent_members: Box<[u64]> },
    Version { to: String, contested: Option<String> },
    Removal { uid: String },
}

#[derive(Default)]
pub(super) struct Record {
    expected: VecDeque<Expected>,
    pub(super) barriers: Vec<Barrier>,
    /// When a write with an unknown effect was made. The next change may be its event.
    in_doubt: Option<Instant>,
}

/// An own write that a read has to wait for.
pub(crate) struct Blocker {
    pub(crate) key: Key,
    pub(crate) progress: Progress,
    pub(super) barrier: u64,
}

#[derive(Default)]
pub(super) struct OwnWrites {
    /// Writes with no reply yet. The name is empty where the server is to choose it.
    pub(super) pending: Vec<Address>,
    held: Vec<Delivery>,
    pub(super) records: BTreeMap<Address, Box<Record>>,
    /// For each cache that was listed, the written objects that it may not have passed. With this, a run
    /// that lists after each of many writes does not look at all of them each time.
    unpassed: BTreeMap<SourceId, (GroupResource, BTreeSet<Key>)>,
}

impl OwnWrites {
    /// Ends a pending write, and judges again what was held for it.
    pub(super) fn end(&mut self, write: &Address, outcome: WriteOutcome, now: Instant) -> Vec<Reaction> {
        if let Some(index) = self.pending.iter().position(|address| address == write) {
            self.pending.swap_remove(index);
        }
        match outcome {
            WriteOutcome::Acknowledged(receipt) => self.enter(write.resource.clone(), *receipt, now),
            WriteOutcome::Lost => self.records.entry(write.clone()).or_default().in_doubt = Some(now),
            WriteOutcome::Refused => {}
        }
        std::mem::take(&mut self.held).into_iter().map(|delivery| self.judge(delivery)).collect()
    }

    fn enter(&mut self, resource: GroupResource, receipt: Receipt, now: Instant) {
        let Receipt { key, proof, sent_members, contested, mut barrier } = receipt;
        for (_, keys) in self.unpassed.values_mut().filter(|(its, _)| *its == resource) {
            keys.insert(key.clone());
        }
        let record = self.records.entry(Address { resource, key }).or_default();
        // Most objects are written once before their record goes.
        record.expected.reserve_exact(1);
        record.barriers.reserve_exact(1);
        match (proof, &barrier.effect) {
            (Some(proof), _) => record.expected.push_back(Expected::Proven { proof, sent_members }),
            (None, Effect::Stored { version, .. }) => {
                record.expected.push_back(Expected::Version { to: version.clone(), contested });
            }
            (None, Effect::Removed { uid, .. }) => {
                record.expected.push_back(Expected::Removal { uid: uid.clone() });
            }
            (None, Effect::Unknown) => record.in_doubt = Some(now),
        }
        if record.expected.len() > EXPECTED_LIMIT {
            record.expected.pop_front();
        }
        record.barriers.retain(|earlier| !barrier.absorb(earlier));
        record.barriers.push(barrier);
    }

    pub(super) fn judge(&mut self, delivery: Delivery) -> Reaction {
        let Delivery { address, transition, removed, merged, changed_members, .. } = &delivery;
        let expects = |test: &dyn Fn(&Expected) -> bool| {
            self.records.get(address).is_some_and(|record| record.expected.iter().any(test))
        };
        if expects(&|expected| matches!(expected, Expected::Proven { proof, .. } if proof == transition)) {
            // A list can show other content under the write's version, as when the CRD has gained a default.
            let is_as_written = |expected: &Expected| match (expected, changed_members) {
                (Expected::Proven { proof, sent_members }, Some(changed)) => {
                    transition == proof && changed.iter().all(|member| sent_members.contains(member))
                }
                _ => false,
            };
            let may_differ = *merged && transition.from.is_some() && !expects(&is_as_written);
            return if may_differ { Reaction::Echo(Echo::Possible, delivery.cause) } else { Reaction::Skip };
        }
        let may_explain = |write: &Address| {
            write == address
                || (write.resource == address.resource
                    && write.key.name().is_empty()
                    && transition.from.is_none())
        };
        if self.held.len() < HELD_LIMIT && self.pending.iter().any(may_explain) {
            self.held.push(delivery);
            return Reaction::Hold;
        }
        if *merged {
            return Reaction::Wake(delivery.cause);
        }
        let is_answered = expects(&|expected| match expected {
            Expected::Proven { .. } => false,
            Expected::Version { to, contested } => {
                *to == transition.to && (contested.is_none() || *contested != transition.from)
            }
            Expected::Removal { uid } => *removed && *uid == transition.uid,
        });
        if is_answered {
            return Reaction::Echo(Echo::Answered, delivery.cause);
        }
        match self.records.get_mut(address).and_then(|record| record.in_doubt.take()) {
            Some(_) => Reaction::Echo(Echo::Possible, delivery.cause),
            None => Reaction::Wake(delivery.cause),
        }
    }

    /// The first write that `read` could show and that the cache has not caught up with. A list does not wait
    /// for the objects that it `ignores`.
    pub(super) fn blocker(
        &mut self,
        source: &SourceInfo,
        read: &Read,
        cache: &dyn Lookup,
        ignores: &dyn Fn(&Key) -> bool,
    ) -> Option<Blocker> {
        let worst = |key: &Key| {
            let record =
                self.records.get(&Address { resource: source.resource.clone(), key: key.clone() })?;
            let standings = record.barriers.iter().map(|one| (one.progress(key, source, cache), one.id));
            standings.min().map(|(progress, barrier)| Blocker { key: key.clone(), progress, barrier })
        };
        let blocks = |blocker: &Blocker| blocker.progress < Progress::Clear;
        if self.records.is_empty() || !matches!(read, Read::List(_)) {
            return read.key().and_then(worst).filter(blocks);
        }
        let (_, unpassed) = self.unpassed.entry(source.id).or_insert_with(|| {
            let written = self.records.keys().filter(|address| address.resource == source.resource);
            (source.resource.clone(), written.map(|address| address.key.clone()).collect())
        });
        let mut passed = Vec::new();
        let blocker = unpassed.iter().filter(|key| read.reaches(key) && !ignores(key)).find_map(|key| {
            let standing = worst(key).filter(|standing| standing.progress < Progress::Passed);
            passed.extend(standing.is_none().then(|| key.clone()));
            standing.filter(blocks)
        });
        for key in passed {
            unpassed.remove(&key);
        }
        blocker
    }

    pub(super) fn barriers_mut(&mut self) -> impl Iterator<Item = (&Address, &mut Barrier)> {
        self.records
            .iter_mut()
            .flat_map(|(address, record)| record.barriers.iter_mut().map(move |one| (address, one)))
    }

    /// Marks the barriers that this cache has not passed, or whose events have not been judged.
    pub(super) fn mark_needed(
        &mut self,
        source: &SourceInfo,
        cache: &dyn Lookup,
        drained: bool,
        now: Instant,
    ) {
        for (Address { key, .. }, barrier) in
            self.barriers_mut().filter(|(at, _)| at.resource == source.resource)
        {
            let is_recent = now - barrier.made <= RECORD_LIFETIME;
            barrier.needed |= match barrier.progress(key, source, cache) {
                Progress::Passed => {
                    // A list that is under way may have passed over it, which is judged at that list's end.
                    let position = cache.position(key).unwrap_or_default();
                    is_recent && (!drained || barrier.was_passed_over(key, source, cache, position))
                }
                Progress::Clear | Progress::Unknown => is_recent,
                Progress::Behind => is_recent || !barrier.doubted,
            };
        }
    }

    /// Forgets the writes that no cache has marked. Recent ones stay if the resource is one of `unfollowed`.
    pub(super) fn sweep(&mut self, unfollowed: &[GroupResource], now: Instant) {
        let is_recent = |made: Instant| now - made <= RECORD_LIFETIME;
        self.unpassed.clear();
        self.records.retain(|address, record| {
            let is_unfollowed = unfollowed.contains(&address.resource);
            record.barriers.retain(|barrier| barrier.needed || (is_unfollowed && is_recent(barrier.made)));
            !record.barriers.is_empty() || record.in_doubt.is_some_and(is_recent)
        });
    }

    /// For when the server gives out the same versions again.
    pub(super) fn doubt(&mut self) {
        self.records.values_mut().for_each(|record| record.expected.clear());
        self.barriers_mut().for_each(|(_, barrier)| barrier.doubted = true);
    }

    pub(super) fn len(&self) -> usize {
        self.pending.len() + self.held.len() + self.records.len()
    }
}
