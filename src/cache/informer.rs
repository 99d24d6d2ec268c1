//! A cache together with the task that fills it. Handles hold this and the task does not, so the task ends
//! with the last handle.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock, atomic::Ordering},
};

use futures::future::BoxFuture;
use kube::Client;
use parking_lot::{Mutex, RwLockUpgradableReadGuard};
use serde_json::Value;
use tokio::{sync::futures::Notified, task::yield_now};
use tokio_util::task::AbortOnDropHandle;

use super::{
    any_cache::AnyCache,
    catch_up::{CatchUp, ListFailures},
    division::Division,
    health::Health,
    lookup::Lookup,
    scope::Scope,
    state::CacheState,
    tasks,
    watch::{Watch, narrow},
};
use crate::{
    Cached, Error, Key, Object,
    executor::Executor,
    reflector::{Batching, Incoming, Target},
    resource::{ShardSet, version::reached},
    store::{Filter, Intake, Known, Storage},
    wire::{Decoder, Encoding, to_value},
};

/// How many objects an eviction looks at before readers get a turn.
const EVICTION_STEP: usize = 64;

pub(super) struct Informer<K> {
    pub(super) state: Arc<CacheState<K>>,
    settings: Mutex<Settings<K>>,
    running: OnceLock<Running<K>>,
}

struct Running<K> {
    target: Target,
    intake: Arc<Intake<K>>,
    _task: AbortOnDropHandle<()>,
}

/// What the users of a shared cache have asked for between them.
struct Settings<K> {
    storage: Storage<K>,
    decoded_budget: usize,
    compressed: bool,
    /// One of them needs the objects of every shard.
    whole: bool,
}

impl<K: Object> Informer<K> {
    pub(super) fn new(watch: &Watch<K>, whole: bool) -> Self {
        let Watch { storage, decoded_budget, compressed, scope, .. } = watch.clone();
        let state = Arc::new(CacheState::new(scope));
        state.decoded_cache.set_budget(decoded_budget);
        Self {
            state,
            settings: Mutex::new(Settings { storage, decoded_budget, compressed, whole }),
            running: OnceLock::new(),
        }
    }

    /// Serves `watch` too, if it can. How objects are stored is settled once the cache has started.
    pub(super) fn try_serve(&self, watch: &Watch<K>, whole: bool) -> bool {
        let mut settings = self.settings.lock();
        if watch.scope != self.state.scope || (whole && self.division().is_some()) {
            return false;
        }
        if self.running.get().is_none() {
            let Some(merged) = settings.storage.merged(&watch.storage) else { return false };
            settings.storage = merged;
            settings.compressed |= watch.compressed;
        } else if !settings.storage.covers(&watch.storage) {
            return false;
        }
        settings.whole |= whole;
        settings.decoded_budget = settings.decoded_budget.max(watch.decoded_budget);
        self.apply_budget(&settings);
        true
    }

    fn apply_budget(&self, settings: &Settings<K>) {
        let whole = settings.decoded_budget;
        self.state
            .decoded_cache
            .set_budget(self.division().map_or(whole, |division| division.part_of(whole)));
    }

    pub(super) fn storage(&self) -> Storage<K> {
        self.settings.lock().storage.clone()
    }

    pub(super) async fn ask_server(
        &self,
        namespace: Option<&str>,
        name: Option<&str>,
        labels: &str,
    ) -> Result<(Vec<Cached<K>>, String), Error> {
        let (mut found, mut oldest) = (Vec::new(), None::<String>);
        let Some(Running { target, intake, .. }) = self.running.get() else {
            return Ok((found, String::new()));
        };
        let mut target = name.map_or_else(|| target.clone(), |name| target.named(name));
        narrow(&mut target.labels, &labels);
        for namespace in
            namespace.map_or_else(|| self.state.scope.partitions(), |one| [Some(one.into())].into())
        {
            let note = |object: Incoming<'_>| {
                let known = Known::look_up(&self.state.contents.read().table, &object.header);
                found.extend((!self.state.is_unselected(&object)).then(|| intake.unstored(&object, &known)));
            };
            let version = Target { namespace, ..target.clone() }.list("", note).await?.version;
            oldest = oldest.filter(|oldest| reached(&version, oldest)).or(Some(version));
        }
        found.sort_unstable_by(|left, right| left.key().cmp(right.key()));
        Ok((found, oldest.unwrap_or_default()))
    }

    /// Interrupts the watch or the backoff of each partition that has yet to catch up, and waits for its list.
    async fn relist(&self, request: u64) {
        self.state.request_relist(request);
        for namespace in self.state.scope.partitions() {
            let mut changed = self.changed();
            while !self.has_caught_up(namespace.as_deref(), request) {
                changed.await;
                changed = self.changed();
            }
        }
    }

    /// A namespace that has left the set has nothing to catch up with.
    fn has_caught_up(&self, namespace: Option<&str>, request: u64) -> bool {
        let set = self.state.scope.namespaces.as_ref();
        let has_left = set.zip(namespace).is_some_and(|(set, namespace)| !set.contains(namespace));
        let contents = self.state.contents.read();
        has_left || contents.partitions.as_ref().is_some_and(|all| all.has_caught_up(namespace, request))
    }
}

impl<K> Drop for Informer<K> {
    fn drop(&mut self) {
        self.state.is_dropped.store(true, Ordering::Relaxed);
    }
}

impl<K: Object> AnyCache for Informer<K> {
    fn scope(&self) -> &Scope {
        &self.state.scope
    }

    fn health(&self) -> Health {
        let health = self.state.contents.read().health();
        let decoded = &self.state.decoded_cache;
        Health {
            undecodable: decoded.failures(),
            memory_bytes: health.memory_bytes + decoded.bytes(),
            ..health
        }
    }

    fn start(&self, client: Client, executor: &Executor, batching: Arc<Batching>) {
        let settings = self.settings.lock();
        self.running.get_or_init(|| {
            let Settings { storage, compressed, .. } = &*settings;
            let Scope { kind, labels, fields, optional, .. } = self.state.scope.clone();
            let target = Target {
                client,
                kind,
                namespace: None,
                labels,
                fields,
                optional,
                compressed: *compressed,
                batching,
            };
            self.state.contents.write().index_names = storage.indexes.keys().cloned().collect();
            let executor = if storage.has_callbacks() { executor.clone() } else { Executor::default() };
            let intake = Arc::new(Intake::new(storage.clone(), self.state.decoded_cache.clone()));
            let task = tokio::spawn(tasks::run(self.state.clone(), target.clone(), intake.clone(), executor));
            Running { target, intake, _task: AbortOnDropHandle::new(task) }
        });
    }

    fn target(&self) -> Option<&Target> {
        self.running.get().map(|running| &running.target)
    }

    fn look(&self, look: &mut dyn FnMut(&dyn Lookup)) {
        look(&*self.state.contents.read());
    }

    fn changed(&self) -> Notified<'_> {
        self.state.changed.notified()
    }

    fn is_current(&self) -> BoxFuture<'_, Result<bool, Error>> {
        Box::pin(async {
            let Some(target) = self.target() else { return Ok(false) };
            if !self.state.contents.read().is_served() {
                return Ok(self.state.discovery.presence(target).await.is_not_served());
            }
            let mut served = BTreeMap::new();
            let missing = self.state.contents.read().health().missing_namespaces;
            let is_missing = |namespace: Option<&str>| namespace.is_some_and(|it| missing.contains_key(it));
            for namespace in self.state.scope.partitions() {
                if is_missing(namespace.as_deref()) {
                    continue;
                }
                let target = Target { namespace, ..target.clone() };
                let note = |object: Incoming<'_>| {
                    let key = object.header.key();
                    if !self.state.is_foreign(&object) || self.state.contents.read().table.get(&key).is_some()
                    {
                        served.insert(key, object.header.version.into_owned());
                    }
                };
                target.list("", note).await?;
            }
            let contents = self.state.contents.read();
            let held = contents.table.iter(None).filter(|object| !is_missing(object.key().namespace()));
            let held = held.map(|object| (object.key(), object.resource_version()));
            Ok(contents.is_synced() && held.eq(served.iter().map(|(key, version)| (key, version.as_str()))))
        })
    }

    fn prepare(&self, filter: &Filter) {
        if self.state.contents.read().table.has_indexes_for(filter) {
            return;
        }
        // Other readers go on meanwhile. Writers wait, so the index is exact when it is installed.
        let contents = self.state.contents.upgradable_read();
        let built = contents.table.build_indexes_for(filter);
        RwLockUpgradableReadGuard::upgrade(contents).table.install(built);
    }

    fn keeps_fields_of(&self, manager: &str) -> bool {
        self.settings.lock().storage.keeps_fields_of(manager)
    }

    fn shape_json(&self, object: &Value) -> Option<Value> {
        let mut object: K = Decoder::JSON.decode(Encoding::Json, object.to_string().as_bytes()).ok()?;
        self.storage().shape(&mut object);
        to_value(&object)
    }

    #[cfg(feature = "app")]
    fn try_decode(&self, json: &[u8]) -> Result<(), String> {
        Decoder::JSON.decode::<K>(Encoding::Json, json).map(drop)
    }

    fn shows_managed_fields(&self) -> bool {
        self.settings.lock().storage.managed_fields
    }

    fn is_transformed(&self) -> bool {
        !self.settings.lock().storage.transforms.is_empty()
    }

    fn catch_up<'a>(&'a self, failures: &'a ListFailures) -> BoxFuture<'a, ()> {
        let request = self.state.request_catch_up();
        Box::pin(async move {
            let Some(Running { target, intake, .. }) = self.running.get() else {
                return self.relist(request).await;
            };
            let catch_up = CatchUp { state: &self.state, target, intake, failures, request };
            catch_up.beside_watches().await;
            tokio::select! {
                biased;
                () = self.relist(request) => {}
                () = catch_up.report_relist_failures() => {}
            }
        })
    }

    fn divide(&self, division: Division) {
        let settings = self.settings.lock();
        if !settings.whole {
            self.state.division.get_or_init(|| division);
        }
    }

    fn division(&self) -> Option<&Division> {
        self.state.division.get()
    }

    fn keep(&self, shards: &ShardSet) {
        if let Some(division) = self.division() {
            division.keep(shards);
            self.apply_budget(&self.settings.lock());
        }
    }

    fn evict(&self) -> BoxFuture<'_, ()> {
        let step = |division: &Division, after: Option<&Key>| {
            self.state.change(|contents| {
                let objects: Vec<_> = contents.table.iter_after(after).take(EVICTION_STEP).cloned().collect();
                for object in objects.iter().filter(|it| !division.keeps(it.key(), || it.metadata().ok())) {
                    contents.remove(object.key(), None);
                }
                objects.last().map(|last| last.key().clone())
            })
        };
        Box::pin(async move {
            let mut after = None;
            while let Some(last) = self.division().and_then(|division| step(division, after.as_ref())) {
                after = Some(last);
                yield_now().await;
            }
        })
    }
}
