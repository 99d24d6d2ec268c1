//! The command line of an operator. What it does to a cluster is in `operator.rs`.

#[path = "../support/logging.rs"]
mod logging;
mod operator;

use std::io::{ErrorKind::BrokenPipe, Write};

use anyhow::{Context, Result};
use clap::{ArgAction, Args, Parser};
use kube::{Client, CustomResourceExt};
use kubeloop::{LeaderElection, Manager};
use serde::Serialize;

/// An operator that gives each Website a Deployment.
#[derive(Parser)]
#[expect(clippy::doc_markdown, reason = "this is the text of --help")]
#[command(name = "website")]
enum Command {
    /// Print the CustomResourceDefinition. Needs no cluster
    Crd,
    /// Print the ClusterRole that is enough for `run` with any options. Needs no cluster
    Rbac,
    /// Run the operator until SIGTERM or Ctrl-C. Connects as kubectl does, by KUBECONFIG or from inside a cluster
    Run(Options),
}

#[derive(Args, Default)]
#[command(args_override_self = true)]
struct Options {
    /// Reconcile only while holding the Lease "website" in the client's default namespace
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, require_equals = true)]
    #[arg(default_value_t = false, default_missing_value = "true")]
    leader_elect: bool,
    /// Serve /healthz, /readyz, /metrics and a status page here, with no authentication [default: off]
    #[arg(long, value_name = "HOST:PORT")]
    admin_addr: Option<String>,
    /// Watch only these namespaces, with no cluster-wide request [default: all]
    #[arg(short, long, alias = "namespace", value_name = "A,B", value_delimiter = ',', value_parser = namespace)]
    namespaces: Vec<String>,
}

fn namespace(text: &str) -> Result<String, &'static str> {
    let (name, allowed) = (text.trim(), |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    let valid = !name.is_empty() && name.chars().all(allowed);
    valid.then(|| name.into()).ok_or("expected a namespace, in lower-case letters, digits and '-'")
}

#[tokio::main]
async fn main() -> Result<()> {
    match Command::parse() {
        Command::Crd => print(&operator::Website::crd()),
        Command::Rbac => {
            print(&manager(Options { leader_elect: true, ..Options::default() })?.cluster_role("website"))
        }
        Command::Run(options) => {
            logging::init("info");
            let manager = manager(options)?;
            let client = Client::try_default().await.context("cannot find a cluster: set KUBECONFIG")?;
            Ok(manager.run(client).await?)
        }
    }
}

fn manager(options: Options) -> Result<Manager> {
    let Options { leader_elect, admin_addr, namespaces } = options;
    let mut manager = if namespaces.is_empty() { Manager::new() } else { Manager::namespaced(namespaces) };
    operator::declare(&mut manager)?;
    if leader_elect {
        manager.leader_election(LeaderElection::new("website"));
    }
    if let Some(address) = admin_addr {
        manager.admin(&address)?;
    }
    Ok(manager)
}

fn print(manifest: &impl Serialize) -> Result<()> {
    match std::io::stdout().write_all(serde_saphyr::to_string(manifest)?.as_bytes()) {
        Err(error) if error.kind() == BrokenPipe => Ok(()),
        written => written.context("cannot write to stdout"),
    }
}
