//! How rules are checked and applied.

use serde_json::{Value, json};

use super::*;
use crate::health::Health::{Degraded, Healthy, Progressing, Suspended, Unknown};
use crate::health::Outlook::{Done, Held, Hopeless, Wait};
use crate::health::judge;
use crate::health::tests::{conditions, judged, object};

/// One rule, for `Widget` unless `fields` says otherwise.
fn rule(mut fields: Value) -> Rule {
    let map = fields.as_object_mut().unwrap();
    map.entry("group").or_insert(json!("example.com"));
    map.entry("kind").or_insert(json!("Widget"));
    serde_json::from_value(fields).unwrap()
}

fn apply(fields: Value, status: Value) -> Verdict {
    let rules = Rules::with(vec![rule(fields)]).unwrap();
    judge(&object("example.com/v1 Widget", json!({}), status), &rules)
}

#[test]
fn every_built_in_rule_is_one_that_a_user_could_write() {
    Rules::with(BUILT_IN.iter().map(|entry| entry.rule.clone()).collect()).unwrap();
}

#[test]
fn a_built_in_rule_can_know_that_waiting_is_hopeless() {
    let status = conditions(&["Ready=False/InstallFailed", "Stalled=True/RetriesExceeded"]);
    assert_eq!(
        judged(&object(
            "helm.toolkit.fluxcd.io/v2 HelmRelease",
            json!({}),
            status
        )),
        (Degraded, Hopeless)
    );
}

#[test]
fn the_first_test_that_holds_decides() {
    let fields = json!({
        "suspended": "status.level >= 5",
        "failed": "status.level >= 4",
        "progressing": "status.level >= 3",
        "degraded": "status.level >= 2",
        "healthy": "status.level >= 1",
    });
    let expected = [
        (Progressing, Wait),
        (Healthy, Done),
        (Degraded, Wait),
        (Progressing, Wait),
        (Degraded, Hopeless),
        (Suspended, Held("resume it".into())),
    ];
    for (level, expected) in expected.into_iter().enumerate() {
        let verdict = apply(fields.clone(), json!({"level": level}));
        assert_eq!((verdict.health, verdict.outlook), expected);
    }
}

#[test]
fn a_field_that_is_not_there_yet_makes_a_test_false() {
    let fields =
        json!({"failed": "status.error != ''", "healthy": "conditions.Up.status == 'True'"});
    assert_eq!(apply(fields.clone(), Value::Null).health, Progressing);
    assert_eq!(apply(fields, conditions(&["Up=True"])).health, Healthy);
}

#[test]
fn a_rule_does_not_see_the_status_of_an_earlier_generation() {
    let fields = json!({"failed": "status.broken", "healthy": "status.up"});
    assert_eq!(
        apply(fields, json!({"broken": true, "observedGeneration": 1})),
        Verdict::unobserved()
    );
}

#[test]
fn a_rule_can_word_the_reason() {
    let fields = json!({"healthy": "status.up > 2", "reason": "string(status.up) + ' are up'"});
    assert_eq!(apply(fields, json!({"up": 1})).reason, "1 are up");
}

#[test]
fn a_rule_that_cannot_be_evaluated_keeps_the_gate_shut() {
    let verdict = apply(
        json!({"healthy": "status.phase"}),
        json!({"phase": "Ready"}),
    );
    assert_eq!((verdict.health, verdict.outlook), (Unknown, Wait));
    assert_eq!(
        verdict.reason,
        "the health rule for Widget has a mistake in `healthy`: it must give true or false"
    );
}

#[test]
fn a_users_rule_replaces_any_other_way_of_judging() {
    let rules = Rules::with(vec![rule(
        json!({"group": "apps", "kind": ["Deployment"], "healthy": true}),
    )])
    .unwrap();
    let verdict = judge(&object("apps/v1 Deployment", json!({}), json!({})), &rules);
    assert_eq!(verdict.health, Healthy);
    assert!(verdict.rollout.is_some());
}

#[test]
fn mistakes_are_refused_when_the_rules_are_loaded() {
    let refusal = |rules: &[Value]| {
        Rules::with(rules.iter().cloned().map(rule).collect())
            .unwrap_err()
            .to_string()
    };
    assert!(refusal(&[json!({"healthy": "status.up =="})]).contains("`healthy`: at column"));
    assert!(
        refusal(&[json!({"healthy": true, "failed": "state.down"})])
            .contains("`failed`: unknown variable `state`")
    );
    assert!(
        refusal(&[json!({"group": "example.com/v1", "healthy": true})])
            .contains("write `example.com`")
    );
    assert!(
        refusal(&[json!({"healthy": true}), json!({"healthy": false})])
            .contains("already covers Widget")
    );
}
