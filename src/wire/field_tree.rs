//! Compares the fields of a `managedFields` entry with a declaration, in one pass over the bytes of each.
//!
//! It is the quick way to say "the same", and never says why not. It gives up on members that are not in the order of
//! their names, and on a list of several items, whose order only the object itself shows.

use super::{
    Malformed,
    json::{Members, text},
};

/// Whether `tree` has the fields of the JSON object `declared`, and no others.
pub(crate) fn has_exactly(tree: &[u8], declared: &[u8]) -> bool {
    let mut tree = Members::inside(tree);
    let fits = open(&mut tree).and_then(|first| members_fit(first, &mut tree, &mut Members::new(declared)?));
    fits.unwrap_or(false)
}

/// Enters a node, and gives its first step. `.` stands for the node itself.
fn open<'a>(tree: &mut Members<'a>) -> Result<Option<&'a [u8]>, Malformed> {
    if !tree.eat(b'{') {
        return Err(Malformed::Json);
    }
    match tree.key()? {
        Some(br#"".""#) => tree.value().and_then(|_| tree.key()),
        step => Ok(step),
    }
}

/// Takes both cursors past one value, if it fits.
fn value_fits(tree: &mut Members<'_>, declared: &mut Members<'_>) -> Result<bool, Malformed> {
    let Some(step) = open(tree)? else {
        // It is owned whole.
        return declared.value().map(|_| true);
    };
    if declared.eat(b'{') {
        return members_fit(Some(step), tree, declared);
    }
    if !declared.eat(b'[') {
        return Ok(false);
    }
    let item = Members::inside(declared.rest()).value()?;
    Ok(names_item(&text(step), item)? && value_fits(tree, declared)? && tree.eat(b'}') && declared.eat(b']'))
}

fn members_fit<'a>(
    mut step: Option<&'a [u8]>,
    tree: &mut Members<'a>,
    declared: &mut Members<'_>,
) -> Result<bool, Malformed> {
    while let Some(name) = declared.key()? {
        let is_next = step.and_then(|step| step.strip_prefix(br#""f:"#)) == name.get(1..);
        if !is_next || !value_fits(tree, declared)? {
            return Ok(false);
        }
        step = tree.key()?;
    }
    Ok(step.is_none())
}

/// An item may leave a part of its key to the server, as a port does with its protocol.
fn names_item(step: &str, item: &[u8]) -> Result<bool, Malformed> {
    let Some(key) = step.strip_prefix("k:") else {
        return Ok(step.strip_prefix("v:").is_some_and(|value| value.as_bytes() == item));
    };
    let mut key = Members::new(key.as_bytes())?;
    let mut has_a_part = false;
    while let Some(name) = key.key()? {
        let part = key.value()?;
        if let Some(mut given) = Members::new(item)?.seek(name)? {
            if given.value()? != part {
                return Ok(false);
            }
            has_a_part = true;
        }
    }
    Ok(has_a_part)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_field_more_or_less_or_another_key_is_not_the_same() {
        let port = json!({r#"k:{"port":80,"protocol":"TCP"}"#: {".": {}, "f:name": {}, "f:port": {}}});
        let spec = json!({"f:ips": {r#"v:"a""#: {}}, "f:ports": port, "f:selector": {}});
        let tree = json!({"f:spec": spec}).to_string();
        let web = json!({"name": "web", "port": 80});
        let same = json!({"ips": ["a"], "ports": [web], "selector": {"app": "a"}});
        for (member, value, expected) in [
            ("selector", json!({"app": "b", "tier": "c"}), true),
            ("ips", json!(["b"]), false),
            ("ips", json!([]), false),
            ("ips", json!("a"), false),
            ("ports", json!([{"name": "web", "port": 81}]), false),
            ("ports", json!([{"port": 80}]), false),
            ("ports", json!([{"name": "web"}]), false),
            ("ports", json!([{"name": "web", "port": 80, "protocol": "TCP"}]), false),
            ("ports", json!([web, {"name": "dns", "port": 53}]), false),
            ("ports", json!({}), false),
            ("type", json!("NodePort"), false),
        ] {
            let mut spec = same.clone();
            spec[member] = value;
            let declared = json!({"spec": spec}).to_string();
            assert_eq!(has_exactly(tree.as_bytes(), declared.as_bytes()), expected, "{declared}");
        }
        let without_selector = json!({"spec": {"ips": ["a"], "ports": [web]}}).to_string();
        assert!(!has_exactly(tree.as_bytes(), without_selector.as_bytes()));
        let declared = json!({"spec": same}).to_string();
        assert!((0..tree.len()).all(|end| !has_exactly(&tree.as_bytes()[..end], declared.as_bytes())));
    }
}
