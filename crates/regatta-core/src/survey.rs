//! What a driver saw on its target. The planner decides from these answers alone.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;

use crate::desired::Desired;
use crate::diff::Difference;
use crate::digest::Digest;
use crate::error::Error;
use crate::hook::Hook;
use crate::mask::Mask;
use crate::object::{Object, ObjectId};
use crate::operation::Operation;
use crate::order::Edge;
use crate::plan::Payload;
use crate::record::Entry;

#[derive(Default)]
pub struct Survey {
    /// One for each declared object, and the chores among them.
    pub declared: Vec<Observation>,
    /// One for each object that the record lists and the source does not.
    pub retired: Vec<Retired>,
    /// The secret values among both the declared and the live objects.
    pub mask: Mask,
    pub notes: Vec<String>,
}

/// What a driver found out about a hook that is due.
pub struct TriedHook {
    pub hook: Hook,
    pub pending: Result<Pending, Error>,
}

/// A release of Helm's, which a first apply takes over.
#[derive(Debug)]
pub struct Predecessor {
    /// Such as "revision 3 of the Helm release shop".
    pub name: String,
    pub desired: Desired,
    pub deployed: Option<Timestamp>,
    /// Whether `desired` was ever deployed in full.
    pub has_succeeded: bool,
    /// Whether nothing has failed since, so that none of its hooks is left to run.
    pub is_settled: bool,
    /// All that it may have created, and its record.
    pub inventory: Vec<Entry>,
}

pub struct Observation {
    pub object: Arc<Object>,
    /// How the record lists the object once the target has it as declared.
    pub entry: Entry,
    pub finding: Finding,
    pub after: Vec<Edge>,
    pub additions: Vec<Addition>,
    /// No source declares it and the record does not list it, but the release needs it: an image
    /// on a host, say.
    pub is_chore: bool,
}

pub enum Finding {
    Same,
    Pending(Box<Pending>),
    Refused(Error),
}

/// The target does not have the object as declared.
pub struct Pending {
    pub gap: Gap,
    pub trial: Trial,
    /// A digest of the live values of the declared fields. If it moves, the plan is stale.
    pub basis: Digest,
    /// Retired objects that hold something, such as a port, that this one needs.
    pub displaces: Vec<ObjectId>,
    pub notes: Vec<String>,
    /// What is done to containers, in order.
    pub operations: Vec<Operation>,
    pub payload: Payload,
}

pub enum Gap {
    Missing,
    Differs {
        divergences: Vec<Divergence>,
        /// It exists, and no release owns it.
        adopted: bool,
    },
    /// It would no longer see the data that it has now.
    OtherData {
        divergences: Vec<Divergence>,
        reason: String,
    },
    /// It can only be brought in line by deleting it.
    Immutable {
        divergences: Vec<Divergence>,
        reason: String,
        stake: Stake,
    },
}

/// What deleting an object in order to create it again would cost. A text says what would be lost.
pub enum Stake {
    /// Nobody needs to be asked.
    Nothing,
    Itself(Option<String>),
    /// Other objects would go with it, which nobody has named.
    Others(String),
}

pub struct Divergence {
    pub difference: Difference,
    /// Who would lose the field to the release.
    pub rival: Option<Rival>,
}

pub struct Rival {
    pub manager: String,
    pub is_person: bool,
}

/// What came of trying the change without making it.
pub enum Trial {
    Passed,
    /// It cannot be tried yet; the text says until when.
    Later(String),
    /// It failed, which a change to any of these objects may put right.
    Blocked {
        by: Vec<ObjectId>,
        error: Error,
    },
}

/// A field that a person added. It is not the release's, and it stays.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Addition {
    pub field: String,
    pub by: String,
}

pub struct Retired {
    pub entry: Entry,
    pub fate: Fate,
}

pub enum Fate {
    /// It no longer exists, or no longer belongs to the release.
    Gone,
    /// It cannot be deleted now, for this reason.
    Unknown(String),
    Present {
        /// Why it stays unless it is named.
        precious: Option<String>,
        basis: Digest,
        operations: Vec<Operation>,
        payload: Payload,
    },
    /// It is not the release's to delete, and only some of its fields change.
    Edited(Arc<Object>, Box<Pending>),
    /// It stays until the release is destroyed.
    Dormant(Payload),
    Refused(Error),
}
