//! Bytes to typed objects, with errors that give a field's path and never its value.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use kube::core::{ObjectMeta, Status};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    Malformed, error_path,
    json::Members,
    protobuf::{Message, fields::Fields, in_place},
};
use crate::resource::Kind;

/// What starts a protobuf response, ahead of the `runtime.Unknown` that wraps its object.
pub(super) const PROTOBUF_MAGIC: &[u8] = b"k8s\0";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Encoding {
    Json,
    Protobuf,
}

/// Decodes the objects of one kind.
#[derive(Clone, Copy)]
pub(crate) struct Decoder {
    message: Option<Message>,
}

impl Decoder {
    pub(crate) const JSON: Self = Self { message: None };

    pub(crate) fn new<K: DeserializeOwned>(kind: &Kind) -> Self {
        let message = if kind.metadata_only {
            Some(Message::partial_object_metadata())
        } else {
            Message::for_type::<K>(&kind.api_version, &kind.name)
        };
        Self { message }
    }

    pub(crate) fn reads_protobuf(self) -> bool {
        self.message.is_some()
    }

    pub(crate) fn decode<K: DeserializeOwned>(self, encoding: Encoding, bytes: &[u8]) -> Result<K, String> {
        self.deserialize(encoding, bytes, |message| {
            K::deserialize(message.deserializer(bytes)).map_err(|error| error.to_string())
        })
    }

    /// Whether [`decode_over`](Self::decode_over) has any use for an old object.
    pub(crate) fn reuses<K: 'static>(encoding: Encoding) -> bool {
        encoding == Encoding::Protobuf && in_place::has_decoder::<K>()
    }

    /// As [`decode`](Self::decode), but with a generated decoder if `K` has one. That writes over `spare`, if
    /// nobody else holds it.
    pub(crate) fn decode_over<K: DeserializeOwned + 'static>(
        self,
        spare: Option<Arc<K>>,
        encoding: Encoding,
        bytes: &[u8],
    ) -> Result<Arc<K>, String> {
        if !in_place::has_decoder::<K>() {
            return self.decode(encoding, bytes).map(Arc::new);
        }
        if encoding == Encoding::Protobuf
            && let Some(mut object) = spare.or_else(|| in_place::blank().map(Arc::new))
            && Arc::get_mut(&mut object).is_some_and(|object| in_place::fill(object, bytes))
        {
            return Ok(object);
        }
        // An unusual message goes by way of JSON, so that a program has no third decoder for this type.
        self.deserialize(encoding, bytes, |_| decode_json(&self.to_json(bytes)?)).map(Arc::new)
    }

    fn to_json(self, message: &[u8]) -> Result<Vec<u8>, String> {
        self.decode_part::<Value>(Encoding::Protobuf, message).map(|json| json.to_string().into())
    }

    /// Decodes the members that `P` names, and skips the others.
    pub(crate) fn decode_part<P: DeserializeOwned>(
        self,
        encoding: Encoding,
        bytes: &[u8],
    ) -> Result<P, String> {
        self.deserialize(encoding, bytes, |message| {
            P::deserialize(message.any_shape(bytes)).or_else(|_| {
                serde_path_to_error::deserialize(message.any_shape(bytes)).map_err(|error| error.to_string())
            })
        })
    }

    /// A panic in `T`'s own code is an error too. Its text is left out, as it may quote a secret value.
    fn deserialize<T: DeserializeOwned>(
        self,
        encoding: Encoding,
        bytes: &[u8],
        from_protobuf: impl FnOnce(Message) -> Result<T, String>,
    ) -> Result<T, String> {
        let deserialize = || match (encoding, self.message) {
            (Encoding::Json, _) => decode_json(bytes),
            (Encoding::Protobuf, Some(message)) => from_protobuf(message),
            (Encoding::Protobuf, None) => Err("the server sent protobuf when asked for JSON".into()),
        };
        catch_unwind(AssertUnwindSafe(deserialize))
            .unwrap_or_else(|_| Err("its `Deserialize` implementation panicked".into()))
    }
}

pub(crate) fn decode_metadata(encoding: Encoding, object: &[u8]) -> Result<ObjectMeta, String> {
    let find = || -> Result<_, Malformed> {
        match encoding {
            Encoding::Json => Ok(Members::new(object)?.seek(br#""metadata""#)?.map(|mut at| at.rest())),
            Encoding::Protobuf => Ok(Fields::new(object).find(1)?),
        }
    };
    let metadata = find().map_err(|error| error.to_string())?.ok_or("it has no metadata")?;
    let mut filled = ObjectMeta::default();
    if encoding == Encoding::Protobuf && in_place::fill(&mut filled, metadata) {
        return Ok(filled);
    }
    Decoder { message: Some(Message::object_meta()) }.decode(encoding, metadata)
}

pub(super) fn decode_status(encoding: Encoding, status: &[u8]) -> Option<Status> {
    Decoder { message: Some(Message::status()) }.decode(encoding, status).ok()
}

/// The object inside a protobuf envelope.
pub(super) fn unwrap_envelope(envelope: &[u8]) -> Result<&[u8], Malformed> {
    let unknown = envelope.strip_prefix(PROTOBUF_MAGIC).ok_or(Malformed::Protobuf)?;
    Fields::new(unknown).find(2)?.ok_or(Malformed::Protobuf)
}

/// Reads one value and ignores what follows it.
fn decode_json<K: DeserializeOwned>(bytes: &[u8]) -> Result<K, String> {
    read_json(bytes).map_err(|error| {
        let is_refused = |start: &[u8]| read_json::<K>(start).is_err_and(|error| error.is_data());
        format!("{}: {}", error_path::locate(bytes, &error, &is_refused), without_values(&error))
    })
}

fn read_json<K: DeserializeOwned>(bytes: &[u8]) -> serde_json::Result<K> {
    K::deserialize(&mut serde_json::Deserializer::from_slice(bytes))
}

/// serde quotes the value that it rejects, which may be a secret. This keeps only what was expected.
fn without_values(error: &serde_json::Error) -> String {
    let text = error.to_string();
    let text = text.rsplit_once(" at line ").map_or(&*text, |(text, _)| text);
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| text.starts_with(prefix));
    if !error.is_data() || starts(&["missing field `", "duplicate field `"]) {
        return text.into();
    }
    match text.rsplit_once(", expected ") {
        Some((_, expected))
            if starts(&["invalid type: ", "invalid value: ", "invalid length ", "unknown variant `"]) =>
        {
            format!("expected {expected}")
        }
        _ => "invalid value".into(),
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::{apps::v1::Deployment, core::v1::Secret};

    use super::*;

    #[test]
    fn an_error_gives_the_path_and_not_the_value() {
        let error = decode_json::<Deployment>(br#"{"spec":{"replicas":"hunter2, expected x"}}"#);
        assert_eq!(error.unwrap_err(), "spec.replicas: expected i32");
        let error = decode_json::<Secret>(br#"{"data":{"password":"hunter2!"}}"#);
        assert_eq!(error.unwrap_err(), "data.password: invalid value");
    }

    #[test]
    fn nesting_past_the_limit_is_an_error() {
        let error = decode_json::<serde_json::Value>("[".repeat(100_000).as_bytes()).unwrap_err();
        assert!(error.ends_with("recursion limit exceeded"), "{error}");
    }
}
