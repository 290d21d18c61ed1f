//! Makes a Docker host look like a machine of its own: its network, its name and its `/run`.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::{fs, thread};

use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};

use super::Host;
use crate::lab::home::Home;
use crate::lab::isolation::{self, BRIDGE, ip};

const NONE: Option<&str> = None;

/// Creates the host's namespaces, and calls `start_programs` within them. They last as long as
/// those programs do.
pub fn boot(
    home: &Home,
    host: Host,
    start_programs: impl FnOnce() -> Result<()> + Send,
) -> Result<()> {
    // Namespaces belong to a thread, so the rest of the keeper stays where it is.
    let within = || {
        unshare(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWUTS | CloneFlags::CLONE_NEWNS)?;
        fs::write("/proc/sys/kernel/hostname", host.name())?;
        connect(host)?;
        separate_files(home, host)?;
        start_programs()
    };
    thread::scope(|scope| scope.spawn(within).join().expect("booting does not panic"))
        .with_context(|| format!("could not start the Docker host {}", host.name()))?;
    ip(&format!("link set {} master {BRIDGE} up", host.name()))
}

fn connect(host: Host) -> Result<()> {
    // Process 1 is the keeper, whose network has the bridge.
    let name = host.name();
    ip(&format!("link add eth0 type veth peer name {name} netns 1"))?;
    ip(&format!("address add {}/24 dev eth0", host.address()))?;
    ip("link set eth0 up")?;
    ip("link set lo up")
}

fn separate_files(home: &Home, host: Host) -> Result<()> {
    // Docker 20.10 takes its ID from a key that it keeps here, whatever it is told.
    let settings = host.folder(home).join("etc");
    fs::create_dir(&settings)?;
    fs::create_dir_all("/etc/docker")?;
    isolation::cover(Path::new("/etc/docker"), &settings)?;

    // A container that mounts the usual socket must get its own engine, not the machine's.
    let resolver = fs::canonicalize("/etc/resolv.conf").ok();
    let (tmpfs, flags) = (Some("tmpfs"), MsFlags::empty());
    mount(tmpfs, "/run", tmpfs, flags, Some("mode=755"))?;
    symlink(host.socket(home), "/run/docker.sock")?;
    // With systemd-resolved that file is a link into the folder that was just covered.
    if let Some(file) = resolver.filter(|it| it.starts_with("/run")) {
        fs::create_dir_all(file.parent().unwrap_or(&file))?;
        fs::write(file, "")?;
    }

    // As under systemd, which a bind mount with `rslave` or `rshared` relies on. The keeper's
    // mounts are private, so nothing spreads back to it.
    let shared = MsFlags::MS_SHARED | MsFlags::MS_REC;
    Ok(mount(NONE, "/", NONE, shared, NONE)?)
}
