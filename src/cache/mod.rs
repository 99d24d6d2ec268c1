//! `Cache`, `Change`, subscriptions and predicates.

mod any_cache;
mod backlog;
mod catch_up;
mod contents;
mod division;
mod feed;
mod handle;
mod health;
mod informer;
mod local_selector;
mod log_limit;
mod lookup;
mod namespaces;
mod partition;
pub mod predicate;
mod registry;
mod scope;
mod side_list;
mod state;
mod subscriber;
mod subscription;
mod tasks;
#[cfg(test)]
mod tests;
pub mod wait;
mod watch;
mod writer;

pub(crate) use any_cache::AnyCache;
pub(crate) use backlog::{Delta, FeedItem, Gap};
pub(crate) use contents::Contents;
pub(crate) use division::{Division, Keep};
pub(crate) use feed::Feed;
pub use handle::Cache;
pub use health::{Connection, Health};
pub(crate) use lookup::{Lookup, View};
pub use namespaces::Namespaces;
pub use predicate::Predicate;
pub use registry::Caches;
pub(crate) use scope::Scope;
pub use subscription::{Change, Subscription};
pub use watch::Watch;
