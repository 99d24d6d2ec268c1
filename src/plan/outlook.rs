//! One object, as it is stored and as the writes of one run would leave it. No I/O.
//!
//! The server answers each dry run from the stored object, whatever was dry-run before. So a second write is either
//! restated as one patch that has the first in it, or its reply is merged with what the first had changed.

use std::collections::BTreeSet;

use kube::core::Status;
use serde_json::Value;

use super::{
    merge::{patch_between, set_member, three_way},
    report::BookkeepingKind,
    secrets::mentions,
};
use crate::{
    Error,
    children::marks::{PARKED_PREFIX, is_conditions_note},
    write::{Body, Purpose, Request, Snapshot, Subresource, Target, Verb, foresee_takeover},
};

const WRITTEN_TWICE: &str = "the run writes it more than once, and a dry run cannot see an earlier one";

#[derive(Clone)]
pub(super) struct Outlook {
    pub(super) target: Target,
    /// Each of these three is null while there is no such object.
    pub(super) stored: Value,
    pub(super) planned: Value,
    /// The stored object after kubeloop's bookkeeping alone. The user's changes are those from here to `planned`.
    pub(super) baseline: Value,
    pub(super) bookkeeping: BTreeSet<BookkeepingKind>,
    pub(super) was_deleted: bool,
    pub(super) was_adopted: bool,
    pub(super) unknown: Option<String>,
    /// Its `managedFields` were rewritten, so that the next apply removes more.
    is_taken_over: bool,
    /// The parts that the reconciler's calls have changed: `true` for the status, and `false` for the rest.
    changed_parts: BTreeSet<bool>,
}

impl Outlook {
    pub(super) fn new(target: Target, stored: Value) -> Self {
        Self {
            target,
            planned: stored.clone(),
            baseline: stored.clone(),
            stored,
            bookkeeping: BTreeSet::new(),
            was_deleted: false,
            was_adopted: false,
            unknown: None,
            is_taken_over: false,
            changed_parts: BTreeSet::new(),
        }
    }

    /// What a `get` would give after the run's writes so far.
    pub(super) fn get(&self) -> Result<Snapshot, Error> {
        if self.planned.is_null() {
            return Err(self.refusal("get", 404, "NotFound", "the run has deleted it"));
        }
        Ok(Snapshot::from_json(self.target.clone(), self.planned.to_string().into()))
    }

    /// Whether the server has nothing that a dry run could start from, as the run has made or deleted the object.
    pub(super) fn is_beyond_server(&self) -> bool {
        self.was_deleted || (self.stored.is_null() && !self.planned.is_null())
    }

    pub(super) fn is_taken_over(&self) -> bool {
        self.is_taken_over
    }

    /// Whether a dry run started from another version than the one that was read.
    pub(super) fn is_outdated_by(&self, reply: &Value) -> bool {
        version(reply) != version(&self.stored)
    }

    /// Moves the run's changes onto a later version of the stored object.
    pub(super) fn rebase(&mut self, stored: Value) {
        self.planned = three_way(&self.stored, &self.planned, &stored);
        self.baseline = three_way(&self.stored, &self.baseline, &stored);
        self.stored = stored;
    }

    /// The request whose dry run tells most about this one.
    pub(super) fn restate(&self, request: &Request) -> Result<Request, Error> {
        if self.planned == self.stored {
            return Ok(request.clone());
        }
        if is_plain_patch(request) {
            return Ok(self.patch_to(request, &self.patched(request)?));
        }
        let mut request = request.clone();
        request.version = request.version.and(version(&self.stored).map(Into::into));
        // The stored object may still name its earlier controller, and the server refuses a second.
        if let (Body::Object(manifest), true) = (&mut request.body, self.was_adopted) {
            manifest.metadata_mut().owner_references = None;
        }
        Ok(request)
    }

    /// One patch that turns the stored object into `wanted`.
    pub(super) fn patch_to(&self, request: &Request, wanted: &Value) -> Request {
        let body = Body::Patch(patch_between(&self.stored, wanted));
        Request { verb: Verb::MergePatch, body, version: None, uid: None, ..request.clone() }
    }

    /// The object after a request, from the reply to its [restated](Self::restate) dry run.
    pub(super) fn after(&mut self, request: &Request, reply: &Value) -> Value {
        if request.subresource == Some(Subresource::Scale) {
            let mut scaled = self.planned.clone();
            // A count of zero is left out of the reply.
            let replicas = reply["spec"]["replicas"].as_i64().unwrap_or(0);
            json_patch::merge(&mut scaled, &serde_json::json!({"spec": {"replicas": replicas}}));
            return scaled;
        }
        if self.planned == self.stored {
            return reply.clone();
        }
        if is_conditions_note(&request.manager) {
            return self.with_entry_of(&request.manager, reply);
        }
        if is_plain_patch(request) || request.verb == Verb::Replace {
            return self.with_part_of(request, reply);
        }
        if self.changed_parts.contains(&request.is_status()) {
            self.unknown = Some(WRITTEN_TWICE.into());
        }
        let mut merged = three_way(&self.stored, reply, &self.planned);
        if self.was_adopted {
            let owners = self.planned["metadata"]["ownerReferences"].clone();
            set_member(&mut merged["metadata"], "ownerReferences", owners);
        }
        merged
    }

    /// The planned object, with the part that the request writes as `reply` has it.
    pub(super) fn with_part_of(&self, request: &Request, reply: &Value) -> Value {
        let (mut object, status) = if request.is_status() {
            (self.planned.clone(), reply["status"].clone())
        } else {
            (reply.clone(), three_way(&self.stored["status"], &reply["status"], &self.planned["status"]))
        };
        set_member(&mut object, "status", status);
        object
    }

    /// The planned object, with this manager's entry of `managedFields` as `reply` has it.
    fn with_entry_of(&self, manager: &str, reply: &Value) -> Value {
        let entries = |object: &Value, is_its: bool| {
            let all = object["metadata"]["managedFields"].as_array().into_iter().flatten();
            all.filter(|entry| (entry["manager"] == manager) == is_its).cloned().collect::<Vec<_>>()
        };
        let mut object = self.planned.clone();
        let merged = [entries(&self.planned, false), entries(reply, true)].concat();
        set_member(&mut object["metadata"], "managedFields", merged.into());
        object
    }

    /// What an apply would make of `applied` had the rewrite of `managedFields` been stored.
    pub(super) fn after_takeover(&self, request: &Request, applied: &Value) -> Value {
        foresee_takeover(&request.applier(), &self.stored, &self.planned, applied)
    }

    /// The same for an apply that the server refuses until then.
    pub(super) fn after_repair(&self, request: &Request) -> Result<Value, Error> {
        let mut object = self.after_takeover(request, &self.stored);
        json_patch::merge(&mut object, &body_of(request)?);
        Ok(three_way(&self.stored, &object, &self.planned))
    }

    /// The object after a request that the server cannot be asked about. It gets no defaults and no admission.
    pub(super) fn without_server(&mut self, request: &Request) -> Result<Value, Error> {
        let verb = request.call().verb;
        let may_create = matches!(request.verb, Verb::Create | Verb::Apply) && request.subresource.is_none();
        match (self.planned.is_null(), request.verb) {
            (true, _) if may_create => {
                let mut object = body_of(request)?;
                let uid = format!("00000000-0000-4000-8000-{:012x}", fastrand::u64(..1 << 48));
                json_patch::merge(&mut object, &serde_json::json!({"metadata": {"uid": uid}}));
                Ok(object)
            }
            (true, _) => Err(self.refusal(verb, 404, "NotFound", "the run has deleted it")),
            (false, Verb::Create) => Err(self.refusal(verb, 409, "AlreadyExists", "the run has made it")),
            (false, Verb::Delete | Verb::Evict) => Ok(Value::Null),
            (false, _) => {
                if request.purpose != Purpose::Bookkeeping {
                    self.unknown = Some(WRITTEN_TWICE.into());
                }
                self.patched(request)
            }
        }
    }

    /// Takes `planned` as what the request has made of the object.
    pub(super) fn record(&mut self, request: &Request, planned: Value) {
        let earlier = std::mem::replace(&mut self.planned, planned);
        self.was_deleted |= self.planned.is_null() && !self.stored.is_null();
        self.is_taken_over &= request.verb != Verb::Apply;
        if earlier == self.planned {
            return;
        }
        match request.purpose {
            Purpose::Adopt(_) => self.was_adopted = true,
            Purpose::Bookkeeping => {
                self.is_taken_over |= matches!(&request.body, Body::Patch(patch) if patch["metadata"]["managedFields"].is_array());
                if mentions(&self.planned["metadata"]["managedFields"], PARKED_PREFIX) {
                    self.unknown = Some("fields that were written at another version may go too".into());
                }
                self.baseline = three_way(&earlier, &self.baseline, &self.planned);
                self.bookkeeping.insert(if request.is_status() {
                    BookkeepingKind::Conditions
                } else if earlier["metadata"]["finalizers"] == self.planned["metadata"]["finalizers"] {
                    BookkeepingKind::Records
                } else {
                    BookkeepingKind::Finalizers
                });
            }
            _ => _ = self.changed_parts.insert(request.is_status()),
        }
    }

    /// The planned object with a patch applied. An apply or a strategic patch is taken for a merge patch.
    fn patched(&self, request: &Request) -> Result<Value, Error> {
        let mut object = self.planned.clone();
        let body = body_of(request)?;
        if request.verb == Verb::JsonPatch {
            let misfit = || self.refusal("patch", 422, "Invalid", "the patch does not fit the object");
            for step in serde_json::from_value::<json_patch::Patch>(body).map_err(|_| misfit())?.0 {
                // To the server, a member that is absent passes a test for null.
                let is_met = matches!(&step, json_patch::PatchOperation::Test(test)
                    if test.value.is_null() && object.pointer(test.path.as_str()).is_none());
                if !is_met {
                    json_patch::patch(&mut object, &[step]).map_err(|_| misfit())?;
                }
            }
        } else {
            json_patch::merge(&mut object, &body);
        }
        if !object["metadata"].is_object() {
            return Err(self.refusal("patch", 422, "Invalid", "the patch leaves no object"));
        }
        // The run's own writes have not moved the version, so a condition on it tells nothing.
        set_member(
            &mut object["metadata"],
            "resourceVersion",
            self.planned["metadata"]["resourceVersion"].clone(),
        );
        Ok(object)
    }

    fn refusal(&self, verb: &'static str, code: u16, reason: &str, message: &str) -> Error {
        self.target.call(verb).refused(Status::failure(message, reason).with_code(code))
    }
}

/// Whether its outcome can be worked out with no schema.
fn is_plain_patch(request: &Request) -> bool {
    matches!(request.verb, Verb::MergePatch | Verb::JsonPatch)
        && request.subresource != Some(Subresource::Scale)
}

fn version(object: &Value) -> Option<&str> {
    object["metadata"]["resourceVersion"].as_str().filter(|version| !version.is_empty())
}

/// Without kubeloop's conditions.
pub(super) fn body_of(request: &Request) -> Result<Value, Error> {
    let http = Request { version: None, uid: None, ..request.clone() }.to_http();
    let body = http.ok().and_then(|http| serde_json::from_slice(http.body()).ok());
    body.ok_or_else(|| Error::usage(format!("{}: the request has no valid body", request.call())))
}
