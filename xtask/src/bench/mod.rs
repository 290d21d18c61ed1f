//! Measures Regatta beside kubectl, Helm and Compose. `docs/benchmarks.md` gives the method.

mod commands;
mod compose;
mod docker;
mod fleet;
mod health;
mod inventory;
mod measure;
mod report;
mod serve;
mod speed;
mod tool;
mod watch;
mod workflow;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, Subcommand};

/// How far away a far API server is.
const ROUND_TRIP: Duration = Duration::from_millis(40);

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Arguments {
    #[command(subcommand)]
    other: Option<Other>,
    #[command(flatten)]
    speed: speed::Options,
}

#[derive(Subcommand)]
enum Other {
    /// Measure how soon a rollout's outcome is told, and what watching it costs.
    Watch(watch::Options),
    /// Measure many apps on many clusters, beside Helm and kubectl.
    Fleet(fleet::Options),
    /// Measure a workflow's steps, beside the same work done one piece at a time.
    Workflow(workflow::Options),
    /// Measure how soon `regatta serve` acts, what it costs, and how replicas take over.
    Serve(serve::Options),
    /// Time every command on every kind of source, small and large.
    Commands(commands::Options),
    /// Score `regatta health` on labelled objects.
    Health(health::Options),
    /// Measure lost requests and times on Docker hosts, beside Compose.
    Docker(docker::Options),
    /// Measure how many Compose projects get a plan.
    Compose(compose::Options),
    #[command(hide = true)]
    Measure {
        report: PathBuf,
        program: OsString,
        #[arg(last = true)]
        arguments: Vec<OsString>,
    },
}

impl Arguments {
    pub fn run(self) -> Result<ExitCode> {
        match self.other {
            None => speed::run(&self.speed)?,
            Some(Other::Watch(options)) => watch::run(&options)?,
            Some(Other::Fleet(options)) => fleet::run(&options)?,
            Some(Other::Workflow(options)) => workflow::run(&options)?,
            Some(Other::Serve(options)) => serve::run(&options)?,
            Some(Other::Commands(options)) => commands::run(&options)?,
            Some(Other::Health(options)) => health::run(&options)?,
            Some(Other::Docker(options)) => docker::run(&options)?,
            Some(Other::Compose(options)) => compose::run(&options)?,
            Some(Other::Measure {
                report,
                program,
                arguments,
            }) => {
                return measure::as_parent(&report, &program, &arguments);
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
