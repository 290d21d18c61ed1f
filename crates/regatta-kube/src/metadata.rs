//! The metadata of a live object, and the fingerprints that spare it a second comparison.

use std::collections::BTreeMap;

use regatta_core::digest::{Digest, Digester};
use regatta_core::record::Seal;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::marks::Owner;

/// An object of which only the metadata is read.
#[derive(Deserialize)]
pub struct Partial {
    pub metadata: Metadata,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: u64,
    pub deletion_timestamp: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub finalizers: Vec<String>,
    pub owner_references: Vec<Value>,
    pub managed_fields: Vec<Managed>,
}

/// One entry of `managedFields`.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Managed {
    pub manager: String,
    pub operation: String,
    pub api_version: String,
    pub subresource: String,
    /// Most are never looked into, so they are not parsed up front.
    fields_v1: Option<Box<RawValue>>,
}

impl Managed {
    pub fn fields(&self) -> Value {
        self.fields_v1
            .as_ref()
            .and_then(|raw| serde_json::from_str(raw.get()).ok())
            .unwrap_or_default()
    }

    pub fn is_applied_by(&self, manager: &str) -> bool {
        self.manager == manager && self.operation == "Apply" && self.subresource.is_empty()
    }

    pub fn is_status(&self) -> bool {
        self.subresource == "status"
    }
}

impl Metadata {
    pub fn owner(&self) -> Option<Owner> {
        Owner::of(&self.labels)
    }

    pub fn is_terminating(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    pub fn fields_applied_by(&self, manager: &str) -> Value {
        let ours = self
            .managed_fields
            .iter()
            .find(|entry| entry.is_applied_by(manager));
        ours.map(Managed::fields).unwrap_or_default()
    }

    /// `intent` is a digest of all that decides what is sent for `declared`.
    pub fn seal(&self, declared: &Value, intent: Digest, manager: &str) -> Seal {
        Seal {
            exact: Digester::default()
                .digest(intent)
                .text(&self.uid)
                .text(&self.resource_version)
                .finish(),
            steady: (self.generation > 0)
                .then(|| self.steady(&declared["metadata"], intent, manager)),
        }
    }

    /// The generation covers everything but status and metadata. Of the metadata, it leaves out
    /// the annotations and finalizers that are not declared: controllers add those just after a
    /// write, and an apply would not touch them.
    fn steady(&self, declared: &Value, intent: Digest, manager: &str) -> Digest {
        let mut digester = Digester::default();
        digester
            .digest(intent)
            .text(&self.uid)
            .json(&self.generation.into());
        for (key, value) in &self.labels {
            digester.text(key).text(value);
        }
        for (key, value) in &self.annotations {
            if declared["annotations"].get(key).is_some() {
                digester.text("annotation").text(key).text(value);
            }
        }
        if declared.get("finalizers").is_some() {
            digester.json(&self.finalizers.clone().into());
        }
        if declared.get("ownerReferences").is_some() {
            digester.json(&self.owner_references.clone().into());
        }
        // The server sorts the entries by time, among other things.
        let mut entries = Vec::new();
        for entry in self
            .managed_fields
            .iter()
            .filter(|entry| !entry.is_status())
        {
            let Value::Object(mut fields) = entry.fields() else {
                continue;
            };
            if entry.manager != manager {
                fields.retain(|key, _| key != "f:metadata" && key != "f:status");
            }
            if !fields.is_empty() {
                entries.push(
                    Digester::default()
                        .text(&entry.manager)
                        .json(&fields.into())
                        .finish(),
                );
            }
        }
        entries.sort_unstable();
        entries
            .into_iter()
            .fold(&mut digester, Digester::digest)
            .finish()
    }
}
