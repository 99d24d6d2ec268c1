//! The status page and its JSON twin.

use k8s_openapi::api::core::v1::ConfigMap;
use kubeloop::{Context, Watch};
use kubeloop_testkit::Fault;
use serde_json::{Value, json};

use crate::{
    harness::{Admin, MARKUP, every_ending, succeed},
    support::{Widget, World},
};

#[tokio::test]
async fn failing_objects_come_first_with_their_error_retry_and_dependencies() {
    let world = World::new().await;
    let (admin, _operator) = every_ending(&world).await;
    let controller = &admin.status("").await["controllers"][0];
    let failures: Vec<_> =
        controller["objects"].as_array().unwrap().iter().map(|one| &one["failures"]).collect();
    assert_eq!(failures, [1, 1, 1, 1, 0, 0]);
    assert_eq!(controller["failing"], 4);

    let failing = &admin.status("failing").await["controllers"][0]["objects"][0];
    assert_eq!(failing["runs"][0]["error"], format!("the backend said {MARKUP}"));
    assert_eq!(failing["runs"][0]["triggers"], json!(["start-up"]));
    assert_eq!(failing["dependsOn"], json!([format!("configmaps {}/settings", world.namespace)]));
    assert!(failing["nextRunInSeconds"].as_f64() > Some(2000.0));
    assert!(admin.text("/?filter=failing").await.contains("next retry in"));
    assert!(admin.text("/?filter=invalid").await.contains("no retry until something changes"));
    assert!(admin.text("/?filter=absent").await.contains("No object matches."));
}

#[tokio::test]
async fn no_body_is_served_and_no_text_becomes_markup() {
    let world = World::new().await;
    let (admin, _operator) = every_ending(&world).await;
    for path in ["/", "/status.json", "/metrics"] {
        let text = admin.text(path).await;
        assert!(!text.contains("a-widget-body") && !text.contains("a-map-body"), "{path}: {text}");
    }
    let filter: String = form_urlencoded::byte_serialize(MARKUP.as_bytes()).collect();
    for path in ["/".into(), format!("/?filter={filter}")] {
        let page = admin.send("GET", &path).await;
        assert!(page.head.contains("content-security-policy: default-src 'none';"), "{}", page.head);
        assert!(page.body.contains("&#60;script&#62;"), "{}", page.body);
        assert!(!page.body.contains("<script") && !page.body.contains("<img"), "{}", page.body);
    }
}

#[tokio::test]
async fn one_object_is_found_among_ten_thousand_and_none_adds_a_series() {
    let world = World::new().await;
    let namespace = &world.namespace;
    // It runs first, and its name is part of every other's. The list is made up, as creates are slow.
    let names = ["web".into()].into_iter().chain((1..10_000).map(|n| format!("web-{n}")));
    let version = world.config_map("any", "1").await.metadata.resource_version;
    let items: Vec<Value> = names
        .map(|name: String| json!({"metadata": {"name": name, "namespace": namespace, "uid": name, "resourceVersion": "1"}}))
        .collect();
    let body = json!({"metadata": {"resourceVersion": version}, "items": items}).to_string();
    let no_streaming = Fault::status(422, "Invalid", "sendInitialEvents is forbidden");
    let _faults = [
        world.proxy.inject(|request| request.query("sendInitialEvents").is_some(), no_streaming),
        world.proxy.inject(kubeloop_testkit::Request::is_list, Fault::respond(200, "application/json", body)),
    ];
    let mut manager = world.manager();
    let admin = Admin::of(&mut manager);
    manager.controller("maps", Watch::<ConfigMap>::all()).reconcile(succeed);
    let _operator = world.run(manager);
    admin
        .await_metric(r#"controller_runtime_reconcile_total{controller="maps",result="success"} 10000"#)
        .await;

    assert!(!admin.text("/metrics").await.contains("web"));
    assert!(admin.text("/").await.contains("Showing 200 of 10000"));
    for filter in ["web".into(), format!("+{namespace}%2Fweb+")] {
        let controller = &admin.status(&filter).await["controllers"][0];
        assert_eq!(controller["objects"][0]["key"], format!("{namespace}/web"));
        assert_eq!(
            (&controller["matching"], controller["objects"].as_array().unwrap().len()),
            (&json!(10_000), 200)
        );
    }
    assert_eq!(admin.status("b-4321").await["controllers"][0]["matching"], 1);
}

#[tokio::test]
async fn long_errors_and_long_lists_of_reads_are_cut() {
    let world = World::new().await;
    world.widget("a").await;
    let mut manager = world.manager();
    let admin = Admin::of(&mut manager);
    manager.controller("w", Watch::<Widget>::all()).reads(Watch::<ConfigMap>::all()).reconcile(
        |_, cx: Context| async move {
            for n in 0..150 {
                cx.get::<ConfigMap>(format!("map-{n}")).await?;
            }
            Err(anyhow::Error::from(kubeloop::Retry::never("€".repeat(10_000))))
        },
    );
    let mut operator = world.run(manager);
    operator.idle().await;

    let object = &admin.status("").await["controllers"][0]["objects"][0];
    assert_eq!(object["runs"][0]["error"], "€".repeat(341));
    assert_eq!(object["dependsOn"].as_array().unwrap().len(), 100);
    assert!(admin.text("/").await.contains("and 50 more"));
}
