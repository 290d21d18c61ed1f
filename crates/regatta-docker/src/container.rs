//! A live container, and the labels by which Regatta and Compose know it.

use regatta_core::Result;
use regatta_core::object::{items, text};
use regatta_core::operation::Condition;
use regatta_core::placement::Port;
use serde_json::{Value, json};

use crate::engine::{Engine, Request};

pub const APP: &str = "regatta.dev/app";
pub const HASH: &str = "regatta.dev/hash";
pub const MODE: &str = "regatta.dev/mode";
pub const MAY_COMPLETE: &str = "regatta.dev/may-complete";
/// On a container that is no replica: a hook, or one that exists only to be copied into.
pub const SCRATCH_OF: &str = "regatta.dev/scratch-of";
pub const PROJECT: &str = "com.docker.compose.project";
pub const SERVICE: &str = "com.docker.compose.service";
pub const SLOT: &str = "com.docker.compose.container-number";
pub const ONE_OFF: &str = "com.docker.compose.oneoff";
pub const FOLDER: &str = "com.docker.compose.project.working_dir";

const LOG_LINES: &str = "10";
/// The exit codes of a process that `docker stop` ended.
const STOPPED: [i64; 3] = [0, 137, 143];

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

    pub fn name(&self) -> &str {
        text(&self.body["Name"]).trim_start_matches('/')
    }

    pub fn label(&self, label: &str) -> &str {
        text(&self.body["Config"]["Labels"][label])
    }

    pub fn service(&self) -> &str {
        self.label(SERVICE)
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
        text(&self.body["State"]["Health"]["Status"])
    }

    pub fn exit_code(&self) -> i64 {
        self.body["State"]["ExitCode"].as_i64().unwrap_or(0)
    }

    pub fn restarts(&self) -> i64 {
        self.body["RestartCount"].as_i64().unwrap_or(0)
    }

    pub fn is_serving(&self) -> bool {
        self.status() == "running" && ["", "healthy"].contains(&self.health())
    }

    pub fn has_crashed(&self) -> bool {
        let ended_badly =
            !STOPPED.contains(&self.exit_code()) || self.body["State"]["OOMKilled"] == true;
        matches!(self.status(), "restarting" | "dead") || (self.status() == "exited" && ended_badly)
    }

    pub async fn condition(&self, engine: &Engine, may_complete: bool) -> Result<Condition> {
        Ok(match self.status() {
            _ if self.has_crashed() => Condition::Failed,
            "running" if self.health() == "unhealthy" => Condition::Failed,
            "running" => Condition::Running,
            "exited"
                if may_complete && self.exit_code() == 0 && !self.was_signalled(engine).await? =>
            {
                Condition::Completed
            }
            _ => Condition::Stopped,
        })
    }

    /// A process that handles `docker stop` exits with 0, as one does whose work is done. Only the
    /// engine's recent events tell the two apart.
    async fn was_signalled(&self, engine: &Engine) -> Result<bool> {
        let time = |key: &str| {
            text(&self.body["State"][key])
                .parse::<jiff::Timestamp>()
                .unwrap_or_default()
        };
        let stamp =
            |time: jiff::Timestamp| format!("{}.{:09}", time.as_second(), time.subsec_nanosecond());
        let request = Request::get(&["events"])
            .filters(&json!({"container": [self.id()], "event": ["kill", "stop"]}));
        // The engine notes a signal after sending it, which can be after the exit. It would wait for a time to come.
        let until = (time("FinishedAt") + jiff::SignedDuration::from_secs(1))
            .min(engine.now())
            .max(time("FinishedAt"));
        let reply = engine
            .send(
                request
                    .query("since", stamp(time("StartedAt")))
                    .query("until", stamp(until)),
            )
            .await?;
        Ok(reply.stream().next().is_some())
    }

    /// Why it does not work, in words that follow its name.
    pub fn complaint(&self) -> String {
        let state = &self.body["State"];
        if state["OOMKilled"] == true {
            "ran out of memory".to_owned()
        } else if self.status() == "running" && self.health() == "unhealthy" {
            let last = items(&state["Health"]["Log"])
                .last()
                .map(|check| text(&check["Output"]).trim())
                .unwrap_or_default();
            format!(
                "fails its healthcheck{}{}",
                if last.is_empty() { "" } else { ": " },
                last.lines().last().unwrap_or_default()
            )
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
        let mut lines: Vec<String> = output.lines().map(str::to_owned).collect();
        // Each restart prints the same again.
        lines.dedup();
        lines
    }

    pub fn mounts(&self) -> &[Value] {
        items(&self.body["Mounts"])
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
        let bindings = self.body["HostConfig"]["PortBindings"]
            .as_object()
            .into_iter()
            .flatten();
        let ports = bindings.flat_map(|(inside, bindings)| {
            items(bindings).iter().filter_map(move |binding| {
                let (address, protocol) = (
                    text(&binding["HostIp"]).to_owned(),
                    inside.split_once('/')?.1.to_owned(),
                );
                Some(Port {
                    address,
                    number: text(&binding["HostPort"]).parse().ok()?,
                    protocol,
                })
            })
        });
        ports.collect()
    }

    pub fn address_on(&self, network: &str) -> &str {
        text(&self.body["NetworkSettings"]["Networks"][network]["IPAddress"])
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

pub async fn create(engine: &Engine, name: Option<&str>, body: &Value) -> Result<String> {
    let request = Request::post(&["containers", "create"]).query("name", name.unwrap_or_default());
    Ok(text(&engine.json(request.json(body)).await?["Id"]).to_owned())
}

pub async fn command(engine: &Engine, id: &str, verb: &str) -> Result<()> {
    engine
        .send(Request::post(&["containers", id, verb]))
        .await
        .map(drop)
}

/// It gets its grace period. One that is gone counts as stopped.
pub async fn stop(engine: &Engine, id: &str) -> Result<()> {
    engine
        .find(Request::post(&["containers", id, "stop"]))
        .await
        .map(drop)
}

/// Its volumes stay.
pub async fn remove(engine: &Engine, id: &str) -> Result<()> {
    engine
        .find(Request::delete(&["containers", id]).query("force", "1"))
        .await
        .map(drop)
}

/// For a scratch container, whose anonymous volumes were made for it alone.
pub async fn discard(engine: &Engine, id: &str) -> Result<()> {
    engine
        .find(
            Request::delete(&["containers", id])
                .query("force", "1")
                .query("v", "1"),
        )
        .await
        .map(drop)
}
