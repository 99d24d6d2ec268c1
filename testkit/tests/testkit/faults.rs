use std::time::{Duration, Instant};

use futures::StreamExt;
use http_body_util::BodyExt;
use kube::{
    api::{ListParams, PostParams, WatchParams},
    client::Body,
};
use kubeloop_testkit::{Fault, Proxy, Request, eventually};

use crate::support::{Scene, create, exists, map, next, status_of, stays_pending};

async fn get(proxy: &Proxy, path: &str, accept: &str) -> http::Response<Body> {
    let request = http::Request::get(path).header("accept", accept).body(Body::empty()).unwrap();
    proxy.client().send(request).await.unwrap()
}

#[tokio::test]
async fn the_log_tells_lists_watches_and_other_requests_apart() {
    let scene = Scene::new("log").await;
    scene.proxied.list(&ListParams::default().labels("a in (b)")).await.unwrap();
    drop(scene.watch().await);
    drop(scene.proxied.watch(&WatchParams::streaming_lists(), "0").await.unwrap());
    assert!(!exists(&scene.proxied, "absent").await);
    create(&scene.proxied, "a").await;
    for path in ["/api/v1/namespaces", "/api/v1/namespaces/log/status", "/apis/apps/v1"] {
        get(&scene.proxy, path, "application/json").await;
    }

    let requests = scene.proxy.requests();
    let seen: Vec<_> = requests
        .iter()
        .map(|r| (r.method(), r.resource(), r.namespace(), r.is_list(), r.is_watch()))
        .collect();
    let (maps, log) = (Some("configmaps"), Some("log"));
    let expected = [
        ("GET", maps, log, true, false),
        ("GET", maps, log, false, true),
        ("GET", maps, log, true, true),
        ("GET", maps, log, false, false),
        ("POST", maps, log, false, false),
        ("GET", Some("namespaces"), None, true, false),
        ("GET", Some("namespaces"), None, false, false),
        ("GET", None, None, false, false),
    ];
    assert_eq!(seen, expected);
    assert_eq!(requests[0].query("labelSelector"), Some("a in (b)"));
    assert_eq!((requests[3].status(), requests[4].status()), (Some(404), Some(201)));
    scene.proxy.clear_requests();
    assert!(scene.proxy.requests().is_empty());
}

#[tokio::test]
async fn a_cut_or_a_dropped_proxy_breaks_open_watches() {
    let scene = Scene::new("cut").await;
    let mut watch = scene.watch().await;
    scene.proxy.cut();
    assert_eq!(next(&mut watch).await, "broken");

    let mut watch = scene.watch().await;
    create(&scene.direct, "a").await;
    assert_eq!(next(&mut watch).await, "added a");
    drop(scene.proxy);
    assert_eq!(next(&mut watch).await, "broken");
}

#[tokio::test]
async fn a_frozen_connection_is_silent_but_open_while_new_ones_work() {
    let scene = Scene::new("freeze").await;
    let mut frozen = scene.watch().await;
    scene.proxy.freeze();
    let mut fresh = scene.watch().await;
    create(&scene.direct, "a").await;
    assert_eq!(next(&mut fresh).await, "added a");
    assert!(stays_pending(frozen.next()).await);
    scene.proxy.cut();
    assert_eq!(next(&mut frozen).await, "broken");
}

#[tokio::test]
async fn a_refusal_strikes_open_and_new_requests_that_match_up_to_its_limit() {
    let scene = Scene::new("refuse").await;
    let mut watch = scene.watch().await;
    let refusal = scene.proxy.inject(Request::is_watch, Fault::Refuse).times(2);
    assert_eq!(next(&mut watch).await, "broken");
    create(&scene.proxied, "a").await;
    assert!(scene.watch_from("0").await.is_err());
    assert!(scene.watch_from("0").await.is_ok());
    assert_eq!(refusal.hits(), 2);
}

#[tokio::test]
async fn held_responses_flow_when_the_rule_ends_and_their_requests_have_landed() {
    let scene = Scene::new("hold").await;
    let mut watch = scene.watch().await;
    let hold = scene.proxy.inject(|_| true, Fault::Hold);
    let proxied = scene.proxied.clone();
    let mut write = tokio::spawn(async move { create(&proxied, "a").await });
    eventually("the write to land", || exists(&scene.direct, "a")).await;
    assert!(stays_pending(futures::future::select(&mut write, watch.next())).await);
    drop(hold);
    write.await.unwrap();
    assert_eq!(next(&mut watch).await, "added a");
}

#[tokio::test]
async fn a_held_request_lands_only_when_the_rule_ends() {
    let scene = Scene::new("hold-request").await;
    let hold = scene.proxy.inject(|_| true, Fault::HoldRequest);
    let proxied = scene.proxied.clone();
    let mut write = tokio::spawn(async move { create(&proxied, "a").await });
    eventually("the request to arrive", || async { hold.hits() == 1 }).await;
    assert!(stays_pending(&mut write).await);
    assert!(!exists(&scene.direct, "a").await);
    drop(hold);
    write.await.unwrap();
    assert!(exists(&scene.direct, "a").await);
}

#[tokio::test]
async fn each_event_is_delayed_and_the_delays_do_not_add_up() {
    const DELAY: Duration = Duration::from_secs(2);
    let scene = Scene::new("delay").await;
    let mut watch = scene.watch().await;
    let _delay = scene.proxy.inject(Request::is_watch, Fault::Delay(DELAY));
    let write = async {
        let mut sent = Vec::new();
        for index in 0..60 {
            sent.push(Instant::now());
            create(&scene.direct, &format!("m{index}")).await;
        }
        sent
    };
    let read =
        watch.by_ref().take(60).map(|event| event.map(|_| Instant::now()).unwrap()).collect::<Vec<_>>();
    let (sent, received) = tokio::join!(write, read);
    for (sent, received) in sent.into_iter().zip(received) {
        // Delays that added up would make the last event two minutes late.
        assert!((DELAY..DELAY * 30).contains(&(received - sent)), "{:?}", received - sent);
    }
}

#[tokio::test]
async fn a_body_is_cut_after_exactly_that_many_bytes() {
    let scene = Scene::new("cut-after").await;
    let mut large = map("large");
    large.data = Some([("key".into(), "x".repeat(500_000))].into());
    scene.direct.create(&PostParams::default(), &large).await.unwrap();
    for limit in [0, 1, 300_001] {
        let _cut = scene.proxy.inject(Request::is_list, Fault::CutAfter(limit));
        let response = get(&scene.proxy, "/api/v1/namespaces/cut-after/configmaps", "application/json").await;
        let mut body = response.into_body().into_data_stream();
        let mut received = 0;
        while let Ok(data) = body.next().await.expect("the body should not end cleanly") {
            received += data.len();
        }
        assert_eq!(received, limit);
    }
}

#[tokio::test]
async fn a_write_whose_reply_is_lost_has_landed() {
    let scene = Scene::new("lose-reply").await;
    let _loss = scene.proxy.inject(|request| request.method() == "POST", Fault::LoseReply);
    assert!(scene.proxied.create(&PostParams::default(), &map("a")).await.is_err());
    assert!(exists(&scene.direct, "a").await);
}

#[tokio::test]
async fn a_canned_response_replaces_the_servers() {
    let scene = Scene::new("respond").await;
    let mut watch = scene.watch().await;
    let failure = scene.proxy.inject(|_| true, Fault::status(503, "ServiceUnavailable", "later"));
    assert_eq!(next(&mut watch).await, "broken");
    assert_eq!(status_of(scene.proxied.create(&PostParams::default(), &map("a")).await), Some(503));
    assert!(!exists(&scene.direct, "a").await);
    assert_eq!(failure.hits(), 1);
}

#[tokio::test]
#[should_panic(expected = "42 is not a final HTTP status")]
async fn a_response_that_http_cannot_carry_is_rejected() {
    let scene = Scene::new("bad-response").await;
    drop(scene.proxy.inject(|_| true, Fault::status(42, "Odd", "odd")));
}

#[tokio::test]
async fn only_a_resumed_watch_expires() {
    let scene = Scene::new("expire").await;
    create(&scene.direct, "a").await;
    let expiry = scene.proxy.inject(|_| true, Fault::Expire);
    assert_eq!(next(&mut scene.watch_from("0").await.unwrap()).await, "added a");
    assert_eq!(next(&mut scene.watch().await).await, "error 410");
    assert_eq!(expiry.hits(), 1);
}

#[tokio::test]
async fn protobuf_passes_unless_only_json_is_allowed() {
    let scene = Scene::new("json-only").await;
    let accept = "application/vnd.kubernetes.protobuf;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
    let fetch = || async {
        get(&scene.proxy, "/api/v1/namespaces/json-only", accept).await.collect().await.unwrap().to_bytes()
    };
    assert!(fetch().await.starts_with(b"k8s\0"));
    let _json = scene.proxy.inject(|_| true, Fault::JsonOnly);
    let object: serde_json::Value = serde_json::from_slice(&fetch().await).unwrap();
    assert_eq!(object["kind"], "PartialObjectMetadata");
}

#[tokio::test(start_paused = true)]
#[should_panic(expected = "in vain for the impossible")]
async fn a_condition_that_hangs_fails_the_wait_by_name() {
    eventually("the impossible", std::future::pending::<bool>).await;
}
