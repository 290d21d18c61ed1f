//! Waiting for a rollout, and the ways in which the wait ends.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Node, container, pod, scripted};
use crate::scene::until;
use crate::stock::{config_map, deployment};

fn stateful_set(tag: &str, strategy: &Value) -> Value {
    let mut set = deployment("db", tag);
    set["kind"] = json!("StatefulSet");
    set["spec"]["replicas"] = json!(2);
    set["spec"]["updateStrategy"] = strategy.clone();
    set
}

#[test]
fn an_update_returns_once_only_new_pods_serve() {
    let node = Node::new();
    node.ship_well([&deployment("web", "1")]);
    node.ship_well([&deployment("web", "slow")])
        .says("… waiting Deployment")
        .says("✓ healthy Deployment")
        .says("Revision 2 is healthy · 1 updated");

    let status = &node.live("deployment/web")["status"];
    for count in ["replicas", "updatedReplicas", "availableReplicas"] {
        assert_eq!(status[count], 1, "{status}");
    }
    assert_eq!(node.outcomes(), ["healthy", "healthy"]);
    let release = node.status("app");
    assert_eq!(release["state"], "ready");
    assert_eq!(release["objects"][0]["rollout"]["phase"], "idle");
}

#[test]
fn a_daemon_set_without_a_probe_passes_once_it_has_stayed_up() {
    let node = Node::new();
    let mut agent = deployment("agent", "1");
    agent["kind"] = json!("DaemonSet");
    agent["spec"].as_object_mut().unwrap().remove("replicas");
    let web = container(&mut agent).as_object_mut().unwrap();
    web.remove("readinessProbe");
    node.ship_well([&agent]).says("making sure that it lasts");
}

#[test]
fn an_app_that_crashes_until_its_dependency_is_up_passes() {
    let node = Node::new();
    // With no DNS on the node, the two meet in a folder of the host.
    let sharing = |name, script: &str| {
        let mut workload = scripted(
            name,
            &format!("{script}; echo >/index.html; httpd -f -p 8080"),
        );
        pod(&mut workload)["volumes"] =
            json!([{"name": "shared", "hostPath": {"path": node.folder()}}]);
        container(&mut workload)["volumeMounts"] =
            json!([{"name": "shared", "mountPath": "/shared"}]);
        workload
    };
    let db = sharing(
        "db",
        "until [ -e /shared/go ]; do sleep 1; done; touch /shared/up",
    );
    let web = sharing("web", "[ -e /shared/up ] || exit 1");

    let mut apply = node.start([&db, &web], "");
    apply.says("crashed with exit code 1");
    until("the crashes are a loop", || {
        let pods = node.live("pods -l app=web");
        let status = &pods["items"][0]["status"]["containerStatuses"][0];
        std::thread::sleep(Duration::from_secs(1));
        status["restartCount"].as_i64() >= Some(3) && status["state"]["running"].is_null()
    });
    node.write("go", "");
    apply.finish().succeeds().says("Revision 1 is healthy");
    node.has_nothing_to_do("");
}

#[test]
fn a_stalled_workload_passes_when_the_next_apply_brings_what_it_lacked() {
    let node = Node::new();
    let mut web = deployment("web", "1");
    web["spec"]["progressDeadlineSeconds"] = json!(2);
    container(&mut web)["envFrom"] = json!([{"configMapRef": {"name": "flags"}}]);
    node.ship([&web], "").exits(1).says("Revision 1 failed");
    node.ship_well([&web, &config_map("flags", "info")]);
}

#[test]
fn a_paused_rollout_is_held_until_it_is_resumed() {
    let node = Node::new();
    node.ship_well([&deployment("web", "1")]);
    node.kubectl("rollout pause deployment/web").succeeds();

    let web = deployment("web", "2");
    node.ship([&web], "")
        .exits(4)
        .says("Revision 2 is held")
        .says("kubectl rollout resume deployment/web");
    assert_eq!(node.status("")["state"], "held");
    node.ship([&web], "--no-wait").exits(4);

    node.kubectl("rollout resume deployment/web").succeeds();
    node.ship_well([&web]);
    assert_eq!(node.outcomes(), ["healthy", "healthy"]);
}

#[test]
fn old_pods_under_on_delete_hold_the_release() {
    let node = Node::new();
    let strategy = json!({"type": "OnDelete"});
    node.ship_well([&stateful_set("1", &strategy)]);
    let held = node.ship([&stateful_set("2", &strategy)], "-o json");
    let held = held.exits(4).says("delete 2 pods of the old revision");
    assert_eq!(held.json()["releases"][0]["state"], "held");
}

#[test]
fn a_reached_partition_passes_and_says_how_to_go_on() {
    let node = Node::new();
    let strategy = json!({"rollingUpdate": {"partition": 1}});
    node.ship_well([&stateful_set("1", &strategy)]);
    node.ship_well([&stateful_set("2", &strategy)])
        .says("partition reached with 1/2 updated; lower");
}
