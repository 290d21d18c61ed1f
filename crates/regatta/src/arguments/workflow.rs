//! The arguments of the commands for workflows.

use std::path::PathBuf;

use clap::{Arg, Args};

use super::Release;

#[derive(Args)]
#[command(mut_args = for_workflows)]
pub struct Start {
    /// A name under `workflows` in regatta.yaml
    pub workflow: String,

    /// The folder of regatta.yaml [default: .]
    pub path: Option<PathBuf>,

    /// Go ahead without asking
    #[arg(short, long)]
    pub yes: bool,

    /// Only show the preview, and write nothing
    #[arg(long)]
    pub dry_run: bool,

    #[command(flatten)]
    pub release: Release,
}

#[derive(Args)]
#[command(mut_args = for_workflows, mut_arg("var", |it| it.hide(true)))]
pub struct Runs {
    /// A workflow, or one run such as migrate/3 [default: all]
    #[arg(value_name = "WORKFLOW | RUN")]
    pub workflow: Option<String>,

    /// The folder of regatta.yaml [default: .]
    pub path: Option<PathBuf>,

    #[command(flatten)]
    pub release: Release,
}

#[derive(Args)]
#[command(mut_args = for_workflows, mut_arg("var", |it| it.hide(true)))]
pub struct End {
    /// A workflow, or its last run such as migrate/3
    #[arg(value_name = "WORKFLOW | RUN")]
    pub workflow: String,

    /// The folder of regatta.yaml [default: .]
    pub path: Option<PathBuf>,

    #[command(flatten)]
    pub release: Release,
}

/// A workflow says itself which apps and targets it is about.
fn for_workflows(flag: Arg) -> Arg {
    let applies =
        ["yes", "dry_run", "var", "context", "kubeconfig"].contains(&flag.get_id().as_str());
    let is_hidden = !applies && !flag.is_positional();
    flag.hide(is_hidden).help_heading(None)
}
