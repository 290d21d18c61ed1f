//! The bytes in which targets store a record and the contents of a revision: JSON in Zstandard.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::desired::Desired;
use crate::error::{Error, Result};
use crate::ignore::Ignore;
use crate::object::Object;
use crate::origin::Origin;

const COMPRESSION: i32 = 3;

#[derive(Serialize, Deserialize)]
struct Contents<Objects, Rules> {
    objects: Objects,
    ignore: Rules,
}

pub fn pack(value: &impl Serialize) -> Result<Vec<u8>> {
    let json = serde_json::to_vec(value).map_err(std::io::Error::from);
    let packed = json.and_then(|json| zstd::bulk::compress(&json, COMPRESSION));
    packed.map_err(|error| Error::new(format!("cannot compress the record: {error}")))
}

pub fn unpack(packed: &[u8]) -> Result<Vec<u8>> {
    zstd::decode_all(packed).map_err(|_| damaged())
}

pub fn pack_revision(desired: &Desired) -> Result<Vec<u8>> {
    let objects: Vec<&Value> = desired.objects.iter().map(|object| object.body()).collect();
    pack(&Contents {
        objects,
        ignore: &desired.ignore,
    })
}

/// The objects are still to be placed.
pub fn unpack_revision(number: u32, packed: &[u8]) -> Result<(Vec<Object>, Vec<Ignore>)> {
    let contents: Contents<Vec<Value>, _> =
        serde_json::from_slice(&unpack(packed)?).map_err(|_| damaged())?;
    let origin = Origin::named(&format!("revision {number}"));
    let objects = contents
        .objects
        .into_iter()
        .map(|body| Object::new(body, origin.clone()));
    Ok((objects.collect::<Result<_>>()?, contents.ignore))
}

pub fn damaged() -> Error {
    Error::new("it is damaged")
        .hint("restore it, or delete it and apply again; live objects are taken up as they are")
}

pub fn not_stored() -> Error {
    Error::new("its contents are not stored")
        .hint("pick another revision, or apply the source again")
}
