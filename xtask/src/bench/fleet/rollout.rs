//! Times a first rollout, one with no change and one with a changed app, and counts their requests.

use anyhow::{Context, Result};

use super::Size;
use super::project::{AT_A_TIME, Format, Project};
use super::servers::Servers;
use crate::bench::measure::measure_expecting;
use crate::bench::report::{self, ABSENT, Table};
use crate::bench::tool::{Contender, Tool};
use crate::lab::Request;

/// A tool, and what it reads.
type Entry = (Tool, Format);

const ENTRIES: [(Entry, &str); 4] = [
    ((Tool::Regatta, Format::Charts), "Regatta, charts"),
    ((Tool::Helm, Format::Charts), "Helm"),
    ((Tool::Regatta, Format::Manifests), "Regatta, manifests"),
    ((Tool::Kubectl, Format::Manifests), "kubectl"),
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Scenario {
    First,
    Unchanged,
    Changed,
}

impl Scenario {
    const ALL: [Self; 3] = [Self::First, Self::Unchanged, Self::Changed];

    fn name(self) -> &'static str {
        match self {
            Self::First => "first rollout",
            Self::Unchanged => "no change",
            Self::Changed => "one app changed",
        }
    }

    /// How many times faster Regatta means to be than the peer that reads the same files.
    fn goal(self, format: Format) -> Option<f64> {
        match (format, self) {
            (Format::Charts, Self::First) => Some(6.0),
            (Format::Charts, Self::Unchanged) => Some(50.0),
            (Format::Charts, Self::Changed) => Some(20.0),
            (Format::Manifests, Self::Unchanged) => Some(4.0),
            (Format::Manifests, Self::First | Self::Changed) => None,
        }
    }
}

struct Sample {
    entry: Entry,
    scenario: Scenario,
    seconds: f64,
    reads: usize,
    writes: usize,
}

pub fn section(contenders: &[Contender], size: Size, runs: u16) -> Result<String> {
    // The tools take turns, so that a slow minute of the machine does not fall on one of them.
    let mut samples = Vec::new();
    for _ in 0..runs {
        for ((tool, format), name) in ENTRIES {
            if let Some(contender) = contenders.iter().find(|it| it.tool == tool) {
                let round = round(contender, format, name, size);
                samples.extend(round.with_context(|| format!("could not time {name}"))?);
            }
        }
    }
    Ok(format!(
        "{} apps on {} clusters 40 ms away; peers {AT_A_TIME} at a time; runs for each time: \
         {runs}.\n\n{}\n{}",
        size.apps,
        size.clusters,
        time_table(&samples, size),
        request_table(&samples)
    ))
}

/// Takes one tool through the scenarios on API servers of its own.
fn round(contender: &Contender, format: Format, name: &str, size: Size) -> Result<[Sample; 3]> {
    let servers = Servers::start(size.clusters)?;
    servers.warm_up(contender, format)?;
    let time = |scenario: Scenario, project: &Project| {
        let earlier = servers.requests()?.len();
        let (cost, _) = measure_expecting(&project.apply(contender, &servers.far)?, 0)?;
        let seconds = cost.seconds;
        eprintln!("{name}, {}: {}", scenario.name(), report::seconds(seconds));

        let requests = servers.requests()?.into_iter().skip(earlier);
        let (reads, writes): (Vec<_>, Vec<_>) = requests.partition(Request::is_read);
        anyhow::Ok(Sample {
            entry: (contender.tool, format),
            scenario,
            seconds,
            reads: reads.len(),
            writes: writes.len(),
        })
    };

    let mut project = servers.project("app", format, size.apps)?;
    let first = time(Scenario::First, &project)?;
    let deployed = servers.expect(&project)?;

    let unchanged = time(Scenario::Unchanged, &project)?;
    servers.expect_changes(&project, &deployed, 0)?;

    project.change_one()?;
    let changed = time(Scenario::Changed, &project)?;
    servers.expect_changes(&project, &deployed, 1)?;
    Ok([first, unchanged, changed])
}

fn of(samples: &[Sample], entry: Entry, scenario: Scenario) -> impl Iterator<Item = &Sample> {
    let samples = samples.iter();
    samples.filter(move |it| (it.entry, it.scenario) == (entry, scenario))
}

fn time_table(samples: &[Sample], size: Size) -> Table {
    let mut table = Table::new(["scenario", "peer", "Regatta", "the peer", "ratio", "goal"]);
    for (peer, format, files) in [
        (Tool::Helm, Format::Charts, "charts"),
        (Tool::Kubectl, Format::Manifests, "manifests"),
    ] {
        for scenario in Scenario::ALL {
            let times @ [ours, theirs] = [Tool::Regatta, peer].map(|tool| {
                report::median(of(samples, (tool, format), scenario).map(|it| it.seconds))
            });
            let ratio = theirs.zip(ours).map(|(theirs, ours)| theirs / ours);
            let judged = ratio.filter(|_| size == Size::OF_GOALS);

            let mut row = vec![scenario.name().into(), format!("{}, {files}", peer.name())];
            row.extend(times.map(|time| time.map_or(ABSENT.into(), report::seconds)));
            row.push(ratio.map_or(ABSENT.into(), |ratio| format!("{ratio:.1}×")));
            row.push(scenario.goal(format).map_or(ABSENT.into(), |goal| {
                report::goal(&format!("{goal}×"), judged.map(|ratio| ratio >= goal))
            }));
            table.row(row);
        }
    }
    table
}

fn request_table(samples: &[Sample]) -> Table {
    let heading = ["reads + writes for one cluster"].into_iter();
    let mut table = Table::new(heading.chain(ENTRIES.map(|(_, name)| name)));
    for scenario in Scenario::ALL {
        let counts = ENTRIES.map(|(entry, _)| {
            let most = of(samples, entry, scenario).max_by_key(|it| it.reads + it.writes);
            most.map_or(ABSENT.into(), |it| format!("{} + {}", it.reads, it.writes))
        });
        table.row([scenario.name().into()].into_iter().chain(counts));
    }
    table
}
