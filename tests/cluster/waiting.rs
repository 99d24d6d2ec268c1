use std::{future::ready, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kubeloop::{ErrorKind, Watch, wait};
use kubeloop_testkit::{Fault, eventually};

use crate::{fixtures::*, support::*};

async fn watching(world: &World) {
    let resumed = |request: &kubeloop_testkit::Request| {
        request.is_watch() && !request.is_list() && request.status() == Some(200)
    };
    eventually("a watch", || ready(world.proxy.requests().iter().any(resumed))).await;
}

/// Streaming lists are turned off, so that an established watch shows in the proxy's log.
async fn paged_world() -> (World, kubeloop_testkit::Injected) {
    let world = World::new().await;
    let paged = world
        .proxy
        .inject(|request| request.is_watch() && request.is_list(), Fault::status(422, "Invalid", "off"));
    (world, paged)
}

#[tokio::test]
async fn a_wait_for_a_condition_lasts_through_a_relist() {
    let (world, _paged) = paged_world().await;
    world.config_map("a", "not yet").await;
    let client = world.proxy.client();
    let waiting =
        wait::until(&client, Watch::<ConfigMap>::all(), (&world.namespace, "a"), MINUTE, |object| {
            value(object) == "ready"
        });
    let (found, ()) = tokio::join!(waiting, async {
        watching(&world).await;
        let gap = world.proxy.gap();
        set_value(&world, "a", "ready").await;
        gap.expire().await;
    });
    assert_eq!(value(&found.unwrap()), "ready");
}

#[tokio::test]
async fn a_wait_for_deletion_is_over_when_another_object_has_the_name() {
    let (world, _paged) = paged_world().await;
    let (client, first) = (world.proxy.client(), world.config_map("a", "").await);
    let (gone, ()) = tokio::join!(wait::deleted(&client, Watch::all(), &first, MINUTE), async {
        watching(&world).await;
        let gap = world.proxy.gap();
        world.delete::<ConfigMap>("a").await;
        world.config_map("a", "").await;
        gap.expire().await;
    });
    gone.unwrap();
    wait::deleted(&client, Watch::all(), &first, MINUTE).await.unwrap();
}

#[tokio::test]
async fn a_wait_that_times_out_names_the_object_and_an_outage_is_not_a_deletion() {
    let world = World::new().await;
    let object = world.config_map("a", "").await;
    let _outage = world.proxy.inject(|_| true, Fault::status(500, "InternalError", "storage is down"));
    let error = wait::deleted(&world.proxy.client(), Watch::all(), &object, Duration::from_secs(2))
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Timeout);
    assert!(
        error.to_string().starts_with(&format!("configmaps {}/a did not go away within 2s", world.namespace)),
        "{error}"
    );
}

#[tokio::test]
async fn a_wait_takes_the_namespace_of_its_watch_and_not_its_predicate() {
    let world = World::new().await;
    world.config_map("a", "1").await;
    let (watch, seen) = (world.watch::<ConfigMap>().when(kubeloop::predicate::labels()), Journal::default());
    let is_two = |map: &ConfigMap| {
        seen.note(value(map));
        value(map) == "2"
    };
    let edit = async {
        eventually("the first look", || async { seen.count("1") > 0 }).await;
        set_value(&world, "a", "2").await;
    };
    tokio::join!(wait::until(&world.client, watch, "a", MINUTE, is_two), edit).0.unwrap();
}
