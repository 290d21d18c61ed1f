//! The record of a release: its lock, its revisions, and what it may have created.
//!
//! Targets store these types as they are. `docs/record.md` describes the format.

mod history;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::desired::Provenance;
use crate::digest::Digest;
use crate::error::{Error, Result};
use crate::gate::Gates;
use crate::hook::Agenda;
use crate::object::{Object, ObjectId};
use crate::packing;
use crate::plan::Counts;
use crate::reference::Spot;
use crate::run::Log;
use crate::target::Target;

pub const FORMAT: u32 = 1;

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
        let record = parsed.map_err(|error| Error::new(format!("it is damaged: {error}")))?;
        let runs = record.log.iter().flat_map(|log| &log.runs);
        let mut numbers =
            (record.revisions.iter().map(|it| it.number)).chain(runs.map(|it| it.number));
        // The next one would get the number 0, and be forgotten as the oldest.
        if numbers.any(|number| number == u32::MAX) {
            return Err(packing::damaged());
        }
        Ok(record)
    }

    pub fn current(&self) -> Option<&Revision> {
        self.revisions.last()
    }

    pub(crate) fn owes_hooks(&self) -> bool {
        self.hooks.iter().any(|agenda| !agenda.owed.is_empty())
    }

    pub fn holder(&self, now: Timestamp) -> Option<&Lock> {
        self.lock.as_ref().filter(|lock| lock.expires > now)
    }
}

#[cfg(test)]
mod tests {
    use super::history::tests::record;
    use super::*;

    #[test]
    fn a_newer_format_asks_for_an_upgrade() {
        let error = Record::from_json(br#"{"format": 2, "other": []}"#).unwrap_err();
        assert_eq!(error.problems()[0].hint.as_deref(), Some("upgrade Regatta"));
    }

    #[test]
    fn a_revision_that_can_have_no_successor_is_damage() {
        let mut record = record(&[("a", Purpose::Apply, Outcome::Healthy)]);
        let reread = |record: &Record| Record::from_json(&serde_json::to_vec(record).unwrap());
        assert_eq!(reread(&record).unwrap(), record);
        record.revisions[0].number = u32::MAX;
        assert_eq!(reread(&record), Err(packing::damaged()));
    }
}
