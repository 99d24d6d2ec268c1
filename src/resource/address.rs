//! Where an object of any kind is stored.

use std::fmt;

use super::{GroupResource, Key};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Address {
    pub(crate) resource: GroupResource,
    pub(crate) key: Key,
}

impl Address {
    /// As in `deployments.apps shop/web`. A child's owner annotation stores this text.
    pub(crate) fn text(&self) -> String {
        let namespace = self.key.namespace();
        let slash = if namespace.is_some() { "/" } else { "" };
        [self.resource.as_str(), " ", namespace.unwrap_or_default(), slash, self.key.name()].concat()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text())
    }
}
