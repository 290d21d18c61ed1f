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
