//! Server-side apply across versions, for which the API server has parts of objects converted.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use kube::{
    Api, Client, CustomResource, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use kubeloop::{
    Manager,
    webhook::{Conversion, Webhooks},
};
use kubeloop_testkit::webhook::assert_round_trip;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{database, harness::refusal, moving_children, support::World};

/// The types of `docs/webhooks.md`.
mod pools {
    use super::*;

    pub mod v1 {
        use super::*;

        #[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
        #[kube(group = "example.com", version = "v1", kind = "Pool")]
        pub struct PoolSpec {
            pub replicas: i32,
        }
    }

    #[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
    #[kube(group = "example.com", version = "v1alpha1", kind = "Pool")]
    pub struct PoolSpec {
        pub size: i32,
    }

    pub fn conversion() -> Conversion<v1::Pool> {
        Conversion::new().version(
            |old: &mut Pool| anyhow::Ok(v1::Pool::new("", v1::PoolSpec { replicas: old.spec.size })),
            |new| Ok(Pool::new("", PoolSpec { size: new.spec.replicas })),
        )
    }
}

/// Versions that differ in most of the ways in which they can.
pub mod relays {
    use super::*;

    /// Holds the `engine`, which the first version has no field for.
    pub const ENGINE: &str = "example.com/engine";

    pub mod v1 {
        use super::*;

        #[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
        #[kube(group = "example.com", version = "v1", kind = "Relay", namespaced)]
        pub struct RelaySpec {
            pub target: Target,
            pub seconds: u32,
            pub tls: bool,
            pub engine: String,
            pub note: Option<String>,
            #[serde(default)]
            #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
            pub routes: Vec<Route>,
        }

        #[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
        pub struct Target {
            pub host: String,
            pub port: u16,
        }

        #[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
        pub struct Route {
            pub name: String,
            pub weight: u32,
        }
    }

    #[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
    #[kube(group = "example.com", version = "v1alpha1", kind = "Relay", namespaced)]
    pub struct RelaySpec {
        pub address: String,
        #[schemars(example = &"after 5 seconds")]
        pub timeout: String,
        pub mode: Mode,
        pub comment: Option<String>,
        #[serde(default)]
        pub weights: BTreeMap<String, u32>,
    }

    #[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
    pub enum Mode {
        Plain,
        Secure,
    }

    fn upgrade(old: &mut Relay) -> Result<v1::Relay> {
        let engine = old.annotations_mut().remove(ENGINE).unwrap_or("classic".into());
        let RelaySpec { address, timeout, mode, comment, weights } = old.spec.clone();
        let (host, port) = address.split_once(':').context("the address has no port")?;
        let seconds = timeout.strip_prefix("after ").and_then(|rest| rest.strip_suffix(" seconds"));
        let spec = v1::RelaySpec {
            target: v1::Target { host: host.into(), port: port.parse()? },
            seconds: seconds.context("the timeout has another form")?.parse()?,
            tls: mode == Mode::Secure,
            engine,
            note: comment,
            routes: weights.into_iter().map(|(name, weight)| v1::Route { name, weight }).collect(),
        };
        Ok(v1::Relay::new("", spec))
    }

    fn downgrade(new: &v1::Relay) -> Relay {
        let v1::RelaySpec { target, seconds, tls, engine, note, routes } = new.spec.clone();
        let spec = RelaySpec {
            address: format!("{}:{}", target.host, target.port),
            timeout: format!("after {seconds} seconds"),
            mode: if tls { Mode::Secure } else { Mode::Plain },
            comment: note,
            weights: routes.into_iter().map(|route| (route.name, route.weight)).collect(),
        };
        let mut old = Relay::new("", spec);
        old.annotations_mut().extend((engine != "classic").then(|| (ENGINE.into(), engine)));
        old
    }

    pub fn conversion() -> Conversion<v1::Relay> {
        Conversion::new().version(upgrade, |new| Ok(downgrade(new)))
    }
}

/// One object, at any of its versions.
struct Applier {
    client: Client,
    kind: &'static str,
    namespace: Option<String>,
    name: &'static str,
}

impl Applier {
    async fn try_apply(&self, manager: &str, version: &str, mut body: Value) -> kube::Result<Value> {
        let resource = resource(version, self.kind);
        let api: Api<DynamicObject> = match &self.namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &resource),
            None => Api::all_with(self.client.clone(), &resource),
        };
        (body["apiVersion"], body["kind"]) = (json!(resource.api_version), json!(self.kind));
        body["metadata"]["name"] = self.name.into();
        let params = PatchParams::apply(manager);
        let applied = if body["status"].is_null() {
            api.patch(self.name, &params, &Patch::Apply(body)).await?
        } else {
            api.patch_status(self.name, &params, &Patch::Apply(body)).await?
        };
        Ok(json!(applied))
    }

    async fn apply(&self, manager: &str, version: &str, body: Value) -> Value {
        self.try_apply(manager, version, body.clone()).await.unwrap_or_else(|error| panic!("{body}: {error}"))
    }
}

/// For each manager, its version and the fields that it owns directly in the spec.
pub fn owners(object: &Value) -> Value {
    let entries = object["metadata"]["managedFields"].as_array().unwrap().iter().map(|entry| {
        let fields = entry["fieldsV1"]["f:spec"].as_object().into_iter().flatten();
        let mut names: Vec<_> = fields.map(|(name, _)| name.trim_start_matches("f:")).collect();
        names.sort_unstable();
        let version = entry["apiVersion"].as_str().unwrap().trim_start_matches("example.com/");
        (entry["manager"].as_str().unwrap(), format!("{version}: {}", names.join(" ")))
    });
    entries.collect()
}

#[tokio::test]
async fn an_apply_moves_between_versions_with_the_right_fields_and_owners() {
    let world = World::new().await;
    let mut webhooks = Webhooks::new(&world.namespace);
    webhooks
        .convert(pools::conversion())
        .convert(database::v1alpha1::conversion())
        .convert(relays::conversion());
    let _operator = world.serve(Manager::new(), webhooks).await;
    let object = |kind, name| {
        let namespace = (kind != "Pool").then(|| world.namespace.clone());
        Applier { client: world.client.clone(), kind, namespace, name }
    };

    a_pool_moves_there_and_back(object("Pool", "a")).await;
    what_the_new_apply_leaves_out_goes(object("Database", "a")).await;
    other_managers_keep_their_fields(object("Database", "b")).await;
    reshaped_fields_move(object("Relay", "a")).await;
    versions_make_no_difference(object("Database", "mixed"), object("Database", "plain")).await;
    moving_children::a_child_moves_with_a_release_of_its_operator(&world).await;
    moving_children::a_renamed_field_goes_whichever_version_it_was_written_at(&world).await;
}

pub fn resource(version: &str, kind: &str) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", version, kind))
}

async fn a_pool_moves_there_and_back(pool: Applier) {
    pool.apply("flux", "v1alpha1", json!({"metadata": {"labels": {"a": "b"}}, "spec": {"size": 3}})).await;
    let moved = pool.apply("flux", "v1", json!({"spec": {"replicas": 5}})).await;
    assert_eq!((&moved["spec"], &moved["metadata"]["labels"]), (&json!({"replicas": 5}), &Value::Null));
    assert_eq!(owners(&moved), json!({"flux": "v1: replicas"}));

    let back = pool.apply("flux", "v1alpha1", json!({"spec": {"size": 1}})).await;
    assert_eq!((&back["spec"], owners(&back)), (&json!({"size": 1}), json!({"flux": "v1alpha1: size"})));
    // No placeholder takes the place of a required field.
    let error = pool.try_apply("flux", "v1", json!({"spec": {}})).await.unwrap_err().to_string();
    assert!(error.contains("is invalid: spec: Required value"), "{error}");
}

async fn what_the_new_apply_leaves_out_goes(database: Applier) {
    let all = json!({"image": "a", "size": 3, "shards": 2, "host": "db", "monitoring": true});
    database.apply("flux", "v1alpha1", json!({"spec": all})).await;
    let moved = database.apply("flux", "v1", json!({"spec": {"image": "b", "shards": 2}})).await;
    assert_eq!(moved["spec"], json!({"image": "b", "replicas": 1, "shards": 2, "monitoring": false}));
    assert_eq!(owners(&moved), json!({"flux": "v1: image shards"}));
}

async fn other_managers_keep_their_fields(database: Applier) {
    database.apply("flux", "v1alpha1", json!({"spec": {"image": "a", "host": "db"}})).await;
    database.apply("operator", "v1", json!({"status": {"observedGeneration": 1}})).await;
    database.apply("scaler", "v1", json!({"spec": {"replicas": 7}})).await;
    database.apply("monitor", "v1alpha1", json!({"spec": {"monitoring": true}})).await;

    let moved = database.apply("flux", "v1", json!({"spec": {"image": "b"}})).await;
    assert_eq!(moved["spec"], json!({"image": "b", "replicas": 7, "shards": 1, "monitoring": true}));
    assert_eq!(moved["status"]["observedGeneration"], 1);
    let expected = json!({"flux": "v1: image", "operator": "v1: ", "scaler": "v1: replicas", "monitor": "v1alpha1: monitoring"});
    assert_eq!(owners(&moved), expected);

    let rival = database.try_apply("monitor", "v1alpha1", json!({"spec": {"size": 2}})).await;
    assert!(rival.unwrap_err().to_string().contains("scaler"));
    let released = database.apply("scaler", "v1alpha1", json!({"spec": {"shards": 4}})).await;
    assert_eq!(released["spec"], json!({"image": "b", "size": 1, "shards": 4, "monitoring": true}));
    let status = database.apply("operator", "v1alpha1", json!({"status": {"observedGeneration": 2}})).await;
    assert_eq!(
        (&status["status"], &status["spec"]),
        (&json!({"observedGeneration": 2, "conditions": []}), &released["spec"])
    );
}

async fn reshaped_fields_move(relay: Applier) {
    let old = json!({"address": "db:80", "timeout": "after 9 seconds", "mode": "Plain", "comment": "a", "weights": {"a": 1, "b": 2}});
    relay.apply("flux", "v1alpha1", json!({"spec": old})).await;
    relay.apply("canary", "v1", json!({"spec": {"routes": [{"name": "c", "weight": 3}]}})).await;

    let route = |name: &str, weight: u8| json!({"name": name, "weight": weight});
    let mut new = json!({"target": {"host": "db", "port": 81}, "seconds": 9, "tls": false, "engine": "fast", "routes": [route("b", 1)]});
    let moved = relay.apply("flux", "v1", json!({"spec": new})).await;
    new["routes"] = json!([route("b", 1), route("c", 3)]);
    assert_eq!((&moved["spec"], &moved["metadata"]["annotations"]), (&new, &Value::Null));
    assert_eq!(
        owners(&moved),
        json!({"flux": "v1: engine routes seconds target tls", "canary": "v1: routes"})
    );

    let mut old = json!({"address": "web:1", "timeout": "after 1 seconds", "mode": "Secure"});
    let metadata = json!({"annotations": {relays::ENGINE: "fast"}});
    let back = relay.apply("flux", "v1alpha1", json!({"metadata": metadata, "spec": old})).await;
    old["weights"] = json!({"c": 3});
    assert_eq!((&back["spec"], &back["metadata"]["annotations"]), (&old, &metadata["annotations"]));
}

/// Three managers apply random fields: to `mixed` at either version, and to `plain` always at the stored one.
async fn versions_make_no_difference(mixed: Applier, plain: Applier) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut landed = 0;
    for step in 0..60 {
        let mut spec = json!({
            "image": random.choice(["a", "b"]), "replicas": random.u8(..3), "shards": random.u8(..3),
            "host": random.choice(["a", "b"]), "monitoring": random.bool(),
        });
        spec.as_object_mut().unwrap().retain(|name, _| (step == 0 && name == "image") || random.u8(..3) == 0);
        let labels: Value = ["a", "b"].into_iter().filter(|_| random.bool()).map(|key| (key, "x")).collect();
        let manager = random.choice(["one", "two", "three"]).unwrap();
        let mut body = json!({"metadata": {"labels": labels}, "spec": spec});
        // Owning empty labels can trip the API server up, whatever a webhook answers.
        if labels == json!({}) {
            body["metadata"] = json!({});
        }
        let expected = outcome(plain.try_apply(manager, "v1", body.clone()).await);

        let version = random.choice(["v1", "v1alpha1"]).unwrap();
        if version == "v1alpha1" {
            body = serde_json::from_str(&body.to_string().replace("replicas", "size")).unwrap();
        }
        let found = outcome(mixed.try_apply(manager, version, body.clone()).await);
        assert_eq!(found, expected, "step {step}: {manager} applied {body} at {version}");
        landed += usize::from(found.is_array());
    }
    assert!(landed >= 20, "only {landed} applies landed");
}

/// The status code of a refusal, or else the object and its owners, in words that fit either version.
fn outcome(applied: kube::Result<Value>) -> Value {
    match applied {
        Ok(object) => {
            let entries = object["metadata"]["managedFields"].as_array().into_iter().flatten();
            let owners: Value =
                entries.map(|it| (it["manager"].to_string(), it["fieldsV1"].clone())).collect();
            let all = json!([object["metadata"]["labels"], object["spec"], owners]);
            serde_json::from_str(&all.to_string().replace("size", "replicas")).unwrap()
        }
        Err(error) => {
            let status = refusal::<()>(Err(error));
            assert!(status.code < 500, "{}", status.message);
            status.code.into()
        }
    }
}

#[test]
fn a_part_of_an_object_gains_and_loses_no_field() {
    let route = json!({"name": "a", "weight": 1});
    // Each row has the version that is sent, the spec that is sent, and the spec of the result.
    let rows = json!([
        ["v1alpha1", null, null],
        ["v1alpha1", {}, {}],
        ["v1alpha1", {"comment": "a"}, {"note": "a"}],
        ["v1alpha1", {"mode": "Plain"}, {"tls": false}],
        ["v1alpha1", {"address": "a:1"}, {"target": {"host": "a", "port": 1}}],
        ["v1alpha1", {"timeout": "after 5 seconds", "weights": null}, {"seconds": 5}],
        ["v1alpha1", {"weights": {"a": 1}}, {"routes": [route]}],
        ["v1alpha1", {"weights": {}}, {"routes": []}],
        ["v1", null, null],
        ["v1", {"tls": true, "seconds": 1}, {"mode": "Secure", "timeout": "after 1 seconds"}],
        ["v1", {"routes": [route, {"name": "b"}]}, {"weights": {"a": 1}}],
        // Half of an address would be a made-up value.
        ["v1", {"target": {"host": "a"}, "note": "b"}, {"comment": "b"}],
    ]);
    for row in rows.as_array().unwrap() {
        let other = if row[0] == "v1" { "example.com/v1alpha1" } else { "example.com/v1" };
        let version = format!("example.com/{}", row[0].as_str().unwrap());
        let sent = json!({"apiVersion": version, "kind": "Relay", "spec": row[1]});
        let mut expected = json!({"apiVersion": other, "kind": "Relay", "metadata": {}, "spec": row[2]});
        expected.as_object_mut().unwrap().retain(|_, member| !member.is_null());
        assert_eq!(relays::conversion().convert(&sent, other).unwrap(), expected, "{row}");
    }
}

#[test]
fn a_function_that_takes_no_placeholder_is_told_how_to_get_one() {
    let picky = Conversion::new().version(
        |old: &mut relays::Relay| -> Result<relays::v1::Relay> {
            anyhow::bail!("cannot read {}", old.spec.address)
        },
        |_| anyhow::bail!("unused"),
    );
    let mut sent = json!({"apiVersion": "example.com/v1alpha1", "kind": "Relay", "metadata": {"name": "a"}});
    assert_eq!(picky.convert(&sent, "example.com/v1").unwrap()["metadata"], sent["metadata"]);
    sent["spec"] = json!({"mode": "Plain", "timeout": "a"});
    let error = picky.convert(&sent, "example.com/v1").unwrap_err().to_string();
    assert!(error.contains("came without spec.address") && error.contains("schemars(example"), "{error}");
}

#[test]
fn the_round_trip_check_accepts_fields_that_another_version_holds_as_one() {
    let spec = json!({
        "target": {"host": "db", "port": 80}, "seconds": 1, "tls": true, "engine": "fast", "note": "a",
        "routes": [{"name": "a", "weight": 1}, {"name": "b", "weight": 2}],
    });
    let new = relays::v1::Relay::new("a", serde_json::from_value(spec).unwrap());
    assert_round_trip(&relays::conversion(), &new);
    let old = relays::conversion().convert(&json!(new), "example.com/v1alpha1").unwrap();
    assert_round_trip(&relays::conversion(), &serde_json::from_value::<relays::Relay>(old).unwrap());
    assert_round_trip(&pools::conversion(), &pools::Pool::new("a", pools::PoolSpec { size: 1 }));
}

#[test]
#[should_panic(expected = "changes spec.host in a part of the object")]
fn the_round_trip_check_finds_a_function_that_fills_in_an_optional_field() {
    use database::{resource as v1, v1alpha1};

    let conversion = Conversion::new().version(
        |old: &mut v1alpha1::Database| {
            let v1alpha1::DatabaseSpec { image, size, shards, host, monitoring } = old.spec.clone();
            let host = host.or(Some("localhost".into()));
            anyhow::Ok(v1::Database::new(
                "",
                v1::DatabaseSpec { image, replicas: size, shards, host, monitoring },
            ))
        },
        |new| {
            let v1::DatabaseSpec { image, replicas, shards, host, monitoring } = new.spec.clone();
            Ok(v1alpha1::Database::new(
                "",
                v1alpha1::DatabaseSpec { image, size: replicas, shards, host, monitoring },
            ))
        },
    );
    let spec = serde_json::from_value(json!({"image": "a", "host": "b"})).unwrap();
    assert_round_trip(&conversion, &v1alpha1::Database::new("a", spec));
}
