//! What a rollout tells of itself, beside the events of each release.

use jiff::Timestamp;
use regatta_core::plan::Address;
use regatta_engine::Reporter;

use crate::{Ending, Planned, StepEvent, StepLabel};

#[derive(Clone, Copy)]
pub enum Notice<'a> {
    Building {
        services: &'a [String],
        platform: Option<&'a str>,
    },
    /// The first release of a wave is about to change.
    Wave {
        app: &'a str,
        wave: &'a str,
        targets: usize,
    },
    /// From a step before or after a wave.
    Step {
        app: &'a str,
        wave: &'a str,
        label: StepLabel<'a>,
        event: StepEvent<'a>,
    },
    Soaking {
        release: &'a Address,
        until: Timestamp,
    },
    Soaked(&'a Address),
    HealthLost {
        release: &'a Address,
        why: &'a str,
    },
    /// A release that fails in its soak ends a second time.
    Ended {
        release: &'a Planned,
        ending: &'a Ending,
    },
    RollingBack {
        app: &'a str,
    },
    /// It has the version that is being taken back, but is outside the selection.
    Spared(&'a Address),
    /// What a release is about to do in order to go back.
    Undoing(&'a Planned),
    Undone {
        release: &'a Planned,
        ending: &'a Ending,
    },
}

pub trait Listener: Reporter + Send {
    fn notice(&self, notice: Notice<'_>);
}
