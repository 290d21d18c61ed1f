//! Works on all releases of a project: opens each on the right driver, plans them together, and
//! rolls them out in waves. One app on one target is the smallest project.
//!
//! The command line and the server both go through here. Nothing here prints.

mod course;
mod gates;
mod history;
mod leftovers;
mod notice;
mod open;
mod outline;
mod plan;
mod render;
mod run;
mod selection;
mod status;

use std::path::PathBuf;
use std::sync::Arc;

use regatta_core::driver::Driver;
use regatta_core::ignore::Ignore;
use regatta_core::plan::Address;
use regatta_core::{Error, Result};
use regatta_engine::{CancellationToken, Engine};
use regatta_source::project::{Project, Vars};

pub use crate::course::{Course, Obstacle, Severity};
pub use crate::gates::{Gated, Gating};
pub use crate::history::{Destination, Recorded};
pub use crate::notice::{Listener, Notice};
use crate::open::Connections;
pub use crate::open::{Sources, endpoints};
pub use crate::outline::Outline;
pub use crate::plan::{Aim, Order, Planned, Rollout};
pub use crate::render::Rendering;
pub use crate::run::{DEFAULT_TIMEOUT, Ended, Ending, Ran, Terms};
pub use crate::selection::{Key, Selection};
pub use crate::status::{Assessed, Overview};

pub struct Fleet {
    pub project: Arc<Project>,
    settings: Settings,
    sources: Arc<Sources>,
    connections: Connections,
    caller: Caller,
}

/// What the caller adds to the project.
#[derive(Clone, Default)]
#[expect(clippy::struct_excessive_bools, reason = "each is a choice of its own")]
pub struct Settings {
    pub kubeconfig: Option<PathBuf>,
    /// Globs of the field managers that stand for people.
    pub people: Vec<String>,
    pub vars: Vars,
    /// For every release, beside its own rules.
    pub ignore: Vec<Ignore>,
    /// The apps have no source here, only records.
    pub is_sourceless: bool,
    /// The namespace was found earlier, and nobody named it.
    pub namespace_is_implied: bool,
    /// Take the images that the tags stand for now.
    pub pull: bool,
    pub allow_swarm: bool,
    pub forget_hosts: Vec<String>,
    /// For hosts whose target names none.
    pub proxy_image: Option<String>,
}

#[derive(Clone)]
pub struct Caller {
    /// For locks, approvals and the history.
    pub actor: String,
    pub listener: Arc<dyn Listener>,
    pub cancel: CancellationToken,
}

impl Fleet {
    pub fn new(
        project: Project,
        sources: Arc<Sources>,
        settings: Settings,
        caller: Caller,
    ) -> Self {
        Self {
            connections: Connections::new(project.targets.len()),
            project: Arc::new(project),
            settings,
            sources,
            caller,
        }
    }

    /// Whether it is one app on one target, both named on the command line.
    pub fn is_one_release(&self) -> bool {
        self.project.name.is_none() && self.project.targets.len() == 1
    }

    /// As far as it is known without asking the target.
    pub fn address(&self, key: Key) -> Address {
        let (app, target) = (
            &self.project.apps[key.app],
            &self.project.targets[key.target],
        );
        let location = app.definition.location(target, &self.settings.vars);
        Address {
            app: app.name.clone(),
            target: target.name.clone(),
            namespace: (location.ok().and_then(|it| it.namespace)).unwrap_or_default(),
        }
    }

    /// Has the targets that did not answer asked again.
    pub async fn forget_outages(&self) {
        self.connections.forget_outages().await;
    }

    fn engine<'a>(&'a self, driver: &'a dyn Driver) -> Engine<'a> {
        Engine {
            driver,
            reporter: &*self.caller.listener,
            actor: &self.caller.actor,
            cancel: &self.caller.cancel,
        }
    }

    fn tell(&self, notice: Notice<'_>) {
        self.caller.listener.notice(notice);
    }
}

/// Runs work that reads files or waits for a program, beside the requests in flight.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .unwrap_or_else(|error| Err(Error::new(format!("reading failed: {error}"))))
}
