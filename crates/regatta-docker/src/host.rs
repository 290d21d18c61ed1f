//! One Docker host: its engine, and the facts that placement goes by.

#[cfg(test)]
mod tests;

use regatta_core::object::{items, text};
use regatta_core::{Error, Result};
use serde_json::Value;

use crate::endpoint::Endpoint;
use crate::engine::{Engine, Request};

pub struct Host {
    pub engine: Engine,
    /// From when it was connected to.
    pub info: Value,
}

impl Host {
    pub async fn connect(endpoint: Endpoint) -> Result<Self> {
        let engine = Engine::connect(endpoint).await?;
        Ok(Self {
            info: engine.json(Request::get(&["info"])).await?,
            engine,
        })
    }

    pub fn name(&self) -> &str {
        &self.engine.endpoint.name
    }

    /// The same by whatever address the host is reached. Engines from one disk image share an ID,
    /// so it takes more than that.
    pub fn identity(&self) -> String {
        ["ID", "Name", "DockerRootDir"]
            .map(|fact| text(&self.info[fact]))
            .join(" ")
    }

    pub fn platform(&self) -> String {
        crate::images::platform(text(&self.info["OSType"]), text(&self.info["Architecture"]))
    }

    pub fn is_called(&self, name: &str) -> bool {
        let endpoint = &self.engine.endpoint;
        [
            Some(self.name()),
            Some(&endpoint.url),
            endpoint.network_host(),
            self.info["Name"].as_str(),
        ]
        .contains(&Some(name))
    }

    /// A constraint as Swarm writes it, such as `engine.labels.zone == a`.
    pub fn meets(&self, constraint: &str) -> Result<bool> {
        let unknown = || {
            Error::new(format!("the constraint `{constraint}` is not supported")).hint(
                "compare node.hostname, node.role, node.platform.os, node.platform.arch \
                 or engine.labels.NAME with == or !=",
            )
        };
        let is_negated = constraint.contains("!=");
        let (key, wanted) = constraint
            .split_once(if is_negated { "!=" } else { "==" })
            .ok_or_else(unknown)?;
        let (key, wanted) = (key.trim(), wanted.trim());
        let label = key
            .strip_prefix("engine.labels.")
            .or(key.strip_prefix("node.labels."));
        let holds = match (key, label) {
            (_, Some(label)) => items(&self.info["Labels"])
                .iter()
                .any(|pair| text(pair).split_once('=') == Some((label, wanted))),
            ("node.hostname", _) => self.is_called(wanted),
            // An engine outside a swarm is its own manager.
            ("node.role", _) => {
                (wanted == "worker")
                    == (self.info["Swarm"]["LocalNodeState"] == "active"
                        && self.info["Swarm"]["ControlAvailable"] != true)
            }
            ("node.platform.os", _) => self.info["OSType"] == wanted,
            ("node.platform.arch", _) => {
                crate::images::platform(text(&self.info["OSType"]), wanted) == self.platform()
            }
            _ => return Err(unknown()),
        };
        Ok(holds != is_negated)
    }
}
