//! Runs a rollout as one graph: releases, their soaks, and the ends of waves.
//!
//! Every node runs, and reads from those before it whether it may change anything. So a release that
//! cannot go knows why, and a failure within a wave's budget stops nothing.

mod admission;
mod ending;
mod recovery;
mod soak;
mod steps;
mod turn;

use std::collections::{HashMap, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use regatta_core::graph::{Graph, NodeId};
use regatta_core::wave::{Budget, OnFailure, Wave};
use regatta_core::{Error, Result};
use regatta_engine::{CancellationToken, Waiting, runner};
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::Instant;

pub use self::ending::{Ended, Ending, Ran};
pub use self::turn::DEFAULT_TIMEOUT;
use crate::course::{Course, Need, Obstacle};
use crate::{Company, Fleet, Key, Notice, Planned, Rollout};

/// Releases that are being changed or waited for, whatever their waves allow.
const MOST_AT_ONCE: usize = 512;

#[derive(Clone, Copy)]
pub struct Terms {
    pub waiting: Waiting,
    /// Instead of each app's own.
    pub timeout: Option<Duration>,
    /// Instead of each app's own.
    pub on_failure: Option<OnFailure>,
    /// The plan was shown some time ago, so every release is checked against it first.
    pub is_old: bool,
    /// If another run gets to a release first, end with [`Ending::Overtaken`], for the caller to
    /// plan afresh.
    pub gives_way: bool,
}

#[derive(Clone, Copy)]
enum Node {
    Release(Seat),
    Soak(Seat),
    /// The end of the new tries on those targets of a partition that failed in an earlier run.
    Retried,
    /// The steps after a wave, by its leg.
    After(usize),
    /// The end of the first `size` targets of a wave.
    Gate {
        leg: usize,
        size: usize,
    },
    Leftover(usize),
}

/// A release's place in the rollout.
#[derive(Clone, Copy)]
struct Seat {
    key: Key,
    leg: usize,
    position: usize,
}

/// One wave of one app.
struct Leg<'a> {
    course: &'a Course<'a>,
    wave: &'a Wave<'a>,
    slots: Semaphore,
    /// With partners: the first position that may not start yet.
    frontier: Option<usize>,
    /// Whether this wave or a later one has changes, so that its soak proves something.
    is_under_way: bool,
    /// Whether a later one has.
    is_followed: bool,
    /// What came of the steps before it.
    before: OnceCell<Result<()>>,
    /// Ends its soaks when a step has failed, and its steps when it has lost its health.
    halt: CancellationToken,
}

#[derive(Default)]
struct Tally {
    endings: HashMap<usize, Ending>,
    obstacles: HashMap<Key, Obstacle>,
    /// By app: why its remaining waves cannot go.
    shut: HashMap<usize, Obstacle>,
    budgets: Vec<Budget>,
    begun: HashSet<usize>,
    /// By app, once all of it has ended: the first obstacle among its releases.
    of_apps: HashMap<usize, Option<Obstacle>>,
    /// Releases that had worked at this version, and were found broken.
    broken_by_others: HashSet<usize>,
    /// Apps of which a step before or after a wave has failed.
    stopped_by_steps: HashSet<usize>,
    /// Releases for which the steps after their wave have passed in this run.
    passed_steps: HashSet<Key>,
}

struct Run<'a> {
    fleet: &'a Fleet,
    rollout: &'a Rollout<'a>,
    terms: Terms,
    started: Instant,
    /// Positions among the rollout's releases.
    planned: HashMap<Key, usize>,

    legs: Vec<Leg<'a>>,
    slots: Semaphore,
    tally: Mutex<Tally>,
}

impl Fleet {
    /// How each of the rollout's releases ended, in their order.
    pub async fn run(&self, rollout: &Rollout<'_>, terms: Terms) -> Result<Vec<Ended>> {
        if terms.waiting == Waiting::No {
            rollout.check_needs_no_waiting()?;
        }
        let run = Run::new(self, rollout, terms);
        let graph = run.graph();
        let work = |node: NodeId| {
            let (run, node) = (&run, graph.nodes()[node]);
            async move {
                run.work(node).await;
                true
            }
        };
        // Each release stops by itself, and has to close its record first.
        runner::run(
            &graph,
            usize::MAX,
            &CancellationToken::new(),
            work,
            |_, _| {},
        )
        .await;
        let mut undone = run.recover().await;
        run.withdraw_approvals(&undone).await;
        let mut endings = std::mem::take(&mut run.tally().endings);
        let ended = |at| Ended {
            ending: endings.remove(&at).unwrap_or(Ending::Untouched),
            undone: undone.remove(&at),
        };
        Ok((0..rollout.releases.len()).map(ended).collect())
    }
}

impl Rollout<'_> {
    /// A wave that is not waited for cannot protect the next.
    pub fn check_needs_no_waiting(&self) -> Result<()> {
        let changing: HashSet<Key> = (self.releases.iter().filter(|it| it.has_changes()))
            .filter_map(Planned::key)
            .collect();
        let spans_waves = |course: &Course| {
            let changes = |wave: &&Wave| course.keys(wave).any(|key| changing.contains(&key));
            course.waves.iter().filter(changes).count() > 1
        };
        let with_steps = self.courses.iter().find_map(|course| {
            let mut waves = course.waves.iter().filter(|wave| wave.rule.has_steps());
            waves.find(|wave| course.keys(wave).any(|key| changing.contains(&key)))
        });
        if let Some(wave) = with_steps.filter(|_| !self.order.skips_gates) {
            let name = &wave.rule.name;
            return Err(
                Error::usage(format!("--no-wait would pass by the steps of wave {name}"))
                    .hint("leave it out, or pass --skip-gates"),
            );
        }
        if self.order.skips_gates || !self.courses.iter().any(spans_waves) {
            return Ok(());
        }
        Err(
            Error::usage("--no-wait would let a bad release through every wave")
                .hint("leave it out, pick one wave with --target, or pass --skip-gates"),
        )
    }
}

impl<'a> Run<'a> {
    fn new(fleet: &'a Fleet, rollout: &'a Rollout<'a>, terms: Terms) -> Self {
        let positions = rollout.releases.iter().enumerate();
        let planned: HashMap<Key, usize> = positions
            .filter_map(|(at, it)| Some((it.key()?, at)))
            .collect();
        let mut run = Self {
            fleet,
            rollout,
            terms,
            started: Instant::now(),
            planned,
            legs: Vec::new(),
            slots: Semaphore::new(MOST_AT_ONCE),
            tally: Mutex::default(),
        };
        for course in &rollout.courses {
            let writes = |key| {
                run.release(key)
                    .is_some_and(|it| it.outline.as_ref().is_ok_and(|it| it.writes))
            };
            let last = (course.waves.iter()).rposition(|wave| course.keys(wave).any(writes));
            // Others roll out the waves that this course leaves off, and rely on these soaks.
            let last = match rollout.order.company {
                Company::Witnesses => last,
                Company::Partners => Some(course.waves.len()),
                Company::None => None,
            };
            for (at, wave) in course.waves.iter().enumerate() {
                let prospects: Vec<_> = course.keys(wave).map(|key| run.prospect(key)).collect();
                run.tally().budgets.push(Budget::new(wave, &prospects));
                run.legs.push(Leg {
                    course,
                    wave,
                    slots: Semaphore::new(wave.parallel),
                    frontier: run.frontier(course, wave),
                    is_under_way: last.is_some_and(|last| at <= last),
                    is_followed: last.is_some_and(|last| at < last),
                    before: OnceCell::new(),
                    halt: fleet.caller.cancel.child_token(),
                });
            }
        }
        run
    }

    fn graph(&self) -> Graph<Node> {
        let (mut graph, mut releases) = (Graph::default(), HashMap::new());
        let mut gates = HashMap::<usize, NodeId>::new();
        for (leg, Leg { course, wave, .. }) in self.legs.iter().enumerate() {
            let seats: Vec<_> = (course.keys(wave).enumerate())
                .map(|(position, key)| Seat { key, leg, position })
                .collect();
            let mut size = 0;
            for partition in seats.chunks(wave.partition_size) {
                size += partition.len();
                let gate = graph.add(Node::Gate { leg, size });
                let before = gates.insert(course.app, gate);
                let retried = graph.add(Node::Retried);
                for &seat in partition {
                    let (release, soak) =
                        (graph.add(Node::Release(seat)), graph.add(Node::Soak(seat)));
                    graph.require(release, before);
                    // If those recover, the budget that they have used up is free again.
                    let budget = &self.tally().budgets[leg];
                    if budget.has_failed(seat.position) {
                        graph.require(retried, [release]);
                    } else if !budget.admits(seat.position) {
                        graph.require(release, [retried]);
                    }
                    graph.require(soak, [release]);
                    graph.require(gate, [soak]);
                    releases.insert(seat.key, release);
                }
                if size == seats.len() && !wave.rule.after.is_empty() {
                    let after = graph.add(Node::After(leg));
                    graph.require(after, partition.iter().map(|seat| releases[&seat.key]));
                    graph.require(gate, [after]);
                }
            }
        }
        for (&key, &node) in &releases {
            let first = |need| match need {
                Need::Release(key) => releases.get(&key),
                Need::App(app) => gates.get(&app),
            };
            graph.require(node, self.needs(key).into_iter().filter_map(first).copied());
        }
        for at in
            (0..self.rollout.releases.len()).filter(|&at| self.rollout.releases[at].app.is_none())
        {
            let node = graph.add(Node::Leftover(at));
            graph.require(node, gates.values().copied());
        }
        graph
    }

    async fn work(&self, node: Node) {
        match node {
            Node::Release(seat) => match self.planned.get(&seat.key) {
                Some(&at) => self.admit(seat, at).await,
                None => self.witness(seat),
            },
            Node::Soak(seat) => {
                let Leg {
                    wave, is_under_way, ..
                } = &self.legs[seat.leg];
                let is_proving = *is_under_way
                    && self.terms.waiting == Waiting::ForHealth
                    && !self.rollout.order.skips_gates
                    && !self.tally().obstacles.contains_key(&seat.key);
                if self.terms.waiting == Waiting::No {
                    Box::pin(self.look_back(seat)).await;
                }
                if let Some((soak, &at)) = wave.rule.soak.zip(self.planned.get(&seat.key))
                    && is_proving
                    && let Some(ending) = Box::pin(self.soak(seat, at, soak)).await
                {
                    self.settle(seat, at, ending);
                    if !wave.rule.after.is_empty() && self.has_failed(seat.leg) {
                        self.legs[seat.leg].halt.cancel();
                    }
                }
            }
            Node::Retried => {}
            Node::After(leg) => Box::pin(self.steps_after(leg)).await,
            Node::Gate { leg, size } => {
                let (Leg { course, wave, .. }, mut tally) = (&self.legs[leg], self.tally());
                let keys = course.keys(wave).take(size);
                let found: Vec<_> = keys
                    .filter_map(|key| tally.obstacles.get(&key).cloned())
                    .collect();
                let refuted = (self.refuted(leg, &tally)).filter(|_| size == wave.targets.len());
                if let Some(obstacle) = Obstacle::past_budget(&found, wave.tolerate).or(refuted) {
                    tally.shut.entry(course.app).or_insert(obstacle);
                }
            }
            // What replaces a leftover has to work before that goes.
            Node::Leftover(at) => {
                let obstacle = self
                    .tally()
                    .obstacles
                    .values()
                    .max_by_key(|it| it.severity)
                    .cloned();
                let ending = match obstacle {
                    Some(obstacle) => Ending::Blocked(obstacle),
                    None => Box::pin(self.turn(at, None)).await,
                };
                self.end(at, ending);
            }
        }
    }

    fn end(&self, at: usize, ending: Ending) {
        let release = &self.rollout.releases[at];
        self.fleet.tell(Notice::Ended {
            release,
            ending: &ending,
        });
        self.tally().endings.insert(at, ending);
    }

    fn release(&self, key: Key) -> Option<&'a Planned> {
        Some(&self.rollout.releases[*self.planned.get(&key)?])
    }

    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
