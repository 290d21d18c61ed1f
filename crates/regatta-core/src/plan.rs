//! A plan: every change of a release, and their order, as a value.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::desired::Desired;
use crate::digest::Digest;
use crate::error::Error;
use crate::field::Field;
use crate::hook::{Agenda, Event, Policy};
use crate::mask::Mask;
use crate::object::ObjectId;
use crate::operation::Operation;
use crate::order::Edge;
use crate::record::{Entry, Purpose};
use crate::survey::Predecessor;

/// Which release: an app on a target.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    pub app: String,
    pub target: String,
    /// Where on the target the record lives, if there is a choice.
    pub namespace: String,
}

impl Address {
    /// The error that there is no such release.
    pub fn missing(&self) -> Error {
        Error::new(format!(
            "there is no release {} {}",
            self.app,
            self.whereabouts()
        ))
        .hint("check --app, and -n and --context, or --host")
    }

    /// Such as "in namespace shop on eu-1".
    pub fn whereabouts(&self) -> String {
        match self.namespace.as_str() {
            "" => format!("on {}", self.target),
            namespace => format!("in namespace {namespace} on {}", self.target),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} → {}", self.app, self.target)
    }
}

#[derive(Debug)]
pub struct Plan {
    pub address: Address,
    pub purpose: Purpose,
    /// That of `desired` or, for a rollback, of the revision that it returns to.
    pub version: Digest,
    pub desired: Arc<Desired>,
    pub changes: Vec<Change>,
    pub unchanged: usize,
    pub kept: Vec<Kept>,
    pub notes: Vec<String>,
    /// A guard that was not lifted. The plan can be shown, but not run.
    pub refusal: Option<Error>,
    /// What the record lists before the first write: all that exists and all that may come to.
    pub inventory: Vec<Entry>,
    /// The declared objects that have a health of their own.
    pub watched: Vec<Entry>,
    pub mask: Arc<Mask>,
    /// What the record says of hooks before the first write.
    pub agenda: Option<Agenda>,
    /// What is stored as revision 1 before this plan is run.
    pub predecessor: Option<Arc<Predecessor>>,
}

impl Plan {
    pub fn counts(&self) -> Counts {
        Counts::new(self.changes.iter().map(|it| &it.preview), self.unchanged)
    }
}

#[derive(Debug)]
pub struct Change {
    pub preview: Preview,
    pub stage: Stage,
    /// Edges within the stage.
    pub after: Vec<Edge>,
    /// A digest of the live state that the change was planned against.
    pub basis: Digest,
    /// For each value that comes from another object: its digest, if it is known already.
    pub computed: Vec<Option<Digest>>,
    /// How the record lists the object after the change. None after a delete or a chore.
    pub entry: Option<Entry>,
    pub payload: Payload,
    /// For a hook: when its object is deleted again.
    pub policy: Policy,
}

impl Change {
    /// One that waits for nothing in its stage, and after which the record does not list its object.
    pub(crate) fn new(preview: Preview, stage: Stage, basis: Digest, payload: Payload) -> Self {
        Self {
            preview,
            stage,
            after: Vec::new(),
            basis,
            computed: Vec::new(),
            entry: None,
            payload,
            policy: Policy::default(),
        }
    }
}

/// A stage starts when all of the one before it has succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// What hooks and pods rely on: the labels of their namespace, and new definitions.
    Prepare,
    PreHooks,
    /// Ends only once the release is healthy.
    Write,
    PostHooks,
    /// Lower ranks go first.
    Prune(u8),
    PostDeleteHooks,
    /// What the last hooks may still need, such as namespaces. Lower ranks go first.
    Finish(u8),
}

impl From<Event> for Stage {
    fn from(event: Event) -> Self {
        match event {
            Event::PreInstall | Event::PreUpgrade | Event::PreRollback | Event::PreDelete => {
                Self::PreHooks
            }
            Event::PostInstall | Event::PostUpgrade | Event::PostRollback => Self::PostHooks,
            Event::PostDelete => Self::PostDeleteHooks,
        }
    }
}

/// All of a change that may be shown and saved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Preview {
    #[serde(flatten)]
    pub action: Action,
    #[serde(flatten)]
    pub id: ObjectId,
    /// Set if the change could not be validated: when it will be.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unchecked: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub operations: Vec<Operation>,
    /// Set if the object is a hook: the event at which it runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hook: Option<Event>,
}

impl Preview {
    /// What tells it from the other changes of a plan, in which a hook can run twice.
    pub fn key(&self) -> (&ObjectId, Option<Event>) {
        (&self.id, self.hook)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case")]
pub enum Action {
    Create {
        images: Vec<String>,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        fields: Vec<Field>,
        /// The release had created it before, and something else deleted it.
        drift: bool,
    },
    Update {
        fields: Vec<Field>,
        adopted: bool,
    },
    Replace {
        fields: Vec<Field>,
        reason: String,
    },
    Delete,
}

impl Action {
    pub fn verb(&self) -> Verb {
        match self {
            Self::Create { .. } => Verb::Create,
            Self::Update { .. } => Verb::Update,
            Self::Replace { .. } => Verb::Replace,
            Self::Delete => Verb::Delete,
        }
    }

    pub fn fields(&self) -> &[Field] {
        match self {
            Self::Update { fields, .. } | Self::Replace { fields, .. } => fields,
            Self::Create { .. } | Self::Delete => &[],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Create,
    Update,
    Replace,
    Delete,
}

impl Verb {
    pub const ALL: [Self; 4] = [Self::Create, Self::Update, Self::Replace, Self::Delete];

    pub fn word(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Replace => "replace",
            Self::Delete => "delete",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub create: usize,
    pub update: usize,
    pub replace: usize,
    pub delete: usize,
    pub unchanged: usize,
}

impl std::iter::Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, counts| Self {
            create: sum.create + counts.create,
            update: sum.update + counts.update,
            replace: sum.replace + counts.replace,
            delete: sum.delete + counts.delete,
            unchanged: sum.unchanged + counts.unchanged,
        })
    }
}

impl Counts {
    pub fn new<'a>(changes: impl IntoIterator<Item = &'a Preview>, unchanged: usize) -> Self {
        let mut counts = Self {
            unchanged,
            ..Self::default()
        };
        for change in changes {
            *match change.action.verb() {
                Verb::Create => &mut counts.create,
                Verb::Update => &mut counts.update,
                Verb::Replace => &mut counts.replace,
                Verb::Delete => &mut counts.delete,
            } += 1;
        }
        counts
    }

    pub fn of(self, verb: Verb) -> usize {
        match verb {
            Verb::Create => self.create,
            Verb::Update => self.update,
            Verb::Replace => self.replace,
            Verb::Delete => self.delete,
        }
    }

    pub fn changes(self) -> usize {
        // They may come from a record, which can say anything.
        (Verb::ALL.into_iter()).fold(0, |sum, verb| self.of(verb).saturating_add(sum))
    }
}

/// An object that has left the source and is not deleted.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Kept {
    #[serde(flatten)]
    pub id: ObjectId,
    pub reason: String,
}

/// What a driver needs to make a change. Only that driver can read it, and it cannot be printed.
#[derive(Clone)]
pub struct Payload(Arc<dyn Any + Send + Sync>);

impl Payload {
    pub fn new(content: impl Any + Send + Sync) -> Self {
        Self(Arc::new(content))
    }

    pub fn read<T: Any>(&self) -> Option<&T> {
        self.0.downcast_ref()
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Payload")
    }
}
