//! Requests, framing, and bytes to identity, metadata or a typed object.

mod attempt;
mod buffer;
mod call;
mod decode;
mod error_path;
mod events;
pub(crate) mod field_tree;
pub(crate) mod fingerprint;
#[cfg(feature = "gzip")]
mod gzip;
mod header;
mod json;
mod malformed;
pub(crate) mod managed_fields;
mod one_shot;
mod owners;
mod page;
pub(crate) mod parts;
#[cfg(any(test, feature = "_fuzzing"))]
pub mod properties;
mod protobuf;
mod request;
mod response;

pub(crate) use attempt::SendOnce;
pub(crate) use call::Call;
pub(crate) use decode::{Decoder, Encoding, decode_metadata};
pub(crate) use events::{WatchEvent, WatchEvents};
pub(crate) use header::Header;
pub(crate) use json::{name_type, to_value};
use malformed::FILLER_LIMIT;
pub(crate) use malformed::{Malformed, OBJECT_LIMIT};
pub(crate) use owners::owner_references;
pub(crate) use page::{Page, PageEnd};
pub(crate) use request::{PROTOBUF_OR_JSON, Reply};
#[cfg(feature = "http2")]
pub(crate) use response::Pinged;
pub(crate) use response::Response;
