//! `database plan`, and what keeps a plan safe and honest.

use std::sync::Arc;

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Secret},
};
use kube::{
    Api, Client, CustomResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams},
    discovery::Scope,
};
use kubeloop::{
    Action, Context, Manager, Watch, conditions,
    plan::{ChangeKind, PlanOptions, dry_run_client},
};
use serde_json::{Value, json};

use crate::{
    database::{Database, operator},
    program::Program,
    support::{
        Widget, World, object,
        runs::{done, with},
    },
};

async fn database_plan(world: &World, arguments: &[&str], code: i32) -> String {
    let arguments = [&["plan", "--namespaces", &world.namespace], arguments].concat();
    Program::start("database", &arguments, world.proxy.kubeconfig()).output_with_code(code).await
}

#[tokio::test]
async fn database_plan_shows_each_kind_of_change_with_the_operators_role_and_stores_nothing() {
    let mut world = World::new().await;
    world.plane.install_crd(&Database::crd()).await.unwrap();
    let mut manager = world.manager();
    operator::declare(&mut manager).unwrap();
    world.restrict_to::<Database>(&manager).await;
    let database = json!({"spec": {"image": "postgres:17", "shards": 2}});
    for name in ["a", "b", "c"] {
        world.create::<Database>(name, database.clone()).await;
    }
    let mut running = world.run(manager);
    running.idle().await;
    world.proxy.clear_requests();
    assert_eq!(database_plan(&world, &[], 0).await, "No changes.\n3 objects planned, 3 unchanged.\n");
    assert!(world.proxy.requests().iter().all(|request| request.method() == "GET"));
    running.stop().await.unwrap();

    for name in ["a", "b"] {
        let edit =
            json!({"metadata": {"labels": {"tier": "gold"}}, "spec": {"image": "postgres:18", "shards": 1}});
        world.merge::<Database>(name, edit).await;
    }
    let text = database_plan(&world, &[], 1).await;
    let expected = r#"Database NS/a (controller database)
    ~ change StatefulSet a  !! RESTARTS PODS
        ~ spec.template.spec.containers[name=database].image: "postgres:17" -> "postgres:18"
  -/+ recreate Job a-init  !! RESTARTS PODS
        ~ spec.template.spec.containers[name=init].image: "postgres:17" -> "postgres:18"
    - delete ConfigMap a-shard-1
  The same for 1 more: NS/b

Plan: 0 to create, 2 to change, 2 to make again, 0 to adopt, 2 to delete.
3 objects planned, 1 unchanged.
4 changes would RESTART PODS.
kubeloop's own bookkeeping: conditions of 2 objects.
"#;
    assert_eq!(text.replace(&world.namespace, "NS"), expected);
    assert!(database_plan(&world, &["database/c"], 0).await.contains("1 object planned"));
    assert!(database_plan(&world, &["-l", "tier=gold"], 1).await.contains("2 objects planned"));
    assert_eq!(database_plan(&world, &["nonesuch"], 2).await, "");

    world.create::<Database>("new", database).await;
    let plan: Value = serde_json::from_str(&database_plan(&world, &["new", "-o", "json"], 1).await).unwrap();
    assert_eq!(plan["summary"]["create"], 7, "{plan:#}");
    let password = json!({"path": "data.password", "old": null, "new": "(sensitive)", "sensitive": true, "unknown": false});
    assert_eq!(plan["objects"][0]["changes"][0]["fields"][0], password, "{plan:#}");

    world.merge::<Database>("c", json!({"spec": {"host": "not a host"}})).await;
    assert!(database_plan(&world, &["c"], 2).await.contains("the run would FAIL: cannot patch ingresses"));
    world.merge::<Database>("c", json!({"metadata": {"annotations": {"kubeloop.dev/paused": "true"}}})).await;
    assert!(database_plan(&world, &["c"], 0).await.contains("1 paused, and not run"));
    database_plan(&world, &["--include-paused", "c"], 2).await;

    let mut writes = world.proxy.requests();
    writes.retain(|request| request.method() != "GET");
    assert!(
        !writes.is_empty() && writes.iter().all(|write| write.query("dryRun") == Some("All")),
        "{writes:#?}"
    );
    assert!(world.get::<ConfigMap>("a-shard-1").await.is_some());
}

async fn reach_outside(_: Arc<Widget>, cx: Context, own_client: Client) -> anyhow::Result<Action> {
    let home = cx.key().namespace().unwrap();
    cx.effect("ring the bell", async || Err::<(), _>(anyhow::anyhow!("the effect ran"))).await?;
    for (client, name) in [(cx.client(), "first"), (&own_client, "second")] {
        Api::<ConfigMap>::namespaced(client.clone(), home).delete(name, &DeleteParams::background()).await?;
    }

    let annex = format!("{home}-annex");
    let namespaces = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", "Namespace"));
    let watch = Watch::<DynamicObject>::dynamic(&namespaces, &Scope::Cluster);
    cx.using(watch).apply(&DynamicObject::new(&annex, &namespaces)).await?;
    cx.apply::<ConfigMap>(&object(json!({"metadata": {"name": "inside", "namespace": annex}}))).await?;

    let token = cx.fetch::<Secret>("token").await?.unwrap().data.unwrap().remove("token").unwrap();
    let copy = json!({"data": {"url": format!("https://{}@example.com", String::from_utf8(token.0)?)}});
    cx.patch::<ConfigMap>("first", &Patch::Merge(copy)).await?;
    let read_back = cx.get::<ConfigMap>("first").await?.unwrap();
    anyhow::ensure!(
        read_back.data.as_ref().unwrap().contains_key("url"),
        "a read missed the run's own write"
    );
    done()
}

#[tokio::test]
async fn a_copied_password_that_gives_way_to_a_reference_is_withheld() {
    let world = World::new().await;
    world.widget("w").await;
    let release = |container: Value| {
        let mut manager = world.manager();
        let labels = json!({"app": "web"});
        let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
        let spec = json!({"selector": {"matchLabels": labels}, "template": template});
        let web: Deployment = object(json!({"metadata": {"name": "web"}, "spec": spec}));
        let reconcile = async |_: Arc<Widget>, cx: Context, web: Deployment| {
            cx.apply_owned(web).await?;
            done()
        };
        let widgets = manager.controller("widgets", Watch::<Widget>::all()).owns(Watch::<Deployment>::all());
        widgets.plannable().reconcile(with(&web, reconcile));
        manager
    };
    let [tls, token] = ["tls", "token"].map(|name| json!({"secretRef": {"name": name}}));
    let copies = json!({"name": "web", "image": "web:1", "envFrom": [tls], "args": ["-p=hunter22"], "env": [{"name": "P", "value": "hunter22"}]});
    world.run(release(copies)).idle().await;

    let by_key = json!([{"name": "P", "valueFrom": {"secretKeyRef": {"name": "token", "key": "token"}}}]);
    for (member, reference) in [("env", by_key), ("envFrom", json!([tls, token]))] {
        let next = release(json!({"name": "web", "image": "web:2", member: reference}));
        let plan = next.plan(world.proxy.client(), PlanOptions::new()).await.unwrap();
        assert!(!format!("{plan}{}", json!(plan)).contains("hunter22"), "{plan}");
        assert!(
            plan.to_string().contains(r#""web:1" -> "web:2""#) && plan.to_string().contains("token"),
            "{plan}"
        );
    }
}

#[tokio::test]
async fn the_note_of_a_first_status_leaves_its_planned_values_as_they_are() {
    let world = World::new().await;
    world.widget("w").await;
    let mut manager = world.manager();
    manager.controller("widgets", Watch::<Widget>::all()).plannable().reconcile(
        async |widget, cx: Context| {
            let mut list = Vec::new();
            conditions::set(&mut list, &*widget, "Built", true, "Done", "");
            cx.apply_status(&*widget, json!({"size": 3, "conditions": list})).await?;
            done()
        },
    );
    let plan = manager.plan(world.proxy.client(), PlanOptions::new()).await.unwrap();
    assert!(plan.to_string().contains("+ status.size: 3") && plan.to_string().contains("Built"), "{plan}");
    assert_eq!((plan.summary.unknown, plan.bookkeeping.len()), (0, 1), "{plan}");
}

#[tokio::test]
async fn a_plan_runs_nothing_that_it_cannot_take_back_and_says_what_it_cannot_know() {
    let world = World::new().await;
    world.widget("w").await;
    let maps = [world.config_map("first", "1").await, world.config_map("second", "2").await];
    world.create::<Secret>("token", json!({"stringData": {"token": "hunter22"}})).await;
    let left_out = |manager: &mut Manager| {
        manager.controller("risky", Watch::<Widget>::all()).reconcile(async |_, cx: Context| {
            cx.delete::<ConfigMap>("first").await?;
            done()
        });
    };
    let mut manager = world.manager();
    left_out(&mut manager);
    let refusal = manager.plan(world.proxy.client(), PlanOptions::new()).await.unwrap_err().to_string();
    assert!(refusal.contains("risky") && refusal.contains(".plannable()"), "{refusal}");

    let mut manager = world.manager();
    left_out(&mut manager);
    manager
        .controller("widgets", Watch::<Widget>::all())
        .reads(Watch::<ConfigMap>::all())
        .plannable()
        .reconcile(with(&dry_run_client(&world.proxy.client()), reach_outside));
    let plan = manager.plan(world.proxy.client(), PlanOptions::new()).await.unwrap();
    let expected = r"Widget NS/w (controller widgets)
    + create Namespace NS-annex
    + create ConfigMap NS-annex/inside
        ? unknown: the server cannot check it before namespaces NS-annex exists
    ~ change ConfigMap first
        + data.url: (sensitive)
    > outside effect: ring the bell
    ? unknown: what DELETE /api/v1/namespaces/NS/configmaps/first changes, as it bypasses the context
    ? unknown: what DELETE /api/v1/namespaces/NS/configmaps/second changes, as it bypasses the context

Plan: 2 to create, 1 to change, 0 to make again, 0 to adopt, 0 to delete.
1 object planned, 0 unchanged.
1 outside effect would run.
3 outcomes cannot be known before the real run.
Controllers left out, as they are not plannable: risky.
";
    assert_eq!(plan.to_string().replace(&world.namespace, "NS"), expected);
    assert_eq!(world.all::<ConfigMap>().await, maps);
}

/// The Widget's size picks the child, its strategy and whether a second child is kept.
async fn roll_over(widget: Arc<Widget>, cx: Context) -> anyhow::Result<Action> {
    let labels = json!({"app": "web"});
    let strategy = (widget.spec.size > 0).then(|| json!({"type": "Recreate"}));
    let template =
        json!({"metadata": {"labels": labels}, "spec": {"containers": [{"name": "web", "image": "web:1"}]}});
    let spec = json!({"strategy": strategy, "selector": {"matchLabels": labels}, "template": template});
    cx.apply_owned::<Deployment>(object(json!({"metadata": {"name": "web"}, "spec": spec}))).await?;
    let name = format!("config-{}", widget.spec.size);
    cx.apply_owned::<ConfigMap>(object(json!({"metadata": {"name": name}}))).await?;
    cx.prune_when_ready();
    done()
}

#[tokio::test]
async fn a_repair_and_a_prune_that_waits_are_shown_as_unknown() {
    let world = World::new().await;
    world.widget("w").await;
    let manager = || {
        let mut manager = world.manager();
        let controller = manager.controller("widgets", Watch::<Widget>::all()).plannable();
        controller.owns(Watch::<Deployment>::all()).owns(Watch::<ConfigMap>::all()).reconcile(roll_over);
        manager
    };
    let first_run = manager().run_once::<Widget>(world.proxy.client(), (&*world.namespace, "w"));
    assert!(first_run.await.unwrap().result.is_ok());
    let surge = Patch::Merge(json!({"spec": {"strategy": {"rollingUpdate": {"maxSurge": 3}}}}));
    world.api::<Deployment>().patch("web", &PatchParams::default(), &surge).await.unwrap();
    world.merge::<Widget>("w", json!({"spec": {"size": 1}})).await;

    let plan = manager().plan(world.proxy.client(), PlanOptions::new()).await.unwrap();
    let changes: Vec<_> =
        plan.changes().map(|it| (it.action, &*it.object.name, it.unknown.is_some())).collect();
    let expected = [
        (ChangeKind::Update, "web", true),
        (ChangeKind::Create, "config-1", false),
        (ChangeKind::Delete, "config-0", true),
    ];
    assert_eq!(changes, expected, "{plan}");
    assert!(plan.to_string().contains("- spec.strategy.rollingUpdate.maxSurge: 3"), "{plan}");
}
