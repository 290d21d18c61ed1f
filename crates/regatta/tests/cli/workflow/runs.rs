//! A run over time: held, paused, stopped, continued and ended.

use std::fs;

use super::Project;
use crate::scene::run;

/// `second` waits until the test puts the note `go`.
const THREE: &str = r#"
- {name: first, target: east, apply: NOTE(first)}
- {name: second, target: east, needs: first, wait: {AT(go), healthy: true}}
- {name: third, target: west, needs: second, apply: NOTE(third, "${{ steps.first.result.data.value + vars.colour }}")}"#;

const APPROVED: &str = r"
- {name: first, target: east, apply: NOTE(first)}
- {name: ask, needs: first, approve: {message: Go on?}}
- {name: last, target: east, needs: ask, apply: NOTE(last)}";

#[test]
fn an_approval_holds_the_run_and_counts_for_that_run_only() {
    let project = Project::new(APPROVED);
    project
        .run("run flow --yes")
        .exits(4)
        .says("needs an approval: Go on?");
    project
        .run("run flow --yes")
        .exits(1)
        .says("is held")
        .says("regatta end flow");
    project.run("resume").exits(4);
    assert_eq!(project.note("c2", "last"), "-");

    project
        .run("approve --run flow/1")
        .succeeds()
        .says("approved ask");
    project.run("resume").succeeds();
    assert_eq!(project.note("c2", "last"), "made");
    project
        .run("resume --run flow")
        .exits(1)
        .says("has succeeded");

    project.run("run flow --yes").exits(4);
    project
        .run("approve --run flow/1")
        .exits(1)
        .says("not the last run");
    project
        .run("runs")
        .succeeds()
        .says("flow/1  succeeded")
        .says("flow/2  held");
    project.run("end flow").succeeds();
    assert_eq!(project.last_run()["state"], "ended");
    project.run("run flow --yes").exits(4);
}

#[test]
fn a_killed_run_continues_from_another_folder_and_repeats_nothing() {
    let project = Project::new(THREE);
    let mut running = project.start("run flow --yes --var colour=red");
    running.says("it does not exist");
    running.signal("KILL");
    running.finish();
    project.kubectl("delete configmap first").succeeds();
    project.put("go");

    let elsewhere = tempfile::tempdir().unwrap();
    fs::copy(
        project.folder().join("regatta.yaml"),
        elsewhere.path().join("regatta.yaml"),
    )
    .unwrap();
    run(project.bare("resume").current_dir(elsewhere.path()), "").succeeds();
    assert_eq!(
        [project.note("c2", "first"), project.note("c3", "third")],
        ["-", "madered"]
    );
}

#[test]
fn an_interrupted_run_frees_its_lock_and_a_living_one_keeps_it() {
    let project = Project::new(THREE);
    let mut running = project.start("run flow --yes");
    running.says("it does not exist");
    project.run("run flow --yes").exits(1).says("is running");
    project
        .run("resume --run flow")
        .exits(1)
        .says("is being run by");
    running.interrupt().exits(1).says("was interrupted");
    assert_eq!(
        project.states(),
        "first=succeeded second=interrupted third=pending"
    );

    project.put("go");
    project
        .run("resume flow")
        .succeeds()
        .never_says("Waiting for the lock");
}

#[test]
fn a_pause_lets_a_step_finish_and_starts_no_other() {
    let project = Project::new(THREE);
    let mut running = project.start("run flow --yes");
    running.says("it does not exist");
    project.run("pause --run flow --reason lunch").succeeds();
    project.put("go");
    running.finish().exits(4).says("lunch");
    assert_eq!(
        project.states(),
        "first=succeeded second=succeeded third=pending"
    );
    project.run("resume --run flow").succeeds();
}

#[test]
fn a_run_is_ended_while_it_is_at_work() {
    let project = Project::new(THREE);
    let mut running = project.start("run flow --yes");
    running.says("it does not exist");
    project.run("end flow").succeeds().says("flow/1: ended");
    running.finish().exits(1).says("was ended by");
    project.run("resume --run flow").exits(1).says("has ended");
}

#[test]
fn a_run_that_loses_its_record_stops() {
    let project = Project::new(THREE);
    let mut running = project.start("run flow --yes");
    running.says("it does not exist");
    project
        .kubectl("delete secret regatta.flow.NS.workflow -n default")
        .succeeds();
    project.put("go");
    running.finish().exits(1).says("lost the workflow's lock");
    assert_eq!(project.note("c3", "third"), "-");
}

#[test]
fn a_changed_file_is_shown_and_agreed_to_before_the_run_goes_on() {
    let project = Project::new(APPROVED);
    project.run("run flow --yes").exits(4);
    project.describe(
        r#"
- {name: new, target: west, apply: NOTE(new, "${{ steps.first.result.data.value }}")}
- {name: first, target: east, apply: NOTE(first, other)}"#,
    );
    let refused = project
        .run("resume")
        .exits(2)
        .says("step new → west is new");
    refused
        .says("step ask is no longer in the file")
        .says("is not repeated");
    project.run("resume --yes").succeeds();
    assert_eq!(
        [project.note("c2", "first"), project.note("c3", "new")],
        ["made", "made"]
    );
}

#[test]
fn the_last_ten_runs_are_kept() {
    let project = Project::new("- {name: only, wait: {for: 1ms}}");
    for _ in 0..11 {
        project.run("run flow --yes").succeeds();
    }
    let listed = project.run("runs -o json").succeeds().json();
    assert_eq!(listed["runs"].as_array().unwrap().len(), 10);
    assert_eq!(listed["runs"][0]["id"], "flow/2");
}

#[test]
fn a_result_that_is_too_large_to_record_fails_its_step() {
    let project = Project::new(
        r#"
- {name: big, target: east, read: {AT(big)}}
- {name: use, target: east, apply: NOTE(use, "${{ string(size(steps.big.result.data.value)) }}")}"#,
    );
    project.write("value", &"x".repeat(600_000));
    project
        .kubectl("create configmap big --from-file value")
        .succeeds();
    project
        .run("run flow --yes")
        .exits(1)
        .says("are over 512 KiB");
}

#[test]
fn a_run_is_found_after_targets_were_added_and_never_given_up_for_absent_unseen() {
    let project = Project::new(&APPROVED.replace("east", "env=prod"));
    let east = "east: {context: c2, labels: {env: prod}}";
    project.revise(east, "east: {context: c2}");
    project.run("run flow --yes").exits(4);

    project.revise("east: {context: c2}", east);
    project
        .run("run flow --yes")
        .exits(1)
        .says("flow/1 is held");
    project.revise("context: c3", "context: lost");
    project
        .run("run flow --yes")
        .exits(1)
        .says("cannot read the runs of flow on west")
        .says("state: {target");
    assert_eq!(project.note("c2", "first"), "-");
}

#[test]
fn workflows_of_one_name_in_two_projects_keep_their_own_fields() {
    let project = Project::new("- {name: put, target: east, apply: NOTE(shared)}");
    project.run("run flow --yes").succeeds();
    project.revise("\ntargets:", "-2\ntargets:");
    project.revise("value: made", "value: other");
    project.run("run flow --yes").exits(1).says("takeOver");
    project.revise("value: other", "second: other");
    project.run("run flow --yes").succeeds();
    assert_eq!(project.note("c2", "shared"), "made");
}

#[test]
fn a_failure_before_there_is_a_run_is_printed_as_a_run_without_steps() {
    let project = Project::new("- {name: all, target: east, delete: {apiVersion: v1, kind: Pod}}");
    for line in ["run flow --yes", "resume --run flow", "end flow"] {
        let printed = project.run(&format!("{line} -o json")).exits(1).json();
        assert_eq!(
            [&printed["workflow"], &printed["state"]],
            ["flow", "failed"]
        );
        assert_eq!(printed["steps"], serde_json::json!([]));
        assert_eq!(printed["errors"][0]["category"], "failed");
    }
    let listed = project.run("runs nope -o json").exits(2).json();
    assert_eq!(listed["runs"], serde_json::json!([]));
}

mod docker {
    use super::*;
    use crate::docker::site::Site;

    #[test]
    fn hosts_keep_runs_too_but_have_no_objects() {
        let site = Site::shared();
        let file = format!(
            "name: NS
targets: {{box: {{hosts: ['{}']}}}}
workflows:
  flow:
    steps:
      - {{name: ask, approve: {{}}}}
      - {{name: look, needs: ask, read: {{apiVersion: v1, kind: Service, name: db}}}}",
            site.urls[0]
        );
        site.scene.write("regatta.yaml", &file);
        let regatta = |line| run(&mut site.scene.bare(line), "");
        regatta("run flow --yes").exits(4);
        regatta("approve").succeeds();
        regatta("resume").exits(1).says("box is no cluster");
        regatta("runs").succeeds().says("flow/1  failed");
    }
}
