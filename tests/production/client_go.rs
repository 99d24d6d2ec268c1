//! A real client-go candidate on the same Lease.

use std::{path::Path, process::Stdio};

use kubeloop_testkit::eventually;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::{
    replica::{
        LEASE, LEASE_DURATION, RENEW_DEADLINE, RETRY_PERIOD, brisk, lease, noted, outlast_a_term, replica,
    },
    support::{Journal, World},
};

/// Notes "go leading" if it wins, and releases the Lease when its input is closed.
async fn go_candidate(world: &World, journal: &Journal) -> Child {
    static PROGRAM: tokio::sync::OnceCell<std::path::PathBuf> = tokio::sync::OnceCell::const_new();
    let build = || async {
        let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("client-go-candidate");
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/production/candidate");
        let built = Command::new("go")
            .args(["build", "-buildvcs=false", "-o"])
            .arg(&program)
            .current_dir(source)
            .status()
            .await;
        assert!(built.expect("this test needs Go").success());
        program
    };
    let mut child = Command::new(PROGRAM.get_or_init(build).await)
        .arg("-kubeconfig")
        .arg(world.proxy.kubeconfig())
        .args(["-namespace", &world.namespace, "-lease", LEASE, "-identity", "go"])
        .arg(format!("-lease-duration={LEASE_DURATION:?}"))
        .arg(format!("-renew-deadline={RENEW_DEADLINE:?}"))
        .arg(format!("-retry-period={RETRY_PERIOD:?}"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let (mut lines, journal) = (BufReader::new(child.stdout.take().unwrap()).lines(), journal.clone());
    tokio::spawn(async move {
        while let Ok(Some(line)) = lines.next_line().await {
            journal.note(format!("go {line}"));
        }
    });
    child
}

/// From Go to Rust and back, with each standby kept waiting for longer than a term.
async fn hand_back_and_forth(clean: bool) {
    let (world, journal) = (World::new().await, Journal::default());
    world.widget("w").await;
    let mut go = go_candidate(&world, &journal).await;
    noted(&journal, "go leading").await;
    let rust = world.run(replica(&world, "rust", brisk(&world, "rust"), &journal));
    outlast_a_term(&world).await;
    assert_eq!(journal.take(), ["go leading"]);

    if clean {
        assert!(go.wait().await.unwrap().success());
    } else {
        go.kill().await.unwrap();
    }
    noted(&journal, "rust runs").await;
    world.proxy.clear_requests();
    let _go = go_candidate(&world, &journal).await;
    let is_from_go = |request: &kubeloop_testkit::Request| {
        request.header("user-agent").is_some_and(|agent| agent.starts_with("client-go-candidate"))
    };
    eventually("Go to campaign", || async { world.proxy.requests().iter().any(is_from_go) }).await;
    outlast_a_term(&world).await;
    assert_eq!(journal.take(), ["rust runs"]);

    if clean {
        rust.stop().await.unwrap();
    } else {
        drop(rust);
    }
    noted(&journal, "go leading").await;
    assert_eq!(journal.entries(), ["rust is cancelled", "go leading"]);
    assert_eq!(lease(&world).await.lease_transitions, Some(2));
}

#[tokio::test]
#[ignore = "needs Go"]
async fn go_and_rust_take_over_from_each_other_after_a_release() {
    hand_back_and_forth(true).await;
}

#[tokio::test]
#[ignore = "needs Go"]
async fn go_and_rust_take_over_from_each_other_after_a_kill() {
    hand_back_and_forth(false).await;
}
