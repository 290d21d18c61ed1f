//! What holds a release back until a person acts or a time comes: pauses, approvals and schedules.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::printable::moment;
use crate::record::Record;
use crate::run::Signal;
use crate::schedule::Closed;
use crate::target::Target;
use crate::wave::Rule;

/// The part of a record that people write, whether or not a run holds its lock.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gates {
    /// At most one for each scope.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pauses: Vec<Pause>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<Approval>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion: Option<Deletion>,
    /// When a person last let the server go on after a failure, a rollback or an apply by hand.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resumed: Option<Timestamp>,
    /// For the last run of a workflow.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub signals: Vec<Signal>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    pub scope: Scope,
    /// The one that it was written on. Two targets may be one cluster, and see each other's records.
    pub target: String,
    pub by: String,
    pub at: Timestamp,
    pub reason: String,
}

/// What was paused. The pause of an app or a target also holds releases that it was not written to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scope {
    Release,
    Wave,
    App,
    Target,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Approval {
    pub version: Digest,
    pub by: String,
    pub at: Timestamp,
}

/// A mass deletion that the server has met, and that a person may allow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Deletion {
    pub version: Digest,
    pub reason: String,
    pub approved_by: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Hold {
    /// With the reason why it is a mass deletion.
    Deletion(String),
    Paused(Pause),
    PausedInFile(Scope),
    Approval {
        wave: String,
        version: Digest,
    },
    /// `wave` is `None` if the schedule is the target's.
    Schedule {
        wave: Option<String>,
        closed: Closed,
    },
}

/// All that decides whether one release may change now.
pub struct Gate<'a> {
    pub target: &'a Target,
    pub rule: &'a Rule,
    pub is_app_paused: bool,
    /// A pause of its app or its target that other releases have on record.
    pub inherited: Option<&'a Pause>,
}

impl Gates {
    pub fn deletion_in(&self, version: Digest) -> Option<&Deletion> {
        self.deletion.as_ref().filter(|it| it.version == version)
    }
}

impl Gate<'_> {
    pub fn pause(&self, record: Option<&Record>) -> Option<Hold> {
        let own = record.and_then(|record| record.gates.pauses.first());
        match own.or(self.inherited) {
            Some(pause) => Some(Hold::Paused(pause.clone())),
            None if self.is_app_paused => Some(Hold::PausedInFile(Scope::App)),
            None => (self.target.paused).then_some(Hold::PausedInFile(Scope::Target)),
        }
    }

    /// An approval that is missing, or a schedule that is closed. A release that already has
    /// `version` needs no approval to be repaired.
    pub fn wait(&self, record: Option<&Record>, version: Digest, now: Timestamp) -> Option<Hold> {
        let is_cleared = |record: &Record| {
            let approved = record.gates.approval.as_ref().map(|it| it.version);
            approved == Some(version)
                || record
                    .current()
                    .is_some_and(|it| it.is_for(version, self.target))
        };
        let deletion = record.and_then(|record| record.gates.deletion_in(version));
        if let Some(deletion) = deletion.filter(|it| it.approved_by.is_none()) {
            return Some(Hold::Deletion(deletion.reason.clone()));
        }
        let wave = || self.rule.name.clone();
        if self.rule.approval && !record.is_some_and(is_cleared) {
            let wave = wave();
            return Some(Hold::Approval { wave, version });
        }
        let (wave, closed) = match self.rule.schedule.closed(now) {
            Some(closed) => (Some(wave()), closed),
            None => (None, self.target.schedule.closed(now)?),
        };
        Some(Hold::Schedule { wave, closed })
    }
}

impl Hold {
    /// Whether it is about one target, so that the wave's `tolerate` may cover it.
    pub fn is_local(&self) -> bool {
        match self {
            Self::Paused(Pause { scope, .. }) | Self::PausedInFile(scope) => {
                matches!(scope, Scope::Release | Scope::Target)
            }
            Self::Approval { .. } | Self::Deletion(_) => false,
            Self::Schedule { wave, .. } => wave.is_none(),
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Release => "release",
            Self::Wave => "wave",
            Self::App => "app",
            Self::Target => "target",
        })
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Paused(Pause {
                scope, by, reason, ..
            }) => {
                let colon = if reason.is_empty() { "" } else { ": " };
                write!(f, "the {scope} is paused by {by}{colon}{reason}")
            }
            Self::Deletion(reason) => write!(f, "{reason}, which needs an approval"),
            Self::PausedInFile(scope) => write!(f, "the {scope} is paused in its file"),
            Self::Approval { wave, version } => {
                let version = version.short();
                write!(f, "wave {wave} needs an approval of version {version}")
            }
            Self::Schedule { wave, closed } => {
                match wave {
                    Some(wave) => write!(f, "the window of wave {wave}")?,
                    None => f.write_str("the target's window")?,
                }
                match closed.until {
                    Some(at) => write!(f, " opens at {}", moment(at)),
                    None => f.write_str(" never opens"),
                }
            }
        }
    }
}
