//! What the caches know of an object that is about to be written, and what must wake the run if that changes.

use std::{any::TypeId, collections::BTreeMap, sync::Arc};

use super::handle::Context;
use crate::{
    Error,
    cache::View,
    controller::{
        core::{Read, SourceId},
        source::Source,
    },
    resource::{Address, Labels, version::reached},
    store::Identified,
    write::{Applier, Live, Outcome, Request, Seen, Snapshot, Target, WriteOptions},
};

/// The object as a call wants it.
pub(super) struct Wanted<'a> {
    pub(super) type_id: TypeId,
    pub(super) labels: Option<&'a BTreeMap<String, String>>,
    pub(super) applier: Applier,
    pub(super) is_child: bool,
}

pub(super) struct Look {
    pub(super) seen: Seen,
    /// The cache that holds it, or would, was declared with `owns`.
    pub(super) is_owned: bool,
    /// What was tracked in case the apply is skipped.
    tracked: Option<(SourceId, Read)>,
}

/// A cache may be older than a write of the object's own, or may lack the namespace.
struct Behind;

impl Look {
    /// Whether a change to the object would not wake the run by itself.
    pub(super) fn is_tracked(&self) -> bool {
        self.tracked.is_some()
    }

    pub(super) fn object(&self) -> Option<&Snapshot> {
        if let Seen::Present(live) = &self.seen { Some(live) } else { None }
    }
}

impl Context {
    pub(super) fn look(&self, target: &Target, wanted: &Wanted<'_>) -> Look {
        let address = target.address();
        let mut sources = self.sources_of(&address.resource);
        sources.sort_by_key(|source| !source.holds_whole(&target.kind, wanted.type_id));
        let mut look = Look { seen: Seen::Unknown, is_owned: false, tracked: None };
        if self.draft().is_some_and(|draft| draft.has_written(&address)) {
            return look;
        }
        for source in &sources {
            let is_whole = source.holds_whole(&target.kind, wanted.type_id);
            let always_wakes = if wanted.is_child {
                source.always_wakes_owners
            } else {
                source.always_wakes_itself && self.is_own(target)
            };
            let read = (is_whole && !always_wakes)
                .then(|| Read::Applied(target.key.clone(), wanted.applier.clone()));
            match self.current_entry(source, &address, read.as_ref()) {
                Ok(Some(entry)) => {
                    let object = Snapshot::cached(target.clone(), entry, source.decoder, is_whole);
                    let tracked = read.map(|read| (source.info.id, read));
                    return Look { seen: Seen::Present(Live::new(object)), is_owned: source.owned, tracked };
                }
                Ok(None) if would_show(source, target, wanted.labels) => {
                    look.seen = Seen::NotCached;
                    look.is_owned |= source.owned;
                }
                Ok(None) | Err(Behind) => {}
            }
        }
        look
    }

    /// `read` is tracked from the entry's version on, if there is an entry.
    fn current_entry(
        &self,
        source: &Source,
        address: &Address,
        read: Option<&Read>,
    ) -> Result<Option<Arc<dyn Identified>>, Behind> {
        let entry = source.look(|cache| {
            if !cache.is_synced() || !matches!(cache.view(address.key.namespace()), View::Whole) {
                return None;
            }
            let entry = cache.entry(&address.key);
            let mut core = self.controller().core();
            let by_name = Read::Name(address.key.clone());
            let is_current = !core.is_writing(self.id(), address)
                && core.blocker(self.id(), &source.info, &by_name, cache, &|_| false).is_none()
                && read
                    .filter(|_| entry.is_some())
                    .is_none_or(|read| core.read(self.id(), source.info.id, read, cache.sequence()));
            is_current.then_some(entry)
        });
        entry.ok_or(Behind)
    }

    /// Why an apply with these options is sent whatever the proof says.
    pub(super) fn why_forced(&self, options: &WriteOptions, has_version: bool) -> Option<&'static str> {
        if options.always_send || options.dry_run || has_version {
            return Some("the call asks for it to be sent");
        }
        self.run.is_resync.then_some("a resync sends everything")
    }

    pub(super) fn end_apply(&self, look: &Look, outcome: &Result<Outcome, Error>) {
        if matches!(outcome, Ok(Outcome::Untouched(_))) {
            self.controller().applies.count_skipped();
        } else if let Some((source, read)) = &look.tracked {
            // Two objects that apply different values to one field must not wake each other for ever.
            self.controller().core().unread(self.id(), *source, read);
        }
    }

    /// The newest version that is known of the target, if a change to it could wake this object or the write
    /// needs a guard.
    pub(super) fn known_version(&self, request: &Request) -> Option<String> {
        let controller = self.controller();
        let address = request.target.address();
        let sources = controller.sources();
        let sources = || sources.iter().filter(|source| source.info.resource == address.resource);
        let could_wake =
            |source: &Arc<Source>| controller.core().could_wake(&source.info, &address.key, self.key());
        if request.uid.is_none() && !sources().any(could_wake) {
            return None;
        }
        let mut known: Vec<_> = sources().filter_map(|source| source.held(&address.key)).collect();
        controller.core().add_own_versions(self.id(), &address, &mut known);
        known.retain(|(uid, _)| request.uid.as_ref().is_none_or(|wanted| wanted == uid));
        known
            .into_iter()
            .map(|(_, version)| version)
            .reduce(|best, next| if reached(&best, &next) { best } else { next })
    }

    /// Has any change to the object wake this one, whoever owns it. Call it before the object is looked at.
    pub(super) fn track_object(&self, target: &Target, read: &Read) {
        for source in self.sources_of(&target.kind.resource) {
            source.look(|cache| self.track(&source, read, cache));
            if source.cache.division().is_some() {
                self.track_next_list(&source, target.key.namespace());
            }
        }
    }

    /// A watch from `owns` wakes a child's owner by itself. Any other that holds the child is made to. The log
    /// tells of a child that no watch shows, or that its kind's `owns` leaves out.
    pub(super) fn follow_child(&self, child: &Target, labels: Option<&BTreeMap<String, String>>) {
        let sources = self.sources_of(&child.kind.resource);
        let showing: Vec<_> = sources.iter().filter(|source| would_show(source, child, labels)).collect();
        if self.options.dry_run || self.draft().is_some() || showing.iter().any(|source| source.owned) {
            return;
        }
        let follower = showing.first().filter(|_| !child.key.name().is_empty());
        if let Some(source) = follower {
            source.look(|cache| self.track(source, &Read::Name(child.key.clone()), cache));
        }
        let fix = match sources.iter().find(|source| source.owned) {
            Some(source) => format!(
                "it is outside the watch of {}. Give it the labels and the namespace that the watch selects",
                source.cache.scope()
            ),
            None if follower.is_some() => return,
            None => format!(
                "its kind is not declared. Add `.owns(Watch::<{}>::all())` to the controller",
                child.kind.name
            ),
        };
        let controller = self.controller();
        if controller.gateway.is_first_warning(format!("unseen {}", child.kind)) {
            let outcome = if follower.is_some() {
                "is never pruned"
            } else {
                "is not watched, so it is neither mended nor pruned"
            };
            tracing::warn!(
                controller = &*controller.name,
                object = %self.key(),
                "the child {child} {outcome}: {fix}"
            );
        }
    }
}

/// Whether this cache would hold the object, as far as can be told without the server.
fn would_show(source: &Source, target: &Target, labels: Option<&BTreeMap<String, String>>) -> bool {
    let labels: String =
        labels.into_iter().flatten().flat_map(|(name, value)| [name, "\0", value, "\0"]).collect();
    let is_labelled = source.info.selectors.labels.matches(Labels(&labels));
    // It may have a label from elsewhere, or the one that names its owner.
    source.look(|cache| cache.covers(&target.key) && (is_labelled || cache.identity(&target.key).is_some()))
}
