//! Against the real server: an answer from something else never passes for its own.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ObjectMeta, Patch};
use kubeloop::{Action, Cache, Cleanup, Context, Watch};
use kubeloop_testkit::{Fault, Request, eventually};
use serde_json::json;

use crate::{
    scripted::{JSON, failure},
    support::{Journal, Widget, World},
};

#[tokio::test]
async fn only_the_api_servers_answer_acknowledges_a_request() {
    let (world, journal) = (World::new().await, Journal::default());
    let (mut manager, noted) = (world.manager(), journal.clone());
    manager.controller("writer", Watch::<Widget>::all()).reconcile(move |_, cx: Context| {
        let noted = noted.clone();
        async move {
            let metadata = ObjectMeta { name: Some("map".into()), ..ObjectMeta::default() };
            let outcomes = [
                cx.create(&ConfigMap { metadata, ..ConfigMap::default() }).await.map(drop),
                cx.patch::<ConfigMap>("map", &Patch::Merge(json!({}))).await.map(drop),
                cx.fetch::<ConfigMap>("map").await.map(drop),
                cx.delete::<ConfigMap>("map").await,
            ];
            for outcome in outcomes {
                noted.note(outcome.map_or_else(|error| error.to_string(), |()| "acknowledged".into()));
            }
            anyhow::Ok(Action::await_change())
        }
    });
    let mut operator = world.run(manager);
    for (number, (fault, reason)) in [
        (Fault::respond(200, JSON, "{}"), "lacks a kind"),
        (Fault::respond(201, JSON, ""), "not valid JSON"),
        (Fault::respond(200, "text/html", "<html>Sign in</html>"), "not valid JSON"),
        (Fault::respond(200, JSON, failure(500, "InternalError")), "500 InternalError"),
        (Fault::respond(200, JSON, vec![b' '; (32 << 20) + 1]), "limit of 32 MiB"),
        (Fault::respond(404, "text/plain", "default backend - 404"), "Not Found (404)"),
        (Fault::respond(302, "text/html", ""), "Found (302)"),
        // The write may have been applied, so sending it again is the reconciler's to decide.
        (Fault::status(504, "Timeout", "request did not complete"), "504 Timeout"),
    ]
    .into_iter()
    .enumerate()
    {
        let rule = world.proxy.inject(|request| request.resource() == Some("configmaps"), fault);
        world.widget(&format!("widget-{number}")).await;
        operator.idle().await;
        let outcomes = journal.take();
        assert!(outcomes.iter().all(|outcome| outcome.contains(reason)), "{reason}: {outcomes:#?}");
        assert_eq!((outcomes.len(), rule.hits()), (4, 4));
    }
}

#[tokio::test]
async fn a_proxys_404_for_the_finalizer_is_not_taken_for_a_deleted_object() {
    let (world, journal) = (World::new().await, Journal::default());
    let (mut manager, noted) = (world.manager(), journal.clone());
    manager
        .controller("careful", Watch::<Widget>::all())
        .finalizer("example.com/careful", |_, _| async { anyhow::Ok(Cleanup::Done) })
        .reconcile(move |_: Arc<Widget>, _| {
            noted.note("ran");
            async { anyhow::Ok(Action::await_change()) }
        });
    let mut operator = world.run(manager);
    let miss_once = || {
        let not_found = Fault::respond(404, "text/plain", "default backend - 404");
        world.proxy.inject(|request| request.method() == "PATCH", not_found).times(1)
    };

    let rule = miss_once();
    world.widget("a").await;
    operator.idle().await;
    assert_eq!((rule.hits(), journal.count("ran")), (1, 1));

    let rule = miss_once();
    world.delete::<Widget>("a").await;
    operator.idle().await;
    assert_eq!(rule.hits(), 1);
    assert!(world.get::<Widget>("a").await.is_none());
}

/// The server reads one key only for a name in a namespace. Otherwise it reads the whole kind.
#[tokio::test]
async fn a_cache_of_all_namespaces_asks_for_the_newest_version_with_one_key() {
    let world = World::new().await;
    let cache = Cache::start(world.proxy.client(), Watch::<ConfigMap>::all());
    cache.synced().await;
    eventually("a watch", || async { cache.health().connection == kubeloop::Connection::Watching }).await;
    world.proxy.clear_requests();
    world.proxy.cut();
    let is_probe = |request: &Request| request.query("limit") == Some("1") && request.status() == Some(200);
    let probe = eventually("a probe", || async { world.proxy.requests().into_iter().find(is_probe) }).await;
    assert!(
        probe.namespace().is_some() && probe.query("fieldSelector").unwrap().starts_with("metadata.name=")
    );
    world.config_map("after", "1").await;
    eventually("the watch to resume", || async { cache.get((&world.namespace, "after")).unwrap() }).await;
    assert_eq!(cache.health().relists, 0);
}
