use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    Api, ResourceExt,
    api::{ListParams, ObjectMeta, Patch, PatchParams, PostParams},
};
use kubeloop::{Action, Context, Manager, Query, Watch};
use kubeloop_testkit::{ControlPlane, Error, Operator, Trial};
use serde_json::json;

use crate::support::{Scene, map};

/// Makes one ticket for an order, and marks the order. It trusts the mark alone unless it is `careful`.
async fn issue_ticket(order: Arc<ConfigMap>, cx: Context, careful: bool) -> Result<Action, kubeloop::Error> {
    let exists = careful && !cx.list::<Secret>(Query::all()).await?.is_empty();
    if order.data.is_none() && !exists {
        let metadata = ObjectMeta { generate_name: Some("ticket-".into()), ..ObjectMeta::default() };
        cx.create(&Secret { metadata, ..Secret::default() }).await?;
    }
    cx.patch::<ConfigMap>(cx.key(), &Patch::Merge(json!({"data": {"issued": "yes"}}))).await?;
    Ok(Action::await_change())
}

async fn check(careful: bool) -> Result<usize, Error> {
    let plane = ControlPlane::shared().await?;
    let declare = |manager: &mut Manager| {
        let controller = manager.controller("tickets", Watch::all()).reads(Watch::<Secret>::all());
        controller.reconcile(move |order, cx| issue_ticket(order, cx, careful));
    };
    let count_tickets = async |trial: &Trial| {
        let orders = Api::namespaced(plane.client(), trial.namespace());
        orders.create(&PostParams::default(), &map("order")).await.unwrap();
        trial.idle().await;
        let tickets = Api::<Secret>::namespaced(plane.client(), trial.namespace());
        tickets.list(&ListParams::default()).await.unwrap().items.len()
    };
    plane.check_crashes(declare, count_tickets).await
}

#[tokio::test]
async fn an_idempotent_operator_passes_a_crash_on_each_side_of_each_write() {
    assert_eq!(check(true).await.unwrap(), 4);
}

#[tokio::test]
async fn an_operator_that_is_not_idempotent_is_caught_at_the_write_that_it_repeats() {
    let Err(Error::Diverged { when, expected, found, .. }) = check(false).await else { panic!("it passed") };
    assert!(
        when.starts_with("with a crash just after write 1 (POST") && when.ends_with("/secrets)"),
        "{when}"
    );
    assert_eq!((&*expected, &*found), ("1", "2"));
}

#[tokio::test]
async fn an_operator_that_never_settles_is_named_with_what_wakes_it() {
    let scene = Scene::new("restless").await;
    let (mut manager, maps) = (Manager::namespaced(["restless"]), scene.direct.clone());
    manager.controller("counter", Watch::all()).reconcile(move |object: Arc<ConfigMap>, _| {
        let (maps, patch) = (maps.clone(), json!({"data": {"seen": object.resource_version()}}));
        async move {
            maps.patch("spinner", &PatchParams::default(), &Patch::Merge(patch)).await?;
            Ok::<_, kube::Error>(Action::await_change())
        }
    });
    let mut operator = Operator::start(manager, scene.plane.client());
    operator.idle().await;
    scene.direct.create(&PostParams::default(), &map("spinner")).await.unwrap();
    let error = operator.monitor().idle(Duration::from_secs(3)).await.unwrap_err().to_string();
    assert!(error.contains("restless/spinner") && error.contains("woken by object changed"), "{error}");
}
