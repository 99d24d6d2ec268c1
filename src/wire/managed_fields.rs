//! Picks some managers' entries out of encoded `managedFields`, without decoding them.

use std::collections::BTreeSet;

use super::{
    Encoding, Malformed,
    json::{self, Members},
    parts,
    protobuf::fields::{Fields, Value},
};
use crate::children::marks::{PARKED_PREFIX, is_conditions_note};

/// Which entry of an object is wanted.
#[derive(PartialEq)]
pub(crate) struct EntryName<'a> {
    pub(crate) manager: &'a [u8],
    pub(crate) operation: &'a [u8],
    pub(crate) api_version: &'a [u8],
    pub(crate) subresource: &'a [u8],
}

/// The `fieldsV1` of one of the object's entries, which is JSON in either encoding.
pub(crate) fn tree_of<'a>(encoding: Encoding, object: &'a [u8], wanted: &EntryName<'_>) -> Option<&'a [u8]> {
    match encoding {
        Encoding::Json => json_tree_of(object, wanted),
        Encoding::Protobuf => protobuf_tree_of(object, wanted),
    }
}

fn json_tree_of<'a>(object: &'a [u8], wanted: &EntryName<'_>) -> Option<&'a [u8]> {
    let is_wanted = |entry: &&[u8]| {
        let names = [r#""manager""#, r#""operation""#, r#""apiVersion""#, r#""subresource""#];
        let texts = names.map(|name| parts::member(entry, &[name]).map(json::text).unwrap_or_default());
        let [manager, operation, api_version, subresource] = texts.each_ref().map(|text| text.as_bytes());
        EntryName { manager, operation, api_version, subresource } == *wanted
    };
    let entries = parts::elements(parts::member(object, &[r#""metadata""#, r#""managedFields""#])?).ok()?;
    parts::member(entries.into_iter().find(is_wanted)?, &[r#""fieldsV1""#])
}

fn protobuf_tree_of<'a>(object: &'a [u8], wanted: &EntryName<'_>) -> Option<&'a [u8]> {
    let field = |message, number| Fields::new(message).find(number).ok().flatten();
    let mut metadata = Fields::new(field(object, 1)?);
    loop {
        let (17, Value::Bytes(entry)) = metadata.read().ok()?? else { continue };
        let [manager, operation, api_version, subresource] =
            [1, 2, 3, 8].map(|number| field(entry, number).unwrap_or_default());
        if (EntryName { manager, operation, api_version, subresource }) == *wanted {
            return field(field(entry, 7)?, 1);
        }
    }
}

/// Neither a note of conditions nor the holder of parked fields has a fixed name that a controller could ask for.
fn is_kept(manager: &str, managers: &BTreeSet<String>) -> bool {
    managers.contains(manager) || is_conditions_note(manager) || manager.starts_with(PARKED_PREFIX)
}

/// `member` is the whole JSON member, with any comma. The result is empty if no entry is left.
pub(super) fn retain_json(member: &[u8], managers: &BTreeSet<String>) -> Result<Vec<u8>, Malformed> {
    let (Some(open), Some(close)) = (memchr::memchr(b'[', member), memchr::memrchr(b']', member)) else {
        return Ok(Vec::new());
    };
    let mut kept = Vec::new();
    let mut entries = Members::inside(&member[open + 1..]);
    while !entries.eat(b']') {
        entries.eat(b',');
        let entry = entries.value()?;
        if let Some(mut manager) = Members::new(entry)?.seek(br#""manager""#)?
            && is_kept(&json::text(manager.value()?), managers)
        {
            kept.extend_from_slice(if kept.is_empty() { &member[..=open] } else { b"," });
            kept.extend_from_slice(entry);
        }
    }
    if !kept.is_empty() {
        kept.extend_from_slice(&member[close..]);
    }
    Ok(kept)
}

/// `entries` is the run of repeated fields, with their tags.
pub(super) fn retain_protobuf(entries: &[u8], managers: &BTreeSet<String>) -> Result<Vec<u8>, Malformed> {
    let mut kept = Vec::new();
    let mut fields = Fields::new(entries);
    loop {
        let from = fields.rest();
        let Some((_, Value::Bytes(entry))) = fields.read()? else { return Ok(kept) };
        let manager = Fields::new(entry).find(1)?.and_then(|name| str::from_utf8(name).ok());
        if manager.is_some_and(|manager| is_kept(manager, managers)) {
            kept.extend_from_slice(&from[..from.len() - fields.rest().len()]);
        }
    }
}
