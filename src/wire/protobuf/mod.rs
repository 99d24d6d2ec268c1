//! Kubernetes protobuf messages, decoded into the types that JSON decodes into.

pub(crate) mod fields;
