//! Waiting for conditions.

use std::{panic::Location, time::Duration};

use tokio::time::{Instant, sleep, timeout};

use crate::Error;

/// How long a test waits for a condition.
pub(crate) const PATIENCE: Duration = Duration::from_mins(1);
/// Servers start in seconds, but many may be starting at once on a small machine.
const SETUP_PATIENCE: Duration = Duration::from_mins(3);
const SHORTEST_POLL_INTERVAL: Duration = Duration::from_millis(20);
/// Each poll may be a request, so a long wait polls less often: this many times in the time that has passed.
const POLLS_PER_WAIT: u32 = 50;
const SETUP_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// Whatever won a race for a server's port may accept connections and never answer.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(10);

/// What a condition of [`eventually`] may answer: a `bool` or an `Option`.
pub trait Outcome: sealed::Sealed {
    /// What the wait returns.
    type Value;

    #[doc(hidden)]
    fn into_value(self) -> Option<Self::Value>;
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for bool {}
    impl<T> Sealed for Option<T> {}
}

impl Outcome for bool {
    type Value = ();

    fn into_value(self) -> Option<()> {
        self.then_some(())
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;

    fn into_value(self) -> Option<T> {
        self
    }
}

/// Polls `condition` until it answers `true` or `Some`, and returns what the `Some` held.
///
/// ```
/// # async fn test(maps: kube::Api<k8s_openapi::api::core::v1::ConfigMap>) {
/// let map = kubeloop_testkit::eventually("the map to exist", || async { maps.get("a").await.ok() }).await;
/// # }
/// ```
///
/// # Panics
///
/// After 60 seconds, naming `what` and the caller's line, also if the condition itself hangs.
#[track_caller]
pub fn eventually<F, O>(what: &str, mut condition: impl FnMut() -> F) -> impl Future<Output = O::Value>
where
    F: Future<Output = O>,
    O: Outcome,
{
    let caller = Location::caller();
    async move {
        let start = Instant::now();
        let poll = async {
            loop {
                if let Some(value) = condition().await.into_value() {
                    return value;
                }
                sleep(SHORTEST_POLL_INTERVAL.max(start.elapsed() / POLLS_PER_WAIT)).await;
            }
        };
        let outcome = timeout(PATIENCE, poll).await;
        outcome.unwrap_or_else(|_| panic!("waited {PATIENCE:?} in vain for {what} (at {caller})"))
    }
}

/// Repeats `attempt` until it succeeds. The error quotes the last reason that it gave.
pub(crate) async fn until_ready<T, F>(what: &str, mut attempt: impl FnMut() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, String>>,
{
    let deadline = std::time::Instant::now() + SETUP_PATIENCE;
    loop {
        let reason = match timeout(ATTEMPT_TIMEOUT, attempt()).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(reason)) => reason,
            Err(_) => "no answer".to_owned(),
        };
        if std::time::Instant::now() > deadline {
            return Err(Error::Timeout { what: what.to_owned(), reason });
        }
        sleep(SETUP_POLL_INTERVAL).await;
    }
}

/// Runs file or process work off the async threads.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
