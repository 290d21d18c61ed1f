//! Starts the lab's long-running programs, and explains it when one of them fails.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::process::{Child, Command};
use std::time::Duration;
use std::{io, thread};

use anyhow::{Result, anyhow, bail};
use nix::errno::Errno;
use nix::sys::wait::wait;

use super::home::Home;
use crate::process;

/// Generous, because a machine that is also compiling starts an API server slowly.
const START_LIMIT: Duration = Duration::from_mins(3);

pub struct Supervisor {
    home: Home,
    programs: Vec<(String, Child)>,
}

impl Supervisor {
    pub fn new(home: &Home) -> Self {
        Self {
            home: home.clone(),
            programs: Vec::new(),
        }
    }

    pub fn start(&mut self, name: &str, command: &mut Command) -> Result<()> {
        self.confine(name, command)?;
        self.programs.push((name.into(), process::spawn(command)?));
        Ok(())
    }

    /// Whenever the file `NAME.restart` appears, the program is killed and started again, and the file deleted.
    pub fn start_shaky(&self, name: &str, mut command: Command) -> Result<()> {
        self.confine(name, &mut command)?;
        let trigger = self.home.join(format!("{name}.restart"));
        let mut child = process::spawn(&mut command)?;
        thread::spawn(move || -> Result<()> {
            loop {
                thread::sleep(Duration::from_millis(50));
                if trigger.exists() {
                    child.kill()?;
                    // `reap` may collect it first.
                    drop(child.wait());
                    fs::remove_file(&trigger)?;
                    child = process::spawn(&mut command)?;
                }
            }
        });
        Ok(())
    }

    fn confine(&self, name: &str, command: &mut Command) -> Result<()> {
        let log = File::create(self.home.log(name))?;
        // The keeper's standard output is the lab's process lock, which each program must hold.
        let process_lock = io::stdout().as_fd().try_clone_to_owned()?;
        // The lab's programs talk only to each other, and etcd takes settings from variables.
        command
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .stdin(process_lock)
            .stdout(log.try_clone()?)
            .stderr(log);
        Ok(())
    }

    /// Waits until the named program `works`, unless it or any other ends first.
    pub fn await_program(&mut self, name: &str, mut works: impl FnMut() -> bool) -> Result<()> {
        let mut culprit = name.to_owned();
        let outcome = process::until(name, START_LIMIT, || {
            for (name, child) in &mut self.programs {
                if let Some(status) = child.try_wait()? {
                    culprit.clone_from(name);
                    bail!("{name} ended ({status})");
                }
            }
            Ok(works())
        });
        // The log is about to be deleted with the lab.
        outcome.map_err(|error| anyhow!("{error}. Its log ends:\n{}", self.log_tail(&culprit)))
    }

    /// Collects children until one of the programs ends. As process 1 of its namespace, the
    /// keeper also inherits every container shim.
    pub fn reap(self) -> Result<()> {
        loop {
            let ended = match wait() {
                Err(Errno::EINTR) => continue,
                status => status?.pid(),
            };
            let mut programs = self.programs.iter();
            if let Some((name, _)) = programs.find(|(_, it)| Some(process::pid(it)) == ended) {
                bail!("{name} ended. Its log ends:\n{}", self.log_tail(name));
            }
        }
    }

    fn log_tail(&self, name: &str) -> String {
        let log = fs::read(self.home.log(name)).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(10)..].join("\n")
    }
}
