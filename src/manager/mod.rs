//! Shared caches, the role, start and stop.

#[cfg(feature = "admin")]
mod admin_options;
mod builder;
mod coordination;
mod grants;
mod lifecycle;
#[cfg(feature = "app")]
mod outline;
mod phase;
mod plan;
mod replicas;
pub(crate) mod rights;
mod role;
mod run_once;
pub(crate) mod server;
mod supervision;
mod task;

pub use builder::Manager;
#[cfg(feature = "app")]
pub(crate) use outline::Reconciled;
pub use task::Stop;
