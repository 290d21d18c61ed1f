//! A real `sshd` on one host, and an `ssh` that knows it and nothing of the user's.

use std::env;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use anyhow::{Context, Result};

use super::{Host, client};
use crate::lab::home::Home;
use crate::lab::packages;
use crate::lab::supervisor::Supervisor;
use crate::process;

pub const SERVER: &str = "sshd";
pub const PORT: u16 = 22;

/// Makes both sides' keys, and puts an `ssh` that uses them among the lab's commands.
pub fn issue_keys(home: &Home, host: Host) -> Result<()> {
    let folder = home.join("ssh");
    fs::create_dir(&folder)?;
    for key in ["host_key", "id_ed25519"] {
        let mut keygen = Command::new("ssh-keygen");
        keygen.args(["-q", "-t", "ed25519", "-N", "", "-C", "lab", "-f"]);
        process::output(keygen.arg(folder.join(key)))?;
    }

    let (number, address) = (host.0, host.address());
    let host_key = fs::read_to_string(folder.join("host_key.pub"))?;
    home.write("ssh/known_hosts", format!("{address} {host_key}"))?;
    let folder = folder.display();
    let config = format!(
        r#"Host box-{number}
  HostName {address}

Host *
  User root
  IdentityFile "{folder}/id_ed25519"
  IdentitiesOnly yes
  IdentityAgent none
  UserKnownHostsFile "{folder}/known_hosts"
  GlobalKnownHostsFile /dev/null
  StrictHostKeyChecking yes
  UpdateHostKeys no
"#
    );
    home.write("ssh/config", config)?;

    // OpenSSH finds `~/.ssh` through the password file, so no variable can move it.
    let real = packages::find("ssh").context("found no ssh")?;
    let script = format!(
        "#!/bin/sh\nexec \"{}\" -F \"{folder}/config\" \"$@\"\n",
        real.display()
    );
    let wrapper = client::commands(home).join("ssh");
    fs::write(&wrapper, script)?;
    Ok(fs::set_permissions(wrapper, Permissions::from_mode(0o755))?)
}

/// Call it within the host's namespaces. The limits on connections and sessions stay at their
/// defaults, since a client must live with those.
pub fn start_server(home: &Home, host: Host, supervisor: &mut Supervisor) -> Result<()> {
    let config = format!(
        r#"ListenAddress {address}:{PORT}
HostKey "{folder}/host_key"
AuthorizedKeysFile "{folder}/id_ed25519.pub"
AuthenticationMethods publickey
PermitRootLogin prohibit-password
PermitUserRC no
StrictModes no
PidFile none
SetEnv "HOME={own}" "PATH={path}" "DOCKER_HOST={url}"
"#,
        address = host.address(),
        folder = home.join("ssh").display(),
        own = host.folder(home).display(),
        path = env::var("PATH")?,
        url = host.url(home),
    );
    // Where it confines a connection that has not logged in yet.
    fs::create_dir_all("/run/sshd")?;
    // It runs itself again for each connection, and so insists on its full path.
    let mut sshd = Command::new(packages::find(SERVER).context("found no sshd")?);
    sshd.args(["-D", "-e", "-f"])
        .arg(home.write("ssh/sshd_config", config)?);
    supervisor.start(SERVER, &mut sshd)
}
