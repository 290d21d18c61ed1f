//! Plans every selected release, and looks at the others that it has to wait for.

mod planner;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures::{StreamExt, stream};
use regatta_core::binding::Binding;
use regatta_core::driver::Depth;
use regatta_core::gate::{Gate, Hold, Pause};
use regatta_core::plan::{Address, Counts};
use regatta_core::planner::Permits;
use regatta_core::wave::{Amount, OnFailure, Partitioning, Rule, Strategy};
use regatta_core::{Error, Result};
use regatta_engine::{Intent, Prepared, Request};
use regatta_kube::{Foreseen, Opening};

pub use self::planner::target_pause;
use self::planner::{Findings, Planner, by_release};
use crate::course::{Course, dependencies};
use crate::open::{Inputs, Opened, TARGETS_AT_ONCE, Visit};
use crate::outline::{Lists, Outline};

use crate::{Assessed, Destination, Fleet, Key, Selection};

/// Going back and destroying wait for no gate, and no failure stops them.
static AT_ONCE: LazyLock<Strategy> = LazyLock::new(|| Strategy {
    rules: vec![Rule {
        tolerate: Amount::ALL,
        ..Rule::named("all")
    }],
    on_failure: OnFailure::Stop,
    partitioning: Partitioning {
        size: Amount::ALL,
        ..Partitioning::default()
    },
});

#[derive(Clone, Default, PartialEq)]
pub enum Aim {
    #[default]
    Apply,
    Rollback(Destination),
    Destroy,
}

#[derive(Clone, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a choice of its own")]
pub struct Order {
    pub aim: Aim,
    pub permits: Permits,
    pub depth: Depth,
    /// How long to wait for another run's lock. `None` for a plan that will not be run.
    pub patience: Option<Duration>,
    /// From a saved plan: no release may do more than these show.
    pub bindings: Option<Vec<Binding>>,
    pub prunes_leftovers: bool,
    /// Approvals, soaks, schedules, and releases that are not selected.
    pub skips_gates: bool,
    /// Look at health wherever it decides a release's state.
    pub wants_health: bool,
    /// The plan will be saved, so it has to name its targets beyond doubt.
    pub wants_identity: bool,
    pub company: Company,
}

/// What the releases outside the selection are to this rollout.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Company {
    /// They have to be through wherever they come first.
    #[default]
    Witnesses,
    /// Other processes are rolling them out right now, so they also take up a wave's `parallel`.
    Partners,
    /// They are not looked at.
    None,
}

pub struct Rollout<'a> {
    pub order: Order,
    /// App by app, and then the leftovers that are pruned.
    pub releases: Vec<Planned>,
    pub courses: Vec<Course<'a>>,
    /// Releases that the project no longer has, and that stay.
    pub leftovers: Vec<Address>,
    pub notes: Vec<String>,
    pub(crate) witnesses: HashMap<Key, Assessed>,
}

pub struct Planned {
    /// `None` for a leftover.
    pub app: Option<usize>,
    pub target: usize,
    pub address: Address,
    pub wave: String,
    pub outline: Result<Outline>,
    /// For a rollback, the revision to go back to, if it is not the previous good one.
    pub(crate) revision: Option<u32>,
    pub(crate) foreseen: Vec<Foreseen>,
    /// A pause that covers it, from the records of other releases.
    pub(crate) inherited: Option<Pause>,
}

impl Fleet {
    /// What fails for one release is in that release's outline.
    pub async fn plan(&self, selection: &Selection, order: Order) -> Result<Rollout<'_>> {
        let is_apply = order.aim == Aim::Apply;
        if is_apply && !order.skips_gates {
            self.check_steps(selection.apps.iter().copied())?;
        }
        let mut keys = selection.keys(&self.project);
        let (mut revisions, mut notes) = (HashMap::new(), Vec::new());
        if let Aim::Rollback(destination) = &order.aim {
            revisions = self.destinations(&keys, destination, &mut notes).await?;
            keys.retain(|key| revisions.contains_key(key));
        }
        let selected: BTreeSet<Key> = keys.into_iter().collect();
        let has_gates = is_apply && !order.skips_gates && order.company != Company::None;
        let courses = self.courses(selection, &selected, is_apply, has_gates)?;

        let (mut rules, mut others, mut visited) =
            (HashMap::new(), HashMap::new(), BTreeSet::new());
        for (course, wave) in
            (courses.iter()).flat_map(|it| it.waves.iter().map(move |wave| (it, wave)))
        {
            visited.extend(course.keys(wave));
            for key in course.keys(wave) {
                let all = if selected.contains(&key) {
                    &mut rules
                } else {
                    &mut others
                };
                all.insert(key, wave.rule);
            }
        }
        if has_gates {
            let needs = selected
                .iter()
                .flat_map(|&key| dependencies(&self.project, key));
            let needs: HashSet<_> = needs.collect();
            visited.extend(needs.into_iter().flat_map(|need| need.keys(&self.project)));
        }
        let planner = Planner {
            fleet: self,
            order: &order,
            selection,
            rules: &rules,
            others: &others,
            revisions,
            bindings: order.bindings.as_deref().map(by_release),
            lists: Lists::default(),
            objects_kept: AtomicUsize::new(0),
        };
        let searched =
            (selection.targets.iter().copied()).filter(|_| is_apply && !self.settings.served);
        let work = async |visit: &Visit<'_>, apps: &[usize]| planner.on_target(visit, apps).await;
        let mut all = Findings::default();
        for found in self.visit(visited, searched, work).await {
            all.planned.extend(found.planned);
            all.witnesses.extend(found.witnesses);
            all.leftovers.extend(found.leftovers);
        }
        all.planned.sort_by_key(|it| (it.app, it.target));
        let mut leftovers = self
            .confirm_leftovers(std::mem::take(&mut all.leftovers))
            .await;
        if order.prunes_leftovers {
            let pruned = stream::iter(leftovers.drain(..)).map(|it| planner.prune(it));
            all.planned
                .extend(pruned.buffered(TARGETS_AT_ONCE).collect::<Vec<_>>().await);
        }
        if is_apply {
            all.spread_app_pauses();
        }
        Ok(Rollout {
            releases: all.planned,
            witnesses: all.witnesses.into_iter().collect(),
            leftovers: leftovers.into_iter().map(|it| it.address).collect(),
            courses,
            order,
            notes,
        })
    }

    /// With gates, a course keeps the targets that are not selected, up to the last wave that has
    /// a selected one.
    fn courses(
        &self,
        selection: &Selection,
        selected: &BTreeSet<Key>,
        is_apply: bool,
        has_gates: bool,
    ) -> Result<Vec<Course<'_>>> {
        let course = |&app: &usize| {
            let own = &*self.project.apps[app].strategy;
            let mut course =
                Course::new(&self.project, app, if is_apply { own } else { &AT_ONCE })?;
            let is_selected = |&target: &usize| selected.contains(&Key { target, app });
            let last = (course.waves.iter()).rposition(|wave| wave.targets.iter().any(is_selected));
            course.waves.truncate(last.map_or(0, |last| last + 1));
            if !has_gates {
                for wave in &mut course.waves {
                    wave.targets.retain(is_selected);
                }
                course.waves.retain(|wave| !wave.targets.is_empty());
            }
            Ok(course)
        };
        selection.apps.iter().map(course).collect()
    }

    pub(crate) fn gate<'a>(
        &'a self,
        key: Key,
        rule: &'a Rule,
        inherited: Option<&'a Pause>,
    ) -> Gate<'a> {
        Gate {
            target: &self.project.targets[key.target],
            rule,
            is_app_paused: self.project.apps[key.app].paused,
            inherited,
        }
    }

    /// Plans one release, within `binding` if there is one.
    pub(crate) async fn prepare(
        &self,
        opened: &Opened,
        request: &Request,
        binding: Option<&Binding>,
        patience: Option<Duration>,
    ) -> Result<Prepared> {
        let engine = self.engine(&*opened.driver);
        // A source with errors will not be applied, so it need not wait for its turn.
        let patience = patience.filter(|_| opened.source.errors.is_empty());
        let planned = match binding {
            Some(binding) => engine.plan_within(binding, request, patience).await,
            None => engine.plan(request, patience).await,
        };
        match request.intent {
            Intent::Apply(_) => opened.source.complete(planned).map(with_approved_deletion),
            _ => planned,
        }
    }
}

impl Order {
    pub(crate) fn request(&self, fleet: &Fleet, release: &Planned, opened: &Opened) -> Request {
        let intent = match (&self.aim, release.app) {
            (Aim::Destroy, _) | (_, None) => Intent::Destroy,
            (Aim::Apply, _) => Intent::Apply(Arc::clone(&opened.source.desired)),
            (Aim::Rollback(_), _) => Intent::Rollback(release.revision),
        };
        Request {
            depth: self.depth,
            ignore: fleet.settings.ignore.clone(),
            ..Request::new(intent, self.permits.clone())
        }
    }

    /// What keeps a release from changing. One with no changes passes every gate.
    pub(crate) fn hold(&self, gate: &Gate, opened: &Opened, prepared: &Prepared) -> Option<Hold> {
        let (plan, record) = (&prepared.plan, prepared.record());
        if self.aim != Aim::Apply || plan.changes.is_empty() {
            return None;
        }
        let wait = || gate.wait(record, plan.version, opened.driver.now());
        gate.pause(record)
            .or_else(|| wait().filter(|_| !self.skips_gates))
    }
}

impl Rollout<'_> {
    pub fn counts(&self) -> Counts {
        let outlines = self.releases.iter().flat_map(|it| &it.outline);
        outlines.map(Outline::counts).sum()
    }

    /// Of the releases that could not be planned.
    pub fn errors(&self) -> impl Iterator<Item = (&Address, &Error)> {
        (self.releases.iter()).filter_map(|it| Some((&it.address, it.outline.as_ref().err()?)))
    }

    /// The guards that were not lifted.
    pub fn refusals(&self) -> impl Iterator<Item = (&Address, &Error)> {
        (self.releases.iter()).filter_map(|it| Some((&it.address, it.refusal()?)))
    }
}

impl Planned {
    /// A leftover has no wave and no app, but its target's pause and schedule hold for it too.
    pub(crate) fn gate<'a>(&'a self, fleet: &'a Fleet, rule: Option<&'a Rule>) -> Gate<'a> {
        Gate {
            target: &fleet.project.targets[self.target],
            rule: rule.unwrap_or(&AT_ONCE.rules[0]),
            is_app_paused: self.app.is_some_and(|app| fleet.project.apps[app].paused),
            inherited: self.inherited.as_ref(),
        }
    }

    pub fn refusal(&self) -> Option<&Error> {
        self.outline.as_ref().ok()?.refusal.as_ref()
    }

    pub fn key(&self) -> Option<Key> {
        let target = self.target;
        self.app.map(|app| Key { target, app })
    }

    pub fn has_changes(&self) -> bool {
        (self.outline.as_ref()).is_ok_and(|outline| !outline.changes().is_empty())
    }

    pub(crate) async fn open(
        &self,
        visit: &Visit<'_>,
        aim: &Aim,
        foreseen: &[Foreseen],
    ) -> Result<Opened> {
        match (self.app, aim) {
            (None, _) => visit.open_leftover(&self.address).await,
            (Some(app), Aim::Apply) => {
                let inputs = Inputs {
                    opening: Opening::Apply,
                    vars: &visit.fleet.settings.vars,
                    foreseen,
                };
                visit.open(app, inputs).await
            }
            (Some(app), _) => visit.open_record(app, Opening::Change).await,
        }
    }

    pub(crate) fn new(app: Option<usize>, target: usize, address: Address) -> Self {
        Self {
            app,
            target,
            address,
            wave: String::new(),
            outline: Err(Error::new("it has not been planned")),
            revision: None,
            foreseen: Vec::new(),
            inherited: None,
        }
    }
}

fn with_approved_deletion(mut prepared: Prepared) -> Prepared {
    let deletion = prepared
        .record()
        .and_then(|it| it.gates.deletion_in(prepared.plan.version));
    if deletion.is_some_and(|it| it.approved_by.is_some()) {
        prepared.plan.refusal = None;
    }
    prepared
}
