//! Steps on single objects, outside any release: an optional ability of a driver.
//!
//! Objects come back as the target has them, without `managedFields`, and with their secret
//! values. Masking those is the caller's job, in errors too.

use async_trait::async_trait;
use futures::stream::BoxStream;
use serde_json::Value;

use crate::diff::Difference;
use crate::driver::Finish;
use crate::error::Result;
use crate::field;
use crate::health::Verdict;
use crate::mask::Mask;
use crate::object::Object;
use crate::plan::{Action, Preview};
use crate::planner::images;
use crate::target::Labels;

#[async_trait]
pub trait Objects: Send + Sync {
    /// Whether the target had the kind when it was last asked.
    fn serves(&self, scope: &Scope) -> bool;

    /// `None` if there is no such object.
    async fn read(&self, reference: &Reference) -> Result<Option<Value>>;

    /// What matches a label selector; the empty one matches all. A scope without a namespace
    /// stands for every namespace here.
    async fn list(&self, scope: &Scope, selector: &str) -> Result<Vec<Value>>;

    /// Creates or updates all of `objects`, each as soon as what it needs is there. Nothing is
    /// written if a guard refuses one. The effects are in the same order.
    async fn apply(&self, objects: Vec<Object>, writer: &Writer) -> Result<Vec<Effect>>;

    /// `None` if there is no such object. Operations that do not fit it fail as stale.
    async fn patch(&self, on: &Reference, patch: &Patch, writer: &Writer)
    -> Result<Option<Effect>>;

    /// Nothing is deleted if a guard refuses one. What is absent has no effect.
    async fn delete(&self, deletion: &Deletion, writer: &Writer) -> Result<Vec<Effect>>;

    /// The object now and after each change, and `None` while it does not exist.
    fn follow<'a>(&'a self, reference: &'a Reference) -> BoxStream<'a, Result<Option<Value>>>;

    /// Its health, by the rules that a release on this target is judged by.
    fn judge(&self, object: &Value) -> Verdict;
}

/// Where objects of one kind are looked for.
#[derive(Clone, Debug)]
pub struct Scope {
    pub api_version: String,
    pub kind: String,
    /// The target's default, if it is missing.
    pub namespace: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Reference {
    pub scope: Scope,
    pub name: String,
}

/// Holds raw values, so it does not print.
#[derive(Clone)]
pub enum Patch {
    Merge(Value),
    Strategic(Value),
    /// Operations may add up, so they are carried out once for each `occasion`, however often
    /// they are asked for.
    Json {
        operations: Vec<Value>,
        occasion: String,
    },
}

#[derive(Clone, Debug)]
pub struct Deletion {
    pub scope: Scope,
    pub pick: Pick,
    pub finish: Finish,
}

#[derive(Clone, Debug)]
pub enum Pick {
    Named(String),
    Labelled {
        /// Never empty.
        selector: String,
        /// Whether that may include what holds data or other objects.
        precious: bool,
    },
}

/// Who writes, and which guards it has lifted.
#[derive(Clone, Debug, Default)]
pub struct Writer {
    pub project: String,
    pub workflow: String,
    /// Each step owns the fields that it writes.
    pub step: String,
    /// Put on what is applied, beside one that names the workflow.
    pub labels: Labels,
    pub mode: Mode,
    /// It may take fields from a controller.
    pub take_over: bool,
    /// It may change what belongs to a release.
    pub change_releases: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Write,
    /// The target checks each write and stores nothing.
    Try,
    /// The same, ahead of steps that may bring a namespace or a kind, or delete what is in the way.
    TryEarly,
}

impl Mode {
    pub fn is_dry(self) -> bool {
        self != Self::Write
    }

    pub fn is_early(self) -> bool {
        self == Self::TryEarly
    }
}

/// What a write did to one object, or would do.
pub struct Effect {
    /// As the writer declared it, or else as it is on the target.
    pub subject: Object,
    /// As it is afterwards or, if it is deleted, as it was.
    pub object: Value,
    /// What was there before a create or an update.
    pub before: Option<Value>,
    pub outcome: Outcome,
    /// Set if a dry run could not try it: when it can be.
    pub unchecked: Option<String>,
    pub notes: Vec<String>,
}

pub enum Outcome {
    Created,
    /// With no differences, it was so already.
    Updated(Vec<Difference>),
    Deleted,
}

impl Effect {
    pub fn changes_nothing(&self) -> bool {
        matches!(&self.outcome, Outcome::Updated(differences) if differences.is_empty())
    }

    /// The change as a plan shows it, if there is one.
    pub fn preview(&self, mask: &Mask) -> Option<Preview> {
        let hide = |text: &str| mask.text(text).into_owned();
        let rows = |difference| field::rows(&self.subject, difference, None, mask);
        let action = match &self.outcome {
            Outcome::Created => Action::Create {
                images: images(&self.subject).map(hide).collect(),
                fields: Vec::new(),
                drift: false,
            },
            _ if self.changes_nothing() => return None,
            Outcome::Updated(differences) => Action::Update {
                fields: differences.iter().flat_map(rows).collect(),
                adopted: false,
            },
            Outcome::Deleted => Action::Delete,
        };
        let mut id = self.subject.id.clone();
        id.name = hide(&id.name);
        Some(Preview {
            action,
            id,
            unchecked: self.unchecked.as_deref().map(hide),
            notes: self.notes.iter().map(|note| hide(note)).collect(),
            operations: Vec::new(),
            hook: None,
        })
    }
}
