//! Changes follow what they really need, and a failure holds up nothing else.

use crate::manifests::{BOATS, boat, config_map, object, secret, service, web, web_with_pod};
use crate::scene::Scene;
use crate::webhook::{Answer, Webhook};

#[test]
fn a_namespace_and_a_definition_come_before_their_content_even_without_a_wait() {
    let scene = Scene::new();
    let source = [
        boat("a, namespace: NS-sea", "masts: 1"),
        config_map("a, namespace: NS-sea", ""),
        object("v1", "Namespace", "name: NS-sea", ""),
        BOATS.to_owned(),
    ];
    scene
        .apply(&source.concat())
        .reports_in_order("created Namespace", "created ConfigMap")
        .reports_in_order("created CustomResourceDefinition", "created Boat");
}

#[test]
fn the_namespace_of_the_record_may_be_part_of_the_release() {
    let scene = Scene::without_namespace("c1");
    let namespace = object("v1", "Namespace", "name: NS, labels: {team: a}", "");
    scene
        .apply(&(config_map("a", "") + &namespace))
        .says("2 created");
    assert_eq!(
        scene.live("namespace/NS")["metadata"]["labels"]["team"],
        "a"
    );
}

#[test]
fn a_workload_follows_its_configuration_and_its_account() {
    let scene = Scene::new();
    let pod = "serviceAccountName: web, volumes: [{name: key, secret: {secretName: key}}], \
        containers: [{name: web, image: 'lab/web:1', envFrom: [{configMapRef: {name: flags}}]}]";
    let source = [
        web_with_pod("", pod),
        object("v1", "Pod", "name: bare", &format!("spec: {{{pod}}}")),
        config_map("flags", ""),
        secret("key", ""),
        object("v1", "ServiceAccount", "name: web", ""),
    ];
    scene
        .apply(&source.concat())
        .reports_in_order("created ConfigMap", "created Deployment")
        .reports_in_order("created Secret", "created Deployment")
        .reports_in_order("created ServiceAccount", "created Deployment")
        .reports_in_order("created ServiceAccount", "created Pod");
}

#[test]
fn a_webhook_waits_for_the_health_of_its_server_or_without_a_wait_for_its_write() {
    let scene = Scene::new();
    // With no rules it is never called, and on this cluster its server never gets ready.
    let hook = "webhooks: [{name: a.example.com, admissionReviewVersions: [v1], \
        sideEffects: None, clientConfig: {service: {namespace: NS, name: hook}}}]";
    let kind = "ValidatingWebhookConfiguration";
    let source = object("admissionregistration.k8s.io/v1", kind, "name: NS", hook)
        + &service("hook", "selector: {app: web}, ports: [{port: 443}]");

    scene.source(&(source.clone() + &web("", "")));
    scene.regatta("apply app --yes --timeout 2s").exits(1);
    assert!(scene.has("deployment/web") && !scene.has(&format!("{kind}/NS")));

    scene
        .apply(&(source + &web("", "args: [a]")))
        .reports_in_order("updated Deployment", &format!("created {kind}"));
}

#[test]
fn a_failure_skips_only_what_depends_on_it_and_the_pruning() {
    let scene = Scene::new();
    scene.apply(&config_map("old", ""));
    let _webhook = Webhook::validating(&scene, |request| {
        let is_bad = request["object"]["data"]["k"] == "bad";
        if is_bad && request["dryRun"] == false {
            Answer::Deny("not today".to_owned())
        } else {
            Answer::Allow
        }
    });
    let source = |data| {
        let user = web("", "envFrom: [{configMapRef: {name: flags}}]");
        config_map("flags", data) + &user + &config_map("unrelated", "")
    };
    scene
        .refuses(&source("k: bad"), "")
        .says("not today")
        .says("skipped Deployment")
        .says("1 created · 3 not made");
    assert!(scene.has("configmap/unrelated") && scene.has("configmap/old"));
    assert!(!scene.has("deployment/web"));

    scene
        .apply(&source("k: good"))
        .says("2 created · 1 deleted · 1 unchanged");
}
