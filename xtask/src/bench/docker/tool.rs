//! Regatta and Compose, and the commands that ask each of them for the same thing.

use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};

use crate::cargo;
use crate::lab::{self, Host, Lab, images};

#[derive(Clone, Copy, ValueEnum)]
enum Name {
    Regatta,
    Compose,
}

#[derive(Args)]
pub struct Selection {
    /// The tools to run.
    #[arg(long, value_delimiter = ',', default_value = "regatta,compose")]
    tools: Vec<Name>,
    /// Measure this executable instead of making a release build.
    #[arg(long, value_name = "PATH")]
    regatta: Option<PathBuf>,
}

impl Selection {
    /// Builds Regatta if need be, so call it before a lab cuts off the network.
    pub fn tools(&self) -> Result<Vec<Tool>> {
        ensure!(
            lab::can_run_node(),
            "this benchmark runs real Docker engines, which needs root"
        );
        let tools = self.tools.iter().map(|name| {
            Ok(match (name, &self.regatta) {
                (Name::Regatta, Some(given)) => Tool::Regatta(path::absolute(given)?),
                (Name::Regatta, None) => Tool::Regatta(cargo::build_regatta("release")?),
                (Name::Compose, _) => Tool::Compose,
            })
        });
        tools.collect()
    }
}

pub enum Tool {
    Regatta(PathBuf),
    Compose,
}

/// A folder with a Compose file, and where it goes.
pub struct App<'a> {
    pub lab: &'a Lab,
    pub folder: &'a Path,
    pub name: &'a str,
    pub hosts: u8,
}

impl Tool {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Regatta(_) => "Regatta",
            Self::Compose => "Compose",
        }
    }

    pub fn is_regatta(&self) -> bool {
        matches!(self, Self::Regatta(_))
    }

    /// The commands that deploy the app and wait for its health. Compose needs one for each host.
    pub fn deploy(&self, app: &App) -> Vec<Command> {
        match self {
            Self::Regatta(program) => vec![app.regatta(program, &["apply", "--yes"])],
            Self::Compose => Host::first(app.hosts)
                .map(|host| app.compose(host, &["up", "--wait"]))
                .collect(),
        }
    }

    /// The command that changes nothing, and succeeds if the tool takes the app. Compose has no
    /// plan, so it only reads the file.
    pub fn plan(&self, app: &App) -> Command {
        match self {
            Self::Regatta(program) => app.regatta(program, &["plan", "--domain", "lab.test"]),
            Self::Compose => app.compose(Host::FIRST, &["config", "--quiet"]),
        }
    }
}

impl App<'_> {
    pub fn compose(&self, host: Host, words: &[&str]) -> Command {
        let mut command = Command::new("docker");
        self.lab
            .configure(&mut command)
            .current_dir(self.folder)
            .env("DOCKER_HOST", self.lab.url(host))
            .args(["compose", "--project-name", self.name])
            .args(words);
        command
    }

    fn regatta(&self, program: &Path, words: &[&str]) -> Command {
        let mut command = Command::new(program);
        self.lab
            .configure(&mut command)
            .current_dir(self.folder)
            .env("XDG_CACHE_HOME", self.lab.folder().join("cache"))
            .args(words)
            .args([".", "--app", self.name, "--proxy-image", images::PROXY]);
        for host in Host::first(self.hosts) {
            command.args(["--host", &self.lab.url(host)]);
        }
        command
    }
}
