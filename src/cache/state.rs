//! What a cache's handles and its tasks have in common.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, AtomicU64, Ordering},
};

use parking_lot::RwLock;
use tokio::sync::{Notify, watch};

use super::{contents::Contents, division::Division, log_limit::LogLimit, scope::Scope};
use crate::{
    Object,
    reflector::{Discovery, Incoming},
    resource::Labels,
    store::DecodedCache,
    wire::Decoder,
};

pub(super) struct CacheState<K> {
    pub(super) scope: Scope,
    pub(super) decoded_cache: Arc<DecodedCache>,
    pub(super) contents: RwLock<Contents<K>>,
    /// Set before the cache starts, if it keeps only some shards.
    pub(super) division: OnceLock<Division>,
    pub(super) changed: Notify,
    pub(super) repack_needed: Notify,
    pub(super) discovery: Discovery,
    /// How many times the cache was asked to catch up.
    catch_ups: AtomicU64,
    /// The latest of those requests that needs a relist.
    relist_for: watch::Sender<u64>,
    pub(super) side_list_lock: tokio::sync::Mutex<()>,
    pub(super) failure_log: LogLimit,
    pub(super) recovery_log: LogLimit,
    /// Its last handle has gone. The reflectors may run a moment longer, until they are aborted.
    pub(super) is_dropped: AtomicBool,
}

impl<K: Object> CacheState<K> {
    pub(super) fn new(scope: Scope) -> Self {
        let decoder = if scope.json_only { Decoder::JSON } else { Decoder::new::<K>(&scope.kind) };
        Self {
            decoded_cache: Arc::new(DecodedCache::new(scope.kind.clone(), decoder)),
            contents: RwLock::new(Contents::new(scope.to_string(), scope.kind.clone())),
            scope,
            division: OnceLock::new(),
            changed: Notify::new(),
            repack_needed: Notify::new(),
            discovery: Discovery::default(),
            catch_ups: AtomicU64::new(0),
            relist_for: watch::Sender::new(0),
            side_list_lock: tokio::sync::Mutex::default(),
            failure_log: LogLimit::default(),
            recovery_log: LogLimit::default(),
            is_dropped: AtomicBool::new(false),
        }
    }

    /// Changes the contents under the write lock, and then wakes whoever waits for that.
    pub(super) fn change<T>(&self, change: impl FnOnce(&mut Contents<K>) -> T) -> T {
        let mut contents = self.contents.write();
        let result = change(&mut contents);
        let needs_repack = contents.table.needs_repack();
        drop(contents);
        self.changed.notify_waiters();
        if needs_repack {
            self.repack_needed.notify_one();
        }
        result
    }

    /// Whether the object belongs to other replicas alone, or is not selected.
    pub(super) fn is_foreign(&self, object: &Incoming<'_>) -> bool {
        let is_others = |division: &Division| {
            !division.keeps(&object.header.key(), || object.header.decode_metadata(object.bytes))
        };
        self.division.get().is_some_and(is_others) || self.is_unselected(object)
    }

    /// Whether the object fails a selector that the server was not given.
    pub(super) fn is_unselected(&self, object: &Incoming<'_>) -> bool {
        if self.scope.only_deleting {
            return !object.header.deleting;
        }
        let labels = Labels(&object.header.labels);
        self.scope
            .local
            .as_ref()
            .is_some_and(|local| !local.keeps(labels, || object.header.decode_metadata(object.bytes)))
    }

    /// Gives the number of a new request to catch up.
    pub(super) fn request_catch_up(&self) -> u64 {
        self.catch_ups.fetch_add(1, Ordering::SeqCst) + 1
    }

    /// Makes each partition list again that has not caught up with this request.
    pub(super) fn request_relist(&self, request: u64) {
        self.relist_for.send_modify(|latest| *latest = request.max(*latest));
    }

    /// Completes when a partition must list again, whose reflector started after the request `started_after`.
    pub(super) async fn relist_requested(&self, namespace: Option<&str>, started_after: u64) {
        let is_behind = |request: u64| {
            let contents = self.contents.read();
            request > started_after && contents.partition(namespace).is_some_and(|it| it.caught_up < request)
        };
        let mut requests = self.relist_for.subscribe();
        while !is_behind(*requests.borrow_and_update()) && requests.changed().await.is_ok() {}
    }

    pub(super) fn latest_catch_up(&self) -> u64 {
        self.catch_ups.load(Ordering::SeqCst)
    }
}
