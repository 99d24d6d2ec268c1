//! What one object's runs remember of its applies, so that repeating one costs next to nothing.

use std::{hash::Hasher, time::Duration};

use foldhash::HashMap;
use tokio::time::Instant;

use super::{
    fights::Fights,
    hash::{quick_hash, quick_hasher},
    snapshot::Snapshot,
};
use crate::{Error, wire::fingerprint::hash_metadata};

/// An owner that was refused a child tries again after as long as it has been refused, within these bounds.
const REFUSAL_RETRY: (Duration, Duration) = (Duration::from_secs(1), Duration::from_mins(5));

/// About one apply.
#[derive(Clone, Default)]
pub(crate) struct Memo {
    /// Of the declaration that was last in effect.
    declaration: u64,
    /// Of the UID and the version at which it was.
    version: u64,
    /// Of all that a change of the status alone leaves as it is, if that is known.
    fingerprint: u64,
    pub(super) fights: Option<Box<Fights>>,
    pub(crate) conditions: Option<Box<AppliedConditions>>,
}

/// The conditions that the last apply of a status had.
#[derive(Clone)]
pub(crate) struct AppliedConditions {
    pub(crate) types: Vec<String>,
    /// Their list has no key, and others write to it too.
    pub(crate) is_shared: bool,
    pub(crate) refusal_of_notes: Option<Error>,
}

impl Memo {
    /// Whether `declaration` is the one that was last in effect.
    pub(crate) fn repeats(&self, declaration: u64) -> bool {
        self.declaration == declaration
    }

    /// Whether `object` is just as another declaration than this one left it.
    pub(super) fn is_superseded(&self, declaration: u64, object: &Snapshot) -> bool {
        !self.repeats(declaration) && version_of(object) == self.version
    }

    /// Whether applying `declaration` to `object` is known to change nothing. It unpacks the object only to
    /// tell that a new version differs in its status alone.
    pub(crate) fn proves(&mut self, declaration: u64, object: &Snapshot) -> bool {
        if !self.repeats(declaration) {
            return false;
        }
        let version = version_of(object);
        if self.version != version && self.fingerprint != 0 && fingerprint(object) == Some(self.fingerprint) {
            self.version = version;
        }
        self.version == version
    }

    /// It proves nothing until it is settled again.
    pub(crate) fn unsettle(&mut self) {
        (self.version, self.fingerprint) = (0, 0);
    }

    /// `object` is the reply to an apply of `declaration`, or was proven not to need one.
    pub(crate) fn settle(&mut self, declaration: u64, object: &Snapshot, is_status: bool) {
        self.declaration = declaration;
        self.version = version_of(object);
        self.fingerprint = if is_status { 0 } else { fingerprint(object).unwrap_or(0) };
    }
}

fn version_of(object: &Snapshot) -> u64 {
    quick_hash((object.uid(), object.version()))
}

/// The generation stands for the spec, and the cached metadata holds the applier's `managedFields` entry but not
/// those of whoever writes the status.
fn fingerprint(object: &Snapshot) -> Option<u64> {
    let entry = object.cache_entry()?;
    if entry.identity().generation == 0 || !object.target.kind.tracks_generation() {
        return None;
    }
    let (encoding, bytes) = object.bytes().ok()?;
    let mut hasher = quick_hasher();
    hash_metadata(encoding, &bytes, &mut hasher).ok()?;
    Some(hasher.finish())
}

/// The memos of one object. One lasts for as long as each successful run uses it.
#[derive(Default)]
pub(crate) struct Memory {
    /// By a hash of the target and the applier, each with whether this run has used it.
    memos: HashMap<u64, (Memo, bool)>,
    /// Since when each run has been refused a child.
    refused_since: Option<Instant>,
    /// The cache has shown the object otherwise than the server does under the same version.
    pub(crate) doubts_cache: bool,
    /// A run has found no condition of a pause, and none has set one since.
    pub(crate) is_clear_of_pause: bool,
    /// A hash of the object's labels and generation, and the claims of its finalizers under those.
    pub(crate) claims: Option<Box<(u64, Fights)>>,
}

impl Memory {
    pub(crate) fn recall(&mut self, slot: u64) -> Option<&mut Memo> {
        let (memo, is_used) = self.memos.get_mut(&slot)?;
        *is_used = true;
        Some(memo)
    }

    pub(crate) fn remember(&mut self, slot: u64, memo: Memo) {
        self.memos.insert(slot, (memo, true));
    }

    /// A run that failed may not have got to all its applies.
    pub(crate) fn end_run(&mut self, succeeded: bool) {
        self.memos.retain(|_, (_, is_used)| std::mem::take(is_used) || !succeeded);
        self.memos.shrink_to_fit();
    }

    /// When to run again for a child that was refused, which no watch may show becoming free.
    pub(crate) fn retry_refusal(&mut self, was_refused: bool, now: Instant) -> Option<Duration> {
        self.refused_since = was_refused.then(|| self.refused_since.unwrap_or(now));
        self.refused_since.map(|since| (now - since).clamp(REFUSAL_RETRY.0, REFUSAL_RETRY.1))
    }
}
