//! Sends one request that changes an object, and tells the core and the run what its reply shows.

use serde_json::Value;
use tokio::time::Instant;

use super::handle::Context;
use crate::{
    Error, Key,
    controller::{
        core::{Barrier, Effect, Receipt, SourceId, Transition, WriteOutcome},
        members,
    },
    resource::Address,
    wire::{Header, Reply},
    write::{Purpose, Request, SentApply, Snapshot, Subresource, Verb},
};

impl Context {
    /// `contested` is the version at which an earlier attempt met a conflict.
    pub(super) async fn send(&self, request: &Request, contested: Option<&str>) -> Result<Snapshot, Error> {
        if request.verb != Verb::Create {
            request.target.check_name()?;
        }
        if let Some(draft) = self.draft() {
            let reply = Box::pin(draft.preview(self.caller(), request)).await?;
            self.note_own_reply(request, &reply);
            return Ok(reply);
        }
        if let (Purpose::Apply(why), None) = (&request.purpose, contested) {
            self.controller().applies.count_sent();
            let (target, is_status) = (request.target.clone(), request.is_status());
            self.run.ledger.explain_apply(SentApply { target, is_status, why: why.clone() });
        }
        let mut pending = None;
        let begin = || {
            if !request.options.dry_run {
                pending.get_or_insert_with(|| PendingWrite::begin(self, request));
            }
            request.to_http()
        };
        let answer = self.caller().write(request.call(), begin).await;
        if let Some(mut pending) = pending {
            pending.end(request, contested, answer.as_ref())?;
        }
        let Reply { encoding, bytes, .. } = answer?;
        let reply = Snapshot::reply(request.target.clone(), encoding, bytes, request.decoder);
        self.log_write(request);
        self.note_own_reply(request, &reply);
        Ok(reply)
    }

    fn note_own_reply(&self, request: &Request, reply: &Snapshot) {
        if request.options.dry_run || !self.is_own(&request.target) || reply.uid() != self.uid() {
            return;
        }
        // A write of a custom resource's status leaves the rest of its metadata as it was.
        let keeps_metadata = request.is_status() && !request.target.kind.is_built_in();
        if keeps_metadata && self.own_object().try_take_status_reply(request, reply) {
            return;
        }
        let metadata = reply.metadata().ok().filter(|_| request.subresource != Some(Subresource::Scale));
        let mut own = self.own_object();
        own.advanced(request, reply.version());
        if let Some(metadata) = metadata {
            own.replied(reply.clone(), metadata);
        }
    }

    /// For what the reconciler did not call for by name.
    fn log_write(&self, request: &Request) {
        let target = &request.target;
        let done = match request.purpose {
            Purpose::Adopt(was) => format!("adopted {target}, which {was}"),
            Purpose::Recreate => format!("deleted {target} to make it again, as a field is immutable"),
            Purpose::Prune => format!("pruned {target}"),
            Purpose::Call | Purpose::Apply(_) | Purpose::Bookkeeping | Purpose::Trial => return,
        };
        let dry_run = request.options.dry_run.then_some(true);
        tracing::info!(controller = &*self.controller().name, object = %self.key(), dry_run, "{done}");
    }
}

/// A write with no reply yet. Dropping it, for whatever reason, releases the changes that were held for it.
struct PendingWrite<'a> {
    cx: &'a Context,
    address: Address,
    /// The UID that each cache had for the target when the write was sent.
    held: Vec<(SourceId, String)>,
    outcome: WriteOutcome,
}

impl<'a> PendingWrite<'a> {
    fn begin(cx: &'a Context, request: &Request) -> Self {
        let address = request.target.address();
        let sources = cx.controller().sources();
        let sources = sources.iter().filter(|source| source.info.resource == address.resource);
        let held =
            sources.filter_map(|source| Some((source.info.id, source.held(&address.key)?.0))).collect();
        if cx.is_own(&request.target) {
            cx.own_object().was_written = true;
        }
        cx.controller().core().write_sent(cx.id(), address.clone(), Instant::now());
        Self { cx, address, held, outcome: WriteOutcome::Lost }
    }

    fn end(
        &mut self,
        request: &Request,
        contested: Option<&str>,
        answer: Result<&Reply, &Error>,
    ) -> Result<(), Error> {
        let receipt = match (answer, self.held.first()) {
            (Ok(reply), _) => self.receipt(request, reply)?,
            // A cache still holds the object, and must not show it after this.
            (Err(error), Some((_, uid))) if request.verb == Verb::Delete && error.is_absent() => {
                Some(receipt(self.address.key.clone(), self.removed(uid)))
            }
            (Err(error), _) if matches!(error.code(), Some(..500 | 503)) => None,
            (Err(_), _) => return Ok(()),
        };
        self.outcome = receipt.map_or(WriteOutcome::Refused, |receipt| {
            WriteOutcome::Acknowledged(Box::new(Receipt { contested: contested.map(Into::into), ..receipt }))
        });
        Ok(())
    }

    /// There is none for what is answered and never stored, such as a review.
    fn receipt(&self, request: &Request, reply: &Reply) -> Result<Option<Receipt>, Error> {
        let key = || self.address.key.clone();
        let header = match Header::scan(reply.encoding, &reply.bytes) {
            _ if request.verb == Verb::Evict => return Ok(Some(receipt(key(), Effect::Unknown))),
            Ok(header) => header,
            Err(_) if request.verb == Verb::Delete => {
                let status = serde_json::from_slice::<Value>(&reply.bytes).unwrap_or_default();
                let cached = self.held.first().map(|(_, uid)| uid.as_str());
                let uid = status["details"]["uid"].as_str().or(cached).unwrap_or_default();
                return Ok(Some(receipt(key(), self.removed(uid))));
            }
            Err(_) if request.verb == Verb::Create => return Ok(None),
            Err(why) => return Err(request.call().malformed(why)),
        };
        let proof =
            Transition::proven(reply.created, request.required_version(), &header.uid, &header.version);
        let is_update = proof.is_some() && !reply.created;
        let sent_members = if is_update { members::sent(&request.body, reply) } else { Box::default() };
        let key = if self.address.key.name().is_empty() { header.key() } else { key() };
        let effect = if is_removed(request, &header, reply) {
            self.removed(&header.uid)
        } else {
            Effect::Stored {
                uid: header.uid.into_owned(),
                version: header.version.into_owned(),
                labels: (request.subresource != Some(Subresource::Scale))
                    .then(|| header.labels.as_str().into()),
            }
        };
        Ok(Some(Receipt { proof, sent_members, ..receipt(key, effect) }))
    }

    fn removed(&self, uid: &str) -> Effect {
        let held_by = self.held.iter().filter(|(_, held)| held == uid).map(|(source, _)| *source).collect();
        Effect::Removed { uid: uid.into(), held_by }
    }
}

impl Drop for PendingWrite<'_> {
    fn drop(&mut self) {
        let controller = self.cx.controller();
        let outcome = std::mem::replace(&mut self.outcome, WriteOutcome::Lost);
        if controller.core().write_ended(self.cx.id(), &self.address, outcome, Instant::now()) {
            controller.nudge.notify_one();
        }
    }
}

fn receipt(key: Key, effect: Effect) -> Receipt {
    let barrier = Barrier::new(effect, Instant::now());
    Receipt { key, proof: None, sent_members: Box::default(), contested: None, barrier }
}

/// Whether the object in a reply has in fact left storage, as it does when its last finalizer goes.
fn is_removed(request: &Request, header: &Header<'_>, reply: &Reply) -> bool {
    if !header.deleting {
        return request.verb == Verb::Delete;
    }
    let object: Value = request.decoder.decode_part(reply.encoding, &reply.bytes).unwrap_or_default();
    let none = |finalizers: &Value| finalizers.as_array().is_none_or(Vec::is_empty);
    let is_namespace = request.target.kind.resource.is("", "namespaces");
    none(&object["metadata"]["finalizers"])
        && (!is_namespace || none(&object["spec"]["finalizers"]))
        && object["metadata"]["deletionGracePeriodSeconds"].as_i64().unwrap_or(0) == 0
}
