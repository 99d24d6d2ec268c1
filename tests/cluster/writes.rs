use crate::support::*;
use k8s_openapi::api::core::v1::ConfigMap;
use kubeloop::{Action, Cleanup, Context, Watch};
use serde_json::json;
use std::sync::Arc;
#[tokio::test]
async fn smoke() {
    let world = World::new().await;
    let mut manager = world.manager();
    manager
        .controller("c", Watch::<Widget>::all())
        .owns(Watch::<ConfigMap>::all())
        .finalizer("example.com/x", |_, _| async { anyhow::Ok(Cleanup::Done) })
        .reconcile(|w: Arc<Widget>, cx: Context| async move {
            cx.apply_owned::<ConfigMap>(serde_json::from_value(
                json!({"metadata": {"name": cx.key().name()}, "data": {"a": w.spec.size.to_string()}}),
            )?)
            .await?;
            assert!(cx.get::<ConfigMap>(cx.key()).await?.is_some());
            cx.apply_status(&*w, json!({"runs": w.status.as_ref().map_or(0, |s| s.runs) + 1})).await?;
            anyhow::Ok(Action::await_change())
        });
    let mut op = world.run(manager);
    op.idle().await;
    world.widget("a").await;
    op.idle().await;
    world.merge::<Widget>("a", json!({"spec": {"size": 2}})).await;
    op.idle().await;
    println!("{:#}", op.monitor().report());
    assert_eq!(world.get::<Widget>("a").await.unwrap().status.unwrap().runs, 2);
    world.delete::<Widget>("a").await;
    op.idle().await;
    assert!(world.get::<Widget>("a").await.is_none());
}
