//! A declared service, and what follows from its keys.

use std::sync::Arc;
use std::time::Duration;

use jiff::SignedDuration;
use regatta_core::digest::Digest;
use regatta_core::object::{Object, entries, items, text};
use regatta_core::operation::Kind;
use regatta_core::path::{FieldPath, plain};
use regatta_core::placement::Port;
use regatta_core::{Error, Result};
use serde_json::Value;

use crate::ending::Ending;
use crate::host::Host;
use crate::images::Pin;

/// Keys that a container is not made from, or that can be changed on a running one.
const BESIDE_THE_CONTAINER: [&str; 21] = [
    "container_name",
    "cpu_period",
    "cpu_quota",
    "cpu_shares",
    "cpus",
    "cpuset",
    "depends_on",
    "deploy",
    "mem_limit",
    "mem_reservation",
    "memswap_limit",
    "pids_limit",
    "pins",
    "pull_policy",
    "restart",
    "scale",
    "variables",
    "x-caddy",
    "x-machines",
    "x-ports",
    "x-pre_deploy",
];
/// Mounts from here are the host's own sockets and devices, not the service's data.
const SYSTEM_FOLDERS: [&str; 6] = ["/dev", "/proc", "/run", "/sys", "/var/run", "/etc"];

#[derive(Clone)]
pub struct Service {
    pub object: Arc<Object>,
    /// Another service waits for it to finish.
    pub must_complete: bool,
}

impl From<Object> for Service {
    fn from(object: Object) -> Self {
        Self {
            object: Arc::new(object),
            must_complete: false,
        }
    }
}

impl Service {
    pub fn name(&self) -> &str {
        &self.object.id.name
    }

    pub fn spec(&self) -> &Value {
        self.object.body()
    }

    pub fn is_global(&self) -> bool {
        self.spec()["deploy"]["mode"] == "global"
    }

    pub fn mode(&self) -> &'static str {
        if self.is_global() {
            "global"
        } else {
            "replicated"
        }
    }

    /// `None` for a global service.
    pub fn replicas(&self) -> Option<usize> {
        let count = self.spec()["deploy"]["replicas"]
            .as_u64()
            .or(self.spec()["scale"].as_u64())
            .unwrap_or(1);
        usize::try_from(count).ok().filter(|_| !self.is_global())
    }

    pub fn container_name(&self, app: &str, slot: usize) -> String {
        self.spec()["container_name"]
            .as_str()
            .map_or_else(|| format!("{app}-{}-{slot}", self.name()), str::to_owned)
    }

    /// The platform whose image it runs on a host of this platform.
    pub fn platform(&self, host: &str) -> String {
        let asked = self.spec()["platform"]
            .as_str()
            .and_then(|platform| platform.split_once('/'));
        asked.map_or_else(
            || host.to_owned(),
            |(os, rest)| crate::images::platform(os, rest),
        )
    }

    pub fn pin(&self, platform: &str) -> Pin {
        serde_json::from_value(self.spec()["pins"][platform].clone()).unwrap_or_default()
    }

    /// For each host, whether `x-machines` and the constraints allow it.
    pub fn allowed(&self, hosts: &[Host]) -> Result<Vec<bool>> {
        let named = items(&self.spec()["x-machines"]);
        if let Some(unknown) = named
            .iter()
            .map(text)
            .find(|name| !hosts.iter().any(|host| host.is_called(name)))
        {
            let known: Vec<&str> = hosts.iter().map(Host::name).collect();
            let error = Error::new(format!(
                "`x-machines` names {unknown}, which is not among the hosts: {}",
                known.join(", ")
            ));
            return Err(error
                .at(&self.object.place_of(&FieldPath::of(&["x-machines"])))
                .hint("add it, or name a host so: --host NAME=URL"));
        }
        let constraints = items(&self.spec()["deploy"]["placement"]["constraints"]);
        let allows = |host: &Host| {
            let is_named = named.is_empty() || named.iter().any(|name| host.is_called(text(name)));
            constraints
                .iter()
                .try_fold(is_named, |allowed, constraint| {
                    Ok(host.meets(text(constraint))? && allowed)
                })
        };
        hosts.iter().map(allows).collect()
    }

    pub fn is_published(&self) -> bool {
        regatta_core::compose::is_published(self.spec())
    }

    /// Equal for two containers exactly when one can stand for the other.
    pub fn hash(&self, host_platform: &str, is_meshed: bool) -> Digest {
        let mut spec = self.spec().clone();
        spec["pin"] = spec["pins"][self.platform(host_platform)].clone();
        spec["reserved"] = spec["deploy"]["resources"]["reservations"]["devices"].clone();
        spec["meshed"] = is_meshed.into();
        for key in BESIDE_THE_CONTAINER {
            FieldPath::of(&[key]).remove(&mut spec);
        }
        Digest::of(&spec)
    }

    pub fn mounts(&self) -> &[Value] {
        items(&self.spec()["volumes"])
    }

    pub fn named_volumes(&self) -> impl Iterator<Item = &str> {
        self.mounts()
            .iter()
            .filter(|mount| mount["type"] == "volume")
            .filter_map(|mount| mount["source"].as_str())
    }

    pub fn networks(&self) -> impl Iterator<Item = &String> {
        entries(&self.spec()["networks"]).map(|(name, _)| name)
    }

    /// The volumes and folders that it writes to.
    pub fn written(&self) -> impl Iterator<Item = &Value> {
        self.mounts().iter().filter(|mount| {
            mount["read_only"] != true
                && (mount["type"] == "volume"
                    || (mount["type"] == "bind" && is_data_path(text(&mount["source"]))))
        })
    }

    /// Those with a fixed number. The engine picks a free one for the rest.
    pub fn host_ports(&self) -> Vec<Port> {
        let fixed = |port: &Value| {
            let number = plain(&port["published"])
                .parse()
                .ok()
                .filter(|number| *number != 0)?;
            Some(Port {
                address: text(&port["host_ip"]).to_owned(),
                number,
                protocol: port["protocol"].as_str().unwrap_or("tcp").to_owned(),
            })
        };
        items(&self.spec()["ports"])
            .iter()
            .filter_map(fixed)
            .collect()
    }

    /// Whether it holds something besides ports that a second container on the host cannot have.
    pub fn has_fixed_address(&self) -> bool {
        let mut networks = entries(&self.spec()["networks"]).map(|(_, settings)| settings);
        let is_fixed = |settings: &Value| {
            ["ipv4_address", "ipv6_address", "mac_address"]
                .iter()
                .any(|key| settings.get(key).is_some())
        };
        is_fixed(self.spec()) || networks.any(is_fixed)
    }

    /// The services whose containers it is joined to: their network, processes, memory or volumes.
    pub fn companions(&self) -> Vec<&str> {
        let shared = ["network_mode", "pid", "ipc"]
            .into_iter()
            .filter_map(|key| text(&self.spec()[key]).strip_prefix("service:"));
        let volumes = items(&self.spec()["volumes_from"])
            .iter()
            .filter_map(|from| text(from).split(':').next());
        shared
            .chain(volumes.filter(|name| *name != "container"))
            .collect()
    }

    pub fn dependencies(&self) -> impl Iterator<Item = &str> {
        let named = entries(&self.spec()["depends_on"]).map(|(name, _)| name.as_str());
        named.chain(self.companions())
    }

    pub fn asked_order(&self) -> Option<Kind> {
        match text(&self.spec()["deploy"]["update_config"]["order"]) {
            "start-first" => Some(Kind::ReplaceStartFirst),
            "stop-first" => Some(Kind::ReplaceStopFirst),
            _ => None,
        }
    }

    pub fn listens(&self) -> bool {
        ["ports", "expose", "x-ports", "x-caddy"]
            .iter()
            .any(|key| self.spec().get(key).is_some())
    }

    pub fn ending(&self) -> Ending {
        let restarts = matches!(
            text(&crate::translate::restart_policy(self.spec())["Name"]),
            "always" | "unless-stopped"
        );
        let check = self.spec()["healthcheck"].get("test");
        if self.must_complete {
            Ending::Awaited
        } else if restarts || self.listens() || check.is_some_and(|test| test[0] != "NONE") {
            Ending::Never
        } else if self.spec()["restart"] == "no" {
            Ending::Expected
        } else {
            Ending::Possible
        }
    }

    pub fn grace(&self) -> Option<Duration> {
        duration(&self.spec()["stop_grace_period"])
    }
}

pub fn is_data_path(path: &str) -> bool {
    !SYSTEM_FOLDERS
        .iter()
        .any(|folder| std::path::Path::new(path).starts_with(folder))
}

/// As Go writes it, `1m30s`, and within the 292 years that Go can count.
pub fn duration(value: &Value) -> Option<Duration> {
    let written = value.as_str()?.parse::<SignedDuration>().ok()?;
    i64::try_from(written.as_nanos()).ok()?;
    Duration::try_from(written).ok()
}
