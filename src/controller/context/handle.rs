//! The context itself, and which cache a type stands for in it.

use std::{
    any::{TypeId, type_name},
    fmt,
    sync::{Arc, OnceLock},
};

use futures::FutureExt;
use kube::{Client, api::ObjectMeta};
use parking_lot::{Mutex, MutexGuard};

use super::own_object::{Given, OwnObject, Stage};
use crate::{
    Cache, Error, Event, Key, Object, Watch, WriteOptions,
    api::{Caller, Tenure, plain_client},
    children::{Ledger, Parent},
    controller::{
        core::ObjectId,
        shared::Controller,
        source::{AnyDeclared, Declared, Source},
        tenure::RunTenure,
    },
    plan::{Draft, recording_client},
    resource::{GroupResource, Kind},
    wire::Decoder,
    write::{Applier, Body, Inheritance, Life, Memory, Owner, Purpose, Request, SentApply, Target, Verb},
};

/// One run's access to the cluster. Cloning is cheap.
///
/// - **Reads are tracked.** What a run reads, be it a name, an absent name or a query, wakes this
///   object when it changes, until a later run no longer reads it.
/// - **Reads follow own writes.** They never show a state older than a write that this object's runs
///   had acknowledged. They wait for the cache instead, up to the controller's
///   [`read_timeout`](crate::ControllerBuilder::read_timeout).
/// - **Writes do not wake this object**, wherever the reply proves that a change is that write and
///   nothing more. They wake everything else.
/// - **An apply that is proven to change nothing is not sent.** What the proof rests on wakes this object.
/// - **Every call counts** from the moment that it is made. If it fails, or its future is dropped, the run
///   [prunes](Self::prune) nothing, even if the reconciler goes on.
/// - **No clone writes** once this process has lost the object to another replica, or has stopped.
///
/// A bare name, or an object with no namespace, means the namespace of the object being reconciled.
#[derive(Clone)]
pub struct Context {
    pub(super) run: Arc<Run>,
    /// What [`using`](Self::using) chose, the latest last.
    chosen: Vec<Arc<Source>>,
    pub(super) options: WriteOptions,
}

pub(super) struct Run {
    id: ObjectId,
    tenure: RunTenure,
    client: Arc<Client>,
    plain_client: OnceLock<Client>,
    own_object: Mutex<OwnObject>,
    /// In a plan, it takes the run's writes.
    draft: Option<Arc<Draft>>,
    pub(super) parent: Parent,
    pub(super) ledger: Ledger,
    /// Shared with the object's other runs.
    pub(super) memory: Arc<Mutex<Memory>>,
    pub(super) is_resync: bool,
}

/// What a run starts with.
pub(in crate::controller) struct RunSetup {
    pub(in crate::controller) id: ObjectId,
    pub(in crate::controller) uid: Arc<str>,
    pub(in crate::controller) tenure: RunTenure,
    pub(in crate::controller) client: Arc<Client>,
    pub(in crate::controller) memory: Arc<Mutex<Memory>>,
    /// No run of this object has come before it in this process.
    pub(in crate::controller) is_first: bool,
    pub(in crate::controller) is_resync: bool,
}

impl Context {
    pub(in crate::controller) fn new(setup: RunSetup) -> Self {
        let RunSetup { id, uid, tenure, client, memory, is_first, is_resync } = setup;
        let controller = &tenure.controller;
        let target = Target { kind: controller.kind.clone(), key: id.key.clone() };
        let parent = Parent { controller: controller.identity.clone(), target, uid };
        let mut own_object = OwnObject::default();
        own_object.is_trusted = is_first;
        let run = Run {
            id,
            tenure,
            client,
            plain_client: OnceLock::new(),
            own_object: Mutex::new(own_object),
            draft: Draft::current(),
            parent,
            ledger: Ledger::default(),
            memory,
            is_resync,
        };
        Self { run: Arc::new(run), chosen: Vec::new(), options: WriteOptions::new() }
    }

    /// The key of the object being reconciled.
    pub fn key(&self) -> &Key {
        &self.run.id.key
    }

    /// The plain client. What is written with it wakes this object like anybody else's change, and names no child
    /// for a [prune](Self::prune). Like the context, it refuses to write once this process has lost the object.
    /// In a [plan](crate::Manager::plan) it sends only dry runs.
    pub fn client(&self) -> &Client {
        self.run.plain_client.get_or_init(|| match &self.run.draft {
            Some(draft) => recording_client(&self.run.client, Some(draft.clone())),
            None => plain_client(&self.run.client, Arc::new(self.run.tenure.clone())),
        })
    }

    /// A context in which the type `T` means this watch.
    ///
    /// Use it for a kind that is only known at run time, or to choose among several declarations of
    /// one type. A watch that is not running starts now, and reads wait for its first list. It stops
    /// when no object's last run has asked for it. Its predicate is not used. If the server refuses it, or
    /// does not serve the kind, reads fail at once, and the object runs again when the watch has synced.
    ///
    /// If it has a closure that captures, or a [`Namespaces`](crate::Namespaces) that can change, build it
    /// once and clone it. Built anew, it is another watch in each run, with a list of its own.
    #[must_use]
    pub fn using<T: Object>(&self, watch: Watch<T>) -> Self {
        let controller = self.controller();
        let sources = controller.sources();
        let source_of = |cache: &_| sources.iter().find(|source| Arc::ptr_eq(&source.cache, cache)).cloned();
        let watch = controller.identity.managers().fold(watch, Watch::keep_fields_of);
        let cache = controller.caches.lend(watch, &|it| source_of(it).is_some());
        let source = source_of(&cache.erased()).unwrap_or_else(|| {
            let declared = Box::new(Declared { cache, purposes: Vec::new() });
            Arc::new(declared.subscribe(controller.number_source(), controller.kind.clone()))
        });
        let mut context = self.clone();
        context.chosen.push(controller.use_source(self.id(), source));
        context
    }

    /// A context whose writes have these options, on top of any that this one has.
    #[must_use]
    pub fn with(&self, options: WriteOptions) -> Self {
        Self { options: self.options.and(options), ..self.clone() }
    }

    /// Publishes an Event about the object being reconciled, in the background. It never fails or
    /// waits. The controller must declare [`emits_events`](crate::ControllerBuilder::emits_events).
    ///
    /// Repeats of an Event become one series with a count. An object gets 25 different Events of each
    /// type at once, and then one a minute. Delivery is not promised: the rest are dropped, as are
    /// those that the server refuses.
    pub fn event(&self, event: Event) {
        if !self.run.tenure.is_held() {
            return;
        }
        let Controller { options, recorder, .. } = self.controller();
        if !self.run.tenure.is_held() {
            tracing::debug!("an Event is dropped, as this process has lost its object");
        } else if options.emits_events {
            self.controller().summarize(|summary| summary.events.push(event.clone()));
            recorder.record(self.key(), self.uid(), event);
        } else {
            recorder.complain("add `.emits_events()` to the controller's declaration");
        }
    }

    /// The object that the user's function is about to be given.
    pub(in crate::controller) fn give(&self, metadata: &ObjectMeta, given: Given) {
        self.own_object().give(metadata, given);
    }

    pub(in crate::controller) fn begin_cleanup(&self) {
        self.own_object().stage = Stage::Cleanup;
    }

    /// Tells whether the run has tried to write its own object.
    pub(in crate::controller) fn begin_error_hook(&self) -> bool {
        let mut own = self.own_object();
        own.stage = Stage::ErrorHook;
        own.was_written
    }

    /// Gives the reasons for the run's first few applies.
    pub(in crate::controller) fn end_run(&self, succeeded: bool) -> Box<[SentApply]> {
        self.run.memory.lock().end_run(succeeded);
        self.run.ledger.close().into()
    }

    pub(in crate::controller) fn uid(&self) -> &str {
        &self.run.parent.uid
    }

    pub(super) fn controller(&self) -> &Controller {
        &self.run.tenure.controller
    }

    /// There is one only in a plan.
    pub(in crate::controller) fn draft(&self) -> Option<&Draft> {
        self.run.draft.as_deref()
    }

    pub(super) fn id(&self) -> &ObjectId {
        &self.run.id
    }

    pub(super) fn caller(&self) -> Caller<'_> {
        Caller { gateway: &self.controller().gateway, client: &self.run.client, tenure: &self.run.tenure }
    }

    /// No other lock may be taken while this is held.
    pub(super) fn own_object(&self) -> MutexGuard<'_, OwnObject> {
        self.run.own_object.lock()
    }

    /// The object being reconciled, as this run last saw it.
    pub(super) fn owner(&self) -> Owner {
        let mut owner = self.own_object().as_owner();
        if let Life::Deleting { ever, .. } = &mut owner.life {
            *ever = self.controller().core().saw_deletion(self.key(), self.uid(), *ever);
            self.own_object().deletion = *ever;
        }
        owner
    }

    /// Every call of the user's goes through this. It is in the ledger at once, before its future is first polled,
    /// and counts as cancelled unless that future ends.
    pub(super) fn call<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> impl Future<Output = Result<T, Error>> {
        let call = self.run.ledger.open_call();
        work.map(|result| call.end(result))
    }

    /// The object that a call means by this type and key. It is then safe from this run's prune.
    pub(super) fn name<T: Object>(&self, key: Key) -> Result<Target, Error> {
        let kind = self.kind::<T>()?;
        let key = kind.qualify(key, self.key().namespace());
        kind.check_namespace(&key)?;
        let target = Target { kind, key };
        self.run.ledger.name(target.address(), |_| ());
        Ok(target)
    }

    /// A request that the reconciler called for, with this context's options.
    pub(super) fn request(&self, target: Target, verb: Verb, body: Body) -> Request {
        let request = self.own_request(target, verb, body);
        Request {
            purpose: Purpose::Call,
            manager: self.applier().manager,
            options: self.options.clone(),
            ..request
        }
    }

    /// A request of kubeloop's own.
    pub(super) fn own_request(&self, target: Target, verb: Verb, body: Body) -> Request {
        let uid = (self.is_own(&target) && verb != Verb::Create).then(|| self.uid().into());
        let manager = self.run.parent.controller.manager.clone();
        Request { purpose: Purpose::Bookkeeping, uid, ..Request::new(target, verb, body, manager) }
    }

    pub(super) fn applier(&self) -> Applier {
        let manager = self.options.field_manager.as_ref().unwrap_or(&self.run.parent.controller.manager);
        Applier { manager: manager.clone(), status: false }
    }

    /// Only the controller's own field manager has predecessors.
    pub(super) fn inheritance(&self) -> Inheritance {
        let predecessors =
            self.options.field_manager.is_none().then(|| self.run.parent.controller.former_managers.clone());
        Inheritance { predecessors: predecessors.unwrap_or_default(), ..Inheritance::default() }
    }

    /// For a reply that is to be read as this type.
    pub(super) fn decoder(&self, kind: &Kind, type_id: TypeId) -> Decoder {
        let sources = self.controller().sources();
        sources
            .iter()
            .find(|source| source.holds_whole(kind, type_id))
            .map_or(Decoder::JSON, |source| source.decoder)
    }

    pub(super) fn is_own(&self, target: &Target) -> bool {
        target.key == *self.key() && target.kind.resource == self.controller().kind.resource
    }

    /// Of the declared sources and those that this context has chosen, the ones of this resource.
    pub(super) fn sources_of(&self, resource: &GroupResource) -> Vec<Arc<Source>> {
        let all = self.controller().sources();
        let known =
            all.iter().filter(|source| source.declared).chain(self.chosen.iter().filter(|one| !one.declared));
        known.filter(|source| source.info.resource == *resource).cloned().collect()
    }

    /// The cache that the type `T` stands for.
    pub(super) fn source<T: Object>(&self) -> Result<(Arc<Source>, Cache<T>), Error> {
        let typed = |source: &Arc<Source>| Some((source.clone(), Cache::<T>::recover(source.cache.clone())?));
        if let Some(chosen) = self.chosen.iter().rev().find_map(typed) {
            return Ok(chosen);
        }
        let sources = self.controller().sources();
        let mut declared = sources.iter().filter(|source| source.declared).filter_map(typed);
        let name = &self.controller().name;
        match (declared.next(), declared.next()) {
            (Some(only), None) => Ok(only),
            (None, _) => Err(Error::usage(format!(
                "controller {name:?} has not declared {kind}: add `.reads(Watch::<{kind}>::all())` to it, or call \
                 `cx.using(watch)` for a kind that is only known at run time",
                kind = short_name::<T>()
            ))),
            (Some(_), Some(_)) => Err(Error::usage(format!(
                "controller {name:?} declares {} more than once: choose one with `cx.using(watch)`",
                short_name::<T>()
            ))),
        }
    }

    /// The kind that the type `T` stands for. Only a dynamic type needs a declaration for that.
    fn kind<T: Object>(&self) -> Result<Arc<Kind>, Error> {
        let sources = self.controller().sources();
        let declared =
            sources.iter().find(|source| source.type_id == TypeId::of::<T>() && !source.kind().dynamic);
        match declared.map(|source| source.kind().clone()).or_else(|| Kind::of_type::<T>().map(Arc::new)) {
            Some(kind) => Ok(kind),
            None => Ok(self.source::<T>()?.0.kind().clone()),
        }
    }
}

/// A type's name as its user writes it, with no module paths.
fn short_name<T>() -> String {
    type_name::<T>().split_inclusive('<').filter_map(|part| part.rsplit("::").next()).collect()
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Context({}, {})", self.controller().name, self.key())
    }
}
