//! A Job is healthy when it is complete.

use serde_json::{Value, json};

use super::Node;
use crate::scene::until;

fn job(script: &str) -> Value {
    let container =
        json!({"name": "migrate", "image": "lab/web:1", "command": ["sh", "-c", script]});
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": "migrate"},
        "spec": {"backoffLimit": 0, "template": {"spec": {"restartPolicy": "Never", "containers": [container]}}},
    })
}

fn fleeting(script: &str) -> Value {
    let mut job = job(script);
    job["spec"]["ttlSecondsAfterFinished"] = json!(0);
    job
}

#[test]
fn a_failed_job_fails_the_release_with_its_last_lines_and_a_corrected_one_passes() {
    let node = Node::new();
    node.ship([&job("echo no such table; exit 7")], "")
        .exits(1)
        .says("crashed with exit code 7")
        .says("│ no such table");
    node.ship_well([&job("sleep 1")]).says("1 replaced");
    assert_eq!(node.live("job/migrate")["status"]["succeeded"], 1);
}

#[test]
fn a_job_that_is_deleted_as_it_completes_passes_and_does_not_run_again() {
    let node = Node::new();
    let job = fleeting("true");
    node.ship_well([&job]).says("✓ healthy Job");
    until("it is gone", || node.live("job/migrate").is_null());
    node.ship_well([&job]).never_says("created");
    assert_eq!(node.status("app")["state"], "ready");
}

#[test]
fn a_job_that_is_deleted_as_it_fails_runs_again() {
    let node = Node::new();
    let job = fleeting("exit 1");
    node.ship([&job], "").exits(1);
    until("it is gone", || node.live("job/migrate").is_null());
    assert_eq!(node.status("app")["state"], "failed");
    node.ship([&job], "").exits(1).says("1 created");
}
