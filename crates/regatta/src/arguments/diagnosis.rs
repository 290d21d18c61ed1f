//! The arguments of the commands that find out what is wrong.

use std::path::PathBuf;

use clap::Args;
use regatta_core::span::Span;

use super::Release;

const LOGS_EXAMPLES: &str = "\
Examples:
  regatta logs --app shop --tail 20
  regatta logs --app shop --workload web --follow
  regatta logs --target env=prod --since 10m
  regatta logs --app shop --target eu-1 --previous";

const DOCTOR_EXAMPLES: &str = "\
Examples:
  regatta doctor
  regatta doctor --target env=prod -o json
  regatta doctor ./deploy --app shop --context eu-1";

#[derive(Args)]
#[command(after_help = LOGS_EXAMPLES)]
pub struct Logs {
    /// A regatta.yaml, or the source if its objects name the release's namespace
    pub path: Option<PathBuf>,

    /// Keep printing, also from new pods and containers, until interrupted
    #[arg(short, long)]
    pub follow: bool,

    /// Only the last lines of each container
    #[arg(long, value_name = "LINES")]
    pub tail: Option<u32>,

    /// Only the lines that are newer than this, such as 10m
    #[arg(long, value_name = "DURATION")]
    pub since: Option<Span>,

    /// What containers printed before their last restart
    #[arg(short, long, conflicts_with = "follow")]
    pub previous: bool,

    /// Only this workload or Compose service, as NAME or KIND/NAME
    #[arg(long, visible_alias = "service", value_name = "NAME")]
    pub workload: Vec<String>,

    /// Begin each line with its time
    #[arg(long)]
    pub timestamps: bool,

    #[command(flatten)]
    pub release: Release,
}

#[derive(Args)]
#[command(after_help = DOCTOR_EXAMPLES)]
pub struct Doctor {
    /// A file, a folder, or - for standard input [default: .]
    pub path: Option<PathBuf>,

    #[command(flatten)]
    pub release: Release,
}
