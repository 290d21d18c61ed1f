//! A cluster's kinds come, and fail, while the server runs.

use serde_json::json;

use super::Served;
use crate::fleet::Fleet;
use crate::relay::{Fate, RELAYED, Relay, Request};
use crate::scene::until;

#[test]
fn a_kind_that_was_installed_after_the_start_can_be_used() {
    let served = Served::start(Fleet::new(1, ""));
    served.settles_at("ready");
    let schema = json!({"openAPIV3Schema": {"type": "object"}});
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "buoys.NS.example.com"},
        "spec": {
            "group": "NS.example.com",
            "scope": "Namespaced",
            "names": {"plural": "buoys", "kind": "Buoy"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    });
    served.by_hand("", &definition.to_string());
    served.write(
        "app/buoy.yaml",
        "{apiVersion: NS.example.com/v1, kind: Buoy, metadata: {name: red}}",
    );
    served.push("Add a buoy");
    until("it is there", || {
        served.kubectl("get buoys.NS.example.com/red -n NS-t1").code == Some(0)
    });
}

#[test]
fn a_kind_whose_cache_is_starting_is_no_outage_and_is_watched_once_it_has() {
    let fleet = Fleet::on("c1", "1");
    fleet.describe(1, "shop: APP + correctDrift: true}", "");
    let relay = Relay::before(&fleet);
    let is_refused = |request: &Request| request.target.starts_with("/apis/apps/v1/deployments?");
    relay.rule(move |request| {
        if is_refused(request) {
            Fate::Refuse(429, "storage is (re)initializing".to_owned())
        } else {
            Fate::Pass
        }
    });
    let mut served = Served::start_with(fleet, RELAYED, |_| {});
    served.settles_at("ready");
    until("it has given up and begun anew", || {
        relay.seen(is_refused).len() > 10
    });

    relay.rule(|_| Fate::Pass);
    until("it watches", || {
        !relay.seen(|it| is_refused(it) && it.is_watch()).is_empty()
    });
    served.kubectl("delete deployment/shop -n NS-t1").succeeds();
    until("it is back", || served.has("deployment/shop -n NS-t1"));
    served.server.so_far().never_says("initializing");
}
