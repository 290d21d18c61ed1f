//! The kinds of step. Each is one file with a type that implements [`Kind`], and one line in
//! [`KINDS`].
//!
//! The type is what stands under the kind's key. Its comments become the JSON Schema, and a file is
//! held to that. It is read twice: as written, with `${{ }}` still in its texts, for
//! [`Kind::check`], and with the expressions filled in for all else. So a field that may hold an
//! expression is a `String`, a `Text` or a `Value`. Text stays as it was written, while within a
//! `Value` words mean what they mean to kubectl.

mod apply;
mod approve;
mod check;
mod condition;
mod context;
mod delete;
mod deploy;
mod endpoint;
mod http;
mod list;
mod naming;
mod patch;
mod read;
mod wait;

use std::time::Duration;

use async_trait::async_trait;
use regatta_core::digest::Digest;
use regatta_core::span::Span;
use regatta_core::{Error, Result};
use regatta_fleet::Fleet;
use regatta_source::project::schema_of;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::condition::condition;
pub use self::context::{Check, Context, is_computed};

pub const KINDS: &[Registered] = &[
    kind::<apply::Apply>("apply"),
    kind::<approve::Approve>("approve"),
    kind::<check::Metric>("check"),
    kind::<delete::Delete>("delete"),
    kind::<deploy::Deploy>("deploy"),
    kind::<http::Http>("http"),
    kind::<list::List>("list"),
    kind::<patch::Patch>("patch"),
    kind::<read::Read>("read"),
    kind::<wait::Wait>("wait"),
];

const DEFAULT_TIMEOUT: Duration = Duration::from_mins(5);

/// Errors need no place and no masking: they get the step's line unless they have one, and are
/// masked on their way out. A step that runs out of time or is stopped is dropped.
#[async_trait(?Send)]
pub trait Kind {
    /// Its keys that hold one bare CEL expression, each with the variables that only it sees. They
    /// are checked and imply edges, and are left for [`Context::evaluate`].
    fn conditions() -> &'static [(&'static str, &'static [&'static str])]
    where
        Self: Sized,
    {
        &[]
    }

    /// Finds what is wrong before anything runs.
    fn check(&self, _check: &Check<'_>) -> Result<()> {
        Ok(())
    }

    /// Without a target of its own, one that needs none runs once.
    fn needs_target(&self) -> bool {
        true
    }

    /// Whether it runs once, however many targets its `target` matches.
    fn runs_once(&self) -> bool {
        false
    }

    /// Whether it ends after [`Context::cancel`], and has to be given the time for that.
    fn stops_by_itself(&self) -> bool {
        false
    }

    /// What decides its work besides its keys, so that a resumed run can tell if that has changed.
    async fn inputs(&self, _fleet: &Fleet) -> Vec<Digest> {
        Vec::new()
    }

    /// The limit of one attempt, if the step has no `timeout`.
    fn timeout(&self, _context: &Context<'_>) -> Option<Duration> {
        Some(DEFAULT_TIMEOUT)
    }

    /// A few words on what it does, such as `read Service shop/db`. Values that are not known yet
    /// stand in it as their expressions.
    fn preview(&self) -> String;

    /// Gives the step's result. After a crash it may be run again, in the same
    /// [`Context::occasion`].
    async fn run(&self, context: &Context<'_>) -> Result<Value, Stop>;

    /// Finds out what it can without any side effect, and without waiting. Gives the result, if
    /// that can be known.
    async fn dry_run(&self, _context: &Context<'_>) -> Result<Option<Value>> {
        Ok(None)
    }

    /// Gives the result of a step that has succeeded once more, without any side effect. A resumed
    /// run asks for it if the result was not stored, as when it has secret values.
    async fn recall(&self, _context: &Context<'_>) -> Result<Option<Value>> {
        Ok(None)
    }
}

/// Why a step has no result.
#[derive(Debug)]
pub enum Stop {
    Failed(Error),
    /// It waits for a person or a schedule, and runs again when the run is resumed.
    Held(String),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub struct Registered {
    pub key: &'static str,
    pub schema: fn() -> Value,
    pub conditions: fn() -> &'static [(&'static str, &'static [&'static str])],
    pub read: fn(Value) -> serde_json::Result<Box<dyn Kind>>,
}

const fn kind<K: Kind + DeserializeOwned + JsonSchema + 'static>(key: &'static str) -> Registered {
    Registered {
        key,
        schema: schema_of::<K>,
        conditions: K::conditions,
        read: |value| Ok(Box::new(serde_json::from_value::<K>(value)?)),
    }
}

/// The length of time that stands under `key`.
pub fn span(key: &str, text: &str) -> Result<Duration> {
    let invalid = |why| Error::new(format!("`{key}` is not valid: {why}"));
    text.parse().map(|Span(span)| span).map_err(invalid)
}
