//! A label selector that the cache applies in the server's place, so that an object which stops matching stays in
//! sight until its finalizer is off.

use kube::api::ObjectMeta;

use crate::resource::{Labels, Selector};

#[derive(Clone, PartialEq)]
pub(crate) struct LocalSelector {
    pub(crate) text: String,
    pub(super) labels: Selector,
    pub(super) finalizers: Vec<String>,
}

impl LocalSelector {
    pub(crate) fn selects(&self, labels: Labels<'_>) -> bool {
        self.labels.matches(labels)
    }

    /// An object whose finalizers cannot be read is kept, as it may have one of these.
    pub(super) fn keeps(&self, labels: Labels<'_>, metadata: impl Fn() -> Option<ObjectMeta>) -> bool {
        self.selects(labels)
            || metadata()
                .is_none_or(|it| it.finalizers.iter().flatten().any(|name| self.finalizers.contains(name)))
    }
}
