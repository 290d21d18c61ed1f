//! Each reason why pods don't work is named while it is happening.

use serde_json::{Value, json};

use super::{Node, container, pod, scripted, unstartable};
use crate::access::ClosedPort;
use crate::running::Running;
use crate::scene::{Ran, until};
use crate::stock::{deployment, secret};

/// Applies the objects, and stops the run once it has named `cause`.
#[track_caller]
fn names<const N: usize>(objects: [&Value; N], cause: &str) -> Ran {
    let node = Node::new();
    let mut apply = node.start(objects, "");
    apply.says(cause);
    apply.interrupt().exits(1)
}

#[test]
fn a_crash_loop_ends_the_wait_early_with_its_exit_code_and_last_lines() {
    let node = Node::new();
    let web = deployment("web", "crash");
    node.ship([&web], "")
        .exits(1)
        .says("container web crashed with exit code 1")
        .says("│ cannot reach the database")
        .never_says("not healthy after");

    let release = node.status("");
    assert_eq!(release["state"], "failed");
    let cause = &release["unready"][0]["causes"][0];
    assert_eq!(cause["message"], "container web crashed with exit code 1");
}

#[test]
fn a_container_that_crashes_without_a_probe_is_never_called_healthy() {
    let node = Node::new();
    let mut web = scripted("web", "sleep 1; exit 3");
    let spec = container(&mut web).as_object_mut().unwrap();
    spec.remove("readinessProbe");
    node.ship([&web], "")
        .exits(1)
        .says("crashed with exit code 3")
        .never_says("✓ healthy");
}

#[test]
fn logs_carry_neither_control_codes_nor_secret_values() {
    let key: Vec<String> = (0..30).map(|line| format!("private-line-{line}")).collect();
    let mut db = secret("db", "hunter2-hunter2");
    db["stringData"]["key"] = json!(key.join("\n"));
    let script =
        r#"echo "$key"; printf '\033]0;title\007\033[2J'; echo "login $password over"; exit 1"#;
    let mut web = scripted("web", script);
    container(&mut web)["envFrom"] = json!([{"secretRef": {"name": "db"}}]);

    let node = Node::new();
    node.declare([&db, &web]);
    let mut command = node.prepared("apply app --yes");
    // Without colours, the stream itself would strip escape sequences.
    command.env("CLICOLOR_FORCE", "1").env_remove("NO_COLOR");
    let mut apply = Running::start(command);
    apply.says("login (hidden) over");
    for ran in [apply.interrupt(), node.regatta("status -o json")] {
        ran.never_says("hunter2")
            .never_says("private-line")
            .never_says("\x1b]")
            .never_says("\x1b[2J")
            .never_says("\x07");
    }
}

#[test]
fn a_failing_pull_is_named() {
    let registry = ClosedPort::new();
    let image = format!("{}/web:9", registry.url().trim_start_matches("https://"));
    let mut web = deployment("web", "1");
    container(&mut web)["image"] = json!(image);
    names([&web], &format!("cannot pull image {image}"));
}

#[test]
fn an_image_that_can_never_arrive_fails_at_once() {
    let ran = Node::new().ship([&unstartable()], "").exits(1);
    ran.says("cannot pull image lab/web:absent: it is not on the node");
}

#[test]
fn a_missing_config_map_is_named() {
    let mut web = deployment("web", "1");
    pod(&mut web)["volumes"] = json!([{"name": "config", "configMap": {"name": "flags"}}]);
    container(&mut web)["volumeMounts"] = json!([{"name": "config", "mountPath": "/config"}]);
    names(
        [&web],
        r#"cannot mount volume config: configmap "flags" not found"#,
    );
}

#[test]
fn a_missing_secret_is_named() {
    let mut web = deployment("web", "1");
    container(&mut web)["envFrom"] = json!([{"secretRef": {"name": "db"}}]);
    names(
        [&web],
        r#"container web cannot start: secret "db" not found"#,
    );
}

#[test]
fn a_failing_probe_is_named() {
    let mut web = deployment("web", "1");
    container(&mut web)["readinessProbe"]["httpGet"]["path"] = json!("/ready");
    names(
        [&web],
        "fails its readiness probe (GET /ready on port 8080): HTTP status 404",
    );
}

#[test]
fn running_out_of_memory_is_named() {
    let mut web = scripted("web", "sleep 1; exec dd if=/dev/zero of=/dev/null bs=200M");
    container(&mut web)["resources"] = json!({"limits": {"memory": "32Mi"}});
    names([&web], "ran out of memory (OOMKilled at its limit of 32Mi)");
}

#[test]
fn fifty_unschedulable_pods_make_one_message() {
    let node = Node::new();
    let mut web = deployment("web", "1");
    web["spec"]["replicas"] = json!(50);
    container(&mut web)["resources"] = json!({"requests": {"cpu": "1000"}});
    let mut apply = node.start([&web], "");
    until("the scheduler has refused them all", || {
        node.status("")["unready"][0]["causes"][0]["pods"] == 50
    });
    apply.says("cannot be scheduled: 0/1 nodes are available: 1 Insufficient cpu");
    assert_eq!(
        apply
            .interrupt()
            .all()
            .matches("cannot be scheduled")
            .count(),
        1
    );
    node.regatta("status").says("Insufficient cpu (50 pods)");
}

#[test]
fn an_exceeded_quota_is_named() {
    let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "small"}, "spec": {"hard": {"pods": "0"}}});
    let node = Node::new();
    node.kubectl_with("create -f -", &quota.to_string())
        .succeeds();
    until("the quota is counted", || {
        node.live("resourcequota/small")["status"]["used"].is_object()
    });
    let mut apply = node.start([&deployment("web", "1")], "");
    apply.says("cannot create pods: exceeded quota: small");
}

#[test]
fn an_unbound_claim_is_named() {
    let claim = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": "data"},
        "spec": {"storageClassName": "fast", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}},
    });
    let mut web = deployment("web", "1");
    pod(&mut web)["volumes"] =
        json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    let cause =
        r#"PersistentVolumeClaim data is not bound: storageclass.storage.k8s.io "fast" not found"#;
    names([&claim, &web], cause);
}
