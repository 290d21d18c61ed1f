//! A bad release stays inside its first wave, and a rollout continues where it stopped.

use super::{BAD, Fleet, words};
use crate::access::{Access, ClosedPort};
use crate::relay::{RELAYED, Relay};

#[test]
fn without_waves_one_target_goes_first_and_a_failure_there_stops_the_rest() {
    let fleet = Fleet::new(3, "");
    fleet.ship("").reports_in_order("wave first", "wave rest");
    fleet
        .run(&format!("apply --yes {BAD}"))
        .exits(1)
        .says("shop → t2, t3  not reached, because shop failed on t1");
    assert_eq!(fleet.levels(3), "bad one one");
    assert_eq!(fleet.states(), "failed out-of-sync out-of-sync");
    fleet.run("status").says("held up: shop failed on t1");
    fleet.ship("--var level=two");
    assert_eq!(fleet.states(), "ready ready ready");
}

#[test]
fn running_a_bad_release_again_gets_it_no_further() {
    let fleet = Fleet::new(5, "rollout: {waves: [{name: all, parallel: 2}]}");
    fleet.edit(
        "t1: {context: c1, labels: {env: staging",
        "t1: {context: c1, labels: {env: bad",
    );
    let source = std::fs::read_to_string(fleet.folder().join("app/app.yaml")).unwrap();
    fleet.source(&source.replace("int(vars.replicas)", "target.labels.env == 'bad' ? 1 : 0"));
    // The others pass at once, so only the record of the failure can hold them back.
    fleet.run("apply --yes --timeout 2s --target t1").exits(1);
    for _ in 0..2 {
        fleet.run("apply --yes --timeout 2s").exits(1);
        assert_eq!(fleet.levels(5), "one - - - -");
    }
    fleet
        .run("apply --yes --target t4")
        .exits(1)
        .says("shop failed on t1");
}

#[test]
fn once_a_target_that_failed_has_recovered_the_same_run_goes_on_with_its_wave() {
    let fleet = Fleet::new(3, "rollout: {waves: [{name: all}]}");
    let relay = Relay::before(&fleet);
    relay.refuse_writes("deployments", 403, "not today");
    fleet
        .run(&format!("apply --yes --target t2 {RELAYED}"))
        .exits(1);
    assert_eq!(fleet.states(), "pending failed pending");
    fleet.ship("");
    assert_eq!(fleet.states(), "ready ready ready");
}

#[test]
fn a_wave_stops_once_more_targets_have_failed_than_it_tolerates() {
    let fleet = Fleet::new(
        4,
        "rollout: {waves: [{name: all, parallel: 1, tolerate: 1}]}",
    );
    fleet.run(&format!("apply --yes {BAD}")).exits(1);
    assert_eq!(fleet.levels(4), "bad bad - -");
}

#[test]
fn an_unreachable_target_counts_as_failed_and_the_others_of_its_wave_go_on() {
    let waves = "rollout: {waves: [{name: early, take: 2, tolerate: 0}, {name: late}]}";
    let (fleet, port) = (Fleet::new(3, waves), ClosedPort::new());
    let mut dead = Access::to(&fleet);
    dead.cluster["server"] = port.url().into();
    dead.save(&fleet, "dead");
    let config = std::fs::read_to_string(fleet.folder().join("dead")).unwrap();
    fleet.write("dead", &config.replace("\"c1\"", "\"dead\""));
    fleet.edit("t1: {context: c1", "t1: {context: dead");
    let run = |line: &str| {
        let both = format!("{}:dead", std::env::var("KUBECONFIG").unwrap());
        crate::scene::run(fleet.bare(line).env("KUBECONFIG", both), "")
    };

    let applied = run("apply --yes -o json").exits(1).json();
    assert_eq!(words(&applied, "state"), "unreachable ready pending");
    assert_eq!(applied["errors"][0]["target"], "t1");
    assert_eq!(
        words(&run("status -o json").exits(1).json(), "state"),
        "unreachable ready pending"
    );

    fleet.edit("tolerate: 0", "tolerate: 1");
    run("apply --yes").exits(1).says("cannot reach");
    assert_eq!(fleet.levels(3), "- one one");
}

#[test]
fn a_run_that_is_killed_between_waves_continues_with_the_rest_of_its_soak() {
    let fleet = Fleet::new(
        3,
        "rollout: {waves: [{name: canary, take: 1, soak: 45s}, {name: rest}]}",
    );
    let mut apply = fleet.start("apply --yes");
    apply.says("soaks until");
    apply.signal("KILL");
    let soaks = |said: String| {
        said.lines()
            .find(|it| it.contains("soaks until"))
            .map(str::to_owned)
    };
    let first = soaks(apply.finish().all());
    assert_eq!(fleet.levels(3), "one - -");
    fleet
        .run("apply --yes --target t2")
        .exits(4)
        .says("it soaks until");

    let again = fleet.ship("").never_says("wave canary");
    assert_eq!(soaks(again.all()), first);
    assert_eq!(fleet.levels(3), "one one one");
    let history = fleet.run("history --target t1 -o json").json();
    assert_eq!(
        history["releases"][0]["revisions"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

#[test]
fn picking_a_target_skips_no_wave_unless_asked_and_the_history_shows_that() {
    let fleet = Fleet::new(2, "");
    fleet
        .run("apply --yes --target env=prod")
        .exits(4)
        .says("shop waits on t1");
    fleet
        .run("apply --yes --no-wait")
        .exits(2)
        .says("every wave");
    assert_eq!(fleet.levels(2), "- -");
    fleet.ship("--target t2 --skip-gates");
    fleet.run("history --target t2").says("skipped gates");
    fleet
        .run("plan --target t9")
        .exits(1)
        .says("no target matches `t9`");
}

#[test]
fn an_app_waits_for_the_health_of_its_dependency_at_the_new_version() {
    let fleet = Fleet::on("c1", "1");
    fleet.describe(1, "shop: APP + dependsOn: [db]}, db: APP", "");
    fleet
        .run("apply --yes --app shop")
        .exits(4)
        .says("db waits on t1");
    fleet
        .ship("")
        .reports_in_order("db → t1  healthy", "shop → t1  healthy");
    fleet
        .run(&format!("apply --yes {BAD}"))
        .exits(1)
        .says("because db failed on t1");
    assert_eq!([fleet.level_of("db", 1), fleet.levels(1)], ["bad", "one"]);
}

#[test]
fn a_large_wave_goes_in_partitions_that_each_end_before_the_next() {
    let fleet = Fleet::new(
        4,
        "rollout: {partitions: {from: 4, size: 50%}, waves: [{name: all}]}",
    );
    fleet.run(&format!("apply --yes {BAD}")).exits(1);
    assert_eq!(fleet.levels(4), "bad bad - -");
}

#[test]
fn without_a_wait_a_wave_that_does_not_work_still_holds_the_next() {
    let fleet = Fleet::new(2, "");
    fleet
        .run(&format!("apply --yes --no-wait --target t1 {BAD}"))
        .succeeds();
    fleet
        .run(&format!("apply --yes --no-wait {BAD}"))
        .exits(1)
        .says("shop failed on t1");
    assert_eq!(fleet.levels(2), "bad -");
}
