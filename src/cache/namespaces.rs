//! A set of namespaces that caches follow.

use std::{collections::BTreeSet, fmt};

use tokio::sync::watch;

/// The namespaces that a cache covers, with one watch for each and no cluster-wide request.
///
/// Where the set never changes, pass an array or a `Vec` of names instead. Otherwise keep a clone,
/// and [`set`](Self::set) it at any time: every cache that was given it follows.
#[derive(Clone)]
pub struct Namespaces {
    names: watch::Sender<BTreeSet<String>>,
    /// Nobody has a handle to change it with, so another set with the same names is the same scope.
    fixed: bool,
}

impl Namespaces {
    /// A set that can change. Blank names are ignored, and an empty set covers nothing.
    pub fn new(names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self { names: watch::Sender::new(tidy(names)), fixed: false }
    }

    /// Replaces the set. Namespaces that stay are left alone. The objects of one that goes are
    /// announced as deleted, though they still exist: their finalizers do not run.
    pub fn set(&self, names: impl IntoIterator<Item = impl AsRef<str>>) {
        self.names.send_replace(tidy(names));
    }

    pub(crate) fn follow(&self) -> watch::Receiver<BTreeSet<String>> {
        self.names.subscribe()
    }
}

fn tidy(names: impl IntoIterator<Item = impl AsRef<str>>) -> BTreeSet<String> {
    names.into_iter().map(|name| name.as_ref().trim().to_owned()).filter(|name| !name.is_empty()).collect()
}

impl PartialEq for Namespaces {
    fn eq(&self, other: &Self) -> bool {
        self.names.same_channel(&other.names)
            || (self.fixed && other.fixed && *self.names.borrow() == *other.names.borrow())
    }
}

impl fmt::Debug for Namespaces {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.names.borrow().fmt(f)
    }
}

impl<S: AsRef<str>> From<Vec<S>> for Namespaces {
    fn from(names: Vec<S>) -> Self {
        Self { fixed: true, ..Self::new(names) }
    }
}

impl<S: AsRef<str>, const N: usize> From<[S; N]> for Namespaces {
    fn from(names: [S; N]) -> Self {
        Vec::from(names).into()
    }
}

impl From<&Namespaces> for Namespaces {
    fn from(namespaces: &Namespaces) -> Self {
        namespaces.clone()
    }
}
