//! The command line of the Secret mirror. What it does to a cluster is in `operator.rs`.

#[path = "../support/logging.rs"]
mod logging;
mod operator;

use std::io::Write;

use anyhow::{Context, Result};
use clap::Parser;
use kube::Client;
use kubeloop::Manager;

/// Copies labelled Secrets into the namespaces that they select, and cleans up after them.
#[derive(Parser)]
#[command(name = "mirror", after_help = USAGE)]
enum Command {
    /// Print the role that `run` needs. Needs no cluster
    Rbac,
    /// Run until SIGTERM or Ctrl-C. Connects as kubectl does, by KUBECONFIG or from inside a cluster
    Run,
}

const USAGE: &str = "To copy the Secret `registry` into each namespace with the label team=web:

  kubectl annotate secret registry mirror.example.com/namespaces=team=web
  kubectl label secret registry mirror.example.com/enabled=true

Copies go when the Secret is deleted, loses its label or no longer selects their namespace. A Secret that
is not a copy is never changed. Whoever can label a Secret can put one in any namespace.";

#[tokio::main]
async fn main() -> Result<()> {
    let command = Command::parse();
    let mut manager = Manager::new();
    operator::declare(&mut manager)?;
    match command {
        Command::Rbac => {
            write!(std::io::stdout(), "{}", serde_saphyr::to_string(&manager.cluster_role("mirror"))?)?;
        }
        Command::Run => {
            logging::init("info");
            let client = Client::try_default().await.context("cannot find a cluster: set KUBECONFIG")?;
            manager.run(client).await?;
        }
    }
    Ok(())
}
