//! Which causes are found, how they read, and when they are no longer shown.

use serde_json::{Value, json};

use super::*;
use crate::health::tests::{conditions, object, observed};

fn at(second: u32) -> String {
    format!("2030-01-01T00:{:02}:{:02}Z", second / 60, second % 60)
}

/// An unready pod of the object called `web`, with one container.
fn pod(name: &str, mut container: Value) -> Value {
    container["name"] = json!("app");
    json!({
        "metadata": {"name": name, "uid": name, "creationTimestamp": at(0), "ownerReferences": [{"uid": "web"}]},
        "spec": {"nodeName": "node", "containers": [{
            "name": "app",
            "image": "shop/web:2",
            "resources": {"limits": {"memory": "16Mi"}},
            "readinessProbe": {"httpGet": {"path": "/ready", "port": 80}},
        }]},
        "status": {"phase": "Pending", "containerStatuses": [container]},
    })
}

fn unscheduled_pod(name: &str, why: &str) -> Value {
    let mut pod = pod(name, json!({}));
    pod["spec"] =
        json!({"volumes": [{"persistentVolumeClaim": {"claimName": format!("data-{name}")}}]});
    pod["status"] = conditions(&[&format!("PodScheduled=False/Unschedulable/{why}")]);
    pod
}

fn waiting(reason: &str, message: &str) -> Value {
    json!({"state": {"waiting": {"reason": reason, "message": message}}})
}

fn running_since(second: u32) -> Value {
    json!({"state": {"running": {"startedAt": at(second)}}})
}

fn exit(code: i64, reason: &str) -> Value {
    json!({"terminated": {"exitCode": code, "reason": reason, "startedAt": at(10), "finishedAt": at(11)}})
}

fn after_crash(mut container: Value, restarts: i64) -> Value {
    container["lastState"] = exit(3, "Error");
    container["restartCount"] = json!(restarts);
    container
}

fn backing_off(restarts: i64) -> Value {
    after_crash(waiting("CrashLoopBackOff", "back-off 10s"), restarts)
}

fn event(uid: &str, second: u32, reason: &str, message: &str) -> Value {
    json!({
        "involvedObject": {"uid": uid, "fieldPath": "spec.containers{app}"},
        "reason": reason, "message": message, "lastTimestamp": at(second), "count": 1,
    })
}

fn around<'a>(pods: &'a [Value], events: &'a [Value]) -> Surroundings<'a> {
    Surroundings {
        pods: pods.iter().collect(),
        events: events.iter().collect(),
        ..Surroundings::default()
    }
}

fn owner() -> Value {
    object("example.com/v1 Widget", json!({}), json!({}))
}

fn messages(object: &Value, around: &Surroundings) -> Vec<String> {
    causes(object, around)
        .into_iter()
        .map(|cause| cause.message)
        .collect()
}

#[track_caller]
fn only_cause(pods: &[Value], events: &[Value]) -> Cause {
    let [cause] = causes(&owner(), &around(pods, events)).try_into().unwrap();
    cause
}

#[track_caller]
fn assert_no_cause(pods: &[Value], events: &[Value]) {
    assert_eq!(causes(&owner(), &around(pods, events)), []);
}

#[test]
fn fifty_crashing_pods_are_one_cause_whatever_state_each_is_in() {
    let states = [
        backing_off(1),
        after_crash(running_since(20), 1),
        json!({"state": exit(3, "Error")}),
    ];
    let pods: Vec<_> = (0..50)
        .map(|n| pod(&format!("web-{n}"), states[n % 3].clone()))
        .collect();

    let cause = only_cause(&pods, &[]);
    assert_eq!(
        (cause.message.as_str(), cause.pods),
        ("container app crashed with exit code 3", 50)
    );
}

#[test]
fn logs_come_from_the_run_that_crashed() {
    let previous = |container| {
        only_cause(&[pod("a", container)], &[])
            .logs
            .unwrap()
            .previous
    };
    assert!(previous(backing_off(1)));
    assert!(previous(after_crash(running_since(20), 1)));
    assert!(!previous(json!({"state": exit(3, "Error")})));
}

#[test]
fn a_crash_is_repeated_once_the_third_restart_has_failed() {
    let persistence = |container| only_cause(&[pod("a", container)], &[]).persistence;
    assert_eq!(persistence(backing_off(2)), Persistence::Passing);
    assert_eq!(
        persistence(after_crash(running_since(40), 3)),
        Persistence::Passing
    );
    assert_eq!(persistence(backing_off(3)), Persistence::Repeated);

    let mut slow = backing_off(2);
    slow["lastState"]["terminated"]["finishedAt"] = json!(at(25));
    assert_eq!(persistence(slow), Persistence::Repeated);
}

#[test]
fn a_job_is_left_to_its_own_retries() {
    let job = object("batch/v1 Job", json!({}), json!({"active": 1}));
    assert_eq!(
        causes(&job, &around(&[pod("a", backing_off(5))], &[]))[0].persistence,
        Persistence::Passing
    );
}

#[test]
fn each_way_of_not_running_is_named() {
    let mut missing_program = exit(128, "StartError");
    missing_program["terminated"]["message"] =
        json!("failed to create task: exec: \"serve\": no such file: unknown");
    let cases = [
        (
            json!({"state": exit(137, "OOMKilled")}),
            "container app ran out of memory (OOMKilled at its limit of 16Mi)",
        ),
        (
            json!({"state": exit(0, "Completed")}),
            "container app ended with exit code 0, but must keep running",
        ),
        (
            json!({"state": missing_program}),
            "container app cannot start: \"serve\": no such file",
        ),
        (
            waiting("CreateContainerConfigError", "secret \"db\" not found"),
            "container app cannot start: secret \"db\" not found",
        ),
    ];
    for (container, expected) in cases {
        assert_eq!(only_cause(&[pod("a", container)], &[]).message, expected);
    }
}

#[test]
fn an_init_container_may_end_but_not_crash() {
    let with_init = |code| {
        let mut pod = pod("a", waiting("PodInitializing", ""));
        pod["status"]["initContainerStatuses"] =
            json!([{"name": "migrate", "state": exit(code, "")}]);
        [pod]
    };
    assert_no_cause(&with_init(0), &[]);
    assert_eq!(
        only_cause(&with_init(1), &[]).message,
        "init container migrate crashed with exit code 1"
    );
}

#[test]
fn a_crash_that_the_container_got_over_is_not_shown() {
    let mut pod = pod("a", after_crash(running_since(20), 9));
    pod["status"]["conditions"] =
        json!([{"type": "Ready", "status": "False", "lastTransitionTime": at(600)}]);
    assert_no_cause(&[pod], &[]);
}

#[test]
fn a_failed_pull_reads_the_same_while_backing_off_and_is_repeated_at_the_third() {
    let error = "failed to resolve reference \"shop/web:2\": shop/web:2: not found";
    let pulling = only_cause(&[pod("a", waiting("ErrImagePull", error))], &[]);
    assert_eq!(pulling.message, "cannot pull image shop/web:2: not found");

    let pods = ["a", "b"].map(|name| {
        pod(
            name,
            waiting("ImagePullBackOff", "Back-off pulling image \"shop/web:2\""),
        )
    });
    let mut events = [event(
        "b",
        5,
        "Failed",
        &format!("Failed to pull image \"shop/web:2\": {error}"),
    )];
    assert_eq!(only_cause(&pods, &events), Cause { pods: 2, ..pulling });

    events[0]["count"] = json!(3);
    assert_eq!(
        only_cause(&pods, &events).persistence,
        Persistence::Repeated
    );
}

#[test]
fn an_image_that_can_never_be_pulled_is_permanent() {
    for reason in ["InvalidImageName", "ErrImageNeverPull"] {
        assert_eq!(
            only_cause(&[pod("a", waiting(reason, ""))], &[]).persistence,
            Persistence::Permanent
        );
    }
}

#[test]
fn a_failing_probe_is_shown_without_addresses_and_only_for_this_run() {
    let events = [("a", "10.0.0.1"), ("b", "10.0.0.2")].map(|(pod, ip)| {
        let message = format!(
            "Readiness probe failed: Get \"http://{ip}:80/ready\": \
             dial tcp {ip}:80: connect: connection refused"
        );
        event(pod, 30, "Unhealthy", &message)
    });
    assert_eq!(
        only_cause(
            &["a", "b"].map(|name| pod(name, running_since(20))),
            &events
        )
        .message,
        "container app fails its readiness probe (GET /ready on port 80): connection refused"
    );
    assert_no_cause(&[pod("a", running_since(40))], &events);
}

#[test]
fn a_liveness_probe_explains_the_kill_that_follows_it() {
    let events = [event(
        "a",
        11,
        "Unhealthy",
        "Liveness probe failed: HTTP probe failed with statuscode: 500",
    )];
    assert_eq!(
        messages(&owner(), &around(&[pod("a", backing_off(1))], &events)),
        [
            "container app crashed with exit code 3",
            "container app fails its liveness probe: HTTP status 500"
        ]
    );
}

#[test]
fn a_missing_volume_is_shown_until_a_container_starts() {
    let events = [
        event(
            "a",
            1,
            "FailedMount",
            "MountVolume.SetUp failed for volume \"config\" : configmap \"web\" not found",
        ),
        event(
            "a",
            120,
            "FailedMount",
            "Unable to attach or mount volumes: timed out waiting for the condition",
        ),
    ];
    assert_eq!(
        only_cause(&[pod("a", waiting("ContainerCreating", ""))], &events).message,
        "cannot mount volume config: configmap \"web\" not found"
    );
    assert_no_cause(&[pod("a", running_since(130))], &events);
}

#[test]
fn the_scheduler_is_quoted_without_its_afterthoughts() {
    let why = "0/1 nodes are available: 1 Insufficient cpu. preemption: 0/1 nodes are available: 1 No victims.";
    assert_eq!(
        only_cause(&[unscheduled_pod("a", why)], &[]).message,
        "cannot be scheduled: 0/1 nodes are available: 1 Insufficient cpu"
    );
}

#[test]
fn the_unbound_claims_of_a_set_are_one_cause() {
    let pods = ["web-0", "web-1"]
        .map(|name| unscheduled_pod(name, "pod has unbound immediate PersistentVolumeClaims"));
    let claims =
        ["data-web-0", "data-web-1"].map(|name| json!({"metadata": {"name": name, "uid": name}}));
    let events = [event(
        "data-web-1",
        1,
        "ProvisioningFailed",
        "storageclass \"fast\" not found",
    )];

    let around = Surroundings {
        claims: claims.iter().collect(),
        ..around(&pods, &events)
    };
    assert_eq!(
        messages(&owner(), &around),
        ["PersistentVolumeClaim data-<pod> is not bound: storageclass \"fast\" not found"]
    );
}

#[test]
fn a_deployment_answers_only_for_its_newest_replica_set() {
    let revision = |number: &str| json!({"deployment.kubernetes.io/revision": number});
    let mut deployment = observed("apps/v1 Deployment", json!({}), json!({}));
    deployment["metadata"]["annotations"] = revision("2");

    let mut sets = ["1", "2"].map(|number| {
        json!({"metadata": {"uid": number, "annotations": revision(number), "ownerReferences": [{"uid": "web"}]}})
    });
    sets[1]["status"] = conditions(&[
        "ReplicaFailure=True/FailedCreate/pods \"web-x7k\" is forbidden: \
         exceeded quota: small, requested: pods=1, used: pods=2, limited: pods=2",
    ]);
    let mut pods = [
        pod("old", backing_off(9)),
        pod("new", waiting("InvalidImageName", "")),
    ];
    pods[0]["metadata"]["ownerReferences"][0]["uid"] = json!("1");
    pods[1]["metadata"]["ownerReferences"][0]["uid"] = json!("2");
    let around = Surroundings {
        replica_sets: sets.iter().collect(),
        ..around(&pods, &[])
    };

    assert_eq!(
        messages(&deployment, &around),
        [
            "cannot pull image shop/web:2: the name is invalid",
            "cannot create pods: exceeded quota: small, requested: pods=1, limited: pods=2",
        ]
    );

    deployment["metadata"]["generation"] = json!(3);
    assert_eq!(causes(&deployment, &around), []);
}

#[test]
fn a_daemon_set_answers_only_for_pods_of_its_template() {
    let mut set = observed("apps/v1 DaemonSet", json!({}), json!({}));
    set["metadata"]["annotations"] = json!({"deprecated.daemonset.template.generation": "2"});
    let pods = ["1", "2"].map(|template| {
        let mut pod = pod(template, backing_off(1));
        pod["metadata"]["labels"] = json!({"pod-template-generation": template});
        pod
    });
    assert_eq!(causes(&set, &around(&pods, &[]))[0].pods, 1);
}

#[test]
fn a_stateful_set_says_when_an_old_pod_blocks_its_repair() {
    let set = observed(
        "apps/v1 StatefulSet",
        json!({}),
        json!({"replicas": 1, "updateRevision": "fixed"}),
    );
    let [cause] = causes(&set, &around(&[pod("web-0", backing_off(9))], &[]))
        .try_into()
        .unwrap();
    assert!(cause.message.contains("delete that pod"));
    assert_eq!(cause.persistence, Persistence::Passing);
}

#[test]
fn a_refusal_is_over_once_a_pod_has_been_created_since() {
    let job = object("batch/v1 Job", json!({}), json!({}));
    let events = [event(
        "web",
        5,
        "FailedCreate",
        "Error creating: pods \"web-x7k\" is forbidden: violates PodSecurity",
    )];
    assert_eq!(
        messages(&job, &around(&[], &events)),
        ["cannot create pods: violates PodSecurity"]
    );

    let mut created = pod("a", waiting("ContainerCreating", ""));
    created["metadata"]["creationTimestamp"] = json!(at(9));
    assert_eq!(causes(&job, &around(&[created], &events)), []);
}

#[test]
fn an_evicted_pod_is_forgotten_once_it_is_replaced() {
    let mut evicted = pod("a", json!({}));
    evicted["status"] = json!({
        "phase": "Failed",
        "reason": "Evicted",
        "message": "The node was low on memory. It had 3Mi.",
    });
    let pods = [evicted, pod("b", running_since(5))];

    assert_eq!(
        only_cause(&pods[..1], &[]).message,
        "stopped by its node (Evicted): The node was low on memory"
    );
    assert_no_cause(&pods, &[]);
}

#[test]
fn text_from_elsewhere_loses_what_differs_between_pods() {
    let text = "pod web-1 at 10.0.0.7:80 (sandbox \"0123456789abcdef0123456789abcdef\") wants web-10\nand more";
    assert_eq!(
        wording::general(text, &pod("web-1", json!({}))),
        "pod <pod> at <address> (sandbox \"<id>\") wants web-10"
    );
}
