//! How Kubernetes' own kinds are judged, and what holds for any object.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::Health::{Degraded, Healthy, Progressing, Suspended};
use super::Outlook::{Done, Held, Hopeless, Silent, Wait};
use super::*;

/// An object at generation 2. `kind` is an API version and a kind, as in `apps/v1 Deployment`.
pub(super) fn object(kind: &str, spec: Value, status: Value) -> Value {
    let (api_version, kind) = kind.split_once(' ').unwrap();
    let mut object = json!({
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {"name": "web", "namespace": "shop", "uid": "web", "generation": 2},
    });
    object["spec"] = spec;
    object["status"] = status;
    object
}

/// An object whose controller has seen it.
pub(super) fn observed(kind: &str, spec: Value, mut status: Value) -> Value {
    status["observedGeneration"] = json!(2);
    object(kind, spec, status)
}

/// A status with conditions, each written as `Type=Status/Reason/Message` or a prefix of that.
pub(super) fn conditions(conditions: &[&str]) -> Value {
    let parse = |text: &&str| {
        let mut parts = text.splitn(4, ['=', '/']);
        json!({"type": parts.next(), "status": parts.next(), "reason": parts.next(), "message": parts.next()})
    };
    json!({"conditions": conditions.iter().map(parse).collect::<Vec<_>>()})
}

pub(super) fn replicas(existing: i64, updated: i64, available: i64) -> Value {
    json!({"replicas": existing, "updatedReplicas": updated, "readyReplicas": available, "availableReplicas": available})
}

pub(super) fn judged(object: &Value) -> (Health, Outlook) {
    let verdict = judge(object, &Rules::default());
    (verdict.health, verdict.outlook)
}

fn deployment(status: Value) -> Value {
    observed("apps/v1 Deployment", json!({"replicas": 3}), status)
}

fn stateful_set(strategy: &Value, mut status: Value) -> Value {
    status["currentRevision"] = json!("old");
    status["updateRevision"] = json!("new");
    observed(
        "apps/v1 StatefulSet",
        json!({"replicas": 3, "updateStrategy": strategy}),
        status,
    )
}

#[test]
fn a_deployment_is_healthy_when_every_replica_is_new_and_available() {
    assert_eq!(judged(&deployment(replicas(3, 3, 3))), (Healthy, Done));
    for short in [replicas(3, 3, 0), replicas(3, 2, 3), replicas(4, 3, 3)] {
        assert_eq!(judged(&deployment(short)), (Progressing, Wait));
    }
}

#[test]
fn a_status_from_before_the_change_says_nothing() {
    for kind in [
        "apps/v1 Deployment",
        "apps/v1 StatefulSet",
        "apps/v1 DaemonSet",
        "apps/v1 ReplicaSet",
    ] {
        let mut stale = observed(kind, json!({}), replicas(1, 1, 1));
        stale["metadata"]["generation"] = json!(3);
        assert_eq!(judged(&stale), (Progressing, Wait), "{kind}");
    }
}

#[test]
fn an_object_being_deleted_is_not_healthy() {
    let mut leaving = deployment(replicas(3, 3, 3));
    leaving["metadata"]["deletionTimestamp"] = json!("2030-01-01T00:00:00Z");
    assert_eq!(judged(&leaving), (Progressing, Wait));
}

#[test]
fn a_passed_deadline_is_hopeless_unless_the_spec_was_written_since() {
    let mut late = deployment(conditions(&["Progressing=False/ProgressDeadlineExceeded"]));
    late["status"]["conditions"][0]["lastUpdateTime"] = json!("2030-01-01T00:10:00Z");
    late["metadata"]["managedFields"] = json!([
        {"time": "2030-01-01T00:00:00Z"},
        {"time": "2030-01-01T00:20:00Z", "subresource": "status"},
    ]);
    assert_eq!(judged(&late), (Degraded, Hopeless));

    late["metadata"]["managedFields"][0]["time"] = json!("2030-01-01T00:10:01Z");
    assert_eq!(judged(&late), (Degraded, Wait));
}

#[test]
fn a_pause_holds_only_a_rollout_that_is_pending() {
    let paused = |status| {
        judged(&observed(
            "apps/v1 Deployment",
            json!({"replicas": 3, "paused": true}),
            status,
        ))
    };
    let resume = "resume it with `kubectl rollout resume deployment/web -n shop`";
    assert_eq!(paused(replicas(3, 1, 3)), (Suspended, Held(resume.into())));
    assert_eq!(paused(replicas(3, 3, 3)), (Suspended, Done));
    assert_eq!(paused(replicas(3, 3, 1)), (Progressing, Wait));
}

#[test]
fn a_reached_partition_passes_once_its_pods_are_available() {
    let strategy = json!({"rollingUpdate": {"partition": 2}});
    assert_eq!(
        judged(&stateful_set(&strategy, replicas(3, 1, 2))),
        (Progressing, Wait)
    );

    let verdict = judge(
        &stateful_set(&strategy, replicas(3, 1, 3)),
        &Rules::default(),
    );
    assert_eq!((verdict.health, verdict.outlook), (Healthy, Done));
    assert!(
        verdict
            .reason
            .contains("lower `spec.updateStrategy.rollingUpdate.partition`")
    );
}

#[test]
fn on_delete_holds_only_while_old_pods_are_left() {
    let on_delete = |status| judged(&stateful_set(&json!({"type": "OnDelete"}), status));
    assert!(
        matches!(on_delete(replicas(3, 1, 3)), (Healthy, Held(action)) if action.starts_with("delete 2 pods"))
    );
    assert_eq!(on_delete(replicas(1, 1, 0)), (Progressing, Wait));
    assert_eq!(on_delete(replicas(3, 3, 3)), (Healthy, Done));
}

#[test]
fn a_daemon_set_needs_an_available_new_pod_on_every_node() {
    let on = |nodes: i64, updated: i64, available: i64| {
        let status = json!({"desiredNumberScheduled": nodes, "updatedNumberScheduled": updated, "numberAvailable": available});
        judged(&observed("apps/v1 DaemonSet", json!({}), status)).0
    };
    assert_eq!([on(2, 2, 2), on(0, 0, 0)], [Healthy; 2]);
    assert_eq!([on(2, 1, 2), on(2, 2, 1)], [Progressing; 2]);
}

#[test]
fn an_argo_pause_needs_a_person_only_if_it_has_no_end() {
    let paused = |strategy: Value| {
        let status = json!({"phase": "Paused", "currentStepIndex": 0});
        judged(&observed(
            "argoproj.io/v1alpha1 Rollout",
            json!({"strategy": strategy}),
            status,
        ))
        .1
    };
    assert_eq!(
        paused(json!({"canary": {"steps": [{"pause": {"duration": "1m"}}]}})),
        Wait
    );
    assert_eq!(
        paused(json!({"blueGreen": {"autoPromotionSeconds": 30}})),
        Wait
    );
    assert!(matches!(
        paused(json!({"canary": {"steps": [{"pause": {}}]}})),
        Held(_)
    ));
    assert!(matches!(
        paused(json!({"blueGreen": {"autoPromotionEnabled": false}})),
        Held(_)
    ));
}

#[test]
fn an_aborted_argo_rollout_is_hopeless() {
    let aborted = observed(
        "argoproj.io/v1alpha1 Rollout",
        json!({}),
        json!({"abort": true}),
    );
    assert_eq!(judged(&aborted), (Degraded, Hopeless));
}

#[test]
fn a_job_is_healthy_only_when_complete() {
    let job = |spec, status| judged(&object("batch/v1 Job", spec, status));
    assert_eq!(
        job(json!({}), json!({"active": 1, "failed": 2})),
        (Progressing, Wait)
    );
    assert_eq!(
        job(json!({}), conditions(&["Complete=True"])),
        (Healthy, Done)
    );
    assert_eq!(
        job(json!({}), conditions(&["FailureTarget=True"])),
        (Degraded, Hopeless)
    );
    assert!(matches!(
        job(json!({"suspend": true}), json!({})),
        (Suspended, Held(_))
    ));
}

#[test]
fn a_pod_that_runs_to_an_end_is_healthy_only_there() {
    let pod = |policy: &str, phase: &str| {
        let mut status = conditions(&["Ready=True"]);
        status["phase"] = json!(phase);
        judged(&object("v1 Pod", json!({"restartPolicy": policy}), status))
    };
    assert_eq!(pod("Always", "Running"), (Healthy, Done));
    assert_eq!(pod("Never", "Running"), (Progressing, Wait));
    assert_eq!(pod("Never", "Succeeded"), (Healthy, Done));
    assert_eq!(pod("Never", "Failed"), (Degraded, Hopeless));
}

#[test]
fn cron_jobs_autoscalers_and_budgets_report_trouble_without_blocking() {
    let troubled = [
        object(
            "batch/v1 CronJob",
            json!({}),
            json!({"lastScheduleTime": "2030-01-01T00:00:00Z"}),
        ),
        object(
            "autoscaling/v2 HorizontalPodAutoscaler",
            json!({}),
            conditions(&[
                "AbleToScale=True",
                "ScalingActive=False/FailedGetResourceMetric",
            ]),
        ),
        observed(
            "policy/v1 PodDisruptionBudget",
            json!({}),
            json!({"currentHealthy": 1, "desiredHealthy": 2}),
        ),
    ];
    for object in troubled {
        assert_eq!(judged(&object), (Degraded, Done), "{object}");
    }
}

#[test]
fn an_address_is_waited_for_only_once_a_controller_has_taken_the_object() {
    for kind in ["v1 Service", "networking.k8s.io/v1 Ingress"] {
        let mut balancer = object(kind, json!({"type": "LoadBalancer"}), json!({}));
        assert_eq!(judged(&balancer), (Progressing, Silent));
        balancer["metadata"]["finalizers"] = json!(["example.com/cleanup"]);
        assert_eq!(judged(&balancer), (Progressing, Wait));
        balancer["status"] = json!({"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}});
        assert_eq!(judged(&balancer), (Healthy, Done));
    }
}

#[test]
fn a_claim_is_waited_for_only_while_it_is_being_provisioned() {
    let mut claim = object(
        "v1 PersistentVolumeClaim",
        json!({}),
        json!({"phase": "Pending"}),
    );
    assert_eq!(judged(&claim), (Progressing, Silent));
    claim["metadata"]["annotations"] =
        json!({"volume.kubernetes.io/storage-provisioner": "disks.example.com"});
    assert_eq!(judged(&claim), (Progressing, Wait));
}

#[test]
fn a_definition_must_be_established_under_its_names() {
    let definition = |status: &[&str]| {
        judged(&object(
            "apiextensions.k8s.io/v1 CustomResourceDefinition",
            json!({}),
            conditions(status),
        ))
    };
    assert_eq!(definition(&["NamesAccepted=True"]), (Progressing, Wait));
    assert_eq!(definition(&["Established=True"]), (Healthy, Done));
    assert_eq!(definition(&["NamesAccepted=False"]), (Degraded, Hopeless));
}

#[test]
fn only_what_can_be_unhealthy_is_watched() {
    let watched = |kind, spec, has_status| {
        needs_watching(
            &object(kind, spec, Value::Null),
            has_status,
            &Rules::default(),
        )
    };
    assert!(watched("apps/v1 Deployment", json!({}), true));
    assert!(watched("v1 Service", json!({"type": "LoadBalancer"}), true));
    assert!(watched(
        "gateway.networking.k8s.io/v1 Gateway",
        json!({}),
        true
    ));

    assert!(!watched("v1 Service", json!({}), true));
    assert!(!watched("v1 Namespace", json!({}), true));
    assert!(!watched(
        "rbac.authorization.k8s.io/v1 Role",
        json!({}),
        false
    ));
    assert!(!watched("example.com/v1 Widget", json!({}), false));
    assert!(!watched(
        "monitoring.coreos.com/v1 ServiceMonitor",
        json!({}),
        true
    ));
}

const KINDS: &[&str] = &[
    "apps/v1 Deployment",
    "apps/v1 StatefulSet",
    "apps/v1 DaemonSet",
    "argoproj.io/v1alpha1 Rollout",
    "batch/v1 Job",
    "v1 Pod",
    "cert-manager.io/v1 Certificate",
    "example.com/v1 Widget",
];

/// JSON of any shape, made of the keys and words that the judges look for.
fn any_json() -> impl Strategy<Value = Value> {
    let key = prop::sample::select(vec![
        "conditions",
        "type",
        "status",
        "reason",
        "phase",
        "replicas",
        "updatedReplicas",
        "paused",
        "containerStatuses",
        "state",
        "terminated",
        "strategy",
        "canary",
        "steps",
        "currentStepIndex",
        "observedGeneration",
    ]);
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        prop::sample::select(vec![i64::MIN, -1, 0, 2, i64::MAX]).prop_map(Value::from),
        prop::sample::select(vec!["", "True", "False", "Ready", "Failed", "éÉ"])
            .prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 48, 6, move |inner| {
        prop_oneof![
            1 => prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            3 => prop::collection::vec((key.clone(), inner), 0..6).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_shape_of_object_panics(kind in prop::sample::select(KINDS), spec in any_json(), status in any_json()) {
        let object = object(kind, spec, status);
        judge(&object, &Rules::default());
        judge(&object["status"], &Rules::default());
        causes(&object, &Surroundings::default());
    }

    #[test]
    fn a_guess_never_gives_up(spec in any_json(), status in any_json()) {
        prop_assert_ne!(judged(&object("example.com/v1 Widget", spec, status)).1, Hopeless);
    }
}
