//! Takes one command's wall time and peak memory.
//!
//! The kernel keeps one peak for all of a process's children, and a child's peak starts at its
//! parent's size. So each command is run by a new, small process that runs nothing else.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::Path;
use std::process::{Command, ExitCode, Output, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{UsageWho, getrusage};
use serde::{Deserialize, Serialize};

use crate::process;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Cost {
    pub seconds: f64,
    pub peak_megabytes: f64,
}

pub fn measure(command: &Command) -> Result<(Cost, Output)> {
    let report = tempfile::NamedTempFile::new()?;
    let mut parent = process::xtask();
    parent
        .args(["bench", "measure"])
        .arg(report.path())
        .arg(command.get_program())
        .arg("--")
        .args(command.get_args())
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    if let Some(folder) = command.get_current_dir() {
        parent.current_dir(folder);
    }
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => parent.env(name, value),
            None => parent.env_remove(name),
        };
    }

    let output = process::finish(process::spawn(&mut parent)?)?;
    let cost = serde_json::from_slice(&fs::read(report.path())?)
        .with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())?;
    Ok((cost, output))
}

pub fn measure_expecting(command: &Command, status: i32) -> Result<(Cost, Output)> {
    let (cost, output) = measure(command)?;
    ensure!(
        output.status.code() == Some(status),
        "`{}` should have exited with {status} ({}):\n{}",
        process::describe(command),
        output.status,
        String::from_utf8_lossy(&output.stderr).trim_end()
    );
    Ok((cost, output))
}

/// The body of the small process.
pub fn as_parent(report: &Path, program: &OsStr, arguments: &[OsString]) -> Result<ExitCode> {
    let start = Instant::now();
    let status = process::status(Command::new(program).args(arguments))?;
    let seconds = start.elapsed().as_secs_f64();

    let kibibytes = u32::try_from(getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss())?;
    let peak_megabytes = f64::from(kibibytes) * 1024.0 / 1e6;
    fs::write(
        report,
        serde_json::to_vec(&Cost {
            seconds,
            peak_megabytes,
        })?,
    )?;
    Ok(process::exit_code(status))
}
