//! Deletes one child that a run left out.

use std::ops::ControlFlow;

use super::claim::Parent;
use crate::{
    Error,
    write::{Facts, Intent, Outcome, Request, Snapshot, Step, set_default_propagation},
};

pub(crate) struct PruneChild {
    pub(crate) parent: Parent,
    /// The delete, with the child's UID.
    pub(crate) request: Request,
}

impl Intent for PruneChild {
    fn decide(&mut self, facts: &mut Facts) -> Result<Step, Error> {
        let live = match facts.whole_object()? {
            ControlFlow::Continue(live) => live,
            ControlFlow::Break(step) => return Ok(step),
        };
        if self.request.uid.as_deref() != Some(live.uid()) || !self.parent.may_prune(&live)? {
            return Ok(Step::Done(Outcome::Untouched(live.snapshot())));
        }
        let mut request = self.request.clone();
        set_default_propagation(&mut request, &live.metadata()?.finalizers);
        // The child may be orphaned or spared at any moment, so one that never rests is not deleted on trust.
        request.version = Some(live.version().into());
        Ok(Step::send(request))
    }

    fn answered(
        &mut self,
        _: &mut Facts,
        _: &Request,
        answer: Result<Snapshot, Error>,
    ) -> Result<Option<Outcome>, Error> {
        Outcome::unless_absent(answer).map(Some)
    }
}
