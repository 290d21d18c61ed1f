//! Times every command on every kind of source, small and large, beside the tool that it replaces.

mod input;

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde_json::Value;

use self::input::{Input, NAME, Shape};
use super::measure::{Cost, measure_expecting};
use super::report::{self, Table};
use super::serve::Server;
use super::tool::Contender;
use crate::lab::{self, Cluster, Kind, Lab, Layout};

/// What changes nothing is run this often, for a median.
const READINGS: usize = 3;
/// For ten times the input.
const GROWTH_GOAL: f64 = 12.0;

const INPUTS: &str = "manifests:10,manifests:1000,manifests:10000,kustomize:100,kustomize:1000,\
    chart:100,chart:1000,bundle:100,bundle:1000,chart-kb:500,chart-kb:5000,namespaces:10,\
    namespaces:100,crds:30,crds:300,crowd:1000,crowd:10000,compose:2,compose:20";

#[derive(Args)]
pub struct Options {
    /// Each is a shape and a size.
    #[arg(long, value_delimiter = ',', default_value = INPUTS)]
    inputs: Vec<Input>,
    /// Leave out kubectl, Helm and Compose.
    #[arg(long)]
    alone: bool,
    /// Measure this executable instead of making a release build.
    #[arg(long, value_name = "PATH")]
    regatta: Option<PathBuf>,
}

/// One input in a lab of its own.
struct Round<'a> {
    input: Input,
    regatta: &'a Contender,
    lab: Lab,
    folder: PathBuf,
    times: Vec<(&'static str, Option<f64>)>,
    peak_megabytes: f64,
}

pub fn run(options: &Options) -> Result<()> {
    let regatta = Contender::regatta(options.regatta.as_deref())?;
    let can_run = |it: &&Input| it.shape != Shape::Compose || lab::can_run_node();
    let (mut rows, mut table) = (Vec::new(), None);
    for &input in options.inputs.iter().filter(can_run) {
        let mut round = Round::prepare(input, &regatta)?;
        round.time_regatta().with_context(|| input.to_string())?;
        if !options.alone {
            round.time_peer()?;
        }
        let titles = round.times.iter().map(|it| it.0);
        let table = table.get_or_insert_with(|| {
            Table::new(["input"].into_iter().chain(titles).chain(["memory"]))
        });
        let cell = |it: &(_, Option<f64>)| it.1.map_or(report::ABSENT.to_owned(), report::seconds);
        let mut row = vec![input.to_string()];
        row.extend(round.times.iter().map(cell));
        row.push(format!("{:.0} MB", round.peak_megabytes));
        eprintln!("{}", row.join(" | "));
        table.row(row);
        rows.push((input, round.times));
    }
    println!("\n{}", table.context("there is no input")?);

    let mut growth = Table::new(["ten times the input", "grows most", "by", "goal"]);
    for ((small, before), (large, after)) in rows.iter().zip(&rows[1..]) {
        let own = before
            .iter()
            .zip(after)
            .filter(|(it, _)| !it.0.starts_with("peer"));
        let ratios = own.filter_map(|(before, after)| Some((before.0, after.1? / before.1?)));
        if let Some((command, ratio)) = ratios.max_by(|a, b| a.1.total_cmp(&b.1))
            && (small.shape, small.size * 10) == (large.shape, large.size)
        {
            let goal = report::goal(&format!("{GROWTH_GOAL}×"), Some(ratio <= GROWTH_GOAL));
            growth.row([
                large.to_string(),
                command.to_owned(),
                format!("{ratio:.1}×"),
                goal,
            ]);
        }
    }
    println!("{growth}\nMeasured on {}.", report::machine());
    Ok(())
}

impl<'a> Round<'a> {
    fn prepare(input: Input, regatta: &'a Contender) -> Result<Self> {
        let lab = Lab::start(&match input.shape {
            Shape::Compose => Layout::of([]).with_hosts(1),
            _ => Layout::of([Cluster::new("c1", Kind::Bare)]),
        })?;
        let folder = lab.folder().join("project");
        input.furnish(&lab)?;
        input.write(&lab, &folder, false)?;
        Ok(Self {
            input,
            regatta,
            lab,
            folder,
            times: Vec::new(),
            peak_megabytes: 0.0,
        })
    }

    fn time_regatta(&mut self) -> Result<()> {
        let is_compose = self.input.shape == Shape::Compose;
        let wait = if is_compose { "" } else { "--no-wait" };
        let apply = format!("apply --yes {wait}");

        let rendered = self.read("render", "render", 0)?;
        self.read("first plan", "plan --exit-code", 3)?;
        self.write("first apply", &apply)?;
        self.read("plan", "plan --exit-code", 0)?;
        let plan: Value = serde_json::from_slice(&self.read("as JSON", "plan -o json", 0)?)?;
        let unchanged = plan["summary"]["unchanged"].as_u64().unwrap_or_default();
        ensure!(
            unchanged >= u64::try_from(self.input.objects())?,
            "only {unchanged} objects were applied"
        );
        self.read("apply", &apply, 0)?;
        self.read("status", "status", 0)?;
        self.read("as JSON", "status -o json", 0)?;
        self.time_server()?;

        self.input.write(&self.lab, &self.folder, true)?;
        self.read("plan a change", "plan --exit-code", 3)?;
        self.write("apply it", &apply)?;
        self.read("history", "history", 0)?;
        self.write("rollback", &format!("rollback --yes --app {NAME} {wait}"))?;
        self.input.write(&self.lab, &self.folder, false)?;
        measure_expecting(&self.command("plan --exit-code"), 0)?;
        self.write("destroy", "destroy --yes --all")?;

        if is_compose {
            self.times.push(("health", None));
        } else {
            fs::write(self.lab.folder().join("objects.yaml"), rendered)?;
            self.read("health", "health -f ../objects.yaml", 0)?;
        }
        Ok(())
    }

    /// From its start until it has looked at every release.
    fn time_server(&mut self) -> Result<()> {
        let start = Instant::now();
        let source = self.folder.to_string_lossy();
        let server = Server::start(&self.lab, self.regatta, &source, "only", &[])?;
        server.await_board("the release", |board| {
            board["apps"][0]["cells"][0].is_object()
        })?;
        self.times
            .push(("serve", Some(start.elapsed().as_secs_f64())));
        Ok(())
    }

    /// In a new lab, since `destroy` leaves namespaces and definitions.
    fn time_peer(&mut self) -> Result<()> {
        let fresh = Self::prepare(self.input, self.regatta)?;
        for title in ["peer: first apply", "peer: apply"] {
            let mut seconds = 0.0;
            for line in self.input.peer() {
                let (program, arguments) = line.split_once(' ').context("no arguments")?;
                let mut command = Command::new(program);
                fresh
                    .lab
                    .configure(&mut command)
                    .current_dir(&fresh.folder)
                    .args(arguments.split(' '));
                seconds += measure_expecting(&command, 0)?.0.seconds;
            }
            self.times.push((title, Some(seconds)));
        }
        Ok(())
    }

    /// Gives what it printed.
    fn read(&mut self, title: &'static str, line: &str, status: i32) -> Result<Vec<u8>> {
        let (mut costs, mut printed) = (Vec::new(), Vec::new());
        for _ in 0..READINGS {
            let (cost, output) = measure_expecting(&self.command(line), status)?;
            costs.push(cost);
            printed = output.stdout;
        }
        self.note(title, &costs);
        Ok(printed)
    }

    fn write(&mut self, title: &'static str, line: &str) -> Result<()> {
        let (cost, _) = measure_expecting(&self.command(line), 0)?;
        self.note(title, &[cost]);
        Ok(())
    }

    fn note(&mut self, title: &'static str, costs: &[Cost]) {
        self.times
            .push((title, report::median(costs.iter().map(|it| it.seconds))));
        self.peak_megabytes = costs
            .iter()
            .map(|it| it.peak_megabytes)
            .fold(self.peak_megabytes, f64::max);
    }

    fn command(&self, line: &str) -> Command {
        let mut command = self.regatta.command(&self.lab);
        command
            .current_dir(&self.folder)
            .args(line.split_whitespace());
        command
    }
}
