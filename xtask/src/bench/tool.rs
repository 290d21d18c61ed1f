//! The tools that are compared, and the commands that ask each of them for the same thing.

use std::fs;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum};

use crate::lab::Lab;
use crate::{cargo, process};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Tool {
    Regatta,
    Kubectl,
    Helm,
}

impl Tool {
    pub const ALL: [Self; 3] = [Self::Regatta, Self::Kubectl, Self::Helm];

    pub fn name(self) -> &'static str {
        match self {
            Self::Regatta => "Regatta",
            Self::Kubectl => "kubectl",
            Self::Helm => "Helm",
        }
    }
}

#[derive(Args)]
pub struct Selection {
    /// The tools to run.
    #[arg(long, value_delimiter = ',', default_value = "regatta,kubectl,helm")]
    tools: Vec<Tool>,
    /// Measure this executable instead of making a release build.
    #[arg(long, value_name = "PATH")]
    regatta: Option<PathBuf>,
}

impl Selection {
    /// Builds Regatta if need be, so call it before a lab cuts off the network.
    pub fn contenders(&self) -> Result<Vec<Contender>> {
        let contenders = self.tools.iter().map(|&tool| {
            let program = match tool {
                Tool::Regatta => return Contender::regatta(self.regatta.as_deref()),
                Tool::Kubectl => "kubectl".into(),
                Tool::Helm => "helm".into(),
            };
            Ok(Contender { tool, program })
        });
        contenders.collect()
    }
}

pub struct Contender {
    pub tool: Tool,
    pub program: PathBuf,
}

impl Contender {
    /// The `given` executable, or else a new release build.
    pub fn regatta(given: Option<&Path>) -> Result<Self> {
        let program = match given {
            Some(given) => path::absolute(given)?,
            None => cargo::build_regatta("release")?,
        };
        let tool = Tool::Regatta;
        Ok(Self { tool, program })
    }

    /// The tool with no arguments, pointed at the lab and with a cache that ends with it.
    pub fn command(&self, lab: &Lab) -> Command {
        let mut command = Command::new(&self.program);
        lab.configure(&mut command)
            .env("XDG_CACHE_HOME", lab.folder().join("cache"));
        command
    }
}

/// One tool's app in one namespace, which has the app's name.
#[derive(Clone, Copy)]
pub struct Release<'a> {
    pub lab: &'a Lab,
    pub contender: &'a Contender,
    pub context: &'a str,
    pub name: &'a str,
}

impl Release<'_> {
    /// Makes the manifests the release's source. For Helm they are a chart's only template.
    pub fn set_source(&self, manifests: &str) -> Result<()> {
        fs::create_dir_all(self.chart().join("templates"))?;
        let chart = "{apiVersion: v2, name: bench, version: 1.0.0}\n";
        fs::write(self.chart().join("Chart.yaml"), chart)?;
        Ok(fs::write(self.manifests(), manifests)?)
    }

    /// Applies the source without waiting for pods.
    pub fn apply(&self) -> Command {
        let mut command = self.deploy();
        if self.contender.tool == Tool::Regatta {
            command.arg("--no-wait");
        }
        command
    }

    /// The command that applies the source and waits for it. kubectl needs two, so its first is
    /// run here.
    pub fn roll_out(&self, timeout: Duration) -> Result<Command> {
        let mut command = self.deploy();
        match self.contender.tool {
            Tool::Regatta => {}
            Tool::Kubectl => {
                process::output(&mut command)?;
                command = self.command(&["rollout", "status", "deployment"]);
            }
            Tool::Helm => {
                command.arg("--wait");
            }
        }
        command.args(["--timeout", &format!("{}s", timeout.as_secs())]);
        Ok(command)
    }

    /// The command that shows what would change, and its exit status when something would. Helm
    /// has none without a plugin.
    pub fn plan(&self) -> Option<(Command, i32)> {
        let (mut command, status) = match self.contender.tool {
            Tool::Regatta => (
                self.command(&["plan", "--app", self.name, "--exit-code"]),
                3,
            ),
            Tool::Kubectl => (self.command(&["diff", "--server-side", "-f"]), 1),
            Tool::Helm => return None,
        };
        command.arg(self.manifests());
        Some((command, status))
    }

    fn deploy(&self) -> Command {
        let (words, source): (&[&str], _) = match self.contender.tool {
            Tool::Regatta => (&["apply", "--app", self.name, "--yes"], self.manifests()),
            Tool::Kubectl => (&["apply", "--server-side", "-f"], self.manifests()),
            Tool::Helm => (&["upgrade", "--install", self.name], self.chart()),
        };
        let mut command = self.command(words);
        command.arg(source);
        command
    }

    fn command(&self, words: &[&str]) -> Command {
        let context_flag = match self.contender.tool {
            Tool::Regatta | Tool::Kubectl => "--context",
            Tool::Helm => "--kube-context",
        };
        let (verb, rest) = words.split_at(1);
        let mut command = self.contender.command(self.lab);
        command
            .args(verb)
            .args([context_flag, self.context, "-n", self.name])
            .args(rest);
        command
    }

    fn chart(&self) -> PathBuf {
        self.lab.folder().join("sources").join(self.name)
    }

    fn manifests(&self) -> PathBuf {
        self.chart().join("templates/objects.yaml")
    }
}
