//! Kubernetes Events about the reconciled object.

mod outbox;
mod recorder;

use std::fmt::Display;

pub(super) use recorder::Recorder;

use super::Context;

/// The server's limits, in bytes.
const WORD_LIMIT: usize = 128;
const NOTE_LIMIT: usize = 1024;

/// Something that happened to an object, for [`Context::event`]. `kubectl describe` shows it.
///
/// The reason is a word for programs, such as `ScaledUp`, and is cut to 128 bytes. The note is a
/// sentence for people, and is cut to 1,024.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Event {
    warning: bool,
    reason: String,
    action: String,
    note: String,
}

impl Event {
    /// Things are going as they should.
    pub fn normal(reason: &str, note: impl Display) -> Self {
        Self {
            warning: false,
            reason: word(reason),
            action: "Reconcile".into(),
            note: cut(&note.to_string(), NOTE_LIMIT).into(),
        }
    }

    /// Somebody may need to act.
    pub fn warning(reason: &str, note: impl Display) -> Self {
        Self { warning: true, ..Self::normal(reason, note) }
    }

    /// What the controller did or failed to do, as a word. Default: `Reconcile`.
    pub fn action(self, action: &str) -> Self {
        Self { action: word(action), ..self }
    }
}

impl Context {
    /// Publishes an Event about the object being reconciled, in the background. It never fails or
    /// waits. The controller must declare [`emits_events`](crate::ControllerBuilder::emits_events).
    ///
    /// Repeats of an Event become one series with a count. An object gets 25 different Events of each
    /// type at once, and then one a minute. Delivery is not promised: the rest are dropped, as are
    /// those that the server refuses.
    pub fn event(&self, event: Event) {
        self.controller().recorder.record(self, event);
    }
}

/// The server refuses an empty one.
fn word(text: &str) -> String {
    if text.is_empty() { "Unspecified" } else { cut(text, WORD_LIMIT) }.into()
}

fn cut(text: &str, limit: usize) -> &str {
    &text[..text.floor_char_boundary(limit)]
}
