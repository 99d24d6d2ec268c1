//! A CRD's life: its install at the start, the check before a change, and a migration.

use std::{collections::BTreeMap, net::TcpListener};

use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams},
};
use kubeloop_testkit::{ControlPlane, Fault, eventually};
use serde_json::{Value, json};

use crate::{
    manifests::{apply, assert_names, bind_printed_role, custom, documents, printed, wait_for_crd},
    program::Program,
};

const DATABASES: usize = 12;

async fn installed(client: &Client, name: &str) -> Value {
    let kind = GroupVersionKind::gvk("apiextensions.k8s.io", "v1", "CustomResourceDefinition");
    let api = Api::<DynamicObject>::all_with(client.clone(), &ApiResource::from_gvk(&kind));
    json!(api.get(name).await.unwrap())
}

fn fields_of<'a>(crd: &'a mut Value, part: &str) -> &'a mut Value {
    &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"][part]["properties"]
}

fn custom_object(version: &str, kind: &str, name: &str, spec: &Value) -> Value {
    let metadata = json!({"name": name, "namespace": "default"});
    json!({"apiVersion": format!("example.com/{version}"), "kind": kind, "metadata": metadata, "spec": spec})
}

#[tokio::test]
async fn a_stale_crd_is_named_at_the_start_an_older_one_is_upgraded_and_a_newer_one_stays() {
    const NAME: &str = "websites.example.com";
    let plane = ControlPlane::start().await.unwrap();
    let client = plane.client();
    let role = printed("website", &["rbac", "--namespace=default", "--install-crds"]).await;
    apply(&client, &documents(&role)).await;
    let account = plane.kubeconfig_for("system:serviceaccount:default:website").unwrap();
    let logs = async |flag: &str, phrase: &str| {
        let program = Program::start("website", &["run", flag], &account);
        eventually(phrase, async || program.log().contains(phrase)).await;
        program.log()
    };
    let check = async |code| {
        Program::start("website", &["crd", "--check"], plane.kubeconfig()).output_with_code(code).await
    };

    assert_names(&check(0).await, &["is not installed yet"]);
    logs("--install-crds", "installed the CRD").await;
    wait_for_crd(&client, "v1", "Website").await;

    let current = printed("website", &["crd"]).await.remove(0);
    let mut older = current.clone();
    fields_of(&mut older, "status").as_object_mut().unwrap().remove("contentHash").unwrap();
    apply(&client, &older.to_string()).await;
    assert_names(
        &logs("--install-crds=false", "is out of date").await,
        &[NAME, "refuse status.contentHash:"],
    );
    assert_names(&check(0).await, &["adds status.contentHash (v1)", "Safe to apply"]);
    logs("--install-crds", "installed the CRD").await;
    assert!(fields_of(&mut installed(&client, NAME).await, "status")["contentHash"].is_object());

    let mut newer = current;
    newer["metadata"]["annotations"]["kubeloop.dev/operator-version"] = "99.0.0".into();
    fields_of(&mut newer, "spec")["theme"] = json!({"type": "string"});
    fields_of(&mut newer, "spec")["replicas"]["minimum"] = json!(-1);
    let generation = apply(&client, &newer.to_string()).await[0].metadata.generation;
    logs("--install-crds", "it is from a newer release").await;
    assert_eq!(installed(&client, NAME).await["metadata"]["generation"], json!(generation));

    let sites = custom(&client, "v1", "Website", Some("default"));
    for (name, spec) in [
        ("themed", json!({"image": "a", "theme": "dark"})),
        ("negative", json!({"image": "a", "replicas": -1})),
        ("plain", json!({"image": "a"})),
    ] {
        let site = Patch::Apply(custom_object("v1", "Website", name, &spec));
        eventually(name, async || sites.patch(name, &PatchParams::apply("test"), &site).await.ok()).await;
    }
    let expected = [
        "default/themed would lose spec.theme (v1)",
        "default/negative would be rejected at v1: spec.replicas must be at least 0",
        "2 problems, with 3 stored objects",
    ];
    assert_names(&check(1).await, &expected);

    // Objects that were written at v1 and stored at another version have no entry that shows it.
    let mut beta = newer["spec"]["versions"][0].clone();
    (beta["name"], beta["storage"]) = ("v1beta1".into(), false.into());
    let mut both = newer.clone();
    both["spec"]["versions"].as_array_mut().unwrap().push(beta);
    let mut stores_beta = both.clone();
    stores_beta["spec"]["versions"][0]["storage"] = false.into();
    stores_beta["spec"]["versions"][1]["storage"] = true.into();
    apply(&client, &stores_beta.to_string()).await;
    wait_for_crd(&client, "v1beta1", "Website").await;
    apply(&client, &custom_object("v1", "Website", "beta", &json!({"image": "a"})).to_string()).await;
    apply(&client, &both.to_string()).await;
    let summary = Program::start("website", &["crd", "--migrate"], plane.kubeconfig()).output().await;
    assert_names(&summary, &["rewrote 4 objects, and retired v1beta1"]);
    apply(&client, &newer.to_string()).await;
    let gone = custom(&client, "v1beta1", "Website", None);
    eventually("v1beta1 to go", async || gone.list(&ListParams::default()).await.is_err()).await;
    assert_eq!(sites.get("beta").await.unwrap().data["spec"]["image"], "a");
}

/// The fields of the spec that each manager owns, with the version of its entry.
fn spec_owners(object: &DynamicObject) -> BTreeMap<String, String> {
    let mut owners = BTreeMap::new();
    for entry in object.managed_fields() {
        if let Some(spec) = entry.fields_v1.as_ref().unwrap().0["f:spec"].as_object() {
            let fields = spec.keys().map(String::as_str).collect::<Vec<_>>().join(" ");
            owners.insert(
                entry.manager.clone().unwrap(),
                format!("{} {fields}", entry.api_version.as_ref().unwrap()),
            );
        }
    }
    owners
}

#[tokio::test]
async fn database_goes_from_v1alpha1_through_both_versions_and_a_migration_to_v1() {
    const NAME: &str = "databases.example.com";
    let plane = ControlPlane::start().await.unwrap();
    let client = plane.client();
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let url = format!("--webhook-url=https://{address}");
    let crd = |flags: &[&str]| Program::start("database", &[&["crd"], flags].concat(), plane.kubeconfig());
    let apply_spec = async |manager: &str, version: &str, name: &str, spec: Value| {
        let (api, params) =
            (custom(&client, version, "Database", Some("default")), PatchParams::apply(manager));
        api.patch(name, &params, &Patch::Apply(custom_object(version, "Database", name, &spec))).await
    };

    // Only v1alpha1.
    let both = printed("database", &["crd", &url]).await.remove(0);
    let mut first = both.clone();
    first["spec"].as_object_mut().unwrap().remove("conversion");
    first["spec"]["versions"].as_array_mut().unwrap().retain(|version| version["name"] == "v1alpha1");
    first["spec"]["versions"][0]["storage"] = true.into();
    apply(&client, &first.to_string()).await;
    wait_for_crd(&client, "v1alpha1", "Database").await;
    for number in 0..DATABASES {
        let name = format!("db-{number}");
        apply_spec("team", "v1alpha1", &name, json!({"image": "a", "host": name})).await.unwrap();
        apply_spec("scaler", "v1alpha1", &name, json!({"size": 3})).await.unwrap();
    }
    assert_names(
        &crd(&["--check"]).output_with_code(1).await,
        &["v1alpha1 is in status.storedVersions", "would lose spec.size"],
    );
    assert_names(&crd(&["--migrate"]).failure().await, &["does not store and serve v1"]);
    crd(&["--check", &url]).output().await;

    // Both, but with no conversion.
    let mut unconverted = both.clone();
    unconverted["spec"].as_object_mut().unwrap().remove("conversion");
    apply(&client, &unconverted.to_string()).await;
    wait_for_crd(&client, "v1", "Database").await;
    assert_names(&crd(&["--migrate"]).failure().await, &["would lose spec.size of default/db-0"]);

    // Both.
    apply(&client, &both.to_string()).await;
    apply(&client, &documents(&printed("database", &["webhooks", &url]).await)).await;
    bind_printed_role(&plane, "database", "database", None).await;
    let arguments = ["run", "--admin-addr=127.0.0.1:0", "--webhook-addr", &address, &url];
    let mut operator = Program::start("database", &arguments, plane.kubeconfig_for("database").unwrap());
    operator.ready().await;
    let edit = async || apply_spec("team", "v1", "db-0", json!({"image": "b", "host": "db-0"})).await.ok();
    eventually("an apply at v1", edit).await;
    apply_spec("scaler", "v1alpha1", "db-1", json!({"size": 4})).await.unwrap();
    Program::start("database", &["doctor", &url], plane.kubeconfig()).output().await;

    // A migration that is interrupted retires nothing.
    let proxy = plane.proxy().await;
    let _held = proxy.inject(|request| request.path().ends_with("/db-7"), Fault::Refuse);
    Program::start("database", &["crd", "--migrate"], proxy.kubeconfig()).failure().await;
    assert_eq!(installed(&client, NAME).await["status"]["storedVersions"], json!(["v1alpha1", "v1"]));

    let (databases, mut migration) =
        (custom(&client, "v1", "Database", Some("default")), crd(&["--migrate"]));
    let mut edits = 0;
    let keep_editing = async {
        loop {
            let label = Patch::Merge(json!({"metadata": {"labels": {"edits": (edits + 1).to_string()}}}));
            databases.patch("db-7", &PatchParams::default(), &label).await.unwrap();
            edits += 1;
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    };
    tokio::select! {
        summary = migration.line() => assert_names(&summary, &["rewrote 12 objects, and retired v1alpha1"]),
        () = keep_editing => {}
    }
    assert_names(&migration.log(), &["12/12"]);
    assert!(databases.get("db-7").await.unwrap().labels()["edits"].parse::<u32>().unwrap() >= edits);
    assert_eq!(installed(&client, NAME).await["status"]["storedVersions"], json!(["v1"]));
    let owners = [("scaler", "example.com/v1 f:replicas"), ("team", "example.com/v1 f:host f:image")];
    for database in databases.list(&ListParams::default()).await.unwrap() {
        assert_eq!(spec_owners(&database), owners.map(|(name, fields)| (name.into(), fields.into())).into());
    }
    apply_spec("scaler", "v1", "db-2", json!({"replicas": 5})).await.unwrap();

    // Only v1, and no webhook that could convert.
    let mut check = crd(&["--check"]);
    assert!(check.exit().await.success(), "{}", check.log());
    assert_names(&check.log(), &["lacks its conversion"]);
    apply(&client, &documents(&printed("database", &["crd"]).await)).await;
    let old = custom(&client, "v1alpha1", "Database", None);
    eventually("v1alpha1 to go", async || old.list(&ListParams::default()).await.is_err()).await;
    let stored = databases.list(&ListParams::default()).await.unwrap();
    let replicas: u64 =
        stored.iter().map(|database| database.data["spec"]["replicas"].as_u64().unwrap()).sum();
    assert_eq!(replicas, 3 * 10 + 4 + 5);
    let conflict = apply_spec("team", "v1", "db-3", json!({"image": "a", "replicas": 9})).await.unwrap_err();
    assert_names(&conflict.to_string(), &["scaler", ".spec.replicas"]);
    let edited = apply_spec("team", "v1", "db-3", json!({"image": "c"})).await.unwrap();
    assert_eq!(edited.data["spec"], json!({"image": "c", "replicas": 3, "shards": 1, "monitoring": false}));
    let reconciled = async || {
        let status = databases.get("db-3").await.unwrap().data["status"].take();
        status["observedGeneration"] == json!(edited.metadata.generation)
    };
    eventually("the operator to go on", reconciled).await;
    assert!(operator.signal("TERM").await.success());
}
