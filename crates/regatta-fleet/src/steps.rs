//! What a rollout asks of whatever runs the steps before and after its waves, and what steps tell
//! of themselves.

use std::time::Duration;

use futures::future::LocalBoxFuture;
use regatta_core::digest::Digest;
use regatta_core::fragment::Fragment;
use regatta_core::plan::Preview;
use regatta_core::run::Task;
use regatta_core::wave::Rule;
use regatta_core::{Error, Result};

use crate::{Course, Fleet, Rollout};

pub trait WaveSteps: Send + Sync {
    /// Finds what is wrong without asking a target.
    fn check(&self, fleet: &Fleet, steps: &[Fragment], targets: &[usize]) -> Result<()>;

    /// Stops at the first failure, and when the fleet's caller cancels.
    fn run<'a>(&'a self, fleet: &'a Fleet, turn: StepsTurn<'a>) -> LocalBoxFuture<'a, Result<()>>;
}

/// One list of steps, about to be run for one wave.
pub struct StepsTurn<'a> {
    pub steps: &'a [Fragment],
    pub app: usize,
    pub wave: &'a str,
    pub version: Digest,
    /// For the steps that name none.
    pub targets: &'a [usize],
    /// After the wave: for how long its checks have to hold.
    pub soak_left: Option<Duration>,
}

/// One step on one target.
#[derive(Clone, Copy, Debug)]
pub struct StepLabel<'a> {
    pub step: &'a str,
    pub target: Option<&'a str>,
}

/// All of it is masked.
#[derive(Clone, Copy)]
pub enum StepEvent<'a> {
    /// With what it is about to do.
    Started(&'a str),
    Progress(&'a str),
    /// A change that it has made or, in a dry run, would make.
    Changed(&'a Preview),
    /// What a `deploy` is about to roll out.
    Planned(&'a Fleet, &'a Rollout<'a>),
    Retrying {
        after: Duration,
        error: &'a Error,
    },
    /// In any state but `running`.
    Ended(&'a Task),
}

impl Fleet {
    /// Fails with all that is wrong in the steps of these apps' waves.
    pub fn check_steps(&self, apps: impl IntoIterator<Item = usize>) -> Result<()> {
        let has_steps =
            |&app: &usize| (self.project.apps[app].strategy.rules.iter()).any(Rule::has_steps);
        let mut errors = Vec::new();
        for app in apps.into_iter().filter(has_steps) {
            let course = Course::of(&self.project, app)?;
            for rule in &self.project.apps[app].strategy.rules {
                let wave = course.waves.iter().find(|it| it.rule.name == rule.name);
                let targets = wave.map_or(&[][..], |it| &it.targets);
                for steps in [&rule.before, &rule.after] {
                    errors.extend(self.wave_steps()?.check(self, steps, targets).err());
                }
            }
        }
        Error::all(errors)
    }

    pub(crate) fn wave_steps(&self) -> Result<&dyn WaveSteps> {
        (self.settings.steps.as_deref())
            .ok_or_else(|| Error::new("the steps of a wave cannot be run here"))
    }
}
