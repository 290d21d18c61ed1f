//! Measures how soon each tool tells a rollout's outcome, and what its watching costs.

mod requests;
mod rollouts;
pub mod witness;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum, value_parser};

use self::rollouts::{CAUSES, PATIENCE};
use super::report::{self, Table};
use super::tool::{Contender, Selection, Tool};
use crate::lab;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    selection: Selection,
    /// What to measure.
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "cause,crash-loop,return,requests"
    )]
    figures: Vec<Figure>,
    /// How many samples the median of each delay is taken from.
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u16).range(1..))]
    runs: u16,
    /// How many seconds each tool is told to wait.
    #[arg(long, default_value_t = 300)]
    timeout: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Figure {
    Cause,
    CrashLoop,
    Return,
    Requests,
}

pub fn run(options: &Options) -> Result<()> {
    ensure!(
        lab::can_run_node() || options.figures == [Figure::Requests],
        "these figures are taken on a real node, which needs root; `--figures requests` does not"
    );
    let contenders = options.selection.contenders()?;
    let timeout = Duration::from_secs(options.timeout);
    let names = contenders.iter().map(|it| it.tool.name());
    let mut sheet = Sheet {
        table: Table::new(["figure"].into_iter().chain(names).chain(["goal"])),
        contenders: &contenders,
    };

    for figure in &options.figures {
        match figure {
            Figure::Cause => {
                for cause in &CAUSES {
                    let title = format!("cause known → printed: {}", cause.name);
                    sheet.delay(&title, options.runs, 2.0, |it| {
                        rollouts::cause(it, cause, timeout)
                    })?;
                }
            }
            // One run, since the kubelet's back-off and the timeout decide it, and it is long.
            Figure::CrashLoop => {
                let title = format!("a crash loop ends a wait of {} s after", options.timeout);
                sheet.delay(&title, 1, 60.0, |it| {
                    rollouts::crash_loop(it, timeout).map(Some)
                })?;
            }
            Figure::Return => {
                let title = "last workload healthy → command returns";
                sheet.delay(title, options.runs, 0.2, |it| {
                    rollouts::success(it, timeout).map(Some)
                })?;
            }
            Figure::Requests => sheet.requests(timeout)?,
        }
    }

    println!(
        "\nDelays are medians of {} runs; {}.\n",
        options.runs,
        report::machine()
    );
    print!("{}", sheet.table);
    Ok(())
}

/// The table, with a column for each contender.
struct Sheet<'a> {
    table: Table,
    contenders: &'a [Contender],
}

impl Sheet<'_> {
    /// Adds a row of median seconds. A trial gives `None` if what it waited for did not come.
    fn delay(
        &mut self,
        title: &str,
        runs: u16,
        goal: f64,
        trial: impl Fn(&Contender) -> Result<Option<f64>>,
    ) -> Result<()> {
        let show = |seconds: f64| {
            if seconds.is_finite() {
                report::seconds(seconds)
            } else {
                format!("not in {} s", PATIENCE.as_secs())
            }
        };
        let mut row = vec![title.to_owned()];
        let mut met = None;
        for contender in self.contenders {
            let tool = contender.tool.name();
            let mut samples = Vec::new();
            for _ in 0..runs {
                let sample = trial(contender).with_context(|| format!("{tool}, {title}"))?;
                let seconds = sample.unwrap_or(f64::INFINITY);
                eprintln!("{tool}, {title}: {}", show(seconds));
                samples.push(seconds);
            }
            let median = report::median(samples).context("there were no runs")?;
            if contender.tool == Tool::Regatta {
                met = Some(median <= goal);
            }
            row.push(show(median));
        }
        row.push(report::goal(
            &format!("within {}", report::seconds(goal)),
            met,
        ));
        self.table.row(row);
        Ok(())
    }

    fn requests(&mut self, timeout: Duration) -> Result<()> {
        for (objects, goal) in [(100, ""), (1000, "does not grow with objects")] {
            let title = format!("reads to roll out {objects} objects");
            let mut row = vec![title.clone()];
            for contender in self.contenders {
                let tool = contender.tool.name();
                let reads = requests::count(contender, objects, timeout);
                let reads = reads.with_context(|| format!("{tool}, {title}"))?;
                eprintln!("{tool}, {title}: {reads}");
                row.push(reads.to_string());
            }
            row.push(goal.into());
            self.table.row(row);
        }
        Ok(())
    }
}
