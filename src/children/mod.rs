//! The objects that a reconciled object owns. `docs/reference/children.md` gives the rules, and nothing here does I/O.
//!
//! | Part | Question |
//! |---|---|
//! | `marks`, `claim` | Whose is this object? |
//! | `link` | May it be tied to this owner, and how? |
//! | `apply`, `create`, `prune` | The writes, each an [`Intent`](crate::write::Intent) |
//! | `recreate`, `earlier`, `quota` | May it be deleted to be made again? |
//! | `expiry` | Has this Job run already? |
//! | `ledger` | What has the run named, and did all go well? |

mod apply;
mod claim;
mod create;
mod earlier;
pub(crate) mod expiry;
mod handle;
mod identity;
mod ledger;
mod link;
pub(crate) mod marks;
mod prune;
mod quota;
mod recreate;
#[cfg(test)]
mod tests;

pub(crate) use apply::ApplyChild;
pub(crate) use claim::{Claim, Parent, is_of_kind};
pub(crate) use create::{CreateChild, FindChild};
pub use handle::Child;
pub(crate) use identity::ControllerIdentity;
pub use identity::Predecessor;
pub(crate) use ledger::{Ledger, PruneRequest};
pub(crate) use link::Tie;
pub(crate) use prune::PruneChild;
