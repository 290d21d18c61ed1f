//! The Linux namespaces that keep a lab with containers apart from the machine.
//!
//! The keeper is process 1 of a PID namespace, so when it ends the kernel ends every shim and
//! container too. Their mounts and network devices go with the mount and network namespaces.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns};
use nix::unistd::{Pid, geteuid};

use super::home::Home;
use crate::process;

/// The address of the machine within the lab's network. A kubelet refuses a loopback address.
pub const ADDRESS: &str = "10.231.0.254";

/// The device that carries [`ADDRESS`], and that Docker hosts are plugged into.
pub const BRIDGE: &str = "hub";

const PRIVATE: &str = "private";

const OWN_NETWORK: &str = "/proc/thread-self/ns/net";

/// Folders that containerd, its network plugins and the kubelet use whatever they are told.
const FIXED_FOLDERS: [&str; 4] = [
    "/run/containerd",
    "/var/lib/cni",
    "/var/lib/kubelet",
    "/var/log/containers",
];

/// Settings that a kubelet changes for the whole machine unless it reads these values.
const KERNEL_SETTINGS: [(&str, &str); 6] = [
    ("kernel/keys/root_maxbytes", "25000000"),
    ("kernel/keys/root_maxkeys", "1000000"),
    ("kernel/panic", "10"),
    ("kernel/panic_on_oops", "1"),
    ("vm/overcommit_memory", "1"),
    ("vm/panic_on_oom", "0"),
];

/// Root alone is not enough: in an unprivileged container it can't create namespaces.
pub fn is_possible() -> bool {
    static POSSIBLE: LazyLock<bool> = LazyLock::new(|| {
        geteuid().is_root() && process::output(&mut wrap(&Command::new("true"))).is_ok()
    });
    *POSSIBLE
}

/// The same program and arguments, in new namespaces.
pub fn wrap(command: &Command) -> Command {
    let mut unshare = Command::new("unshare");
    unshare
        .args(["--net", "--pid", "--mount-proc", "--fork", "--kill-child"])
        .arg(command.get_program())
        .args(command.get_args());
    unshare
}

/// While this lives, the calling thread and whatever it starts are in the keeper's network.
pub struct Visit {
    origin: File,
}

impl Visit {
    pub fn begin(keeper: Pid) -> Result<Self> {
        let origin = File::open(OWN_NETWORK)?;
        let network = File::open(format!("/proc/{keeper}/ns/net"))?;
        setns(network, CloneFlags::CLONE_NEWNET).context("could not join the lab's network")?;
        Ok(Self { origin })
    }
}

impl Drop for Visit {
    /// The next lab may have programs to download, and a lab's network leads nowhere.
    fn drop(&mut self) {
        if let Err(error) = setns(&self.origin, CloneFlags::CLONE_NEWNET) {
            eprintln!("warning: could not leave the lab's network: {error}");
        }
    }
}

/// Prepares the new namespaces from within.
pub fn furnish(home: &Home) -> Result<()> {
    ip("link set lo up")?;
    add_bridge(BRIDGE, ADDRESS.parse()?, 24)?;

    let private = home.join(PRIVATE);
    fs::create_dir(&private)?;
    for folder in FIXED_FOLDERS {
        let own = own_folder(home, folder);
        fs::create_dir(&own)?;
        fs::create_dir_all(folder)?;
        cover(Path::new(folder), &own)?;
    }
    for (setting, value) in KERNEL_SETTINGS {
        let real = Path::new("/proc/sys").join(setting);
        if real.exists() {
            let own = private.join(setting.replace('/', "."));
            fs::write(&own, value)?;
            cover(&real, &own)?;
        }
    }
    Ok(())
}

pub fn add_bridge(name: &str, address: Ipv4Addr, prefix: u8) -> Result<()> {
    ip(&format!("link add {name} type bridge"))?;
    ip(&format!("address add {address}/{prefix} dev {name}"))?;
    // A bridge otherwise takes its lowest port's hardware address, which changes as others join.
    let hardware = address.octets().map(|it| format!("{it:02x}")).join(":");
    ip(&format!("link set {name} address 02:00:{hardware} up"))
}

/// What the lab has mounted on one of the fixed folders.
pub fn own_folder(home: &Home, fixed: &str) -> PathBuf {
    home.join(PRIVATE).join(fixed.replace('/', "-"))
}

pub fn ip(words: &str) -> Result<()> {
    process::output(Command::new("ip").args(words.split(' '))).map(drop)
}

pub fn cover(path: &Path, with: &Path) -> Result<()> {
    mount(
        Some(with),
        path,
        None::<&str>,
        MsFlags::MS_BIND,
        None::<&str>,
    )
    .with_context(|| format!("could not give the lab its own {}", path.display()))
}

/// Named so that it is skipped without root.
#[cfg(test)]
mod node {
    use std::io::Read;
    use std::process::Stdio;

    use super::*;

    #[test]
    fn a_visit_ends_in_the_network_where_it_began() {
        let mut keeper = wrap(Command::new("sh").args(["-c", "echo; read -r _"]))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut greeting = keeper.stdout.take().unwrap();
        greeting.read_exact(&mut [0]).unwrap();
        let network = || fs::read_link(OWN_NETWORK).unwrap();

        let before = network();
        let visit = Visit::begin(process::pid(&keeper)).unwrap();
        assert_ne!(network(), before);
        keeper.wait().unwrap();
        drop(visit);
        assert_eq!(network(), before);
    }
}
