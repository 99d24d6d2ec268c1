//! An object that has left the selectors is left alone while it lives, and cleaned up by its last holder.

use std::sync::Arc;

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Pod},
};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use kubeloop::{
    Action, Cleanup, Context, Manager, Object, Predecessor, Retry, Watch, plan::PlanOptions, predicate,
};
use kubeloop_testkit::{Fault, Operator, Request, eventually};
use serde_json::{Value, json};

use crate::{
    fixtures::*,
    support::{
        objects::pod_spec,
        runs::{HOUR, Runs},
        *,
    },
};

const FINALIZER: &str = "example.com/cleanup";

/// The label that names the holder of that finalizer. It is a stored format, as is its value.
const HOLDER: &str = "kubeloop.dev/holder-ad89facd";

const HELD_UID: &str = "kubeloop.dev/holder-ad89facd-uid";

const NOTHING: [&str; 0] = [];

/// One instance of an operator. All have the same controller and the same finalizer.
fn instance<K: Object>(world: &World, watch: Watch<K>, journal: &Journal) -> Manager {
    successor(world, watch, None, journal)
}

fn successor<K: Object>(
    world: &World,
    watch: Watch<K>,
    predecessor: Option<Predecessor<'_>>,
    journal: &Journal,
) -> Manager {
    let cleanup = with(journal, async |object: Arc<K>, cx: Context, journal: Journal| {
        let note = format!("cleaned {}", object.name_any());
        let clean_up = async || {
            journal.note(note);
            anyhow::Ok(())
        };
        cx.effect("clean up", clean_up).await?;
        anyhow::Ok(Cleanup::Done)
    });
    let mut manager = world.manager();
    let controller = manager.controller("widgets", watch.when(predicate::generation())).succeeds(predecessor);
    controller.finalizer(FINALIZER, cleanup).plannable().reconcile(noting(journal));
    manager
}

fn selecting(world: &World, labels: &str, journal: &Journal) -> Manager {
    instance(world, Watch::<Widget>::all().labels(labels), journal)
}

fn labelled(labels: &Value) -> Value {
    json!({"metadata": {"labels": labels}, "spec": {}})
}

fn team(name: &str) -> Value {
    labelled(&json!({"team": name}))
}

/// Each may wake the other.
async fn both_idle(first: &mut Operator, second: &mut Operator) {
    for _ in 0..2 {
        first.idle().await;
        second.idle().await;
    }
}

#[tokio::test]
async fn it_is_cleaned_up_only_when_it_is_deleted_also_if_the_operator_was_down() {
    let (mut world, journal) = (World::new().await, Journal::default());
    world.restrict_to::<Widget>(&selecting(&world, "team=a", &journal)).await;
    for name in ["live", "offline"] {
        world.create::<Widget>(name, team("a")).await;
    }
    let mut operator = world.run(selecting(&world, "team=a", &journal));
    operator.idle().await;
    assert_eq!((journal.take(), world.take_writes().len()), (vec!["live".into(), "offline".into()], 2));

    world.merge::<Widget>("live", team("none")).await;
    set_size(&world, "live", 1).await;
    operator.idle().await;
    assert_eq!((journal.take(), world.take_writes().len()), (vec![], 0));
    world.delete::<Widget>("live").await;
    operator.idle().await;
    assert_eq!(journal.take(), ["cleaned live"]);

    operator.stop().await.unwrap();
    world.merge::<Widget>("offline", team("none")).await;
    world.delete::<Widget>("offline").await;
    let plan = selecting(&world, "team=a", &journal).plan(world.proxy.client(), PlanOptions::new());
    let plan = plan.await.unwrap();
    assert_eq!((plan.summary.objects, plan.summary.effects), (1, 1), "{plan}");

    let mut operator = world.run(selecting(&world, "team=a", &journal));
    operator.idle().await;
    assert_eq!((journal.take(), world.names::<Widget>().await), (vec!["cleaned offline".into()], vec![]));
    assert_eq!(operator.monitor().report()["controllers"][0]["entries"], 0);
    let mut watches = world.proxy.requests().into_iter().filter(Request::is_watch);
    assert!(watches.all(|watch| watch.query("labelSelector").is_some()));
}

#[tokio::test]
async fn the_same_holds_for_a_field_selector() {
    let (world, journal) = (World::new().await, Journal::default());
    world.create::<Pod>("p", json!({"spec": pod_spec("app")})).await;
    let mut operator =
        world.run(instance(&world, Watch::<Pod>::all().fields("status.phase=Pending"), &journal));
    operator.idle().await;
    let finished = Patch::Merge(json!({"status": {"phase": "Succeeded"}}));
    world.api::<Pod>().patch_status("p", &PatchParams::default(), &finished).await.unwrap();
    operator.idle().await;
    assert_eq!(journal.take(), ["p"]);
    world.delete::<Pod>("p").await;
    operator.idle().await;
    assert_eq!((journal.take(), world.names::<Pod>().await), (vec!["cleaned p".into()], vec![]));
}

#[tokio::test]
async fn its_children_in_other_namespaces_go_with_it() {
    let world = World::new().await;
    let elsewhere = new_namespace(world.plane).await;
    let maps = Api::<ConfigMap>::namespaced(world.client.clone(), &elsewhere);
    let mut child = config_map("far", "");
    child.metadata.namespace = Some(elsewhere.clone());
    let mut manager = world.manager();
    let widgets = manager.controller("widgets", Watch::<Widget>::all().labels("team=a"));
    let mut runs =
        Runs::of(widgets.owns_across_namespaces().owns(Watch::<ConfigMap>::all().namespaces([elsewhere])));
    world.create::<Widget>("w", team("a")).await;
    let mut operator = world.run(manager);
    runs.next().await.apply_owned(child).await.unwrap();
    operator.idle().await;

    world.merge::<Widget>("w", team("none")).await;
    operator.idle().await;
    assert!(maps.get_opt("far").await.unwrap().is_some());
    world.delete::<Widget>("w").await;
    operator.idle().await;
    assert_eq!((maps.get_opt("far").await.unwrap(), world.names::<Widget>().await), (None, vec![]));
}

#[tokio::test]
async fn the_cleanup_waits_for_a_run_that_began_before_it_left_and_is_retried() {
    let (world, journal) = (World::new().await, Journal::default());
    let cleanup = with(&journal, async |widget: Arc<Widget>, cx: Context, journal: Journal| {
        journal.note("cleanup");
        cx.apply_status(&*widget, json!({"runs": journal.entries().len()})).await?;
        anyhow::ensure!(journal.entries().len() > 1, "the backend is down");
        Ok(if widget.spec.size == 0 { Cleanup::Pending(HOUR) } else { Cleanup::Done })
    });
    let mut manager = world.manager();
    let widgets = manager.controller("widgets", Watch::<Widget>::all().labels("team=a"));
    let mut runs = Runs::of(widgets.finalizer(FINALIZER, cleanup));
    world.create::<Widget>("w", team("a")).await;
    let mut operator = world.run(manager);
    let run = runs.next().await;
    assert_eq!(json!(run.object.labels()), json!({"team": "a"}));

    world.merge::<Widget>("w", team("none")).await;
    world.delete::<Widget>("w").await;
    let has_seen_both =
        |cache: &Value| cache["objects"] == u8::from(cache["name"].to_string().contains(HOLDER));
    eventually("the caches", async || every_cache(&operator, has_seen_both)).await;
    assert_eq!(journal.entries(), NOTHING);
    drop(run);
    journal.until("cleanup", 2).await;
    operator.idle().await;
    assert_eq!(journal.count("cleanup"), 2);
    set_size(&world, "w", 1).await;
    world.until_gone::<Widget>("w").await;
}

#[tokio::test]
async fn one_that_another_instance_has_taken_over_is_that_ones_to_clean_up() {
    for successor in ["team=b", ""] {
        let (world, journals) = (World::new().await, [Journal::default(), Journal::default()]);
        world.create::<Widget>("w", team("a")).await;
        let mut first = world.run(selecting(&world, "team=a", &journals[0]));
        first.idle().await;
        world.merge::<Widget>("w", team("b")).await;
        let mut second = world.run(selecting(&world, successor, &journals[1]));
        second.idle().await;
        second.stop().await.unwrap();

        world.delete::<Widget>("w").await;
        first.idle().await;
        assert_eq!(world.get::<Widget>("w").await.unwrap().finalizers(), [FINALIZER]);
        world.run(selecting(&world, successor, &journals[1])).idle().await;
        assert_eq!(journals.map(|journal| journal.entries()), [vec!["w"], vec!["w", "cleaned w"]]);
    }
}

#[tokio::test]
async fn two_instances_that_both_select_it_come_to_rest_and_the_one_that_keeps_it_holds_it() {
    let (world, journals) = (World::new().await, [Journal::default(), Journal::default()]);
    let mut first = world.run(selecting(&world, "a", &journals[0]));
    let mut second = world.run(selecting(&world, "b", &journals[1]));
    for name in ["a", "b"] {
        world.create::<Widget>(name, labelled(&json!({"a": "", "b": ""}))).await;
    }
    both_idle(&mut first, &mut second).await;
    let stored = world.take_writes().into_iter().filter(|write| write.status() == Some(200)).count();
    // Each has three free claims, and its next five take a minute.
    assert!(stored <= 2 * (1 + 2 * 8), "{stored} writes");

    world.merge::<Widget>("a", labelled(&json!({"b": null}))).await;
    world.merge::<Widget>("b", labelled(&json!({"a": null}))).await;
    both_idle(&mut first, &mut second).await;
    for journal in &journals {
        journal.take();
    }
    for name in ["a", "b"] {
        world.merge::<Widget>(name, labelled(&json!({name: null}))).await;
        world.delete::<Widget>(name).await;
    }
    both_idle(&mut first, &mut second).await;
    assert_eq!(journals.map(|journal| journal.entries()), [["cleaned a"], ["cleaned b"]]);
}

#[tokio::test]
async fn it_is_claimed_back_from_an_instance_that_had_the_last_word_and_was_retired() {
    let (world, journal) = (World::new().await, Journal::default());
    world.create::<Widget>("w", team("a")).await;
    let mut operator = world.run(selecting(&world, "team=a", &journal));
    for _ in 0..4 {
        operator.idle().await;
        world.merge::<Widget>("w", labelled(&json!({HOLDER: "retired"}))).await;
    }
    let is_held = async || world.get::<Widget>("w").await.unwrap().labels()[HOLDER] != "retired";
    eventually("the claim", is_held).await;
    world.merge::<Widget>("w", team("none")).await;
    world.delete::<Widget>("w").await;
    world.until_gone::<Widget>("w").await;
    assert_eq!(journal.count("cleaned w"), 1);
}

#[tokio::test]
async fn it_is_claimed_back_also_after_a_failure_that_is_not_retried() {
    let (world, journal) = (World::new().await, Journal::default());
    world.create::<Widget>("w", team("a")).await;
    let mut manager = world.manager();
    let fail = with(&journal, async |_: Arc<Widget>, _, journal: Journal| {
        journal.note("ran");
        Err::<Action, _>(Retry::never("the spec is wrong"))
    });
    let widgets = manager.controller("widgets", Watch::<Widget>::all().labels("team=a"));
    widgets.finalizer(FINALIZER, async |_, _| anyhow::Ok(Cleanup::Done)).reconcile(fail);
    let mut operator = world.run(manager);
    for _ in 0..4 {
        operator.idle().await;
        world.merge::<Widget>("w", labelled(&json!({HOLDER: "retired"}))).await;
    }
    let is_held = async || world.get::<Widget>("w").await.unwrap().labels()[HOLDER] != "retired";
    eventually("the claim", is_held).await;
    operator.idle().await;
    assert!(journal.count("ran") <= 6, "{:?}", journal.entries());
}

#[tokio::test]
async fn no_write_copies_the_labels_into_another_object_and_a_replace_keeps_them() {
    let world = World::new().await;
    world.create::<Widget>("w", team("a")).await;
    world.run(selecting(&world, "team=a", &Journal::default())).idle().await;
    let mut manager = world.manager();
    let mut runs = Runs::of(manager.controller("copier", Watch::<Widget>::all()));
    let _operator = world.run(manager);
    let run = runs.next().await;
    let widget = run.fetch::<Widget>("w").await.unwrap().unwrap();
    let labels = widget.labels();
    assert!(labels.contains_key(HOLDER));

    let template = json!({"metadata": {"labels": labels}, "spec": pod_spec("app")});
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    let copy =
        |name| object::<Deployment>(json!({"metadata": {"name": name, "labels": labels}, "spec": spec}));
    let marks = run.apply_owned(copy("owned")).await.unwrap().annotations().clone();
    let handed_over =
        serde_json::from_str(&json!(copy("owned")).to_string().replace(&labels[HOLDER], "another"));
    assert_eq!(*run.apply_owned::<Deployment>(handed_over.unwrap()).await.unwrap().annotations(), marks);
    run.apply(&copy("applied")).await.unwrap();
    run.create(&copy("created")).await.unwrap();
    run.patch::<Deployment>("created", &Patch::Merge(json!({"spec": spec}))).await.unwrap();
    let steps = serde_json::from_value(json!([{"op": "add", "path": "/spec/template", "value": template}]));
    run.patch::<Deployment>("created", &Patch::Json::<()>(steps.unwrap())).await.unwrap();
    for stored in world.all::<Deployment>().await {
        let template = stored.spec.template.metadata.as_ref().unwrap();
        let copied = json!([stored.labels(), stored.spec.selector.match_labels, template.labels]);
        assert_eq!(copied, json!([{"team": "a"}, {"team": "a"}, {"team": "a"}]), "{}", stored.name_any());
    }
    assert_eq!(run.replace(&widget).await.unwrap().labels(), labels);
}

#[tokio::test]
async fn an_object_that_keeps_changing_gets_and_loses_its_label_with_its_finalizer() {
    let (world, journal) = (World::new().await, Journal::default());
    let is_conditional =
        |request: &Request| request.header("content-type") == Some("application/merge-patch+json");
    // It has no labels at all, and the other finalizer keeps it in sight at the end.
    world.create::<Widget>("w", json!({"metadata": {"finalizers": ["other.io/hold"]}, "spec": {}})).await;
    let _conflicts =
        world.proxy.inject(is_conditional, Fault::status(409, "Conflict", "the object has been modified"));
    let mut operator = world.run(selecting(&world, "!ignored", &journal));
    operator.idle().await;
    assert_eq!(
        world.get::<Widget>("w").await.unwrap().labels().keys().collect::<Vec<_>>(),
        [HOLDER, HELD_UID]
    );

    world.merge::<Widget>("w", labelled(&json!({"ignored": ""}))).await;
    world.delete::<Widget>("w").await;
    operator.idle().await;
    let widget = world.get::<Widget>("w").await.unwrap();
    assert_eq!(json!([widget.labels(), widget.finalizers()]), json!([{"ignored": ""}, ["other.io/hold"]]));
    assert_eq!(journal.count("cleaned w"), 1);
}

#[tokio::test]
async fn an_object_of_the_last_release_gets_its_label_in_one_write_and_only_under_a_selector() {
    let (world, journal) = (World::new().await, Journal::default());
    let released = json!({"metadata": {"labels": {"team": "a"}, "finalizers": [FINALIZER]}, "spec": {}});
    world.create::<Widget>("w", released).await;
    for (labels, writes, caches) in [("", 0, 1), ("team=a", 1, 2), ("team=a", 0, 2)] {
        let mut operator = world.run(selecting(&world, labels, &journal));
        operator.idle().await;
        let followed = operator.monitor().report()["caches"].as_array().unwrap().len();
        assert_eq!((journal.take().len(), world.take_writes().len(), followed), (1, writes, caches));
    }
    let widget = world.get::<Widget>("w").await.unwrap();
    assert_eq!(json!(widget.labels()), json!({"team": "a", HOLDER: "f71fcc84", HELD_UID: widget.uid()}));
}

#[tokio::test]
async fn a_release_with_narrower_selectors_cleans_up_for_its_predecessor_and_for_no_other_instance() {
    for former in ["", "team, !ignored"] {
        let (world, journal) = (World::new().await, Journal::default());
        for name in ["a", "b", "c"] {
            world.create::<Widget>(name, team(name)).await;
        }
        for labels in [former, "team=c"] {
            world.run(selecting(&world, labels, &journal)).idle().await;
        }
        let narrower = |labels| {
            let predecessor = Predecessor::Selectors { labels, fields: "" };
            successor(&world, Watch::<Widget>::all().labels("team=a"), Some(predecessor), &journal)
        };
        let error = narrower("team in").run(world.proxy.client()).await.unwrap_err().to_string();
        assert!(error.contains(r#""team in" is not valid"#), "{error}");

        let mut operator = world.run(narrower(former));
        world
            .create::<Widget>(
                "never-selected",
                json!({"metadata": {"finalizers": ["other.io/hold"]}, "spec": {}}),
            )
            .await;
        operator.idle().await;
        journal.take();
        for name in ["a", "b", "c", "never-selected"] {
            world.delete::<Widget>(name).await;
            operator.idle().await;
        }
        assert_eq!(journal.take(), ["cleaned a", "cleaned b"], "after {former:?}");
        assert_eq!(world.names::<Widget>().await, ["c", "never-selected"]);
    }
}

#[tokio::test]
async fn a_predecessor_that_selected_by_name_stands_for_no_object_of_another_name() {
    let (world, journal) = (World::new().await, Journal::default());
    for name in ["ours", "theirs"] {
        world.create::<Widget>(name, json!({"metadata": {"finalizers": [FINALIZER]}, "spec": {}})).await;
        world.delete::<Widget>(name).await;
    }
    let predecessor = Predecessor::Selectors { labels: "", fields: "metadata.name=ours" };
    let watch = Watch::<Widget>::all().fields("metadata.name=new");
    world.run(successor(&world, watch, Some(predecessor), &journal)).idle().await;
    assert_eq!(
        (journal.take(), world.names::<Widget>().await),
        (vec!["cleaned ours".into()], vec!["theirs".into()])
    );
}

#[tokio::test]
async fn a_copy_is_cleaned_up_only_if_it_was_ever_selected() {
    let (world, journal) = (World::new().await, Journal::default());
    world.create::<Widget>("original", team("a")).await;
    let mut operator = world.run(selecting(&world, "team=a", &journal));
    operator.idle().await;
    let mut labels = json!(world.get::<Widget>("original").await.unwrap().labels());
    for (name, team) in [("selected", "a"), ("stray", "none")] {
        labels["team"] = team.into();
        let copy = json!({"metadata": {"labels": labels, "finalizers": [FINALIZER]}, "spec": {}});
        world.create::<Widget>(name, copy).await;
    }
    operator.idle().await;
    journal.take();

    for name in ["selected", "stray"] {
        world.merge::<Widget>(name, team("none")).await;
        world.delete::<Widget>(name).await;
    }
    operator.idle().await;
    assert_eq!(journal.take(), ["cleaned selected"]);
    assert_eq!(world.names::<Widget>().await, ["original", "stray"]);
}
