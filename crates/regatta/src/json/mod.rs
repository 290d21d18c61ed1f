//! The documents that `-o json` prints.

pub mod run;

use std::cell::Cell;

use regatta_core::Error;
use regatta_core::plan::{Address, Counts};
pub use regatta_fleet::json::{errors, failed, history, planned, status};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

/// A fleet's releases are written one at a time: as one tree they would not fit in memory.
#[derive(Serialize)]
#[serde(bound = "")]
pub struct Document<I: Iterator<Item = Value>> {
    #[serde(flatten)]
    rest: Value,
    #[serde(serialize_with = "stream")]
    releases: Cell<Option<I>>,
}

/// `rest` has the keys beside `releases`.
pub fn document<I: Iterator<Item = Value>>(releases: I, rest: Value) -> Document<I> {
    let releases = Cell::new(Some(releases));
    Document { rest, releases }
}

fn stream<S: Serializer>(
    items: &Cell<Option<impl Iterator<Item = Value>>>,
    to: S,
) -> Result<S::Ok, S::Error> {
    to.collect_seq(items.take().into_iter().flatten())
}

/// For a command that failed before it had a plan.
pub fn failure(address: Option<Address>, error: &Error) -> Value {
    let release = address.map(|address| failed(&address, error));
    json!({"summary": Counts::default(), "releases": release.as_slice(), "errors": error.problems()})
}
