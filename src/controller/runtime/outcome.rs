//! Turns what a run returned into what the core and the log need.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::{
    Error,
    controller::{
        action::{Action, Failure},
        core::{ERROR_LIMIT, Ending, Next},
    },
    error::{abridge, causes, panic_text},
};

/// How a run went, with any error already in words.
pub(super) struct Outcome {
    pub(super) ending: Ending,
    pub(super) next: Next,
    pub(super) failure: Option<(Failure, String)>,
    /// The failure, as the status page shows it.
    pub(super) summary: Option<Box<str>>,
}

impl Outcome {
    /// An error's `Display` and `source` are the user's code too.
    pub(super) fn of(result: Result<Action, Failure>) -> Self {
        let examine = |result: Result<Action, Failure>| {
            let (ending, next) = classify(&result);
            let failure = result.err().map(|failure| (failure.clone(), failure.to_string()));
            let summary = failure.as_ref().map(|(failure, text)| summarise(failure, text));
            Self { ending, next, failure, summary }
        };
        catch_unwind(AssertUnwindSafe(|| examine(result)))
            .unwrap_or_else(|panic| examine(Err(Failure::Panic(panic_text(&*panic).into()))))
    }
}

/// The API server gives its reason last, and anybody else first.
fn summarise(failure: &Failure, text: &str) -> Box<str> {
    match failure {
        Failure::Error(error)
            if causes(&**error).any(|cause| cause.is::<Error>() || cause.is::<kube::Error>()) =>
        {
            abridge(text, ERROR_LIMIT).into()
        }
        _ => text[..text.floor_char_boundary(ERROR_LIMIT)].into(),
    }
}

fn classify(result: &Result<Action, Failure>) -> (Ending, Next) {
    match result {
        Ok(Action { requeue: None }) => (Ending::Success, Next::Succeeded { requeue: None }),
        Ok(Action { requeue }) => (Ending::Requeue, Next::Succeeded { requeue: *requeue }),
        Err(Failure::Panic(_)) => (Ending::Panic, Next::BackOff),
        Err(Failure::Timeout(_)) => (Ending::Timeout, Next::BackOff),
        Err(failure) if failure.is_terminal() => (Ending::TerminalError, failure.next()),
        Err(failure) => (Ending::Error, failure.next()),
    }
}
