//! Whatever the answer, a cache backs off, says why, deletes nothing, and recovers.

use std::time::Duration;

use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kubeloop::{Cache, Change, Connection, Subscription, Watch};
use serde_json::json;
use tokio::time::sleep;

use crate::scripted::{Answer, Asked, JSON, PROTOBUF, Server, answer, config_map, failure, streamed};

const OUTAGE: Duration = Duration::from_mins(10);

/// The longest retry gap is 15 s, of which jitter takes up to half. Each try is up to three requests.
const MOST_REQUESTS: usize = 3 * 90;

/// A cache of `a` and `b`, and a subscriber that has seen them.
pub async fn synced() -> (Server, Cache<ConfigMap>, Subscription<ConfigMap>) {
    let server = Server::default();
    server.hold(["a", "b"].map(config_map));
    let cache = Cache::start(server.client(), Watch::all());
    let mut changes = cache.subscribe();
    sleep(Duration::from_secs(1)).await;
    assert_eq!(told(&mut changes), ["added a", "added b", "synced"]);
    (server, cache, changes)
}

pub fn told(changes: &mut Subscription<ConfigMap>) -> Vec<String> {
    let describe = |change: Change<ConfigMap>| match change {
        Change::Added(object) => format!("added {}", object.key().name()),
        Change::Deleted { object, .. } => format!("deleted {}", object.key().name()),
        other => format!("{other:?}").to_lowercase(),
    };
    std::iter::from_fn(|| changes.next().now_or_never().flatten()).map(describe).collect()
}

/// Replaces `b` with `c` on an honest server, and checks that the cache follows in `time`.
pub async fn recovers(
    server: &Server,
    cache: &Cache<ConfigMap>,
    changes: &mut Subscription<ConfigMap>,
    time: Duration,
) {
    assert_eq!(told(changes), [""; 0], "something changed during the outage");
    server.hold(["a", "c"].map(config_map));
    server.follow(|_| None);
    sleep(time).await;
    assert_eq!(told(changes), ["added c", "deleted b"]);
    assert_eq!(cache.health().connection, Connection::Watching);
}

/// `script` answers for ten minutes, and the cache's error must contain `reason`.
async fn survives(reason: &str, script: impl Fn(Asked) -> Option<Answer> + Send + 'static) {
    let (server, cache, mut changes) = synced().await;
    server.follow(script);
    sleep(OUTAGE).await;
    let (health, requests) = (cache.health(), server.requests().len());
    let error = health.last_error.unwrap_or_else(|| panic!("no error, where {reason:?} was due")).to_string();
    assert!(error.contains("configmaps") && error.contains(reason), "{error:?} lacks {reason:?}");
    assert!((2..=MOST_REQUESTS).contains(&requests), "{requests} requests for {error:?}");
    // One gap before the watch that finds its version expired, one before the list, and one silence.
    recovers(&server, &cache, &mut changes, Duration::from_secs(15 + 15 + 65)).await;
}

/// The same, with the watch expired and `bad` as the answer to each list.
async fn survives_lists(reason: &str, bad: impl Fn() -> Answer + Send + 'static) {
    survives(reason, move |asked| match asked {
        Asked::Watch => Some(answer(410, JSON, failure(410, "Expired"))),
        Asked::List => Some(bad()),
        _ => None,
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_is_no_list_is_not_taken_for_an_empty_one() {
    let success = json!({"kind": "Status", "status": "Success", "metadata": {"resourceVersion": "9"}});
    for (content_type, body, reason) in [
        ("text/html", "<html>Sign in</html>".into(), "is a proxy answering"),
        (JSON, "<html>Sign in</html>".into(), "not valid JSON"),
        (JSON, "[]".into(), "not valid JSON"),
        (JSON, "{}".into(), "lacks a list's items"),
        (JSON, r#"{"items":[]}"#.into(), "lacks a list's items or resourceVersion"),
        (JSON, failure(500, "InternalError"), "lacks a list's items"),
        (JSON, success.to_string(), "lacks a list's items"),
        (JSON, config_map("a").to_string(), "lacks a list's items"),
        (JSON, String::new(), "ends early"),
        (PROTOBUF, String::new(), "ends early"),
        (PROTOBUF, r#"{"items":[]}"#.into(), "not valid protobuf"),
        (PROTOBUF, "k8s\0\x0a\x08\x12\x06Status\x12\x05\x0a\x03\x12\x019".into(), "lacks a list's items"),
    ] {
        let bad = move || answer(200, content_type, body.clone());
        let everywhere = bad.clone();
        survives("the answer", move |_| Some(everywhere())).await;
        survives_lists(reason, bad).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_list_that_is_cut_at_any_byte_deletes_nothing() {
    let list = json!({"metadata": {"resourceVersion": "1"}, "items": [config_map("a"), config_map("b")]})
        .to_string();
    for length in 0..list.len() {
        let (server, cache, mut changes) = synced().await;
        let part = list[..length].to_owned();
        server.follow(move |asked| match asked {
            Asked::Watch => Some(answer(410, JSON, failure(410, "Expired"))),
            Asked::List => Some(answer(200, JSON, part.clone())),
            _ => None,
        });
        sleep(Duration::from_secs(2)).await;
        assert!(cache.health().last_error.unwrap().to_string().ends_with("ends early"));
        recovers(&server, &cache, &mut changes, Duration::from_secs(20)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_list_with_a_nameless_object_or_no_last_page_deletes_nothing() {
    let nameless =
        json!({"metadata": {"resourceVersion": "1"}, "items": [{"metadata": {"resourceVersion": "1"}}]});
    survives_lists("lacks an object's name", move || answer(200, JSON, nameless.to_string())).await;
    let circular = json!({"metadata": {"resourceVersion": "1", "continue": "again"}, "items": []});
    survives_lists("lacks a new continue token", move || answer(200, JSON, circular.to_string())).await;
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_reported_as_what_it_is_and_backed_off_from() {
    for (code, reason) in [
        (204, "ends early"),
        (301, "Moved Permanently (301)"),
        (307, "Temporary Redirect (307)"),
        (401, "check the credentials"),
        (404, "check that its CRD is installed"),
        (406, "(406)"),
        (429, "Too Many Requests (429)"),
        (500, "(500)"),
        (502, "Bad Gateway (502)"),
        (503, "Service Unavailable (503)"),
        (504, "Gateway Timeout (504)"),
    ] {
        survives(reason, move |_| Some(answer(code, JSON, ""))).await;
        survives_lists(reason, move || answer(code, JSON, "")).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_the_server_asks_for_is_kept_and_is_no_error() {
    for (asked_for, kept) in [("3", 3), ("0", 1)] {
        let (server, cache, mut changes) = synced().await;
        server.follow(move |_| {
            let mut busy = answer(429, JSON, failure(429, "TooManyRequests"));
            busy.headers_mut().insert("retry-after", asked_for.parse().unwrap());
            Some(busy)
        });
        sleep(Duration::from_secs(5)).await;
        let requests = server.requests();
        assert_eq!((requests[1].0 - requests[0].0).as_secs(), kept);
        assert!(cache.health().last_error.is_none());
        sleep(Duration::from_secs(14)).await;
        assert!(cache.health().last_error.unwrap().to_string().contains("429 TooManyRequests"));
        recovers(&server, &cache, &mut changes, Duration::from_secs(20)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_wait_that_the_server_asks_for_is_reported_and_kept_up_to_a_limit() {
    for (asked_for, kept) in [("30", 30), ("86400", 32)] {
        let (server, cache, _changes) = synced().await;
        server.follow(move |_| {
            let mut busy = answer(429, "text/plain", "Too many requests");
            busy.headers_mut().insert("retry-after", asked_for.parse().unwrap());
            Some(busy)
        });
        sleep(Duration::from_secs(40)).await;
        let requests = server.requests();
        assert_eq!((requests[1].0 - requests[0].0).as_secs(), kept);
        assert_eq!(cache.health().connection, Connection::Retrying);
    }
}

#[tokio::test(start_paused = true)]
async fn a_version_that_no_watch_gets_past_is_left_behind_by_a_list() {
    for body in
        [format!("{{\"type\":\"ERROR\",\"object\":{}}}\n", failure(500, "InternalError")), String::new()]
    {
        let (server, _cache, mut changes) = synced().await;
        server.hold(["a", "c"].map(config_map));
        server.follow(move |asked| (asked == Asked::Watch).then(|| answer(200, JSON, body.clone())));
        sleep(Duration::from_mins(1)).await;
        assert_eq!(told(&mut changes), ["added c", "deleted b"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_queues_each_request_for_15_seconds_is_followed() {
    let server = Server::default();
    server.hold(["a"].map(config_map));
    let direct = server.client();
    let queued = tower::service_fn(move |request| {
        let direct = direct.clone();
        sleep(Duration::from_secs(15)).then(async move |()| direct.send(request).await)
    });
    let cache = Cache::start(kube::Client::new(queued, "default"), Watch::<ConfigMap>::all());
    sleep(OUTAGE).await;
    assert!(cache.health().synced && cache.health().last_error.is_none(), "{:?}", cache.health());
}

#[tokio::test(start_paused = true)]
async fn a_watch_of_garbage_changes_nothing() {
    let event = |kind: &str, object| format!("{}\n", json!({"type": kind, "object": object}));
    for (content_type, body, reason) in [
        (JSON, "garbage\n".into(), "not valid JSON"),
        (JSON, "{}\n".into(), "lacks an event"),
        (JSON, r#"{"type":"DELETED","object":{"metadata":{"name":"a""#.into(), "ends early"),
        (JSON, event("REMOVED", config_map("a")), "lacks a known event type"),
        (JSON, event("DELETED", json!({"metadata": {"resourceVersion": "2"}})), "lacks an object's name"),
        (JSON, event("ADDED", json!({"metadata": {"name": "x"}})), "lacks an object's resourceVersion"),
        (JSON, event("ADDED", json!(null)), "not valid JSON"),
        (JSON, event("BOOKMARK", json!({})), "lacks a bookmark's resourceVersion"),
        (JSON, event("ERROR", json!({"code": 500, "message": "etcd is down"})), "etcd is down (500)"),
        (JSON, String::new(), "ends as soon as it starts"),
        (PROTOBUF, "\0\0\0\x03abc".into(), "not valid protobuf"),
        ("text/plain", "ok".into(), "is a proxy answering"),
    ] {
        survives(reason, move |asked| {
            (asked == Asked::Watch).then(|| answer(200, content_type, body.clone()))
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_streaming_list_that_never_says_it_is_complete_deletes_nothing() {
    let only_a = format!("{}\n", json!({"type": "ADDED", "object": config_map("a")}));
    survives("ends early", move |asked| match asked {
        Asked::Watch => Some(answer(410, JSON, failure(410, "Expired"))),
        Asked::StreamingList => Some(answer(200, JSON, only_a.clone())),
        _ => None,
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_body_that_stalls_or_trickles_for_ever_is_given_up() {
    survives_lists("sent nothing", || streamed(200, JSON, stream::pending())).await;
    for trickling in [Asked::List, Asked::Watch] {
        let (server, cache, _changes) = synced().await;
        server.follow(move |asked| {
            let drip = stream::repeat(()).then(|()| sleep(Duration::from_secs(5)).map(|()| Bytes::from(" ")));
            let expired = (asked == Asked::Watch).then(|| answer(410, JSON, failure(410, "Expired")));
            (asked == trickling).then(|| streamed(200, JSON, drip)).or(expired)
        });
        sleep(Duration::from_mins(6)).await;
        assert!(cache.health().last_error.unwrap().to_string().ends_with("goes on past its time"));
    }
}
