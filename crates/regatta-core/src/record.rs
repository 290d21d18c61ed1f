//! The record of a release: its lock, its revisions, and what it may have created.
//!
//! Targets store these types as they are. `docs/record.md` describes the format.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::desired::Provenance;
use crate::digest::Digest;
use crate::error::{Error, Result};
use crate::gate::Gates;
use crate::hook::Agenda;
use crate::object::{Object, ObjectId};
use crate::plan::Counts;
use crate::reference::Spot;
use crate::run::Log;
use crate::target::Target;

pub const FORMAT: u32 = 1;
const REVISIONS_KEPT: usize = 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub format: u32,
    pub app: String,
    /// The name in the `regatta.yaml` that it was applied from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    /// Whether a person said where the record lives. If so, they must say it again to change it.
    pub placed_by_hand: bool,
    pub lock: Option<Lock>,
    #[serde(default)]
    pub gates: Gates,
    /// Oldest first. Empty once the release is destroyed.
    pub revisions: Vec<Revision>,
    pub inventory: Vec<Entry>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hooks: Option<Agenda>,
    /// Only in the record of a workflow, which has no revisions and no inventory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log: Option<Log>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lock {
    pub holder: String,
    /// Tells two runs of one person apart.
    pub nonce: String,
    /// By the target's clock.
    pub expires: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Revision {
    pub number: u32,
    pub version: Digest,
    /// A digest of what this target got, if the version is not that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub contents: Option<Digest>,
    #[serde(flatten)]
    pub provenance: Provenance,
    #[serde(flatten)]
    pub purpose: Purpose,
    pub outcome: Outcome,
    pub by: String,
    pub started: Timestamp,
    pub finished: Option<Timestamp>,
    /// A soak runs from here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub healthy_since: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skipped_gates: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after_steps: Option<AfterSteps>,
    /// What was really done.
    pub counts: Counts,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "purpose", rename_all = "kebab-case")]
pub enum Purpose {
    Apply,
    Rollback { to: u32 },
    Destroy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Applying,
    /// Every change was made, and nobody waited to see them work.
    Applied,
    Healthy,
    Held,
    Failed,
    Interrupted,
}

/// How a revision stands with the steps after its wave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AfterSteps {
    Owed,
    Passed,
    Failed,
}

impl Revision {
    /// Whether it is `version` as `target` gets it, with the labels that it has now.
    pub fn is_for(&self, version: Digest, target: &Target) -> bool {
        self.version == version
            && (self.provenance.placement).is_none_or(|it| it == target.placement())
    }

    /// One version can give a target other contents, as after the change of a secret.
    pub fn inputs(&self) -> (Digest, Digest) {
        (self.version, self.contents.unwrap_or(self.version))
    }
}

impl Outcome {
    pub fn is_success(self) -> bool {
        matches!(self, Self::Applied | Self::Healthy)
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Applying => "applying",
            Self::Applied => "applied",
            Self::Healthy => "healthy",
            Self::Held => "held",
            Self::Failed => "failed",
            Self::Interrupted => "interrupted",
        }
    }
}

/// An object that the release has created, or is about to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    #[serde(flatten)]
    pub id: ObjectId,
    pub api_version: String,
    /// Of the declared object that the target was last known to have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seal: Option<Seal>,
    /// Whether it has a health of its own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub watched: bool,
    /// It has left the source, and stays because it may hold data.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub kept: bool,
    /// It existed before the release did anything to it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adopted: bool,
    #[serde(default, skip_serializing_if = "Role::is_object")]
    pub role: Role,
    /// The Helm release that it came with, until this release has written it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inherited: Option<String>,
    /// The fields that were computed from a Secret. They stay hidden until they are written again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secret: Vec<Spot>,
}

/// What an entry is to the release.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    #[default]
    Object,
    Hook,
    /// Labels and annotations on the release's namespace.
    Home,
    /// The record of the Helm release that this one succeeds.
    Archive,
}

impl Role {
    pub fn is_object(&self) -> bool {
        *self == Self::Object
    }
}

impl Entry {
    /// For something that the target is not yet known to have.
    pub fn new(id: ObjectId, api_version: &str, role: Role) -> Self {
        Self {
            id,
            api_version: api_version.to_owned(),
            digest: None,
            seal: None,
            watched: false,
            kept: false,
            adopted: false,
            role,
            inherited: None,
            secret: Vec::new(),
        }
    }

    /// For an object that the target has as it is declared.
    pub fn of(object: &Object, role: Role) -> Self {
        Self {
            digest: Some(object.digest()),
            secret: object.computed().secret.clone(),
            ..Self::new(object.id.clone(), object.api_version(), role)
        }
    }
}

/// Fingerprints of a live object from when it was known to match its declaration. While either
/// still holds, it does not have to be compared again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seal {
    /// Broken by any write.
    pub exact: Digest,
    /// Outlasts writes to the status.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub steady: Option<Digest>,
}

impl Seal {
    pub fn holds_for(self, live: Self) -> bool {
        self.exact == live.exact || (self.steady.is_some() && self.steady == live.steady)
    }
}

impl Record {
    pub fn new(app: &str, placed_by_hand: bool) -> Self {
        Self {
            format: FORMAT,
            app: app.to_owned(),
            project: None,
            placed_by_hand,
            lock: None,
            gates: Gates::default(),
            revisions: Vec::new(),
            inventory: Vec::new(),
            hooks: None,
            log: None,
        }
    }

    pub fn from_json(json: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let parsed = serde_json::from_slice::<Self>(json);
        let format = match &parsed {
            Ok(record) => Some(record.format),
            Err(_) => serde_json::from_slice::<Versioned>(json)
                .ok()
                .map(|record| record.format),
        };
        if let Some(format) = format.filter(|format| *format > FORMAT) {
            return Err(Error::new(format!(
                "it has format {format}, which is newer than this program"
            ))
            .hint("upgrade Regatta"));
        }
        parsed.map_err(|error| Error::new(format!("it is damaged: {error}")))
    }

    pub fn current(&self) -> Option<&Revision> {
        self.revisions.last()
    }

    pub fn owes_hooks(&self) -> bool {
        self.hooks.iter().any(|agenda| !agenda.owed.is_empty())
    }

    pub fn holder(&self, now: Timestamp) -> Option<&Lock> {
        self.lock.as_ref().filter(|lock| lock.expires > now)
    }

    /// The revisions as they stand. One whose run died cannot have said so itself.
    pub fn history(&self, now: Timestamp) -> Vec<Revision> {
        let mut revisions = self.revisions.clone();
        if let Some(last) = revisions.last_mut()
            && last.outcome == Outcome::Applying
            && self.holder(now).is_none()
        {
            last.outcome = Outcome::Interrupted;
        }
        revisions
    }

    /// Adds a revision, and forgets those past the last ten except the last healthy one, the last
    /// that a server made, and the one that a rollback would go to.
    pub fn push(&mut self, revision: Revision) {
        self.revisions.push(revision);
        let number = |found: Option<&Revision>| found.map(|revision| revision.number);
        let spared = [
            number(
                self.revisions
                    .iter()
                    .rfind(|revision| revision.outcome == Outcome::Healthy),
            ),
            number(
                self.revisions
                    .iter()
                    .rfind(|revision| revision.outcome.is_success()),
            ),
            // A server tells by it what people have done since.
            number(self.revisions.iter().rfind(|it| it.provenance.served)),
            // Repairs of drift must not push it out.
            number(self.previous_good()),
        ];
        let oldest = self.revisions[self.revisions.len().saturating_sub(REVISIONS_KEPT)].number;
        self.revisions.retain(|revision| {
            revision.number >= oldest || spared.contains(&Some(revision.number))
        });
    }

    pub fn revision(&self, number: u32) -> Result<&Revision> {
        let restorable = || {
            self.revisions
                .iter()
                .filter(|r| r.purpose != Purpose::Destroy)
        };
        restorable()
            .find(|revision| revision.number == number)
            .ok_or_else(|| {
                let numbers: Vec<String> = restorable().map(|r| r.number.to_string()).collect();
                Error::new(format!("there is no revision {number} to go back to"))
                    .hint(format!("the record has revisions {}", numbers.join(", ")))
            })
    }

    /// The revision with which the present inputs came, and the one before it. Later ones repaired it.
    pub fn last_step(&self) -> Option<(Option<&Revision>, &Revision)> {
        let inputs = self.current()?.inputs();
        let before = self.revisions.iter().rposition(|it| it.inputs() != inputs);
        let first = &self.revisions[before.map_or(0, |before| before + 1)];
        Some((before.map(|at| &self.revisions[at]), first))
    }

    /// Whether the latest attempt at `version` failed, even if that has been rolled back since.
    pub fn has_failed_at(&self, version: Digest) -> bool {
        let attempt = (self.revisions.iter()).rfind(|revision| revision.version == version);
        attempt.is_some_and(|revision| revision.outcome == Outcome::Failed)
    }

    /// Whether the steps after its wave have failed for `version`, even if that has been rolled back
    /// or is being tried again. It ends when they pass, or a person goes past them.
    pub fn has_failed_steps_at(&self, version: Digest) -> bool {
        let own = (self.revisions.iter().rev()).filter(|it| it.version == version);
        own.take_while(|it| it.purpose == Purpose::Apply && !it.skipped_gates)
            .find_map(|it| it.after_steps.filter(|state| *state != AfterSteps::Owed))
            == Some(AfterSteps::Failed)
    }

    /// Whether it has `version`, and has at least begun to change for that.
    pub fn has_changed_to(&self, version: Digest) -> bool {
        let mut own = (self.revisions.iter().rev()).take_while(|it| it.version == version);
        own.any(|it| it.counts.changes() > 0 || !it.outcome.is_success())
    }

    /// Where a rollback goes by default: the newest earlier revision that succeeded, passing over
    /// versions that were rolled back themselves. A rollback that was cut short is taken up again.
    pub fn previous_good(&self) -> Option<&Revision> {
        let current = self.current()?;
        if let (Purpose::Rollback { to }, Outcome::Applying | Outcome::Interrupted) =
            (current.purpose, current.outcome)
        {
            return self.revision(to).ok();
        }
        let mut rejected = vec![current.inputs()];
        let mut was_rolled_back = false;
        self.revisions.iter().rev().find(|revision| {
            if std::mem::replace(
                &mut was_rolled_back,
                matches!(revision.purpose, Purpose::Rollback { .. }),
            ) {
                rejected.push(revision.inputs());
            }
            revision.outcome.is_success() && !rejected.contains(&revision.inputs())
        })
    }

    /// Where a failed revision is rolled back to: the newest of another version that was seen to
    /// be healthy or, if none ever was, the previous good one.
    pub fn last_healthy(&self) -> Option<&Revision> {
        let current = self.current()?;
        let healthy = self
            .revisions
            .iter()
            .rfind(|revision| revision.outcome == Outcome::Healthy);
        match healthy {
            Some(healthy) => Some(healthy).filter(|healthy| healthy.inputs() != current.inputs()),
            None => self.previous_good(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Outcome::{Applied, Applying, Failed, Healthy, Interrupted};
    use super::*;

    fn record(revisions: &[(&str, Purpose, Outcome)]) -> Record {
        let mut record = Record::new("shop", false);
        for (number, &(version, purpose, outcome)) in (1..).zip(revisions) {
            record.push(Revision {
                number,
                version: Digest::of(&version.into()),
                purpose,
                outcome,
                by: String::new(),
                started: Timestamp::UNIX_EPOCH,
                finished: None,
                contents: None,
                provenance: Provenance::default(),
                healthy_since: None,
                skipped_gates: false,
                after_steps: None,
                counts: Counts::default(),
                message: String::new(),
            });
        }
        record
    }

    fn applied(version: &str, outcome: Outcome) -> (&str, Purpose, Outcome) {
        (version, Purpose::Apply, outcome)
    }

    fn back_to(revisions: &[(&str, Purpose, Outcome)]) -> Option<u32> {
        record(revisions)
            .previous_good()
            .map(|revision| revision.number)
    }

    #[test]
    fn the_last_healthy_revision_outlives_ten_failures() {
        let mut revisions = vec![applied("a", Healthy), applied("b", Healthy)];
        revisions.extend([applied("c", Failed); 12]);
        let numbers: Vec<u32> = record(&revisions)
            .revisions
            .iter()
            .map(|r| r.number)
            .collect();
        assert_eq!(numbers, [2, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14]);
    }

    #[test]
    fn a_rollback_passes_over_failures_and_repairs_of_the_same_version() {
        let revisions = [
            applied("a", Applied),
            applied("b", Failed),
            applied("c", Healthy),
            applied("c", Healthy),
        ];
        assert_eq!(back_to(&revisions), Some(1));
    }

    #[test]
    fn a_second_rollback_does_not_bring_the_bad_version_back() {
        let rollback = |outcome| ("a", Purpose::Rollback { to: 1 }, outcome);
        assert_eq!(
            back_to(&[
                applied("a", Healthy),
                applied("bad", Applied),
                rollback(Healthy)
            ]),
            None
        );
        assert_eq!(
            back_to(&[
                applied("a", Healthy),
                applied("bad", Applied),
                rollback(Interrupted)
            ]),
            Some(1)
        );
    }

    #[test]
    fn a_failure_is_rolled_back_to_health_rather_than_to_a_guess() {
        let record = record(&[
            applied("a", Healthy),
            applied("b", Applied),
            applied("c", Failed),
        ]);
        assert_eq!(
            record.last_healthy().map(|revision| revision.number),
            Some(1)
        );
    }

    #[test]
    fn a_revision_whose_lock_is_gone_was_interrupted() {
        let history = record(&[applied("a", Applying)]).history(Timestamp::UNIX_EPOCH);
        assert_eq!(history[0].outcome, Interrupted);
    }

    #[test]
    fn a_newer_format_asks_for_an_upgrade() {
        let error = Record::from_json(br#"{"format": 2, "other": []}"#).unwrap_err();
        assert_eq!(error.problems()[0].hint.as_deref(), Some("upgrade Regatta"));
    }
}
