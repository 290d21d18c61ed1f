//! The command line.

mod diagnosis;
mod examples;
mod groups;
mod serve;
mod workflow;

use std::path::PathBuf;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum};
use regatta_core::ignore::Ignore;
use regatta_core::object::Handle;
use regatta_fleet::Destination;

pub use self::diagnosis::{Doctor, Logs};
pub use self::examples::{Section, sections};
use self::groups::pair;
pub use self::groups::{Comparison, Docker, Guards, Inputs, Release, Run, app_name};
pub use self::serve::Serve;
pub use self::workflow::{End, Runs, Start};

/// Plans, applies and watches a release.
#[derive(Parser)]
#[command(name = "regatta", version, after_help = examples::REGATTA, max_term_width = 80)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,

    /// The form of the result on standard output
    #[arg(
        short,
        long,
        global = true,
        default_value = "text",
        value_name = "FORMAT",
        display_order = 100
    )]
    pub output: Output,
}

impl Cli {
    /// The commands as manuals show them: under their full names, and without `help`.
    pub fn documented() -> clap::Command {
        let mut cli = Self::command().disable_help_subcommand(true);
        cli.build();
        cli
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Output {
    Text,
    Json,
    /// For a comment on a pull request; only from `plan`
    Markdown,
}

impl Cli {
    /// Exits if they are wrong. To kubectl's `-f`, clap would suggest a file of that name.
    pub fn read() -> Self {
        Self::try_parse().unwrap_or_else(|mut error| {
            let flag = error.get(ContextKind::InvalidArg).map(ToString::to_string);
            if error.kind() == ErrorKind::UnknownArgument
                && matches!(flag.as_deref(), Some("-f" | "-k"))
            {
                let tip = "give the path without a flag, and Helm's values with --values";
                error.insert(
                    ContextKind::Suggested,
                    ContextValue::StyledStrs(vec![tip.into()]),
                );
            }
            error.exit()
        })
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Show what an apply would change
    #[command(after_help = examples::PLAN, alias = "diff")]
    Plan(Plan),
    /// Make the changes, and wait until the release is healthy
    #[command(after_help = examples::APPLY)]
    Apply(Apply),
    /// Show the state of a release, its health and its drift
    #[command(after_help = examples::STATUS)]
    Status(Status),
    /// Print the logs of an app, from all of its targets
    Logs(Logs),
    /// Check the programs, the access and the rights that an apply needs
    Doctor(Doctor),
    /// Print the objects of a source
    #[command(after_help = examples::RENDER)]
    Render(Render),
    /// List the revisions of a release
    #[command(after_help = examples::HISTORY)]
    History(History),
    /// Go back to an earlier revision
    #[command(after_help = examples::ROLLBACK)]
    Rollback(Rollback),
    /// Delete a release, apart from what holds data
    #[command(after_help = examples::DESTROY)]
    Destroy(Destroy),
    /// Judge the health of saved objects, with no cluster
    #[command(after_help = examples::HEALTH)]
    Health(Health),
    /// Preview a workflow, and run it
    #[command(after_help = examples::RUN)]
    Run(Start),
    /// List the runs of workflows, and their steps
    #[command(after_help = examples::RUNS)]
    Runs(Runs),
    /// Give up the run of a workflow, also while it is at work
    #[command(after_help = examples::END)]
    End(End),
    /// Let a version into a wave, or a run past a step, that needs an approval
    #[command(after_help = examples::APPROVE)]
    Approve(Approve),
    /// Hold the changes to an app, a target or a wave, or a run
    #[command(after_help = examples::PAUSE)]
    Pause(Pause),
    /// Lift a pause, or continue a run
    #[command(after_help = examples::RESUME)]
    Resume(Resume),
    /// Keep a fleet in step with a folder or a Git repository, and show it on a web page
    #[command(after_help = examples::SERVE)]
    Serve(Serve),
    /// Write a first regatta.yaml from a folder and the kubeconfig
    #[command(after_help = examples::INIT)]
    Init(Init),
    /// Print the JSON Schema of regatta.yaml
    #[command(after_help = examples::SCHEMA)]
    Schema,
    /// Print the completion script for a shell
    #[command(after_help = examples::COMPLETIONS)]
    Completions(Completions),
    /// Write the manual pages into a folder
    #[command(after_help = examples::MANUAL)]
    Manual(Manual),
}

#[derive(Args)]
pub struct Plan {
    /// A file, a folder, or - for standard input [default: .]
    pub path: Option<PathBuf>,
    /// Save the plan, for `regatta apply FILE`
    #[arg(long, value_name = "FILE")]
    pub out: Option<PathBuf>,
    /// Exit with 3 if there are changes
    #[arg(long)]
    pub exit_code: bool,
    #[command(flatten)]
    pub release: Release,
    #[command(flatten)]
    pub comparison: Comparison,
    #[command(flatten)]
    pub guards: Guards,
}

#[derive(Args)]
pub struct Apply {
    /// A file, a folder, - for standard input, or a saved plan [default: .]
    #[arg(value_name = "PATH | PLAN")]
    pub path: Option<PathBuf>,
    #[command(flatten)]
    pub run: Run,
    /// What to do if a change fails or a release does not become healthy [default: as in
    /// regatta.yaml, else stop]
    #[arg(long, value_name = "ACTION")]
    pub on_failure: Option<OnFailure>,
    #[command(flatten)]
    pub release: Release,
    #[command(flatten)]
    pub comparison: Comparison,
    #[command(flatten)]
    pub guards: Guards,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum OnFailure {
    /// Leave everything as it is
    Stop,
    /// Go back to the last healthy revision, and wait for it
    Rollback,
}

#[derive(Args)]
pub struct Status {
    /// A regatta.yaml or a source, to see whether it has moved on; else only the record is read
    pub path: Option<PathBuf>,
    /// Keep showing it as it changes, until interrupted
    #[arg(short, long)]
    pub watch: bool,
    #[command(flatten)]
    pub release: Release,
    #[command(flatten)]
    pub comparison: Comparison,
}

#[derive(Args)]
pub struct Render {
    /// A file, a folder, or - for standard input [default: .]
    pub path: Option<PathBuf>,
    /// Ask no target
    #[arg(long)]
    pub offline: bool,
    /// A label of the imaginary target of --offline, which stands in for those of regatta.yaml
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub label: Vec<(String, String)>,
    /// Print secret values instead of hiding them
    #[arg(long)]
    pub show_secrets: bool,
    #[command(flatten)]
    pub release: Release,
}

#[derive(Args)]
pub struct History {
    /// A regatta.yaml, or the source if its objects name the release's namespace
    pub path: Option<PathBuf>,
    #[command(flatten)]
    pub release: Release,
}

#[derive(Args)]
pub struct Rollback {
    /// A regatta.yaml, or the source if its objects name the release's namespace
    pub path: Option<PathBuf>,
    /// The revision or the version to go back to [default: the previous good one]
    #[arg(long, value_name = "REVISION | VERSION")]
    pub to: Option<Destination>,
    /// Roll back every app of regatta.yaml
    #[arg(long, conflicts_with = "app")]
    pub all: bool,
    /// Leave a field alone, beside those that the revisions already do
    #[arg(long, value_name = "KIND:PATH")]
    pub ignore: Vec<Ignore>,
    #[command(flatten)]
    pub run: Run,
    #[command(flatten)]
    pub release: Release,
    #[command(flatten)]
    pub guards: Guards,
}

#[derive(Args)]
pub struct Destroy {
    /// A regatta.yaml, or the source if its objects name the release's namespace
    pub path: Option<PathBuf>,
    #[command(flatten)]
    pub run: Run,
    /// Also delete this object, which is kept because it may hold data
    #[arg(long, value_name = "KIND/NAME")]
    pub delete_kept: Vec<Handle>,
    /// Destroy every app of regatta.yaml
    #[arg(long, conflicts_with = "app")]
    pub all: bool,
    #[command(flatten)]
    pub release: Release,
}

#[derive(Args)]
pub struct Health {
    /// Objects as `kubectl get -o yaml` or `-o json` prints them, or - for standard input
    #[arg(short, long)]
    pub file: PathBuf,
    /// A YAML list of rules in CEL for the health of custom kinds
    #[arg(long, value_name = "FILE")]
    pub health_rules: Option<PathBuf>,
}

#[derive(Args)]
pub struct Gate {
    /// The folder of regatta.yaml [default: .]
    pub path: Option<PathBuf>,
    /// Only the targets of this wave
    #[arg(long, value_name = "NAME")]
    pub wave: Option<String>,

    /// The run of this workflow, instead of releases
    #[arg(long, value_name = "WORKFLOW | RUN", conflicts_with = "wave")]
    pub run: Option<String>,
    #[command(flatten)]
    pub release: Release,
}

#[derive(Args)]
pub struct Approve {
    /// The version to approve [default: that of the source]
    #[arg(long = "version", value_name = "VERSION", value_parser = version, conflicts_with = "run")]
    pub approved: Option<String>,
    #[command(flatten)]
    pub gate: Gate,
}

#[derive(Args)]
pub struct Pause {
    /// Shown to whoever meets the pause
    #[arg(
        long,
        value_name = "TEXT",
        default_value = "",
        hide_default_value = true
    )]
    pub reason: String,
    #[command(flatten)]
    pub gate: Gate,
}

#[derive(Args)]
pub struct Resume {
    /// Continue a run without asking, even if the file has changed since it began
    #[arg(short, long)]
    pub yes: bool,

    #[command(flatten)]
    pub gate: Gate,
}

#[derive(Args)]
pub struct Init {
    /// The folder with the sources [default: .]
    pub path: Option<PathBuf>,
    /// The kubeconfig [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
}

#[derive(Args)]
pub struct Completions {
    /// The shell that will read it
    pub shell: clap_complete::Shell,
}

#[derive(Args)]
pub struct Manual {
    /// Where the pages go; it is made if it is missing
    pub folder: PathBuf,
}

fn version(text: &str) -> Result<String, String> {
    match text.parse() {
        Ok(Destination::Version(start)) => Ok(start),
        _ => Err("write a version as `regatta status` shows it".to_owned()),
    }
}
