//! Shared caches, start and stop, Lease, probes and metrics.

#[cfg(feature = "admin")]
mod admin;
mod builder;
mod election;
mod lifecycle;
mod monitor;
mod role;
mod task;

pub use builder::Manager;
pub use election::LeaderElection;
pub use monitor::Monitor;
pub use task::Stop;
