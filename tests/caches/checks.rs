//! Whatever becomes of its watches and of its one-name lists, a cache that may list keeps following.

use std::{future::ready, sync::Arc};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kubeloop::{Action, Cache, Connection, Watch};
use kubeloop_testkit::{ControlPlane, Fault, Request, eventually};
use serde_json::json;

use crate::{fixtures::*, support::*};

fn is_check(request: &Request) -> bool {
    request.query("fieldSelector").is_some_and(|fields| fields.contains("metadata.name="))
}

#[tokio::test]
async fn a_check_that_is_refused_is_skipped_and_its_namespace_is_never_named() {
    for (code, reason) in [(403, "Forbidden"), (500, "InternalError")] {
        let world = World::new().await;
        let (warnings, _logging) = Journal::of_warnings();
        let watch = Watch::<ConfigMap>::all().labels(format!("test={}", world.namespace));
        let cache = watching(world.proxy.client(), watch).await;
        let refusal = world.proxy.inject(is_check, Fault::status(code, reason, "not in kubeloop-probe"));
        world.proxy.cut();
        eventually("a check", || ready(refusal.hits() > 0)).await;
        world.create::<ConfigMap>("a", json!({"metadata": {"labels": {"test": world.namespace}}})).await;
        until_it_holds(&cache, &["a"]).await;
        let said = format!("{:?} {:?}", cache.health(), warnings.entries());
        assert!(cache.health().relists == 0 && !said.contains("kubeloop-probe"), "{said}");
    }
}

#[tokio::test]
async fn a_check_that_lags_is_not_taken_for_a_restore() {
    let world = World::new().await;
    let (ran, mut manager) = (Journal::default(), world.manager());
    let (cache, journal) = (manager.caches().share(Watch::<ConfigMap>::all()), ran.clone());
    manager.controller("maps", Watch::<ConfigMap>::all()).reconcile(move |object: Arc<ConfigMap>, _| {
        journal.note(object.name_any());
        ready(anyhow::Ok(Action::await_change()))
    });
    let version: u64 = world.config_map("old", "").await.resource_version().unwrap().parse().unwrap();
    let mut operator = world.run(manager);
    operator.idle().await;
    ran.take();

    let empty = |version: u64| {
        let list = json!({"metadata": {"resourceVersion": version.to_string()}, "items": []});
        Fault::respond(200, "application/json", list.to_string())
    };
    let too_large = Fault::status(429, "TooManyRequests", "Too large resource version: 9, current: 8");
    for (name, answer) in [("a", empty(version - 1)), ("b", empty(0)), ("c", too_large)] {
        let lag = world.proxy.inject(is_check, answer);
        eventually("a watch", || ready(cache.health().connection == Connection::Watching)).await;
        world.proxy.cut();
        eventually("a check", || ready(lag.hits() > 0)).await;
        world.config_map(name, "").await;
        operator.idle().await;
        assert_eq!((ran.take(), cache.health().relists), (vec![name.into()], 0));
    }
}

#[tokio::test]
async fn a_cache_that_may_not_watch_lists_again_and_says_why() {
    let world = World::new().await;
    let denial = Fault::status(403, "Forbidden", "the user cannot watch this resource");
    let _no_watch = world.proxy.inject(Request::is_watch, denial);
    let cache = Cache::start(world.proxy.client(), world.watch::<ConfigMap>());
    let error = eventually("the reason", || ready(cache.health().last_error)).await.to_string();
    assert!(error.starts_with("cannot watch configmaps") && error.contains("grant this verb"), "{error}");
    world.config_map("a", "").await;
    until_it_holds(&cache, &["a"]).await;
    assert_eq!(cache.health().connection, Connection::Retrying);
}

#[tokio::test]
async fn a_restore_is_followed_even_if_the_server_has_passed_the_caches_version_again() {
    follows_a_restore_behind(Fault::Refuse).await;
}

#[tokio::test]
async fn so_is_one_during_which_a_gateway_answered_for_the_server() {
    follows_a_restore_behind(Fault::respond(504, "text/html", "upstream timed out")).await;
}

async fn follows_a_restore_behind(outage: Fault) {
    let plane = ControlPlane::start().await.unwrap();
    let proxy = plane.proxy().await;
    let create = async |name: &str| {
        let maps = kube::Api::<ConfigMap>::namespaced(plane.client(), "default");
        let created =
            maps.create(&kube::api::PostParams::default(), &objects::config_map(name, "")).await.unwrap();
        created.metadata.resource_version.unwrap().parse::<u64>().unwrap()
    };
    let cache = watching(proxy.client(), Watch::<ConfigMap>::all().namespaces(["default"])).await;
    let backup = plane.backup().await.unwrap();
    // The server's own writes at its start must not pass the cache's version, or it would demand a list.
    let mut reached = 0;
    for n in 0..100 {
        reached = create(&format!("undone-{n}")).await;
    }
    eventually("the writes", || ready(names(&cache).len() == 100)).await;

    let outage = proxy.inject(|_| true, outage);
    proxy.clear_requests();
    plane.restore(&backup).await.unwrap();
    let mut expected = Vec::new();
    loop {
        expected.push(format!("new-{:03}", expected.len()));
        if create(&expected[expected.len() - 1]).await > reached {
            break;
        }
    }
    let refused_watches = || proxy.requests().iter().filter(|request| request.is_watch()).count();
    eventually("a long outage", || ready(refused_watches() >= 5)).await;
    drop(outage);
    until_it_holds(&cache, &expected.iter().map(String::as_str).collect::<Vec<_>>()).await;
}
