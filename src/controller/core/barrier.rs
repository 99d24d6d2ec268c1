//! Whether a cache has caught up with an acknowledged write.

use tokio::time::Instant;

use super::types::{SourceId, SourceInfo};
use crate::{
    Key,
    cache::Lookup,
    reflector::Located,
    resource::{Labels, version::reached},
    store::Identity,
};

/// What a write left on the server.
pub(crate) enum Effect {
    Stored {
        uid: String,
        version: String,
        /// The reply of the `scale` subresource has none.
        labels: Option<Box<str>>,
    },
    /// A delete has no dependable version. The caches in `held_by` had that UID when the write was sent, so
    /// its absence there means "gone" and not "not seen yet".
    Removed { uid: String, held_by: Vec<SourceId> },
    /// The reply does not say, as for an eviction.
    Unknown,
}

/// What a cache must show before the writer may read from it.
pub(crate) struct Barrier {
    pub(super) id: u64,
    pub(super) effect: Effect,
    pub(super) made: Instant,
    /// Some cache may still need it. See [`Core::begin_sweep`](super::Core::begin_sweep).
    pub(super) needed: bool,
    /// The server was restored from a backup since, so no cache may ever reach its version.
    pub(super) doubted: bool,
    /// The version of the own write before this one.
    previous: Option<String>,
    /// What the server said later, to caches that could not tell by themselves.
    located: Vec<(SourceId, Located)>,
}

/// From worst to best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Progress {
    /// No event may ever come, so ask the server.
    Unknown,
    /// An event is on its way.
    Behind,
    /// The cache shows nothing older now, but an earlier event may still be on its way.
    Clear,
    /// The cache will never show anything older.
    Passed,
}

impl Barrier {
    pub(crate) fn new(effect: Effect, made: Instant) -> Self {
        Self { id: 0, effect, made, needed: true, doubted: false, previous: None, located: Vec::new() }
    }

    /// Takes the place of an earlier barrier for the same object, if it can.
    pub(super) fn absorb(&mut self, earlier: &Self) -> bool {
        let (Effect::Stored { version, .. }, Effect::Stored { version: before, .. }) =
            (&self.effect, &earlier.effect)
        else {
            return false;
        };
        let is_later = reached(version, before);
        if is_later {
            self.previous = if version == before { earlier.previous.clone() } else { Some(before.clone()) };
        }
        is_later
    }

    pub(super) fn progress(&self, key: &Key, source: &SourceInfo, cache: &dyn Lookup) -> Progress {
        if self.is_reached_at(cache.position(key).unwrap_or_default()) || !cache.covers(key) {
            return Progress::Passed;
        }
        let held = cache.identity(key);
        let towards = |version: &str, present: bool| {
            if has_reached(cache, key, version) {
                Progress::Passed
            } else if present || held.is_some() {
                Progress::Behind
            } else {
                Progress::Clear
            }
        };
        let by_itself = match &self.effect {
            Effect::Stored { version, labels, .. } => {
                let is_unsure = source.selectors.has_fields || labels.is_none();
                match towards(version, may_select(source, labels.as_deref())) {
                    Progress::Behind if is_unsure && held.is_none() => Progress::Unknown,
                    progress => progress,
                }
            }
            Effect::Removed { uid, .. } if held.is_some_and(|held| held.uid() == uid) => Progress::Behind,
            Effect::Removed { held_by, .. } if held_by.contains(&source.id) => Progress::Passed,
            Effect::Removed { .. } | Effect::Unknown => Progress::Unknown,
        };
        let located = self.located.iter().find(|(id, _)| *id == source.id);
        located.map_or(by_itself, |(_, at)| by_itself.max(towards(&at.version, at.present)))
    }

    /// Whether the cache got past this write, or the one before it, by a list that started at `from`, and
    /// so never showed it.
    pub(super) fn was_passed_over(
        &self,
        key: &Key,
        source: &SourceInfo,
        cache: &dyn Lookup,
        from: &str,
    ) -> bool {
        let Effect::Stored { uid, version, labels } = &self.effect else { return false };
        if self.is_reached_at(from) {
            return false;
        }
        let is_held = cache.identity(key).is_some_and(|held| held.uid() == uid && held.version() == version);
        let mut unshown = (!is_held).then_some(version).into_iter().chain(&self.previous);
        has_reached(cache, key, version)
            && unshown.any(|version| !reached(from, version))
            && may_select(source, labels.as_deref())
    }

    /// Whether a watch at `position` has come past this write. That is the usual case, and takes no look at the object.
    fn is_reached_at(&self, position: &str) -> bool {
        matches!(&self.effect, Effect::Stored { version, .. } if reached(position, version))
    }

    /// Takes an answer that the server gave after this write.
    pub(super) fn locate(&mut self, source: SourceId, answer: Located) {
        match self.located.iter_mut().find(|(id, _)| *id == source) {
            // An object that keeps changing must not keep moving the goal.
            Some((_, known))
                if answer.present && known.present && reached(&answer.version, &known.version) => {}
            Some((_, known)) => *known = answer,
            None => self.located.push((source, answer)),
        }
    }
}

/// Whether the cache's watch, or its copy of this object, is at `version` or later.
fn has_reached(cache: &dyn Lookup, key: &Key, version: &str) -> bool {
    let mut known = cache.position(key).into_iter().chain(cache.identity(key).map(Identity::version));
    known.any(|known| reached(known, version))
}

fn may_select(source: &SourceInfo, labels: Option<&str>) -> bool {
    labels.is_none_or(|labels| source.selectors.labels.matches(Labels(labels)))
}
