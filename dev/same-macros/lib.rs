//! Has no code: it asks for every feature of `syn` that the workspace does.
//!
//! Cargo builds a crate again when a feature of any dependency differs, and nearly every crate depends on a macro that
//! depends on `syn`. A check of less than the whole workspace adds this crate, and so finds the macros built, and
//! k8s-openapi too. No library gains a feature by that, so the check hides nothing.
