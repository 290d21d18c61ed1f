//! Measures deploys to Docker hosts beside `docker compose up --wait`.

mod losses;
mod stack;
mod times;
pub mod tool;

use anyhow::Result;
use clap::{Args, ValueEnum, value_parser};

use self::losses::Scenario;
use self::tool::Selection;
use super::report;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    selection: Selection,
    /// What to measure.
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "update,replicas,crash,slow,times"
    )]
    figures: Vec<Figure>,
    /// How many services `update` and `times` deploy.
    #[arg(long, default_value_t = 20, value_parser = value_parser!(u8).range(1..))]
    services: u8,
    /// How many samples the median of each time is taken from.
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    runs: u16,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Figure {
    Update,
    Replicas,
    Crash,
    Slow,
    Times,
}

pub fn run(options: &Options) -> Result<()> {
    let tools = options.selection.tools()?;
    let scenarios = options.figures.iter().filter_map(|figure| match figure {
        Figure::Update => Some(Scenario::update(options.services)),
        Figure::Replicas => Some(Scenario::replicas()),
        Figure::Crash => Some(Scenario::crash()),
        Figure::Slow => Some(Scenario::slow()),
        Figure::Times => None,
    });
    let scenarios: Vec<_> = scenarios.collect();

    if !scenarios.is_empty() {
        println!("\n{}", losses::table(&tools, &scenarios)?);
    }
    if options.figures.contains(&Figure::Times) {
        println!(
            "\n{}",
            times::table(&tools, options.services, options.runs)?
        );
        println!("Runs for each time: {}.", options.runs);
    }
    println!("Measured on {}.", report::machine());
    Ok(())
}
