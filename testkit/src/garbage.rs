//! Deletes children whose owners are gone, which a bare API server leaves undone.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Preconditions},
    discovery::{self, Scope},
};
use tokio::task::JoinHandle;

const SWEEP_INTERVAL: Duration = Duration::from_millis(200);

/// Keeps [garbage collection](crate::ControlPlane::collect_garbage) going until it is dropped.
///
/// It sweeps five times a second. An owner is gone when no object has its kind, name and UID. An owner of a
/// kind that is not served counts as present. Foreground and orphaning deletion are not carried out.
#[derive(Debug)]
#[must_use = "collection stops when this is dropped"]
pub struct GarbageCollector(JoinHandle<()>);

impl GarbageCollector {
    pub(crate) fn start(client: Client, kind: ApiResource) -> Self {
        let mut sweeper = Sweeper { client, kind, owner_kinds: HashMap::new() };
        Self(tokio::spawn(async move {
            loop {
                if let Err(error) = sweeper.sweep().await {
                    tracing::debug!(%error, kind = sweeper.kind.kind, "cannot look for garbage");
                }
                tokio::time::sleep(SWEEP_INTERVAL).await;
            }
        }))
    }
}

impl Drop for GarbageCollector {
    fn drop(&mut self) {
        self.0.abort();
    }
}

type AnyError = Box<dyn std::error::Error + Send + Sync>;

struct Sweeper {
    client: Client,
    kind: ApiResource,
    owner_kinds: HashMap<GroupVersionKind, (ApiResource, Scope)>,
}

impl Sweeper {
    async fn sweep(&mut self) -> kube::Result<()> {
        for child in self.api(&self.kind, None).list(&ListParams::default()).await? {
            if child.owner_references().is_empty() || child.metadata.deletion_timestamp.is_some() {
                continue;
            }
            if let Err(error) = self.delete_if_orphaned(&child).await {
                tracing::debug!(%error, kind = self.kind.kind, name = child.name_any(), "cannot collect");
            }
        }
        Ok(())
    }

    async fn delete_if_orphaned(&mut self, child: &DynamicObject) -> Result<(), AnyError> {
        let namespace = child.metadata.namespace.as_deref();
        for owner in child.owner_references() {
            if self.exists(owner, namespace).await? {
                return Ok(());
            }
        }
        // The child may have been adopted or replaced since it was listed.
        let unchanged = Preconditions { uid: child.uid(), resource_version: child.resource_version() };
        let params = DeleteParams::background().preconditions(unchanged);
        self.api(&self.kind, namespace).delete(&child.name_any(), &params).await?;
        Ok(())
    }

    async fn exists(&mut self, owner: &OwnerReference, namespace: Option<&str>) -> Result<bool, AnyError> {
        let kind = owner.api_version.parse::<kube::core::GroupVersion>()?.with_kind(&owner.kind);
        if !self.owner_kinds.contains_key(&kind) {
            let (resource, capabilities) = discovery::pinned_kind(&self.client, &kind).await?;
            self.owner_kinds.insert(kind.clone(), (resource, capabilities.scope));
        }
        let api = match &self.owner_kinds[&kind] {
            (resource, Scope::Cluster) => self.api(resource, None),
            (resource, Scope::Namespaced) => {
                self.api(resource, Some(namespace.ok_or("a cluster-scoped object has a namespaced owner")?))
            }
        };
        let found = api.get_opt(&owner.name).await?;
        Ok(found.is_some_and(|found| found.metadata.uid.as_ref() == Some(&owner.uid)))
    }

    fn api(&self, kind: &ApiResource, namespace: Option<&str>) -> Api<DynamicObject> {
        match namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, kind),
            None => Api::all_with(self.client.clone(), kind),
        }
    }
}
