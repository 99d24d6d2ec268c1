//! One version of one object: its identity, its packed bytes and, for a while, its decoded form.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use kube::core::ObjectMeta;
use parking_lot::Mutex;
use serde_json::Value;

use super::{
    budget::{Evictable, Readers, Tick},
    decoded::DecodedCache,
    footprint,
    identity::{Identified, Identity},
    pack::Packed,
};
use crate::{
    Error, Object,
    wire::{Decoder, Encoding, Header, decode_metadata, to_value},
};

pub(super) struct Entry<K> {
    pub(super) identity: Identity,
    pub(super) encoding: Encoding,
    /// Repacking replaces it with other bytes that unpack to the same.
    pub(super) packed: Mutex<Packed>,
    /// The packed bytes have `managedFields` entries that only a controller asked for.
    pub(super) hides_managed_fields: bool,
    pub(super) decoded: Mutex<Decoded<K>>,
    /// A later version, or a delete, has taken this entry's place in the store.
    pub(super) retired: AtomicBool,
    pub(super) decoded_cache: Arc<DecodedCache>,
}

pub(super) enum Decoded<K> {
    No,
    Evicted { last_read: Tick },
    Yes { object: Arc<K>, last_read: Tick },
    Failed(Error),
}

impl<K> Decoded<K> {
    pub(super) fn new(result: Result<Arc<K>, Error>, cache: &DecodedCache) -> Self {
        result.map_or_else(Self::Failed, |object| Self::Yes { object, last_read: cache.tick() })
    }

    /// What the last decode gave, if that is still held.
    pub(super) fn outcome(&self) -> Option<Result<Arc<K>, Error>> {
        match self {
            Self::Yes { object, .. } => Some(Ok(object.clone())),
            Self::Failed(error) => Some(Err(error.clone())),
            Self::No | Self::Evicted { .. } => None,
        }
    }
}

impl<K> Entry<K> {
    pub(super) fn unpack(&self) -> Result<Vec<u8>, Error> {
        self.packed.lock().unpack().map_err(|why| self.error(&why.to_string()))
    }

    /// The bytes that users get to see.
    pub(super) fn unpack_visible(&self) -> Result<Vec<u8>, Error> {
        let stored = self.unpack()?;
        if !self.hides_managed_fields {
            return Ok(stored);
        }
        without_managed_fields(self.encoding, &stored).map_err(|why| self.error(&why))
    }

    pub(super) fn visible_metadata(&self) -> Result<ObjectMeta, Error> {
        decode_metadata(self.encoding, &self.unpack_visible()?).map_err(|why| self.error(&why))
    }

    pub(super) fn error(&self, why: &str) -> Error {
        self.decoded_cache.error(&self.identity.key, why)
    }

    pub(super) fn is_retired(&self) -> bool {
        self.retired.load(Ordering::Relaxed)
    }

    pub(super) fn retire(&self) {
        self.retired.store(true, Ordering::Relaxed);
        self.decoded_cache.retire(&self.identity.key);
    }
}

impl<K: Object> Entry<K> {
    pub(super) fn decode_anew(&self) -> Result<Arc<K>, Error> {
        let DecodedCache { decoder, spares, .. } = &*self.decoded_cache;
        let spare = if Decoder::reuses::<K>(self.encoding) { spares.take() } else { None };
        decoder.decode_over(spare, self.encoding, &self.unpack_visible()?).map_err(|why| self.error(&why))
    }

    /// Charges the budget for a decode, or reports its failure. It may run `K`'s code, so hold no lock.
    pub(super) fn account(
        self: &Arc<Self>,
        outcome: &Result<Arc<K>, Error>,
        previous_read: Option<Tick>,
        readers: Readers,
    ) {
        match outcome {
            Ok(object) => {
                let length = self.packed.lock().unpacked_length();
                let cost = footprint::estimate(&**object, length);
                self.decoded_cache.admit(Arc::<Self>::downgrade(self), cost, previous_read, readers);
            }
            Err(error) => self.decoded_cache.report(&self.identity.key, error, || !self.is_retired()),
        }
    }

    /// Whether both hold the same object, however differently the server encoded it.
    pub(super) fn same_content(&self, other: &Self) -> bool {
        let (Ok(ours), Ok(theirs)) = (self.unpack(), other.unpack()) else { return false };
        let same_as = |ours: Option<Value>, theirs| ours.is_some() && ours == theirs;
        ours == theirs
            || match (self.encoding, other.encoding) {
                (Encoding::Json, Encoding::Json) => same_as(without_type(&ours), without_type(&theirs)),
                // Only k8s-openapi's types come as protobuf, and they write all that they read.
                _ => same_as(self.to_json().ok(), other.to_json().ok()),
            }
    }
}

pub(super) fn without_managed_fields(encoding: Encoding, stored: &[u8]) -> Result<Vec<u8>, String> {
    let mut visible = Vec::with_capacity(stored.len());
    Header::scan_unversioned(encoding, stored).map_err(|why| why.to_string())?.strip(stored, &mut visible);
    Ok(visible)
}

/// The items of a built-in kind's list lack the `apiVersion` and `kind` that its watch events have.
fn without_type(json: &[u8]) -> Option<Value> {
    // The rest of a watch event may follow the object.
    let mut object: serde_json::Map<String, Value> =
        serde_json::Deserializer::from_slice(json).into_iter().next()?.ok()?;
    object.retain(|name, _| name != "apiVersion" && name != "kind");
    Some(object.into())
}

impl<K: Object> Identified for Entry<K> {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn stored(&self) -> Result<(Encoding, Vec<u8>), Error> {
        Ok((self.encoding, self.unpack()?))
    }

    fn to_json(&self) -> Result<Value, Error> {
        let known = self.decoded.lock().outcome();
        let object = known.unwrap_or_else(|| self.decode_anew())?;
        let json = catch_unwind(AssertUnwindSafe(|| to_value(&*object)));
        json.ok().flatten().ok_or_else(|| self.error("it does not serialize again"))
    }
}

impl<K: Object> Evictable for Entry<K> {
    fn last_read(&self) -> Tick {
        match *self.decoded.lock() {
            Decoded::Yes { last_read, .. } | Decoded::Evicted { last_read } => last_read,
            Decoded::No | Decoded::Failed(_) => 0,
        }
    }

    fn evict(&self, cost: usize) {
        let mut decoded = self.decoded.lock();
        let Decoded::Yes { object, last_read } = &*decoded else { return };
        let object = object.clone();
        *decoded = Decoded::Evicted { last_read: *last_read };
        drop(decoded);
        if Decoder::reuses::<K>(self.encoding) {
            self.decoded_cache.spares.give(object, cost);
        }
    }
}
