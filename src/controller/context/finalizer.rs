//! The finalizers of the run's own object, and the labels that name their holder.

use tokio::time::Instant;

use super::handle::Context;
use crate::{
    Error,
    children::marks::is_holder_label,
    resource::Labels,
    write::{Body, ClaimFinalizers, EditFinalizers, Fights, Life, Snapshot, Verb, quick_hash},
};

/// Two instances that both select an object take it from each other, so claims are slowed like the mends of a field.
const CLAIMED_FIELD: &str = "metadata.labels";

/// How a claim of the object's finalizers went.
#[derive(PartialEq)]
pub(in crate::controller) enum Claimed {
    Unchanged,
    Written,
    /// It has gone, or has left the selectors.
    Lost,
}

impl Context {
    /// Of an object that has left the selectors, only the finalizers count that this controller holds.
    pub(in crate::controller) fn has_any_finalizer(&self, names: &[String]) -> bool {
        let own = self.own_object();
        let holds =
            |name: &String| !own.has_left || self.controller().holder.holds(name, self.uid(), own.holders());
        own.finalizers().iter().any(|name| names.contains(name) && holds(name))
    }

    /// Nothing is added to an object that is being deleted, is gone, or has left the controller's selectors.
    pub(in crate::controller) async fn edit_finalizers(
        &self,
        add: Option<&str>,
        remove: &[String],
    ) -> Result<(), Error> {
        let target = self.run.parent.target.clone();
        let request = self.own_request(target.clone(), Verb::MergePatch, Body::None);
        let (holder, has_left) = (&self.controller().holder, self.own_object().has_left);
        let mut edit = EditFinalizers { request, add, remove, uid: self.uid(), holder, has_left };
        self.drive(target, &mut edit, self.facts(), None).await.map(drop)
    }

    /// A transform may have cut labels from the cached object, so these are the cache's own copy.
    pub(in crate::controller) fn give_labels(&self, labels: Labels<'_>) {
        self.own_object().set_holders(labels.iter());
    }

    /// Names this controller as the holder of its finalizers, for an object within its selectors.
    pub(in crate::controller) async fn claim_finalizers(&self) -> Result<Claimed, Error> {
        let holder = &self.controller().holder;
        let has_to_claim = {
            let mut own = self.own_object();
            own.next_claim = None;
            holder.has_to_claim(own.finalizers(), self.uid(), own.holders())
        };
        if !has_to_claim {
            return Ok(Claimed::Unchanged);
        }
        let Some(state) = self.selected_state() else { return Ok(Claimed::Lost) };
        let earlier = self.run.memory.lock().claims.clone().filter(|claims| claims.0 == state);
        let mut claims = earlier.map_or_else(Fights::default, |claims| claims.1);
        let target = self.run.parent.target.clone();
        let address = target.address();
        if let Some(fight) = claims.forbids(&address, CLAIMED_FIELD, Instant::now()) {
            self.own_object().next_claim = Some(fight.retry);
            return Ok(Claimed::Unchanged);
        }
        let request = self.own_request(target.clone(), Verb::MergePatch, Body::None);
        let mut claim = ClaimFinalizers { request, uid: self.uid(), holder };
        if !self.drive(target, &mut claim, self.facts(), None).await?.is_written() {
            return Ok(Claimed::Lost);
        }
        claims.mended(&address, CLAIMED_FIELD, None, Instant::now());
        self.run.memory.lock().claims = Some(Box::new((state, claims)));
        Ok(Claimed::Written)
    }

    /// A hash of what selectors go by, as far as the controller's own cache shows that.
    fn selected_state(&self) -> Option<u64> {
        self.controller().sources().first()?.look(|cache| {
            let object = cache.identity(self.key())?;
            let labels: Vec<_> = object.labels().iter().filter(|(name, _)| !is_holder_label(name)).collect();
            Some(quick_hash((labels, object.generation)))
        })
    }

    /// For an object that the controller's own cache lacks: it, from the server, if it is being deleted and its cleanup
    /// falls to this controller.
    pub(in crate::controller) async fn fetch_leaver(&self) -> Result<Option<Snapshot>, Error> {
        if !self.is_held_and_deleting() {
            return Ok(None);
        }
        self.own_object().has_left = true;
        let owner = self.fetch_owner().await?;
        let is_due = matches!(owner.life, Life::Deleting { .. }) && self.has_any_finalizer(&owner.finalizers);
        Ok(self.stored_object().filter(|_| is_due))
    }

    pub(super) fn is_held_and_deleting(&self) -> bool {
        self.controller().held_and_deleting(self.key()).is_some_and(|it| it.identity().uid() == self.uid())
    }

    /// The object as the server last gave it to this run, unless it is gone.
    pub(in crate::controller) fn stored_object(&self) -> Option<Snapshot> {
        let own = self.own_object();
        own.stored.clone().filter(|_| !own.is_gone)
    }

    /// The object as the server has it now, unless it is gone.
    pub(in crate::controller) async fn fetch_own_object(&self) -> Result<Option<Snapshot>, Error> {
        self.fetch_owner().await.map(|_| self.stored_object())
    }
}
