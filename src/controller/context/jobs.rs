//! Gives finished Jobs the TTL that was withheld from them: see `children::expiry`.

use k8s_openapi::jiff::Timestamp;

use super::handle::Context;
use crate::{
    Error,
    children::expiry::{Expiry, GiveTtl, has_room_for_note},
    resource::Address,
    write::{Body, Facts, Live, Request, Seen, Snapshot, Target, Verb},
};

impl Context {
    /// For a Job that a call is about to give to the reconciler.
    pub(super) async fn let_expire(&self, job: &Snapshot) -> Result<(), Error> {
        let waiting = (!has_room_for_note(&self.owner())).then(|| job.clone());
        self.expire(job, self.expiry(job, None)?).await?;
        self.run.ledger.name(job.target.address(), |named| {
            named.is_expiry_judged = true;
            named.job_awaiting_room = waiting;
        });
        Ok(())
    }

    /// For the end of a run, as a reconciler need not name a Job again once it has made it.
    pub(in crate::controller) async fn let_all_expire(&self, has_succeeded: bool) -> Result<(), Error> {
        if !self.controller().options.owned.iter().any(|kind| kind.is_job()) {
            return Ok(());
        }
        Box::pin(self.let_other_jobs_expire(has_succeeded)).await
    }

    async fn let_other_jobs_expire(&self, has_succeeded: bool) -> Result<(), Error> {
        let (named, is_complete) = {
            let record = self.run.ledger.lock();
            (record.named.clone(), has_succeeded && record.failure().is_none())
        };
        let addresses: Option<Vec<_>> = is_complete.then(|| named.keys().cloned().collect());
        // Only now is it known whose note can make room.
        for job in named.values().filter(|it| !it.is_deleted).filter_map(|it| it.job_awaiting_room.as_ref()) {
            let expiry = self.expiry(job, addresses.as_deref())?;
            if expiry.for_owner.is_some() && expiry.for_job.is_some() {
                self.expire(job, expiry).await?;
            }
        }
        let is_dealt_with =
            |job: &Address| named.get(job).is_some_and(|it| it.is_deleted || it.is_expiry_judged);
        for source in self.controller().sources().iter().filter(|it| it.owned && it.kind().is_job()) {
            // A cache that cannot answer leaves its Jobs to a later run, and does not fail this one.
            for job in self.children_in(source, &is_dealt_with).await.unwrap_or_default() {
                // The note of one that has its TTL may have been pruned.
                let expiry = self.expiry(&job, addresses.as_deref())?;
                if expiry.for_job.is_some() {
                    self.expire(&job, expiry).await?;
                }
            }
        }
        Ok(())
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
        let request = Request { uid: Some(job.uid().into()), ..patch(&job.target, ttl) };
        let facts = Facts {
            object: Seen::Present(Live::new(job.clone())),
            version: Some(job.version().into()),
            ..self.facts()
        };
        let mut intent = GiveTtl { parent: &self.run.parent, request };
        self.drive(job.target.clone(), &mut intent, facts, None).await.map(drop)
    }
}
