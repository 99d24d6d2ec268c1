//! Feeds a controller's core, and carries out what it decides.

mod course;
mod dispatcher;
mod outcome;
mod plan;
mod registration;
mod run;

pub(super) use dispatcher::Dispatcher;
pub(crate) use dispatcher::Signals;
pub(crate) use registration::Registration;
pub(super) use run::{ErrorHook, GoneHook, Handler, Program};
