//! How a whole fleet stands, and what holds each app's rollout up. It writes nothing.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::future::join_all;
use regatta_core::Result;
use regatta_core::desired::Desired;
use regatta_core::digest::Digest;
use regatta_core::driver::Depth;
use regatta_core::gate::{Pause, Scope};
use regatta_core::plan::Address;
use regatta_core::record::Record;
use regatta_core::wave::Rule;
use regatta_source::project::Vars;

use crate::assessed::Fallback;
use crate::course::{Course, Need, Obstacle, dependencies};
use crate::open::Visit;
use crate::plan::target_pause;
use crate::{Assessed, Fleet, Key, Selection, blocking, history};

pub type Assessments = HashMap<Key, Assessed>;

pub struct Overview {
    /// App by app.
    pub releases: Vec<Assessed>,
    /// For each app whose rollout is not through, the first thing in its way.
    pub obstacles: Vec<(usize, Obstacle)>,
    pub leftovers: Vec<Address>,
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
            assessed.version = source.map(Desired::version);
            assessed.consider(&self.gate(key, &rule, None), true);
            show(&assessed)
        };
        self.engine(driver).status(source, depth, show).await
    }

    pub async fn status(&self, selection: &Selection, depth: Depth) -> Result<Overview> {
        let look = async |visit: &Visit<'_>, apps: &[usize]| {
            let all = join_all(
                apps.iter()
                    .map(|&app| visit.assess(app, Fallback::Recorded, depth)),
            );
            let (all, records) = futures::join!(all, visit.records());
            let records = records.unwrap_or_default();
            let pause = target_pause(
                &visit.place().name,
                records.iter().map(|(_, record)| record),
            )
            .cloned();
            let leftovers = visit.unclaimed(selection, records, &placed(&all));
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
            let obstacle = self.judge(&Course::of(&self.project, app)?, &mut all, &pauses);
            obstacles.extend(obstacle.map(|obstacle| (app, obstacle)));
        }
        Ok(Overview {
            releases: keys.iter().filter_map(|key| all.remove(key)).collect(),
            obstacles,
            leftovers: leftovers.into_iter().map(|it| it.address).collect(),
        })
    }

    /// Each release by itself, with no vars but those that are given.
    pub async fn assess(&self, keys: &[Key]) -> Vec<Assessed> {
        let assess = async |visit: &Visit<'_>, key: Key| {
            visit.assess(key.app, Fallback::None, Depth::Quick).await
        };
        match keys {
            &[key] => vec![Box::pin(assess(&self.call_on(key.target), key)).await],
            _ => self.visit_each(keys, assess).await,
        }
    }

    /// What is left over on `targets`. `all` has how their releases stand.
    pub fn leftovers(
        &self,
        targets: Vec<usize>,
        all: &Assessments,
    ) -> impl Future<Output = Vec<Address>> + use<> {
        let keys = targets
            .iter()
            .flat_map(|&target| (0..self.project.apps.len()).map(move |app| Key { target, app }));
        let read = keys
            .filter_map(|key| all.get(&key))
            .filter(|it| it.status.is_ok());
        let known: BTreeMap<Key, Address> = read.map(|it| (it.key, it.address.clone())).collect();
        let fleet = self.clone();
        async move {
            let everything = Selection::everything(&fleet.project);
            let look = async |visit: &Visit<'_>, _: &[usize]| {
                let here = known.range(visit.key(0)..=visit.key(usize::MAX));
                let here: Vec<_> = here.map(|(key, address)| (key.app, address)).collect();
                visit.unclaimed(
                    &everything,
                    visit.records().await.unwrap_or_default(),
                    &here,
                )
            };
            let found = fleet.visit([], targets, look).await;
            let found = fleet
                .confirm_leftovers(found.into_iter().flatten().collect())
                .await;
            found.into_iter().map(|it| it.address).collect()
        }
    }

    /// Of an app's source. `None` if only its objects can tell.
    pub async fn version(&self, app: usize) -> Result<Option<Digest>> {
        self.version_with(app, self.settings.vars.clone()).await
    }

    pub async fn version_with(&self, app: usize, vars: Vars) -> Result<Option<Digest>> {
        let (project, sources) = (Arc::clone(&self.project), Arc::clone(&self.sources));
        blocking(move || {
            project.apps[app]
                .definition
                .version(&vars, &sources.renderer)
        })
        .await
    }

    /// Tells each release of an app what it waits for, and gives the first thing in the app's way.
    /// `pauses` are those of whole targets.
    pub fn judge(
        &self,
        course: &Course,
        all: &mut Assessments,
        pauses: &HashMap<usize, Pause>,
    ) -> Option<Obstacle> {
        let keys = || course.all_keys();
        let records = keys().filter_map(|key| all.get(&key)?.record());
        let app_pause = records
            .flat_map(|it| &it.gates.pauses)
            .find(|it| it.scope == Scope::App)
            .cloned();
        let is_open = |it: &Assessed| it.is_behind() || it.has_open_steps();
        let is_under_way = keys().any(|key| all.get(&key).is_some_and(is_open));
        let (mut first, mut of_apps) = (None::<Obstacle>, HashMap::new());
        for wave in &course.waves {
            let mut obstacles = Vec::new();
            for key in course.keys(wave) {
                let of = |key| all.get(&key)?.obstacle(None);
                let needed = dependencies(&self.project, key).find_map(|need| match need {
                    Need::Release(key) => of(key),
                    Need::App(app) => (of_apps.entry(app))
                        .or_insert_with(|| need.keys(&self.project).find_map(of))
                        .clone(),
                });
                let Some(release) = all.get_mut(&key) else {
                    continue;
                };
                let inherited = app_pause.as_ref().or(pauses.get(&key.target));
                release.consider(&self.gate(key, wave.rule, inherited), first.is_none());
                let is_waiting = release.is_behind() && release.hold.is_none();
                release.ahead = first.clone().or(needed).filter(|_| is_waiting);
                let own = || release.obstacle(Some(wave.rule).filter(|_| is_under_way));
                obstacles.extend(release.ahead.clone().or_else(own));
            }
            let mut members = course.keys(wave).filter_map(|key| all.get(&key));
            let refuted = (members.find(|it| it.has_failed_steps()))
                .filter(|_| is_under_way && !wave.rule.after.is_empty())
                .map(|it| Obstacle::failed_steps(&it.address, &wave.rule.name));
            first =
                (first.or_else(|| Obstacle::past_budget(&obstacles, wave.tolerate))).or(refuted);
        }
        first
    }

    /// A target that the last `--var` has not reached yet is behind, though it matches its own.
    async fn assess_by_newest_vars(&self, keys: &[Key], all: &mut Assessments, depth: Depth) {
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
            visit
                .assess(key.app, Fallback::These(&vars[&key.app]), depth)
                .await
        };
        let fresh = self.visit_each(&behind, again).await;
        all.extend(fresh.into_iter().map(|it| (it.key, it)));
    }
}

/// The apps whose namespace is certain.
fn placed(all: &[Assessed]) -> Vec<(usize, &Address)> {
    let read = all.iter().filter(|it| it.status.is_ok());
    read.map(|it| (it.key.app, &it.address)).collect()
}
