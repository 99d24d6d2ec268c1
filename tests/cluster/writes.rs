use std::{future::ready, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use kubeloop::{Action, Context, ErrorKind, Watch, conditions};
use kubeloop_testkit::{Operator, eventually};
use serde_json::json;

use crate::{fixtures::*, support::*};

/// Runs `script` as the first run of a new Widget `w` that owns config maps, and notes every run.
pub async fn script<F>(
    world: &World,
    script: impl Fn(Arc<Widget>, Context) -> F + Send + Sync + 'static,
) -> (Operator, Journal)
where
    F: Future<Output = anyhow::Result<()>> + Send + 'static,
{
    let (ran, mut manager) = (Journal::default(), world.manager());
    let journal = ran.clone();
    manager.controller("script", Watch::<Widget>::all()).owns(Watch::<ConfigMap>::all()).reconcile(
        move |widget, cx| {
            let first = journal.count("run") == 0;
            journal.note("run");
            let (work, journal) = (first.then(|| tokio::spawn(script(widget, cx))), journal.clone());
            async move {
                if let Some(work) = work {
                    journal.note(format!("{:?}", work.await.map_err(|panic| panic.to_string())));
                }
                done()
            }
        },
    );
    world.widget("w").await;
    (world.run(manager), ran)
}

pub const FINE: &str = "Ok(Ok(()))";

#[tokio::test]
async fn no_kind_of_write_wakes_its_own_object() {
    let world = World::new().await;
    let (mut operator, ran) = script(&world, async |widget, cx| {
        let mut child = cx.apply_owned(config_map("child", 1)).await?;
        assert_eq!(child.managed_fields()[0].manager.as_deref(), Some("script"));
        assert_eq!(child.owner_references()[0].controller, Some(true));
        child.data = config_map("", 2).data;
        cx.replace(&child).await?;
        cx.apply_owned(config_map("child", 3)).await?;
        cx.patch::<ConfigMap>("child", &Patch::Strategic(json!({"data": {"value": "4"}}))).await?;
        let steps = serde_json::from_value(json!([{"op": "add", "path": "/data/value", "value": "5"}]))?;
        assert_eq!(value(&cx.patch::<ConfigMap>("child", &Patch::<()>::Json(steps)).await?), "5");
        let mut generated: ConfigMap = serde_json::from_value(owned_by(&*widget))?;
        generated.metadata.generate_name = Some("child-".into());
        cx.create(&generated).await?;
        cx.patch::<Widget>("w", &Patch::Merge(json!({"spec": {"size": 1}}))).await?;
        cx.apply_status(&*widget, json!({"runs": 1})).await?;
        cx.patch_status(&*widget, &Patch::Merge(json!({"status": {"size": 1}}))).await?;
        Ok(())
    })
    .await;
    operator.idle().await;
    assert_eq!(ran.entries(), ["run", FINE]);
    // The second apply first takes over the fields of the replace.
    assert_eq!(operator.monitor().report()["controllers"][0]["skippedOwnWrites"], 10);
    assert!(world.proxy.requests().iter().all(|request| request.status() != Some(409)));
}

#[tokio::test]
async fn an_own_write_wakes_other_objects_other_controllers_and_subscribers() {
    let world = World::new().await;
    let (ran, other, mut manager) = (Journal::default(), Journal::default(), world.manager());
    let mut changes = manager.caches().share(Watch::<Widget>::all()).subscribe();
    manager.controller("other", Watch::<Widget>::all()).reconcile(noting(&other));
    let (outside, keys) = futures::channel::mpsc::unbounded::<(String, &str)>();
    manager.controller("writer", Watch::<Widget>::all()).triggers(keys).reconcile(with(
        &ran,
        async |widget: Arc<Widget>, cx: Context, ran: Journal| {
            ran.note(widget.name_any());
            if widget.name_any() == "writer" {
                cx.apply_status(&*widget, json!({"runs": runs(&widget) + 1})).await?;
            } else {
                cx.get::<Widget>("writer").await?;
            }
            done()
        },
    ));
    world.widget("reader").await;
    world.widget("writer").await;
    let mut operator = world.run(manager);
    operator.idle().await;
    _ = (ran.take(), other.take(), until(&mut changes, "updated writer").await);

    outside.unbounded_send((world.namespace.clone(), "writer")).unwrap();
    until(&mut changes, "updated writer").await;
    operator.idle().await;
    assert_eq!((ran.take(), other.take()), (vec!["reader".into(), "writer".into()], vec!["writer".into()]));
}

#[tokio::test]
async fn a_write_through_the_plain_client_wakes_as_usual() {
    let world = World::new().await;
    let (mut operator, ran) = script(&world, async |widget, cx| {
        let api = Api::<Widget>::namespaced(cx.client().clone(), &widget.namespace().unwrap());
        api.patch_status("w", &PatchParams::default(), &Patch::Merge(json!({"status": {"runs": 1}}))).await?;
        Ok(())
    })
    .await;
    operator.idle().await;
    assert_eq!(ran.entries(), ["run", FINE, "run"]);
}

#[tokio::test]
async fn writing_an_error_condition_and_failing_still_backs_off() {
    let world = World::new().await;
    let (ran, mut manager) = (Journal::default(), world.manager());
    let hour = Duration::from_hours(1);
    manager
        .controller("failing", Watch::<Widget>::all())
        .backoff(hour, hour)
        .on_error(async |widget, failure, cx| {
            let mut list = Vec::new();
            conditions::set(&mut list, &*widget, "Ready", false, "Failed", failure.to_string());
            cx.apply_status(&*widget, json!({"conditions": list})).await.unwrap();
        })
        .reconcile(with(&ran, async |widget: Arc<Widget>, cx: Context, ran: Journal| {
            ran.note("run");
            cx.apply_status(&*widget, json!({"runs": runs(&widget) + 1})).await?;
            Err::<Action, _>(anyhow::anyhow!("no"))
        }));
    world.widget("w").await;
    let operator = world.run(manager);
    let waiting = || {
        let report = operator.monitor().report()["controllers"][0].clone();
        report["skippedOwnWrites"] == 3 && report["objects"][0]["nextRunInSeconds"].is_number()
    };
    eventually("both applies and the note to be skipped", || ready(waiting())).await;
    assert_eq!(ran.count("run"), 1);
}

#[tokio::test]
async fn an_operator_whose_world_is_right_changes_nothing_after_a_restart() {
    let world = World::new().await;
    world.widget("w").await;
    let mut versions = Vec::new();
    for _ in 0..2 {
        let (ran, mut manager) = (Journal::default(), world.manager());
        manager.controller("steady", Watch::<Widget>::all()).owns(Watch::<ConfigMap>::all()).reconcile(with(
            &ran,
            async |widget: Arc<Widget>, cx: Context, ran: Journal| {
                ran.note("run");
                cx.apply_owned(config_map("child", "")).await?;
                let mut status = widget.status.clone().unwrap_or_default();
                conditions::set(&mut status.conditions, &*widget, "Ready", true, "Fine", "");
                cx.apply_status(&*widget, status).await?;
                done()
            },
        ));
        world.run(manager).idle().await;
        assert_eq!(ran.count("run"), 1);
        versions.push((
            world.get::<Widget>("w").await.unwrap().resource_version(),
            world.get::<ConfigMap>("child").await.unwrap().resource_version(),
        ));
    }
    assert_eq!(versions[0], versions[1]);
}

#[tokio::test]
async fn errors_keep_the_status_and_name_the_mistake() {
    let world = World::new().await;
    let (mut operator, ran) = script(&world, async |_, cx| {
        let stale = cx.create(&config_map("a", 1)).await?;
        assert!(cx.create(&config_map("a", 1)).await.unwrap_err().status().unwrap().is_already_exists());
        cx.apply(&config_map("a", 2)).await?;
        assert!(cx.replace(&stale).await.unwrap_err().is_conflict());
        assert!(cx.create(&config_map("Not Valid", 1)).await.unwrap_err().status().unwrap().is_invalid());
        assert!(cx.patch::<ConfigMap>("absent", &Patch::Merge(json!({}))).await.unwrap_err().is_not_found());
        cx.delete::<ConfigMap>("absent").await?;
        for name in ["", "..", "a/status"] {
            assert_eq!(cx.delete::<ConfigMap>(name).await.unwrap_err().kind(), ErrorKind::Usage);
        }
        assert_eq!(cx.fetch::<ConfigMap>("a?watch=1").await?, None);
        let mut stranger = config_map("b", 1);
        stranger.metadata.namespace = Some("default".into());
        assert!(cx.apply_owned(stranger).await.unwrap_err().to_string().contains("outside its namespace"));
        Ok(())
    })
    .await;
    operator.idle().await;
    assert_eq!(ran.entries()[1], FINE);
}

#[tokio::test]
async fn a_write_to_the_own_object_never_lands_on_a_later_one_or_brings_it_back() {
    let world = World::new().await;
    let api = world.api::<Widget>();
    let (mut operator, ran) = script(&world, move |widget, cx| {
        let api = api.clone();
        async move {
            api.delete("w", &kube::api::DeleteParams::default()).await?;
            let blank = Widget::new("w", WidgetSpec::default());
            assert!(cx.apply(&blank).await.unwrap_err().is_not_found());
            api.create(&kube::api::PostParams::default(), &blank).await?;
            let status = json!({"status": {"runs": 7}});
            for result in [
                cx.apply_status(&*widget, &status["status"]).await,
                cx.patch_status(&*widget, &Patch::Merge(&status)).await,
                cx.patch::<Widget>("w", &Patch::Merge(json!({"spec": {"size": 7}}))).await,
            ] {
                assert_eq!(result.unwrap_err().kind(), ErrorKind::Replaced);
            }
            assert!(cx.delete::<Widget>("w").await.unwrap_err().is_conflict());
            Ok(())
        }
    })
    .await;
    operator.idle().await;
    assert_eq!(ran.entries(), ["run", FINE, "run"]);
    let later = world.get::<Widget>("w").await.unwrap();
    assert!(later.status.is_none() && later.spec.size == 0);
}

#[tokio::test]
async fn an_apply_keeps_characters_that_yaml_would_refuse_or_fold() {
    const TEXT: &str = "\0\t\n\u{7f}\u{85} \u{92} \u{2028} \u{2029} \u{feff}\u{fffe}\u{ffff}é😀\\\u{80}";
    let world = World::new().await;
    let (mut operator, ran) = script(&world, async |_, cx| {
        assert_eq!(value(&cx.apply(&config_map("odd", TEXT)).await?), TEXT);
        Ok(())
    })
    .await;
    operator.idle().await;
    assert_eq!(ran.entries()[1], FINE);
}
