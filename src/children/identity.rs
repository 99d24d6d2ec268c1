//! The names by which a controller knows its own work in a cluster.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use super::marks::{applied_annotation, children_finalizer};

/// A name under which an earlier version of a controller did its work: see
/// [`succeeds`](crate::ControllerBuilder::succeeds).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Predecessor<'a> {
    /// A kubeloop controller of this name, and the field manager of the same name.
    Controller(&'a str),
    /// Whatever wrote as this field manager. `kubectl get -o yaml --show-managed-fields` shows it on a child. For an
    /// operator in Go it is the name of the program, often `manager`.
    FieldManager(&'a str),
    /// A finalizer whose work this controller's own now does.
    Finalizer(&'a str),
    /// This controller, when the watch of its own kind had these selectors. Either may be empty.
    Selectors {
        /// As it was given to [`Watch::labels`](crate::Watch::labels).
        labels: &'a str,
        /// As it was given to [`Watch::fields`](crate::Watch::fields).
        fields: &'a str,
    },
}

pub(crate) struct ControllerIdentity {
    pub(crate) name: Arc<str>,
    pub(crate) manager: Arc<str>,
    pub(crate) former_names: Vec<String>,
    pub(crate) former_managers: Arc<[String]>,
    pub(crate) former_finalizers: Vec<String>,
    /// Each is a label selector and a field selector.
    pub(crate) former_selectors: Vec<(String, String)>,
    /// Another controller of the same kind writes, or wrote, as one of its managers. A manager's name then does not
    /// show whose a child is.
    shares_a_manager: AtomicBool,
}

impl ControllerIdentity {
    pub(crate) fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            manager: name.into(),
            former_names: Vec::new(),
            former_managers: Arc::default(),
            former_finalizers: Vec::new(),
            former_selectors: Vec::new(),
            shares_a_manager: AtomicBool::new(false),
        }
    }

    pub(crate) fn succeed(&mut self, predecessor: Predecessor<'_>) {
        match predecessor {
            Predecessor::Controller(name) => {
                self.former_names.push(name.into());
                self.succeed(Predecessor::FieldManager(name));
            }
            Predecessor::FieldManager(name) => {
                self.former_managers = self.former_managers.iter().cloned().chain([name.into()]).collect();
            }
            Predecessor::Finalizer(name) => self.former_finalizers.push(name.into()),
            Predecessor::Selectors { labels, fields } => {
                self.former_selectors.push((labels.trim().into(), fields.trim().into()));
            }
        }
    }

    /// For a controller of the same kind.
    pub(crate) fn meet(&self, colleague: &Self) {
        if colleague.managers().any(|manager| self.wrote_as(manager)) {
            self.shares_a_manager.store(true, Ordering::Relaxed);
            colleague.shares_a_manager.store(true, Ordering::Relaxed);
        }
    }

    /// The present one first.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&*self.name).chain(self.former_names.iter().map(String::as_str))
    }

    /// The present one first.
    pub(crate) fn managers(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&*self.manager).chain(self.former_managers.iter().map(String::as_str))
    }

    /// The finalizers that hold an owner for its children in other namespaces. The present one is first.
    pub(crate) fn children_finalizers(&self) -> Vec<String> {
        self.names().map(children_finalizer).collect()
    }

    pub(super) fn is_called(&self, name: &str) -> bool {
        self.names().any(|own| own == name)
    }

    pub(super) fn wrote_as(&self, manager: &str) -> bool {
        self.managers().any(|own| own == manager)
    }

    pub(super) fn applied_annotations(&self) -> impl Iterator<Item = String> {
        self.managers().map(applied_annotation)
    }

    pub(super) fn shares_a_manager(&self) -> bool {
        self.shares_a_manager.load(Ordering::Relaxed)
    }
}
