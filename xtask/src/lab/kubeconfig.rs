//! Writes the lab's kubeconfig files, and reads them back.

use std::fs;
use std::net::SocketAddr;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::certificates;
use super::home::Home;

/// Where a context's API server listens.
pub struct Endpoint {
    pub context: String,
    pub address: SocketAddr,
}

/// A kubeconfig, as JSON, whose current context is the first.
pub fn render(home: &Home, endpoints: &[&Endpoint], token: &str) -> String {
    let clusters = endpoints.iter().map(|Endpoint { context, address }| {
        json!({"name": context, "cluster": {
            "server": format!("https://{address}"),
            "certificate-authority": home.join(certificates::CA),
        }})
    });
    let contexts = endpoints.iter().map(|Endpoint { context, .. }| {
        json!({"name": context, "context": {"cluster": context, "user": "admin"}})
    });
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": endpoints.first().map(|first| &first.context),
        "users": [{"name": "admin", "user": {"token": token}}],
        "clusters": clusters.collect::<Value>(),
        "contexts": contexts.collect::<Value>(),
    });
    format!("{config:#}\n")
}

pub struct Access {
    pub server: String,
    pub token: String,
}

pub fn access(home: &Home, context: &str) -> Result<Access> {
    let config: Value = serde_json::from_slice(&fs::read(home.kubeconfig())?)?;
    let find = || {
        let mut clusters = config["clusters"].as_array()?.iter();
        let cluster = clusters.find(|cluster| cluster["name"] == context)?;
        Some(Access {
            server: cluster["cluster"]["server"].as_str()?.to_owned(),
            token: config["users"][0]["user"]["token"].as_str()?.to_owned(),
        })
    };
    find().with_context(|| format!("the lab has no context {context}"))
}
