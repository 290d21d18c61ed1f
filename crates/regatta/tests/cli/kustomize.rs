//! Kustomize folders as a source, and the patches that Kustomize applies for Regatta.

use serde_json::{Value, json};

use crate::charts::{chart, with_only};
use crate::scene::{Ran, Scene, run};

const SETTINGS: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {size: s, debug: 'on', mode: '0644'}}";

/// An overlay in `app`, on a base and a component outside it.
fn layered() -> Scene {
    let scene = Scene::new();
    scene.write("base/settings.yaml", SETTINGS);
    scene.write("base/kustomization.yml", "resources: [settings.yaml]");
    scene.write(
        "flags/kustomization.yaml",
        "apiVersion: kustomize.config.k8s.io/v1alpha1\nkind: Component\n\
         configMapGenerator: [{name: flags, literals: [beta=1]}]",
    );
    scene.write(
        "app/kustomization.yaml",
        "namePrefix: eu-\nresources: [../base]\ncomponents: [../flags]\npatches: [{path: large.yaml}]",
    );
    scene.write(
        "app/large.yaml",
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {size: l}}",
    );
    scene
}

fn patched(scene: &Scene, patches: &str) -> Ran {
    let app = format!("path: app, overrides: [{{where: name=a, patches: {patches}}}]");
    scene.write(
        "regatta.yaml",
        &format!("name: NS\ntargets: {{a: {{context: c1}}}}\napps: {{shop: {{{app}}}}}"),
    );
    run(&mut scene.bare("render --offline -o json"), "")
}

fn objects(ran: Ran) -> Value {
    ran.succeeds().json()["releases"][0]["objects"].take()
}

#[test]
fn an_overlay_with_a_component_applies_and_follows_its_base() {
    let scene = layered();
    scene
        .regatta("apply app --yes")
        .succeeds()
        .says("eu-flags-");
    scene.has_nothing_to_do("");
    let data = scene.live("configmap/eu-settings")["data"].take();
    assert_eq!(data, json!({"size": "l", "debug": "on", "mode": "0644"}));

    scene.write("base/settings.yaml", &SETTINGS.replace("'on'", "'off'"));
    scene
        .regatta("plan app/kustomization.yaml --exit-code")
        .exits(3)
        .says("debug");
}

#[test]
fn kubectl_stands_in_for_kustomize_and_without_either_both_are_named() {
    let scene = layered();
    with_only(&scene, &["kubectl"], "plan app")
        .succeeds()
        .says("eu-settings");
    with_only(&scene, &[], "plan app")
        .exits(1)
        .says("neither kustomize nor kubectl")
        .says("install");
}

#[test]
fn a_broken_kustomization_is_named() {
    let scene = layered();
    scene.write("app/kustomization.yaml", "resources: [gone.yaml]");
    scene
        .regatta("plan app")
        .exits(1)
        .says("app/kustomization.yaml")
        .says("gone.yaml");
}

#[test]
fn patches_merge_operate_and_delete_and_leave_no_trace() {
    let scene = Scene::new();
    scene.source(&format!(
        "{SETTINGS}\n---\n{}",
        SETTINGS.replace("settings", "old.one")
    ));
    let patches = "[
        {patch: {kind: ConfigMap, metadata: {name: settings}, data: {size: '1e3'}}},
        {target: {name: settings}, patch: [{op: remove, path: /data/mode}]},
        {patch: {kind: ConfigMap, metadata: {name: old.one}, $patch: delete}}]";
    let objects = objects(patched(&scene, &patches.replace('\n', "")));
    assert_eq!(objects.as_array().unwrap().len(), 1);
    assert_eq!(objects[0]["data"], json!({"size": "1e3", "debug": "on"}));
    assert!(objects[0]["metadata"].get("annotations").is_none());
}

#[test]
fn a_patch_that_matches_nothing_or_fails_is_an_error_at_its_line() {
    let scene = Scene::new();
    scene.source(SETTINGS);
    let ran = patched(
        &scene,
        "[{target: {name: setings}, patch: {data: {size: l}}}]",
    );
    ran.exits(1)
        .says("regatta.yaml:3")
        .says("matches no object");
    let ran = patched(
        &scene,
        "[{target: {name: settings}, patch: [{op: remove, path: /data/gone}]}]",
    );
    ran.exits(1).says("regatta.yaml:3").says("/data/gone");
}

#[test]
fn hooks_are_patched_even_if_they_share_a_name() {
    let scene = Scene::new();
    let hook = SETTINGS.replace(
        "name: settings",
        "name: settings, annotations: {helm.sh/hook: pre-install}",
    );
    let namesake = hook.replace("pre-install", "pre-upgrade");
    chart(&scene, "app", &format!("{hook}\n---\n{namesake}"));
    let objects = objects(patched(
        &scene,
        "[{target: {kind: ConfigMap}, patch: {data: {size: l}}}]",
    ));
    let sizes: Vec<_> = objects
        .as_array()
        .unwrap()
        .iter()
        .map(|it| &it["data"]["size"])
        .collect();
    assert_eq!(sizes, ["l", "l"]);
}
