//! Finds the field at which decoding JSON failed, from the position of the error.
//!
//! A deserializer that tracks the path would be a second copy of every type's decoder: a tenth of an operator's code.

use std::fmt::Write;

use super::json::{Extent, text};

enum Step<'a> {
    /// There is no name between two members.
    Member(Option<&'a [u8]>),
    Item(usize),
}

/// As in `spec.ports[0].port`. `is_refused` tells whether the start of a document is enough for an error of its data.
pub(super) fn locate(json: &[u8], error: &serde_json::Error, is_refused: &dyn Fn(&[u8]) -> bool) -> String {
    let lines = json.split_inclusive(|byte| *byte == b'\n').take(error.line().saturating_sub(1));
    let read = json.get(..lines.map(<[u8]>::len).sum::<usize>() + error.column()).unwrap_or(json);
    match read.trim_ascii_end() {
        // A value that fails its own check is reported once what follows it has been read.
        [value @ .., b'}' | b']' | b','] if is_refused(value) => path_at_end(value),
        _ => path_at_end(read),
    }
}

fn path_at_end(mut json: &[u8]) -> String {
    let mut steps = Vec::new();
    while let Some(&token) = json.first() {
        let length = if token == b'"' { Extent::default().measure(json).ok().flatten() } else { Some(1) };
        let Some(taken) = length.and_then(|length| json.split_off(..length)) else { break };
        match (token, steps.last_mut()) {
            (b'{', _) => steps.push(Step::Member(None)),
            (b'[', _) => steps.push(Step::Item(0)),
            (b'}' | b']', _) => _ = steps.pop(),
            (b'"', Some(Step::Member(name @ None))) => *name = Some(taken),
            (b',', Some(Step::Member(name))) => *name = None,
            (b',', Some(Step::Item(index))) => *index += 1,
            _ => {}
        }
    }
    let mut path = String::new();
    for step in steps {
        _ = match step {
            Step::Member(Some(name)) => write!(path, ".{}", text(name)),
            Step::Member(None) => Ok(()),
            Step::Item(index) => write!(path, "[{index}]"),
        };
    }
    if path.is_empty() { ".".into() } else { path.strip_prefix('.').unwrap_or(&path).into() }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde::Deserialize;
    use serde_json::{Value, json};

    use super::*;

    #[derive(Debug, Deserialize)]
    #[expect(dead_code)]
    struct Tree {
        size: u8,
        branches: Option<Vec<Tree>>,
        names: Option<BTreeMap<String, Short>>,
        tags: Option<Vec<Short>>,
        zone: Option<Short>,
    }

    #[derive(Debug, Deserialize)]
    #[serde(try_from = "Vec<u8>")]
    struct Short(#[expect(dead_code)] usize);

    impl TryFrom<Vec<u8>> for Short {
        type Error = &'static str;

        fn try_from(bytes: Vec<u8>) -> Result<Self, Self::Error> {
            if bytes.len() < 2 { Ok(Self(bytes.len())) } else { Err("too long") }
        }
    }

    #[test]
    fn the_path_is_the_one_that_a_tracking_deserializer_gives() {
        let leaf = json!({"size": 1, "names": {"a\"}": [], "b": []}, "tags": [[], []], "zone": []});
        let whole = json!({"size": 1, "branches": [leaf, leaf]});
        let places = ["", "/size", "/names", "/names/a\"}", "/names/b", "/tags/0", "/tags/1", "/zone"];
        let faults =
            [json!("x,]"), json!(-1), json!(0.5), json!([1, 2]), json!([true]), json!({}), Value::Null];
        let mut checked = 0;
        for (branch, place) in [0, 1].into_iter().flat_map(|branch| places.map(|place| (branch, place))) {
            for fault in &faults {
                let mut tree = whole.clone();
                *tree.pointer_mut(&format!("/branches/{branch}{place}")).unwrap() = fault.clone();
                for json in [tree.to_string(), format!("{tree:#}")] {
                    let Err(error) = serde_json::from_str::<Tree>(&json) else { continue };
                    let tracked = serde_path_to_error::deserialize::<_, Tree>(
                        &mut serde_json::Deserializer::from_str(&json),
                    );
                    let is_refused =
                        |start: &[u8]| serde_json::from_slice::<Tree>(start).is_err_and(|it| it.is_data());
                    assert_eq!(
                        locate(json.as_bytes(), &error, &is_refused),
                        tracked.unwrap_err().path().to_string(),
                        "{json}"
                    );
                    checked += 1;
                }
            }
        }
        assert!(checked > 150, "{checked}");
    }
}
