use std::{
    future::ready,
    sync::{Arc, mpsc},
    task::{Context, Wake, Waker},
    time::Duration,
};

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, CustomResourceExt, ResourceExt,
    api::{ApiResource, DynamicObject, Patch, PatchParams},
    core::PartialObjectMeta,
    discovery::Scope,
};
use kubeloop::{Action, Cache, Change, ErrorKind, Key, Query, Subscription, Watch};
use kubeloop_testkit::{Fault, Request, eventually};
use serde_json::json;

use crate::{fixtures::*, support::*};

#[tokio::test]
async fn all_users_of_a_kind_share_one_watch_which_ends_with_the_last() {
    let world = World::new().await;
    let mut manager = world.manager();
    let caches = manager.caches().clone();
    let indexed = caches.share(Watch::<ConfigMap>::all().index("value", |object| [value(object).to_owned()]));
    manager.controller("one", Watch::<ConfigMap>::all()).reconcile(|_, _| ready(done()));
    manager
        .controller("two", Watch::<Widget>::all())
        .owns(Watch::<ConfigMap>::all())
        .reconcile(|_, _| ready(done()));
    world.config_map("a", "x").await;
    let mut operator = world.run(manager);
    operator.idle().await;

    let starts = |request: &&Request| {
        request.path().ends_with("/configmaps") && request.query("sendInitialEvents").is_some()
    };
    assert_eq!(world.proxy.requests().iter().filter(starts).count(), 1);
    assert_eq!(names(&indexed, Query::all().index("value", "x")), ["a"]);

    operator.stop().await.unwrap();
    assert_eq!(format!("{caches:?}"), r#"["configmaps"]"#);
    let open_watches = || world.proxy.inject(Request::is_watch, Fault::Delay(Duration::ZERO)).hits();
    eventually("one watch to be left", || ready(open_watches() == 1)).await;
    drop(indexed);
    eventually("no watch to be left", || ready(open_watches() == 0)).await;
}

/// Reads a cache at the very moment that a subscriber is woken, and holds the announcement up meanwhile.
struct Witness(Cache<ConfigMap>, Journal);

impl Wake for Witness {
    fn wake(self: Arc<Self>) {
        let (done, finished) = mpsc::channel();
        std::thread::spawn(move || {
            let indexed = |key| names(&self.0, Query::all().index("value", key)).len();
            self.1.note(format!(
                "{} stored, {} as 1, {} as 2",
                self.0.health().objects,
                indexed("1"),
                indexed("2")
            ));
            done.send(())
        });
        // The read rightly waits if the announcement holds the cache's lock. A slow read only sees less.
        _ = finished.recv_timeout(Duration::from_millis(300));
    }
}

#[tokio::test]
async fn store_and_indexes_change_before_a_subscriber_is_told() {
    let world = World::new().await;
    let cache =
        synced(&world, world.watch::<ConfigMap>().index("value", |object| [value(object).to_owned()])).await;
    let mut changes = cache.subscribe();
    let by = |key| names(&cache, Query::all().index("value", key));
    let seen = Journal::default();
    let witness = Waker::from(Arc::new(Witness(cache.clone(), seen.clone())));
    let listen = |changes: &mut Subscription<_>| {
        assert!(changes.poll_next_unpin(&mut Context::from_waker(&witness)).is_pending());
    };
    let witnessed = async || eventually("the announcement", || ready(seen.take().pop())).await;
    until(&mut changes, "synced").await;

    listen(&mut changes);
    world.config_map("a", "1").await;
    assert_eq!(witnessed().await, "1 stored, 1 as 1, 0 as 2");
    until(&mut changes, "added a").await;
    assert_eq!(by("1"), ["a"]);

    listen(&mut changes);
    set_value(&world, "a", 2).await;
    assert_eq!(witnessed().await, "1 stored, 0 as 1, 1 as 2");
    until(&mut changes, "updated a").await;
    assert_eq!((by("1").len(), by("2").len()), (0, 1));

    listen(&mut changes);
    world.delete::<ConfigMap>("a").await;
    assert_eq!(witnessed().await, "0 stored, 0 as 1, 0 as 2");
    until(&mut changes, "deleted a").await;
    assert!(by("2").is_empty() && cache.get((&world.namespace, "a")).unwrap().is_none());
}

#[tokio::test]
async fn selectors_limit_a_cache_and_queries_select_within_it() {
    let world = World::new().await;
    for (name, app, tier) in [("a", "web", "1"), ("b", "web", "2"), ("c", "db", "1"), ("d", "web", "1")] {
        world.create::<ConfigMap>(name, json!({"metadata": {"labels": {"app": app, "tier": tier}}})).await;
    }
    let cache =
        synced(&world, world.watch::<ConfigMap>().labels("app in (web)").fields("metadata.name!=d")).await;
    assert_eq!(names(&cache, Query::all()), ["a", "b"]);
    assert_eq!(names(&cache, Query::all().namespace(&world.namespace).labels("tier != 1")), ["b"]);

    let mut changes = cache.subscribe();
    world.merge::<ConfigMap>("a", json!({"metadata": {"labels": {"app": "db"}}})).await;
    assert_eq!(until(&mut changes, "deleted a").await, ["added a", "added b", "synced"]);
}

#[tokio::test]
async fn a_read_that_cannot_be_answered_is_an_error_that_says_why() {
    let world = World::new().await;
    let held = world.proxy.inject(|_| true, Fault::Hold);
    let cache = Cache::start(world.proxy.client(), world.watch::<ConfigMap>());
    assert_eq!(cache.get((&world.namespace, "a")).unwrap_err().kind(), ErrorKind::NotSynced);
    drop(held);
    cache.synced().await;
    for (error, words) in [
        (cache.get("a").unwrap_err(), "needs a namespace"),
        (cache.get(("elsewhere", "a")).unwrap_err(), "does not cover namespace \"elsewhere\""),
        (cache.list(Query::all().index("node", "x")).unwrap_err(), "has no index \"node\""),
        (cache.list(Query::all().labels("a in b")).unwrap_err(), "expected values in parentheses"),
    ] {
        assert!(error.kind() == ErrorKind::Usage && error.to_string().contains(words), "{error}");
    }
}

#[tokio::test]
async fn typed_dynamic_and_metadata_caches_agree_with_the_server() {
    let world = World::new().await;
    world.config_map("listed", "1").await;
    let typed = synced(&world, world.watch::<ConfigMap>()).await;
    let whole = synced(&world, world.watch::<ConfigMap>().keep_managed_fields().json_only()).await;
    let metadata = synced(&world, world.watch::<PartialObjectMeta<ConfigMap>>()).await;
    let resource = ApiResource::erase::<ConfigMap>(&());
    let dynamic = synced(
        &world,
        Watch::<DynamicObject>::dynamic(&resource, &Scope::Namespaced).namespaces([&world.namespace]),
    )
    .await;
    world.config_map("watched", "2").await;

    for name in ["listed", "watched"] {
        let (key, mut served) =
            (Key::from((&world.namespace, name)), world.get::<ConfigMap>(name).await.unwrap());
        assert_eq!(*eventually(name, || ready(whole.get(&key).unwrap())).await, served);
        assert!(served.metadata.managed_fields.take().is_some());
        assert_eq!(*eventually(name, || ready(typed.get(&key).unwrap())).await, served);
        assert_eq!(eventually(name, || ready(metadata.get(&key).unwrap())).await.metadata, served.metadata);
        assert_eq!(json!(*eventually(name, || ready(dynamic.get(&key).unwrap())).await), json!(served));
    }
}

#[tokio::test]
async fn a_transform_shapes_what_is_stored_and_its_panic_spoils_one_object() {
    let world = World::new().await;
    world.config_map("good", "big").await;
    world.config_map("bad", "boom").await;
    let shrink = |object: &mut ConfigMap| {
        assert_ne!(value(object), "boom");
        *object = config_map("renamed", "small");
    };
    let cache = synced(&world, world.watch::<ConfigMap>().transform(shrink).decoded_budget(0)).await;
    let good = cache.get((&world.namespace, "good")).unwrap().unwrap();
    assert_eq!((value(&good), &*good.name_any()), ("small", "good"));
    assert_eq!(cache.get((&world.namespace, "bad")).unwrap_err().kind(), ErrorKind::Decode);
}

#[tokio::test]
async fn readers_share_decoded_objects_within_the_budget_only() {
    let world = World::new().await;
    many_config_maps(&world, 60).await;
    let cache = synced(&world, world.watch::<ConfigMap>().decoded_budget(20_000)).await;
    let get = |name: &str| cache.get((&world.namespace, name)).unwrap().unwrap();
    let (hot, mut all) = (get("m0000"), Vec::new());
    for object in cache.list(Query::all()).unwrap() {
        all.push(object.decode().unwrap());
        assert!(Arc::ptr_eq(&hot, &get("m0000")), "a pass over everything evicted the hot object");
    }
    let kept = all.iter().filter(|object| Arc::strong_count(object) > 1).count();
    assert!((2..20).contains(&kept), "{kept} objects stay decoded");
    assert_eq!(get("m0040"), all[40]);
}

#[tokio::test]
async fn an_object_that_does_not_decode_affects_only_itself() {
    #[derive(
        kube::CustomResource, Clone, Debug, serde::Serialize, serde::Deserialize, schemars::JsonSchema,
    )]
    #[kube(group = "test.example.com", version = "v1", kind = "Gadget", namespaced)]
    struct GadgetSpec {
        size: i64,
    }
    let world = World::new().await;
    let mut crd = json!(Gadget::crd());
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    world.plane.install_crd(&serde_json::from_value(crd).unwrap()).await.unwrap();
    let api = Api::<DynamicObject>::namespaced_with(
        world.client.clone(),
        &world.namespace,
        &Gadget::api_resource(),
    );
    let write = async |name: &str, size: serde_json::Value| {
        let object = json!({"apiVersion": "test.example.com/v1", "kind": "Gadget", "metadata": {"name": name}, "spec": {"size": size}});
        api.patch(name, &PatchParams::apply("test"), &Patch::Apply(object)).await.unwrap();
    };
    write("bad", json!("three")).await;
    write("good", json!(3)).await;

    let (ran, gone, mut manager) = (Journal::default(), Journal::default(), world.manager());
    let cache = manager.caches().share(Watch::<Gadget>::all());
    let (mut changes, farewells) = (cache.subscribe(), gone.clone());
    manager
        .controller("gadgets", Watch::<Gadget>::all())
        .backoff(MINUTE * 60, MINUTE * 60)
        .on_gone(move |last| {
            farewells.note(last.key().name());
            ready(())
        })
        .reconcile(with(&ran, async |gadget: Arc<Gadget>, _, ran: Journal| {
            ran.note(gadget.name_any());
            anyhow::Ok(Action::await_change())
        }));
    let mut operator = world.run(manager);
    let reported =
        async || eventually("the report", || ready(cache.health().undecodable.pop())).await.to_string();
    let expected =
        format!("gadgets.test.example.com {}/bad does not decode: spec.size: expected i64", world.namespace);
    assert_eq!(reported().await, expected);
    eventually("the good one to run", || ready(ran.entries() == ["good"])).await;

    write("bad", json!(3)).await;
    operator.idle().await;
    assert!(ran.count("bad") == 1 && cache.health().undecodable.is_empty());

    write("bad", json!("four")).await;
    assert_eq!(reported().await, expected);
    assert_eq!(cache.get((&world.namespace, "bad")).unwrap_err().kind(), ErrorKind::Decode);
    assert!(gone.entries().is_empty());

    world.delete::<Gadget>("bad").await;
    operator.idle().await;
    assert!(gone.entries() == ["bad"] && cache.health().undecodable.is_empty());
    assert_eq!(until(&mut changes, "updated bad").await, ["added bad", "added good", "synced"]);
    assert!(
        matches!(next(&mut changes).await, Change::Updated { new, .. } if new.metadata().is_ok() && new.decode().is_err())
    );
    assert!(until(&mut changes, "deleted bad").await.is_empty());
}

#[tokio::test]
async fn transforms_and_index_keys_add_up() {
    let world = World::new().await;
    for name in ["ax", "ay", "bx"] {
        world.config_map(name, "").await;
    }
    let append = |text: &'static str| {
        move |map: &mut ConfigMap| *map.data.as_mut().unwrap().get_mut("value").unwrap() += text
    };
    let letters =
        |map: &ConfigMap| map.metadata.name.iter().flat_map(|name| name.chars()).collect::<Vec<_>>();
    let watch = world.watch::<ConfigMap>().transform(append("1")).transform(append("2"));
    let cache = synced(&world, watch.index("letter", letters)).await;
    assert_eq!(value(&cache.get((&world.namespace, "ax")).unwrap().unwrap()), "12");
    assert_eq!(names(&cache, Query::all().index("letter", "a").index("letter", "x")), ["ax"]);
}

#[tokio::test]
async fn after_a_large_list_the_watch_goes_on_from_its_version_in_a_request_of_its_own() {
    let world = World::new().await;
    for name in ["a", "b", "c"] {
        world.config_map(name, &"x".repeat(400_000)).await;
    }
    let cache = Cache::start(world.proxy.client(), world.watch::<ConfigMap>());
    let resumes = |request: &Request| request.is_watch() && request.query("resourceVersion").is_some();
    eventually("the watch", async || world.proxy.requests().iter().any(resumes)).await;
    world.delete::<ConfigMap>("b").await;
    eventually("the delete", async || cache.health().objects == 2).await;
    assert_eq!(cache.health().relists, 0);
}
