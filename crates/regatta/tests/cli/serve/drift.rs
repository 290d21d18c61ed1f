//! Drift is seen through watches, and repaired where the file says so.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::Served;
use crate::fleet::Fleet;
use crate::relay::Relay;
use crate::scene::until;

fn tamper(fleet: &Fleet, target: usize) {
    tamper_as("kubectl-edit", fleet, target);
}

fn tamper_as(manager: &str, fleet: &Fleet, target: usize) {
    let patch = json!({"data": {"level": "tampered"}});
    fleet.patch_as(
        manager,
        &format!("configmap/shop-flags -n NS-t{target}"),
        &patch,
    );
}

#[test]
fn drift_is_shown_everywhere_and_repaired_only_where_that_is_asked_for() {
    let fleet = Fleet::on("c1", "1");
    fleet.describe(
        2,
        "shop: APP + overrides: [{where: env=prod, correctDrift: true}]}",
        "",
    );
    let served = Served::start(fleet);
    served.settles_at("ready ready");
    tamper(&served, 1);
    tamper(&served, 2);
    until("it is repaired", || served.levels(2) == "tampered one");
    served.kubectl("delete deployment/shop -n NS-t2").succeeds();
    until("it is back", || served.has("deployment/shop -n NS-t2"));
    served.settles_at("drifted ready");

    let release: Value =
        serde_json::from_str(&served.get("/api/release?app=shop&target=t1")).unwrap();
    assert_eq!(release["drifted"][0]["fields"][0]["before"], "tampered");
    assert_eq!(release["graph"].as_array().unwrap().len(), 2);

    served.run("pause --target t2").succeeds();
    tamper(&served, 2);
    served.settles_at("drifted drifted");
}

#[test]
fn repairs_back_off_when_something_fights_back() {
    let fleet = Fleet::on("c1", "1");
    fleet.describe(1, "shop: APP + correctDrift: true}", "");
    let served = Served::start(fleet);
    served.settles_at("ready");
    let started = Instant::now();
    for _ in 0..5 {
        tamper_as("a-controller", &served, 1);
        until("it is repaired", || served.levels(1) == "one");
    }
    assert!(started.elapsed() >= Duration::from_secs(1 + 2 + 4 + 8));
}

#[test]
fn at_rest_it_asks_for_no_single_object() {
    let fleet = Fleet::on("c1", "1");
    fleet.describe(2, "shop: APP + correctDrift: true}", "");
    let relay = Relay::before(&fleet);
    let served = Served::start_with(fleet, "--interval 1s --kubeconfig relayed", |_| {});
    served.settles_at("ready ready");
    let asked = || relay.seen(|request| !request.is_watch()).len();
    until("it has been silent over several intervals", || {
        let before = asked();
        std::thread::sleep(Duration::from_secs(5));
        asked() == before
    });
    tamper(&served, 2);
    until("it is repaired", || served.levels(2) == "one one");
}
