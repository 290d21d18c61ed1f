//! Repositories that were written for Fleet.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::charts::{mirror, values_in};
use crate::scene::{Ran, Scene, run};

const TARGETS: &str = "
name: NS
groups: {edge: {labels: {far: away}}}
targets:
  east: {context: c1, labels: {env: prod, size: '3'}, groups: [edge]}
  west: {context: c2, labels: {env: dev, size: '1'}}
";

fn repository() -> Scene {
    let scene = Scene::without_namespace("c1");
    scene.write("regatta.yaml", TARGETS);
    scene
}

fn map(name: &str, data: &str) -> String {
    format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}, data: {{{data}}}}}")
}

fn regatta(scene: &Scene, line: &str) -> Ran {
    run(&mut scene.bare(line), "")
}

fn apply(scene: &Scene) -> Ran {
    let ran = regatta(scene, "apply --yes").succeeds();
    regatta(scene, "plan --exit-code").succeeds();
    ran
}

/// What the app gives to the target, or null.
fn objects(ran: &Ran, app: &str, target: &str) -> Value {
    let rendered = ran.json();
    let mut releases = rendered["releases"].as_array().unwrap().iter();
    let release = releases.find(|it| it["app"] == app && it["target"] == target);
    release.map(|it| it["objects"].clone()).unwrap_or_default()
}

fn render(scene: &Scene) -> Ran {
    regatta(scene, "render --offline -o json")
}

#[test]
fn a_repository_of_manifests_kustomize_and_helm_applies_to_its_clusters() {
    let mut scene = repository();
    scene.write(
        "base/fleet.yaml",
        "DefaultNamespace: NS
labels: {role: base}
namespaceLabels: {team: shop}
targetCustomizations:
  - {clusterGroup: edge, yaml: {overlays: [edge]}, namespaceLabels: {edge: 'true'}}
  - {clusterSelector: {}, namespaceAnnotations: {other: 'yes'}}",
    );
    scene.write("base/a.yaml", &map("a", "size: s, kept: k"));
    scene.write("base/b.yaml", &map("b", "from: base"));
    scene.write("base/draft.yaml", "broken: [");
    scene.write("base/.fleetignore", "draft.*");
    scene.write("base/overlays/edge/a_patch.yaml", "data: {size: l}");
    scene.write("base/overlays/edge/b.yaml", &map("b", "from: edge"));
    scene.write(
        "base/overlays/edge/b_patch.yaml",
        "[{op: add, path: /data/more, value: m}]",
    );
    scene.write(
        "apps/tuned/fleet.yml",
        "{defaultNamespace: NS, kustomize: {dir: all}, dependsOn: [{name: repo-base}]}",
    );
    scene.write("apps/tuned/all/kustomization.yaml", "resources: [c.yaml]");
    scene.write("apps/tuned/all/c.yaml", &map("c", ""));
    mirror(&scene, "apps/web/chart");
    scene.write(
        "apps/web/fleet.yaml",
        "defaultNamespace: NS
dependsOn: [{selector: {matchLabels: {role: base}}}]
helm: {chart: chart, releaseName: web, valuesFrom: [{configMapKeyRef: {name: given}}]}
kustomize: {dir: post}",
    );
    scene.write("apps/web/post/kustomization.yaml", "namePrefix: my-");
    for context in ["c2", "c1"] {
        scene.context = context;
        scene.kubectl("create namespace NS").succeeds();
        scene
            .kubectl_with("apply -f -", &map("given", "values.yaml: 'size: 7'"))
            .succeeds();
    }
    apply(&scene);

    assert_eq!(
        scene.live("configmap/a")["data"],
        json!({"size": "l", "kept": "k"})
    );
    assert_eq!(
        scene.live("configmap/b")["data"],
        json!({"from": "edge", "more": "m"})
    );
    assert!(scene.live("configmap/c").is_object());
    assert_eq!(
        values_in(&scene.live("configmap/my-web")),
        json!({"size": 7})
    );
    let home = scene.live("namespace/NS")["metadata"].take();
    assert_eq!(
        (&home["labels"]["team"], &home["labels"]["edge"]),
        (&json!("shop"), &json!("true"))
    );
    assert!(home["annotations"].get("other").is_none());
    scene.context = "c2";
    assert_eq!(scene.live("configmap/b")["data"], json!({"from": "base"}));
}

#[test]
fn values_are_layered_and_templates_see_the_cluster() {
    let scene = repository();
    mirror(&scene, "web");
    scene.write("web/more.yaml", "{file: file, custom: file}");
    scene.write(
        "web/fleet.yaml",
        r#"
helm:
  valuesFiles: [more.yaml]
  values:
    file: inline
    env: global.fleet.clusterLabels.env
    size: ${ .ClusterLabels.size }
    quoted: ${ .ClusterLabels.size | quote }
    ${ .ClusterName }-host: ${ get .ClusterLabels "management.cattle.io/cluster-display-name" | upper }.example
    text: "{{ braces }}: ${ if hasKey .ClusterLabels `gpu` }${ .ClusterLabels.gpu }${ else }none${ end }"
  templateValues:
    list: "${ range until 2 }\n- ${ . }${ end }"
targetCustomizations:
  - helm: {values: {custom: nobody}}
  - {clusterName: east, helm: {values: {custom: first}}}
  - {clusterSelector: {matchExpressions: [{key: env, operator: Exists}]}, helm: {values: {custom: second}}}
"#,
    );
    let ran = render(&scene).succeeds();
    let expected = json!({
        "file": "file", "custom": "first", "env": "prod", "size": 3, "quoted": "3",
        "east-host": "EAST.example", "text": "{{ braces }}: none", "list": [0, 1],
    });
    assert_eq!(values_in(&objects(&ran, "web", "east")[0]), expected);
    assert_eq!(
        values_in(&objects(&ran, "web", "west")[0])["custom"],
        "second"
    );
}

#[test]
fn a_missing_label_fails_a_template_unless_templates_are_off() {
    let scene = repository();
    mirror(&scene, "web");
    let values = "values: {zone: '${ .ClusterLabels.zone | quote }'}";
    scene.write("web/fleet.yaml", &format!("helm: {{{values}}}"));
    render(&scene)
        .exits(1)
        .says("web/fleet.yaml")
        .says("has no .ClusterLabels.zone");
    scene.write(
        "web/fleet.yaml",
        &format!("helm: {{{values}, disablePreProcess: true}}"),
    );
    render(&scene)
        .succeeds()
        .says("${ .ClusterLabels.zone | quote }");
}

#[test]
fn a_bundle_goes_only_where_it_is_sent() {
    let scene = repository();
    let bundles = [
        (
            "over",
            "overrideTargets: [{clusterGroupSelector: {matchLabels: {far: away}}}]",
        ),
        (
            "skip",
            "{targetCustomizationMode: AllMatches, targetCustomizations: [{clusterSelector: {}}, {clusterName: west, doNotDeploy: true}]}",
        ),
        (
            "part",
            "rolloutStrategy: {partitions: [{clusterSelector: {matchLabels: {env: prod}}}]}",
        ),
    ];
    for (name, keys) in bundles {
        scene.write(&format!("{name}/fleet.yaml"), keys);
        scene.write(&format!("{name}/map.yaml"), &map(name, ""));
    }
    let ran = render(&scene).succeeds().says("no partition takes west");
    for (name, _) in bundles {
        assert!(objects(&ran, name, "east").is_array() && objects(&ran, name, "west").is_null());
    }
}

#[test]
fn a_bundle_renders_alone_and_names_what_has_no_effect() {
    let scene = Scene::without_namespace("c1");
    scene.write(
        "one/fleet.yaml",
        "dependsOn: [{name: absent}]\nhelm:\n  atomic: true\nnamspace: x\nnamespace: here",
    );
    scene.write("shared.yaml", &map("a, namespace: elsewhere", ""));
    symlink("../shared.yaml", scene.folder().join("one/a.yaml")).unwrap();
    regatta(&scene, "render one --offline --label env=dev")
        .succeeds()
        .says("namespace: here")
        .says("fleet.yaml:1: the bundle that this depends on is not here")
        .says("fleet.yaml:3: `helm.atomic` has no effect")
        .says("fleet.yaml:4: `namspace` has no effect");

    scene.write(
        "one/ns.yaml",
        "{apiVersion: v1, kind: Namespace, metadata: {name: other}}",
    );
    regatta(&scene, "render one --offline")
        .exits(1)
        .says("confined to here");
}

#[test]
fn one_bundle_that_cannot_be_rendered_leaves_the_others_alone() {
    let scene = repository();
    let repo = std::env::var("REGATTA_LAB_CHARTS").unwrap();
    scene.write(
        "bad/fleet.yaml",
        &format!("helm: {{chart: gone, repo: '{repo}/NS'}}"),
    );
    scene.write("good/fleet.yaml", "");
    scene.write("good/map.yaml", &map("a", ""));
    let ran = render(&scene).exits(1).says("cannot fetch the chart gone");
    assert!(objects(&ran, "good", "west").is_array());
}

#[test]
fn compare_patches_leave_a_field_alone_and_paused_holds_a_change() {
    let scene = repository();
    let keys = "defaultNamespace: NS
diff: {comparePatches: [{apiVersion: v1, kind: ConfigMap, namespace: NS, name: a, jsonPointers: [/data/theirs]}]}";
    scene.write("app/fleet.yaml", keys);
    scene.write("app/map.yaml", &map("a", "theirs: first, ours: first"));
    apply(&scene);
    scene
        .kubectl(r#"patch configmap a -p {"data":{"theirs":"edited"}}"#)
        .succeeds();
    regatta(&scene, "plan --exit-code").succeeds();

    scene.write("app/fleet.yaml", &format!("{keys}\npaused: true"));
    scene.write("app/map.yaml", &map("a", "theirs: first, ours: second"));
    regatta(&scene, "apply --yes").exits(4);
    assert_eq!(scene.live("configmap/a")["data"]["ours"], "first");
}

#[test]
fn mistakes_that_would_change_the_order_stop_everything() {
    let scene = repository();
    scene.write("a/fleet.yaml", "dependsOn: [{name: b}]");
    scene.write("b/fleet.yaml", "dependsOn: [{name: a}]");
    render(&scene).exits(1).says("a → b → a");
    scene.write("b/fleet.yaml", "labels: [");
    render(&scene).exits(1).says("not valid YAML");
    scene.write("b/fleet.yaml", "name: a");
    render(&scene).exits(1).says("is named a too");
    scene.write("b/fleet.yaml", "\ndependsOn: a");
    render(&scene)
        .exits(1)
        .says("b/fleet.yaml:2")
        .says("must be a list");
}
