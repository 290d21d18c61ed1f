//! Containers that are no replicas: hooks, and ones that are made only to try or to copy something.

use regatta_core::Result;
use regatta_core::object::{items, text};
use regatta_core::placement::Port;
use serde_json::{Value, json};

use crate::container::{self, Container, SCRATCH_OF};
use crate::engine::{Engine, Request};
use crate::files::{self, File};
use crate::proxy;

pub fn labels(app: &str, service: &str) -> Value {
    json!({SCRATCH_OF: format!("{app}/{service}")})
}

/// Removes those that a killed run has left. A hook that is still running gets to finish.
pub async fn sweep(engine: &Engine, app: &str, service: &str) -> Result<()> {
    let left = container::labelled(engine, &[format!("{SCRATCH_OF}={app}/{service}")]).await?;
    for left in items(&left) {
        container::command(engine, text(&left["Id"]), "wait").await?;
        container::discard(engine, text(&left["Id"])).await?;
    }
    Ok(())
}

/// A container with no such command tries the ports and runs nothing. Docker 28 and later bind
/// ports only once the command is found, so the engine's own init program stands before it.
pub async fn try_ports(engine: &Engine, labels: &Value, image: &str, ports: &[Port]) -> Result<()> {
    const NO_COMMAND: &str = "/regatta-tries-the-ports";
    let (mut exposed, mut bindings) = (json!({}), json!({}));
    for (at, port) in ports.iter().enumerate() {
        let inside = format!("{}/{}", at + 1, port.protocol);
        exposed[&inside] = json!({});
        bindings[&inside] = json!([{"HostIp": port.address, "HostPort": port.number.to_string()}]);
    }
    let body = json!({
        "Image": image,
        "Entrypoint": [NO_COMMAND],
        "Labels": labels,
        "ExposedPorts": exposed,
        "HostConfig": {"PortBindings": bindings, "Init": true},
    });
    let id = container::create(engine, &[], &body).await?;
    let reply = engine
        .ask(Request::post(&["containers", &id, "start"]))
        .await;
    container::discard(engine, &id).await?;
    let message = reply?.message();
    // Some engines come without an init program.
    if message.is_empty() || message.contains(NO_COMMAND) || message.contains("docker-init") {
        return Ok(());
    }
    Err(container::cannot_start(engine, &message))
}

/// Has a Caddy that binds no port validate a Caddyfile.
pub async fn try_routes(engine: &Engine, app: &str, image: &str, caddyfile: &str) -> Result<()> {
    sweep(engine, app, proxy::NAME).await?;
    let script = format!("{}caddy validate --config /Caddyfile", proxy::CHECK_VERSION);
    let body = json!({
        "Image": image,
        "Entrypoint": ["sh", "-c", script],
        "Labels": labels(app, proxy::NAME),
        "HostConfig": {"NetworkMode": "none"},
    });
    let id = container::create(engine, &[], &body).await?;
    let validate = async {
        let file = File::plain(proxy::CADDYFILE.to_owned(), caddyfile);
        files::upload(engine, &id, "/", vec![file]).await?;
        container::command(engine, &id, "start").await?;
        container::command(engine, &id, "wait").await?;
        match Container::inspect(engine, 0, &id).await? {
            Some(ended) if ended.exit_code() != 0 => Err(proxy::complaint(
                engine,
                &ended.last_lines(engine).await.join("\n"),
            )),
            _ => Ok(()),
        }
    };
    let result = validate.await;
    container::discard(engine, &id).await?;
    result
}
