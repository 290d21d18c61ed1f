//! A file means to Regatta what it means to kubectl.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::manifests::{BOATS, boat, config_map, object, web};
use crate::scene::Scene;

/// Unquoted scalars, apart by spaces.
const SCALARS: &str = "yes Yes YES yEs y N no on On off OFF true TRUE tRUE ~ null Null nil \
    0644 0o644 0O17 0x1F 0X1f -0x1F 0b101 -0b11 089 08.5 00 0 -0 +1 1_000 1__0 _1 1_ 0x_1F \
    1.0 1.10 1. .5 -.5 +.5 ._5 .5_0 .5_ 1e3 1E3 1e-3 1.5e+3 1e e3 1e21 1e999 1_0.5 0x1p3 . -inf +nan \
    +infinity 9223372036854775807 -9223372036854775808 123456789012345678901234567890 \
    3.14159265358979 12:30 190:20:30 = 2024-01-02 2024-01-02T03:04:05Z 2001-12-14t21:59:43.10-05:00 \
    1.2.3 10m 100Mi 1234567e8 a#b a:b http://a/b?c=d 1,000 <<";

/// The ends of documents, each with a name.
const SHAPES: [(&str, &str); 23] = [
    ("merge-before", "a: &a {x: 1, z: 1}\nb:\n  <<: *a\n  x: 2\n"),
    ("merge-after", "a: &a {x: 1, z: 1}\nb:\n  x: 2\n  <<: *a\n"),
    (
        "merge-list",
        "a: &a {x: 1}\nb: &b {x: 2, z: 2}\nc: {<<: [*a, *b]}\n",
    ),
    (
        "merge-twice",
        "a: &a {x: 1}\nb: &b {x: 2}\nc:\n  <<: *a\n  <<: *b\n",
    ),
    ("anchor-again", "a: &a 1\nb: *a\nc: &a [2]\nd: *a\n"),
    (
        "duplicate-key",
        "a:\n  x: 1\n  x: 2\n  m: {p: 1}\n  m: {q: 1}\n",
    ),
    (
        "keys",
        "a: {1: a, on: b, 0x10: c, 1.50: d, 2024-01-02: e, 'no': f}\n",
    ),
    (
        "tags",
        "a: [!!str 1, !!int '2', !!float 3, !!binary aGk=, !own 4, ! 5]\n",
    ),
    ("literal-at-end", "a: |\n  one\n  two"),
    ("folded-at-end", "a: >\n  one\n  two"),
    ("kept-at-end", "a: |+\n  one\n\n"),
    ("blank-at-end", "a: |\n  one\n  "),
    ("empty-block", "a: |\nb: >-\nc: |+\n\nd: |"),
    (
        "block-forms",
        "a: |2\n    one\n  two\nb: >\n  one\n\n    two\n  three\nc: |-\n  x\t\n",
    ),
    (
        "block-before-separator",
        "a: |\n  one\n  ---\n--- # nothing\n",
    ),
    (
        "escapes",
        "a: \"\\x41\\u00e9\\t\\e\\0\\_ \\\n  b\"\nb: 'it''s'\n",
    ),
    (
        "shallow-bracket",
        "a:\n  b: [\n    1,\n  ]\n  c: {\n  x: 1\n}\n",
    ),
    ("shallow-items", "a:\n  - b: [\n  'x',\n  z\n  ]\n"),
    (
        "shallow-quote",
        "a:\n  b: \"one\n  two\nthree\"\n  c: 'one\n  two'\n",
    ),
    ("tabs", "a:\t1\nb: 2\t# note\nc: [1,\t2]\n"),
    (
        "flow-colons",
        "a: {\"b\":1, c: http://x:80, d}\nb: [x:1, e: 2]\n",
    ),
    ("windows", "a: |\r\n  one\r\n  two\r\nb: 1\r\n"),
    ("document-end", "a: 1\n...\n"),
];

fn by_name(objects: impl IntoIterator<Item = Value>) -> BTreeMap<String, Value> {
    let named = |object: Value| (object["metadata"]["name"].to_string(), object);
    objects.into_iter().map(named).collect()
}

#[test]
fn yaml_reads_as_it_does_in_kubectl() {
    let scene = Scene::without_namespace("c2");
    let write = |name: &str, end: &str| {
        let start = format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\n");
        scene.write(&format!("app/{name}.yaml"), &(start + end));
    };
    for (name, end) in SHAPES {
        write(name, end);
    }
    let scalars: Vec<&str> = SCALARS.split(' ').collect();
    for (at, scalar) in scalars.iter().enumerate() {
        write(&format!("s{at}"), &format!("a: {scalar}\nb: '{scalar}'\n"));
    }

    let theirs = scene
        .kubectl("create --dry-run=client --validate=false -o json -f app")
        .succeeds();
    let theirs = serde_json::Deserializer::from_str(&theirs.stdout).into_iter();
    let theirs = by_name(theirs.map(Result::unwrap));
    let ours = scene.regatta("render app -o json").succeeds().json();
    let ours = by_name(ours["releases"][0]["objects"].as_array().unwrap().clone());

    assert_eq!(theirs.len(), SHAPES.len() + scalars.len());
    let disagreements: Vec<String> = theirs
        .iter()
        .filter(|(name, object)| ours[*name] != **object)
        .map(|(name, object)| format!("kubectl: {object}\nregatta: {}", ours[name]))
        .collect();
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
}

#[test]
fn lists_empty_documents_and_json_are_applied() {
    let scene = Scene::new();
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "json"}});
    scene.write("app/map.json", &format!("{map:#}"));
    scene
        .apply(
            "---
# nothing
---
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: ConfigMap, metadata: {name: listed}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleList
items:
- metadata: {name: a}
  rules: &rules [{apiGroups: [''], resources: [pods], verbs: [get]}]
- {metadata: {name: b}, rules: *rules}
---
",
        )
        .says("4 created");
    assert_eq!(scene.live("role/b")["rules"][0]["verbs"], json!(["get"]));
}

#[test]
fn empty_sections_that_a_template_left_behind_converge() {
    let scene = Scene::new();
    let empty = object(
        "v1",
        "ConfigMap",
        "name: a, labels: , annotations: ",
        "data:",
    );
    let hollow = web("replicas: , strategy: {}", "env: , args: [], resources: ");
    scene.apply(&(empty.clone() + &web("", "env: [{name: A, value: ''}]")));
    scene.apply(&(empty + &hollow));
    assert_eq!(scene.web_container()["env"], Value::Null);
}

#[test]
fn a_definition_too_large_for_an_annotation_is_applied() {
    let scene = Scene::on("c2");
    let described = format!("description: {}, default", "x".repeat(300 << 10));
    let source = BOATS.replace("default", &described) + &boat("a", "masts: 1");
    scene.apply(&source).says("2 created");
    scene.kubectl("delete crd/boats.NS.example.com").succeeds();
}

#[test]
fn only_the_fields_that_were_written_are_claimed() {
    let scene = Scene::on("c2");
    scene.apply(&web("", ""));
    let live = scene.live("deployment/web");
    let spec = &live["metadata"]["managedFields"][0]["fieldsV1"]["f:spec"];
    let claimed: Vec<&String> = spec.as_object().unwrap().keys().collect();
    assert_eq!(claimed, ["f:selector", "f:template"]);
}

fn scaler(version: &str) -> String {
    let spec = "spec: {maxReplicas: 3, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}";
    object(version, "HorizontalPodAutoscaler", "name: web", spec)
}

#[test]
fn another_api_version_is_the_same_object() {
    let scene = Scene::on("c2");
    scene.apply(&scaler("autoscaling/v1"));
    let uid = scene.live("hpa/web")["metadata"]["uid"].take();
    scene
        .apply(&scaler("autoscaling/v2").replace("maxReplicas: 3", "maxReplicas: 4"))
        .says("maxReplicas:  3 → 4")
        .never_says("delete");
    assert_eq!(scene.live("hpa/web")["metadata"]["uid"], uid);
}

#[test]
fn two_objects_with_one_identity_are_an_error_that_names_both_places() {
    let scene = Scene::on("c2");
    scene.write("app/other.yaml", &scaler("autoscaling/v1"));
    scene
        .refuses(&(config_map("a", "") + &scaler("autoscaling/v2")), "")
        .says("app/other.yaml:2")
        .says("also declared at app/app.yaml:7");
    assert!(!scene.has("configmap/a"));
}
