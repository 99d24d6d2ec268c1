//! Packed objects, indexes, and the budget of decoded ones.

mod entry;
mod intake;
mod pack;
mod query;
mod shelf;
mod table;

pub use entry::Cached;
pub(crate) use entry::{Identified, Identity};
pub(crate) use intake::{Callback, Intake, Storage};
pub(crate) use query::Filter;
pub use query::Query;
pub(crate) use shelf::Shelf;
pub(crate) use table::Table;

/// An entry for the tests of what is built on the store. `labels` is the inside of a JSON object.
#[cfg(test)]
pub(crate) fn sample(
    name: &str,
    uid: u64,
    version: u64,
    labels: &str,
) -> Cached<k8s_openapi::api::core::v1::ConfigMap> {
    use crate::wire::{Decoder, Encoding, Header};

    let json = format!(
        r#"{{"metadata":{{"namespace":"ns","name":"{name}","uid":"{uid}","resourceVersion":"{version}","labels":{{{labels}}}}}}}"#
    );
    let (encoding, bytes) = (Encoding::Json, json.as_bytes());
    let incoming = crate::watch::Incoming { header: Header::scan(encoding, bytes).unwrap(), encoding, bytes };
    let watch = crate::Watch::all();
    let shelf = Shelf::new(watch.scope.kind, Decoder::JSON);
    Intake::new(watch.storage, shelf.into()).entry(incoming.header.key(), &incoming, None)
}
