//! A namespace that the operator may not read costs only what is its own.

use std::{future::ready, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt};
use k8s_openapi::api::{
    core::v1::{ConfigMap, Namespace},
    rbac::v1::{ClusterRole, ClusterRoleBinding, RoleBinding},
};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, PostParams},
};
use kubeloop::{Cache, Change, Cleanup, Context, ErrorKind, LeaderElection, Manager, Query, Watch};
use kubeloop_testkit::{Operator, eventually};
use serde_json::{Value, json};

use crate::support::{
    log::Log,
    objects::config_map,
    runs::{HOUR, Runs, done, with},
    *,
};

/// Two namespaces, and a user who has rights only where they are bound.
struct Tenancy {
    healthy: World,
    other: World,
}

impl Tenancy {
    async fn of(healthy: World, other: World) -> Self {
        let all = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
        let role: ClusterRole = object(json!({"metadata": {"name": healthy.namespace}, "rules": all}));
        Api::all(healthy.client.clone()).create(&PostParams::default(), &role).await.unwrap();
        let tenancy = Self { healthy, other };
        tenancy.bind(&tenancy.healthy).await;
        tenancy
    }

    async fn new() -> Self {
        Self::of(World::new().await, World::new().await).await
    }

    fn user(&self) -> &str {
        &self.healthy.namespace
    }

    fn client(&self) -> kube::Client {
        self.healthy.plane.client_for(self.user())
    }

    fn namespaces(&self) -> [&String; 2] {
        [&self.healthy.namespace, &self.other.namespace]
    }

    fn binding(&self) -> Value {
        json!({
            "metadata": {"name": self.user()},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": self.user()},
            "subjects": [{"kind": "User", "name": self.user()}],
        })
    }

    async fn bind(&self, world: &World) {
        world.create::<RoleBinding>(self.user(), self.binding()).await;
        self.until_allowed(world, true).await;
    }

    async fn until_allowed(&self, world: &World, is_allowed: bool) {
        let api = Api::<ConfigMap>::namespaced(self.client(), &world.namespace);
        eventually("the rights to change", async || {
            api.list(&ListParams::default()).await.is_ok() == is_allowed
        })
        .await;
    }

    /// Each Widget has a config map named for its size, and prunes the others.
    fn operator(&self, journal: &Journal, is_elected: bool) -> Operator {
        let mut manager = Manager::namespaced(self.namespaces());
        if is_elected {
            manager.leader_election(LeaderElection::new("widgets").namespace(&self.healthy.namespace));
        }
        let reconcile = async |widget: Arc<Widget>, cx: Context, journal: Journal| {
            cx.apply_owned(config_map(&format!("size-{}", widget.spec.size), "")).await?;
            if widget.spec.source == "everywhere" {
                let listed = cx.list::<ConfigMap>(Query::all()).await;
                journal.note(listed.map_or_else(|error| error.to_string(), |_| "listed".into()));
            }
            cx.prune();
            done()
        };
        manager
            .controller("widgets", Watch::<Widget>::all())
            .owns(Watch::<ConfigMap>::all())
            .reconcile(with(journal, reconcile));
        Operator::start(manager, self.client())
    }
}

async fn until_children_are(world: &World, expected: &[&str]) {
    eventually(&format!("the children {expected:?}"), async || world.names::<ConfigMap>().await == expected)
        .await;
}

#[tokio::test]
async fn a_cache_serves_the_namespaces_that_it_can_list_and_names_the_other() {
    let (log, tenancy) = (Log::start(), Tenancy::new().await);
    let [healthy, forbidden] = tenancy.namespaces();
    tenancy.healthy.config_map("a", "").await;
    tenancy.other.config_map("b", "").await;
    let cache = Cache::start(tenancy.client(), Watch::<ConfigMap>::all().namespaces([healthy, forbidden]));
    let mut changes = cache.subscribe();
    cache.synced().await;

    assert!(cache.get((healthy, "a")).unwrap().is_some() && cache.get((healthy, "b")).unwrap().is_none());
    assert_eq!(cache.list(Query::all().namespace(healthy)).unwrap().len(), 1);
    for error in [cache.get((forbidden, "b")).unwrap_err(), cache.list(Query::all()).unwrap_err()] {
        assert_eq!(error.kind(), ErrorKind::NotSynced);
        assert!(error.to_string().contains(&format!("in namespace {forbidden:?}")), "{error}");
    }
    let missing = cache.health().missing_namespaces;
    assert_eq!(missing.keys().collect::<Vec<_>>(), [forbidden]);
    assert!(missing[forbidden].status().unwrap().is_forbidden());
    assert_eq!(log.containing(&format!("going on without the namespaces [{forbidden:?}]")).len(), 1);
    assert!(matches!(changes.next().await, Some(Change::Added(object)) if object.key().name() == "a"));
    assert!(changes.next().now_or_never().is_none(), "a subscriber is told that it has everything");

    tenancy.bind(&tenancy.other).await;
    assert!(matches!(changes.next().await, Some(Change::Added(object)) if object.key().name() == "b"));
    assert!(matches!(changes.next().await, Some(Change::Synced)));
    assert!(cache.list(Query::all()).unwrap().len() == 2 && cache.health().missing_namespaces.is_empty());
}

#[tokio::test]
async fn an_operator_that_starts_with_one_namespace_forbidden_runs_the_other() {
    for is_elected in [false, true] {
        let (tenancy, journal) = (Tenancy::new().await, Journal::default());
        let Tenancy { healthy, other } = &tenancy;
        healthy.widget("w").await;
        other.widget("w").await;
        let mut operator = tenancy.operator(&journal, is_elected);
        until_children_are(healthy, &["size-0"]).await;
        healthy.merge::<Widget>("w", json!({"spec": {"size": 1}})).await;
        until_children_are(healthy, &["size-1"]).await;
        operator.idle().await;
        for cache in operator.monitor().report()["caches"].as_array().unwrap() {
            let reason = cache["missingNamespaces"][&other.namespace].as_str().unwrap();
            assert!(reason.contains("403 Forbidden"), "{reason}");
        }

        tenancy.bind(other).await;
        until_children_are(other, &["size-0"]).await;
    }
}

#[tokio::test]
async fn a_run_that_needs_the_missing_namespace_is_told_at_once_and_prunes_nothing() {
    let (tenancy, journal) = (Tenancy::new().await, Journal::default());
    let Tenancy { healthy, other } = &tenancy;
    healthy.widget("w").await;
    let mut operator = tenancy.operator(&journal, false);
    operator.idle().await;
    healthy.merge::<Widget>("w", json!({"spec": {"size": 1, "source": "everywhere"}})).await;
    // A read that waited for the namespace would take the whole read timeout.
    let told = eventually("the read to fail", || ready(!journal.entries().is_empty()));
    tokio::time::timeout(Duration::from_secs(25), told).await.unwrap();
    let error = journal.entries().remove(0);
    assert!(error.contains(&format!("in namespace {:?}", other.namespace)), "{error}");
    eventually("the run to end, and its retry", || ready(journal.entries().len() > 1)).await;
    assert_eq!(healthy.names::<ConfigMap>().await, ["size-0", "size-1"]);

    tenancy.bind(other).await;
    until_children_are(healthy, &["size-1"]).await;
    assert_eq!(journal.entries().last().unwrap(), "listed");
}

#[tokio::test]
async fn nothing_is_pruned_while_children_may_be_in_the_missing_namespace() {
    let tenancy = Tenancy::new().await;
    let Tenancy { healthy, other } = &tenancy;
    let mut manager = Manager::namespaced(tenancy.namespaces());
    let widgets = manager.controller("widgets", Watch::<Widget>::all()).owns(Watch::<ConfigMap>::all());
    let mut runs = Runs::of(widgets.owns_across_namespaces().backoff(HOUR, HOUR));
    healthy.widget("w").await;
    let operator = Operator::start(manager, tenancy.client());
    let run = runs.next().await;
    run.apply_owned(config_map("old", "")).await.unwrap();
    healthy.merge::<Widget>("w", json!({"spec": {"size": 1}})).await;
    drop(run);

    runs.next().await.prune();
    let failure = || operator.monitor().report()["controllers"][0]["objects"].to_string();
    let is_pruned = async || healthy.names::<ConfigMap>().await.is_empty();
    eventually("the run to end", async || failure().contains(&other.namespace) || is_pruned().await).await;
    assert!(!is_pruned().await);
}

#[tokio::test]
#[ignore = "needs kube-controller-manager"]
async fn a_namespace_that_is_deleted_with_its_role_binding_is_named_with_the_way_out() {
    let log = Log::start();
    let tenancy = Tenancy::of(World::with_collector(&[]).await, World::with_collector(&[]).await).await;
    let Tenancy { healthy, other: doomed } = &tenancy;
    tenancy.bind(doomed).await;
    let start = || {
        let mut manager = Manager::namespaced(tenancy.namespaces());
        manager
            .controller("widgets", Watch::<Widget>::all())
            .finalizer("example.com/cleanup", async |_, _| anyhow::Ok(Cleanup::Done))
            .reconcile(async |_, _| done());
        Operator::start(manager, tenancy.client())
    };
    let is_finalized = async |world: &World| !world.get::<Widget>("w").await.unwrap().finalizers().is_empty();
    doomed.widget("w").await;
    let first = start();
    eventually("the finalizer", || is_finalized(doomed)).await;
    first.stop().await.unwrap();

    let namespaces = Api::<Namespace>::all(doomed.client.clone());
    namespaces.delete(&doomed.namespace, &DeleteParams::default()).await.unwrap();
    tenancy.until_allowed(doomed, false).await;
    healthy.widget("w").await;
    let _second = start();
    eventually("the other namespace to be served", || is_finalized(healthy)).await;
    let named = log.containing(&format!("in namespace {:?}", doomed.namespace));
    assert!(named.iter().any(|line| line.contains("ClusterRoleBinding until it has gone")), "{named:?}");

    let binding: ClusterRoleBinding = object(tenancy.binding());
    Api::all(doomed.client.clone()).create(&PostParams::default(), &binding).await.unwrap();
    doomed.until_gone::<Widget>("w").await;
    eventually("the namespace to go", async || {
        namespaces.get_opt(&doomed.namespace).await.unwrap().is_none()
    })
    .await;
}
