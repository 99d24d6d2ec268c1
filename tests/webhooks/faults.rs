//! Each fault stays with its request.

use std::{collections::BTreeMap, time::Duration};

use futures::future::join_all;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Resource, api::ObjectMeta};
use kubeloop::{
    http::Uri,
    webhook::{Operation, Request, Verdict},
};
use kubeloop_testkit::{Operator, eventually};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    database,
    harness::{HOOK, Outcome, admin_get, connect, exchange, gate, install, trusted},
    support::{Journal, World},
};

async fn misbehave<K>(request: &Request<K>) -> Outcome {
    match request.name.as_str() {
        "panics" => panic!("out of hunter2"),
        "fails" => Err(anyhow::anyhow!("no hunter2").context("cannot look")),
        "hangs" => std::future::pending().await,
        _ => Ok(Verdict::allow()),
    }
}

#[tokio::test]
async fn a_panic_or_an_error_is_named_and_counted_and_the_next_request_is_served() {
    let world = World::new().await;
    let (mut webhooks, mut manager) = (world.webhooks(), world.manager());
    let admin = manager.admin("127.0.0.1:0").unwrap();
    webhooks.validate(world.hook::<ConfigMap>(), misbehave);
    let _operator = world.serve(manager, webhooks).await;

    world.post("panics").await.assert_refused(500, "the handler panicked: out of hunter2");
    world.post("fails").await.assert_refused(500, "the handler failed: cannot look: no hunter2");
    assert_eq!(world.post("fine").await.code, 201);

    let (metrics, webhook) = (admin_get(admin, "/metrics").await, format!(r#"webhook="/validate/{HOOK}""#));
    for line in [
        format!(r#"controller_runtime_webhook_requests_total{{code="200",{webhook}}} 3"#),
        format!("controller_runtime_webhook_latency_seconds_count{{{webhook}}} 3"),
        format!("controller_runtime_webhook_requests_in_flight{{{webhook}}} 0"),
        "controller_runtime_webhook_panics_total 1".into(),
        "certwatcher_read_certificate_errors_total 0".into(),
    ] {
        assert!(metrics.lines().any(|found| found == line), "{line} is not in {metrics}");
    }
}

#[tokio::test]
async fn a_hook_that_fails_open_lets_the_request_through_with_a_warning() {
    let world = World::new().await;
    let mut webhooks = world.webhooks();
    webhooks.validate(world.hook::<ConfigMap>().fail_open(), misbehave);
    let _operator = world.serve(world.manager(), webhooks).await;

    let answer = world.post("panics").await;
    assert!(answer.code == 201 && answer.warnings.contains("was skipped: the handler panicked"));
}

#[tokio::test]
async fn a_handler_that_hangs_or_blocks_times_out_before_the_server_gives_up() {
    let (world, (_release, block)) = (World::new().await, gate());
    let mut webhooks = world.webhooks();
    webhooks.validate(
        world.hook().timeout(Duration::from_secs(2)),
        async move |request: &Request<ConfigMap>| {
            (request.name == "blocks").then(&block);
            misbehave(request).await
        },
    );
    let _operator = world.serve(world.manager(), webhooks).await;

    // On a starved machine the API server's own timeout may come first.
    for name in ["hangs", "blocks"] {
        let is_named = || async { world.post(name).await.body.to_string().contains("the handler timed out") };
        eventually("the webhook's own answer", is_named).await;
    }
}

#[tokio::test]
async fn handlers_that_block_hold_up_no_other_request() {
    let (world, journal, (release, block)) = (World::new().await, Journal::default(), gate());
    let (mut webhooks, noted) = (world.webhooks(), journal.clone());
    webhooks.validate(world.hook(), async move |request: &Request<ConfigMap>| {
        if request.name.starts_with("blocks") {
            noted.note("blocked");
            block();
        }
        misbehave(request).await
    });
    let _operator = world.serve(world.manager(), webhooks).await;

    let names: Vec<_> = (0..8).map(|index| format!("blocks-{index}")).collect();
    let (blocked, ()) = tokio::join!(join_all(names.iter().map(|name| world.post(name))), async {
        eventually("all to block", || async { journal.count("blocked") == names.len() }).await;
        assert_eq!(world.post("fine").await.code, 201);
        drop(release);
    });
    assert!(blocked.iter().all(|answer| answer.code == 201));
}

#[derive(Clone, Debug, Deserialize, Serialize)]
enum Colour {
    Red,
    /// "Red", as a Secret has it.
    #[serde(rename = "UmVk")]
    Encoded,
}

/// Fits only the objects whose every value is a colour.
macro_rules! strict {
    ($name:ident, $kind:ident) => {
        #[derive(Clone, Debug, Deserialize, Serialize, Resource)]
        #[resource(inherit = $kind)]
        struct $name {
            metadata: ObjectMeta,
            #[serde(default)]
            data: BTreeMap<String, Colour>,
        }
    };
}
strict!(StrictMap, ConfigMap);
strict!(StrictSecret, Secret);

#[tokio::test]
async fn no_reply_quotes_a_secret() {
    let world = World::new().await;
    let mut webhooks = world.webhooks();
    webhooks.validate(world.hook::<StrictSecret>(), misbehave);
    let _operator = world.serve(world.manager(), webhooks).await;

    for (name, value, code, cause) in [
        ("panics", "Red", 500, "the handler panicked"),
        ("fails", "Red", 500, "the handler failed"),
        ("odd", "hunter2", 400, "the object does not decode: data.password: expected"),
    ] {
        let secret = json!({"metadata": {"name": name}, "stringData": {"password": value}});
        let answer = world.send("POST", "secrets", secret).await;
        answer.assert_refused(code, cause);
        assert!(!["hunter2", "aHVudGVyMg"].iter().any(|text| answer.body.to_string().contains(text)));
    }
}

#[tokio::test]
async fn an_invalid_object_can_be_deleted_and_lose_its_finalizers_but_not_be_edited() {
    let world = World::new().await;
    for (name, value) in [("undecodable", "blue"), ("refused", "Red"), ("repaired", "blue")] {
        let finalizers = ["example.com/a", "example.com/b"];
        world
            .create::<ConfigMap>(name, json!({"metadata": {"finalizers": finalizers}, "data": {"a": value}}))
            .await;
    }
    let mut webhooks = world.webhooks();
    let hook = || world.hook::<StrictMap>().operations([Operation::Update, Operation::Delete]);
    webhooks.mutate(hook(), async |_, request| misbehave(request).await);
    webhooks.validate(hook(), async |request| -> Outcome {
        let refuses = request.name == "refused" && request.operation == Operation::Update;
        Ok(if refuses { Verdict::invalid("data", "is wrong") } else { Verdict::allow() })
    });
    let _operator = world.serve(world.manager(), webhooks).await;

    assert_eq!(world.send("PATCH", "configmaps/repaired", json!({"data": {"a": "Red"}})).await.code, 200);
    for (name, code) in [("undecodable", 400), ("refused", 422)] {
        world.delete::<ConfigMap>(name).await;
        let path = format!("configmaps/{name}");
        for edit in [
            json!({"data": {"b": "Red"}}),
            json!({"data": {"b": "Red"}, "metadata": {"finalizers": ["example.com/a"]}}),
            json!({"metadata": {"labels": {"a": "b"}, "finalizers": null}}),
        ] {
            world.send("PATCH", &path, edit).await.assert_refused(code, "data");
        }
        for left in [json!(["example.com/b"]), json!(null)] {
            assert_eq!(world.send("PATCH", &path, json!({"metadata": {"finalizers": left}})).await.code, 200);
        }
        assert!(world.get::<ConfigMap>(name).await.is_none());
    }
}

#[tokio::test]
async fn a_request_that_no_api_server_sends_is_told_what_is_wrong() {
    let world = World::new().await;
    let ((mut webhooks, address), mut manager) = (world.greeter(), world.manager());
    install(&world.client, &webhooks.validating_configuration().unwrap().unwrap()).await;
    webhooks.convert(database::v1alpha1::conversion());
    let conversion =
        json!(webhooks.crds().unwrap()[0].spec.conversion)["webhook"]["clientConfig"]["url"].take();
    let conversion = conversion.as_str().unwrap().parse::<Uri>().unwrap();
    manager.webhooks(webhooks).unwrap();
    let _operator = Operator::start(manager, world.plane.client());
    eventually("the webhook", || world.is_greeted()).await;

    let post = |path: &str, length: usize, body: &str| {
        format!("POST {path} HTTP/1.1\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}")
    };
    let path = format!("/validate/{HOOK}");
    let whole = |body: &str| post(&path, body.len(), body);
    // No more than the limit, as a connection that is closed with bytes unread loses its answer.
    let mut endless_head = format!("POST / HTTP/1.1\r\nLong: {}", "a".repeat(64 << 10));
    endless_head.truncate(64 << 10);
    let nested = format!(r#"{{"request":{{"uid":"u","object":{}"#, "[".repeat(100_000));
    for (request, status, cause) in [
        (post("/other", 0, ""), "404", "no webhook has this path"),
        (format!("GET {path} HTTP/1.1\r\nConnection: close\r\n\r\n"), "405", "only POST"),
        (whole("<html>"), "400", "no AdmissionReview"),
        (whole(r#"{"request":{"uid":"u"}}"#), "200", "missing field `kind`"),
        (whole(&nested), "200", "the review does not decode"),
        (post(&path, 9 << 20, ""), "413", "limit of 8 MiB"),
        (post(conversion.path(), 129 << 20, ""), "413", "limit of 128 MiB"),
        (endless_head, "431", "Too Large"),
        (post(&format!("{path}?timeout=1s"), 10, "{"), "408", "did not arrive"),
    ] {
        let stream = connect(address, "127.0.0.1", trusted(&world.client, &world.namespace).await).await;
        let response = exchange(stream.unwrap(), &request).await;
        assert!(
            response.starts_with(&format!("HTTP/1.1 {status}")) && response.contains(cause),
            "{response}"
        );
    }
    assert!(world.is_greeted().await);
}
