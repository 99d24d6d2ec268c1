//! The declaration of a controller.

use std::{any::Any, fmt, sync::Arc, time::Duration};

use futures::{FutureExt, Stream, StreamExt, TryFutureExt, stream::BoxStream};
use serde::de::DeserializeOwned;

use super::{
    action::{Action, Cleanup, Failure},
    context::Context,
    core::{Pacing, Settings},
    finalizer::Need,
    runtime::{ErrorHook, GoneHook, Handler, Registration},
    shared::Options,
    source::{AnyDeclared, Declared, Purpose},
};
use crate::{
    Cache, Cached, Caches, Key, Object, Predecessor, Reasons, Watch, children::ControllerIdentity,
    error::BoxError,
};

const SETTINGS: Settings = Settings {
    concurrency: 16,
    resync: Some(Duration::from_hours(10)),
    pacing: Pacing {
        first_retry: Duration::from_millis(250),
        longest_retry: Duration::from_mins(5),
        debounce: None,
    },
    has_gone_hook: false,
};

const OPTIONS: Options = Options {
    timeout: Duration::from_mins(5),
    read_timeout: Duration::from_secs(30),
    emits_events: false,
    reports_readiness: false,
    reasons: Reasons::new(),
    owns_across_namespaces: false,
    has_error_hook: false,
    singleton: false,
    plannable: false,
    cleans_up_on_leaving: false,
    has_finalizer_condition: false,
    owned: Vec::new(),
    finalizers: Vec::new(),
};

pub(super) type KeepFields = Box<dyn Fn(&Caches, &str) + Send>;

/// Declares a controller for the kind `K`. It comes from [`Manager::controller`](crate::Manager::controller),
/// and [`reconcile`](Self::reconcile) completes it.
///
/// No run starts before every declared cache has synced. An object never has two runs at once, and any
/// number of triggers during a run give one more. Changes go before start-up and resync work.
#[must_use = "a controller does nothing until `reconcile` is called"]
pub struct ControllerBuilder<'a, K> {
    pub(super) registrations: &'a mut Vec<Registration>,
    pub(super) caches: Caches,
    pub(super) identity: ControllerIdentity,
    /// Each has one declared cache keep the `managedFields` entries of a manager.
    pub(super) keep_fields: Vec<KeepFields>,
    pub(super) settings: Settings,
    pub(super) options: Options,
    pub(super) watch: Watch<K>,
    pub(super) primary: Declared<K>,
    pub(super) others: Vec<Box<dyn AnyDeclared>>,
    pub(super) triggers: Vec<BoxStream<'static, Option<Key>>>,
    pub(super) cleanup: Option<Handler<K, Cleanup>>,
    pub(super) needs_finalizer: Option<Need<K>>,
    pub(super) on_error: Option<ErrorHook<K>>,
    pub(super) on_gone: Option<GoneHook<K>>,
}

impl<'a, K: Object> ControllerBuilder<'a, K> {
    pub(crate) fn new(
        registrations: &'a mut Vec<Registration>,
        caches: Caches,
        name: &str,
        watch: Watch<K>,
    ) -> Self {
        let purposes = vec![(Purpose::Primary, watch.predicate.clone())];
        let primary = Declared { cache: caches.declare(watch.clone()), purposes };
        let (others, triggers, cleanup, needs_finalizer, on_error, on_gone) = Default::default();
        let settings = SETTINGS;
        let options = OPTIONS;
        Self {
            registrations,
            caches,
            identity: ControllerIdentity::new(name),
            keep_fields: vec![keep_fields(watch.clone())],
            settings,
            options,
            watch,
            primary,
            others,
            triggers,
            cleanup,
            needs_finalizer,
            on_error,
            on_gone,
        }
    }

    /// Declares a kind of child. An object runs when one that it owns, or has just stopped owning, changes.
    /// These are the kinds that [`Context::prune`] looks at, so keep the declaration of one that you no longer make.
    pub fn owns<T: Object>(mut self, watch: Watch<T>) -> Self {
        self.options.owned.push(watch.scope.kind.clone());
        self.declare(watch, Purpose::Owned)
    }

    /// Writes as this field manager. Several controllers may share one, as those of an operator in Go do.
    /// Default: the controller's name. If that was in use before, name it with [`succeeds`](Self::succeeds).
    pub fn field_manager(mut self, name: &str) -> Self {
        self.identity.manager = name.into();
        self
    }

    /// Takes over from an earlier operator, or from this one under other names. No Pod is restarted for it.
    ///
    /// | Predecessor | What is taken over |
    /// |---|---|
    /// | `FieldManager` | Its fields in each child and status that is applied, so that those no longer declared go. Its children are pruned when no run names them |
    /// | `Controller` | The same for the field manager of that name, and its children in other namespaces |
    /// | `Finalizer` | It gives way to this controller's own, whose cleanup does its work. If there is none, it is removed |
    /// | `Selectors` | The cleanup of the objects that it gave a finalizer, and that are outside today's selectors |
    ///
    /// The predecessor must have stopped. Keep the line for as long as a cluster may have an object of its time.
    ///
    /// ```no_run
    /// # use {k8s_openapi::api::core::v1::Pod, kubeloop::*};
    /// # let mut manager = Manager::new();
    /// let controller = manager
    ///     .controller("pods", Watch::<Pod>::all())
    ///     .succeeds([Predecessor::FieldManager("manager"), Predecessor::Finalizer("example.com/old")]);
    /// ```
    pub fn succeeds<'p>(mut self, predecessors: impl IntoIterator<Item = Predecessor<'p>>) -> Self {
        predecessors.into_iter().for_each(|predecessor| self.identity.succeed(predecessor));
        self
    }

    /// Lets an object have children in other namespaces, where its [`owns`](Self::owns) watches cover them.
    ///
    /// No owner reference reaches there, so such a child gets a label and an annotation, and its owner a finalizer.
    /// Cluster-scoped children get the same without this call. Default: such a child is refused.
    pub fn owns_across_namespaces(mut self) -> Self {
        self.options.owns_across_namespaces = true;
        self
    }

    /// After each run, sets `status.observedGeneration` and the conditions `Ready`, `Reconciling` and `Stalled`,
    /// which `kubectl wait` and Flux read. The status needs a list `conditions`, which may have a shape of its own.
    /// Other writers' conditions stay as they are. Leave both fields out of the reconciler's own status writes.
    ///
    /// | The run | Condition that is true |
    /// |---|---|
    /// | Met no failure, and each child that the object has is [ready](crate::Readiness) | `Ready` |
    /// | Has a child in progress, called [`Context::not_ready`], or met a failure and will be retried | `Reconciling` |
    /// | Has a child that has failed, or ended with [`Retry::never`](crate::Retry::never) | `Stalled` |
    ///
    /// A call on the context that fails makes the run a failed one, even if the reconciler goes on. The message has
    /// the error, for anybody who can read the object. For further conditions, see [`Context::set_condition`].
    pub fn reports_readiness(mut self) -> Self {
        self.options.reports_readiness = true;
        self
    }

    /// [`reports_readiness`](Self::reports_readiness), with reasons of your own.
    pub fn reports_readiness_with(mut self, reasons: Reasons) -> Self {
        self.options.reasons = reasons;
        self.reports_readiness()
    }

    /// Lets runs read this kind through the [`Context`], which then wakes each object for just what it
    /// read. The primary, owned and mapped kinds can be read without this.
    pub fn reads<T: Object>(self, watch: Watch<T>) -> Self {
        self.declare(watch, Purpose::Read)
    }

    /// Runs the objects that `mapper` names for the old and the new version of a changed object. A bare
    /// name is in the changed object's namespace. Where a run reads the object anyway,
    /// [`reads`](Self::reads) does this with no mapper.
    pub fn watches<T: Object, I>(
        self,
        watch: Watch<T>,
        mapper: impl Fn(&T) -> I + Send + Sync + 'static,
    ) -> Self
    where
        I: IntoIterator<Item: Into<Key>>,
    {
        let map =
            move |it: &Cached<T>| Some(mapper(&*it.decode().ok()?).into_iter().map(Into::into).collect());
        self.declare(watch, Purpose::Mapped(Box::new(map)))
    }

    /// [`watches`](Self::watches), with a mapper that is given only [a part](Cached::decode_part) of each version.
    pub fn watches_part<T: Object, P: DeserializeOwned, I>(
        self,
        watch: Watch<T>,
        mapper: impl Fn(P) -> I + Send + Sync + 'static,
    ) -> Self
    where
        I: IntoIterator<Item: Into<Key>>,
    {
        let map =
            move |it: &Cached<T>| Some(mapper(it.decode_part().ok()?).into_iter().map(Into::into).collect());
        self.declare(watch, Purpose::Mapped(Box::new(map)))
    }

    /// Runs each object that a stream names. Names that no object has are ignored, and the stream may
    /// end. It is not read while this process is a standby. A [sharded](crate::Manager::sharding) controller ignores
    /// the names in other replicas' shards, so feed the stream on every replica.
    pub fn triggers(mut self, keys: impl Stream<Item: Into<Key>> + Send + 'static) -> Self {
        self.triggers.push(keys.map(|key| Some(key.into())).boxed());
        self
    }

    /// Runs every object for each item of a stream, behind any changes. It is read as for
    /// [`triggers`](Self::triggers).
    pub fn triggers_all(mut self, signals: impl Stream + Send + 'static) -> Self {
        self.triggers.push(signals.map(|_| None).boxed());
        self
    }

    /// Puts the finalizer `name` on each object before its first run. Once the object is being
    /// deleted, `cleanup` runs in place of the reconciler until it answers [`Cleanup::Done`].
    ///
    /// Cleanup may run again after a restart, so it must be safe to repeat. A controller has one: with a second, the
    /// manager refuses to run.
    ///
    /// An object that leaves the watch's selectors keeps the finalizer and is left alone. When it is deleted, its
    /// cleanup runs here, unless another instance of the operator has selected it since. That takes a label on each
    /// object, and a second watch. See also [`cleans_up_on_leaving`](Self::cleans_up_on_leaving).
    pub fn finalizer<F, E>(
        mut self,
        name: &str,
        cleanup: impl Fn(Arc<K>, Context) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Cleanup, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.options.finalizers.push(name.into());
        self.cleanup = Some(handler(cleanup));
        self
    }

    /// Gives the [`finalizer`](Self::finalizer) only to the objects for which `needs` holds. Decide by the spec, as
    /// the finalizer must be on before the reconciler makes anything.
    ///
    /// When an object stops needing it, its cleanup runs, the finalizer is removed, and the reconciler goes on.
    pub fn finalizer_when(mut self, needs: impl Fn(&K) -> bool + Send + Sync + 'static) -> Self {
        self.needs_finalizer = Some(Arc::new(needs));
        self.options.has_finalizer_condition = true;
        self
    }

    /// Runs the [`finalizer`](Self::finalizer)'s cleanup as soon as an object stops matching the watch's label
    /// selector, even while the operator is down, and removes the finalizer. Its children stay.
    ///
    /// The server then sends every object of the kind, and the cache drops those that neither match nor have the
    /// finalizer. So it does not suit instances that share a finalizer. An object that leaves a field selector is still
    /// cleaned up only when it is deleted.
    pub fn cleans_up_on_leaving(mut self) -> Self {
        self.options.cleans_up_on_leaving = true;
        self
    }

    /// Calls `hook` after each run that fails, panics or times out, and before the object runs again.
    /// It is given the object as the run left it. Its writes through the context do not cut the backoff short,
    /// and its `apply_status` keeps what the run applied. An object that does not decode has no run, and gets an
    /// Event instead. A second call replaces the first.
    pub fn on_error<F>(mut self, hook: impl Fn(Arc<K>, Failure, Context) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.on_error = Some(Box::new(move |object, failure, cx| hook(object, failure, cx).boxed()));
        self
    }

    /// Calls `hook` once, after its reconciler's last run, for an object that was deleted or left the scope. Use it to
    /// free what this process holds. It is not called for an object that never ran here, so anything
    /// that must be cleaned up needs a [`finalizer`](Self::finalizer). A second call replaces the first.
    pub fn on_gone<F>(mut self, hook: impl Fn(Cached<K>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.on_gone = Some(Box::new(move |last| hook(last).boxed()));
        self
    }

    /// Lets runs publish Events with [`Context::event`], and adds the right to do so to the manager's
    /// [role](crate::Manager::cluster_role). Default: they are dropped, with one warning in the log.
    pub fn emits_events(mut self) -> Self {
        self.options.emits_events = true;
        self
    }

    /// Runs all of this controller's objects on one replica, though the manager [shards](crate::Manager::sharding)
    /// the others. Its caches stay whole. Without sharding it has no effect.
    pub fn singleton(mut self) -> Self {
        self.options.singleton = true;
        self
    }

    /// Lets a [plan](crate::Manager::plan) call this controller's reconciler, cleanup and error hook.
    ///
    /// It is your word that they change nothing but through the [`Context`] or a
    /// [dry-run client](crate::plan::dry_run_client), or else inside [`Context::effect`]. kubeloop cannot check that.
    /// Default: a plan lists the controller as left out.
    pub fn plannable(mut self) -> Self {
        self.options.plannable = true;
        self
    }

    /// How many objects may run at once, at least one. Default: 16.
    pub fn concurrency(mut self, runs: usize) -> Self {
        self.settings.concurrency = runs.max(1);
        self
    }

    /// Cancels a run that takes longer, at its next `.await`, and retries it. Default: 5 minutes.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.options.timeout = limit;
        self
    }

    /// How long a read waits for the cache to catch up with an own write, or for a watch that
    /// started at run time to sync. Past it the read fails. Default: 30 s.
    pub fn read_timeout(mut self, limit: Duration) -> Self {
        self.options.read_timeout = limit;
        self
    }

    /// The wait after an object's first failure, which doubles with each further one up to `longest`.
    /// Up to a quarter is taken off at random. A change does not wait. Default: 250 ms to 5 minutes.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.settings.pacing.first_retry = first;
        self.settings.pacing.longest_retry = longest;
        self
    }

    /// Holds a changed object until it has been `quiet` for that long, but no longer than `longest`.
    /// Default: off.
    pub fn debounce(mut self, quiet: Duration, longest: Duration) -> Self {
        self.settings.pacing.debounce = Some((quiet, longest));
        self
    }

    /// Runs every object this often, from the cache and at low priority. Their turns are spread over half of the
    /// period. `None` or zero turns it off. Default: 10 hours.
    pub fn resync(mut self, period: impl Into<Option<Duration>>) -> Self {
        self.settings.resync = period.into().filter(|period| !period.is_zero());
        self
    }

    /// Gives the function that makes the world match one object, and adds the controller to its manager.
    ///
    /// It has the form `async fn(Arc<K>, Context) -> Result<Action, E>`. To pass state of your own,
    /// wrap it: `move |object, cx| reconcile(object, cx, state.clone())`. `E` is any error that converts
    /// into `Box<dyn Error + Send + Sync>`, `anyhow::Error` included.
    ///
    /// A function of `kube::runtime`'s form does not fit. Wrap it in [`compat::reconciler`](crate::compat::reconciler).
    ///
    /// ```compile_fail,E0631
    /// # use {std::sync::Arc, k8s_openapi::api::core::v1::Pod, kubeloop::*};
    /// async fn reconcile(pod: Arc<Pod>, state: Arc<String>) -> Result<Action, Error> {
    ///     Ok(Action::await_change())
    /// }
    /// Manager::new().controller("pods", Watch::<Pod>::all()).reconcile(reconcile);
    /// ```
    pub fn reconcile<F, E>(self, reconcile: impl Fn(Arc<K>, Context) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<Action, E>> + Send + 'static,
        E: Into<BoxError>,
    {
        self.register(handler(reconcile));
    }

    fn declare<T: Object>(mut self, watch: Watch<T>, purpose: Purpose<T>) -> Self {
        let purpose = (purpose, watch.predicate.clone());
        self.keep_fields.push(keep_fields(watch.clone()));
        let cache: Cache<T> = self.caches.declare(watch);
        let others = self.others.iter_mut().map(|declared| &mut **declared as &mut dyn Any);
        let all = others.chain([&mut self.primary as &mut dyn Any]);
        let same_cache = all
            .filter_map(|declared| declared.downcast_mut::<Declared<T>>())
            .find(|declared| Arc::ptr_eq(&declared.cache.erased(), &cache.erased()));
        match same_cache {
            Some(declared) => declared.purposes.push(purpose),
            None => self.others.push(Box::new(Declared { cache, purposes: vec![purpose] })),
        }
        self
    }
}

/// The managers are known only once the whole controller is declared.
pub(super) fn keep_fields<T: Object>(watch: Watch<T>) -> KeepFields {
    Box::new(move |caches, manager| drop(caches.declare(watch.clone().keep_fields_of(manager))))
}

fn handler<K, T, F, E>(function: impl Fn(Arc<K>, Context) -> F + Send + Sync + 'static) -> Handler<K, T>
where
    F: Future<Output = Result<T, E>> + Send + 'static,
    E: Into<BoxError>,
{
    Box::new(move |object, cx| function(object, cx).map_err(|error| Failure::error(error)).boxed())
}

impl<K> fmt::Debug for ControllerBuilder<'_, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ControllerBuilder({})", self.identity.name)
    }
}
