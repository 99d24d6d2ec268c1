//! Both operators, installed from their manifests and from their charts, and examined by `doctor`.
//!
//! There is no kubelet, so a process stands in for the Pod, with the Deployment's account and arguments.

use std::{net::TcpListener, path::Path};

use kube::{
    Api, Client, Config,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams},
};
use kubeloop::http::Request;
use kubeloop_testkit::{ControlPlane, Proxy, eventually};
use serde_json::{Value, json};

use crate::{
    manifests::{apply, assert_names, custom, documents, only, printed, wait_for_crd},
    program::{NO_CLUSTER, Program, http_get, metric},
    support::World,
};

const NAMESPACE: &str = "ops";
const RBAC: &str = "rbac.authorization.k8s.io";
const CRD: (&str, &str) = ("apiextensions.k8s.io", "CustomResourceDefinition");
const DEPLOYMENT: (&str, &str) = ("apps", "Deployment");

fn api(plane: &ControlPlane, (group, kind): (&str, &str), namespace: Option<&str>) -> Api<DynamicObject> {
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
    match namespace {
        Some(namespace) => Api::namespaced_with(plane.client(), namespace, &kind),
        None => Api::all_with(plane.client(), &kind),
    }
}

async fn merge(api: &Api<DynamicObject>, name: &str, patch: Value) {
    api.patch(name, &PatchParams::default(), &Patch::Merge(patch)).await.unwrap();
}

fn object<T: serde::de::DeserializeOwned>(json: Value) -> T {
    serde_json::from_value(json).unwrap()
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

struct Pod {
    program: Program,
    proxy: Proxy,
}

impl Pod {
    async fn start(plane: &ControlPlane, app: &str) -> Self {
        let deployment = api(plane, DEPLOYMENT, Some(NAMESPACE)).get(app).await.unwrap().data;
        let spec = &deployment["spec"]["template"]["spec"];
        let restricted =
            json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
        merge(&api(plane, ("", "Namespace"), None), NAMESPACE, restricted).await;
        let pod =
            object(json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": spec}));
        let dry_run = PostParams { dry_run: true, ..PostParams::default() };
        api(plane, ("", "Pod"), Some(NAMESPACE)).create(&dry_run, &pod).await.unwrap();

        let (probes, webhooks) = (format!("127.0.0.1:{}", free_port()), free_port());
        let arguments: Vec<String> = object(spec["containers"][0]["args"].clone());
        let on_loopback = |argument: &String| {
            let argument = argument.replace(":8081", &probes).replace("=:8080", "=127.0.0.1:0");
            argument.replace("=:9443", &format!("=127.0.0.1:{webhooks}"))
        };
        let mut arguments: Vec<_> = arguments.iter().map(on_loopback).collect();
        arguments.push("--status-page-bind-address=127.0.0.1:0".into());
        if app == "database" {
            route_webhooks(plane, webhooks).await;
        }
        let account = spec["serviceAccountName"].as_str().unwrap();
        let proxy = plane.proxy_for(&format!("system:serviceaccount:{NAMESPACE}:{account}")).await;
        let program = Program::start(
            app,
            &arguments.iter().map(String::as_str).collect::<Vec<_>>(),
            proxy.kubeconfig(),
        );
        eventually("the port", async || std::net::TcpStream::connect(&probes).is_ok()).await;
        eventually("readiness", async || http_get(&probes, "/readyz").await).await;
        assert!(http_get(&probes, "/healthz").await.is_some());
        Self { program, proxy }
    }

    async fn stop(mut self) {
        assert!(self.program.signal("TERM").await.success(), "{}", self.program.log());
        assert!(!self.program.log().contains("ERROR"), "{}", self.program.log());
        let forbidden: Vec<_> =
            self.proxy.requests().into_iter().filter(|one| one.status() == Some(403)).collect();
        assert!(forbidden.is_empty(), "{forbidden:?}");
    }
}

/// In place of a cluster's network, makes the Service lead to a port on loopback.
async fn route_webhooks(plane: &ControlPlane, port: u16) {
    let external = json!({"spec": {"type": "ExternalName", "externalName": "localhost"}});
    merge(&api(plane, ("", "Service"), Some(NAMESPACE)), "database-webhook", external).await;
    let config = json!({"service": {"port": port}});
    let conversion = json!({"spec": {"conversion": {"webhook": {"clientConfig": config}}}});
    merge(&api(plane, CRD, None), "databases.example.com", conversion).await;
    for (kind, hook) in [
        ("MutatingWebhookConfiguration", "database-host.example.com"),
        ("ValidatingWebhookConfiguration", "unique-host.example.com"),
    ] {
        let patch = Patch::Strategic(json!({"webhooks": [{"name": hook, "clientConfig": config}]}));
        let configurations = api(plane, ("admissionregistration.k8s.io", kind), None);
        configurations.patch("database", &PatchParams::default(), &patch).await.unwrap();
    }
}

/// Creates an object, and waits for its workload.
async fn reconciles(plane: &ControlPlane, version: &str, kind: &str, name: &str) {
    let body = json!({
        "apiVersion": format!("example.com/{version}"), "kind": kind, "metadata": {"name": name},
        "spec": {"image": "nginx"},
    });
    let (owners, body) = (custom(&plane.client(), version, kind, Some("default")), object(body));
    eventually("the object", async || owners.create(&PostParams::default(), &body).await.ok()).await;
    let workload = if kind == "Website" { DEPLOYMENT } else { ("apps", "StatefulSet") };
    eventually("its workload", async || api(plane, workload, Some("default")).get(name).await.ok()).await;
}

async fn doctor(plane: &ControlPlane, app: &str, code: i32) -> String {
    Program::start(app, &["doctor"], plane.kubeconfig()).output_with_code(code).await
}

#[tokio::test]
async fn website_runs_from_its_manifests_and_doctor_names_what_is_then_broken() {
    let plane = ControlPlane::start().await.unwrap();
    let client = plane.client();
    assert_names(
        &doctor(&plane, "website", 1).await,
        &["websites.example.com is not installed", "`website crd`"],
    );

    let manifests =
        printed("website", &["manifests", "--image=a", "-n", NAMESPACE, "--namespaces=default"]).await;
    apply(&client, &documents(&manifests)).await;
    let pod = Pod::start(&plane, "website").await;
    reconciles(&plane, "v1", "Website", "shop").await;
    assert_names(&doctor(&plane, "website", 0).await, &["system:serviceaccount:ops:website has the rights"]);
    pod.stop().await;
    let account = plane.kubeconfig_for("system:serviceaccount:ops:website").unwrap();
    Program::start("website", &["doctor", "--namespaces=default"], &account).output().await;
    let everywhere = Program::start("website", &["doctor"], &account).output_with_code(1).await;
    assert_names(&everywhere, &["the current user may not get, list, patch, watch websites"]);

    let sites = custom(&client, "v1", "Website", Some("default"));
    sites.delete("shop", &DeleteParams::default()).await.unwrap();
    let roles = api(&plane, (RBAC, "Role"), Some(NAMESPACE));
    roles.delete("website", &DeleteParams::default()).await.unwrap();
    let mut crd = only(&manifests, "CustomResourceDefinition").clone();
    let fields = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"];
    fields["status"]["properties"].as_object_mut().unwrap().remove("contentHash").unwrap();
    fields["spec"]["properties"]["replicas"] = json!({"x-kubernetes-int-or-string": true});
    apply(&client, &crd.to_string()).await;
    let odd = object(json!({
        "apiVersion": "example.com/v1", "kind": "Website", "metadata": {"name": "odd"},
        "spec": {"image": "a", "replicas": "many"},
    }));
    eventually("the odd Website", async || sites.create(&PostParams::default(), &odd).await.ok()).await;
    let no_pod = Patch::Merge(json!({"status": {"observedGeneration": 1, "replicas": 2}}));
    let deployments = api(&plane, ("apps", "Deployment"), Some(NAMESPACE));
    deployments.patch_status("website", &PatchParams::default(), &no_pod).await.unwrap();
    let expected = [
        "0 of its 2 replicas are ready",
        "system:serviceaccount:ops:website may not create leases (coordination.k8s.io) in the namespace ops",
        "lacks status.contentHash (v1)",
        "default/odd (spec.replicas",
        "default/shop (on example.com/cleanup",
        "6 problems",
    ];
    let report = doctor(&plane, "website", 1).await;
    assert_names(&report, &expected);
    assert_eq!(report.matches("fix: ").count(), 6);
}

#[tokio::test]
async fn database_runs_from_its_manifests_and_doctor_names_a_broken_webhook() {
    let plane = ControlPlane::start().await.unwrap();
    let manifests = printed("database", &["manifests", "--image=a", "--namespace", NAMESPACE]).await;
    apply(&plane.client(), &documents(&manifests)).await;
    wait_for_crd(&plane.client(), "v1", "Database").await;
    assert_names(
        &doctor(&plane, "database", 1).await,
        &["the Service ops/database-webhook has no ready Pod"],
    );

    let pod = Pod::start(&plane, "database").await;
    reconciles(&plane, "v1alpha1", "Database", "first").await;
    assert_names(&doctor(&plane, "database", 0).await, &["unique-host.example.com shows no fault"]);
    pod.stop().await;

    let no_bundle =
        json!({"webhooks": [{"name": "database-host.example.com", "clientConfig": {"caBundle": null}}]});
    let mutating = api(&plane, ("admissionregistration.k8s.io", "MutatingWebhookConfiguration"), None);
    mutating.patch("database", &PatchParams::default(), &Patch::Strategic(no_bundle)).await.unwrap();
    let expected = [
        "database-host.example.com is not trusted",
        "unique-host.example.com cannot be reached",
        "the conversion webhook of databases.example.com cannot be reached",
    ];
    assert_names(&doctor(&plane, "database", 1).await, &expected);
}

#[tokio::test]
async fn it_starts_with_the_flags_of_a_kubebuilder_operator() {
    let world = World::new().await;
    let (probes, metrics) = (format!("127.0.0.1:{}", free_port()), format!("127.0.0.1:{}", free_port()));
    let arguments = [
        "--health-probe-bind-address",
        &probes,
        "--metrics-bind-address",
        &metrics,
        "--metrics-secure=false",
        "--webhook-cert-path=/unused",
        "--status-page-bind-address=127.0.0.1:0",
        "--leader-elect",
        "--leader-election-namespace",
        &world.namespace,
        "-n",
        &world.namespace,
    ];
    let mut program = Program::start("exporter", &arguments, world.plane.kubeconfig());
    eventually("the port", async || std::net::TcpStream::connect(&metrics).is_ok()).await;
    eventually("readiness", async || http_get(&probes, "/readyz").await).await;
    eventually("its term", async || metric(&metrics, "leader_election_master_status").await == 1).await;
    assert!(!program.log().contains("127.0.0.1:8080"), "{}", program.log());
    assert!(program.signal("TERM").await.success());
}

#[tokio::test]
async fn metrics_at_an_address_of_their_own_are_secure_by_default_and_the_manifests_have_the_rights() {
    let world = World::new().await;
    let metrics = format!("127.0.0.1:{}", free_port());
    let arguments = [
        "--metrics-bind-address",
        &metrics,
        "--status-page-bind-address=127.0.0.1:0",
        "-n",
        &world.namespace,
    ];
    let mut program = Program::start("exporter", &arguments, world.plane.kubeconfig());
    let mut config = Config::new(format!("https://{metrics}").parse().unwrap());
    config.accept_invalid_certs = true;
    let stranger = Client::try_from(config).unwrap();
    let scrape = async || stranger.send(Request::get("/metrics").body(Vec::new().into()).unwrap()).await.ok();
    assert_eq!(eventually("an answer", scrape).await.status(), 401);
    assert!(program.signal("TERM").await.success());

    let manifests = documents(&printed("website", &["manifests", "--image=a", "--metrics-secure"]).await);
    assert_names(&manifests, &["8443", "metrics-reader", "tokenreviews", "subjectaccessreviews"]);
}

/// The steps are those of `docs/troubleshooting.md`.
#[tokio::test]
#[ignore = "needs kube-controller-manager"]
async fn the_manuals_way_out_frees_a_namespace_that_took_its_role_binding_along() {
    let plane = ControlPlane::start().await.unwrap();
    let client = plane.client();
    let namespaces = api(&plane, ("", "Namespace"), None);
    apply(&client, "{apiVersion: v1, kind: Namespace, metadata: {name: shop}}").await;
    let manifests =
        printed("website", &["manifests", "--image=a", "-n", NAMESPACE, "--namespaces=default,shop"]).await;
    apply(&client, &documents(&manifests)).await;
    plane.start_controller_manager().await.unwrap();
    let pod = Pod::start(&plane, "website").await;
    let sites = custom(&client, "v1", "Website", Some("shop"));
    apply(
        &client,
        "{apiVersion: example.com/v1, kind: Website, metadata: {name: a, namespace: shop}, spec: {image: a}}",
    )
    .await;
    eventually("its finalizer", async || sites.get("a").await.unwrap().metadata.finalizers).await;
    pod.stop().await;

    namespaces.delete("shop", &DeleteParams::default()).await.unwrap();
    let bindings = api(&plane, (RBAC, "RoleBinding"), Some("shop"));
    eventually("the binding to go", async || bindings.get_opt("website").await.unwrap().is_none()).await;
    let pod = Pod::start(&plane, "website").await;
    eventually("the 403", async || pod.program.log().contains("ClusterRoleBinding until it has gone")).await;

    let role = printed("website", &["rbac"]).await;
    let binding = json!({
        "apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRoleBinding", "metadata": {"name": "website-cleanup"},
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "website"},
        "subjects": [{"kind": "ServiceAccount", "name": "website", "namespace": NAMESPACE}],
    });
    for document in role.into_iter().chain([binding]) {
        let api = api(&plane, (RBAC, document["kind"].as_str().unwrap()), None);
        api.create(&PostParams::default(), &object(document)).await.unwrap();
    }
    eventually("the namespace to go", async || namespaces.get_opt("shop").await.unwrap().is_none()).await;
}

async fn helm(kubeconfig: &Path, arguments: &[&str]) -> String {
    let home = tempfile::tempdir().unwrap();
    let mut helm = tokio::process::Command::new("helm");
    helm.args(arguments).args(["--namespace", NAMESPACE]).env_clear().env("KUBECONFIG", kubeconfig);
    helm.env("HOME", home.path()).env("PATH", std::env::var_os("PATH").unwrap());
    let output = helm.output().await.expect("helm should be on the PATH");
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{arguments:?}: {text}{}", String::from_utf8_lossy(&output.stderr));
    text.into()
}

async fn write_chart(app: &str, folder: &str, image: &str) {
    Program::start(app, &["manifests", "--image", image, "--helm", folder], NO_CLUSTER).output().await;
}

#[tokio::test]
#[ignore = "needs helm"]
async fn both_run_from_their_charts_whose_upgrade_adds_a_field_and_whose_uninstall_keeps_the_crds() {
    let (plane, folder) = (ControlPlane::start().await.unwrap(), tempfile::tempdir().unwrap());
    let (chart, kubeconfig) = (folder.path().to_str().unwrap(), plane.kubeconfig());

    // The release before this one had no `content`.
    write_chart("website", chart, "localhost:5000/website:1").await;
    let crds = folder.path().join("templates/crds.yaml");
    let older = std::fs::read_to_string(&crds).unwrap().replace(" content:\n", " files:\n");
    std::fs::write(&crds, older).unwrap();
    helm(kubeconfig, &["lint", "--strict", chart]).await;
    helm(kubeconfig, &["install", "web", chart, "--create-namespace"]).await;
    wait_for_crd(&plane.client(), "v1", "Website").await;
    assert_names(
        &doctor(&plane, "website", 1).await,
        &["lacks spec.content (v1)", "has spec.files (v1) too"],
    );

    let image = r#"{{ fail "run" }}"#;
    write_chart("website", chart, image).await;
    let values = "image.tag=2,serviceAccount.name=other,podLabels.team=web,extraArgs={--log-format=json}";
    helm(kubeconfig, &["upgrade", "web", chart, "--set", values]).await;
    let pod = Pod::start(&plane, "website").await;
    reconciles(&plane, "v1", "Website", "shop").await;
    let sites = custom(&plane.client(), "v1", "Website", Some("default"));
    merge(&sites, "shop", json!({"spec": {"content": "page"}})).await;
    assert_eq!(sites.get("shop").await.unwrap().data["spec"]["content"], "page");
    let deployment = api(&plane, DEPLOYMENT, Some(NAMESPACE)).get("website").await.unwrap().data;
    let template = &deployment["spec"]["template"];
    assert_eq!(template["metadata"]["labels"]["team"], "web");
    assert_eq!(template["spec"]["containers"][0]["image"], r#"{{ fail "run" }}:2"#);
    assert!(pod.program.log().lines().all(|line| serde_json::from_str::<Value>(line).is_ok()));
    pod.stop().await;

    write_chart("database", chart, "database:1").await;
    helm(kubeconfig, &["install", "db", chart]).await;
    let pod = Pod::start(&plane, "database").await;
    reconciles(&plane, "v1alpha1", "Database", "first").await;
    pod.stop().await;

    helm(kubeconfig, &["uninstall", "web", "db"]).await;
    assert!(api(&plane, DEPLOYMENT, Some(NAMESPACE)).get_opt("website").await.unwrap().is_none());
    assert_eq!(sites.get("shop").await.unwrap().metadata.deletion_timestamp, None);
    custom(&plane.client(), "v1", "Database", Some("default")).get("first").await.unwrap();
}
