//! Kubernetes Events through the context.

use k8s_openapi::api::{events::v1, rbac::v1::ClusterRole};
use kube::{
    Api, ResourceExt,
    api::{ListParams, ObjectMeta, PostParams},
};
use kubeloop::{Action, Error, Event, Manager, Watch};
use kubeloop_testkit::{Fault, Request, eventually};
use serde_json::json;

use crate::support::{Journal, Widget, World};

fn emitting(world: &World, events: impl Fn() -> Vec<Event> + Send + Sync + 'static) -> Manager {
    let mut manager = world.manager();
    manager.controller("widgets", Watch::<Widget>::all()).emits_events().reconcile(move |_, cx| {
        for event in events() {
            cx.event(event);
        }
        async { Ok::<_, Error>(Action::await_change()) }
    });
    manager
}

async fn stored(world: &World) -> Vec<v1::Event> {
    world.api().list(&ListParams::default()).await.unwrap().items
}

async fn counted(world: &World, count: i32) -> v1::Event {
    let has_count = |event: &v1::Event| event.series.as_ref().map_or(1, |series| series.count) == count;
    eventually("the Event", || async { stored(world).await.into_iter().find(has_count) }).await
}

fn is_event(request: &Request) -> bool {
    request.resource() == Some("events")
}

#[tokio::test]
async fn repeats_become_one_series_whose_last_count_is_written_at_shutdown() {
    let world = World::new().await;
    let widget = world.widget("w").await;
    let mut operator =
        world.run(emitting(&world, || vec![Event::warning("TooBig", "over 9").action("Resize")]));
    let event = counted(&world, 1).await;
    let regarding = event.regarding.unwrap();
    assert_eq!((regarding.kind.as_deref(), regarding.uid), (Some("Widget"), widget.uid()));
    let texts = [event.type_, event.reason, event.action, event.note, event.reporting_controller];
    assert_eq!(texts.map(Option::unwrap), ["Warning", "TooBig", "Resize", "over 9", "widgets"]);

    for size in 1..10 {
        world.merge::<Widget>("w", json!({"spec": {"size": size}})).await;
        operator.idle().await;
        counted(&world, 2).await;
    }
    operator.stop().await.unwrap();
    counted(&world, 10).await;
    assert_eq!(stored(&world).await.len(), 1);
    assert_eq!(world.proxy.requests().into_iter().filter(is_event).count(), 3);
}

#[tokio::test]
async fn a_series_goes_on_after_a_lost_reply_and_after_the_server_has_expired_it() {
    let world = World::new().await;
    world.widget("w").await;
    let _lost = world.proxy.inject(is_event, Fault::LoseReply).times(1);
    let _operator = world.run(emitting(&world, || vec![Event::normal("Synced", "")]));
    let answered =
        || async { world.proxy.requests().iter().any(|one| is_event(one) && one.status() == Some(200)) };
    eventually("the retry", answered).await;
    assert_eq!(stored(&world).await.len(), 1);
    world.delete::<v1::Event>(&counted(&world, 1).await.name_any()).await;
    world.merge::<Widget>("w", json!({"spec": {"size": 1}})).await;
    counted(&world, 2).await;
}

#[tokio::test]
async fn a_flood_is_cut_off_and_does_not_hide_a_warning() {
    let world = World::new().await;
    world.widget("w").await;
    let flood =
        || (0..1000).map(|n| Event::normal("Step", n)).chain([Event::warning("Broken", "")]).collect();
    let _operator = world.run(emitting(&world, flood));
    let is_warning = |event: &v1::Event| event.reason.as_deref() == Some("Broken");
    eventually("the warning", || async { stored(&world).await.iter().any(is_warning) }).await;
    assert_eq!(stored(&world).await.len(), 26);
}

#[tokio::test]
async fn the_server_takes_an_event_whatever_its_texts_and_names() {
    let world = World::new().await;
    let name = format!("System:{}:{}", world.namespace, "x".repeat(220));
    let metadata = ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() };
    let role = ClusterRole { metadata, ..ClusterRole::default() };
    Api::all(world.client.clone()).create(&PostParams::default(), &role).await.unwrap();
    let mut manager = world.manager();
    let only_it = Watch::<ClusterRole>::all().fields(format!("metadata.name={name}"));
    manager.controller("Rôle keeper / 2!", only_it).emits_events().reconcile(|_, cx| async move {
        cx.event(Event::normal(&"€".repeat(100), "€".repeat(1000)).action(""));
        Ok::<_, Error>(Action::await_change())
    });
    let _operator = world.run(manager);
    let events = Api::<v1::Event>::namespaced(world.client.clone(), "default");
    let about_it = ListParams::default().fields(&format!("regarding.name={name}"));
    let event = eventually("the Event", || async { events.list(&about_it).await.unwrap().items.pop() }).await;
    assert_eq!((event.reason.unwrap().len(), event.note.unwrap().len()), (126, 1023));
}

#[tokio::test]
async fn events_that_hang_or_are_refused_hold_up_neither_runs_nor_shutdown() {
    for fault in [Fault::HoldRequest, Fault::status(403, "Forbidden", "no")] {
        let world = World::new().await;
        let rule = world.proxy.inject(is_event, fault);
        let mut operator = world.run(emitting(&world, || vec![Event::normal("Synced", "")]));
        world.widget("first").await;
        eventually("an attempt", || async { rule.hits() > 0 }).await;
        world.widget("second").await;
        operator.idle().await;
        let report = &operator.monitor().report()["controllers"][0];
        assert_eq!((&report["runs"], &report["failing"]), (&json!(2), &json!(0)));
        operator.stop().await.unwrap();
    }
}

#[tokio::test]
async fn a_controller_that_has_not_opted_in_is_told_once_and_sends_nothing() {
    let world = World::new().await;
    world.widget("first").await;
    world.widget("second").await;
    let (warnings, _guard) = Journal::of_warnings();
    let mut manager = world.manager();
    manager.controller("widgets", Watch::<Widget>::all()).reconcile(|_, cx| async move {
        cx.event(Event::normal("Synced", ""));
        Ok::<_, Error>(Action::await_change())
    });
    let mut operator = world.run(manager);
    operator.idle().await;
    operator.stop().await.unwrap();
    assert_eq!(warnings.entries().iter().filter(|line| line.contains(".emits_events()")).count(), 1);
    assert!(!world.proxy.requests().iter().any(is_event));
}
