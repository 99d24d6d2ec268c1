//! The object that a request is about.

use std::{fmt, sync::Arc};

use crate::{
    Error, ErrorKind, Key,
    resource::{Address, Kind},
    wire::Call,
};

#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub(crate) kind: Arc<Kind>,
    /// The name is empty for a create that leaves it to the server.
    pub(crate) key: Key,
}

impl Target {
    pub(crate) fn address(&self) -> Address {
        Address { resource: self.kind.resource.clone(), key: self.key.clone() }
    }

    pub(crate) fn call(&self, verb: &'static str) -> Call<'_> {
        Call::on(verb, &self.kind, &self.key)
    }

    /// Another object of the same kind and namespace.
    pub(crate) fn sibling(&self, name: &str) -> Self {
        let key = Key::namespaced(self.key.namespace().unwrap_or_default(), name);
        Self { kind: self.kind.clone(), key }
    }

    pub(crate) fn vanished(&self) -> Error {
        Error::new(ErrorKind::Replaced, format!("{self} was deleted while it was being written"))
    }

    /// A name goes into a URL's path, where some would mean something other than one object.
    pub(crate) fn check_name(&self) -> Result<(), Error> {
        let is_unusable = |part: &str| matches!(part, "" | "." | "..") || part.contains(['/', '%']);
        if is_unusable(self.key.name()) || self.key.namespace().is_some_and(is_unusable) {
            let Self { kind, key } = self;
            return Err(Error::usage(format!("{:?} is not a valid name for {kind}", key.to_string())));
        }
        Ok(())
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.key)
    }
}
