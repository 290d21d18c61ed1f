//! What a bad release leaves behind, and the ways back from it.

use serde_json::{Value, json};

use super::{Node, container, unstartable};
use crate::running::Running;
use crate::scene::until;
use crate::stock::{config_map, deployment};

fn image(node: &Node) -> Value {
    container(&mut node.live("deployment/web"))["image"].clone()
}

#[test]
fn old_objects_are_pruned_only_once_the_new_ones_are_healthy() {
    let node = Node::new();
    node.ship_well([&deployment("web", "1"), &config_map("flags", "info")]);
    node.ship([&unstartable()], "")
        .exits(1)
        .says("skipped ConfigMap");
    assert_eq!(node.level(), "info");

    node.ship_well([&deployment("web", "2")]).says("1 deleted");
    assert!(node.level().is_null());
}

#[test]
fn changing_nothing_does_not_make_a_success_of_an_unhealthy_release() {
    let node = Node::new();
    node.ship([&unstartable()], "--no-wait").succeeds();
    let ran = node.ship([&unstartable()], "").exits(1);
    ran.says("Revision 1 is not healthy");

    let node = Node::new();
    for flags in ["", "", "--no-wait"] {
        let ran = node.ship([&unstartable()], flags);
        ran.exits(1).says("cannot pull image");
    }
    assert_eq!(node.outcomes(), ["failed"]);
}

#[test]
fn a_failure_is_rolled_back_to_the_last_healthy_revision() {
    let node = Node::new();
    let web = deployment("web", "1");
    node.ship_well([&web]);

    let bad = [&unstartable(), &config_map("flags", "info")];
    let ran = node.ship(bad, "--on-failure rollback -o json").exits(1);
    let release = &ran.json()["releases"][0];
    assert_eq!(release["state"], "failed");
    assert_eq!(release["rollback"]["state"], "ready");
    assert_eq!(image(&node), "lab/web:1");
    assert!(node.level().is_null());
    assert_eq!(node.outcomes(), ["healthy", "failed", "healthy"]);
    node.declare([&web]);
    node.has_nothing_to_do("");
}

#[test]
fn a_first_release_that_fails_has_nothing_to_go_back_to() {
    let node = Node::new();
    node.ship([&unstartable()], "--on-failure rollback")
        .exits(1)
        .says("cannot roll back: no earlier version has been healthy");
    assert_eq!(image(&node), "lab/web:absent");
}

#[test]
fn a_version_that_was_healthy_is_not_rolled_back_for_breaking_later() {
    let node = Node::new();
    let mut web = deployment("web", "1");
    node.ship_well([&web]);
    node.kubectl("create configmap flags").succeeds();
    container(&mut web)["envFrom"] = json!([{"configMapRef": {"name": "flags"}}]);
    node.ship_well([&web]);

    node.kubectl("delete configmap flags").succeeds();
    node.kubectl("delete pods --all").succeeds();
    until("it is down", || node.status("")["state"] == "not-ready");
    node.ship([&web], "--on-failure rollback --timeout 3s")
        .exits(1)
        .says("cannot roll back: this version is itself the last one that was healthy");
    assert_eq!(node.outcomes(), ["healthy", "healthy"]);
}

#[test]
fn a_rollback_waits_for_health() {
    let node = Node::new();
    node.ship_well([&deployment("web", "slow")]);
    node.ship_well([&deployment("web", "2")]);
    let back = node.regatta("rollback --yes").succeeds();
    back.says("Revision 3 is healthy");
    assert_eq!(image(&node), "lab/web:slow");
    assert_eq!(node.live("deployment/web")["status"]["replicas"], 1);
}

#[test]
fn status_follows_a_release_from_its_cause_to_health() {
    let node = Node::new();
    let mut web = deployment("web", "1");
    container(&mut web)["envFrom"] = json!([{"configMapRef": {"name": "flags"}}]);

    let mut watch = Running::start(node.prepared("status --watch"));
    watch.says("not deployed");
    node.ship([&web], "--no-wait").succeeds();
    watch.says("not-ready");
    watch.says(r#"configmap "flags" not found"#);
    node.kubectl("create configmap flags").succeeds();
    watch.says(")  ready");
    watch.interrupt().succeeds();
}
