//! The flags that several commands share.

use std::path::PathBuf;

use clap::Args;
use regatta_core::driver::Depth;
use regatta_core::ignore::Ignore;
use regatta_core::names::dns_label;
use regatta_core::object::Handle;
use regatta_core::planner::Permits;
use regatta_core::span::Span;
use regatta_kube::PEOPLE;
use serde::{Deserialize, Serialize};

/// Which releases, and how they are read.
#[derive(Args, Clone)]
#[command(next_help_heading = "Release")]
pub struct Release {
    /// The name of the app; with a regatta.yaml, the apps to work on
    #[arg(long, value_name = "NAME")]
    pub app: Vec<String>,
    /// Only these targets: a name, a glob, a group, or a selector such as env=prod
    #[arg(long, value_name = "TARGET")]
    pub target: Vec<String>,
    /// The namespace of the release's record, and of objects that name none
    #[arg(short, long, value_parser = dns_label)]
    pub namespace: Option<String>,
    /// The contexts of the clusters [default: the current one]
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
    pub inputs: Inputs,
    #[command(flatten)]
    pub docker: Docker,
}

#[derive(Args, Clone, Default, PartialEq, Serialize, Deserialize)]
#[command(next_help_heading = "Inputs")]
#[serde(default)]
pub struct Inputs {
    /// Gives ${{ vars.KEY }} in regatta.yaml; it is recorded, so it is no place for a secret
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub var: Vec<(String, String)>,
    /// A file of values for a chart
    #[arg(long, value_name = "FILE")]
    pub values: Vec<PathBuf>,
    /// A value for a chart, as Helm's --set takes it
    #[arg(long, value_name = "KEY=VALUE")]
    // It may be a secret.
    #[serde(skip)]
    pub set: Vec<String>,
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
#[expect(clippy::struct_excessive_bools, reason = "each guard has its own flag")]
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
    /// Take fields that a controller has set to other values, or a release from another project
    #[arg(long)]
    take_over: bool,
    /// Destroy the releases that regatta.yaml no longer has
    #[arg(long)]
    pub prune_leftovers: bool,
    /// Pass approvals, soaks, schedules and waves outside --target; the history shows it
    #[arg(long)]
    pub skip_gates: bool,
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
    /// How long to wait for health, and for another run's lock [default: 5m]
    #[arg(long, value_name = "DURATION")]
    pub timeout: Option<Span>,
}

/// Compose allows underscores. A cluster checks for them later.
pub fn app_name(name: &str) -> Result<String, String> {
    dns_label(&name.replace('_', "0")).map(|_| name.to_owned())
}

pub fn pair(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').ok_or("write KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}
