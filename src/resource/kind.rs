//! What kubeloop needs to know of a kind of object.

use std::{
    any::{Any, TypeId},
    fmt,
    sync::Arc,
};

use kube::{Resource, core::ClusterResourceScope};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Serialize, de::DeserializeOwned};

use super::{Key, built_in::is_built_in};
use crate::Error;

/// What is escaped in a name that is part of a URL's path.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');

/// A Rust type for Kubernetes objects: a k8s-openapi type, a `#[derive(CustomResource)]`,
/// `DynamicObject` or `PartialObjectMeta`. It is implemented for every type that fits.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a Kubernetes object type",
    note = "use a k8s-openapi type, or the type that `#[derive(CustomResource)]` generates (not its spec)",
    note = "in place of `DeserializeGuard<K>` use `K`: an object that does not decode fails alone"
)]
pub trait Object:
    Resource<Scope: 'static> + Clone + Serialize + DeserializeOwned + Send + Sync + 'static
{
}

impl<K> Object for K where
    K: Resource<Scope: 'static> + Clone + Serialize + DeserializeOwned + Send + Sync + 'static
{
}

/// The stored objects of a kind, whatever the version or form in which they are read. Cloning is cheap.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct GroupResource(Arc<str>);

impl GroupResource {
    fn new(group: &str, plural: &str) -> Self {
        Self(if group.is_empty() { plural.into() } else { [plural, ".", group].concat().into() })
    }

    /// As `kubectl` and RBAC name it: `deployments.apps`.
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn is(&self, group: &str, plural: &str) -> bool {
        let rest = self.0.strip_prefix(plural);
        if group.is_empty() {
            rest == Some("")
        } else {
            rest.and_then(|it| it.strip_prefix('.')) == Some(group)
        }
    }

    pub(crate) fn is_job(&self) -> bool {
        self.is("batch", "jobs")
    }
}

/// A served resource, without its Rust type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Kind {
    pub(crate) resource: GroupResource,
    pub(crate) group: String,
    pub(crate) api_version: String,
    pub(crate) name: String,
    pub(crate) plural: String,
    pub(crate) namespaced: bool,
    pub(crate) metadata_only: bool,
    /// Described at run time, so its objects carry their own `apiVersion` and `kind`.
    pub(crate) dynamic: bool,
}

impl Kind {
    pub(crate) fn new<K: Object>(description: &K::DynamicType) -> Self {
        Self {
            resource: GroupResource::new(&K::group(description), &K::plural(description)),
            group: K::group(description).into(),
            api_version: K::api_version(description).into(),
            name: K::kind(description).into(),
            plural: K::plural(description).into(),
            namespaced: TypeId::of::<K::Scope>() != TypeId::of::<ClusterResourceScope>(),
            metadata_only: K::metadata_api(),
            dynamic: TypeId::of::<K::DynamicType>() != TypeId::of::<()>(),
        }
    }

    /// The kind of `K`, if its type alone says which it is.
    pub(crate) fn of_type<K: Object>() -> Option<Self> {
        (&() as &dyn Any).downcast_ref().map(Self::new::<K>)
    }

    pub(crate) fn is_secret(&self) -> bool {
        self.resource.is("", "secrets")
    }

    pub(crate) fn is_job(&self) -> bool {
        self.resource.is_job()
    }

    /// Whether the API server itself defines it, and no CRD or other server.
    pub(crate) fn is_built_in(&self) -> bool {
        is_built_in(&self.group, &self.name)
    }

    /// Whether the server raises `metadata.generation` when the spec changes. Where it does not, an object
    /// keeps whatever generation it was created with.
    pub(crate) fn tracks_generation(&self) -> bool {
        match self.group.as_str() {
            "" => matches!(self.plural.as_str(), "pods" | "podtemplates" | "replicationcontrollers"),
            "apps" => self.plural != "controllerrevisions",
            "storage.k8s.io" => self.plural == "csidrivers",
            "resource.k8s.io" => !self.plural.starts_with("resourceclaim"),
            "apiregistration.k8s.io"
            | "autoscaling"
            | "certificates.k8s.io"
            | "coordination.k8s.io"
            | "events.k8s.io"
            | "node.k8s.io"
            | "rbac.authorization.k8s.io" => false,
            _ => true,
        }
    }

    /// Gives `key` a namespace if this kind has them, and takes it away if not.
    pub(crate) fn qualify(&self, key: Key, default_namespace: Option<&str>) -> Key {
        match (self.namespaced, key.namespace(), default_namespace) {
            (true, None, Some(namespace)) => Key::namespaced(namespace, key.name()),
            (false, Some(_), _) => Key::named(key.name()),
            _ => key,
        }
    }

    pub(crate) fn check_namespace(&self, key: &Key) -> Result<(), Error> {
        if self.namespaced && key.namespace().is_none() {
            let name = key.name();
            return Err(Error::usage(format!(
                "{self} {name:?} needs a namespace: name it as `(namespace, name)`"
            )));
        }
        Ok(())
    }

    /// Builds requests for this kind, with names and namespaces escaped.
    pub(crate) fn requests(&self, namespace: Option<&str>) -> kube::core::Request {
        kube::core::Request::new(self.collection_path(namespace))
    }

    /// The path of one object, with room for a query.
    pub(crate) fn path_of(&self, key: &Key) -> String {
        let mut path = self.collection_path(key.namespace());
        path.push('/');
        path.extend(utf8_percent_encode(key.name(), RESERVED));
        path
    }

    fn collection_path(&self, namespace: Option<&str>) -> String {
        let mut path = String::with_capacity(256);
        path.extend([if self.group.is_empty() { "/api/" } else { "/apis/" }, &self.api_version]);
        if let Some(namespace) = namespace.filter(|_| self.namespaced) {
            path.push_str("/namespaces/");
            path.extend(utf8_percent_encode(namespace, RESERVED));
        }
        path.extend(["/", &self.plural]);
        path
    }
}

impl fmt::Display for GroupResource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.resource.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::{core::v1::ConfigMap, rbac::v1::ClusterRole};

    use super::*;

    #[test]
    fn a_name_stays_one_segment_of_a_path() {
        let key = Key::from(("a?b", "c d/%#é"));
        assert_eq!(
            Kind::new::<ConfigMap>(&()).path_of(&key),
            "/api/v1/namespaces/a%3Fb/configmaps/c%20d%2F%25%23%C3%A9"
        );
        assert_eq!(
            Kind::new::<ClusterRole>(&()).path_of(&("shop", "system:node").into()),
            "/apis/rbac.authorization.k8s.io/v1/clusterroles/system:node"
        );
    }
}
