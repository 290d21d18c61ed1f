//! Checks what Clippy does not read: the GitHub workflows, the Action and the shell scripts.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::lab::programs::{self, LINTERS};
use crate::{cargo, process};

pub fn run() -> Result<()> {
    programs::fetch_missing(&LINTERS)?;
    // It reads action.yml too, because a workflow uses it.
    pass(
        LINTERS
            .command("actionlint")?
            .arg("-shellcheck")
            .arg(LINTERS.folder()?.join("shellcheck"))
            .args(files(".github/workflows")?),
    )?;
    let mut scripts = files("action")?;
    scripts.push(".ci/run".into());
    pass(LINTERS.command("shellcheck")?.args(scripts))
}

fn files(folder: &str) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(cargo::workspace().join(folder))?;
    entries.map(|entry| Ok(entry?.path())).collect()
}

fn pass(linter: &mut Command) -> Result<()> {
    let status = process::status(linter.current_dir(cargo::workspace()))?;
    ensure!(status.success(), "`{}` failed", process::describe(linter));
    Ok(())
}
