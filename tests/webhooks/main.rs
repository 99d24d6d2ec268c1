//! Webhooks, as the real API server calls them.

mod admission;
mod certificates;
mod conversion;
mod faults;
mod harness;
mod lifecycle;
mod lockout;
mod manifests;
mod moving_children;
mod overload;
mod partial_objects;
mod replicas;
#[path = "../support/mod.rs"]
mod support;

/// The `database` example's resource and webhooks.
#[path = "../../examples/database"]
mod database {
    pub mod resource;
    pub mod v1alpha1;
    pub mod webhooks;
}
