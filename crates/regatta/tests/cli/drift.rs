//! Edits by people are taken back, their additions stay, and controllers are not fought.

use serde_json::json;

use crate::manifests::{config_map, secret, service, web, web_with_pod};
use crate::scene::Scene;

const LEVEL: &str = "env: [{name: LEVEL, value: info}]";

#[test]
fn edits_and_deletions_by_people_show_as_drift_and_are_repaired() {
    let scene = Scene::new();
    let source = web("replicas: 1", "") + &config_map("a", "k: v") + &config_map("b", "");
    scene.apply(&source);
    scene
        .kubectl("scale deployment/web --replicas 2")
        .succeeds();
    scene.patch_as("k9s", "configmap/a", &json!({"data": {"k": null}}));
    scene.kubectl("delete configmap/b").succeeds();

    scene
        .apply(&source)
        .says("replicas:  2 → 1   (drift: set by kubectl)")
        .says("data.k:  + v   (drift)")
        .says("/b  (drift: deleted)");
    assert_eq!(scene.live("deployment/web")["spec"]["replicas"], 1);
}

#[test]
fn an_edit_through_string_data_is_seen() {
    let scene = Scene::on("c2");
    scene.apply(&secret("db", "a: one"));
    scene.patch_as(
        "kubectl-edit",
        "secret/db",
        &json!({"stringData": {"a": "two"}}),
    );
    scene
        .apply(&secret("db", "a: one"))
        .says("data.a:  (changed)   (drift");
}

#[test]
fn a_field_that_a_person_added_stays_and_status_mentions_it() {
    let scene = Scene::new();
    scene.apply(&web("", LEVEL));
    scene.kubectl("set env deployment/web TRACE=1").succeeds();
    scene.has_nothing_to_do("");
    scene
        .regatta("status")
        .says("env.TRACE was added by kubectl-set, and stays");

    scene.apply(&web("", ""));
    let env = json!([{"name": "TRACE", "value": "1"}]);
    assert_eq!(scene.web_container()["env"], env);
}

#[test]
fn an_item_that_a_person_edited_still_goes_when_it_leaves_the_source() {
    let scene = Scene::on("c2");
    scene.apply(&web("", LEVEL));
    scene
        .kubectl("set env deployment/web LEVEL=debug")
        .succeeds();
    scene.apply(&web("", "")).says("env.LEVEL:  - debug");
    assert!(scene.web_container()["env"].is_null());
}

#[test]
fn a_variable_that_a_person_gave_another_source_is_taken_back() {
    let scene = Scene::on("c2");
    let from_field = "env: [{name: LEVEL, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]";
    scene.apply(&web("", from_field));
    scene
        .kubectl("set env deployment/web LEVEL=debug")
        .succeeds();
    scene
        .apply(&web("", from_field))
        .says("env.LEVEL:")
        .says("1 updated");
    assert!(scene.web_container()["env"][0]["value"].is_null());
}

#[test]
fn a_probe_and_a_volume_that_a_person_gave_another_kind_are_taken_back() {
    let scene = Scene::on("c2");
    let source = web_with_pod(
        "",
        "volumes: [{name: v, emptyDir: {}}], \
         containers: [{name: web, image: 'lab/web:1', livenessProbe: {httpGet: {port: 80}}}]",
    );
    scene.apply(&source);
    let pod = || scene.live("deployment/web")["spec"]["template"].take();
    let before = pod();
    let probe = json!({"httpGet": null, "exec": {"command": ["true"]}});
    let edit = json!({"spec": {"template": {"spec": {
        "volumes": [{"name": "v", "emptyDir": null, "configMap": {"name": "debug"}}],
        "containers": [{"name": "web", "livenessProbe": probe}],
    }}}});
    scene.patch_as("kubectl-edit", "deployment/web", &edit);
    scene.apply(&source).says("1 updated");
    assert_eq!(pod(), before);
}

#[test]
fn a_port_whose_number_a_person_edited_is_taken_back() {
    let scene = Scene::on("c2");
    let source = web("", "ports: [{name: http, containerPort: 80}]")
        + &service("named", "ports: [{name: http, port: 80}]")
        + &service("unnamed", "ports: [{port: 80}]");
    scene.apply(&source);
    let renumber = |object: &str, path: &str| {
        let edit = json!([{"op": "replace", "path": path, "value": 81}]);
        scene.patch_as("kubectl-edit", &format!("{object} --type json"), &edit);
    };
    renumber("service/named", "/spec/ports/0/port");
    renumber("service/unnamed", "/spec/ports/0/port");
    renumber(
        "deployment/web",
        "/spec/template/spec/containers/0/ports/0/containerPort",
    );

    scene.apply(&source).says("81 → 80").says("3 updated");
    let ports = json!([{"name": "http", "port": 80, "targetPort": 80, "protocol": "TCP"}]);
    assert_eq!(scene.live("service/named")["spec"]["ports"], ports);
}

#[test]
fn a_field_that_a_person_applied_too_goes_when_it_leaves_the_source() {
    let scene = Scene::on("c2");
    scene.apply(&config_map("a", "k: v, old: v"));
    scene.by_hand("--server-side", &config_map("a", "k: v, old: v, theirs: v"));
    scene.apply(&config_map("a", "k: v")).says("data.old:  - v");
    let data = json!({"k": "v", "theirs": "v"});
    assert_eq!(scene.live("configmap/a")["data"], data);
}

#[test]
fn a_conflict_with_a_controller_stops_until_it_is_taken_over() {
    let scene = Scene::on("c2");
    let source = config_map("a", "k: ours");
    scene.apply(&source);
    scene.patch_as("tuner", "configmap/a", &json!({"data": {"k": "theirs"}}));
    scene
        .refuses(&source, "")
        .says("app/app.yaml:5")
        .says("`data.k` is managed by tuner")
        .says("--take-over");
    assert_eq!(scene.live("configmap/a")["data"]["k"], "theirs");

    scene
        .regatta("plan app --people tun*")
        .succeeds()
        .says("(drift: set by tuner)");
    scene
        .apply_with(&source, "--take-over")
        .says("theirs → ours");
}

#[test]
fn a_conflict_with_a_controller_is_also_seen_during_a_handover() {
    let scene = Scene::on("c2");
    scene.by_hand("", &config_map("a", "k: ours"));
    scene.patch_as("tuner", "configmap/a", &json!({"data": {"k": "theirs"}}));
    scene
        .refuses(&config_map("a", "k: ours"), "")
        .says("`data.k` is managed by tuner");
}

#[test]
fn an_object_that_is_being_deleted_is_not_taken_for_unchanged() {
    let scene = Scene::on("c2");
    let source = config_map("a", "k: v");
    scene.apply(&source);
    let hold = |finalizers| json!({"metadata": {"finalizers": finalizers}});
    scene.patch_as("holder", "configmap/a", &hold(json!(["example.com/hold"])));
    scene.kubectl("delete configmap/a --wait=false").succeeds();

    scene
        .refuses(&source, "--timeout 1s")
        .says("which is being deleted")
        .says("a finalizer may be holding");
    scene.patch_as("holder", "configmap/a", &hold(json!(null)));
    scene.apply(&source).says("1 created");
}

#[test]
fn with_nobody_reading_an_apply_finishes_and_a_watch_ends() {
    let scene = Scene::new();
    scene.source(&config_map("a", "k: v"));
    for line in ["apply app --yes", "status --watch"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = scene.prepared(line);
        command.stdout(writer.try_clone().unwrap()).stderr(writer);
        assert!(command.status().unwrap().success(), "{line}");
    }
    scene.has_nothing_to_do("");
}
