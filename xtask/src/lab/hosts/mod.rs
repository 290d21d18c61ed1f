//! Real Docker hosts: an engine each, in namespaces of its own, plugged into the lab's bridge.

pub mod client;
mod machine;
mod ssh;

use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io, thread};

use anyhow::Result;
use serde_json::{Value, json};

use super::home::Home;
use super::supervisor::Supervisor;
use super::{certificates, cgroups, images};
use crate::{digest, process};

const SSH_HOST: Host = Host(2);
const TLS_HOST: Host = Host(3);
const TLS_PORT: u16 = 2376;

/// A Docker host, by its number. The first is 1.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Host(u8);

impl Host {
    pub const FIRST: Self = Self(1);

    pub fn first(count: u8) -> impl Iterator<Item = Self> {
        (1..=count).map(Self)
    }

    pub fn name(self) -> String {
        format!("h{}", self.0)
    }

    pub fn address(self) -> Ipv4Addr {
        Ipv4Addr::new(10, 231, 0, self.0)
    }

    fn folder(self, home: &Home) -> PathBuf {
        home.join(self.name())
    }

    fn socket(self, home: &Home) -> PathBuf {
        self.folder(home).join("docker.sock")
    }

    pub(super) fn url(self, home: &Home) -> String {
        format!("unix://{}", self.socket(home).display())
    }

    fn docker(self, home: &Home) -> Command {
        let mut docker = Command::new("docker");
        client::configure(home, &mut docker);
        docker.env("DOCKER_HOST", self.url(home));
        docker
    }
}

/// Starts the engines without waiting for them, so that they come up side by side.
pub fn start(home: &Home, count: u8, supervisor: &mut Supervisor) -> Result<()> {
    client::install(home)?;
    certificates::issue_for_docker(home, TLS_HOST.address())?;
    ssh::issue_keys(home, SSH_HOST)?;
    for host in Host::first(count) {
        fs::create_dir(host.folder(home))?;
        machine::boot(home, host, || {
            start_engine(home, host, supervisor)?;
            if host == SSH_HOST {
                ssh::start_server(home, host, supervisor)?;
            }
            Ok(())
        })?;
    }
    Ok(())
}

/// Waits for the engines, and gives them the lab's images.
pub fn stock(home: &Home, count: u8, supervisor: &mut Supervisor) -> Result<()> {
    let archive = home.write("docker-images.tar", images::archive_with_proxy()?)?;
    for host in Host::first(count) {
        supervisor.await_program(&host.name(), || {
            process::output(host.docker(home).arg("version")).is_ok()
        })?;
        if host == SSH_HOST {
            supervisor.await_program(ssh::SERVER, || {
                TcpStream::connect((host.address(), ssh::PORT)).is_ok()
            })?;
        }
    }

    let load = |host: Host| {
        process::output(host.docker(home).args(["load", "--input"]).arg(&archive)).map(drop)
    };
    thread::scope(|scope| {
        let loads = Host::first(count).map(|host| scope.spawn(move || load(host)));
        let loads: Vec<_> = loads.collect();
        loads
            .into_iter()
            .try_for_each(|it| it.join().expect("loading does not panic"))
    })?;
    Ok(fs::remove_file(archive)?)
}

pub fn remove_cgroups(home: &Home) -> io::Result<()> {
    cgroups::remove(Path::new(&cgroup(home)))
}

/// The parent of the cgroups of every container on this lab's hosts.
fn cgroup(home: &Home) -> String {
    let digest = digest::sha256(home.path().as_os_str().as_encoded_bytes());
    format!("regatta-lab-{}", &digest[..12])
}

/// The engine gets a containerd of ours, because its own would lower its OOM score, which
/// sandboxed machines forbid.
fn start_engine(home: &Home, host: Host, supervisor: &mut Supervisor) -> Result<()> {
    let (name, own) = (host.name(), host.folder(home));
    let runtime = own.join("containerd.sock");
    fs::write(own.join("containerd.toml"), runtime_config(&own))?;
    fs::write(own.join("daemon.json"), engine_config(host).to_string())?;

    let mut containerd = Command::new("containerd");
    for (flag, file) in [
        ("--config", "containerd.toml"),
        ("--address", "containerd.sock"),
        ("--root", "containerd"),
        ("--state", "containerd-state"),
    ] {
        containerd.arg(flag).arg(own.join(file));
    }
    let runtime_name = format!("{name}-containerd");
    supervisor.start(&runtime_name, &mut containerd)?;
    supervisor.await_program(&runtime_name, || runtime.exists())?;

    let mut dockerd = Command::new("dockerd");
    dockerd
        .args(["--host", &host.url(home)])
        .arg(format!("--cgroup-parent=/{}/{name}", cgroup(home)));
    // Engines from version 25 on leave the score alone, and later ones don't know the flag.
    if process::output(Command::new("dockerd").arg("--help"))?.contains("--oom-score-adjust") {
        dockerd.arg("--oom-score-adjust=0");
    }
    for (flag, file) in [
        ("--config-file", "daemon.json"),
        ("--data-root", "data"),
        ("--exec-root", "run"),
        ("--pidfile", "pid"),
        ("--containerd", "containerd.sock"),
    ] {
        dockerd.arg(flag).arg(own.join(file));
    }
    if host == TLS_HOST {
        let url = format!("tcp://{}:{TLS_PORT}", host.address());
        dockerd.args(["--host", &url, "--tlsverify"]);
        for (flag, file) in [
            ("--tlscacert", certificates::DOCKER_CA),
            ("--tlscert", certificates::DOCKER_SERVER),
            ("--tlskey", certificates::DOCKER_SERVER_KEY),
        ] {
            dockerd.arg(flag).arg(home.join(file));
        }
    }
    supervisor.start(&name, &mut dockerd)
}

fn runtime_config(own: &Path) -> String {
    format!(
        r#"version = 2
disabled_plugins = ["io.containerd.grpc.v1.cri"]

[plugins."io.containerd.internal.v1.opt"]
path = {}
"#,
        json!(own.join("containerd-opt"))
    )
}

fn engine_config(host: Host) -> Value {
    let zone = if host.0 % 2 == 1 { "a" } else { "b" };
    json!({
        "labels": [format!("zone={zone}")],
        // Docker's own pools run out after 31 networks, and these after 1,024.
        "default-address-pools": [{"base": "172.20.0.0/14", "size": 24}],
    })
}
