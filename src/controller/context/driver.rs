//! Does the I/O for every write, whatever its verb.

use std::{any::TypeId, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use kube::api::GetParams;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{handle::Context, look::Wanted};
use crate::{
    Error,
    controller::core::Read,
    status::ApplyStatus,
    write::{
        Apply, Body, Facts, Inheritance, Intent, Life, Machine, Memo, Outcome, Owner, Plain, Purpose,
        Question, Request, Seen, Snapshot, Step, Target, Verb, quick_hash,
    },
};

impl Context {
    /// Takes a write to its end. `slot` is where the object's memory keeps what the write learns.
    pub(super) fn drive<'a>(
        &'a self,
        target: Target,
        intent: &'a mut dyn Intent,
        facts: Facts,
        slot: Option<u64>,
    ) -> BoxFuture<'a, Result<Outcome, Error>> {
        async move {
            let mut machine = Machine::new(target, intent, facts);
            let mut outcome = self.follow(&mut machine).await;
            let Facts { memo, fight, displaced, releases, .. } = machine.facts;
            if outcome.is_ok() && !displaced.is_empty() {
                tracing::info!(
                    controller = &*self.controller().name,
                    object = %self.key(),
                    "removed {} from {}, as the server refused the declaration beside it",
                    displaced.join(" and "),
                    machine.target
                );
            }
            if let Some((slot, memo)) = slot.zip(memo) {
                self.run.memory.lock().remember(slot, memo);
            }
            if let Some(fight) = fight {
                self.controller().applies.count_contested(&fight);
                self.run.ledger.note_fight(fight);
            }
            for release in releases {
                outcome?;
                outcome = Box::pin(self.perform(release)).await;
            }
            outcome
        }
        .boxed()
    }

    async fn follow(&self, machine: &mut Machine<'_>) -> Result<Outcome, Error> {
        loop {
            match machine.next()? {
                Step::Done(outcome) => return Ok(outcome),
                Step::Send(request) => {
                    let answer = self.send(&request, machine.contested.as_deref()).await;
                    if self.is_own(&request.target) {
                        machine.owner_changed(self.owner());
                    }
                    machine.answered(&request, answer);
                }
                // Boxed, so that the usual write does not pay for the size of these.
                step => Box::pin(self.find_out(step, machine)).await?,
            }
        }
    }

    async fn find_out(&self, step: Step, machine: &mut Machine<'_>) -> Result<(), Error> {
        match step {
            Step::Fetch => machine.fetched(self.look_up(&machine.target).await),
            Step::Ask(Question::Owner) => machine.owner_fetched(self.fetch_owner().await?),
            Step::Ask(Question::IsOwnerAsGiven) => {
                machine.facts.is_owner_as_given = Some(self.confirm_owner()?);
            }
            Step::Ask(Question::IsOwnerSelected) => {
                machine.facts.is_owner_selected = Some(self.is_selected().await?);
            }
            Step::Ask(Question::HasScale) => {
                machine.facts.has_scale = Some(self.has_subresource(&machine.target, "scale").await?);
            }
            Step::HoldOwner => machine.owner_changed(self.hold_owner().await?),
            Step::Send(_) | Step::Done(_) => {}
        }
        Ok(())
    }

    /// What every write starts from.
    pub(super) fn facts(&self) -> Facts {
        Facts::new(self.owner(), Instant::now())
    }

    /// Any write but an apply or that of a child.
    pub(super) async fn perform(&self, request: Request) -> Result<Outcome, Error> {
        let facts = Facts { version: self.known_version(&request), ..self.facts() };
        self.drive(request.target.clone(), &mut Plain::new(request), facts, None).await
    }

    /// The apply of anything but a child. A skipped one gives the object from a cache of this type.
    pub(super) async fn perform_apply(
        &self,
        request: Request,
        type_id: TypeId,
        inheritance: Inheritance,
    ) -> Result<Outcome, Error> {
        let target = request.target.clone();
        let applier = request.applier();
        let manifest = request.manifest().ok_or_else(|| Error::usage("an apply needs an object"))?;
        let slot = quick_hash((target.address(), &applier));
        let declaration = manifest.hash();
        let forced = self.why_forced(&request.options, request.callers_version().is_some());
        let wanted = Wanted { type_id, labels: manifest.metadata.labels.as_ref(), applier, is_child: false };
        let shared_conditions = self.shares_conditions(slot);
        if shared_conditions {
            // They are in no entry of the applier's, so any change may have taken one away.
            self.track_object(&target, &Read::Name(target.key.clone()));
        }
        let look = self.look(&target, &wanted);
        let cached =
            look.object().filter(|object| request.uid.as_ref().is_none_or(|uid| uid == object.uid()));
        let memo = match self.recall(slot, declaration, cached.filter(|_| forced.is_none())) {
            Ok(unchanged) => {
                self.controller().applies.count_skipped();
                return Ok(Outcome::Untouched(unchanged));
            }
            Err(memo) => memo,
        };
        let object = match &look.seen {
            Seen::Present(live) if !live.is_whole() => Seen::Unknown,
            seen => seen.clone(),
        };
        let facts = Facts { object, memo, version: self.known_version(&request), ..self.facts() };
        let mut apply = Apply::new(request, declaration);
        apply.inheritance = inheritance;
        apply.forced = forced;
        let outcome = if apply.request.is_status() {
            let is_behind = self.is_own(&target) && facts.live().is_none();
            let known = is_behind.then(|| self.newest_own_object()).flatten();
            let mut intent = ApplyStatus::new(apply, known, &facts);
            let outcome = self.drive(target, &mut intent, facts, Some(slot)).await;
            if let Some(refusal) =
                intent.refusal_of_notes().filter(|_| outcome.is_ok() && self.draft().is_none())
                && self.controller().gateway.is_first_warning("refused notes".into())
            {
                tracing::warn!(
                    "a condition that a later release drops may stay, as its note was refused: {refusal}"
                );
            }
            outcome
        } else {
            self.drive(target, &mut apply, facts, Some(slot)).await
        };
        self.end_apply(&look, &outcome);
        let is_skipped = matches!(outcome, Ok(Outcome::Untouched(_)));
        if is_skipped && look.is_tracked() && !shared_conditions && self.shares_conditions(slot) {
            self.run_again();
        }
        outcome
    }

    /// Whether the status was last seen with conditions of this applier's, in a list that has no key and other writers.
    fn shares_conditions(&self, slot: u64) -> bool {
        let mut memory = self.run.memory.lock();
        memory
            .recall(slot)
            .and_then(|memo| memo.conditions.as_ref())
            .is_some_and(|it| it.is_shared && !it.types.is_empty())
    }

    /// When a claim or a mend that had to wait is due. That holds however the run has ended, as the rival may be
    /// retired meanwhile and then wakes nobody.
    pub(in crate::controller) fn postponed_write(&self) -> Option<Duration> {
        let mend = self.run.ledger.lock().fight.as_ref().map(|fight| fight.retry);
        self.own_object().next_claim.into_iter().chain(mend).min()
    }

    /// For a run that rests on something of which no change may ever be announced.
    pub(super) fn run_again(&self) {
        self.controller().core().outdated(self.key(), Instant::now());
        self.controller().nudge.notify_one();
    }

    /// The cached object if memory proves that `declaration` is in effect there, and otherwise the memo.
    pub(super) fn recall(
        &self,
        slot: u64,
        declaration: u64,
        cached: Option<&Snapshot>,
    ) -> Result<Snapshot, Option<Memo>> {
        let mut memory = self.run.memory.lock();
        let Some(memo) = memory.recall(slot) else { return Err(None) };
        match cached {
            Some(object) if object.is_whole() && memo.proves(declaration, object) => Ok(object.clone()),
            _ => Err(Some(memo.clone())),
        }
    }

    /// The owner as the server has it now.
    pub(super) async fn fetch_owner(&self) -> Result<Owner, Error> {
        match self.get_uncached(&self.run.parent.target).await {
            Ok(object) if object.uid() == self.uid() => {
                let metadata = object.metadata()?;
                self.own_object().fetched(object, metadata);
            }
            Err(error) if !error.is_absent() => return Err(error),
            _ => self.own_object().is_gone = true,
        }
        let owner = self.owner();
        let is_trusted = owner.life == Life::Alive;
        self.own_object().is_trusted = is_trusted;
        Ok(Owner { is_trusted, ..owner })
    }

    pub(super) async fn get_uncached(&self, target: &Target) -> Result<Snapshot, Error> {
        target.check_name()?;
        if let Some(planned) = self.draft().and_then(|draft| draft.get(&target.address())) {
            return planned;
        }
        let Target { kind, key } = target;
        let request = || kind.requests(key.namespace()).get(key.name(), &GetParams::default());
        let reply = self.caller().read(target.call("get"), request).await?;
        Ok(Snapshot::from_json(target.clone(), reply.bytes))
    }

    /// A role may allow a kind to be patched and not read. An empty patch shows the object too.
    async fn look_up(&self, target: &Target) -> Result<Snapshot, Error> {
        match self.get_uncached(target).await {
            Err(error) if error.is_forbidden() => {
                let blank = self.own_request(target.clone(), Verb::MergePatch, Body::None);
                self.send(&blank.related(Verb::MergePatch, Body::Patch(json!({})), Purpose::Trial), None)
                    .await
            }
            answer => answer,
        }
    }

    async fn is_selected(&self) -> Result<bool, Error> {
        let sources = self.controller().sources();
        let watched = sources.first().and_then(|primary| primary.cache.target());
        match watched.filter(|watched| !watched.labels.is_empty() || !watched.fields.is_empty()) {
            Some(watched) => Ok(self.caller().list(watched.locate(self.key())).await?.present),
            None => Ok(true),
        }
    }

    /// From discovery, which takes no right.
    pub(super) async fn has_subresource(&self, target: &Target, name: &str) -> Result<bool, Error> {
        let path = format!("/apis/{}", target.kind.api_version);
        let request =
            || http::Request::get(&path).body(Vec::new()).map_err(kube::core::request::Error::BuildRequest);
        let reply = self.caller().read(target.call("discover"), request).await?;
        let served: Value = serde_json::from_slice(&reply.bytes).unwrap_or_default();
        let wanted = format!("{}/{name}", target.kind.plural);
        Ok(served["resources"].as_array().into_iter().flatten().any(|resource| resource["name"] == wanted))
    }
}
