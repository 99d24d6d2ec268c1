//! Requests, framing, and bytes to identity, metadata or a typed object.

mod protobuf;
