use std::time::Duration;

use futures::{AsyncBufReadExt, StreamExt, TryStreamExt, stream::BoxStream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, Config, ResourceExt,
    api::{ListParams, ObjectMeta, PostParams, WatchEvent, WatchParams},
};
use kubeloop_testkit::{ControlPlane, Proxy};

pub type Watch = BoxStream<'static, std::io::Result<WatchEvent<ConfigMap>>>;

/// A namespace of the shared control plane, reached directly and through a proxy.
pub struct Scene {
    pub plane: &'static ControlPlane,
    pub proxy: Proxy,
    pub direct: Api<ConfigMap>,
    pub proxied: Api<ConfigMap>,
}

impl Scene {
    pub async fn new(namespace: &str) -> Self {
        let plane = ControlPlane::shared().await.unwrap();
        plane.create_namespace(namespace).await.unwrap();
        let proxy = plane.proxy().await;
        let direct = Api::namespaced(plane.client(), namespace);
        let proxied = Api::namespaced(without_retries(proxy.config()), namespace);
        Self { plane, proxy, direct, proxied }
    }

    pub async fn version(&self) -> String {
        self.direct.list(&ListParams::default()).await.unwrap().metadata.resource_version.unwrap()
    }

    /// Watches through the proxy, from now on.
    pub async fn watch(&self) -> Watch {
        self.watch_from(&self.version().await).await.unwrap()
    }

    pub async fn watch_from(&self, version: &str) -> kube::Result<Watch> {
        // `Api::watch` would make a broken connection look like a clean end.
        let params = WatchParams::default().disable_bookmarks();
        let request = kube::core::Request::new(self.proxied.resource_url()).watch(&params, version).unwrap();
        let lines = self.proxied.clone().into_client().request_stream(request).await?.lines();
        Ok(lines.map_ok(|line| serde_json::from_str(&line).unwrap()).boxed())
    }
}

pub fn without_retries(mut config: Config) -> Client {
    config.default_retry = false;
    Client::try_from(config).unwrap()
}

pub fn map(name: &str) -> ConfigMap {
    ConfigMap {
        metadata: ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() },
        ..ConfigMap::default()
    }
}

pub async fn create(maps: &Api<ConfigMap>, name: &str) -> ConfigMap {
    maps.create(&PostParams::default(), &map(name)).await.unwrap()
}

pub async fn exists(maps: &Api<ConfigMap>, name: &str) -> bool {
    maps.get_opt(name).await.unwrap().is_some()
}

/// What a watch does next, in a few words.
pub async fn next(watch: &mut Watch) -> String {
    match tokio::time::timeout(Duration::from_mins(1), watch.next()).await.expect("the watch is silent") {
        Some(Ok(WatchEvent::Added(map))) => format!("added {}", map.name_any()),
        Some(Ok(WatchEvent::Error(status))) => format!("error {}", status.code),
        Some(Ok(other)) => format!("{other:?}"),
        Some(Err(_)) => "broken".into(),
        None => "ended".into(),
    }
}

/// That nothing happens can only be shown by waiting.
pub async fn stays_pending(future: impl Future) -> bool {
    tokio::time::timeout(Duration::from_millis(300), future).await.is_err()
}

pub fn status_of<T>(outcome: kube::Result<T>) -> Option<u16> {
    match outcome {
        Err(kube::Error::Api(status)) => Some(status.code),
        _ => None,
    }
}
