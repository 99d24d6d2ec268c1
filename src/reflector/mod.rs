//! List, then watch: a state machine with no I/O and no clock, and its driver.

mod alarm;
mod batching;
mod check;
mod discovery;
mod driver;
mod list;
mod machine;
mod pace;
mod sink;
mod target;
#[cfg(test)]
mod tests;
mod watch;

pub(crate) use batching::Batching;
pub(crate) use discovery::{Discovery, Presence};
pub(crate) use driver::Reflector;
pub(crate) use sink::Sink;
pub(crate) use target::{Incoming, Located, Target, name_selector, with_name};
