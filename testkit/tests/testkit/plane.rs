use std::path::Path;

use k8s_openapi::api::{
    core::v1::{ConfigMap, Pod},
    rbac::v1::RoleBinding,
};
use kube::{
    Api, Config, Resource, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, PostParams, VersionMatch},
    config::{KubeConfigOptions, Kubeconfig},
};
use kubeloop_testkit::{ControlPlane, eventually};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::support::{Scene, create, exists, map, status_of, without_retries};

fn object<K: DeserializeOwned>(value: Value) -> K {
    serde_json::from_value(value).unwrap()
}

async fn maps_from(kubeconfig: &Path, namespace: &str) -> Api<ConfigMap> {
    let kubeconfig = Kubeconfig::read_from(kubeconfig).unwrap();
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
    config.proxy_url = None;
    Api::namespaced(without_retries(config), namespace)
}

#[tokio::test]
async fn a_user_has_no_rights_until_bound_however_it_connects() {
    let scene = Scene::new("rights").await;
    let proxy = scene.plane.proxy_for("reader").await;
    let routes = [
        Api::namespaced(scene.plane.client_for("reader"), "rights"),
        maps_from(&scene.plane.kubeconfig_for("reader").unwrap(), "rights").await,
        maps_from(proxy.kubeconfig(), "rights").await,
    ];
    create(&maps_from(scene.plane.kubeconfig(), "rights").await, "a").await;
    for maps in &routes {
        assert_eq!(status_of(maps.get("a").await), Some(403));
    }
    let binding: RoleBinding = object(json!({
        "metadata": { "name": "reader" },
        "roleRef": { "apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin" },
        "subjects": [{ "kind": "User", "name": "reader" }],
    }));
    Api::namespaced(scene.plane.client(), "rights").create(&PostParams::default(), &binding).await.unwrap();
    for maps in &routes {
        eventually("the binding to count", || async { maps.get("a").await.is_ok() }).await;
    }
}

#[tokio::test]
async fn pods_need_no_service_account() {
    let scene = Scene::new("pods").await;
    let pod: Pod = object(
        json!({ "metadata": { "name": "a" }, "spec": { "containers": [{ "name": "a", "image": "a" }] } }),
    );
    let created = Api::namespaced(scene.plane.client(), "pods").create(&PostParams::default(), &pod).await;
    assert!(created.unwrap().uid().is_some());
}

#[tokio::test]
async fn a_bad_name_is_an_error_that_quotes_it() {
    let error =
        ControlPlane::shared().await.unwrap().create_namespace("No_Good").await.unwrap_err().to_string();
    assert!(error.contains("No_Good") && error.contains("RFC 1123"), "{error}");
}

#[tokio::test]
async fn an_installed_crd_is_served_at_once_and_can_be_installed_again() {
    let plane = ControlPlane::shared().await.unwrap();
    let crd = object(json!({
        "metadata": { "name": "widgets.example.com" },
        "spec": {
            "group": "example.com",
            "scope": "Cluster",
            "names": { "kind": "Widget", "plural": "widgets" },
            "versions": [{
                "name": "v1", "served": true, "storage": true,
                "schema": { "openAPIV3Schema": { "type": "object" } },
            }],
        },
    }));
    let (client, kind) =
        (without_retries(plane.config()), GroupVersionKind::gvk("example.com", "v1", "Widget"));
    for _ in 0..2 {
        plane.install_crd(&crd).await.unwrap();
        let widgets = Api::<DynamicObject>::all_with(client.clone(), &ApiResource::from_gvk(&kind));
        assert!(widgets.list(&ListParams::default().match_any()).await.unwrap().items.is_empty());
        assert_eq!(kube::discovery::pinned_kind(&client, &kind).await.unwrap().0.plural, "widgets");
    }
}

#[tokio::test]
async fn a_child_is_collected_only_when_all_its_owners_are_gone() {
    let Scene { plane, direct: maps, .. } = Scene::new("garbage").await;
    let mut owners = Vec::new();
    for name in ["kept", "deleted", "recreated"] {
        owners.push(create(&maps, name).await.owner_ref(&()).unwrap());
    }
    // Sweeps go by name, so the child that must stay is judged before the two that must go.
    for (name, owners) in [("a-shared", &owners[..2]), ("b-orphan", &owners[1..2]), ("c-stale", &owners[2..])]
    {
        let mut child = map(name);
        child.metadata.owner_references = Some(owners.to_vec());
        maps.create(&PostParams::default(), &child).await.unwrap();
    }
    for name in ["deleted", "recreated"] {
        maps.delete(name, &DeleteParams::default()).await.unwrap();
    }
    create(&maps, "recreated").await;

    let _collector = plane.collect_garbage::<ConfigMap>();
    eventually("the orphans to go", || async { !exists(&maps, "c-stale").await }).await;
    let left: Vec<_> =
        maps.list(&ListParams::default()).await.unwrap().iter().map(ResourceExt::name_any).collect();
    assert_eq!(left, ["a-shared", "kept", "recreated"]);
}

#[tokio::test]
async fn a_control_plane_survives_a_crash_a_compaction_and_a_restore_and_goes_when_dropped() {
    let plane = ControlPlane::start().await.unwrap();
    let proxy = plane.proxy().await;
    let maps = Api::<ConfigMap>::default_namespaced(plane.client());
    let proxied = Api::<ConfigMap>::default_namespaced(proxy.client());
    let version = |map: ConfigMap| map.resource_version().unwrap().parse::<u64>().unwrap();

    let first = version(create(&maps, "before").await);
    let backup = plane.backup().await.unwrap();
    let mut last = first;
    for index in 0..100 {
        last = version(create(&maps, &format!("after-{index}")).await);
    }
    let old = ListParams::default().at(&first.to_string()).matching(VersionMatch::Exact);
    assert_eq!(maps.list(&old).await.unwrap().items.len(), 1);

    plane.kill_api_server();
    assert!(maps.get("before").await.is_err());
    assert!(proxied.get("before").await.is_err());
    plane.compact().await.unwrap();
    plane.start_api_server().await.unwrap();
    assert!(exists(&proxied, "after-0").await);
    assert_eq!(status_of(maps.list(&old).await), Some(410));

    plane.restore(&backup).await.unwrap();
    assert!(exists(&maps, "before").await);
    assert!(!exists(&maps, "after-0").await);
    assert!(version(create(&maps, "restored").await) < last);

    let folder = plane.kubeconfig().parent().unwrap().to_owned();
    drop(plane);
    assert!(!folder.exists());
    assert!(maps.get("before").await.is_err());
}
