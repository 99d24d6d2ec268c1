//! What finishes, what is cancelled and what is released when a manager stops.

use std::{sync::Arc, time::Duration};

use kube::ResourceExt;
use kubeloop::{Action, Error, Watch};
use kubeloop_testkit::eventually;
use tokio_util::sync::CancellationToken;

use crate::{
    replica::{brisk, hang, holder, noted, outlast_a_term, replica, sluggish},
    support::{Journal, Widget, World},
};

/// The only test that listens for signals, as they go to the whole process.
#[cfg(unix)]
#[tokio::test]
async fn on_sigterm_one_run_finishes_none_starts_and_a_hung_one_is_cancelled() {
    let (world, journal, stopping) = (World::new().await, Journal::default(), CancellationToken::new());
    world.widget("finishing").await;
    world.widget("hung").await;
    let mut manager = world.manager();
    manager.leader_election(sluggish(&world, "a")).shutdown_timeout(Duration::from_secs(2));
    let (notes, gate) = (journal.clone(), stopping.clone());
    manager.controller("widgets", Watch::<Widget>::all()).concurrency(2).reconcile(
        move |widget: Arc<Widget>, _| {
            let (notes, gate, name) = (notes.clone(), gate.clone(), widget.name_any());
            async move {
                if name == "hung" {
                    hang(notes.clone(), &name).await?;
                }
                notes.note(format!("{name} runs"));
                gate.cancelled().await;
                notes.note(format!("{name} is done"));
                Ok::<_, Error>(Action::await_change())
            }
        },
    );
    manager.task("opens the gate", |stop| async move {
        stop.requested().await;
        stopping.cancel();
        Ok::<_, Error>(())
    });
    let monitor = manager.monitor();
    let running = tokio::spawn(manager.run(world.proxy.client()));
    eventually("two runs", || async { journal.entries().len() == 2 }).await;
    world.widget("waiting").await;
    eventually("a third to queue", || async { monitor.report()["controllers"][0]["objectCount"] == 3 }).await;
    assert_eq!(journal.take(), ["finishing runs", "hung runs"]);

    let signal = format!("kill -TERM {}", std::process::id());
    assert!(std::process::Command::new("sh").args(["-c", &signal]).status().unwrap().success());
    running.await.unwrap().unwrap();
    assert_eq!(journal.entries(), ["finishing is done", "hung is cancelled"]);
    assert_eq!(holder(&world).await, "");
}

#[tokio::test]
async fn the_lease_is_renewed_through_a_long_shutdown_and_released_last() {
    let (world, journal, gate) = (World::new().await, Journal::default(), CancellationToken::new());
    let mut manager = world.manager();
    manager.leader_election(brisk(&world, "a")).shutdown_timeout(Duration::MAX);
    let (notes, opened) = (journal.clone(), gate.clone());
    manager.task("slow", |stop| async move {
        stop.requested().await;
        notes.note("a is stopping");
        opened.cancelled().await;
        notes.note("a is done");
        Ok::<_, Error>(())
    });
    let mut a = world.run(manager);
    a.idle().await;
    world.widget("w").await;
    let _b = world.run(replica(&world, "b", brisk(&world, "b"), &journal));

    let stopped = tokio::spawn(a.stop());
    noted(&journal, "a is stopping").await;
    outlast_a_term(&world).await;
    gate.cancel();
    stopped.await.unwrap().unwrap();
    noted(&journal, "b runs").await;
    assert_eq!(journal.entries(), ["a is stopping", "a is done", "b runs"]);
}
