//! Where a workflow's runs are recorded, and what people can do to a run from outside.

use std::collections::HashSet;
use std::time::Duration;

use futures::{StreamExt, stream};
use regatta_core::driver::{Driver, Stored};
use regatta_core::object::{items, text};
use regatta_core::path::FieldPath;
use regatta_core::record::Record;
use regatta_core::run::{Ask, Run, RunState, Signal, StepState, record_name};
use regatta_core::{Error, Result};
use regatta_engine::Held;
use regatta_fleet::{Fleet, Opened, Selection};
use regatta_source::project::{Project, Workflow, suggestion};
use serde_json::Value;
use tokio::time::sleep;

use crate::session::DEFAULT_NAMESPACE;

const POLL: Duration = Duration::from_millis(500);
/// Targets that are searched for the record at once.
const MOST_READS: usize = 64;
const WHERE_KEPT: &str =
    "`state: {target, namespace}` in the workflow says where its runs are kept";

pub struct Home<'a> {
    pub fleet: &'a Fleet,
    pub workflow: &'a Workflow,
    opened: Opened,
    /// As it was last read.
    pub(crate) stored: Option<Stored>,
}

/// The workflow that `word` names, and the run too if it is an id such as `migrate/3`.
pub fn find<'a>(project: &'a Project, word: &str) -> Result<(&'a Workflow, Option<u32>)> {
    let id = word.split_once('/');
    let id = id.and_then(|(name, number)| Some((name, Some(number.parse().ok()?))));
    let (name, number) = id.unwrap_or((word, None));
    let found = project.workflows.iter().find(|it| it.name == name);
    found.map(|workflow| (workflow, number)).ok_or_else(|| {
        let names: Vec<&str> = project.workflows.iter().map(|it| &*it.name).collect();
        Error::usage(format!("there is no workflow `{name}`")).hint(suggestion(
            name,
            &names,
            "workflows",
        ))
    })
}

impl<'a> Home<'a> {
    /// Needs no valid steps, so that a run can be ended whatever has become of the file.
    pub async fn open(fleet: &'a Fleet, workflow: &'a Workflow) -> Result<Self> {
        let project = &fleet.project;
        let name = record_name(project.name.as_deref().unwrap_or_default(), &workflow.name);
        let namespace = workflow
            .state_namespace
            .as_deref()
            .unwrap_or(DEFAULT_NAMESPACE);
        let open = async |target| {
            let opened = fleet.open_named(target, &name, namespace).await?;
            let stored = opened.driver.read_record().await?;
            Ok::<_, Error>(Self {
                fleet,
                workflow,
                opened,
                stored,
            })
        };
        let read = async |target: usize| {
            open(target).await.map_err(|error| {
                let (name, target) = (&workflow.name, &project.targets[target].name);
                error.context(format!("cannot read the runs of {name} on {target}"))
            })
        };
        let (first, others) = candidates(project, workflow)?;
        let mut home = read(first).await;
        if !home.as_ref().is_ok_and(|home| home.stored.is_some()) {
            // Steps and targets may have been added or moved since the first run.
            let mut elsewhere = stream::iter(others).map(read).buffered(MOST_READS);
            while let Some(other) = elsewhere.next().await {
                match other {
                    Ok(other) if other.stored.is_some() => return Ok(other),
                    // The record may be there, and a second one would repeat finished steps.
                    Err(error) => home = home.and(Err(error)),
                    Ok(_) => {}
                }
            }
        }
        home.map_err(|error| {
            let doubt = Error::new("without that, it is not known which steps have run");
            error.and(doubt.hint(WHERE_KEPT))
        })
    }

    pub fn driver(&self) -> &dyn Driver {
        &*self.opened.driver
    }

    pub fn id(&self, run: &Run) -> String {
        format!("{}/{}", self.workflow.name, run.number)
    }

    /// As they stand, oldest first.
    pub fn runs(&self) -> Vec<Run> {
        let log = self.record().and_then(|record| record.log.as_ref());
        let mut runs = log.map(|log| log.runs.clone()).unwrap_or_default();
        if let Some(last) = runs.last_mut().filter(|_| !self.is_locked()) {
            last.abandon();
        }
        runs
    }

    /// What people have asked of the last run.
    pub fn signals(&self) -> &[Signal] {
        self.record().map_or(&[], |record| &record.gates.signals)
    }

    /// The run that can still be resumed, which has to be `number` if that is given.
    pub fn open_run(&self, number: Option<u32>) -> Result<Run> {
        let name = &self.workflow.name;
        let start = format!("`regatta run {name}` starts a run");
        let Some(last) = self.runs().pop() else {
            return Err(Error::new(format!("workflow {name} has never run")).hint(start));
        };
        let id = self.id(&last);
        match number {
            Some(number) if number != last.number => {
                Err(Error::new(format!("{name}/{number} is not the last run"))
                    .hint(format!("only that, {id}, can be changed")))
            }
            _ if last.state.can_be_resumed() => Ok(last),
            _ => Err(Error::new(format!("run {id} has {}", last.state.word())).hint(start)),
        }
    }

    /// The steps of `run` that wait for an approval which nobody has given.
    pub fn unapproved(&self, run: &Run) -> Vec<String> {
        let is_approved = |name: &String| {
            (self.signals().iter())
                .any(|it| it.run == run.number && it.ask == Ask::Approve { step: name.clone() })
        };
        let waiting = run
            .steps
            .iter()
            .filter(|it| it.state == StepState::Held && it.kind == "approve");
        waiting
            .map(|task| task.name.clone())
            .filter(|name| !is_approved(name))
            .collect()
    }

    /// Gives the steps that waited for it.
    pub async fn approve(&self, run: &Run) -> Result<Vec<String>> {
        let steps = self.unapproved(run);
        if steps.is_empty() {
            return Err(Error::new(format!(
                "no step of run {} waits for an approval",
                self.id(run)
            ))
            .hint("`regatta runs` shows what it waits for; a wave is approved without --run"));
        }
        let asks = steps.iter().map(|step| Ask::Approve { step: step.clone() });
        self.ask(run, &asks.collect::<Vec<_>>())
            .await
            .map(|()| steps)
    }

    /// The steps that are at work finish, and no other starts.
    pub async fn pause(&self, run: &Run, reason: &str) -> Result<()> {
        let reason = reason.to_owned();
        self.ask(run, &[Ask::Pause { reason }]).await
    }

    /// Returns once the run has stopped, with how it ended.
    pub async fn end(&mut self, run: &Run) -> Result<RunState> {
        self.ask(run, &[Ask::End]).await?;
        let caller = self.fleet.caller();
        loop {
            self.refresh().await?;
            let mut record = self.record_to_edit();
            let runs = record.log.iter_mut().flat_map(|log| &mut log.runs);
            let Some(ours) = runs.last().filter(|it| it.nonce == run.nonce) else {
                return Ok(RunState::Ended);
            };
            if !ours.state.can_be_resumed() {
                return Ok(ours.state);
            }
            if self.is_locked() {
                sleep(POLL).await;
                continue;
            }
            ours.abandon();
            ours.end(&caller.actor, self.driver().now());
            record.lock = None;
            let token = self.stored.as_ref().map(|it| &it.token);
            self.driver().swap_record(&record, token).await?;
        }
    }

    /// Waits out the lease of a process that has died. One that renews its lease is alive.
    pub async fn wait_for_lock(&mut self, run: &Run) -> Result<()> {
        let lock = |home: &Self| Some(home.record()?.holder(home.driver().now())?.clone());
        let first = lock(self);
        while let Some(now) = lock(self) {
            if Some(&now) != first.as_ref() {
                return Err(Error::new(format!(
                    "run {} is being run by {}",
                    self.id(run),
                    now.holder
                ))
                .hint("wait for it to stop, or end it with `regatta end`"));
            }
            sleep(POLL).await;
            self.refresh().await?;
        }
        Ok(())
    }

    pub fn is_locked(&self) -> bool {
        (self.record()).is_some_and(|record| record.holder(self.driver().now()).is_some())
    }

    /// Stores `record` and locks it, unless the record has moved since it was read.
    pub(crate) async fn lock(&self, record: Record) -> Result<Held<'_>> {
        let (actor, token) = (&self.fleet.caller().actor, self.stored.as_ref());
        let held = Held::take(
            self.driver(),
            actor,
            record,
            token.map(|it| it.token.clone()),
        );
        held.await
            .map_err(|error| error.hint(WHERE_KEPT))?
            .ok_or_else(|| {
                let name = &self.workflow.name;
                Error::new(format!(
                    "somebody else has just acted on workflow {name}, so nothing was run"
                ))
                .hint("`regatta runs` shows how it stands")
            })
    }

    pub(crate) fn record(&self) -> Option<&Record> {
        self.stored.as_ref().map(|stored| &stored.record)
    }

    /// A copy, or a first one.
    pub(crate) fn record_to_edit(&self) -> Record {
        let stored = self.record().cloned();
        stored.unwrap_or_else(|| self.driver().new_record())
    }

    async fn refresh(&mut self) -> Result<()> {
        self.stored = self.driver().read_record().await?;
        Ok(())
    }

    async fn ask(&self, run: &Run, asks: &[Ask]) -> Result<()> {
        let engine = self.fleet.engine(self.driver());
        let signal = |ask: &Ask| Signal {
            run: run.number,
            ask: ask.clone(),
            by: engine.actor.to_owned(),
            at: self.driver().now(),
        };
        let edited = engine.edit_gates(None, |gates| {
            gates
                .signals
                .retain(|it| it.run != run.number || !asks.contains(&it.ask));
            gates.signals.extend(asks.iter().map(signal));
        });
        edited.await.map(drop)
    }
}

/// The target that a first run is recorded on, and the others that may have the record.
fn candidates(project: &Project, workflow: &Workflow) -> Result<(usize, Vec<usize>)> {
    let names: Vec<&str> = project.targets.iter().map(|it| &*it.name).collect();
    if let Some(name) = &workflow.state_target {
        let origin = workflow.origin.within(&FieldPath::of(&["state", "target"]));
        let found = names.iter().position(|it| it == name);
        return found.map(|at| (at, Vec::new())).ok_or_else(|| {
            Error::new(format!("there is no target `{name}`"))
                .at(origin.place())
                .hint(suggestion(name, &names, "targets"))
        });
    }
    let mut all = Vec::new();
    for word in workflow
        .steps
        .iter()
        .flat_map(|it| target_words(&it.written))
    {
        let selection = Selection::new(project, &[], &[word.to_owned()]).ok();
        all.extend(selection.into_iter().flat_map(|it| it.targets));
    }
    if all.is_empty() {
        all.extend(0..names.len());
    }
    let mut seen = HashSet::new();
    all.retain(|&target| seen.insert(target));
    match all.split_first() {
        Some((first, others)) => Ok((*first, others.to_vec())),
        None => Err(Error::new("there is no target to record runs on")
            .at(workflow.origin.place())
            .hint("add `targets`")),
    }
}

fn target_words(step: &Value) -> Vec<&str> {
    let own = std::iter::once(&step["target"]).chain(items(&step["target"]));
    let own = own.map(text).filter(|word| !word.is_empty());
    own.chain(items(&step["steps"]).iter().flat_map(target_words))
        .collect()
}
