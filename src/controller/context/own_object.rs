//! What one run knows of the object that it reconciles.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use kube::api::ObjectMeta;
use serde_json::Value;

use crate::{
    children::{expiry::FINISHED_PREFIX, marks::is_holder_label},
    resource::version::reached,
    status::Declared,
    store::Identified,
    write::{Body, Deletion, Holders, Life, Metadata, Owner, Request, Snapshot},
};

/// A clone of a context may write for as long as the process lives, so this many writes are folded into one.
const REMEMBERED_WRITES: usize = 32;

#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "these are independent facts of a run")]
pub(super) struct OwnObject {
    latest: Latest,
    holders: Holders,
    has_labels: bool,
    pub(super) next_claim: Option<Duration>,
    /// It is outside the selectors, and runs only for its cleanup.
    pub(super) has_left: bool,
    pub(super) given: Option<Given>,
    pub(super) writes: Vec<OwnWrite>,
    /// The run has asked the server whether the cached object is right.
    pub(super) has_doubted: bool,
    /// The object as the server last gave it to this run, if it has.
    pub(super) stored: Option<Snapshot>,
    /// The version that the run was given, or the one that its own writes alone have led to from there.
    seen_version: String,
    seen_generation: Option<i64>,
    /// All that its delete was ever seen to ask for.
    pub(super) deletion: Deletion,
    pub(super) is_gone: bool,
    /// See [`Owner::is_trusted`].
    pub(super) is_trusted: bool,
    pub(super) has_sentinel: bool,
    pub(super) was_written: bool,
    pub(super) stage: Stage,
    /// What the run last applied as its status, if an error hook may follow.
    pub(super) applied_status: Option<Value>,
    pub(super) declared: Declared,
}

/// The object that a run was given.
#[derive(Clone)]
pub(in crate::controller) enum Given {
    Cached(Arc<dyn Identified>),
    Served(Snapshot),
}

/// A write of the run's to its own object, since it was given that.
#[derive(Clone)]
pub(super) struct OwnWrite {
    pub(super) body: Body,
    pub(super) is_status: bool,
}

/// Which of the user's functions has the context.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Stage {
    #[default]
    Reconcile,
    Cleanup,
    ErrorHook,
}

#[derive(Default)]
struct Latest {
    version: String,
    generation: Option<i64>,
    finalizers: Vec<String>,
    finished_jobs: BTreeMap<String, String>,
    is_deleting: bool,
}

impl OwnObject {
    /// The object that the user's function is about to be given.
    pub(super) fn give(&mut self, metadata: &ObjectMeta, given: Given) {
        self.given = Some(given);
        self.writes.clear();
        self.latest = Latest {
            version: metadata.resource_version.clone().unwrap_or_default(),
            generation: metadata.generation,
            finalizers: metadata.finalizers.clone().unwrap_or_default(),
            finished_jobs: metadata.annotations.as_ref().map(finished_jobs).unwrap_or_default(),
            is_deleting: metadata.deletion_timestamp.is_some(),
        };
        self.seen_version.clone_from(&self.latest.version);
        self.seen_generation = metadata.generation;
    }

    pub(super) fn fetched(&mut self, object: Snapshot, metadata: Metadata) {
        self.set_holders(metadata.labels.iter().map(|(name, value)| (name.as_str(), value.as_str())));
        self.latest = Latest {
            version: object.version().into(),
            generation: metadata.generation,
            is_deleting: metadata.is_deleting(),
            finished_jobs: finished_jobs(&metadata.annotations),
            finalizers: metadata.finalizers,
        };
        self.stored = Some(object);
    }

    /// A write of the run's own has led to `version`.
    pub(super) fn advanced(&mut self, request: &Request, version: &str) {
        self.was_written = true;
        if self.writes.len() == REMEMBERED_WRITES {
            self.writes = vec![OwnWrite::fold(&self.writes)];
        }
        self.writes.push(OwnWrite { body: request.body.clone(), is_status: request.is_status() });
        if request.required_version() == Some(&self.seen_version) {
            self.seen_version = version.into();
        }
    }

    /// Takes a reply without decoding it, if it is known to differ from the latest version in the status alone.
    pub(super) fn try_take_status_reply(&mut self, request: &Request, reply: &Snapshot) -> bool {
        let follows_latest = request.required_version() == Some(&self.latest.version);
        if follows_latest {
            self.advanced(request, reply.version());
            reply.version().clone_into(&mut self.latest.version);
            self.stored = Some(reply.clone());
        }
        follows_latest
    }

    /// Replies to writes that were made at once come in any order.
    pub(super) fn replied(&mut self, object: Snapshot, metadata: Metadata) {
        if object.version() == self.latest.version || !reached(&self.latest.version, object.version()) {
            self.fetched(object, metadata);
        }
    }

    /// The generation that the run was given, or the one that its own writes alone have led to.
    pub(super) fn observed_generation(&self) -> Option<i64> {
        if self.latest.version == self.seen_version { self.latest.generation } else { self.seen_generation }
    }

    pub(super) fn finalizers(&self) -> &[String] {
        &self.latest.finalizers
    }

    pub(super) fn holders(&self) -> &Holders {
        &self.holders
    }

    pub(super) fn set_holders<'a>(&mut self, labels: impl Iterator<Item = (&'a str, &'a str)>) {
        let mut labels = labels.peekable();
        self.has_labels = labels.peek().is_some();
        let holders = labels.filter(|(name, _)| is_holder_label(name));
        self.holders = holders.map(|(name, value)| (name.into(), value.into())).collect();
    }

    pub(super) fn is_alive(&self) -> bool {
        !self.is_gone && !self.latest.is_deleting
    }

    pub(super) fn as_owner(&self) -> Owner {
        let Latest { version, generation, finalizers, finished_jobs, is_deleting } = &self.latest;
        let now = Deletion::of(finalizers);
        let has_changed = *version != self.seen_version;
        Owner {
            life: match (self.is_gone, is_deleting) {
                (true, _) => Life::Gone,
                (false, true) => Life::Deleting { now, ever: self.deletion.or(now) },
                (false, false) => Life::Alive,
            },
            version: version.clone(),
            finalizers: finalizers.clone(),
            holders: self.holders.clone(),
            has_labels: self.has_labels,
            finished_jobs: finished_jobs.clone(),
            is_trusted: self.is_trusted,
            has_changed,
            // A kind with no generation has only its version to go by.
            has_new_spec: has_changed && (generation.is_none() || *generation != self.seen_generation),
            is_in_cleanup: self.stage == Stage::Cleanup,
        }
    }
}

fn finished_jobs(annotations: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    let notes = annotations.iter().filter(|(name, _)| name.starts_with(FINISHED_PREFIX));
    notes.map(|(name, note)| (name.clone(), note.clone())).collect()
}
