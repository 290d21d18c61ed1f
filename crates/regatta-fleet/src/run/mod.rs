//! Runs a rollout as one graph: releases, their soaks, and the ends of waves.
//!
//! Every node runs, and reads from those before it whether it may change anything. So a release that
//! cannot go knows why, and a failure within a wave's budget stops nothing.

mod ending;
mod recovery;
mod steps;
mod turn;

use std::collections::{HashMap, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use regatta_core::driver::Depth;
use regatta_core::graph::{Graph, NodeId};
use regatta_core::wave::{Budget, OnFailure, Prospect, Wave};
use regatta_core::{Error, Result};
use regatta_engine::{CancellationToken, Waiting, runner};
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::Instant;

pub use self::ending::{Ended, Ending, Ran};
pub use self::turn::DEFAULT_TIMEOUT;
use crate::assessed::Fallback;
use crate::course::{Course, Need, Obstacle, Severity, dependencies, dependents};
use crate::{Aim, Company, Fleet, Key, Notice, Outline, Planned, Rollout};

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

impl Leg<'_> {
    fn crowding(&self, seat: Seat, release: &Planned) -> Option<Obstacle> {
        let is_behind =
            release.has_changes() && self.frontier.is_some_and(|it| seat.position >= it);
        is_behind.then(|| {
            Obstacle::delay(&release.address, "earlier targets of its wave go first").general()
        })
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
                for &seat in partition {
                    let (release, soak) =
                        (graph.add(Node::Release(seat)), graph.add(Node::Soak(seat)));
                    graph.require(release, before);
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
            Node::After(leg) => Box::pin(self.steps_after(leg)).await,
            Node::Gate { leg, size } => {
                let (Leg { course, wave, .. }, mut tally) = (&self.legs[leg], self.tally());
                let keys = course.keys(wave).take(size);
                let found: Vec<_> = keys
                    .filter_map(|key| tally.obstacles.get(&key).cloned())
                    .collect();
                if let Some(obstacle) = Obstacle::past_budget(&found, wave.tolerate) {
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

    async fn admit(&self, seat: Seat, at: usize) {
        let release = &self.rollout.releases[at];
        if let (true, Ok(outline), Some(refusal)) = (
            self.fleet.settings.served,
            &release.outline,
            release.refusal(),
        ) {
            let asked = Box::pin(self.ask(release, outline, refusal.summary())).await;
            return self.settle(seat, at, asked.unwrap_or_else(Ending::Failed));
        }
        if let Some(error) = release.outline.as_ref().err().or(release.refusal()) {
            return self.settle(seat, at, Ending::Failed(error.clone()));
        }
        let _slot = self.legs[seat.leg].slots.acquire().await;
        let Some(obstacle) = self.obstacle(seat, release) else {
            let ending = Box::pin(self.turn(at, Some(seat))).await;
            let had_worked = |it: &Outline| !it.past.is_new && it.past.settled == Some(it.version);
            if ending.error().is_some() && release.outline.as_ref().is_ok_and(had_worked) {
                self.tally().broken_by_others.insert(at);
            }
            return self.settle(seat, at, ending);
        };
        self.tally().obstacles.insert(seat.key, obstacle.clone());
        let is_reached = obstacle.severity != Severity::Failure
            && !self.tally().shut.contains_key(&seat.key.app);
        let hold = (release.outline.as_ref().ok()).and_then(|it| it.hold.clone());
        let ending = match hold {
            Some(hold) if is_reached => Ending::Held(hold),
            _ if release.has_changes() => Ending::Blocked(obstacle),
            _ => Ending::Untouched,
        };
        self.end(at, ending);
    }

    /// What keeps a release from its turn: an earlier wave, a dependency, or its wave's budget.
    fn obstacle(&self, seat: Seat, release: &Planned) -> Option<Obstacle> {
        if self.terms.waiting == Waiting::DryRun {
            return None;
        }
        let Tally {
            obstacles,
            shut,
            budgets,
            of_apps,
            ..
        } = &mut *self.tally();
        let of = |key: Key| match self.rollout.witnesses.get(&key) {
            Some(witness) => witness.obstacle(None),
            None => obstacles.get(&key).cloned(),
        };
        let needed = |need: Need| match need {
            Need::Release(key) => of(key),
            Need::App(app) => (of_apps.entry(app))
                .or_insert_with(|| need.keys(&self.fleet.project).find_map(of))
                .clone(),
        };
        let spent = || {
            let (Leg { course, wave, .. }, budget) = (&self.legs[seat.leg], &budgets[seat.leg]);
            let is_barred = release.has_changes() && !budget.admits(seat.position);
            let culprit = course
                .keys(wave)
                .nth(budget.culprit().filter(|_| is_barred)?)?;
            let earlier = || Obstacle::failure(&self.fleet.address(culprit), "in an earlier run");
            Some(of(culprit).unwrap_or_else(earlier))
        };
        (shut.get(&seat.key.app).cloned())
            .or_else(|| self.needs(seat.key).into_iter().find_map(needed))
            .or_else(spent)
            .or_else(|| self.legs[seat.leg].crowding(seat, release))
    }

    fn needs(&self, key: Key) -> Vec<Need> {
        match self.rollout.order.aim {
            Aim::Apply => dependencies(&self.fleet.project, key).collect(),
            Aim::Destroy => dependents(&self.fleet.project, key).collect(),
            Aim::Rollback(_) => Vec::new(),
        }
    }

    /// Without a wait, a wave that has nothing left to do still has to work before the next one goes.
    async fn look_back(&self, seat: Seat) {
        let Leg {
            wave, is_followed, ..
        } = &self.legs[seat.leg];
        let is_own =
            self.planned.contains_key(&seat.key) && !self.tally().obstacles.contains_key(&seat.key);
        if *is_followed && is_own && !self.rollout.order.skips_gates {
            let (_slot, visit) = (
                self.slots.acquire().await,
                self.fleet.call_on(seat.key.target),
            );
            let found = visit
                .assess(seat.key.app, Fallback::None, Depth::Quick)
                .await;
            let found = found.obstacle(Some(wave.rule));
            self.tally()
                .obstacles
                .extend(found.map(|it| (seat.key, it)));
        }
    }

    /// A release that is not selected counts as it stands.
    fn witness(&self, seat: Seat) {
        let Leg {
            wave, is_under_way, ..
        } = &self.legs[seat.leg];
        let rule = Some(wave.rule).filter(|_| *is_under_way);
        let found = (self.rollout.witnesses.get(&seat.key)).and_then(|it| it.obstacle(rule));
        self.tally()
            .obstacles
            .extend(found.map(|obstacle| (seat.key, obstacle)));
    }

    /// Of a wave's unfinished targets only the first `parallel` may run. Every process counts alike.
    fn frontier(&self, course: &Course, wave: &Wave) -> Option<usize> {
        let is_theirs = |key| {
            let witness = self
                .rollout
                .witnesses
                .get(&key)
                .filter(|it| it.hold.is_none());
            witness
                .and_then(|it| it.obstacle(None))
                .is_some_and(|it| it.severity == Severity::Hold)
        };
        let is_ours = |key| {
            let outline = self.release(key).and_then(|it| it.outline.as_ref().ok());
            outline.is_some_and(|it| it.writes && it.hold.is_none())
        };
        let is_shared =
            self.rollout.order.company == Company::Partners && course.keys(wave).any(is_theirs);
        let mut unfinished = course
            .keys(wave)
            .enumerate()
            .filter(|&(_, key)| is_ours(key) || is_theirs(key));
        unfinished
            .nth(wave.parallel)
            .filter(|_| is_shared)
            .map(|(position, _)| position)
    }

    fn prospect(&self, key: Key) -> Prospect {
        match (
            self.release(key).map(|it| &it.outline),
            self.rollout.witnesses.get(&key),
        ) {
            (Some(Ok(outline)), _) if outline.refusal.is_some() && !self.fleet.settings.served => {
                Prospect::Doomed
            }
            (Some(Ok(outline)), _) if outline.past.has_failed => Prospect::Failed,
            (Some(Err(_)), _) => Prospect::Doomed,
            (None, Some(witness)) if witness.status.is_err() => Prospect::Doomed,
            (None, Some(witness))
                if witness
                    .obstacle(None)
                    .is_some_and(|it| it.severity == Severity::Failure) =>
            {
                Prospect::Failed
            }
            _ => Prospect::Fine,
        }
    }

    /// Counts what came of a release's own turn or soak.
    fn settle(&self, seat: Seat, at: usize, ending: Ending) {
        let obstacle = ending.obstacle(&self.rollout.releases[at].address);
        let mut tally = self.tally();
        match obstacle.as_ref().map(|it| it.severity) {
            None => tally.budgets[seat.leg].note(seat.position, false),
            Some(Severity::Failure) => tally.budgets[seat.leg].note(seat.position, true),
            Some(_) => {}
        }
        tally
            .obstacles
            .extend(obstacle.map(|obstacle| (seat.key, obstacle)));
        drop(tally);
        self.end(at, ending);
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
