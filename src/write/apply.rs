//! A server-side apply: skipped on proof, damped in a fight, and prepared so that it removes what it should.

use std::{borrow::Cow, sync::Arc};

use serde_json::{Value, json};

use super::{
    condition::{check_same_object, send_conditionally},
    digest::Digest,
    facts::{Facts, Seen},
    field_set::{Path, describe, manager_owns},
    intent::{Intent, Outcome, Question, Step},
    manifest::Manifest,
    memory::Memo,
    parked::releases,
    proof::{Difference, How, find_difference},
    repair::{Repair, is_immutable},
    request::{Body, Purpose, Request, Verb},
    snapshot::{Live, Metadata, Snapshot},
    takeover::{BEFORE_FIRST_APPLY, REPLICAS, Record, Takeover},
};
use crate::Error;

/// How often one apply rewrites `managedFields`: for what it inherits, for a refusal, and once to spare. A server
/// that ignores the rewrite then gets the apply all the same.
const REWRITES: u32 = 3;

const NEW_DECLARATION: &str = "its declaration has changed";

/// Whose fields an apply treats as its own, and so removes unless it declares them. They are taken over at the
/// first apply, and whenever a child's declaration changes.
#[derive(Clone, Default)]
pub(crate) struct Inheritance {
    /// The managers whose applies it continues.
    pub(crate) predecessors: Arc<[String]>,
    /// Their creates, updates and patches too. That suits only an apply which says all that its writer wants.
    pub(crate) with_updates: bool,
    /// Its own manager's as well.
    pub(crate) with_own_updates: bool,
}

pub(crate) enum Prepared {
    /// The apply itself, which still needs its condition.
    Ready(Box<Request>),
    First(Step),
}

pub(crate) struct Apply {
    pub(crate) request: Request,
    pub(crate) inheritance: Inheritance,
    /// For a child: the annotation that tells which declaration was last applied, and the present one.
    pub(crate) record: Option<(String, Digest)>,
    /// Why it has to be sent whatever the proof says.
    pub(crate) forced: Option<&'static str>,
    /// The declaration, as the run's memory knows it.
    declaration: u64,
    /// The drift that the request under way mends, and the version that showed it.
    drift: Option<(Difference, String)>,
    stage: Stage,
    rewrites: u32,
    has_asked_for_entries: bool,
}

enum Stage {
    Applying,
    /// The server found the merged object invalid.
    Refused(Error),
    Repairing(Box<Repair>),
    /// These fields are in the way. A second refusal is final.
    Repaired(Vec<Path>),
}

/// What the object says of an apply.
enum Finding {
    Settled,
    /// The declaration is the same, and somebody has changed the object.
    Drifted(Difference),
    Due(Cow<'static, str>),
    /// The cache does not hold enough of it to tell.
    Unclear,
}

impl Apply {
    pub(crate) fn new(request: Request, declaration: u64) -> Self {
        Self {
            request,
            inheritance: Inheritance::default(),
            record: None,
            forced: None,
            declaration,
            drift: None,
            stage: Stage::Applying,
            rewrites: 0,
            has_asked_for_entries: false,
        }
    }

    /// Does all that comes before the apply is sent, and may find that it need not be.
    pub(crate) fn prepare(&mut self, facts: &mut Facts) -> Result<Prepared, Error> {
        let first = |step| Ok(Prepared::First(step));
        let is_its_object = |live: &Arc<Live>| self.request.uid.as_ref().is_none_or(|uid| uid == live.uid());
        let Some(live) = facts.live().filter(is_its_object) else {
            return match (&self.stage, &facts.object) {
                (_, Seen::Unknown) if self.needs_a_look() => first(Step::Fetch),
                (Stage::Refused(refusal), _) => Err(refusal.clone()),
                (_, Seen::Unknown) => Ok(self.ready("no cache holds it whole and up to date".into())),
                _ => Ok(self.ready("it is not in the cache".into())),
            };
        };
        if let Some(step) = self.repair(&live)? {
            return first(step);
        }
        if let Some(step) = self.take_over(&live, facts)? {
            return first(step);
        }
        self.drift = None;
        match self.examine(&live, facts)? {
            Finding::Settled => {
                self.remember(facts, &live)?;
                first(Step::Done(Outcome::Untouched(live.snapshot())))
            }
            Finding::Unclear => first(Step::Fetch),
            Finding::Due(why) => Ok(self.ready(why)),
            Finding::Drifted(drift) => {
                if !facts.may_mend(&live.target.address(), &drift.field) {
                    return first(Step::Done(Outcome::Untouched(live.snapshot())));
                }
                // Only the server has the entry of whoever took the field.
                if !live.is_from_server() {
                    return first(Step::Fetch);
                }
                let why = drift.to_string();
                self.drift = Some((drift, live.version().into()));
                Ok(self.ready(why.into()))
            }
        }
    }

    /// Takes the answer to any request that came from [`prepare`](Self::prepare).
    pub(crate) fn conclude(
        &mut self,
        facts: &mut Facts,
        request: &Request,
        answer: Result<Snapshot, Error>,
    ) -> Result<Option<Outcome>, Error> {
        match (&request.purpose, &mut self.stage, answer) {
            (Purpose::Trial, Stage::Repairing(repair), answer) => {
                if let Some(obstacles) = repair.answered(answer.as_ref().err())? {
                    facts.displaced = obstacles.iter().map(describe).collect();
                    self.stage = Stage::Repaired(obstacles);
                }
            }
            (Purpose::Trial, _, Ok(with_entries)) => facts.object = Seen::Present(Live::new(with_entries)),
            (Purpose::Bookkeeping, _, Ok(_)) => self.rewrites += 1,
            (Purpose::Trial | Purpose::Bookkeeping, _, Err(error)) if error.is_absent() => {}
            (Purpose::Apply(_), Stage::Applying, Err(refusal)) if may_repair(request, &refusal) => {
                self.stage = Stage::Refused(refusal);
            }
            (_, _, answer) => {
                let reply = answer?;
                check_same_object(request, &reply)?;
                if !request.options.dry_run {
                    self.count_mend(facts, &reply);
                    self.remember(facts, &reply)?;
                }
                return Ok(Some(Outcome::Written(reply)));
            }
        }
        Ok(None)
    }

    /// Whether the child's declaration is the one that was last applied to it, if the child can tell.
    pub(crate) fn is_unchanged(&self, live: &Live) -> Result<Option<bool>, Error> {
        let Some((earlier, current)) = self.earlier_digest(live.metadata()?).zip(self.record.as_ref()) else {
            return Ok(None);
        };
        if earlier.hash != current.1.hash || !live.target.kind.is_secret() {
            return Ok(Some(earlier.hash == current.1.hash));
        }
        // The hash leaves out a Secret's values. One that differs and is still ours was declared otherwise.
        Ok(Some(self.find_difference(live, true)?.is_none_or(|difference| difference.how != How::Differs)))
    }

    /// Whether the child's declaration is the one that was last applied, and nothing of it has drifted.
    pub(crate) fn is_settled(&self, live: &Live) -> Result<bool, Error> {
        Ok(self.is_unchanged(live)? == Some(true) && self.find_difference(live, false)?.is_none())
    }

    /// Whether this process last applied the same declaration.
    pub(crate) fn is_repeat(&self, facts: &Facts) -> bool {
        facts.memo.as_ref().is_some_and(|memo| memo.repeats(self.declaration))
    }

    /// Its field manager, and those whose applies it continues.
    pub(crate) fn managers(&self) -> impl Iterator<Item = &str> {
        self.inheritance.predecessors.iter().map(String::as_str).chain([&*self.request.manager])
    }

    fn ready(&self, why: Cow<'static, str>) -> Prepared {
        let why = self.forced.map_or(why, Cow::Borrowed);
        Prepared::Ready(Box::new(Request { purpose: Purpose::Apply(why), ..self.request.clone() }))
    }

    fn fields(&self) -> Result<Value, Error> {
        self.request.manifest().map_or(Ok(Value::Null), Manifest::fields)
    }

    fn find_difference(&self, live: &Live, compares_values: bool) -> Result<Option<Difference>, Error> {
        let Some(declared) = self.request.manifest() else { return Ok(None) };
        find_difference(declared, live, &self.request.applier(), compares_values)
    }

    fn earlier_digest(&self, metadata: &Metadata) -> Option<Digest> {
        Digest::parse(metadata.annotation(&self.record.as_ref()?.0)?)
    }

    /// Whether sending it unseen could remove too much or too little.
    fn needs_a_look(&self) -> bool {
        let request = &self.request;
        let may_drop_replicas = has_built_in_scale(request)
            && !request.is_status()
            && !request.manifest().is_some_and(|manifest| manifest.mentions(r#""replicas":"#));
        may_drop_replicas
            || !self.inheritance.predecessors.is_empty()
            || matches!(self.stage, Stage::Refused(_))
    }

    fn examine(&self, live: &Live, facts: &Facts) -> Result<Finding, Error> {
        if let Some(why) = self.forced {
            return Ok(Finding::Due(why.into()));
        }
        // A status is there to change, and finding the first field that does would cost more than sending it.
        let is_superseded = |memo: &Memo| memo.is_superseded(self.declaration, live);
        if self.request.is_status() && facts.memo.as_ref().is_some_and(is_superseded) {
            return Ok(Finding::Due(NEW_DECLARATION.into()));
        }
        let metadata = live.metadata()?;
        let is_remembered = self.is_repeat(facts);
        let is_recorded =
            self.earlier_digest(metadata).zip(self.record.as_ref()).is_some_and(|(a, b)| a.hash == b.1.hash);
        let is_secret = live.target.kind.is_secret();
        if self.record.is_some() && !is_recorded && !is_remembered && !is_secret {
            return Ok(Finding::Due(NEW_DECLARATION.into()));
        }
        if !live.is_whole() {
            return Ok(Finding::Unclear);
        }
        let is_repeat = is_remembered || is_recorded;
        if !is_repeat && !metadata.has_entry_of(&self.request.applier()) {
            return Ok(Finding::Due("this controller has not applied it yet".into()));
        }
        Ok(match self.find_difference(live, !is_recorded || is_secret)? {
            None => Finding::Settled,
            Some(drift) if is_repeat && matches!(drift.how, How::NotOwned | How::Reordered) => {
                Finding::Drifted(drift)
            }
            Some(difference) => Finding::Due(difference.to_string().into()),
        })
    }

    fn repair(&mut self, live: &Live) -> Result<Option<Step>, Error> {
        if let Stage::Refused(refusal) = &self.stage {
            if !live.is_from_server() {
                return Ok(Some(Step::Fetch));
            }
            // On an object that is not its child, a controller may take only what nobody has set.
            let may_displace = self.record.is_some() && !self.request.options.no_force;
            self.stage = Stage::Repairing(
                Repair::new(refusal.clone(), &self.request, self.fields()?, live, may_displace)?.into(),
            );
        }
        match &self.stage {
            Stage::Repairing(repair) => repair.trial(&self.request).map(Step::send).map(Some),
            _ => Ok(None),
        }
    }

    fn take_over(&mut self, live: &Live, facts: &Facts) -> Result<Option<Step>, Error> {
        // The fields of a status can come only from a predecessor.
        if self.request.is_status() && self.inheritance.predecessors.is_empty() {
            return Ok(None);
        }
        let metadata = live.metadata()?;
        let earlier = self.earlier_digest(metadata);
        let obstacles = if let Stage::Repaired(obstacles) = &self.stage { &obstacles[..] } else { &[] };
        let inherits = self.inherits(metadata, earlier.as_ref());
        let is_barred = self.request.options.dry_run || self.request.callers_version().is_some();
        if is_barred || self.rewrites == REWRITES {
            return Ok(None);
        }
        let has_heirloom = metadata.writers.iter().any(|writer| inherits(&writer.manager, &writer.operation));
        if obstacles.is_empty() && !has_heirloom && !self.may_have_lost_track(metadata, earlier.as_ref()) {
            return Ok(None);
        }
        // The cache keeps only this controller's entries.
        let is_restored = earlier.is_some() && !metadata.has_entry_of(&self.request.applier());
        if !live.is_whole() || (is_restored && !live.is_from_server()) {
            return Ok(Some(Step::Fetch));
        }
        if is_restored && metadata.writers.is_empty() && !self.has_asked_for_entries {
            self.has_asked_for_entries = true;
            // The reply lists the object's fields, as those of `before-first-apply`.
            let blank = self.request.related(Verb::Apply, Manifest::default().into(), Purpose::Trial);
            return Ok(Some(Step::send(Request { uid: Some(live.uid().into()), ..blank })));
        }
        let declared = self.fields()?;
        let entries = live.managed_fields()?;
        let is_ours = |manager: &str| manager == &*self.request.manager || inherits(manager, "Apply");
        let was_declared = manager_owns(&entries, is_ours, &REPLICAS) || is_restored;
        let keeps_replicas = match facts.has_scale {
            _ if !was_declared || !declared["spec"]["replicas"].is_null() => false,
            _ if live.target.kind.is_built_in() => has_built_in_scale(&self.request),
            None => return Ok(Some(Step::Ask(Question::HasScale))),
            Some(has_scale) => has_scale,
        };
        let takeover = Takeover {
            applier: &self.request.applier(),
            api_version: &live.target.kind.api_version,
            declared: &declared,
            live: &live.to_value()?,
            inherits: &inherits,
            record: self.record.as_ref().map(|(annotation, current)| Record { annotation, earlier, current }),
            obstacles,
            keeps_replicas,
            is_forced: !self.request.options.no_force,
        };
        let Some(entries) = takeover.rewrite(&entries) else { return Ok(None) };
        if !live.is_from_server() {
            return Ok(Some(Step::Fetch));
        }
        let patch = Body::Patch(json!({"metadata": {"managedFields": entries}}));
        let rewrite = self.request.related(Verb::MergePatch, patch, Purpose::Bookkeeping);
        Ok(Some(Step::send(Request { version: Some(live.version().into()), ..rewrite })))
    }

    /// Tells, of a manager and an operation, whether this apply takes over what was so written.
    fn inherits(&self, metadata: &Metadata, earlier: Option<&Digest>) -> impl Fn(&str, &str) -> bool + use<> {
        let Inheritance { predecessors, with_updates, with_own_updates } = self.inheritance.clone();
        // Only then, or a patch that follows the apply in each run would be undone in each run, as would the work of
        // another program that has a predecessor's name.
        let is_new_declaration = match (earlier, &self.record) {
            (Some(earlier), Some((_, current))) => earlier.hash != current.hash,
            _ => !metadata.has_entry_of(&self.request.applier()),
        };
        let own = self.request.manager.clone();
        move |manager, operation| {
            let is_predecessor = predecessors.iter().any(|name| name == manager);
            let is_inherited = match (manager == &*own, operation == "Apply") {
                (true, true) => false,
                (true, false) => with_own_updates || (is_predecessor && with_updates),
                (false, is_apply) => is_predecessor && (is_apply || with_updates),
            };
            is_inherited && is_new_declaration
        }
    }

    /// Whether the applier's entry may not say all that is needed to drop a field well. This spares the usual apply
    /// a look at any entry's fields.
    fn may_have_lost_track(&self, metadata: &Metadata, earlier: Option<&Digest>) -> bool {
        let Some((_, current)) = &self.record else { return !self.request.is_status() };
        let has_only_grown = |earlier| current.covers(earlier) && !self.request.options.no_force;
        !earlier.is_some_and(|earlier| current.hash == earlier.hash || has_only_grown(earlier))
            || !metadata.has_entry_of(&self.request.applier())
            || metadata.writers.iter().any(|writer| writer.manager == BEFORE_FIRST_APPLY)
    }

    fn count_mend(&mut self, facts: &mut Facts, reply: &Snapshot) {
        let memo = facts.memo.get_or_insert_default();
        let Some((drift, version)) = self.drift.take() else {
            // A new declaration starts afresh. A resync repeats the old one.
            memo.fights.take_if(|_| self.forced.is_none());
            return;
        };
        // An apply that changed nothing has mended nothing.
        if version == reply.version() {
            return;
        }
        facts.count_mend(&reply.target.address(), &drift.field, drift.rival);
    }

    fn remember(&self, facts: &mut Facts, object: &Snapshot) -> Result<(), Error> {
        facts.releases = releases(&self.request, object)?;
        let memo = facts.memo.get_or_insert_default();
        memo.settle(self.declaration, object, self.request.is_status());
        // Or the run that follows a failed release would skip it with the apply.
        if !facts.releases.is_empty() {
            memo.unsettle();
        }
        Ok(())
    }
}

/// The apply of anything but a child.
impl Intent for Apply {
    fn decide(&mut self, facts: &mut Facts) -> Result<Step, Error> {
        match self.prepare(facts)? {
            Prepared::Ready(request) => send_conditionally(*request, facts),
            Prepared::First(step) => Ok(step),
        }
    }

    fn answered(
        &mut self,
        facts: &mut Facts,
        request: &Request,
        answer: Result<Snapshot, Error>,
    ) -> Result<Option<Outcome>, Error> {
        self.conclude(facts, request, answer)
    }
}

fn may_repair(apply: &Request, refusal: &Error) -> bool {
    let is_plain = !apply.is_status() && !apply.options.dry_run && apply.callers_version().is_none();
    // Whatever else is there would make room, and none of it is to blame.
    let is_too_large =
        refusal.causes().any(|cause| matches!(&*cause.reason, "FieldValueTooLong" | "FieldValueTooMany"));
    is_plain
        && !is_too_large
        && refusal.is_invalid()
        && refusal.causes().count() > 0
        && !is_immutable(refusal)
}

fn has_built_in_scale(request: &Request) -> bool {
    let resource = &request.target.kind.resource;
    ["deployments", "statefulsets", "replicasets"].iter().any(|plural| resource.is("apps", plural))
        || resource.is("", "replicationcontrollers")
}
