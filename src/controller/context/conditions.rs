//! The conditions of the reconciled object: those of readiness, and the reconciler's own.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;

use super::handle::Context;
use crate::{
    Action, Error, Failure, Object,
    resource::version::reached,
    status::{RunFailure, SetConditions, Wanted, conditions_manager, remove_blank_readiness},
    write::{Body, Facts, Live, Request, Seen, Snapshot, Subresource, Verb},
};

/// Whether a Rust type can hold an object.
type Decodes = fn(&Snapshot) -> bool;

impl Context {
    /// Keeps this run from being [reported](crate::ControllerBuilder::reports_readiness) as ready, because it waits
    /// for `what`, which is not one of its children: `cx.not_ready("the DNS record")`.
    pub fn not_ready(&self, what: impl Into<String>) {
        self.own_object().declared.wait_for(what.into());
    }

    /// Sets a condition of the reconciled object when the run ends, however it ends. It stays until a run sets it
    /// again or [removes](Self::remove_condition) it. Other conditions are left as they are, and nothing is written
    /// while nothing changes.
    ///
    /// `status` is `true`, `false`, or `None` for `Unknown`. `reason` is one word in CamelCase, and `message` is for
    /// people.
    ///
    /// Under [`reports_readiness`](crate::ControllerBuilder::reports_readiness), setting `Ready`, `Reconciling` or
    /// `Stalled` gives this run's reason and message for all three. It can make the object less ready, and never
    /// more. With an empty message, kubeloop's own is used, such as the run's error.
    ///
    /// ```no_run
    /// # fn example(cx: kubeloop::Context) {
    /// cx.set_condition("BackedUp", true, "SnapshotTaken", "the last snapshot is from today");
    /// cx.set_condition("Ready", false, "LicenceMissing", "the Secret \"licence\" does not exist");
    /// # }
    /// ```
    pub fn set_condition(
        &self,
        type_: &str,
        status: impl Into<Option<bool>>,
        reason: &str,
        message: impl Into<String>,
    ) {
        self.own_object().declared.set(type_, status.into(), reason, message.into());
    }

    /// Removes a condition of the reconciled object when the run ends, if it has one of this type.
    pub fn remove_condition(&self, type_: &str) {
        self.own_object().declared.remove(type_);
    }

    /// Reports a run that met no failure. The object runs again when time alone will make a child count as failed.
    pub(in crate::controller) fn report_success<K: Object>(
        &self,
        action: Action,
    ) -> impl Future<Output = Result<Action, Error>> {
        Box::pin(self.report_children(action, decodes::<K>))
    }

    pub(in crate::controller) async fn report_failure<K: Object>(
        &self,
        failure: &Failure,
        message: &str,
    ) -> Result<(), Error> {
        let failure = RunFailure { message, is_terminal: failure.is_terminal() };
        let wanted = self.own_object().declared.with_readiness(
            Some(failure),
            &BTreeMap::new(),
            &self.controller().options.reasons,
        );
        self.write_conditions(wanted, decodes::<K>).await
    }

    /// Writes the conditions that have been set, and that no report of readiness has taken with it.
    pub(in crate::controller) async fn flush_conditions<K: Object>(&self) -> Result<(), Error> {
        if !self.own_object().declared.has_conditions() {
            return Ok(());
        }
        let mut wanted = self.own_object().declared.alone();
        if self.controller().options.reports_readiness {
            wanted.never_ready();
        }
        match Box::pin(self.write_conditions(wanted, decodes::<K>)).await {
            // Its cleanup has let it go.
            Err(error) if error.is_absent() && !self.own_object().is_alive() => Ok(()),
            result => result,
        }
    }

    /// The same apply of the object's own status, if that would erase conditions which it does not mean to set.
    pub(super) fn without_blank_readiness(&self, apply: &Request) -> Result<Option<Request>, Error> {
        let leaves_conditions_to_us =
            self.controller().options.reports_readiness || self.own_object().declared.has_conditions();
        let Some(manifest) =
            apply.manifest().filter(|_| leaves_conditions_to_us && self.is_own(&apply.target))
        else {
            return Ok(None);
        };
        let mut content = manifest.content()?;
        if !content
            .get_mut("status")
            .and_then(|status| status.as_object_mut())
            .is_some_and(remove_blank_readiness)
        {
            return Ok(None);
        }
        let mut manifest = manifest.clone();
        manifest.set_content(&content);
        Ok(Some(Request { body: manifest.into(), ..apply.clone() }))
    }

    async fn report_children(&self, action: Action, decodes: Decodes) -> Result<Action, Error> {
        let unready = self.unready_children().await?;
        let first_to_fail = unready.values().filter_map(|child| child.fails_at).min();
        let children =
            unready.into_iter().map(|(address, child)| (address.to_string(), child.readiness)).collect();
        let wanted =
            self.own_object().declared.with_readiness(None, &children, &self.controller().options.reasons);
        self.write_conditions(wanted, decodes).await?;
        let Some(deadline) = first_to_fail else { return Ok(action) };
        Ok(action.at_the_latest(Timestamp::now().duration_until(deadline).try_into().unwrap_or_default()))
    }

    async fn write_conditions(&self, wanted: Wanted, decodes: Decodes) -> Result<(), Error> {
        let controller = self.controller();
        let target = self.run.parent.target.clone();
        let request = Request {
            subresource: Some(Subresource::Status),
            manager: conditions_manager(&controller.name).into(),
            ..self.own_request(target.clone(), Verb::JsonPatch, Body::None)
        };
        let generation = self.own_object().observed_generation();
        let mut intent = SetConditions::new(request, wanted, generation, Timestamp::now(), decodes);
        intent.schema = controller.condition_schema.lock().clone();
        let object =
            self.newest_own_object().map_or(Seen::Unknown, |object| Seen::Present(Live::new(object)));
        let outcome = self.drive(target, &mut intent, Facts { object, ..self.facts() }, None).await;
        controller.condition_schema.lock().merge(intent.schema);
        outcome?;
        self.own_object().declared.clear_conditions();
        Ok(())
    }

    /// From the last reply to this run, or from the cache if that has a later version.
    pub(super) fn newest_own_object(&self) -> Option<Snapshot> {
        let sources = self.controller().sources();
        let source = sources.first()?;
        let entry =
            source.look(|cache| cache.entry(self.key())).filter(|it| it.identity().uid() == self.uid());
        let target = self.run.parent.target.clone();
        let cached =
            entry.map(|entry| Snapshot::cached(target, entry, source.decoder, source.holds_whole_objects()));
        let Some(replied) = self.own_object().stored.clone() else { return cached };
        let later = cached.filter(|cached| {
            !reached(replied.version(), cached.version()) && reached(cached.version(), replied.version())
        });
        later.or(Some(replied))
    }
}

fn decodes<K: Object>(object: &Snapshot) -> bool {
    object.decode::<K>().is_ok()
}
