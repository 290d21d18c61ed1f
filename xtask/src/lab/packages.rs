//! Installs the system packages that a real node, Docker hosts and some tests need, if missing.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Result, ensure};

use super::home;
use super::layout::Layout;
use crate::process;

pub const BUSYBOX: &str = "/bin/busybox";
pub const CNI_PLUGINS: &str = "/usr/lib/cni";

pub fn install_missing(layout: &Layout) -> Result<()> {
    let otherwise = "Install that, or run without root to get a stand-in node";
    install("real containers", otherwise, || missing(layout))
}

/// The tests of the web page drive Chromium through its driver, which finds the browser by itself.
pub fn has_browser() -> bool {
    is_on_path("chromedriver")
}

pub fn install_browser() -> Result<()> {
    let missing = || {
        if has_browser() {
            Vec::new()
        } else {
            vec!["chromium", "chromium-driver"]
        }
    };
    install("the tests of the web page", "Install that", missing)
}

/// What the GitHub Action's scripts count on, as GitHub's runners have it.
const ACTION_TOOLS: [&str; 2] = ["curl", "jq"];

pub fn has_action_tools() -> bool {
    ACTION_TOOLS.into_iter().all(is_on_path)
}

pub fn install_action_tools() -> Result<()> {
    let missing = || {
        ACTION_TOOLS
            .into_iter()
            .filter(|it| !is_on_path(it))
            .collect()
    };
    install("the tests of the GitHub Action", "Install that", missing)
}

fn install(users: &str, otherwise: &str, missing: impl Fn() -> Vec<&'static str>) -> Result<()> {
    let _turn = home::take_turn("packages")?;
    let names = missing().join(", ");
    if names.is_empty() {
        return Ok(());
    }
    ensure!(
        is_on_path("apt-get"),
        "{users} need what Debian calls {names}. {otherwise}"
    );
    eprintln!("Installing {names} with apt-get, for {users}.");
    process::output(apt_get().arg("update"))?;
    // Asked again, since apt may only now know which packages there are.
    let install = ["install", "--yes", "--no-install-recommends"];
    process::output(apt_get().args(install).args(missing())).map(drop)
}

/// Looks for files and not packages, so that Docker's build of containerd is left in place.
fn missing(layout: &Layout) -> Vec<&'static str> {
    let mut needs = vec![
        ("busybox-static", is_static(BUSYBOX)),
        ("containerd", is_on_path("containerd") && is_on_path("ctr")),
        ("iproute2", is_on_path("ip")),
        ("iptables", is_on_path("iptables")),
        ("runc", is_on_path("runc")),
    ];
    if layout.has_node() {
        let has_plugins = Path::new(CNI_PLUGINS).join("bridge").exists();
        needs.push(("containernetworking-plugins", has_plugins));
    }
    if layout.hosts > 0 {
        needs.extend([
            ("docker.io", is_on_path("dockerd")),
            ("openssh-client", is_on_path("ssh")),
            ("openssh-server", is_on_path("sshd")),
        ]);
        // Where the command line is a package of its own, the engine only recommends it.
        if !is_on_path("docker") {
            let is_apart = process::output(Command::new("apt-cache").args(["show", "docker-cli"]));
            needs.push((
                "docker-cli",
                !is_apart.is_ok_and(|it| it.contains("Package:")),
            ));
        }
    }
    let missing = needs.into_iter().filter(|(_, present)| !present);
    missing.map(|(package, _)| package).collect()
}

fn apt_get() -> Command {
    let mut command = Command::new("apt-get");
    command
        .env("DEBIAN_FRONTEND", "noninteractive")
        .args(["--option", "DPkg::Lock::Timeout=300"]);
    command
}

pub fn find(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let mut files = env::split_paths(&path).map(|folder| folder.join(program));
    files.find(|file| file.is_file())
}

fn is_on_path(program: &str) -> bool {
    find(program).is_some()
}

/// An image has no libraries. A program that needs some names its loader within its first page.
pub fn is_static(program: impl AsRef<Path>) -> bool {
    fs::read(program).is_ok_and(|bytes| !bytes.windows(4).take(4096).any(|it| it == b"/ld-"))
}
