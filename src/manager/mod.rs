//! Shared caches, start and stop, Lease, probes and metrics.

mod builder;
mod lifecycle;
mod monitor;

pub use builder::Manager;
pub use monitor::Monitor;
