//! The steps of one release as a graph: its changes, and the waits between them.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use regatta_core::driver::{Finish, Receipt, Terms};
use regatta_core::error::Category;
use regatta_core::graph::{Graph, NodeId};
use regatta_core::hook;
use regatta_core::object::ObjectId;
use regatta_core::order::Until;
use regatta_core::plan::{Change, Plan, Stage, Verb};
use regatta_core::record::Seal;
use regatta_core::span::Span;
use regatta_core::wait::Decision;
use regatta_core::{Error, Result};
use tokio::time::{Instant, timeout, timeout_at};

use crate::lock::Held;
use crate::monitor::Monitor;
use crate::{Engine, Event, runner};

/// A driver limits its own requests. This bounds what a stop has to wait for.
const MOST_AT_ONCE: usize = 128;

/// How far one change got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Progress {
    #[default]
    Skipped,
    /// It was sent, and the run ended before the answer came.
    Started,
    Failed,
    Made(Option<Seal>),
}

pub enum Step<'a> {
    /// The change at this position in the plan.
    Make(usize),
    /// Waits for one object to be healthy, or for the whole release.
    Await(Option<&'a ObjectId>),
    /// Ends the stage in which the hooks of this event have run.
    Conclude(hook::Event),
    /// Joins one stage to the next.
    Join,
}

pub fn graph(plan: &Plan, waits: bool) -> Result<Graph<Step<'_>>> {
    let mut graph = Graph::default();
    let makes: HashMap<_, NodeId> = (plan.changes.iter().enumerate())
        .map(|(at, change)| (change.preview.key(), graph.add(Step::Make(at))))
        .collect();
    let mut awaits: HashMap<&ObjectId, NodeId> = HashMap::new();
    for change in &plan.changes {
        for edge in &change.after {
            let mut first = makes.get(&(&edge.after, None)).copied();
            if waits && edge.until == Until::Healthy {
                first = Some(*awaits.entry(&edge.after).or_insert_with(|| {
                    let node = graph.add(Step::Await(Some(&edge.after)));
                    graph.require(node, first);
                    node
                }));
            }
            graph.require(makes[&change.preview.key()], first);
        }
    }

    let stages: BTreeSet<Stage> = plan
        .changes
        .iter()
        .map(|change| change.stage)
        .chain([Stage::Write])
        .collect();
    let mut previous = None;
    for stage in stages {
        let changes = || plan.changes.iter().filter(|change| change.stage == stage);
        let end = graph.add(match changes().find_map(|change| change.preview.hook) {
            Some(event) => Step::Conclude(event),
            None if waits && stage == Stage::Write => Step::Await(None),
            None => Step::Join,
        });
        graph.require(end, previous);
        if stage == Stage::Write {
            for &node in awaits.values() {
                graph.require(node, previous);
            }
        }
        for change in changes() {
            let node = makes[&change.preview.key()];
            graph.require(end, [node]);
            graph.require(node, previous);
            // Hooks run one at a time.
            if change.preview.hook.is_some() {
                previous = Some(node);
            }
        }
        previous = Some(end);
    }

    let Some(cycle) = graph.cycle() else {
        return Ok(graph);
    };
    let names: Vec<String> = cycle
        .iter()
        .filter_map(|&node| subject(plan, &graph.nodes()[node]))
        .map(ObjectId::to_string)
        .collect();
    Err(
        Error::new(format!("these wait for each other: {}", names.join(", ")))
            .hint("apply them in two steps"),
    )
}

fn subject<'a>(plan: &'a Plan, step: &Step<'a>) -> Option<&'a ObjectId> {
    match step {
        Step::Make(at) => Some(&plan.changes[*at].preview.id),
        Step::Await(id) => *id,
        Step::Conclude(_) | Step::Join => None,
    }
}

/// What has come of the steps so far.
#[derive(Default)]
pub struct Tally {
    pub progress: Vec<Progress>,
    pub errors: Vec<Error>,
    pub holds: Vec<(ObjectId, String)>,
    /// How many steps have succeeded.
    pub passed: usize,
}

pub struct Steps<'a> {
    pub engine: Engine<'a>,
    pub plan: &'a Plan,
    pub graph: &'a Graph<Step<'a>>,
    /// `None` if nothing is written.
    pub lock: Option<&'a Held<'a>>,
    /// `None` if nothing is waited for.
    pub monitor: Option<&'a Monitor<'a>>,
    pub timeout: Duration,
    pub tally: Mutex<Tally>,
}

impl Steps<'_> {
    pub async fn run(&self) {
        self.tally().progress = vec![Progress::Skipped; self.plan.changes.len()];
        // The time to become healthy starts with the objects' first step, after the pre hooks.
        let (steps, started) = (self.graph.nodes(), &OnceLock::new());
        let deadline = move || *started.get_or_init(Instant::now) + self.timeout;
        let work = |node: NodeId| async move {
            let result = match steps[node] {
                Step::Make(at) => {
                    if self.plan.changes[at].stage == Stage::Write {
                        started.get_or_init(Instant::now);
                    }
                    self.make(at).await
                }
                Step::Await(only) => self.wait(only, deadline()).await,
                Step::Conclude(event) => self.conclude(event).await.map(|()| true),
                Step::Join => Ok(true),
            };
            let mut tally = self.tally();
            let passed = result.unwrap_or_else(|error| {
                tally.errors.push(error.masked(&self.plan.mask));
                false
            });
            tally.passed += usize::from(passed);
            passed
        };
        let skip = |node: NodeId, failed: NodeId| {
            if let Step::Make(at) = steps[node] {
                let after = subject(self.plan, &steps[failed]);
                self.engine.report(Event::Skipped {
                    change: &self.plan.changes[at],
                    after,
                });
            }
        };
        runner::run(self.graph, MOST_AT_ONCE, self.engine.cancel, work, skip).await;
    }

    /// False if it was interrupted.
    async fn make(&self, at: usize) -> Result<bool> {
        let change = &self.plan.changes[at];
        self.check_lock()?;
        self.tally().progress[at] = Progress::Started;
        self.engine.report(Event::Started(change));
        let made = match (self.lock, change.preview.hook) {
            (None, _) => Ok(Some(Receipt::default())),
            (_, None) => self.write_when_known(change).await,
            (_, Some(_)) => {
                (Box::pin(self.run_hook(change)).await).map(|ended| ended.then(Receipt::default))
            }
        };
        match made {
            Ok(None) => Ok(false),
            Ok(Some(receipt)) => {
                self.tally().progress[at] = Progress::Made(receipt.seal);
                self.engine.report(Event::Made(change));
                if let Some(warning) = receipt.warning {
                    let warning = warning.masked(&self.plan.mask);
                    self.engine.report(Event::Warned(&warning));
                }
                self.monitor
                    .inspect(|monitor| monitor.wrote(&change.preview.id, receipt.stamp));
                Ok(true)
            }
            Err(error) => {
                self.tally().progress[at] = Progress::Failed;
                self.engine.report(Event::Failed(change));
                let error = error.about(&change.preview.id);
                let Some(event) = change.preview.hook else {
                    return Err(error);
                };
                let uncleared = self.clear_hooks(event).await.err();
                Err(uncleared.into_iter().fold(error.context(event), Error::and))
            }
        }
    }

    /// `None` if it was interrupted while it waited for a value from another object.
    async fn write_when_known(&self, change: &Change) -> Result<Option<Receipt>> {
        if change.computed.contains(&None) {
            let values = self.engine.driver.await_values(change, self.timeout);
            let Some(known) = self.engine.cancel.run_until_cancelled(values).await else {
                return Ok(None);
            };
            known.and_then(|()| self.check_lock())?;
        }
        self.write(change).await.map(Some)
    }

    pub(crate) async fn write(&self, change: &Change) -> Result<Receipt> {
        let driver = self.engine.driver;
        let terms = Terms {
            finish: self.finish(change),
            timeout: self.timeout,
        };
        let limit = self.timeout + driver.time_to_undo();
        let made = timeout(limit, driver.make(change, terms)).await;
        made.unwrap_or_else(|_| Err(self.overdue(change)))
    }

    pub(crate) fn check_lock(&self) -> Result<()> {
        self.lock.map_or(Ok(()), Held::check)
    }

    /// A namespace can take minutes to empty, and may hold the record that this run has to close.
    fn finish(&self, change: &Change) -> Finish {
        let makes_way = change.stage == Stage::Write;
        if makes_way || (self.monitor.is_some() && !change.preview.id.is_namespace()) {
            Finish::Gone
        } else {
            Finish::Accepted
        }
    }

    fn overdue(&self, change: &Change) -> Error {
        let verb = change.preview.action.verb();
        let error = Error::new(format!(
            "the {} is not done after {}",
            verb.word(),
            Span(self.timeout)
        ));
        match verb {
            Verb::Update => error.hint("run again to continue, with a longer --timeout"),
            _ => error.hint(format!(
                "{}; run again, or with a longer --timeout",
                self.engine.driver.usual_delay()
            )),
        }
    }

    /// False if a person has to act.
    async fn wait(&self, only: Option<&ObjectId>, deadline: Instant) -> Result<bool> {
        let Some(monitor) = self.monitor else {
            return Ok(true);
        };
        let Some(decision) = self
            .engine
            .cancel
            .run_until_cancelled(timeout_at(deadline, monitor.decision(only)))
            .await
        else {
            return Ok(false);
        };
        let late = |(id, why)| {
            (
                id,
                format!("not healthy after {}: {why}", Span(self.timeout)),
            )
        };
        let failures = match decision.ok().transpose()? {
            Some(Decision::Pass) => return Ok(true),
            Some(Decision::Held(holds)) => {
                self.tally().holds.extend(holds);
                return Ok(false);
            }
            Some(Decision::Fail(failures)) => failures,
            Some(Decision::Wait) | None => monitor.unready().into_iter().map(late).collect(),
        };
        Error::all(
            failures
                .into_iter()
                .map(|(id, why)| Error::of(Category::Unhealthy, why).about(&id)),
        )
        .map(|()| true)
    }

    pub(crate) fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
