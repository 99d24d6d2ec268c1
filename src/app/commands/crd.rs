//! `crd`.

use std::process::ExitCode;

use clap::Args;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

use crate::{
    app::{
        cluster::{self, Cluster},
        crds,
        options::{Endpoint, Operation},
        output,
        program::Invocation,
        subcommand::{FINDINGS, Outcome, Subcommand, TROUBLE},
    },
    error::BoxError,
    webhook::Webhooks,
};

/// Print the CRDs, which needs no cluster, or prepare a cluster for them
#[derive(Args)]
struct Options {
    /// Compare them with the cluster's, and name the stored objects that they would reject or cut. Changes nothing
    #[arg(long, hide_env = true, conflicts_with = "migrate")]
    check: bool,
    /// Rewrite all objects at the storage version, so that the other versions can be dropped
    // A stray `DATABASE_MIGRATE` must not turn printing into writing.
    #[arg(long, hide_env = true)]
    migrate: bool,
    #[command(flatten)]
    endpoint: Endpoint,
    #[command(flatten)]
    cluster: Cluster,
}

pub(super) fn subcommand() -> Subcommand {
    Subcommand::new("crd", run).failure_code(|matches| if matches.get_flag("check") { TROUBLE } else { 1 })
}

async fn run(options: Options, invocation: Invocation) -> Outcome {
    let needs_cluster = options.check || options.migrate;
    let client = if needs_cluster { options.cluster.connect().await? } else { cluster::offline() };
    let setup = invocation.declare(client.clone(), &Operation::default())?;
    let webhooks = invocation.webhooks(&setup, &options.endpoint)?;
    let crds = invocation.program.crds(webhooks.as_ref().filter(|webhooks| webhooks.has_endpoint()))?;
    if let Some(webhooks) = webhooks.as_ref().filter(|webhooks| !webhooks.has_endpoint()) {
        name_what_is_left_out(&webhooks.outline().converted, &crds, options.migrate)?;
    }
    if !needs_cluster {
        output::print(&output::yaml(&crds)?)?;
        return Ok(ExitCode::SUCCESS);
    }

    let mut code = ExitCode::SUCCESS;
    for crd in &crds {
        let converter = webhooks.as_ref().and_then(|webhooks| Webhooks::converter(webhooks, crd));
        if options.migrate {
            output::print(&crds::migrate(&client, crd, converter).await?)?;
        } else {
            let report = crds::check(&client, crd, converter).await?;
            output::print(&report.to_string())?;
            if !report.is_safe() {
                code = FINDINGS.into();
            }
        }
    }
    Ok(code)
}

/// A conversion cannot be written without the place where it is served. A migration needs only the storage version.
fn name_what_is_left_out(
    converted: &[String],
    crds: &[CustomResourceDefinition],
    migrates: bool,
) -> Result<(), BoxError> {
    const FIX: &str = "give --webhook-service or --webhook-url";
    for name in converted {
        if crds.iter().all(|crd| crd.metadata.name.as_ref() != Some(name)) {
            return Err(format!("{name} has a conversion webhook: {FIX}").into());
        }
        if !migrates {
            output::note(&format!("{name} lacks its conversion, and the versions that need it: {FIX}"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_kind_that_only_its_conversion_declares_is_not_passed_over() {
        let error = super::name_what_is_left_out(&["pools.example.com".into()], &[], true).unwrap_err();
        assert!(error.to_string().starts_with("pools.example.com has a conversion webhook: give --webhook"));
    }
}
