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
        let (named, is_complete) = {
            let record = self.run.ledger.lock();
            (record.named.clone(), record.failure().is_none())
        };
        let addresses: Option<Vec<_>> = is_complete.then(|| named.keys().cloned().collect());
        let given = named.values().filter(|it| !it.is_deleted).filter_map(|it| it.child.as_ref());
        for job in given.filter(|child| child.target.kind.is_job() && !child.uid().is_empty()) {
            // Its call has let it expire, unless the owner had no room for the note.
            let expiry = self.expiry(job, addresses.as_deref())?;
            if expiry.for_owner.is_some() && expiry.for_job.is_some() {
                self.expire(job, expiry).await?;
            }
        }
        let is_dealt_with =
            |job: &Address| named.get(job).is_some_and(|it| it.is_deleted || it.child.is_some());
        for job in self.cached_jobs(&is_dealt_with).await {
            // The note of one that has its TTL may have been pruned.
            let expiry = self.expiry(&job, addresses.as_deref())?;
            if expiry.for_job.is_some() {
                self.expire(&job, expiry).await?;
            }
        }
        Ok(())
    }

    /// A cache that cannot answer leaves its Jobs to a later run, and does not fail this one.
    async fn cached_jobs(&self, is_excluded: &(dyn Fn(&Address) -> bool + Sync)) -> Vec<Snapshot> {
        let mut jobs = Vec::new();
        for source in self.controller().sources().iter().filter(|it| it.owned && it.kind().is_job()) {
            jobs.extend(self.children_in(source, is_excluded).await.unwrap_or_default());
        }
        jobs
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
