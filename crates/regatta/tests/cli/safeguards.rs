//! Ways in which a run could destroy something that nobody named.

use serde_json::json;

use crate::manifests::{claim, config_map, object, secret, web};
use crate::scene::{Scene, run};

#[test]
fn replacing_an_owner_of_claims_takes_both_flags() {
    let scene = Scene::on("c2");
    scene.apply(&web("", ""));
    let uid = scene.live("deployment/web")["metadata"]["uid"].take();
    let owner = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": uid});
    scene.kubectl_with("apply -f -", &claim("data")).succeeds();
    scene.patch_as(
        "operator",
        "pvc/data --type merge",
        &json!({"metadata": {"ownerReferences": [owner]}}),
    );

    let other_selector = web("", "").replace("app: web", "app: other");
    scene.source(&other_selector);
    scene
        .regatta("apply app --yes --no-wait --allow-replace Deployment/web")
        .exits(1)
        .says("it owns a volume claim");
    scene
        .apply_with(
            &other_selector,
            "--allow-replace Deployment/web --delete-kept Deployment/web",
        )
        .says("1 replaced");
}

#[test]
fn replacing_a_claim_says_why_and_what_is_lost() {
    let scene = Scene::on("c2");
    scene.apply(&claim("data"));
    scene.source(&claim("data").replace("ReadWriteOnce", "ReadWriteMany"));
    scene
        .regatta("plan app")
        .exits(1)
        .says("spec is immutable")
        .says("it holds data");
}

#[test]
fn a_rollback_keeps_what_the_release_adopted_since() {
    let scene = Scene::on("c2");
    scene.apply(&config_map("a", ""));
    scene.kubectl("create secret generic precious").succeeds();
    scene.apply(&[config_map("a", ""), secret("precious", "key: some-value")].concat());
    scene
        .regatta("rollback --yes")
        .succeeds()
        .says("keep Secret");
    scene.apply(&config_map("a", ""));
    assert!(!scene.live("secret/precious").is_null());
}

#[test]
fn a_source_cannot_overwrite_the_record() {
    let scene = Scene::on("c2");
    scene.apply(&config_map("a", ""));
    scene.source(&secret("regatta.shop", "key: some-value"));
    scene
        .regatta("apply app --yes")
        .exits(1)
        .says("part of the record");
}

#[test]
fn objects_that_name_a_namespace_do_not_make_up_for_a_forgotten_flag() {
    let (scene, other) = (Scene::on("c2"), Scene::on("c2"));
    scene.source(&config_map("a", ""));
    run(
        &mut scene.bare("apply app --yes --app NS -n NS --context c2"),
        "",
    )
    .succeeds();
    scene.source(&object(
        "v1",
        "ConfigMap",
        &format!("name: b, namespace: {}", other.namespace),
        "",
    ));
    run(&mut scene.bare("apply app --yes --app NS --context c2"), "")
        .exits(2)
        .says("lives in namespace");
}

#[test]
fn a_destroy_is_not_done_while_a_finalizer_holds_an_object() {
    let scene = Scene::on("c2");
    scene.apply(&object(
        "v1",
        "ConfigMap",
        "name: a, finalizers: [example.com/hold]",
        "",
    ));
    for _ in 0..2 {
        scene
            .regatta("destroy --yes --timeout 1s")
            .exits(1)
            .says("finalizer");
    }
}

#[test]
fn a_plan_that_was_carried_out_cannot_be_replayed_over_a_later_edit() {
    let scene = Scene::on("c2");
    scene.apply(&config_map("a", "level: debug"));
    scene.source(&config_map("a", "level: info"));
    scene.regatta("plan app --out plan.json").succeeds();
    scene.regatta("apply plan.json --yes").succeeds();
    scene.patch_as(
        "kubectl-edit",
        "configmap/a --type merge",
        &json!({"data": {"level": "debug"}}),
    );
    scene
        .regatta("apply plan.json --yes")
        .exits(1)
        .says("has been carried out");
}
