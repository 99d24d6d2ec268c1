//! The RBAC rules that follow from a manager's declarations.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::rbac::v1::{ClusterRole, PolicyRule};
use kube::api::ObjectMeta;

use super::Manager;
use crate::{Error, Object, wire::Kind};

/// The verbs for each API group and resource.
#[derive(Clone, Default)]
pub(super) struct Rights(BTreeMap<(String, String), BTreeSet<String>>);

impl Rights {
    fn add(&mut self, group: &str, resource: &str, verbs: &[&str]) {
        let known = self.0.entry((group.into(), resource.into())).or_default();
        known.extend(verbs.iter().map(|&verb| verb.into()));
    }

    /// A dynamic kind is described by text from anywhere. One that is called `*` does not exist.
    fn add_kind(&mut self, kind: &Kind, subresource: &str, verbs: &[&str]) {
        if !kind.to_string().contains('*') {
            self.add(&kind.group, &format!("{}{subresource}", kind.plural), verbs);
        }
    }
}

impl Manager {
    /// The role that this manager needs for what has been declared so far. It needs no cluster, and the
    /// same declarations give the same rules in the same order.
    ///
    /// | Declaration | Rights |
    /// |---|---|
    /// | Any cached kind | `get`, `list`, `watch` |
    /// | A controller's kind, outside Kubernetes' own API groups | `patch` on its `status` |
    /// | `finalizer` | `patch` on the controller's kind |
    /// | `owns` | `create`, `patch`, `delete`; `update` on the owner's `finalizers` |
    /// | `emits_events` | `create`, `patch` on Events |
    /// | `leader_election` | `create` on Leases; `get`, `list`, `watch`, `update` on the one |
    ///
    /// Whatever else a reconciler or a task does needs a [`grant`](Self::grant).
    pub fn cluster_role(&self, name: &str) -> ClusterRole {
        let mut rights = self.grants.clone();
        for cache in self.caches.live() {
            rights.add_kind(&cache.scope().kind, "", &["get", "list", "watch"]);
        }
        for declared in &self.controllers {
            let primary = &declared.primary;
            if !is_kubernetes_group(&primary.group) {
                rights.add_kind(primary, "/status", &["patch"]);
            }
            if declared.finalizers > 0 {
                rights.add_kind(primary, "", &["patch"]);
            }
            for owned in &declared.owned {
                // Where OwnerReferencesPermissionEnforcement is on, adopting an object takes `delete` on
                // it, and `blockOwnerDeletion` takes the right to the owner's finalizers.
                rights.add_kind(owned, "", &["create", "patch", "delete"]);
                rights.add_kind(primary, "/finalizers", &["update"]);
            }
            if declared.emits_events() {
                rights.add("events.k8s.io", "events", &["create", "patch"]);
            }
        }
        let lease = self.election.as_ref().map(|election| {
            // RBAC does not know the name of what is being created.
            rights.add(LEASE_GROUP, "leases", &["create"]);
            let verbs = ["get", "list", "update", "watch"].map(Into::into);
            let any = rule(LEASE_GROUP.into(), "leases".into(), verbs.into());
            PolicyRule { resource_names: Some(vec![election.name.clone()]), ..any }
        });
        let rules = rights.0.into_iter().map(|((group, resource), verbs)| rule(group, resource, verbs));
        ClusterRole {
            metadata: ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() },
            rules: Some(rules.chain(lease).collect()),
            ..ClusterRole::default()
        }
    }

    /// Adds verbs on the kind `K` to the [`cluster_role`](Self::cluster_role). A wildcard is refused.
    pub fn grant<K: Object<DynamicType = ()>>(&mut self, verbs: &[&str]) -> Result<&mut Self, Error> {
        self.grant_resource(&K::group(&()), &K::plural(&()), verbs)
    }

    /// [`grant`](Self::grant) for a subresource, or for a kind with no Rust type, named as in RBAC:
    /// `grant_resource("apps", "deployments/scale", &["patch"])`. The core group is `""`.
    pub fn grant_resource(
        &mut self,
        group: &str,
        resource: &str,
        verbs: &[&str],
    ) -> Result<&mut Self, Error> {
        let is_word =
            |text: &&str| !text.is_empty() && !text.contains(|c: char| c.is_whitespace() || c == ',');
        let fault = if [group, resource].iter().chain(verbs).any(|text| text.contains('*')) {
            "wildcards are not allowed, so name each group, resource and verb"
        } else if group.contains('/') {
            "give the API group without its version"
        } else if verbs.is_empty() || !verbs.iter().chain([&resource]).all(is_word) {
            "give one resource and at least one verb, each as a word of its own"
        } else {
            self.grants.add(group, resource, verbs);
            return Ok(self);
        };
        Err(Error::usage(format!("cannot grant {verbs:?} on {resource:?} in the group {group:?}: {fault}")))
    }
}

const LEASE_GROUP: &str = "coordination.k8s.io";

/// The status of these kinds is usually another controller's, and the right to it can be a large one.
fn is_kubernetes_group(group: &str) -> bool {
    !group.contains('.') || group.ends_with(".k8s.io")
}

fn rule(group: String, resource: String, verbs: BTreeSet<String>) -> PolicyRule {
    PolicyRule {
        api_groups: Some(vec![group]),
        resources: Some(vec![resource]),
        verbs: verbs.into_iter().collect(),
        ..PolicyRule::default()
    }
}
