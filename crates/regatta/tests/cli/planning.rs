//! What a plan shows, and what it rightly leaves out.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::manifests::{BOATS, boat, config_map, object, secret, service, web, web_with_pod};
use crate::scene::{Scene, until};
use crate::webhook::{Answer, Webhook};

fn shown(scene: &Scene, manifests: &str) -> String {
    let plan = scene.plan_of(manifests).stdout;
    plan.replace(&scene.namespace, "NS")
}

#[test]
fn a_plan_shows_each_changed_field_in_the_words_of_its_reader() {
    let scene = Scene::on("c2");
    let level = "env: [{name: LOG_LEVEL, value: info}]";
    let stays = service("web", "ports: [{port: 80}]");
    let old = [
        web("replicas: 3", level),
        secret("db", "password: first-password"),
        config_map("old-flags", ""),
        stays.clone(),
    ];
    scene.apply(&old.concat());
    scene
        .kubectl("set env deployment/web LOG_LEVEL=debug")
        .succeeds();

    let new = [
        web("replicas: 5", level).replace("web:1", "web:2"),
        secret("db", "password: second-password"),
        config_map("flags", ""),
        stays,
    ];
    insta::assert_snapshot!(shown(&scene, &new.concat()));
}

#[test]
fn a_plan_quotes_odd_values_matches_items_by_key_and_shows_changed_lines() {
    let scene = Scene::on("c2");
    let file = |word: &str| format!(r#"file: "one\ntwo\nthree\n{word}\nfive\nsix\n""#);
    let old = [
        config_map("a", &format!("bell: x, empty: x, gone: x, {}", file("old"))),
        service("web", "ports: [{name: http, port: 80}]"),
        web("", "env: [{name: B, value: b}, {name: C, value: c}]"),
    ];
    scene.apply(&old.concat());

    let odd = r#"bell: "\a\e[2J", empty: '', padded: ' x '"#;
    let new = [
        config_map("a", &format!("{odd}, {}", file("new"))),
        service(
            "web",
            "ports: [{name: admin, port: 9000}, {name: http, port: 80, targetPort: 8080}]",
        ),
        web(
            "",
            "env: [{name: A, value: a}, {name: C, value: c}, {name: B, value: b}]",
        ),
    ];
    insta::assert_snapshot!(shown(&scene, &new.concat()));
    scene.apply(&new.concat());
}

#[test]
fn defaults_and_other_spellings_are_no_change() {
    let scene = Scene::new();
    let source = |cpu: &str, memory: &str| {
        let resources = format!("resources: {{requests: {{cpu: {cpu}, memory: {memory}}}}}");
        web("", &resources) + &service("web", "ports: [{port: 80}]")
    };
    scene.apply(&source("0.01", "1024Mi"));
    scene.plan_of(&source("10m", "1Gi")).says("No changes");
}

#[test]
fn unchanged_objects_are_not_written() {
    let scene = Scene::new();
    // A write that changes nothing keeps the resource version, but still passes admission.
    let source = |value: &str| config_map("same", "a: b") + &config_map("moves", value);
    scene.apply(&source("a: b"));
    let _webhook = Webhook::validating(&scene, |request| {
        if request["name"] == "same" && request["dryRun"] == false {
            Answer::Deny("it was written".to_owned())
        } else {
            Answer::Allow
        }
    });
    scene.apply(&source("a: c")).says("1 updated · 1 unchanged");
    scene.source(&source("a: d"));
    let fully = scene.regatta("apply app --yes --no-wait --refresh");
    fully.succeeds().says("1 updated · 1 unchanged");
    scene.has_nothing_to_do("");
}

fn set(path: &str, value: impl Into<Value>) -> Answer {
    Answer::Patch(json!([{"op": "add", "path": path, "value": value.into()}]))
}

#[test]
fn what_a_webhook_rewrites_is_no_drift() {
    let scene = Scene::new();
    let _webhook = Webhook::mutating(&scene, |request| {
        let path = "/spec/template/spec/containers/0/image";
        match request["object"].pointer(path).and_then(Value::as_str) {
            Some(image) if !image.starts_with("mirror/") => set(path, format!("mirror/{image}")),
            _ => Answer::Allow,
        }
    });
    scene.apply(&web("", ""));
    scene
        .apply(&web("", "").replace("web:1", "web:2"))
        .says("image:  mirror/lab/web:1 → 2");
}

#[test]
fn a_field_that_differs_between_two_dry_runs_is_left_out() {
    let scene = Scene::new();
    let stamps = AtomicUsize::new(0);
    let _webhook = Webhook::mutating(&scene, move |_| {
        let stamp = stamps.fetch_add(1, Ordering::Relaxed);
        set("/data/stamp", stamp.to_string())
    });
    scene.apply(&config_map("a", "level: debug"));
    scene
        .apply(&config_map("a", "level: info"))
        .says("debug → info")
        .never_says("stamp");
    assert!(scene.live("configmap/a")["data"]["stamp"].is_string());
}

#[test]
fn only_refresh_sees_a_webhook_that_came_later() {
    let scene = Scene::new();
    let source = config_map("a", "level: debug");
    scene.apply(&source);
    let _webhook = Webhook::mutating(&scene, |_| set("/data/region", "eu"));
    scene.plan_of(&source).says("No changes");
    scene
        .regatta("apply app --yes --no-wait --refresh")
        .succeeds()
        .says("data.region:  + eu");
    scene.has_nothing_to_do("");
}

#[test]
fn the_rules_of_an_aggregated_role_are_left_to_the_controller() {
    let scene = Scene::new();
    let role = |metadata, rest| {
        object(
            "rbac.authorization.k8s.io/v1",
            "ClusterRole",
            metadata,
            rest,
        )
    };
    let whole = "aggregationRule: {clusterRoleSelectors: [{matchLabels: {of: NS}}]}\nrules: []";
    let part = "rules: [{apiGroups: [''], resources: [pods], verbs: [get]}]";
    scene.apply(&(role("name: NS", whole) + &role("name: NS-part, labels: {of: NS}", part)));
    until("the rules are filled in", || {
        scene.live("clusterrole/NS")["rules"][0].is_object()
    });
    scene.has_nothing_to_do("");
}

#[test]
fn an_injected_certificate_wins_over_an_empty_or_placeholder_one() {
    let scene = Scene::on("c2");
    // With no rules, they are never called.
    let hook = |name: &str, bundle: &str| {
        format!(
            "- {{name: {name}.example.com, admissionReviewVersions: [v1], sideEffects: None, \
             clientConfig: {{service: {{namespace: NS, name: hook}}, caBundle: '{bundle}'}}}}\n"
        )
    };
    let hooks = format!("webhooks:\n{}{}", hook("a", ""), hook("b", "Cg=="));
    let kind = "ValidatingWebhookConfiguration";
    scene.apply(&object(
        "admissionregistration.k8s.io/v1",
        kind,
        "name: NS",
        &hooks,
    ));

    let injected = |name| json!({"name": name, "clientConfig": {"caBundle": "Y2VydA=="}});
    let patch = json!({"webhooks": [injected("a.example.com"), injected("b.example.com")]});
    scene.patch_as("injector", &format!("{kind}/NS"), &patch);
    scene.has_nothing_to_do("");
}

#[test]
fn a_key_that_leaves_string_data_leaves_the_secret() {
    let scene = Scene::on("c2");
    scene.apply(&secret("db", "a: one, b: two"));
    scene
        .apply(&secret("db", "a: uno"))
        .says("data.a:  (changed)");
    assert_eq!(scene.live("secret/db")["data"], json!({"a": "dW5v"}));
}

#[test]
fn what_cannot_be_tried_yet_is_marked_so() {
    let scene = Scene::without_namespace("c1");
    let source = config_map("a", "") + BOATS + &boat("b", "masts: 1");
    scene
        .plan_of(&source)
        .says("/a *")
        .says("/b *")
        .says("can only be fully validated once namespace")
        .says("can only be fully validated after the change to CustomResourceDefinition");
    scene.apply(&source).says("3 created");
}

#[test]
fn a_service_account_that_leaves_the_source_leaves_the_pod() {
    let scene = Scene::on("c2");
    let pod = "containers: [{name: web, image: 'lab/web:1'}]";
    scene.apply(&web_with_pod(
        "",
        &format!("{pod}, serviceAccountName: admin"),
    ));
    scene
        .apply(&web_with_pod("", pod))
        .says("serviceAccountName:  - admin");
    let live = scene.live("deployment/web");
    assert!(live["spec"]["template"]["spec"]["serviceAccountName"].is_null());
}

#[test]
fn a_service_account_can_be_changed_under_the_old_name_of_its_field() {
    let scene = Scene::on("c2");
    let source = |account: &str| {
        let containers = "containers: [{name: web, image: 'lab/web:1'}]";
        web_with_pod("", &format!("{containers}, serviceAccount: {account}"))
    };
    scene.apply(&source("admin"));
    scene
        .apply(&source("reader"))
        .says("serviceAccountName:  admin → reader");
}

#[test]
fn a_strategy_can_become_recreate_despite_the_defaulted_rolling_update() {
    let scene = Scene::new();
    scene.apply(&web("", ""));
    scene
        .apply(&web("strategy: {type: Recreate}", ""))
        .says("RollingUpdate → Recreate")
        .says("1 updated");
    let live = scene.live("deployment/web");
    assert_eq!(live["spec"]["strategy"], json!({"type": "Recreate"}));
    scene.apply(&web("", "")).says("Recreate → RollingUpdate");
}

#[test]
fn of_two_list_items_with_one_key_the_later_counts() {
    let scene = Scene::on("c2");
    let pod = "imagePullSecrets: [{name: pull}, {name: pull}], containers: [{
        name: web, image: 'lab/web:1',
        env: [{name: A, value: first}, {name: A, value: second}],
        ports: [{containerPort: 53}, {containerPort: 53, name: dns}, {containerPort: 53, protocol: UDP}]}]";
    scene
        .apply(&web_with_pod("", pod))
        .says("env A is declared twice")
        .says("port 53/TCP is declared twice");
    let container = scene.web_container();
    assert_eq!(container["env"], json!([{"name": "A", "value": "second"}]));
    assert_eq!(container["ports"].as_array().unwrap().len(), 2);
}

#[test]
fn a_stamp_in_whole_seconds_is_no_drift() {
    let scene = Scene::new();
    let _webhook = Webhook::mutating(&scene, |_| {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap();
        set("/data/stamp", now.as_secs().to_string())
    });
    scene.apply(&config_map("a", "level: debug"));
    std::thread::sleep(std::time::Duration::from_secs(1));
    scene.has_nothing_to_do("");
}
