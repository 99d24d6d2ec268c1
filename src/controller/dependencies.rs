//! What each object read in its last run, indexed so that a change finds its readers directly.

use std::{collections::BTreeMap, fmt, sync::Arc};

use super::source::SourceId;
use crate::{
    Key,
    store::{Filter, Identity},
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Read {
    /// The object is a user of a watch that was started at run time. No change matches this.
    Watch,
    /// Something was read that the cache had not announced: before its first list, or from the server.
    /// A list can leave out the change that ends such a state.
    NextList,
    Name(Key),
    List(Arc<Filter>),
}

/// Something that every object which a read matches must have.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Anchor {
    Nothing,
    Name(Key),
    Index(String, String),
    Label(Option<String>, String, String),
    Namespace(Option<String>),
}

struct Mark {
    /// The cache's count of changes at the read. The reader has seen all those.
    sequence: u64,
    in_this_run: bool,
    in_last_success: bool,
}

type Readers = std::collections::BTreeSet<Key>;

#[derive(Default)]
pub(super) struct Dependencies {
    by_reader: BTreeMap<Key, BTreeMap<(SourceId, Read), Mark>>,
    by_anchor: BTreeMap<SourceId, BTreeMap<Anchor, BTreeMap<Read, Readers>>>,
}

impl Dependencies {
    pub(super) fn record(&mut self, reader: &Key, source: SourceId, read: &Read, sequence: u64) {
        let marks = self.by_reader.entry(reader.clone()).or_default();
        let fresh = Mark { sequence, in_this_run: false, in_last_success: false };
        let mark = marks.entry((source, read.clone())).or_insert(fresh);
        // The first read of a run counts: the run may have acted on it before reading again.
        if !std::mem::replace(&mut mark.in_this_run, true) {
            mark.sequence = sequence;
        }
        for anchor in read.anchors() {
            let reads = self.by_anchor.entry(source).or_default().entry(anchor).or_default();
            reads.entry(read.clone()).or_default().insert(reader.clone());
        }
    }

    /// A run that failed may not have got to all its reads, so it keeps those of the last success too.
    pub(super) fn end_run(&mut self, reader: &Key, succeeded: bool) {
        self.retain(reader, |mark| {
            let read = std::mem::take(&mut mark.in_this_run);
            if succeeded {
                mark.in_last_success = read;
            }
            read || mark.in_last_success
        });
    }

    pub(super) fn forget(&mut self, reader: &Key) {
        self.retain(reader, |_| false);
    }

    /// The objects that have not seen a change and read something that it touches. Unless it
    /// `matters`, only those for whom it changes the answer's members.
    pub(super) fn readers(
        &self,
        source: SourceId,
        change: [Option<&Identity>; 2],
        sequence: u64,
        matters: bool,
    ) -> Readers {
        let mut found = Readers::new();
        let Some(anchored) = self.by_anchor.get(&source) else { return found };
        let anchors: std::collections::BTreeSet<_> =
            change.into_iter().flatten().flat_map(anchors_of).collect();
        for (read, readers) in anchors.iter().filter_map(|anchor| anchored.get(anchor)).flatten() {
            let [before, after] = change.map(|object| object.is_some_and(|object| read.matches(object)));
            if before != after || (after && matters) {
                let id = (source, read.clone());
                let unseen = |reader: &&Key| {
                    self.by_reader
                        .get(*reader)
                        .and_then(|marks| marks.get(&id))
                        .is_none_or(|mark| mark.sequence < sequence)
                };
                found.extend(readers.iter().filter(unseen).cloned());
            }
        }
        found
    }

    pub(super) fn awaiting_list(&self, source: SourceId) -> Readers {
        let readers = || self.by_anchor.get(&source)?.get(&Anchor::Nothing)?.get(&Read::NextList);
        readers().cloned().unwrap_or_default()
    }

    pub(super) fn of(&self, reader: &Key) -> impl Iterator<Item = &(SourceId, Read)> {
        self.by_reader.get(reader).into_iter().flat_map(BTreeMap::keys)
    }

    pub(super) fn uses(&self, source: SourceId) -> bool {
        self.by_anchor.contains_key(&source)
    }

    pub(super) fn len(&self) -> usize {
        self.by_reader.len() + self.by_anchor.values().map(BTreeMap::len).sum::<usize>()
    }

    fn retain(&mut self, reader: &Key, mut keep: impl FnMut(&mut Mark) -> bool) {
        let Some(marks) = self.by_reader.get_mut(reader) else { return };
        for ((source, read), _) in marks.extract_if(.., |_, mark| !keep(mark)) {
            for anchor in read.anchors() {
                prune(&mut self.by_anchor, &source, |anchored| {
                    prune(anchored, &anchor, |reads| {
                        prune(reads, &read, |readers| readers.remove(reader) && readers.is_empty())
                    })
                });
            }
        }
        if marks.is_empty() {
            self.by_reader.remove(reader);
        }
    }
}

/// Removes an entry if `emptied` says so, and tells whether the map is then empty.
fn prune<K: Ord, V>(map: &mut BTreeMap<K, V>, key: &K, emptied: impl FnOnce(&mut V) -> bool) -> bool {
    if map.get_mut(key).is_some_and(emptied) {
        map.remove(key);
    }
    map.is_empty()
}

impl Read {
    /// Whether an object with this key can be part of the answer.
    pub(super) fn reaches(&self, key: &Key) -> bool {
        match self {
            Self::Watch | Self::NextList => false,
            Self::Name(name) => name == key,
            Self::List(filter) => filter.reaches(key.namespace()),
        }
    }

    fn matches(&self, object: &Identity) -> bool {
        match self {
            Self::List(filter) => filter.matches(object),
            _ => self.reaches(&object.key),
        }
    }

    fn anchors(&self) -> Vec<Anchor> {
        let filter = match self {
            Self::Watch | Self::NextList => return vec![Anchor::Nothing],
            Self::Name(key) => return vec![Anchor::Name(key.clone())],
            Self::List(filter) => filter,
        };
        if let Some((name, key)) = filter.indexes.first().cloned() {
            return vec![Anchor::Index(name, key)];
        }
        // Of `managed-by=us,instance=a`, the later label is the likelier to tell readers apart.
        let Some((name, values)) = filter.selector.required().last() else {
            return vec![Anchor::Namespace(filter.namespace.clone())];
        };
        values
            .iter()
            .map(|value| Anchor::Label(filter.namespace.clone(), name.into(), value.clone()))
            .collect()
    }
}

fn anchors_of(object: &Identity) -> Vec<Anchor> {
    let mut anchors = vec![Anchor::Name(object.key.clone())];
    anchors
        .extend(object.index_keys.iter().map(|(name, key)| Anchor::Index(name.to_string(), key.to_string())));
    for namespace in [None, object.key.namespace().map(String::from)] {
        let labels = object.labels().iter();
        anchors
            .extend(labels.map(|(name, value)| Anchor::Label(namespace.clone(), name.into(), value.into())));
        anchors.push(Anchor::Namespace(namespace));
    }
    anchors
}

impl fmt::Display for Read {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Watch => f.write_str("(keeps its watch running)"),
            Self::NextList => f.write_str("(its next list)"),
            Self::Name(key) => key.fmt(f),
            Self::List(filter) => filter.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Query, store::samples::sample};

    fn woken(dependencies: &Dependencies, name: &str, labels: [&str; 2], sequence: u64) -> Vec<String> {
        let [before, after] = labels.map(|labels| sample(name, 1, 1, labels));
        let readers =
            dependencies.readers(0, [Some(before.identity()), Some(after.identity())], sequence, true);
        readers.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn a_selector_is_woken_by_objects_that_enter_or_leave_it_after_the_read() {
        let mut dependencies = Dependencies::default();
        for (reader, selector) in [("web", "app in (web,api)"), ("other", "!app")] {
            let filter = Query::all().namespace("ns").labels(selector).compile(true).unwrap();
            dependencies.record(&reader.into(), 0, &Read::List(filter.into()), 5);
        }
        assert_eq!(woken(&dependencies, "x", [r#""app":"api""#, r#""app":"db""#], 6), ["web"]);
        assert_eq!(woken(&dependencies, "x", [r#""app":"db""#, ""], 6), ["other"]);
        assert!(woken(&dependencies, "x", [r#""app":"db""#, r#""app":"db""#], 6).is_empty());
        assert!(woken(&dependencies, "x", [r#""app":"web""#, ""], 5).is_empty());
        for reader in ["web", "other"] {
            dependencies.forget(&reader.into());
        }
        assert_eq!(dependencies.len(), 0);
    }

    #[test]
    fn a_failed_run_keeps_what_the_last_success_read() {
        let (mut dependencies, reader) = (Dependencies::default(), Key::named("reader"));
        for (name, succeeded, expected) in [("a", true, "a"), ("b", false, "ab"), ("c", true, "c")] {
            dependencies.record(&reader, 0, &Read::Name(("ns", name).into()), 0);
            dependencies.end_run(&reader, succeeded);
            let waking = ["a", "b", "c"]
                .into_iter()
                .filter(|name| !woken(&dependencies, name, ["", ""], 1).is_empty());
            assert_eq!(waking.collect::<String>(), expected);
        }
    }
}
