//! What the tests against the real API server share: one control plane, and a namespace each.
#![allow(dead_code, reason = "each test binary uses its own part")]

pub mod log;
pub mod objects;
pub mod rights;
pub mod runs;

use std::{
    fmt::Debug,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
};

use k8s_openapi::{
    NamespaceResourceScope, api::core::v1::ConfigMap,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, Client, CustomResourceExt, Resource, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams},
};
use kubeloop::{Manager, Object, Watch};
#[allow(unused_imports, reason = "each test binary uses its own part")]
pub use kubeloop_prebuilt::{Widget, WidgetSpec, WidgetStatus};
use kubeloop_testkit::{ControlPlane, Fault, Injected, Operator, Proxy, Request, eventually};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, ToSocketAddrs},
    sync::OnceCell,
};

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

    pub async fn behind(proxy: Proxy) -> Self {
        static WIDGETS: OnceCell<()> = OnceCell::const_new();
        let plane = ControlPlane::shared().await.unwrap();
        WIDGETS.get_or_init(async || plane.install_crd(&Widget::crd()).await.unwrap()).await;
        Self::on(plane, proxy).await
    }

    /// A corner of a second control plane, which has the real garbage collector. The collector is slow to
    /// notice new kinds, so all the tests of a binary should pass the same `crds`.
    pub async fn with_collector(crds: &[CustomResourceDefinition]) -> Self {
        static PLANE: OnceCell<ControlPlane> = OnceCell::const_new();
        let start = async || {
            let plane = ControlPlane::start().await.unwrap();
            for crd in crds.iter().chain([&Widget::crd()]) {
                plane.install_crd(crd).await.unwrap();
            }
            plane.start_controller_manager().await.unwrap();
            plane
        };
        let plane = PLANE.get_or_init(start).await;
        Self::on(plane, plane.proxy().await).await
    }

    /// A control plane of the test's own, which lasts until the process ends.
    pub async fn alone() -> Self {
        let plane = Box::leak(Box::new(ControlPlane::start().await.unwrap()));
        plane.install_crd(&Widget::crd()).await.unwrap();
        Self::on(plane, plane.proxy().await).await
    }

    /// With `KUBELOOP_TEST_JSON` set, the server never gets to answer in protobuf.
    async fn on(plane: &'static ControlPlane, proxy: Proxy) -> Self {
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
        self.api().create(&PostParams::default(), &object(body)).await.unwrap()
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

    pub async fn all<K: Namespaced>(&self) -> Vec<K> {
        self.api().list(&ListParams::default()).await.unwrap().items
    }

    pub async fn names<K: Namespaced>(&self) -> Vec<String> {
        self.all::<K>().await.iter().map(ResourceExt::name_any).collect()
    }

    pub async fn until_gone<K: Namespaced>(&self, name: &str) {
        let what = format!("the {} {name} to go", K::kind(&()));
        eventually(&what, async || self.get::<K>(name).await.is_none()).await;
    }

    /// Waits until the garbage collector knows the owners of every object of this kind.
    pub async fn until_collector_knows<K: Namespaced>(&self) {
        for child in self.all::<K>().await.iter().filter(|child| !child.owner_references().is_empty()) {
            self.plane.wait_for_collector(child).await.unwrap();
        }
    }

    /// Keeps back the events of one resource, such as `configmaps`, until the guard is dropped.
    pub fn hold_watch(&self, resource: &'static str) -> Injected {
        self.proxy
            .inject(move |request| request.is_watch() && request.resource() == Some(resource), Fault::Hold)
    }

    /// The writes that went through the proxy since the last call, but for those of Events and Leases.
    pub fn take_writes(&self) -> Vec<Request> {
        let mut requests = self.proxy.requests();
        self.proxy.clear_requests();
        requests.retain(|request| {
            request.method() != "GET" && !matches!(request.resource(), Some("events" | "leases"))
        });
        requests
    }
}

/// The status and the body of an admin server's answer.
pub async fn probe(address: impl ToSocketAddrs, path: &str) -> (u16, String) {
    let (mut stream, mut response) = (TcpStream::connect(address).await.unwrap(), String::new());
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n").as_bytes()).await.unwrap();
    stream.read_to_string(&mut response).await.unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body.into())
}

/// An object from its JSON, which need not say what kind it is.
pub fn object<K: Resource<DynamicType = ()> + serde::de::DeserializeOwned>(mut body: Value) -> K {
    (body["apiVersion"], body["kind"]) = (json!(K::api_version(&())), json!(K::kind(&())));
    serde_json::from_value(body).unwrap()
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
        // With only one subscriber, tracing lets the first thread that reaches a line of logging turn it off for all.
        static SECOND: std::sync::OnceLock<tracing::Dispatch> = std::sync::OnceLock::new();
        SECOND.get_or_init(|| tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new()));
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
