//! Packed objects, indexes, and the budget of decoded ones.

mod entry;
mod intake;
mod pack;
mod query;
#[cfg(test)]
pub(crate) mod samples;
mod shelf;
mod table;

pub use entry::Cached;
pub(crate) use entry::{Identified, Identity};
pub(crate) use intake::{Callback, Intake, Storage};
pub(crate) use query::Filter;
pub use query::Query;
pub(crate) use shelf::Shelf;
pub(crate) use table::Table;
