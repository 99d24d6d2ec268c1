//! Caches and controllers against the real API server.

mod caches;
mod finalizer_conditions;
mod finalizers;
mod fixtures;
mod gaps;
mod indirect_reads;
mod leaving;
mod migration;
mod outages;
mod pacing;
mod predicates;
mod races;
mod reads;
mod scheduling;
mod scopes;
mod subscriptions;
#[path = "../support/mod.rs"]
mod support;
mod triggers;
mod waiting;
mod writes;
