//! The command line of an operator. What it does to a cluster is in `operator.rs`.

#[path = "../support/logging.rs"]
mod logging;
mod operator;

use std::io::{ErrorKind::BrokenPipe, Write};

use anyhow::{Context, Result};
use clap::{Args, Parser};
use kube::{Client, CustomResourceExt};
use kubeloop::Manager;
use serde::Serialize;

/// An operator that gives each Website a Deployment.
#[derive(Parser)]
#[command(name = "website")]
enum Command {
    /// Print the CustomResourceDefinition. Needs no cluster
    Crd,
    /// Run the operator until SIGTERM or Ctrl-C. Connects as kubectl does, by KUBECONFIG or from inside a cluster
    Run(Options),
}

#[derive(Args)]
struct Options {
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
        Command::Run(options) => {
            logging::init("info");
            let client = Client::try_default().await.context("cannot find a cluster: set KUBECONFIG")?;
            Ok(manager(options).run(client).await?)
        }
    }
}

fn manager(options: Options) -> Manager {
    let Options { namespaces } = options;
    let mut manager = if namespaces.is_empty() { Manager::new() } else { Manager::namespaced(namespaces) };
    operator::declare(&mut manager);
    manager
}

fn print(manifest: &impl Serialize) -> Result<()> {
    match std::io::stdout().write_all(serde_saphyr::to_string(manifest)?.as_bytes()) {
        Err(error) if error.kind() == BrokenPipe => Ok(()),
        written => written.context("cannot write to stdout"),
    }
}
