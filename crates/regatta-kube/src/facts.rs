//! What a cluster tells the sources that depend on it.

use std::collections::BTreeSet;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use regatta_core::{Error, Result};
use serde::Deserialize;
use serde_json::Value;

use crate::api::Request;
use crate::cluster::Cluster;
use crate::discovery::Resource;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    git_version: String,
}

impl Cluster {
    pub async fn version(&self) -> Result<String> {
        let ask = async || {
            let reply = self.api.send(&Request::get("/version")).await?;
            Ok::<_, Error>(reply.json::<Version>()?.git_version)
        };
        self.version.get_or_try_init(ask).await.cloned()
    }

    pub fn api_versions(&self) -> Arc<BTreeSet<String>> {
        self.discovery().api_versions()
    }

    /// One key of a Secret or a `ConfigMap`. `None` if the object or the key is missing.
    pub async fn datum(
        &self,
        kind: &str,
        namespace: &str,
        name: &str,
        key: &str,
    ) -> Result<Option<Vec<u8>>> {
        let path = Resource::built_in("v1", kind).path(namespace, name);
        let Some(reply) = self.api.find(path).await? else {
            return Ok(None);
        };
        let object: Value = reply.json()?;
        Ok(object["data"][key].as_str().and_then(|text| match kind {
            "Secret" => BASE64_STANDARD.decode(text).ok(),
            _ => Some(text.into()),
        }))
    }
}
