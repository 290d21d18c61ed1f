//! Joins the hosts into a swarm. Regatta uses it for its overlay networks, and for nothing else.

use futures::future::try_join_all;
use regatta_core::object::text;
use regatta_core::{Error, Result};
use serde_json::{Value, json};

use crate::engine::Request;
use crate::host::Host;

const PORT: u16 = 2377;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mesh {
    /// Networks end at each host.
    No,
    /// The hosts are to form a swarm, managed by this one.
    Planned(usize),
    /// The hosts are in one swarm, and this one manages it.
    Formed(usize),
}

impl Mesh {
    pub async fn observe(hosts: &[Host], is_allowed: bool, is_fresh: bool) -> Result<Self> {
        if hosts.len() < 2 {
            return Ok(Self::No);
        }
        let states = if is_fresh {
            hosts
                .iter()
                .map(|host| host.info["Swarm"].clone())
                .collect()
        } else {
            states(hosts).await?
        };
        let manager = states
            .iter()
            .position(|state| state["ControlAvailable"] == true);
        let is_member =
            |state: &Value| manager.is_some_and(|manager| follows(state, &states[manager]));
        match manager {
            Some(manager) if states.iter().all(is_member) => return Ok(Self::Formed(manager)),
            _ if !is_allowed => return Ok(Self::No),
            _ => {}
        }
        match hosts
            .iter()
            .zip(&states)
            .find(|(_, state)| state["LocalNodeState"] != "inactive" && !is_member(state))
        {
            Some((host, _)) => Err(Error::new(format!(
                "{} is in another swarm than the other hosts, or in one that none of them manages",
                host.name()
            ))
            .hint("add one of its managers with --host, or run `docker swarm leave` there")),
            None => Ok(Self::Planned(manager.unwrap_or(0))),
        }
    }

    pub fn manager(self) -> Option<usize> {
        match self {
            Self::No => None,
            Self::Planned(manager) | Self::Formed(manager) => Some(manager),
        }
    }
}

/// The overlay network that joins the hosts' own networks of this name.
pub fn overlay_of(network: &str) -> String {
    format!("{network}_overlay")
}

pub async fn form(hosts: &[Host], manager: usize) -> Result<()> {
    let (leader, before) = (&hosts[manager], states(hosts).await?);
    if before[manager]["ControlAvailable"] != true {
        let init = |address: String| {
            Request::post(&["swarm", "init"])
                .json(&json!({"ListenAddr": format!("0.0.0.0:{PORT}"), "AdvertiseAddr": address}))
        };
        // An engine with several addresses has to be told which one the others can reach.
        if let Err(error) = leader.engine.send(init(String::new())).await {
            leader
                .engine
                .send(init(address(leader).await.ok_or(error)?))
                .await?;
        }
    }
    let (info, swarm) = futures::try_join!(
        leader.engine.json(Request::get(&["info"])),
        leader.engine.json(Request::get(&["swarm"]))
    )?;
    let join = json!({
        "ListenAddr": format!("0.0.0.0:{PORT}"),
        "RemoteAddrs": [info["Swarm"]["RemoteManagers"][0]["Addr"]],
        "JoinToken": swarm["JoinTokens"]["Worker"],
    });
    let outside = hosts
        .iter()
        .zip(&before)
        .enumerate()
        .filter(|(at, (_, state))| *at != manager && state["LocalNodeState"] == "inactive");
    let joins = outside.map(|(_, (host, _))| {
        host.engine
            .send(Request::post(&["swarm", "join"]).json(&join))
    });
    let joined = try_join_all(joins).await.map(drop);
    joined.map_err(|error| {
        error.hint("the hosts must reach each other on 2377/tcp, 7946/tcp, 7946/udp and 4789/udp")
    })
}

async fn states(hosts: &[Host]) -> Result<Vec<Value>> {
    let state = async |host: &Host| {
        let info = host.engine.json(Request::get(&["info"])).await?;
        Ok(info["Swarm"].clone())
    };
    try_join_all(hosts.iter().map(state)).await
}

fn follows(state: &Value, manager: &Value) -> bool {
    let managers = regatta_core::object::items(&state["RemoteManagers"]);
    state["LocalNodeState"] == "active"
        && managers
            .iter()
            .any(|known| text(&known["NodeID"]) == text(&manager["NodeID"]))
}

async fn address(host: &Host) -> Option<String> {
    let mut addresses = tokio::net::lookup_host((host.engine.endpoint.network_host()?, PORT))
        .await
        .ok()?;
    addresses
        .find(|address| address.is_ipv4() && !address.ip().is_loopback())
        .map(|address| address.ip().to_string())
}
