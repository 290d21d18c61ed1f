//! Creates and deletes networks and volumes, under the names and labels that Compose gives them.

use regatta_core::compose::NETWORK;
use regatta_core::digest::Digest;
use regatta_core::object::{Object, items};
use regatta_core::path::FieldPath;
use regatta_core::{Error, Result};
use serde_json::{Value, json};

use crate::container::{HASH, PROJECT};
use crate::engine::{Engine, Request};
use crate::proxy;
use crate::swarm::overlay_of;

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
    for key in ["labels", "key"] {
        FieldPath::of(&[key]).remove(&mut body);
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
        let volume = json!({"Name": name, "Driver": spec["driver"], "DriverOpts": spec["driver_opts"], "Labels": labels});
        return engine
            .send(Request::post(&["volumes", "create"]).json(&volume))
            .await
            .map(drop);
    }
    let pool = |pool: &Value| json!({"Subnet": pool["subnet"], "IPRange": pool["ip_range"], "Gateway": pool["gateway"], "AuxiliaryAddresses": pool["aux_addresses"]});
    let pools: Vec<Value> = items(&spec["ipam"]["config"]).iter().map(pool).collect();
    // Spanning hosts is the job of the overlay beside it.
    let is_overlay = spec["driver"] == "overlay";
    let network = json!({
        "Name": name, "Labels": labels,
        "Driver": spec.get("driver").filter(|_| !is_overlay), "Options": spec.get("driver_opts").filter(|_| !is_overlay),
        "Internal": spec["internal"], "Attachable": spec["attachable"], "EnableIPv6": spec["enable_ipv6"],
        "IPAM": spec.get("ipam").map(|ipam| json!({"Driver": ipam["driver"], "Config": pools, "Options": ipam["options"]})),
    });
    create_network(engine, network).await
}

/// It is internal, so a container's way out and its published ports stay on its own host's network.
pub async fn create_overlay(manager: &Engine, app: &str, object: &Object) -> Result<()> {
    let spec = object.body();
    let options = spec
        .get("driver_opts")
        .filter(|_| spec["driver"] == "overlay");
    let network = json!({"Name": overlay_of(&object.id.name), "Driver": "overlay", "Attachable": true, "Internal": true, "Options": options, "Labels": {PROJECT: app}});
    create_network(manager, network).await
}

pub async fn create_network(engine: &Engine, mut network: Value) -> Result<()> {
    network["CheckDuplicate"] = true.into();
    let reply = engine
        .ask(Request::post(&["networks", "create"]).json(&network))
        .await?;
    if reply.status.is_success() || reply.status == 409 {
        Ok(())
    } else {
        Err(engine.refusal(&reply.message()))
    }
}

pub async fn delete(engine: &Engine, kind: &str, name: &str) -> Result<()> {
    if kind == NETWORK {
        // The proxy may well not be on it.
        engine
            .ask(
                Request::post(&["networks", name, "disconnect"])
                    .json(&json!({"Container": proxy::NAME, "Force": true})),
            )
            .await?;
    }
    // A swarm takes a moment to notice that a network's last container has left.
    let mut patience = if name.ends_with(&overlay_of("")) {
        50
    } else {
        0
    };
    loop {
        match engine
            .find(Request::delete(&[collection(kind), name]))
            .await
        {
            Err(_) if patience > 0 => patience -= 1,
            done => {
                return done
                    .map(drop)
                    .map_err(|error: Error| error.hint("remove the containers that still use it"));
            }
        }
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    }
}
