//! A Kubernetes controller runtime.

mod cache;
mod error;
mod store;
mod watch;
mod wire;

pub use cache::{Cache, Caches, Change, Connection, Health, Namespaces, Predicate, Subscription, Watch, predicate, wait};
pub use error::{Error, ErrorKind};
pub use store::{Cached, Query};
pub use wire::{Key, Object};
