//! The namespace and name of an object.

use std::{fmt, sync::Arc};

use kube::Resource;

/// An object's name, with its namespace if it has one. Cloning is cheap.
///
/// Calls that take a key also take a bare name or a `(namespace, name)` pair. A
/// [`Context`](crate::Context) looks a bare name up in the namespace of the object being reconciled.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(Arc<str>);

/// Ends a key's namespace. It sorts before all else, and is no slash, so that one in a name never reaches another
/// namespace.
const SEPARATOR: &str = "\0";

impl Key {
    /// A key with no namespace.
    pub fn named(name: &str) -> Self {
        Self::namespaced("", name)
    }

    /// A key in a namespace. An empty namespace is the same as none.
    pub fn namespaced(namespace: &str, name: &str) -> Self {
        if namespace.contains(SEPARATOR) {
            // No namespace has such a name, and cutting it short might name one that exists.
            return Self::namespaced(&namespace.replace(SEPARATOR, "\u{fffd}"), name);
        }
        Self([namespace, SEPARATOR, name].concat().into())
    }

    /// The key of an object.
    pub fn of(object: &impl Resource) -> Self {
        let meta = object.meta();
        Self::namespaced(meta.namespace.as_deref().unwrap_or(""), meta.name.as_deref().unwrap_or(""))
    }

    /// The namespace, if there is one.
    pub fn namespace(&self) -> Option<&str> {
        Some(self.split().0).filter(|namespace| !namespace.is_empty())
    }

    /// The name.
    pub fn name(&self) -> &str {
        self.split().1
    }

    fn split(&self) -> (&str, &str) {
        let end = self.0.bytes().position(|byte| byte == 0).unwrap_or_default();
        (&self.0[..end], &self.0[end + 1..])
    }

    /// Sorts before every key in `namespace`, or before all.
    pub(crate) fn first_in(namespace: Option<&str>) -> Self {
        Self::namespaced(namespace.unwrap_or(""), "")
    }

    /// `None` is all namespaces.
    pub(crate) fn is_in(&self, namespace: Option<&str>) -> bool {
        namespace.is_none() || self.namespace() == namespace
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace() {
            Some(namespace) => write!(f, "{namespace}/{}", self.name()),
            None => f.write_str(self.name()),
        }
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl serde::Serialize for Key {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl From<&Key> for Key {
    #[inline]
    fn from(key: &Key) -> Self {
        key.clone()
    }
}

impl From<&str> for Key {
    fn from(name: &str) -> Self {
        Self::named(name)
    }
}

impl From<&String> for Key {
    fn from(name: &String) -> Self {
        Self::named(name)
    }
}

impl From<String> for Key {
    fn from(name: String) -> Self {
        Self::named(&name)
    }
}

impl<N: AsRef<str>, M: AsRef<str>> From<(N, M)> for Key {
    fn from((namespace, name): (N, M)) -> Self {
        Self::namespaced(namespace.as_ref(), name.as_ref())
    }
}

/// Whether `name` is a DNS subdomain, as the names of most kinds must be.
pub(crate) fn is_subdomain(name: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    };
    name.len() <= 253 && name.split('.').all(is_label)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slash_in_a_name_does_not_make_a_namespace() {
        assert_eq!(Key::from("other/secret").namespace(), None);
        assert_ne!(Key::from(("a", "bc")), Key::from(("ab", "c")));
    }

    #[test]
    fn the_separator_in_either_part_does_not_reach_another_namespace() {
        let (in_name, in_namespace) = (Key::from("other\0secret"), Key::from(("other\0", "secret")));
        assert_eq!((in_name.namespace(), in_name.name()), (None, "other\0secret"));
        assert_eq!((in_namespace.namespace(), in_namespace.name()), (Some("other\u{fffd}"), "secret"));
    }

    #[test]
    fn keys_sort_by_namespace_first() {
        assert!(Key::from(("a", "z")) < Key::from(("ab", "a")));
    }
}
