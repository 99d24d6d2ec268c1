//! Tests of the decoded budget and of the indexes, which count work instead of timing it.

use std::{ops::Range, sync::Arc};

use k8s_openapi::api::core::v1::ConfigMap;

use super::{Cached, DecodedCache, Filter, Query, Stamp, Table, entry::Decoded, samples};

fn objects(cache: &Arc<DecodedCache>, count: usize, padding: usize) -> Vec<Cached<ConfigMap>> {
    let padding = "x".repeat(padding);
    let metadata = |n| format!(r#""name":"{n:04}","resourceVersion":"1","annotations":{{"a":"{padding}"}}"#);
    (0..count).map(|n| samples::entry(cache.clone(), &metadata(n))).collect()
}

fn is_decoded(object: &Cached<ConfigMap>) -> bool {
    matches!(*object.0.decoded.lock(), Decoded::Yes { .. })
}

/// Reads each object, and counts those that had to be decoded.
fn misses<'a>(objects: impl IntoIterator<Item = &'a Cached<ConfigMap>>) -> usize {
    let read = |object: &&Cached<ConfigMap>| !is_decoded(object) & object.decode().is_ok();
    objects.into_iter().filter(read).count()
}

/// A cache whose budget fits exactly `count` small objects.
fn with_room_for(count: usize) -> Arc<DecodedCache> {
    let cache = samples::decoded_cache();
    cache.set_budget(usize::MAX);
    let one = objects(&cache, 1, 0);
    misses(&one);
    cache.set_budget(cache.bytes() * count);
    drop(one);
    cache.sweep();
    cache
}

#[test]
fn a_scan_leaves_the_hot_set_decoded_and_a_new_hot_set_takes_its_place() {
    let cache = samples::decoded_cache();
    let objects = objects(&cache, 1000, 0);
    cache.set_budget(100_000);
    let read = |range: Range<usize>| _ = misses(&objects[range]);
    let decoded = |range: Range<usize>| objects[range].iter().filter(|object| is_decoded(object)).count();
    read(0..20);
    read(0..1000);
    assert_eq!(decoded(0..20), 20);
    assert!(decoded(0..1000) < 200);
    (0..3).for_each(|_| read(500..520));
    assert_eq!(decoded(500..520), 20);
    assert!(cache.bytes() <= 100_000);
}

#[test]
fn an_object_that_only_its_runs_read_stays_decoded_if_they_are_frequent() {
    for (count, kept) in [(10, 10), (100, 0)] {
        let all = objects(&with_room_for(1000), count, 0);
        for object in all.iter().chain(&all) {
            object.decode_for_one_reader().unwrap();
        }
        assert_eq!(all.iter().filter(|object| is_decoded(object)).count(), kept);
    }
}

#[test]
fn misses_grow_with_the_excess_over_the_budget() {
    for (size, shuffled, most) in
        [(900, false, 0), (1100, false, 13), (1100, true, 15), (1500, false, 36), (2000, true, 60)]
    {
        let (mut objects, mut rng) = (objects(&with_room_for(1000), size, 0), fastrand::Rng::with_seed(1));
        misses(&objects);
        let round = |_| {
            if shuffled {
                rng.shuffle(&mut objects);
            }
            misses(&objects)
        };
        let percent = (0..10).map(round).sum::<usize>() * 10 / size;
        println!("{size} objects in room for 1000, shuffled: {shuffled}: {percent}% of reads decode");
        assert!(percent <= most);
    }
}

#[test]
fn a_working_set_that_moves_is_decoded_again_within_a_few_rounds() {
    let objects = objects(&with_room_for(200), 360, 0);
    for set in objects.chunks(180) {
        (0..5).for_each(|_| _ = misses(set));
        assert_eq!(misses(set), 0);
    }
}

#[test]
fn large_objects_that_every_run_reads_stay_decoded() {
    let cache = samples::decoded_cache();
    cache.set_budget(1 << 20);
    let (own, large) = (objects(&cache, 1500, 0), objects(&cache, 3, 200 << 10));
    misses(&own);
    let run = |object| {
        misses([object]);
        misses(&large)
    };
    let decodes: usize = own.iter().chain(&own).map(run).sum();
    assert!(decodes <= 4 * large.len(), "{decodes} decodes");
}

fn put(table: &mut Table<ConfigMap>, namespace: &str, name: usize, rest: &str) {
    let metadata = format!(r#""namespace":"{namespace}","name":"{name}","resourceVersion":"1",{rest}"#);
    table.insert(&samples::entry(samples::decoded_cache(), &metadata), Stamp { list: 0, fingerprint: 0 });
}

fn prepared(table: &mut Table<ConfigMap>, filter: Filter) -> Filter {
    let built = table.build_indexes_for(&filter);
    table.install(built);
    assert!(table.has_indexes_for(&filter));
    filter
}

#[test]
fn a_label_query_looks_at_what_it_returns_whichever_label_is_the_rare_one() {
    let mut table = Table::new();
    for n in 0..1000 {
        let flag = if n < 3 { r#","flag":"""# } else { "" };
        put(
            &mut table,
            &format!("ns{}", n % 50),
            n,
            &format!(r#""labels":{{"app":"db","id":"{}"{flag}}}"#, n / 5),
        );
    }
    let unindexed = table.bytes();
    for (query, found) in [
        (Query::all().labels("app=db,id=7"), 5),
        (Query::all().labels("id in (7,8,7),app=db"), 10),
        (Query::all().labels("app=db").namespace("ns3"), 20),
        (Query::all().labels("app").namespace("ns3"), 20),
        (Query::all().labels("app=db,flag"), 3),
    ] {
        let filter = prepared(&mut table, query.compile(true).unwrap());
        assert_eq!(
            (table.candidates(&filter).len(), table.select(&filter).len()),
            (found, found),
            "{filter}"
        );
    }
    assert!(table.bytes() > unindexed);
}

#[test]
fn indexes_give_what_a_scan_gives_through_any_changes() {
    let (mut table, mut rng) = (Table::new(), fastrand::Rng::with_seed(1));
    for step in 0..3000 {
        let (namespace, name) = (["a", "ab"][rng.usize(..2)], rng.usize(..30));
        let mut term = |form: &str| {
            form.replace('N', &format!("k{}", rng.usize(..=step / 100)))
                .replace('V', &rng.u8(..3).to_string())
        };
        let labels = term(r#""labels":{"N":"V","all":"1"}"#);
        let (owner, is_controller) = (term("V"), step % 3 > 0);
        let reference = format!(
            r#"{{"apiVersion":"v1","kind":"K","name":"o","uid":"{owner}","controller":{is_controller}}}"#
        );
        let selector = term(["N=V", "N", "N in (V,1),all", "N>0", "!N,all=1", "N!=V"][step % 6]);
        put(&mut table, namespace, name, &format!(r#"{labels},"ownerReferences":[{reference}]"#));
        table.remove(&(namespace, rng.usize(..90).to_string()).into());

        let query = Query::all().labels(selector);
        let filter = prepared(
            &mut table,
            if rng.bool() { query.namespace("a") } else { query }.compile(true).unwrap(),
        );
        let scanned = table.iter(None).filter(|object| filter.matches(object.identity()));
        assert!(table.select(&filter).iter().map(Cached::key).eq(scanned.map(Cached::key)), "{filter}");
        if step % 50 == 49 {
            let filter = prepared(&mut table, Filter::controlled_by(&owner));
            let scanned = table.iter(None).filter(|object| object.controller_uid().as_ref() == Some(&owner));
            assert!(table.select(&filter).iter().map(Cached::key).eq(scanned.map(Cached::key)));
        }
    }
}
