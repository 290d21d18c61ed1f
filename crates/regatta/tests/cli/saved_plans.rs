//! A saved plan does what it showed, or nothing.

use std::fs;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use crate::access::Access;
use crate::relay::{RELAYED, Relay};
use crate::scene::{Ran, Scene, run};
use crate::stock::{deployment, documents, flags, many_flags, secret};

/// A release at level `debug`, with a saved plan that takes it to `info`.
fn planned() -> Scene {
    let scene = Scene::new();
    scene.apply(&flags("debug"));
    save(&scene, &flags("info"));
    scene
}

fn save(scene: &Scene, source: &str) {
    scene.source(source);
    scene.regatta("plan app --out plan.json").succeeds();
}

fn apply(scene: &Scene, flags: &str) -> Ran {
    let line = format!("apply plan.json --yes --no-wait {flags}");
    run(&mut scene.bare(&line), "")
}

#[track_caller]
fn is_stale(scene: &Scene, flags: &str, why: &str) {
    let before = (scene.level(), scene.record());
    apply(scene, flags)
        .exits(1)
        .says("the plan is stale")
        .says(why);
    assert_eq!((scene.level(), scene.record()), before);
}

#[test]
fn a_saved_plan_needs_no_flags_and_does_nothing_a_second_time() {
    let scene = planned();
    assert_eq!(scene.level(), "debug");
    apply(&scene, "--app other").exits(2);
    apply(&scene, "").succeeds().says("1 updated");
    apply(&scene, "").succeeds().never_says("updated");
    scene.has_nothing_to_do("");
}

#[test]
fn a_plan_is_stale_when_its_source_changes() {
    let scene = planned();
    scene.source(&flags("warn"));
    is_stale(&scene, "", "the source has changed");
}

#[test]
fn a_plan_is_stale_when_a_declared_field_changes() {
    let scene = planned();
    scene
        .kubectl(r#"patch configmap flags -p {"data":{"level":"warn"}}"#)
        .succeeds();
    is_stale(&scene, "", "data.level changed on the target");
}

#[test]
fn a_plan_is_stale_when_another_revision_came_between() {
    let scene = planned();
    scene.apply(&flags("warn"));
    scene.apply(&flags("debug"));
    scene.source(&flags("info"));
    is_stale(&scene, "", "the record has moved from revision 1 to 3");
}

#[test]
fn a_plan_knows_its_cluster_whatever_the_context_is_called() {
    let mut scene = planned();
    is_stale(
        &scene,
        "--context c2",
        "made for c1, and c2 is another target",
    );

    let access = Access::to(&scene);
    scene.context = "renamed";
    access.save(&scene, "config");
    scene.context = "c1";
    apply(&scene, "--kubeconfig config").succeeds();
    scene.has_nothing_to_do("");
}

#[test]
fn status_and_undeclared_fields_leave_a_plan_fresh() {
    let scene = Scene::on("c2");
    scene.apply(&documents([&deployment("web", "1")]));
    save(&scene, &documents([&deployment("web", "2")]));
    let status = r#"{"status":{"observedGeneration":1,"replicas":1}}"#;
    let line = format!("patch deployment web --subresource status --type merge -p {status}");
    scene.kubectl(&line).succeeds();
    scene.kubectl("annotate deployment web seen=yes").succeeds();
    apply(&scene, "").succeeds().says("1 updated");
    scene.has_nothing_to_do("");
}

#[test]
fn a_plan_that_failed_halfway_is_resumed() {
    let scene = Scene::new();
    scene.apply(&many_flags(2, "debug"));
    save(&scene, &many_flags(3, "info"));
    Relay::before(&scene).refuse_writes("configmaps/flags-1", 400, "not now");
    apply(&scene, RELAYED)
        .exits(1)
        .says("1 created · 1 updated · 1 not made");
    apply(&scene, "").succeeds().says("1 updated · 2 unchanged");
    scene.has_nothing_to_do("");
}

#[test]
fn a_saved_plan_holds_no_secret_value_and_still_notices_a_new_one() {
    let scene = Scene::new();
    let source = |password: &str| {
        let mut web = deployment("web", "1");
        let env = json!([{"name": "URL", "value": format!("pg://me:{password}@db")}]);
        web["spec"]["template"]["spec"]["containers"][0]["env"] = env;
        documents([&secret("db", password), &web])
    };
    scene.apply(&source("old-password"));
    save(&scene, &source("new-password"));
    let saved = fs::read_to_string(scene.folder().join("plan.json")).unwrap();
    for value in ["old-password", "new-password"] {
        assert!(!saved.contains(value), "{saved}");
        assert!(!saved.contains(&BASE64_STANDARD.encode(value)), "{saved}");
    }
    scene.source(&source("third-password"));
    is_stale(&scene, "", "the source has changed");
}

#[test]
fn a_plan_of_standard_input_takes_the_same_input_again() {
    let scene = Scene::new();
    let piped = |line: &str, level| run(&mut scene.prepared(line), &flags(level));
    piped("plan - --out plan.json", "info").succeeds();
    piped("apply plan.json --yes", "warn")
        .exits(1)
        .says("stale");
    piped("apply plan.json --yes", "info").succeeds();
    piped("plan - --exit-code", "info").succeeds();
}

#[test]
fn a_plan_that_is_cut_short_or_from_the_future_is_refused() {
    let scene = planned();
    let saved = fs::read_to_string(scene.folder().join("plan.json")).unwrap();
    scene.write("plan.json", &saved[..saved.len() / 2]);
    apply(&scene, "")
        .exits(1)
        .says("this saved plan is damaged");
    scene.write("plan.json", &saved.replacen(": 1,", ": 2,", 1));
    apply(&scene, "").exits(1).says("upgrade Regatta");
}
