//! One write, as a machine with no I/O. Start with [`Machine`].
//!
//! An [`Intent`] says what to do next, given the [`Facts`]: `plain` for most verbs, `finalizers`, `holder`, `apply`,
//! and those in `children`. An apply is built from these parts:
//!
//! | Part | Question |
//! |---|---|
//! | `memory`, `proof` | Would it change nothing? |
//! | `fights` | Does somebody keep undoing it? |
//! | `takeover`, `parked` | Whose fields must it own first, so that they go? |
//! | `repair` | Which undeclared field makes the server refuse it? |

mod applier;
mod apply;
mod condition;
mod copied_labels;
pub(crate) mod digest;
mod facts;
mod field_set;
mod fights;
mod finalizers;
mod foresight;
mod hash;
mod holder;
mod intent;
mod machine;
mod manifest;
mod memory;
mod options;
mod parked;
mod plain;
mod proof;
mod repair;
mod request;
mod snapshot;
mod takeover;
mod target;

pub(crate) use applier::Applier;
pub(crate) use apply::{Apply, Inheritance, Prepared};
pub(crate) use condition::{
    CONFLICTS_BEFORE_TRUST, ONLY_IF_ABSENT, is_failed_guard, send_conditionally, set_default_propagation,
};
pub(crate) use facts::{Deletion, Facts, Holders, Life, Owner, Seen};
pub(crate) use field_set::manager_owns;
pub(crate) use fights::{Fight, Fights};
pub(crate) use finalizers::EditFinalizers;
pub(crate) use foresight::foresee_takeover;
pub(crate) use hash::quick_hash;
pub(crate) use holder::{ClaimFinalizers, Holder};
pub(crate) use intent::{Intent, Outcome, Question, Step};
pub(crate) use machine::Machine;
pub(crate) use manifest::{Manifest, is_content, serialize};
pub(crate) use memory::{AppliedConditions, Memo, Memory};
pub(crate) use options::Adoption;
pub use options::WriteOptions;
pub(crate) use plain::Plain;
pub(crate) use proof::owned_digest;
pub(crate) use repair::is_immutable;
pub(crate) use request::{Body, Purpose, Request, SentApply, Subresource, Verb};
pub(crate) use snapshot::{Live, Metadata, Snapshot};
pub(crate) use takeover::CONDITIONS;
pub(crate) use target::Target;
