//! Runs the one Caddy of a host, which all apps on it share.

mod config;
#[cfg(test)]
mod fuzz;
mod routes;
mod sites;

use std::collections::BTreeMap;

use http::StatusCode;
use regatta_core::compose::ingress_network;
use regatta_core::object::text;
use regatta_core::placement::Port;
use regatta_core::{Error, Result};
use serde_json::{Value, json};

pub use self::config::{Config, Slots, Upstream, abridged};
pub use self::routes::{CHECK_VERSION, DRAIN, check, install, switch};
use crate::container::{self, Container};
use crate::engine::{Engine, Request};
use crate::files::{self, File};

pub const NAME: &str = "regatta-proxy";
pub const CADDYFILE: &str = "Caddyfile";
const APPS: &str = "/config/regatta/apps";
/// The admin interface is a socket in the container's own files, out of reach of any network.
const MAIN: &str = "{
\tadmin unix//config/regatta/admin.sock
\tpersist_config off
\tskip_install_trust
\tgrace_period 1m
}
import apps/*/Caddyfile
";
const AWAIT_ADMIN: &str = "
for _ in $(seq 600); do grep -q admin.sock /proc/net/unix && exit; sleep 0.05; done
echo it did not come up
exit 1
";

/// A host's proxy, as it is for one app.
#[derive(Clone)]
pub struct Live {
    pub container: Container,
    /// The app's Caddyfile and slots.
    pub files: BTreeMap<String, String>,
}

impl Live {
    pub async fn observe(engine: &Engine, host: usize, app: &str) -> Result<Option<Self>> {
        let Some(container) = Container::inspect(engine, host, NAME).await? else {
            return Ok(None);
        };
        let files = files::download(engine, NAME, &format!("{APPS}/{app}")).await?;
        Ok(Some(Self { container, files }))
    }

    pub fn is_running(&self) -> bool {
        self.container.status() == "running"
    }

    pub fn caddyfile(&self) -> &str {
        self.files.get(CADDYFILE).map_or("", String::as_str)
    }

    /// The container and the port that each slot of an upstream leads to.
    pub fn slots(&self, key: &str) -> Vec<(&str, u16)> {
        let slot = |number: usize| {
            let address = self.files.get(&format!("{key}.{number}"))?;
            let (container, port) = address.split_once(':')?;
            Some((container, port.parse().ok()?))
        };
        (0..).map_while(slot).collect()
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.files.keys().filter_map(|file| file.strip_suffix(".0"))
    }
}

pub fn ports() -> [Port; 3] {
    [(80, "tcp"), (443, "tcp"), (443, "udp")].map(|(number, protocol)| Port {
        address: String::new(),
        number,
        protocol: protocol.to_owned(),
    })
}

/// Starts the proxy and joins it to the app's ingress network. With an image, creates it first.
pub async fn start(engine: &Engine, app: &str, image: Option<&str>) -> Result<()> {
    if let Some(image) = image {
        create(engine, image).await?;
    }
    let proxy = Container::inspect(engine, 0, NAME).await?;
    let proxy = proxy.ok_or_else(|| engine.refusal("the proxy has been removed meanwhile"))?;
    let is_new = proxy.status() == "created";
    if is_new {
        let folder = File {
            content: None,
            mode: 0o755,
            ..File::plain("regatta/apps".to_owned(), "")
        };
        let main = File::plain(format!("regatta/{CADDYFILE}"), MAIN);
        files::upload(engine, NAME, "/config", vec![folder, main]).await?;
    }
    container::resume(engine, &proxy).await?;
    join(engine, app).await?;
    let awaited = run(engine, AWAIT_ADMIN, &[]).await;
    awaited.map_err(|error| error.hint(format!("see `docker logs {NAME}`")))?;
    if is_new {
        take_over(engine).await?;
    }
    Ok(())
}

async fn create(engine: &Engine, image: &str) -> Result<()> {
    let (mut exposed, mut bindings) = (json!({}), json!({}));
    for port in ports() {
        exposed[port.to_string()] = json!({});
        bindings[port.to_string()] = json!([{"HostPort": port.number.to_string()}]);
    }
    let body = json!({
        "Image": image,
        "Entrypoint": ["caddy"],
        "Cmd": ["run", "--config", "/config/regatta/Caddyfile"],
        "Env": ["XDG_CONFIG_HOME=/config", "XDG_DATA_HOME=/data"],
        "ExposedPorts": exposed,
        "HostConfig": {
            "PortBindings": bindings,
            "Binds": [format!("{NAME}-config:/config"), format!("{NAME}-data:/data")],
            "RestartPolicy": {"Name": "unless-stopped"},
        },
    });
    let create = Request::post(&["containers", "create"]).query("name", NAME);
    let reply = engine.ask(create.json(&body)).await?;
    match reply.status {
        // Another app's run is creating it, and the name is taken before the container exists.
        StatusCode::CONFLICT => container::await_creation(engine, NAME).await,
        status if status.is_success() => Ok(()),
        _ => Err(engine.refusal(&reply.message())),
    }
}

/// False if the app has no ingress network on the host.
async fn join(engine: &Engine, app: &str) -> Result<bool> {
    let connect = Request::post(&["networks", &ingress_network(app), "connect"]);
    let reply = engine
        .ask(connect.json(&json!({"Container": NAME})))
        .await?;
    match reply.status {
        StatusCode::NOT_FOUND => Ok(false),
        status if status.is_success() || is_on(engine, &ingress_network(app)).await? => Ok(true),
        _ => Err(engine.refusal(&reply.message())),
    }
}

/// A proxy that was removed by hand has left every app's routes in its volume. Those of the apps
/// that are still there work again, and the others must not keep their hostnames.
async fn take_over(engine: &Engine) -> Result<()> {
    for (app, _) in routes::caddyfiles(engine).await? {
        if !join(engine, &app).await? {
            install(engine, &app, &Config::default(), |_| Vec::new()).await?;
        }
    }
    Ok(())
}

/// Removes the proxy unless an app has routes in it, or another than `leaving` is about to. Its
/// certificates stay, in their volume.
pub async fn remove_if_idle(engine: &Engine, leaving: &str) -> Result<()> {
    let Some(proxy) = Container::inspect(engine, 0, NAME).await? else {
        return Ok(());
    };
    let networks: Vec<&String> = proxy.networks().collect();
    let is_of_another = |network: &&String| {
        network.ends_with(&ingress_network("")) && **network != ingress_network(leaving)
    };
    if networks.is_empty() || networks.iter().any(is_of_another) {
        return Ok(());
    }
    if files::download(engine, NAME, APPS).await?.is_empty() {
        // By now the name may be that of a proxy which another app has made.
        container::remove(engine, proxy.id()).await?;
        let volume = format!("{NAME}-config");
        engine.find(Request::delete(&["volumes", &volume])).await?;
    }
    Ok(())
}

async fn is_on(engine: &Engine, network: &str) -> Result<bool> {
    let proxy = Container::inspect(engine, 0, NAME).await?;
    Ok(proxy.is_some_and(|proxy| proxy.is_on(network)))
}

/// Whether the proxy can connect to the container.
pub async fn reaches(engine: &Engine, container: &Container, port: u16) -> Result<bool> {
    let (name, port) = (container.short_id(), port.to_string());
    let probe = ["nc", "-w", "1", name, &port, "-e", "true"];
    let (code, _) = engine.exec(NAME, &probe).await?;
    Ok(code == 0)
}

/// Gives what the script printed.
async fn run(engine: &Engine, script: &str, arguments: &[&str]) -> Result<String> {
    let command = [&["sh", "-c", script, "sh"], arguments].concat();
    let (code, output) = engine.exec(NAME, &command).await?;
    if code == 0 {
        return Ok(output);
    }
    // The folder that a script works in is gone by now, and means nothing to the reader.
    let folder = arguments.first().map(|folder| format!("{folder}/"));
    Err(complaint(
        engine,
        &folder.map_or(output.clone(), |folder| output.replace(&folder, "")),
    ))
}

/// The point of what a Caddy that failed has printed.
pub fn complaint(engine: &Engine, output: &str) -> Error {
    let last = output.lines().rfind(|line| !line.trim().is_empty());
    let last = last.unwrap_or_default();
    let logged: Value = serde_json::from_str(last).unwrap_or_default();
    let said = if logged.is_object() {
        text(&logged["msg"])
    } else {
        last.trim_start_matches("Error: ")
    };

    let host = &engine.endpoint.name;
    Error::new(format!("Caddy on {host} says: {said}"))
}
