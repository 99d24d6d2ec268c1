//! What the tests against the real API server share: one control plane, and a namespace each.
#![allow(dead_code, reason = "each test binary uses its own part")]

use std::{
    fmt::Debug,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
};

use k8s_openapi::{
    NamespaceResourceScope, api::core::v1::ConfigMap, apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::{
    Api, Client, CustomResource, CustomResourceExt, Resource,
    api::{DeleteParams, Patch, PatchParams, PostParams},
};
use kubeloop::{Manager, Object, Watch};
use kubeloop_testkit::{ControlPlane, Fault, Injected, Operator, Proxy};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(group = "test.example.com", version = "v1", kind = "Widget", namespaced, status = "WidgetStatus")]
pub struct WidgetSpec {
    #[serde(default)]
    pub size: i64,
    #[serde(default)]
    pub source: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct WidgetStatus {
    pub runs: i64,
    pub size: i64,
    pub conditions: Vec<Condition>,
}

/// A kind whose objects live in a namespace.
pub trait Namespaced: Object<DynamicType = ()> + Resource<Scope = NamespaceResourceScope> + Debug {}
impl<K: Object<DynamicType = ()> + Resource<Scope = NamespaceResourceScope> + Debug> Namespaced for K {}

/// One test's corner of the shared control plane. The code under test goes through `proxy`, and the
/// test's own writes go straight to the server.
pub struct World {
    pub plane: &'static ControlPlane,
    pub client: Client,
    pub proxy: Proxy,
    pub namespace: String,
    _encoding: Option<Injected>,
}

impl World {
    pub async fn new() -> Self {
        let plane = ControlPlane::shared().await.unwrap();
        Self::behind(plane.proxy().await).await
    }

    /// With `KUBELOOP_TEST_JSON` set, the server never gets to answer in protobuf.
    pub async fn behind(proxy: Proxy) -> Self {
        let plane = ControlPlane::shared().await.unwrap();
        plane.install_crd(&Widget::crd()).await.unwrap();
        let encoding =
            std::env::var_os("KUBELOOP_TEST_JSON").map(|_| proxy.inject(|_| true, Fault::JsonOnly));
        Self {
            plane,
            client: plane.client(),
            proxy,
            namespace: new_namespace(plane).await,
            _encoding: encoding,
        }
    }

    pub fn watch<K: Namespaced>(&self) -> Watch<K> {
        Watch::all().namespaces([&self.namespace])
    }

    pub fn manager(&self) -> Manager {
        Manager::namespaced([&self.namespace])
    }

    pub fn run(&self, manager: Manager) -> Operator {
        Operator::start(manager, self.proxy.client())
    }

    pub fn api<K: Namespaced>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub async fn create<K: Namespaced>(&self, name: &str, mut body: Value) -> K {
        body["metadata"]["name"] = name.into();
        (body["apiVersion"], body["kind"]) = (json!(K::api_version(&())), json!(K::kind(&())));
        self.api().create(&PostParams::default(), &serde_json::from_value(body).unwrap()).await.unwrap()
    }

    pub async fn widget(&self, name: &str) -> Widget {
        self.create(name, json!({"spec": {}})).await
    }

    pub async fn config_map(&self, name: &str, value: &str) -> ConfigMap {
        self.create(name, json!({"data": {"value": value}})).await
    }

    pub async fn get<K: Namespaced>(&self, name: &str) -> Option<K> {
        self.api().get_opt(name).await.unwrap()
    }

    pub async fn merge<K: Namespaced>(&self, name: &str, patch: Value) -> K {
        self.api().patch(name, &PatchParams::default(), &Patch::Merge(patch)).await.unwrap()
    }

    pub async fn delete<K: Namespaced>(&self, name: &str) {
        self.api::<K>().delete(name, &DeleteParams::default()).await.unwrap();
    }
}

pub async fn new_namespace(plane: &ControlPlane) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let name = format!("test-{}", NEXT.fetch_add(1, Ordering::Relaxed));
    plane.create_namespace(&name).await.unwrap();
    name
}

/// What happened, in order. Clones share the list.
#[derive(Clone, Default)]
pub struct Journal(Arc<Mutex<Vec<String>>>);

impl Journal {
    pub fn note(&self, entry: impl Into<String>) {
        self.0.lock().push(entry.into());
    }

    pub fn entries(&self) -> Vec<String> {
        self.0.lock().clone()
    }

    pub fn count(&self, entry: &str) -> usize {
        self.0.lock().iter().filter(|noted| *noted == entry).count()
    }

    /// Everything since the last call, sorted.
    pub fn take(&self) -> Vec<String> {
        let mut entries = std::mem::take(&mut *self.0.lock());
        entries.sort();
        entries
    }

    /// Collects this thread's log lines of level WARN and above, until the guard is dropped.
    pub fn of_warnings() -> (Self, tracing::subscriber::DefaultGuard) {
        let journal = Self::default();
        let writer = journal.clone();
        let format = tracing_subscriber::fmt().with_ansi(false).with_max_level(tracing::Level::WARN);
        (journal, tracing::subscriber::set_default(format.with_writer(move || writer.clone()).finish()))
    }
}

impl std::io::Write for Journal {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        self.note(String::from_utf8_lossy(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
