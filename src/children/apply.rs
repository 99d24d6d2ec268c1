//! Applies a child on a condition that keeps it from being taken from anybody.

use std::sync::Arc;

use serde_json::Value;

use super::{
    claim::Claim,
    expiry,
    link::{Creation, Link, Tie, Treatment},
    marks::{CREATED_ONCE, applied_annotation},
    recreate::{Recreation, refuse_if_still_headless},
};
use crate::{
    Error,
    write::{
        Apply, Body, CONFLICTS_BEFORE_TRUST, Facts, Intent, Life, Live, Manifest, ONLY_IF_ABSENT, Outcome,
        Prepared, Purpose, Question, Request, Seen, Snapshot, Step, Verb, digest::Digest, is_immutable,
        serialize,
    },
};

pub(crate) struct ApplyChild {
    tie: Tie,
    /// As its caller serialised it, if it may be made again.
    declaration: Vec<u8>,
    apply: Apply,
    recreation: Option<Recreation>,
    /// The reply to an apply with no version condition. Had an orphaning delete come just before it, that apply
    /// has put the reference back.
    unguarded: Option<Snapshot>,
}

impl ApplyChild {
    /// `json` is the child as its caller serialised it, and `declared` the manifest made of that.
    pub(crate) fn new(
        tie: Tie,
        mut apply: Apply,
        mut declared: Manifest,
        json: &[u8],
    ) -> Result<Self, Error> {
        let digest =
            if tie.child.kind.is_secret() { digest_without_values(&declared)? } else { Digest::of(json)? };
        let annotation = applied_annotation(&apply.request.manager);
        declared.annotate(&annotation, digest.to_string());
        expiry::withhold_ttl(&tie.child, &mut declared)?;
        apply.record = Some((annotation, digest));
        let declaration = if tie.options.recreate_if_immutable { json.to_vec() } else { Vec::new() };
        apply.request.body = declared.into();
        Ok(Self { tie, declaration, apply, recreation: None, unguarded: None })
    }

    fn create(&mut self, facts: &mut Facts) -> Result<Step, Error> {
        self.recreation = None;
        let request = &self.apply.request;
        if let Some(declared) = request.manifest()
            && let Some(step) = expiry::before_creation(&self.tie, declared, &request.manager, facts)?
        {
            return Ok(step);
        }
        let (link, is_dry_run) = match self.tie.for_creation(facts) {
            Creation::First(step) => return Ok(step),
            Creation::Store(link) => (link, self.tie.options.dry_run),
            Creation::DryRun => (Link::Owned { blocks: false }, true),
        };
        self.aim(link, false, None);
        self.apply.request.options.dry_run = is_dry_run;
        Ok(match self.apply.prepare(facts)? {
            Prepared::First(step) => step,
            Prepared::Ready(request) => send_at(request, Some(ONLY_IF_ABSENT)),
        })
    }

    fn update(&mut self, facts: &mut Facts, live: &Arc<Live>) -> Result<Step, Error> {
        let metadata = live.metadata()?;
        let claim = self.tie.parent.claim(&live.target.address(), metadata);
        // The cache is believed only where the condition on the write covers for it.
        if !claim.is_controlled() && !live.is_from_server() {
            return Ok(Step::Fetch);
        }
        let link = match self.tie.for_existing(facts, &claim, metadata)? {
            Treatment::First(step) => return Ok(step),
            Treatment::Leave => return Ok(Step::Done(Outcome::Untouched(live.snapshot()))),
            Treatment::Update(link) => link,
            Treatment::Adopt(_) if self.tie.options.dry_run => Link::Owned { blocks: true },
            Treatment::Adopt(was) => {
                // An apply could not remove a stale reference that another manager owns.
                let patch = Body::Patch(self.tie.adoption_patch(metadata));
                let mut request = self.apply.request.related(Verb::MergePatch, patch, Purpose::Adopt(was));
                request.options.dry_run = false;
                return Ok(Step::send(Request { version: Some(live.version().into()), ..request }));
            }
        };
        self.aim(link, claim == Claim::Shared, Some(live.uid()));
        let is_all_declared = !CREATED_ONCE.is_on(&metadata.annotations);
        self.apply.inheritance.with_updates = is_all_declared;
        self.apply.inheritance.with_own_updates = is_all_declared;
        self.recreation.take_if(|recreation| !recreation.is_about(live));
        if self.recreation.is_none() {
            self.recreation = refuse_if_still_headless(&self.tie, &self.apply, live)?;
        }
        if let Some(recreation) = &mut self.recreation {
            return recreation.decide(&self.tie, &self.apply, &self.declaration, facts, live);
        }
        let request = match self.apply.prepare(facts)? {
            Prepared::First(step) => return Ok(step),
            Prepared::Ready(request) => request,
        };
        // No version can be met on a child that others keep changing.
        let is_busy = facts.conflicts >= CONFLICTS_BEFORE_TRUST;
        if is_busy && !facts.is_owner_fresh {
            return Ok(Step::Ask(Question::Owner));
        }
        let goes_unguarded = is_busy && facts.owner.life == Life::Alive;
        Ok(send_at(request, (!goes_unguarded).then(|| live.version())))
    }

    /// A leftover child is the lesser harm, so an owner that is gone counts as orphaning.
    fn release_if_orphaned(&mut self, facts: &Facts, reply: Snapshot) -> Step {
        if !facts.is_owner_fresh {
            return Step::Ask(Question::Owner);
        }
        let orphans = match facts.owner.life {
            Life::Alive => false,
            Life::Deleting { ever, .. } => ever.orphans,
            Life::Gone => true,
        };
        if !orphans || self.tie.is_outside() {
            return Step::Done(Outcome::Written(reply));
        }
        self.aim(Link::Orphaned, false, Some(reply.uid()));
        Step::send(Request { purpose: Purpose::Bookkeeping, ..self.apply.request.clone() })
    }

    fn aim(&mut self, link: Link, is_shared: bool, uid: Option<&str>) {
        let request = &mut self.apply.request;
        if let Body::Object(manifest) = &mut request.body {
            self.tie.link(manifest, link, is_shared);
        }
        request.uid = uid.map(Into::into);
        request.options.dry_run = self.tie.options.dry_run;
    }
}

impl Intent for ApplyChild {
    fn decide(&mut self, facts: &mut Facts) -> Result<Step, Error> {
        if let Some(reply) = self.unguarded.clone() {
            return Ok(self.release_if_orphaned(facts, reply));
        }
        match facts.object.clone() {
            Seen::Unknown => Ok(Step::Fetch),
            Seen::Unreadable(error) => Err(error),
            Seen::NotCached | Seen::Absent(_) => self.create(facts),
            Seen::Present(live) => self.update(facts, &live),
        }
    }

    fn answered(
        &mut self,
        facts: &mut Facts,
        request: &Request,
        answer: Result<Snapshot, Error>,
    ) -> Result<Option<Outcome>, Error> {
        if self.unguarded.is_some() {
            return answer.map(|reply| Some(Outcome::Written(reply)));
        }
        let is_update =
            request.uid.is_some() && !request.options.dry_run && request.callers_version().is_none();
        match (&request.purpose, &mut self.recreation, answer) {
            (Purpose::Adopt(_), _, Err(error)) if !error.is_absent() => Err(error),
            (Purpose::Adopt(_), ..) => Ok(None),
            (Purpose::Apply(_), None, Err(refusal)) if is_update && is_immutable(&refusal) => {
                self.recreation = request.uid.as_deref().map(|uid| Recreation::new(refusal, uid));
                Ok(None)
            }
            (Purpose::Apply(_), _, answer @ Ok(_)) | (_, None, answer) => {
                match self.apply.conclude(facts, request, answer)? {
                    Some(Outcome::Written(reply)) if is_update && request.version.is_none() => {
                        self.unguarded = Some(reply);
                        Ok(None)
                    }
                    outcome => Ok(outcome),
                }
            }
            (_, Some(recreation), answer) => recreation.answered(request, answer).map(|()| None),
        }
    }
}

/// A version of the caller's goes first.
fn send_at(mut request: Box<Request>, version: Option<&str>) -> Step {
    request.version = version.filter(|_| request.callers_version().is_none()).map(Into::into);
    Step::Send(request)
}

/// Anybody who may list metadata could test guesses against a hash of a Secret's values.
fn digest_without_values(secret: &Manifest) -> Result<Digest, Error> {
    let mut content = secret.content()?;
    let data = content.get_mut("data").and_then(Value::as_object_mut);
    data.into_iter().flat_map(|data| data.values_mut()).for_each(|value| *value = Value::Null);
    content.insert("metadata".into(), serde_json::json!(*secret.metadata));
    Digest::of(&serialize(&content)?)
}
