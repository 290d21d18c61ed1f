//! Counts the requests that are lost while a tool replaces containers.

use anyhow::{Context, Result, ensure};

use super::stack::{Publishing, Shape, Stack};
use super::tool::Tool;
use crate::bench::report::{self, Table};
use crate::lab::images::{BUSY, CRASH, SLOW_ANSWER_SECONDS, WEB_1, WEB_2};
use crate::traffic::{Requests, Tally, Traffic};

pub struct Scenario {
    title: String,
    services: u8,
    hosts: u8,
    from: &'static str,
    to: &'static str,
    requests: Requests,
    per_second: u32,
}

impl Scenario {
    pub fn update(services: u8) -> Self {
        Self {
            title: format!("updating {services} services"),
            services,
            hosts: 1,
            from: WEB_1,
            to: WEB_2,
            requests: Requests::Quick,
            per_second: 100,
        }
    }

    pub fn replicas() -> Self {
        Self {
            title: "updating 3 replicas on 3 hosts".into(),
            hosts: 3,
            ..Self::update(1)
        }
    }

    pub fn crash() -> Self {
        Self {
            title: "a release that crashes".into(),
            to: CRASH,
            ..Self::update(1)
        }
    }

    pub fn slow() -> Self {
        Self {
            title: format!("updating under requests that take {SLOW_ANSWER_SECONDS} s"),
            from: BUSY,
            to: BUSY,
            requests: Requests::Slow,
            per_second: 10,
            ..Self::update(1)
        }
    }

    fn run(&self, tool: &Tool) -> Result<Tally> {
        let shape = Shape {
            services: self.services,
            hosts: self.hosts,
            publishing: match tool {
                Tool::Regatta(_) => Publishing::Proxy,
                Tool::Compose => Publishing::Ports,
            },
        };
        let stack = Stack::new(tool, shape)?;
        stack.deploy(self.from, 1)?;
        let before = stack.verify(self.from)?;

        let traffic = Traffic {
            sites: &stack.sites(),
            requests: self.requests,
            per_second: self.per_second,
        };
        let (outcome, tally) = traffic.during(|| Ok(stack.deploy(self.to, 2)))?;

        // A tool that does nothing loses nothing, so it must be seen to have done the work.
        if self.to == CRASH {
            ensure!(outcome.is_err(), "the crash was called a success");
            ensure!(
                stack.has_started(CRASH)?,
                "it failed before it tried the release: {outcome:?}"
            );
        } else {
            outcome?;
            let after = stack.verify(self.to)?;
            ensure!(after.is_disjoint(&before), "a container was not replaced");
        }
        Ok(tally)
    }
}

pub fn table(tools: &[Tool], scenarios: &[Scenario]) -> Result<Table> {
    let names = tools.iter().map(Tool::name);
    let mut table = Table::new(["requests lost"].into_iter().chain(names).chain(["goal"]));
    for scenario in scenarios {
        let title = &scenario.title;
        let mut row = vec![title.clone()];
        let mut met = None;
        for tool in tools {
            let name = tool.name();
            let tally = scenario
                .run(tool)
                .with_context(|| format!("{name}, {title}"))?;
            let slowest = report::seconds(tally.slowest.as_secs_f64());
            eprintln!("{name}, {title}: lost {tally}; the slowest answer took {slowest}");
            for (reason, count) in &tally.losses {
                eprintln!("  {count}: {reason}");
            }
            if tool.is_regatta() {
                met = Some(tally.lost() == 0);
            }
            row.push(tally.to_string());
        }
        row.push(report::goal("none", met));
        table.row(row);
    }
    Ok(table)
}
