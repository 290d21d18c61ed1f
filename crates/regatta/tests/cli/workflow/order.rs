//! Which steps run, where, and when.

use std::fmt::Write;
use std::time::{Duration, Instant};

use super::Project;

#[test]
fn a_reference_orders_steps_and_carries_a_value_that_the_server_assigns() {
    let project = Project::new(
        r#"
- {name: copy, target: east, apply: NOTE(copy, "${{ steps.first.result.metadata.uid }}-${{ vars.colour }}")}
- {name: first, target: west, apply: NOTE(first)}"#,
    );
    let preview = project.run("run flow --dry-run").succeeds();
    preview.says("+ create ConfigMap").says("known after first");
    project.run("run flow").exits(2).says("pass --yes");
    assert_eq!(project.note("c3", "first"), "-");
    assert!(
        project
            .live("secret/regatta.flow.NS.workflow -n default")
            .is_null()
    );

    let ran = project
        .run("run flow --yes --var colour=1.10 -o json")
        .succeeds();
    assert_eq!(ran.json()["state"], "succeeded");
    let uid = project.live("configmap/first --context c3")["metadata"]["uid"].take();
    assert_eq!(
        project.note("c2", "copy"),
        format!("{}-1.10", uid.as_str().unwrap())
    );
    let stored = project.stored();
    assert!(stored.contains(uid.as_str().unwrap()) && !stored.contains("resourceVersion"));
}

#[test]
fn a_hundred_independent_steps_overlap() {
    let mut steps = String::new();
    for number in 0..100 {
        let _ = writeln!(steps, "- {{name: s{number}, wait: {{for: 2s}}}}");
    }
    let project = Project::new(&steps);
    let started = Instant::now();
    project
        .run("run flow --yes")
        .succeeds()
        .says("100 succeeded");
    // One after the other, they would take 200 s.
    assert!(started.elapsed() < Duration::from_secs(150));
}

#[test]
fn a_step_on_several_targets_sees_each_and_has_a_result_for_each() {
    let project = Project::new(
        r#"
- {name: mark, target: env=prod, apply: NOTE(mark, "${{ target.name }}")}
- {name: own, target: "*", if: target.name == 'west', apply: NOTE(own, "${{ steps.mark.result.data.value }}")}
- {name: other, target: east, apply: NOTE(other, "${{ steps.mark.results.west.data.value }}")}"#,
    );
    project.run("run flow --yes").succeeds();
    let notes = [
        ("c2", "mark"),
        ("c3", "mark"),
        ("c2", "own"),
        ("c3", "own"),
        ("c2", "other"),
    ];
    assert_eq!(
        notes.map(|(on, name)| project.note(on, name)),
        ["east", "west", "-", "west", "west"]
    );
}

#[test]
fn a_group_gives_its_members_its_target_its_needs_and_its_condition() {
    let project = Project::new(
        r"
- {name: last, target: east, needs: [made, never], read: {AT(two)}}
- {name: slow, wait: {for: 300ms}}
- name: made
  target: east
  needs: slow
  steps:
    - {name: one, apply: NOTE(one)}
    - {name: two, needs: one, apply: NOTE(two)}
- name: never
  if: ${{ vars.colour == 'red' }}
  steps: [{name: red, target: east, apply: NOTE(red)}]",
    );
    let run = project.run("run flow --yes -o json").succeeds().json();
    assert_eq!(
        project.states(),
        "last=succeeded slow=succeeded one=succeeded two=succeeded red=skipped"
    );
    let time = |step: usize, key: &str| {
        run["steps"][step][key]
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap()
    };
    assert!(time(1, "finished") <= time(2, "started"));
}

#[test]
fn an_if_without_a_value_fails_its_step() {
    let project = Project::new(
        r"
- {name: first, target: east, apply: NOTE(first)}
- {name: second, target: east, if: steps.first.result.data.nothing == 'x', apply: NOTE(second)}
- {name: text, if: vars.colour, wait: {for: 1ms}}",
    );
    let ran = project.run("run flow --yes").exits(1);
    ran.says("regatta.yaml:11: step second on east: `if`")
        .says("neither true nor false");
    assert_eq!(
        project.states(),
        "first=succeeded second=failed text=failed"
    );
}

#[test]
fn a_step_is_tried_again_until_it_works_or_has_no_attempt_left() {
    let project = Project::new(
        "- {name: late, target: east, retry: {attempts: 2, delay: 10ms}, read: {AT(late)}}",
    );
    project
        .run("run flow --yes")
        .exits(1)
        .says("trying again in 10ms");
    assert_eq!(project.last_run()["steps"][0]["attempts"], 2);

    project.describe("- {name: late, target: east, retry: {attempts: 500, delay: 200ms, backoff: 1}, read: {AT(late)}}");
    let mut running = project.start("run flow --yes");
    running.says("trying again");
    project.put("late");
    running.finish().succeeds();
}

#[test]
fn a_step_and_a_group_run_out_of_time() {
    let project = Project::new(
        r"
- {name: own, target: east, timeout: 1s, wait: {AT(never), healthy: true}}
- name: both
  timeout: 1s
  steps: [{name: member, wait: {for: 1h}}]",
    );
    let ran = project.run("run flow --yes").exits(1);
    ran.says("it did not end within 1s")
        .says("group both did not end within 1s");
}

#[test]
fn steps_for_a_failure_run_only_after_one_and_do_not_undo_it() {
    let project = Project::new(
        r#"
- {name: look, target: east, read: {AT(wanted)}}
- {name: next, target: east, needs: look, apply: NOTE(next)}
- {name: apart, target: east, apply: NOTE(apart)}
- {name: alarm, target: east, when: failure, apply: NOTE(alarm, "${{ steps.look.state }}")}
- {name: tidy, target: east, when: always, apply: NOTE(tidy, "${{ steps.next.state }}")}
- {name: later, target: east, needs: tidy, apply: NOTE(later)}"#,
    );
    project
        .run("run flow --yes")
        .exits(1)
        .says("not reached, because look failed");
    let notes = |names: [&str; 3]| names.map(|name| project.note("c2", name));
    assert_eq!(notes(["next", "apart", "later"]), ["-", "made", "-"]);
    assert_eq!(
        notes(["alarm", "tidy", "wanted"]),
        ["failed", "pending", "-"]
    );

    project.put("wanted");
    project.run("resume --run flow").succeeds();
    assert_eq!(
        notes(["next", "tidy", "later"]),
        ["made", "succeeded", "made"]
    );
    assert!(project.states().contains("alarm=skipped"));
}

#[test]
fn a_failure_is_handled_although_an_independent_step_is_held() {
    let project = Project::new(
        r"
- {name: look, target: east, read: {AT(wanted)}}
- {name: ask, approve: {}}
- {name: alarm, target: east, when: failure, apply: NOTE(alarm)}
- {name: sure, when: failure, approve: {}}
- {name: undo, target: east, needs: sure, when: failure, apply: NOTE(undo)}",
    );
    project.run("run flow --yes").exits(1);
    assert_eq!(
        project.states(),
        "look=failed ask=held alarm=succeeded sure=held undo=pending"
    );
}

#[test]
fn a_finished_step_is_not_repeated_because_it_now_needs_one_that_failed() {
    let project = Project::new(
        r"
- {name: look, target: east, read: {AT(wanted)}}
- {name: migrate, target: east, apply: NOTE(migrated)}",
    );
    project.run("run flow --yes").exits(1);
    project.put("wanted");
    project.kubectl("delete configmap migrated").succeeds();
    project.revise("name: migrate,", "name: migrate, needs: look,");
    project.run("resume --yes").succeeds();
    assert_eq!(project.note("c2", "migrated"), "-");
}

#[test]
fn steps_that_followed_a_failure_do_their_work_again_when_it_is_retried() {
    let project = Project::new(
        r"
- {name: look, target: east, read: {AT(wanted)}}
- name: tidy
  when: always
  steps:
    - {name: nap, wait: {for: 2s}}
    - {name: unlock, target: east, patch: {AT(lock), json: [{op: replace, path: /data/value, value: open}]}}",
    );
    project.put("lock");
    project.run("run flow --yes").exits(1);
    project
        .kubectl(r#"patch configmap lock -p {"data":{"value":"shut"}}"#)
        .succeeds();
    project.put("wanted");
    let run = project.run("resume -o json").succeeds().json();
    assert_eq!(project.note("c2", "lock"), "open");
    let time = |key: &str| {
        run["steps"][1][key]
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap()
    };
    assert!(time("finished") >= time("started") + Duration::from_secs(2));
}
