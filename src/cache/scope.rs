//! Which objects a cache follows. Declarations with equal scopes can share one.

use std::{
    collections::BTreeSet,
    fmt::{self, Display},
    sync::Arc,
};

use super::{local_selector::LocalSelector, namespaces::Namespaces};
use crate::resource::Kind;

/// What a cache asks of the server.
#[derive(Clone, PartialEq)]
pub(crate) struct Scope {
    pub(crate) kind: Arc<Kind>,
    pub(crate) namespaces: Option<Namespaces>,
    pub(crate) labels: String,
    pub(crate) fields: String,
    /// It takes the place of `labels`.
    pub(crate) local: Option<LocalSelector>,
    /// The cache drops each object that is not being deleted.
    pub(crate) only_deleting: bool,
    pub(crate) json_only: bool,
    pub(crate) optional: bool,
}

impl Scope {
    pub(super) fn all(kind: Kind) -> Self {
        Self {
            kind: Arc::new(kind),
            namespaces: None,
            labels: String::new(),
            fields: String::new(),
            local: None,
            only_deleting: false,
            json_only: false,
            optional: false,
        }
    }

    /// Whether a change to an object can make the server stop sending it.
    pub(crate) fn can_be_left(&self) -> bool {
        !self.labels.is_empty() || !self.field_requirements().all(is_fixed)
    }

    /// The metadata of the objects with these `labels` that are being deleted, whichever of this scope's selectors they
    /// have left. What no object can leave stays, as a role may allow one name only.
    pub(crate) fn of_deleting(&self, labels: String) -> Self {
        let fixed: Vec<_> = self.field_requirements().filter(|it| is_fixed(it)).collect();
        Self {
            kind: Arc::new(Kind { metadata_only: true, dynamic: true, ..Kind::clone(&self.kind) }),
            labels,
            fields: fixed.join(","),
            local: None,
            only_deleting: true,
            ..self.clone()
        }
    }

    pub(crate) fn field_requirements(&self) -> impl Iterator<Item = &str> {
        let mut is_escaped = false;
        let is_separator = move |letter| {
            let was_escaped = is_escaped;
            is_escaped = letter == '\\' && !was_escaped;
            letter == ',' && !was_escaped
        };
        self.fields.split(is_separator).filter(|requirement| !requirement.is_empty())
    }

    /// The namespace of each watch that it needs now. `None` is all of them.
    pub(super) fn partitions(&self) -> BTreeSet<Option<String>> {
        match &self.namespaces {
            Some(namespaces) => namespaces.names().into_iter().map(Some).collect(),
            None => [None].into(),
        }
    }
}

/// The only metadata that a field selector can name are the name and the namespace, which never change.
fn is_fixed(requirement: &str) -> bool {
    requirement.trim_start().starts_with("metadata.")
}

/// The name of a cache. It stays the same when a set of namespaces changes.
impl Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.kind, if self.kind.metadata_only { " (metadata)" } else { "" })?;
        if let Some(local) = &self.local {
            write!(f, " [{}, or a finalizer]", local.text)?;
        }
        if self.only_deleting {
            write!(f, " [being deleted]")?;
        }
        [&self.labels, &self.fields]
            .iter()
            .filter(|text| !text.is_empty())
            .try_for_each(|text| write!(f, " [{text}]"))
    }
}
