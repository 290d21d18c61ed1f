//! Times a workflow's steps on a far cluster, beside the same work done one piece at a time.

use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::{Args, value_parser};
use serde_json::{Value, json};

use super::ROUND_TRIP;
use super::measure::measure_expecting;
use super::report::{self, Table};
use super::tool::Contender;
use crate::lab::{Api, Cluster, Kind, Lab, Layout};

/// The size for which the goal is set.
const OBJECTS: u16 = 200;
const GOAL: f64 = 10.0;

#[derive(Args)]
pub struct Options {
    /// How many objects the one step applies.
    #[arg(long, default_value_t = OBJECTS, value_parser = value_parser!(u16).range(1..))]
    objects: u16,
    /// How many independent steps run together.
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u16).range(1..))]
    steps: u16,
    /// How many samples each median is taken from.
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u16).range(1..))]
    runs: u16,
    /// Measure this executable instead of making a release build.
    #[arg(long, value_name = "PATH")]
    regatta: Option<PathBuf>,
}

struct Bench {
    lab: Lab,
    regatta: Contender,
    near: Api,
    far: Api,
}

/// The config maps `item-0` and so on, in one namespace and all with one value.
#[derive(Clone, Copy)]
struct Batch<'a> {
    namespace: &'a str,
    count: u16,
    value: &'a str,
}

pub fn run(options: &Options) -> Result<()> {
    let regatta = Contender::regatta(options.regatta.as_deref())?;
    let lab = Lab::start(&Layout {
        far: Some(ROUND_TRIP),
        ..Layout::of([Cluster::new("c1", Kind::Bare)])
    })?;
    let (near, far) = (lab.api("c1")?, lab.api("c1-far")?);
    let bench = Bench {
        lab,
        regatta,
        near,
        far,
    };
    bench.round("warm-up", 1, 1)?;
    let round = |run| bench.round(&format!("run-{run}"), options.objects, options.steps);
    let rounds: Vec<_> = (0..options.runs).map(round).collect::<Result<_>>()?;

    let (objects, steps) = (options.objects, options.steps);
    let rows = [
        (format!("one step creates {objects} objects"), true),
        (format!("one step changes {objects} objects"), true),
        (format!("{steps} steps create an object each"), false),
        (format!("{steps} steps wait a second each"), false),
    ];
    let mut table = Table::new(["40 ms away", "Regatta", "one at a time", "ratio", "goal"]);
    for (row, (name, has_goal)) in rows.into_iter().enumerate() {
        let median = |side: usize| report::median(rounds.iter().map(|it| it[row][side]));
        let (ours, serial) = median(0).zip(median(1)).context("nothing was measured")?;
        let ratio = serial / ours;
        let goal = if has_goal {
            let met = (objects == OBJECTS).then_some(ratio >= GOAL);
            report::goal(&format!("{GOAL}×"), met)
        } else {
            report::ABSENT.to_owned()
        };
        let [ours, serial] = [ours, serial].map(report::seconds);
        table.row([name, ours, serial, format!("{ratio:.1}×"), goal]);
    }
    let machine = report::machine();
    print!("\nMedians of {} runs; {machine}.\n\n{table}", options.runs);
    Ok(())
}

impl Bench {
    /// For each row of the table, the seconds that Regatta takes and those of the other way.
    fn round(&self, name: &str, objects: u16, steps: u16) -> Result<[[f64; 2]; 4]> {
        let step = |at: usize, kind: &str, keys: Value| json!({"name": format!("step-{at}"), "target": "far", kind: keys});
        let in_one_step = |objects: Vec<Value>| vec![step(0, "apply", objects.into())];
        let in_a_step_each = |objects: Vec<Value>| {
            let numbered = objects.into_iter().enumerate();
            numbered.map(|(at, it)| step(at, "apply", it)).collect()
        };
        let waits = (0..steps.into()).map(|at| step(at, "wait", json!({"for": "1s"})));
        Ok([
            self.compare(name, objects, "first", &in_one_step)?,
            self.compare(name, objects, "second", &in_one_step)?,
            self.compare(&format!("{name}-steps"), steps, "first", &in_a_step_each)?,
            [
                self.workflow(&format!("{name}-waits"), &waits.collect::<Vec<_>>())?,
                steps.into(),
            ],
        ])
    }

    fn compare(
        &self,
        name: &str,
        count: u16,
        value: &str,
        steps: &dyn Fn(Vec<Value>) -> Vec<Value>,
    ) -> Result<[f64; 2]> {
        let other = format!("{name}-serial");
        let [ours, serial] = [name, &other].map(|namespace| Batch {
            namespace,
            count,
            value,
        });
        for Batch { namespace, .. } in [ours, serial] {
            if !self.near.has(&format!("/api/v1/namespaces/{namespace}")) {
                self.near.create_namespace(namespace)?;
            }
        }
        let times = [
            self.workflow(name, &steps(ours.objects().collect()))?,
            serial.write_one_at_a_time(&self.far)?,
        ];
        ours.expect(&self.near)?;
        serial.expect(&self.near)?;
        Ok(times)
    }

    fn workflow(&self, name: &str, steps: &[Value]) -> Result<f64> {
        let project = json!({
            "name": "bench",
            "targets": {"far": {"context": "c1-far"}},
            "apps": {},
            "workflows": {name: {"steps": steps}},
        });
        let file = self.lab.folder().join("regatta.yaml");
        fs::write(&file, serde_json::to_string_pretty(&project)?)?;
        let mut command = self.regatta.command(&self.lab);
        command.args(["run", name]).arg(file).arg("--yes");
        Ok(measure_expecting(&command, 0)?.0.seconds)
    }
}

impl Batch<'_> {
    fn collection(self) -> String {
        format!("/api/v1/namespaces/{}/configmaps", self.namespace)
    }

    fn objects(self) -> impl Iterator<Item = Value> {
        (0..self.count).map(move |at| {
            json!({
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": {"name": format!("item-{at}"), "namespace": self.namespace},
                "data": {"value": self.value},
            })
        })
    }

    /// A read and then a write for each, on a connection that is open already.
    fn write_one_at_a_time(self, api: &Api) -> Result<f64> {
        api.find("/version")?;
        let start = Instant::now();
        for (at, object) in self.objects().enumerate() {
            let path = format!("{}/item-{at}", self.collection());
            match api.find(&path)? {
                Some(_) => api.merge(&path, &object)?,
                None => api.create(&self.collection(), &object)?,
            }
        }
        Ok(start.elapsed().as_secs_f64())
    }

    fn expect(self, api: &Api) -> Result<()> {
        let list = api.get(&self.collection())?;
        let items = list["items"].as_array().into_iter().flatten();
        let found = items.filter(|it| it["data"]["value"] == self.value).count();
        ensure!(
            found == usize::from(self.count),
            "{found} objects in {} are written, where {} should be",
            self.namespace,
            self.count
        );
        Ok(())
    }
}
