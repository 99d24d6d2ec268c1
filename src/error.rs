//! The one error type of this crate.

use std::{borrow::Cow, fmt, sync::Arc, time::Duration};

use kube::core::{Status, response::StatusCause};

/// Any error of the user's.
pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// How the server words an apply that has a field which the schema lacks, or one of the wrong type.
const SCHEMA_MISMATCH: &str = "failed to create typed";

/// Phrases that mark a refusal as one of that request alone. The server has no reason for them, and the code
/// may be 500 or 429.
pub(crate) const OWN_FAULTS: [&str; 5] = [
    "webhook",
    SCHEMA_MISMATCH,
    "failed to convert new object",
    "request is too large",
    "message larger than max",
];

/// The server answers any error that it has not classified with 500 and no reason, be it a quantity that does not
/// parse or a failure of its storage. These phrases mark the second sort, and a proxy's own 500.
pub(crate) const SERVER_FAULTS: [&str; 7] =
    ["etcd", "rpc error", "timed out", "deadline exceeded", "connection", "EOF", "Internal Server Error"];

/// What went wrong, in words that name the object or kind concerned and, where there is one, the fix.
///
/// An error never holds a value from a Secret.
#[derive(Clone)]
pub struct Error(Arc<Details>);

struct Details {
    kind: ErrorKind,
    message: String,
    status: Option<Status>,
}

/// The class of an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The server answered with a failure, which [`Error::status`] holds.
    Refused,
    /// No complete answer arrived. A write may have been applied all the same.
    Unreachable,
    /// The answer is not one that an API server gives, or is past a stated limit.
    Malformed,
    /// An object exists, but does not decode into its Rust type.
    Decode,
    /// The cache has not finished its first list, so it cannot tell absent from unseen.
    NotSynced,
    /// The cache did not catch up with an own write in time.
    Stale,
    /// The object was deleted, and another now has its name.
    Replaced,
    /// What was waited for did not happen in time.
    Timeout,
    /// The call cannot work as written: an undeclared kind, an unknown index, a bad selector.
    Usage,
    /// This process was the leader and could not renew its Lease, or another took it. A write also fails with
    /// this once its object has gone to another replica, or its manager has stopped.
    LeadershipLost,
    /// A background task, a cache's own task, the admin server or the `make` of a `create_once` failed.
    Task,
    /// The child belongs to another owner, or this controller did not make it and may not adopt it.
    NotOwned,
    /// The server does not serve the kind, as when its CRD is not installed.
    NotServed,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Details { kind, message: message.into(), status: None }))
    }

    pub(crate) fn usage(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    pub(crate) fn refused(message: String, status: Status) -> Self {
        Self(Arc::new(Details { kind: ErrorKind::Refused, message, status: Some(status) }))
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The server's answer, if it refused a request.
    pub fn status(&self) -> Option<&Status> {
        self.0.status.as_ref()
    }

    /// Whether the server refused a write because the object had changed.
    pub fn is_conflict(&self) -> bool {
        self.status().is_some_and(Status::is_conflict)
    }

    /// Whether the server has no such object, or no such kind.
    pub fn is_not_found(&self) -> bool {
        self.status().is_some_and(Status::is_not_found)
    }

    /// Whether a create was refused because the name is taken.
    pub fn is_already_exists(&self) -> bool {
        self.status().is_some_and(Status::is_already_exists)
    }

    /// Whether RBAC, a quota or an admission rule forbade the request.
    pub fn is_forbidden(&self) -> bool {
        self.status().is_some_and(Status::is_forbidden)
    }

    /// Whether the server found the object invalid.
    pub fn is_invalid(&self) -> bool {
        self.status().is_some_and(Status::is_invalid)
    }

    /// Whether the server asked to be tried later: it is overloaded, or a disruption budget bars an eviction.
    pub fn is_too_many_requests(&self) -> bool {
        self.code() == Some(429)
    }

    /// Whether the API server itself said that there is no such object. A bare 404 may come from a
    /// proxy in front of it, and says nothing of the object.
    pub(crate) fn is_absent(&self) -> bool {
        self.status().is_some_and(|status| status.reason == "NotFound")
    }

    /// Whether the server said that it cannot cope, as opposed to refusing one object. A webhook picks its own
    /// code, and a disruption budget answers an eviction with 429.
    pub(crate) fn is_overload(&self) -> bool {
        let Some(status) = self.status() else { return false };
        let mentions = |phrases: &[&str]| phrases.iter().any(|phrase| status.message.contains(phrase));
        let is_unclassified = status.code == 500 && status.reason.is_empty();
        matches!(status.code, 429 | 500..)
            && (!is_unclassified || mentions(&SERVER_FAULTS))
            && !mentions(&OWN_FAULTS)
            && !self.causes().any(|cause| cause.reason == "DisruptionBudget")
    }

    /// The same error, with advice at its end.
    pub(crate) fn with_fix(&self, fix: &str) -> Self {
        let Details { kind, message, status } = &*self.0;
        Self(Arc::new(Details { kind: *kind, message: format!("{message}; {fix}"), status: status.clone() }))
    }

    /// What the server found wrong, field by field.
    pub(crate) fn causes(&self) -> impl Iterator<Item = &StatusCause> {
        self.status()
            .and_then(|status| status.details.as_ref())
            .into_iter()
            .flat_map(|details| &details.causes)
    }

    /// How long the server asked to be left alone for.
    pub(crate) fn requested_wait(&self) -> Duration {
        let details = self.status().and_then(|status| status.details.as_ref());
        Duration::from_secs(details.map_or(0, |details| details.retry_after_seconds.into()))
    }

    pub(crate) fn code(&self) -> Option<u16> {
        self.status().map(|status| status.code)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

// `main` prints a returned error with `Debug`, so this is the sentence too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.message)
    }
}

impl std::error::Error for Error {}

/// An error and its causes, outermost first.
pub(crate) fn causes<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |error| error.source())
}

/// An error and its causes on one line. A cause that its wrapper already quotes is left out.
pub(crate) fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let mut line = String::new();
    // Each layer of a client puts this around the error of the one below, and it says nothing of its own.
    let is_layer = |cause: &&(dyn std::error::Error + 'static)| {
        matches!(cause.downcast_ref(), Some(kube::Error::Service(_)))
    };
    for cause in causes(error).filter(|cause| !is_layer(cause)).map(ToString::to_string) {
        if !line.contains(&cause) {
            line += if line.is_empty() { "" } else { ": " };
            line += &cause;
        }
    }
    line
}

/// At most `limit` bytes of `text`. The middle goes, as the server dumps a value before it gives the reason.
pub(crate) fn abridge(text: &str, limit: usize) -> Cow<'_, str> {
    const GAP: &str = " [...] ";
    if text.len() <= limit {
        return text.into();
    }
    let half = (limit - GAP.len()) / 2;
    [&text[..text.floor_char_boundary(half)], GAP, &text[text.ceil_char_boundary(text.len() - half)..]]
        .concat()
        .into()
}

/// The text that a panic was raised with.
pub(crate) fn panic_text(payload: &(dyn std::any::Any + Send)) -> &str {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    formatted.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or("no message")
}
