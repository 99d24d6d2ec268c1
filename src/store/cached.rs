//! The handle to an entry that users hold.

use std::{any::Any, fmt, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::core::ObjectMeta;
use serde::de::DeserializeOwned;

use super::{
    budget::Readers,
    entry::{Decoded, Entry},
    identity::{Identified, Identity},
};
use crate::{Error, Key, Object, resource::Kind, wire::owner_references};

/// One version of an object in a cache. It never changes, and cloning it is cheap.
///
/// Its identity and labels cost nothing to read. The rest is packed until [`decode`](Self::decode).
pub struct Cached<K>(pub(super) Arc<Entry<K>>);

impl<K> Cached<K> {
    /// The namespace and name.
    pub fn key(&self) -> &Key {
        &self.0.identity.key
    }

    /// `metadata.uid`.
    pub fn uid(&self) -> &str {
        self.0.identity.uid()
    }

    /// `metadata.resourceVersion`.
    pub fn resource_version(&self) -> &str {
        self.0.identity.version()
    }

    /// The value of one label.
    pub fn label(&self, name: &str) -> Option<&str> {
        self.0.identity.labels().get(name)
    }

    /// All of `metadata`, without decoding the body. It works even if the body does not decode.
    pub fn metadata(&self) -> Result<ObjectMeta, Error> {
        self.0.visible_metadata()
    }

    /// The fields that `P` names, as it would read them from the object's JSON. The rest is skipped, which takes a
    /// fraction of the time of [`decode`](Self::decode), and works even if the rest does not decode.
    ///
    /// `P` mirrors the object from its top: `struct Placement { spec: Spec }`. It cannot have `apiVersion` or `kind`.
    pub fn decode_part<P: DeserializeOwned>(&self) -> Result<P, Error> {
        let bytes = self.0.unpack_visible()?;
        self.0.decoded_cache.decoder.decode_part(self.0.encoding, &bytes).map_err(|why| self.0.error(&why))
    }

    pub(crate) fn owner_references(&self) -> Vec<OwnerReference> {
        self.0.unpack().map(|stored| owner_references(self.0.encoding, &stored)).unwrap_or_default()
    }

    pub(super) fn controller_uid(&self) -> Option<String> {
        self.owner_references()
            .into_iter()
            .find(|owner| owner.controller == Some(true))
            .map(|owner| owner.uid)
    }

    pub(crate) fn identity(&self) -> &Identity {
        &self.0.identity
    }

    pub(crate) fn kind(&self) -> &Kind {
        &self.0.decoded_cache.kind
    }

    /// The decoded object, if having it takes neither work nor waiting.
    #[inline]
    pub(crate) fn already_decoded(&self) -> Option<Arc<K>> {
        let Decoded::Yes { object, last_read } = &mut *self.0.decoded.try_lock()? else { return None };
        *last_read = self.0.decoded_cache.now();
        Some(object.clone())
    }

    pub(crate) fn is_known_undecodable(&self) -> bool {
        matches!(*self.0.decoded.lock(), Decoded::Failed(_))
    }
}

impl<K: Object> Cached<K> {
    /// The whole object. Readers share one decoded copy for as long as it is in the cache's budget.
    ///
    /// It fails if the object does not fit `K`, with the path of the field at fault.
    pub fn decode(&self) -> Result<Arc<K>, Error> {
        self.decode_for(Readers::Several)
    }

    /// As [`decode`](Self::decode), where nobody else is likely to read this version next.
    pub(crate) fn decode_for_one_reader(&self) -> Result<Arc<K>, Error> {
        self.decode_for(Readers::One)
    }

    fn decode_for(&self, readers: Readers) -> Result<Arc<K>, Error> {
        let mut decoded = self.0.decoded.lock();
        let previous_read = match &mut *decoded {
            Decoded::Yes { object, last_read } => {
                *last_read = self.0.decoded_cache.now();
                return Ok(object.clone());
            }
            Decoded::Failed(error) => return Err(error.clone()),
            Decoded::No => None,
            Decoded::Evicted { last_read } => Some(*last_read),
        };
        // The lock is held meanwhile, so that a second reader waits instead of decoding too.
        let outcome = self.0.decode_anew();
        *decoded = Decoded::new(outcome.clone(), &self.0.decoded_cache);
        drop(decoded);
        self.0.account(&outcome, previous_read, readers);
        outcome
    }

    /// A copy for a caller that would otherwise clone the shared one. It takes no place in the budget.
    pub(crate) fn decode_unshared(&self) -> Result<K, Error> {
        let known = self.0.decoded.lock().outcome();
        known.unwrap_or_else(|| self.0.decode_anew()).map(Arc::unwrap_or_clone)
    }

    pub(crate) fn same_content(&self, other: &Self) -> bool {
        self.0.same_content(&other.0)
    }

    pub(crate) fn erased(&self) -> Arc<dyn Identified> {
        self.0.clone()
    }

    /// An entry whose type was erased, if that type is `K`.
    pub(crate) fn recover(entry: Arc<dyn Identified>) -> Option<Self> {
        (entry as Arc<dyn Any + Send + Sync>).downcast().ok().map(Self)
    }
}

impl<K> Clone for Cached<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// Shows identity only, since the body may be a Secret's.
impl<K> fmt::Debug for Cached<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (uid {}, version {})", self.key(), self.uid(), self.resource_version())
    }
}
