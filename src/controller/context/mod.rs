//! What a run reads and writes through.
//!
//! The calls in `writes` and `children` only say what is wanted. The machines of `crate::write` and `crate::children`
//! decide, on the facts that `look` takes from the caches, and `driver` and `send` do what they say.

mod children;
mod conclusion;
mod conditions;
mod driver;
mod effect;
mod finalizer;
mod given;
mod handle;
mod jobs;
mod look;
mod other_shards;
mod outside;
mod own_object;
mod paused;
mod planned_reads;
mod prune;
mod readiness;
mod reads;
mod send;
mod writes;

pub(super) use finalizer::Claimed;
pub use handle::Context;
pub(super) use handle::RunSetup;
pub(super) use own_object::Given;
