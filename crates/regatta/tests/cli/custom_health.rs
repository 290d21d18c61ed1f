//! The health of kinds that Regatta has never seen. The tests play their controllers.

use serde_json::{Value, json};

use crate::running::Running;
use crate::scene::{Scene, run};
use crate::stock::{deployment, documents, each};

const RULES: &str = "
- group: NS.example.com
  kind: Database
  failed: status.code == 9
  healthy: status.code == 1
  reason: \"'code ' + string(status.code)\"
";

fn definition() -> Value {
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "databases.NS.example.com"},
        "spec": {
            "group": "NS.example.com",
            "scope": "Namespaced",
            "names": {"kind": "Database", "plural": "databases"},
            "versions": [{
                "name": "v1",
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
            }],
        },
    })
}

fn database(size: u32) -> Value {
    json!({"apiVersion": "NS.example.com/v1", "kind": "Database", "metadata": {"name": "db"}, "spec": {"size": size}})
}

fn ready(status: &str, reason: &str, generation: u32) -> Value {
    json!({"observedGeneration": generation, "conditions": [{"type": "Ready", "status": status, "reason": reason}]})
}

fn report(scene: &Scene, status: &Value) {
    let patch = json!({"status": status});
    let line = "patch databases.NS.example.com db --subresource status --type merge";
    scene.kubectl(&format!("{line} -p {patch}")).succeeds();
}

/// A release whose database has this status, and whose source has moved on.
fn about_to_change(status: &Value) -> Scene {
    let scene = Scene::on("c2");
    scene.apply(&documents([&definition(), &database(1)]));
    report(&scene, status);
    scene.declare([&definition(), &database(2)]);
    scene
}

#[test]
fn an_update_waits_through_stale_and_degraded_status_until_it_is_ready() {
    let scene = about_to_change(&ready("True", "Done", 1));
    let mut apply = Running::start(scene.prepared("apply app --yes"));
    apply.says("… waiting Database");
    report(&scene, &ready("False", "ReconcileError", 2));
    apply.says("ReconcileError");
    report(&scene, &ready("True", "Done", 2));
    apply.finish().succeeds().says("✓ healthy Database");
    scene.has_nothing_to_do("");
}

#[test]
fn status_that_names_no_generation_and_has_not_moved_is_not_called_healthy() {
    let scene = about_to_change(&json!({"phase": "Ready"}));
    scene
        .regatta("apply app --yes")
        .succeeds()
        .says("its status has not changed since the update")
        .never_says("✓ healthy Database");
    scene.has_nothing_to_do("");
}

#[test]
fn a_new_kind_that_never_gets_a_status_is_unknown_and_does_not_block() {
    let scene = Scene::on("c2");
    scene.declare([&definition(), &database(1)]);
    let ran = scene.regatta("apply app --yes").succeeds();
    ran.says("? unknown Database");
    scene.has_nothing_to_do("");
}

#[test]
fn a_rule_ends_the_wait_where_conventions_could_not() {
    let scene = about_to_change(&json!({"code": 0}));
    scene.write("rules.yaml", RULES);
    let line = "apply app --yes --health-rules rules.yaml";

    let mut apply = Running::start(scene.prepared(line));
    apply.says("code 0");
    report(&scene, &json!({"code": 9}));
    apply.finish().exits(1).says("code 9");

    report(&scene, &json!({"code": 1}));
    scene.regatta(line).succeeds().says("Revision 2 is healthy");
    scene.has_nothing_to_do("");
}

#[test]
fn saved_objects_are_judged_in_order_without_a_cluster() {
    let scene = Scene::without_namespace("c1");
    let (mut web, mut db) = (deployment("web", "1"), database(1));
    web["status"] =
        json!({"replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1});
    db["status"] = json!({"code": 9});
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [web, db]});
    scene.write("saved.json", &list.to_string());
    scene.write("rules.yaml", RULES);
    let health = |flags: &str| {
        let mut command = scene.bare(&format!("health -f saved.json {flags}"));
        run(command.env("KUBECONFIG", "absent"), "")
    };

    let judged = health("--health-rules rules.yaml -o json")
        .succeeds()
        .json();
    assert_eq!(each(&judged, "name"), ["web", "db"]);
    assert_eq!(each(&judged, "health"), ["healthy", "degraded"]);
    assert_eq!(judged[1]["reason"], "code 9");
    for field in "phase active manual label detail desired updated ready available".split(' ') {
        assert!(
            !judged[0]["rollout"][field].is_null(),
            "no {field} in {judged}"
        );
    }
    health("").succeeds().says("Deployment web  healthy");

    scene.write(
        "rules.yaml",
        "- {group: a.test, kind: B, healthy: 'status.code =='}",
    );
    health("--health-rules rules.yaml")
        .exits(1)
        .says("rules.yaml");
}
