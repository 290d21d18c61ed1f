//! An immutable field means a replacement, which needs consent unless the object is a Job.

use serde_json::{Value, json};

use crate::manifests::{config_map, job, object, service, web};
use crate::scene::{Scene, until};

fn uid(scene: &Scene, object: &str) -> Value {
    scene.live(object)["metadata"]["uid"].take()
}

fn relabelled(container: &str) -> String {
    web("", container).replace("app: web", "app: shop")
}

#[test]
fn an_immutable_field_is_replaced_only_where_that_is_allowed() {
    let scene = Scene::new();
    scene.apply(&web("", ""));
    let old = uid(&scene, "deployment/web");
    scene
        .refuses(&relabelled(""), "--allow-replace Deployment/other")
        .says("spec.selector: field is immutable")
        .says("--allow-replace Deployment/web");
    assert_eq!(uid(&scene, "deployment/web"), old);

    scene
        .apply_with(&relabelled(""), "--allow-replace Deployment/web")
        .says("selector.matchLabels.app:")
        .says("1 replaced");
    assert_ne!(uid(&scene, "deployment/web"), old);
}

#[test]
fn an_invalid_successor_leaves_the_old_object_in_place() {
    let scene = Scene::on("c2");
    scene.apply(&web("", ""));
    let old = uid(&scene, "deployment/web");
    let invalid = relabelled("imagePullPolicy: Sometimes");
    scene
        .refuses(&invalid, "--allow-replace Deployment/web")
        .says("Sometimes");
    assert_eq!(uid(&scene, "deployment/web"), old);
}

#[test]
fn each_way_in_which_a_server_says_immutable_is_understood() {
    let scene = Scene::on("c2");
    let source = |word: &str, address: &str| {
        let role =
            format!("roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: Role, name: {word}}}");
        let set = web(&format!("serviceName: {word}"), "").replace("Deployment", "StatefulSet");
        [
            config_map("a", &format!("k: {word}")) + "immutable: true\n",
            object(
                "v1",
                "Secret",
                "name: a",
                &format!("type: example.com/{word}"),
            ),
            object(
                "rbac.authorization.k8s.io/v1",
                "RoleBinding",
                "name: a",
                &role,
            ),
            service("a", &format!("ports: [{{port: 80}}], {address}")),
            set,
        ]
        .concat()
    };
    scene.apply(&source("old", ""));
    let flags = [
        "ConfigMap/a",
        "Secret/a",
        "RoleBinding/a",
        "Service/a",
        "StatefulSet/web",
    ]
    .map(|handle| format!("--allow-replace {handle}"));
    scene
        .apply_with(&source("new", "clusterIP: None"), &flags.join(" "))
        .says("5 replaced");
}

#[test]
fn a_changed_job_is_replaced_unasked() {
    let scene = Scene::new();
    scene.apply(&job("", "lab/web:1"));
    let old = uid(&scene, "job/migrate");
    scene
        .apply(&job("", "lab/web:2"))
        .says("image:  lab/web:1 → 2")
        .says("1 replaced");
    assert_ne!(uid(&scene, "job/migrate"), old);
}

#[test]
fn a_job_that_its_ttl_cleaned_up_is_no_drift_and_runs_again_once_it_changes() {
    let scene = Scene::new();
    let expiring = |image| job("ttlSecondsAfterFinished: 0", image);
    scene.apply(&expiring("lab/web:1"));
    let mut pod = String::new();
    until("the Job has a pod", || {
        pod = scene.kubectl("get pods -o name").stdout;
        !pod.is_empty()
    });
    let succeeded = json!({"status": {"phase": "Succeeded"}});
    scene.patch_as(
        "kubelet",
        &format!("{pod} --subresource status"),
        &succeeded,
    );
    until("the Job is cleaned up", || !scene.has("job/migrate"));

    scene.has_nothing_to_do("");
    scene
        .apply(&expiring("lab/web:2"))
        .says("1 created")
        .never_says("drift");
}
