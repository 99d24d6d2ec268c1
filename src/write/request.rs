//! One request that changes an object.

use std::{borrow::Cow, fmt, sync::Arc, time::Duration};

use http::{HeaderValue, header};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    applier::Applier, copied_labels::remove_copied_labels_from_patch, manifest::Manifest,
    options::WriteOptions, target::Target,
};
use crate::{
    Error,
    api::HttpRequest,
    wire::{Call, Decoder, PROTOBUF_OR_JSON},
};

const VERSION_PATH: &str = "/metadata/resourceVersion";

/// The API server's limit.
const LONGEST_MANAGER: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verb {
    Create,
    Replace,
    Delete,
    Evict,
    Apply,
    MergePatch,
    StrategicPatch,
    JsonPatch,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Subresource {
    Status,
    Scale,
}

#[derive(Clone, Debug)]
pub(crate) enum Body {
    None,
    Object(Box<Manifest>),
    /// An object for a merge, or the steps of a JSON Patch.
    Patch(Value),
}

impl From<Manifest> for Body {
    fn from(manifest: Manifest) -> Self {
        Self::Object(Box::new(manifest))
    }
}

/// Why a request is sent.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Purpose {
    /// It is what the reconciler called for.
    Call,
    /// The same for an apply, with the reason that it could not be skipped.
    Apply(Cow<'static, str>),
    /// It ties an object to its new owner. The text says what the object was.
    Adopt(&'static str),
    /// It deletes a child, which is then made again.
    Recreate,
    Prune,
    /// It changes only kubeloop's own marks, finalizers or `managedFields`.
    Bookkeeping,
    /// It asks the server what it would do, and leaves nothing behind.
    Trial,
}

/// An apply that could not be skipped, for the status page.
pub(crate) struct SentApply {
    pub(crate) target: Target,
    pub(crate) is_status: bool,
    pub(crate) why: Cow<'static, str>,
}

impl fmt::Display for SentApply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let part = if self.is_status { "the status of " } else { "" };
        write!(f, "{part}{}: {}", self.target, self.why)
    }
}

#[derive(Clone)]
pub(crate) struct Request {
    pub(crate) target: Target,
    pub(crate) verb: Verb,
    pub(crate) subresource: Option<Subresource>,
    pub(crate) body: Body,
    pub(crate) purpose: Purpose,
    pub(crate) manager: Arc<str>,
    pub(crate) options: WriteOptions,
    /// It must not land on an object with any other UID.
    pub(crate) uid: Option<String>,
    /// A condition of kubeloop's own, so a conflict is kubeloop's to handle.
    pub(crate) version: Option<String>,
    /// Reads the reply. If it can read protobuf, the server is asked for that, which costs both sides less.
    pub(crate) decoder: Decoder,
    /// Names it in the traces of the client's layers, where kube's word for the verb would say too little.
    pub(crate) operation: Option<&'static str>,
}

impl Request {
    pub(crate) fn new(target: Target, verb: Verb, body: Body, manager: Arc<str>) -> Self {
        Self {
            target,
            verb,
            subresource: None,
            body,
            purpose: Purpose::Call,
            manager,
            options: WriteOptions::new(),
            uid: None,
            version: None,
            decoder: Decoder::JSON,
            operation: None,
        }
    }

    /// The verb and body of a user's patch.
    pub(crate) fn of_patch<P: Serialize>(target: &Target, patch: &Patch<P>) -> Result<(Verb, Body), Error> {
        // The `Json` variant exists only under a feature of kube's, so kube serializes it.
        let request = kube::core::Request::new("").patch("any", &PatchParams::default(), patch);
        let mut body: Value = request
            .ok()
            .and_then(|request| serde_json::from_slice(request.body()).ok())
            .ok_or_else(|| Error::usage("the patch does not serialize as JSON"))?;
        remove_copied_labels_from_patch(&mut body);
        let verb = match patch {
            Patch::Apply(_) => Verb::Apply,
            Patch::Merge(_) => Verb::MergePatch,
            Patch::Strategic(_) => Verb::StrategicPatch,
            _ => return Ok((Verb::JsonPatch, Body::Patch(body))),
        };
        if !body.is_object() || !(body["metadata"].is_object() || body["metadata"].is_null()) {
            return Err(Error::usage(format!(
                "a write to {target} must be a JSON object, as must its metadata"
            )));
        }
        let body =
            if verb == Verb::Apply { Manifest::from_value(target, &body)?.into() } else { Body::Patch(body) };
        Ok((verb, body))
    }

    /// Another request to the same object, by the same manager and with the same options.
    pub(crate) fn related(&self, verb: Verb, body: Body, purpose: Purpose) -> Self {
        let mut options = self.options.clone();
        options.dry_run |= purpose == Purpose::Trial;
        Self { purpose, options, ..Self::new(self.target.clone(), verb, body, self.manager.clone()) }
    }

    pub(crate) fn manifest(&self) -> Option<&Manifest> {
        if let Body::Object(manifest) = &self.body { Some(manifest) } else { None }
    }

    pub(crate) fn is_status(&self) -> bool {
        self.subresource == Some(Subresource::Status)
    }

    pub(crate) fn applier(&self) -> Applier {
        Applier { manager: self.manager.clone(), status: self.is_status() }
    }

    /// The version that the caller made this write conditional on.
    pub(crate) fn callers_version(&self) -> Option<&str> {
        let version = match &self.body {
            Body::None => return None,
            Body::Object(manifest) => return manifest.version.as_deref(),
            Body::Patch(Value::Array(steps)) => {
                &steps.iter().rfind(|step| step["path"] == VERSION_PATH && step["op"] != "test")?["value"]
            }
            Body::Patch(merge) => &merge["metadata"]["resourceVersion"],
        };
        version.as_str().filter(|version| !version.is_empty())
    }

    /// The version that the server must find, whoever asked for that.
    pub(crate) fn required_version(&self) -> Option<&str> {
        self.version.as_deref().or_else(|| self.callers_version())
    }

    pub(crate) fn call(&self) -> Call<'_> {
        self.target.call(match (self.verb, self.subresource) {
            (Verb::Create, _) => "create",
            (Verb::Replace, _) => "update",
            (Verb::Delete, _) => "delete",
            (Verb::Evict, _) => "evict",
            (_, None) => "patch",
            (_, Some(Subresource::Status)) => "patch the status of",
            (_, Some(Subresource::Scale)) => "scale",
        })
    }

    pub(crate) fn to_http(&self) -> HttpRequest {
        if self.manager.is_empty() || self.manager.len() > LONGEST_MANAGER {
            let rule = format!("the name of a field manager must be 1 to {LONGEST_MANAGER} bytes");
            return Err(kube::core::request::Error::Validation(rule));
        }
        let requests = || self.target.kind.requests(self.target.key.namespace());
        let name = self.target.key.name();
        let post =
            || PostParams { field_manager: Some((*self.manager).into()), dry_run: self.options.dry_run };
        let mut request = match self.verb {
            Verb::Create => requests().create(&post(), self.conditional_body())?,
            Verb::Replace => requests().replace(name, &post(), self.conditional_body())?,
            Verb::Delete => requests().delete(name, &self.delete_options())?,
            Verb::Evict => {
                let mut eviction =
                    json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
                eviction["deleteOptions"] = json!(self.delete_options());
                requests().create_subresource("eviction", name, &post(), eviction.to_string().into())?
            }
            Verb::Apply => self.patch("application/apply-patch+yaml")?,
            Verb::MergePatch => self.patch("application/merge-patch+json")?,
            Verb::StrategicPatch => self.patch("application/strategic-merge-patch+json")?,
            Verb::JsonPatch => self.patch("application/json-patch+json")?,
        };
        if self.decoder.reads_protobuf() {
            request.headers_mut().insert(header::ACCEPT, HeaderValue::from_static(PROTOBUF_OR_JSON));
        }
        if let Some(operation) = self.operation {
            request.extensions_mut().insert(operation);
        }
        Ok(request)
    }

    /// kube's builder would serialise the body itself.
    fn patch(&self, content_type: &'static str) -> HttpRequest {
        let is_apply = self.verb == Verb::Apply;
        let mut url = self.target.kind.path_of(&self.target.key);
        url.push_str(match self.subresource {
            Some(Subresource::Status) => "/status?",
            Some(Subresource::Scale) => "/scale?",
            None => "?",
        });
        if self.options.dry_run {
            url.push_str("dryRun=All&");
        }
        if is_apply && !self.options.no_force {
            url.push_str("force=true&");
        }
        url.push_str("fieldManager=");
        url.extend(form_urlencoded::byte_serialize(self.manager.as_bytes()));
        // An apply with an unknown field is refused in any case. Asked to validate, the server parses it twice.
        // What a schema lacks of kubeloop's own fields is meant to be dropped.
        if is_apply || self.purpose != Purpose::Call {
            url.push_str("&fieldValidation=Ignore");
        }
        http::Request::patch(url)
            .header(header::CONTENT_TYPE, HeaderValue::from_static(content_type))
            .body(self.conditional_body())
            .map_err(kube::core::request::Error::BuildRequest)
    }

    fn delete_options(&self) -> DeleteParams {
        let seconds =
            |period: Duration| period.as_nanos().div_ceil(1_000_000_000).try_into().unwrap_or(u32::MAX);
        DeleteParams {
            dry_run: self.options.dry_run,
            grace_period_seconds: self.options.grace_period.map(seconds),
            propagation_policy: self.options.propagation.clone(),
            preconditions: Some(Preconditions {
                uid: self.uid.clone(),
                resource_version: self.version.clone(),
            }),
        }
    }

    fn conditional_body(&self) -> Vec<u8> {
        let version = self.required_version();
        // A version implies the UID, except that an apply creates an absent object whatever its version.
        let may_create = self.verb == Verb::Apply && self.subresource.is_none();
        let uid = self.uid.as_deref().filter(|_| version.is_none() || may_create);
        let mut patch = match &self.body {
            Body::None => return Vec::new(),
            Body::Object(manifest) => {
                return manifest.to_json(&self.target, uid.or(manifest.uid.as_deref()), version);
            }
            Body::Patch(patch) => patch.clone(),
        };
        match (&mut patch, version, uid) {
            (Value::Array(steps), Some(version), _) => {
                steps.push(json!({"op": "add", "path": VERSION_PATH, "value": version}));
            }
            (Value::Array(steps), None, Some(uid)) => {
                steps.insert(0, json!({"op": "test", "path": "/metadata/uid", "value": uid}));
            }
            (merge @ Value::Object(_), Some(version), _) => {
                merge["metadata"]["resourceVersion"] = version.into();
            }
            (merge @ Value::Object(_), None, Some(uid)) => merge["metadata"]["uid"] = uid.into(),
            _ => {}
        }
        patch.to_string().into()
    }
}
