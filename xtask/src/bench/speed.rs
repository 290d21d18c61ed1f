//! Times plans and applies, on the same machine and far away.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum, value_parser};

use super::ROUND_TRIP;
use super::inventory::Inventory;
use super::measure::{Cost, measure_expecting};
use super::report::{self, ABSENT, Table};
use super::tool::{Contender, Release, Selection, Tool};
use crate::lab::{Cluster, Kind, Lab, Layout, images};
use crate::process;
use crate::workload::{OBJECTS_PER_SERVICE, Workload};

const NAMESPACE: &str = "bench";

/// The size for which the goals are set.
const SERVICES: u16 = 250;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    selection: Selection,
    /// What to time.
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "unchanged,changed,plan,first"
    )]
    scenarios: Vec<Scenario>,
    /// How far away the API server is.
    #[arg(long, value_delimiter = ',', default_value = "near,far")]
    distances: Vec<Distance>,
    /// How many services, of four objects each.
    #[arg(long, default_value_t = SERVICES, value_parser = value_parser!(u16).range(1..))]
    services: u16,
    /// How many samples each median is taken from.
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u16).range(1..))]
    runs: u16,
    /// The workload's seed.
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Scenario {
    Unchanged,
    Changed,
    Plan,
    First,
}

impl Scenario {
    fn name(self) -> &'static str {
        match self {
            Self::Unchanged => "apply with no change",
            Self::Changed => "apply with 1% changed",
            Self::Plan => "plan with 1% changed",
            Self::First => "first apply",
        }
    }

    /// How many times faster than kubectl Regatta means to be.
    fn goal(self, distance: Distance) -> f64 {
        let (near, far) = match self {
            Self::Unchanged => (15.0, 80.0),
            Self::Changed => (8.0, 50.0),
            Self::Plan => (20.0, 100.0),
            Self::First => (1.2, 12.0),
        };
        match distance {
            Distance::Near => near,
            Distance::Far => far,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Distance {
    Near,
    Far,
}

impl Distance {
    fn name(self) -> &'static str {
        match self {
            Self::Near => "same machine",
            Self::Far => "40 ms away",
        }
    }

    fn context(self) -> &'static str {
        match self {
            Self::Near => "c1",
            Self::Far => "c1-far",
        }
    }
}

struct Sample {
    tool: Tool,
    distance: Distance,
    scenario: Scenario,
    cost: Cost,
}

pub fn run(options: &Options) -> Result<()> {
    let contenders = options.selection.contenders()?;
    let workload = Workload::new(options.services.into(), options.seed);

    // The tools take turns, so that a slow minute of the machine does not fall on one of them.
    let mut samples = Vec::new();
    for _ in 0..options.runs {
        for &distance in &options.distances {
            for contender in &contenders {
                let round = round(contender, distance, &options.scenarios, &workload);
                samples.extend(round.with_context(|| {
                    format!(
                        "could not time {} ({})",
                        contender.tool.name(),
                        distance.name()
                    )
                })?);
            }
        }
    }

    println!(
        "\n{} objects; medians of {} runs; {}.\n",
        usize::from(options.services) * OBJECTS_PER_SERVICE,
        options.runs,
        report::machine()
    );
    println!("{}", time_table(options, &samples));
    print!("{}", memory_table(options, &samples));
    Ok(())
}

/// Takes one tool through the scenarios on an API server of its own.
fn round(
    contender: &Contender,
    distance: Distance,
    scenarios: &[Scenario],
    old: &Workload,
) -> Result<Vec<Sample>> {
    let lab = Lab::start(&Layout {
        far: Some(ROUND_TRIP),
        ..Layout::of([Cluster::new(Distance::Near.context(), Kind::Bare)])
    })?;
    let api = lab.api(Distance::Near.context())?;
    let release = Release {
        lab: &lab,
        contender,
        context: distance.context(),
        name: NAMESPACE,
    };

    // This fills the tool's discovery cache, and whatever the server builds on first use.
    let warm_up = Release {
        name: "warm-up",
        ..release
    };
    api.create_namespace(warm_up.name)?;
    warm_up.set_source(&Workload::new(1, 0).manifests(warm_up.name))?;
    process::output(&mut warm_up.apply())?;

    let mut samples = Vec::new();
    let mut time = |scenario: Scenario, command: &Command, status: i32| {
        let (cost, output) = measure_expecting(command, status)?;
        let tool = contender.tool;
        eprintln!(
            "{}, {}, {}: {}, {:.0} MB",
            tool.name(),
            distance.name(),
            scenario.name(),
            report::seconds(cost.seconds),
            cost.peak_megabytes
        );
        samples.push(Sample {
            tool,
            distance,
            scenario,
            cost,
        });
        anyhow::Ok(output)
    };

    api.create_namespace(NAMESPACE)?;
    release.set_source(&old.manifests(NAMESPACE))?;
    if scenarios.contains(&Scenario::First) {
        time(Scenario::First, &release.apply(), 0)?;
    } else {
        let context = Distance::Near.context();
        process::output(&mut Release { context, ..release }.apply())?;
    }
    let deployed = Inventory::expect(&api, NAMESPACE, old)?;
    let expect = |workload: &Workload, changes: usize| {
        let found = Inventory::expect(&api, NAMESPACE, workload)?.rewritten_since(&deployed);
        ensure!(
            found == changes,
            "{found} objects changed, where {changes} should have"
        );
        Ok(())
    };

    if scenarios.contains(&Scenario::Unchanged) {
        time(Scenario::Unchanged, &release.apply(), 0)?;
        expect(old, 0)?;
    }

    let new = old.with_new_images();
    let changed = new.services.iter().filter(|it| it.image == images::WEB_2);
    let changed: Vec<_> = changed.map(|service| service.name.as_str()).collect();
    release.set_source(&new.manifests(NAMESPACE))?;
    if scenarios.contains(&Scenario::Plan)
        && let Some((command, status)) = release.plan()
    {
        let output = time(Scenario::Plan, &command, status)?;
        let plan = String::from_utf8_lossy(&output.stdout);
        let named = named_services(&plan, &new);
        ensure!(
            named == changed,
            "the plan names {named:?}, not {changed:?}"
        );
        expect(old, 0)?;
    }
    if scenarios.contains(&Scenario::Changed) {
        time(Scenario::Changed, &release.apply(), 0)?;
        expect(&new, changed.len())?;
    }
    Ok(samples)
}

fn named_services<'a>(plan: &str, workload: &'a Workload) -> Vec<&'a str> {
    let words: Vec<_> = plan
        .split(|it: char| !it.is_alphanumeric() && it != '-')
        .collect();
    let names = workload.services.iter().map(|it| it.name.as_str());
    names.filter(|name| words.contains(name)).collect()
}

fn time_table(options: &Options, samples: &[Sample]) -> Table {
    let heading = [
        "scenario",
        "distance",
        "Regatta",
        "kubectl",
        "Helm",
        "ratio to kubectl",
        "goal",
    ];
    let mut table = Table::new(heading);
    for &distance in &options.distances {
        for &scenario in &options.scenarios {
            let times @ [regatta, kubectl, _] = Tool::ALL.map(|tool| {
                let key = (tool, distance, scenario);
                let own = samples
                    .iter()
                    .filter(|it| (it.tool, it.distance, it.scenario) == key);
                report::median(own.map(|sample| sample.cost.seconds))
            });
            let ratio = kubectl
                .zip(regatta)
                .map(|(kubectl, regatta)| kubectl / regatta);
            let goal = scenario.goal(distance);
            let judged = ratio.filter(|_| options.services == SERVICES);

            let mut row = vec![scenario.name().into(), distance.name().into()];
            row.extend(times.map(|time| time.map_or(ABSENT.into(), report::seconds)));
            row.push(ratio.map_or(ABSENT.into(), |ratio| format!("{ratio:.1}×")));
            row.push(report::goal(
                &format!("{goal}×"),
                judged.map(|ratio| ratio >= goal),
            ));
            table.row(row);
        }
    }
    table
}

fn memory_table(options: &Options, samples: &[Sample]) -> Table {
    let peaks @ [regatta, _, helm] = Tool::ALL.map(|tool| {
        let own = samples.iter().filter(|sample| sample.tool == tool);
        own.map(|sample| sample.cost.peak_megabytes)
            .reduce(f64::max)
    });
    let share = regatta
        .zip(helm)
        .map(|(regatta, helm)| 100.0 * regatta / helm);
    let judged = share.filter(|_| options.services == SERVICES);

    let mut row = vec!["highest of all runs".to_owned()];
    row.extend(peaks.map(|peak| peak.map_or(ABSENT.into(), |peak| format!("{peak:.0} MB"))));
    row.push(share.map_or(ABSENT.into(), |share| format!("{share:.0}%")));
    row.push(report::goal(
        "at most 50%",
        judged.map(|share| share <= 50.0),
    ));

    let heading = [
        "peak memory",
        "Regatta",
        "kubectl",
        "Helm",
        "share of Helm's",
        "goal",
    ];
    let mut table = Table::new(heading);
    table.row(row);
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_names_a_service_only_by_its_whole_name() {
        let plan = "~ update Deployment bench/svc-10\n+++ apps.v1.Deployment.bench.svc-2\t";
        assert_eq!(
            named_services(plan, &Workload::new(11, 0)),
            ["svc-2", "svc-10"]
        );
    }
}
