//! Serves a Helm repository and an OCI registry on the lab's loopback, and points Helm at the lab.

use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::{env, fs};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::home::Home;
use super::ports::{LOOPBACK, free_address};
use super::programs;
use super::supervisor::Supervisor;

const ADDRESSES: &str = "chart-servers.json";

/// Where charts can be fetched from. Both speak plain HTTP and ask for no login.
#[derive(Serialize, Deserialize)]
pub struct Servers {
    repository: SocketAddr,
    registry: SocketAddr,
}

impl Servers {
    pub fn start(home: &Home, supervisor: &mut Supervisor) -> Result<()> {
        let folder = home.join("charts");
        fs::create_dir(&folder)?;
        let repository = free_address(LOOPBACK)?;
        let mut caddy = programs::CADDY.command("caddy")?;
        // With no HOME, Caddy keeps its own files in the current folder.
        caddy
            .current_dir(home.path())
            .args(["file-server", "--access-log"])
            .arg(format!("--listen={repository}"))
            .arg("--root")
            .arg(folder);
        supervisor.start("charts", &mut caddy)?;
        supervisor.await_program("charts", || TcpStream::connect(repository).is_ok())?;

        let registry = free_address(LOOPBACK)?;
        let mut crane = programs::EXTRAS.command("crane")?;
        crane.args(["registry", "serve", &format!("--address={registry}")]);
        supervisor.start("registry", &mut crane)?;
        supervisor.await_program("registry", || TcpStream::connect(registry).is_ok())?;

        let servers = Self {
            repository,
            registry,
        };
        home.write(ADDRESSES, serde_json::to_vec(&servers)?)?;
        Ok(())
    }

    pub fn read(home: &Home) -> Result<Self> {
        Ok(serde_json::from_slice(&fs::read(home.join(ADDRESSES))?)?)
    }

    pub fn variables(&self) -> [(&'static str, String); 2] {
        [
            ("REGATTA_LAB_CHARTS", format!("http://{}", self.repository)),
            ("REGATTA_LAB_REGISTRY", self.registry.to_string()),
        ]
    }
}

/// Keeps Helm from the user's repositories, logins and plugins, and from a server or namespace
/// that one of its variables names.
pub fn confine_helm(home: &Home, command: &mut Command) {
    for (name, _) in env::vars_os() {
        if name.to_string_lossy().starts_with("HELM_") {
            command.env_remove(&name);
        }
    }
    command
        .env("HELM_CACHE_HOME", home.join("helm-cache"))
        .env("HELM_CONFIG_HOME", home.join("helm-config"))
        .env("HELM_DATA_HOME", home.join("helm-data"));
}
