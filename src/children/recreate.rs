//! Follows an apply that the server refused as immutable, perhaps as far as deleting the child to make it again.
//!
//! 1. **Is the declaration at fault?** A webhook may have rewritten a value when the child was created. So the server
//!    is asked what it would create now, and those values are applied. If that lands, nothing is deleted. If the server
//!    will not say, the child must prove to be as it was last declared, and a dry run of that must pass.
//! 2. **Has the declaration changed, and may the child go?** Otherwise the refusal stands.
//! 3. **Would the new child be accepted** once the old one has freed its ports and its share of the quota?
//! 4. **Is the owner still as the run saw it?** Then the child is deleted, and the apply creates it.

use kube::{
    api::ObjectMeta,
    core::{Status, response::StatusDetails},
};
use serde_json::{Map, Value, json};

use super::{
    claim::Claim,
    earlier::{self, project},
    link::Tie,
    quota::Excess,
};
use crate::{
    Error,
    write::{
        Apply, Body, Facts, Life, Live, Manifest, Outcome, Purpose, Question, Request, Snapshot, Step, Verb,
        is_immutable, manager_owns, set_default_propagation,
    },
};

pub(super) struct Recreation {
    refusal: Error,
    /// Of the child that refused.
    uid: String,
    phase: Phase,
}

enum Phase {
    Preview,
    /// With the content that the server would create.
    ApplyAsCreated(Value),
    /// With the refusal of the preview.
    TryEarlier(Error),
    /// From here on it is known that the declaration differs from the child, whatever the webhooks make of it.
    Validate,
    /// With the quota's refusal of the new child.
    WeighOldChild(Error),
    Reserve,
    /// With the refusal to reserve, if there was one.
    Unreserve(Option<Error>),
    Delete,
}

impl Recreation {
    pub(super) fn new(refusal: Error, uid: &str) -> Self {
        Self { refusal, uid: uid.into(), phase: Phase::Preview }
    }

    pub(super) fn is_about(&self, child: &Live) -> bool {
        self.uid == child.uid()
    }

    pub(super) fn decide(
        &mut self,
        tie: &Tie,
        apply: &Apply,
        declaration: &[u8],
        facts: &Facts,
        live: &Live,
    ) -> Result<Step, Error> {
        if !live.is_from_server() {
            return Ok(Step::Fetch);
        }
        // Its end wakes the owner.
        if live.metadata()?.is_deleting() {
            return Ok(Step::Done(Outcome::Untouched(live.snapshot())));
        }
        let request = &apply.request;
        let declared =
            Value::from(request.manifest().map(Manifest::content).transpose()?.unwrap_or_default());
        let old = live.to_value()?;
        let declaration = || serde_json::from_slice::<Value>(declaration).unwrap_or_default();
        let is_ours = tie.parent.claim(&live.target.address(), live.metadata()?) == Claim::Ours;
        let may_go = tie.options.recreate_if_immutable && is_ours && apply.is_unchanged(live)? != Some(true);
        match &self.phase {
            Phase::Preview if apply.is_settled(live)? => {
                return Ok(Step::Done(Outcome::Untouched(live.snapshot())));
            }
            // A dry run makes up a Service's addresses, and under another name it finds the ports taken.
            Phase::Preview if is_service(request) => {
                if earlier::differs_in_metadata_alone(&declaration(), live, &request.manager)? {
                    return Err(self.refusal.clone());
                }
                self.phase = Phase::Validate;
            }
            Phase::Preview => return Ok(Step::send(preview(request))),
            Phase::ApplyAsCreated(created) => {
                let as_created = project(&declared, created);
                if as_created != declared {
                    let mut request = with_content(request, &as_created);
                    request.purpose = Purpose::Apply("the server rewrote it on creation".into());
                    return Ok(Step::send(Request { version: Some(live.version().into()), ..request }));
                }
                self.phase = Phase::Validate;
            }
            Phase::TryEarlier(no_preview) if may_go => {
                let earlier = earlier::as_stored(&declaration(), live, &request.manager)?;
                let body = with_content(request, &earlier.ok_or_else(|| self.in_doubt(no_preview))?).body;
                let trial = request.related(Verb::Apply, body, Purpose::Trial);
                return Ok(Step::send(Request { uid: request.uid.clone(), ..trial }));
            }
            _ => {}
        }
        if !may_go {
            return Err(self.refusal.clone());
        }
        let trial = |content: &Value| {
            let body = with_content(request, &without_held_addresses(request, content, &old)).body;
            Step::send(request.related(Verb::Create, body, Purpose::Trial))
        };
        let address = new_address(request, &declared, &old);
        Ok(match (&self.phase, address) {
            // An update is not checked as a new object would be. The name is the last thing that a create checks.
            (Phase::Validate, _) => trial(&declared),
            (Phase::WeighOldChild(_), _) => trial(&project(&declared, &old)),
            (Phase::Reserve, Some(address)) => Step::send(reservation(request, live, Some(address))?),
            (Phase::Unreserve(_), _) => Step::send(reservation(request, live, None)?),
            _ => return self.delete(request, facts, live),
        })
    }

    pub(super) fn answered(
        &mut self,
        request: &Request,
        answer: Result<Snapshot, Error>,
    ) -> Result<(), Error> {
        let is_accepted = answer.as_ref().err().is_none_or(Error::is_already_exists);
        let excess = answer.as_ref().err().and_then(Excess::of);
        self.phase = match (std::mem::replace(&mut self.phase, Phase::Delete), answer) {
            (_, Err(error)) if request.purpose == Purpose::Recreate && !error.is_absent() => {
                return Err(error);
            }
            _ if request.purpose == Purpose::Recreate => Phase::Delete,
            (Phase::Preview, Ok(created)) => Phase::ApplyAsCreated(created.to_value()?),
            // A quota, or a rule for names, may refuse the preview and not the child. Other errors may pass.
            (Phase::Preview, Err(error)) if matches!(error.code(), Some(400 | 403 | 422)) => {
                Phase::TryEarlier(error)
            }
            (Phase::TryEarlier(_), Ok(_)) => Phase::Validate,
            (Phase::TryEarlier(no_preview), Err(refusal)) if is_immutable(&refusal) => {
                return Err(self.in_doubt(&no_preview));
            }
            (Phase::ApplyAsCreated(_), Err(refusal)) if is_immutable(&refusal) => Phase::Validate,
            (Phase::Validate, _) if is_accepted => Phase::Reserve,
            (Phase::Validate, Err(refusal)) if excess.is_some() => Phase::WeighOldChild(refusal),
            (Phase::WeighOldChild(refusal), _) => {
                let fits =
                    Excess::of(&refusal).is_some_and(|new| new.fits_in_place_of(&excess.unwrap_or_default()));
                if fits { Phase::Reserve } else { return Err(refusal) }
            }
            // The server hands out the address before it looks at the quota.
            (Phase::Reserve, answer) => Phase::Unreserve(answer.err().filter(|_| excess.is_none())),
            (Phase::Unreserve(Some(refusal)), _) => return Err(refusal),
            (Phase::Unreserve(None), Err(error)) if error.is_absent() => Phase::Delete,
            (_, answer) => answer.map(|_| Phase::Delete)?,
        };
        Ok(())
    }

    fn in_doubt(&self, no_preview: &Error) -> Error {
        self.refusal.with_fix(&format!(
            "it is not made again, as a webhook and not the declaration may have made the difference, and the dry run \
             that would tell was refused ({no_preview}). Mend that, or delete the object to have it made again"
        ))
    }

    /// A stale run must not delete a child for a spec that is no longer wanted.
    fn delete(&self, apply: &Request, facts: &Facts, live: &Live) -> Result<Step, Error> {
        if !facts.is_owner_fresh {
            return Ok(Step::Ask(Question::Owner));
        }
        if facts.owner.life != Life::Alive {
            return Ok(Step::Done(Outcome::Untouched(live.snapshot())));
        }
        if facts.owner.has_new_spec || facts.is_owner_as_given == Some(false) {
            return Err(self.refusal.clone());
        }
        if facts.is_owner_as_given.is_none() {
            return Ok(Step::Ask(Question::IsOwnerAsGiven));
        }
        let mut delete = apply.related(Verb::Delete, Body::None, Purpose::Recreate);
        delete.uid = Some(self.uid.clone());
        delete.version = Some(live.version().into());
        set_default_propagation(&mut delete, &live.metadata()?.finalizers);
        Ok(Step::send(delete))
    }
}

/// The server keeps a Service's `clusterIP` when an update leaves it out, and calls that a success. That is right
/// for an address, but a headless Service would stay headless.
pub(super) fn refuse_if_still_headless(
    tie: &Tie,
    apply: &Apply,
    live: &Live,
) -> Result<Option<Recreation>, Error> {
    let request = &apply.request;
    let declares = |word: &str| request.manifest().is_some_and(|manifest| manifest.mentions(word));
    if !is_service(request)
        || declares(r#""clusterIP"#)
        || declares(r#""ExternalName""#)
        || request.options.dry_run
    {
        return Ok(None);
    }
    let is_ours = |manager: &str| manager == &*request.manager || tie.parent.controller.wrote_as(manager);
    if apply.is_unchanged(live)? == Some(true)
        || live.to_value()?["spec"]["clusterIP"] != "None"
        || !manager_owns(&live.managed_fields()?, is_ours, &["f:spec", "f:clusterIP"])
    {
        return Ok(None);
    }
    let message = "a headless Service cannot gain an address: spec.clusterIP is immutable";
    let cause =
        json!({"reason": "FieldValueInvalid", "field": "spec.clusterIP", "message": "field is immutable"});
    let mut status = Status::failure(message, "Invalid").with_code(422);
    status.details = serde_json::from_value::<StatusDetails>(json!({"causes": [cause]})).ok();
    Ok(Some(Recreation::new(request.call().refused(status), live.uid())))
}

fn is_service(request: &Request) -> bool {
    request.target.kind.resource.is("", "services")
}

fn with_content(request: &Request, content: &Value) -> Request {
    let mut request = request.clone();
    if let (Body::Object(manifest), Value::Object(content)) = (&mut request.body, content) {
        manifest.set_content(content);
    }
    request
}

/// Creates the child under another name, as a dry run.
fn preview(apply: &Request) -> Request {
    let mut manifest = apply.manifest().cloned().unwrap_or_default();
    manifest.metadata_mut().generate_name = Some(format!("{}-", apply.target.key.name()));
    Request {
        target: apply.target.sibling(""),
        ..apply.related(Verb::Create, manifest.into(), Purpose::Trial)
    }
}

/// A dry run would find the ports of the old Service taken, though its delete frees them.
fn without_held_addresses(request: &Request, content: &Value, old: &Value) -> Value {
    let mut content = content.clone();
    let Some(spec) = content.get_mut("spec").and_then(Value::as_object_mut).filter(|_| is_service(request))
    else {
        return content;
    };
    let old = &old["spec"];
    let node_ports = old["ports"].as_array().into_iter().flatten().map(|port| &port["nodePort"]);
    let held: Vec<_> = node_ports.chain([&old["healthCheckNodePort"]]).collect();
    let free = |holder: &mut Map<String, Value>| {
        holder.retain(|name, value| !(name.to_lowercase().ends_with("nodeport") && held.contains(&&*value)));
    };
    free(spec);
    let ports = spec.get_mut("ports").and_then(Value::as_array_mut);
    ports.into_iter().flatten().filter_map(Value::as_object_mut).for_each(free);
    content
}

/// The addresses that a Service asks for, if the old one does not hold them.
fn new_address(request: &Request, declared: &Value, old: &Value) -> Option<Value> {
    let spec = &declared["spec"];
    let is_new = |address: &&Value| {
        let is_held = old["spec"]["clusterIPs"].as_array().is_some_and(|held| held.contains(address));
        address.as_str().is_some_and(|text| !matches!(text, "" | "None")) && !is_held
    };
    let mut asked = spec["clusterIPs"].as_array().into_iter().flatten().chain([&spec["clusterIP"]]);
    asked.find(is_new).filter(|_| is_service(request)).cloned()
}

/// A dry run does not check that an address is free. So a throwaway Service takes it and gives it back. With no
/// address, this is that Service's delete.
fn reservation(apply: &Request, old: &Live, address: Option<Value>) -> Result<Request, Error> {
    let target = apply.target.sibling(&format!("kubeloop-{}", old.uid()));
    let (verb, body) = match address {
        None => (Verb::Delete, Body::None),
        Some(address) => {
            // If this process dies before the delete, the next attempt deletes it, or the old Service's end does.
            let owner = json!({"apiVersion": "v1", "kind": "Service", "name": old.target.key.name(), "uid": old.uid()});
            let metadata = ObjectMeta {
                owner_references: serde_json::from_value(json!([owner])).ok(),
                ..ObjectMeta::default()
            };
            let service =
                json!({"metadata": metadata, "spec": {"clusterIP": address, "ports": [{"port": 1}]}});
            (Verb::Create, Manifest::from_value(&target, &service)?.into())
        }
    };
    Ok(Request { purpose: Purpose::Trial, ..Request::new(target, verb, body, apply.manager.clone()) })
}
