//! What the conventions make of a kind that nobody has written a rule for.

use serde_json::{Value, json};

use super::words::{Tone, tone};
use crate::health::Health::{self, Degraded, Healthy, Progressing, Suspended};
use crate::health::Outlook::{Done, Held, Silent, Wait};
use crate::health::tests::{conditions, judged, object};

fn widget(status: Value) -> Value {
    object("example.com/v1 Widget", json!({}), status)
}

#[track_caller]
fn assert_conditions(status: &[&str], expected: Health) {
    assert_eq!(judged(&widget(conditions(status))).0, expected);
}

#[track_caller]
fn assert_status(status: Value, expected: Health) {
    assert_eq!(judged(&widget(status)).0, expected);
}

#[test]
fn words_are_read_in_any_case_and_with_their_negations() {
    let cases = [
        ("HEALTH_OK", Some(Tone::Good)),
        ("NoErrors", Some(Tone::Good)),
        ("ProvisioningSucceeded", Some(Tone::Good)),
        ("Waiting for pods to be ready", Some(Tone::Busy)),
        ("ScalingDown", Some(Tone::Busy)),
        ("DNSNotReady", Some(Tone::Lacking)),
        ("SecretNotFound", Some(Tone::Bad)),
        ("CrashLoopBackOff", Some(Tone::Bad)),
        ("Monitoring", None),
    ];
    for (text, expected) in cases {
        assert_eq!(tone(text), expected, "{text}");
    }
}

#[test]
fn a_status_that_says_nothing_is_silent() {
    for status in [Value::Null, json!({}), json!({"url": "db.example.com"})] {
        assert_eq!(judged(&widget(status)), (Progressing, Silent));
    }
}

#[test]
fn the_reason_tells_a_failure_from_work_in_hand() {
    assert_conditions(&["Ready=False/Creating"], Progressing);
    assert_conditions(&["Ready=False"], Progressing);
    assert_conditions(&["Ready=Unknown/ProbeFailed"], Progressing);
    assert_conditions(
        &["Ready=False/DoesNotExist", "Issuing=True/DoesNotExist"],
        Progressing,
    );
    assert_conditions(
        &["Ready=False/ReconcileError", "Reconciling=True"],
        Degraded,
    );
    assert_conditions(&["Ready=False//the bucket was not found"], Degraded);
    assert_conditions(&["Accepted=False"], Degraded);
}

#[test]
fn a_guessed_failure_keeps_waiting() {
    assert_eq!(
        judged(&widget(json!({"phase": "Failed"}))),
        (Degraded, Wait)
    );
}

#[test]
fn some_conditions_are_bad_to_have() {
    assert_conditions(
        &["Available=True", "Degraded=False", "Progressing=False"],
        Healthy,
    );
    assert_conditions(&["Available=True", "Degraded=True"], Degraded);
    assert_conditions(&["Available=True", "Progressing=True"], Progressing);
    assert_conditions(&["NotReady=True/Creating"], Progressing);
}

#[test]
fn ready_outweighs_side_conditions_but_not_their_errors() {
    assert_conditions(
        &["Ready=True", "Active=False/NoTraffic", "PodsScheduled=True"],
        Healthy,
    );
    assert_conditions(
        &[
            "Ready=True",
            "Warning=True",
            "LastBackupSucceeded=False/Failed",
        ],
        Healthy,
    );
    assert_conditions(
        &["Ready=True", "Progressing=True/NewReplicaSetAvailable"],
        Healthy,
    );
    assert_conditions(&["Ready=True", "Synced=False/ReconcileError"], Degraded);
}

#[test]
fn in_a_log_of_conditions_only_the_last_counts() {
    assert_conditions(&["error=True", "initializing=True", "ready=True"], Healthy);
    assert_conditions(
        &["Ready=True", "Error=True", "Ready=True", "Error=True"],
        Degraded,
    );
}

#[test]
fn a_status_for_an_earlier_generation_is_not_believed() {
    assert_status(
        json!({"observedGeneration": "1", "phase": "Ready"}),
        Progressing,
    );
    assert_status(
        json!({"conditions": [{"type": "Ready", "status": "True", "observedGeneration": 1}]}),
        Progressing,
    );
    let stale_parent =
        json!({"conditions": [{"type": "Accepted", "status": "True", "observedGeneration": 1}]});
    assert_status(json!({"parents": [stale_parent]}), Progressing);
}

#[test]
fn plain_fields_speak_too() {
    assert_status(json!({"state": "READY"}), Healthy);
    assert_status(json!({"readyToUse": false}), Progressing);
    assert_status(
        json!({"readyToUse": false, "error": {"message": "no such disk"}}),
        Degraded,
    );
    assert_status(json!({"instances": 3, "readyInstances": 3}), Healthy);
    assert_status(
        json!({"phase": "Running", "replicas": 3, "readyReplicas": 2}),
        Progressing,
    );
}

#[test]
fn a_part_counts_but_the_past_does_not() {
    assert_status(
        json!({"phase": "Ready", "shards": [{"state": "Error"}]}),
        Degraded,
    );
    assert_status(
        json!({"phase": "Ready", "history": [{"state": "Error"}]}),
        Healthy,
    );
}

#[test]
fn running_is_the_goal_of_a_service_but_not_of_a_run() {
    let running = |kind| judged(&object(kind, json!({}), json!({"phase": "Running"}))).0;
    assert_eq!(running("example.com/v1 Database"), Healthy);
    assert_eq!(running("example.com/v1 DatabaseBackup"), Progressing);
}

#[test]
fn a_suspension_holds_only_a_change_that_it_keeps_back() {
    let suspended = |observed: i64| {
        judged(&object(
            "example.com/v1 Widget",
            json!({"suspend": true}),
            json!({"observedGeneration": observed}),
        ))
    };
    assert_eq!(suspended(2), (Suspended, Done));
    assert_eq!(
        suspended(1),
        (
            Suspended,
            Held("unset `spec.suspend` to let the change through".into())
        )
    );
}
