//! This process's part in an election or among shards, ready to start.

use futures::future::BoxFuture;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{Error, controller::Signals, lease::Standing};

/// Its token is cancelled once this process is to resign.
type TakePart = Box<dyn FnOnce(Signals, CancellationToken) -> BoxFuture<'static, Result<(), Error>> + Send>;

pub(super) struct Coordination {
    pub(super) has_shards: bool,
    pub(super) standing: watch::Receiver<Standing>,
    pub(super) take_part: TakePart,
}
