//! What earlier versions stored still opens. A sample is never edited: a new format gets a new one.

use std::fs;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::scene::Scene;
use crate::stock::{config_map, flags};

/// The Secrets of a release at its second revision, with their contents unpacked.
const RECORD_1: &str = include_str!("samples/record-1.json");
/// A plan on top of that record.
const PLAN_1: &str = include_str!("samples/plan-1.json");

/// The samples name the namespace `frozen`.
fn thawed(scene: &Scene, sample: &str) -> Value {
    serde_json::from_str(&sample.replace("frozen", &scene.namespace)).unwrap()
}

fn restore(scene: &Scene, sample: &str) {
    let mut secrets = thawed(scene, sample);
    for secret in secrets.as_array_mut().unwrap() {
        let contents = &mut secret["data"]["json.zst"];
        let packed = zstd::encode_all(contents.to_string().as_bytes(), 0).unwrap();
        *contents = json!(BASE64_STANDARD.encode(packed));
    }
    let list = json!({"apiVersion": "v1", "kind": "List", "items": secrets});
    scene
        .kubectl_with("create -f -", &list.to_string())
        .succeeds();
}

#[test]
fn a_record_of_format_1_gives_its_history_and_its_revisions() {
    let scene = Scene::on("c2");
    restore(&scene, RECORD_1);
    assert_eq!(scene.outcomes(), ["healthy", "applied"]);
    scene.regatta("rollback --yes").succeeds();
    scene.source(&flags("debug"));
    scene.has_nothing_to_do("");

    // The same inputs must keep their version, or every release would turn out of sync.
    let revisions = &scene.record()["revisions"];
    assert_eq!(revisions[2]["version"], revisions[0]["version"]);
}

#[test]
fn a_record_of_a_later_format_is_left_alone() {
    let scene = Scene::on("c2");
    restore(
        &scene,
        &RECORD_1.replace(r#""format": 1"#, r#""format": 2"#),
    );
    scene.source(&flags("info"));
    scene
        .regatta("apply app --yes")
        .exits(1)
        .says("upgrade Regatta");
    assert!(scene.level().is_null());
}

#[test]
fn a_saved_plan_of_format_1_is_carried_out() {
    let scene = Scene::on("c2");
    // The plan's update and delete are bound to objects of another cluster, so they are done first.
    scene.apply(&flags("debug"));
    scene.apply(&flags("warn"));
    scene.declare([&config_map("flags", "warn"), &config_map("new", "info")]);

    let file = scene.folder().join("plan.json");
    scene.regatta("plan app --out plan.json").succeeds();
    let fresh: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    let identity = fresh["releases"][0]["identity"][0][1].as_str().unwrap();
    let cluster = &thawed(&scene, PLAN_1)["releases"][0]["identity"][0][1];
    let plan = PLAN_1.replace("frozen", &scene.namespace);
    fs::write(file, plan.replace(cluster.as_str().unwrap(), identity)).unwrap();

    scene
        .regatta("apply plan.json --yes")
        .succeeds()
        .says("1 created");
    scene.has_nothing_to_do("");
}
