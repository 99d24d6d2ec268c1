//! Serves a rehearsal's requests, and notes the writes.

use std::{future::ready, sync::Arc};

use http::{Method, request::Parts};
use kube::Client;
use kubeloop::Key;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};

use super::{call::Call, writes};
use crate::fake::{self, Answer, AnyKind, InMemory, Kind};

pub(super) struct Refusal {
    pub(super) which: Box<dyn Fn(&Call) -> bool + Send>,
    pub(super) code: u16,
    pub(super) reason: String,
    pub(super) message: String,
}

#[derive(Default)]
pub(super) struct Stage {
    pub(super) server: InMemory,
    pub(super) writes: Mutex<Vec<Call>>,
    pub(super) refusals: Mutex<Vec<Refusal>>,
}

impl Stage {
    pub(super) fn client(self: Arc<Self>) -> Client {
        fake::client(move |head, body| ready(self.answer(&head, &body)))
    }

    pub(super) fn answer(&self, head: &Parts, body: &[u8]) -> Answer {
        let target = fake::locate::<AnyKind>(head.uri.path());
        let Some(((kind, mut key), subresource)) = target.filter(|_| head.method != Method::GET) else {
            return self.server.answer(head, body);
        };
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        if key.name().is_empty() {
            key = Key::namespaced(key.namespace().unwrap_or_default(), &self.name_for(&body));
        }
        let call = Call {
            verb: verb(head),
            resource: subresource
                .map_or_else(|| kind.plural().into(), |name| format!("{}/{name}", kind.plural())),
            target: key.to_string(),
            dry_run: crate::Request::new(head).is_dry_run(&body),
            body,
        };
        if !only_names_holder(&call) {
            self.writes.lock().push(call.clone());
            if let Some(refusal) = self.refusals.lock().iter().find(|refusal| (refusal.which)(&call)) {
                return fake::failure(refusal.code, &refusal.reason, &refusal.message);
            }
        }
        self.server.change(|server| writes::carry_out(server, &(kind, key), subresource, &call))
    }

    fn name_for(&self, created: &Value) -> String {
        let metadata = &created["metadata"];
        if let Some(name) = metadata["name"].as_str() {
            return name.into();
        }
        let prefix = metadata["generateName"].as_str().unwrap_or_default();
        format!("{prefix}{}", self.server.read(|server| server.version))
    }

    /// Says in `managedFields` that `manager` tied each child to its owner, without which none would be pruned.
    pub(super) fn credit_children_to(&self, manager: &str) {
        self.server.change(|server| {
            for (address, stored) in server.objects.clone() {
                let mut object = stored.value.clone();
                let links = links_to_owners(&object["metadata"]);
                if links.is_null() || !object["metadata"]["managedFields"].is_null() {
                    continue;
                }
                object["metadata"]["managedFields"] = json!([{
                    "manager": manager,
                    "operation": "Update",
                    "apiVersion": object["apiVersion"],
                    "fieldsType": "FieldsV1",
                    "fieldsV1": {"f:metadata": links},
                }]);
                server.insert(address, object);
            }
        });
    }
}

/// A real object gets that label with its finalizer. One that a test gives lacks it, which is no news to the test.
fn only_names_holder(call: &Call) -> bool {
    let metadata = &call.body["metadata"];
    let is_holders = |labels: &Map<String, Value>| {
        !labels.is_empty() && labels.keys().all(|name| name.starts_with("kubeloop.dev/holder-"))
    };
    call.verb == "patch"
        && metadata["finalizers"].is_null()
        && metadata["labels"].as_object().is_some_and(is_holders)
}

fn verb(head: &Parts) -> &'static str {
    match head.method {
        Method::POST => "create",
        Method::PUT => "replace",
        Method::DELETE => "delete",
        _ if crate::Request::new(head).is_apply() => "apply",
        _ => "patch",
    }
}

/// The fields of this metadata that name an owner, as `managedFields` lists them.
fn links_to_owners(metadata: &Value) -> Value {
    let mut fields = Value::Null;
    for owner in metadata["ownerReferences"].as_array().into_iter().flatten() {
        fields["f:ownerReferences"][format!("k:{}", json!({"uid": owner["uid"]}))] = json!({});
    }
    if !metadata["labels"]["kubeloop.dev/owner-uid"].is_null() {
        fields["f:labels"]["f:kubeloop.dev/owner-uid"] = json!({});
    }
    fields
}
