//! `status`, `rollback`, saved plans, dry runs and JSON on Docker hosts.

use serde_json::json;

use super::site::Site;
use super::web::{checked, containers, fails, id, outcomes, project, status, web};
use crate::scene::run;

#[test]
fn what_was_done_by_hand_is_drift_and_an_apply_undoes_it() {
    let site = Site::shared();
    let project = web("1", "mem_limit: 64m");
    site.compose(&project);
    assert_eq!(status(&site)["state"], "pending");
    site.apply(&project);
    for (by_hand, remedy) in [
        ("stop", "start "),
        ("pause", "start "),
        ("update --memory 48m", "update (in place)"),
        ("rm --force", "run "),
    ] {
        site.docker(&format!("{by_hand} NS-web-1")).succeeds();
        let seen = status(&site);
        assert_ne!(seen["state"], "ready", "{by_hand}");
        assert_eq!(seen["drifted"][0]["name"], "web", "{by_hand}: {seen}");
        site.apply(&project).says(remedy);
        assert_eq!(status(&site)["state"], "ready", "{by_hand}");
    }
    site.compose(&web("2", ""));
    assert_eq!(status(&site)["state"], "out-of-sync");
}

#[test]
fn a_failed_release_is_rolled_back_as_a_whole_if_asked() {
    let site = Site::shared();
    let release = |api, web| {
        project(&[
            checked("api", api, ""),
            checked("web", web, "depends_on: [api]"),
        ])
    };
    site.apply(&release("1", "1"));
    fails(&site, &release("2", "crash"), "--on-failure rollback");
    let expected = ["api-1 lab/web:1 running", "web-1 lab/web:1 running"];
    assert_eq!(containers(&site), expected);
    assert_eq!(outcomes(&site), ["healthy", "failed", "healthy"]);
    site.compose(&release("1", "1"));
    site.regatta("plan --exit-code").succeeds();
}

#[test]
fn the_record_is_enough_to_roll_back_and_to_destroy() {
    let site = Site::shared();
    site.apply(&web("1", ""));
    site.apply(&project(&[checked("api", "2", "")]));
    std::fs::remove_file(site.scene.folder().join("compose.yaml")).unwrap();

    site.regatta("rollback --to 1 --yes").succeeds();
    assert_eq!(containers(&site), ["web-1 lab/web:1 running"]);
    let status = site.regatta("status -o json").succeeds().json();
    assert_eq!(status["releases"][0]["state"], "ready");
    site.regatta("destroy --yes").succeeds();
    for things in ["ps --all", "network ls", "volume ls"] {
        site.docker(things).succeeds().never_says(site.app());
    }
}

#[test]
fn a_saved_plan_applies_unless_its_containers_have_changed() {
    let site = Site::shared();
    let save = |tag| {
        site.compose(&web(tag, "environment: [PASSWORD=hunter2]"));
        site.regatta("plan --out saved.json").succeeds();
        std::fs::read_to_string(site.scene.folder().join("saved.json")).unwrap()
    };
    let apply = || run(&mut site.scene.bare("apply saved.json --yes"), "");
    assert!(!save("1").contains("hunter2"));
    apply().succeeds();
    site.regatta("plan --exit-code").succeeds();

    save("2");
    site.docker("rm --force NS-web-1").succeeds();
    apply().exits(1).says("the plan is stale");
    assert_eq!(containers(&site), [""; 0]);
}

#[test]
fn a_dry_run_writes_nothing() {
    let site = Site::shared();
    site.compose(&(web("1", "volumes: ['data:/data']") + "volumes: {data: {}}\n"));
    site.regatta("apply --dry-run").succeeds().says("run ");
    for things in ["ps --all", "network ls", "volume ls"] {
        site.docker(things).succeeds().never_says(site.app());
    }
}

#[test]
fn json_tells_the_changes_and_the_state_also_of_a_failure() {
    let site = Site::shared();
    let applied = site.apply_with(&web("1", ""), "-o json").json();
    assert_eq!(applied["summary"]["create"], 2);
    let release = &applied["releases"][0];
    let facts = ["target", "revision", "state"].map(|key| release[key].clone());
    assert_eq!(facts, [json!("h1"), json!(1), json!("ready")]);
    let old = id(&site, "web-1");

    let failed = fails(&site, &web("crash", ""), "-o json").json();
    let release = &failed["releases"][0];
    assert_eq!(release["state"], "failed");
    assert_eq!(release["changes"][0]["name"], "web");
    assert!(release["message"].to_string().contains("exit code 1"));
    assert_eq!(id(&site, "web-1"), old);
}
