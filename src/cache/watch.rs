//! The declaration of what to cache.

use std::{
    fmt::{self, Display},
    sync::Arc,
};

use kube::{core::ApiResource, discovery};
use serde::de::DeserializeOwned;

use super::{local_selector::LocalSelector, namespaces::Namespaces, predicate::Predicate, scope::Scope};
use crate::{
    Object,
    resource::{Kind, Selector},
    store::{Callback, Indexer, Storage},
    wire::Decoder,
};

/// Room for about 200 Pods, so a small operator never decodes an object twice.
const DEFAULT_DECODED_BUDGET: usize = 8 << 20;

/// Enough for a large rollout, and a few MiB of packed Pods if a subscriber stalls.
pub(super) const DEFAULT_BACKLOG: usize = 4096;

/// A kind, which of its objects to follow, and how to keep them.
///
/// The same value starts a [`Cache`](crate::Cache) or declares a kind to a controller. In a manager,
/// all declarations of one type and scope share one watch, with the indexes of all of them. Only
/// those that contradict each other (by transform, by two indexes of one name, or on whether the kind is
/// optional) get a watch each.
///
/// ```
/// # use k8s_openapi::api::core::v1::{Pod, Secret};
/// # use kube::core::PartialObjectMeta;
/// # use kubeloop::Watch;
/// let web = Watch::<Pod>::all().namespaces(["shop"]).labels("app=web");
/// let names_only = Watch::<PartialObjectMeta<Secret>>::all();
/// ```
#[derive(Clone)]
#[must_use]
pub struct Watch<K> {
    pub(crate) scope: Scope,
    /// The namespaces were chosen here, so the manager's do not apply.
    pub(crate) own_namespaces: bool,
    pub(crate) storage: Storage<K>,
    pub(crate) decoded_budget: usize,
    pub(crate) backlog: usize,
    pub(crate) compressed: bool,
    pub(crate) predicate: Option<Predicate<K>>,
}

impl<K: Object<DynamicType = ()>> Watch<K> {
    /// Every object of a kind that is known at compile time.
    pub fn all() -> Self {
        Self::of(Scope::all(Kind::new::<K>(&())))
    }
}

impl<K: Object<DynamicType = ApiResource>> Watch<K> {
    /// Every object of a kind that is described at run time, as discovery gives it.
    pub fn dynamic(resource: &ApiResource, scope: &discovery::Scope) -> Self {
        let namespaced = *scope == discovery::Scope::Namespaced;
        Self::of(Scope::all(Kind { namespaced, ..Kind::new::<K>(resource) }))
    }
}

impl<K: Object> Watch<K> {
    pub(crate) fn of(scope: Scope) -> Self {
        Self {
            scope,
            own_namespaces: false,
            storage: Storage::new(),
            decoded_budget: DEFAULT_DECODED_BUDGET,
            backlog: DEFAULT_BACKLOG,
            compressed: false,
            predicate: None,
        }
    }

    /// Only these namespaces. It has no effect on a kind that has none.
    ///
    /// Default: those of the manager, and otherwise all.
    pub fn namespaces(mut self, namespaces: impl Into<Namespaces>) -> Self {
        self.scope.namespaces = self.scope.kind.namespaced.then(|| namespaces.into());
        self.own_namespaces = true;
        self
    }

    /// All namespaces, even in a manager that is limited to some.
    pub fn all_namespaces(mut self) -> Self {
        self.scope.namespaces = None;
        self.own_namespaces = true;
        self
    }

    /// Only objects that match a label selector: text as for `kubectl -l`, or a `kube::core::Selector`.
    /// An object that stops matching is announced as deleted. A second call narrows the first.
    pub fn labels(mut self, selector: impl Display) -> Self {
        narrow(&mut self.scope.labels, &selector);
        self
    }

    /// Only objects that match a field selector, such as `spec.nodeName=node-1`.
    /// A second call narrows the first.
    pub fn fields(mut self, selector: impl Display) -> Self {
        narrow(&mut self.scope.fields, &selector);
        self
    }

    /// Drops the updates that `predicate` rejects, before they wake a controller or reach a
    /// subscriber. The cache itself still follows every change. Default: none is dropped.
    pub fn when(mut self, predicate: Predicate<K>) -> Self {
        self.predicate = Some(predicate.and_maybe(self.predicate));
        self
    }

    /// Adds an index, for [`Query::index`](crate::Query::index). `keys` gives an object's keys in it.
    ///
    /// Every version of every object is then decoded as it arrives, on the watch's own task.
    pub fn index<F, I>(mut self, name: &str, keys: F) -> Self
    where
        F: Fn(&K) -> I + Send + Sync + 'static,
        I: IntoIterator<Item: Into<String>>,
    {
        let keys = move |object: &K| keys(object).into_iter().map(Into::into).collect();
        self.storage.indexes.insert(name.into(), Indexer::Whole(Callback::new::<F>(Arc::new(keys))));
        self
    }

    /// An [`index`](Self::index) that decodes only [a part](crate::Cached::decode_part) of each object. An object that
    /// does not fit `P` counts as one that does not decode.
    pub fn index_part<P: DeserializeOwned, F, I>(mut self, name: &str, keys: F) -> Self
    where
        F: Fn(P) -> I + Send + Sync + 'static,
        I: IntoIterator<Item: Into<String>>,
    {
        let keys = move |decoder: Decoder, encoding, bytes: &[u8]| {
            Ok(keys(decoder.decode_part(encoding, bytes)?).into_iter().map(Into::into).collect())
        };
        self.storage.indexes.insert(name.into(), Indexer::Part(Callback::new::<F>(Arc::new(keys))));
        self
    }

    /// Changes each object before it is indexed and stored, usually to drop what nobody reads.
    /// Of the metadata, only changes to labels, annotations and managed fields are kept, and
    /// selectors go by the labels that the server has. A second transform runs after the first.
    ///
    /// Every version of every object is then decoded as it arrives. Never
    /// [`replace`](crate::Context::replace) with a transformed object: what it lacks would be erased.
    pub fn transform<F: Fn(&mut K) + Send + Sync + 'static>(mut self, transform: F) -> Self {
        self.storage.transforms.push(Callback::new::<F>(Arc::new(transform)));
        self
    }

    /// Keeps `metadata.managedFields`. Default: dropped, as they are about half of a Pod.
    pub fn keep_managed_fields(mut self) -> Self {
        self.storage.managed_fields = true;
        self
    }

    /// Keeps one field manager's `managedFields` entries, for `Identified::stored` alone.
    pub(crate) fn keep_fields_of(mut self, manager: &str) -> Self {
        self.storage.managers.insert(manager.into());
        self
    }

    /// Follows an object outside the label selector too, while it has one of these finalizers. A selector that
    /// does not parse is left for the server to refuse.
    pub(crate) fn keep_finalized(mut self, finalizers: Vec<String>) -> Self {
        if let Some(labels) =
            Selector::parse(&self.scope.labels).ok().filter(|_| !self.scope.labels.is_empty())
        {
            let text = std::mem::take(&mut self.scope.labels);
            self.scope.local = Some(LocalSelector { text, labels, finalizers });
        }
        self
    }

    /// Declares that the kind may not be installed. While the API server says that it does not serve the
    /// kind, the cache is synced and empty, and [`Health::served`](crate::Health::served) is false. It
    /// notices the kind within seconds of its arrival, and needs no rights on CRDs for that.
    ///
    /// A kind that is served but forbidden is still an error. Default: an absent kind is an error too.
    pub fn optional(mut self) -> Self {
        self.scope.optional = true;
        self
    }

    /// Roughly how many bytes of recently read objects stay decoded. Any other is decoded when it is
    /// read. A shared cache takes the largest budget that it is given. Default: 8 MiB.
    pub fn decoded_budget(mut self, bytes: usize) -> Self {
        self.decoded_budget = bytes;
        self
    }

    /// How many changes may wait for one subscriber before they are merged by object. Default: 4,096.
    pub fn backlog(mut self, changes: usize) -> Self {
        self.backlog = changes;
        self
    }

    /// Lists in gzipped pages, which pays on a slow link to the API server and costs time on a fast one. A
    /// shared cache does so if any user asks before it starts. Default: a streaming list, not compressed.
    #[cfg(feature = "gzip")]
    pub fn compressed_lists(mut self) -> Self {
        self.compressed = true;
        self
    }

    /// Asks for JSON only. Default: protobuf for k8s-openapi types and for metadata, JSON for the rest.
    pub fn json_only(mut self) -> Self {
        self.scope.json_only = true;
        self
    }
}

pub(super) fn narrow(selector: &mut String, by: &dyn Display) {
    let by = by.to_string();
    if !selector.is_empty() && !by.trim().is_empty() {
        selector.push(',');
    }
    selector.push_str(by.trim());
}

impl<K> fmt::Debug for Watch<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Watch({})", self.scope)
    }
}
