use std::{future::ready, sync::Arc};

use k8s_openapi::api::{
    core::v1::ConfigMap,
    rbac::v1::{Role, RoleBinding},
};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, PostParams},
    discovery::Scope,
};
use kubeloop::{Cache, Connection, Context, Namespaces, Query, Watch};
use kubeloop_testkit::{ControlPlane, Fault, eventually};
use serde_json::json;

use crate::{fixtures::*, support::*};

async fn grant(plane: &ControlPlane, user: &str, namespace: &str, resource: &str, verbs: &[&str]) {
    let group = if resource == "widgets" { "test.example.com" } else { "" };
    let metadata = json!({"name": resource});
    let role = json!({"metadata": metadata, "rules": [{"apiGroups": [group], "resources": [resource], "verbs": verbs}]});
    let binding = json!({"metadata": metadata, "roleRef": {"apiGroup": "", "kind": "Role", "name": resource}, "subjects": [{"kind": "User", "name": user}]});
    let post = PostParams::default();
    Api::<Role>::namespaced(plane.client(), namespace)
        .create(&post, &serde_json::from_value(role).unwrap())
        .await
        .unwrap();
    Api::<RoleBinding>::namespaced(plane.client(), namespace)
        .create(&post, &serde_json::from_value(binding).unwrap())
        .await
        .unwrap();
    let path = format!(
        "/{}/namespaces/{namespace}/{resource}",
        if group.is_empty() { "api/v1" } else { "apis/test.example.com/v1" }
    );
    let list = async || {
        plane.client_for(user).request_text(http::Request::get(&path).body(Vec::new()).unwrap()).await.is_ok()
    };
    eventually("the role to take effect", list).await;
}

async fn put(world: &World, namespace: &str, name: &str) -> ConfigMap {
    Api::namespaced(world.client.clone(), namespace)
        .create(&PostParams::default(), &config_map(name, ""))
        .await
        .unwrap()
}

#[tokio::test]
async fn a_forbidden_watch_is_one_clear_message_and_spares_other_caches() {
    let (warnings, _logging) = Journal::of_warnings();
    let plane = ControlPlane::shared().await.unwrap();
    let world = World::behind(plane.proxy_for("lister").await).await;
    grant(plane, "lister", &world.namespace, "configmaps", &["list"]).await;
    grant(plane, "lister", &world.namespace, "widgets", &["list", "watch"]).await;
    let refused = synced(&world, world.watch::<ConfigMap>()).await;
    let allowed = synced(&world, world.watch::<Widget>()).await;

    let refusals = || world.proxy.requests().iter().filter(|request| request.status() == Some(403)).count();
    eventually("several refusals", || ready(refusals() >= 4)).await;
    let error = refused.health().last_error.unwrap();
    assert!(
        error.to_string().starts_with(&format!("cannot watch configmaps in namespace {:?}", world.namespace)),
        "{error}"
    );
    assert!(error.status().unwrap().is_forbidden());
    assert_eq!(warnings.entries().len(), 1, "{:?}", warnings.entries());
    caught_up(&allowed, &world.widget("a").await).await;
}

#[tokio::test]
async fn one_cache_covers_two_namespaces_and_one_relists_alone() {
    let plane = ControlPlane::shared().await.unwrap();
    let world = World::behind(plane.proxy_for("tenant").await).await;
    let (a, b) = (world.namespace.clone(), new_namespace(plane).await);
    for namespace in [&a, &b] {
        grant(plane, "tenant", namespace, "configmaps", &["list", "watch"]).await;
    }
    put(&world, &a, "in-a").await;
    put(&world, &b, "in-b").await;
    let cache = synced(&world, Watch::<ConfigMap>::all().namespaces([&a, &b])).await;
    let mut changes = cache.subscribe();
    assert_eq!(until(&mut changes, "synced").await.len(), 2);
    eventually("both watches", || ready(cache.health().connection == Connection::Watching)).await;

    let in_a = |a: String| {
        move |request: &kubeloop_testkit::Request| request.is_watch() && request.namespace() == Some(&a)
    };
    let outage = world.proxy.inject(in_a(a.clone()), Fault::Refuse);
    eventually("the outage", || ready(cache.health().connection == Connection::Retrying)).await;
    world.delete::<ConfigMap>("in-a").await;
    let _expiry = world.proxy.inject(in_a(a), Fault::Expire).times(1);
    drop(outage);

    assert!(until(&mut changes, "vanished in-a").await.is_empty());
    assert_eq!((names(&cache, Query::all()), cache.health().relists), (vec!["in-b".into()], 1));
    assert!(world.proxy.requests().iter().all(|request| request.namespace().is_some()));
}

#[tokio::test]
async fn a_set_of_namespaces_changes_at_run_time() {
    let world = World::new().await;
    let (a, b) = (world.namespace.clone(), new_namespace(world.plane).await);
    put(&world, &a, "in-a").await;
    put(&world, &b, "in-b").await;
    let namespaces = Namespaces::new([""; 0]);
    let cache = Cache::start(world.proxy.client(), Watch::<ConfigMap>::all().namespaces(&namespaces));
    let mut changes = cache.subscribe();
    assert!(until(&mut changes, "synced").await.is_empty());

    namespaces.set([format!(" {a} "), String::new()]);
    assert!(until(&mut changes, "added in-a").await.is_empty());
    namespaces.set([&b]);
    assert_eq!(until(&mut changes, "added in-b").await, ["vanished in-a"]);
    put(&world, &a, "unseen").await;
    put(&world, &b, "end").await;
    assert!(until(&mut changes, "added end").await.is_empty());
}

#[tokio::test]
async fn a_watch_for_a_run_time_kind_starts_with_its_first_user_and_stops_with_its_last() {
    let world = World::new().await;
    let (journal, mut manager) = (Journal::default(), world.manager());
    let caches = manager.caches().clone();
    manager.controller("dynamic", Watch::<Widget>::all()).reconcile(with(
        &journal,
        async |widget: Arc<Widget>, cx: Context, journal: Journal| {
            if !widget.spec.source.is_empty() {
                let cx = cx.using(Watch::<DynamicObject>::dynamic(
                    &ApiResource::erase::<ConfigMap>(&()),
                    &Scope::Namespaced,
                ));
                let found = cx.get::<DynamicObject>(&widget.spec.source).await?;
                journal
                    .note(found.map_or(json!(null), |found| found.data["data"]["value"].clone()).to_string());
            }
            done()
        },
    ));
    world.config_map("shared", "1").await;
    let mut operator = world.run(manager);
    let watching = || format!("{caches:?}").matches("configmaps").count();
    operator.idle().await;
    assert_eq!(watching(), 0);

    for name in ["a", "b"] {
        world.create::<Widget>(name, json!({"spec": {"source": "shared"}})).await;
    }
    operator.idle().await;
    assert_eq!((watching(), journal.take()), (1, vec![r#""1""#.into(); 2]));
    world.delete::<Widget>("a").await;
    operator.idle().await;
    set_value(&world, "shared", 2).await;
    operator.idle().await;
    assert_eq!(journal.take(), [r#""2""#]);

    world.merge::<Widget>("b", json!({"spec": {"source": ""}})).await;
    operator.idle().await;
    assert_eq!(watching(), 0);
}
