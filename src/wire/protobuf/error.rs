//! Why a message did not decode.

use std::fmt::Display;

use serde::de::{self, Expected, Unexpected};

use super::fields::Malformed;

/// Why a message did not decode. It holds no data, because the message may be a Secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Error {
    #[error("malformed protobuf")]
    Malformed,
    #[error("the protobuf wire type is wrong for this field")]
    WireType,
    #[error("a protobuf field occurs in two places")]
    Duplicate,
    #[error("the time is out of range")]
    Time,
    #[error("the embedded JSON is invalid or nested too deeply")]
    Json,
    #[error("the value has the wrong type")]
    Type,
    #[error("a required field is missing")]
    Missing,
    #[error("the value is not valid for this field")]
    Invalid,
}

impl From<Malformed> for Error {
    fn from(_: Malformed) -> Self {
        Self::Malformed
    }
}

impl de::Error for Error {
    fn custom<T: Display>(_: T) -> Self {
        Self::Invalid
    }

    fn invalid_type(_: Unexpected<'_>, _: &dyn Expected) -> Self {
        Self::Type
    }

    fn missing_field(_: &'static str) -> Self {
        Self::Missing
    }
}
