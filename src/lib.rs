//! A Kubernetes controller runtime.

mod cache;
mod controller;
mod error;
mod manager;
mod store;
mod watch;
mod wire;

pub use cache::{
    Cache, Caches, Change, Connection, Health, Namespaces, Predicate, Subscription, Watch, predicate, wait,
};
pub use controller::{Action, Cleanup, Context, ControllerBuilder, Event, Failure, Retry, conditions};
pub use error::{Error, ErrorKind};
pub use manager::{LeaderElection, Manager, Monitor, Stop};
/// The metrics library, for metrics of your own: see [`Manager::metrics`].
#[cfg(feature = "admin")]
pub use prometheus;
pub use store::{Cached, Query};
pub use wire::{Key, Object};
