//! Tests of the testkit, against the real servers.

mod cleanup;
mod faults;
mod gap;
mod plane;
mod support;
