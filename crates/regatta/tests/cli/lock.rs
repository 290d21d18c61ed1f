//! The lock on a release, and what a run leaves behind when it is stopped.
//!
//! Pods never start on this cluster, so a run that waits for a Deployment holds its lock.

use std::time::Duration;

use serde_json::json;

use crate::running::Running;
use crate::scene::{Scene, until};
use crate::stock::{config_map, deployment, each};

fn holding(scene: &Scene) -> Running {
    scene.declare([&deployment("web", "1"), &config_map("flags", "first")]);
    let mut apply = Running::start(scene.prepared("apply app --yes"));
    apply.says("created ConfigMap");
    apply.says("… waiting Deployment");
    apply
}

#[test]
fn an_interrupted_run_leaves_a_true_record_and_a_free_lock() {
    for signal in ["INT", "TERM"] {
        let scene = Scene::new();
        let apply = holding(&scene);
        assert_eq!(scene.status("")["state"], "applying");
        apply.signal(signal);
        apply
            .finish()
            .exits(1)
            .says("Revision 1 was interrupted · 2 created");

        let record = scene.record();
        assert!(record["lock"].is_null());
        assert_eq!(record["revisions"][0]["outcome"], "interrupted");
        assert_eq!(record["revisions"][0]["counts"]["create"], 2);
        scene.has_nothing_to_do("");
    }
}

#[test]
fn a_second_run_waits_for_the_first_and_a_plan_does_not() {
    let scene = Scene::new();
    let first = holding(&scene);
    scene.declare([&config_map("flags", "second")]);
    let mut second = Running::start(scene.prepared("apply app --yes"));
    second.says("who holds the lock");
    scene.regatta("plan app --exit-code").exits(3);
    scene.regatta("apply app --dry-run").succeeds();
    assert_eq!(scene.level(), "first");

    first.interrupt().exits(1);
    second.finish().succeeds().says("1 updated · 1 deleted");
    scene.has_nothing_to_do("");
}

#[test]
fn a_living_holder_keeps_its_lock_past_one_lease() {
    let scene = Scene::new();
    let first = holding(&scene);
    let second = scene.regatta("apply app --yes --timeout 1s");
    second.exits(1).says("is still applying this release");
    first.interrupt().never_says("lost");
}

#[test]
fn runs_that_start_together_take_turns() {
    let scene = Scene::new();
    let runs = ["a", "b", "c", "d"].map(|name| {
        scene.write(
            &format!("{name}.yaml"),
            &config_map(name, "info").to_string(),
        );
        Running::start(scene.prepared(&format!("apply {name}.yaml --yes")))
    });
    for run in runs {
        run.finish().succeeds();
    }
    assert_eq!(scene.outcomes(), ["healthy"; 4]);
    let left = scene.live("configmaps -l regatta.dev/app=shop");
    let names = each(&each(&left["items"], "metadata").into(), "name");
    assert_eq!(names, each(&scene.record()["inventory"], "name"));
    assert_eq!(names.len(), 1);
}

#[test]
fn the_lock_of_a_killed_run_expires_and_its_record_is_completed() {
    let scene = Scene::new();
    let killed = holding(&scene);
    killed.signal("KILL");
    killed.finish();
    assert_eq!(scene.record()["revisions"][0]["outcome"], "applying");

    scene.regatta("apply app --yes --no-wait").succeeds();
    assert!(scene.record()["lock"].is_null());
    assert_eq!(scene.outcomes(), ["applied"]);
    scene.has_nothing_to_do("");
}

#[test]
fn a_holder_that_lost_its_lock_stops_and_leaves_the_record_alone() {
    let scene = Scene::new();
    scene.apply(&config_map("old", "info").to_string());
    let suspended = holding(&scene);
    suspended.signal("STOP");

    // This meets the first run's wait, after which it would prune `old`.
    let mut idle = deployment("web", "1");
    idle["spec"]["replicas"] = json!(0);
    scene.declare([&idle, &config_map("old", "info")]);
    scene.regatta("apply app --yes").succeeds();
    let record = scene.record();

    suspended.signal("CONT");
    suspended.finish().exits(1).says("lost the release's lock");
    assert_eq!(scene.record(), record);
    assert_eq!(scene.outcomes(), ["healthy", "interrupted", "healthy"]);
    scene.has_nothing_to_do("");
}

#[test]
fn a_holder_whose_record_is_deleted_stops() {
    let scene = Scene::new();
    let apply = holding(&scene);
    scene.kubectl("delete secret regatta.shop").succeeds();
    apply.finish().exits(1).says("the record was deleted");
    assert!(scene.live("secret/regatta.shop").is_null());
}

#[test]
fn a_lease_that_lapses_is_no_failure_of_the_revision() {
    let scene = Scene::new();
    scene.apply(&config_map("flags", "good").to_string());
    scene.declare([&deployment("web", "1"), &config_map("flags", "first")]);
    let mut apply = Running::start(scene.prepared("apply app --yes --on-failure rollback"));
    apply.says("updated ConfigMap");
    apply.signal("STOP");
    until("the lease has run out", || {
        std::thread::sleep(Duration::from_secs(1));
        scene.outcomes()[1] == "interrupted"
    });
    apply.signal("CONT");
    apply.finish().exits(1).never_says("Rolling back");
    assert_eq!(scene.outcomes(), ["healthy", "interrupted"]);
    assert_eq!(scene.level(), "first");
}
