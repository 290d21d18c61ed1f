//! The answer to "does this object work?", and what a wait should do about it.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Rollout;

/// Whether a thing works.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Healthy,
    Progressing,
    Degraded,
    Suspended,
    Unknown,
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Healthy => "healthy",
            Self::Progressing => "progressing",
            Self::Degraded => "degraded",
            Self::Suspended => "suspended",
            Self::Unknown => "unknown",
        })
    }
}

/// What a wait should do about an object. Gates follow this and not [`Health`]: an autoscaler
/// without metrics is degraded but passes, and an `OnDelete` workload is healthy but held.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outlook {
    /// It passes the gate: it is healthy, or is as far along as it was declared to go.
    Done,
    /// It may still get there. Every guessed "degraded" waits.
    Wait,
    /// It needs a person, who must do what the text says.
    Held(String),
    /// Waiting can't help.
    Hopeless,
    /// No status says anything yet, and perhaps none ever will. It deserves a short grace, and
    /// must not block after that.
    Silent,
}

/// An object's health, with the reason for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub health: Health,
    /// Empty if there is nothing to add to `health`.
    pub reason: String,
    pub outlook: Outlook,
    /// How far the rollout is, for the kinds that have one.
    pub rollout: Option<Rollout>,
}

impl Verdict {
    pub(super) fn new(health: Health, outlook: Outlook, reason: impl Into<String>) -> Self {
        Self {
            health,
            reason: reason.into(),
            outlook,
            rollout: None,
        }
    }

    pub(super) fn healthy(reason: impl Into<String>) -> Self {
        Self::new(Health::Healthy, Outlook::Done, reason)
    }

    pub(super) fn progressing(reason: impl Into<String>) -> Self {
        Self::new(Health::Progressing, Outlook::Wait, reason)
    }

    /// Broken now, but it may recover.
    pub(super) fn degraded(reason: impl Into<String>) -> Self {
        Self::new(Health::Degraded, Outlook::Wait, reason)
    }

    /// Broken for good.
    pub(super) fn failed(reason: impl Into<String>) -> Self {
        Self::new(Health::Degraded, Outlook::Hopeless, reason)
    }

    /// Stopped short of its goal until a person takes `action`.
    pub(super) fn held(reason: impl Into<String>, action: impl Into<String>) -> Self {
        Self::new(Health::Suspended, Outlook::Held(action.into()), reason)
    }

    /// Switched off on purpose, so there is nothing to wait for.
    pub(super) fn resting(reason: impl Into<String>) -> Self {
        Self::new(Health::Suspended, Outlook::Done, reason)
    }

    /// Not there yet, and depending on a controller that the cluster may not have.
    pub(super) fn unanswered(reason: impl Into<String>) -> Self {
        Self::new(Health::Progressing, Outlook::Silent, reason)
    }

    /// Amiss and worth showing, but no reason to stop a release.
    pub(super) fn advisory(health: Health, reason: impl Into<String>) -> Self {
        Self::new(health, Outlook::Done, reason)
    }

    /// The status is about an earlier spec, so it says nothing about this one.
    pub(super) fn unobserved() -> Self {
        Self::progressing("waiting for its controller to see the change")
    }
}
