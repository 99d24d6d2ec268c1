//! Follows any resource, and prints each change as a line of JSON. A cache with no controller.

mod diff;
#[path = "../support/logging.rs"]
mod logging;
mod resource;

use std::{io::ErrorKind::BrokenPipe, time::Duration};

use anyhow::{Context, Result};
use clap::Parser;
use futures::StreamExt;
use kube::{Client, api::DynamicObject};
use kubeloop::{Cache, Cached, Change, Connection, Watch};
use serde::Serialize;
use tokio::io::AsyncWriteExt;

use crate::diff::{Difference, Values};

/// How many changes wait for a slow reader before they are merged. Each may be an object of a megabyte.
const BACKLOG: usize = 256;

/// Follows a Kubernetes resource, and prints one JSON object for each change.
///
/// `change` is added, updated, deleted, synced (all current objects have been printed) or lagged (the
/// reader fell behind, so what follows is merged by object). The first three carry `namespace` (null
/// for a cluster-scoped object), `name`, `uid` and `resourceVersion`. An update carries a `diff`: a list
/// of `path`, `op`, `old` and `new`, the last two left out for a Secret.
///
/// It connects as kubectl does, by KUBECONFIG or from inside a cluster, and outlasts outages.
#[derive(Parser)]
#[command(name = "tail", args_override_self = true)]
struct Arguments {
    /// As for kubectl: configmaps, cm, Deployment, websites.example.com, deployments.v1.apps
    resource: String,
    /// Only this namespace [default: all namespaces]
    #[arg(short, long, value_parser = namespace)]
    namespace: Option<String>,
    /// All namespaces, even if --namespace is given
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Only objects with these labels, such as 'app=web,tier in (a,b)'
    #[arg(short = 'l', long)]
    selector: Option<String>,
}

fn namespace(text: &str) -> Result<String, &'static str> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let valid = !text.is_empty() && text.chars().all(allowed);
    valid.then(|| text.into()).ok_or("expected one namespace, in lower-case letters, digits and '-'")
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Arguments::parse();
    logging::init("info");
    let client = Client::try_default().await.context("cannot find a cluster: set KUBECONFIG")?;
    let (resource, scope) = resource::find(&client, &arguments.resource).await?;
    let is_secret = resource.group.is_empty() && resource.plural == "secrets";

    let mut watch =
        Watch::dynamic(&resource, &scope).labels(arguments.selector.unwrap_or_default()).backlog(BACKLOG);
    if let Some(namespace) = arguments.namespace.filter(|_| !arguments.all_namespaces) {
        watch = watch.namespaces([namespace]);
    }
    let cache = Cache::start(client, watch);
    tokio::select! {
        Err(refusal) = accepted(&cache) => Err(refusal.into()),
        printed = print(&cache, if is_secret { Values::Hidden } else { Values::Shown }) => match printed {
            Err(error) if error.kind() == BrokenPipe => Ok(()),
            printed => printed.context("cannot write to stdout"),
        },
    }
}

/// Fails if the server refuses the first list or watch. A cache would retry for ever, which suits an
/// operator whose role may yet arrive, but not somebody who has mistyped a command.
async fn accepted(cache: &Cache<DynamicObject>) -> Result<(), kubeloop::Error> {
    let is_final = |error: &kubeloop::Error| {
        error.kind() == kubeloop::ErrorKind::Usage
            || error.status().is_some_and(|status| matches!(status.code, 400..=406 | 414 | 422 | 431))
    };
    loop {
        let health = cache.health();
        if health.synced && health.connection == Connection::Watching {
            return Ok(());
        }
        if let Some(refusal) = health.last_error.filter(is_final) {
            return Err(refusal);
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Takes the next change only when the last is written. So a reader that stalls leaves the changes in
/// the subscription, which is bounded, while the cache's own task keeps watching.
async fn print(cache: &Cache<DynamicObject>, values: Values) -> std::io::Result<()> {
    // The objects that a subscriber starts with do not count against its backlog.
    cache.synced().await;
    let (mut changes, mut stdout) = (cache.subscribe(), tokio::io::stdout());
    while let Some(change) = changes.next().await {
        let Some(line) = Line::of(&change, values) else { continue };
        stdout.write_all((serde_json::to_string(&line)? + "\n").as_bytes()).await?;
        stdout.flush().await?;
    }
    Ok(())
}

#[derive(Serialize)]
struct Line<'a> {
    change: &'static str,
    #[serde(flatten)]
    object: Option<Identity<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    diff: Option<Vec<Difference>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Identity<'a> {
    namespace: Option<&'a str>,
    name: &'a str,
    uid: &'a str,
    resource_version: &'a str,
}

impl<'a> Line<'a> {
    fn of(change: &'a Change<DynamicObject>, values: Values) -> Option<Self> {
        let (change, object, diff) = match change {
            Change::Added(object) => ("added", Some(object), None),
            Change::Updated { old, new, .. } => ("updated", Some(new), Some(compare(old, new, values))),
            Change::Deleted { object, .. } => ("deleted", Some(object), None),
            Change::Synced => ("synced", None, None),
            Change::Lagged => ("lagged", None, None),
            _ => return None,
        };
        let object = object.map(|object| Identity {
            namespace: object.key().namespace(),
            name: object.key().name(),
            uid: object.uid(),
            resource_version: object.resource_version(),
        });
        Some(Self { change, object, diff })
    }
}

fn compare(old: &Cached<DynamicObject>, new: &Cached<DynamicObject>, values: Values) -> Vec<Difference> {
    // The cache logs a version that does not decode.
    let (Ok(old), Ok(new)) = (old.decode(), new.decode()) else { return Vec::new() };
    diff::between(&serde_json::json!(*old), &serde_json::json!(*new), values)
}
