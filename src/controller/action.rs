//! How a run can end.

use std::{error::Error as StdError, fmt, sync::Arc, time::Duration};

use super::core::Next;
use crate::error::{BoxError, causes, describe};

/// What a successful run asks for next. It replaces whatever an earlier run asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Action {
    pub(crate) requeue: Option<Duration>,
}

impl Action {
    /// Run again when something changes.
    pub const fn await_change() -> Self {
        Self { requeue: None }
    }

    /// Run again after this long, or sooner if something changes.
    pub const fn requeue(after: Duration) -> Self {
        Self { requeue: Some(after) }
    }

    pub(super) fn at_the_latest(self, after: Duration) -> Self {
        Self::requeue(self.requeue.map_or(after, |own| own.min(after)))
    }
}

/// The answer of a finalizer's cleanup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
#[non_exhaustive]
pub enum Cleanup {
    /// Nothing is left, so the finalizer is removed.
    Done,
    /// Not yet: call again after this long, or sooner if something changes. This is not an error.
    Pending(Duration),
}

/// Wraps an error to choose its retry, in place of the exponential backoff.
///
/// It is found anywhere among the causes of the error that a run returns, so it works through
/// `anyhow`, `#[from]` and `#[error(transparent)]`.
///
/// ```
/// # use kubeloop::Retry;
/// # fn check(replicas: i32) -> anyhow::Result<()> {
/// if replicas < 0 {
///     return Err(Retry::never("spec.replicas is negative").into());
/// }
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Retry(Marked);

/// A wrapper may hide the outermost error's type, but never that of its source.
#[derive(Debug)]
struct Marked {
    next: Next,
    error: BoxError,
}

impl Retry {
    /// A terminal error: the object runs again only when something changes, at a resync, or for a write that kubeloop
    /// had to put off.
    pub fn never(error: impl Into<BoxError>) -> Self {
        Self(Marked { next: Next::Failed { retry: None }, error: error.into() })
    }

    /// The object runs again after this long, or sooner if something changes.
    pub fn after(delay: Duration, error: impl Into<BoxError>) -> Self {
        Self(Marked { next: Next::Failed { retry: Some(delay) }, error: error.into() })
    }

    /// For a run that kubeloop fails after its reconciler has asked for this requeue.
    pub(super) fn backoff_up_to(requeue: Option<Duration>, error: impl Into<BoxError>) -> Self {
        Self(Marked { next: Next::BackOffUpTo(requeue.unwrap_or(Duration::MAX)), error: error.into() })
    }
}

impl fmt::Display for Retry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Marked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl StdError for Retry {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&self.0)
    }
}

impl StdError for Marked {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(&*self.error)
    }
}

/// Why a run failed. It displays as the error with its causes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Failure {
    /// The reconciler or the cleanup returned this error, or kubeloop met it on their behalf.
    Error(Arc<dyn StdError + Send + Sync>),
    /// It panicked with this message.
    Panic(String),
    /// It was cancelled after running for this long.
    Timeout(Duration),
}

impl Failure {
    pub(super) fn error(error: impl Into<BoxError>) -> Self {
        Self::Error(error.into().into())
    }

    /// When the object is to run again, as a [`Retry`] may have chosen.
    pub(super) fn next(&self) -> Next {
        let Self::Error(error) = self else { return Next::BackOff };
        causes(&**error)
            .find_map(|cause| cause.downcast_ref::<Marked>())
            .map_or(Next::BackOff, |marked| marked.next)
    }

    pub(super) fn is_terminal(&self) -> bool {
        matches!(self.next(), Next::Failed { retry: None })
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Error(error) => f.write_str(&describe(&**error)),
            Self::Panic(message) => write!(f, "panicked: {message}"),
            Self::Timeout(limit) => write!(f, "cancelled at the run timeout of {limit:?}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, thiserror::Error)]
    #[error(transparent)]
    struct Wrapper(#[from] Retry);

    #[test]
    fn a_chosen_retry_is_found_through_wrappers() {
        let retry = || Retry::never("bad spec");
        let in_anyhow = || anyhow::Error::from(retry());
        for failure in
            [Failure::error(retry()), Failure::error(Wrapper(retry())), Failure::error(in_anyhow())]
        {
            assert_eq!((failure.is_terminal(), failure.to_string()), (true, "bad spec".into()));
        }
        assert!(Failure::error(in_anyhow().context("outer")).is_terminal());
        assert!(matches!(Failure::error("plain").next(), Next::BackOff));
    }
}
