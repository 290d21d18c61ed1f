//! Measures `regatta serve`: how soon it acts, what it costs at rest, and how replicas take over.

mod replicas;
mod server;
mod single;
mod site;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum, value_parser};

pub use self::server::Server;
use self::site::Site;
use super::fleet::Size;
use super::fleet::servers::Servers;
use super::report::{self, Table};
use super::tool::Contender;

#[derive(Args)]
pub struct Options {
    /// Measure this executable instead of making a release build.
    #[arg(long, value_name = "PATH")]
    regatta: Option<PathBuf>,

    /// What to measure.
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "idle,drift,webhook,commits,takeover"
    )]
    figures: Vec<Figure>,

    #[command(flatten)]
    size: Size,

    /// How many samples `drift` and `webhook` take.
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u16).range(1..))]
    runs: u16,

    /// For how many seconds `idle` counts requests.
    #[arg(long, default_value_t = 130)]
    idle_seconds: u64,

    /// How many commits `commits` rolls out.
    #[arg(long, default_value_t = 500, value_parser = value_parser!(u16).range(5..))]
    commits: u16,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Figure {
    Idle,
    Drift,
    Webhook,
    Commits,
    Takeover,
}

/// One row of the table.
struct Finding {
    figure: String,
    result: String,
    /// With whether it was met.
    goal: Option<(&'static str, bool)>,
}

pub fn run(options: &Options) -> Result<()> {
    let regatta = Contender::regatta(options.regatta.as_deref())?;
    let Size { apps, clusters } = options.size;
    let servers = Servers::start(clusters)?;
    let mut site = Site::create(&servers, &regatta, apps)?;

    let mut table = Table::new(["figure", "result", "goal"]);
    let mut add = |findings: Vec<Finding>| {
        for Finding {
            figure,
            result,
            goal,
        } in findings
        {
            eprintln!("{figure}: {result}");
            let judged = |(goal, is_met)| {
                report::goal(goal, (options.size == Size::OF_GOALS).then_some(is_met))
            };
            table.row([figure, result, goal.map(judged).unwrap_or_default()]);
        }
    };

    let server = site.serve("alone", &[])?;
    site.await_rollout(&server)?;
    for figure in &options.figures {
        add(match figure {
            Figure::Idle => single::idle(&site, &server, options.idle_seconds)?,
            Figure::Drift => single::drift(&site, &server, options.runs)?,
            Figure::Webhook => single::webhook(&mut site, &server, options.runs)?,
            Figure::Commits => single::commits(&mut site, &server, options.commits)?,
            Figure::Takeover => continue,
        });
    }
    drop(server);
    if options.figures.contains(&Figure::Takeover) {
        add(replicas::takeover(&mut site)?);
    }

    println!("\n{apps} apps on {clusters} clusters 40 ms away.\n\n{table}");
    println!("Measured on {}.", report::machine());
    Ok(())
}
