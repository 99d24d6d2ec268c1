//! The control plane, the operator, and the means to check on them.

use std::{fmt::Debug, net::SocketAddr, time::Duration};

use anyhow::{Context, Result, ensure};
use k8s_openapi::{NamespaceResourceScope, api::apps::v1::Deployment};
use kube::{
    Api, Client, CustomResourceExt, Resource,
    api::{DeleteParams, Patch, PatchParams, PostParams},
};
use kubeloop::{Manager, Object};
use kubeloop_testkit::{ControlPlane, GarbageCollector, Operator, Proxy};
use serde_json::{Value, json};

use crate::operator::{self, Website, WebsiteStatus};

/// Only ever waited out when something is wrong.
pub const PATIENCE: Duration = Duration::from_mins(1);

pub trait Kind: Object<DynamicType = ()> + Resource<Scope = NamespaceResourceScope> + Debug {}
impl<K: Object<DynamicType = ()> + Resource<Scope = NamespaceResourceScope> + Debug> Kind for K {}

/// The story's own requests go straight to the server. The operator's go through `proxy`.
pub struct Stage {
    operator: Operator,
    _collector: GarbageCollector,
    pub admin: SocketAddr,
    pub proxy: Proxy,
    pub client: Client,
    pub plane: ControlPlane,
}

impl Stage {
    pub async fn set() -> Result<Self> {
        println!("Starting a private etcd and kube-apiserver, and the website operator.");
        let plane = ControlPlane::start().await?;
        plane.create_namespace("default").await?;
        plane.install_crd(&Website::crd()).await?;
        let proxy = plane.proxy().await;

        let mut manager = Manager::new();
        operator::declare(&mut manager)?;
        let admin = manager.admin("127.0.0.1:0")?;
        let operator = Operator::start(manager, proxy.client());
        let collector = plane.collect_garbage::<Deployment>();
        let stage = Self { operator, _collector: collector, admin, proxy, client: plane.client(), plane };
        stage.settle().await?;
        Ok(stage)
    }

    /// Stops the operator, and then the servers.
    pub async fn strike(self) -> Result<()> {
        Ok(self.operator.stop().await?)
    }

    /// Waits until the operator has seen everything and has nothing left to do, so that a count of
    /// runs is final.
    pub async fn settle(&self) -> Result<()> {
        Ok(self.operator.monitor().idle(PATIENCE).await?)
    }

    pub fn api<K: Kind>(&self) -> Api<K> {
        Api::default_namespaced(self.client.clone())
    }

    pub async fn create<K: Kind>(&self, name: &str, mut body: Value) -> Result<K> {
        body["metadata"]["name"] = name.into();
        (body["apiVersion"], body["kind"]) = (json!(K::api_version(&())), json!(K::kind(&())));
        Ok(self.api().create(&PostParams::default(), &serde_json::from_value(body)?).await?)
    }

    pub async fn edit<K: Kind>(&self, name: &str, patch: Value) -> Result<K> {
        Ok(self.api().patch(name, &PatchParams::default(), &Patch::Merge(patch)).await?)
    }

    pub async fn delete<K: Kind>(&self, name: &str) -> Result<()> {
        self.api::<K>().delete(name, &DeleteParams::default()).await?;
        Ok(())
    }

    /// The object as JSON, which is null if there is none.
    pub async fn get<K: Kind>(&self, name: &str) -> Result<Value> {
        Ok(json!(self.api::<K>().get_opt(name).await?))
    }

    pub async fn status(&self, name: &str) -> Result<WebsiteStatus> {
        self.api::<Website>().get(name).await?.status.with_context(|| format!("{name} has no status"))
    }

    /// Checks how many runs a Website has had, once the operator is idle.
    pub async fn check_runs(&self, name: &str, expected: i64) -> Result<()> {
        self.settle().await?;
        check(&format!("runs of {name} so far"), self.status(name).await?.reconciles, expected)
    }
}

/// Prints what was found, or fails if it is not what was expected.
pub fn check(what: &str, found: impl Into<Value>, expected: impl Into<Value>) -> Result<()> {
    let (found, expected) = (found.into(), expected.into());
    ensure!(found == expected, "wrong outcome: {what}: {found}, where {expected} was expected");
    println!("   ok  {what}: {found}");
    Ok(())
}
