//! Runs Cargo on this workspace.

use std::env;
use std::path::Path;
use std::process::Command;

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
