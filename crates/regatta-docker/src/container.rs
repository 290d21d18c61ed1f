//! A live container, and the labels by which Regatta and Compose know it.

use std::collections::BTreeMap;
use std::time::Duration;

use http::StatusCode;
use regatta_core::object::{entries, items, text};
use regatta_core::operation::Condition;
use regatta_core::placement::Port;
use regatta_core::{Error, Result};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::ending::Ending;
use crate::engine::{Engine, Request};
use crate::swarm::overlay_of;

pub const APP: &str = "regatta.dev/app";
pub const HASH: &str = "regatta.dev/hash";
pub const MODE: &str = "regatta.dev/mode";
pub const ENDING: &str = "regatta.dev/ending";
/// On a container that is no replica: a hook, or one that exists only to be copied into.
pub const SCRATCH_OF: &str = "regatta.dev/scratch-of";
pub const PROJECT: &str = "com.docker.compose.project";
pub const SERVICE: &str = "com.docker.compose.service";
pub const SLOT: &str = "com.docker.compose.container-number";
pub const ONE_OFF: &str = "com.docker.compose.oneoff";
pub const COMPOSE_HASH: &str = "com.docker.compose.config-hash";
pub const FOLDER: &str = "com.docker.compose.project.working_dir";

/// Stands between a successor's own name and four random digits, as its predecessor has the name.
pub const SUCCESSOR: &str = "-next-";

/// Far more than are shown, so that a secret value that spans lines is whole when it is masked.
const LOG_LINES: &str = "200";
/// The exit codes of a process that `docker stop` ended.
const STOPPED: [i64; 3] = [0, 137, 143];
/// The engine's own, for a container that names none.
const GRACE: Duration = Duration::from_secs(10);
/// For what the engine is doing at another request.
const PATIENCE: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(100);

/// What the engine says when asked about one container.
#[derive(Clone)]
pub struct Container {
    pub host: usize,
    pub body: Value,
}

impl Container {
    pub async fn inspect(engine: &Engine, host: usize, id: &str) -> Result<Option<Self>> {
        let reply = engine
            .find(Request::get(&["containers", id, "json"]))
            .await?;
        Ok(reply.map(|reply| Self {
            host,
            body: reply.json(),
        }))
    }

    /// The replicas among `listed`, the host's containers, whether Regatta or Compose made them.
    pub async fn replicas(
        engine: &Engine,
        host: usize,
        listed: &Value,
        app: &str,
    ) -> Result<Vec<Self>> {
        let is_replica = |listed: &&Value| {
            listed["Labels"][PROJECT] == app && listed["Labels"][ONE_OFF] != "True"
        };
        let inspections = items(listed)
            .iter()
            .filter(is_replica)
            .map(|listed| Self::inspect(engine, host, text(&listed["Id"])));
        Ok(futures::future::try_join_all(inspections)
            .await?
            .into_iter()
            .flatten()
            .collect())
    }

    pub fn id(&self) -> &str {
        text(&self.body["Id"])
    }

    /// The name that the engine gives it on every network, and that no other container ever has.
    pub fn short_id(&self) -> &str {
        self.id().get(..12).unwrap_or_default()
    }

    /// The name that it answers to. The engine cannot rename a container that is on an overlay
    /// network, so there a successor keeps its ending, and has its own name as an alias.
    pub fn name(&self) -> &str {
        let is_on_overlay = self.networks().any(|it| it.ends_with(&overlay_of("")));
        match self.listed_name().rsplit_once(SUCCESSOR) {
            Some((own, ending)) if is_on_overlay && ending.len() == 4 => own,
            _ => self.listed_name(),
        }
    }

    /// The name that `docker ps` shows.
    pub fn listed_name(&self) -> &str {
        text(&self.body["Name"]).trim_start_matches('/')
    }

    pub fn created(&self) -> jiff::Timestamp {
        text(&self.body["Created"]).parse().unwrap_or_default()
    }

    pub fn label(&self, label: &str) -> &str {
        text(&self.body["Config"]["Labels"][label])
    }

    pub fn service(&self) -> &str {
        self.label(SERVICE)
    }

    pub fn slot(&self) -> usize {
        self.label(SLOT).parse().unwrap_or(1)
    }

    /// False for one that Compose made.
    pub fn is_ours(&self) -> bool {
        !self.label(APP).is_empty()
    }

    pub fn status(&self) -> &str {
        text(&self.body["State"]["Status"])
    }

    /// Empty without a healthcheck.
    pub fn health(&self) -> &str {
        let health = &self.body["State"]["Health"];
        match text(&health["Status"]) {
            // A pause leaves this until the next check, though none has failed.
            "unhealthy" if health["FailingStreak"] == 0 => "starting",
            status => status,
        }
    }

    pub fn exit_code(&self) -> i64 {
        self.body["State"]["ExitCode"].as_i64().unwrap_or(0)
    }

    /// How long it has to end after a stop.
    fn grace(&self) -> Duration {
        (self.body["Config"]["StopTimeout"].as_u64()).map_or(GRACE, Duration::from_secs)
    }

    pub fn restarts(&self) -> i64 {
        self.body["RestartCount"].as_i64().unwrap_or(0)
    }

    /// Whether the engine keeps it going, however it is doing.
    pub fn is_up(&self) -> bool {
        matches!(self.status(), "running" | "restarting")
    }

    pub fn is_serving(&self) -> bool {
        self.status() == "running" && ["", "healthy"].contains(&self.health())
    }

    pub fn has_crashed(&self) -> bool {
        let ended_badly =
            !STOPPED.contains(&self.exit_code()) || self.body["State"]["OOMKilled"] == true;
        matches!(self.status(), "restarting" | "dead") || (self.status() == "exited" && ended_badly)
    }

    pub fn has_failed(&self) -> bool {
        self.has_crashed() || self.is_unhealthy()
    }

    fn is_unhealthy(&self) -> bool {
        self.status() == "running" && self.health() == "unhealthy"
    }

    pub async fn condition(&self, engine: &Engine, ending: Ending) -> Result<Condition> {
        Ok(match self.status() {
            _ if self.has_failed() => Condition::Failed,
            "running" => Condition::Running,
            _ if ending.is_reached_by(self, engine).await? => Condition::Completed,
            _ => Condition::Stopped,
        })
    }

    /// Why it does not work, in words that follow its name.
    pub fn complaint(&self) -> String {
        let state = &self.body["State"];
        if state["OOMKilled"] == true {
            "ran out of memory".to_owned()
        } else if self.is_unhealthy() {
            let check = items(&state["Health"]["Log"]).last();
            match check.and_then(|check| text(&check["Output"]).trim().lines().last()) {
                Some(said) => format!("fails its healthcheck: {said}"),
                None => "fails its healthcheck".to_owned(),
            }
        } else if !text(&state["Error"]).is_empty() {
            format!("cannot start: {}", text(&state["Error"]))
        } else {
            format!("stopped with exit code {}", self.exit_code())
        }
    }

    /// None if the log driver keeps them elsewhere.
    pub async fn last_lines(&self, engine: &Engine) -> Vec<String> {
        let request = Request::get(&["containers", self.id(), "logs"])
            .query("stdout", "1")
            .query("stderr", "1")
            .query("tail", LOG_LINES);
        let output = engine
            .send(request)
            .await
            .map(|reply| reply.output())
            .unwrap_or_default();
        output.lines().map(str::to_owned).collect()
    }

    pub fn mounts(&self) -> &[Value] {
        items(&self.body["Mounts"])
    }

    /// The names of [`Self::anonymous_volumes`], by their paths in the container.
    pub fn anonymous_names(&self) -> BTreeMap<String, String> {
        let pair = |mount: &Value| {
            ["Destination", "Name"]
                .map(|key| text(&mount[key]).to_owned())
                .into()
        };
        self.anonymous_volumes().map(pair).collect()
    }

    /// The mounts of volumes that the engine named itself.
    pub fn anonymous_volumes(&self) -> impl Iterator<Item = &Value> {
        self.mounts()
            .iter()
            .filter(|mount| is_anonymous(text(&mount["Name"])))
    }

    pub fn variable(&self, name: &str) -> Option<&str> {
        items(&self.body["Config"]["Env"])
            .iter()
            .find_map(|pair| text(pair).strip_prefix(name)?.strip_prefix('='))
    }

    pub fn host_ports(&self) -> Vec<Port> {
        let port = |inside: &str, binding: &Value| {
            Some(Port {
                address: text(&binding["HostIp"]).to_owned(),
                number: text(&binding["HostPort"]).parse().ok()?,
                protocol: inside.split_once('/')?.1.to_owned(),
            })
        };
        let mut ports = Vec::new();
        for (inside, bindings) in entries(&self.body["HostConfig"]["PortBindings"]) {
            ports.extend(items(bindings).iter().filter_map(|it| port(inside, it)));
        }
        ports
    }

    pub fn address_on(&self, network: &str) -> &str {
        text(&self.body["NetworkSettings"]["Networks"][network]["IPAddress"])
    }

    pub fn networks(&self) -> impl Iterator<Item = &String> {
        entries(&self.body["NetworkSettings"]["Networks"]).map(|(name, _)| name)
    }

    pub fn is_on(&self, network: &str) -> bool {
        self.body["NetworkSettings"]["Networks"]
            .get(network)
            .is_some()
    }
}

pub fn is_anonymous(volume: &str) -> bool {
    volume.len() == 64 && volume.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// All containers of a host, in the engine's short form.
pub async fn list(engine: &Engine) -> Result<Value> {
    engine
        .json(Request::get(&["containers", "json"]).query("all", "1"))
        .await
}

/// Those that have all of `labels`, each written as `NAME=VALUE`. The newest comes first.
pub async fn labelled(engine: &Engine, labels: &[String]) -> Result<Value> {
    let all = Request::get(&["containers", "json"]).query("all", "1");
    engine.json(all.filters(&json!({"label": labels}))).await
}

/// `query` may have its `name` and its `platform`.
pub async fn create(engine: &Engine, query: &[(&str, &str)], body: &Value) -> Result<String> {
    let request = Request::post(&["containers", "create"]);
    let request = (query.iter()).fold(request, |request, (key, value)| request.query(key, value));
    Ok(text(&engine.json(request.json(body)).await?["Id"]).to_owned())
}

pub async fn command(engine: &Engine, id: &str, verb: &str) -> Result<()> {
    engine
        .send(Request::post(&["containers", id, verb]))
        .await
        .map(drop)
}

/// Gives up in silence after some seconds, since whatever uses the container next will say so.
pub async fn await_creation(engine: &Engine, name: &str) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    while Container::inspect(engine, 0, name).await?.is_none() && Instant::now() < deadline {
        sleep(PAUSE).await;
    }
    Ok(())
}

/// The request is not repeated, since a job that has ended meanwhile would run twice.
pub async fn start(engine: &Engine, id: &str) -> Result<()> {
    start_by(engine, Request::post(&["containers", id, "start"])).await
}

/// For one that was running until it had to make way.
pub async fn start_again(engine: &Engine, id: &str) -> Result<()> {
    start_by(
        engine,
        Request::post(&["containers", id, "start"]).repeatable(),
    )
    .await
}

async fn start_by(engine: &Engine, start: Request) -> Result<()> {
    let reply = engine.ask(start).await?;
    if reply.is_done() {
        Ok(())
    } else {
        Err(cannot_start(engine, &reply.message()))
    }
}

/// What the engine says about a port comes after the ID of an endpoint, which helps nobody.
pub fn cannot_start(engine: &Engine, message: &str) -> Error {
    let about_a_port = message
        .split_once("external connectivity on endpoint")
        .and_then(|(_, rest)| rest.split_once("): "));
    match about_a_port {
        Some((_, reason)) => engine
            .refusal(&format!("cannot publish a port: {}", reason.trim()))
            .hint("free the port, or publish another"),
        None => engine.refusal(message),
    }
}

/// Gets a container running, whether it was stopped or paused.
pub async fn resume(engine: &Engine, container: &Container) -> Result<()> {
    if container.status() == "paused" {
        command(engine, container.id(), "unpause").await
    } else {
        start(engine, container.id()).await
    }
}

/// It gets its grace period. One that is gone counts as stopped.
pub async fn stop(engine: &Engine, id: &str) -> Result<()> {
    let request = || Request::post(&["containers", id, "stop"]);
    if engine.staggered(engine.find(request())).await.is_ok() {
        return Ok(());
    }
    // The engine may be at it all the same, and many programs quit at once on a second signal.
    let asked = Instant::now();
    while let Some(container) = Container::inspect(engine, 0, id).await?
        && container.is_up()
        && asked.elapsed() < container.grace()
    {
        sleep(PAUSE).await;
    }
    engine.find(request().repeatable()).await.map(drop)
}

/// Its volumes stay.
pub async fn remove(engine: &Engine, id: &str) -> Result<()> {
    delete(engine, id, false).await
}

/// For a scratch container, whose anonymous volumes were made for it alone.
pub async fn discard(engine: &Engine, id: &str) -> Result<()> {
    delete(engine, id, true).await
}

async fn delete(engine: &Engine, id: &str, with_volumes: bool) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let request = Request::delete(&["containers", id])
            .query("force", "1")
            .query("v", with_volumes.to_string());
        let reply = engine.ask(request).await?;
        match reply.status {
            StatusCode::NOT_FOUND => return Ok(()),
            // It is being removed, perhaps for a request whose reply was lost.
            StatusCode::CONFLICT if Instant::now() < deadline => sleep(PAUSE).await,
            _ if reply.is_done() => return Ok(()),
            _ => return Err(engine.refusal(&reply.message())),
        }
    }
}
