//! A chart's hooks, as far as they can be tested without pods. A Job never ends on this cluster.

use serde_json::{Value, json};

use crate::manifests::{BOATS, boat, claim};
use crate::relay::{RELAYED, Relay};
use crate::scene::{Ran, Scene, run};
use crate::stock::{config_map, documents, flags};

/// Makes the scene's source a chart with this one template.
pub fn chart(scene: &Scene, template: &str) {
    scene.write(
        "app/Chart.yaml",
        "apiVersion: v2\nname: shop\nversion: 1.0.0\n",
    );
    scene.write("app/templates/all.yaml", template);
}

/// Applies it without waiting, and holds that a second plan is empty.
#[track_caller]
pub fn install(scene: &Scene, template: &str) -> Ran {
    chart(scene, template);
    let ran = scene.regatta("apply app --yes --no-wait").succeeds();
    scene.has_nothing_to_do("");
    ran
}

/// `settings` has the events and then, after semicolons, the delete policies and the weight.
pub fn hook(mut object: Value, settings: &str) -> String {
    let keys = ["hook", "hook-delete-policy", "hook-weight"];
    for (key, value) in keys.iter().zip(settings.split(';')) {
        if !value.is_empty() {
            object["metadata"]["annotations"][format!("helm.sh/{key}")] = value.into();
        }
    }
    documents([&object])
}

fn map(name: &str, settings: &str) -> String {
    hook(config_map(name, "hook"), settings)
}

pub fn job(name: &str, script: &str) -> Value {
    let container = json!({"name": "run", "image": "lab/web:1", "command": ["sh", "-c", script]});
    let pod = json!({"restartPolicy": "Never", "terminationGracePeriodSeconds": 1, "containers": [container]});
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name},
        "spec": {"backoffLimit": 0, "template": {"spec": pod}},
    })
}

/// Each change of `regatta LINE`, such as `create ConfigMap/a pre-install`.
#[track_caller]
pub fn changes(scene: &Scene, line: &str) -> Vec<String> {
    let plan = scene.regatta(&format!("{line} -o json")).succeeds().json();
    let describe = |change: &Value| {
        let [action, kind, name, hook] =
            ["action", "kind", "name", "hook"].map(|key| change[key].as_str().unwrap_or_default());
        format!("{action} {kind}/{name} {hook}")
            .trim_end()
            .to_owned()
    };
    let changes = plan["releases"][0]["changes"].as_array().unwrap();
    changes.iter().map(describe).collect()
}

fn uid(scene: &Scene, object: &str) -> Value {
    scene.live(object)["metadata"]["uid"].take()
}

#[test]
fn hooks_run_around_the_objects_by_weight_and_at_their_own_events() {
    let scene = Scene::new();
    let hooks = [
        map("a", "pre-install,pre-upgrade;;10"),
        map("b", "pre-install,post-install;;-1"),
        map("c", "post-upgrade"),
        map("d", "pre-rollback"),
        map("e", "test"),
    ]
    .concat();
    chart(&scene, &(flags("first") + &hooks));
    let first = [
        "create ConfigMap/b pre-install",
        "create ConfigMap/a pre-install",
        "create ConfigMap/flags",
        "create ConfigMap/b post-install",
    ];
    assert_eq!(changes(&scene, "plan app"), first);
    scene.regatta("plan app").says("pre-install hook");
    install(&scene, &(flags("first") + &hooks)).reports_in_order("/a", "/flags");

    chart(&scene, &(flags("second") + &hooks));
    let second = [
        "create ConfigMap/a pre-upgrade",
        "update ConfigMap/flags",
        "create ConfigMap/c post-upgrade",
    ];
    assert_eq!(changes(&scene, "apply app --yes"), second);
    scene.has_nothing_to_do("");
    let back = ["create ConfigMap/d pre-rollback", "update ConfigMap/flags"];
    assert_eq!(changes(&scene, "rollback --yes"), back);
    assert!(!scene.has("configmap/e"));
}

#[test]
fn hooks_run_again_for_new_contents_and_not_for_drift() {
    let scene = Scene::new();
    let hooks = map("seed", "pre-install,pre-upgrade") + &map("gone", "post-install");
    install(&scene, &(flags("first") + &hooks));
    let first = uid(&scene, "configmap/seed");

    scene.kubectl("delete configmap gone").succeeds();
    assert_eq!(scene.status("app")["state"], "ready");
    scene.kubectl("delete configmap flags").succeeds();
    assert_eq!(
        changes(&scene, "apply app --yes"),
        ["create ConfigMap/flags"]
    );
    assert_eq!(uid(&scene, "configmap/seed"), first);

    install(&scene, &(flags("second") + &hooks));
    assert_ne!(uid(&scene, "configmap/seed"), first);
}

#[test]
fn succeeded_hooks_are_deleted_once_their_event_is_over_and_a_definition_never() {
    let scene = Scene::new();
    let policy =
        "  annotations: {helm.sh/hook: pre-install, helm.sh/hook-delete-policy: hook-succeeded}\n";
    let definition = BOATS.replace(
        "metadata: {name: boats.NS.example.com}\n",
        &format!("metadata:\n  name: boats.NS.example.com\n{policy}"),
    );
    let hooks = map("a", "pre-install;hook-succeeded") + &map("b", "pre-install");
    chart(
        &scene,
        &[definition, hooks, boat("ark", "masts: 1")].concat(),
    );
    let relay = Relay::before(&scene);
    scene
        .regatta(&format!("apply app --yes --no-wait {RELAYED}"))
        .succeeds();
    scene.has_nothing_to_do("");

    let writes = relay.seen(|it| it.writes("configmaps"));
    let methods: Vec<&str> = writes.iter().map(|it| it.method.as_str()).collect();
    assert_eq!(methods, ["PATCH", "PATCH", "DELETE"]);
    assert!(!scene.has("configmap/a") && scene.has("configmap/b"));
    assert!(scene.has("boats.NS.example.com/ark"));
}

#[test]
fn a_pre_hook_that_does_not_end_leaves_the_objects_untouched_even_without_waiting() {
    let scene = Scene::new();
    install(&scene, &flags("first"));
    let hooks = map("a", "pre-upgrade;hook-succeeded")
        + &hook(job("migrate", "true"), "pre-upgrade;hook-failed");
    chart(&scene, &(flags("second") + &hooks));
    let ran = scene.regatta("apply app --yes --no-wait --timeout 2s");
    ran.exits(1)
        .says("pre-upgrade: the hook is not done after 2s");

    assert_eq!(scene.level(), "first");
    assert!(!scene.has("configmap/a") && !scene.has("job/migrate"));
    assert_eq!(scene.status("app")["state"], "failed");
    assert_eq!(changes(&scene, "plan app").len(), 3);
}

#[test]
fn a_failed_post_hook_runs_again_alone_before_anything_is_pruned() {
    let scene = Scene::new();
    install(&scene, &documents([&config_map("old", "first")]));
    chart(
        &scene,
        &[
            flags("first"),
            map("before", "pre-upgrade"),
            map("after", "post-upgrade"),
        ]
        .concat(),
    );
    scene.regatta("plan app --out saved").succeeds();
    let relay = Relay::before(&scene);
    relay.refuse_writes("configmaps/after", 400, "not now");
    scene
        .regatta(&format!("apply app --yes {RELAYED}"))
        .exits(1)
        .says("not now");
    assert_eq!(scene.status("")["state"], "failed");

    let left = [
        "create ConfigMap/after post-upgrade",
        "delete ConfigMap/old",
    ];
    assert_eq!(changes(&scene, "plan app"), left);
    run(&mut scene.bare("apply saved --yes"), "").succeeds();
    assert!(scene.has("configmap/after") && !scene.has("configmap/old"));
    scene.has_nothing_to_do("");
}

#[test]
fn a_hook_never_replaces_what_is_not_its_own() {
    let scene = Scene::new();
    scene.by_hand("", &map("seed", "pre-install"));
    let before = uid(&scene, "configmap/seed");
    chart(&scene, &(flags("first") + &map("seed", "pre-install")));
    scene
        .regatta("apply app --yes")
        .exits(1)
        .says("is not a hook of this release");
    assert_eq!(uid(&scene, "configmap/seed"), before);
}

#[test]
fn hooks_that_leave_the_chart_are_deleted_unless_they_hold_data() {
    let scene = Scene::new();
    let annotated = "name: scratch, annotations: {helm.sh/hook: 'pre-install,pre-upgrade'}";
    let volume = claim("scratch").replace("name: scratch", annotated);
    let hooks = ["a", "b", "c", "d", "e", "f"]
        .map(|name| map(name, "post-install"))
        .concat()
        + &volume;
    install(&scene, &(flags("first") + &hooks));
    let before = uid(&scene, "pvc/scratch");
    install(&scene, &(flags("second") + &hooks)).says("it holds data");

    install(&scene, &flags("second"))
        .says("6 deleted")
        .says("keep PersistentVolumeClaim");
    assert_eq!(uid(&scene, "pvc/scratch"), before);
}

#[test]
fn a_destroy_runs_the_stored_delete_hooks_and_leaves_nothing() {
    let scene = Scene::new();
    let hooks = [
        map("seed", "pre-install"),
        map("first", "pre-delete"),
        map("last", "post-delete"),
    ];
    install(&scene, &(flags("first") + &hooks.concat()));
    chart(&scene, "");
    let expected = [
        "create ConfigMap/first pre-delete",
        "delete ConfigMap/flags",
        "create ConfigMap/last post-delete",
        "delete ConfigMap/seed",
    ];
    assert_eq!(changes(&scene, "destroy --yes"), expected);
    let left = scene.kubectl("get configmaps,secrets -o name").succeeds();
    assert_eq!(left.stdout.replace("configmap/kube-root-ca.crt\n", ""), "");
}

#[test]
fn a_delete_hook_that_holds_data_outlasts_the_destroy() {
    let scene = Scene::new();
    let annotated = "name: backup, annotations: {helm.sh/hook: pre-delete}";
    install(
        &scene,
        &(flags("first") + &claim("backup").replace("name: backup", annotated)),
    );
    scene.regatta("destroy --yes").succeeds();
    assert!(scene.live("pvc/backup")["metadata"]["deletionTimestamp"].is_null());
    let line = "destroy --yes --no-wait --delete-kept PersistentVolumeClaim/backup";
    scene.regatta(line).succeeds().says("1 deleted");
}

#[test]
fn objects_may_need_what_a_hook_creates_and_hooks_what_the_chart_declares() {
    let scene = Scene::new();
    let account =
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "runner"}});
    let spec = json!({"serviceAccountName": "runner", "containers": [{"name": "web", "image": "lab/web:1"}]});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web"}, "spec": spec});
    let namespace =
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "NS-jobs"}});
    let mut elsewhere = config_map("seed", "hook");
    elsewhere["metadata"]["namespace"] = "NS-jobs".into();
    let hooks = hook(account, "pre-install") + &hook(elsewhere, "pre-install");
    install(&scene, &(documents([&pod, &namespace]) + &hooks))
        .says("after the change to ServiceAccount")
        .reports_in_order("created Namespace", "/seed");
}
