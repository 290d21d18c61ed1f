//! Ignore rules and autoscalers shape the write as well as the plan.

use serde_json::{Value, json};

use crate::manifests::{config_map, object, secret, web, web_with_pod};
use crate::scene::Scene;

const REPLICAS: &str = "--ignore Deployment:spec.replicas";

fn replicas(scene: &Scene) -> Value {
    scene.live("deployment/web")["spec"]["replicas"].take()
}

fn autoscaler() -> String {
    let spec = "spec: {maxReplicas: 40, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}";
    object(
        "autoscaling/v2",
        "HorizontalPodAutoscaler",
        "name: web",
        spec,
    )
}

fn scale_as_autoscaler(scene: &Scene) {
    let patch = json!({"spec": {"replicas": 30}});
    let scale = "deployment/web --subresource scale --type merge";
    scene.patch_as("kube-controller-manager", scale, &patch);
}

#[test]
fn an_ignored_field_is_sent_on_create_and_left_alone_after() {
    let scene = Scene::on("c2");
    scene.apply_with(&web("replicas: 3", ""), REPLICAS);
    assert_eq!(replicas(&scene), 3);

    scene
        .kubectl("scale deployment/web --replicas 7")
        .succeeds();
    scene
        .apply_with(&web("replicas: 4", "args: [a]"), REPLICAS)
        .says("1 updated")
        .never_says("replicas");
    assert_eq!(replicas(&scene), 7);
}

#[test]
fn an_ignored_field_that_only_the_release_owns_keeps_its_live_value() {
    let scene = Scene::on("c2");
    scene.apply(&web("replicas: 30", ""));
    scene.apply_with(&web("", "args: [a]"), REPLICAS);
    assert_eq!(replicas(&scene), 30);
}

#[test]
fn adding_an_autoscaler_and_dropping_replicas_does_not_scale_down() {
    let scene = Scene::on("c2");
    scene.apply(&web("replicas: 30", ""));
    scene.apply(&(web("", "args: [a]") + &autoscaler()));
    assert_eq!(replicas(&scene), 30);
}

#[test]
fn an_autoscaler_keeps_its_count_whether_or_not_the_release_declares_it() {
    for is_declared in [true, false] {
        let scene = Scene::on("c2");
        let declared = if is_declared {
            autoscaler()
        } else {
            scene.by_hand("", &autoscaler());
            String::new()
        };
        scene.apply(&(web("replicas: 2", "") + &declared));
        scale_as_autoscaler(&scene);
        scene.has_nothing_to_do("");
        scene.apply(&(web("replicas: 2", "args: [a]") + &declared));
        assert_eq!(replicas(&scene), 30);
    }
}

#[test]
fn a_new_list_item_comes_with_its_ignored_fields() {
    let scene = Scene::on("c2");
    let rule = "--ignore Deployment:spec.template.spec.containers[*].image";
    scene.apply_with(&web("", ""), rule);
    scene
        .kubectl("set image deployment/web web=lab/web:2")
        .succeeds();

    let two = "containers: [{name: web, image: 'lab/web:1'}, {name: log, image: 'lab/log:1'}]";
    scene
        .apply_with(&web_with_pod("", two), rule)
        .says("lab/log:1");
    assert_eq!(scene.web_container()["image"], "lab/web:2");
}

#[test]
fn a_rule_may_name_the_string_data_of_a_secret() {
    let scene = Scene::on("c2");
    let rule = "--ignore Secret/db:stringData.token";
    scene.apply_with(&secret("db", "token: one, user: a"), rule);
    scene.apply_with(&secret("db", "token: two, user: b"), rule);
    let data = json!({"token": "b25l", "user": "Yg=="});
    assert_eq!(scene.live("secret/db")["data"], data);
}

#[test]
fn ignoring_all_labels_does_not_keep_an_object_from_being_marked() {
    let scene = Scene::on("c2");
    let source = config_map("a, labels: {team: a}", "");
    scene.by_hand("", &source);
    scene
        .apply_with(&source, "--ignore *:metadata.labels")
        .says("(adopted)");
    assert_eq!(scene.live("configmap/a")["metadata"]["labels"]["team"], "a");
}

#[test]
fn a_rule_that_covers_no_object_is_pointed_out() {
    let scene = Scene::on("c2");
    scene
        .apply_with(&web("", ""), "--ignore deploy:spec.replicas")
        .says("--ignore deploy:spec.replicas covers no object");
}

#[test]
fn a_new_rule_is_recorded_even_if_nothing_changes() {
    let scene = Scene::on("c2");
    scene.apply(&web("replicas: 3", ""));
    scene.apply_with(&web("replicas: 3", ""), REPLICAS);
    scene
        .kubectl("scale deployment/web --replicas 7")
        .succeeds();
    scene.regatta("status").succeeds().never_says("drifted");
}

#[test]
fn a_rollback_does_not_take_back_a_field_that_is_ignored_now() {
    let scene = Scene::on("c2");
    scene.apply(&web("replicas: 2", ""));
    scene.apply_with(&web("replicas: 2", "args: [a]"), REPLICAS);
    scene
        .kubectl("scale deployment/web --replicas 9")
        .succeeds();
    scene
        .regatta("rollback --yes --no-wait")
        .succeeds()
        .says("args");
    assert_eq!(replicas(&scene), 9);
    scene
        .regatta("rollback --yes --no-wait")
        .exits(1)
        .says("no earlier good revision");
}
