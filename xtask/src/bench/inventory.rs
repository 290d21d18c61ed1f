//! Reads a workload back from the cluster, to prove that a timed command did its work.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::lab::Api;
use crate::workload::Workload;

const COLLECTIONS: [(&str, &str); 4] = [
    ("api/v1", "configmaps"),
    ("api/v1", "secrets"),
    ("api/v1", "services"),
    ("apis/apps/v1", "deployments"),
];

/// Live objects by `PLURAL/NAME`.
pub struct Inventory(BTreeMap<String, Value>);

impl Inventory {
    /// Reads the workload's objects, which must all be there with the workload's images.
    pub fn expect(api: &Api, namespace: &str, workload: &Workload) -> Result<Self> {
        let mut live = BTreeMap::new();
        for (group, plural) in COLLECTIONS {
            let mut list = api.get(&format!("/{group}/namespaces/{namespace}/{plural}"))?;
            for object in list["items"].as_array_mut().into_iter().flatten() {
                let name = object["metadata"]["name"].as_str().unwrap_or_default();
                live.insert(format!("{plural}/{name}"), object.take());
            }
        }

        // Picking by name leaves out the tools' own records.
        let mut objects = BTreeMap::new();
        for service in &workload.services {
            for (_, plural) in COLLECTIONS {
                let key = format!("{plural}/{}", service.name);
                let object = live
                    .remove(&key)
                    .with_context(|| format!("{key} is missing"))?;
                if let Some(image) = object.pointer("/spec/template/spec/containers/0/image") {
                    ensure!(
                        image == service.image,
                        "{key} runs {image}, not {}",
                        service.image
                    );
                }
                objects.insert(key, object);
            }
        }
        Ok(Self(objects))
    }

    pub fn deployments(&self) -> impl Iterator<Item = &Value> {
        let found = self
            .0
            .iter()
            .filter(|(key, _)| key.starts_with("deployments/"));
        found.map(|(_, object)| object)
    }

    /// How many objects the server has stored anew since an earlier reading.
    pub fn rewritten_since(&self, earlier: &Self) -> usize {
        let version = |object: &Value| object["metadata"]["resourceVersion"].clone();
        let pairs = self.0.values().zip(earlier.0.values());
        pairs
            .filter(|(now, then)| version(now) != version(then))
            .count()
    }
}
