//! Turns changes into runs of a reconciler.
//!
//! `core` decides what runs when. `runtime` feeds it and carries its decisions out. `context` is what a run
//! reads and writes through. `shared` holds what those two have in common, and `observe` shows it.

mod action;
mod assembly;
mod builder;
mod context;
mod core;
mod finalizer;
mod leavers;
mod members;
mod observe;
mod owners;
mod pause;
mod runtime;
mod shards;
mod shared;
mod source;
mod tenure;

pub use self::{
    action::{Action, Cleanup, Failure, Retry},
    builder::ControllerBuilder,
    context::Context,
    observe::{ReadSummary, RunSummary},
};
pub(crate) use self::{
    core::{ControllerReport, Obstacle},
    runtime::{Registration, Signals},
    shared::Controller,
};
#[cfg(feature = "admin")]
pub(crate) use self::{
    core::{Ending, Load},
    observe::Measured,
};
