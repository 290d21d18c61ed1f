//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};
use jiff::SignedDuration;
use regatta_core::driver::Depth;
use regatta_core::ignore::Ignore;
use regatta_core::object::Handle;
use regatta_core::planner::Permits;
use regatta_kube::{PEOPLE, dns_label};
use serde::{Deserialize, Serialize};

const LONGEST_TIMEOUT: Duration = Duration::from_hours(24 * 365);

const EXAMPLES: &str = "\
Examples:
  regatta plan ./deploy --app shop         Show what would change
  regatta apply ./deploy --app shop        Change it, and wait until it is healthy
  regatta status --app shop                Show health and drift
  regatta rollback --app shop              Go back to the previous good revision

Exit status: 0 done, 1 failed, 2 wrong usage, 3 changes pending (plan --exit-code), 4 held.";

/// Plans, applies and watches a release.
#[derive(Parser)]
#[command(name = "regatta", version, after_help = EXAMPLES, max_term_width = 100)]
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

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Output {
    Text,
    Json,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show what an apply would change
    Plan(Plan),
    /// Make the changes, and wait until the release is healthy
    Apply(Apply),
    /// Show the state of a release, its health and its drift
    Status(Status),
    /// Print the objects of a source
    Render(Render),
    /// List the revisions of a release
    History(History),
    /// Go back to an earlier revision
    Rollback(Rollback),
    /// Delete a release, apart from what holds data
    Destroy(Destroy),
    /// Judge the health of saved objects, with no cluster
    Health(Health),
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
    /// What to do if a change fails or the release does not become healthy
    #[arg(long, default_value = "stop", value_name = "ACTION")]
    pub on_failure: OnFailure,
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
    /// The source, to see whether it has moved on; without it, only the record is read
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
    /// Ask no cluster which kinds have a namespace
    #[arg(long)]
    pub offline: bool,
    /// A label of the imaginary target of --offline; plain manifests do not depend on it
    #[arg(long, value_name = "KEY=VALUE", value_parser = label)]
    pub label: Vec<(String, String)>,
    /// Print secret values instead of hiding them
    #[arg(long)]
    pub show_secrets: bool,
    #[command(flatten)]
    pub release: Release,
}

#[derive(Args)]
pub struct History {
    /// The source, if its objects name the release's namespace
    pub path: Option<PathBuf>,
    #[command(flatten)]
    pub release: Release,
}

#[derive(Args)]
pub struct Rollback {
    /// The source, if its objects name the release's namespace
    pub path: Option<PathBuf>,
    /// The revision to go back to [default: the previous good one]
    #[arg(long, value_name = "REVISION")]
    pub to: Option<u32>,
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
    /// The source, if its objects name the release's namespace
    pub path: Option<PathBuf>,
    #[command(flatten)]
    pub run: Run,
    /// Also delete this object, which is kept because it may hold data
    #[arg(long, value_name = "KIND/NAME")]
    pub delete_kept: Vec<Handle>,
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

/// Which release, and how it is read.
#[derive(Args, Clone)]
#[command(next_help_heading = "Release")]
pub struct Release {
    /// The name of the app; for Compose, the project's
    #[arg(long, value_name = "NAME", value_parser = app_name)]
    pub app: Option<String>,
    /// The namespace of the release's record, and of objects that name none
    #[arg(short, long, value_parser = dns_label)]
    pub namespace: Option<String>,
    /// The context of the cluster [default: the current one]
    #[arg(long, value_name = "GLOB")]
    pub context: Vec<String>,
    /// The kubeconfig [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The field managers that stand for people, whose edits are drift
    #[arg(long, value_name = "GLOB,...", value_delimiter = ',', env = "REGATTA_PEOPLE", default_values = PEOPLE)]
    pub people: Vec<String>,
    /// A YAML list of rules in CEL for the health of custom kinds
    #[arg(long, value_name = "FILE")]
    pub health_rules: Option<PathBuf>,
    /// From a saved plan: the context to use if the kubeconfig has it and none is given.
    #[arg(skip)]
    pub preferred_context: Option<String>,
    /// From a saved plan: the namespace was not given by hand.
    #[arg(skip)]
    pub namespace_is_implied: bool,
    #[command(flatten)]
    pub docker: Docker,
}

impl Release {
    pub fn names_cluster(&self) -> bool {
        self.namespace.is_some() || !self.context.is_empty() || self.kubeconfig.is_some()
    }
}

#[derive(Args, Clone, Default, PartialEq, Serialize, Deserialize)]
#[command(next_help_heading = "Docker")]
#[serde(default, rename_all = "camelCase")]
pub struct Docker {
    /// A host: unix://, ssh:// or tcp://, after an optional NAME= [default: the Docker context]
    #[arg(long, value_name = "URL", conflicts_with_all = ["namespace", "context", "kubeconfig"])]
    pub host: Vec<String>,
    /// Gives SERVICE.DOMAIN to each of x-ports that has no hostname
    #[arg(long)]
    pub domain: Option<String>,
    /// The image of Caddy, for a host that has no proxy yet [default: caddy:2]
    #[arg(long, value_name = "IMAGE")]
    pub proxy_image: Option<String>,
    /// Take the images that the tags stand for now
    #[arg(long)]
    pub pull: bool,
    /// Activate a Compose profile
    #[arg(long, value_name = "NAME")]
    pub profile: Vec<String>,
    /// Read variables from this file instead of .env
    #[arg(long, value_name = "FILE")]
    pub env_file: Vec<PathBuf>,
    /// Turn on swarm mode, so that services reach each other across hosts
    #[arg(long)]
    pub allow_swarm: bool,
    /// Give up a host of the release, with what runs and is stored there
    #[arg(long, value_name = "NAME")]
    pub forget_host: Vec<String>,
}

#[derive(Args, Clone, Default, Serialize, Deserialize)]
#[command(next_help_heading = "Comparison")]
pub struct Comparison {
    /// Leave a field alone once its object exists, such as Deployment:spec.replicas
    #[arg(long, value_name = "KIND:PATH")]
    pub ignore: Vec<Ignore>,
    /// Compare every object, also those that have not moved since the last apply
    #[arg(long)]
    pub refresh: bool,
}

impl Comparison {
    pub fn depth(&self) -> Depth {
        if self.refresh {
            Depth::Full
        } else {
            Depth::Quick
        }
    }
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Guards")]
pub struct Guards {
    /// Go on if the source is empty, or over half of the release would be deleted
    #[arg(long)]
    allow_mass_delete: bool,
    /// Replace this object if it cannot be changed in place, or would get other data
    #[arg(long, value_name = "KIND/NAME")]
    allow_replace: Vec<Handle>,
    /// Delete this object, which is kept because it may hold data
    #[arg(long, value_name = "KIND/NAME")]
    delete_kept: Vec<Handle>,
    /// Take fields that a controller has set to other values
    #[arg(long)]
    take_over: bool,
}

impl Guards {
    /// `permits`, and what these flags add to them.
    pub fn added_to(self, mut permits: Permits) -> Permits {
        permits.mass_delete |= self.allow_mass_delete;
        permits.take_over |= self.take_over;
        permits.replace.extend(self.allow_replace);
        permits.delete_kept.extend(self.delete_kept);
        permits
    }
}

#[derive(Args, Clone, Copy)]
pub struct Run {
    /// Go ahead without asking; this lifts no guard
    #[arg(short, long)]
    pub yes: bool,
    /// Validate and show the progress, but write nothing
    #[arg(long = "dry-run")]
    pub dry: bool,
    /// Return once the changes are made, without waiting for health
    #[arg(long)]
    pub no_wait: bool,
    /// How long to wait for health, and for another run's lock
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = duration)]
    pub timeout: Duration,
}

fn duration(text: &str) -> Result<Duration, String> {
    let parsed = text
        .parse::<SignedDuration>()
        .ok()
        .and_then(|signed| Duration::try_from(signed).ok());
    parsed
        .filter(|duration| !duration.is_zero() && *duration <= LONGEST_TIMEOUT)
        .ok_or_else(|| "write a time with its unit, such as 90s, 5m or 1h30m".to_owned())
}

/// Compose allows underscores. A cluster checks for them later.
pub fn app_name(name: &str) -> Result<String, String> {
    dns_label(&name.replace('_', "0")).map(|_| name.to_owned())
}

fn label(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("write KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}
