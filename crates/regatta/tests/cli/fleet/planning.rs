//! What the plan and the status of a fleet show, and what they cost.

use super::{Fleet, words};
use crate::relay::Relay;
use crate::scene::Scene;
use crate::stock::{config_map, documents, flags, secret};

/// Many targets that are all the same cluster, which is enough to plan.
fn many(scene: &Scene, targets: usize, apps: &str) {
    let target = |at| {
        format!(
            "s{at:03}: {{context: c2, labels: {{tier: {}}}}}",
            if at < 2 { "edge" } else { "core" }
        )
    };
    let targets: Vec<_> = (0..targets).map(target).collect();
    let file = format!(
        "name: NS\ntargets: {{{}}}\napps: {{{apps}}}\n",
        targets.join(", ")
    );
    scene.write("regatta.yaml", &file);
}

#[test]
fn equal_changes_are_shown_once_also_where_they_name_their_target() {
    let fleet = Fleet(Scene::on("c2"));
    fleet.source(&flags("${{ values.level }}"));
    let app = "shop: {path: app, namespace: NS, expressions: true, values: {level: one}";
    many(&fleet, 1, &format!("{app}}}"));
    fleet.ship("");
    let overrides = "overrides: [{where: tier=core, values: {level: '${{ target.name }}.example.com'}}, \
        {where: tier=edge, values: {level: two}}]";
    many(&fleet, 40, &format!("{app}, {overrides}}}"));
    let plan = fleet.run("plan --exit-code").exits(3).stdout;
    insta::assert_snapshot!(plan.replace(&fleet.namespace, "NS"));
}

#[test]
fn markdown_keeps_what_a_file_says_inside_its_code_block() {
    let fleet = Fleet::new(2, "");
    fleet.ship("");
    let plan = fleet
        .run("plan -o markdown --var level=```</details>")
        .succeeds()
        .stdout;
    let block = plan.split("````").nth(1).unwrap();
    assert!(
        block.starts_with("diff\n~ update ConfigMap") && block.contains("```</details>"),
        "{plan}"
    );
    fleet.run("status -o markdown").exits(2);
}

#[test]
fn the_apps_of_one_cluster_share_their_reads() {
    let fleet = Fleet(Scene::on("c2"));
    let relay = Relay::before(&fleet);
    let name = "${{ app.name }}";
    fleet.source(&documents([
        &config_map(name, "one"),
        &secret(name, "hunter2-hunter2"),
    ]));
    let reads = |apps: usize| {
        let app = |at| format!("app{at}: {{path: app, namespace: NS, expressions: true}}");
        let apps: Vec<_> = (0..apps).map(app).collect();
        fleet.write(
            "regatta.yaml",
            &format!("name: NS\napps: {{{}}}\n", apps.join(", ")),
        );
        fleet.ship("--kubeconfig relayed");
        let before = relay.seen(|_| true).len();
        fleet
            .run("apply --yes --kubeconfig relayed")
            .succeeds()
            .says("No changes");
        relay.seen(|_| true).len() - before
    };
    assert_eq!(reads(2), reads(12));
}

#[test]
fn one_targets_render_error_affects_that_target_alone() {
    let fleet = Fleet::new(3, "rollout: {waves: [{name: all}]}");
    fleet.source(&documents([&config_map(
        "shop-flags",
        "${{ target.labels.level }}",
    )]));
    fleet.edit("env: prod", "env: prod, level: own");
    let applied = fleet
        .run("apply --yes -o json")
        .exits(1)
        .says("app.yaml")
        .json();
    assert_eq!(words(&applied, "state"), "failed ready ready");
    assert_eq!(fleet.levels(3), "- own own");
}

#[test]
fn a_saved_plan_binds_each_release_by_itself() {
    let fleet = Fleet::new(2, "rollout: {waves: [{name: all}]}");
    fleet.ship("");
    fleet.run("plan --var level=two --out plan.json").succeeds();
    fleet
        .run("apply plan.json --yes --var level=three")
        .exits(2);
    fleet
        .kubectl("scale deployment/shop --replicas 2 -n NS-t2")
        .succeeds();
    fleet
        .run("apply plan.json --yes")
        .exits(1)
        .says("shop → t2: Deployment")
        .says("the plan is stale");
    assert_eq!(fleet.levels(2), "two one");
}

#[test]
fn a_secret_is_hidden_wherever_it_ends_up_and_status_works_without_it() {
    let fleet = Fleet::new(1, "secrets: {db: {env: DB_PASSWORD}}");
    fleet.source(&documents([&config_map(
        "shop-flags",
        "db://u:${{ secrets.db }}@db",
    )]));
    let with = |password: &str, line: &str| {
        let ran = crate::scene::run(fleet.bare(line).env("DB_PASSWORD", password), "");
        ran.succeeds().never_says("hunter2")
    };
    with("hunter2-first", "apply --yes");
    with("hunter2-first", "render");
    with("hunter2-second", "plan -o json");
    with("hunter2-second", "apply --yes").says("1 update");
    assert_eq!(fleet.levels(1), "db://u:hunter2-second@db");

    assert_eq!(fleet.states(), "ready");
    fleet.run("plan").exits(1).says("`secrets.db` is not set");
    fleet.run("rollback --yes").succeeds().never_says("hunter2");
    assert_eq!(fleet.levels(1), "db://u:hunter2-first@db");
}

#[test]
fn several_contexts_make_a_fleet_without_a_file() {
    let fleet = Fleet(Scene::without_namespace("c3"));
    fleet.source(&flags("one"));
    let release = "--app shop -n NS --context c2 --context c3";
    fleet
        .ship(&format!("app {release}"))
        .says("shop → c2, c3 (the same on both)");
    assert_eq!(fleet.level(), "one");
    let status = fleet
        .run(&format!("status {release} -o json"))
        .succeeds()
        .json();
    assert_eq!(words(&status, "state"), "ready ready");
}
