//! The course of a run: the finalizer goes on, the reconciler or the cleanup is called, and the finalizer comes off.

use std::{sync::Arc, time::Duration};

use super::run::{Program, Standing};
use crate::{
    Object,
    controller::{
        action::{Action, Cleanup, Failure},
        context::{Claimed, Context},
    },
};

impl<K: Object> Program<K> {
    pub(super) async fn serve(
        &self,
        mut object: Arc<K>,
        standing: Standing,
        cx: &Context,
    ) -> Result<Action, Failure> {
        if standing == Standing::Left {
            return Box::pin(self.serve_deleting(object, standing, cx)).await;
        }
        let is_selected = standing == Standing::Selected;
        if cx.check_pause(object.meta()) {
            // An object is often paused while it is handed over.
            claim(standing, cx).await?;
            Box::pin(cx.report_pause::<K>()).await.map_err(Failure::error)?;
            return Ok(Action::await_change());
        }
        let needs_finalizer = |object: &K| self.needs_finalizer.as_ref().is_none_or(|needs| needs(object));
        let mut is_needed = is_selected && needs_finalizer(&object);
        // The cleanup deletes things, so the cache's word that the need has ended is not enough.
        if is_selected && !is_needed && cx.has_any_finalizer(&self.controller.cleanup_finalizers) {
            let current = Box::pin(self.current(cx)).await.map_err(Failure::error)?;
            let Some(current) = current else { return Ok(Action::await_change()) };
            is_needed = needs_finalizer(&current);
            object = current;
        }
        let finalizer = self.controller.options.finalizers.first().filter(|_| is_needed);
        let was_written = object.meta().deletion_timestamp.is_none() && self.hold(finalizer, cx).await?;
        let claimed = claim(standing, cx).await?;
        if claimed == Claimed::Lost {
            return Ok(Action::await_change());
        }
        if was_written || claimed == Claimed::Written {
            let Some(stored) = cx.stored_object() else { return Ok(Action::await_change()) };
            object = self.shaped(cx, &stored).map_err(Failure::error)?;
        }
        if object.meta().deletion_timestamp.is_some() {
            return Box::pin(self.serve_deleting(object, standing, cx)).await;
        }
        let is_held = cx.has_any_finalizer(&self.controller.cleanup_finalizers);
        if finalizer.is_none() && is_held {
            match Box::pin(self.clean_up(object.clone(), cx)).await? {
                Cleanup::Pending(after) => return Ok(Action::requeue(after)),
                // Taking the finalizer off is an own write, so nothing else would bring the reconciler back.
                Cleanup::Done if is_selected => return Ok(Action::requeue(Duration::ZERO)),
                Cleanup::Done => {}
            }
        }
        if !is_selected {
            Box::pin(cx.release_if_childless()).await.map_err(Failure::error)?;
            return Ok(Action::await_change());
        }
        // One that could not be given its finalizer has left the selectors.
        if finalizer.is_some() && !is_held {
            return Ok(Action::await_change());
        }
        let result = (self.reconcile)(object.clone(), cx.clone()).await;
        // The run's own write may have taken it off, and that write will not wake the object.
        self.hold(finalizer, cx).await?;
        claim(standing, cx).await?;
        let action = cx.conclude(result?).await?;
        if self.controller.options.reports_readiness {
            return cx.report_success::<K>(action).await.map_err(Failure::error);
        }
        Ok(action)
    }

    /// Puts the finalizer on, in place of any predecessor's. Tells whether that took a request.
    async fn hold(&self, finalizer: Option<&String>, cx: &Context) -> Result<bool, Failure> {
        let Some(name) = finalizer else { return Ok(false) };
        let former = &self.controller.identity.former_finalizers;
        let is_stranded = |old: &String| old != name && cx.has_any_finalizer(std::slice::from_ref(old));
        if cx.has_any_finalizer(std::slice::from_ref(name)) && !former.iter().any(is_stranded) {
            return Ok(false);
        }
        Box::pin(cx.edit_finalizers(Some(name), former)).await.map_err(Failure::error)?;
        Ok(true)
    }

    async fn serve_deleting(
        &self,
        object: Arc<K>,
        standing: Standing,
        cx: &Context,
    ) -> Result<Action, Failure> {
        if let Cleanup::Pending(after) = self.clean_up(object.clone(), cx).await? {
            return Ok(Action::requeue(after));
        }
        // Before the reconciler, so that one which fails on a deleting object does not keep it for ever.
        cx.finalize_outside_children().await.map_err(Failure::error)?;
        if self.cleanup.is_some() || standing == Standing::Left {
            return Ok(Action::await_change());
        }
        cx.conclude((self.reconcile)(object, cx.clone()).await?).await
    }

    /// Calls the cleanup if the object has the finalizer or a predecessor's, and takes those off once it is done.
    async fn clean_up(&self, object: Arc<K>, cx: &Context) -> Result<Cleanup, Failure> {
        let finalizers = &self.controller.cleanup_finalizers;
        if !cx.has_any_finalizer(finalizers) {
            return Ok(Cleanup::Done);
        }
        if let Some(cleanup) = &self.cleanup {
            cx.begin_cleanup();
            if let Cleanup::Pending(after) = cleanup(object, cx.clone()).await? {
                return Ok(Cleanup::Pending(after));
            }
        }
        cx.edit_finalizers(None, finalizers).await.map_err(Failure::error)?;
        Ok(Cleanup::Done)
    }
}

async fn claim(standing: Standing, cx: &Context) -> Result<Claimed, Failure> {
    if standing != Standing::Selected {
        return Ok(Claimed::Unchanged);
    }
    cx.claim_finalizers().await.map_err(Failure::error)
}
