//! An object's owner references, read without decoding anything else.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use super::{
    Encoding, Malformed, parts,
    protobuf::fields::{Fields, Value},
};

/// Each change of each child is routed by these. There are none if they cannot be read.
pub(crate) fn owner_references(encoding: Encoding, object: &[u8]) -> Vec<OwnerReference> {
    match encoding {
        Encoding::Json => parts::member(object, &[r#""metadata""#, r#""ownerReferences""#])
            .and_then(|list| serde_json::from_slice(list).ok())
            .unwrap_or_default(),
        Encoding::Protobuf => from_protobuf(object).unwrap_or_default(),
    }
}

fn from_protobuf(object: &[u8]) -> Result<Vec<OwnerReference>, Malformed> {
    let mut metadata = Fields::new(Fields::new(object).find(1)?.unwrap_or_default());
    let mut references = Vec::new();
    while let Some(field) = metadata.read()? {
        if let (13, Value::Bytes(reference)) = field {
            references.push(read_reference(reference)?);
        }
    }
    Ok(references)
}

fn read_reference(message: &[u8]) -> Result<OwnerReference, Malformed> {
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let mut reference = OwnerReference::default();
    let mut fields = Fields::new(message);
    while let Some(field) = fields.read()? {
        match field {
            (1, Value::Bytes(kind)) => reference.kind = text(kind),
            (3, Value::Bytes(name)) => reference.name = text(name),
            (4, Value::Bytes(uid)) => reference.uid = text(uid),
            (5, Value::Bytes(api_version)) => reference.api_version = text(api_version),
            (6, Value::Varint(flag)) => reference.controller = Some(flag != 0),
            (7, Value::Varint(flag)) => reference.block_owner_deletion = Some(flag != 0),
            _ => {}
        }
    }
    Ok(reference)
}
