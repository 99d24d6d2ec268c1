//! No value of a Secret reaches any output.

use std::{collections::BTreeMap, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::StreamExt;
use k8s_openapi::{NamespaceResourceScope, api::core::v1::Secret};
use kube::api::{ObjectMeta, Patch, PatchParams};
use kubeloop::{Context, Query, Watch};
use kubeloop_testkit::{Fault, Operator};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    harness::{Admin, HOUR, log, succeed},
    support::{Journal, World},
};

const VALUE: &str = "correct-horse-battery";

/// A user's own type for Secrets, which takes their values for numbers.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Mistyped {
    metadata: ObjectMeta,
    data: BTreeMap<String, u32>,
}

impl k8s_openapi::Resource for Mistyped {
    const API_VERSION: &str = "v1";
    const GROUP: &str = "";
    const KIND: &str = "Secret";
    const VERSION: &str = "v1";
    const URL_PATH_SEGMENT: &str = "secrets";
    type Scope = NamespaceResourceScope;
}

impl k8s_openapi::Metadata for Mistyped {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

/// `kubectl apply` repeats the value in an annotation, so metadata is no safer than the body.
async fn world_with_secret() -> World {
    let world = World::new().await;
    let annotations = json!({"kubectl.kubernetes.io/last-applied-configuration": VALUE});
    let secret = json!({"metadata": {"annotations": annotations}, "stringData": {"password": VALUE}});
    world.create::<Secret>("login", secret).await;
    world
}

/// Whether it has the value as text, in base64, or as `Debug` prints bytes.
fn reveals(text: &str) -> bool {
    let bytes = format!("{:?}", VALUE.as_bytes());
    [VALUE, &BASE64_STANDARD.encode(VALUE), &bytes].iter().any(|form| text.contains(form))
}

/// Also checks that the log, the page and the JSON do tell what happened.
async fn assert_hidden(admin: Admin, operator: &Operator, seen: &Journal, told: &str) {
    let telling = [log(), admin.text("/").await, admin.text("/status.json").await];
    for text in &telling {
        assert!(text.contains(told), "no {told:?} in: {text}");
    }
    let others = [admin.text("/metrics").await, admin.text("/readyz").await, format!("{operator:?}")];
    for text in telling.into_iter().chain(others).chain(seen.entries()) {
        assert!(!reveals(&text), "{text}");
    }
}

#[tokio::test]
async fn a_secret_that_is_cached_read_and_written_stays_hidden() {
    let (world, seen) = (world_with_secret().await, Journal::default());
    let mut manager = world.manager();
    let (admin, noted) = (Admin::of(&mut manager), seen.clone());
    let (caches, watch) = (manager.caches().clone(), Watch::<Secret>::all());
    let cache = caches.share(Watch::<Secret>::all());
    seen.note(format!("{watch:?}"));
    manager.controller("secrets", watch).reconcile(move |secret: Arc<Secret>, cx: Context| {
        let noted = noted.clone();
        async move {
            assert!(reveals(&format!("{secret:?}")));
            noted.note(format!("{cx:?} {:?}", cx.list::<Secret>(Query::all()).await?));
            cx.patch::<Secret>("login", &Patch::Merge(json!({"stringData": {"copy": VALUE}}))).await?;
            tracing::info!("done with login");
            succeed(secret, cx).await
        }
    });
    seen.note(format!("{manager:?}"));
    let mut changes = cache.subscribe();
    let mut operator = world.run(manager);
    operator.idle().await;
    assert_eq!(admin.status("").await["controllers"][0]["failing"], 0);
    world.merge::<Secret>("login", json!({"stringData": {"another": VALUE}})).await;
    operator.idle().await;

    // Added, synced and two updates.
    let changed: Vec<_> = changes.by_ref().take(4).collect().await;
    seen.note(format!("{changed:?} {changes:?} {cache:?} {caches:?} {:?}", cache.health()));
    assert_hidden(admin, &operator, &seen, "login").await;
}

#[tokio::test]
async fn a_secret_that_does_not_decode_stays_hidden() {
    let (world, seen) = (world_with_secret().await, Journal::default());
    let mut manager = world.manager();
    let (admin, noted) = (Admin::of(&mut manager), seen.clone());
    let cache = manager.caches().share(Watch::<Mistyped>::all());
    manager.controller("mistyped", Watch::<Mistyped>::all()).backoff(HOUR, HOUR).reconcile(succeed);
    manager.controller("reader", Watch::<Secret>::all()).reads(Watch::<Mistyped>::all()).reconcile(
        move |secret, cx: Context| {
            let noted = noted.clone();
            async move {
                let errors = [
                    cx.get::<Mistyped>("login").await.unwrap_err(),
                    cx.fetch::<Mistyped>("login").await.unwrap_err(),
                    cx.patch::<Mistyped>("login", &Patch::Merge(json!({}))).await.unwrap_err(),
                ];
                noted.note(format!("{errors:?}"));
                succeed(secret, cx).await
            }
        },
    );
    let operator = world.run(manager);
    admin.await_metric(r#"controller_runtime_reconcile_total{controller="reader",result="success"} 1"#).await;
    admin.await_metric(r#"controller_runtime_reconcile_errors_total{controller="mistyped"} 1"#).await;

    admin.assert_metrics(&[r#"kubeloop_cache_undecodable_objects{resource="secrets"} 1"#]).await;
    seen.note(format!("{:?}", cache.health()));
    assert_hidden(admin, &operator, &seen, "login does not decode").await;
}

/// Runs a controller whose patch is refused, and checks everything that follows from it.
async fn assert_refusal_hidden(world: &World, patch: serde_json::Value) {
    let (mut manager, seen) = (world.manager(), Journal::default());
    let (admin, noted) = (Admin::of(&mut manager), seen.clone());
    manager
        .controller("writer", Watch::<Secret>::all())
        .backoff(HOUR, HOUR)
        .on_error(move |_, failure, _| {
            let kubeloop::Failure::Error(error) = &failure else { panic!("{failure}") };
            let status = error.downcast_ref::<kubeloop::Error>().unwrap().status();
            noted.note(format!("{failure} {failure:?} {status:?}"));
            async {}
        })
        .reconcile(move |_, cx: Context| {
            let patch = Patch::Merge(patch.clone());
            async move { cx.patch::<Secret>("login", &patch).await.map(|_| kubeloop::Action::await_change()) }
        });
    let operator = world.run(manager);
    admin.await_metric(r#"controller_runtime_reconcile_errors_total{controller="writer"} 1"#).await;
    assert_eq!(seen.entries().len(), 1);
    assert_hidden(admin, &operator, &seen, "cannot patch secrets").await;
}

#[tokio::test]
async fn a_secret_that_the_server_quotes_in_a_refusal_stays_hidden() {
    let world = world_with_secret().await;
    let patch = json!({"immutable": "not a boolean"});
    let plain = world.api::<Secret>().patch("login", &PatchParams::default(), &Patch::Merge(&patch)).await;
    assert!(reveals(&plain.unwrap_err().to_string()), "the server does not quote it, so this proves nothing");
    assert_refusal_hidden(&world, patch).await;
}

#[tokio::test]
async fn a_secret_that_a_webhook_quotes_in_the_words_of_rbac_stays_hidden() {
    let world = world_with_secret().await;
    let message =
        format!(r#"admission webhook "policy" denied the request: resource "secrets" cannot hold {VALUE}"#);
    let _denial =
        world.proxy.inject(|request| request.method() == "PATCH", Fault::status(403, "Forbidden", &message));
    assert_refusal_hidden(&world, json!({"stringData": {"copy": VALUE}})).await;
}

#[tokio::test]
async fn a_secret_that_a_webhook_quotes_as_its_reason_stays_hidden() {
    let world = world_with_secret().await;
    let denial = Fault::status(403, &format!("[policy] {VALUE} is too weak"), "denied");
    let _denial = world.proxy.inject(|request| request.method() == "PATCH", denial);
    assert_refusal_hidden(&world, json!({"stringData": {"copy": VALUE}})).await;
}
