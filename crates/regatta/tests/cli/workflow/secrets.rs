//! Secret values on their way through a run.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::Project;
use crate::scene::run;

const PASSWORD: &str = "tr0ub4dor-and-three";

#[test]
fn a_value_from_a_secret_is_never_shown_or_recorded_and_is_read_again_on_resume() {
    let project = Project::new(
        r#"
- {name: db, target: east, read: {apiVersion: v1, kind: Secret, namespace: NS, name: db}}
- {name: early, target: east, apply: NOTE(early, "${{ steps.db.result.data.password.reverse() }}")}
- {name: ask, needs: early, approve: {message: "copy ${{ steps.db.result.data.password }}"}}
- {name: copy, target: west, needs: ask, apply: NOTE(copy, "${{ steps.early.result.data.value }}")}"#,
    );
    project
        .kubectl(&format!(
            "create secret generic db --from-literal password={PASSWORD}"
        ))
        .succeeds();
    project.put("early");
    project
        .kubectl("--context c3 create configmap copy --from-literal value=put")
        .succeeds();
    let encoded = BASE64_STANDARD.encode(PASSWORD);
    let reversed: String = encoded.chars().rev().collect();

    let mut seen = String::new();
    let lines = [
        ("run flow --dry-run -o json", 0),
        ("run flow --yes", 4),
        ("runs", 0),
        ("approve", 0),
        ("resume", 0),
    ];
    for (line, code) in lines {
        seen += &project.run(line).exits(code).all();
        if !line.contains("dry") {
            seen += &project.stored();
        }
    }
    assert_eq!(project.note("c3", "copy"), reversed);
    assert!(
        seen.contains("(hidden)") && seen.contains("withheld"),
        "{seen}"
    );
    for secret in [PASSWORD, &encoded, &reversed] {
        assert!(!seen.contains(secret), "{secret} in {seen}");
    }
}

#[test]
fn a_secret_input_is_needed_before_anything_runs_and_is_masked_in_errors() {
    let project = Project::new(
        r#"
- {name: first, target: east, apply: NOTE(first)}
- {name: look, target: east, needs: first, read: {AT("${{ secrets.token }}")}}"#,
    );
    let refused = project.run("run flow --yes").exits(1);
    refused
        .says("regatta.yaml:11")
        .says("set the environment variable TOKEN");
    assert_eq!(project.note("c2", "first"), "-");

    let failed = run(project.bare("run flow --yes").env("TOKEN", PASSWORD), "");
    failed.exits(1).says("(hidden)").never_says(PASSWORD);
    assert!(!project.stored().contains(PASSWORD));
}

#[test]
fn a_secret_that_has_changed_since_it_was_read_fails_only_the_steps_that_need_it() {
    let project = Project::new(
        r#"
- {name: old, target: east, read: {apiVersion: v1, kind: Secret, namespace: NS, name: db}}
- {name: new, target: east, needs: old, patch: {apiVersion: v1, kind: Secret, namespace: NS, name: db, merge: {stringData: {pin: "8"}}}}
- {name: ask, needs: new, approve: {}}
- {name: backup, target: east, needs: ask, apply: NOTE(backup, "${{ steps.old.result.data.pin }}")}
- {name: named, target: east, needs: ask, apply: NOTE(named, "${{ steps.old.result.metadata.name }}")}"#,
    );
    project
        .kubectl("create secret generic db --from-literal pin=7")
        .succeeds();
    project.run("run flow --yes").exits(4);
    assert!(!project.stored().contains("Nw=="));
    project.run("approve").succeeds();
    project
        .run("resume")
        .exits(1)
        .says("`data.pin` has changed since step old ran");
    assert_eq!(
        [project.note("c2", "backup"), project.note("c2", "named")],
        ["-", "db"]
    );

    project
        .kubectl(r#"patch secret db -p {"data":{"pin":"Nw=="}}"#)
        .succeeds();
    project.run("resume").succeeds();
    assert_eq!(project.note("c2", "backup"), "Nw==");
}

#[test]
fn what_equals_a_value_of_a_secret_by_chance_does_not_disturb_a_run() {
    let project = Project::new(
        r#"
- {name: db, target: east, read: {apiVersion: v1, kind: Secret, namespace: NS, name: db}}
- {name: settle-postgres, needs: db, wait: {for: 1ms}}
- {name: was, target: east, read: {AT(count)}}
- {name: down, target: east, needs: [was, settle-postgres], apply: NOTE(count, "0")}
- {name: ask, needs: down, approve: {}}
- {name: up, target: east, needs: ask, apply: NOTE(count, "${{ steps.was.result.data.value }}")}"#,
    );
    project
        .kubectl("create secret generic db --from-literal user=postgres --from-literal index=2")
        .succeeds();
    project
        .kubectl("create configmap count --from-literal value=2")
        .succeeds();
    project.run("run flow --yes").exits(4);
    project.run("approve").succeeds();
    // A field that was not recorded is read now, and the recorded one beside it is not.
    project.revise(
        "data.value }}",
        "data.value + steps.was.result.metadata.name }}",
    );
    project.run("resume --yes").succeeds();
    assert_eq!(project.note("c2", "count"), "2count");
}

#[test]
fn the_secrets_that_finished_steps_met_stay_masked_after_a_resume() {
    let project = Project::new(
        r#"
- {name: db, target: east, read: {apiVersion: v1, kind: Secret, namespace: NS, name: db}}
- {name: put, target: east, apply: NOTE(put, "${{ steps.db.result.data.password.reverse() }}")}
- {name: ask, needs: put, approve: {}}
- {name: back, target: east, needs: ask, read: {AT(put)}}
- {name: again, approve: {message: "is ${{ steps.back.result.data.value }}"}}"#,
    );
    project
        .kubectl(&format!(
            "create secret generic db --from-literal password={PASSWORD}"
        ))
        .succeeds();
    project.run("run flow --yes").exits(4);
    project.run("approve").succeeds();
    let value = project.note("c2", "put");
    project
        .run("resume")
        .exits(4)
        .says("needs an approval: (hidden)")
        .never_says(&value);
    assert!(!project.stored().contains(&value));
}
