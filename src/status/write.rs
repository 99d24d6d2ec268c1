//! The write that puts conditions into an object's status.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Map, Value};

use super::{ConditionSchema, Wanted, patch::StatusPatch, stored::StoredStatus};
use crate::{
    Error,
    write::{
        Body, Facts, Intent, Outcome, Purpose, Request, Seen, Snapshot, Step, is_failed_guard,
        send_conditionally,
    },
};

/// How often the patch is made anew, for a list that has shifted or a schema that is stricter than was known.
const REFUSAL_LIMIT: u32 = 10;

const NO_PLACE: &str =
    "add `conditions: Vec<Condition>` to the type of its status, and install the CRD again";

const OWN_REASONS: &str = "give the controller the CRD's own reasons, with `reports_readiness_with`";

pub(crate) struct SetConditions {
    /// A JSON Patch of the status, with no body yet.
    request: Request,
    wanted: Wanted,
    /// The generation that the conditions speak of.
    generation: Option<i64>,
    now: Timestamp,
    /// The write adds what it learns.
    pub(crate) schema: ConditionSchema,
    /// Whether the controller's Rust type can hold an object. One that it cannot would never be run again.
    decodes: fn(&Snapshot) -> bool,
    /// A dry run has shown that the server makes of the conditions something that decodes.
    is_vetted: bool,
    refusals: u32,
}

impl SetConditions {
    pub(crate) fn new(
        request: Request,
        wanted: Wanted,
        generation: Option<i64>,
        now: Timestamp,
        decodes: fn(&Snapshot) -> bool,
    ) -> Self {
        let schema = ConditionSchema::default();
        Self { request, wanted, generation, now, schema, decodes, is_vetted: false, refusals: 0 }
    }

    fn patch(&self) -> StatusPatch<'_> {
        StatusPatch { wanted: &self.wanted, schema: &self.schema, generation: self.generation, now: self.now }
    }

    fn would_decode(&self, object: &Snapshot, status: &Value) -> Result<bool, Error> {
        let mut preview = object.to_value()?;
        preview["status"] = self.patch().preview(status);
        Ok((self.decodes)(&Snapshot::from_json(object.target.clone(), preview.to_string().into())))
    }

    fn refused(&mut self, facts: &mut Facts, error: Error) -> Result<(), Error> {
        self.refusals += 1;
        if self.refusals > REFUSAL_LIMIT {
            return Err(error);
        }
        if is_failed_guard(&error) {
            facts.conflicts += 1;
            facts.object = Seen::Unknown;
            return Ok(());
        }
        let known = self.schema.clone();
        for cause in error.causes() {
            self.schema.learn(&cause.field, &cause.reason, &cause.message);
        }
        if self.schema != known {
            return Ok(());
        }
        let is_for_a_reason = error.causes().any(|cause| cause.field.ends_with("].reason"));
        Err(if is_for_a_reason { error.with_fix(OWN_REASONS) } else { error })
    }
}

impl Intent for SetConditions {
    fn decide(&mut self, facts: &mut Facts) -> Result<Step, Error> {
        let live = match &facts.object {
            Seen::Present(live) if live.is_whole() => live,
            Seen::Absent(error) | Seen::Unreadable(error) => return Err(error.clone()),
            _ => return Ok(Step::Fetch),
        };
        if self.request.uid.as_deref() != Some(live.uid()) {
            // Its successor has runs of its own.
            return Ok(Step::Done(Outcome::Nothing));
        }
        let StoredStatus { status } = live.part()?;
        let operations = self.patch().operations(&status);
        if operations.is_empty() {
            return Ok(Step::Done(Outcome::Untouched(live.snapshot())));
        }
        let mut request = Request { body: Body::Patch(operations.into()), ..self.request.clone() };
        if !self.is_vetted && !self.would_decode(live, &status)? {
            request.purpose = Purpose::Trial;
            request.options.dry_run = true;
        }
        facts.version = Some(live.version().into());
        send_conditionally(request, facts)
    }

    fn answered(
        &mut self,
        facts: &mut Facts,
        request: &Request,
        answer: Result<Snapshot, Error>,
    ) -> Result<Option<Outcome>, Error> {
        let reply = match answer {
            Ok(reply) => reply,
            Err(error) if error.is_invalid() => return self.refused(facts, error).map(|()| None),
            Err(error) => return Err(error),
        };
        let target = &request.target;
        if !self.patch().is_stored_in(&reply.part::<StoredStatus>()?.status) {
            return Err(Error::usage(format!(
                "the status of {target} has no place for conditions: {NO_PLACE}"
            )));
        }
        if request.purpose != Purpose::Trial {
            return Ok(Some(Outcome::Written(reply)));
        }
        if !(self.decodes)(&reply) {
            return Err(Error::usage(format!(
                "the conditions of {target} are not written, as its Rust type could not hold them: generate the CRD \
                 from that type, or let the type take any condition"
            )));
        }
        self.is_vetted = true;
        Ok(None)
    }
}

/// The conditions have a field manager of their own, so that the reconciler's `apply_status` leaves them alone.
pub(crate) fn conditions_manager(controller: &str) -> String {
    const SUFFIX: &str = "-readiness";
    format!("{}{SUFFIX}", &controller[..controller.floor_char_boundary(128 - SUFFIX.len())])
}

/// Takes out of an applied status what a Rust type shows for the fields of readiness that nobody has set. Applied,
/// these would erase what is there. Tells whether there were any.
pub(crate) fn remove_blank_readiness(status: &mut Map<String, Value>) -> bool {
    let before = status.len();
    status.retain(|name, value| match name.as_str() {
        "conditions" => !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty()),
        "observedGeneration" => !value.is_null(),
        _ => true,
    });
    status.len() < before
}
