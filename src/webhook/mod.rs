//! Admission and conversion webhooks, with certificates that need no other operator. Needs the feature
//! `webhooks`.
//!
//! Declare handlers on a [`Webhooks`], print its manifests, and hand it to
//! [`Manager::webhooks`](crate::Manager::webhooks).
//!
//! ```no_run
//! use k8s_openapi::api::apps::v1::Deployment;
//! use kube::ResourceExt;
//! use kubeloop::{
//!     Manager,
//!     webhook::{Hook, Request, Verdict, Webhooks},
//! };
//!
//! async fn has_team(request: &Request<Deployment>) -> anyhow::Result<Verdict> {
//!     Ok(match request.object.labels().get("team") {
//!         Some(_) => Verdict::allow(),
//!         None => Verdict::invalid("metadata.labels", "the label \"team\" is required"),
//!     })
//! }
//!
//! # async fn example(client: kube::Client) -> Result<(), kubeloop::Error> {
//! let mut webhooks = Webhooks::new("teams");
//! webhooks.service("teams-system", "teams", 443)?;
//! webhooks.validate(Hook::new("team.example.com"), has_team);
//!
//! let mut manager = Manager::new();
//! manager.webhooks(webhooks)?;
//! manager.run(client).await
//! # }
//! ```

mod admission;
mod builder;
mod certificates;
mod conversion;
mod endpoint;
mod lifecycle;
mod lockout;
mod manifests;
mod metrics;
#[cfg(feature = "app")]
mod outline;
mod patch;
#[cfg(any(test, feature = "_fuzzing"))]
#[doc(hidden)]
pub mod properties;
mod reviewer;
mod server;

pub use admission::{Hook, Operation, Request, Verdict};
pub use builder::Webhooks;
pub use conversion::Conversion;
#[cfg(feature = "app")]
pub(crate) use {
    certificates::FIELD_MANAGER,
    outline::{Converter, Outline},
};
