//! The state of a release, from its record, its drift and its health.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::Serialize;

use crate::error::{Category, Error};
use crate::field::Field;
use crate::health::Outlook;
use crate::object::ObjectId;
use crate::plan::{Action, Plan};
use crate::planner::fields;
use crate::record::{Entry, Outcome, Record};
use crate::survey::{Addition, Fate, Finding, Gap, Retired, Survey, Trial};
use crate::wait::Sighting;

/// A release is in the first of these states that holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Unreachable,
    Failed,
    Applying,
    Held,
    Pending,
    OutOfSync,
    NotReady,
    Drifted,
    Ready,
}

impl State {
    pub fn of_error(error: &Error) -> Self {
        if error.is(Category::Unreachable) {
            Self::Unreachable
        } else {
            Self::Failed
        }
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Unreachable => "unreachable",
            Self::Failed => "failed",
            Self::Applying => "applying",
            Self::Held => "held",
            Self::Pending => "pending",
            Self::OutOfSync => "out-of-sync",
            Self::NotReady => "not-ready",
            Self::Drifted => "drifted",
            Self::Ready => "ready",
        }
    }
}

/// What is known about a release, apart from its record.
#[derive(Clone, Copy, Default)]
pub struct Facts<'a> {
    pub source_moved: bool,
    pub drifted: bool,
    pub sightings: &'a [Sighting],
}

impl Facts<'_> {
    pub fn of_plan(plan: &Plan, record: Option<&Record>) -> Self {
        let versions = (plan.desired.provenance.version).zip(record.and_then(Record::current));
        let is_behind = versions.is_some_and(|(version, current)| version != current.version);
        let is_drift = |action: &Action| match action {
            Action::Create { drift, .. } => *drift,
            Action::Delete => false,
            _ => {
                action
                    .fields()
                    .iter()
                    .all(|it| it.drift.is_some() || it.unknown)
                    && !action.fields().is_empty()
            }
        };
        Self {
            source_moved: is_behind
                || !plan
                    .changes
                    .iter()
                    .all(|change| is_drift(&change.preview.action)),
            drifted: !plan.changes.is_empty(),
            sightings: &[],
        }
    }

    /// The state, and a sentence on why.
    pub fn state(self, record: Option<&Record>, now: Timestamp) -> (State, String) {
        let history = record.map(|record| record.history(now)).unwrap_or_default();
        let Some(current) = history.last() else {
            return (State::Pending, "not deployed".to_owned());
        };
        if let Some(lock) = record.and_then(|record| record.holder(now)) {
            return (
                State::Applying,
                format!("{} is applying revision {}", lock.holder, current.number),
            );
        }
        // A missing object is drift. It has no health to speak of.
        let existing = || {
            self.sightings
                .iter()
                .filter(|sighting| sighting.stamp.is_some())
        };
        let unready = existing().find(|sighting| is_unready(sighting));
        let held = existing().find_map(|sighting| match &sighting.verdict.outlook {
            Outlook::Held(action) => Some(format!("{}: {action}", sighting.id)),
            _ => None,
        });
        let unfinished =
            unready.is_some() || self.drifted || record.is_some_and(Record::owes_hooks);
        if matches!(current.outcome, Outcome::Failed | Outcome::Interrupted) && unfinished {
            let how = match current.message.as_str() {
                "" => "was interrupted".to_owned(),
                message => format!("{}: {message}", current.outcome.word()),
            };
            (State::Failed, format!("revision {} {how}", current.number))
        } else if let Some(action) = held {
            (State::Held, action)
        } else if self.source_moved {
            (
                State::OutOfSync,
                format!("the source has changed since revision {}", current.number),
            )
        } else if let Some(sighting) = unready {
            (
                State::NotReady,
                format!("{}: {}", sighting.id, sighting.why()),
            )
        } else if self.drifted {
            (
                State::Drifted,
                format!("the target no longer matches revision {}", current.number),
            )
        } else {
            (State::Ready, String::new())
        }
    }
}

pub fn is_unready(sighting: &Sighting) -> bool {
    !matches!(sighting.verdict.outlook, Outlook::Done | Outlook::Silent)
}

/// How a target departs from a revision.
#[derive(Clone, Debug, Default)]
pub struct Departures {
    pub drifted: Vec<Drifted>,
    pub additions: Vec<(ObjectId, Addition)>,
    /// Objects that could not be compared, each with the reason.
    pub unknown: Vec<(ObjectId, String)>,
    /// The revision has work left that is no drift, such as objects to prune.
    pub unfinished: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Drifted {
    #[serde(flatten)]
    pub id: ObjectId,
    pub missing: bool,
    pub fields: Vec<Field>,
}

impl Departures {
    /// `survey` compares the target with the revision that `recorded` belongs to.
    pub fn of(survey: &Survey, recorded: &[Entry]) -> Self {
        let written: HashMap<_, _> = recorded
            .iter()
            .map(|entry| (&entry.id, entry.digest))
            .collect();
        let is_left = |retired: &Retired| {
            matches!(
                retired.fate,
                Fate::Present { precious: None, .. } | Fate::Edited(..)
            ) && !retired.entry.kept
        };
        let mut found = Self {
            unfinished: survey.retired.iter().any(is_left),
            ..Self::default()
        };
        for seen in &survey.declared {
            let id = &seen.entry.id;
            found.additions.extend(
                seen.additions
                    .iter()
                    .map(|addition| (id.clone(), addition.clone())),
            );
            let pending = match &seen.finding {
                Finding::Same => continue,
                Finding::Pending(pending) => pending,
                Finding::Refused(error) => {
                    found
                        .unknown
                        .push((id.clone(), error.clone().masked(&survey.mask).summary()));
                    continue;
                }
            };
            // What a failed run never got to has not drifted.
            if !seen.is_chore && written.get(id) != Some(&Some(seen.object.digest())) {
                found.unfinished = true;
                continue;
            }
            let (missing, mut fields) = match &pending.gap {
                Gap::Missing => (true, Vec::new()),
                Gap::Differs { divergences, .. }
                | Gap::OtherData { divergences, .. }
                | Gap::Immutable { divergences, .. } => {
                    (false, fields(&seen.object, divergences, true, &survey.mask))
                }
            };
            let is_open = fields.extract_if(.., |field| field.unknown).count() > 0;
            match &pending.trial {
                _ if is_open && fields.is_empty() => {
                    let reason = "it reads another object, which is not as declared";
                    found.unknown.push((id.clone(), reason.to_owned()));
                }
                Trial::Blocked { error, .. } if !missing => {
                    found
                        .unknown
                        .push((id.clone(), error.clone().masked(&survey.mask).summary()));
                }
                _ => found.drifted.push(Drifted {
                    id: id.clone(),
                    missing,
                    fields,
                }),
            }
        }
        found
    }
}
