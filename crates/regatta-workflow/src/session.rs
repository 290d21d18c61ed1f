//! What all steps of one run share: the fleet, its connections, the secrets and the journal.

use std::time::Duration;

use regatta_core::Result;
use regatta_core::driver::Driver;
use regatta_core::target::Labels;
use regatta_engine::CancellationToken;
use regatta_fleet::{Fleet, Opened};
use serde_json::{Map, Value};
use tokio::sync::OnceCell;
use tokio::time::Instant;

use crate::event::Observer;
use crate::journal::Journal;
use crate::secrets::Secrets;

/// The one namespace that every cluster has and every machine agrees on.
pub const DEFAULT_NAMESPACE: &str = "default";

pub struct Session<'a> {
    pub fleet: &'a Fleet,
    pub observer: &'a dyn Observer,
    pub setting: Setting,
    pub journal: Journal,
    pub secrets: Secrets,
    pub cancel: CancellationToken,
    drivers: Vec<OnceCell<Opened>>,
}

#[derive(Clone, Default)]
pub struct Setting {
    /// The workflow's, or in a wave the app's.
    pub name: String,
    pub labels: Labels,
    /// Those that only the steps of a workflow see, or only those of a wave.
    pub variables: Map<String, Value>,
    pub is_dry: bool,
    /// Whether a failure also stops the steps that do not need the one that failed.
    pub stops_at_failure: bool,
    /// After a wave: when its soak is over.
    pub soak_end: Option<Instant>,
}

impl<'a> Session<'a> {
    pub fn new(
        fleet: &'a Fleet,
        observer: &'a dyn Observer,
        setting: Setting,
        journal: Journal,
    ) -> Self {
        Self {
            fleet,
            observer,
            setting,
            journal,
            secrets: Secrets::default(),
            cancel: fleet.caller().cancel.child_token(),
            drivers: (fleet.project.targets.iter().map(|_| OnceCell::new())).collect(),
        }
    }

    pub async fn driver(&self, target: usize) -> Result<&dyn Driver> {
        let name = &self.setting.name;
        let open = || self.fleet.open_named(target, name, DEFAULT_NAMESPACE);
        Ok(&*self.drivers[target].get_or_try_init(open).await?.driver)
    }

    pub fn soak_left(&self) -> Option<Duration> {
        let end = self.setting.soak_end?;
        Some(end.saturating_duration_since(Instant::now()))
    }
}
