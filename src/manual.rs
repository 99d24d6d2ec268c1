//! Compiles the Rust snippets of the manual, as doctests. The tutorial's are files of one project, so
//! the crate in `tutorial/` builds those.

#[doc = include_str!("../docs/concepts.md")]
mod concepts {}
