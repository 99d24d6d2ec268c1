//! Caches and controllers against the real API server.

#[path = "../support/mod.rs"]
mod support;
mod writes;
