//! A context that tells the oracle all that goes through it.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use kube::ResourceExt;
use kubeloop::{Context, ErrorKind, Key, Query};

use crate::{
    delay::jitter,
    kinds::{Kind, Simulated, Widget},
    model::Selection,
    oracle::{BUILDER, CURRENT_RUN, Declaration, Facts, Read, Record, Seen, Sent, Subject},
    plan::{Feature, one_in, pick},
    shared::Shared,
    world::World,
};

/// One call of a reconciler or a cleanup.
pub(crate) struct Run {
    pub(crate) world: Arc<World>,
    pub(crate) shared: Arc<Shared>,
    pub(crate) cx: Context,
    pub(crate) widget: Arc<Widget>,
    pub(crate) subject: Subject,
    pub(crate) number: usize,
}

impl Run {
    pub(crate) fn begin(
        controller: &'static str,
        shared: Arc<Shared>,
        widget: Arc<Widget>,
        cx: Context,
    ) -> Self {
        let (world, key) = (shared.world.clone(), cx.key().clone());
        let subject = (controller, widget.uid().unwrap_or_default());
        let mut state = world.state();
        state.count("runs");
        world.check_steps(&state);
        let (number, began_at, oracle) = (state.oracle.runs.len(), state.server.version, &mut state.oracle);
        let replica = shared.replica.map(|life| life.number);
        // Nothing tells the oracle when a replica loses an object and gains it again.
        let is_first = replica.is_some() || !oracle.memory.last_runs.contains_key(&subject);
        oracle.runs.push(Facts { subject: subject.clone(), began_at, is_first, sent: Sent::default() });
        if controller == BUILDER {
            let (owner, content) = (key.clone(), widget.content());
            let declaration = Declaration { owner, content, wanted: BTreeSet::new(), prunes_from: None };
            oracle.declarations.insert(subject.1.clone(), declaration);
        }
        let memory = &mut oracle.memory;
        world.note(format_args!("run {number} of {subject:?} {key} starts on {replica:?}"));
        if !memory.running.insert((controller, key.clone())) {
            world.check(Err(format!("guarantee 13 or 36: {controller} runs {key} twice at once")));
        }
        let is_mourned = memory.last_runs.get(&subject).is_none_or(|last| last.may_be_of_leaver);
        let may_be_of_leaver =
            is_mourned && world.plan.follows_leavers() && widget.metadata.deletion_timestamp.is_some();
        let record = Record { may_be_of_leaver, number, replica, ..Record::default() };
        let last = memory.last_runs.insert(subject.clone(), record);
        if last.is_some_and(|last| last.replica != replica) {
            state.count("handovers");
        }
        drop(state);
        world.check(shared.check_start(controller, &widget));
        let filtered = shared.filters_widgets(controller);
        let run = Self { world, shared, cx, widget, subject, number };
        let scope =
            if may_be_of_leaver { Selection::all(Kind::Widget) } else { run.world.plan.scope(Kind::Widget) };
        run.saw(scope.named(&key), filtered, [&*run.widget]);
        run
    }

    pub(crate) fn has(&self, feature: Feature) -> bool {
        self.world.plan.has(feature)
    }

    pub(crate) async fn perform<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let result = CURRENT_RUN.scope(self.number, work).await;
        self.record(|record| record.succeeded = result.is_ok());
        if let Err(error) = &result {
            self.world.note(format_args!("run {} fails: {error}", self.number));
            let stale =
                error.downcast_ref::<kubeloop::Error>().is_some_and(|it| it.kind() == ErrorKind::Stale);
            if stale && self.world.plan.gentle {
                self.world.check(Err(format!("guarantee 19: a read waited in vain, with no fault: {error}")));
            }
        }
        result
    }

    /// A place where a run may be slow, fail, panic or hang.
    pub(crate) async fn stumble(&self) -> Result<()> {
        if self.world.strikes(Feature::FailingRuns) {
            match fastrand::u8(..6) {
                0 => std::panic::resume_unwind(Box::new("an injected panic")),
                1 => std::future::pending().await,
                2 | 3 => tokio::time::sleep(Duration::from_secs(2)).await,
                _ => bail!("an injected error"),
            }
        }
        if self.has(Feature::LongRuns) && self.world.state().stormy && one_in(6) {
            tokio::time::sleep(Duration::from_millis(fastrand::u64(..pick(&[500, 5000, 34_000])))).await;
        }
        jitter().await;
        Ok(())
    }

    pub(crate) async fn get<K: Simulated>(&self, name: &str) -> Result<Option<Arc<K>>> {
        let scope = self.world.plan.scope(K::KIND);
        // A fetch sees past the cache's selectors, and is tracked only within them.
        let found = if self.has(Feature::Fetches) && scope == Selection::all(K::KIND) {
            self.cx.fetch(name).await?.map(Arc::new)
        } else {
            self.cx.get(name).await?
        };
        self.saw(scope.named(&self.key(name)), self.is_filtered::<K>(), found.as_deref());
        Ok(found)
    }

    /// Lists in the object's namespace. `selection` is what the query and its cache amount to.
    pub(crate) async fn list<K: Simulated>(
        &self,
        cx: &Context,
        query: Query,
        selection: Selection,
    ) -> Result<Vec<Arc<K>>> {
        let namespace = self.cx.key().namespace();
        let found = cx.list::<K>(query.namespace(namespace.unwrap_or_default())).await?;
        let found = found.iter().map(kubeloop::Cached::decode).collect::<Result<Vec<_>, _>>()?;
        self.saw(selection.within(namespace), self.is_filtered::<K>(), found.iter().map(|object| &**object));
        Ok(found)
    }

    pub(crate) fn saw<'a, K: Simulated>(
        &self,
        selection: Selection,
        filtered: bool,
        objects: impl IntoIterator<Item = &'a K>,
    ) {
        let answer = objects.into_iter().map(|object| (Key::of(object), Seen::of(object))).collect();
        let read = Read { selection, answer, filtered };
        self.world.note(format_args!("run {} reads {read:?}", self.number));
        let state = self.world.state();
        // A restore takes acknowledged writes back.
        if !state.restored {
            self.world.check(state.oracle.check_read(&self.subject, &read, &state.server));
        }
        if let Some(life) = self.shared.replica {
            self.world.check(read.check_complete(&state.server, life.began_at));
        }
        drop(state);
        self.record(|record| record.reads.push(read));
    }

    /// Takes the result of a write.
    pub(crate) fn wrote<T>(&self, result: Result<T, kubeloop::Error>) -> Result<T> {
        let reply =
            result.inspect_err(|_| drop(self.world.state().oracle.latest_writes.remove(&self.number)))?;
        self.world.state().oracle.acknowledge(&self.subject, self.number);
        Ok(reply)
    }

    pub(crate) fn sent(&self) -> Sent {
        self.world.state().oracle.runs[self.number].sent
    }

    /// After an apply that succeeded, tells whether it was left unsent.
    pub(crate) fn count_if_skipped(&self, before: Sent) -> bool {
        let is_skipped = self.sent().writes == before.writes;
        if is_skipped {
            self.world.note(format_args!("run {} skips an apply", self.number));
            self.world.state().count("skipped applies");
        }
        is_skipped
    }

    /// This part must not be pruned.
    pub(crate) fn want(&self, name: &str) {
        let declarations = &mut self.world.state().oracle.declarations;
        declarations.get_mut(&self.subject.1).map(|declared| declared.wanted.insert(self.key(name)));
    }

    /// If this is the object's last run, this must hold in the end.
    pub(crate) fn wish(&self, kind: Kind, name: &str, pointer: &'static str, text: Option<&str>) {
        self.record(|record| record.wishes.push(((kind, self.key(name)), pointer, text.map(Into::into))));
    }

    fn is_filtered<K: Simulated>(&self) -> bool {
        K::KIND == Kind::ConfigMap && self.has(Feature::ConfigPredicate)
    }

    pub(crate) fn key(&self, name: &str) -> Key {
        Key::namespaced(self.cx.key().namespace().unwrap_or_default(), name)
    }

    pub(crate) fn record(&self, edit: impl FnOnce(&mut Record)) {
        self.world.state().oracle.memory.last_runs.get_mut(&self.subject).map(edit);
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.world.note(format_args!("run {} ends", self.number));
        self.world.state().oracle.memory.running.remove(&(self.subject.0, self.cx.key().clone()));
    }
}
