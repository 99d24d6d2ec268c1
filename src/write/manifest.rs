//! A whole object on its way to the server. It is serialised once, and only its metadata stays open to change.

use std::sync::Arc;

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use kube::api::ObjectMeta;
use serde::Serialize;
use serde_json::{Map, Value};

use super::{copied_labels::remove_copied_labels, digest::hash_value, hash::quick_hash, target::Target};
use crate::{
    Error,
    children::marks::{HOLDER_PREFIX, is_holder_label},
    resource::Kind,
    wire::parts,
};

/// Enough for most objects, so that the buffer is allocated once.
const USUAL_SIZE: usize = 1024;

/// The body of a write, with no holder label that was copied into it.
pub(crate) fn serialize(value: &impl Serialize) -> Result<Vec<u8>, Error> {
    let mut json = Vec::with_capacity(USUAL_SIZE);
    serde_json::to_writer(&mut json, value)
        .map_err(|_| Error::usage("the object does not serialize as JSON"))?;
    if memchr::memmem::find(&json, HOLDER_PREFIX.as_bytes()).is_some()
        && let Ok(mut body) = serde_json::from_slice(&json)
    {
        remove_copied_labels(&mut body);
        json = body.to_string().into();
    }
    Ok(json)
}

/// Cloning is cheap.
#[derive(Clone, Debug, Default)]
pub(crate) struct Manifest {
    /// It has no name, namespace, UID or version: the request adds those.
    pub(crate) metadata: Arc<ObjectMeta>,
    /// What the caller wants the server to find.
    pub(super) uid: Option<String>,
    pub(super) version: Option<String>,
    /// The members other than `apiVersion`, `kind` and `metadata`, each after a comma.
    content: Bytes,
}

impl Manifest {
    /// `json` is the object. Its own `metadata` member is ignored.
    pub(crate) fn new(target: &Target, mut metadata: ObjectMeta, json: &[u8]) -> Result<Self, Error> {
        let members = parts::members(json)
            .map_err(|_| Error::usage(format!("a write to {target} must be a JSON object")))?;
        let mut content = Vec::with_capacity(json.len());
        for (name, value) in members.iter().filter(|(name, _)| is_content(name)) {
            push_member(&mut content, name, value);
        }
        metadata.name = None;
        metadata.namespace = None;
        // The server refuses an apply that has them.
        metadata.managed_fields = None;
        if let Some(labels) = &mut metadata.labels {
            labels.retain(|name, _| !is_holder_label(name));
        }
        let uid = metadata.uid.take();
        let version = metadata.resource_version.take().filter(|version| !version.is_empty());
        let mut manifest = Self { metadata: Arc::new(metadata), uid, version, content: content.into() };
        if target.kind.is_secret() && members.iter().any(|(name, _)| name == "stringData") {
            manifest.fold_string_data()?;
        }
        Ok(manifest)
    }

    pub(crate) fn from_value(target: &Target, object: &Value) -> Result<Self, Error> {
        let metadata = serde_json::from_value::<Option<ObjectMeta>>(object["metadata"].clone())
            .map_err(|_| Error::usage(format!("the metadata of a write to {target} is not valid")))?;
        Self::new(target, metadata.unwrap_or_default(), &serialize(object)?)
    }

    /// All but `apiVersion`, `kind` and `metadata`.
    pub(crate) fn content(&self) -> Result<Map<String, Value>, Error> {
        serde_json::from_slice(&self.content_json())
            .map_err(|_| Error::usage("the object is nested too deeply"))
    }

    pub(crate) fn content_json(&self) -> Vec<u8> {
        [b"{", self.content.get(1..).unwrap_or_default(), b"}"].concat()
    }

    /// For a run's memory. The order of members does not count.
    pub(crate) fn hash(&self) -> u64 {
        let mut metadata = Vec::new();
        push_json(&mut metadata, &*self.metadata);
        let content = self.content_json();
        let members = hash_value(&mut serde_json::Deserializer::from_slice(&content));
        quick_hash((members.ok_or(&content), metadata))
    }

    pub(crate) fn set_content(&mut self, content: &Map<String, Value>) {
        let mut members = Vec::new();
        for (name, value) in content.iter().filter(|(name, _)| is_content(name)) {
            push_name(&mut members, name);
            push_json(&mut members, value);
        }
        self.content = members.into();
    }

    /// Whether a member of this name may be somewhere in the content. It takes no parsing.
    pub(crate) fn mentions(&self, name: &str) -> bool {
        memchr::memmem::find(&self.content, name.as_bytes()).is_some()
    }

    pub(crate) fn metadata_mut(&mut self) -> &mut ObjectMeta {
        Arc::make_mut(&mut self.metadata)
    }

    pub(crate) fn annotate(&mut self, name: &str, value: impl Into<String>) {
        self.metadata_mut().annotations.get_or_insert_default().insert(name.into(), value.into());
    }

    /// The object, saying what and where it is, with these conditions on it.
    pub(crate) fn to_json(&self, target: &Target, uid: Option<&str>, version: Option<&str>) -> Vec<u8> {
        let mut json = Vec::with_capacity(self.content.len() + USUAL_SIZE);
        let Kind { api_version, name: kind, .. } = &*target.kind;
        json.extend_from_slice(br#"{"apiVersion":"#);
        push_json(&mut json, api_version);
        json.extend_from_slice(br#","kind":"#);
        push_json(&mut json, kind);
        json.extend_from_slice(br#","metadata":"#);
        let name = Some(target.key.name()).filter(|name| !name.is_empty());
        let namespace = target.key.namespace();
        push_json(
            &mut json,
            &Identified { name, namespace, uid, resource_version: version, rest: &self.metadata },
        );
        json.extend_from_slice(&self.content);
        json.push(b'}');
        json
    }

    /// The fields that an apply of this comes to own, with their values.
    pub(super) fn fields(&self) -> Result<Value, Error> {
        let owned = ObjectMeta {
            creation_timestamp: None,
            generation: None,
            self_link: None,
            ..ObjectMeta::clone(&self.metadata)
        };
        let mut fields = self.content()?;
        if owned != ObjectMeta::default() {
            fields.insert("metadata".into(), serde_json::json!(owned));
        }
        Ok(fields.into())
    }

    /// A child's [`fields`](Self::fields) as JSON, in the order of their names and with no status.
    pub(super) fn fields_of_child(&self) -> Option<Vec<u8>> {
        let (content, metadata) = (self.content_json(), serialize(&*self.metadata).ok()?);
        let mut members = parts::members(&content).ok()?;
        members.retain(|(name, _)| name != "status");
        members.push(("metadata".into(), &metadata));
        members.sort_unstable();
        let mut json = Vec::with_capacity(content.len() + metadata.len() + 16);
        for (name, value) in &members {
            push_member(&mut json, name, value);
        }
        json[0] = b'{';
        json.push(b'}');
        Some(json)
    }

    /// The server stores `stringData` in `data`, but records its writer as the owner of `stringData`. A key that was
    /// later left out would then stay for good.
    fn fold_string_data(&mut self) -> Result<(), Error> {
        let mut content = self.content()?;
        let strings = content.remove("stringData").unwrap_or_default();
        for (key, text) in strings.as_object().into_iter().flatten() {
            let not_text = || Error::usage(format!("stringData.{key} of a Secret must be a string"));
            let encoded = STANDARD.encode(text.as_str().ok_or_else(not_text)?);
            let data = content.entry("data").or_insert(Value::Null);
            if !data.is_object() {
                *data = Map::new().into();
            }
            data[key] = encoded.into();
        }
        self.set_content(&content);
        Ok(())
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Identified<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    uid: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    resource_version: Option<&'a str>,
    #[serde(flatten)]
    rest: &'a ObjectMeta,
}

pub(crate) fn is_content(member: &str) -> bool {
    !matches!(member, "apiVersion" | "kind" | "metadata")
}

fn push_member(out: &mut Vec<u8>, name: &str, value: &[u8]) {
    push_name(out, name);
    out.extend_from_slice(value);
}

/// With a comma before it, and a colon after.
fn push_name(out: &mut Vec<u8>, name: &str) {
    out.push(b',');
    push_json(out, name);
    out.push(b':');
}

/// For strings, metadata and JSON values, none of which can fail to serialise.
fn push_json(out: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    _ = serde_json::to_writer(out, value);
}
