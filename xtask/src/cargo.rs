//! Runs Cargo on this workspace.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::process;

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("xtask is a folder of the workspace")
}

pub fn command() -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    forget_package(command.current_dir(workspace()));
    command
}

/// Builds the product with the named profile, and returns the path of its executable.
pub fn build_regatta(profile: &str) -> Result<PathBuf> {
    executable(&mut compile("build", profile))
}

/// The same, with flags for the compiler that apply to the executable and to no library.
pub fn build_regatta_with(profile: &str, flags: &[String]) -> Result<PathBuf> {
    executable(compile("rustc", profile).arg("--").args(flags))
}

fn compile(verb: &str, profile: &str) -> Command {
    let mut build = command();
    build
        .args([verb, "--locked", "--package", "regatta", "--bin", "regatta"])
        .args(["--profile", profile])
        .arg("--message-format=json-render-diagnostics");
    build
}

fn executable(build: &mut Command) -> Result<PathBuf> {
    let output = process::finish(process::spawn(build.stdout(Stdio::piped()))?)?;
    ensure!(output.status.success(), "could not build regatta");

    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<Value>()
        .map_while(Result::ok)
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("Cargo built no executable")
}

/// Removes what `cargo run` told this program about its own package. Some build scripts watch
/// these variables, so a Cargo that inherited them would rebuild half of the dependencies.
pub fn forget_package(command: &mut Command) {
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            command.env_remove(&name);
        }
    }
}
