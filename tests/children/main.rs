//! Declared children against the real API server. Each operator has its derived role and no more.
//!
//! The tests that delete owners need the real garbage collector: `cargo test --test children -- --ignored`.

mod applied_conditions;
mod blind_spots;
mod conditions;
mod converging;
mod create_once;
mod declaring;
mod defaults;
mod jobs;
mod losing;
mod outside;
mod proofs;
mod pruning;
mod random_runs;
mod readiness;
mod recreating;
mod replacing;
mod skipping;
mod sparing;
mod stage;
mod strangers;
mod succession;
#[path = "../support/mod.rs"]
mod support;
