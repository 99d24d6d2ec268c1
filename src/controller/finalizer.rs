//! Adds and removes one finalizer, leaving the others as they are.

use std::sync::Arc;

use kube::ResourceExt;
use serde_json::json;

use super::{
    Context,
    request::{ATTEMPTS, Verb, Write},
};
use crate::{Cache, Error, Key, Object};

pub(super) struct Finalizer(pub(super) String);

impl Finalizer {
    pub(super) fn is_on(&self, object: &impl Object) -> bool {
        object.finalizers().contains(&self.0)
    }

    /// Gives the object with the finalizer on it or with its deletion begun, or `None` if it is gone or has
    /// left the cache's selectors.
    pub(super) async fn add<K: Object>(
        &self,
        object: Arc<K>,
        cache: &Cache<K>,
        cx: &Context,
    ) -> Result<Option<Arc<K>>, Error> {
        let edit = |object: &K| {
            let wanted = !self.is_on(object) && object.meta().deletion_timestamp.is_none();
            wanted.then(|| object.finalizers().iter().chain([&self.0]).cloned().collect())
        };
        store(object, cache, cx, edit).await
    }

    pub(super) async fn remove<K: Object>(
        &self,
        object: Arc<K>,
        cache: &Cache<K>,
        cx: &Context,
    ) -> Result<(), Error> {
        let edit = |object: &K| {
            self.is_on(object)
                .then(|| object.finalizers().iter().filter(|name| **name != self.0).cloned().collect())
        };
        store(object, cache, cx, edit).await.map(drop)
    }
}

/// Writes the list that `edit` gives, on condition that it was made from the current one.
async fn store<K: Object>(
    mut object: Arc<K>,
    cache: &Cache<K>,
    cx: &Context,
    edit: impl Fn(&K) -> Option<Vec<String>>,
) -> Result<Option<Arc<K>>, Error> {
    let (kind, key) = (&cx.controller().kind, cx.key());
    let mut attempts = 0;
    while let Some(finalizers) = edit(&object) {
        attempts += 1;
        let body =
            json!({"metadata": {"finalizers": finalizers, "resourceVersion": object.resource_version()}});
        let reply = match cx.perform(Write::new(kind.clone(), key.clone(), Verb::MERGE, body)?).await {
            Err(error) if error.is_conflict() && attempts < ATTEMPTS => cx.get_uncached(kind, key).await,
            reply => reply,
        };
        let mut current: K = match reply {
            Err(error) if error.is_absent() => return Ok(None),
            reply => super::request::decode(kind, key, &reply?)?,
        };
        if current.meta().uid != object.meta().uid {
            return Ok(None);
        }
        // Outside the selectors, nothing would ever take a new finalizer off again.
        let is_adding = edit(&current).is_some_and(|names| names.len() > current.finalizers().len());
        if is_adding && has_left(cache, key).await? {
            return Ok(None);
        }
        cache.shape(&mut current);
        object = Arc::new(current);
        if attempts >= ATTEMPTS && edit(&object).is_some() {
            return Err(Error::usage(format!(
                "the finalizers of {kind} {key} do not stay as written: check its admission webhooks"
            )));
        }
    }
    Ok(Some(object))
}

async fn has_left<K: Object>(cache: &Cache<K>, key: &Key) -> Result<bool, Error> {
    let cache = cache.erased();
    match cache.target().filter(|target| !target.labels.is_empty() || !target.fields.is_empty()) {
        Some(target) => Ok(!target.locate(key).await?.present),
        None => Ok(false),
    }
}
