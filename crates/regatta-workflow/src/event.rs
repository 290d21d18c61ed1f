//! What steps tell of themselves while they run. All of it is masked.

use regatta_core::Error;
use regatta_core::plan::Preview;
use regatta_core::run::Task;
use regatta_fleet::Rollout;

/// One step on one target.
#[derive(Clone, Copy, Debug)]
pub struct Label<'a> {
    pub step: &'a str,
    pub target: Option<&'a str>,
}

#[derive(Clone, Copy)]
pub enum Event<'a> {
    /// With what it is about to do.
    Started(&'a str),
    Progress(&'a str),
    /// A change that it has made or, in a dry run, would make.
    Changed(&'a Preview),
    /// What a `deploy` is about to roll out.
    Planned(&'a Rollout<'a>),
    Retrying {
        after: std::time::Duration,
        error: &'a Error,
    },
    /// In any state but `running`.
    Ended(&'a Task),
}

pub trait Observer: Send + Sync {
    fn step(&self, label: Label<'_>, event: Event<'_>);
}
