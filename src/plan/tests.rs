use http::Request;
use serde_json::{Value, json};

use super::{
    Change, ChangeKind, ObjectName, ObjectPlan, Plan,
    client::{is_tunnel, make_dry_run},
    diff::diff,
    secrets::SecretValues,
};

fn fields(old: &Value, new: &Value) -> Value {
    diff(old, new).into_iter().map(|field| json!([field.path, field.old, field.new])).collect()
}

#[test]
fn a_diff_names_items_by_their_keys_and_misses_no_change() {
    let (a, b) = (json!({"name": "A", "value": "1"}), json!({"name": "B"}));
    for (old, new, expected) in [
        (json!({"env": [a]}), json!({"env": [b, a]}), json!([["env[name=B]", null, b]])),
        (json!({"env": [a, b]}), json!({"env": [b, a]}), json!([["env[*].name", ["A", "B"], ["B", "A"]]])),
        (json!({"env": [a]}), json!({"env": [{"name": "A"}]}), json!([["env[name=A].value", "1", null]])),
        (json!({"args": ["x"]}), json!({"args": ["x", "y"]}), json!([["args", ["x"], ["x", "y"]]])),
        (json!({}), json!({"emptyDir": {}}), json!([["emptyDir", null, {}]])),
        (json!({}), json!({"data": {"a.txt": ""}}), json!([[r#"data["a.txt"]"#, null, ""]])),
    ] {
        assert_eq!(fields(&old, &new), expected);
    }
}

#[test]
fn a_value_of_a_secret_is_withheld_wherever_it_turns_up() {
    let mut secrets = SecretValues::default();
    secrets.add(&json!({"data": {"password": "aHVudGVyMjI="}}));
    let mut copied = diff(&json!({}), &json!({"a": "db://me:hunter22@host", "b": "plain"}));
    for field in &mut copied {
        secrets.withhold(field, false, false);
    }
    assert_eq!(json!([copied[0].new, copied[1].new]), json!(["(sensitive)", "plain"]));
    assert_eq!(secrets.scrub("hunter22 is wrong".into()), "(sensitive) is wrong");
}

#[test]
fn a_delete_is_made_a_dry_run_in_its_body_too() {
    let mut delete =
        Request::delete("/api/v1/nodes/a?").body(br#"{"gracePeriodSeconds":0}"#.to_vec()).unwrap();
    assert!(make_dry_run(&mut delete).unwrap());
    assert_eq!(delete.uri(), "/api/v1/nodes/a?dryRun=All");
    let options: Value = serde_json::from_slice(delete.body()).unwrap();
    assert_eq!(options, json!({"dryRun": ["All"], "gracePeriodSeconds": 0}));
    assert!(!make_dry_run(&mut delete).unwrap());
}

#[test]
fn only_what_reaches_into_a_pod_or_node_is_a_tunnel() {
    assert!(is_tunnel("/api/v1/namespaces/a/pods/b/exec") && is_tunnel("/api/v1/nodes/a/proxy/metrics"));
    assert!(
        !is_tunnel("/api/v1/namespaces/exec/pods/proxy") && !is_tunnel("/api/v1/namespaces/a/pods/b/log")
    );
}

#[test]
fn like_changes_are_grouped_and_text_stays_text() {
    let name = |kind: &str, name: String| ObjectName {
        api_version: "v1".into(),
        kind: kind.into(),
        namespace: None,
        name,
    };
    let object = |owner: &str, size: u32| ObjectPlan {
        controller: "c".into(),
        object: name("Widget", owner.into()),
        changes: vec![Change {
            action: ChangeKind::Update,
            object: name("ConfigMap", format!("{owner}-data")),
            fields: diff(&json!({"size": 0}), &json!({"size": size})),
            hazards: Vec::new(),
            unknown: None,
        }],
        effects: vec!["ring \x1b[2J".into()],
        unknown: Vec::new(),
        failure: None,
    };
    let text = |objects| Plan { objects, ..Plan::default() }.to_string();
    let few = text(vec![object("a", 1), object("b", 1), object("d", 2)]);
    let expected = "Widget a (controller c)\n    ~ change ConfigMap a-data\n        ~ size: 0 -> 1\n    \
                    > outside effect: ring \\u{1b}[2J\n  The same for 1 more: b\n\nWidget d (controller c)\n";
    assert!(few.starts_with(expected), "{few}");
    let many = text((1..=7).map(|size| object(&format!("w{size}"), size)).collect());
    assert!(many.contains("The same fields, with other values, for 6 more: w2, w3"), "{many}");
}
