//! All that is wrong with a source is reported at once, with file and line, before any write.

use crate::manifests::{BOATS, boat, config_map, service, web};
use crate::scene::{Ran, Scene};
use crate::webhook::{Answer, Webhook};

const MISTAKES: &str = "\
apiVersion: v1
kind: ConfigMap
metadata: {name: fine}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replica: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
      - name: web
        image: lab/web:1
        imagePolicy: Always
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  ports:
  - name: http
    port: 80
    targetPort: 70000
---
apiVersion: v1
kind: ConfigMap
metadata: {name: flags}
data:
  fine: text
  debug: yes
---
apiVersion: v1
kind: ConfigMapp
metadata: {name: typo}
";

#[track_caller]
fn names_every_mistake(scene: &Scene) -> Ran {
    scene.write("app/broken.yaml", "a: 1\nb: c: d\n");
    scene
        .refuses(MISTAKES, "")
        .says("app/app.yaml:9: Deployment")
        .says("unknown field `spec.replica`")
        .says("app/app.yaml:17: Deployment")
        .says("app/app.yaml:26: Service")
        .says("app/app.yaml:33: ConfigMap")
        .says("`data.debug` must be text")
        .says("app/app.yaml:36: ConfigMapp")
        .says("did you mean ConfigMap")
        .says("app/broken.yaml:2: this is not valid YAML")
}

#[test]
fn every_mistake_is_reported_and_nothing_is_written() {
    let scene = Scene::on("c2");
    names_every_mistake(&scene);
    let left = scene.kubectl("get configmaps,secrets -o name").succeeds();
    assert_eq!(left.stdout, "");
}

#[test]
fn mistakes_are_found_in_a_namespace_that_does_not_exist_yet() {
    let scene = Scene::without_namespace("c2");
    names_every_mistake(&scene);
    assert!(!scene.has("namespace/NS"));
}

#[test]
fn mistakes_are_found_in_updates() {
    let scene = Scene::on("c2");
    let service = service("web", "ports: [{name: http, port: 80}]");
    scene.apply(&(web("", "") + &config_map("flags", "") + &service));
    names_every_mistake(&scene).never_says("--allow-replace");
    assert!(!scene.has("configmap/fine"));
}

#[test]
fn a_custom_resource_is_checked_against_a_definition_that_is_new() {
    let scene = Scene::on("c2");
    scene.write("app/boats.yaml", BOATS);
    scene
        .refuses(&(boat("a", "sails: 2") + &boat("b", "masts: two")), "")
        .says("app/app.yaml:5: Boat")
        .says("unknown field `spec.sails`")
        .says("app/app.yaml:10: Boat")
        .says("`spec.masts` must be of type integer");
    assert!(!scene.has("crd/boats.NS.example.com"));
}

#[test]
fn a_field_may_come_together_with_the_definition_that_allows_it() {
    let scene = Scene::on("c2");
    scene.apply(&(boat("a", "masts: 1") + BOATS));
    scene
        .refuses(&(boat("a", "masts: 9") + BOATS), "")
        .says("app/app.yaml:5: Boat")
        .says("less than or equal to 5");

    let wider = BOATS.replace("hull:", "sails: {type: integer}\n              hull:");
    scene
        .apply(&(boat("a", "masts: 1, sails: 2") + &wider))
        .says("2 updated");
}

#[test]
fn a_denial_by_a_webhook_stops_the_whole_apply() {
    let scene = Scene::new();
    let _webhook = Webhook::validating(&scene, |request| match request["name"].as_str() {
        Some("b") => Answer::Deny("it has no team label".to_owned()),
        _ => Answer::Allow,
    });
    scene
        .refuses(&(config_map("a", "") + &config_map("b", "")), "")
        .says("app/app.yaml:7: ConfigMap")
        .says("it has no team label");
    assert!(!scene.has("configmap/a"));
}

#[test]
fn a_namespace_that_nothing_creates_is_an_error() {
    let scene = Scene::on("c2");
    scene
        .refuses(&config_map("a, namespace: NS-other", ""), "")
        .says("app/app.yaml:4")
        .says("-other does not exist");
}
