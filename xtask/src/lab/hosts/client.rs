//! Points Docker's command line at the lab, and away from the user's engine and credentials.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::Result;

use super::Host;
use crate::lab::home::Home;
use crate::lab::programs;

const COMPOSE: &str = "docker-compose";
const CONFIG: &str = "docker-config";

/// The folder of commands that must come before the machine's own.
pub fn commands(home: &Home) -> PathBuf {
    home.join("bin")
}

pub(super) fn install(home: &Home) -> Result<()> {
    let plugins = home.join(CONFIG).join("cli-plugins");
    fs::create_dir_all(&plugins)?;
    fs::create_dir(commands(home))?;
    let compose = programs::COMPOSE.folder()?.join(COMPOSE);
    Ok(symlink(compose, plugins.join(COMPOSE))?)
}

/// In a lab without hosts the socket does not exist, so a command reaches no engine at all.
pub fn configure(home: &Home, command: &mut Command) {
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        let prefixes = ["DOCKER_", "COMPOSE_", "BUILDX_", "BUILDKIT_"];
        if prefixes.iter().any(|prefix| text.starts_with(prefix)) {
            command.env_remove(&name);
        }
    }
    command
        // Building otherwise needs buildx. Compose rejects conda-forge's, which tells no version.
        .env("DOCKER_BUILDKIT", "0")
        .env("DOCKER_CONFIG", home.join(CONFIG))
        .env("DOCKER_HOST", Host::FIRST.url(home));
}
