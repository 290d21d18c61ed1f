//! Measures how many of other people's Compose projects get a plan. Nothing is ever applied.

mod project;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use anyhow::{Context, Result, ensure};
use clap::Args;

use self::project::{Model, PLACEHOLDER};
use super::docker::tool::{App, Selection, Tool};
use super::report::{self, Table};
use crate::lab::{Host, Lab, Layout};
use crate::{folder, process};

const GOAL_PERCENT: f64 = 97.0;

/// Every engine has these networks, and refuses to create them.
const PREDEFINED: [&str; 3] = ["bridge", "host", "none"];

#[derive(Args)]
pub struct Options {
    /// A folder with a Compose project in each folder below it.
    folder: PathBuf,
    #[command(flatten)]
    selection: Selection,
}

/// A project that Compose accepts as it was written.
struct Outcome<'a> {
    project: &'a Path,
    /// For each tool, the first line of its refusal.
    refusals: Vec<Option<String>>,
}

pub fn run(options: &Options) -> Result<()> {
    let projects = project::find(&options.folder)?;
    let tools = options.selection.tools()?;
    let trial = Trial {
        lab: Lab::start(&Layout::of([]).with_hosts(1))?,
        tools: &tools,
        created: Mutex::new(PREDEFINED.map(|name| ("network", name.into())).into()),
    };
    let outcomes = trial.all(&projects)?;
    ensure!(
        !outcomes.is_empty(),
        "{} holds no project that Compose accepts",
        options.folder.display()
    );

    let accepted = u32::try_from(outcomes.len())?;
    println!(
        "\nCompose accepts {accepted} of {} projects as they are.\n",
        projects.len()
    );
    let mut table = Table::new(["with the lab's images", "projects", "share", "goal"]);
    let mut refusals = Vec::new();
    for (index, tool) in tools.iter().enumerate() {
        let mut taken = accepted;
        for outcome in &outcomes {
            if let Some(line) = &outcome.refusals[index] {
                let project = outcome.project.strip_prefix(&options.folder)?.display();
                refusals.push(format!("- {} refuses `{project}`: {line}", tool.name()));
                taken -= 1;
            }
        }
        let share = 100.0 * f64::from(taken) / f64::from(accepted);
        let (title, goal) = match tool {
            Tool::Regatta(_) => {
                let goal = format!("at least {GOAL_PERCENT}%");
                (
                    "Regatta plans",
                    report::goal(&goal, Some(share >= GOAL_PERCENT)),
                )
            }
            Tool::Compose => ("Compose still accepts", String::new()),
        };
        table.row([
            title.into(),
            taken.to_string(),
            format!("{share:.1}%"),
            goal,
        ]);
    }
    println!("{table}");
    for refusal in refusals {
        println!("{refusal}");
    }
    Ok(())
}

struct Trial<'a> {
    lab: Lab,
    tools: &'a [Tool],
    /// The host's external networks and volumes, by kind and name. Projects share many.
    created: Mutex<BTreeSet<(&'static str, String)>>,
}

impl Trial<'_> {
    fn all<'a>(&self, projects: &'a [PathBuf]) -> Result<Vec<Outcome<'a>>> {
        let next = AtomicUsize::new(0);
        let work = || -> Result<Vec<_>> {
            let mut outcomes = Vec::new();
            while let Some(project) = projects.get(next.fetch_add(1, Ordering::Relaxed)) {
                let outcome = self.one(project);
                outcomes.extend(outcome.with_context(|| project.display().to_string())?);
            }
            Ok(outcomes)
        };

        let mut outcomes = Vec::new();
        thread::scope(|scope| -> Result<()> {
            let workers = thread::available_parallelism()?.get() + 1;
            for worker in (0..workers).map(|_| scope.spawn(work)).collect::<Vec<_>>() {
                outcomes.extend(worker.join().expect("planning does not panic")?);
            }
            Ok(())
        })?;
        outcomes.sort_by_key(|it| it.project);
        Ok(outcomes)
    }

    fn one<'a>(&self, project: &'a Path) -> Result<Option<Outcome<'a>>> {
        // One level down, since many projects keep files in a folder beside their own.
        let scratch = tempfile::tempdir_in(self.lab.folder())?;
        let app = App {
            lab: &self.lab,
            folder: &scratch.path().join("project"),
            name: "project",
            hosts: 1,
        };
        folder::copy(project, app.folder)?;

        let config = ["--profile", "*", "config", "--format", "json"];
        let Ok(json) = process::output(&mut app.compose(Host::FIRST, &config)) else {
            return process::ensure_not_interrupted().map(|()| None);
        };
        let model = Model(serde_json::from_str(&json)?);
        model.use_lab_images(app.folder)?;
        model.create_placeholders(scratch.path())?;
        for (section, kind) in [("networks", "network"), ("volumes", "volume")] {
            model
                .external(section)
                .try_for_each(|name| self.create(kind, name))?;
        }

        let refusals = self.tools.iter().map(|tool| {
            let variables = model.secret_variables().map(|name| (name, PLACEHOLDER));
            refusal(tool.plan(&app).envs(variables))
        });
        let refusals = refusals.collect::<Result<_>>()?;
        Ok(Some(Outcome { project, refusals }))
    }

    fn create(&self, kind: &'static str, name: &str) -> Result<()> {
        let mut created = self.created.lock().expect("creating does not panic");
        if created.insert((kind, name.into())) {
            let mut docker = Command::new("docker");
            process::output(
                self.lab
                    .configure(&mut docker)
                    .args([kind, "create", "--", name]),
            )?;
        }
        Ok(())
    }
}

fn refusal(command: &mut Command) -> Result<Option<String>> {
    command.stdin(Stdio::null()).stdout(Stdio::null());
    let output = process::finish(process::spawn(command.stderr(Stdio::piped()))?)?;
    if output.status.success() {
        return Ok(None);
    }
    // Warnings and progress may come before the error.
    let text = String::from_utf8_lossy(&output.stderr);
    let error = text.lines().find(|line| line.starts_with("error"));
    let line = error.or_else(|| text.lines().rfind(|line| !line.trim().is_empty()));
    Ok(Some(
        line.map_or_else(|| output.status.to_string(), String::from),
    ))
}
