//! A run that is about to start or to go on: its preview, and its course under the lock.

use std::collections::HashMap;
use std::pin::pin;

use regatta_core::record::Record;
use regatta_core::run::{Ask, Log, Run, RunState, Signal, StepState, Task};
use regatta_core::{Error, Result};
use regatta_fleet::Fleet;
use regatta_source::project::{Project, Vars, Workflow, suggestion};
use regatta_source::template::VARS;
use serde_json::{Map, json};

use crate::event::Observer;
use crate::execution::{Execution, Failure, tasks};
use crate::home::Home;
use crate::journal::Journal;
use crate::script::{Owner, Script};
use crate::session::{Session, Setting};

/// A workflow whose steps are sound.
pub struct Checked(Script);

pub struct Launch<'a> {
    home: &'a Home<'a>,
    /// With the run's variables.
    fleet: Fleet,
    script: Script,
    earlier: Log,
    signals: Vec<Signal>,
    pub run: Run,
    /// How the file differs from the one that the run began with.
    pub notes: Vec<String>,
    /// Whether it would now do something that it was not about to do before.
    pub has_news: bool,
}

/// What came of a run, or of its preview.
pub struct Outcome {
    pub run: Run,
    pub failures: Vec<Failure>,
}

impl Checked {
    /// Asks no target.
    pub fn new(project: &Project, workflow: &Workflow) -> Result<Self> {
        Script::compile(&workflow.steps, project, Owner::Workflow).map(Self)
    }
}

impl<'a> Launch<'a> {
    /// A new run. Unless it `is_dry`, the one before has to be over.
    pub async fn start(
        home: &'a Home<'a>,
        checked: Checked,
        given: Vars,
        is_dry: bool,
    ) -> Result<Self> {
        let (workflow, script, runs) = (home.workflow, checked.0, home.runs());
        check_vars(home, &script, &given)?;
        if let Some(last) = runs.last().filter(|it| it.state.is_unfinished() && !is_dry) {
            let (name, id) = (&workflow.name, home.id(last));
            return Err(Error::new(format!("run {id} is {}", last.state.word())).hint(format!(
                "continue it with `regatta resume --run {name}`, or give it up with `regatta end {name}`"
            )));
        }
        let fleet = with_vars(home, given);
        let number = runs.last().map_or(1, |last| last.number.saturating_add(1));
        let run = Run {
            number,
            started: home.driver().now(),
            ..new_run(&script, &fleet).await
        };
        Ok(Self {
            earlier: Log { runs, ..log(home) },
            home,
            fleet,
            script,
            run,
            signals: Vec::new(),
            notes: Vec::new(),
            has_news: true,
        })
    }

    /// `stopped`, which nobody is running, from its unfinished steps on.
    pub async fn resume(home: &'a Home<'a>, checked: Checked, stopped: Run) -> Self {
        let (script, fleet) = (checked.0, with_vars(home, stopped.vars.clone()));
        let (mut earlier, mut signals) = (log(home), home.signals().to_vec());
        earlier.runs.pop();
        signals.retain(|signal| matches!(signal.ask, Ask::Approve { .. }));
        let mut launch = Self {
            run: Run {
                state: RunState::Running,
                vars: fleet.vars().clone(),
                finished: None,
                message: String::new(),
                steps: tasks(&script, &fleet).await,
                ..stopped
            },
            home,
            fleet,
            script,
            earlier,
            signals,
            notes: Vec::new(),
            has_news: false,
        };
        launch.take_up(&stopped.steps);
        launch
    }

    /// The names of the steps that each of the run's tasks waits for.
    pub fn needs(&self) -> Vec<Vec<&str>> {
        let steps = &self.script.steps;
        let actions = (0..steps.len()).filter(|&at| steps[at].action.is_some());
        let each = actions.flat_map(|at| {
            let needs = self.script.lineage(at).flat_map(|it| &steps[it].needs);
            let names: Vec<&str> = needs.map(|&first| &*steps[first].name).collect();
            std::iter::repeat_n(names, steps[at].tasks.len())
        });
        each.collect()
    }

    /// Writes nothing, and sends no request that has a side effect.
    pub async fn preview(&self, observer: &dyn Observer) -> Outcome {
        let journal =
            Journal::unstored(self.earlier.clone(), self.run.clone(), self.signals.clone());
        let session = Session::new(&self.fleet, observer, self.setting(true), journal);
        let failures = Execution::run(&self.script, &session).await;
        let run = session.journal.run().clone();
        Outcome { run, failures }
    }

    pub async fn go(&self, observer: &dyn Observer) -> Result<Outcome> {
        let journal = Journal::stored(self.earlier.clone(), self.run.clone(), self.signals.clone());
        let driver = self.home.driver();
        let mut record = self.home.record_to_edit();
        (record.log, record.gates.signals) = (Some(journal.log()), self.signals.clone());
        let held = self.home.lock(record).await?;

        // A target that was down during the preview may be back.
        self.fleet.forget_outages();
        let session = Session::new(&self.fleet, observer, self.setting(false), journal);
        let mut work = pin!(Execution::run(&self.script, &session));
        let ending = async {
            session.journal.asked_to_end().await;
            session.cancel.cancel();
            std::future::pending().await
        };
        let failures = tokio::select! {
            biased;
            lost = session.journal.keep(&held) => {
                session.cancel.cancel();
                work.await;
                return Err(lost);
            }
            failures = ending => failures,
            failures = &mut work => failures,
        };

        let (ended, paused) = (
            session.journal.signal(|ask| *ask == Ask::End),
            session
                .journal
                .signal(|ask| matches!(ask, Ask::Pause { .. })),
        );
        session.journal.edit(|run| {
            (run.state, run.message) = conclusion(run, paused, session.cancel.is_cancelled());
            run.finished = Some(driver.now());
            if let Some(signal) = ended.filter(|_| run.state != RunState::Succeeded) {
                run.end(&signal.by, driver.now());
            }
        });
        let log = Some(session.journal.log());
        held.release(Record {
            log,
            ..held.record()
        })
        .await?;
        let run = session.journal.run().clone();
        Ok(Outcome { run, failures })
    }

    fn setting(&self, is_dry: bool) -> Setting {
        let workflow = self.home.workflow;
        let run = json!({"workflow": workflow.name, "number": self.run.number});
        Setting {
            name: workflow.name.clone(),
            labels: workflow.labels.clone(),
            variables: Map::from_iter([("run".to_owned(), run)]),
            is_dry,
            ..Setting::default()
        }
    }

    /// A task that has finished stays so, whatever the file says now, unless it ran because of a
    /// failure that is about to be tried again.
    fn take_up(&mut self, before: &[Task]) {
        let identity = |it: &Task| (it.name.clone(), it.target.clone(), it.kind.clone());
        let mut left: HashMap<_, _> = before.iter().map(|old| (identity(old), old)).collect();
        for task in &mut self.run.steps {
            let old = left.remove(&identity(task));
            let is_changed = old.is_none_or(|old| old.digest != task.digest);
            let finished = old.filter(|it| it.state.is_finished() && !it.after_failure);
            let remark = match (old, finished) {
                (_, Some(_)) => "has changed since it finished, and is not repeated",
                (Some(_), None) => "has changed, and runs as it is now",
                (None, None) => "is new, and runs",
            };
            self.notes
                .extend(is_changed.then(|| format!("step {task} {remark}")));
            self.has_news |= is_changed && finished.is_none();
            if let Some(old) = finished {
                task.clone_from(old);
            } else if let Some(old) = old {
                task.attempts = old.attempts;
                task.generation = old.generation.saturating_add(old.after_failure.into());
            }
        }
        for gone in before
            .iter()
            .filter(|old| left.contains_key(&identity(old)))
        {
            self.notes
                .push(format!("step {gone} is no longer in the file"));
            // It may have been the approval or the check that others waited for.
            self.has_news |= gone.state != StepState::Succeeded;
        }
    }
}

/// With the variables of `fleet`.
pub async fn new_run(script: &Script, fleet: &Fleet) -> Run {
    Run {
        number: 1,
        nonce: regatta_engine::nonce(),
        state: RunState::Running,
        vars: fleet.vars().clone(),
        by: fleet.caller().actor.clone(),
        started: jiff::Timestamp::now(),
        finished: None,
        message: String::new(),
        steps: tasks(script, fleet).await,
    }
}

fn with_vars(home: &Home<'_>, given: Vars) -> Fleet {
    let defaults =
        (home.workflow.vars.iter()).filter_map(|(name, it)| Some((name.clone(), it.clone()?)));
    home.fleet.with_vars(defaults.chain(given).collect())
}

fn log(home: &Home<'_>) -> Log {
    (home.record().and_then(|record| record.log.clone())).unwrap_or_default()
}

fn conclusion(run: &Run, pause: Option<Signal>, is_cancelled: bool) -> (RunState, String) {
    let first = |state| {
        let task = run.steps.iter().find(|task| task.state == state)?;
        Some(format!("{task}: {}", task.message))
    };
    match (first(StepState::Failed), pause) {
        _ if run.steps.iter().all(|task| task.state.is_finished()) => {
            (RunState::Succeeded, String::new())
        }
        _ if is_cancelled => (RunState::Interrupted, String::new()),
        (Some(failure), _) => (RunState::Failed, failure),
        (None, Some(pause)) => (RunState::Held, pause.to_string()),
        (None, None) => (RunState::Held, first(StepState::Held).unwrap_or_default()),
    }
}

/// After a slip in a variable's name, its default would be used.
fn check_vars(home: &Home<'_>, script: &Script, given: &Vars) -> Result<()> {
    let (project, declared) = (&home.fleet.project, &home.workflow.vars);
    let is_unknown = |(name, value): &(&String, &String)| {
        let mut references = script.actions().flat_map(|(_, it)| &it.references);
        let one = Vars::from([((*name).clone(), (*value).clone())]);
        !declared.contains_key(*name)
            && !references.any(|it| it.may_read(VARS, name))
            && project.check_vars(&one).is_err()
    };
    let names = declared.keys().chain(&project.declared_vars);
    let names: Vec<&str> = names.map(String::as_str).collect();
    Error::all(given.iter().filter(is_unknown).map(|(name, _)| {
        Error::usage(format!("nothing uses the variable `{name}`")).hint(suggestion(
            name,
            &names,
            "variables",
        ))
    }))
}
