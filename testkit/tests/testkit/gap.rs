use std::pin::pin;

use kube::api::ListParams;
use kubeloop_testkit::eventually;

use crate::support::{Scene, create, next, stays_pending};

#[tokio::test]
async fn a_dropped_gap_lets_a_watch_resume_with_what_it_missed() {
    let scene = Scene::new("gap").await;
    let version = scene.version().await;
    let mut watch = scene.watch_from(&version).await.unwrap();
    let gap = scene.proxy.gap();
    assert_eq!(next(&mut watch).await, "broken");
    assert!(scene.watch_from(&version).await.is_err());
    assert!(scene.proxied.list(&ListParams::default()).await.is_err());
    create(&scene.proxied, "missed").await;
    drop(gap);
    assert_eq!(next(&mut scene.watch_from(&version).await.unwrap()).await, "added missed");
}

#[tokio::test]
async fn an_expired_gap_gives_each_watch_a_410_and_waits_for_its_relist() {
    let scene = Scene::new("gap-expire").await;
    let mut watches = [scene.watch().await, scene.watch().await];
    let mut expiry = pin!(scene.proxy.gap().expire());
    for watch in &mut watches {
        assert_eq!(next(watch).await, "broken");
    }
    for _ in watches {
        assert!(stays_pending(&mut expiry).await);
        scene.proxied.list(&ListParams::default().limit(1)).await.unwrap();
        assert_eq!(next(&mut scene.watch().await).await, "error 410");
        assert!(stays_pending(&mut expiry).await);
        scene.proxied.list(&ListParams::default()).await.unwrap();
    }

    // This watch comes before `expire` has had a chance to return.
    let mut watch = scene.watch().await;
    expiry.await;
    create(&scene.direct, "later").await;
    assert_eq!(next(&mut watch).await, "added later");
}

#[tokio::test]
async fn a_gap_that_met_no_watch_expires_the_first_to_come() {
    let scene = Scene::new("gap-early").await;
    let watcher = async {
        let mut watch =
            eventually("the gap to end", || async { scene.watch_from(&scene.version().await).await.ok() })
                .await;
        assert_eq!(next(&mut watch).await, "error 410");
        scene.proxied.list(&ListParams::default()).await.unwrap();
    };
    tokio::join!(biased; scene.proxy.gap().expire(), watcher);
}
