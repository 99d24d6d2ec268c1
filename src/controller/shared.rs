//! What a controller's dispatcher, its runs and its observers share.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64},
    },
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use tokio::{sync::Notify, time::Instant};

use super::{
    core::{Core, ObjectId, Read, Settings, SourceId},
    observe::{ApplyCounts, FailureLog, RunSummary},
    source::Source,
};
use crate::{
    Caches, Reasons,
    api::Gateway,
    children::ControllerIdentity,
    events::Recorder,
    resource::{GroupResource, Kind},
    status::ConditionSchema,
    write::Holder,
};

/// Its locks are taken in this order: `sources`, a cache's, `core`. No user's code runs under any.
pub(crate) struct Controller {
    pub(crate) name: Arc<str>,
    pub(crate) identity: Arc<ControllerIdentity>,
    /// The finalizers that its cleanup answers for: its own, and those of its predecessors.
    pub(crate) cleanup_finalizers: Vec<String>,
    pub(super) holder: Holder,
    pub(crate) kind: Arc<Kind>,
    pub(crate) options: Options,
    pub(super) caches: Caches,
    core: Mutex<Core>,
    sources: Mutex<Sources>,
    /// Tells the dispatcher that a run has given the core an input, or has added a source.
    pub(super) nudge: Notify,
    /// A change may have left its cache's feed and not have reached the core yet.
    pub(super) taking_in: AtomicBool,
    /// Counts the times that it lost all its objects. A run is polled only in the term in which it started.
    pub(super) term: AtomicU64,
    pub(super) recorder: Recorder,
    pub(super) gateway: Gateway,
    pub(super) applies: ApplyCounts,
    pub(super) condition_schema: Mutex<ConditionSchema>,
    /// For each kind of child that discovery was asked about: whether it has a status, and when that was.
    pub(super) has_status: Mutex<BTreeMap<GroupResource, (bool, Instant)>>,
    pub(super) failure_log: FailureLog,
    #[cfg(feature = "admin")]
    pub(super) meter: OnceLock<super::observe::Meter>,
    /// Set only for a single run.
    pub(super) summary: OnceLock<Mutex<RunSummary>>,
}

/// The declarations that are not the core's business.
#[derive(Clone)]
#[expect(clippy::struct_excessive_bools, reason = "each is a call on the builder")]
pub(crate) struct Options {
    pub(crate) timeout: Duration,
    pub(crate) read_timeout: Duration,
    pub(crate) emits_events: bool,
    pub(crate) reports_readiness: bool,
    pub(crate) reasons: Reasons,
    pub(crate) owns_across_namespaces: bool,
    pub(crate) has_error_hook: bool,
    pub(crate) singleton: bool,
    pub(crate) plannable: bool,
    pub(crate) cleans_up_on_leaving: bool,
    pub(crate) has_finalizer_condition: bool,
    /// The kinds that it `owns`.
    pub(crate) owned: Vec<Arc<Kind>>,
    /// The user's. The manager refuses more than one.
    pub(crate) finalizers: Vec<String>,
}

impl Options {
    pub(super) fn has_marked_children(&self, owner: &Kind) -> bool {
        self.owned.iter().any(|child| self.may_be_outside(owner, child))
    }

    fn may_be_outside(&self, owner: &Kind, child: &Kind) -> bool {
        owner.namespaced && (!child.namespaced || self.owns_across_namespaces)
    }
}

#[derive(Default)]
struct Sources {
    /// Replaced whole, so that they can be used without the lock.
    current: Arc<[Arc<Source>]>,
    numbered: SourceId,
}

impl Controller {
    pub(super) fn new(
        identity: ControllerIdentity,
        holder: Holder,
        kind: Arc<Kind>,
        options: Options,
        settings: Settings,
        caches: Caches,
    ) -> Self {
        let name = identity.name.clone();
        Self {
            cleanup_finalizers: [&options.finalizers[..], &identity.former_finalizers].concat(),
            identity: Arc::new(identity),
            holder,
            applies: ApplyCounts::default(),
            recorder: Recorder::new(name.clone(), kind.clone()),
            gateway: Gateway::new(name.clone(), settings.concurrency),
            condition_schema: Mutex::default(),
            has_status: Mutex::default(),
            failure_log: FailureLog::new(name.clone()),
            name,
            kind,
            options,
            caches,
            core: Mutex::new(Core::new(settings, fastrand::Rng::new())),
            sources: Mutex::default(),
            nudge: Notify::new(),
            taking_in: AtomicBool::new(false),
            term: AtomicU64::new(0),
            #[cfg(feature = "admin")]
            meter: OnceLock::new(),
            summary: OnceLock::new(),
        }
    }

    /// Whether some of its children may be unable to carry an owner reference.
    pub(crate) fn has_marked_children(&self) -> bool {
        self.options.has_marked_children(&self.kind)
    }

    /// Whether a child of this kind may be outside its owner's namespace.
    pub(super) fn may_be_outside(&self, child: &Kind) -> bool {
        self.options.may_be_outside(&self.kind, child)
    }

    /// Hold it for one call at a time.
    pub(super) fn core(&self) -> MutexGuard<'_, Core> {
        self.core.lock()
    }

    /// The declared sources in their order, and then those that runs have asked for.
    pub(super) fn sources(&self) -> Arc<[Arc<Source>]> {
        self.sources.lock().current.clone()
    }

    pub(super) fn number_source(&self) -> SourceId {
        let mut sources = self.sources.lock();
        sources.numbered += 1;
        sources.numbered - 1
    }

    pub(super) fn set_sources(&self, all: Arc<[Arc<Source>]>) {
        self.sources.lock().current = all;
    }

    /// Follows a source for as long as some object's last run has asked for it. If another run has just added one
    /// for the same cache, that one is used.
    pub(super) fn use_source(&self, user: &ObjectId, source: Arc<Source>) -> Arc<Source> {
        let mut sources = self.sources.lock();
        let known = sources.current.iter().find(|known| Arc::ptr_eq(&known.cache, &source.cache)).cloned();
        let is_new = known.is_none();
        let source = known.unwrap_or(source);
        if !source.declared && self.core().read(user, source.info.id, &Read::Watch, 0) && is_new {
            sources.current = sources.current.iter().chain([&source]).cloned().collect();
            self.nudge.notify_one();
        }
        source
    }

    pub(super) fn drop_unused_sources(&self) {
        let mut sources = self.sources.lock();
        let is_wanted = |source: &&Arc<Source>| {
            source.declared || source.follows_leavers || self.core().uses(source.info.id)
        };
        if !sources.current.iter().all(|source| is_wanted(&source)) {
            sources.current = sources.current.iter().filter(is_wanted).cloned().collect();
        }
    }

    /// Adds to the summary, if the run is to give one.
    pub(super) fn summarize(&self, add: impl FnOnce(&mut RunSummary)) {
        if let Some(summary) = self.summary.get() {
            add(&mut summary.lock());
        }
    }
}
