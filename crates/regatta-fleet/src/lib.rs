//! Works on all releases of a project: opens each on the right driver, plans them together, and
//! rolls them out in waves. One app on one target is the smallest project.
//!
//! The command line and the server both go through here. Nothing here prints.

mod assessed;
mod course;
mod doctor;
mod gates;
mod history;
pub mod json;
mod leftovers;
mod logs;
mod lookout;
mod notice;
mod open;
mod outline;
mod plan;
mod render;
mod run;
mod selection;
mod status;
mod steps;

use std::path::PathBuf;
use std::sync::Arc;

use regatta_core::driver::Driver;
use regatta_core::ignore::Ignore;
use regatta_core::plan::Address;
use regatta_core::{Error, Result};
use regatta_engine::{CancellationToken, Engine};
use regatta_source::project::{Project, Vars};

pub use crate::assessed::Assessed;
pub use crate::course::{Course, Obstacle, Severity};
pub use crate::doctor::Diagnosis;
pub use crate::gates::{Gated, Gating};
pub use crate::history::{Destination, Recorded};
pub use crate::lookout::Lookout;
pub use crate::notice::{Listener, Notice};
use crate::open::Connections;
pub use crate::open::{Opened, Sources, endpoints};
pub use crate::outline::Outline;
pub use crate::plan::{Aim, Company, Order, Planned, Rollout};
pub use crate::render::Rendering;
pub use crate::run::{DEFAULT_TIMEOUT, Ended, Ending, Ran, Terms};
pub use crate::selection::{Key, Selection};
pub use crate::status::{Assessments, Overview};
pub use crate::steps::{StepEvent, StepLabel, StepsTurn, WaveSteps};

#[derive(Clone)]
pub struct Fleet {
    pub project: Arc<Project>,
    settings: Arc<Settings>,
    sources: Arc<Sources>,
    connections: Arc<Connections>,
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
    /// The server applies it, from this commit if it follows a repository.
    pub served: bool,
    pub commit: Option<String>,
    /// Without it, a wave that has steps is refused.
    pub steps: Option<Arc<dyn WaveSteps>>,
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
            connections: Arc::new(Connections::new(project.targets.len())),
            project: Arc::new(project),
            settings: Arc::new(settings),
            sources,
            caller,
        }
    }

    /// The same fleet, for work that has an actor, a listener or an end of its own.
    #[must_use]
    pub fn called_by(&self, caller: Caller) -> Self {
        Self {
            caller,
            ..self.clone()
        }
    }

    /// Takes up the open connections of the fleet that an earlier state of the project made.
    pub fn succeed(&self, earlier: &Self) {
        let (ours, theirs) = (&self.project.targets, &earlier.project.targets);
        for (at, target) in ours.iter().enumerate() {
            if let Ok(was) = theirs.binary_search_by(|it| it.name.cmp(&target.name))
                && theirs[was].access == target.access
            {
                self.connections.take_up(at, &earlier.connections, was);
            }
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
    pub fn forget_outages(&self) {
        self.connections.forget_outages();
    }

    /// The same fleet, with other variables.
    #[must_use]
    pub fn with_vars(&self, vars: Vars) -> Self {
        let mut fleet = self.clone();
        Arc::make_mut(&mut fleet.settings).vars = vars;
        fleet
    }

    pub fn vars(&self) -> &Vars {
        &self.settings.vars
    }

    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    pub fn engine<'a>(&'a self, driver: &'a dyn Driver) -> Engine<'a> {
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
