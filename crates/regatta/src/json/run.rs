//! The documents about a workflow's runs.

use regatta_core::run::{Run, Task};
use regatta_workflow::{Failure, Home, Outcome};
use serde_json::{Value, json};

/// Results are for later steps, and stay out of it.
pub fn document(home: &Home<'_>, run: &Run) -> Value {
    let step = |it: &Task| {
        json!({
            "name": it.name, "kind": it.kind, "target": it.target, "state": it.state,
            "message": it.message, "attempts": it.attempts, "started": it.started, "finished": it.finished,
        })
    };
    json!({
        "id": home.id(run), "workflow": home.workflow.name, "number": run.number, "state": run.state,
        "message": run.message, "vars": run.vars, "by": run.by, "started": run.started,
        "finished": run.finished, "steps": run.steps.iter().map(step).collect::<Value>(),
    })
}

/// For a command that fails with no run to show. `word` names a workflow or a run.
pub fn absent(word: &str, is_dry: bool) -> Value {
    json!({
        "id": null, "workflow": word.split('/').next(), "number": null, "state": "failed", "message": "",
        "vars": {}, "by": null, "started": null, "finished": null, "steps": [], "dryRun": is_dry,
    })
}

pub fn ending(home: &Home<'_>, Outcome { run, failures }: &Outcome) -> Value {
    let problems = |failure: &Failure| {
        let each = failure.error.problems().iter().map(|problem| {
            let mut problem = json!(problem);
            (problem["step"], problem["target"]) = (json!(failure.step), json!(failure.target));
            problem
        });
        each.collect::<Vec<_>>()
    };
    let mut document = document(home, run);
    document["errors"] = failures.iter().flat_map(problems).collect();
    document["dryRun"] = json!(false);
    document
}
