//! The tasks of a cache: one reflector for each partition, and the repacking of its table.

use std::{collections::BTreeMap, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use tokio::{task::yield_now, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{namespaces::Namespaces, state::CacheState, writer::PartitionWriter};
use crate::{
    Object,
    error::panic_text,
    executor::Executor,
    reflector::{Reflector, Target},
    store::{Intake, Repack},
};

/// The rest after a repack, for each object. It keeps repacking to about a fiftieth of one core.
const REST_PER_OBJECT: Duration = Duration::from_micros(400);

/// Runs until it is dropped. `executor` polls the reflectors.
pub(super) async fn run<K: Object>(
    state: Arc<CacheState<K>>,
    target: Target,
    intake: Arc<Intake<K>>,
    executor: Executor,
) {
    tokio::join!(follow_namespaces(&state, &target, &intake, &executor), keep_packed(&state, &intake));
}

/// Keeps one reflector running for each partition that the scope needs.
async fn follow_namespaces<K: Object>(
    state: &Arc<CacheState<K>>,
    target: &Target,
    intake: &Arc<Intake<K>>,
    executor: &Executor,
) {
    let mut reflectors: BTreeMap<Option<String>, AbortOnDropHandle<()>> = BTreeMap::new();
    loop {
        let changed = state.scope.namespaces.as_ref().map(Namespaces::changed);
        let mut wanted = state.scope.partitions();
        let unwanted: Vec<_> = reflectors.extract_if(.., |namespace, _| !wanted.remove(namespace)).collect();
        let mut removed = Vec::new();
        for (namespace, reflector) in unwanted {
            reflector.abort();
            // Its objects are removed only once it can add no more.
            _ = reflector.await;
            removed.extend(namespace);
        }
        for (namespace, status) in state.change(|contents| contents.repartition(&removed, wanted)) {
            let target = Target { namespace: namespace.clone(), ..target.clone() };
            let writer = PartitionWriter::new(state.clone(), intake.clone(), namespace.clone(), status);
            reflectors.insert(namespace, executor.spawn(reflect(state.clone(), target, writer)));
        }
        match changed {
            Some(changed) => changed.await,
            None => std::future::pending().await,
        }
    }
}

/// Runs one partition's reflector, and starts it anew when a catch-up needs that.
async fn reflect<K: Object>(state: Arc<CacheState<K>>, target: Target, mut writer: PartitionWriter<K>) {
    let protobuf = state.decoded_cache.decoder.reads_protobuf();
    let mut reflector = Reflector::new(&target, &state.discovery, protobuf);
    let run = async {
        loop {
            let latest = state.latest_catch_up();
            writer.catch_up = latest;
            tokio::select! {
                biased;
                () = state.relist_requested(target.namespace.as_deref(), latest) => {}
                () = reflector.run(&mut writer) => return,
            }
        }
    };
    if let Err(panic) = AssertUnwindSafe(run).catch_unwind().await {
        writer.crashed(panic_text(&*panic));
    }
}

/// Repacks the table in small steps whenever it needs that.
async fn keep_packed<K: Object>(state: &CacheState<K>, intake: &Intake<K>) {
    loop {
        while !state.contents.read().table.needs_repack() {
            state.repack_needed.notified().await;
        }
        state.contents.write().table.start_repack();
        let mut repack = Repack::default();
        loop {
            let objects = repack.next_objects(&state.contents.read().table);
            if objects.is_empty() {
                break;
            }
            let repacked = repack.pack(objects);
            repacked.install(&mut state.contents.write().table);
            yield_now().await;
        }
        intake.adopt(repack);
        state.decoded_cache.sweep();
        let objects = u32::try_from(state.contents.read().table.len()).unwrap_or(u32::MAX);
        sleep(REST_PER_OBJECT * objects.saturating_add(1)).await;
    }
}
