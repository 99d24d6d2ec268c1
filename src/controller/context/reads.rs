//! Reads through the context: tracked, and never older than the object's own writes.

use std::{fmt::Display, sync::Arc, time::Duration};

use futures::future::{BoxFuture, OptionFuture};
use tokio::time::{Instant, sleep, sleep_until};

use super::handle::Context;
use crate::{
    Cache, Cached, Error, ErrorKind, Key, Object, Query, ReadSummary,
    cache::{Contents, Division, Lookup, View},
    controller::{
        core::{Blocker, PRIMARY, Progress, Read},
        source::Source,
    },
    resource::Kind,
    time::later,
    write::Target,
};

/// How long an event gets to arrive before the server is asked whether one is coming, where only the
/// server can know.
const ASK_SOON: Duration = Duration::from_millis(20);

/// The same where one should be coming. Asking rescues a read when versions have gone backwards or
/// have no order.
const ASK_LATER: Duration = Duration::from_secs(1);

/// Why a cache cannot answer yet.
pub(super) enum Wait {
    OwnWrite(Blocker),
    FirstList,
}

/// How one look at a cache went.
pub(super) type Attempt<R> = Result<Result<R, Error>, Wait>;

impl Context {
    /// One object of a declared kind, from the cache, or `None` if there is none. A
    /// [sharded](crate::Manager::sharding) controller asks the server for one that may be another replica's.
    pub fn get<T: Object>(&self, key: impl Into<Key>) -> impl Future<Output = Result<Option<Arc<T>>, Error>> {
        let key = key.into();
        self.call(async move {
            let (source, cache) = self.source::<T>()?;
            let key = self.name::<T>(key)?.key;
            self.summarize_read("get", source.kind(), &key);
            if let Some(planned) = self.get_planned(&source, &cache, &key) {
                return planned;
            }
            let get = |contents: &Contents<T>| {
                let found = contents.get(&key)?.cloned();
                let is_sure =
                    found.is_some() || self.can_vouch(&source, contents, &key, Division::vouches_for);
                Ok((found, is_sure))
            };
            let found = match self.read(&source, &cache, Read::Name(key.clone()), true, get).await? {
                (None, false) => Box::pin(self.get_from_server(&source, &cache, &key)).await?,
                (found, _) => found,
            };
            self.note_reads(&source, found.as_slice());
            found.map(|object| object.decode()).transpose()
        })
    }

    /// The objects of a declared kind that `query` selects, from the cache, in the order of their keys.
    ///
    /// Where the cache has only this replica's [shards](crate::Manager::sharding), a query by labels goes to the
    /// server, and any other is refused with the fix.
    pub fn list<T: Object>(&self, query: Query) -> impl Future<Output = Result<Vec<Cached<T>>, Error>> {
        self.call(async move {
            let (source, cache) = self.source::<T>()?;
            let filter = Arc::new(query.compile(source.kind().namespaced)?);
            self.summarize_read("list", source.kind(), &filter);
            source.cache.prepare(&filter);
            let first = Key::first_in(filter.namespace.as_deref());
            let list = |contents: &Contents<T>| {
                let is_sure = self.can_vouch(&source, contents, &first, Division::vouches_for_namespace_of);
                Ok(Some(contents.list(&filter)?).filter(|_| is_sure))
            };
            let found = match self.read(&source, &cache, Read::List(filter.clone()), true, list).await? {
                Some(found) => found,
                None => Box::pin(self.list_from_server(&source, &cache, &filter)).await?,
            };
            self.note_list(&source, &found);
            Ok(found)
        })
    }

    /// Whether the server serves a kind that is declared as [`optional`](crate::Watch::optional), or that was
    /// chosen with [`using`](Self::using). This object runs again when the kind appears or goes.
    ///
    /// It fails if that cannot be told, as when the role does not allow the kind to be listed.
    pub fn is_served<T: Object>(&self) -> impl Future<Output = Result<bool, Error>> {
        self.call(async move {
            let (source, cache) = self.source::<T>()?;
            match self.read(&source, &cache, Read::Served, true, |contents| Ok(contents.is_served())).await {
                Err(error) if error.kind() == ErrorKind::NotServed => Ok(false),
                answer => answer,
            }
        })
    }

    /// One object of any kind, straight from the server. It is tracked only if the kind is declared,
    /// in any form: a watch of its metadata is enough. A relist of its namespace then runs this object again,
    /// as the cache may never have held what was fetched.
    pub fn fetch<T: Object>(&self, key: impl Into<Key>) -> impl Future<Output = Result<Option<T>, Error>> {
        let key = key.into();
        self.call(async move {
            let target = self.name::<T>(key)?;
            let Target { kind, key } = &target;
            self.summarize_read("fetch", kind, key);
            for source in self.sources_of(&kind.resource) {
                self.track_next_list(&source, key.namespace());
                source.look(|cache| self.track(&source, &Read::Name(key.clone()), cache));
            }
            match self.get_uncached(&target).await {
                Err(error) if error.is_absent() => Ok(None),
                reply => reply.inspect(|object| self.note_read(object))?.decode().map(Some),
            }
        })
    }

    /// The object to reconcile, or `None` if it is gone.
    pub(in crate::controller) async fn primary<K: Object>(
        &self,
        cache: &Cache<K>,
    ) -> Result<Option<Cached<K>>, Error> {
        let sources = self.controller().sources();
        let Some(source) = sources.first().filter(|source| source.info.id == PRIMARY) else {
            return Ok(None);
        };
        let get = |contents: &Contents<K>| Ok(self.own_entry(contents));
        self.read(source, cache, Read::Name(self.key().clone()), false, get).await
    }

    pub(in crate::controller) fn is_gone<K: Object>(&self, cache: &Cache<K>) -> bool {
        let has_left = self.own_object().has_left;
        cache.read(|contents| self.own_entry(contents).is_none())
            && !(has_left && self.is_held_and_deleting())
    }

    /// For a read from the server. The cache may never hold what it gave, and a list can hide the end of that.
    pub(super) fn track_next_list(&self, source: &Source, namespace: Option<&str>) {
        source.look(|cache| self.track(source, &Read::NextList(namespace.map(Into::into)), cache));
    }

    /// The caller holds the cache's lock, so no change can slip between the read and its record.
    pub(super) fn track(&self, source: &Source, read: &Read, cache: &dyn Lookup) {
        // Until it has synced a cache announces nothing, so no change would wake the reader.
        let read = if cache.is_synced() { read } else { &Read::NextList(None) };
        self.controller().core().read(self.id(), source.info.id, read, cache.sequence());
    }

    fn summarize_read(&self, verb: &'static str, kind: &Kind, target: &dyn Display) {
        self.controller().summarize(|summary| {
            summary.reads.push(ReadSummary {
                verb,
                resource: kind.plural.clone(),
                target: target.to_string(),
            });
        });
    }

    fn own_entry<K: Object>(&self, contents: &Contents<K>) -> Option<Cached<K>> {
        contents.get(self.key()).ok().flatten().filter(|object| object.uid() == self.uid()).cloned()
    }

    async fn read<T: Object, R>(
        &self,
        source: &Source,
        cache: &Cache<T>,
        read: Read,
        tracked: bool,
        answer: impl Fn(&Contents<T>) -> Result<R, Error>,
    ) -> Result<R, Error> {
        let look = |contents: &Contents<T>, is_last: bool| {
            let blocker =
                self.controller().core().blocker(self.id(), &source.info, &read, contents, &|_| false);
            let view = match &read {
                Read::Name(key) => contents.view(key.namespace()),
                Read::List(filter) => contents.view(filter.namespace.as_deref()),
                _ => contents.refusal().map_or(View::Whole, |_| contents.view(None)),
            };
            let result = match (blocker, view) {
                // One object's request for what cannot be had must not hold up a worker.
                (_, View::Partial(error)) => {
                    self.track(source, &Read::NextList(None), contents);
                    return Ok(Err(error));
                }
                (Some(blocker), _) if is_last => Err(self.stale(source, &blocker)),
                (Some(blocker), _) => return Err(Wait::OwnWrite(blocker)),
                (None, _) => contents.check_announcing().and_then(|()| answer(contents)),
            };
            if !is_last && result.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotSynced) {
                return Err(Wait::FirstList);
            }
            if tracked {
                self.track(source, &read, contents);
            }
            Ok(result)
        };
        self.until_answered(source, |is_last| cache.read(|contents| look(contents, is_last))).await
    }

    /// Repeats `attempt` at each change of the cache. At the read timeout, it is told that it is the last.
    pub(super) async fn until_answered<R>(
        &self,
        source: &Source,
        attempt: impl Fn(bool) -> Attempt<R>,
    ) -> Result<R, Error> {
        let deadline = later(Instant::now(), self.controller().options.read_timeout);
        let mut asking: Option<BoxFuture<'_, ()>> = None;
        loop {
            let changed = source.cache.changed();
            match attempt(Instant::now() >= deadline) {
                Ok(result) => return result,
                Err(Wait::OwnWrite(blocker)) if asking.is_none() => {
                    asking = Some(Box::pin(self.ask(source, blocker)));
                }
                Err(_) => {}
            }
            let _hurry = source.cache.target().map(|target| target.batching.hurry());
            tokio::select! {
                biased;
                Some(()) = OptionFuture::from(asking.as_mut()) => asking = None,
                () = changed => {}
                () = sleep_until(deadline) => {}
            }
        }
    }

    /// Asks the server where the written object stands for this cache, and notes the answer.
    async fn ask(&self, source: &Source, blocker: Blocker) {
        sleep(if blocker.progress == Progress::Unknown { ASK_SOON } else { ASK_LATER }).await;
        let locate = source.cache.target().map(|target| self.caller().list(target.locate(&blocker.key)));
        match OptionFuture::from(locate).await {
            Some(Ok(answer)) => self.controller().core().located(self.id(), &source.info, blocker, answer),
            _ => sleep(ASK_LATER).await,
        }
    }

    pub(super) fn stale(&self, source: &Source, blocker: &Blocker) -> Error {
        let message = format!(
            "the cache of {} has not caught up with this object's own write to {} within {:?}: its watch is \
             slow or down (`Context::fetch` reads from the server instead)",
            source.cache.scope(),
            blocker.key,
            self.controller().options.read_timeout
        );
        Error::new(ErrorKind::Stale, message)
    }
}
