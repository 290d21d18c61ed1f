//! Objects that other tools made are taken over without a restart. Other releases keep theirs.

use serde_json::{Value, json};

use crate::manifests::{claim, config_map, job, object, service, web};
use crate::scene::{Scene, run};

const CONTAINER: &str = "env: [{name: A, value: a}, {name: OLD, value: b}], \
    ports: [{containerPort: 8080}], resources: {requests: {cpu: 0.01}}, \
    readinessProbe: {httpGet: {port: 8080}}";

fn application() -> String {
    [
        web("replicas: 2", CONTAINER),
        service("web", "type: NodePort, ports: [{port: 80}]"),
        config_map("flags", "a: b, old: c"),
        object("v1", "ServiceAccount", "name: web", ""),
        claim("data"),
        job("", "lab/web:1"),
    ]
    .concat()
}

fn specs(scene: &Scene) -> Vec<Value> {
    let live = scene.live("deployment/web service/web job/migrate pvc/data");
    let essence = |object: &Value| json!([object["metadata"]["uid"], object["spec"]]);
    live["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(essence)
        .collect()
}

/// Adoption changes no spec, and what leaves the source afterwards leaves the cluster.
#[track_caller]
fn adopts_the_application(scene: &Scene) {
    let before = specs(scene);
    scene
        .apply(&application())
        .says("(adopted)")
        .says("6 updated")
        .never_says("drift");
    assert_eq!(specs(scene), before);

    let smaller = application()
        .replace(", {name: OLD, value: b}", "")
        .replace(", old: c", "");
    scene.apply(&smaller).says("2 updated");
    let env = json!([{"name": "A", "value": "a"}]);
    assert_eq!(scene.web_container()["env"], env);
    assert_eq!(scene.live("configmap/flags")["data"], json!({"a": "b"}));
}

#[test]
fn objects_from_a_client_side_apply_are_adopted() {
    let scene = Scene::new();
    scene.by_hand("", &application());
    adopts_the_application(&scene);
}

#[test]
fn objects_from_a_server_side_apply_are_adopted() {
    let scene = Scene::new();
    scene.by_hand("--server-side", &application());
    adopts_the_application(&scene);
}

#[test]
fn objects_from_helm_are_adopted() {
    for server_side in [true, false] {
        let scene = Scene::new();
        scene.write(
            "chart/Chart.yaml",
            "apiVersion: v2\nname: shop\nversion: 1.0.0\n",
        );
        scene.write("chart/templates/all.yaml", &application());
        let install =
            format!("install shop chart --kube-context c1 -n NS --server-side={server_side}");
        run(&mut scene.command("helm", &install), "").succeeds();
        scene.plan_of(&application()).says("`helm uninstall shop`");
        adopts_the_application(&scene);
    }
}

#[test]
fn an_adoption_removes_what_the_old_manifest_had_and_keeps_what_a_person_added() {
    let scene = Scene::new();
    scene.by_hand("", &web("", CONTAINER));
    scene.kubectl("rollout restart deployment/web").succeeds();
    scene
        .apply(&web("strategy: {type: Recreate}", ""))
        .says("env.OLD:")
        .never_says("restartedAt");

    let template = scene.live("deployment/web")["spec"]["template"].take();
    assert!(template["spec"]["containers"][0]["env"].is_null());
    assert!(template["metadata"]["annotations"]["kubectl.kubernetes.io/restartedAt"].is_string());
}

#[test]
fn other_workloads_are_adopted_without_a_new_generation() {
    let scene = Scene::on("c2");
    let claims = "volumeClaimTemplates: [{metadata: {name: data}, \
        spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]";
    let pod = "{restartPolicy: Never, containers: [{name: run, image: 'lab/web:1'}]}";
    let schedule = format!(
        "spec: {{schedule: '@daily', jobTemplate: {{spec: {{template: {{spec: {pod}}}}}}}}}"
    );
    let source = web(claims, CONTAINER).replace("Deployment", "StatefulSet")
        + &web("", CONTAINER).replace("Deployment", "DaemonSet")
        + &object("batch/v1", "CronJob", "name: web", &schedule);
    scene.by_hand("", &source);
    scene.apply(&source).says("3 updated");
    for kind in ["statefulset", "daemonset", "cronjob"] {
        let live = scene.live(&format!("{kind}/web"));
        assert_eq!(live["metadata"]["generation"], 1, "{kind}");
    }
}

#[test]
fn a_live_object_with_duplicate_variables_is_adopted() {
    let scene = Scene::on("c2");
    let source = web(
        "",
        "env: [{name: A, value: first}, {name: A, value: second}]",
    );
    scene.by_hand("", &source);
    scene.apply(&source).says("(adopted)");
    let env = json!([{"name": "A", "value": "second"}]);
    assert_eq!(scene.web_container()["env"], env);
}

#[test]
fn an_object_with_no_record_of_its_managers_is_adopted() {
    let scene = Scene::on("c2");
    scene
        .kubectl("create configmap a --from-literal k=v")
        .succeeds();
    let forget = json!({"metadata": {"managedFields": [{}]}});
    scene.patch_as("kubectl-edit", "configmap/a", &forget);
    scene.apply(&config_map("a", "k: w")).says("v → w");
    scene.apply(&config_map("a", "other: x"));
    assert_eq!(scene.live("configmap/a")["data"], json!({"other": "x"}));
}

#[test]
fn an_object_of_another_release_is_refused_until_it_is_handed_over() {
    let scene = Scene::on("c2");
    scene.write("other.yaml", &config_map("a", "k: theirs, old: v"));
    let other = "apply other.yaml --yes --no-wait --app other -n NS --context c2";
    run(&mut scene.bare(other), "").succeeds();
    let manager = || scene.live("configmap/a")["metadata"]["managedFields"][0]["manager"].take();
    let theirs = manager();

    let source = config_map("a", "k: ours");
    scene
        .refuses(&source, "--take-over")
        .says("it belongs to the release other");
    scene
        .kubectl("label configmap/a regatta.dev/app-")
        .succeeds();
    scene.apply(&source).says("(adopted)");
    assert_eq!(scene.live("configmap/a")["data"], json!({"k": "ours"}));
    assert_ne!(manager(), theirs);
}
