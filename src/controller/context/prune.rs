//! Finds the owner's children, and deletes those that a run left out.

use std::{collections::BTreeMap, sync::Arc};

use super::{handle::Context, reads::Wait};
use crate::{
    Error, ErrorKind, Key, Query,
    cache::View,
    children::{PruneChild, PruneRequest, expiry::prune_notes, marks::OWNER_LABEL},
    controller::{core::Read, source::Source},
    resource::Address,
    store::{Filter, Identified},
    write::{Body, Facts, Life, Live, Purpose, Request, Seen, Snapshot, Target, Verb},
};

pub(super) enum Pruned {
    Done,
    /// The owner has changed since the run saw it, so another run has to say what it wants.
    Outdated,
    /// The children that replace the surplus are not ready. The text says so.
    Waiting(String),
    /// The run may not have named all that it wants. The text says why.
    HeldBack(String),
}

impl Context {
    /// Asks for the children that this run leaves out to be deleted, once the reconciler has returned `Ok`. A
    /// child is left out if no call of the run has named it, be it a write, a `get`, or [`keep`](Self::keep).
    ///
    /// This covers every kind that the controller [`owns`](crate::ControllerBuilder::owns), and only children
    /// that this controller made for this very object. Nothing is deleted if the object is being deleted, or if the
    /// server shows that it has changed since the run saw it. Nor is anything if a call on the context failed or was
    /// cancelled: the run then counts as failed, says why, and is retried.
    pub fn prune(&self) {
        self.run.ledger.lock().prune =
            Some(PruneRequest { options: self.options.clone(), awaits_readiness: false });
    }

    /// [`prune`](Self::prune), but only once the children that this run has named are [ready](crate::Readiness). Use
    /// it where old Pods still need what their successors do not, such as a `ConfigMap` that is named for its content.
    pub fn prune_when_ready(&self) {
        self.run.ledger.lock().prune =
            Some(PruneRequest { options: self.options.clone(), awaits_readiness: true });
    }

    pub(super) async fn carry_out_prune(&self, request: PruneRequest) -> Result<Pruned, Error> {
        let parent = &self.run.parent;
        let (named, failure) = {
            let record = self.run.ledger.lock();
            (record.named.keys().cloned().collect::<foldhash::HashSet<_>>(), record.failure())
        };
        let mut surplus = Vec::new();
        for child in self.cached_children(&|address| named.contains(address)).await? {
            // A cache that does not hold it whole may hide why it is to stay, which the prune then finds out.
            if parent.may_prune(&child)? {
                surplus.push(child);
            }
        }
        let owner = self.owner();
        let notes = prune_notes(parent, &owner, named.iter());
        if (surplus.is_empty() && (notes.is_none() || failure.is_some())) || owner.life != Life::Alive {
            return Ok(Pruned::Done);
        }
        let unpruned = || match &surplus[..] {
            [] => "nothing is pruned".into(),
            [only] => format!("{} is not pruned", only.target),
            [first, rest @ ..] => format!("{} and {} more are not pruned", first.target, rest.len()),
        };
        if let Some(failure) = failure {
            return Ok(Pruned::HeldBack(format!(
                "{}, as the run may have ended early: {failure}",
                unpruned()
            )));
        }
        if request.awaits_readiness {
            let mut unready = self.unready_children().await?.into_keys();
            if let Some(child) = unready.find(|child| named.contains(child)) {
                self.postpone(&surplus, &format!("it goes only once {child} is ready"));
                return Ok(Pruned::Waiting(format!("{} until {child} is ready", unpruned())));
            }
        }
        let owner = self.fetch_owner().await?;
        if owner.life != Life::Alive {
            return Ok(Pruned::Done);
        }
        if owner.has_changed || !self.confirm_owner()? {
            self.postpone(&surplus, "its owner has just changed, and the next run decides");
            return Ok(Pruned::Outdated);
        }
        // One that cannot be deleted does not keep the others.
        let mut outcome = Ok(());
        for child in surplus {
            outcome = outcome.and(self.prune_child(child, &request).await);
        }
        outcome?;
        if let Some(patch) = notes.filter(|_| !request.options.dry_run) {
            self.perform(self.own_request(parent.target.clone(), Verb::MergePatch, Body::Patch(patch)))
                .await?;
        }
        Ok(Pruned::Done)
    }

    /// A plan shows what a later run will prune, too.
    fn postpone(&self, surplus: &[Arc<Live>], why: &str) {
        if let Some(draft) = self.draft() {
            for child in surplus {
                draft.note_postponed_prune(child.snapshot(), why);
            }
        }
    }

    async fn prune_child(&self, child: Arc<Live>, prune: &PruneRequest) -> Result<(), Error> {
        let target = child.target.clone();
        let request = Request {
            purpose: Purpose::Prune,
            options: prune.options.clone(),
            uid: Some(child.uid().into()),
            ..self.own_request(target.clone(), Verb::Delete, Body::None)
        };
        let facts =
            Facts { version: Some(child.version().into()), object: Seen::Present(child), ..self.facts() };
        let mut intent = PruneChild { parent: self.run.parent.clone(), request };
        if self.drive(target.clone(), &mut intent, facts, None).await?.is_written() && !prune.options.dry_run
        {
            self.run.ledger.name(target.address(), |named| named.is_deleted = true);
        }
        Ok(())
    }

    /// What this owner controls in the caches of the kinds that it `owns`, in the order of their addresses, less those
    /// that `is_excluded`. The caches have seen the owner's own writes to them. It fails on a partial view.
    pub(super) async fn cached_children(
        &self,
        is_excluded: &(dyn Fn(&Address) -> bool + Sync),
    ) -> Result<Vec<Arc<Live>>, Error> {
        let mut children = BTreeMap::new();
        for source in self.controller().sources().iter().filter(|source| source.owned) {
            for child in self.children_in(source, is_excluded).await? {
                children.insert(child.target.address(), Live::new(child));
            }
        }
        Ok(children.into_values().collect())
    }

    /// The same for one cache, in no order.
    pub(super) async fn children_in(
        &self,
        source: &Source,
        is_excluded: &(dyn Fn(&Address) -> bool + Sync),
    ) -> Result<Vec<Snapshot>, Error> {
        let target = |key: &Key| Target { kind: source.kind().clone(), key: key.clone() };
        let is_excluded = |key: &Key| is_excluded(&target(key).address());
        let mut entries = self.controlled_entries(source, &is_excluded).await?;
        entries.retain(|entry| !is_excluded(&entry.identity().key));
        let as_child = |entry: Arc<dyn Identified>| {
            Snapshot::cached(
                target(&entry.identity().key),
                entry,
                source.decoder,
                source.holds_whole_objects(),
            )
        };
        Ok(entries.into_iter().map(as_child).collect())
    }

    async fn controlled_entries(
        &self,
        source: &Source,
        ignores: &(dyn Fn(&Key) -> bool + Sync),
    ) -> Result<Vec<Arc<dyn Identified>>, Error> {
        let kind = source.kind();
        let may_be_outside = self.controller().may_be_outside(kind);
        let mut filters = vec![Filter::controlled_by(self.uid())];
        if may_be_outside {
            filters
                .push(Query::all().labels(format!("{OWNER_LABEL}={}", self.uid())).compile(kind.namespaced)?);
        }
        for filter in &filters {
            source.cache.prepare(filter);
        }
        let namespace = self.key().namespace().filter(|_| !may_be_outside);
        let everything = Read::List(Arc::default());
        // A child that the last run made may not be in the cache yet, and its event will not wake this object.
        let look = |is_last| {
            let attempt = source.look(|cache| {
                let blocker =
                    self.controller().core().blocker(self.id(), &source.info, &everything, cache, ignores);
                Some(match (cache.view(namespace), blocker) {
                    (View::Partial(error), _) if error.kind() == ErrorKind::NotServed => Ok(Ok(Vec::new())),
                    (View::Partial(error), _) => Ok(Err(error)),
                    (View::Pending, _) if is_last => Ok(Err(still_listing(source))),
                    (View::Pending, _) => Err(Wait::FirstList),
                    (View::Whole, Some(blocker)) if is_last => Ok(Err(self.stale(source, &blocker))),
                    (View::Whole, Some(blocker)) => Err(Wait::OwnWrite(blocker)),
                    (View::Whole, None) => {
                        Ok(Ok(filters.iter().flat_map(|filter| cache.select(filter)).collect()))
                    }
                })
            });
            attempt.unwrap_or(Err(Wait::FirstList))
        };
        self.until_answered(source, look).await
    }
}

fn still_listing(source: &Source) -> Error {
    Error::new(
        ErrorKind::NotSynced,
        format!("the cache of {} has not listed every namespace yet", source.cache.scope()),
    )
}
