use std::{
    future::{pending, ready},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kubeloop::{Action, Context, ErrorKind, Failure, Query, Retry, Watch};
use kubeloop_testkit::{Operator, eventually};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::{fixtures::*, support::*};

const HOUR: Duration = Duration::from_hours(1);

fn report(operator: &Operator) -> Value {
    operator.monitor().report()["controllers"][0].clone()
}

#[tokio::test]
async fn a_panic_a_hang_and_an_error_each_affect_one_object_which_is_retried() {
    let world = World::new().await;
    many_config_maps(&world, 10).await;
    let (ran, failures, mut manager) = (Journal::default(), Journal::default(), world.manager());
    let hook = failures.clone();
    manager
        .controller("fragile", Watch::<ConfigMap>::all())
        .timeout(Duration::from_millis(300))
        .on_error(move |object, failure: Failure, _| {
            hook.note(format!("{} {failure}", value(&object)));
            async { panic!("a hook may panic too") }
        })
        .reconcile(with(&ran, async |object: Arc<ConfigMap>, _, ran: Journal| {
            ran.note(value(&object));
            match (value(&object), ran.count(value(&object))) {
                ("0", 1) => panic!("boom"),
                ("1", 1) => pending().await,
                ("2", 1 | 2) => Err(anyhow::anyhow!("inner").context("outer")),
                _ => done(),
            }
        }));
    world.run(manager).idle().await;
    assert_eq!(ran.take().concat(), "00112223456789");
    assert_eq!(
        failures.take(),
        ["0 panicked: boom", "1 cancelled at the run timeout of 300ms", "2 outer: inner", "2 outer: inner"]
    );
}

#[tokio::test]
async fn a_terminal_error_waits_for_a_change() {
    let world = World::new().await;
    world.widget("a").await;
    let (ran, mut manager) = (Journal::default(), world.manager());
    manager.controller("terminal", Watch::<Widget>::all()).reconcile(with(
        &ran,
        async |_: Arc<Widget>, _, ran: Journal| {
            ran.note("run");
            Err::<Action, _>(anyhow::Error::from(Retry::never("bad spec")))
        },
    ));
    let mut operator = world.run(manager);
    operator.idle().await;
    assert_eq!((ran.count("run"), &report(&operator)["objects"][0]["nextRunInSeconds"]), (1, &json!(null)));
    set_size(&world, "a", 1).await;
    operator.idle().await;
    assert_eq!(ran.count("run"), 2);
}

#[tokio::test]
async fn an_object_that_is_recreated_runs_with_a_fresh_backoff() {
    let world = World::new().await;
    world.widget("a").await;
    let mut manager = world.manager();
    let primary = Watch::<Widget>::all().when(kubeloop::predicate::generation());
    manager
        .controller("failing", primary)
        .backoff(HOUR, 100 * HOUR)
        .reconcile(|_, _| ready(Err::<Action, _>("no")));
    let operator = world.run(manager);
    let failed = async |times| {
        eventually("failures", || ready(report(&operator)["objects"][0]["failures"] == times)).await;
    };
    failed(1).await;
    set_size(&world, "a", 1).await;
    failed(2).await;

    let gap = world.proxy.gap();
    world.delete::<Widget>("a").await;
    world.widget("a").await;
    gap.expire().await;
    failed(1).await;
    assert!(report(&operator)["objects"][0]["nextRunInSeconds"].as_f64().unwrap() <= HOUR.as_secs_f64());
}

#[tokio::test]
async fn all_that_is_kept_for_an_object_goes_with_it_and_the_hook_runs_once() {
    let (warnings, _logging) = Journal::of_warnings();
    let world = World::new().await;
    let (journal, gate, mut manager) = (Journal::default(), Arc::new(Semaphore::new(0)), world.manager());
    let (hook, cache) = (journal.clone(), manager.caches().share(Watch::<Widget>::all()));
    manager
        .controller("tidy", Watch::<Widget>::all())
        .owns(Watch::<ConfigMap>::all())
        .on_gone(move |last| {
            hook.note(format!("gone {}", last.decode().unwrap().name_any()));
            ready(())
        })
        .reconcile(with(
            &(journal.clone(), gate.clone()),
            async |widget: Arc<Widget>, cx: Context, (journal, gate): (Journal, Arc<Semaphore>)| {
                cx.apply_owned(config_map(cx.key().name(), "")).await?;
                cx.list::<ConfigMap>(Query::all().labels("a=b")).await?;
                journal.note(format!("ran {}", widget.name_any()));
                if widget.name_any() == "running" {
                    drop(gate.acquire().await);
                    journal.note("resumed");
                }
                cx.apply_status(&*widget, json!({"runs": 1})).await?;
                anyhow::Ok(Action::requeue(HOUR))
            },
        ));
    world.widget("waiting").await;
    let mut operator = world.run(manager);
    operator.idle().await;
    world.delete::<Widget>("waiting").await;
    operator.idle().await;

    world.widget("running").await;
    eventually("its run", || ready(journal.count("ran running") == 1)).await;
    world.delete::<Widget>("running").await;
    eventually("its delete", || ready(cache.health().objects == 0)).await;
    gate.add_permits(1);
    operator.idle().await;
    assert_eq!(journal.entries(), ["ran waiting", "gone waiting", "ran running", "resumed", "gone running"]);
    assert_eq!(report(&operator)["entries"], 0);
    assert_eq!(warnings.entries(), [""; 0]);
}

#[tokio::test]
async fn a_fresh_change_goes_before_start_up_work_within_the_concurrency_limit() {
    let world = World::new().await;
    many_config_maps(&world, 30).await;
    let (ran, gate, mut manager) = (Journal::default(), Arc::new(Semaphore::new(0)), world.manager());
    manager.controller("fair", Watch::<ConfigMap>::all()).concurrency(2).reconcile(with(
        &(ran.clone(), gate.clone()),
        async |object: Arc<ConfigMap>, _, (ran, gate): (Journal, Arc<Semaphore>)| {
            ran.note(object.name_any());
            drop(gate.acquire().await);
            done()
        },
    ));
    let mut operator = world.run(manager);
    eventually("two runs", || ready(ran.entries().len() == 2)).await;
    set_value(&world, "m0029", "fresh").await;
    eventually("the change to be queued", || {
        ready(
            report(&operator)["objects"].as_array().unwrap().len() == 30
                && operator.monitor().report()["controllers"][0]["queued"][0] == 1,
        )
    })
    .await;
    assert_eq!(ran.entries().len(), 2);
    gate.add_permits(2);
    operator.idle().await;
    assert_eq!((&*ran.entries()[2], ran.entries().len()), ("m0029", 30));
}

#[tokio::test]
async fn five_thousand_requeues_at_once_all_run_beside_one_for_the_end_of_time() {
    let world = World::new().await;
    many_config_maps(&world, 5000).await;
    let counts = Arc::new(parking_lot::Mutex::new(vec![0; 5000]));
    let mut manager = world.manager();
    manager.controller("busy", Watch::<ConfigMap>::all()).reconcile(with(
        &counts,
        async |object: Arc<ConfigMap>, _, counts: Arc<parking_lot::Mutex<Vec<u32>>>| {
            let n: usize = value(&object).parse()?;
            counts.lock()[n] += 1;
            anyhow::Ok(Action::requeue(if n == 0 { Duration::MAX } else { Duration::ZERO }))
        },
    ));
    let _operator = world.run(manager);
    eventually("three runs of each", || ready(counts.lock()[1..].iter().all(|count| *count >= 3))).await;
    assert_eq!(counts.lock()[0], 1);
}

#[tokio::test]
async fn debounced_updates_are_merged_and_still_run_while_they_keep_coming() {
    let world = World::new().await;
    world.widget("a").await;
    let (ran, mut manager) = (Journal::default(), world.manager());
    manager
        .controller("calm", Watch::<Widget>::all())
        .debounce(HOUR, Duration::from_secs(1))
        .reconcile(noting(&ran));
    let _operator = world.run(manager);
    let (mut updates, started) = (0, std::time::Instant::now());
    while ran.count("a") < 3 {
        assert!(started.elapsed() < MINUTE, "the updates starve the runs");
        updates += 1;
        set_size(&world, "a", updates).await;
    }
    assert!(started.elapsed() >= Duration::from_secs(2), "two runs waited a second each");
}

#[tokio::test]
async fn a_resync_runs_every_object_again() {
    let world = World::new().await;
    many_config_maps(&world, 3).await;
    let (ran, mut manager) = (Journal::default(), world.manager());
    manager
        .controller("periodic", Watch::<ConfigMap>::all())
        .resync(Duration::from_millis(50))
        .reconcile(noting(&ran));
    let _operator = world.run(manager);
    eventually("three runs of each", || {
        ready(["m0000", "m0001", "m0002"].iter().all(|name| ran.count(name) >= 3))
    })
    .await;
}

#[tokio::test]
async fn two_controllers_of_one_name_are_refused() {
    let world = World::new().await;
    let mut manager = world.manager();
    for _ in 0..2 {
        manager.controller("twin", Watch::<Widget>::all()).reconcile(|_, _| ready(done()));
    }
    let error = manager.run_until(world.client.clone(), pending()).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Usage && error.to_string().contains("\"twin\""), "{error}");
}
