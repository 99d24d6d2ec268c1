//! The admin server: probes, Prometheus metrics and the status page.

mod address;
mod metrics;
mod page;
mod routes;
mod server;
mod units;

use std::net::{SocketAddr, TcpListener};

use prometheus::Registry;
use tokio_util::task::AbortOnDropHandle;

use self::{metrics::Metrics, routes::Routes};
use super::{Manager, Monitor};
use crate::{Error, ErrorKind};

impl Manager {
    /// Serves `/healthz`, `/readyz`, `/metrics`, the status page at `/` and its twin `/status.json`.
    /// Needs the feature `admin`. Default: off.
    ///
    /// `address` is `HOST:PORT`, such as `localhost:8080` or `[::1]:8080`, or `:PORT` for every
    /// interface. It is bound now, and returned, so port 0 picks a free one. Requests are answered for
    /// as long as the manager runs: before its caches sync, as a standby, and while it shuts down.
    ///
    /// There is **no authentication and no TLS**. Whoever reaches the port sees the names of objects
    /// and the errors of their runs.
    ///
    /// ```
    /// let mut manager = kubeloop::Manager::new();
    /// let address = manager.admin("localhost:0")?;
    /// println!("the status page is at http://{address}/");
    /// # Ok::<_, kubeloop::Error>(())
    /// ```
    pub fn admin(&mut self, address: &str) -> Result<SocketAddr, Error> {
        if let Some((_, first)) = &self.admin.listener {
            return Err(Error::usage(format!("the admin server is already bound to {first}")));
        }
        let (_, bound) = self.admin.listener.insert(address::bind(address)?);
        Ok(*bound)
    }

    /// The registry behind `/metrics`, for metrics of your own. Needs the feature `admin`.
    ///
    /// Each manager has its own, and it is kept up to date with or without an [`admin`](Self::admin)
    /// server. Clones share it.
    ///
    /// ```
    /// use kubeloop::prometheus::IntCounter;
    ///
    /// let manager = kubeloop::Manager::new();
    /// let backups = IntCounter::new("backups_total", "Backups that were taken.")?;
    /// manager.metrics().register(Box::new(backups.clone()))?;
    /// backups.inc();
    /// # Ok::<_, kubeloop::prometheus::Error>(())
    /// ```
    pub fn metrics(&self) -> &Registry {
        &self.admin.metrics.registry
    }
}

/// The manager's metrics, and the socket that serves them if it was given one.
pub(super) struct Admin {
    listener: Option<(TcpListener, SocketAddr)>,
    metrics: Metrics,
    monitor: Monitor,
}

impl Admin {
    pub(super) fn new(monitor: &Monitor) -> Self {
        Self { listener: None, metrics: Metrics::new(monitor), monitor: monitor.clone() }
    }

    /// Measures the controllers that the monitor knows, and serves until the result is dropped.
    pub(super) fn start(self) -> Result<Option<AbortOnDropHandle<()>>, Error> {
        let Self { listener, metrics, monitor } = self;
        monitor.controllers.get().into_iter().flatten().for_each(|controller| metrics.measure(controller));
        let Some((listener, address)) = listener else { return Ok(None) };
        let listener = listener
            .set_nonblocking(true)
            .and_then(|()| tokio::net::TcpListener::from_std(listener))
            .map_err(|error| {
                Error::new(ErrorKind::Task, format!("the admin server cannot listen on {address}: {error}"))
            })?;
        tracing::info!("the admin server is at http://{address}/");
        let routes = Routes { monitor, registry: metrics.registry };
        Ok(Some(AbortOnDropHandle::new(tokio::spawn(server::serve(listener, routes)))))
    }
}
