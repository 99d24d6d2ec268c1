//! The exporter, as a program. No kubelet runs, so the test writes the Pods' status.

use k8s_openapi::api::core::v1::{Pod, ServiceAccount};
use kube::api::{DeleteParams, Patch, PatchParams};
use kubeloop_testkit::eventually;
use serde_json::json;

use crate::{
    program::{Program, http_get, metric},
    support::World,
};

async fn create(world: &World, name: &str, node: Option<&str>) {
    let spec = json!({"nodeName": node, "containers": [{"name": "main", "image": "nginx"}]});
    world.create::<Pod>(name, json!({"spec": spec})).await;
}

async fn report(world: &World, name: &str, phase: &str, restarts: u32) {
    let main =
        json!({"name": "main", "image": "nginx", "imageID": "", "ready": true, "restartCount": restarts});
    let patch = Patch::Merge(json!({"status": {"phase": phase, "containerStatuses": [main]}}));
    world.api::<Pod>().patch_status(name, &PatchParams::default(), &patch).await.unwrap();
}

#[tokio::test]
async fn the_exporter_follows_pods_through_an_outage_on_one_watch() {
    let world = World::new().await;
    world.create::<ServiceAccount>("default", json!({})).await;
    for (name, node) in [("a", Some("one")), ("b", Some("one")), ("c", Some("two")), ("unbound", None)] {
        create(&world, name, node).await;
    }
    report(&world, "a", "Pending", 5).await;
    let mut exporter = Program::start("exporter", &["--admin-addr", "127.0.0.1:0"], world.proxy.kubeconfig());
    let address = &exporter.ready().await;
    let reaches = async |series: &str, value| {
        eventually(&format!("{series} to be {value}"), || async { metric(address, series).await == value })
            .await;
    };
    reaches(r#"exporter_pods{node="one"}"#, 2).await;
    reaches("exporter_pods{", 3).await;

    // The five restarts from before it started are not its to count.
    report(&world, "a", "Running", 7).await;
    reaches("exporter_restarts_total", 2).await;
    reaches(r#"exporter_phase_changes_total{from="Pending",to="Running"}"#, 1).await;
    assert_eq!(metric(address, "exporter_phase_changes_total").await, 1);
    let is_page = |request: &&kubeloop_testkit::Request| request.is_list() && !request.is_watch();
    assert!(world.proxy.requests().iter().filter(is_page).count() <= 1, "{:?}", world.proxy.requests());

    let gap = world.proxy.gap();
    world.api::<Pod>().delete("c", &DeleteParams::default().grace_period(0)).await.unwrap();
    create(&world, "d", Some("one")).await;
    report(&world, "a", "Running", 8).await;
    report(&world, "a", "Running", 10).await;
    gap.expire().await;
    reaches("exporter_restarts_total", 5).await;
    reaches(r#"exporter_pods{node="one"}"#, 3).await;
    let is_dropped = || async { !http_get(address, "/metrics").await.unwrap().contains(r#"node="two""#) };
    eventually("the empty node's series to go", is_dropped).await;
    assert!(exporter.signal("TERM").await.success(), "{}", exporter.log());
}
