//! Children that are created and then left as they are.

use std::ops::ControlFlow;

use serde_json::{Map, Value, json};

use super::{
    claim::Claim,
    expiry,
    link::{Creation, Link, Tie, Treatment},
    marks::{CREATED, CREATED_ONCE, OWNER_ANNOTATION, applied_annotation},
};
use crate::{
    Error,
    write::{
        Adoption, Body, Facts, Intent, Life, Manifest, Metadata, Outcome, Purpose, Request, Snapshot, Step,
        Verb,
    },
};

pub(crate) struct CreateChild {
    tie: Tie,
    request: Request,
    declared: Manifest,
    is_once: bool,
}

impl CreateChild {
    /// A child that is made only `once` is not made again after it has expired.
    pub(crate) fn new(
        tie: Tie,
        request: Request,
        mut declared: Manifest,
        is_once: bool,
    ) -> Result<Self, Error> {
        declared.annotate(&applied_annotation(&request.manager), creation_record(&tie));
        if is_once {
            declared.annotate(CREATED_ONCE.annotation, CREATED_ONCE.value);
            expiry::withhold_ttl(&tie.child, &mut declared)?;
        }
        Ok(Self { tie, request, declared, is_once })
    }
}

impl Intent for CreateChild {
    fn decide(&mut self, facts: &mut Facts) -> Result<Step, Error> {
        if self.is_once
            && let Some(step) =
                expiry::before_creation(&self.tie, &self.declared, &self.request.manager, facts)?
        {
            return Ok(step);
        }
        let mut request = self.request.clone();
        let link = match self.tie.for_creation(facts) {
            Creation::First(step) => return Ok(step),
            Creation::Store(link) => link,
            Creation::DryRun => {
                request.options.dry_run = true;
                Link::Owned { blocks: false }
            }
        };
        let mut manifest = self.declared.clone();
        self.tie.link(&mut manifest, link, false);
        request.operation = self.is_once.then_some("create_once");
        Ok(Step::send(Request { body: manifest.into(), ..request }))
    }

    fn answered(
        &mut self,
        facts: &mut Facts,
        request: &Request,
        answer: Result<Snapshot, Error>,
    ) -> Result<Option<Outcome>, Error> {
        let reply = answer?;
        if !request.options.dry_run {
            // It proves nothing, but tells a later run that the child has been there.
            facts.memo.get_or_insert_default();
        }
        Ok(Some(Outcome::Written(reply)))
    }
}

/// Looks for a child that must never be generated twice, and brings its reference and marks up to date. It never
/// touches the content. Its outcome is `Nothing` only if the server has no such object.
pub(crate) struct FindChild {
    pub(crate) tie: Tie,
    /// A merge patch of the child, with no body yet.
    pub(crate) request: Request,
    /// The call, as the run's memory knows it.
    pub(crate) declaration: u64,
}

impl FindChild {
    /// The annotations that differ from what the call asks for.
    fn changed_marks(&self, metadata: &Metadata) -> Map<String, Value> {
        let applied = applied_annotation(&self.request.manager);
        let recorded = metadata.annotation(&applied);
        let mut wanted = Map::new();
        wanted.insert(OWNER_ANNOTATION.into(), self.tie.parent.mark(&self.tie.child).into());
        wanted.insert(CREATED_ONCE.annotation.into(), CREATED_ONCE.value.into());
        for (flag, is_on) in self.tie.flags() {
            // A user's own annotation stays.
            let was_on = recorded.is_some_and(|record| record.split(' ').any(|word| word == flag.annotation));
            if is_on || was_on {
                wanted.insert(flag.annotation.into(), is_on.then_some(flag.value).into());
            }
        }
        // If it is applied as well, the annotation is the apply's.
        if recorded.is_none_or(|record| record.starts_with(CREATED)) {
            wanted.insert(applied, creation_record(&self.tie).into());
        }
        wanted.retain(|name, value| metadata.annotation(name) != value.as_str());
        wanted
    }
}

impl Intent for FindChild {
    fn decide(&mut self, facts: &mut Facts) -> Result<Step, Error> {
        let live = match facts.whole_object()? {
            ControlFlow::Continue(live) => live,
            ControlFlow::Break(step) => return Ok(step),
        };
        let as_it_is = Step::Done(Outcome::Untouched(live.snapshot()));
        let metadata = live.metadata()?;
        let claim = self.tie.parent.claim(&live.target.address(), metadata);
        if claim == Claim::Stranger && self.tie.options.adoption == Adoption::Own {
            return Ok(as_it_is);
        }
        if !claim.is_controlled() && !live.is_from_server() {
            return Ok(Step::Fetch);
        }
        let marks = self.changed_marks(metadata);
        let (mut patch, purpose) = match self.tie.for_existing(facts, &claim, metadata)? {
            Treatment::First(step) => return Ok(step),
            Treatment::Adopt(was) => (self.tie.adoption_patch(metadata), Purpose::Adopt(was)),
            Treatment::Update(_)
                if claim == Claim::Ours && !marks.is_empty() && facts.owner.life == Life::Alive =>
            {
                (json!({}), Purpose::Bookkeeping)
            }
            Treatment::Update(_) if claim.is_controlled() => {
                facts.memo.get_or_insert_default().settle(self.declaration, &live, false);
                return Ok(as_it_is);
            }
            Treatment::Update(_) | Treatment::Leave => return Ok(as_it_is),
        };
        for (name, value) in marks {
            patch["metadata"]["annotations"][name] = value;
        }
        let request = self.request.related(Verb::MergePatch, Body::Patch(patch), purpose);
        Ok(Step::send(Request { version: Some(live.version().into()), ..request }))
    }

    fn answered(
        &mut self,
        facts: &mut Facts,
        _: &Request,
        answer: Result<Snapshot, Error>,
    ) -> Result<Option<Outcome>, Error> {
        match answer {
            Err(error) if error.is_absent() => Ok(Some(Outcome::Nothing)),
            answer => {
                facts.memo.get_or_insert_default();
                answer.map(|reply| Some(Outcome::Written(reply)))
            }
        }
    }
}

/// It names the flags that came from the call, so that they can go when the call no longer asks for them.
fn creation_record(tie: &Tie) -> String {
    let flags = tie.flags().into_iter().filter(|(_, is_on)| *is_on).map(|(flag, _)| flag.annotation);
    [CREATED].into_iter().chain(flags).collect::<Vec<_>>().join(" ")
}
