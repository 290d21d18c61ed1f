//! The way of one app through its waves, and what can stand in it.

use regatta_core::Result;
use regatta_core::gate::Hold;
use regatta_core::plan::Address;
use regatta_core::target::Target;
use regatta_core::wave::{Strategy, Wave};
use regatta_source::project::Project;

use crate::Key;

pub struct Course<'a> {
    pub app: usize,
    /// Their targets are positions in the project.
    pub waves: Vec<Wave<'a>>,
}

/// Why what comes after a release cannot go. It names the first cause, however far back that is.
#[derive(Clone, Debug, PartialEq)]
pub struct Obstacle {
    pub severity: Severity,
    pub why: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// One target waits. A wave's `tolerate` may cover that.
    Delay,
    Hold,
    Failure,
}

impl<'a> Course<'a> {
    pub fn new(project: &Project, app: usize, strategy: &'a Strategy) -> Result<Self> {
        let (name, positions) = (&project.apps[app].name, &project.apps[app].targets);
        let targets: Vec<&Target> = positions.iter().map(|&at| &project.targets[at]).collect();
        let mut waves = (strategy.waves(&targets)).map_err(|error| error.context(name))?;
        for target in waves.iter_mut().flat_map(|wave| &mut wave.targets) {
            *target = positions[*target];
        }
        Ok(Self { app, waves })
    }

    /// As the project has it.
    pub fn of(project: &'a Project, app: usize) -> Result<Self> {
        Self::new(project, app, &project.apps[app].strategy)
    }

    /// Wave by wave.
    pub fn all_keys(&self) -> impl Iterator<Item = Key> {
        self.waves.iter().flat_map(|wave| self.keys(wave))
    }

    pub fn keys(&self, wave: &Wave) -> impl Iterator<Item = Key> {
        let app = self.app;
        wave.targets.iter().map(move |&target| Key { target, app })
    }
}

impl Obstacle {
    pub fn failure(release: &Address, why: &str) -> Self {
        let Address { app, target, .. } = release;
        Self {
            severity: Severity::Failure,
            why: format!("{app} failed on {target}: {why}"),
        }
    }

    /// No budget covers it, so it is not for [`Self::past_budget`].
    pub fn failed_steps(release: &Address, wave: &str) -> Self {
        let why = format!("the steps after wave {wave} have failed for this version");
        Self::failure(release, &why)
    }

    pub fn hold(release: &Address, hold: &Hold) -> Self {
        if hold.is_local() {
            return Self::delay(release, &hold.to_string());
        }
        Self {
            severity: Severity::Hold,
            why: format!("{} is held: {hold}", release.app),
        }
    }

    pub fn delay(Address { app, target, .. }: &Address, why: &str) -> Self {
        Self {
            severity: Severity::Delay,
            why: format!("{app} waits on {target}: {why}"),
        }
    }

    /// It waits for more than its own target.
    #[must_use]
    pub fn general(self) -> Self {
        Self {
            severity: self.severity.max(Severity::Hold),
            ..self
        }
    }

    /// What keeps the next wave back, given the obstacles among this wave's targets.
    pub fn past_budget(obstacles: &[Self], tolerate: usize) -> Option<Self> {
        let with = |severity| obstacles.iter().filter(move |it| it.severity == severity);
        let found = if with(Severity::Failure).count() > tolerate {
            with(Severity::Failure).next()
        } else {
            let is_too_many = obstacles.len() > tolerate;
            (with(Severity::Hold).next()).or(with(Severity::Delay).next().filter(|_| is_too_many))
        };
        found.cloned().map(Self::general)
    }
}

/// What a release waits for in another app.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Need {
    /// The one on the same target.
    Release(Key),
    /// All of it, since it does not run there.
    App(usize),
}

impl Need {
    fn of(project: &Project, app: usize, target: usize) -> Self {
        match project.apps[app].targets.binary_search(&target) {
            Ok(_) => Self::Release(Key { target, app }),
            Err(_) => Self::App(app),
        }
    }

    pub fn keys(self, project: &Project) -> impl Iterator<Item = Key> {
        let (app, one, all) = match self {
            Self::Release(Key { target, app }) => (app, Some(target), &[][..]),
            Self::App(app) => (app, None, &project.apps[app].targets[..]),
        };
        (one.into_iter().chain(all.iter().copied())).map(move |target| Key { target, app })
    }
}

pub fn dependencies(project: &Project, key: Key) -> impl Iterator<Item = Need> {
    let apps = project.apps[key.app].depends_on.iter();
    apps.map(move |&app| Need::of(project, app, key.target))
}

/// What has to be destroyed before `key` is.
pub fn dependents(project: &Project, key: Key) -> impl Iterator<Item = Need> {
    let apps =
        (0..project.apps.len()).filter(move |&app| project.apps[app].depends_on.contains(&key.app));
    apps.map(move |app| Need::of(project, app, key.target))
}

#[cfg(test)]
mod tests {
    use super::Severity::{Delay, Failure, Hold};
    use super::*;

    fn past(severities: &[Severity], tolerate: usize) -> Option<Severity> {
        let obstacle = |&severity| Obstacle {
            severity,
            why: String::new(),
        };
        let obstacles: Vec<_> = severities.iter().map(obstacle).collect();
        Obstacle::past_budget(&obstacles, tolerate).map(|found| found.severity)
    }

    #[test]
    fn failures_and_paused_targets_share_one_budget() {
        assert_eq!(past(&[Failure, Delay], 2), None);
        assert_eq!(past(&[Failure, Delay], 1), Some(Hold));
        assert_eq!(past(&[Delay, Failure], 0), Some(Failure));
    }

    #[test]
    fn no_budget_covers_a_missing_approval() {
        assert_eq!(past(&[Hold], 5), Some(Hold));
    }
}
