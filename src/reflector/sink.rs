//! What a reflector tells the cache that it fills.

use super::{discovery::Presence, target::Incoming};
use crate::Error;

/// Receives the contents of one target. `rewound` means that the server was restored from a backup, so
/// that its versions went backwards.
pub(crate) trait Sink: Send + Sync {
    /// A list starts, and replaces any that has not ended.
    fn list_started(&mut self, rewound: bool);
    fn put(&mut self, object: &Incoming<'_>);
    fn delete(&mut self, object: &Incoming<'_>);
    /// Whatever was not put since the list started is gone.
    fn list_ended(&mut self, version: &str, rewound: bool);
    fn bookmark(&mut self, version: &str);
    /// The server sent something that could be read.
    fn contact(&mut self);
    /// A watch is established.
    fn watching(&mut self);
    /// A list or a watch failed. `presence` is what discovery said, if the error left that in doubt.
    fn failed(&mut self, error: Error, presence: Presence);
    /// The answer to a check could not be read. The watch goes on without it.
    fn check_skipped(&mut self, error: Error);
    /// The server does not serve an optional kind.
    fn not_served(&mut self);
}
