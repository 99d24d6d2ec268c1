//! What the `database` operator does, with its derived role and no more.

#[path = "../../examples/database/operator.rs"]
pub mod operator;
#[path = "../../examples/database/resource.rs"]
mod resource;

use std::collections::BTreeMap;

use k8s_openapi::api::{
    apps::v1::{ControllerRevision, StatefulSet},
    batch::v1::Job,
    core::v1::{ConfigMap, Secret, Service},
    networking::v1::Ingress,
    rbac::v1::ClusterRoleBinding,
};
use kube::{
    Api, Client, CustomResourceExt, ResourceExt,
    api::{
        ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams,
        PostParams,
    },
};
use kubeloop::{Manager, Readiness};
use kubeloop_testkit::{Operator, Trial, eventually};
use serde_json::{Value, json};

pub use self::resource::Database;
use crate::{
    manifests::{bind_printed_role, second_plane},
    program::{NO_CLUSTER, Program},
    support::{Namespaced, World, new_namespace, object},
};

fn declare(manager: &mut Manager) {
    operator::declare(manager).unwrap();
}

fn database() -> Value {
    json!({"metadata": {"name": "db"}, "spec": {"image": "postgres:17", "replicas": 1, "shards": 2, "host": "db.example.com"}})
}

async fn world() -> World {
    let world = World::new().await;
    world.plane.install_crd(&Database::crd()).await.unwrap();
    world
}

/// A settled Database `db`.
async fn start(mut world: World) -> (World, Operator) {
    let mut manager = world.manager();
    declare(&mut manager);
    world.restrict_to::<Database>(&manager).await;
    world.create::<Database>("db", database()).await;
    let operator = run(&world).await;
    (world, operator)
}

async fn run(world: &World) -> Operator {
    let mut manager = world.manager();
    declare(&mut manager);
    let mut operator = world.run(manager);
    operator.idle().await;
    operator
}

/// The UID of each child, by its kind and name. The binding's name has `NAMESPACE` for the namespace.
async fn children(client: &Client, namespace: &str) -> BTreeMap<String, String> {
    let mut found = BTreeMap::new();
    for kind in [
        ApiResource::erase::<ConfigMap>(&()),
        ApiResource::erase::<Ingress>(&()),
        ApiResource::erase::<Job>(&()),
        ApiResource::erase::<Secret>(&()),
        ApiResource::erase::<Service>(&()),
        ApiResource::erase::<StatefulSet>(&()),
    ] {
        let api = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &kind);
        let all = api.list(&ListParams::default()).await.unwrap().into_iter();
        found.extend(all.map(|child| (format!("{} {}", kind.kind, child.name_any()), child.uid().unwrap())));
    }
    let binding =
        Api::<ClusterRoleBinding>::all(client.clone()).get_opt(&format!("database:{namespace}:db")).await;
    found.extend(binding.unwrap().map(|binding| (BINDING.into(), binding.uid().unwrap())));
    found
}

const BINDING: &str = "ClusterRoleBinding database:NAMESPACE:db";
const CHILDREN: [&str; 8] = [
    BINDING,
    "ConfigMap db-shard-0",
    "ConfigMap db-shard-1",
    "Ingress db",
    "Job db-init",
    "Secret db-password",
    "Service db",
    "StatefulSet db",
];

async fn children_of(world: &World) -> BTreeMap<String, String> {
    children(&world.client, &world.namespace).await
}

async fn set_status<K: Namespaced>(world: &World, name: &str, status: Value) {
    let patch = Patch::Merge(json!({"status": status}));
    world.api::<K>().patch_status(name, &PatchParams::default(), &patch).await.unwrap();
}

async fn readiness(world: &World) -> Readiness {
    Readiness::of(&world.get::<Database>("db").await.unwrap())
}

#[tokio::test]
async fn a_settled_database_costs_no_write_on_a_rerun_a_childs_progress_or_a_restart() {
    let (world, mut operator) = start(world().await).await;
    assert_eq!(children_of(&world).await.into_keys().collect::<Vec<_>>(), CHILDREN);
    println!("a new Database costs these writes: {:#?}", world.take_writes());
    let runs = |operator: &Operator| operator.monitor().report()["controllers"][0]["runs"].as_u64().unwrap();

    let before = runs(&operator);
    world.merge::<Database>("db", json!({"metadata": {"annotations": {"note": "hello"}}})).await;
    operator.idle().await;
    set_status::<StatefulSet>(&world, "db", json!({"observedGeneration": 1, "replicas": 1})).await;
    set_status::<Job>(&world, "db-init", json!({"active": 1})).await;
    operator.idle().await;
    assert!(runs(&operator) >= before + 2);
    drop(operator);
    assert_eq!(runs(&run(&world).await), 1);
    let writes = world.take_writes();
    assert!(writes.is_empty(), "{writes:#?}");
}

#[tokio::test]
async fn it_is_ready_once_its_children_are() {
    let (world, mut operator) = start(world().await).await;
    let replicas = json!({
        "observedGeneration": 1, "replicas": 1, "readyReplicas": 1, "currentReplicas": 1, "updatedReplicas": 1,
        "availableReplicas": 1, "currentRevision": "a", "updateRevision": "a",
    });
    set_status::<StatefulSet>(&world, "db", replicas).await;
    operator.idle().await;
    assert!(matches!(readiness(&world).await, Readiness::InProgress(why) if why.contains("db-init")));

    let conditions = ["SuccessCriteriaMet", "Complete"].map(|type_| json!({"type": type_, "status": "True"}));
    let time = "2020-01-01T00:00:00Z";
    let complete =
        json!({"succeeded": 1, "startTime": time, "completionTime": time, "conditions": conditions});
    set_status::<Job>(&world, "db-init", complete).await;
    operator.idle().await;
    let status = world.get::<Database>("db").await.unwrap().status.unwrap();
    assert_eq!((readiness(&world).await, status.observed_generation), (Readiness::Ready, Some(1)));
    assert!(
        status.conditions.iter().any(|condition| condition.type_ == "Ready" && condition.status == "True")
    );
}

#[tokio::test]
async fn an_edit_that_the_server_refuses_deletes_nothing_and_a_good_one_only_what_it_must() {
    let (world, mut operator) = start(world().await).await;
    let (before, password) = (children_of(&world).await, world.get::<Secret>("db-password").await);
    for (generation, edit) in [
        (2, json!({"image": "", "shards": 1, "host": null})),
        (3, json!({"image": "postgres:17", "host": "Not a host"})),
    ] {
        world.merge::<Database>("db", json!({"spec": edit})).await;
        let is_reported = async || {
            let status = world.get::<Database>("db").await.unwrap().status.unwrap();
            let says_why = status.conditions.iter().any(|condition| condition.message.contains("is invalid"));
            status.observed_generation == Some(generation) && says_why
        };
        eventually("the refusal in the status", is_reported).await;
        assert_eq!(children_of(&world).await, before, "{edit}");
    }

    world.merge::<Database>("db", json!({"spec": {"image": "postgres:18", "host": null}})).await;
    operator.idle().await;
    let after = children_of(&world).await;
    let changed: Vec<_> =
        CHILDREN.into_iter().filter(|child| before.get(*child) != after.get(*child)).collect();
    assert_eq!((changed, after.len()), (vec!["ConfigMap db-shard-1", "Ingress db", "Job db-init"], 6));
    assert!(json!(world.get::<Job>("db-init").await).to_string().contains("postgres:18"));
    assert_eq!(world.get("db-password").await, password);
}

#[tokio::test]
async fn drift_from_while_it_was_down_is_mended_and_a_look_alike_is_left_alone() {
    let (world, operator) = start(world().await).await;
    drop(operator);
    let shard = world.get::<ConfigMap>("db-shard-1").await.unwrap();
    let copied = json!({"metadata": {"labels": shard.labels(), "annotations": shard.annotations()}});
    let look_alike = world.create::<ConfigMap>("db-shard-7", copied).await;
    world.merge::<ConfigMap>("db-shard-1", json!({"data": null})).await;
    world.merge::<StatefulSet>("db", json!({"spec": {"replicas": 9}})).await;
    world.delete::<Service>("db").await;
    let bindings = Api::<ClusterRoleBinding>::all(world.client.clone());
    bindings.delete(&format!("database:{}:db", world.namespace), &DeleteParams::default()).await.unwrap();

    let _operator = run(&world).await;
    assert_eq!(children_of(&world).await.len(), CHILDREN.len() + 1);
    assert_eq!(world.get::<ConfigMap>("db-shard-1").await.unwrap().data, shard.data);
    assert_eq!(world.get::<StatefulSet>("db").await.unwrap().spec.replicas, Some(1));
    assert_eq!(world.get("db-shard-7").await, Some(look_alike));
}

#[tokio::test]
async fn a_crash_at_any_write_changes_nothing_in_the_end() {
    let world = world().await;
    let scenario = async |trial: &Trial| {
        let databases = Api::<Database>::namespaced(world.client.clone(), trial.namespace());
        let secrets = Api::<Secret>::namespaced(world.client.clone(), trial.namespace());
        databases.create(&PostParams::default(), &object(database())).await.unwrap();
        let password = eventually("the password", async || secrets.get("db-password").await.ok()).await;
        trial.idle().await;
        let created = children(&world.client, trial.namespace()).await;

        let edit = Patch::Merge(json!({"spec": {"image": "postgres:18", "shards": 1, "host": null}}));
        databases.patch("db", &PatchParams::default(), &edit).await.unwrap();
        trial.idle().await;
        assert_eq!(secrets.get("db-password").await.unwrap().data, password.data);
        let edited = children(&world.client, trial.namespace()).await.into_iter();
        let is_same: Vec<_> = edited.map(|(child, uid)| (created.get(&child) == Some(&uid), child)).collect();

        databases.delete("db", &DeleteParams::default()).await.unwrap();
        trial.idle().await;
        assert_eq!(databases.get_opt("db").await.unwrap(), None);
        assert!(!children(&world.client, trial.namespace()).await.contains_key(BINDING));
        (created.into_keys().collect::<Vec<_>>(), is_same)
    };
    let crashes = world.plane.check_crashes(declare, scenario).await.unwrap();
    println!("the crash check had {crashes} crashes");
    assert!(crashes >= 2 * CHILDREN.len());
}

#[tokio::test]
#[ignore = "needs kube-controller-manager"]
async fn its_children_go_with_it_unless_it_orphans_them() {
    let policies = [
        (DeleteParams::background(), false),
        (DeleteParams::foreground(), false),
        (DeleteParams::orphan(), true),
    ];
    let trials = policies.map(async |(policy, orphans)| {
        let (world, mut operator) = start(World::with_collector(&[Database::crd()]).await).await;
        let before = children_of(&world).await;
        world.until_collector_knows::<ConfigMap>().await;
        world.until_collector_knows::<ControllerRevision>().await;
        world.until_collector_knows::<Ingress>().await;
        world.until_collector_knows::<Job>().await;
        world.until_collector_knows::<Secret>().await;
        world.until_collector_knows::<Service>().await;
        world.until_collector_knows::<StatefulSet>().await;
        world.api::<Database>().delete("db", &policy).await.unwrap();
        world.until_gone::<Database>("db").await;
        if orphans {
            // A successor takes up the orphans, and so keeps the password.
            world.create::<Database>("db", database()).await;
            operator.idle().await;
            assert_eq!(children_of(&world).await, before);
        } else {
            eventually("the children to go", async || children_of(&world).await.is_empty()).await;
        }
    });
    futures::future::join_all(trials).await;
}

#[tokio::test]
async fn the_program_runs_with_what_it_prints_and_monitors_once_the_cluster_can() {
    // No other test of the Database runs on this plane, so none is disturbed by a kind that appears.
    let plane = second_plane().await;
    let crd = Program::start("database", &["crd"], NO_CLUSTER).output().await;
    plane.install_crd(&serde_saphyr::from_str(&crd).unwrap()).await.unwrap();
    bind_printed_role(plane, "database", "database", None).await;
    let (client, namespace) = (plane.client(), &new_namespace(plane).await);
    let arguments = ["run", "--leader-elect", "--admin-addr=127.0.0.1:0", "--namespaces", namespace];
    let mut program = Program::start("database", &arguments, plane.kubeconfig_for("database").unwrap());
    program.ready().await;

    let (databases, mut body) = (Api::<Database>::namespaced(client.clone(), namespace), database());
    body["spec"]["monitoring"] = true.into();
    databases.create(&PostParams::default(), &object(body)).await.unwrap();
    eventually("the children", async || children(&client, namespace).await.len() == CHILDREN.len()).await;

    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({"metadata": {"name": "servicemonitors.monitoring.coreos.com"}, "spec": {
        "group": "monitoring.coreos.com", "scope": "Namespaced",
        "names": {"kind": "ServiceMonitor", "plural": "servicemonitors"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    }});
    plane.install_crd(&object(definition)).await.unwrap();
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("monitoring.coreos.com", "v1", "ServiceMonitor"));
    let monitors = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &kind);
    eventually("the ServiceMonitor", async || monitors.get("db").await.ok()).await;
    let off = Patch::Merge(json!({"spec": {"monitoring": false}}));
    databases.patch("db", &PatchParams::default(), &off).await.unwrap();
    eventually("the ServiceMonitor to go", async || monitors.get_opt("db").await.unwrap().is_none()).await;
    assert!(program.signal("TERM").await.success());
    assert!(!program.log().contains("ERROR"), "{}", program.log());
}
