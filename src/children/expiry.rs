//! Runs a Job that has `ttlSecondsAfterFinished` once for each declaration, and not each time that it expires.
//!
//! The Job is created without its TTL, so that it cannot vanish while no operator is looking. Once it has finished,
//! its owner gets a note of that, and only then does the Job get its TTL.

use std::{collections::BTreeMap, ops::ControlFlow};

use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    claim::{Claim, Parent},
    link::Tie,
    marks::{APPLIED_PREFIX, applied_annotation},
};
use crate::{
    Error,
    resource::Address,
    write::{Facts, Intent, Life, Manifest, Outcome, Owner, Question, Request, Snapshot, Step, Target},
};

const TTL_FIELD: &str = "ttlSecondsAfterFinished";

/// On the Job: the TTL that it is to get.
const TTL_ANNOTATION: &str = "kubeloop.dev/ttl-seconds-after-finished";

/// On the owner, followed by a hash of the Job's address: a [`Note`].
pub(crate) const FINISHED_PREFIX: &str = "kubeloop.dev/finished-";

/// Annotations may have 256 KiB in all. With this many notes on its owner, a Job stays until one of them can go.
const NOTES: usize = 1000;

/// Stored as its fields with a space between them.
struct Note<'a> {
    time: &'a str,
    /// `Complete` or `Failed`.
    condition: &'a str,
    /// The first word of the Job's `applied` annotation.
    declaration: &'a str,
    controller: &'a str,
}

impl<'a> Note<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let mut words = text.splitn(4, ' ');
        Some(Self {
            time: words.next()?,
            condition: words.next()?,
            declaration: words.next()?,
            controller: words.next()?,
        })
    }
}

pub(super) fn withhold_ttl(target: &Target, manifest: &mut Manifest) -> Result<(), Error> {
    if !target.kind.is_job() || !manifest.mentions(TTL_FIELD) {
        return Ok(());
    }
    let mut content = manifest.content()?;
    let Some(spec) = content.get_mut("spec").and_then(Value::as_object_mut) else { return Ok(()) };
    // Any other value stays, for the server to refuse.
    if let Some(seconds) = spec.get(TTL_FIELD).and_then(Value::as_u64) {
        spec.remove(TTL_FIELD);
        manifest.set_content(&content);
        manifest.annotate(TTL_ANNOTATION, seconds.to_string());
    }
    Ok(())
}

/// Ends the write if the Job is absent because it has expired. It then stands as a finished Job with no UID.
pub(super) fn before_creation(
    tie: &Tie,
    job: &Manifest,
    manager: &str,
    facts: &Facts,
) -> Result<Option<Step>, Error> {
    let Some(annotations) = job.metadata.annotations.as_ref().filter(|it| it.contains_key(TTL_ANNOTATION))
    else {
        return Ok(None);
    };
    let declaration = declaration_of(annotations, manager);
    let Some(note) = declaration.and_then(|it| find_note(&facts.owner, &tie.child.address(), it)) else {
        // The cached owner may be older than its note.
        return Ok((!facts.is_owner_fresh).then_some(Step::Ask(Question::Owner)));
    };
    let count = if note.condition == "Complete" { "succeeded" } else { "failed" };
    let condition = json!({"type": note.condition, "status": "True", "message": "the Job has expired since"});
    let mut content = job.content()?;
    content.insert("status".into(), json!({"conditions": [condition], count: 1}));
    let mut expired = job.clone();
    expired.set_content(&content);
    let expired = Snapshot::from_json(tie.child.clone(), expired.to_json(&tie.child, None, None));
    Ok(Some(Step::Done(Outcome::Untouched(expired))))
}

/// The merge patches that let a finished Job expire, in the order in which they must land.
#[derive(Default)]
pub(crate) struct Expiry {
    pub(crate) for_owner: Option<Value>,
    pub(crate) for_job: Option<Value>,
}

impl Expiry {
    /// `named` is all that the run has named, once it has ended well. The note of any other Job may make room.
    pub(crate) fn of(
        job: &Snapshot,
        parent: &Parent,
        owner: &Owner,
        manager: &str,
        named: Option<&[Address]>,
        now: Timestamp,
    ) -> Result<Self, Error> {
        let metadata = job.metadata()?;
        let address = job.target.address();
        let ttl = metadata.annotation(TTL_ANNOTATION).and_then(|seconds| seconds.parse::<u64>().ok());
        // A call may have named another field manager.
        let declaration = declaration_of(&metadata.annotations, manager).or_else(|| {
            let mut annotations = metadata.annotations.iter();
            annotations.find(|(name, _)| name.starts_with(APPLIED_PREFIX))?.1.split(' ').next()
        });
        let Some((ttl, declaration)) = ttl.zip(declaration) else {
            return Ok(Self::default());
        };
        if owner.life != Life::Alive || parent.claim(&address, &metadata) != Claim::Ours {
            return Ok(Self::default());
        }
        let Progress { spec, status } = job.part()?;
        let mut conditions =
            status["conditions"].as_array().into_iter().flatten().filter(|it| it["status"] == "True");
        let Some(condition) =
            conditions.find_map(|it| it["type"].as_str().filter(|it| matches!(*it, "Complete" | "Failed")))
        else {
            return Ok(Self::default());
        };
        let for_job = (spec[TTL_FIELD] != ttl).then(|| json!({"spec": {TTL_FIELD: ttl}}));
        let name = note_name(&address);
        if find_note(owner, &address, declaration).is_some() {
            return Ok(Self { for_owner: None, for_job });
        }
        let mut notes = Map::new();
        if !owner.finished_jobs.contains_key(&name) && !has_room_for_note(owner) {
            let surplus = named.map(|named| surplus_notes(parent, owner, named.iter())).unwrap_or_default();
            let oldest = surplus.iter().min_by_key(|(_, text)| Note::parse(text).map(|note| note.time));
            let Some((oldest, _)) = oldest else { return Ok(Self::default()) };
            notes.insert(oldest.clone(), Value::Null);
        }
        notes.insert(name, format!("{now:.0} {condition} {declaration} {}", parent.controller.name).into());
        Ok(Self { for_owner: Some(json!({"metadata": {"annotations": notes}})), for_job })
    }
}

/// Sends the patch with a Job's TTL. That leads to a delete, so it lands only on a version that is seen to be the owner's.
pub(crate) struct GiveTtl<'a> {
    pub(crate) parent: &'a Parent,
    /// With the Job's UID.
    pub(crate) request: Request,
}

impl Intent for GiveTtl<'_> {
    fn decide(&mut self, facts: &mut Facts) -> Result<Step, Error> {
        let job = match facts.whole_object()? {
            ControlFlow::Continue(job) => job,
            ControlFlow::Break(step) => return Ok(step),
        };
        let is_ours = self.parent.claim(&job.target.address(), job.metadata()?) == Claim::Ours;
        if self.request.uid.as_deref() != Some(job.uid()) || !is_ours {
            return Ok(Step::Done(Outcome::Nothing));
        }
        Ok(Step::send(Request { version: Some(job.version().into()), ..self.request.clone() }))
    }

    fn answered(
        &mut self,
        _: &mut Facts,
        _: &Request,
        answer: Result<Snapshot, Error>,
    ) -> Result<Option<Outcome>, Error> {
        Outcome::unless_absent(answer).map(Some)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Progress {
    spec: Value,
    status: Value,
}

/// The merge patch that takes this controller's notes off an owner, but for those of the Jobs that a run named.
pub(crate) fn prune_notes<'a>(
    parent: &Parent,
    owner: &Owner,
    named: impl Iterator<Item = &'a Address>,
) -> Option<Value> {
    let removals: Map<_, _> =
        surplus_notes(parent, owner, named).into_keys().map(|name| (name, Value::Null)).collect();
    (!removals.is_empty()).then(|| json!({"metadata": {"annotations": removals}}))
}

fn surplus_notes<'a>(
    parent: &Parent,
    owner: &Owner,
    named: impl Iterator<Item = &'a Address>,
) -> BTreeMap<String, String> {
    let mut surplus = owner.finished_jobs.clone();
    surplus
        .retain(|_, text| Note::parse(text).is_some_and(|note| parent.controller.is_called(note.controller)));
    for address in named.filter(|address| address.resource.is_job()) {
        surplus.remove(&note_name(address));
    }
    surplus
}

pub(crate) fn has_room_for_note(owner: &Owner) -> bool {
    owner.finished_jobs.len() < NOTES
}

fn find_note<'a>(owner: &'a Owner, job: &Address, declaration: &str) -> Option<Note<'a>> {
    Note::parse(owner.finished_jobs.get(&note_name(job))?).filter(|note| note.declaration == declaration)
}

fn declaration_of<'a>(annotations: &'a BTreeMap<String, String>, manager: &str) -> Option<&'a str> {
    annotations.get(&applied_annotation(manager))?.split(' ').next()
}

fn note_name(job: &Address) -> String {
    format!("{FINISHED_PREFIX}{:016x}", xxh3_64(job.to_string().as_bytes()))
}
