//! The conditions of an applied status: other writers' stay, and those that it drops go.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::Pod;
use kube::{
    CustomResource, CustomResourceExt, ResourceExt,
    api::{ObjectMeta, PartialObjectMeta, Patch, PatchParams},
};
use kubeloop::{Action, Context, Predecessor, Watch, WriteOptions, predicate};
use kubeloop_testkit::{Fault, Operator, Request, eventually};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    conditions::{TIME, conditions, prepend},
    support::{
        Journal, Widget, WidgetStatus, World,
        objects::pod_spec,
        runs::{HOUR, Run, Runs, with},
    },
};

/// Applies a status with these conditions, each true.
async fn apply_conditions(run: &Run, types: &[&str], reason: &str) {
    let condition = |type_| json!({"type": type_, "status": "True", "reason": reason, "message": "", "lastTransitionTime": TIME});
    let conditions: Vec<_> = types.iter().map(condition).collect();
    run.apply_status(&*run.object, json!({"size": types.len(), "conditions": conditions})).await.unwrap();
}

#[tokio::test]
async fn an_applied_status_replaces_only_its_own_conditions_in_a_list_with_no_key() {
    let world = World::new().await;
    let (_operator, run) = world.first_run().await;
    apply_conditions(&run, &["Built", "Slow", "Old"], "First").await;
    apply_conditions(&run, &["Built", "Slow"], "First").await;
    assert_eq!(conditions(&world).await, ["Built=True:First", "Slow=True:First"]);
    // Two applies, two notes, and the removal of the first note.
    assert_eq!((world.take_writes().len(), notes(&world).await), (5, 1));

    // The cache does not show the other writer, so the apply has to find out from its conflict.
    let late = world.hold_watch("widgets");
    prepend(&world, "Audited").await;
    apply_conditions(&run, &["Built", "Tested"], "Second").await;
    let expected = ["Audited=True:Theirs", "Built=True:Second", "Tested=True:Second"];
    assert_eq!(conditions(&world).await, expected);
    drop(late);

    run.get::<Widget>("w").await.unwrap();
    world.take_writes();
    apply_conditions(&run, &["Built", "Tested"], "Second").await;
    assert_eq!(world.take_writes().len(), 0);

    apply_conditions(&run, &[], "").await;
    assert_eq!(conditions(&world).await, ["Audited=True:Theirs"]);
    assert_eq!(world.get::<Widget>("w").await.unwrap().status.unwrap().size, 0);
}

#[tokio::test]
async fn a_type_that_a_later_process_drops_leaves_a_shared_list_and_so_does_its_note() {
    let world = World::new().await;
    world.widget("w").await;
    prepend(&world, "Audited").await;
    let operator = |world: &World, name| {
        let mut manager = world.manager();
        let widgets = manager.controller(name, Watch::<Widget>::all());
        let predecessor = (name != "widgets").then_some(Predecessor::Controller("widgets"));
        let runs = Runs::of(widgets.succeeds(predecessor));
        (manager, runs)
    };
    let lives: [(_, &[&str], _); 4] = [
        ("widgets", &["Built", "Slow", "Old"], 3),
        ("widgets", &["Built", "Slow", "Old"], 0),
        ("widgets", &["Built", "Slow"], 4),
        ("renamed", &["Built"], 5),
    ];
    for (name, types, most_writes) in lives {
        let (manager, mut runs) = operator(&world, name);
        let _operator = world.run(manager);
        apply_conditions(&runs.next().await, types, "First").await;
        let ours = types.iter().map(|type_| format!("{type_}=True:First"));
        let expected: Vec<_> = ["Audited=True:Theirs".into()].into_iter().chain(ours).collect();
        assert_eq!((conditions(&world).await, notes(&world).await), (expected, 1));
        let writes = world.take_writes();
        assert!(writes.len() <= most_writes, "{name} with {types:?}");
        assert!(name == "renamed" || writes.iter().all(|write| write.path().ends_with("/status")));
    }

    let (manager, mut runs) = operator(&world, "renamed");
    let _operator = world.run(manager);
    let run = runs.next().await;
    run.apply_status(&*run.object, json!({"size": 1})).await.unwrap();
    assert_eq!((conditions(&world).await, notes(&world).await), (vec!["Audited=True:Theirs".into()], 0));
    assert_eq!(world.get::<Widget>("w").await.unwrap().status.unwrap().size, 1);
}

#[tokio::test]
async fn a_type_is_dropped_though_the_first_other_writer_came_while_no_operator_ran() {
    let world = World::new().await;
    let (operator, run) = world.first_run().await;
    apply_conditions(&run, &["Built", "Old"], "First").await;
    drop((operator, run));
    prepend(&world, "Audited").await;

    let (_operator, mut runs) = world.by_hand(|widgets| widgets);
    apply_conditions(&runs.next().await, &["Built"], "First").await;
    assert_eq!(conditions(&world).await, ["Audited=True:Theirs", "Built=True:First"]);
}

#[tokio::test]
async fn all_types_are_dropped_though_no_cache_holds_the_object_whole() {
    let world = World::new().await;
    let (operator, run) = world.first_run().await;
    prepend(&world, "Audited").await;
    apply_conditions(&run, &["Old"], "First").await;
    drop((operator, run));

    let mut manager = world.manager();
    let report = async |widget: Arc<PartialObjectMeta<Widget>>, cx: Context| {
        cx.apply_status(&*widget, json!({"size": 1})).await.map(|_| Action::await_change())
    };
    manager.controller("widgets", Watch::<PartialObjectMeta<Widget>>::all()).reconcile(report);
    world.run(manager).idle().await;
    assert_eq!((conditions(&world).await, notes(&world).await), (vec!["Audited=True:Theirs".into()], 0));
}

#[tokio::test]
async fn all_types_are_dropped_though_the_cache_lacks_their_note() {
    let world = World::new().await;
    let (_successor, run) = world.first_run().await;
    let _late = world.hold_watch("widgets");
    prepend(&world, "Audited").await;
    let mut manager = world.manager();
    let mut runs = Runs::of(manager.controller("widgets", Watch::<Widget>::all()));
    let _predecessor = Operator::start(manager, world.client.clone());
    let last = runs.next().await;
    apply_conditions(&last, &["Old"], "First").await;

    run.apply_status(&*run.object, json!({"size": 2})).await.unwrap();
    assert_eq!(conditions(&world).await, ["Audited=True:Theirs"]);
}

#[tokio::test]
async fn a_status_with_no_conditions_takes_no_right_to_get_the_object() {
    let world = World::new().await;
    let pod = world.create::<Pod>("p", json!({"spec": pod_spec("app")})).await;
    let (_operator, run) = world.first_run().await;
    let is_look = |request: &Request| request.path().ends_with("/pods/p");
    let _forbidden = world.proxy.inject(is_look, Fault::status(403, "Forbidden", "no"));
    let by_name = Pod { metadata: ObjectMeta { uid: None, ..pod.metadata }, ..Pod::default() };
    let stored = run.apply_status(&by_name, json!({"message": "seen"})).await.unwrap();
    assert_eq!(stored.status.unwrap().message.unwrap(), "seen");
}

fn is_note(request: &Request) -> bool {
    request.query("fieldManager").is_some_and(|manager| manager.starts_with("kubeloop-conditions-"))
}

#[tokio::test]
async fn a_note_costs_one_write_for_a_type_that_comes_or_goes_and_none_otherwise() {
    let world = World::new().await;
    let (_operator, run) = world.first_run().await;
    let steps: [(&[&str], _, _); 6] = [
        (&["Built"], "First", 1),
        (&["Built"], "Second", 0),
        (&["Built", "Slow"], "Second", 1),
        (&["Built"], "Second", 1),
        (&[], "", 1),
        (&[], "", 0),
    ];
    for (types, reason, cost) in steps {
        apply_conditions(&run, types, reason).await;
        let sent = world.take_writes().into_iter().filter(is_note).count();
        assert_eq!((sent, notes(&world).await), (cost, types.len()), "{types:?}");
    }
}

#[tokio::test]
async fn a_note_that_fails_is_sent_again_and_one_that_is_refused_does_not_fail_the_apply() {
    let world = World::new().await;
    let (_operator, run) = world.first_run().await;
    let built = json!({"type": "Built", "status": "True", "reason": "First", "message": "", "lastTransitionTime": TIME});
    let apply = async || run.apply_status(&*run.object, json!({"conditions": [built]})).await;
    let broken = world.proxy.inject(is_note, Fault::status(500, "InternalError", "no"));
    apply().await.unwrap_err();
    drop(broken);
    run.get::<Widget>("w").await.unwrap();
    let stored = apply().await.unwrap();
    assert_eq!(notes(&world).await, 1);
    assert_eq!(stored.resource_version(), world.get::<Widget>("w").await.unwrap().resource_version());

    let (warnings, _logging) = Journal::of_warnings();
    let policy = world.proxy.inject(is_note, Fault::status(422, "Invalid", "a policy denied it"));
    for reason in ["First", "Second"] {
        apply_conditions(&run, &["Built", "Slow"], reason).await;
    }
    assert_eq!(conditions(&world).await, ["Built=True:Second", "Slow=True:Second"]);
    let said = warnings.entries().iter().filter(|line| line.contains("its note was refused")).count();
    // Once before the first apply, and once after it.
    assert_eq!((policy.hits(), said), (2, 1));
}

#[tokio::test]
async fn a_type_whose_note_cannot_be_removed_is_left_to_its_next_writer() {
    let world = World::new().await;
    let (_operator, run) = world.first_run().await;
    apply_conditions(&run, &["Built", "Old"], "First").await;
    let _policy = world.proxy.inject(is_note, Fault::status(403, "Forbidden", "no"));
    apply_conditions(&run, &["Built"], "First").await;
    prepend(&world, "Old").await;
    apply_conditions(&run, &["Built"], "Second").await;
    assert_eq!(conditions(&world).await, ["Old=True:Theirs", "Built=True:Second"]);
}

#[tokio::test]
async fn a_dry_run_gives_the_servers_answer_and_stores_no_note() {
    let world = World::new().await;
    let (_operator, run) = world.first_run().await;
    let built = json!({"type": "Built", "status": "True", "reason": "First", "message": "", "lastTransitionTime": TIME});
    let trial = run.with(WriteOptions::new().dry_run());
    let answer = trial.apply_status(&*run.object, json!({"conditions": [built]})).await.unwrap();
    assert_eq!(answer.status.unwrap().conditions[0].type_, "Built");
    assert_eq!((conditions(&world).await.len(), notes(&world).await), (0, 0));
}

#[tokio::test]
async fn a_status_with_no_conditions_is_not_woken_by_those_of_others() {
    let world = World::new().await;
    let (_neighbour, run) = world.first_run().await;
    apply_conditions(&run, &["Built"], "First").await;
    let (ran, mut manager) = (Journal::default(), world.manager());
    let report = with(&ran, async |widget: Arc<Widget>, cx: Context, ran: Journal| {
        ran.note("run");
        for _ in 0..2 {
            cx.apply_status(&*widget, json!({"ratio": 0.5})).await?;
        }
        anyhow::Ok(Action::await_change())
    });
    manager.controller("ratios", Watch::<Widget>::all().when(predicate::generation())).reconcile(report);
    let mut operator = world.run(manager);
    operator.idle().await;
    apply_conditions(&run, &["Built"], "Second").await;
    operator.idle().await;
    assert_eq!(ran.count("run"), 1);
}

#[tokio::test]
async fn an_atomic_status_is_applied_whole_and_gets_no_note() {
    let world = World::new().await;
    let mut crd = json!(Whole::crd());
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]["x-kubernetes-map-type"] =
        "atomic".into();
    world.plane.install_crd(&serde_json::from_value(crd).unwrap()).await.unwrap();
    let whole = world.create::<Whole>("whole", json!({"spec": {}})).await;
    let (_operator, run) = world.first_run().await;
    for reason in ["First", "Second"] {
        let built = json!({"type": "Built", "status": "True", "reason": reason, "message": "", "lastTransitionTime": TIME});
        let stored = run.apply_status(&whole, json!({"conditions": [built]})).await.unwrap();
        assert_eq!((&*stored.status.unwrap().conditions[0].reason, world.take_writes().len()), (reason, 1));
    }
}

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "test.example.com", version = "v1", kind = "Whole", namespaced, status = "WidgetStatus")]
struct WholeSpec {}

#[tokio::test]
async fn a_note_that_somebody_keeps_removing_comes_back_ever_less_often() {
    let world = World::new().await;
    let (_operator, run) = world.first_run().await;
    prepend(&world, "Audited").await;
    let mut restored = Vec::new();
    for _ in 0..5 {
        let mut entries = world.get::<Widget>("w").await.unwrap().metadata.managed_fields.unwrap();
        entries.retain(|it| !it.manager.as_ref().unwrap().starts_with("kubeloop-conditions-"));
        let version = world
            .merge::<Widget>("w", json!({"metadata": {"managedFields": entries}}))
            .await
            .resource_version();
        eventually("the cache", async || {
            run.get::<Widget>("w").await.unwrap().unwrap().resource_version() == version
        })
        .await;
        let started = Instant::now();
        apply_conditions(&run, &["Built"], "First").await;
        restored.push((notes(&world).await, started));
    }
    // The first is no mend, and the next three are free.
    assert!(restored[..4].iter().all(|(notes, _)| *notes == 1));
    assert!(restored[4].0 == 0 || restored[3].1.elapsed() >= Duration::from_secs(2));
}

async fn notes(world: &World) -> usize {
    let entries = world.get::<Widget>("w").await.unwrap().metadata.managed_fields.unwrap();
    entries.iter().filter(|it| it.manager.as_ref().unwrap().starts_with("kubeloop-conditions-")).count()
}

#[tokio::test]
async fn the_conditions_that_a_predecessors_update_carried_along_stay() {
    let world = World::new().await;
    world.widget("w").await;
    let theirs = json!({"type": "Audited", "status": "True", "reason": "Theirs", "message": "", "lastTransitionTime": TIME});
    let update = Patch::Merge(json!({"status": {"conditions": [theirs]}}));
    let as_predecessor = PatchParams { field_manager: Some("manager".into()), ..PatchParams::default() };
    world.api::<Widget>().patch_status("w", &as_predecessor, &update).await.unwrap();
    let (_operator, mut runs) =
        world.by_hand(|widgets| widgets.succeeds([Predecessor::FieldManager("manager")]));
    let run = runs.next().await;
    apply_conditions(&run, &[], "").await;
    assert_eq!(conditions(&world).await, ["Audited=True:Theirs"]);
    apply_conditions(&run, &["Built"], "First").await;
    assert_eq!(conditions(&world).await, ["Audited=True:Theirs", "Built=True:First"]);
}

#[tokio::test]
async fn an_applied_condition_that_is_erased_comes_back_under_a_predicate_and_ever_less_often() {
    let world = World::new().await;
    world.widget("w").await;
    prepend(&world, "Audited").await;
    let theirs =
        json!({"status": {"conditions": world.get::<Widget>("w").await.unwrap().status.unwrap().conditions}});
    let mut manager = world.manager();
    let widgets = manager.controller("widgets", Watch::<Widget>::all().when(predicate::generation()));
    let mut runs = Runs::of(widgets.backoff(HOUR, HOUR));
    let operator = world.run(manager);
    let run = runs.next().await;
    apply_conditions(&run, &["Built"], "First").await;
    drop(run);

    world.merge::<Widget>("w", json!({"spec": {"size": 7}})).await;
    for _ in 0..4 {
        let run = runs.next().await;
        apply_conditions(&run, &["Built"], "First").await;
        assert_eq!(conditions(&world).await, ["Audited=True:Theirs", "Built=True:First"]);
        drop(run);
        let erase = Patch::Merge(&theirs);
        world.api::<Widget>().patch_status("w", &PatchParams::default(), &erase).await.unwrap();
    }
    apply_conditions(&runs.next().await, &["Built"], "First").await;
    let is_named = async || {
        operator.monitor().report().to_string().contains("keeps removing or reordering status.conditions")
    };
    eventually("the fight", is_named).await;
}

#[tokio::test]
async fn a_list_that_has_a_key_is_left_to_the_server_to_merge() {
    let world = World::new().await;
    let pod = world.create::<Pod>("p", json!({"spec": pod_spec("app")})).await;
    let with_condition = |type_| json!({"conditions": [{"type": type_, "status": "True"}]});
    let theirs = Patch::Merge(json!({"status": with_condition("Theirs")}));
    world.api::<Pod>().patch_status("p", &PatchParams::default(), &theirs).await.unwrap();
    let (_operator, run) = world.first_run().await;
    run.apply_status(&pod, with_condition("First")).await.unwrap();
    let stored = run.apply_status(&pod, with_condition("Second")).await.unwrap();
    let types: Vec<_> = stored.status.unwrap().conditions.unwrap().into_iter().map(|it| it.type_).collect();
    assert_eq!((types, world.take_writes().len()), (vec!["Theirs".into(), "Second".into()], 2));
}
