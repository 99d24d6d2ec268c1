//! Finding values in JSON without decoding them. It does not validate what it skips.

use std::{borrow::Cow, fmt::Write};

use serde::Serialize;
use serde_json::Value;

use super::Malformed;
use crate::resource::Kind;

/// Finds where one value ends, and can go on when more bytes arrive.
#[derive(Default)]
pub(super) struct Extent {
    scanned: usize,
    depth: usize,
    in_string: bool,
}

impl Extent {
    /// The length of the value that `bytes` starts with, or `None` if it goes on past their end.
    pub(super) fn measure(&mut self, bytes: &[u8]) -> Result<Option<usize>, Malformed> {
        match bytes.first() {
            None => return Ok(None),
            Some(b'{' | b'[' | b'"') => {}
            Some(_) => return self.measure_scalar(bytes),
        }
        let Self { scanned: mut at, mut depth, mut in_string } = *self;
        while let Some(&byte) = bytes.get(at) {
            if in_string {
                at += plain_run(&bytes[at..]);
                match bytes.get(at) {
                    Some(b'"') => in_string = false,
                    Some(_) => at += 1,
                    None => break,
                }
            } else {
                match byte {
                    b'"' => in_string = true,
                    b'{' | b'[' => depth += 1,
                    b'}' | b']' => depth = depth.checked_sub(1).ok_or(Malformed::Json)?,
                    _ => {}
                }
            }
            at += 1;
            if depth == 0 && !in_string {
                *self = Self::default();
                return Ok(Some(at));
            }
        }
        *self = Self { scanned: at, depth, in_string };
        Ok(None)
    }

    fn measure_scalar(&mut self, bytes: &[u8]) -> Result<Option<usize>, Malformed> {
        let scalar = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
        self.scanned += bytes.iter().skip(self.scanned).take_while(|byte| scalar(byte)).count();
        match self.scanned {
            0 => Err(Malformed::Json),
            end if end == bytes.len() => Ok(None),
            _ => Ok(Some(std::mem::take(&mut self.scanned))),
        }
    }
}

/// The number of bytes before the first quote or backslash. Most strings are too short for
/// `memchr` to pay, so this tests eight bytes at a time in a register.
#[inline]
fn plain_run(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    let zero_bytes = |word: u64| word.wrapping_sub(ONES) & !word & (ONES << 7);
    let (words, tail) = bytes.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        let found = zero_bytes(word ^ (ONES * 0x22)) | zero_bytes(word ^ (ONES * 0x5c));
        if found != 0 {
            return index * 8 + found.trailing_zeros() as usize / 8;
        }
    }
    words.len() * 8 + tail.iter().take_while(|byte| !matches!(byte, b'"' | b'\\')).count()
}

/// A cursor over the members of an object. After each key, take its value or descend into it.
pub(super) struct Members<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> Members<'a> {
    pub(super) fn new(object: &'a [u8]) -> Result<Self, Malformed> {
        Self { bytes: object, at: 0 }.descend()
    }

    /// A cursor that is already past the opening bracket.
    pub(super) fn inside(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0 }
    }

    /// The members of the value at the cursor.
    pub(super) fn descend(mut self) -> Result<Self, Malformed> {
        if self.eat(b'{') { Ok(self) } else { Err(Malformed::Json) }
    }

    /// The offset of the cursor in the outermost object.
    pub(super) fn offset(&self) -> usize {
        self.at
    }

    /// The next key, still in its quotes.
    pub(super) fn key(&mut self) -> Result<Option<&'a [u8]>, Malformed> {
        if self.eat(b'}') {
            return Ok(None);
        }
        self.eat(b',');
        let key = self.value()?;
        if self.eat(b':') { Ok(Some(key)) } else { Err(Malformed::Json) }
    }

    pub(super) fn value(&mut self) -> Result<&'a [u8], Malformed> {
        let rest = self.rest();
        let length = Extent::default().measure(rest)?.ok_or(Malformed::Json)?;
        self.at += length;
        Ok(&rest[..length])
    }

    /// Moves to the value of the member with this quoted key, if there is one.
    pub(super) fn seek(mut self, wanted: &[u8]) -> Result<Option<Self>, Malformed> {
        while let Some(key) = self.key()? {
            if key == wanted {
                return Ok(Some(self));
            }
            self.value()?;
        }
        Ok(None)
    }

    /// Everything from the next token on.
    pub(super) fn rest(&mut self) -> &'a [u8] {
        let rest = self.bytes[self.at..].trim_ascii_start();
        self.at = self.bytes.len() - rest.len();
        rest
    }

    pub(super) fn eat(&mut self, token: u8) -> bool {
        let found = self.rest().first() == Some(&token);
        self.at += usize::from(found);
        found
    }
}

/// The text of a string value. Any other value is empty here, and an error once it is decoded.
pub(super) fn text(value: &[u8]) -> Cow<'_, str> {
    match value {
        [b'"', inner @ .., b'"'] if !inner.contains(&b'\\') => str::from_utf8(inner).unwrap_or("").into(),
        _ => serde_json::from_slice::<String>(value).unwrap_or_default().into(),
    }
}

/// The offset of an object's first key that is neither `apiVersion` nor `kind`.
pub(super) fn after_type(object: &[u8]) -> usize {
    let Ok(mut members) = Members::new(object) else { return 0 };
    loop {
        members.eat(b',');
        let offset = members.offset();
        if !matches!(members.key(), Ok(Some(br#""kind""# | br#""apiVersion""#))) || members.value().is_err() {
            return offset;
        }
    }
}

/// Adds `apiVersion` and `kind` to a JSON object that lacks them, as the items of a list of a
/// built-in kind do. Its watch events have them, and the two must look alike.
pub(crate) fn name_type(kind: &Kind, object: &mut Vec<u8>) {
    let named = Members::new(object).and_then(|members| members.seek(br#""kind""#));
    if matches!(named, Ok(None)) && object.starts_with(b"{") && !kind.metadata_only {
        let version = serde_json::json!(kind.api_version);
        let name = serde_json::json!(kind.name);
        object.splice(1..1, format!(r#""kind":{name},"apiVersion":{version},"#).into_bytes());
    }
}

/// By way of bytes, as a program has the code for those anyway.
pub(crate) fn to_value(object: &impl Serialize) -> Option<Value> {
    serde_json::from_slice(&serde_json::to_vec(object).ok()?).ok()
}

/// The server reads an apply as YAML, which refuses or folds some characters that JSON may leave bare.
pub(super) fn escape_for_yaml(json: Vec<u8>) -> Vec<u8> {
    if json.is_ascii() && !json.contains(&0x7f) {
        return json;
    }
    let mut escaped = String::with_capacity(json.len());
    for character in String::from_utf8_lossy(&json).chars() {
        match character {
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
                _ = write!(escaped, "\\u{:04x}", u32::from(character));
            }
            _ => escaped.push(character),
        }
    }
    escaped.into()
}
