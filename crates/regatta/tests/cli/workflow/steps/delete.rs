//! The step `delete`.

use std::process::Command;

use serde_json::json;

use super::{Flow, config_map, labelled};
use crate::relay::Fate;
use crate::stock::flags;

fn delete(keys: &str) -> String {
    format!("delete: {{apiVersion: v1, kind: ConfigMap, {keys}}}")
}

fn add(flow: &Flow, name: &str, tier: &str) {
    let object = labelled(config_map(name, &json!({})), json!({"tier": tier}));
    flow.by_hand("", &object.to_string());
}

#[test]
fn an_object_is_deleted_by_name_and_an_absent_one_is_fine() {
    let flow = Flow::new();
    add(&flow, "flags", "web");
    flow.preview(&["delete: {FLAGS}"])
        .succeeds()
        .says("- delete");
    assert!(flow.has("configmap/flags"));
    assert_eq!(
        flow.result("delete: {FLAGS}", "it.metadata.labels.tier"),
        "web"
    );
    assert!(!flow.has("configmap/flags"));
    assert_eq!(flow.result("delete: {FLAGS}", "it == null"), "true");
}

#[test]
fn labels_delete_what_matches_in_one_namespace_only() {
    let flow = Flow::new();
    for (name, tier) in [("a", "web"), ("b", "web"), ("c", "db")] {
        add(&flow, name, tier);
    }
    flow.kubectl("create namespace NS-other").succeeds();
    let other = labelled(config_map("a", &json!({})), json!({"tier": "web"}));
    flow.by_hand("-n NS-other", &other.to_string());

    assert_eq!(flow.result(&delete("labels: {tier: web}"), "size(it)"), "2");
    assert_eq!(
        flow.kubectl("get configmaps -o name").stdout,
        "configmap/c\n"
    );
    assert!(flow.has("configmap/a -n NS-other"));
}

#[test]
fn an_empty_namespace_in_the_context_stands_for_default_and_not_for_all() {
    let flow = Flow::new();
    add(&flow, "a", "NS");
    let other = labelled(config_map("NS", &json!({})), json!({"tier": "NS"}));
    flow.by_hand("-n default", &other.to_string());
    let file = flow.folder().join("kubeconfig");
    let config = std::fs::read_to_string(&file).unwrap();
    std::fs::write(file, config.replace(&flow.namespace, "")).unwrap();

    flow.run(&[&delete("labels: {tier: NS}")]).succeeds();
    assert!(!flow.has("configmap/NS -n default"));
    assert!(flow.has("configmap/a"));
}

#[test]
fn no_selector_or_an_empty_one_is_an_error_before_anything_runs() {
    let flow = Flow::new();
    add(&flow, "a", "web");
    let first = format!("apply: {}", config_map("first", &json!({})));
    for (keys, message) in [
        ("namespace: NS", "does not say which objects"),
        ("labels: {}", "would match every object"),
        ("labels: ' '", "would match every object"),
        ("name: a, labels: {tier: web}", "both `name` and `labels`"),
        ("labels: '${{ vars.blank }}'", "would match every object"),
        ("labels: 'tier!=${{ vars.blank }}'", "a value is empty"),
        ("name: '${{ vars.blank }}'", "does not say which objects"),
    ] {
        flow.fails(&[&first, &delete(keys)])
            .says("regatta.yaml:12")
            .says(message);
    }
    assert!(flow.has("configmap/a") && !flow.has("configmap/first"));
}

#[test]
fn a_selector_that_turns_out_empty_during_the_run_deletes_nothing() {
    let flow = Flow::new();
    add(&flow, "a", "web");
    let first = format!("apply: {}", config_map("first", &json!({})));
    let second = delete("labels: '${{ steps.s1.result.?data.orValue({}) }}'");
    flow.fails(&[&first, &second])
        .says("would match every object");
    assert!(flow.has("configmap/a") && flow.has("configmap/first"));
}

#[test]
fn what_is_replaced_or_relabelled_after_the_look_is_not_deleted() {
    let flow = Flow::new();
    let relay = flow.relay();
    let namespace = flow.namespace.clone();
    for meddling in [
        vec!["delete configmap a", "create configmap a"],
        vec!["label configmap a tier=db --overwrite"],
    ] {
        add(&flow, "a", "web");
        let (mut pending, namespace) = (meddling, namespace.clone());
        relay.rule(move |request| {
            if request.writes("configmaps") {
                for line in pending.drain(..) {
                    let mut kubectl = Command::new("kubectl");
                    kubectl
                        .args(["--context", "c2", "-n", &namespace])
                        .args(line.split(' '));
                    assert!(kubectl.output().unwrap().status.success());
                }
            }
            Fate::Pass
        });
        flow.run(&[&delete("labels: {tier: web}")]).succeeds();
        assert!(flow.has("configmap/a"));
    }
}

#[test]
fn the_step_ends_when_the_object_is_gone_unless_told_not_to_wait() {
    let flow = Flow::new();
    add(&flow, "flags", "web");
    let finalizers = |list| json!({"metadata": {"finalizers": list}});
    flow.patch_as(
        "operator",
        "configmap/flags",
        &finalizers(json!(["example.com/hold"])),
    );
    flow.run(&["delete: {FLAGS, wait: false}"]).succeeds();
    flow.fails(&["timeout: 1s, delete: {FLAGS}"]).says("1s");

    let running = flow.start(&["delete: {FLAGS}"]);
    flow.patch_as("operator", "configmap/flags", &finalizers(json!(null)));
    running.finish().succeeds();
}

#[test]
fn labels_reach_a_namespace_or_a_claim_only_when_asked() {
    let flow = Flow::new();
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    for (kind, spec, reason) in [
        ("Namespace", json!({}), "everything in it would go with it"),
        ("PersistentVolumeClaim", spec, "it holds data"),
    ] {
        let metadata = json!({"name": "NS-old", "labels": {"test": "NS"}});
        let object = json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec});
        flow.by_hand("", &object.to_string());
        let is_deleted = || {
            let live = flow.live(&format!("{kind}/NS-old"));
            live.is_null() || live["metadata"]["deletionTimestamp"].is_string()
        };
        let step = |more| {
            format!(
                "delete: {{apiVersion: v1, kind: {kind}, labels: {{test: NS}}, wait: false{more}}}"
            )
        };
        flow.fails(&[&step("")])
            .says(reason)
            .says("deleteKept: true");
        assert!(!is_deleted());
        flow.run(&[&step(", deleteKept: true")]).succeeds();
        assert!(is_deleted());
    }
}

#[test]
fn a_release_its_record_and_its_namespace_are_deleted_only_when_asked() {
    let flow = Flow::new();
    flow.apply(&flags("one"));
    add(&flow, "a", "web");
    flow.kubectl("label configmap flags tier=web").succeeds();
    for (step, message) in [
        (
            delete("labels: {tier: web}").as_str(),
            "it belongs to the release shop",
        ),
        (
            "delete: {apiVersion: v1, kind: Secret, name: regatta.shop}",
            "part of a record",
        ),
        (
            "delete: {apiVersion: v1, kind: Namespace, name: NS}",
            "lives in it",
        ),
    ] {
        flow.fails(&[step])
            .says(message)
            .says("changeReleases: true");
    }
    assert!(flow.has("configmap/a"));
    flow.run(&["delete: {FLAGS, changeReleases: true}"])
        .succeeds();
    assert!(!flow.has("configmap/flags"));
}
