//! Approvals, pauses and schedules hold a rollout, with exit status 4.

use jiff::{Timestamp, ToSpan};

use super::Fleet;

const GATED: &str =
    "rollout: {waves: [{name: canary, take: 1}, {name: rest, approval: true, tolerate: 5}]}";

#[test]
fn an_approval_from_another_machine_releases_one_version() {
    let fleet = Fleet::new(3, GATED);
    fleet.run("approve").exits(1).says("no wave waits");
    fleet
        .run("apply --yes --var level=two")
        .exits(4)
        .says("regatta approve --wave rest");
    assert_eq!(fleet.levels(3), "two - -");
    let status = fleet.run("status -o json").succeeds().json();
    assert_eq!(super::words(&status, "state"), "ready held held");
    assert_eq!(
        status["releases"][1]["waitingVersion"],
        status["releases"][0]["version"]
    );

    // It has another checkout, and is not told the variable.
    let elsewhere = Fleet::on("c1", "1");
    std::fs::copy(
        fleet.folder().join("regatta.yaml"),
        elsewhere.folder().join("regatta.yaml"),
    )
    .unwrap();
    elsewhere.run("approve --version abcdef12").exits(1);
    elsewhere
        .run("approve")
        .succeeds()
        .says("shop → t2, t3: approved");
    fleet.ship("--var level=two");

    fleet.run("apply --yes --var level=three").exits(4);
    assert_eq!(fleet.levels(3), "three two two");
    let status = fleet.run("status -o json").json();
    assert_ne!(
        status["releases"][1]["version"],
        status["releases"][1]["waitingVersion"]
    );
    fleet
        .run("status")
        .says("held up: shop is held: wave rest needs an approval");
}

#[test]
fn drift_is_repaired_without_a_new_approval() {
    let fleet = Fleet::new(2, GATED);
    fleet.run("approve --wave rest").succeeds();
    fleet.ship("");
    fleet
        .kubectl("delete configmap/shop-flags -n NS-t2")
        .succeeds();
    assert_eq!(fleet.states(), "ready drifted");
    fleet.ship("");
}

#[test]
fn a_window_holds_its_wave_or_its_target_until_it_opens() {
    let later = (Timestamp::now() + 6.hours())
        .strftime("0 0 %H * * *")
        .to_string();
    let shut = format!("schedule: {{cron: '{later}', duration: 1h}}");
    let fleet = Fleet::new(
        3,
        &format!("rollout: {{waves: [{{name: canary, take: 1}}, {{name: rest, {shut}}}]}}"),
    );
    fleet
        .run("apply --yes")
        .exits(4)
        .says("the window of wave rest opens at");
    assert_eq!(fleet.states(), "ready held held");

    fleet.edit(&later, "0 * * * * *");
    fleet.edit("t2: {", &format!("t2: {{{shut}, "));
    fleet
        .run("apply --yes")
        .exits(4)
        .says("the target's window opens at");
    assert_eq!(fleet.levels(3), "one - one");
}

#[test]
fn a_paused_target_keeps_its_version_and_holds_an_app_that_is_added_later() {
    let fleet = Fleet::new(3, "");
    fleet.ship("");
    fleet.run("pause --target t2 --reason sale").succeeds();
    fleet.describe(3, "shop: APP, search: APP", "");
    fleet
        .run("apply --yes --var level=two --skip-gates")
        .exits(4)
        .says(": sale");
    assert_eq!(
        [fleet.levels(3), fleet.level_of("search", 2)],
        ["two one two", "-"]
    );

    fleet
        .run("resume --app shop")
        .succeeds()
        .says("lift that with --target");
    fleet.run("resume --target t2").succeeds();
    fleet.ship("--var level=two");
}

#[test]
fn a_paused_app_holds_a_target_that_is_added_later() {
    let fleet = Fleet::new(1, "");
    fleet.ship("");
    fleet.run("pause --app shop").succeeds();
    fleet.describe(2, "shop: APP", "");
    fleet.run("apply --yes").exits(4).says("the app is paused");
    fleet.run("resume").succeeds();
    fleet.describe(2, "shop: APP + paused: true}", "");
    fleet.run("apply --yes").exits(4).says("paused in its file");
    assert_eq!(fleet.levels(2), "one -");
}

#[test]
fn a_pause_stops_a_rollout_that_is_under_way() {
    let fleet = Fleet::new(
        2,
        "rollout: {waves: [{name: canary, take: 1, soak: 30s}, {name: rest}]}",
    );
    let mut apply = fleet.start("apply --yes");
    apply.says("soaks until");
    fleet.run("pause --wave rest").succeeds();
    apply.finish().exits(4).says("the wave is paused");
    assert_eq!(fleet.levels(2), "one -");
}

#[test]
fn a_pause_outlasts_the_run_that_holds_the_lock() {
    let fleet = Fleet::new(1, "");
    let apply = fleet.start("apply --yes --var replicas=1");
    crate::scene::until("it applies", || fleet.states() == "applying");
    fleet.run("pause").succeeds();
    apply.interrupt().exits(1);
    fleet.run("apply --yes").exits(4).says("the app is paused");
}

#[test]
fn a_label_that_gives_a_target_other_objects_needs_an_approval_too() {
    let fleet = Fleet::on("c1", "1");
    let apps = "shop: APP + overrides: [{where: beta, patches: [{target: {kind: ConfigMap}, \
        patch: [{op: add, path: /data/level, value: beta}]}]}]}";
    fleet.describe(2, apps, GATED);
    fleet.run("approve --wave rest").succeeds();
    fleet.ship("");
    fleet.edit("env: prod", "env: prod, beta: 'yes'");
    fleet.run("apply --yes").exits(4);
    fleet.run("approve").succeeds();
    fleet.ship("");
    assert_eq!(fleet.levels(2), "one beta");
}

#[test]
fn a_rollback_withdraws_the_approval_also_where_the_version_never_came() {
    let fleet = Fleet::new(3, GATED);
    fleet.ship("--skip-gates");
    fleet.ship("--var level=two --target t1");
    fleet.run("approve").succeeds();
    fleet.run("rollback --yes").succeeds();
    fleet.run("apply --yes --var level=two").exits(4);
    assert_eq!(fleet.levels(3), "two one one");
}

#[test]
fn a_leftover_on_a_paused_target_is_not_pruned() {
    let fleet = Fleet::on("c1", "1");
    fleet.describe(1, "shop: APP, search: APP", "");
    fleet.ship("");
    fleet.run("pause --target t1").succeeds();
    fleet.describe(1, "search: APP", "");
    fleet.run("apply --yes --prune-leftovers").exits(4);
    assert_eq!(fleet.levels(1), "one");
}
