//! Creates and starts the containers of a service, its hook among them, and waits for each.

use regatta_core::Result;
use regatta_core::object::{items, text};
use regatta_core::operation::Step;
use regatta_core::path::plain;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::Rollout;
use crate::container::{
    self, APP, COMPOSE_HASH, Container, ENDING, HASH, MODE, ONE_OFF, PROJECT, SERVICE, SLOT,
    SUCCESSOR,
};
use crate::ending::Ending;
use crate::engine::{Engine, Request};
use crate::readiness::{Counted, Expectation};
use crate::release::Release;
use crate::service::duration;
use crate::swarm::overlay_of;
use crate::translate::{self, Surroundings};
use crate::{files, images, scratch};

pub struct Launcher<'a> {
    release: &'a Release,
    plan: &'a Rollout,
    deadline: Instant,
    /// Replicas that start together share one volume of files.
    placing_files: Mutex<()>,
}

impl<'a> Launcher<'a> {
    pub fn new(release: &'a Release, plan: &'a Rollout, deadline: Instant) -> Self {
        Self {
            release,
            plan,
            deadline,
            placing_files: Mutex::default(),
        }
    }

    /// Creates and starts a replica, and waits until it works. One that does not is removed.
    pub async fn launch(&self, step: Step, predecessor: Option<&Container>) -> Result<Container> {
        let (service, engine) = (&self.plan.service, self.engine(step.host));
        let preparing = Counted::new(&self.release.starting);
        let mut body = self.request(step, predecessor).await?;
        for (label, value) in self.labels(step) {
            body["Labels"][label] = value.into();
        }
        let own_name = self.name_of(step.slot);
        let has_it = |other: &Container| other.host == step.host && other.listed_name() == own_name;
        let name = if self.plan.live.iter().any(has_it) {
            format!("{own_name}{SUCCESSOR}{:04x}", fastrand::u16(..))
        } else {
            own_name.clone()
        };

        let endpoints = translate::endpoints(service, &[&own_name, service.name()]);
        let id = self.create(step.host, Some(&name), body, endpoints).await?;
        let work = async {
            container::start(engine, &id).await?;
            drop(preparing);
            let mut expectation = self.expectation(step.host);
            // What kept running before has not done its work by ending at once.
            if expectation.ending == Ending::Possible && predecessor.is_some_and(Container::is_up) {
                expectation.ending = Ending::Never;
            }
            expectation.wait(engine, step.host, &id).await
        };
        let result = work.await;
        match &result {
            Ok(new) => self
                .release
                .remember_volumes(service.name(), step.slot, new),
            Err(_) => drop(container::remove(engine, &id).await),
        }
        result
    }

    /// Runs the hook in a container like the service's own, on the volumes of the replica to come.
    pub async fn pre_deploy(&self, step: Step) -> Result<()> {
        let host = step.host;
        let (service, engine) = (&self.plan.service, self.engine(host));
        let hook = &service.spec()["x-pre_deploy"];
        let mut body = self.request(step, None).await?;
        translate::make_one_off(&mut body);
        body["Labels"] = scratch::labels(self.release.app(), service.name());
        body["Cmd"] = hook["command"].clone();
        let mut environment = translate::environment(&service.spec()["environment"]);
        environment.extend(translate::environment(&hook["environment"]));
        body["Env"] = environment.into();
        if let Some(user) = hook.get("user") {
            body["User"] = plain(user).into();
        }
        if let Some(privileged) = hook.get("privileged") {
            body["HostConfig"]["Privileged"] = privileged.clone();
        }
        // With the service's names and addresses, it would get the service's requests.
        let endpoints = translate::endpoints(service, &[])
            .into_iter()
            .map(|(network, _)| (network, json!({})));
        let id = self.create(host, None, body, endpoints.collect()).await?;

        let own_deadline = duration(&hook["timeout"]).map(|timeout| Instant::now() + timeout);
        let expectation = Expectation {
            subject: "its container",
            ending: Ending::Awaited,
            deadline: own_deadline.unwrap_or(self.deadline),
            ..self.expectation(host)
        };
        let work = async {
            container::start(engine, &id).await?;
            expectation.wait(engine, host, &id).await
        };
        let result = work.await;
        if let Ok(ended) = &result {
            self.release
                .remember_volumes(service.name(), step.slot, ended);
        }
        container::remove(engine, &id).await?;
        result
            .map(drop)
            .map_err(|error| error.context("`x-pre_deploy` failed"))
    }

    /// For a container of the version that is being rolled out.
    pub async fn wait_for(&self, container: &Container) -> Result<Container> {
        let host = container.host;
        let expectation = Expectation {
            subject: "its container",
            ..self.expectation(host)
        };
        expectation
            .wait(self.engine(host), host, container.id())
            .await
    }

    /// For a container that stays, and that a route may now lead to on another port.
    pub async fn check_routed_ports(&self, container: &Container) -> Result<()> {
        let expectation = Expectation {
            subject: "its container",
            ..self.expectation(container.host)
        };
        expectation
            .check_ports(self.engine(container.host), container)
            .await
    }

    /// For one of an earlier version, whose ports the file no longer tells.
    pub async fn wait_for_old(&self, old: &Container, deadline: Instant) -> Result<Container> {
        let expectation = Expectation {
            subject: "it",
            routed: Vec::new(),
            deadline,
            ..self.expectation(old.host)
        };
        expectation
            .wait(self.engine(old.host), old.host, old.id())
            .await
    }

    pub async fn image(&self, host: usize) -> Result<String> {
        let service = &self.plan.service;
        let pin = service.pin(&service.platform(&self.release.hosts[host].platform()));
        images::reference(self.engine(host), text(&service.spec()["image"]), &pin).await
    }

    pub fn name_of(&self, slot: usize) -> String {
        self.plan.service.container_name(self.release.app(), slot)
    }

    fn labels(&self, step: Step) -> [(&'static str, String); 9] {
        let (service, app) = (&self.plan.service, self.release.app());
        let platform = self.release.hosts[step.host].platform();
        let hash = service.hash(&platform, !self.plan.meshed.is_empty());

        [
            (APP, app.to_owned()),
            (PROJECT, app.to_owned()),
            (SERVICE, service.name().to_owned()),
            (SLOT, step.slot.to_string()),
            (ONE_OFF, "False".to_owned()),
            (HASH, hash.to_string()),
            // Without it, `docker compose ps`, `logs` and `exec` do not see the container.
            (COMPOSE_HASH, hash.to_string()),
            (MODE, service.mode().to_owned()),
            (ENDING, service.ending().label().to_owned()),
        ]
    }

    async fn request(
        &self,
        Step { host, slot, .. }: Step,
        predecessor: Option<&Container>,
    ) -> Result<Value> {
        let service = &self.plan.service;
        let recalled = || self.release.recall_volumes(service.name(), slot, host);
        let image = self.image(host).await?;
        let files = {
            let _alone = self.placing_files.lock().await;
            files::place(self.engine(host), self.release.app(), service, &image).await?
        };
        let mut around = Surroundings {
            image: &image,
            files,
            carried: predecessor.map_or_else(recalled, Container::anonymous_names),
            ..Surroundings::default()
        };
        for name in service.companions() {
            let id = self.companion(host, name).await?;
            around.companions.insert(name, id);
        }
        Ok(translate::container(service, &around))
    }

    /// The ID of another service's newest container.
    async fn companion(&self, host: usize, service: &str) -> Result<String> {
        let engine = self.engine(host);
        let labels = [
            format!("{PROJECT}={}", self.release.app()),
            format!("{SERVICE}={service}"),
            format!("{ONE_OFF}=False"),
        ];
        let found = container::labelled(engine, &labels).await?;
        match items(&found).first() {
            Some(newest) => Ok(text(&newest["Id"]).to_owned()),
            None => {
                Err(engine.refusal(&format!("{service} has no container here to be joined to")))
            }
        }
    }

    /// An engine before Docker 25 takes only one network when it creates a container.
    async fn create(
        &self,
        host: usize,
        name: Option<&str>,
        mut body: Value,
        endpoints: Vec<(String, Value)>,
    ) -> Result<String> {
        let engine = self.engine(host);
        let overlays: Vec<_> = endpoints
            .iter()
            .filter(|(network, _)| self.plan.meshed.contains(network))
            .map(|(network, own)| (overlay_of(network), json!({"Aliases": own["Aliases"]})))
            .collect();
        let mut endpoints = endpoints.into_iter().chain(overlays);
        if let Some((network, settings)) = endpoints.next() {
            body["HostConfig"]["NetworkMode"] = network.as_str().into();
            body["NetworkingConfig"]["EndpointsConfig"][network] = settings;
        }
        // Of an image with several platforms, the engine takes its own unless one is asked for.
        let platform = self.plan.service.platform("");
        let query = [("name", name.unwrap_or_default()), ("platform", &platform)];
        let id = container::create(engine, &query, &body).await?;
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
            subject: "its new container",
            ending: service.ending(),
            listens: service.listens(),
            routed: self.plan.routed.clone(),
            has_proxy: self.plan.upstreams[host].is_some(),
            deadline: self.deadline,
            starting: &self.release.starting,
        }
    }

    fn engine(&self, host: usize) -> &'a Engine {
        &self.release.hosts[host].engine
    }
}
