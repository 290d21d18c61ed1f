//! One running `regatta serve`, as its users and its Git host reach it.

use std::fs::{self, File};
use std::io::BufReader;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Stdio};

use anyhow::{Context, Result};
use serde_json::Value;
use ureq::Agent;

use super::site::PATIENCE;
use crate::bench::tool::Contender;
use crate::lab::{LOOPBACK, Lab, free_address};
use crate::{digest, process};

/// It is killed when this is dropped.
pub struct Server {
    child: Child,
    address: SocketAddr,
    agent: Agent,
    /// Both its token and the secret of its webhook.
    secret: String,
    log: PathBuf,
}

impl Server {
    pub fn start(
        lab: &Lab,
        regatta: &Contender,
        source: &str,
        name: &str,
        flags: &[&str],
    ) -> Result<Self> {
        let address = free_address(LOOPBACK)?;
        let secret = digest::secret()?;
        let log = lab.folder().join(format!("logs/serve-{name}.log"));

        let mut command = regatta.command(lab);
        command
            .args(["serve", source, "--listen", &address.to_string()])
            .arg("--state-dir")
            .arg(lab.folder().join(format!("serve-{name}")))
            .args(flags)
            .env("REGATTA_TOKEN", &secret)
            .env("REGATTA_WEBHOOK_SECRET", &secret)
            .env_remove("REGATTA_NOTIFY_URL")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(&log)?);
        let mut server = Self {
            child: process::spawn(&mut command)?,
            address,
            agent: Agent::config_builder().proxy(None).build().into(),
            secret,
            log,
        };
        let listens = process::until("the server", PATIENCE, || {
            anyhow::ensure!(server.child.try_wait()?.is_none(), "the server ended");
            Ok(server.board().is_ok())
        });
        listens.with_context(|| server.last_words())?;
        Ok(server)
    }

    pub fn board(&self) -> Result<Value> {
        let request = self.agent.get(format!("http://{}/api/board", self.address));
        let response = request.header("Authorization", format!("Bearer {}", self.secret));
        let body = response.call()?.into_body().into_reader();
        Ok(serde_json::from_reader(BufReader::new(body))?)
    }

    pub fn await_board(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Result<()> {
        process::until(what, PATIENCE, || Ok(holds(&self.board()?)))
            .with_context(|| self.last_words())
    }

    /// Says that there is a new commit, as GitLab does.
    pub fn notify(&self) -> Result<()> {
        let request = self.agent.post(format!("http://{}/webhook", self.address));
        request.header("X-Gitlab-Token", &self.secret).send("{}")?;
        Ok(())
    }

    pub fn resident_megabytes(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id()))?;
        let size = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
        let size = size.with_context(|| self.last_words())?;
        let kibibytes: f64 = size.trim_end_matches("kB").trim().parse()?;
        Ok(kibibytes * 1024.0 / 1e6)
    }

    fn last_words(&self) -> String {
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        let lines: Vec<&str> = log.lines().collect();
        let last = &lines[lines.len().saturating_sub(20)..];
        format!("the server's log ends with:\n{}\n", last.join("\n"))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
