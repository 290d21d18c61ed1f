//! What the engine asks of a kind of target, for one release on it.

use std::time::Duration;

use async_trait::async_trait;
use futures::stream::BoxStream;
use jiff::Timestamp;

use crate::binding::Identity;
use crate::check::Check;
use crate::desired::Desired;
use crate::error::{Error, Result};
use crate::hook::Hook;
use crate::logs::Logs;
use crate::objects::Objects;
use crate::plan::{Address, Change};
use crate::record::{Entry, Record, Seal};
use crate::survey::{Predecessor, Survey, TriedHook};
use crate::wait::{Sighting, Stamp};

#[async_trait]
pub trait Driver: Send + Sync {
    fn address(&self) -> &Address;

    /// The target's clock. Locks expire by it, so the machines that hold them need not agree.
    fn now(&self) -> Timestamp;

    /// For a driver that takes back a change that ran out of time.
    fn time_to_undo(&self) -> Duration {
        Duration::ZERO
    }

    /// Why a removal may not end, as the start of a hint.
    fn usual_delay(&self) -> &'static str {
        "a finalizer may be holding an old object"
    }

    async fn identity(&self) -> Result<Identity>;

    /// An empty record, for a release that has none yet.
    fn new_record(&self) -> Record;

    async fn read_record(&self) -> Result<Option<Stored>>;

    /// Stores `record` if the stored one is still at `expected`, or absent for `None`. Returns
    /// `None` if it is not.
    async fn swap_record(&self, record: &Record, expected: Option<&Token>)
    -> Result<Option<Token>>;

    async fn delete_record(&self, expected: &Token) -> Result<()>;

    async fn save_revision(&self, number: u32, desired: &Desired) -> Result<()>;

    async fn load_revision(&self, number: u32) -> Result<Desired>;

    /// Deletes the contents of every revision but these.
    async fn retain_revisions(&self, numbers: &[u32]) -> Result<()>;

    /// Compares the target with `desired`, and tries each change without making it.
    async fn observe(&self, desired: &Desired, recorded: &[Entry], depth: Depth) -> Result<Survey>;

    /// The release of another tool that a first apply of `desired` takes over.
    async fn predecessor(&self, _desired: &Desired) -> Result<Option<Predecessor>> {
        Ok(None)
    }

    /// Tries each of `hooks` without running it, just after `desired` was observed.
    async fn try_hooks(
        &self,
        _hooks: Vec<Hook>,
        _desired: &Desired,
        _recorded: &[Entry],
    ) -> Result<Vec<TriedHook>> {
        Err(Error::new("a chart's hooks cannot run on this target"))
    }

    /// Deletes what making a hook's change has left, unless it holds data from before.
    async fn clear_hook(&self, _change: &Change) -> Result<()> {
        Ok(())
    }

    /// Waits up to `timeout` for the values that a change takes from other objects. It writes
    /// nothing, so it may be dropped.
    async fn await_values(&self, _change: &Change, _timeout: Duration) -> Result<()> {
        Ok(())
    }

    /// Makes a change, or fails as stale if its basis has moved.
    async fn make(&self, change: &Change, terms: Terms) -> Result<Receipt>;

    /// The first item has every one of `entries`; later ones have those that changed.
    fn watch(&self, entries: Vec<Entry>) -> BoxStream<'_, Result<Vec<Sighting>>>;

    fn logs(&self) -> &dyn Logs;

    /// What the target or its user lacks for an apply of `desired`. One that `comes_later` than other
    /// apps may get some of that from them.
    async fn check(&self, _desired: &Desired, _comes_later: bool) -> Result<Vec<Check>> {
        Ok(Vec::new())
    }

    /// For a target on which a workflow can read and write single objects.
    fn objects(&self) -> Option<&dyn Objects> {
        None
    }
}

#[derive(Clone, Debug)]
pub struct Stored {
    pub record: Record,
    pub token: Token,
}

/// Names one state of the stored record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Token(pub String);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Depth {
    /// Trust the seals in the record.
    #[default]
    Quick,
    /// Compare every object.
    Full,
}

#[derive(Clone, Copy, Debug)]
pub struct Terms {
    pub finish: Finish,
    /// The change is dropped after this long, plus the driver's time to undo it.
    pub timeout: Duration,
}

/// When a delete counts as done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finish {
    Accepted,
    Gone,
}

#[derive(Debug, Default)]
pub struct Receipt {
    pub seal: Option<Seal>,
    /// Sightings from before this say nothing about the change.
    pub stamp: Option<Stamp>,
    /// What fell short, though the release is none the worse for it.
    pub warning: Option<Error>,
}
