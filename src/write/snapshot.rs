//! One version of an object, from a cache or from the server, decoded only as far as somebody asks.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    ops::Deref,
    sync::{Arc, OnceLock},
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ManagedFieldsEntry, OwnerReference};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::Value;

use super::{applier::Applier, target::Target};
use crate::{
    Cached, Error, ErrorKind, Object,
    store::Identified,
    wire::{Decoder, Encoding, Header, decode_metadata},
};

/// Cloning is cheap.
#[derive(Clone)]
pub(crate) struct Snapshot {
    pub(crate) target: Target,
    decoder: Decoder,
    origin: Origin,
}

#[derive(Clone)]
enum Origin {
    /// It has only the `managedFields` entries that the cache keeps. Unless it `is_whole`, the cache has left
    /// out more, or holds another type.
    Cache {
        entry: Arc<dyn Identified>,
        is_whole: bool,
        unpacked: Unpacked,
    },
    Server(Arc<Reply>),
}

/// A clone starts empty, as clones are kept for a whole run.
#[derive(Default)]
struct Unpacked(OnceLock<(Encoding, Vec<u8>)>);

impl Clone for Unpacked {
    fn clone(&self) -> Self {
        Self::default()
    }
}

struct Reply {
    encoding: Encoding,
    bytes: Vec<u8>,
    uid: String,
    version: String,
}

impl Snapshot {
    pub(crate) fn cached(
        target: Target,
        entry: Arc<dyn Identified>,
        decoder: Decoder,
        is_whole: bool,
    ) -> Self {
        Self { target, decoder, origin: Origin::Cache { entry, is_whole, unpacked: Unpacked::default() } }
    }

    /// A reply that is no stored object, such as a `Status`, has an empty UID and version.
    pub(crate) fn reply(target: Target, encoding: Encoding, bytes: Vec<u8>, decoder: Decoder) -> Self {
        let header = Header::scan_unversioned(encoding, &bytes).unwrap_or_default();
        let target = if target.key.name().is_empty() { target.sibling(&header.name) } else { target };
        let uid = header.uid.into_owned();
        let version = header.version.into_owned();
        Self { target, decoder, origin: Origin::Server(Arc::new(Reply { encoding, bytes, uid, version })) }
    }

    pub(crate) fn from_json(target: Target, json: Vec<u8>) -> Self {
        Self::reply(target, Encoding::Json, json, Decoder::JSON)
    }

    pub(crate) fn uid(&self) -> &str {
        match &self.origin {
            Origin::Cache { entry, .. } => entry.identity().uid(),
            Origin::Server(reply) => &reply.uid,
        }
    }

    pub(crate) fn version(&self) -> &str {
        match &self.origin {
            Origin::Cache { entry, .. } => entry.identity().version(),
            Origin::Server(reply) => &reply.version,
        }
    }

    pub(crate) fn cache_entry(&self) -> Option<&Arc<dyn Identified>> {
        if let Origin::Cache { entry, .. } = &self.origin { Some(entry) } else { None }
    }

    pub(crate) fn is_from_server(&self) -> bool {
        self.cache_entry().is_none()
    }

    /// Whether it can stand for the object, to a proof and to the reconciler.
    pub(crate) fn is_whole(&self) -> bool {
        !matches!(self.origin, Origin::Cache { is_whole: false, .. })
    }

    pub(crate) fn decode<T: Object>(&self) -> Result<T, Error> {
        if let Some(cached) = self.cache_entry().and_then(|entry| Cached::<T>::recover(entry.clone())) {
            return cached.decode_unshared();
        }
        self.decode_from(self.bytes()?)
    }

    /// They are most of the cost of a small object.
    pub(crate) fn decode_without_managed_fields<T: Object>(&self) -> Result<T, Error> {
        self.decode_from(self.stripped()?)
    }

    fn decode_from<T: Object>(&self, (encoding, bytes): (Encoding, Cow<'_, [u8]>)) -> Result<T, Error> {
        let decoded = self.decoder.decode_over(None, encoding, &bytes);
        decoded.map(Arc::unwrap_or_clone).map_err(|why| self.undecodable(&why))
    }

    /// For a reply whose type is not the target's, as with the `scale` subresource.
    pub(crate) fn decode_as<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let (encoding, bytes) = self.bytes()?;
        self.decoder.decode(encoding, &bytes).map_err(|why| self.undecodable(&why))
    }

    /// The members that `P` names. It may lack `apiVersion` and `kind`.
    pub(crate) fn part<P: DeserializeOwned>(&self) -> Result<P, Error> {
        let (encoding, bytes) = self.bytes()?;
        self.decoder.decode_part(encoding, &bytes).map_err(|why| self.undecodable(&why))
    }

    pub(crate) fn metadata(&self) -> Result<Metadata, Error> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Metadata,
        }
        self.part::<Object>().map(|object| object.metadata)
    }

    pub(crate) fn managed_fields(&self) -> Result<Vec<ManagedFieldsEntry>, Error> {
        let (encoding, bytes) = self.bytes()?;
        let metadata = decode_metadata(encoding, &bytes).map_err(|why| self.undecodable(&why))?;
        Ok(metadata.managed_fields.unwrap_or_default())
    }

    /// The object as JSON, without its `managedFields`.
    pub(crate) fn to_value(&self) -> Result<Value, Error> {
        let (encoding, bytes) = self.stripped()?;
        self.decoder.decode_part(encoding, &bytes).map_err(|why| self.undecodable(&why))
    }

    /// Whether this text may be somewhere in the object. It takes no parsing.
    pub(crate) fn mentions(&self, text: &str) -> bool {
        self.bytes().is_ok_and(|(_, bytes)| memchr::memmem::find(&bytes, text.as_bytes()).is_some())
    }

    fn stripped(&self) -> Result<(Encoding, Cow<'_, [u8]>), Error> {
        let (encoding, bytes) = self.bytes()?;
        let header =
            Header::scan_unversioned(encoding, &bytes).map_err(|why| self.undecodable(&why.to_string()))?;
        let mut stripped = Vec::with_capacity(bytes.len());
        header.strip(&bytes, &mut stripped);
        Ok((encoding, stripped.into()))
    }

    pub(crate) fn bytes(&self) -> Result<(Encoding, Cow<'_, [u8]>), Error> {
        match &self.origin {
            Origin::Cache { entry, unpacked: Unpacked(unpacked), .. } => {
                let (encoding, bytes) = match unpacked.get() {
                    Some(known) => known,
                    None => entry.stored().map(|stored| unpacked.get_or_init(|| stored))?,
                };
                Ok((*encoding, Cow::Borrowed(bytes)))
            }
            Origin::Server(reply) => Ok((reply.encoding, Cow::Borrowed(&reply.bytes))),
        }
    }

    fn undecodable(&self, why: &str) -> Error {
        Error::new(
            ErrorKind::Decode,
            format!("the server's reply for {} does not decode: {why}", self.target),
        )
    }
}

/// The metadata that decisions rest on. It leaves out the fields of each manager, which are most of it.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) annotations: BTreeMap<String, String>,
    pub(crate) owner_references: Vec<OwnerReference>,
    pub(crate) finalizers: Vec<String>,
    pub(crate) generation: Option<i64>,
    deletion_timestamp: Option<IgnoredAny>,
    #[serde(rename = "managedFields")]
    pub(crate) writers: Vec<Writer>,
}

/// Whose a `managedFields` entry is.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Writer {
    pub(crate) manager: String,
    pub(crate) operation: String,
    pub(crate) subresource: String,
}

impl Metadata {
    pub(crate) fn annotation(&self, name: &str) -> Option<&str> {
        self.annotations.get(name).map(String::as_str)
    }

    pub(crate) fn is_deleting(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    pub(super) fn has_entry_of(&self, applier: &Applier) -> bool {
        self.writers.iter().any(|writer| {
            writer.manager == *applier.manager
                && writer.operation == "Apply"
                && writer.subresource == applier.subresource()
        })
    }
}

/// A snapshot that a write is deciding on. It decodes its metadata once.
pub(crate) struct Live {
    snapshot: Snapshot,
    metadata: OnceLock<Result<Metadata, Error>>,
}

impl Live {
    pub(crate) fn new(snapshot: Snapshot) -> Arc<Self> {
        Arc::new(Self { snapshot, metadata: OnceLock::new() })
    }

    pub(crate) fn metadata(&self) -> Result<&Metadata, Error> {
        self.metadata.get_or_init(|| self.snapshot.metadata()).as_ref().map_err(Clone::clone)
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        self.snapshot.clone()
    }
}

impl Deref for Live {
    type Target = Snapshot;

    fn deref(&self) -> &Snapshot {
        &self.snapshot
    }
}
