//! Objects as a real API server returns them in both encodings.

use std::collections::BTreeSet;

use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Request, StatusCode};
use http_body_util::BodyExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Client;
use kube::core::{PartialObjectMeta, Status};
use kubeloop_testkit::ControlPlane;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::kinds::{self, Agreement, Kind, compare};
use crate::protobuf::Message;
use crate::protobuf::fields::{self, Fields};
use crate::unwrap_envelope;

const JSON: &str = "application/json";
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

async fn send(client: &Client, request: Request<Vec<u8>>) -> (StatusCode, Vec<u8>) {
    let response = client.send(request.map(Into::into)).await.unwrap();
    (response.status(), response.into_body().collect().await.unwrap().to_bytes().into())
}

async fn get(client: &Client, path: &str, accept: &str) -> (StatusCode, Vec<u8>) {
    send(client, Request::get(path).header(ACCEPT, accept).body(Vec::new()).unwrap()).await
}

async fn apply(client: &Client, path: &str, manager: &str, object: &Value) {
    let request = Request::patch(format!("{path}?fieldManager={manager}&force=true"))
        .header(CONTENT_TYPE, "application/apply-patch+yaml")
        .body(object.to_string().into_bytes());
    let (status, body) = send(client, request.unwrap()).await;
    assert!(status.is_success(), "{path}: {}", String::from_utf8_lossy(&body));
}

fn collection(kind: &Kind, namespace: Option<&str>) -> String {
    let root = if kind.api_version == "v1" { "api" } else { "apis" };
    let scope = namespace.map(|name| format!("/namespaces/{name}")).unwrap_or_default();
    format!("/{root}/{}{scope}/{}", kind.api_version, kind.plural)
}

fn identity(kind: &Kind, object: &Value) -> String {
    format!("{} {} {}", kind.api_version, kind.name, object["metadata"]["name"])
}

/// Stores an object, then its status as another manager, and returns its identity.
async fn create(client: &Client, mut object: Value) -> String {
    let is_this = |kind: &&Kind| object["apiVersion"] == kind.api_version && object["kind"] == kind.name;
    let kind = kinds::all().find(is_this).unwrap();
    let name = object["metadata"]["name"].as_str().unwrap().to_owned();
    let path = format!("{}/{name}", collection(kind, object["metadata"]["namespace"].as_str()));
    let status = object.as_object_mut().unwrap().remove("status");
    apply(client, &path, "creator", &object).await;
    if let Some(status) = status {
        let update = json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": name}, "status": status});
        apply(client, &format!("{path}/status"), "reporter", &update).await;
    }
    identity(kind, &object)
}

/// Compares all objects of a kind, and returns their identities.
async fn compare_all(client: &Client, kind: &Kind) -> Vec<String> {
    let path = collection(kind, None);
    let (status, body) = get(client, &path, JSON).await;
    if matches!(status, StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED) {
        return Vec::new();
    }
    assert_eq!(status, StatusCode::OK, "{path}");
    let list: Value = serde_json::from_slice(&body).unwrap();
    // Discovery documents and health checks are not stored, so they have no version to pin.
    let Some(version) = list["metadata"]["resourceVersion"].as_str() else { return Vec::new() };
    let pinned = format!("{path}?resourceVersion={version}&resourceVersionMatch=Exact");
    let (status, body) = get(client, &pinned, PROTOBUF).await;
    assert_eq!(status, StatusCode::OK, "{pinned}");

    let mut messages = Vec::new();
    let mut fields = Fields::new(unwrap_envelope(&body));
    while let Some(field) = fields.read().unwrap() {
        if let (2, fields::Value::Bytes(message)) = field {
            messages.push(message);
        }
    }
    let objects = list["items"].as_array().unwrap();
    assert_eq!(messages.len(), objects.len(), "{path}");
    for (message, object) in messages.iter().zip(objects) {
        assert_eq!((kind.compare)(message, object.to_string().as_bytes()), Agreement::Equal, "{object}");
    }
    objects.iter().map(|object| identity(kind, object)).collect()
}

#[tokio::test]
async fn everything_that_the_server_holds_decodes_as_its_json_does() {
    let plane = ControlPlane::start().await.unwrap();
    let client = plane.client();
    let mut created = BTreeSet::new();
    for object in serde_saphyr::from_multiple::<Value>(include_str!("objects.yaml")).unwrap() {
        created.insert(create(&client, object).await);
    }

    let (mut compared, mut kinds_seen) = (BTreeSet::new(), 0);
    for kind in kinds::all() {
        let identities = compare_all(&client, kind).await;
        kinds_seen += usize::from(!identities.is_empty());
        compared.extend(identities);
    }
    println!("compared {} objects of {kinds_seen} kinds", compared.len());
    assert_eq!(created.difference(&compared).collect::<Vec<_>>(), Vec::<&String>::new());
    assert!(compared.len() > created.len() + 100, "the server's own objects were not compared");
}

#[tokio::test]
async fn metadata_statuses_and_broken_text_decode_as_their_json_does() {
    let plane = ControlPlane::start().await.unwrap();
    let client = plane.client();

    // Only a protobuf client can store a string that is not UTF-8: here the value of the key `k`.
    let map = b"\x0a\x05\x0a\x03cut\x12\x0a\x0a\x01k\x12\x05a\xe2\x82b\xff";
    let body = [b"k8s\0\x0a\x0f\x0a\x02v1\x12\x09ConfigMap\x12\x13", &map[..]].concat();
    plane.create_namespace("text").await.unwrap();
    let request = Request::post("/api/v1/namespaces/text/configmaps").header(CONTENT_TYPE, PROTOBUF);
    assert_eq!(send(&client, request.body(body).unwrap()).await.0, StatusCode::CREATED);
    let maps = kinds::all().find(|kind| kind.name == "ConfigMap").unwrap();
    assert!(compare_all(&client, maps).await.contains(&r#"v1 ConfigMap "cut""#.to_owned()));

    let path = "/api/v1/namespaces/text/configmaps/cut";
    let partial = ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
    let (_, json) = get(&client, path, &format!("{JSON}{partial}")).await;
    let (_, body) = get(&client, path, &format!("{PROTOBUF}{partial}")).await;
    let message = unwrap_envelope(&body);
    let expected: PartialObjectMeta = serde_json::from_slice(&json).unwrap();
    let decoded = <PartialObjectMeta>::deserialize(Message::partial_object_metadata().deserializer(message));
    let decoded = decoded.unwrap();
    assert_eq!((&decoded.types, &decoded.metadata), (&expected.types, &expected.metadata));
    let metadata = Fields::new(message).find(1).unwrap().unwrap();
    assert_eq!(ObjectMeta::deserialize(Message::object_meta().deserializer(metadata)), Ok(expected.metadata));

    for path in ["/api/v1/namespaces/absent", "/api/v1/pods?resourceVersionMatch=Exact"] {
        let (status, json) = get(&client, path, JSON).await;
        assert!(status.is_client_error());
        let (_, body) = get(&client, path, PROTOBUF).await;
        assert_eq!(compare::<Status>(Message::status(), unwrap_envelope(&body), &json), Agreement::Equal);
    }
}
