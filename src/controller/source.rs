//! A cache that a controller follows, and what each of its changes means to that controller.
//! Predicates and mappers run here, outside every lock.

use std::{
    any::{Any, TypeId},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    task::{Context, Poll},
};

use super::{
    core::{ResolvedDelta, Selectors, SourceId, SourceInfo},
    owners::Owners,
};
use crate::{
    Cache, Cached, Key, Object, Predicate,
    cache::{AnyCache, Delta, Feed, FeedItem, Gap, Keep, Lookup},
    resource::{Kind, Layout, Selector},
    status::{readiness_changed, report_changed},
    wire::Decoder,
    write::Deletion,
};

/// It gives nothing for an object that does not decode.
pub(super) type Mapper<T> = Box<dyn Fn(&Cached<T>) -> Option<Vec<Key>> + Send + Sync>;

/// Why a controller declared a kind.
pub(super) enum Purpose<T> {
    Primary,
    /// Its predicate passes when an object of the controller's kind starts or stops needing the finalizer.
    Finalizer,
    /// It has the objects of the controller's kind that are being deleted and name it as their holder.
    Leavers,
    Owned,
    Mapped(Mapper<T>),
    Read,
}

type Declaration<T> = (Purpose<T>, Option<Predicate<T>>);

/// A cache and its purposes. One cache has one feed however many it has, so a change is judged once.
pub(super) struct Declared<T> {
    pub(super) cache: Cache<T>,
    pub(super) purposes: Vec<Declaration<T>>,
}

pub(super) trait AnyDeclared: Any + Send + Sync {
    fn cache(&self) -> Arc<dyn AnyCache>;
    fn is_owned(&self) -> bool;
    /// Which objects a controller of only some shards needs. `None` is all.
    fn needs(&self, primary: &Arc<Kind>, layout: Layout) -> Option<Vec<Keep>>;
    /// Keeps predicates from hiding a change that makes a report of readiness untrue.
    fn follow_readiness(&mut self);
    fn subscribe(self: Box<Self>, id: SourceId, primary: Arc<Kind>) -> Source;
}

impl<T: Object> AnyDeclared for Declared<T> {
    fn cache(&self) -> Arc<dyn AnyCache> {
        self.cache.erased()
    }

    fn is_owned(&self) -> bool {
        self.purposes.iter().any(|(purpose, _)| matches!(purpose, Purpose::Owned))
    }

    fn needs(&self, primary: &Arc<Kind>, layout: Layout) -> Option<Vec<Keep>> {
        let mut rules = Vec::new();
        for (purpose, _) in &self.purposes {
            let kind = self.cache().scope().kind.clone();
            let primary = primary.clone();
            match purpose {
                Purpose::Primary => rules.push(Keep::ByKey),
                Purpose::Finalizer => {}
                Purpose::Owned => {
                    // With whole namespaces, the cache can answer any read in an object's own.
                    rules.extend(
                        (layout.by_namespace && kind.namespaced && primary.namespaced).then_some(Keep::ByKey),
                    );
                    rules.push(Keep::ByOwner(Box::new(move |child, metadata| {
                        let owners = Owners::of(&kind, child, metadata, &primary).of_kind(&primary, child);
                        owners.into_iter().map(|(key, _)| key).collect()
                    })));
                }
                Purpose::Mapped(_) | Purpose::Read | Purpose::Leavers => return None,
            }
        }
        Some(rules)
    }

    fn follow_readiness(&mut self) {
        for (purpose, predicate) in &mut self.purposes {
            let also = match purpose {
                Purpose::Primary => report_changed(),
                Purpose::Owned => readiness_changed(),
                _ => continue,
            };
            *predicate = predicate.take().map(|predicate| predicate.or(also));
        }
    }

    fn subscribe(self: Box<Self>, id: SourceId, primary: Arc<Kind>) -> Source {
        let Self { cache, purposes } = *self;
        let erased = cache.erased();
        let scope = erased.scope();
        // A selector that does not parse here is left to the server, like a field selector.
        let labels = Selector::parse(&scope.labels);
        let selectors = Selectors {
            has_fields: labels.is_err() || !scope.fields.is_empty(),
            labels: labels.unwrap_or_default(),
        };
        let has = |wanted: fn(&Declaration<T>) -> bool| purposes.iter().any(wanted);
        let relates = has(|(purpose, _)| matches!(purpose, Purpose::Owned | Purpose::Mapped(_)));
        let info = SourceInfo { id, resource: scope.kind.resource.clone(), selectors, relates };
        let follows_leavers = scope.only_deleting;
        Source {
            type_id: TypeId::of::<T>(),
            decoder: if scope.json_only { Decoder::JSON } else { Decoder::new::<T>(&scope.kind) },
            declared: !purposes.is_empty() && !follows_leavers,
            follows_leavers,
            owned: has(|(purpose, _)| matches!(purpose, Purpose::Owned)),
            always_wakes_owners: has(|declared| matches!(declared, (Purpose::Owned, None))),
            always_wakes_itself: has(|declared| matches!(declared, (Purpose::Primary, None))),
            feed: Box::new(TypedFeed { feed: cache.feed(true), purposes, primary }),
            info,
            cache: erased,
        }
    }
}

#[expect(clippy::struct_excessive_bools, reason = "these are independent facts of the declarations")]
pub(super) struct Source {
    pub(super) info: SourceInfo,
    pub(super) cache: Arc<dyn AnyCache>,
    pub(super) feed: Box<dyn AnyFeed>,
    /// Of the Rust type that the cache holds.
    pub(super) type_id: TypeId,
    pub(super) decoder: Decoder,
    /// By the user. If not, and unless it `follows_leavers`, a run asked for it, and it goes with its last user.
    pub(super) declared: bool,
    /// No read goes to it.
    pub(super) follows_leavers: bool,
    /// It was declared with `owns`.
    pub(super) owned: bool,
    /// No predicate stands between a child's change and its owner.
    pub(super) always_wakes_owners: bool,
    /// It is the controller's own watch, and has no predicate.
    pub(super) always_wakes_itself: bool,
}

impl Source {
    pub(super) fn kind(&self) -> &Arc<Kind> {
        &self.cache.scope().kind
    }

    pub(super) fn holds_whole_objects(&self) -> bool {
        !self.kind().metadata_only && !self.cache.is_transformed()
    }

    pub(super) fn holds_whole(&self, kind: &Kind, type_id: TypeId) -> bool {
        self.type_id == type_id && **self.kind() == *kind && self.holds_whole_objects()
    }

    /// Calls `look` while the cache cannot change.
    pub(super) fn look<R: Default>(&self, mut look: impl FnMut(&dyn Lookup) -> R) -> R {
        let mut result = R::default();
        self.cache.look(&mut |cache| result = look(cache));
        result
    }

    /// The UID and version that the cache holds under this key.
    pub(super) fn held(&self, key: &Key) -> Option<(String, String)> {
        self.look(|cache| cache.identity(key).map(|held| (held.uid().into(), held.version().into())))
    }
}

pub(super) trait AnyFeed: Send + Sync {
    /// Predicates and mappers are left out unless `resolve`.
    fn poll(&self, cx: &mut Context<'_>, resolve: bool) -> Poll<SourceItem>;
    fn is_drained(&self) -> bool;
}

/// A [`FeedItem`] whose type no longer matters.
pub(super) enum SourceItem {
    Changed(ResolvedDelta),
    Synced,
    Lagged,
    Listed(Gap),
}

struct TypedFeed<T> {
    feed: Feed<T>,
    purposes: Vec<Declaration<T>>,
    primary: Arc<Kind>,
}

impl<T: Object> AnyFeed for TypedFeed<T> {
    fn poll(&self, cx: &mut Context<'_>, resolve: bool) -> Poll<SourceItem> {
        self.feed.poll(cx).map(|item| match item {
            FeedItem::Changed(delta) => SourceItem::Changed(self.resolve(&delta, resolve)),
            FeedItem::Synced => SourceItem::Synced,
            FeedItem::Lagged => SourceItem::Lagged,
            FeedItem::Listed(gap) => SourceItem::Listed(gap),
        })
    }

    fn is_drained(&self) -> bool {
        self.feed.is_drained()
    }
}

impl<T: Object> TypedFeed<T> {
    fn resolve(&self, delta: &Delta<T>, resolve: bool) -> ResolvedDelta {
        let mut resolved = ResolvedDelta {
            gone: delta.gone,
            merged: delta.merged,
            changed_members: delta
                .before
                .as_ref()
                .filter(|_| delta.merged && resolve)
                .and_then(|before| super::members::changed(before, &delta.latest)),
            // Only the predicate of a `reads` declaration has a say over tracked reads.
            wakes_readers: !self.purposes.iter().any(|(purpose, _)| matches!(purpose, Purpose::Read)),
            ..ResolvedDelta::new(
                delta.before.as_ref().map(Cached::erased),
                delta.latest.erased(),
                delta.sequence,
            )
        };
        let passes =
            |predicate: &Option<Predicate<T>>| predicate.as_ref().is_none_or(|test| test.passes(delta));
        for (purpose, predicate) in &self.purposes {
            match purpose {
                Purpose::Primary => {
                    resolved.deletion = deletion(&delta.latest);
                    // What a run may do for a deleting object depends on how far the collector has got.
                    let collector_moved =
                        resolved.deletion != delta.before.as_ref().map(deletion).unwrap_or_default();
                    resolved.wakes_itself = resolve && (collector_moved || passes(predicate));
                }
                _ if !resolve => {}
                Purpose::Finalizer => resolved.finalizer_due |= passes(predicate),
                Purpose::Read => resolved.wakes_readers |= passes(predicate),
                Purpose::Owned => {
                    let before = delta.before.as_ref().map(|before| self.owners(before)).unwrap_or_default();
                    let after = self.owners(&delta.latest);
                    // One that nothing controls may have been handed over, with an annotation.
                    resolved.owners_changed = before != after || delta.merged || !after.has_controller();
                    let [before, after] =
                        [before, after].map(|owners| owners.of_kind(&self.primary, delta.latest.key()));
                    // Adopting or orphaning a child is an add or a delete in its owner's eyes.
                    if !(before.is_empty() && after.is_empty()) && (before != after || passes(predicate)) {
                        resolved.owners.extend(before.into_iter().chain(after));
                    }
                }
                Purpose::Mapped(mapper) if passes(predicate) => self.map(mapper, delta, &mut resolved),
                Purpose::Mapped(_) | Purpose::Leavers => {}
            }
        }
        resolved
    }

    fn map(&self, mapper: &Mapper<T>, delta: &Delta<T>, resolved: &mut ResolvedDelta) {
        let namespace = delta.latest.key().namespace();
        for object in delta.before.iter().chain([&delta.latest]) {
            let keys = catch_unwind(AssertUnwindSafe(|| mapper(object).unwrap_or_default()));
            resolved.wakes_all |= keys.is_err();
            resolved
                .mapped
                .extend(keys.into_iter().flatten().map(|key| self.primary.qualify(key, namespace)));
        }
    }

    fn owners(&self, child: &Cached<T>) -> Owners {
        Owners::of_cached(child, &self.primary)
    }
}

fn deletion<T>(object: &Cached<T>) -> Deletion {
    let metadata = object.identity().deleting.then(|| object.metadata().ok()).flatten();
    Deletion::of(&metadata.and_then(|metadata| metadata.finalizers).unwrap_or_default())
}
