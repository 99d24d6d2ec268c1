//! What a write is to achieve, and the steps that it can ask for.

use std::{ops::ControlFlow, sync::Arc};

use super::{
    facts::{Facts, Seen},
    request::Request,
    snapshot::{Live, Snapshot},
};
use crate::Error;

/// What a write needs next. Each but the last is answered with the `Machine` method that it names.
pub(crate) enum Step {
    /// Get the object from the server: `fetched`.
    Fetch,
    Ask(Question),
    /// Prepare the owner for a child that no reference can tie to it: `owner_changed`.
    HoldOwner,
    /// `answered`.
    Send(Box<Request>),
    Done(Outcome),
}

impl Step {
    pub(crate) fn send(request: Request) -> Self {
        Self::Send(Box::new(request))
    }
}

impl Facts {
    /// For a write that has nothing to do if its object is absent: the whole object, or else the step to take.
    pub(crate) fn whole_object(&self) -> Result<ControlFlow<Step, Arc<Live>>, Error> {
        Ok(match &self.object {
            Seen::Absent(_) => ControlFlow::Break(Step::Done(Outcome::Nothing)),
            Seen::Unreadable(error) => return Err(error.clone()),
            // A transform may have cut what the write goes by, such as the annotation that spares a child.
            Seen::Present(live) if live.is_whole() => ControlFlow::Continue(live.clone()),
            _ => ControlFlow::Break(Step::Fetch),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Question {
    /// How does the owner stand on the server? `owner_fetched`.
    Owner,
    /// Does the owner that was just fetched read as the run was given it? `Facts::is_owner_as_given`.
    IsOwnerAsGiven,
    /// Is the owner still within the controller's selectors? `Facts::is_owner_selected`.
    IsOwnerSelected,
    /// Does the kind have the `scale` subresource? `Facts::has_scale`.
    HasScale,
}

#[derive(Clone)]
pub(crate) enum Outcome {
    /// The server's reply.
    Written(Snapshot),
    /// The object is as it should be, or is not this write's to change.
    Untouched(Snapshot),
    /// There is no object to give.
    Nothing,
}

impl Outcome {
    /// For a write that has nothing to do if its object has gone.
    pub(crate) fn unless_absent(answer: Result<Snapshot, Error>) -> Result<Self, Error> {
        match answer {
            Err(error) if error.is_absent() => Ok(Self::Nothing),
            answer => answer.map(Self::Written),
        }
    }

    pub(crate) fn is_written(&self) -> bool {
        matches!(self, Self::Written(_))
    }

    pub(crate) fn object(&self) -> Option<&Snapshot> {
        match self {
            Self::Written(object) | Self::Untouched(object) => Some(object),
            Self::Nothing => None,
        }
    }

    pub(crate) fn into_object(self) -> Option<Snapshot> {
        match self {
            Self::Written(object) | Self::Untouched(object) => Some(object),
            Self::Nothing => None,
        }
    }
}

/// What a write is to achieve. It sees no conflict: after one, it is simply asked again, with fewer facts.
pub(crate) trait Intent: Send {
    /// An error ends the write.
    fn decide(&mut self, facts: &mut Facts) -> Result<Step, Error>;

    /// Takes the answer to a request. With no outcome and no error, it is asked to decide again.
    fn answered(
        &mut self,
        facts: &mut Facts,
        request: &Request,
        answer: Result<Snapshot, Error>,
    ) -> Result<Option<Outcome>, Error>;
}
