//! The bytes in which targets store a record and the contents of a revision: JSON in Zstandard.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::desired::{Desired, HomeMetadata, Scopes};
use crate::error::{Error, Result};
use crate::ignore::Ignore;
use crate::mask::Secret;
use crate::object::Object;
use crate::origin::Origin;
use crate::reference::Formula;

const COMPRESSION: i32 = 3;
/// Far more than the largest inventory. A server reads records that others may have written, and a
/// small one can unpack to gigabytes.
const LARGEST_RECORD: u64 = 128 << 20;
const NOT_STORED: &str = "its contents are not stored";

#[derive(Serialize, Deserialize)]
struct Contents<Bodies> {
    objects: Bodies,
    ignore: Vec<Ignore>,
    #[serde(default)]
    hooks: Bodies,
    #[serde(default)]
    home: HomeMetadata,
    #[serde(default)]
    secrets: Vec<String>,
    /// By the position of their object.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    formulas: BTreeMap<usize, Vec<Formula>>,
}

/// The contents of a revision, before they are placed on a target.
#[derive(Default)]
pub struct Unplaced {
    pub objects: Vec<Object>,
    pub hooks: Vec<Object>,
    pub ignore: Vec<Ignore>,
    pub home: HomeMetadata,
    pub secrets: Vec<Secret>,
}

impl Unplaced {
    /// `scopes` is given the objects and the hooks.
    pub fn place(self, scopes: impl FnOnce(&[Object]) -> Scopes, home: &str) -> Result<Desired> {
        let (first_hook, mut objects) = (self.objects.len(), self.objects);
        objects.extend(self.hooks);
        let (scopes, mut errors) = (scopes(&objects), Vec::new());
        let hooks = objects.split_off(first_hook);
        let mut desired = Desired {
            home: self.home,
            secrets: self.secrets,
            ..Desired::place(objects, self.ignore, &scopes, home, &mut errors)
        };
        desired.place_hooks(hooks, &scopes, home, &mut errors);
        Error::all(errors).map(|()| desired)
    }
}

pub fn pack(value: &impl Serialize) -> Result<Vec<u8>> {
    let json = serde_json::to_vec(value).map_err(std::io::Error::from);
    let packed = json.and_then(|json| zstd::bulk::compress(&json, COMPRESSION));
    packed.map_err(|error| Error::new(format!("cannot compress the record: {error}")))
}

/// The JSON of a record.
pub fn unpack(packed: &[u8]) -> Result<Vec<u8>> {
    unpack_below(LARGEST_RECORD, packed)
}

fn unpack_below(limit: u64, packed: &[u8]) -> Result<Vec<u8>> {
    let mut json = Vec::new();
    let read = zstd::Decoder::new(packed).and_then(|it| it.take(limit).read_to_end(&mut json));
    match read {
        Ok(size) if (size as u64) < limit => Ok(json),
        _ => Err(damaged()),
    }
}

/// Of the secret inputs it stores only those that the target gets anyway.
pub fn pack_revision(desired: &Desired) -> Result<Vec<u8>> {
    fn bodies(objects: &[Arc<Object>]) -> Vec<&Value> {
        objects.iter().map(|object| object.body()).collect()
    }
    let (objects, hooks) = (bodies(&desired.objects), bodies(&desired.hooks));
    let formulas: BTreeMap<_, _> = (desired.objects.iter().enumerate())
        .filter(|(_, object)| !object.formulas().is_empty())
        .map(|(at, object)| (at, object.formulas().to_vec()))
        .collect();
    let rest = json!([desired.home, formulas]);
    let secrets = (desired.secrets.iter())
        .filter(|secret| secret.is_in(objects.iter().chain(&hooks).copied().chain([&rest])))
        .map(|secret| secret.expose().to_owned())
        .collect();
    pack(&Contents {
        objects,
        ignore: desired.ignore.clone(),
        hooks,
        home: desired.home.clone(),
        secrets,
        formulas,
    })
}

pub fn unpack_revision(number: u32, packed: &[u8]) -> Result<Unplaced> {
    let contents: Contents<Vec<Value>> =
        serde_json::from_slice(&unpack_below(u64::MAX, packed)?).map_err(|_| damaged())?;
    let origin = Origin::named(&format!("revision {number}"));
    let objects = |bodies: Vec<Value>, mut formulas: BTreeMap<usize, _>| -> Result<Vec<Object>> {
        let object = |(at, body)| {
            let formulas = formulas.remove(&at).unwrap_or_default();
            Object::with_formulas(body, formulas, origin.clone())
        };
        bodies.into_iter().enumerate().map(object).collect()
    };
    Ok(Unplaced {
        objects: objects(contents.objects, contents.formulas)?,
        hooks: objects(contents.hooks, BTreeMap::new())?,
        ignore: contents.ignore,
        home: contents.home,
        secrets: contents.secrets.into_iter().map(Secret::new).collect(),
    })
}

pub fn damaged() -> Error {
    Error::new("it is damaged")
        .hint("restore it, or delete it and apply again; live objects are taken up as they are")
}

pub fn is_not_stored(error: &Error) -> bool {
    (error.problems().iter()).all(|problem| problem.message.ends_with(NOT_STORED))
}

pub fn not_stored() -> Error {
    Error::new(NOT_STORED).hint("pick another revision, or apply the source again")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::tests::object;

    fn reopened(packed: &[u8]) -> Desired {
        let contents = unpack_revision(1, packed).unwrap();
        contents.place(Scopes::built_in, "shop").unwrap()
    }

    #[test]
    fn a_revision_keeps_its_hooks_its_home_and_only_the_secrets_that_it_uses() {
        let url = json!({"stringData": {"url": "postgres://shop:open-sesame@db"}});
        let contents = Unplaced {
            objects: vec![object("v1", "Secret", "db", url)],
            hooks: vec![object("v1", "Pod", "migrate", json!({}))],
            home: HomeMetadata {
                labels: [("team".to_owned(), "web".to_owned())].into(),
                ..HomeMetadata::default()
            },
            secrets: ["open-sesame", "of-another-app"].map(Secret::new).into(),
            ..Unplaced::default()
        };
        let desired = contents.place(Scopes::built_in, "shop").unwrap();
        let stored = reopened(&pack_revision(&desired).unwrap());
        assert_eq!(stored.contents(), desired.contents());
        assert_eq!(stored.secrets, [Secret::new("open-sesame")]);
    }

    #[test]
    fn contents_with_only_objects_and_rules_open() {
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}});
        let stored = reopened(&pack(&json!({"objects": [map], "ignore": []})).unwrap());
        assert_eq!((stored.objects.len(), stored.hooks.len()), (1, 0));
    }

    #[test]
    fn what_unpacks_to_too_much_is_damaged() {
        let packed = pack(&"a".repeat(998)).unwrap();
        assert_eq!(unpack_below(1001, &packed).unwrap().len(), 1000);
        assert_eq!(unpack_below(1000, &packed), Err(damaged()));
    }
}
