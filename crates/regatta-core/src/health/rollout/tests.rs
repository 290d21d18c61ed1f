//! The phase, flags and label of each state that a rollout can be in.

use serde_json::{Value, json};

use super::*;
use crate::health::tests::{conditions, object, observed, replicas};

/// The phase, the flags that are set, and the label.
fn state(object: &Value) -> String {
    let rollout = Rollout::of(object).unwrap();
    let active = if rollout.active { " active" } else { "" };
    let manual = if rollout.manual { " manual" } else { "" };
    format!("{}{active}{manual}: {}", rollout.phase, rollout.label)
}

#[test]
fn a_deployment_passes_through_its_phases() {
    let rolling = json!({"replicas": 3});
    let recreate = json!({"replicas": 3, "strategy": {"type": "Recreate"}});
    let paused = json!({"replicas": 3, "paused": true});
    let cases = [
        (
            &rolling,
            replicas(3, 0, 3),
            "waiting active: Waiting for new revision",
        ),
        (
            &rolling,
            replicas(4, 1, 3),
            "progressing active: Rolling out",
        ),
        (&rolling, replicas(2, 2, 2), "progressing active: Scaling"),
        (&rolling, replicas(3, 3, 0), "idle: Stable"),
        (
            &rolling,
            conditions(&["Progressing=False"]),
            "stalled: Rollout stalled",
        ),
        (
            &recreate,
            replicas(3, 0, 3),
            "waiting active: Replacing replicas",
        ),
        (
            &recreate,
            replicas(0, 0, 0),
            "waiting active: Waiting for new revision",
        ),
        (
            &recreate,
            replicas(2, 2, 0),
            "progressing active: Replacing replicas",
        ),
        (&paused, replicas(3, 1, 3), "paused active: Rollout paused"),
        (&paused, replicas(3, 3, 3), "paused: Rollout paused"),
        (
            &json!({"replicas": 0}),
            replicas(1, 1, 1),
            "idle: Scaled to zero",
        ),
    ];
    for (spec, status, expected) in cases {
        assert_eq!(
            state(&observed("apps/v1 Deployment", spec.clone(), status)),
            expected
        );
    }
    let unobserved = object("apps/v1 Deployment", rolling, replicas(3, 3, 3));
    assert_eq!(state(&unobserved), "applying active: Applying change");
}

#[test]
fn a_stateful_set_rolls_as_far_as_its_strategy_lets_it() {
    let partition = json!({"rollingUpdate": {"partition": 1}});
    let on_delete = json!({"type": "OnDelete"});
    let cases = [
        (&partition, 0, "waiting active: Waiting for new revision"),
        (&partition, 1, "progressing active: Rolling out"),
        (&partition, 2, "partition-reached: Partition reached"),
        (
            &on_delete,
            2,
            "waiting active manual: Waiting for Pod restart",
        ),
        (&on_delete, 3, "idle: Stable"),
        (&json!({}), 3, "idle: Stable"),
    ];
    for (strategy, updated, expected) in cases {
        let status = json!({"updatedReplicas": updated, "readyReplicas": 3, "currentRevision": "a", "updateRevision": "b"});
        let spec = json!({"replicas": 3, "updateStrategy": strategy});
        assert_eq!(
            state(&observed("apps/v1 StatefulSet", spec, status)),
            expected
        );
    }
}

#[test]
fn a_daemon_set_counts_nodes() {
    let cases = [
        ("RollingUpdate", 0, 0, "idle: No targets"),
        (
            "RollingUpdate",
            2,
            0,
            "waiting active: Waiting for new revision",
        ),
        ("RollingUpdate", 2, 1, "progressing active: Rolling out"),
        ("RollingUpdate", 2, 2, "idle: Stable"),
        (
            "OnDelete",
            2,
            2,
            "waiting active manual: Waiting for Pod restart",
        ),
    ];
    for (strategy, nodes, updated, expected) in cases {
        let status = json!({"desiredNumberScheduled": nodes, "updatedNumberScheduled": updated});
        let spec = json!({"updateStrategy": {"type": strategy}});
        assert_eq!(
            state(&observed("apps/v1 DaemonSet", spec, status)),
            expected
        );
    }
}

#[test]
fn an_argo_rollout_follows_its_controllers_phase() {
    let cases = [
        (
            json!({"phase": "Healthy", "observedGeneration": "1"}),
            "applying active: Applying change",
        ),
        (
            json!({"phase": "Healthy", "observedGeneration": "7bcd"}),
            "idle: Stable",
        ),
        (
            json!({"phase": "Progressing"}),
            "waiting active: Waiting for new revision",
        ),
        (
            json!({"phase": "Progressing", "updatedReplicas": 1}),
            "progressing active: Rolling out",
        ),
        (json!({"phase": "Paused"}), "paused active: Rollout paused"),
        (json!({"phase": "Degraded"}), "stalled: Rollout stalled"),
        (
            conditions(&["InvalidSpec=True"]),
            "stalled: Rollout stalled",
        ),
        (json!({}), "applying active: Applying change"),
        (replicas(2, 2, 2), "idle: Stable"),
    ];
    for (status, expected) in cases {
        assert_eq!(
            state(&object("argoproj.io/v1alpha1 Rollout", json!({}), status)),
            expected
        );
    }
}

#[test]
fn a_canary_shows_its_step_and_its_traffic() {
    let spec = json!({"replicas": 5, "strategy": {"canary": {"steps": [{"setWeight": 20}, {"pause": {}}]}}});
    let mut status = replicas(5, 1, 4);
    status["phase"] = json!("Paused");
    status["currentStepIndex"] = json!(7);
    status["canary"] = json!({"weights": {"canary": {"weight": 20}}});

    assert_eq!(
        json!(Rollout::of(&object(
            "argoproj.io/v1alpha1 Rollout",
            spec,
            status
        ))),
        json!({
            "phase": "paused", "active": true, "manual": false, "label": "Rollout paused",
            "detail": "Step 2 (Pause: until promoted) · 1/5 updated · 4 available · 20% canary traffic",
            "desired": 5, "updated": 1, "ready": 4, "available": 4,
        })
    );
}

#[test]
fn every_kind_of_canary_step_has_words() {
    let cases = [
        (json!({"setWeight": 12.5}), "Set weight: 12.5%"),
        (json!({"pause": {"duration": 30}}), "Pause: 30"),
        (json!({"pause": null}), "Pause: until promoted"),
        (json!({"analysis": {}}), "Analysis"),
        (
            json!({"analysis": {"templates": [{"templateName": "a"}, {"clusterTemplateName": "b"}]}}),
            "Analysis: a, b",
        ),
        (
            json!({"experiment": {"duration": "5m", "templates": [{"name": "a"}]}}),
            "Experiment: a for 5m",
        ),
        (
            json!({"setCanaryScale": {"matchTrafficWeight": true}}),
            "Set canary scale: match traffic weight",
        ),
        (
            json!({"setCanaryScale": {"replicas": 2}}),
            "Set canary scale: 2 replicas",
        ),
        (
            json!({"setCanaryScale": {"weight": 25}}),
            "Set canary scale: 25%",
        ),
        (
            json!({"setHeaderRoute": {"name": "a", "match": [{"headerName": "X-Beta"}]}}),
            "Header route a: X-Beta",
        ),
        (
            json!({"setHeaderRoute": {"name": "a"}}),
            "Remove header route: a",
        ),
        (
            json!({"setMirrorRoute": {"name": "a", "match": [{}], "percentage": 5}}),
            "Mirror route a (5%)",
        ),
        (json!({"setMirrorRoute": {}}), "Remove mirror route"),
        (json!({"plugin": {}}), "Plugin: unnamed"),
        (json!({"teleport": {}}), "Unrecognized step: teleport"),
        (json!({}), "Unknown step"),
    ];
    for (step, expected) in cases {
        assert_eq!(canary_step::describe(&step), expected);
    }
}
