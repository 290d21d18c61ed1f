//! Installs the system packages that a real node needs, if the machine lacks them.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Result, ensure};

use super::home;
use crate::process;

pub const BUSYBOX: &str = "/bin/busybox";
pub const CNI_PLUGINS: &str = "/usr/lib/cni";

pub fn install_missing() -> Result<()> {
    let _turn = home::take_turn("packages")?;
    let missing = missing();
    if missing.is_empty() {
        return Ok(());
    }

    let names = missing.join(", ");
    ensure!(
        is_on_path("apt-get"),
        "a real node needs what Debian calls {names}. Install that, or run without root to get a \
         stand-in node"
    );
    eprintln!("Installing {names} with apt-get, for the lab's node.");
    process::output(apt_get().arg("update"))?;
    let install = ["install", "--yes", "--no-install-recommends"];
    process::output(apt_get().args(install).args(missing)).map(drop)
}

/// Looks for files and not packages, so that Docker's build of containerd is left in place.
fn missing() -> Vec<&'static str> {
    let has_plugins = Path::new(CNI_PLUGINS).join("bridge").exists();
    let needs = [
        ("busybox-static", is_static(BUSYBOX)),
        ("containerd", is_on_path("containerd") && is_on_path("ctr")),
        ("containernetworking-plugins", has_plugins),
        ("iproute2", is_on_path("ip")),
        ("iptables", is_on_path("iptables")),
        ("runc", is_on_path("runc")),
    ];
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

fn is_on_path(program: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).any(|folder| folder.join(program).is_file())
}

/// An image has no libraries. A program that needs some names its loader within its first page.
fn is_static(program: &str) -> bool {
    fs::read(program).is_ok_and(|bytes| !bytes.windows(4).take(4096).any(|it| it == b"/ld-"))
}
