//! What scripts rely on: the shape of the JSON, the states, and the exit statuses.

use serde_json::json;

use crate::scene::{Scene, run};
use crate::stock::{deployment, documents, each, flags, many_flags};

#[test]
fn every_command_that_changes_a_release_prints_the_same_document() {
    let scene = Scene::new();
    scene.apply(&flags("debug"));
    scene.source(&flags("info"));
    for (line, action, revision, state) in [
        ("plan app", "update", 1, "out-of-sync"),
        ("apply app --dry-run", "update", 1, "out-of-sync"),
        ("apply app --yes", "update", 2, "ready"),
        ("rollback --yes", "update", 3, "ready"),
        ("destroy --yes", "delete", 0, "pending"),
    ] {
        let document = scene.regatta(&format!("{line} -o json")).succeeds().json();
        let mut summary =
            json!({"create": 0, "update": 0, "replace": 0, "delete": 0, "unchanged": 0});
        summary[action] = json!(1);
        assert_eq!(document["summary"], summary, "{line}");

        let release = &document["releases"][0];
        let found = ["app", "target", "revision", "state"].map(|key| &release[key]);
        assert_eq!(
            json!(found),
            json!(["shop", "c1", revision, state]),
            "{line}"
        );
        assert!(release["message"].is_string());
        let found = ["action", "kind", "namespace", "name"].map(|key| &release["changes"][0][key]);
        assert_eq!(
            json!(found),
            json!([action, "ConfigMap", scene.namespace, "flags"])
        );
    }
}

#[test]
fn a_failure_prints_the_document_too() {
    let scene = Scene::new();
    scene.source("kind: [");
    let broken = scene.regatta("apply app --yes -o json").exits(1).json();
    assert_eq!(broken["summary"]["create"], 0);
    assert_eq!(broken["releases"][0]["state"], "failed");

    scene.declare([&deployment("web", "1")]);
    let late = scene.regatta("apply app --yes --timeout 5s -o json");
    let late = late.exits(1).says("not healthy after 5s").json();
    assert_eq!(late["summary"]["create"], 1);
    assert_eq!(late["releases"][0]["state"], "failed");
    assert_eq!(scene.status("")["state"], "failed");
}

#[test]
fn a_release_is_in_the_first_state_that_holds() {
    let scene = Scene::new();
    let state = |arguments| scene.status(arguments)["state"].take();
    scene.source(&flags("debug"));
    assert_eq!(state("app"), "pending");
    scene.apply(&flags("debug"));
    assert_eq!(state("app"), "ready");

    scene
        .kubectl(r#"patch configmap flags -p {"data":{"level":"warn"}}"#)
        .succeeds();
    assert_eq!(state("app"), "drifted");
    assert_eq!(each(&scene.status("")["drifted"], "name"), ["flags"]);
    scene.source(&flags("info"));
    assert_eq!([state("app"), state("")], ["out-of-sync", "drifted"]);

    scene.apply(&(flags("info") + &documents([&deployment("web", "1")])));
    scene.kubectl("delete configmap flags").succeeds();
    let release = scene.status("app");
    assert_eq!(release["state"], "not-ready");
    assert_eq!(each(&release["unready"], "name"), ["web"]);
    assert_eq!(each(&release["drifted"], "missing"), [true]);
}

#[test]
fn without_a_terminal_a_change_needs_yes_and_the_app_a_name() {
    let scene = Scene::new();
    scene.source(&flags("info"));
    scene.regatta("plan app --exit-code").exits(3);
    scene.regatta("apply app").exits(2).says("pass --yes");
    scene.regatta("apply app --timeout 5").exits(2);
    run(&mut scene.bare("apply app --yes -n NS"), "")
        .exits(2)
        .says("pass --app");
    assert!(scene.level().is_null());

    scene.apply(&flags("info")).never_says("\x1b");
    scene.regatta("apply app").succeeds();
    scene.regatta("destroy").exits(2);
    assert_eq!(scene.level(), "info");
}

#[test]
fn results_go_to_standard_output_and_progress_to_standard_error() {
    let scene = Scene::new();
    let ran = run(&mut scene.prepared("apply - --yes"), &flags("info")).succeeds();
    assert!(ran.stdout.contains("+ create ConfigMap") && !ran.stdout.contains("+ created"));
    assert!(ran.stderr.contains("+ created ConfigMap"));
    run(&mut scene.prepared("plan - --exit-code"), &flags("info")).succeeds();
}

#[test]
fn history_tells_each_revision_and_a_rollback_adds_one() {
    let scene = Scene::new();
    for line in ["history", "rollback --yes"] {
        scene
            .regatta(line)
            .exits(1)
            .says("there is no release shop");
    }
    scene.apply(&many_flags(1, "debug"));
    scene
        .regatta("rollback --yes")
        .exits(1)
        .says("no earlier good revision");
    scene.apply(&many_flags(2, "info"));
    scene.regatta("rollback --yes").succeeds();

    let history = scene.regatta("history -o json").succeeds().json();
    let versions = each(&history["releases"][0]["revisions"], "version");
    assert!(versions[0] == versions[2] && versions[0] != versions[1]);
    let text = scene.regatta("history").succeeds();
    text.says("1 created · 1 updated")
        .says("rollback to 1 · 1 updated · 1 deleted");
    scene.source(&many_flags(1, "debug"));
    scene.has_nothing_to_do("");
}

#[test]
fn a_destroyed_release_can_be_destroyed_again_and_begun_anew() {
    let scene = Scene::new();
    scene.apply(&flags("debug"));
    scene.regatta("destroy --yes").succeeds().says("Destroyed");
    scene
        .regatta("destroy --yes")
        .succeeds()
        .says("There is no release shop");
    scene.apply(&flags("info")).says("Revision 1 applied");
}

#[test]
fn a_newcomers_mistakes_are_named() {
    let scene = Scene::on("c2");
    let regatta = |line| crate::scene::run(&mut scene.bare(line), "");
    regatta("apply plan.json --yes")
        .exits(1)
        .says("plan.json")
        .never_says("no name");
    regatta("diff -f app")
        .exits(2)
        .says("give the path without a flag");

    scene.write("other/shop/fleet.yaml", "defaultNamespace: shop");
    regatta("status --app NS")
        .succeeds()
        .says("there is no release");
}
