//! Rollouts as steps, and steps in rollouts.

use std::time::{Duration, Instant};

use super::prometheus::Prometheus;
use super::{Project, expanded};
use crate::scene::run;

impl Project {
    /// The app `shop`, whose note `level` has a variable. `east` is the wave `canary`, and `west`
    /// the wave `rest`. The keys of the first are on line 9.
    fn with_waves(canary: &str, rest: &str, more: &str) -> Self {
        let project = Self::new("");
        project.source(&expanded(r#"NOTE(level, "${{ vars.level }}")"#));
        project.describe_waves(canary, rest, more);
        project
    }

    fn describe_waves(&self, canary: &str, rest: &str, more: &str) {
        let canary = canary.replace('\n', " ");
        let file = format!(
            "name: NS
targets: {{east: {{context: c2}}, west: {{context: c3}}}}
vars: {{level: one}}
apps:
  shop: {{path: app, expressions: true, namespace: NS}}
rollout:
  onFailure: stop
  waves:
    - {{name: canary, take: 1, {canary}}}
    - {{name: rest, {rest}}}
{more}"
        );
        self.write("regatta.yaml", &expanded(&file));
    }

    fn levels(&self) -> [String; 2] {
        ["c2", "c3"].map(|context| self.note(context, "level"))
    }
}

#[test]
fn deploy_takes_an_app_through_its_waves_and_a_held_rollout_holds_the_run() {
    let flow = r#"
workflows:
  flow:
    steps:
      - {name: ship, deploy: [shop]}
      - {name: tell, target: west, apply: NOTE(told, "v${{ steps.ship.result.versions.shop }}")}"#;
    let project = Project::with_waves("", "approval: true", flow);
    let preview = project.run("run flow --dry-run").succeeds();
    preview.says("+ create ConfigMap").says("waves of shop");
    assert_eq!(project.levels(), ["-", "-"]);

    let held = project.run("run flow --yes --var level=two").exits(4);
    held.says("wave rest needs an approval");
    assert_eq!(project.levels(), ["two", "-"]);
    project.run("approve").succeeds();
    project.run("resume").succeeds();
    assert_eq!(project.levels(), ["two", "two"]);
    assert_eq!(project.note("c3", "told").len(), 9);
    project
        .run("plan --exit-code --var level=two")
        .succeeds()
        .never_says("left over");
}

#[test]
fn a_run_does_not_deploy_a_source_that_has_changed_since_it_began_unasked() {
    let flow = "workflows: {flow: {steps: [{name: ask, approve: {}}, {name: ship, needs: ask, target: east, deploy: shop}]}}";
    let project = Project::with_waves("", "", flow);
    project.run("run flow --yes").exits(4);
    project.run("approve --run flow").succeeds();
    project.source(&expanded("NOTE(level, other)"));
    project.run("resume").exits(2).says("step ship has changed");
    project.run("resume --yes").succeeds();
    assert_eq!(project.levels(), ["other", "-"]);
}

#[test]
fn steps_before_a_wave_run_once_just_before_its_first_change() {
    let before = r#"approval: true, before: [
        {name: absent, wait: {AT(level), gone: true}},
        {name: mark, apply: NOTE(mark, "${{ app.name }} ${{ wave.name }} ${{ target.name }}")}]"#;
    let project = Project::with_waves(before, "", "");
    let held = project.run("apply --yes").exits(4);
    held.says("first runs absent, mark");
    project.run("approve").succeeds();
    project.run("apply --dry-run").succeeds();
    project
        .run("apply --yes --no-wait --target east")
        .exits(2)
        .says("steps of wave canary");
    assert_eq!(project.note("c2", "mark"), "-");

    project.run("apply --yes").succeeds();
    assert_eq!(
        [project.note("c2", "mark"), project.note("c3", "mark")],
        ["shop canary east", "-"]
    );
    project.kubectl("delete configmap mark level").succeeds();
    project.run("apply --yes").succeeds();
    assert_eq!(
        [project.note("c2", "level"), project.note("c2", "mark")],
        ["one", "-"]
    );
}

#[test]
fn a_failure_before_a_wave_changes_nothing_in_it_unless_gates_are_skipped() {
    let project = Project::with_waves(
        "tolerate: 1, before: [{name: look, read: {AT(missing)}}]",
        "",
        "",
    );
    let failed = project.run("apply --yes").exits(1);
    failed.says("before wave canary: step look on east");
    assert_eq!(project.levels(), ["-", "-"]);
    project.run("apply --yes --skip-gates").succeeds();
    assert_eq!(project.levels(), ["one", "one"]);
}

#[test]
fn steps_after_a_wave_are_owed_until_they_pass_and_are_not_repeated() {
    let after = "after: [{name: go, wait: {AT(go), healthy: true}}]";
    let project = Project::with_waves(after, "approval: true", "");
    let mut running = project.start("apply --yes");
    running.says("it does not exist");
    running.interrupt().exits(1);
    let reason = "the steps after wave canary have not passed";
    let status = project.run("status -o json").json();
    assert_eq!(status["releases"][0]["message"], reason);
    project
        .run("status")
        .says("shop → east  ready")
        .says(reason);
    project.run("approve --wave rest").succeeds();
    project
        .run("apply --yes --target west")
        .exits(4)
        .says(reason);

    project.put("go");
    project
        .run("apply --yes --target east")
        .succeeds()
        .says("✓ shop: go → east");
    project.kubectl("delete configmap go").succeeds();
    project.run("apply --yes").succeeds().never_says("shop: go");
    assert_eq!(project.levels(), ["one", "one"]);
}

#[test]
fn a_mistake_in_the_steps_of_a_wave_fails_the_plan() {
    let project = Project::with_waves("", "", "");
    for (steps, message) in [
        (
            "after: [{name: a, approve: {}}]",
            "cannot be a step of a wave",
        ),
        (
            "before: [{name: a, deploy: shop}]",
            "cannot be a step of a wave",
        ),
        (
            "after: [{name: a, needs: b, wait: {for: 1s}}]",
            "there is no step `b`",
        ),
        (
            "after: [{name: a, wait: {for: '${{ vars.soon }}'}}]",
            "not under `vars`",
        ),
    ] {
        project.describe_waves(steps, "", "");
        project
            .run("plan")
            .exits(1)
            .says("regatta.yaml:9: ")
            .says(message);
    }
}

#[test]
fn prometheus_stops_a_canary_in_its_soak() {
    let prometheus = Prometheus::start("error_rate 0.001");
    let canary = |soak: &str| {
        let check = format!(
            "{{url: '{}', query: error_rate, max: 0.01, every: 200ms}}",
            prometheus.url()
        );
        format!("soak: {soak}, after: [{{name: errors, check: {check}}}]")
    };
    let project = Project::with_waves(&canary("2s"), "", "");
    project.run("apply --yes").succeeds().says("✓ shop: errors");

    project.describe_waves(&canary("1h"), "", "");
    let mut running = project.start("apply --yes --var level=bad");
    running.says("is 0.001");
    prometheus.set("error_rate 0.4");
    running.finish().exits(1).says("above the maximum 0.01");
    assert_eq!(project.levels(), ["bad", "one"]);
    project
        .run("apply --yes --var level=bad --target west")
        .exits(1);
    project
        .run("apply --yes --var level=bad")
        .exits(1)
        .says("above the maximum");
    assert_eq!(project.levels(), ["bad", "one"]);

    project
        .run("apply --yes --var level=worse --on-failure rollback")
        .exits(1);
    assert_eq!(project.levels(), ["one", "one"]);
}

#[test]
fn no_budget_lets_a_version_past_the_steps_that_it_has_failed() {
    let project = Project::with_waves(
        "tolerate: 1, after: [{name: look, read: {AT(fine)}}]",
        "",
        "",
    );
    project.put("fine");
    project.run("apply --yes").succeeds();
    project.kubectl("delete configmap fine").succeeds();
    let reason = "the steps after wave canary have failed for this version";
    for (level, on_failure) in [("bad", "rollback"), ("worse", "stop")] {
        let apply = format!("apply --yes --var level={level} --on-failure {on_failure}");
        project.run(&apply).exits(1);
        project
            .run(&format!("{apply} --target west"))
            .exits(1)
            .says(reason);
        project.run("pause --target east").succeeds();
        project.run(&apply).exits(1);
        project.run("resume --target east").succeeds();
        assert_eq!(project.note("c3", "level"), "one");
    }
    project.run("status").says(reason);

    project.put("fine");
    project.run("apply --yes --var level=worse").succeeds();
    assert_eq!(project.levels(), ["worse", "worse"]);
}

#[test]
fn a_check_that_was_cut_off_holds_for_the_whole_soak_again() {
    let prometheus = Prometheus::start("error_rate 0.001");
    let check = format!(
        "{{url: '{}', query: error_rate, max: 0.01}}",
        prometheus.url()
    );
    let canary = format!("soak: 4s, after: [{{name: errors, check: {check}}}]");
    let project = Project::with_waves(&canary, "", "");
    let mut running = project.start("apply --yes");
    running.says("is 0.001");
    running.interrupt().exits(1);
    std::thread::sleep(Duration::from_secs(4));

    let started = Instant::now();
    project.run("apply --yes").succeeds();
    assert!(started.elapsed() >= Duration::from_secs(4));
}

#[test]
fn steps_before_a_wave_run_when_only_a_secret_changes() {
    let secrets = "secrets: {token: {env: TOKEN}}";
    let project = Project::with_waves("before: [{name: mark, apply: NOTE(mark)}]", "", secrets);
    project.source(&expanded(r#"NOTE(level, "${{ secrets.token }}")"#));
    for token in ["first-token", "second-token"] {
        run(project.bare("apply --yes").env("TOKEN", token), "").succeeds();
        project.kubectl("delete configmap mark").succeeds();
    }
}
