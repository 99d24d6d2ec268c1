//! A Kubernetes controller runtime. It replaces `kube::runtime`, and keeps `kube::Client`,
//! `#[derive(CustomResource)]` and k8s-openapi.
//!
//! - To write an operator, declare controllers on a [`Manager`]. A reconciler reads and writes through
//!   its [`Context`], which wakes it for what it read and not for what it wrote.
//! - To make that a program that can also print its own install, see the module `app`, under the feature `app`.
//! - To see what a new version would do before it runs, make a [`plan`].
//! - To write an agent or an exporter, start a [`Cache`] and [subscribe](Cache::subscribe) to it.
//! - Either way, a [`Watch`] says which objects to follow.
//! - To run a reconciler that was written for `kube::runtime`, see [`compat`].
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use k8s_openapi::api::core::v1::ConfigMap;
//! use kubeloop::{Action, Context, Manager, Watch};
//!
//! async fn reconcile(object: Arc<ConfigMap>, cx: Context) -> Result<Action, kubeloop::Error> {
//!     println!("{} holds {:?}", cx.key(), object.data);
//!     Ok(Action::await_change())
//! }
//!
//! # async fn example(client: kube::Client) -> Result<(), kubeloop::Error> {
//! let mut manager = Manager::new();
//! manager.controller("printer", Watch::<ConfigMap>::all()).reconcile(reconcile);
//! manager.run(client).await
//! # }
//! ```
//!
//! The application picks the Kubernetes version, with one of k8s-openapi's features, and the TLS
//! library, with kube's. The feature `admin` adds the server for probes, metrics and the status page,
//! `secure-metrics` adds TLS and a check of the caller to the metrics,
//! and `webhooks` adds the module `webhook`, for admission and conversion.

// Data flows through these in one direction, and each knows only those before it:
// resource, wire, reflector, store, cache, api, write, children, status, events, plan,
// controller, lease, shard, monitor, serve, admin, manager, webhook, app, compat.

#[cfg(feature = "admin")]
mod admin;
mod api;
#[cfg(feature = "app")]
pub mod app;
mod cache;
mod children;
pub mod compat;
mod controller;
mod error;
mod events;
mod executor;
#[cfg(feature = "http2")]
pub mod http2;
mod lease;
mod manager;
// The pages are not in the package. Only this checkout's tests turn `admin` on by themselves.
#[cfg(all(doctest, feature = "admin"))]
mod manual;
mod monitor;
pub mod plan;
mod reflector;
mod resource;
#[cfg(any(feature = "admin", feature = "webhooks"))]
mod serve;
mod shard;
mod status;
mod store;
mod time;
#[cfg(feature = "webhooks")]
pub mod webhook;
mod wire;
mod write;

pub use cache::{
    Cache, Caches, Change, Connection, Health, Namespaces, Predicate, Subscription, Watch, predicate, wait,
};
pub use children::{Child, Predecessor};
pub use controller::{Action, Cleanup, Context, ControllerBuilder, Failure, ReadSummary, Retry, RunSummary};
pub use error::{Error, ErrorKind};
pub use events::Event;
/// Requests and responses, for routes of your own: see [`Manager::admin_route`].
#[cfg(feature = "admin")]
pub use http;
pub use lease::LeaderElection;
pub use manager::{Manager, Stop};
pub use monitor::Monitor;
/// The metrics library, for metrics of your own: see [`Manager::metrics`].
#[cfg(feature = "admin")]
pub use prometheus;
pub use resource::{Key, Object};
pub use shard::Sharding;
pub use status::{Readiness, Reasons, conditions};
pub use store::{Cached, Query};
#[cfg(feature = "_fuzzing")]
#[doc(hidden)]
pub use wire::properties;
pub use write::WriteOptions;
