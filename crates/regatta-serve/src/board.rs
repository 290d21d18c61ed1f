//! All that the server knows of its fleet, as the page, the API and the metrics show it.
//!
//! It holds no secret value. Its texts come from clusters and commits, and may hold anything else.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use regatta_core::digest::Digest;
use regatta_core::plan::Address;
use regatta_core::status::State;
use regatta_core::target::Labels;
use serde::Serialize;

/// A part that has not changed since the last board is the very same `Arc`.
#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Board {
    /// Empty until a project has been read.
    pub project: String,
    /// Every release has been looked at once.
    pub is_ready: bool,
    pub source: Source,
    /// In name order. Cells and waves refer to them by position.
    pub targets: Arc<Vec<Target>>,
    pub apps: Vec<Arc<App>>,
    pub leftovers: Arc<Vec<Address>>,
    pub counters: Counters,
}

impl Board {
    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        (&self.project, self.is_ready, &self.source, &self.counters)
            == (
                &other.project,
                other.is_ready,
                &other.source,
                &other.counters,
            )
            && (&self.targets, &self.leftovers) == (&other.targets, &other.leftovers)
            && self
                .apps
                .iter()
                .map(Arc::as_ptr)
                .eq(other.apps.iter().map(Arc::as_ptr))
    }
}

#[derive(Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Source {
    /// The folder, or the repository's address without credentials.
    pub location: String,
    /// The one that is rolled out. `None` for a folder.
    pub commit: Option<Commit>,
    /// Why the newest state of the source is not used.
    pub trouble: Option<Trouble>,
    pub checked: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Commit {
    pub id: String,
    pub subject: String,
    pub author: String,
    pub time: Timestamp,
}

#[derive(Clone, PartialEq, Serialize)]
pub struct Trouble {
    /// `None` if the repository could not be fetched, or for a folder.
    pub commit: Option<Commit>,
    pub problems: Vec<String>,
}

#[derive(Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    pub name: String,
    pub labels: Labels,
    pub is_cluster: bool,
    /// False if another replica changes it.
    pub is_served_here: bool,
}

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct App {
    pub name: String,
    /// Of the source.
    pub version: Option<Digest>,
    pub depends_on: Vec<String>,
    pub waves: Vec<Wave>,
    /// One for each of its targets that has been looked at, in their order.
    pub cells: Vec<Cell>,
    /// The first thing in the way of its rollout.
    pub obstacle: Option<String>,
    /// This server is at work on it.
    pub is_rolling: bool,
}

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Wave {
    pub name: String,
    pub targets: Vec<usize>,
    pub parallel: usize,
    pub tolerate: usize,
    pub soak_seconds: Option<u64>,
    pub needs_approval: bool,
    pub has_schedule: bool,
}

/// One release.
#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cell {
    pub target: usize,
    pub state: State,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The one that the target has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<Digest>,
    /// What a person can do to let it go on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<Remedy>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soaks_until: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Remedy {
    /// Of its wave, or of a mass deletion.
    Approve,
    /// It is paused, was rolled back or applied by hand, or has failed and may be tried again.
    Resume,
}

/// Since the server started.
#[derive(Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Counters {
    pub commits: u64,
    pub broken_commits: u64,
    /// By how they ended: `done`, `held` or `failed`.
    pub rollouts: BTreeMap<&'static str, u64>,
    pub drift_repairs: u64,
}
