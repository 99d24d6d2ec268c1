//! Objects that the operator cannot read, or has not let go.

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use kube::{
    Api, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams, PartialObjectMeta},
};

use super::{report::Report, subject::Subject};
use crate::{
    app::{
        cluster,
        output::{count, some_of},
    },
    cache::{AnyCache, Scope},
    manager::Reconciled,
};

/// An object that has only just been deleted gets this long to go.
const CLEANUP_TIME: Duration = Duration::from_secs(5);

/// All of kubeloop's own finalizers start with this.
const OWN_FINALIZERS: &str = "kubeloop.dev/";

pub(super) async fn examine(subject: &Subject<'_>, report: &mut Report) {
    let reconciled = subject.manager.reconciled();
    for cache in subject.manager.caches().live() {
        // The server validates its own kinds, and listing every Pod or Secret would be a heavy check.
        let is_reconciled = reconciled.iter().any(|primary| Arc::ptr_eq(&primary.cache, &cache));
        if is_reconciled || !(cache.scope().kind.is_built_in() || cache.scope().only_deleting) {
            examine_decoding(subject, &*cache, report).await;
        }
    }
    for primary in &reconciled {
        examine_finalizers(subject, primary, report).await;
    }
}

/// One for each namespace of the scope.
fn apis<K>(subject: &Subject<'_>, scope: &Scope) -> Vec<Api<K>>
where
    K: Resource<DynamicType = ApiResource, Scope = <DynamicObject as Resource>::Scope>,
{
    let kind = &scope.kind;
    let resource = ApiResource {
        group: kind.group.clone(),
        version: kind.api_version.rsplit('/').next().unwrap_or_default().into(),
        api_version: kind.api_version.clone(),
        kind: kind.name.clone(),
        plural: kind.plural.clone(),
    };
    let api = |namespace: Option<&str>| cluster::api(&subject.client, &resource, namespace);
    match &scope.namespaces {
        Some(namespaces) => namespaces.names().iter().map(|name| api(Some(name))).collect(),
        None => vec![api(None)],
    }
}

async fn examine_decoding(subject: &Subject<'_>, cache: &dyn AnyCache, report: &mut Report) {
    let scope = cache.scope();
    let kind = &cache.scope().kind;
    let mut listed = 0;
    let mut undecodable = Vec::new();
    for api in apis::<DynamicObject>(subject, scope) {
        let params = ListParams::default().labels(&scope.labels).fields(&scope.fields);
        let visit = |object: DynamicObject| {
            listed += 1;
            if let Err(why) = cache.try_decode(&serde_json::to_vec(&object).unwrap_or_default()) {
                undecodable.push(format!("{} ({why})", cluster::address(&object)));
            }
        };
        let Err(error) = cluster::for_each(&api, params, visit).await else { continue };
        if cluster::code(&error) != Some(404) {
            report.unchecked(format!("whether {kind} decode"), &error);
        } else if scope.optional {
            report.note(format!("the optional kind {kind} is not installed"));
        } else if subject.crds.iter().all(|crd| crd.name_any() != kind.to_string()) {
            let version = &kind.api_version;
            report.finding(format!("the cluster does not serve {kind} at {version}"), "install its CRD");
        }
        return;
    }
    if undecodable.is_empty() {
        report.ok(format!("the operator can decode all {kind} ({})", count(listed, "object")));
    } else {
        report.finding(
            format!(
                "the operator cannot decode {} of {kind}: {}",
                count(undecodable.len(), "object"),
                some_of(&undecodable)
            ),
            format!("mend the named field with `kubectl edit {kind}`, or make the Rust type take its value"),
        );
    }
}

async fn examine_finalizers(subject: &Subject<'_>, primary: &Reconciled, report: &mut Report) {
    let kind = &primary.cache.scope().kind;
    let mut held = held_objects(subject, primary).await;
    if held.as_ref().is_ok_and(|held| held.iter().any(|object| object.waited < CLEANUP_TIME)) {
        tokio::time::sleep(CLEANUP_TIME).await;
        let earlier = held.unwrap_or_default();
        held = held_objects(subject, primary).await;
        if let Ok(held) = &mut held {
            held.retain(|object| earlier.iter().any(|seen| seen.address == object.address));
        }
    }
    match held {
        Ok(held) if held.is_empty() => report.ok(format!("no {kind} are stuck on the operator's finalizers")),
        Ok(held) => {
            let describe = |object: &Held| {
                format!(
                    "{} (on {}, for {} s)",
                    object.address,
                    object.finalizers.join(" and "),
                    object.waited.as_secs()
                )
            };
            report.finding(
                format!("deleted {kind} are stuck: {}", some_of(&held.iter().map(describe).collect::<Vec<_>>())),
                format!(
                    "start the operator, or read in its log why the cleanup fails. To skip the cleanup, remove the \
                     finalizer with `kubectl edit {kind}`"
                ),
            );
        }
        // The kind's absence has been reported.
        Err(error) if cluster::code(&error) == Some(404) => {}
        Err(error) => report.unchecked(format!("whether {kind} are stuck"), &error),
    }
}

struct Held {
    address: String,
    finalizers: Vec<String>,
    waited: Duration,
}

/// It leaves out the watch's selectors, since an object that has left them is stuck all the more.
async fn held_objects(subject: &Subject<'_>, primary: &Reconciled) -> kube::Result<Vec<Held>> {
    let is_own = |name: &&String| primary.finalizers.contains(name) || name.starts_with(OWN_FINALIZERS);
    let mut held = Vec::new();
    for api in apis(subject, primary.cache.scope()) {
        let visit = |object: PartialObjectMeta<DynamicObject>| {
            let Some(deleted) = &object.metadata.deletion_timestamp else { return };
            let finalizers: Vec<_> = object.finalizers().iter().filter(is_own).cloned().collect();
            if !finalizers.is_empty() {
                let waited = Timestamp::now().duration_since(deleted.0).try_into().unwrap_or_default();
                held.push(Held { address: cluster::address(&object), finalizers, waited });
            }
        };
        cluster::for_each(&api, ListParams::default(), visit).await?;
    }
    Ok(held)
}
