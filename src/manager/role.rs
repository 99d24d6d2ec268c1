//! The RBAC rules that follow from a manager's declarations.

use std::collections::BTreeMap;

use k8s_openapi::api::rbac::v1::{ClusterRole, PolicyRule};
use kube::api::ObjectMeta;

use super::{
    builder::Manager,
    rights::{Place, Rights, Target},
};
use crate::{
    LeaderElection, Namespaces, controller::Registration, resource::has_no_namespaces, shard::member_names,
};

const LEASE_GROUP: &str = "coordination.k8s.io";

impl Manager {
    /// The role that this manager needs for what has been declared so far. It needs no cluster, and the
    /// same declarations give the same rules in the same order.
    ///
    /// | Declaration | Rights |
    /// |---|---|
    /// | Any cached kind | `get`, `list`, `watch` |
    /// | A controller's kind, outside Kubernetes' own API groups | `patch` on its `status` |
    /// | `succeeds`, `finalizer`, `owns` of Jobs | `patch` on the controller's kind |
    /// | `owns` | `create`, `patch`, `delete`; `update` on the owner's `finalizers` |
    /// | `owns` of a cluster-scoped kind, `owns_across_namespaces` | `patch` on a namespaced owner; `create`, `get`, `delete` on `controllerrevisions` |
    /// | `reports_readiness` | `patch` on the `status` |
    /// | `emits_events`, `owns` | `create`, `patch` on Events |
    /// | `leader_election` | `create` on Leases; `get`, `list`, `watch`, `update` on the one |
    /// | `sharding` | `create`, `list`, `watch` on Leases; `get`, `update` on the one; `delete` too on those of members |
    ///
    /// Whatever else a reconciler or a task does needs a [`grant`](Self::grant). So does a role or a binding as a
    /// child, if it hands out rights that the operator lacks: `escalate` on the role, and `bind` on the bound one.
    /// Those verbs amount to all rights, and are never derived.
    pub fn cluster_role(&self, name: &str) -> ClusterRole {
        let rules = self.rights().regroup(|_, _| vec![()]).remove(&()).unwrap_or_default();
        ClusterRole {
            metadata: ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() },
            rules: Some(rules.into_policy()),
            ..ClusterRole::default()
        }
    }

    /// The rules of the [`cluster_role`](Self::cluster_role), each only where it is needed: those of a `Role` for each
    /// namespace, and under `None` those of a `ClusterRole`, if it takes any.
    ///
    /// `own_namespace` is where the operator runs, and has its Leases and its webhooks' Secret. A set of
    /// [`Namespaces`] that can change needs its rights in all namespaces.
    pub fn rules_by_namespace(&self, own_namespace: &str) -> BTreeMap<Option<String>, Vec<PolicyRule>> {
        let namespace_of = |place: &Place| match place {
            Place::Own => Some(own_namespace.to_owned()),
            Place::Namespace(name) => Some(name.clone()),
            Place::Cluster | Place::Watched => None,
        };
        let groups = self.rights().regroup(|place, target| match place {
            Place::Watched if self.has_namespaces(target) => {
                places(self.namespaces.as_ref()).iter().map(namespace_of).collect()
            }
            _ => vec![namespace_of(place)],
        });
        groups.into_iter().map(|(namespace, rules)| (namespace, rules.into_policy())).collect()
    }

    fn has_namespaces(&self, target: &Target) -> bool {
        let plural = target.resource.split('/').next().unwrap_or_default();
        let caches = self.caches.live();
        let mut kinds = caches.iter().map(|cache| &cache.scope().kind);
        match kinds.find(|kind| kind.resource.is(&target.group, plural)) {
            Some(kind) => kind.namespaced,
            None => !has_no_namespaces(&target.group, plural),
        }
    }

    fn rights(&self) -> Rights {
        let mut rights = self.grants.clone();
        for cache in self.caches.live() {
            let scope = cache.scope();
            rights.add_kind(&places(scope.namespaces.as_ref()), &scope.kind, "", &["get", "list", "watch"]);
        }
        for registration in &self.controllers {
            add_controller(&mut rights, registration);
        }
        if let Some(election) = &self.election {
            let rules = rights.at(lease_place(election));
            // RBAC does not know the name of what is being created.
            rules.add(LEASE_GROUP, "leases", &["create"]);
            rules.add_named(LEASE_GROUP, "leases", &election.name, &["get", "list", "update", "watch"]);
        }
        if let Some(lease) = self.sharding.as_ref().map(|sharding| &sharding.lease) {
            let rules = rights.at(lease_place(lease));
            // Nor does it know the names in a list by label.
            rules.add(LEASE_GROUP, "leases", &["create", "list", "watch"]);
            rules.add_named(LEASE_GROUP, "leases", &lease.name, &["get", "update"]);
            rules.add_for_names(
                member_names(&lease.name),
                LEASE_GROUP,
                "leases",
                &["delete", "get", "update"],
            );
        }
        rights
    }
}

fn add_controller(rights: &mut Rights, registration: &Registration) {
    let controller = &registration.controller;
    let primary = &controller.kind;
    let options = &controller.options;
    let owners =
        registration.primary().map(|cache| places(cache.scope().namespaces.as_ref())).unwrap_or_default();
    // The status of Kubernetes' own kinds is usually another controller's, and a large right.
    if !primary.is_built_in() || options.reports_readiness {
        rights.add_kind(&owners, primary, "/status", &["patch"]);
    }
    // An owner keeps the record of its Jobs that have finished and expired.
    let owns_jobs = options.owned.iter().any(|kind| kind.is_job());
    // Only a patch of the object itself takes over a predecessor's finalizer, or its fields in the status.
    let succeeds =
        !controller.identity.former_managers.is_empty() || !controller.identity.former_finalizers.is_empty();
    if !options.finalizers.is_empty() || controller.has_marked_children() || owns_jobs || succeeds {
        rights.add_kind(&owners, primary, "", &["patch"]);
    }
    for cache in registration.owned_caches() {
        // Where OwnerReferencesPermissionEnforcement is on, adopting an object takes `delete` on it, and
        // `blockOwnerDeletion` takes the right to the owner's finalizers.
        let scope = cache.scope();
        rights.add_kind(&places(scope.namespaces.as_ref()), &scope.kind, "", &["create", "patch", "delete"]);
        rights.add_kind(&owners, primary, "/finalizers", &["update"]);
    }
    for place in owners {
        if controller.has_marked_children() {
            rights.at(place.clone()).add("apps", "controllerrevisions", &["create", "delete", "get"]);
        }
        // kubeloop says on an owner why a prune is held back, or a field is fought over.
        if options.emits_events || !options.owned.is_empty() {
            // The server wants the Events of an object with no namespace in this one.
            let place = if primary.namespaced { place } else { Place::Namespace("default".into()) };
            rights.at(place).add("events.k8s.io", "events", &["create", "patch"]);
        }
    }
}

fn places(namespaces: Option<&Namespaces>) -> Vec<Place> {
    match namespaces.filter(|namespaces| namespaces.is_fixed()) {
        Some(namespaces) => namespaces.names().into_iter().map(Place::Namespace).collect(),
        None => vec![Place::Cluster],
    }
}

fn lease_place(lease: &LeaderElection) -> Place {
    lease.namespace.clone().map_or(Place::Own, Place::Namespace)
}
