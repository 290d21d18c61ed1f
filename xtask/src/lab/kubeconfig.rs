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

impl Endpoint {
    fn cluster(&self, home: &Home) -> Value {
        json!({"name": self.context, "cluster": {
            "server": format!("https://{}", self.address),
            "certificate-authority": home.join(certificates::CA),
        }})
    }

    fn context(&self) -> Value {
        json!({"name": self.context, "context": {"cluster": self.context, "user": "admin"}})
    }
}

/// A kubeconfig, as JSON, whose current context is the first.
pub fn render(home: &Home, endpoints: &[&Endpoint], token: &str) -> String {
    let clusters = endpoints.iter().map(|it| it.cluster(home));
    let contexts = endpoints.iter().map(|it| it.context());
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

/// Adds contexts to the lab's kubeconfig.
pub fn extend(home: &Home, endpoints: &[Endpoint]) -> Result<()> {
    let mut config = read(home)?;
    if let Some(clusters) = config["clusters"].as_array_mut() {
        clusters.extend(endpoints.iter().map(|it| it.cluster(home)));
    }
    if let Some(contexts) = config["contexts"].as_array_mut() {
        contexts.extend(endpoints.iter().map(Endpoint::context));
    }
    Ok(fs::write(home.kubeconfig(), format!("{config:#}\n"))?)
}

fn read(home: &Home) -> Result<Value> {
    Ok(serde_json::from_slice(&fs::read(home.kubeconfig())?)?)
}

pub struct Access {
    pub server: String,
    pub token: String,
}

pub fn access(home: &Home, context: &str) -> Result<Access> {
    let config = read(home)?;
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
