//! History, rollback and destroy across a fleet, and releases that the file no longer has.

use super::{BAD, Fleet};
use crate::stock::flags;

#[test]
fn a_rollback_moves_only_the_targets_that_have_the_bad_version() {
    let fleet = Fleet::new(3, "rollout: {waves: [{name: all}]}");
    // The revision numbers come to differ.
    fleet.ship("--var level=zero --target t1");
    fleet.ship("");
    let version = fleet.run("status -o json").json()["releases"][0]["version"].take();
    fleet.ship("--var level=two");
    fleet.ship("--var level=three --target t1 --target t3");
    fleet
        .run("history")
        .succeeds()
        .says("t1, t3")
        .says("level=three");

    // A rollback that has reached only some targets is finished, and not taken further.
    fleet.run("rollback --yes --target t1").succeeds();
    fleet.run("rollback --yes").succeeds().says("shop → t3 ");
    assert_eq!(fleet.levels(3), "two two two");

    fleet
        .run("rollback --yes --to 1")
        .exits(2)
        .says("differ between targets");
    fleet
        .run(&format!(
            "rollback --yes --to {}",
            &version.as_str().unwrap()[..8]
        ))
        .succeeds();
    assert_eq!(fleet.levels(3), "one one one");
    fleet.run("plan --exit-code").succeeds();
}

#[test]
fn on_failure_every_target_that_was_reached_goes_back_and_a_first_install_stays() {
    let rollout = "rollout: {onFailure: rollback, waves: [{name: a, take: 1}, {name: b, take: 2}, {name: c}]}";
    let fleet = Fleet::new(4, rollout);
    let source = std::fs::read_to_string(fleet.folder().join("app/app.yaml")).unwrap();
    fleet.source(&source.replace(
        "int(vars.replicas)",
        "target.name == 't1' ? 0 : int(vars.replicas)",
    ));
    fleet.ship("--target t1 --target t2 --target t4 --skip-gates");

    fleet
        .run(&format!("apply --yes {BAD}"))
        .exits(1)
        .says("shop → t3  stays");
    assert_eq!(fleet.levels(4), "one one bad one");
}

#[test]
fn a_new_target_that_fails_does_not_take_the_fleet_back_from_a_settled_version() {
    let rollout = "rollout: {onFailure: rollback}";
    let fleet = Fleet::new(1, rollout);
    let source = std::fs::read_to_string(fleet.folder().join("app/app.yaml")).unwrap();
    fleet.source(&source.replace("int(vars.replicas)", "target.name == 't1' ? 0 : 1"));
    fleet.ship("--var level=zero");
    fleet.ship("");
    fleet.describe(2, "shop: APP", rollout);
    fleet.run("apply --yes --timeout 10s").exits(1);
    assert_eq!(fleet.levels(2), "one one");
}

#[test]
fn what_leaves_the_file_is_shown_and_stays_until_it_is_pruned() {
    let fleet = Fleet::on("c1", "1");
    fleet.describe(2, "shop: APP, search: APP", "");
    fleet.ship("");
    // Each target is a namespace of one cluster, so it sees the other's releases too.
    fleet.describe(1, "shop: APP", "");
    fleet
        .ship("")
        .says("left over: search → t1")
        .says("left over: shop → t1");
    fleet
        .run("status --app shop")
        .says("left over: shop")
        .never_says("search");
    assert_eq!(
        [fleet.levels(2), fleet.level_of("search", 1)],
        ["one one", "one"]
    );

    fleet.ship("--prune-leftovers");
    assert_eq!(
        [fleet.levels(2), fleet.level_of("search", 1)],
        ["one -", "-"]
    );
    fleet.run("plan").never_says("left over");
}

#[test]
fn two_targets_on_one_cluster_do_not_take_each_other_for_leftovers() {
    let fleet = Fleet::new(2, "");
    fleet.ship("");
    fleet
        .ship("--prune-leftovers --target t1")
        .never_says("destroy");
    assert_eq!(fleet.levels(2), "one one");
}

#[test]
fn a_destroy_has_to_name_its_apps_and_takes_dependents_first() {
    let fleet = Fleet::on("c1", "1");
    fleet.describe(1, "shop: APP + dependsOn: [db]}, db: APP", "");
    fleet.ship("");
    fleet.run("destroy --yes").exits(2).says("--all");
    fleet.run("rollback --yes").exits(2).says("--app");
    let ran = fleet.run("destroy --yes --all").succeeds();
    ran.reports_in_order("shop → t1  destroyed", "db → t1  destroyed");
    assert_eq!(fleet.states(), "pending pending");
}

#[test]
fn another_projects_release_of_the_same_name_is_refused() {
    let fleet = Fleet::new(1, "");
    fleet.ship("");
    fleet.edit(&format!("name: {}\n", fleet.namespace), "name: NS-other\n");
    fleet
        .run("apply --yes")
        .exits(1)
        .says("belongs to the project");
    fleet.run("apply --yes --take-over").succeeds();
    fleet.ship("");
}

#[test]
fn a_rollback_does_not_guess_where_it_would_move_healthy_targets() {
    let fleet = Fleet::new(2, "");
    fleet.ship("--var level=zero");
    fleet.ship("");
    fleet.ship("--var level=two --target t1");
    fleet.edit("t1: {context: c1", "t1: {context: gone");
    fleet
        .run("rollback --yes")
        .exits(1)
        .says("goes first and cannot be read");

    fleet.edit("context: gone", "context: c1");
    fleet.run("rollback --yes").succeeds();
    fleet.run("rollback --yes").exits(1).says("already");
    assert_eq!(fleet.levels(2), "one one");
}

#[test]
fn going_back_from_a_new_secret_moves_only_the_targets_that_got_it() {
    let fleet = Fleet::new(2, "secrets: {key: {file: key}}");
    fleet.source(&flags("${{ vars.level }}-${{ secrets.key }}").replace("flags", "shop-flags"));
    fleet.write("key", "first");
    fleet.ship("--var level=zero");
    fleet.ship("");
    fleet.write("key", "second");
    fleet.ship("--target t1");
    fleet.run("rollback --yes").succeeds();
    assert_eq!(fleet.levels(2), "one-first one-first");
}

#[test]
fn an_outage_of_a_release_that_had_worked_rolls_nothing_else_back() {
    let fleet = Fleet::on("c1", "1");
    let apps = "shop: APP + ignore: ['Deployment:spec.replicas']}";
    fleet.describe(
        3,
        apps,
        "rollout: {onFailure: rollback, waves: [{name: all}]}",
    );
    fleet.ship("--var level=zero");
    fleet.ship("--target t1 --target t2");
    fleet.run("pause --target t3").succeeds();
    fleet
        .kubectl("scale deployment/shop --replicas 1 -n NS-t2")
        .succeeds();
    fleet
        .run("apply --yes --timeout 10s --target t1 --target t2")
        .exits(1);
    assert_eq!(fleet.levels(3), "one one zero");
}
