//! Carries out the operations on one service's containers, one after the other.
//!
//! An old container is removed only after its successor works. If the successor fails, it is
//! removed instead, and whatever was stopped for it is started again.

mod launch;
mod pool;

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use regatta_core::error::Category;
use regatta_core::operation::{Kind, Step};
use regatta_core::{Error, Result};
use tokio::time::Instant;

use self::launch::Launcher;
use self::pool::Pool;
use crate::container::{self, Container, SLOT};
use crate::engine::{Engine, Request};
use crate::proxy::Slots;
use crate::release::Release;
use crate::service::Service;
use crate::{files, scratch, translate};

/// An old container that is started again gets this long to work, whatever `--timeout` says.
const REVIVAL: Duration = Duration::from_secs(90);

/// The payload of a change to a service.
pub struct Rollout {
    pub service: Service,
    pub live: Vec<Container>,
    pub steps: Vec<Step>,
    /// Containers of retired services that hold its port or write to its data. They are only stopped
    /// here, so that they can serve again if it fails.
    pub displaced: Vec<Container>,
    /// For each host, the service's slots in a proxy that is already running there.
    pub upstreams: Vec<Option<Vec<Slots>>>,
    /// The ports that the proxy is to send requests to.
    pub routed: Vec<u16>,
    /// The networks that have an overlay beside them.
    pub meshed: Vec<String>,
}

struct Run<'a> {
    release: &'a Release,
    plan: &'a Rollout,
    launcher: Launcher<'a>,
    pool: Pool<'a>,
    /// Those that were stopped to make way, and are not replaced yet.
    stopped: Vec<&'a Container>,
    /// Containers that get their own names once the old ones are gone, with those names.
    names: Vec<(Container, String)>,
}

impl Rollout {
    pub async fn run(&self, release: &Release, timeout: Duration) -> Result<()> {
        let mut run = Run {
            release,
            plan: self,
            launcher: Launcher::new(release, self, Instant::now() + timeout),
            pool: Pool::new(release, self),
            stopped: Vec::new(),
            names: Vec::new(),
        };
        let result = match run.all_steps().await {
            Err(error) => Err(run.undo(error).await),
            done => done,
        };
        if self.has_files() {
            for host in hosts_of(&self.steps) {
                // Files that stay for now do no harm, and the next sweep takes them.
                drop(files::sweep(run.engine(host), release.app(), self.service.name()).await);
            }
        }
        result
    }

    fn has_files(&self) -> bool {
        let mut mounts = self.live.iter().flat_map(Container::mounts);
        self.service.spec().get("files").is_some()
            || mounts.any(|mount| mount["Destination"] == files::MOUNT)
    }

    /// The container that a killed run was replacing with this one.
    fn predecessor_of(&self, successor: &Container) -> Option<&Container> {
        self.live
            .iter()
            .filter(|old| share_a_slot(old, successor) && old.created() < successor.created())
            .min_by_key(|old| old.created())
    }

    fn has_successor(&self, old: &Container) -> bool {
        self.live
            .iter()
            .filter_map(|other| self.predecessor_of(other))
            .any(|predecessor| predecessor.id() == old.id())
    }
}

impl<'a> Run<'a> {
    async fn all_steps(&mut self) -> Result<()> {
        self.clear_the_way().await?;
        self.confirm_successors().await?;
        for (at, container) in self.plan.live.iter().enumerate() {
            let stays = self
                .plan
                .steps
                .iter()
                .all(|step| step.replica != Some(at) || step.kind == Kind::UpdateInPlace);
            if stays && container.is_serving() {
                self.launcher.check_routed_ports(container).await?;
            }
        }
        for old in &self.plan.displaced {
            container::stop(self.engine(old.host), old.id()).await?;
        }
        // Those that replace nothing cannot take capacity away, so they start together.
        let are_runs = |a: &Step, b: &Step| a.kind == Kind::Run && b.kind == Kind::Run;
        for steps in self.plan.steps.chunk_by(are_runs) {
            match steps {
                [step] if step.kind != Kind::Run => self.step(*step).await?,
                runs => self.run_all(runs).await?,
            }
        }
        Error::all(self.rename().await)
    }

    /// A process that the engine does not know of may hold a port. That must show before a stop.
    async fn clear_the_way(&self) -> Result<()> {
        let Rollout {
            service,
            live,
            steps,
            ..
        } = self.plan;
        let app = self.release.app();
        let stops = |step: &Step| matches!(step.kind, Kind::Stop | Kind::ReplaceStopFirst);
        let is_at_risk = steps.iter().any(stops) && live.iter().any(Container::is_serving);

        for host in hosts_of(steps.iter().filter(|step| step.kind.creates())) {
            let engine = self.engine(host);
            scratch::sweep(engine, app, service.name()).await?;

            let here = live.iter().filter(|old| old.host == host);
            let held: Vec<_> = here.flat_map(Container::host_ports).collect();
            let mut ports = service.host_ports();
            ports.retain(|port| held.iter().all(|held| !held.clashes_with(port)));
            if is_at_risk && !ports.is_empty() {
                let labels = scratch::labels(app, service.name());
                let image = self.launcher.image(host).await?;
                scratch::try_ports(engine, &labels, &image, &ports).await?;
            }
        }
        Ok(())
    }

    /// A killed run may have left a successor that nobody has seen working. If the plan keeps it,
    /// it has to pass as a new one would.
    async fn confirm_successors(&mut self) -> Result<()> {
        let plan = self.plan;
        for (at, successor) in plan.live.iter().enumerate() {
            let mut steps = plan.steps.iter().filter(|step| step.replica == Some(at));
            let is_kept = steps.all(|step| step.kind == Kind::UpdateInPlace);
            let Some(old) = plan.predecessor_of(successor).filter(|_| is_kept) else {
                continue;
            };
            self.pool.forget(successor);
            match self.launcher.wait_for(successor).await {
                Ok(proven) => self.pool.add(proven),
                Err(error) => {
                    self.retire(successor).await?;
                    if !old.is_up() {
                        self.stopped.push(old);
                    }
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    async fn run_all(&mut self, runs: &[Step]) -> Result<()> {
        let launches = runs.iter().map(|&step| self.launcher.launch(step, None));
        let launches = join_all(launches).await;
        let mut errors = Vec::new();
        for (step, launched) in runs.iter().zip(launches) {
            match launched {
                Ok(new) => self.admit(*step, new),
                Err(error) => errors.push(error),
            }
        }
        // Slots may still lead to another service, which is better than to nothing.
        for host in hosts_of(runs) {
            if self.pool.serves_on(host) {
                self.pool.switch(host).await?;
            }
        }
        Error::all(errors)
    }

    async fn step(&mut self, step: Step) -> Result<()> {
        let plan = self.plan;
        let Some(old) = step.replica.map(|at| &plan.live[at]) else {
            return self.launcher.pre_deploy(step).await;
        };
        match step.kind {
            Kind::UpdateInPlace => self.adjust(step, old).await,
            Kind::Start => {
                self.adjust(step, old).await?;
                container::resume(self.engine(old.host), old).await?;
                self.pool.add(self.launcher.wait_for(old).await?);
                self.pool.switch(old.host).await
            }
            Kind::ReplaceStartFirst => self.replace(step, old).await,
            Kind::ReplaceStopFirst => {
                self.stop(old).await?;
                self.replace(step, old).await
            }
            Kind::Stop => self.stop(old).await,
            Kind::Remove | Kind::Run | Kind::PreDeploy => self.retire(old).await,
        }
    }

    async fn adjust(&mut self, step: Step, old: &Container) -> Result<()> {
        let settings = translate::adjustable(self.plan.service.spec());
        let update = Request::post(&["containers", old.id(), "update"]).json(&settings);
        self.engine(old.host).send(update.repeatable()).await?;
        self.name_later(step, old);
        Ok(())
    }

    async fn replace(&mut self, step: Step, old: &Container) -> Result<()> {
        let new = self.launcher.launch(step, Some(old)).await?;
        self.admit(step, new);
        self.stopped.retain(|other| !share_a_slot(other, old));
        self.retire(old).await?;
        // A name that a surplus container still has is given at the end.
        drop(self.rename().await);
        Ok(())
    }

    fn admit(&mut self, step: Step, new: Container) {
        self.name_later(step, &new);
        self.pool.add(new);
    }

    fn name_later(&mut self, step: Step, container: &Container) {
        let name = self.launcher.name_of(step.slot);
        if container.name() != name {
            self.names.push((container.clone(), name));
        }
    }

    /// Gives the reasons why some containers still wait for their names.
    async fn rename(&mut self) -> Vec<Error> {
        let mut errors = Vec::new();
        for (container, name) in std::mem::take(&mut self.names) {
            let rename = Request::post(&["containers", container.id(), "rename"]);
            let engine = self.engine(container.host);
            if let Err(error) = engine.send(rename.query("name", &name)).await {
                errors.push(error);
                self.names.push((container, name));
            }
        }
        errors
    }

    async fn stop(&mut self, old: &'a Container) -> Result<()> {
        let plan = self.plan;
        // What a killed run stopped is still the version to go back to.
        let fallback = match plan.predecessor_of(old) {
            Some(predecessor) if !old.is_serving() => Some(predecessor),
            _ => Some(old).filter(|old| old.is_up() || plan.has_successor(old)),
        };
        if !self.stopped.iter().any(|other| share_a_slot(other, old)) {
            self.stopped.extend(fallback);
        }
        self.pool.withdraw(old).await?;
        container::stop(self.engine(old.host), old.id()).await
    }

    async fn retire(&mut self, old: &Container) -> Result<()> {
        self.stopped.retain(|other| other.id() != old.id());
        self.pool.withdraw(old).await?;
        container::stop(self.engine(old.host), old.id()).await?;
        container::remove(self.engine(old.host), old.id()).await
    }

    /// Starts again what was stopped for a successor that failed.
    async fn undo(&mut self, mut error: Error) -> Error {
        for old in self
            .plan
            .displaced
            .iter()
            .filter(|old| !self.pool.serves_on(old.host))
        {
            error = match container::start_again(self.engine(old.host), old.id()).await {
                Ok(()) => error.leaving(format!("{} is running again", old.name())),
                Err(other) => error.and(other),
            };
        }
        let is_known = !error.is(Category::Unreachable);
        if is_known && self.plan.live.iter().any(|old| self.pool.has(old)) {
            error = error.leaving("the old version is still serving");
        }
        for old in std::mem::take(&mut self.stopped) {
            let subject = format!("the old container, {},", old.name());
            error = match self.revive(old).await {
                Ok(()) => error.leaving(format!("{subject} is running again")),
                Err(other) => error.and(other.context(format!("{subject} does not work either"))),
            };
        }
        error
    }

    async fn revive(&mut self, old: &Container) -> Result<()> {
        let engine = self.engine(old.host);
        container::start_again(engine, old.id()).await?;
        // Nothing else may be left to send requests to, so they go there whether it works or not.
        self.pool.add(old.clone());
        let switched = self.pool.switch_back(old.host).await;
        let deadline = Instant::now() + REVIVAL;
        self.launcher.wait_for_old(old, deadline).await?;
        switched
    }

    fn engine(&self, host: usize) -> &'a Engine {
        &self.release.hosts[host].engine
    }
}

fn share_a_slot(one: &Container, other: &Container) -> bool {
    one.host == other.host && one.label(SLOT) == other.label(SLOT)
}

fn hosts_of<'s>(steps: impl IntoIterator<Item = &'s Step>) -> BTreeSet<usize> {
    steps.into_iter().map(|step| step.host).collect()
}
