//! What came of a release in a rollout.

use std::sync::Arc;
use std::time::Duration;

use regatta_core::Error;
use regatta_core::gate::Hold;
use regatta_core::plan::{Address, Counts, Preview};
use regatta_core::record::Outcome;
use regatta_core::status::State;
use regatta_engine::Progress;

use crate::{Obstacle, Planned, Severity};

pub struct Ended {
    pub ending: Ending,
    /// What undid it, if its rollout failed.
    pub undone: Option<(Planned, Ending)>,
}

#[derive(Clone)]
pub enum Ending {
    Ran(Box<Ran>),
    /// It has nothing to change.
    Untouched,
    /// Nothing was written.
    Failed(Error),
    Held(Hold),
    /// Something before it failed or is held.
    Blocked(Obstacle),
    Overtaken,
}

#[derive(Clone)]
pub struct Ran {
    pub outcome: Outcome,
    /// Those that were left to make when its turn came, and what came of each.
    pub changes: Arc<[Preview]>,
    pub progress: Vec<Progress>,
    pub counts: Counts,
    /// What a person has to do, if an object is held.
    pub holds: Vec<String>,
    pub error: Option<Error>,
    /// The revision that the target has now.
    pub revision: Option<u32>,
    pub had_record: bool,
    pub state: (State, String),
    pub took: Duration,
    pub(super) found_unready: bool,
}

impl Ran {
    /// It had succeeded, and its soak or the steps after its wave have found otherwise.
    pub(super) fn failed(self, error: Error) -> Ending {
        Ending::Ran(Box::new(Self {
            outcome: Outcome::Failed,
            state: (State::Failed, error.summary()),
            error: Some(error),
            ..self
        }))
    }
}

impl Ending {
    /// What it puts in the way of the releases after it.
    pub fn obstacle(&self, release: &Address) -> Option<Obstacle> {
        match self {
            Self::Untouched => None,
            Self::Failed(error) => Some(Obstacle::failure(release, &error.summary())),
            Self::Held(hold) => Some(Obstacle::hold(release, hold)),
            Self::Blocked(obstacle) => Some(obstacle.clone()),
            Self::Overtaken => Some(Obstacle::failure(release, "another run got there first")),
            Self::Ran(ran) => match &ran.error {
                Some(error) => Some(Obstacle::failure(release, &error.summary())),
                None if ran.outcome == Outcome::Held => {
                    Some(Obstacle::delay(release, &ran.holds.join("; ")))
                }
                None => None,
            },
        }
    }

    /// What was really done.
    pub fn counts(&self, release: &Planned) -> Counts {
        let unchanged = release.outline.as_ref().map_or(0, |it| it.unchanged);
        match self {
            Self::Ran(ran) => ran.counts,
            _ => Counts::new([], unchanged),
        }
    }

    pub fn error(&self) -> Option<&Error> {
        match self {
            Self::Failed(error) => Some(error),
            Self::Ran(ran) => ran.error.as_ref(),
            _ => None,
        }
    }

    pub(super) fn interrupted() -> Self {
        let why = "the run was interrupted".to_owned();
        let severity = Severity::Failure;
        Self::Blocked(Obstacle { severity, why })
    }
}
