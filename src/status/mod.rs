//! Whether an object has reached the state that its spec asks for, and the conditions that say so. No I/O.
//!
//! `readiness` judges one object. `summary` turns a run and its children into conditions, and `patch` says how to
//! put those into a stored status, in the form that `schema` has found the CRD to take. `write` takes that patch
//! through conflicts and refusals. `apply` does as much for the conditions in a status that the reconciler applies,
//! by what `list` finds of their other writers, and `notes` stores which they are.

mod apply;
mod built_in;
pub mod conditions;
mod custom;
mod list;
mod notes;
mod patch;
mod readiness;
mod reasons;
mod rule;
mod schema;
mod stored;
mod summary;
#[cfg(test)]
mod tests;
mod write;

pub(crate) use apply::ApplyStatus;
pub(crate) use readiness::Assessment;
pub use readiness::Readiness;
pub use reasons::Reasons;
pub(crate) use schema::ConditionSchema;
pub(crate) use stored::{StoredChild, depends_on_status, readiness_changed, report_changed};
pub(crate) use summary::{Declared, RunFailure, Wanted};
pub(crate) use write::{SetConditions, conditions_manager, remove_blank_readiness};
