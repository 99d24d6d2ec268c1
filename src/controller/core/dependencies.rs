//! What each object read in its last run, and which readers a change concerns.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashMap;

use super::{
    matcher::{Matcher, Readers},
    read::Read,
    types::{ResolvedDelta, SourceId},
};
use crate::{
    Key,
    store::{Identified, Identity},
    write::Applier,
};

struct Mark {
    /// The cache's count of changes at the read. The reader has seen all those.
    sequence: u64,
    in_this_run: bool,
    in_last_success: bool,
}

#[derive(Default)]
pub(super) struct Dependencies {
    /// Boxed, as a tree has room for eleven and most objects read one or two things.
    by_reader: HashMap<Key, BTreeMap<Box<(SourceId, Read)>, Mark>>,
    by_source: BTreeMap<SourceId, Matcher>,
}

/// The objects that have not seen a change, and read something that it touches.
#[derive(Default)]
pub(super) struct Concerned {
    pub(super) readers: Readers,
    /// These are concerned only if the applier's fields changed, which takes a decode to tell.
    pub(super) appliers: Vec<(Key, Applier)>,
}

impl Dependencies {
    pub(super) fn record(&mut self, reader: &Key, source: SourceId, read: &Read, sequence: u64) {
        let marks = self.by_reader.entry(reader.clone()).or_default();
        let id = (source, read.clone());
        let Some(mark) = marks.get_mut(&id) else {
            self.by_source.entry(source).or_default().insert(read, reader);
            marks.insert(Box::new(id), Mark { sequence, in_this_run: true, in_last_success: false });
            return;
        };
        // The first read of a run counts: the run may have acted on it before reading again.
        if !std::mem::replace(&mut mark.in_this_run, true) {
            mark.sequence = sequence;
        }
    }

    pub(super) fn remove(&mut self, reader: &Key, source: SourceId, read: &Read) {
        let Some(marks) = self.by_reader.get_mut(reader) else { return };
        marks.remove(&(source, read.clone()));
        if marks.is_empty() {
            self.by_reader.remove(reader);
            if self.by_reader.len() < self.by_reader.capacity() / 8 {
                self.by_reader.shrink_to_fit();
            }
        }
        if let Some(matcher) = self.by_source.get_mut(&source) {
            matcher.remove(read, reader);
            if matcher.len() == 0 {
                self.by_source.remove(&source);
            }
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

    pub(super) fn concerned(&self, source: SourceId, delta: &ResolvedDelta) -> Concerned {
        let mut concerned = Concerned::default();
        let Some(matcher) = self.by_source.get(&source) else { return concerned };
        let after = delta.gone.is_none().then(|| delta.latest.identity());
        let versions = [delta.before.as_deref().map(Identified::identity), after];
        for (read, readers) in matcher.candidates(versions) {
            let [before, after] = versions.map(|object| object.is_some_and(|object| read.matches(object)));
            let id = (source, read.clone());
            let unaware = readers.iter().filter(|reader| {
                let mark = self.by_reader.get(*reader).and_then(|marks| marks.get(&id));
                mark.is_none_or(|mark| mark.sequence < delta.sequence)
            });
            // No predicate hides an object that enters or leaves the answer.
            let wakes = match read {
                _ if !(before && after) => before || after,
                Read::Owners(_) => delta.owners_changed,
                Read::Applied(_, applier) => {
                    concerned.appliers.extend(unaware.map(|reader| (reader.clone(), applier.clone())));
                    continue;
                }
                _ => delta.wakes_readers,
            };
            if wakes {
                concerned.readers.extend(unaware.cloned());
            }
        }
        concerned
    }

    /// Those whose answer this version of an object is part of.
    pub(super) fn readers_of(&self, source: SourceId, object: &Identity) -> Readers {
        let reads =
            self.by_source.get(&source).into_iter().flat_map(|it| it.candidates([Some(object), None]));
        reads.filter(|(read, _)| read.matches(object)).flat_map(|(_, readers)| readers).cloned().collect()
    }

    /// Those with a read that is about the cache itself, and that `wanted` accepts.
    pub(super) fn readers_of_cache(&self, source: SourceId, wanted: impl Fn(&Read) -> bool) -> Readers {
        let reads = self.by_source.get(&source).into_iter().flat_map(Matcher::of_the_cache);
        reads.filter(|(read, _)| wanted(read)).flat_map(|(_, readers)| readers).cloned().collect()
    }

    /// Whether a change to the object `changed` might concern this reader.
    pub(super) fn reaches(&self, reader: &Key, source: SourceId, changed: &Key) -> bool {
        let Some(marks) = self.by_reader.get(reader) else { return false };
        let from = |first| {
            marks
                .range::<(SourceId, Read), _>((source, first)..)
                .map(|(id, _)| &**id)
                .take_while(|(its, _)| *its == source)
        };
        let first_applier = Applier { manager: Arc::default(), status: false };
        let of_one = [
            Read::Name(changed.clone()),
            Read::Owners(changed.clone()),
            Read::Applied(changed.clone(), first_applier),
        ];
        // Lists sort last.
        let lists =
            marks.range::<(SourceId, Read), _>(..(source + 1, Read::Watch)).rev().map(|(id, _)| &**id);
        let mut lists = lists.take_while(|(its, read)| *its == source && matches!(read, Read::List(_)));
        of_one.into_iter().any(|first| from(first).next().is_some_and(|(_, read)| read.reaches(changed)))
            || lists.any(|(_, read)| read.reaches(changed))
    }

    pub(super) fn of(&self, reader: &Key) -> impl Iterator<Item = &(SourceId, Read)> {
        self.by_reader.get(reader).into_iter().flat_map(BTreeMap::keys).map(Box::as_ref)
    }

    pub(super) fn uses(&self, source: SourceId) -> bool {
        self.by_source.contains_key(&source)
    }

    pub(super) fn len(&self) -> usize {
        self.by_reader.len() + self.by_source.values().map(Matcher::len).sum::<usize>()
    }

    fn retain(&mut self, reader: &Key, mut keep: impl FnMut(&mut Mark) -> bool) {
        let marks = self.by_reader.get_mut(reader).into_iter().flatten();
        let dropped: Vec<_> =
            marks.filter_map(|(id, mark)| (!keep(mark)).then(|| id.as_ref().clone())).collect();
        for (source, read) in dropped {
            self.remove(reader, source, &read);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Query, store::samples::sample};

    fn woken(dependencies: &Dependencies, name: &str, labels: [&str; 2], sequence: u64) -> Vec<String> {
        let [before, after] = labels.map(|labels| sample(name, 1, 1, labels).erased());
        let delta =
            ResolvedDelta { wakes_readers: true, ..ResolvedDelta::new(Some(before), after, sequence) };
        dependencies.concerned(0, &delta).readers.iter().map(ToString::to_string).collect()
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
