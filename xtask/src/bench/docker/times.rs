//! Times a first deploy, one with no change and an update, with no traffic.

use anyhow::{Context, Result, ensure};

use super::stack::{Publishing, Shape, Stack};
use super::tool::Tool;
use crate::bench::report::{self, Table};
use crate::lab::images::{WEB_1, WEB_2};

const STEPS: [&str; 3] = ["first deploy", "no change", "update of every image"];

/// Seconds, in the order of [`STEPS`].
type Round = [f64; STEPS.len()];

struct Column<'a> {
    tool: &'a Tool,
    publishing: Publishing,
    rounds: Vec<Round>,
}

impl Column<'_> {
    fn title(&self) -> String {
        let key = match self.publishing {
            Publishing::Ports => "ports",
            Publishing::Proxy => "x-ports",
        };
        format!("{}, `{key}`", self.tool.name())
    }

    fn median(&self, step: usize) -> Option<f64> {
        report::median(self.rounds.iter().map(|round| round[step]))
    }

    fn round(&self, services: u8) -> Result<Round> {
        let shape = Shape {
            services,
            hosts: 1,
            publishing: self.publishing,
        };
        let stack = Stack::new(self.tool, shape)?;
        let first = stack.deploy(WEB_1, 1)?;
        let containers = stack.verify(WEB_1)?;
        let unchanged = stack.deploy(WEB_1, 1)?;
        ensure!(
            stack.verify(WEB_1)? == containers,
            "a container was replaced though nothing changed"
        );
        let update = stack.deploy(WEB_2, 1)?;
        stack.verify(WEB_2)?;
        Ok([first, unchanged, update])
    }
}

pub fn table(tools: &[Tool], services: u8, runs: u16) -> Result<Table> {
    let mut columns = Vec::new();
    for tool in tools {
        let through_proxy = tool.is_regatta().then_some(Publishing::Proxy);
        for publishing in through_proxy.into_iter().chain([Publishing::Ports]) {
            let rounds = Vec::new();
            columns.push(Column {
                tool,
                publishing,
                rounds,
            });
        }
    }

    // The tools take turns, so that a slow minute of the machine does not fall on one of them.
    for _ in 0..runs {
        for column in &mut columns {
            let title = column.title();
            let round = column.round(services).context(title.clone())?;
            eprintln!("{title}: {}", round.map(report::seconds).join(", "));
            column.rounds.push(round);
        }
    }

    let mut heading = vec![format!("{services} services")];
    heading.extend(columns.iter().map(Column::title));
    let mut table = Table::new(heading.iter().map(String::as_str).chain(["goal"]));
    for (step, title) in STEPS.into_iter().enumerate() {
        let times = columns.iter().filter_map(|it| it.median(step));
        let goal = if step == 0 {
            first_deploy_goal(&columns)
        } else {
            String::new()
        };
        table.row(
            [title.into()]
                .into_iter()
                .chain(times.map(report::seconds))
                .chain([goal]),
        );
    }
    Ok(table)
}

/// Judged on the file that both tools are given.
fn first_deploy_goal(columns: &[Column]) -> String {
    let time = |of_regatta: bool| {
        let mut same_file = columns
            .iter()
            .filter(|it| it.publishing == Publishing::Ports);
        same_file
            .find(|it| it.tool.is_regatta() == of_regatta)?
            .median(0)
    };
    let met = time(true)
        .zip(time(false))
        .map(|(ours, theirs)| ours <= theirs);
    report::goal("no slower with `ports`", met)
}
