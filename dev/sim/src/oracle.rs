//! What each run saw and did, and the checks that are made as it happens.

use std::collections::{BTreeMap, BTreeSet};

use kube::ResourceExt;
use kubeloop::Key;

use crate::{
    kinds::Simulated,
    model::{Address, Commit, Selection, Server, Stored},
    require::require,
};

tokio::task_local! {
    /// The number of the run that is being polled.
    pub(crate) static CURRENT_RUN: usize;
}

/// A controller's name, which is also its finalizer's, and the UID of one of its objects.
pub(crate) type Subject = (&'static str, String);

pub(crate) const BUILDER: &str = "sim.example.com/builder";
pub(crate) const MIRROR: &str = "sim.example.com/mirror";

/// How the names of the parts end that the builder protects from pruning, and that it makes only once.
pub(crate) const NEVER_PRUNED: &str = "-vault";
pub(crate) const MADE_ONCE: &str = "-secret";

/// One version of an object, as the runtime showed it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Seen {
    pub(crate) uid: String,
    pub(crate) version: u64,
    pub(crate) content: String,
}

impl Seen {
    pub(crate) fn of(object: &impl Simulated) -> Self {
        let version = object.meta().resource_version.as_ref().and_then(|version| version.parse().ok());
        Self {
            uid: object.uid().unwrap_or_default(),
            version: version.unwrap_or(0),
            content: object.content(),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Read {
    pub(crate) selection: Selection,
    pub(crate) answer: BTreeMap<Key, Seen>,
    /// A predicate drops the updates that leave the content alone.
    pub(crate) filtered: bool,
}

impl Read {
    /// Whether the answer is right for `key`, if this was its state.
    pub(crate) fn fits(&self, key: &Key, state: Option<&Stored>, any_version: bool) -> bool {
        match (self.answer.get(key), state.filter(|state| self.selection.matches(state))) {
            (Some(seen), Some(state)) => {
                seen.uid == state.uid
                    && seen.content == state.content
                    && (any_version || seen.version == state.version)
            }
            (seen, state) => seen.is_none() && state.is_none(),
        }
    }

    /// However far a cache lags, it cannot lack an object that has been there since before its process began.
    pub(crate) fn check_complete(&self, server: &Server, began_at: u64) -> Result<(), String> {
        let kind = self.selection.kind;
        for key in server.of_kind(kind).map(|object| &object.key).filter(|key| !self.answer.contains_key(key))
        {
            require!(
                server.states_since(&(kind, key.clone()), began_at).any(|state| self.fits(key, state, true)),
                "guarantee 36: {kind:?} {key} is taken for absent in {self:?}"
            );
        }
        Ok(())
    }
}

/// What a run left an object as: the text at a JSON pointer, or nothing there.
pub(crate) type Wish = (Address, &'static str, Option<String>);

#[derive(Default)]
pub(crate) struct Record {
    /// It may be the cleanup of a widget that has left the selector, which no gone hook follows.
    pub(crate) may_be_of_leaver: bool,
    pub(crate) number: usize,
    pub(crate) replica: Option<usize>,
    pub(crate) reads: Vec<Read>,
    pub(crate) wishes: Vec<Wish>,
    /// What it was told of whether gadgets are served.
    pub(crate) served: Option<bool>,
    pub(crate) succeeded: bool,
}

/// What stays known of a run, whose writes may land long after it.
pub(crate) struct Facts {
    pub(crate) subject: Subject,
    /// The server's version when it began.
    pub(crate) began_at: u64,
    /// Its process had not run the object since it last came into scope.
    pub(crate) is_first: bool,
    pub(crate) sent: Sent,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Sent {
    pub(crate) writes: u32,
    pub(crate) dry_runs: u32,
}

/// The children that the builder's latest run of one widget wants.
#[derive(Debug)]
pub(crate) struct Declaration {
    pub(crate) owner: Key,
    /// The widget's, as the run saw it.
    pub(crate) content: String,
    pub(crate) wanted: BTreeSet<Key>,
    /// The server's version when the run asked for pruning and ended, if it met no error.
    pub(crate) prunes_from: Option<u64>,
}

/// What is known of one process, until it restarts, or of all replicas together.
#[derive(Default)]
pub(crate) struct Memory {
    pub(crate) running: BTreeSet<(&'static str, Key)>,
    pub(crate) last_runs: BTreeMap<Subject, Record>,
    /// For each target, the server's version when it handled the latest write that was acknowledged.
    pub(crate) acknowledged: BTreeMap<Subject, BTreeMap<Address, u64>>,
    /// The child that each was refused, unless a run has succeeded since.
    pub(crate) refusals: BTreeMap<Subject, Key>,
}

#[derive(Default)]
pub(crate) struct Oracle {
    pub(crate) runs: Vec<Facts>,
    pub(crate) memory: Memory,
    /// Those whose cleanup has answered that it is done.
    pub(crate) cleaned: BTreeSet<Subject>,
    /// By the widget's UID.
    pub(crate) declarations: BTreeMap<String, Declaration>,
    /// The UIDs of each child and owner that the garbage collector has parted.
    pub(crate) orphans: BTreeSet<(String, String)>,
    pub(crate) latest_writes: BTreeMap<usize, (Address, u64)>,
}

impl Oracle {
    pub(crate) fn handled(&mut self, run: Option<usize>, address: Address, version: u64) {
        self.latest_writes.extend(run.map(|run| (run, (address, version))));
    }

    /// The run has been told that its latest write succeeded.
    pub(crate) fn acknowledge(&mut self, subject: &Subject, run: usize) {
        self.memory.acknowledged.entry(subject.clone()).or_default().extend(self.latest_writes.remove(&run));
    }

    pub(crate) fn check_read(&self, subject: &Subject, read: &Read, server: &Server) -> Result<(), String> {
        let written = self.memory.acknowledged.get(subject).into_iter().flatten();
        for (address, version) in written.filter(|((kind, _), _)| *kind == read.selection.kind) {
            require!(
                server.states_since(address, *version).any(|state| read.fits(&address.1, state, false)),
                "guarantee 19 or 35: {subject:?} wrote {address:?} at version {version}, and then got {read:?}"
            );
        }
        Ok(())
    }

    /// Checks a change that an operator made.
    pub(crate) fn check_write(&self, commit: &Commit) -> Result<(), String> {
        let (Some(before), after, address) = (&commit.before, commit.after.as_deref(), &commit.address)
        else {
            return Ok(());
        };
        let meant = after.and_then(|after| after.value["status"]["meant"].as_str());
        require!(
            meant.is_none_or(|meant| meant == before.uid),
            "guarantee 20: a status meant for {meant:?} landed on {address:?}, which is {}",
            before.uid
        );
        let has =
            |object: Option<&Stored>, name| object.is_some_and(|it| it.finalizers().any(|its| its == name));
        for name in before.finalizers().filter(|name| !has(after, *name)) {
            require!(
                self.cleaned.iter().any(|(controller, uid)| *controller == name && *uid == before.uid),
                "guarantee 22: the operator took {name} off {address:?}, with no cleanup done for it"
            );
        }
        for name in after.into_iter().flat_map(Stored::finalizers).filter(|name| !has(Some(before), *name)) {
            require!(
                [BUILDER, MIRROR].contains(&name),
                "guarantee 22: the operator put {name} back on {address:?}"
            );
        }
        Ok(())
    }
}
