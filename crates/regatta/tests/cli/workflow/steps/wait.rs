//! The step `wait`.

use std::time::{Duration, Instant};

use serde_json::json;

use super::Flow;
use crate::stock::deployment;

#[test]
fn a_missing_object_or_field_means_not_yet_and_one_watch_sees_it_all() {
    let flow = Flow::new();
    let relay = flow.relay();
    let mut running = flow.start(&["wait: {FLAGS, until: object.data.state == 'done'}"]);
    running.says("it does not exist");
    flow.kubectl("create configmap flags").succeeds();
    running.says("`object.data` is not set");
    flow.patch_as(
        "job",
        "configmap/flags",
        &json!({"data": {"state": "busy"}}),
    );
    running.says("the condition does not hold");
    flow.patch_as(
        "job",
        "configmap/flags",
        &json!({"data": {"state": "done"}}),
    );
    running.finish().succeeds();
    assert_eq!(
        relay
            .seen(|it| it.target.contains("/configmaps") && !it.is_watch())
            .len(),
        1
    );
}

#[test]
fn a_condition_that_can_never_hold_fails_at_once() {
    let flow = Flow::new();
    flow.kubectl("create configmap flags --from-literal count=3")
        .succeeds();
    for (keys, message) in [
        (
            "until: object.data.count > 2",
            "this expression has no value",
        ),
        ("until: object.data.count", "neither true nor false"),
        ("until: objet.data", "unknown variable `objet`"),
        (
            "until: 'false', failIf: object.data.count == '3'",
            "`failIf` holds",
        ),
        ("healthy: true, for: 1s", "exactly one thing to wait for"),
    ] {
        flow.fails(&[&format!("wait: {{FLAGS, {keys}}}")])
            .says("regatta.yaml:11")
            .says(message);
    }
    let step = "wait: {FLAGS, until: int(object.data.count) > 2}";
    assert_eq!(flow.result(step, "it.data.count"), "3");
}

#[test]
fn a_timeout_says_what_was_still_missing() {
    let flow = Flow::new();
    let ran = flow.fails(&["timeout: 2s, wait: {FLAGS, healthy: true}"]);
    let mut lines = ran.stderr.lines();
    assert!(
        lines.any(|it| it.contains("2s") && it.contains("it does not exist")),
        "{}",
        ran.all()
    );
}

#[test]
fn healthy_waits_for_a_rollout_and_fails_on_one_that_has_given_up() {
    let flow = Flow::new();
    flow.by_hand("", &deployment("web", "1").to_string());
    let step = "wait: {apiVersion: apps/v1, kind: Deployment, name: web, healthy: true}";
    let report = |ready: u8, status: &str, reason: &str| {
        let status = json!({"status": {
            "observedGeneration": 1,
            "replicas": 1,
            "updatedReplicas": 1,
            "readyReplicas": ready,
            "availableReplicas": ready,
            "conditions": [{"type": "Progressing", "status": status, "reason": reason}],
        }});
        flow.patch_as("controller", "deployment/web --subresource status", &status);
    };
    let mut running = flow.start(&[step]);
    running.says("progressing");
    report(1, "True", "NewReplicaSetAvailable");
    running.finish().succeeds();

    report(0, "False", "ProgressDeadlineExceeded");
    flow.fails(&[step]).says("degraded");
}

#[test]
fn gone_waits_for_a_delete() {
    let flow = Flow::new();
    flow.kubectl("create configmap flags").succeeds();
    let mut running = flow.start(&["wait: {FLAGS, gone: true}"]);
    running.says("it still exists");
    flow.kubectl("delete configmap flags").succeeds();
    running.finish().succeeds();
}

#[test]
fn waits_for_a_time_take_it_and_overlap() {
    let flow = Flow::new();
    let start = Instant::now();
    let steps = [
        vec!["wait: {for: 2s}"; 50],
        vec!["wait: {at: 2001-01-01T00:00:00Z}"],
    ]
    .concat();
    flow.run(&steps).succeeds();
    let seconds = Duration::from_secs;
    assert!((seconds(2)..seconds(100)).contains(&start.elapsed()));
    flow.fails(&["wait: {for: '5'}"])
        .says("regatta.yaml:11")
        .says("with its unit");
}
