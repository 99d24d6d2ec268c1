//! Client settings, in memory and on disk.

use std::{net::SocketAddr, path::Path};

use kube::{Client, Config};
use serde_json::{Value, json};

/// Settings for a server on loopback that trusts no authority yet, not even the system's.
pub(crate) fn loopback_config(scheme: &str, address: SocketAddr) -> Config {
    let url = format!("{scheme}://{address}").parse().expect("a scheme and a socket address make a URL");
    let mut config = Config::new(url);
    config.root_cert = Some(Vec::new());
    config
}

/// A client for settings that this crate made.
pub(crate) fn client(config: Config) -> Client {
    Client::try_from(config).expect("the settings of a running server are valid")
}

/// A client that reports each refusal, instead of waiting and trying again.
pub(crate) fn impatient_client(mut config: Config) -> kube::Result<Client> {
    config.default_retry = false;
    Client::try_from(config)
}

/// The text of a kubeconfig with one context. JSON is YAML, so every client reads it.
pub(crate) fn render(config: &Config, authority: Option<&Path>) -> String {
    let server = config.cluster_url.to_string();
    let mut cluster = json!({ "server": server.trim_end_matches('/') });
    if let Some(authority) = authority {
        cluster["certificate-authority"] = Value::from(authority.to_string_lossy());
    }
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "testkit",
        "contexts": [{ "name": "testkit", "context": { "cluster": "testkit", "user": "testkit" } }],
        "clusters": [{ "name": "testkit", "cluster": cluster }],
        "users": [{ "name": "testkit", "user": config.auth_info }],
    });
    format!("{kubeconfig:#}\n")
}
