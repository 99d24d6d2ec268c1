//! A cache of any type, as controllers and the manager hold it.

use std::{any::Any, sync::Arc};

use futures::future::BoxFuture;
use kube::Client;
use serde_json::Value;
use tokio::sync::futures::Notified;

use super::{catch_up::ListFailures, division::Division, health::Health, lookup::Lookup, scope::Scope};
use crate::{
    Error,
    executor::Executor,
    reflector::{Batching, Target},
    resource::ShardSet,
    store::Filter,
};

/// Holding one keeps the cache running.
pub(crate) trait AnyCache: Any + Send + Sync {
    fn scope(&self) -> &Scope;
    fn health(&self) -> Health;
    /// Does nothing if it has started already. `executor` is for a cache that calls the user's functions.
    fn start(&self, client: Client, executor: &Executor, batching: Arc<Batching>);
    /// What it watches, in all namespaces, once it has started.
    fn target(&self) -> Option<&Target>;
    /// Calls `look` under the cache's read lock.
    fn look(&self, look: &mut dyn FnMut(&dyn Lookup));
    /// Completes at the next change to the contents after this call.
    fn changed(&self) -> Notified<'_>;
    /// Lists the server to learn whether the cache holds exactly what the server does.
    fn is_current(&self) -> BoxFuture<'_, Result<bool, Error>>;
    /// Builds any index that `filter` needs. Call it before a list, with no lock held.
    fn prepare(&self, filter: &Filter);
    /// Whether `Identified::stored` has this field manager's entries.
    fn keeps_fields_of(&self, manager: &str) -> bool;
    fn shows_managed_fields(&self) -> bool;
    fn is_transformed(&self) -> bool;
    /// An object from the server, as `Identified::to_json` would give it from this cache, if it decodes.
    fn shape_json(&self, object: &Value) -> Option<Value>;
    /// Says why an object in JSON does not decode into its Rust type, if it does not.
    #[cfg(feature = "app")]
    fn try_decode(&self, json: &[u8]) -> Result<(), String>;
    /// Completes once the cache holds all that the server had at this call, in every namespace. Watches that work
    /// go on meanwhile. A list that fails is retried.
    fn catch_up<'a>(&'a self, failures: &'a ListFailures) -> BoxFuture<'a, ()>;
    /// Makes it keep only some shards, unless somebody has asked for all of it. Call it before it starts.
    fn divide(&self, division: Division);
    fn division(&self) -> Option<&Division>;
    /// If it is divided, it keeps these shards from now on. The objects of a new one come with the next catch-up.
    fn keep(&self, shards: &ShardSet);
    /// Drops the objects that its division no longer keeps, as if they were deleted.
    fn evict(&self) -> BoxFuture<'_, ()>;
}
