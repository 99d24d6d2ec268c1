//! Shares one cache among all the users of a kind and scope.

use std::{
    fmt,
    sync::{Arc, Weak},
};

use kube::Client;
use parking_lot::Mutex;

use super::{any_cache::AnyCache, handle::Cache, informer::Informer, namespaces::Namespaces, watch::Watch};
use crate::{Object, executor::Executor, reflector::Batching};

/// The caches of a [`Manager`](crate::Manager). Keep a clone to ask for more while it runs.
#[derive(Clone)]
pub struct Caches(Arc<Mutex<Registry>>);

struct Registry {
    namespaces: Option<Namespaces>,
    /// Set once the manager runs.
    client: Option<(Client, Executor)>,
    caches: Vec<Weak<dyn AnyCache>>,
    batching: Arc<Batching>,
}

impl Caches {
    pub(crate) fn new(namespaces: Option<Namespaces>) -> Self {
        Self(Arc::new(Mutex::new(Registry {
            namespaces,
            client: None,
            caches: Vec::new(),
            batching: Arc::default(),
        })))
    }

    /// The shared cache for `watch`. It starts with the manager or, if that is running, now. It stops
    /// with its last user, so keep the handle. A kind is in the manager's role only while it has one.
    ///
    /// A cache that has started cannot gain an index or managed fields, so asking for one that it
    /// lacks starts another. It has the objects of every [shard](crate::Manager::sharding).
    pub fn share<K: Object>(&self, watch: Watch<K>) -> Cache<K> {
        self.share_unless_divided(watch, &|_| true, true)
    }

    /// For a controller's declaration, whose cache may be divided when the manager starts.
    pub(crate) fn declare<K: Object>(&self, watch: Watch<K>) -> Cache<K> {
        self.share_unless_divided(watch, &|_| false, false)
    }

    /// For a run, which can read a divided cache only if its controller follows that one.
    pub(crate) fn lend<K: Object>(
        &self,
        watch: Watch<K>,
        is_followed: &dyn Fn(&Arc<dyn AnyCache>) -> bool,
    ) -> Cache<K> {
        self.share_unless_divided(watch, &|cache| !is_followed(cache), true)
    }

    /// `needs_whole` is asked of each cache that there is. A new one can never be divided if it `starts_whole`.
    fn share_unless_divided<K: Object>(
        &self,
        mut watch: Watch<K>,
        needs_whole: &dyn Fn(&Arc<dyn AnyCache>) -> bool,
        starts_whole: bool,
    ) -> Cache<K> {
        let mut registry = self.0.lock();
        if let (Some(namespaces), false) = (&registry.namespaces, watch.own_namespaces) {
            watch = watch.namespaces(namespaces);
        }
        let mut same_type = registry.live().into_iter().filter_map(Cache::<K>::recover);
        let informer = same_type
            .find(|cache| cache.informer.try_serve(&watch, needs_whole(&cache.erased())))
            .map(|cache| cache.informer);
        let cache = Cache::handle(
            informer.clone().unwrap_or_else(|| Arc::new(Informer::new(&watch, starts_whole))),
            watch,
        );
        if informer.is_none() {
            registry.caches.push(Arc::downgrade(&cache.erased()));
            if let Some((client, executor)) = &registry.client {
                cache.informer.start(client.clone(), executor, registry.batching.clone());
            }
        }
        cache
    }

    pub(crate) fn start(&self, client: &Client, executor: &Executor) {
        let mut registry = self.0.lock();
        registry.client = Some((client.clone(), executor.clone()));
        for cache in registry.live() {
            cache.start(client.clone(), executor, registry.batching.clone());
        }
    }

    pub(crate) fn live(&self) -> Vec<Arc<dyn AnyCache>> {
        self.0.lock().live()
    }
}

impl Registry {
    fn live(&mut self) -> Vec<Arc<dyn AnyCache>> {
        self.caches.retain(|cache| cache.strong_count() > 0);
        self.caches.iter().filter_map(Weak::upgrade).collect()
    }
}

impl fmt::Debug for Caches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.live().iter().map(|cache| cache.scope().to_string())).finish()
    }
}
