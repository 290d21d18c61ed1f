//! Creates and deletes networks and volumes, under the names and labels that Compose gives them.

use std::time::Duration;

use regatta_core::compose::{NETWORK, ingress_network};
use regatta_core::digest::Digest;
use regatta_core::object::{Object, entries, items};
use regatta_core::{Error, Result};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::container::{HASH, PROJECT};
use crate::engine::{Engine, Request};
use crate::proxy;
use crate::swarm::overlay_of;

/// A swarm takes a moment to notice that a network's last container has left.
const SWARM_PATIENCE: Duration = Duration::from_secs(20);

/// The engine's word for the kind, in paths.
pub fn collection(kind: &str) -> &'static str {
    if kind == NETWORK {
        "networks"
    } else {
        "volumes"
    }
}

/// Of what cannot be changed once it exists. Labels can be left as they are.
pub fn hash(object: &Object) -> String {
    let mut body = object.body().clone();
    if let Some(fields) = body.as_object_mut() {
        let is_default = |key: &str, value: &Value| {
            *value == false || (key == "driver" && (value == "bridge" || value == "local"))
        };
        fields.retain(|key, value| key != "labels" && key != "key" && !is_default(key, value));
    }
    Digest::of(&body).to_string()
}

pub async fn create(engine: &Engine, app: &str, object: &Object) -> Result<()> {
    let (spec, name) = (object.body(), &object.id.name);
    let mut labels = spec.get("labels").cloned().unwrap_or_else(|| json!({}));
    labels[PROJECT] = app.into();
    labels[format!("com.docker.compose.{}", object.id.kind.to_lowercase())] = spec["key"].clone();
    labels[HASH] = hash(object).into();
    if object.id.kind != NETWORK {
        let volume = json!({
            "Name": name,
            "Labels": labels,
            "Driver": spec["driver"],
            "DriverOpts": spec["driver_opts"],
        });
        let create = Request::post(&["volumes", "create"]).json(&volume);
        return engine.send(create.repeatable()).await.map(drop);
    }
    // Spanning hosts is the job of the overlay beside it.
    let is_overlay = spec["driver"] == "overlay";
    let network = json!({
        "Name": name,
        "Labels": labels,
        "Driver": spec.get("driver").filter(|_| !is_overlay),
        "Options": spec.get("driver_opts").filter(|_| !is_overlay),
        "Internal": spec["internal"],
        "Attachable": spec["attachable"],
        "EnableIPv6": spec["enable_ipv6"],
        "IPAM": spec.get("ipam").map(addressing),
    });
    create_network(engine, network).await
}

fn addressing(ipam: &Value) -> Value {
    let pool = |pool: &Value| {
        json!({
            "Subnet": pool["subnet"],
            "IPRange": pool["ip_range"],
            "Gateway": pool["gateway"],
            "AuxiliaryAddresses": pool["aux_addresses"],
        })
    };
    let pools: Vec<Value> = items(&ipam["config"]).iter().map(pool).collect();
    json!({"Driver": ipam["driver"], "Config": pools, "Options": ipam["options"]})
}

/// It is internal, so a container's way out and its published ports stay on its host's network.
pub async fn create_overlay(manager: &Engine, app: &str, object: &Object) -> Result<()> {
    let spec = object.body();
    let options = spec
        .get("driver_opts")
        .filter(|_| spec["driver"] == "overlay");
    let network = json!({
        "Name": overlay_of(&object.id.name),
        "Labels": {PROJECT: app},
        "Driver": "overlay",
        "Options": options,
        "Attachable": true,
        "Internal": true,
    });
    create_network(manager, network).await
}

async fn create_network(engine: &Engine, mut network: Value) -> Result<()> {
    network["CheckDuplicate"] = true.into();
    let create = Request::post(&["networks", "create"]).json(&network);
    let reply = engine.ask(create).await?;
    if reply.status.is_success() || reply.status == 409 {
        Ok(())
    } else {
        Err(engine.refusal(&reply.message()))
    }
}

/// Gives a warning if the engine clings to an empty network.
pub async fn delete(engine: &Engine, app: &str, kind: &str, name: &str) -> Result<Option<Error>> {
    if kind == NETWORK && name == ingress_network(app) {
        // After a first deploy that failed, there is a proxy and no route to take it along.
        proxy::remove_if_idle(engine, app).await?;
        let disconnect = Request::post(&["networks", name, "disconnect"])
            .json(&json!({"Container": proxy::NAME, "Force": true}));
        // The proxy may well not be on it.
        engine.ask(disconnect).await?;
    }
    let is_overlay = kind == NETWORK && name.ends_with(&overlay_of(""));
    let deadline = Instant::now() + SWARM_PATIENCE;
    loop {
        let delete = Request::delete(&[collection(kind), name]);
        match engine.find(delete).await {
            Ok(_) => return Ok(None),
            Err(_) if is_overlay && Instant::now() < deadline => {}
            Err(_) if kind == NETWORK && !is_overlay && is_empty(engine, name).await? => {
                return delete_empty(engine, name).await;
            }
            Err(error) => return Err(error.hint("remove the containers that still use it")),
        }
        sleep(Duration::from_millis(200)).await;
    }
}

async fn is_empty(engine: &Engine, network: &str) -> Result<bool> {
    let found = engine.find(Request::get(&["networks", network])).await?;
    Ok(found.is_none_or(|it| entries(&it.json()["Containers"]).next().is_none()))
}

/// When containers join or leave a network together, older engines can lose count of them, and then
/// refuse to delete it until they are restarted.
async fn delete_empty(engine: &Engine, network: &str) -> Result<Option<Error>> {
    match engine.find(Request::delete(&["networks", network])).await {
        Err(error) if error.to_string().contains("has active endpoints") => {
            let stays =
                format!("the empty network {network} stays, as Docker miscounts its containers");
            let hint = format!("after Docker's next restart, run `docker network rm {network}`");
            Ok(Some(engine.refusal(&stays).hint(hint)))
        }
        deleted => deleted.map(|_| None),
    }
}
