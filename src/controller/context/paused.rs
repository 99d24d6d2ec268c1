//! The condition that shows that an object is paused.

use kube::api::ObjectMeta;

use super::handle::Context;
use crate::{
    Error, ErrorKind, Object,
    controller::pause::{PAUSED, is_paused},
};

const CONDITION: &str = "Paused";
const REASON: &str = "PausedByAnnotation";

impl Context {
    pub(in crate::controller) fn heeds_pause(&self, object: &ObjectMeta) -> bool {
        let is_ignored = self.draft().is_some_and(|draft| draft.ignores_pause);
        is_paused(object) && object.deletion_timestamp.is_none() && !is_ignored
    }

    /// Whether this run is to do nothing. If not, it will take away the condition of an earlier pause.
    pub(in crate::controller) fn check_pause(&self, object: &ObjectMeta) -> bool {
        if self.heeds_pause(object) {
            self.run.memory.lock().is_clear_of_pause = false;
            return true;
        }
        if self.shows_pause() && !self.run.memory.lock().is_clear_of_pause {
            let has_condition = self.has_pause_condition();
            self.run.memory.lock().is_clear_of_pause = !has_condition;
            if has_condition {
                self.remove_condition(CONDITION);
            }
        }
        false
    }

    pub(in crate::controller) async fn report_pause<K: Object>(&self) -> Result<(), Error> {
        if let Some(draft) = self.draft() {
            draft.note_paused();
        }
        if !self.shows_pause() {
            return Ok(());
        }
        self.set_condition(CONDITION, true, REASON, format!("remove the annotation {PAUSED} to resume"));
        let result = self.flush_conditions::<K>().await;
        self.own_object().declared.clear_conditions();
        match result {
            // The kind has no conditions, or they are not this controller's to write. It is paused all the same.
            Err(error)
                if error.kind() == ErrorKind::Usage || matches!(error.code(), Some(403 | 404 | 422)) =>
            {
                tracing::info!("the object is paused, and its status cannot say so: {error}");
                Ok(())
            }
            result => result,
        }
    }

    /// The status of a built-in kind belongs to Kubernetes' own controllers.
    fn shows_pause(&self) -> bool {
        self.controller().options.reports_readiness || !self.controller().kind.is_built_in()
    }

    /// The first run of every object asks this, so it searches the cached bytes and decodes nothing.
    fn has_pause_condition(&self) -> bool {
        let sources = self.controller().sources();
        let entry = sources.first().and_then(|primary| primary.look(|cache| cache.entry(self.key())));
        let stored = entry.and_then(|entry| entry.stored().ok());
        stored.is_some_and(|(_, bytes)| memchr::memmem::find(&bytes, REASON.as_bytes()).is_some())
    }
}
