//! What is known of every release under one edition of the project, and what has to be read again.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use regatta_core::Error;
use regatta_core::digest::Digest;
use regatta_core::error::Category;
use regatta_core::gate::{Pause, Scope};

use regatta_core::status::State;
use regatta_fleet::{Assessed, Assessments, Course, Key, Obstacle};
use regatta_source::project::Project;
use tokio::time::Instant;

use super::loading::Edition;
use super::stance::{Restraint, arrival};

pub struct Stage {
    pub edition: Edition,
    /// Tells what was read under this edition from what was read under an earlier one.
    pub number: u64,
    pub since: Instant,
    pub releases: Assessments,
    /// By target: the apps to read again.
    pub unread: BTreeMap<usize, BTreeSet<usize>>,
    /// By target: the apps that are being read.
    pub reading: HashMap<usize, BTreeSet<usize>>,
    /// Apps whose releases have changed since they were last judged.
    pub stirred: BTreeSet<usize>,
    /// For each app.
    pub obstacles: Vec<Option<Obstacle>>,
    /// Why a release could not be rolled out, where its record does not say.
    pub errors: HashMap<Key, String>,
    /// By app and target: the version that a release was rolled back from when it could last be read.
    withdrawn: HashMap<(String, String), Digest>,
    /// The targets that this server looks at.
    pub visible: BTreeSet<usize>,
}

impl Stage {
    /// What was known of a release is carried over, so that a new version needs no reading first.
    pub fn new(edition: Edition, only: Option<&str>, earlier: Option<Self>) -> Self {
        let project = edition.fleet.project.clone();
        let is_visible = |&at: &usize| only.is_none_or(|name| project.targets[at].name == name);
        let mut stage = Self {
            number: earlier.as_ref().map_or(0, |it| it.number + 1),
            since: Instant::now(),
            releases: HashMap::new(),
            unread: BTreeMap::new(),
            reading: HashMap::new(),
            stirred: (0..project.apps.len()).collect(),
            obstacles: vec![None; project.apps.len()],
            errors: HashMap::new(),
            withdrawn: HashMap::new(),
            visible: (0..project.targets.len()).filter(is_visible).collect(),
            edition,
        };
        let carried = earlier
            .map(|earlier| stage.carry_over(earlier))
            .unwrap_or_default();
        for key in stage
            .keys(0..project.apps.len())
            .into_iter()
            .filter(|key| !carried.contains(key))
        {
            stage.doubt(key);
        }
        stage
    }

    /// Gives the releases that are known to stand as they did.
    fn carry_over(&mut self, earlier: Self) -> HashSet<Key> {
        let (project, mut current) = (self.project(), HashSet::new());
        self.edition.fleet.succeed(&earlier.edition.fleet);
        let apps: HashMap<_, _> = (project.apps.iter().enumerate())
            .map(|(at, it)| (&it.name, at))
            .collect();
        self.withdrawn = earlier.withdrawn;
        let is_same_file = earlier.edition.outline == self.edition.outline;
        for (was, mut release) in earlier.releases {
            let target = self.target(&release.address.target);
            let (Some(&app), Some(target)) = (apps.get(&release.address.app), target) else {
                continue;
            };
            let key = Key { target, app };
            let namespace = self.edition.fleet.address(key).namespace;
            if project.apps[app].targets.binary_search(&target).is_err()
                || project.targets[target].access
                    != earlier.edition.fleet.project.targets[was.target].access
                || !(namespace.is_empty() || namespace == release.address.namespace)
            {
                continue;
            }
            let is_in_doubt = [
                earlier.unread.get(&was.target),
                earlier.reading.get(&was.target),
            ]
            .into_iter()
            .any(|apps| apps.is_some_and(|apps| apps.contains(&was.app)));
            let version = self.edition.versions[app];
            if is_same_file && !is_in_doubt && version == earlier.edition.versions[was.app] {
                current.insert(key);
                self.errors
                    .extend(earlier.errors.get(&was).map(|error| (key, error.clone())));
            }
            release.key = key;
            release.compare(version);
            self.releases.insert(key, release);
        }
        current
    }

    pub fn project(&self) -> Arc<Project> {
        self.edition.fleet.project.clone()
    }

    /// The releases of `apps` that this server looks at.
    pub fn keys(&self, apps: impl IntoIterator<Item = usize>) -> Vec<Key> {
        let all = &self.edition.fleet.project.apps;
        let of = |app: usize| {
            all[app]
                .targets
                .iter()
                .map(move |&target| Key { target, app })
        };
        apps.into_iter()
            .flat_map(of)
            .filter(|key| self.visible.contains(&key.target))
            .collect()
    }

    pub fn target(&self, name: &str) -> Option<usize> {
        let targets = &self.edition.fleet.project.targets;
        targets
            .binary_search_by(|it| it.name.as_str().cmp(name))
            .ok()
    }

    pub fn doubt(&mut self, key: Key) {
        self.unread.entry(key.target).or_default().insert(key.app);
    }

    pub fn doubt_those(&mut self, is_meant: impl Fn(&Assessed) -> bool) {
        for Assessed { key, .. } in self.releases.values().filter(|it| is_meant(it)) {
            self.unread.entry(key.target).or_default().insert(key.app);
        }
    }

    /// A reading that is under way may wait long for a target that is gone, and the page must not.
    pub fn lose(&mut self, target: usize, error: &Error) {
        if error.is(Category::Unreachable) {
            self.edition.fleet.give_up_on(target, error);
            for app in 0..self.obstacles.len() {
                if let Some(release) = self.releases.get_mut(&Key { target, app }) {
                    release.status = Err(error.clone());
                    self.stirred.insert(app);
                }
            }
        }
        self.doubt_on(target, None);
    }

    /// The releases on `target` that may have the record with this name and namespace, or all.
    pub fn doubt_on(&mut self, target: usize, record: Option<&(String, String)>) {
        for (app, it) in self.project().apps.iter().enumerate() {
            let key = Key { target, app };
            let may_have = |(name, namespace): &(String, String)| {
                let known = self.releases.get(&key).filter(|it| it.status.is_ok());
                self.edition.fleet.may_be_named(key, name)
                    && known.is_none_or(|it| it.address.namespace == *namespace)
            };
            if it.targets.binary_search(&target).is_ok() && record.is_none_or(may_have) {
                self.doubt(key);
            }
        }
    }

    pub fn learn(&mut self, release: Assessed) {
        if !release.is_behind() {
            self.errors.remove(&release.key);
        }
        if release.status.is_ok() {
            let names = names_of(&release);
            match (release.version, Restraint::on(&release, None)) {
                (Some(version), Some(Restraint::RolledBack)) => {
                    self.withdrawn.insert(names, version)
                }
                _ => self.withdrawn.remove(&names),
            };
        }
        self.stirred.insert(release.key.app);
        self.releases.insert(release.key, release);
    }

    /// Judges the apps that have stirred, and those that depend on them. Gives them all.
    pub fn judge(&mut self) -> BTreeSet<usize> {
        let (project, mut apps) = (self.project(), std::mem::take(&mut self.stirred));
        if apps.is_empty() {
            return apps;
        }
        let pauses = self.target_pauses();
        for (app, it) in project.apps.iter().enumerate() {
            if it.depends_on.iter().any(|first| apps.contains(first)) {
                apps.insert(app);
            }
            if let Some(Ok(course)) = apps.contains(&app).then(|| Course::of(&project, app)) {
                self.obstacles[app] =
                    self.edition
                        .fleet
                        .judge(&course, &mut self.releases, &pauses);
            }
        }
        apps
    }

    fn target_pauses(&self) -> HashMap<usize, Pause> {
        let pause = |(key, release): (&Key, &Assessed)| {
            let mut pauses = release.record()?.gates.pauses.iter();
            Some((
                key.target,
                pauses.find(|it| it.scope == Scope::Target)?.clone(),
            ))
        };
        self.releases.iter().filter_map(pause).collect()
    }

    /// The releases of an app that have been read, each with what keeps the server from it.
    pub fn stances(&self, app: usize) -> Vec<(&Assessed, Option<Restraint>)> {
        let keys = self.keys([app]);
        let releases = || keys.iter().filter_map(|key| self.releases.get(key));
        let version = self.edition.versions[app];
        let arrived = releases()
            .filter_map(|it| arrival(it.record()?, version?))
            .min();
        let restraint = |release: &Assessed| match release.status {
            Ok(_) => Restraint::on(release, arrived),
            Err(_) => (self.withdrawn.get(&names_of(release)))
                .filter(|&&it| Some(it) == version)
                .map(|_| Restraint::RolledBack),
        };
        let mut all: Vec<_> = releases().map(|it| (it, restraint(it))).collect();
        if all
            .iter()
            .any(|(_, restraint)| *restraint == Some(Restraint::RolledBack))
        {
            for (_, restraint) in all.iter_mut().filter(|(release, _)| release.is_behind()) {
                restraint.get_or_insert(Restraint::RolledBack);
            }
        }
        all
    }

    /// Changes whenever a rollout of the app could end otherwise than it did.
    pub fn fingerprint(&self, app: usize) -> u64 {
        let (project, mut hasher) = (self.project(), DefaultHasher::new());
        for &app in project.apps[app].depends_on.iter().chain([&app]) {
            self.obstacles[app]
                .as_ref()
                .map(|it| it.severity as u8)
                .hash(&mut hasher);
            for (release, restraint) in self.stances(app) {
                // The health of a release that has failed may come and go.
                let state = Some(release.state()).filter(|_| restraint.is_none());
                let waits = (
                    release.hold.as_ref().map(ToString::to_string),
                    release.ahead.is_some(),
                );
                // A pause that came and went leaves no other trace, and may have held the last rollout.
                let token = release
                    .status
                    .as_ref()
                    .ok()
                    .and_then(|it| Some(&it.token.as_ref()?.0));
                (
                    &release.address.target,
                    release.version,
                    state,
                    restraint,
                    waits,
                    token,
                )
                    .hash(&mut hasher);
            }
        }
        hasher.finish()
    }
}

/// Its app and its target, which stay the same from one edition to the next.
pub fn names_of(release: &Assessed) -> (String, String) {
    (release.address.app.clone(), release.address.target.clone())
}

/// Whether a rollout has something to do there: changes, or a revision to finish.
pub fn has_work(release: &Assessed) -> bool {
    let is_unfinished = release.has_open_steps()
        || release
            .revision()
            .is_some_and(|it| !it.outcome.is_success());
    let state = release.status.as_ref().map(|it| it.state);
    !matches!(state, Ok(State::Applying | State::Held) | Err(_))
        && (release.is_behind() || is_unfinished)
}

/// Whether it has the source's version, and something has changed it since.
pub fn has_drifted(release: &Assessed) -> bool {
    let is_settled =
        release.revision().is_some_and(|it| it.outcome.is_success()) && !release.is_behind();
    is_settled
        && release
            .status
            .as_ref()
            .is_ok_and(|it| !it.departures.drifted.is_empty())
}
