//! What is wrong with a workflow is found before anything runs, with its line.

use super::Project;

#[test]
fn each_mistake_is_reported_with_its_line_and_nothing_runs() {
    let cases = [
        (
            "needs: frist, approve: {}",
            "there is no step `frist`",
            "did you mean `first`?",
        ),
        (
            "if: steps.nope.state == '', approve: {}",
            "there is no step `nope`",
            "the steps are",
        ),
        (
            "if: steps.first.reslt == '', approve: {}",
            "step first has no `reslt`",
            "`result`",
        ),
        (
            "if: steps.first.result == '', approve: {}",
            "a result for each",
            "`results`",
        ),
        (
            "if: steps.first.results.north == '', approve: {}",
            "does not run on `north`",
            "east",
        ),
        (
            "if: 'size(steps) > 1', approve: {}",
            "does not say which step",
            "steps.NAME",
        ),
        (
            "if: steps.my-step.state == '', approve: {}",
            "not valid",
            "steps['my-step']",
        ),
        (
            "approve: {message: '${{ 1 + }}'}",
            "this expression is not valid",
            "column",
        ),
        (
            "approve: {message: '${{ secrets.tokn }}'}",
            "not under `secrets`",
            "`token`",
        ),
        (
            "approve: {message: '${{ vars.size }}'}",
            "`vars.size` is not set",
            "--var size=",
        ),
        ("approve: {mesage: x}", "unknown key `mesage`", "`message`"),
        (
            "target: north, approve: {}",
            "no target matches `north`",
            "east, west",
        ),
        (
            "read: {AT(x)}",
            "does not say where it runs",
            "add `target`",
        ),
        ("deploy: shop", "no app matches `shop`", "apps"),
        (
            "target: east, delete: {apiVersion: v1, kind: Pod}",
            "does not say which objects",
            "`labels`",
        ),
        (
            "approve: {}, wait: {for: 1s}",
            "exactly one thing to do",
            "deploy",
        ),
        ("timeout: 5, approve: {}", "`timeout` is not valid", "90s"),
        (
            "retry: {attempts: 0}, approve: {}",
            "must be at least 1",
            "attempts",
        ),
        (
            "steps: [{name: first, approve: {}}]",
            "there is a step first already",
            "regatta.yaml:10",
        ),
        (
            "steps: [{name: in, needs: bad, approve: {}}]",
            "wait for each other",
            "bad",
        ),
    ];
    let project = Project::new("");
    for (keys, message, hint) in cases {
        project.describe(&format!(
            "- {{name: first, target: '*', apply: NOTE(first)}}\n- {{name: bad, {keys}}}"
        ));
        let ran = project.run("run flow --yes").exits(1);
        ran.says("regatta.yaml:11: ").says(message).says(hint);
    }
    assert_eq!(project.note("c2", "first"), "-");
}

#[test]
fn a_cycle_is_listed() {
    let project = Project::new(
        r"
- {name: a, needs: c, approve: {}}
- {name: b, needs: a, approve: {}}
- {name: c, approve: {message: '${{ steps.b.state }}'}}",
    );
    let ran = project.run("run flow --yes").exits(1);
    ran.says("regatta.yaml:10: these steps wait for each other: a → c → b → a");
}

#[test]
fn a_slip_on_the_command_line_is_wrong_usage() {
    let project = Project::new("- {name: only, approve: {}}");
    project
        .run("run flwo")
        .exits(2)
        .says("did you mean `flow`?");
    project
        .run("run flow --yes --var color=red")
        .exits(2)
        .says("did you mean `colour`?");
    project.run("run flow --yes --target east").exits(2);
    project.run("resume --run flow --var colour=red").exits(2);
    project.run("runs").succeeds().says("has never run");
}
