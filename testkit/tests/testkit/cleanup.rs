//! Runs this test binary again, as a process that holds a control plane and then ends in some way.

use std::{
    env, fs,
    io::{self, Write},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::Path,
    process::{Child, Command, Stdio},
};

use kubeloop_testkit::{ControlPlane, eventually};
use tempfile::{TempDir, tempdir};

/// Set for the child, to the file that it creates once it is ready.
const READY_FILE: &str = "KUBELOOP_TEST_READY_FILE";

/// In the child, holds the shared control plane until told how to end, and answers true.
async fn play_holder() -> bool {
    let Some(ready) = env::var_os(READY_FILE) else { return false };
    ControlPlane::shared().await.unwrap();
    fs::write(ready, "").unwrap();
    assert_ne!(io::read_to_string(io::stdin()).unwrap(), "panic");
    true
}

struct Holder {
    child: Child,
    /// Holds the child's temporary folder, `tmp`.
    root: TempDir,
}

impl Holder {
    /// The child runs the calling test, after which the harness names the thread.
    fn command(root: &Path) -> Command {
        fs::create_dir_all(root.join("tmp")).unwrap();
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", std::thread::current().name().unwrap()]).process_group(0);
        command.env("TMPDIR", root.join("tmp")).env(READY_FILE, root.join("ready"));
        command
    }

    fn spawn() -> Self {
        let root = tempdir().unwrap();
        let child = Self::command(root.path()).stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        Self { child, root }
    }

    async fn until_ready(&self) {
        eventually("the child to be ready", || async { self.root.path().join("ready").exists() }).await;
    }

    /// The process groups of the child's own children: its servers and its folder's janitor.
    fn groups(&self) -> Vec<u32> {
        processes()
            .into_iter()
            .filter(|[parent, _]| *parent == self.child.id())
            .map(|[_, group]| group)
            .collect()
    }

    async fn assert_clean_after(mut self, end: impl FnOnce(&mut Child)) {
        let groups = self.groups();
        let files = || fs::read_dir(self.root.path().join("tmp")).unwrap().count();
        assert_eq!((groups.len(), files()), (3, 1));
        end(&mut self.child);
        self.child.wait().unwrap();
        let running = || processes().iter().any(|[_, group]| groups.contains(group));
        eventually("the processes and files to go", || async { files() == 0 && !running() }).await;
    }
}

/// The parent and the group of each live process.
fn processes() -> Vec<[u32; 2]> {
    let output =
        Command::new("ps").args(["-A", "-o", "ppid=", "-o", "pgid=", "-o", "stat="]).output().unwrap();
    let parse = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [parent, group, state] if !state.starts_with('Z') => {
            Some([parent.parse().ok()?, group.parse().ok()?])
        }
        _ => None,
    };
    String::from_utf8_lossy(&output.stdout).lines().filter_map(parse).collect()
}

#[tokio::test]
async fn nothing_is_left_after_an_exit_a_panic_ctrl_c_or_sigkill() {
    let endings: [fn(&mut Child); 4] = [
        |child| drop(child.stdin.take()),
        |child| child.stdin.take().unwrap().write_all(b"panic").unwrap(),
        |child| {
            // A terminal signals the whole foreground group.
            let script = format!("kill -s INT -- -{}", child.id());
            assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
        },
        |child| child.kill().unwrap(),
    ];
    if play_holder().await {
        return;
    }
    // The first start on a machine may be a long install.
    ControlPlane::shared().await.unwrap();
    for end in endings {
        let holder = Holder::spawn();
        holder.until_ready().await;
        holder.assert_clean_after(end).await;
    }
}

#[tokio::test]
async fn a_start_that_fails_names_the_cause_and_leaves_nothing() {
    if play_holder().await {
        return;
    }
    let root = tempdir().unwrap();
    let failure = |variable: &str, value: &Path| {
        let mut command = Holder::command(root.path());
        command.env_remove("TEST_ASSET_ETCD").env_remove("TEST_ASSET_KUBE_APISERVER").env(variable, value);
        let output = command.output().unwrap();
        assert!(!output.status.success());
        assert_eq!(fs::read_dir(root.path().join("tmp")).unwrap().count(), 0);
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
    };

    let output = failure("TEST_ASSET_ETCD", Path::new("/no/such/etcd"));
    assert!(output.contains("TEST_ASSET_ETCD is set to /no/such/etcd"), "{output}");

    for name in ["etcd", "kube-apiserver"] {
        write_port_loser(&root.path().join(name));
    }
    let output = failure("KUBEBUILDER_ASSETS", root.path());
    assert!(
        output.contains("etcd ended (exit status: 3)") && output.contains("address already in use"),
        "{output}"
    );
    let attempts = fs::read_to_string(root.path().join("attempts")).unwrap();
    assert_eq!(attempts.lines().count(), 5, "a lost port should be retried");
}

/// Writes a server that always loses the race for its port, and counts its attempts.
fn write_port_loser(path: &Path) {
    let script = r#"#!/bin/sh
[ "$1" = --help ] && exit
echo >>"$(dirname "$0")/attempts"
echo "bind: address already in use"
exit 3
"#;
    fs::write(path, script).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}
