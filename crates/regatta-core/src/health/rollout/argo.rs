//! The rollout of an Argo `Rollout`, whose controller reports a phase and a step of its own.

use serde_json::Value;

use super::{Counts, Phase, Rollout, canary_step, is_stall};
use crate::health::object::{Condition, Field, first_text, generation, observed_generation};

const FAILED: &str = "The Rollout controller reported a failed revision";

pub(in crate::health) fn rollout(object: &Value) -> Rollout {
    let status = &object["status"];
    let counts = Counts::of_replicas(desired_replicas(object), status);
    let message = status["message"].text();

    // Old controllers put a hash here, which may happen to read as a large number.
    if observed_generation(status).is_some_and(|seen| 0 < seen && seen < generation(object)) {
        return counts.unobserved("Rollout");
    }
    let is_invalid =
        |condition: Condition| condition.name() == "InvalidSpec" && condition.is_true();
    if let Some(failure) = Condition::all(status).find(|&it| is_invalid(it) || is_stall(it)) {
        return counts.stalled(first_text([
            failure.message(),
            failure.reason(),
            message,
            FAILED,
        ]));
    }
    if status["abort"].is_true() {
        return counts.stalled(first_text([message, "The Rollout was aborted"]));
    }

    let is_short = counts.desired > 0 && counts.updated.min(counts.available) < counts.desired;
    match status["phase"].text().to_lowercase().as_str() {
        "degraded" | "error" | "failed" | "aborted" => {
            counts.stalled(first_text([message, FAILED]))
        }
        "paused" => counts.paused(detail(object, counts)),
        "progressing" => counts.moving("Rolling out", detail(object, counts)),
        "healthy" => counts.stable("available"),
        _ if is_short => counts.at(Phase::Applying, "Applying change", detail(object, counts)),
        _ => counts.at(Phase::Idle, "Stable", message),
    }
}

/// The canary step that the rollout is at, with its number. A finished rollout is at the last.
pub(in crate::health) fn current_step(object: &Value) -> Option<(usize, &Value)> {
    let steps = object["spec"]["strategy"]["canary"]["steps"].items();
    let index = object["status"]["currentStepIndex"].as_i64()?;
    let index = usize::try_from(index)
        .unwrap_or(0)
        .min(steps.len().checked_sub(1)?);
    Some((index + 1, &steps[index]))
}

/// A rollout that an autoscaler or a `workloadRef` sizes declares no replicas.
fn desired_replicas(object: &Value) -> i64 {
    match object["spec"].get("replicas") {
        Some(replicas) => replicas.count(),
        None => object["status"]["replicas"].count().max(1),
    }
}

fn detail(object: &Value, counts: Counts) -> String {
    let step = current_step(object)
        .map(|(number, step)| format!("Step {number} ({})", canary_step::describe(step)));
    // A service mesh can split traffic with no steps at all.
    let traffic = object["status"]["canary"]["weights"]["canary"]["weight"]
        .as_i64()
        .map(|weight| format!("{weight}% canary traffic"));

    let parts: Vec<_> = [step, Some(counts.progress()), traffic]
        .into_iter()
        .flatten()
        .collect();
    parts.join(" · ")
}
