//! Runs a script as one graph.
//!
//! Every node runs, and reads from those before it whether it may do anything. So a step that is not
//! reached knows why, and one that handles a failure is a node like any other.

mod attempt;
mod keeping;
mod recall;
mod results;
mod trial;

use std::cell::{Cell, RefCell};

use futures::future::join_all;
use jiff::Timestamp;
use regatta_core::Error;
use regatta_core::digest::Digest;
use regatta_core::run::{Ask, StepState, Task};
use regatta_engine::{CancellationToken, runner};
use regatta_fleet::Fleet;
use serde_json::json;
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::Instant;

use self::results::Known;
use crate::event::{Event, Label};
use crate::script::{Action, Node, Script, Step, When};
use crate::session::Session;

/// Tasks that are at work, whatever the graph allows.
const MOST_AT_ONCE: usize = 512;

pub struct Execution<'a> {
    script: &'a Script,
    session: &'a Session<'a>,
    /// By step: what it met at its start, and what it passes on at its end.
    starts: Vec<Cell<Option<Start>>>,
    ends: Vec<Cell<Flow>>,
    /// By task.
    results: Vec<OnceCell<Known>>,
    slots: Semaphore,
    failures: RefCell<Vec<Failure>>,
    /// Where one failure stops all: that step, and the signal to the others.
    halted_by: Cell<Option<usize>>,
    halt: CancellationToken,
}

/// Why a step failed on one target. It is masked.
pub struct Failure {
    pub step: String,
    pub target: Option<String>,
    pub error: Error,
}

#[derive(Clone, Copy)]
struct Start {
    flow: Flow,
    at: Instant,
    /// Whether the step, or a group that it is in, has its turn in spite of a failure.
    is_after_failure: bool,
}

/// What comes down an edge. Of several, the greatest counts.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Flow {
    #[default]
    Clear,
    /// In a dry run: what comes first will change something, or could not be tried.
    Uncertain,
    /// Only from the start of a group to its members.
    Skipped,
    /// Something is held, paused or interrupted, so it is too early to say.
    Waiting,
    /// This step has failed, which fails the run whatever else waits.
    Failed(usize),
    /// A step that handles a failure waits, as for an approval, and so do those that need it.
    HandlerWaiting,
}

/// One step on one target.
#[derive(Clone, Copy)]
struct Job<'a> {
    at: usize,
    step: &'a Step,
    action: &'a Action,
    task: usize,
    target: Option<usize>,
}

impl<'a> Execution<'a> {
    /// The journal's run has the tasks of `script`. Those that have finished are not repeated.
    pub async fn run(script: &'a Script, session: &'a Session<'a>) -> Vec<Failure> {
        let tasks = session.journal.run().steps.len();
        let execution = Self {
            script,
            session,
            starts: vec![Cell::default(); script.steps.len()],
            ends: vec![Cell::default(); script.steps.len()],
            results: (0..tasks).map(|_| OnceCell::new()).collect(),
            slots: Semaphore::new(MOST_AT_ONCE),
            failures: RefCell::default(),
            halted_by: Cell::default(),
            halt: session.cancel.child_token(),
        };
        Box::pin(execution.recall_secrets()).await;
        let work = async |node: usize| {
            match script.graph.nodes()[node] {
                Node::Start(at) => execution.start(at).await,
                Node::End(at) => execution.end(at),
            }
            true
        };
        // Each step stops by itself, and has to say so first.
        let never = CancellationToken::new();
        runner::run(&script.graph, usize::MAX, &never, work, |_, _| {}).await;
        execution.failures.take()
    }

    async fn start(&self, at: usize) {
        let step = &self.script.steps[at];
        let needed = step.needs.iter().map(|&first| self.ends[first].get()).max();
        let needed = needed.unwrap_or_default();
        let is_dry = self.session.setting.is_dry;
        let own = match (step.when, needed) {
            (When::Failure, _) if is_dry => Flow::Uncertain,
            (When::Failure | When::Always, Flow::Failed(_)) => Flow::Clear,
            (When::Failure, Flow::Clear) => Flow::Skipped,
            _ => needed,
        };
        let of_group = step.group.and_then(|group| self.starts[group].get());
        let flow = of_group.map_or(own, |group| own.max(group.flow));
        let is_after_failure = flow == Flow::Clear
            && (matches!(needed, Flow::Failed(_))
                || of_group.is_some_and(|it| it.is_after_failure));
        let start = Start {
            flow,
            at: Instant::now(),
            is_after_failure,
        };
        self.starts[at].set(Some(start));

        let done = join_all(self.jobs(at).map(|job| self.task(job, start))).await;
        let done = done.into_iter().map(|flow| match flow {
            Flow::Waiting if is_after_failure => Flow::HandlerWaiting,
            other => other,
        });
        // A step that handles a failure does not undo it.
        let passed_on = done.chain([needed, flow]);
        let passed_on = passed_on.filter(|flow| *flow != Flow::Skipped).max();
        self.ends[at].set(passed_on.unwrap_or_default());
    }

    fn end(&self, at: usize) {
        if let Some(group) = self.script.steps[at].group {
            self.ends[group].update(|flow| flow.max(self.ends[at].get()));
        }
    }

    fn jobs(&self, at: usize) -> impl Iterator<Item = Job<'a>> + use<'a> {
        let step = &self.script.steps[at];
        step.action.iter().flat_map(move |action| {
            let each = step.tasks.clone().zip(action.places.each());
            each.map(move |(task, target)| Job {
                at,
                step,
                action,
                task,
                target,
            })
        })
    }

    async fn task(&self, job: Job<'a>, start: Start) -> Flow {
        let (journal, cancel, flow) = (&self.session.journal, self.stop(job), start.flow);
        if self.state(job).is_finished() {
            return Flow::Clear;
        }
        let _slot = self.slots.acquire().await;
        if start.is_after_failure {
            self.edit(job, |task| task.after_failure = true);
        }
        let is_paused = || journal.signal(|ask| matches!(ask, Ask::Pause { .. } | Ask::End));
        match flow {
            Flow::Waiting | Flow::HandlerWaiting => return flow,
            Flow::Failed(culprit) => {
                let culprit = &self.script.steps[culprit].name;
                let why = format!("not reached, because {culprit} failed");
                self.settle(job, StepState::Pending, &why);
                return flow;
            }
            _ if cancel.is_cancelled() || is_paused().is_some() => return self.unfinished(),
            Flow::Skipped => self.settle(job, StepState::Skipped, "nothing has failed"),
            _ if self.session.setting.is_dry => return Box::pin(self.try_out(job, flow)).await,
            Flow::Clear | Flow::Uncertain => Box::pin(self.perform(job)).await,
        }
        journal.flush().await;
        match self.state(job) {
            StepState::Succeeded | StepState::Skipped => Flow::Clear,
            StepState::Failed => Flow::Failed(job.at),
            _ => self.unfinished(),
        }
    }

    /// What a task passes on that has neither ended nor failed.
    fn unfinished(&self) -> Flow {
        self.halted_by.get().map_or(Flow::Waiting, Flow::Failed)
    }

    /// The steps that handle a failure are not halted by it.
    fn stop(&self, job: Job<'_>) -> &CancellationToken {
        let is_ordinary = |at: usize| self.script.steps[at].when == When::Success;
        if self.script.lineage(job.at).all(is_ordinary) {
            &self.halt
        } else {
            &self.session.cancel
        }
    }

    fn state(&self, job: Job<'_>) -> StepState {
        self.session.journal.run().steps[job.task].state
    }

    fn edit(&self, job: Job<'_>, edit: impl FnOnce(&mut Task)) {
        (self.session.journal).edit(|run| edit(&mut run.steps[job.task]));
    }

    fn settle(&self, job: Job<'_>, state: StepState, message: &str) {
        self.edit(job, |task| {
            task.state = state;
            task.message = self.session.secrets.hide(message);
            task.finished = task.started.map(|_| Timestamp::now());
        });
        let task = self.session.journal.run().steps[job.task].clone();
        self.tell(job, Event::Ended(&task));
    }

    fn fail(&self, job: Job<'_>, error: Error) {
        let error = error.masked(&self.session.secrets.mask());
        self.settle(job, StepState::Failed, &error.summary());
        let Label { step, target } = self.label(job);
        self.failures.borrow_mut().push(Failure {
            step: step.to_owned(),
            target: target.map(str::to_owned),
            error: error.at(job.step.origin.place()),
        });
        if self.session.setting.stops_at_failure {
            self.halted_by.update(|first| first.or(Some(job.at)));
            self.halt.cancel();
        }
    }

    fn label(&self, job: Job<'a>) -> Label<'a> {
        let targets = &self.session.fleet.project.targets;
        Label {
            step: &job.step.name,
            target: job.target.map(|at| targets[at].name.as_str()),
        }
    }

    fn tell(&self, job: Job<'_>, event: Event<'_>) {
        self.session.observer.step(self.label(job), event);
    }
}

/// The tasks of a run that has not begun.
pub async fn tasks(script: &Script, fleet: &Fleet) -> Vec<Task> {
    let mut tasks = Vec::new();
    for (step, action) in script.actions() {
        let inputs = action.declared.inputs(fleet).await;
        let digest = Digest::of(&json!([action.digest, inputs]));
        tasks.extend(action.places.each().into_iter().map(|target| Task {
            name: step.name.clone(),
            kind: action.kind.key.to_owned(),
            target: target.map(|at| fleet.project.targets[at].name.clone()),
            digest,
            state: StepState::Pending,
            attempts: 0,
            started: None,
            finished: None,
            message: String::new(),
            result: None,
            met_secrets: false,
            after_failure: false,
            generation: 0,
        }));
    }
    tasks
}
