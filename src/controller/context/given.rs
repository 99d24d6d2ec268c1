//! Whether the server still serves the object that a run was given.
//!
//! Its version does not settle that. A default that its CRD gains, or a changed conversion, changes what it reads as
//! and makes no new version. The cache may show that late or never, so the object's next runs ask the server.

use serde_json::{Map, Value, json};

use super::{
    handle::Context,
    own_object::{Given, OwnWrite},
};
use crate::{
    Error,
    write::{Body, Life, Snapshot, is_content},
};

impl OwnWrite {
    /// One that sets a value wherever any of these did.
    pub(super) fn fold(writes: &[Self]) -> Self {
        let mut all = Value::Null;
        for fields in writes.iter().filter_map(|write| write.fields().ok()) {
            add_fields(&mut all, &fields);
        }
        Self { body: Body::Patch(all), is_status: writes.iter().all(|write| write.is_status) }
    }

    /// An object with a value wherever the write set one.
    fn fields(&self) -> Result<Value, Error> {
        Ok(match &self.body {
            Body::None => Value::Null,
            Body::Object(manifest) => manifest.content()?.into(),
            Body::Patch(Value::Array(operations)) => fields_of_json_patch(operations),
            Body::Patch(merge) => merge.clone(),
        })
    }
}

impl Context {
    /// Whether the owner that was just fetched is what the run was given, but for the run's own writes. If not, the
    /// object runs again, as the server has it.
    pub(super) fn confirm_owner(&self) -> Result<bool, Error> {
        if self.reads_as_given()? {
            return Ok(true);
        }
        let was_doubted = std::mem::replace(&mut self.run.memory.lock().doubts_cache, true);
        // Or a webhook that stamps each write would have each run bring about the next at once.
        let has_doubted = self.own_object().has_doubted;
        if !was_doubted && !has_doubted {
            self.run_again();
        }
        Ok(false)
    }

    pub(in crate::controller) fn doubts_cache(&self) -> bool {
        self.run.memory.lock().doubts_cache
    }

    /// For a run that was just given the cached object: the server's, if that differs under the same version.
    pub(in crate::controller) async fn fetch_if_cache_differs(&self) -> Result<Option<Snapshot>, Error> {
        self.own_object().has_doubted = true;
        let owner = self.fetch_owner().await?;
        if owner.has_changed || owner.life == Life::Gone {
            return Ok(None);
        }
        let differs = !self.reads_as_given()?;
        self.run.memory.lock().doubts_cache = differs;
        Ok(self.stored_object().filter(|_| differs))
    }

    fn reads_as_given(&self) -> Result<bool, Error> {
        let (given, writes) = {
            let own = self.own_object();
            (own.given.clone(), own.writes.clone())
        };
        let Some((given, stored)) = given.zip(self.stored_object()) else { return Ok(false) };
        let (given, served) = match given {
            // No code of the user's has a say here, so a type or a transform whose output varies costs one run only.
            Given::Served(given) => (given.to_value()?, stored.to_value()?),
            Given::Cached(entry) => {
                let sources = self.controller().sources();
                let served = stored.to_value()?;
                let shaped = sources.first().and_then(|primary| primary.cache.shape_json(&served));
                let Some(shaped) = shaped else { return Ok(false) };
                (entry.to_json()?, shaped)
            }
        };
        // A caller that can live with the writes of others goes by the spec alone.
        let with_status = !self.owner().has_changed;
        // A webhook may stamp the metadata at each write of the object.
        let with_metadata = with_status && writes.iter().all(|write| write.is_status);
        let [given, served] = [given, served].map(|object| comparable(object, with_status, with_metadata));
        let written = writes.iter().map(OwnWrite::fields).collect::<Result<Vec<_>, _>>()?;
        Ok(!differs(&given, &served, &written.iter().collect::<Vec<_>>()))
    }
}

fn comparable(object: Value, with_status: bool, with_metadata: bool) -> Value {
    let metadata = json!([object["metadata"]["labels"], object["metadata"]["annotations"]]);
    let mut members = if let Value::Object(members) = object { members } else { Map::new() };
    members.retain(|name, _| is_content(name) && (with_status || name != "status"));
    members.extend(with_metadata.then(|| ("metadata".into(), metadata)));
    members.into()
}

/// Whether the two differ in a way that the writes do not explain. `written` is what each has at this place.
fn differs(given: &Value, served: &Value, written: &[&Value]) -> bool {
    if written.is_empty() {
        return given != served;
    }
    let (Value::Object(_), Value::Object(members)) = (given, served) else { return false };
    if !written.iter().all(|fields| fields.is_object()) {
        return false;
    }
    // What has gone is passed over, as a write can remove a field by leaving it out.
    members.iter().filter(|(_, value)| !value.is_null()).any(|(name, value)| {
        let below: Vec<_> = written.iter().map(|fields| &fields[name]).filter(|it| !it.is_null()).collect();
        differs(&given[name], value, &below)
    })
}

fn add_fields(all: &mut Value, fields: &Value) {
    match fields {
        Value::Null => {}
        Value::Object(members) if !all.is_boolean() => {
            if all.is_null() {
                *all = json!({});
            }
            for (name, below) in members {
                add_fields(&mut all[name], below);
            }
        }
        _ => *all = true.into(),
    }
}

fn fields_of_json_patch(operations: &[Value]) -> Value {
    let mut fields = json!({});
    for operation in operations.iter().filter(|operation| operation["op"] != "test") {
        let mut node = &mut fields;
        for step in operation["path"].as_str().unwrap_or_default().split('/').skip(1) {
            if node.is_boolean() {
                break;
            }
            node = &mut node[step.replace("~1", "/").replace("~0", "~")];
        }
        *node = true.into();
    }
    fields
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_explains_the_fields_that_it_names_and_no_default_beside_them() {
        let given = json!({"spec": {"size": 1, "ports": [80]}, "status": {"phase": "a"}});
        let json_patch = |path| fields_of_json_patch(&[json!({"op": "add", "path": path})]);
        let size = json!({"spec": {"size": 2}});
        for (spec, status, written, is_unexplained) in [
            (json!({"size": 2, "ports": [80]}), json!({"phase": "a"}), size.clone(), false),
            (json!({"size": 2}), json!({"phase": "a"}), size.clone(), false),
            (json!({"size": 2, "ports": [80], "new": 1}), json!({"phase": "a"}), size.clone(), true),
            (json!({"size": 2, "ports": [80]}), json!({"phase": "a", "new": 1}), size, true),
            (
                json!({"size": 1, "ports": [80, 81]}),
                json!({"phase": "a"}),
                json_patch("/spec/ports/-"),
                false,
            ),
            (json!({"size": 2, "ports": [80, 81]}), json!({"phase": "a"}), json_patch("/spec/ports/-"), true),
            (json!({"size": 1, "ports": [80]}), json!({"other": 1}), json_patch("/status"), false),
            (json!({"size": 1}), json!({"phase": "b"}), json!({"status": {"phase": "b"}}), true),
        ] {
            let served = json!({"spec": spec, "status": status});
            assert_eq!(differs(&given, &served, &[&written]), is_unexplained, "{served} after {written}");
        }
    }
}
