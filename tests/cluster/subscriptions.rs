use std::{collections::BTreeMap, future::ready, sync::Arc};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, api::ListParams};
use kubeloop::{Change, Subscription};
use kubeloop_testkit::eventually;

use crate::{fixtures::*, support::*};

/// Folds changes into names and versions until `end` is added, checking each against what came before.
async fn fold(changes: &mut Subscription<ConfigMap>) -> BTreeMap<String, String> {
    let (mut believed, mut synced) = (BTreeMap::<String, String>::new(), 0);
    while !believed.contains_key("end") || synced == 0 {
        match next(changes).await {
            Change::Added(new) => {
                assert_eq!(believed.insert(new.key().name().into(), new.resource_version().into()), None);
            }
            Change::Updated { old, new, .. } => {
                assert_eq!(
                    believed.insert(new.key().name().into(), new.resource_version().into()).as_deref(),
                    Some(old.resource_version())
                );
            }
            Change::Deleted { object, .. } => assert!(believed.remove(object.key().name()).is_some()),
            Change::Synced => synced += 1,
            _ => {}
        }
    }
    assert_eq!(synced, 1);
    believed
}

#[tokio::test]
async fn a_subscriber_that_joins_under_churn_folds_to_a_fresh_list() {
    let world = World::new().await;
    many_config_maps(&world, 10).await;
    let cache = synced(&world, world.watch::<ConfigMap>().backlog(16)).await;
    let mut subscribers = Vec::new();
    for step in 0..60 {
        let name = format!("m{:04}", step % 7);
        if step % 3 == 0 {
            world.delete::<ConfigMap>(&name).await;
            world.config_map(&name, "again").await;
        } else {
            set_value(&world, &name, step).await;
        }
        subscribers.extend((step % 5 == 0).then(|| cache.subscribe()));
    }
    world.config_map("end", "").await;

    let list = world.api::<ConfigMap>().list(&ListParams::default()).await.unwrap();
    let expected: BTreeMap<_, _> =
        list.iter().map(|object| (object.name_any(), object.resource_version().unwrap())).collect();
    for mut changes in subscribers {
        assert_eq!(fold(&mut changes).await, expected);
    }
}

#[tokio::test]
async fn a_stalled_subscriber_delays_nobody_and_is_told_that_it_lagged() {
    let world = World::new().await;
    world.config_map("doomed", "").await;
    let cache = synced(&world, world.watch::<ConfigMap>().backlog(16)).await;
    let (mut stalled, mut lively) = (cache.subscribe(), cache.subscribe());
    until(&mut stalled, "synced").await;
    let reader = tokio::spawn(async move { fold(&mut lively).await.len() });

    world.config_map("fleeting", "").await;
    world.delete::<ConfigMap>("fleeting").await;
    world.delete::<ConfigMap>("doomed").await;
    many_config_maps(&world, 100).await;
    world.config_map("end", "").await;
    assert_eq!(reader.await.unwrap(), 101);
    assert!(cache.get((&world.namespace, "doomed")).unwrap().is_none());
    assert_eq!((cache.health().objects, cache.health().lagging_subscribers), (101, 1));

    let seen = until(&mut stalled, "added end").await;
    assert_eq!((&seen[..2], seen.len()), (&["lagged".to_owned(), "deleted doomed".to_owned()][..], 102));
    assert_eq!(cache.health().lagging_subscribers, 0);
}

#[tokio::test]
async fn within_its_backlog_a_subscriber_gets_every_version_and_shares_each_decode() {
    let world = World::new().await;
    world.config_map("a", "0").await;
    let cache = synced(&world, world.watch::<ConfigMap>()).await;
    let mut subscribers = [cache.subscribe(), cache.subscribe()];
    for n in 1..=20 {
        set_value(&world, "a", n).await;
    }
    world.delete::<ConfigMap>("a").await;
    eventually("the delete", || ready(cache.health().objects == 0)).await;

    for changes in &mut subscribers {
        assert_eq!(until(changes, "synced").await, ["added a"]);
    }
    for n in 1..=20 {
        let (Change::Updated { old, new, .. }, Change::Updated { new: other, .. }) =
            (next(&mut subscribers[0]).await, next(&mut subscribers[1]).await)
        else {
            panic!("not an update")
        };
        let (old, new) = (old.decode().unwrap(), new.decode().unwrap());
        assert_eq!((value(&old), value(&new)), (&*(n - 1).to_string(), &*n.to_string()));
        assert!(Arc::ptr_eq(&new, &other.decode().unwrap()));
    }
    let Change::Deleted { object, observed: true, .. } = next(&mut subscribers[0]).await else {
        panic!("not an observed delete")
    };
    assert_eq!(value(&object.decode().unwrap()), "20");
}
