//! Gives finished Jobs the TTL that was withheld from them: see `children::expiry`.

use k8s_openapi::jiff::Timestamp;

use super::handle::Context;
use crate::{
    Error,
    children::expiry::Expiry,
    resource::Address,
    write::{Body, Request, Snapshot, Target, Verb},
};

impl Context {
    /// For a Job that a call is about to give to the reconciler.
    pub(super) async fn let_expire(&self, job: &Snapshot) -> Result<(), Error> {
        self.expire(job, self.expiry(job, None)?).await
    }

    /// For the end of a run, as a reconciler need not name a Job again once it has made it.
    pub(super) async fn let_all_expire(&self) -> Result<(), Error> {
        for source in
            self.controller().sources().iter().filter(|source| source.owned && source.kind().is_job())
        {
            let named: Option<Vec<_>> = {
                let record = self.run.ledger.lock();
                record.failure().is_none().then(|| record.named.keys().cloned().collect())
            };
            // A Job that the cache is behind on may wait for a later run. One that has finished wakes its owner.
            for entry in self.children_in(source, &|_| true).await.unwrap_or_default() {
                let target = Target { kind: source.kind().clone(), key: entry.identity().key.clone() };
                let job = Snapshot::cached(target, entry, source.decoder, source.holds_whole_objects());
                let expiry = self.expiry(&job, named.as_deref())?;
                // The note of one that has its TTL may have been pruned.
                if expiry.for_job.is_some() && !self.has_dealt_with(&job, &expiry) {
                    Box::pin(self.expire(&job, expiry)).await?;
                }
            }
        }
        Ok(())
    }

    /// The cache may not show yet that the run has deleted it, or given it its TTL.
    fn has_dealt_with(&self, job: &Snapshot, expiry: &Expiry) -> bool {
        let record = self.run.ledger.lock();
        let named = record.named.get(&job.target.address());
        named.is_some_and(|named| named.is_deleted || (named.child.is_some() && expiry.for_owner.is_none()))
    }

    fn expiry(&self, job: &Snapshot, named: Option<&[Address]>) -> Result<Expiry, Error> {
        Expiry::of(job, &self.run.parent, &self.owner(), &self.applier().manager, named, Timestamp::now())
    }

    async fn expire(&self, job: &Snapshot, expiry: Expiry) -> Result<(), Error> {
        let patch =
            |target: &Target, patch| self.own_request(target.clone(), Verb::MergePatch, Body::Patch(patch));
        if let Some(note) = expiry.for_owner {
            self.perform(patch(&self.run.parent.target, note)).await?;
        }
        let Some(ttl) = expiry.for_job else { return Ok(()) };
        match self.perform(Request { uid: Some(job.uid().into()), ..patch(&job.target, ttl) }).await {
            Err(error) if !error.is_absent() => Err(error),
            _ => Ok(()),
        }
    }
}
