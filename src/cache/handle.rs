//! The handle through which a cache is read.

use std::{any::Any, fmt, sync::Arc};

use kube::Client;

use super::{
    any_cache::AnyCache,
    backlog::Backlog,
    contents::Contents,
    feed::Feed,
    health::Health,
    informer::Informer,
    lookup::Lookup,
    predicate::Predicate,
    subscriber::Subscriber,
    subscription::Subscription,
    watch::{DEFAULT_BACKLOG, Watch},
};
use crate::{Cached, Error, Key, Object, Query, executor::Executor};

/// The objects of one kind, kept equal to the server's by a task of its own.
///
/// Clones share that task, which ends with the last clone or subscription. Outages, expired versions
/// and refusals are retried for ever and show in [`health`](Self::health); meanwhile reads give what
/// was last known. A read may lag behind a write that was just made, unless both go through a
/// [`Context`](crate::Context).
///
/// ```no_run
/// # use futures::StreamExt;
/// # use k8s_openapi::api::core::v1::Pod;
/// # use kubeloop::{Cache, Change, Watch};
/// # async fn example(client: kube::Client) -> Result<(), kubeloop::Error> {
/// let pods = Cache::start(client, Watch::<Pod>::all().labels("app=web"));
/// let mut changes = pods.subscribe();
/// while let Some(change) = changes.next().await {
///     if let Change::Added(pod) = change {
///         println!("{} is {:?}", pod.key(), pod.decode()?.status);
///     }
/// }
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use = "a cache stops with its last handle"]
pub struct Cache<K> {
    pub(super) informer: Arc<Informer<K>>,
    backlog: usize,
    predicate: Option<Predicate<K>>,
}

impl<K: Object> Cache<K> {
    /// Starts a cache of its own. To share one with controllers, use [`Caches`](crate::Caches).
    ///
    /// # Panics
    /// Outside a tokio runtime.
    pub fn start(client: Client, watch: Watch<K>) -> Self {
        let informer = Arc::new(Informer::new(&watch, true));
        informer.start(client, &Executor::default(), Arc::default());
        Self::handle(informer, watch)
    }

    pub(super) fn handle(informer: Arc<Informer<K>>, watch: Watch<K>) -> Self {
        Self { informer, backlog: watch.backlog, predicate: watch.predicate }
    }

    /// Waits until the first list is complete. That may be never: [`health`](Self::health) says why.
    ///
    /// It does not wait for a namespace that cannot be listed while another can. A read that needs it fails.
    pub async fn synced(&self) {
        loop {
            let changed = self.informer.changed();
            if self.read(Contents::is_synced) {
                return;
            }
            changed.await;
        }
    }

    /// One object, or `None` if it does not exist or is outside the selectors.
    ///
    /// It fails if the object does not decode, or if the cache cannot know: before the first list
    /// is complete, and in a namespace that it does not cover or cannot list.
    #[inline]
    pub fn get(&self, key: impl Into<Key>) -> Result<Option<Arc<K>>, Error> {
        let key = key.into();
        let contents = self.informer.state.contents.read();
        if !contents.is_partial
            && let Some(object) = contents.table.get(&key).and_then(Cached::already_decoded)
        {
            return Ok(Some(object));
        }
        // Decoding is too slow to do under the lock.
        let found = contents.get(&key)?.cloned();
        drop(contents);
        found.map(|object| object.decode()).transpose()
    }

    /// The objects that `query` selects, in the order of their keys. They are decoded one at a time,
    /// so a long list costs little memory and one bad object does not spoil it.
    pub fn list(&self, query: Query) -> Result<Vec<Cached<K>>, Error> {
        let filter = query.compile(self.informer.scope().kind.namespaced)?;
        self.informer.prepare(&filter);
        self.read(|contents| contents.list(&filter))
    }

    /// A stream of the current objects and then of every change.
    pub fn subscribe(&self) -> Subscription<K> {
        Subscription::new(self.feed(false), self.predicate.clone())
    }

    /// The state of the cache now.
    pub fn health(&self) -> Health {
        self.informer.health()
    }

    pub(crate) fn feed(&self, wants_gaps: bool) -> Feed<K> {
        let subscriber = Arc::new(Subscriber::new(Backlog::new(self.backlog, wants_gaps)));
        self.informer.state.contents.write().subscribe(&subscriber);
        Feed { cache: self.erased(), subscriber }
    }

    pub(crate) fn read<T>(&self, read: impl FnOnce(&Contents<K>) -> T) -> T {
        read(&self.informer.state.contents.read())
    }

    /// What the watch selects on the server, in the order of the keys, and the oldest version that was read.
    pub(crate) async fn ask_server(
        &self,
        namespace: Option<&str>,
        name: Option<&str>,
        labels: &str,
    ) -> Result<(Vec<Cached<K>>, String), Error> {
        self.informer.ask_server(namespace, name, labels).await
    }

    /// Makes an object that did not come through the cache look as if it had.
    pub(crate) fn shape(&self, object: &mut K) {
        let storage = self.informer.storage();
        storage.shape(object);
    }

    pub(crate) fn erased(&self) -> Arc<dyn AnyCache> {
        self.informer.clone()
    }

    /// A handle to a cache whose type was erased, if that type is `K`.
    pub(crate) fn recover(cache: Arc<dyn AnyCache>) -> Option<Self> {
        let informer = (cache as Arc<dyn Any + Send + Sync>).downcast().ok()?;
        Some(Self { informer, backlog: DEFAULT_BACKLOG, predicate: None })
    }
}

impl<K> fmt::Debug for Cache<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cache({})", self.informer.state.scope)
    }
}
