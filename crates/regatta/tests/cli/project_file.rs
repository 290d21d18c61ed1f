//! `regatta.yaml` as people meet it: `init`, its schema, its mistakes, and what it renders to.

use serde_json::{Value, json};

use crate::scene::{Ran, Scene, run};

const PASSWORD: &str = "correct-horse-battery";

const PROJECT: &str = "name: acme
targets:
  staging: {context: c1, labels: {env: staging}}
  edge: {context: c2, labels: {env: prod, k8s: 1.30}}
vars: {tag: 1.10}
secrets:
  db: {env: SHOP_PASSWORD}
apps:
  shop:
    path: ./chart
    namespace: NS
    values:
      host: ${{ target.name }}.example.com
      tag: ${{ vars.tag }}
      password: ${{ secrets.db.upperAscii() }}
    overrides:
      - where: k8s=1.30
        values: {host: edge.internal}
        patches:
          - target: {kind: ConfigMap}
            patch: [{op: add, path: /data/small, value: 'yes'}]
";

fn shop() -> Scene {
    let scene = Scene::without_namespace("c1");
    scene.write("regatta.yaml", PROJECT);
    scene.write(
        "chart/Chart.yaml",
        "{apiVersion: v2, name: shop, version: 1.0.0}",
    );
    scene.write(
        "chart/templates/map.yaml",
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: shop}\ndata: {{ toJson .Values }}",
    );
    scene
}

fn regatta(scene: &Scene, line: &str) -> Ran {
    run(scene.bare(line).env("SHOP_PASSWORD", PASSWORD), "")
}

/// The first object of the release on `target`.
fn object(rendered: &Ran, target: &str) -> Value {
    let releases = rendered.json()["releases"].take();
    let mut releases = releases.as_array().unwrap().iter();
    releases.find(|it| it["target"] == target).unwrap()["objects"][0].clone()
}

#[test]
fn each_target_gets_its_own_values_and_patches() {
    let scene = shop();
    let rendered = regatta(&scene, "render --offline -o json --show-secrets").succeeds();
    let password = PASSWORD.to_uppercase();
    assert_eq!(
        object(&rendered, "staging")["data"],
        json!({"host": "staging.example.com", "tag": "1.10", "password": password})
    );
    assert_eq!(
        object(&rendered, "edge")["data"],
        json!({"host": "edge.internal", "tag": "1.10", "password": password, "small": "yes"})
    );

    let imagined = regatta(
        &scene,
        "render --offline -o json --label k8s=1.30 --var tag=v2",
    );
    let data = object(&imagined.succeeds(), "offline")["data"].take();
    assert_eq!(
        (&data["tag"], &data["small"]),
        (&json!("v2"), &json!("yes"))
    );
}

#[test]
fn a_value_computed_from_a_secret_is_never_shown() {
    let scene = shop();
    for line in ["render --offline", "plan", "plan -o json", "apply --yes"] {
        (regatta(&scene, line).succeeds())
            .never_says(PASSWORD)
            .never_says(&PASSWORD.to_uppercase());
    }
    assert_eq!(
        scene.live("configmap/shop")["data"]["password"],
        PASSWORD.to_uppercase()
    );
    regatta(&scene, "plan --exit-code").succeeds();
}

#[test]
fn a_missing_secret_and_a_misspelt_variable_are_named() {
    let scene = shop();
    run(&mut scene.bare("render --offline"), "")
        .exits(1)
        .says("regatta.yaml:15")
        .says("set the environment variable SHOP_PASSWORD");
    regatta(&scene, "render --offline --var tga=v2")
        .exits(2)
        .says("did you mean `tag`?");
}

#[test]
fn all_mistakes_are_reported_at_once_with_their_lines() {
    let scene = shop();
    let broken = PROJECT
        .replace("namespace:", "namespce:")
        .replace("k8s=1.30", "k8s in 1.30");
    scene.write("regatta.yaml", &broken);
    regatta(&scene, "plan")
        .exits(1)
        .says("regatta.yaml:11")
        .says("did you mean `namespace`?")
        .says("regatta.yaml:17")
        .says("is no selector");
}

#[test]
fn an_app_without_its_source_leaves_the_others_alone() {
    let scene = shop();
    scene.write(
        "regatta.yaml",
        &format!("{PROJECT}  lost: {{path: ./lost}}\n"),
    );
    regatta(&scene, "render --offline --app shop").succeeds();
    regatta(&scene, "render --offline")
        .exits(1)
        .says("lost does not exist");
}

#[test]
fn values_are_the_variables_of_a_compose_project() {
    let scene = Scene::without_namespace("c1");
    scene.write(
        "site/compose.yaml",
        "services: {web: {image: 'web:${TAG:?}', restart: '${POLICY:?}', command: ['${WORD:?}']}}",
    );
    scene.write("site/.env", "TAG=old");
    scene.write(
        "regatta.yaml",
        "name: acme
targets: {office: {hosts: [], labels: {restart: always}}}
secrets: {db: {env: SHOP_PASSWORD}}
apps:
  site:
    path: site
    values: {TAG: 1.10, POLICY: '${{ target.labels.restart }}', WORD: '${{ secrets.db }}'}",
    );
    let rendered = regatta(&scene, "render --offline -o json").succeeds();
    rendered
        .says("web:1.10")
        .says("always")
        .never_says(PASSWORD);

    scene.write(
        "site/compose.yaml",
        "services: {web: {image: web, ports: ['${WORD:-1}:80']}}",
    );
    regatta(&scene, "render --offline")
        .exits(1)
        .says("Compose says")
        .never_says(PASSWORD);
}

#[test]
fn init_writes_a_file_that_renders_and_never_overwrites_it() {
    let scene = Scene::without_namespace("c1");
    scene.source("{apiVersion: v1, kind: ConfigMap, metadata: {name: web}}");
    regatta(&scene, "init").succeeds().says("regatta.yaml");

    let rendered = regatta(&scene, "render -o json").succeeds().json();
    let current = run(&mut scene.command("kubectl", "config current-context"), "").stdout;
    let [release] = &rendered["releases"].as_array().unwrap()[..] else {
        panic!("{rendered}");
    };
    assert_eq!(
        (&release["app"], &release["target"]),
        (&json!("app"), &json!(current.trim()))
    );

    scene.write("regatta.yaml", "mine");
    regatta(&scene, "init").exits(1).says("is there already");
    let kept = std::fs::read_to_string(scene.folder().join("regatta.yaml"));
    assert_eq!(kept.unwrap(), "mine");
}

#[test]
fn the_schema_that_is_printed_is_the_committed_one() {
    let printed = regatta(&shop(), "schema").succeeds().json();
    let committed = include_str!("../../../../regatta.schema.json");
    assert_eq!(printed, serde_json::from_str::<Value>(committed).unwrap());
}
