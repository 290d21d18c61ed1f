//! What a person did, and what has failed, stays as it is.

use std::thread::sleep;
use std::time::Duration;

use serde_json::json;

use super::Served;
use crate::fleet::Fleet;
use crate::scene::until;

/// Long enough for the server to have done what it must not.
const A_WHILE: Duration = Duration::from_secs(3);

#[test]
fn a_rollback_stays_across_a_restart_until_a_commit_changes_the_app() {
    let served = Served::start(Fleet::new(2, ""));
    served.settles_at("ready ready");
    served.push_level("one", "two");
    until("the commit is everywhere", || served.levels(2) == "two two");
    served.settles_at("ready ready");
    served.post("/api/actions/rollback", &json!({"app": "shop"}));
    served.settles_at("held held");

    let served = Served::start(served.stop());
    served.push("Change nothing");
    let board = served.settles_at("held held");
    assert_eq!(board["apps"][0]["cells"][0]["remedy"], "resume");
    sleep(A_WHILE);
    assert_eq!(served.levels(2), "one one");
    served.push_level("two", "three");
    until("the next commit is everywhere", || {
        served.levels(2) == "three three"
    });
}

#[test]
fn an_apply_by_hand_stays_until_resume() {
    let served = Served::start(Fleet::new(1, ""));
    served.settles_at("ready");
    served.run("apply --yes --var level=hotfix").succeeds();
    served.settles_at("held");
    served.run("pause --target t1").succeeds();
    served.run("resume --target t1").succeeds();
    sleep(A_WHILE);
    assert_eq!(served.levels(1), "hotfix");
    served.run("resume").succeeds();
    served.settles_at("ready");
    assert_eq!(served.levels(1), "one");
}

#[test]
fn an_apply_by_hand_outlasts_a_rollout_that_was_on_its_way() {
    let waves = "rollout: {waves: [{name: canary, take: 1}, {name: rest, approval: true}]}";
    let served = Served::start(Fleet::new(2, waves));
    let version = served.settles_at("ready held")["apps"][0]["version"].take();
    served
        .run("apply --yes --target t2 --var level=hotfix --skip-gates")
        .succeeds();
    served.post(
        "/api/actions/approve",
        &json!({"app": "shop", "wave": "rest", "version": version}),
    );
    sleep(A_WHILE);
    assert_eq!(served.levels(2), "one hotfix");
}

#[test]
fn a_commit_that_pauses_an_app_stops_its_rollout() {
    let waves = "rollout: {waves: [{name: canary, take: 1, soak: 12s}, {name: rest}]}";
    let fleet = Fleet::on("c1", "1");
    fleet.describe(2, "shop: APP + paused: false}", waves);
    let served = Served::start(fleet);
    until("the canary has it", || served.levels(2) == "one -");
    served.edit("paused: false", "paused: true");
    served.push("Pause");
    sleep(Duration::from_secs(12) + A_WHILE);
    assert_eq!(served.levels(2), "one -");
}

#[test]
fn a_bad_commit_stops_at_the_canary_and_is_not_tried_again_by_itself() {
    let fleet = Fleet::on("c1", "1");
    fleet.describe(
        2,
        "shop: APP + timeout: 15s}",
        "rollout: {onFailure: rollback}",
    );
    let served = Served::start_with(fleet, "--interval 1s", |_| {});
    served.settles_at("ready ready");
    served.edit("replicas: '0'", "replicas: '1'");
    served.push_level("one", "bad");
    let revisions = || {
        served.run("history --target t1 -o json").json()["releases"][0]["revisions"]
            .as_array()
            .unwrap()
            .len()
    };
    until("it has been rolled back", || revisions() == 3);
    served.settles_at("failed out-of-sync");
    sleep(A_WHILE);
    assert_eq!((served.levels(2).as_str(), revisions()), ("one one", 3));
}
