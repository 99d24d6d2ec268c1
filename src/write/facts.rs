//! All that a write knows when it decides.

use std::{collections::BTreeMap, sync::Arc};

use tokio::time::Instant;

use super::{fights::Fight, memory::Memo, request::Request, snapshot::Live};
use crate::{Error, resource::Address};

pub(crate) struct Facts {
    pub(crate) object: Seen,
    /// The object's newest known version, where a condition on it is of use.
    pub(crate) version: Option<String>,
    pub(crate) owner: Owner,
    /// The server was asked about the owner after the last look at the object.
    pub(crate) is_owner_fresh: bool,
    /// Whether that answer reads as what the run was given, once that has been asked.
    pub(crate) is_owner_as_given: Option<bool>,
    /// Whether the owner is still within the controller's selectors, once that has been asked.
    pub(crate) is_owner_selected: Option<bool>,
    /// Whether the kind has the `scale` subresource, once that has been asked.
    pub(crate) has_scale: Option<bool>,
    /// How many of this write's requests have found the object changed.
    pub(crate) conflicts: u32,
    /// What earlier runs left about this object. The write updates it.
    pub(crate) memo: Option<Memo>,
    /// Set by a write that finds itself in a fight over a field.
    pub(crate) fight: Option<Fight>,
    /// Set by an apply: the undeclared fields that it removes, as the server would refuse it otherwise.
    pub(crate) displaced: Vec<String>,
    /// Set by an apply that is in effect: the requests that remove what it has [parked](super::parked).
    pub(crate) releases: Vec<Request>,
    pub(crate) now: Instant,
}

impl Facts {
    pub(crate) fn new(owner: Owner, now: Instant) -> Self {
        Self {
            object: Seen::Unknown,
            version: None,
            owner,
            is_owner_fresh: false,
            is_owner_as_given: None,
            is_owner_selected: None,
            has_scale: None,
            conflicts: 0,
            memo: None,
            fight: None,
            displaced: Vec::new(),
            releases: Vec::new(),
            now,
        }
    }

    /// Whether a field that somebody has changed may be put back yet. If not, the write is in a fight.
    pub(crate) fn may_mend(&mut self, object: &Address, field: &str) -> bool {
        let fights = self.memo.as_ref().and_then(|memo| memo.fights.as_ref());
        self.fight = fights.and_then(|fights| fights.forbids(object, field, self.now));
        self.fight.is_none()
    }

    pub(crate) fn count_mend(&mut self, object: &Address, field: &str, rival: Option<String>) {
        let fights = self.memo.get_or_insert_default().fights.get_or_insert_default();
        self.fight = fights.mended(object, field, rival, self.now);
    }

    pub(crate) fn live(&self) -> Option<Arc<Live>> {
        if let Seen::Present(live) = &self.object { Some(live.clone()) } else { None }
    }
}

/// What is known of the object that a write is for.
#[derive(Clone)]
pub(crate) enum Seen {
    Unknown,
    /// A cache that would hold it does not. That cache may lag.
    NotCached,
    /// The server said so, with this error.
    Absent(Error),
    /// The role does not allow a look at it.
    Unreadable(Error),
    Present(Arc<Live>),
}

/// The labels of an object that name the [holders](super::Holder) of its finalizers.
pub(crate) type Holders = BTreeMap<String, String>;

/// The object being reconciled, as its run last saw it.
#[derive(Clone, Default)]
#[expect(clippy::struct_excessive_bools, reason = "these are independent facts of a run")]
pub(crate) struct Owner {
    pub(crate) life: Life,
    pub(crate) version: String,
    pub(crate) finalizers: Vec<String>,
    pub(crate) holders: Holders,
    pub(crate) has_labels: bool,
    /// Its annotations that tell of finished Jobs.
    pub(crate) finished_jobs: BTreeMap<String, String>,
    /// None of its children can have been collected unnoticed: this is its first run, or the server has said
    /// during this one that it is alive.
    pub(crate) is_trusted: bool,
    /// Somebody else has changed it since the run was given it.
    pub(crate) has_changed: bool,
    /// The same for its spec.
    pub(crate) has_new_spec: bool,
    /// Its finalizer's cleanup is running.
    pub(crate) is_in_cleanup: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Life {
    #[default]
    Alive,
    /// With what its delete asks for `now`, and all that it was `ever` seen to ask for.
    Deleting {
        now: Deletion,
        ever: Deletion,
    },
    Gone,
}

/// What a delete asks of the garbage collector. Each is a finalizer that the collector takes off when it
/// has done its part, and nothing else on the object records it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Deletion {
    pub(crate) orphans: bool,
    pub(crate) foreground: bool,
}

impl Deletion {
    pub(crate) fn of(finalizers: &[String]) -> Self {
        let has = |wanted| finalizers.iter().any(|name| name == wanted);
        Self { orphans: has("orphan"), foreground: has("foregroundDeletion") }
    }

    pub(crate) fn or(self, other: Self) -> Self {
        Self { orphans: self.orphans || other.orphans, foreground: self.foreground || other.foreground }
    }
}
