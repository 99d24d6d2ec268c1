//! A cluster that is restored from a backup, so that its versions go backwards.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
};
use kubeloop::{Action, Cache, Context, Manager, Query, Watch};
use kubeloop_testkit::{ControlPlane, Fault, Operator, Request, eventually};
use serde_json::json;
use tokio::{sync::Notify, time::sleep};

use crate::{
    answers::{synced, told},
    scripted::{self, JSON, answer},
    support::Journal,
};

fn config_map(name: &str, value: &str) -> ConfigMap {
    serde_json::from_value(json!({"metadata": {"name": name}, "data": {"value": value}})).unwrap()
}

fn value(map: &ConfigMap) -> &str {
    &map.data.as_ref().unwrap()["value"]
}

async fn put(maps: &Api<ConfigMap>, name: &str, value: &str) {
    maps.patch(name, &PatchParams::apply("test").force(), &Patch::Apply(config_map(name, value)))
        .await
        .unwrap();
}

fn contents(cache: &Cache<ConfigMap>) -> Vec<String> {
    let maps = cache.list(Query::all()).unwrap().into_iter().map(|map| map.decode().unwrap());
    maps.map(|map| format!("{}={}", map.name_any(), value(&map))).collect()
}

/// Copies `input` to `output`, and notes what it then reads there.
async fn copy(
    input: Arc<ConfigMap>,
    cx: Context,
    reads: Journal,
    go_on: Arc<Notify>,
) -> anyhow::Result<Action> {
    if input.name_any() == "input" {
        cx.apply(&config_map("output", value(&input))).await?;
        if value(&input) == "doomed" {
            reads.note("waiting");
            go_on.notified().await;
        }
        match cx.get::<ConfigMap>("output").await {
            Ok(output) => reads.note(output.as_deref().map_or("absent", value)),
            Err(error) => reads.note(error.to_string()),
        }
    }
    Ok(Action::await_change())
}

#[tokio::test(start_paused = true)]
async fn a_restored_server_is_followed_within_20_seconds_however_long_it_was_down() {
    for seconds in (0..200).step_by(7) {
        let (server, _cache, mut changes) = synced().await;
        server.follow(|_| Some(answer(503, JSON, "")));
        sleep(Duration::from_secs(seconds)).await;
        // The same UID and version no longer mean the same content.
        let mut changed = scripted::config_map("a");
        changed["data"] = json!({"value": "other"});
        server.restore([changed]);
        server.follow(|_| None);
        sleep(Duration::from_secs(20)).await;
        let told = told(&mut changes);
        assert!(matches!(&told[..], [a, b] if a.starts_with("updated") && b == "deleted b"), "{told:?}");
    }
}

#[tokio::test]
async fn after_a_restore_the_cache_follows_and_no_read_waits_for_a_lost_write() {
    let plane = ControlPlane::start().await.unwrap();
    let (proxy, maps) = (plane.proxy().await, Api::namespaced(plane.client(), "default"));
    let (mut manager, reads, go_on) =
        (Manager::namespaced(["default"]), Journal::default(), Arc::new(Notify::new()));
    let cache = manager.caches().share(Watch::<ConfigMap>::all());
    let shared = (reads.clone(), go_on.clone());
    manager
        .controller("copier", Watch::<ConfigMap>::all())
        .reconcile(move |input, cx| copy(input, cx, shared.0.clone(), shared.1.clone()));
    let mut operator = Operator::start(manager, proxy.client());
    put(&maps, "input", "backed-up").await;
    put(&maps, "deleted", "backed-up").await;
    operator.idle().await;
    let backup = plane.backup().await.unwrap();

    // A server that starts makes writes of its own, and must not catch up with the cache by them.
    for count in 0..100 {
        put(&maps, "added", &count.to_string()).await;
    }
    maps.delete("deleted", &DeleteParams::default()).await.unwrap();
    put(&maps, "input", "doomed").await;
    eventually("the write", || async { reads.count("waiting") == 1 }).await;

    let outage = proxy.inject(|_: &Request| true, Fault::Refuse);
    plane.restore(&backup).await.unwrap();
    reads.take();
    drop(outage);
    let reconnected = Instant::now();
    let maps = Api::namespaced(plane.client(), "default");
    put(&maps, "fresh", "new").await;
    let restored = ["deleted=backed-up", "fresh=new", "input=backed-up", "output=backed-up"];
    eventually("the restored objects", || async { contents(&cache) == restored }).await;
    println!("the cache followed {:?} after the server was back", reconnected.elapsed());
    assert_eq!(cache.health().relists, 1);

    // The run now waits for a write of its own, at a version that the server has lost.
    go_on.notify_one();
    operator.idle().await;
    assert_eq!(reads.take(), ["backed-up", "backed-up"]);

    put(&maps, "input", "later").await;
    operator.idle().await;
    assert_eq!(reads.take(), ["later"]);
}
