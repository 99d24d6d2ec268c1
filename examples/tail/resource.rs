//! Finds the resource that a name means, as kubectl would.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kube::{
    Client,
    core::{
        ApiResource, GroupVersionKind,
        discovery::v2::{APIGroupDiscovery, APIResourceDiscovery},
    },
    discovery::Scope,
};

const PATIENCE: Duration = Duration::from_secs(30);

/// One version of one resource.
struct Served<'a> {
    group: &'a str,
    version: &'a str,
    resource: &'a APIResourceDiscovery,
}

/// `typed` is `NAME`, `NAME.GROUP` or `NAME.VERSION.GROUP`, in any case, where the name is a plural, a
/// singular, a kind or a short name, and the start of a group will do.
pub async fn find(client: &Client, typed: &str) -> Result<(ApiResource, Scope)> {
    ensure!(!typed.contains([',', '/']), "{typed:?} is not a resource type: give one, with no object's name");
    let groups = discover(client).await.context("cannot ask the server which resources it has")?;
    let served = flatten(&groups);
    let Some(Served { group, version, resource }) = choose(&served, &typed.trim().to_lowercase()) else {
        bail!(
            "unknown resource type {typed:?}: `kubectl api-resources` lists the server's{}",
            outages(&groups)
        );
    };
    let kind = GroupVersionKind::gvk(group, version, kind(resource));
    let found = ApiResource::from_gvk_with_plural(&kind, resource.resource.as_deref().unwrap_or_default());
    ensure!(
        ["list", "watch"].iter().all(|needed| resource.verbs.iter().any(|verb| verb == needed)),
        "{} cannot be watched: the server offers only {}",
        found.plural,
        resource.verbs.join(", ")
    );
    let namespaced = resource.scope.as_deref() == Some("Namespaced");
    Ok((found, if namespaced { Scope::Namespaced } else { Scope::Cluster }))
}

/// The groups in the server's order of preference, the core group first. The API server answers for
/// all of them, so an aggregated server that is down cannot fail or delay this.
async fn discover(client: &Client) -> Result<Vec<APIGroupDiscovery>> {
    let both = futures::future::try_join(
        client.list_core_api_versions_aggregated(),
        client.list_api_groups_aggregated(),
    );
    let (core, others) = tokio::time::timeout(PATIENCE, both).await.context("it does not answer")??;
    ensure!(!core.items.is_empty(), "it has no aggregated discovery, which came with Kubernetes 1.27");
    Ok(core.items.into_iter().chain(others.items).collect())
}

fn flatten(groups: &[APIGroupDiscovery]) -> Vec<Served<'_>> {
    let mut served = Vec::new();
    for group in groups {
        for version in &group.versions {
            let (group, name) = (group_name(group), version.version.as_deref().unwrap_or_default());
            served.extend(version.resources.iter().map(|resource| Served { group, version: name, resource }));
        }
    }
    served
}

/// A whole group beats the start of one, a full name beats a short one, and then the first wins.
fn choose<'a>(served: &'a [Served<'a>], typed: &str) -> Option<&'a Served<'a>> {
    let (name, qualifier) = typed.split_once('.').unwrap_or((typed, ""));
    let (version, group) = qualifier.split_once('.').unwrap_or((qualifier, ""));
    let rank = |one: &Served| {
        let APIResourceDiscovery { resource, singular_resource, short_names, .. } = one.resource;
        let full_names = [resource.as_deref(), singular_resource.as_deref(), Some(kind(one.resource))];
        let is_full = full_names.into_iter().flatten().any(|full| full.eq_ignore_ascii_case(name));
        let is_named = !name.is_empty() && (is_full || short_names.iter().any(|short| short == name));
        let is_exact =
            qualifier.is_empty() || one.group == qualifier || (one.version, one.group) == (version, group);
        let is_start =
            one.group.starts_with(qualifier) || (one.version == version && one.group.starts_with(group));
        (is_named && (is_exact || is_start)).then_some((!is_exact, !is_full))
    };
    served.iter().filter_map(|one| Some((rank(one)?, one))).min_by_key(|(rank, _)| *rank).map(|(_, one)| one)
}

/// Names the groups that are down, as the resource may be in one of them.
fn outages(groups: &[APIGroupDiscovery]) -> String {
    let is_down = |group: &&APIGroupDiscovery| {
        group.versions.iter().any(|version| version.freshness.as_deref() == Some("Stale"))
    };
    let down: Vec<_> = groups.iter().filter(is_down).map(group_name).collect();
    if down.is_empty() { String::new() } else { format!(" (unavailable now: {})", down.join(", ")) }
}

fn group_name(group: &APIGroupDiscovery) -> &str {
    group.metadata.as_ref().and_then(|metadata| metadata.name.as_deref()).unwrap_or_default()
}

fn kind(resource: &APIResourceDiscovery) -> &str {
    resource.response_kind.as_ref().and_then(|kind| kind.kind.as_deref()).unwrap_or_default()
}
