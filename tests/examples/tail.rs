//! `tail`, as a program.

use std::collections::BTreeMap;

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Secret},
};
use kube::{ResourceExt, api::ListParams};
use kubeloop_testkit::{Request, eventually};
use serde_json::{Value, json};

use crate::{manifests::apply, program::Program, support::World};

struct Tail(Program);

impl Tail {
    fn start(world: &World, arguments: &[&str]) -> Self {
        Self(Program::start("tail", arguments, world.proxy.kubeconfig()))
    }

    /// Follows a resource in the test's namespace, and skips what it starts with.
    async fn synced(world: &World, resource: &str) -> Self {
        let mut tail = Self::start(world, &[resource, "-n", &world.namespace]);
        tail.until_synced().await;
        tail
    }

    async fn next(&mut self) -> Value {
        serde_json::from_str(&self.0.line().await).unwrap()
    }

    async fn until_synced(&mut self) -> Vec<Value> {
        let mut lines = Vec::new();
        loop {
            match self.next().await {
                line if line == json!({"change": "synced"}) => return lines,
                line => lines.push(line),
            }
        }
    }
}

fn line(change: &str, object: &impl ResourceExt) -> Value {
    json!({
        "change": change, "namespace": object.namespace(), "name": object.name_any(),
        "uid": object.uid(), "resourceVersion": object.resource_version(),
    })
}

#[tokio::test]
async fn each_change_is_a_line_and_an_update_has_its_diff() {
    let world = World::new().await;
    let first = world.create::<ConfigMap>("a", json!({"data": {"index.html": "1", "old": "x"}})).await;
    let mut tail = Tail::start(&world, &["cm", "-n", &world.namespace]);
    assert_eq!(tail.until_synced().await, [line("added", &first)]);

    let edit = json!({"data": {"index.html": "2", "old": null}, "metadata": {"labels": {"app": "web"}}});
    let mut expected = line("updated", &world.merge::<ConfigMap>("a", edit).await);
    expected["diff"] = json!([
        {"path": r#"data["index.html"]"#, "op": "replace", "old": "1", "new": "2"},
        {"path": "data.old", "op": "remove", "old": "x"},
        {"path": "metadata.labels.app", "op": "add", "new": "web"},
    ]);
    assert_eq!(tail.next().await, expected);

    world.delete::<ConfigMap>("a").await;
    let deleted = tail.next().await;
    assert_eq!((&deleted["change"], &deleted["uid"]), (&json!("deleted"), &json!(first.uid())));
}

#[tokio::test]
async fn a_diff_reaches_into_lists() {
    let world = World::new().await;
    let template = |image| json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c", "image": image}]}});
    let spec = json!({"selector": {"matchLabels": {"a": "b"}}, "template": template("nginx:1")});
    world.create::<Deployment>("a", json!({"spec": spec})).await;
    let mut tail = Tail::synced(&world, "deploy").await;
    world.merge::<Deployment>("a", json!({"spec": {"template": template("nginx:2")}})).await;
    let expected = json!([
        {"path": "metadata.generation", "op": "replace", "old": 1, "new": 2},
        {"path": "spec.template.spec.containers[0].image", "op": "replace", "old": "nginx:1", "new": "nginx:2"},
    ]);
    assert_eq!(tail.next().await["diff"], expected);
}

#[tokio::test]
async fn the_diff_of_a_secret_has_no_value_at_all() {
    let world = World::new().await;
    let secret = |password: &str| json!({"stringData": {"password": password}, "metadata": {"annotations": {"applied": password}}});
    world.create::<Secret>("a", secret("first")).await;
    let mut tail = Tail::synced(&world, "Secret").await;
    let mut expected = line("updated", &world.merge::<Secret>("a", secret("second")).await);
    expected["diff"] = json!([
        {"path": "data.password", "op": "replace"},
        {"path": "metadata.annotations.applied", "op": "replace"},
    ]);
    assert_eq!(tail.next().await, expected);
    assert_eq!(tail.0.log(), "");
}

#[tokio::test]
async fn with_no_namespace_it_follows_all_and_a_cluster_scoped_object_has_none() {
    let (world, other) = (World::new().await, World::new().await);
    let labelled = json!({"metadata": {"labels": {"tail": "everywhere"}}});
    world.config_map("unlabelled", "").await;
    world.create::<ConfigMap>("a", labelled.clone()).await;
    other.create::<ConfigMap>("a", labelled).await;
    for (flags, found) in [(&[][..], 2), (&["-n", &world.namespace], 1), (&["-n", &world.namespace, "-A"], 2)]
    {
        let mut tail = Tail::start(&world, &[&["cm", "-l", "tail in (everywhere, else)"], flags].concat());
        assert_eq!(tail.until_synced().await.len(), found, "{flags:?}");
    }
    let selector = format!("--selector=kubernetes.io/metadata.name={}", world.namespace);
    let lines = Tail::start(&world, &["ns", &selector, "-n", "ignored"]).until_synced().await;
    assert_eq!((lines.len(), lines[0].get("namespace")), (1, Some(&Value::Null)));
}

#[tokio::test]
async fn names_resolve_as_in_kubectl_even_while_an_aggregated_api_is_down() {
    let world = World::new().await;
    let broken = json!({
        "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1.down.example.com"},
        "spec": {
            "group": "down.example.com", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 100,
            "service": {"namespace": world.namespace, "name": "absent"},
        },
    });
    apply(&world.client, &broken.to_string()).await;
    let is_named =
        || async { Tail::start(&world, &["nothing"]).0.failure().await.contains("down.example.com") };
    eventually("the error to name the group that is down", is_named).await;

    for (names, version, plural) in [
        ("configmaps configmap cm ConfigMap CONFIGMAPS cm.v1.", "/api/v1", "configmaps"),
        ("Deployment deploy.apps deployments.v1.apps", "/apis/apps/v1", "deployments"),
        ("events ev", "/api/v1", "events"),
        ("events.events.k8s.io Event.events", "/apis/events.k8s.io/v1", "events"),
        ("hpa", "/apis/autoscaling/v2", "horizontalpodautoscalers"),
        ("hpa.v1.autoscaling", "/apis/autoscaling/v1", "horizontalpodautoscalers"),
        ("widgets.test.example.com Widget.v1.test.example.com", "/apis/test.example.com/v1", "widgets"),
    ] {
        for name in names.split(' ') {
            world.proxy.clear_requests();
            Tail::synced(&world, name).await;
            let list = world.proxy.requests().into_iter().rfind(Request::is_list).unwrap();
            assert_eq!(list.path(), format!("{version}/namespaces/{}/{plural}", world.namespace), "{name}");
        }
    }
}

#[tokio::test]
async fn a_mistake_gets_an_error_that_names_it() {
    let world = World::new().await;
    for (arguments, expected) in [
        (&["gadgets"][..], r#"unknown resource type "gadgets""#),
        (&[""], "unknown resource type"),
        (&["deployments.batch"], "unknown resource type"),
        (&["deployments.v9.apps"], "unknown resource type"),
        (&["cm/a"], "no object's name"),
        (&["tokenreviews"], "tokenreviews cannot be watched"),
        (&["componentstatuses"], "componentstatuses cannot be watched"),
        (&["cm", "-l", "app in (a"], "400 BadRequest"),
        (&["cm", "-l", "app=-web"], "-web"),
        (&["cm", "-n", "a/b"], "expected one namespace"),
    ] {
        let log = Tail::start(&world, arguments).0.failure().await;
        assert!(log.contains(expected), "{arguments:?}: {log}");
    }
}

#[tokio::test]
async fn a_list_or_a_watch_that_is_forbidden_from_the_start_is_an_error() {
    let world = World::new().await;
    let (namespace, kubeconfig) = (&world.namespace, world.plane.kubeconfig_for("lister").unwrap());
    let attempt = || Program::start("tail", &["cm", "-n", namespace], &kubeconfig).failure();
    assert!(attempt().await.contains("cannot list"));
    let rights = format!(
        "{{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {{name: r, namespace: {namespace}}}, \
           rules: [{{apiGroups: [''], resources: [configmaps], verbs: [list]}}]}}\n---\n\
         {{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {{name: r, namespace: {namespace}}}, \
           roleRef: {{kind: Role, name: r}}, subjects: [{{kind: User, name: lister}}]}}"
    );
    apply(&world.client, &rights).await;
    eventually("the watch to be what is refused", || async { attempt().await.contains("cannot watch") })
        .await;
}

#[tokio::test]
async fn after_a_gap_it_prints_what_changed_and_nothing_else() {
    let world = World::new().await;
    for name in ["deleted", "edited", "recreated", "untouched"] {
        world.config_map(name, "1").await;
    }
    let mut tail = Tail::synced(&world, "cm").await;
    let gap = world.proxy.gap();
    world.delete::<ConfigMap>("deleted").await;
    world.merge::<ConfigMap>("edited", json!({"data": {"value": "2"}})).await;
    world.delete::<ConfigMap>("recreated").await;
    world.config_map("recreated", "1").await;
    gap.expire().await;

    let mut seen = BTreeMap::<String, Vec<Value>>::new();
    for _ in 0..4 {
        let mut line = tail.next().await;
        seen.entry(line["name"].as_str().unwrap().into()).or_default().push(line["change"].take());
    }
    assert_eq!(
        json!(seen),
        json!({"deleted": ["deleted"], "edited": ["updated"], "recreated": ["deleted", "added"]})
    );
    let last = world.config_map("last", "").await;
    assert_eq!(tail.next().await, line("added", &last));
}

#[tokio::test]
async fn a_stalled_reader_costs_bounded_memory_and_then_converges() {
    const EDITS: usize = 900;
    const KIB_EACH: usize = 48;
    let world = World::new().await;
    for name in ["busy", "doomed"] {
        world.config_map(name, "").await;
    }
    let mut tail = Tail::start(&world, &["cm", "-n", &world.namespace]);
    let mut lines = tail.until_synced().await;
    #[cfg(target_os = "linux")]
    let at_start = tail.0.peak_memory();

    // Random text does not pack, and no two versions share any of it in the same order.
    let mut noise: Vec<_> =
        std::iter::repeat_with(|| fastrand::u8(b'a'..=b'z')).take(KIB_EACH << 10).collect();
    for _ in 0..EDITS {
        fastrand::shuffle(&mut noise);
        let value = str::from_utf8(&noise).unwrap();
        world.merge::<ConfigMap>("busy", json!({"data": {"value": value}})).await;
    }
    world.delete::<ConfigMap>("doomed").await;
    world.config_map("late", "").await;
    // Only a runtime that is not blocked can notice the gap and list again.
    world.proxy.gap().expire().await;

    let listed = world.api::<ConfigMap>().list(&ListParams::default()).await.unwrap();
    let truth: BTreeMap<_, _> =
        listed.iter().map(|map| (map.name_any(), json!(map.resource_version()))).collect();
    while fold(&lines) != truth {
        let mut line = tail.next().await;
        line["diff"].take();
        lines.push(line);
    }
    assert!(lines.iter().any(|line| line["change"] == "lagged") && lines.len() < EDITS / 2);
    #[cfg(target_os = "linux")]
    assert!(
        tail.0.peak_memory() - at_start < EDITS * KIB_EACH * 2 / 3,
        "{} KiB",
        tail.0.peak_memory() - at_start
    );
}

fn fold(lines: &[Value]) -> BTreeMap<String, Value> {
    let mut versions = BTreeMap::new();
    for line in lines {
        match line["name"].as_str() {
            Some(name) if line["change"] == "deleted" => drop(versions.remove(name)),
            Some(name) => drop(versions.insert(name.into(), line["resourceVersion"].clone())),
            None => {}
        }
    }
    versions
}

#[tokio::test]
async fn a_closed_pipe_is_a_quiet_exit() {
    let world = World::new().await;
    let Tail(mut tail) = Tail::synced(&world, "cm").await;
    tail.close_stdout();
    world.config_map("a", "").await;
    assert_eq!((tail.exit().await.code(), tail.log()), (Some(0), String::new()));
}
