//! How each release is doing, and what holds each app's rollout up. It writes nothing.

use std::collections::HashMap;
use std::sync::Arc;

use futures::future::join_all;
use jiff::Timestamp;
use regatta_core::digest::Digest;
use regatta_core::driver::Depth;
use regatta_core::error::Category;
use regatta_core::gate::{Hold, Pause, Scope};
use regatta_core::plan::Address;
use regatta_core::record::Record;
use regatta_core::status::State;
use regatta_core::wave::Rule;
use regatta_core::{Error, Result};
use regatta_engine::Status;
use regatta_kube::Opening;
use regatta_source::project::Vars;

use crate::course::{Course, Obstacle, dependencies};
use crate::open::{Inputs, Opened, Visit};
use crate::plan::pause_of;
use crate::{Fleet, Key, Selection, blocking, history};

pub struct Overview {
    /// App by app.
    pub releases: Vec<Assessed>,
    /// For each app whose rollout is not through, the first thing in its way.
    pub obstacles: Vec<(usize, Obstacle)>,
    pub leftovers: Vec<Address>,
}

pub struct Assessed {
    pub key: Key,
    pub address: Address,
    pub status: Result<Status>,
    /// The version of the source.
    pub version: Option<Digest>,
    pub wave: String,
    pub hold: Option<Hold>,
    /// By the target's clock.
    now: Timestamp,
}

impl Fleet {
    /// Shows one release, and again whenever it may have changed, until `show` returns false.
    pub async fn follow(
        &self,
        key: Key,
        depth: Depth,
        mut show: impl FnMut(&Assessed) -> bool,
    ) -> Result<()> {
        let visit = self.call_on(key.target);
        let (opened, has_source) = visit.open_to_read(key.app, &self.settings.vars).await?;
        let (driver, rule) = (&*opened.driver, Rule::named(""));
        let source = has_source.then_some(&*opened.source.desired);
        let show = |status| {
            let mut assessed = Assessed::new(key, driver.address().clone(), Ok(status));
            assessed.version = source.map(regatta_core::desired::Desired::version);
            assessed.consider_gates(self, &rule, None, true);
            show(&assessed)
        };
        self.engine(driver).status(source, depth, show).await
    }

    pub async fn status(&self, selection: &Selection, depth: Depth) -> Result<Overview> {
        let look = async |visit: &Visit<'_>, apps: &[usize]| {
            let all = join_all(apps.iter().map(|&app| visit.assess(app, true, None, depth)));
            let (all, records) = futures::join!(all, visit.records());
            let records = records.unwrap_or_default();
            let pause = pause_of(Scope::Target, records.iter().map(|(_, record)| record)).cloned();
            let known: Vec<_> = (all.iter().filter(|it| it.status.is_ok()))
                .map(|it| (it.key.app, &it.address))
                .collect();
            let leftovers = visit.unclaimed(selection, records, &known);
            (all, leftovers, pause.map(|pause| (visit.target, pause)))
        };
        let (keys, targets) = (
            selection.keys(&self.project),
            selection.targets.iter().copied(),
        );
        let (mut all, mut leftovers, mut pauses) = (HashMap::new(), Vec::new(), HashMap::new());
        for (assessed, left, pause) in self.visit(keys.iter().copied(), targets, look).await {
            all.extend(assessed.into_iter().map(|it| (it.key, it)));
            leftovers.extend(left);
            pauses.extend(pause);
        }
        let leftovers = self.confirm_leftovers(leftovers).await;
        self.assess_by_newest_vars(&keys, &mut all, depth).await;

        let mut obstacles = Vec::new();
        for &app in &selection.apps {
            let obstacle = self.walk(&Course::of(&self.project, app)?, &mut all, &pauses);
            obstacles.extend(obstacle.map(|obstacle| (app, obstacle)));
        }
        Ok(Overview {
            releases: keys.iter().filter_map(|key| all.remove(key)).collect(),
            obstacles,
            leftovers: leftovers.into_iter().map(|it| it.address).collect(),
        })
    }

    /// A target that the last `--var` has not reached yet is behind, though it matches its own.
    async fn assess_by_newest_vars(
        &self,
        keys: &[Key],
        all: &mut HashMap<Key, Assessed>,
        depth: Depth,
    ) {
        let (mut vars, mut behind) = (HashMap::new(), Vec::new());
        for of_app in keys.chunk_by(|a, b| a.app == b.app) {
            let Some(newest) = history::newest(of_app.iter().filter_map(|key| all[key].record()))
            else {
                continue;
            };
            let differs = |key: &&Key| {
                let own = all[*key].record().and_then(Record::current);
                own.map_or(&Vars::new(), |it| &it.provenance.vars) != &newest.provenance.vars
            };
            behind.extend(of_app.iter().filter(differs));
            vars.insert(of_app[0].app, newest.provenance.vars.clone());
        }
        let again = async |visit: &Visit<'_>, key: Key| {
            visit.assess(key.app, true, vars.get(&key.app), depth).await
        };
        let fresh = self.visit_each(&behind, again).await;
        all.extend(fresh.into_iter().map(|it| (it.key, it)));
    }

    /// Tells each release what it waits for, and gives the first thing in the app's way.
    fn walk(
        &self,
        course: &Course,
        all: &mut HashMap<Key, Assessed>,
        pauses: &HashMap<usize, Pause>,
    ) -> Option<Obstacle> {
        let keys = || course.waves.iter().flat_map(|wave| course.keys(wave));
        let records = keys().filter_map(|key| all.get(&key)?.record());
        let app_pause = pause_of(Scope::App, records).cloned();
        let is_waiting = |it: &Assessed| matches!(it.state(), State::Pending | State::OutOfSync);
        let is_under_way = keys().any(|key| all.get(&key).is_some_and(is_waiting));
        let mut first: Option<Obstacle> = None;
        for wave in &course.waves {
            let mut obstacles = Vec::new();
            for key in course.keys(wave) {
                let needed =
                    dependencies(&self.project, key).find_map(|it| all.get(&it)?.obstacle(None));
                let Some(release) = all.get_mut(&key) else {
                    continue;
                };
                let inherited = app_pause.as_ref().or(pauses.get(&key.target));
                let ahead = first
                    .as_ref()
                    .or(needed.as_ref())
                    .filter(|_| is_waiting(release));
                release.consider_gates(self, wave.rule, inherited, first.is_none());
                if let (Some(ahead), None, Ok(status)) = (ahead, &release.hold, &mut release.status)
                {
                    status.message = format!("it waits, because {}", ahead.why);
                }
                let own = || release.obstacle(Some(wave.rule).filter(|_| is_under_way));
                obstacles.extend(
                    ahead
                        .filter(|_| release.hold.is_none())
                        .cloned()
                        .or_else(own),
                );
            }
            first = first.or_else(|| Obstacle::past_budget(&obstacles, wave.tolerate));
        }
        first
    }
}

impl Visit<'_> {
    /// With `reuses_vars`, the vars of the last apply fill in for those not given: `recorded`, or
    /// else this release's own.
    pub async fn assess(
        &self,
        app: usize,
        reuses_vars: bool,
        recorded: Option<&Vars>,
        depth: Depth,
    ) -> Assessed {
        let (fleet, key) = (self.fleet, self.key(app));
        let unread = Err(Error::new("it has not been read"));
        let mut assessed = Assessed::new(key, fleet.address(key), unread);
        let assess = async {
            let mut vars = recorded.cloned().unwrap_or_default();
            if reuses_vars && recorded.is_none() && fleet.project.name.is_some() {
                let stored = self
                    .open_record(app, Opening::Read)
                    .await?
                    .driver
                    .read_record()
                    .await?;
                let current = stored.as_ref().and_then(|it| it.record.current());
                vars.extend(
                    current
                        .into_iter()
                        .flat_map(|it| it.provenance.vars.clone()),
                );
            }
            vars.extend(fleet.settings.vars.clone());
            let (opened, has_source) = self.open_to_read(app, &vars).await?;
            let (driver, mut found) = (&*opened.driver, None);
            let source = has_source.then_some(&*opened.source.desired);
            let keep = |status| found.replace(status).is_some();
            fleet.engine(driver).status(source, depth, keep).await?;
            let mut status: Status =
                found.ok_or_else(|| Error::new("the target gave no status"))?;
            let version = match source {
                Some(source) => Some(source.version()),
                None => fleet.version(app, vars).await.ok().flatten(),
            };
            // Without its secrets the source cannot be rendered, but its version still tells.
            if let Some(revision) = status.revision.as_ref().filter(|_| !has_source)
                && version.is_some_and(|version| version != revision.version)
                && status.state > State::OutOfSync
            {
                status.state = State::OutOfSync;
                status.message =
                    format!("the source has changed since revision {}", revision.number);
            }
            assessed
                .address
                .namespace
                .clone_from(&driver.address().namespace);
            (assessed.version, assessed.now) = (version, driver.now());
            Ok(status)
        };
        assessed.status = Box::pin(assess).await;
        assessed
    }

    /// With the source, unless there is none or it needs a secret that is not set here.
    async fn open_to_read(&self, app: usize, vars: &Vars) -> Result<(Opened, bool)> {
        let inputs = Inputs {
            opening: Opening::Read,
            vars,
            foreseen: &[],
        };
        if !self.fleet.settings.is_sourceless {
            match self.open(app, inputs).await {
                Err(error) if error.is(Category::Unset) => {}
                Err(error) => return Err(error),
                Ok(opened) => return opened.source.vouch(Ok(())).map(|()| (opened, true)),
            }
        }
        Ok((self.open_record(app, Opening::Read).await?, false))
    }
}

impl Fleet {
    pub(crate) async fn version(&self, app: usize, vars: Vars) -> Result<Option<Digest>> {
        let (project, sources) = (Arc::clone(&self.project), Arc::clone(&self.sources));
        blocking(move || {
            project.apps[app]
                .definition
                .version(&vars, &sources.renderer)
        })
        .await
    }
}

impl Assessed {
    fn new(key: Key, address: Address, status: Result<Status>) -> Self {
        Self {
            key,
            address,
            status,
            version: None,
            wave: String::new(),
            hold: None,
            now: Timestamp::now(),
        }
    }

    pub fn record(&self) -> Option<&Record> {
        self.status.as_ref().ok()?.record.as_ref()
    }

    pub fn live_version(&self) -> Option<Digest> {
        Some(self.record()?.current()?.version)
    }

    /// That of the source, if the target is still to get it.
    pub fn waiting_version(&self) -> Option<Digest> {
        let is_through = matches!(
            self.state(),
            State::Ready | State::Drifted | State::NotReady
        );
        (self.version).filter(|&version| !is_through && Some(version) != self.live_version())
    }

    pub fn state(&self) -> State {
        self.status
            .as_ref()
            .map_or_else(State::of_error, |it| it.state)
    }

    pub fn message(&self) -> String {
        (self.status.as_ref()).map_or_else(Error::summary, |it| it.message.clone())
    }

    /// What keeps others from building on this release. With a `rule`, its soak counts.
    pub(crate) fn obstacle(&self, rule: Option<&Rule>) -> Option<Obstacle> {
        let (address, revision) = (&self.address, self.record().and_then(Record::current));
        let has_failed = |(record, version): (&Record, _)| record.has_failed_at(version);
        match (self.state(), &self.hold) {
            (State::Ready | State::Drifted, _) => {
                let end = revision?.healthy_since.or(revision?.finished)? + rule?.soak?;
                let why = format!("it soaks until {}", end.strftime("%Y-%m-%d %H:%M:%S UTC"));
                (end > self.now).then(|| Obstacle::delay(address, &why).general())
            }
            (State::Held, Some(hold)) => Some(Obstacle::hold(address, hold)),
            (State::Unreachable | State::Failed | State::NotReady, _) => {
                Some(Obstacle::failure(address, &self.message()))
            }
            (State::OutOfSync, _) if self.record().zip(self.version).is_some_and(has_failed) => {
                Some(Obstacle::failure(address, "this version was rolled back"))
            }
            (State::Pending | State::OutOfSync, _) => {
                Some(Obstacle::delay(address, "this version has not been applied there").general())
            }
            (State::Applying | State::Held, _) => Some(Obstacle::delay(address, &self.message())),
        }
    }

    /// A release that has a version to come is held by its own gate once its wave `is_reached`,
    /// and by a pause at any time.
    fn consider_gates(
        &mut self,
        fleet: &Fleet,
        rule: &Rule,
        inherited: Option<&Pause>,
        is_reached: bool,
    ) {
        self.wave.clone_from(&rule.name);
        let Ok(status) = &mut self.status else { return };
        let (gate, record) = (
            fleet.gate(self.key, rule, inherited),
            status.record.as_ref(),
        );
        let is_waiting = matches!(status.state, State::Pending | State::OutOfSync);
        let version = self.version.filter(|_| is_waiting && is_reached);
        self.hold = (gate.pause(record)).or_else(|| gate.wait(record, version?, self.now));
        match &self.hold {
            Some(hold) if is_waiting => {
                (status.state, status.message) = (State::Held, hold.to_string());
            }
            Some(hold) if status.message.is_empty() => status.message = hold.to_string(),
            _ => {}
        }
    }
}
