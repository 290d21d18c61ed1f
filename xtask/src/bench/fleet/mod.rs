//! Measures many apps on many clusters, beside Helm and kubectl.

mod dead;
mod plans;
pub mod project;
mod rollout;
pub mod servers;

use anyhow::Result;
use clap::{Args, ValueEnum, value_parser};

use self::plans::Start;
use super::report;
use super::tool::{Selection, Tool};

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    selection: Selection,
    /// What to measure.
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "rollout,dead,plan,first-plan"
    )]
    figures: Vec<Figure>,
    #[command(flatten)]
    size: Size,
    /// How many samples the median of each time in `rollout` is taken from.
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    runs: u16,
    /// How many apps `plan` and `first-plan` have.
    #[arg(long, default_value_t = plans::APPS, value_parser = value_parser!(u16).range(1..))]
    plan_apps: u16,
    /// For how many targets they plan.
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "100,300,1000",
        value_parser = value_parser!(u16).range(1..)
    )]
    plan_targets: Vec<u16>,
}

#[derive(Clone, Copy, PartialEq, Eq, Args)]
pub struct Size {
    /// How many apps, of four objects each, are rolled out.
    #[arg(long, default_value_t = Self::OF_GOALS.apps, value_parser = value_parser!(u16).range(1..))]
    pub apps: u16,
    /// To how many API servers.
    #[arg(long, default_value_t = Self::OF_GOALS.clusters, value_parser = value_parser!(u16).range(1..))]
    pub clusters: u16,
}

impl Size {
    pub const OF_GOALS: Self = Self {
        apps: 20,
        clusters: 20,
    };
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Figure {
    Rollout,
    Dead,
    Plan,
    FirstPlan,
}

pub fn run(options: &Options) -> Result<()> {
    let contenders = options.selection.contenders()?;
    let regatta = contenders.iter().find(|it| it.tool == Tool::Regatta);
    let (apps, targets) = (options.plan_apps, &options.plan_targets);
    for figure in &options.figures {
        let section = match (figure, regatta) {
            (Figure::Rollout, _) => rollout::section(&contenders, options.size, options.runs)?,
            (_, None) => continue,
            (Figure::Dead, Some(regatta)) => dead::section(regatta, options.size)?,
            (Figure::Plan, Some(regatta)) => {
                plans::section(regatta, Start::Deployed, apps, targets)?
            }
            (Figure::FirstPlan, Some(regatta)) => {
                plans::section(regatta, Start::Empty, apps, targets)?
            }
        };
        println!("\n{section}");
    }
    println!("Measured on {}.", report::machine());
    Ok(())
}
