//! Carries out the operations on one service's containers, one after the other.
//!
//! An old container is removed only after its successor works. If the successor fails, it is
//! removed instead, and whatever was stopped for it is started again.

use std::collections::BTreeSet;
use std::time::Duration;

use regatta_core::compose::ingress_network;
use regatta_core::object::{items, text};
use regatta_core::operation::{Kind, Step};
use regatta_core::{Error, Result};
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::container::{
    self, APP, Container, HASH, MAY_COMPLETE, MODE, ONE_OFF, PROJECT, SERVICE, SLOT,
};
use crate::engine::{Engine, Request};
use crate::images;
use crate::proxy::{self, Upstream};
use crate::readiness::{Ending, Expectation};
use crate::release::Release;
use crate::service::{Service, duration};
use crate::swarm::overlay_of;
use crate::translate::{self, Surroundings};
use crate::{files, scratch};

/// Requests in flight get this long, or the service's grace period if that is longer.
pub const DRAIN: Duration = Duration::from_secs(30);
/// While the only replica drains, new requests wait, and Caddy lets them wait for 5 s.
const SHORT_DRAIN: Duration = Duration::from_secs(2);

/// The payload of a change to a service.
pub struct Rollout {
    pub service: Service,
    pub live: Vec<Container>,
    pub steps: Vec<Step>,
    /// For each host, the service's slots in a proxy that is already running there.
    pub upstreams: Vec<Option<Vec<(String, Upstream)>>>,
    /// The ports that the proxy is to send requests to.
    pub routed: Vec<u16>,
    /// The networks that have an overlay beside them.
    pub meshed: Vec<String>,
}

struct Run<'a> {
    release: &'a Release,
    plan: &'a Rollout,
    deadline: Instant,
    /// The containers that take requests now.
    serving: Vec<Container>,
    /// Those that were stopped to make way, and are not replaced yet.
    stopped: Vec<Container>,
    /// Containers to give their own names once the old ones are gone.
    names: Vec<(usize, String, String)>,
    /// Replicas that start together share one volume of files.
    placing_files: tokio::sync::Mutex<()>,
}

impl Rollout {
    pub async fn run(&self, release: &Release, timeout: Duration) -> Result<()> {
        let serving = self
            .live
            .iter()
            .filter(|container| container.is_serving())
            .cloned()
            .collect();
        let mut run = Run {
            release,
            plan: self,
            deadline: Instant::now() + timeout,
            serving,
            stopped: Vec::new(),
            names: Vec::new(),
            placing_files: tokio::sync::Mutex::default(),
        };
        let result = match run.all_steps().await {
            Err(error) => Err(run.undo(error).await),
            done => done,
        };
        if self.service.spec().get("files").is_some()
            || self.live.iter().any(|old| {
                old.mounts()
                    .iter()
                    .any(|mount| mount["Destination"] == files::MOUNT)
            })
        {
            for host in self
                .steps
                .iter()
                .map(|step| step.host)
                .collect::<BTreeSet<_>>()
            {
                drop(
                    files::sweep(
                        &release.hosts[host].engine,
                        release.app(),
                        self.service.name(),
                    )
                    .await,
                );
            }
        }
        result
    }
}

impl<'a> Run<'a> {
    async fn all_steps(&mut self) -> Result<()> {
        self.clear_the_way().await?;
        // Those that replace nothing cannot take capacity away, so they start together.
        for steps in self
            .plan
            .steps
            .chunk_by(|a, b| a.kind == Kind::Run && b.kind == Kind::Run)
        {
            match steps {
                [step] if step.kind != Kind::Run => self.step(*step).await?,
                runs => self.run_all(runs).await?,
            }
        }
        self.rename().await
    }

    /// A process that the engine does not know of may hold a port. That must show before a stop.
    async fn clear_the_way(&self) -> Result<()> {
        let (service, app) = (&self.plan.service, self.release.app());
        let stops = self
            .plan
            .steps
            .iter()
            .any(|step| [Kind::Stop, Kind::ReplaceStopFirst].contains(&step.kind));
        for host in self
            .plan
            .steps
            .iter()
            .filter(|step| step.kind.creates())
            .map(|step| step.host)
            .collect::<BTreeSet<_>>()
        {
            scratch::sweep(self.engine(host), app, service.name()).await?;
            let held: Vec<_> = self
                .plan
                .live
                .iter()
                .filter(|old| old.host == host)
                .flat_map(Container::host_ports)
                .collect();
            let mut ports = service.host_ports();
            ports.retain(|port| held.iter().all(|held| !held.clashes_with(port)));
            if stops && !ports.is_empty() && !self.serving.is_empty() {
                scratch::try_ports(
                    self.engine(host),
                    &scratch::labels(app, service.name()),
                    &self.image(host).await?,
                    &ports,
                )
                .await?;
            }
        }
        Ok(())
    }

    async fn image(&self, host: usize) -> Result<String> {
        let service = &self.plan.service;
        let pin = service.pin(&service.platform(&self.release.hosts[host].platform()));
        images::reference(self.engine(host), text(&service.spec()["image"]), &pin).await
    }

    async fn run_all(&mut self, runs: &[Step]) -> Result<()> {
        let launches =
            futures::future::join_all(runs.iter().map(|&step| self.launch(step, None))).await;
        let mut errors = Vec::new();
        for (step, launched) in runs.iter().zip(launches) {
            match launched {
                Ok(new) => self.admit(*step, new),
                Err(error) => errors.push(error),
            }
        }
        for host in runs.iter().map(|step| step.host).collect::<BTreeSet<_>>() {
            self.switch(host, None).await?;
        }
        Error::all(errors)
    }

    async fn step(&mut self, step: Step) -> Result<()> {
        let engine = self.engine(step.host);
        let Some(old) = step.replica.map(|at| &self.plan.live[at]) else {
            return self.pre_deploy(step.host).await;
        };
        match step.kind {
            Kind::Start | Kind::UpdateInPlace => {
                let settings = translate::adjustable(self.plan.service.spec());
                engine
                    .send(Request::post(&["containers", old.id(), "update"]).json(&settings))
                    .await?;
                self.name_later(step, old);
                if step.kind == Kind::Start {
                    self.revive(old).await?;
                }
            }
            Kind::ReplaceStartFirst | Kind::ReplaceStopFirst => {
                if step.kind == Kind::ReplaceStopFirst {
                    self.stop(old).await?;
                }
                let new = self.launch(step, Some(old)).await?;
                self.admit(step, new);
                self.retire(old).await?;
                self.rename().await?;
            }
            Kind::Stop => self.stop(old).await?,
            Kind::Remove | Kind::Run | Kind::PreDeploy => {
                self.confirm_survivors().await?;
                self.retire(old).await?;
            }
        }
        Ok(())
    }

    /// A run that was killed may have left a successor that nobody has seen working.
    async fn confirm_survivors(&mut self) -> Result<()> {
        let is_acted_on = |at: usize| {
            self.plan
                .steps
                .iter()
                .any(|step| step.replica == Some(at) && step.kind != Kind::UpdateInPlace)
        };
        let is_unproven = |container: &Container| {
            container.name() != self.name_of(container.label(SLOT).parse().unwrap_or(1))
        };
        let live = self.plan.live.iter().enumerate();
        let unproven: Vec<&Container> = live
            .filter(|(at, container)| !is_acted_on(*at) && is_unproven(container))
            .map(|(_, container)| container)
            .collect();
        for container in unproven {
            let proven = self
                .expectation(container.host)
                .wait(self.engine(container.host), container.host, container.id())
                .await?;
            self.serving.retain(|other| other.id() != proven.id());
            self.serving.push(proven);
        }
        Ok(())
    }

    fn admit(&mut self, step: Step, new: Container) {
        self.name_later(step, &new);
        self.serving.push(new);
    }

    fn name_later(&mut self, step: Step, container: &Container) {
        let name = self.name_of(step.slot);
        if container.name() != name {
            self.names
                .push((step.host, container.id().to_owned(), name));
        }
    }

    /// A name that a surplus container still has is given at the end.
    async fn rename(&mut self) -> Result<()> {
        for (host, id, name) in std::mem::take(&mut self.names) {
            let reply = self
                .engine(host)
                .ask(Request::post(&["containers", &id, "rename"]).query("name", &name))
                .await?;
            if !reply.status.is_success() {
                self.names.push((host, id, name));
            }
        }
        Ok(())
    }

    async fn stop(&mut self, old: &Container) -> Result<()> {
        let was_serving = self.withdraw(old).await?;
        if was_serving {
            self.stopped.push(old.clone());
        }
        container::stop(self.engine(old.host), old.id()).await
    }

    async fn retire(&mut self, old: &Container) -> Result<()> {
        self.stopped.retain(|other| other.id() != old.id());
        if !self.withdraw(old).await? {
            self.switch(old.host, None).await?;
        }
        container::stop(self.engine(old.host), old.id()).await?;
        container::remove(self.engine(old.host), old.id()).await
    }

    /// Takes a container out of the proxy and lets its requests finish. False if it had none.
    async fn withdraw(&mut self, old: &Container) -> Result<bool> {
        let Some(at) = self.serving.iter().position(|other| other.id() == old.id()) else {
            return Ok(false);
        };
        self.serving.remove(at);
        let is_the_last = self.serving.iter().all(|other| other.host != old.host);
        let patience = if is_the_last {
            SHORT_DRAIN
        } else {
            self.plan.service.grace().unwrap_or_default().max(DRAIN)
        };
        self.switch(old.host, Some((old, patience)))
            .await
            .map(|()| true)
    }

    async fn switch(&self, host: usize, leaving: Option<(&Container, Duration)>) -> Result<()> {
        let Some(upstreams) = &self.plan.upstreams[host] else {
            return Ok(());
        };
        let network = ingress_network(self.release.app());
        let reachable = self
            .serving
            .iter()
            .filter(|container| container.host == host && container.is_on(&network));
        let serving: Vec<String> = reachable
            .map(|container| container.short_id().to_owned())
            .collect();
        proxy::switch(
            self.engine(host),
            self.release.app(),
            upstreams,
            &serving,
            leaving,
        )
        .await
    }

    async fn revive(&mut self, old: &Container) -> Result<()> {
        let engine = self.engine(old.host);
        let is_paused = Container::inspect(engine, old.host, old.id())
            .await?
            .is_some_and(|now| now.status() == "paused");
        container::command(
            engine,
            old.id(),
            if is_paused { "unpause" } else { "start" },
        )
        .await?;
        self.serving.push(
            self.expectation(old.host)
                .wait(engine, old.host, old.id())
                .await?,
        );
        self.switch(old.host, None).await
    }

    /// Starts again what was stopped for a successor that failed.
    async fn undo(&mut self, error: Error) -> Error {
        self.deadline = Instant::now() + DRAIN;
        let mut error = error;
        for old in std::mem::take(&mut self.stopped) {
            let name = old.name();
            error = match self.revive(&old).await {
                Ok(()) => error.hint(format!("the old container, {name}, is running again")),
                Err(other) => error.and(other.context(format!(
                    "the old container, {name}, could not be started again"
                ))),
            };
        }
        if self
            .plan
            .live
            .iter()
            .any(|old| self.serving.iter().any(|other| other.id() == old.id()))
        {
            error = error.hint("the old version is still serving");
        }
        error
    }

    /// Creates and starts a replica, and waits until it works. One that does not is removed.
    async fn launch(&self, step: Step, predecessor: Option<&Container>) -> Result<Container> {
        let (service, host, app) = (
            &self.plan.service,
            &self.release.hosts[step.host],
            self.release.app(),
        );
        let mut body = self.request(step.host, predecessor).await?;
        let labels = json!({
            APP: app, PROJECT: app, SERVICE: service.name(), SLOT: step.slot.to_string(), ONE_OFF: "False",
            HASH: service.hash(&host.platform(), !self.plan.meshed.is_empty()).to_string(),
            MODE: if service.is_global() { "global" } else { "replicated" },
            MAY_COMPLETE: service.may_complete().to_string(),
        });
        for (label, value) in labels.as_object().into_iter().flatten() {
            body["Labels"][label] = value.clone();
        }
        let own_name = self.name_of(step.slot);
        let is_taken = self
            .plan
            .live
            .iter()
            .any(|other| other.host == step.host && other.name() == own_name);
        let name = if is_taken {
            format!("{own_name}-next-{:04x}", fastrand::u16(..))
        } else {
            own_name.clone()
        };

        let endpoints = translate::endpoints(service, &[&own_name, service.name()]);
        let id = self.create(step.host, Some(&name), body, endpoints).await?;
        let work = async {
            container::command(&host.engine, &id, "start").await?;
            self.expectation(step.host)
                .wait(&host.engine, step.host, &id)
                .await
        };
        let result = work.await;
        if result.is_err() {
            drop(container::remove(&host.engine, &id).await);
        }
        result
    }

    /// Runs the hook in a container like the service's own.
    async fn pre_deploy(&self, host: usize) -> Result<()> {
        let (spec, engine) = (self.plan.service.spec(), self.engine(host));
        let hook = &spec["x-pre_deploy"];
        let mut body = self.request(host, None).await?;
        translate::make_one_off(&mut body);
        body["Labels"] = scratch::labels(self.release.app(), self.plan.service.name());
        body["Cmd"] = hook["command"].clone();
        body["Env"] = [
            translate::environment(&spec["environment"]),
            translate::environment(&hook["environment"]),
        ]
        .concat()
        .into();
        if let Some(user) = hook.get("user") {
            body["User"] = regatta_core::path::plain(user).into();
        }
        if let Some(privileged) = hook.get("privileged") {
            body["HostConfig"]["Privileged"] = privileged.clone();
        }
        let endpoints = translate::endpoints(&self.plan.service, &[])
            .into_iter()
            .map(|(network, _)| (network, json!({})));
        let id = self.create(host, None, body, endpoints.collect()).await?;
        let deadline =
            duration(&hook["timeout"]).map_or(self.deadline, |timeout| Instant::now() + timeout);
        let work = async {
            container::command(engine, &id, "start").await?;
            Expectation {
                ending: Ending::Awaited,
                deadline,
                ..self.expectation(host)
            }
            .wait(engine, host, &id)
            .await
        };
        let result = work.await;
        container::discard(engine, &id).await?;
        result
            .map(drop)
            .map_err(|error| error.context("`x-pre_deploy` failed"))
    }

    async fn request(&self, host: usize, predecessor: Option<&Container>) -> Result<Value> {
        let (service, engine, app) = (&self.plan.service, self.engine(host), self.release.app());
        let image = self.image(host).await?;
        let files = {
            let _alone = self.placing_files.lock().await;
            files::place(engine, app, service, &image).await?
        };
        let mut around = Surroundings {
            image: &image,
            files,
            predecessor,
            ..Surroundings::default()
        };
        for name in service.companions() {
            let filters = json!({"label": [format!("{PROJECT}={app}"), format!("{SERVICE}={name}"), format!("{ONE_OFF}=False")]});
            let found = engine
                .json(
                    Request::get(&["containers", "json"])
                        .query("all", "1")
                        .filters(&filters),
                )
                .await?;
            let first = items(&found).first().ok_or_else(|| {
                engine.refusal(&format!("{name} has no container here to be joined to"))
            })?;
            around
                .companions
                .insert(name, text(&first["Id"]).to_owned());
        }
        Ok(translate::container(service, &around))
    }

    /// An engine before Docker 25 takes only one network when it creates a container.
    async fn create(
        &self,
        host: usize,
        name: Option<&str>,
        mut body: Value,
        mut endpoints: Vec<(String, Value)>,
    ) -> Result<String> {
        let engine = self.engine(host);
        let spanning = endpoints
            .iter()
            .filter(|(network, _)| self.plan.meshed.contains(network));
        let overlays: Vec<_> = spanning
            .map(|(network, settings)| {
                (overlay_of(network), json!({"Aliases": settings["Aliases"]}))
            })
            .collect();
        endpoints.extend(overlays);
        let mut endpoints = endpoints.into_iter();
        if let Some((network, settings)) = endpoints.next() {
            body["HostConfig"]["NetworkMode"] = network.as_str().into();
            body["NetworkingConfig"]["EndpointsConfig"][network] = settings;
        }
        let id = container::create(engine, name, &body).await?;
        for (network, settings) in endpoints {
            let connect = Request::post(&["networks", &network, "connect"])
                .json(&json!({"Container": id, "EndpointConfig": settings}));
            if let Err(error) = engine.send(connect).await {
                drop(container::remove(engine, &id).await);
                return Err(error);
            }
        }
        Ok(id)
    }

    fn expectation(&self, host: usize) -> Expectation<'a> {
        let service = &self.plan.service;
        Expectation {
            ending: match (service.must_complete, service.may_complete()) {
                (true, _) => Ending::Awaited,
                (_, true) => Ending::Possible,
                _ => Ending::Never,
            },
            listens: service.listens(),
            routed: self.plan.routed.clone(),
            has_proxy: self.plan.upstreams[host].is_some(),
            deadline: self.deadline,
            starting: &self.release.starting,
        }
    }

    fn name_of(&self, slot: usize) -> String {
        self.plan.service.container_name(self.release.app(), slot)
    }

    fn engine(&self, host: usize) -> &'a Engine {
        &self.release.hosts[host].engine
    }
}
