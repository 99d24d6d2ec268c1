//! Starts the admin server on a thread of its own, where no other code can keep it from answering.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    future::pending,
    net::SocketAddr,
    sync::Arc,
};

use futures::{FutureExt, future::BoxFuture};
use kube::Client;
use tokio::{
    runtime::{Builder, Handle},
    task::JoinSet,
};
use tracing::instrument::WithSubscriber;

use super::{
    access::{Purpose, is_loopback},
    additions::{Additions, UserCode},
    heartbeat::Heartbeat,
    metrics::{Metrics, ObjectSeries},
    port::{LIMITS, Port, Trust},
    routes::Routes,
};
use crate::{
    Error, Monitor,
    executor::{Executor, Threads},
    monitor::ServerChecks,
    serve::{HttpServer, Listener},
};

/// Where the status page is, unless it is given an address.
const STATUS_PAGE_ADDRESS: &str = "127.0.0.1:9480";

/// The manager's metrics, and the sockets that it was given.
pub(crate) struct Admin {
    listeners: BTreeMap<Purpose, Listener>,
    pub(crate) metrics: Metrics,
    pub(crate) additions: Additions,
    pub(crate) all_metrics_are_public: bool,
    #[cfg(feature = "secure-metrics")]
    pub(crate) secure_metrics: Option<super::secure::SecureMetrics>,
    monitor: Monitor,
}

/// The running server, if there is one. It ends when this is dropped.
pub(crate) struct RunningAdmin(Option<(JoinSet<()>, Threads)>);

impl Admin {
    pub(crate) fn new(monitor: &Monitor) -> Self {
        Self {
            listeners: BTreeMap::new(),
            metrics: Metrics::new(monitor),
            additions: Additions::default(),
            all_metrics_are_public: false,
            #[cfg(feature = "secure-metrics")]
            secure_metrics: None,
            monitor: monitor.clone(),
        }
    }

    pub(crate) fn bind(&mut self, purpose: Purpose, address: &str) -> Result<SocketAddr, Error> {
        match self.listeners.entry(purpose) {
            Entry::Vacant(entry) => Ok(entry.insert(Listener::bind(purpose.name(), address)?).address),
            Entry::Occupied(entry) => {
                let first = entry.get().address;
                Err(Error::usage(format!("the {} server is already bound to {first}", purpose.name())))
            }
        }
    }

    /// Measures the controllers that the monitor knows, and starts to serve.
    #[cfg_attr(not(feature = "secure-metrics"), expect(unused_variables, reason = "`client` checks tokens"))]
    pub(crate) fn start(
        mut self,
        servers: Vec<ServerChecks>,
        work: &Executor,
        client: &Client,
    ) -> Result<RunningAdmin, Error> {
        for controller in self.monitor.controllers.get().into_iter().flatten() {
            self.metrics.measure(controller);
        }
        if self.listeners.is_empty() {
            return Ok(RunningAdmin(None));
        }
        let status_page = self.place_status_page()?;
        let metrics_are_apart = self.listeners.contains_key(&Purpose::Metrics) || self.has_secure_metrics();
        let routes = Arc::new(Routes {
            monitor: self.monitor,
            registry: self.metrics.registry,
            object_series: (!self.all_metrics_are_public).then(ObjectSeries::new),
            heartbeat: Heartbeat::start(work),
            additions: UserCode::new(self.additions, work.clone()),
            servers,
        });
        let thread =
            Threads::start("kubeloop-admin", Builder::new_multi_thread().worker_threads(1).enable_all())?;
        let mut tasks = JoinSet::new();
        for (purpose, listener) in self.listeners {
            #[cfg(feature = "secure-metrics")]
            if let Some(secure) = self.secure_metrics.take_if(|_| purpose == Purpose::Metrics) {
                let serve = secure.serve(listener, &thread.handle, routes.clone(), client.clone())?;
                tasks.spawn_on(serve.with_current_subscriber(), &thread.handle);
                continue;
            }
            let has_status_page = listener.address == status_page;
            let port = Port {
                routes: routes.clone(),
                trust: trust(purpose, listener.address),
                has_probes: purpose != Purpose::Metrics,
                has_metrics: has_status_page
                    || purpose == Purpose::Metrics
                    || (purpose == Purpose::Admin && !metrics_are_apart),
                has_status_page,
                status_page,
            };
            let serve = serve_plain(purpose, listener, &thread.handle, port)?;
            tasks.spawn_on(serve.with_current_subscriber(), &thread.handle);
        }
        Ok(RunningAdmin(Some((tasks, thread))))
    }

    /// Gives the page a loopback port of its own, unless it has a place.
    fn place_status_page(&mut self) -> Result<SocketAddr, Error> {
        let address_of = |purpose| self.listeners.get(&purpose).map(|listener| listener.address);
        let loopback_admin = address_of(Purpose::Admin).filter(|address| is_loopback(address.ip()));
        if let Some(address) = address_of(Purpose::StatusPage).or(loopback_admin) {
            return Ok(address);
        }
        // Processes that share a network must not keep each other from starting.
        self.bind(Purpose::StatusPage, STATUS_PAGE_ADDRESS)
            .or_else(|_| self.bind(Purpose::StatusPage, "127.0.0.1:0"))
    }

    #[cfg(feature = "secure-metrics")]
    fn has_secure_metrics(&self) -> bool {
        self.secure_metrics.is_some()
    }

    #[cfg(not(feature = "secure-metrics"))]
    #[expect(clippy::unused_self, reason = "the signature is that with the feature")]
    fn has_secure_metrics(&self) -> bool {
        false
    }
}

fn trust(purpose: Purpose, address: SocketAddr) -> Trust {
    if is_loopback(address.ip()) {
        Trust::LocalRequests
    } else if purpose == Purpose::StatusPage {
        tracing::warn!("whoever reaches {address} sees the names of objects and the errors of their runs");
        Trust::Everybody
    } else {
        Trust::Nobody
    }
}

fn serve_plain(
    purpose: Purpose,
    listener: Listener,
    runtime: &Handle,
    port: Port,
) -> Result<BoxFuture<'static, ()>, Error> {
    tracing::info!("the {} server is at http://{}/", purpose.name(), listener.address);
    let listener = listener.register(runtime)?;
    Ok(HttpServer::new(purpose.name(), LIMITS, port).serve(listener, pending()).boxed())
}

impl RunningAdmin {
    /// Returns once the ports are closed.
    pub(crate) async fn stop(self) {
        if let Some((mut tasks, _thread)) = self.0 {
            tasks.shutdown().await;
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_forwards_the_status_pages_port() {
        let (_, port) = super::STATUS_PAGE_ADDRESS.split_once(':').unwrap();
        for page in
            [include_str!("../../docs/observability.md"), include_str!("../../docs/troubleshooting.md")]
        {
            assert!(page.contains(&format!("port-forward deployment/website {port}")));
        }
    }
}
