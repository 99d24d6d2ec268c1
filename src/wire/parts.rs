//! Parts of a JSON document that is held whole, found without decoding the rest.

use std::borrow::Cow;

use super::{
    Malformed,
    json::{Extent, Members, text},
};

/// The value at the end of `path`, whose keys are given in their quotes.
pub(crate) fn member<'a>(object: &'a [u8], path: &[&str]) -> Option<&'a [u8]> {
    let (last, parents) = path.split_last()?;
    let mut members = Members::new(object).ok()?;
    for key in parents {
        members = members.seek(key.as_bytes()).ok()??.descend().ok()?;
    }
    members.seek(last.as_bytes()).ok()??.value().ok()
}

/// A key, and the JSON of its value.
type Member<'a> = (Cow<'a, str>, &'a [u8]);

/// The members of an object.
pub(crate) fn members(object: &[u8]) -> Result<Vec<Member<'_>>, Malformed> {
    let mut cursor = Members::new(object)?;
    let mut members = Vec::new();
    while let Some(key) = cursor.key()? {
        members.push((text(key), cursor.value()?));
    }
    Ok(members)
}

/// The elements of an array.
pub(crate) fn elements(array: &[u8]) -> Result<Vec<&[u8]>, Malformed> {
    let mut rest = array.strip_prefix(b"[").ok_or(Malformed::Json)?.trim_ascii_start();
    let mut elements = Vec::new();
    while !rest.starts_with(b"]") {
        let (element, after) = rest.split_at(Extent::default().measure(rest)?.ok_or(Malformed::Json)?);
        elements.push(element);
        let after = after.trim_ascii_start();
        rest = after.strip_prefix(b",").unwrap_or(after).trim_ascii_start();
    }
    Ok(elements)
}
