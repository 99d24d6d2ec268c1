//! Keeps copies of labelled Secrets in the namespaces that each one selects.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Result;
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::{
    ResourceExt,
    api::{ObjectMeta, PartialObjectMeta, Patch},
};
use kubeloop::{Action, Cleanup, Context, ErrorKind, Event, Key, Manager, Query, Retry, Watch};
use serde_json::json;

/// A Secret is a source while this label is `true`.
const ENABLED: &str = "mirror.example.com/enabled";
/// The annotation with a source's label selector for namespaces.
const NAMESPACES: &str = "mirror.example.com/namespaces";
/// The label that makes a Secret the copy of the source with that UID. An owner reference cannot
/// cross namespaces.
const SOURCE_UID: &str = "mirror.example.com/source-uid";
const FINALIZER: &str = "mirror.example.com/copies";

/// Only the sources' data is cached. Of all other Secrets, the metadata is enough.
type AnySecret = PartialObjectMeta<Secret>;

/// Adds the operator to `manager`.
pub fn declare(manager: &mut Manager) -> Result<()> {
    manager
        .controller("mirror", Watch::<Secret>::all().labels(format!("{ENABLED}=true")))
        .reads(Watch::<AnySecret>::all())
        .reads(Watch::<Namespace>::all())
        .finalizer(FINALIZER, cleanup)
        .emits_events()
        .reconcile(reconcile);
    // A Secret that loses its label leaves that controller's sight, with the finalizer still on it.
    manager.controller("mirror-release", Watch::<AnySecret>::all()).reconcile(release);
    manager.grant::<Secret>(&["create", "update", "delete"])?;
    Ok(())
}

async fn reconcile(source: Arc<Secret>, cx: Context) -> Result<Action> {
    let targets = targets(&source, &cx).await?;
    // One namespace that refuses a write must not keep the others out of date.
    let mut outcome = prune(&source.metadata, &targets, &cx).await;
    for namespace in &targets {
        outcome = outcome.and(copy(&source, namespace, &cx).await);
    }
    outcome.map(|()| Action::await_change())
}

async fn cleanup(source: Arc<Secret>, cx: Context) -> Result<Cleanup> {
    prune(&source.metadata, &BTreeSet::new(), &cx).await?;
    Ok(Cleanup::Done)
}

/// Cleans up after a Secret that is no longer a source.
async fn release(secret: Arc<AnySecret>, cx: Context) -> Result<Action> {
    if secret.labels().get(ENABLED).is_some_and(|enabled| enabled == "true") {
        return Ok(Action::await_change());
    }
    // Even with no finalizer: the other controller's last run may yet make a copy, and having looked
    // for copies is what wakes this one then.
    prune(&secret.metadata, &BTreeSet::new(), &cx).await?;
    if secret.finalizers().iter().any(|name| name == FINALIZER) {
        let others: Vec<_> = secret.finalizers().iter().filter(|name| *name != FINALIZER).collect();
        let patch = json!({"metadata": {"finalizers": others, "resourceVersion": secret.resource_version()}});
        cx.patch::<Secret>(cx.key(), &Patch::Merge(patch)).await?;
    }
    Ok(Action::await_change())
}

/// The selected namespaces that can take a copy. An empty selector would mean all, so here it means none.
async fn targets(source: &Secret, cx: &Context) -> Result<BTreeSet<String>> {
    let mut targets = BTreeSet::new();
    let Some(selector) = source.annotations().get(NAMESPACES).filter(|text| !text.trim().is_empty()) else {
        cx.event(Event::warning("NoSelector", format!("annotate this Secret with {NAMESPACES}")));
        return Ok(targets);
    };
    let selected = match cx.list::<Namespace>(Query::all().labels(selector)).await {
        // A typing mistake leaves the copies as they are, and no retry can mend it.
        Err(error) if error.kind() == ErrorKind::Usage => {
            cx.event(Event::warning("BadSelector", error.to_string()));
            return Err(Retry::never(error).into());
        }
        selected => selected?,
    };
    for namespace in selected {
        let name = namespace.key().name();
        if Some(name) != cx.key().namespace() && namespace.metadata()?.deletion_timestamp.is_none() {
            targets.insert(name.into());
        }
    }
    Ok(targets)
}

/// The cache may be behind, so each write fails unless the name is as it was read: `create` if it has
/// been taken, and `replace` if the version has changed.
async fn copy(source: &Secret, namespace: &str, cx: &Context) -> Result<()> {
    let (key, uid) = (Key::namespaced(namespace, cx.key().name()), source.uid().unwrap_or_default());
    let with = |metadata| Secret {
        metadata,
        data: source.data.clone(),
        type_: source.type_.clone(),
        ..Secret::default()
    };
    match cx.get::<AnySecret>(&key).await? {
        None => {
            let metadata = ObjectMeta {
                namespace: Some(namespace.into()),
                name: Some(key.name().into()),
                labels: Some([(SOURCE_UID.into(), uid)].into()),
                annotations: Some([("mirror.example.com/source".into(), cx.key().to_string())].into()),
                ..ObjectMeta::default()
            };
            cx.create(&with(metadata)).await?;
        }
        Some(ours) if ours.labels().get(SOURCE_UID) == Some(&uid) => {
            cx.replace(&with(ours.metadata.clone())).await?;
        }
        // It was read, so its going wakes this source.
        Some(_) => cx.event(Event::warning("NameTaken", format!("{key} is not a copy, and is left alone"))),
    }
    Ok(())
}

/// Deletes the copies of `source` outside the namespaces to `keep`.
async fn prune(source: &ObjectMeta, keep: &BTreeSet<String>, cx: &Context) -> Result<()> {
    let copies = Query::all().labels(format!("{SOURCE_UID}={}", source.uid.as_deref().unwrap_or_default()));
    let mut outcome = Ok(());
    for copy in cx.list::<AnySecret>(copies).await? {
        // One under another name was cloned from a copy by somebody, label and all.
        let is_ours = copy.key().name() == cx.key().name() && copy.key() != cx.key();
        if is_ours && !keep.contains(copy.key().namespace().unwrap_or_default()) {
            outcome = outcome.and(cx.delete_exact(&*copy.decode()?).await);
        }
    }
    Ok(outcome?)
}
