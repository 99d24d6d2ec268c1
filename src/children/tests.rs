//! The apply of a child, stepped through each state of owner and child with scripted answers.

use std::sync::Arc;

use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use kube::core::Status;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{ApplyChild, ControllerIdentity, Parent, Tie, marks::applied_annotation};
use crate::{
    Error, WriteOptions,
    resource::Kind,
    wire::Encoding,
    write::{
        Apply, Body, Deletion, Facts, Life, Machine, Manifest, Outcome, Owner, Purpose, Question, Request,
        Snapshot, Step, Target, Verb, digest::Digest,
    },
};

const ORPHANING: Deletion = Deletion { orphans: true, foreground: false };
const FOREGROUND: Deletion = Deletion { orphans: false, foreground: true };

fn parent() -> Parent {
    let target = Target { kind: Kind::new::<Deployment>(&()).into(), key: ("ns", "owner").into() };
    Parent { controller: Arc::new(ControllerIdentity::new("ours")), target, uid: "owner-1".into() }
}

fn target() -> Target {
    Target { kind: Kind::new::<ConfigMap>(&()).into(), key: ("ns", "child").into() }
}

fn declaration(value: &str) -> Vec<u8> {
    json!({"metadata": {"name": "child"}, "data": {"a": value}}).to_string().into()
}

/// The object that has the child's name. The declaration under test gives it the value `new`.
fn stored(state: &str) -> Option<Value> {
    let applied = applied_annotation("ours");
    let value = if matches!(state, "settled" | "drifted") { "new" } else { "old" };
    let marks = json!({"kubeloop.dev/owner": parent().mark(&target()), &applied: Digest::of(&declaration(value)).unwrap().to_string()});
    let reference = |name, uid| json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": name, "uid": uid, "controller": true, "blockOwnerDeletion": true}]);
    let (annotations, references) = match state {
        "absent" => return None,
        "settled" | "drifted" | "outdated" => (marks, reference("owner", "owner-1")),
        "unmarked" => (json!({}), reference("owner", "owner-1")),
        "orphan" => (marks, json!([])),
        "stale" => (marks, reference("owner", "owner-0")),
        "stranger's" => (json!({}), json!([])),
        "handed over" => (json!({"kubeloop.dev/adopt": "True"}), json!([])),
        _ => (json!({}), reference("another", "another-1")),
    };
    let mut fields = json!({"f:data": {"f:a": {}}, "f:metadata": {
        "f:annotations": {"f:kubeloop.dev/owner": {}, format!("f:{applied}"): {}},
        "f:ownerReferences": {r#"k:{"uid":"owner-1"}"#: {}},
    }});
    if state == "drifted" {
        fields.as_object_mut().unwrap().remove("f:data");
    }
    let manager =
        if matches!(state, "stranger's" | "handed over" | "another's") { "kubectl" } else { "ours" };
    let entries = json!([{"manager": manager, "operation": "Apply", "apiVersion": "v1", "fieldsV1": fields}]);
    let metadata = json!({
        "name": "child", "uid": "child-1", "resourceVersion": "7",
        "annotations": annotations, "ownerReferences": references, "managedFields": entries,
    });
    Some(json!({"metadata": metadata, "data": {"a": value}}))
}

fn refusal(answer: &str) -> Error {
    let (code, reason, cause) = match answer {
        "conflict" => (409, "Conflict", ""),
        "exists" => (409, "AlreadyExists", ""),
        "outage" => (500, "InternalError", ""),
        "absent" => (404, "NotFound", ""),
        "immutable" => (422, "Invalid", "Forbidden: field is immutable when `immutable` is set"),
        _ => (422, "Invalid", "Invalid value"),
    };
    let mut status = Status::failure(answer, reason).with_code(code);
    status.details = serde_json::from_value(json!({"causes": [{"field": "data", "message": cause}]})).ok();
    Error::refused(answer.into(), status)
}

fn describe(request: &Request) -> String {
    let references = request.manifest().and_then(|it| it.metadata.owner_references.as_ref());
    let what = match (&request.purpose, request.verb, references.map(|it| it[0].block_owner_deletion)) {
        (Purpose::Adopt(_), ..) => "adopt",
        (Purpose::Trial, ..) => "try",
        (_, Verb::Delete, _) => "delete",
        _ if request.options.dry_run => "dry run",
        (_, _, Some(Some(true))) => "apply",
        (_, _, Some(_)) => "apply unblocking",
        (_, _, None) => "apply as orphan",
    };
    request.version.as_ref().map_or(what.into(), |version| format!("{what} at {version}"))
}

/// The run takes its owner for alive, and the server says `life`. `answers` refuse the first requests.
fn play(life: Life, state: &str, options: WriteOptions, answers: &[&str]) -> String {
    let (json, mut answers, mut object) = (declaration("new"), answers.iter(), stored(state));
    let request = Request {
        options: options.clone(),
        ..Request::new(target(), Verb::Apply, Body::None, "ours".into())
    };
    let manifest = Manifest::new(&target(), kube::api::ObjectMeta::default(), &json).unwrap();
    let mut intent =
        ApplyChild::new(Tie::new(parent(), target(), options), Apply::new(request, 1), manifest, &json)
            .unwrap();
    let mut machine = Machine::new(target(), &mut intent, Facts::new(Owner::default(), Instant::now()));
    let snapshot = |object: &Value| {
        Snapshot::reply(target(), Encoding::Json, object.to_string().into(), crate::wire::Decoder::JSON)
    };
    let mut trace = Vec::new();
    loop {
        match machine.next() {
            Ok(Step::Fetch) => {
                machine.fetched(object.as_ref().map(snapshot).ok_or_else(|| refusal("absent")));
            }
            Ok(Step::Ask(Question::Owner)) => {
                trace.push("ask".into());
                machine.owner_fetched(Owner { life, ..Owner::default() });
            }
            Ok(Step::Ask(Question::IsOwnerAsGiven)) => machine.facts.is_owner_as_given = Some(true),
            Ok(Step::Send(request)) => {
                trace.push(describe(&request));
                let answer =
                    answers.next().filter(|answer| **answer != "ok").map(|answer| Err(refusal(answer)));
                match (&answer, &request.purpose) {
                    (None, Purpose::Adopt(_)) => object = stored("outdated"),
                    (None, Purpose::Recreate) => object = None,
                    _ => {}
                }
                let reply = if matches!(request.purpose, Purpose::Adopt(_)) { "outdated" } else { "settled" };
                machine.answered(&request, answer.unwrap_or_else(|| Ok(snapshot(&stored(reply).unwrap()))));
            }
            end => {
                trace.push(match end {
                    Ok(Step::Done(Outcome::Written(_))) => "written".into(),
                    Ok(Step::Done(Outcome::Untouched(_))) => "untouched".into(),
                    Ok(_) => unreachable!(),
                    Err(error) => format!("{:?}", error.kind()),
                });
                return trace.join(", ");
            }
        }
    }
}

#[test]
fn each_state_of_owner_and_child_has_one_outcome() {
    let deleting = |asked| Life::Deleting { now: asked, ever: asked };
    let lives =
        [Life::Alive, deleting(Deletion::default()), deleting(ORPHANING), deleting(FOREGROUND), Life::Gone];
    let (left, refused, adopted) = ("ask, untouched", "NotOwned", "ask, adopt at 7, apply at 7, written");
    let (dry_run, orphaned) = ("ask, dry run at 1, written", "ask, apply as orphan at 7, written");
    let created =
        ["apply", "apply unblocking", "apply as orphan"].map(|it| format!("ask, {it} at 1, written"));
    for (child, expected) in [
        ("absent", [&*created[0], &created[1], &created[2], dry_run, dry_run]),
        // The version on the write covers for an owner that is not as the run thinks.
        ("settled", ["untouched"; 5]),
        ("drifted", ["apply at 7, written"; 5]),
        ("outdated", ["apply at 7, written"; 5]),
        ("unmarked", ["apply at 7, written"; 5]),
        ("orphan", [adopted, orphaned, orphaned, orphaned, left]),
        ("stale", [adopted, left, left, left, left]),
        ("handed over", [adopted, left, left, left, left]),
        ("stranger's", [refused; 5]),
        ("another's", [refused; 5]),
    ] {
        assert_eq!(lives.map(|life| play(life, child, WriteOptions::new(), &[])), expected, "{child}");
    }
}

#[test]
fn options_and_answers_change_it_as_documented() {
    let (plain, recreate) = (WriteOptions::new, || WriteOptions::new().recreate_if_immutable());
    let (busy, frozen) = (["conflict"; 4], ["immutable", "ok", "exists"]);
    let tries = "apply at 7, apply at 7, apply at 7, apply at 7, ask";
    for (life, child, options, answers, expected) in [
        (Life::Alive, "stranger's", plain().adopt(), &[][..], "ask, adopt at 7, apply at 7, written"),
        (Life::Gone, "stranger's", plain().adopt(), &[], "ask, untouched"),
        (Life::Alive, "another's", plain().adopt(), &[], "NotOwned"),
        (Life::Alive, "orphan", plain().no_adoption(), &[], "ask, NotOwned"),
        (Life::Alive, "handed over", plain().no_adoption(), &[], "ask, NotOwned"),
        (Life::Alive, "orphan", plain().dry_run(), &[], "ask, dry run at 7, written"),
        (
            Life::Alive,
            "orphan",
            plain(),
            &["conflict"],
            "ask, adopt at 7, ask, adopt at 7, apply at 7, written",
        ),
        (Life::Alive, "outdated", plain(), &["conflict"], "apply at 7, apply at 7, written"),
        (Life::Alive, "outdated", plain(), &busy, &format!("{tries}, apply, ask, written")),
        (Life::Gone, "outdated", plain(), &busy, &format!("{tries}, apply at 7, written")),
        (Life::Alive, "outdated", recreate(), &["invalid"], "apply at 7, Refused"),
        (Life::Alive, "outdated", plain(), &frozen, "apply at 7, try, Refused"),
        (
            Life::Alive,
            "outdated",
            recreate(),
            &frozen,
            "apply at 7, try, try, ask, delete at 7, ask, apply at 1, written",
        ),
        (Life::Gone, "outdated", recreate(), &frozen, "apply at 7, try, try, ask, untouched"),
        (
            Life::Alive,
            "outdated",
            recreate(),
            &["immutable", "ok", "invalid"],
            "apply at 7, try, try, Refused",
        ),
        (Life::Alive, "outdated", recreate(), &["immutable", "outage"], "apply at 7, try, Refused"),
        (Life::Alive, "drifted", recreate(), &frozen, "apply at 7, try, Refused"),
        (Life::Alive, "unmarked", recreate(), &["immutable", "invalid"], "apply at 7, try, Refused"),
    ] {
        assert_eq!(play(life, child, options, answers), expected, "{life:?}, {child}, {answers:?}");
    }
}
