//! Tests of the testkit, against the real servers.

mod cleanup;
mod faults;
mod gap;
mod operators;
mod plane;
mod support;
