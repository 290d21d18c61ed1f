//! Takes the time and memory of a plan for more targets than one machine has room for servers.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::project::Format;
use super::servers::Servers;
use crate::bench::measure::measure_expecting;
use crate::bench::report::{self, Table};
use crate::bench::tool::Contender;
use crate::lab::Endpoint;
use crate::process;
use crate::workload::OBJECTS_PER_SERVICE;

/// The size for which the goal is set.
pub const APPS: u16 = 50;
const TARGETS: u16 = 1000;
const GOAL_MEGABYTES: f64 = 500.0;

/// The contexts take turns at this many servers.
const SERVERS: u16 = 2;

/// What the servers hold when the plan is made.
#[derive(Clone, Copy)]
pub enum Start {
    /// Every app, one of which has changed since.
    Deployed,
    Empty,
}

#[derive(Deserialize)]
struct Plan {
    summary: Summary,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
struct Summary {
    create: usize,
    update: usize,
    replace: usize,
    delete: usize,
    unchanged: usize,
}

impl Start {
    fn description(self) -> &'static str {
        match self {
            Self::Deployed => "with one app changed",
            Self::Empty => "with nothing deployed",
        }
    }

    fn summary(self, apps: usize, targets: usize) -> Summary {
        let objects = apps * targets * OBJECTS_PER_SERVICE;
        match self {
            Self::Deployed => Summary {
                update: targets,
                unchanged: objects - targets,
                ..Summary::default()
            },
            Self::Empty => Summary {
                create: objects,
                ..Summary::default()
            },
        }
    }
}

pub fn section(regatta: &Contender, start: Start, apps: u16, sizes: &[u16]) -> Result<String> {
    let servers = Servers::start(SERVERS)?;
    let contexts = share(&servers, sizes.iter().copied().max().unwrap_or_default())?;
    servers.warm_up(regatta, Format::Manifests)?;
    let mut project = servers.project("app", Format::Manifests, apps)?;
    if let Start::Deployed = start {
        process::output(&mut project.apply(regatta, &servers.near)?)?;
        servers.expect(&project)?;
        project.change_one()?;
    }

    let mut table = Table::new(["targets", "time", "for each target", "peak memory", "goal"]);
    for &targets in sizes {
        let mut plan = project.regatta(regatta, "plan", &contexts[..targets.into()], 0)?;
        let (cost, output) = measure_expecting(plan.args(["--exit-code", "-o", "json"]), 3)?;
        let plan = serde_json::from_slice(&output.stdout);
        let Plan { summary } = plan.context("could not read the plan")?;
        let expected = start.summary(apps.into(), targets.into());
        ensure!(
            summary == expected,
            "the plan for {targets} targets has {summary:?}, not {expected:?}"
        );

        let time = report::seconds(cost.seconds);
        let memory = format!("{:.0} MB", cost.peak_megabytes);
        eprintln!("A plan for {targets} targets: {time}, {memory}");
        let is_judged = (apps, targets) == (APPS, TARGETS);
        let is_met = is_judged.then_some(cost.peak_megabytes < GOAL_MEGABYTES);
        table.row([
            targets.to_string(),
            time,
            report::seconds(cost.seconds / f64::from(targets)),
            memory,
            report::goal(&format!("under {GOAL_MEGABYTES} MB"), is_met),
        ]);
    }
    Ok(format!(
        "A plan for {apps} apps {}; the targets share {SERVERS} API servers.\n\n{table}",
        start.description()
    ))
}

/// Adds this many contexts, and returns their names.
fn share(servers: &Servers, count: u16) -> Result<Vec<String>> {
    let addresses = servers.near.iter().map(|name| servers.lab.address(name));
    let addresses: Vec<_> = addresses.collect::<Result<_>>()?;
    let endpoints = (1..=count).zip(addresses.into_iter().cycle());
    let endpoints = endpoints.map(|(number, address)| Endpoint {
        context: format!("store-{number}"),
        address,
    });
    let endpoints: Vec<_> = endpoints.collect();
    servers.lab.add_contexts(&endpoints)?;
    Ok(endpoints.into_iter().map(|it| it.context).collect())
}
