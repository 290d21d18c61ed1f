//! The health of kinds that may run to an end: Jobs, `CronJob`s and bare Pods.

use serde_json::Value;

use super::cause::{Persistence, Surroundings, causes};
use super::object::{Condition, Field, first_text};
use super::{Health, Verdict};
use crate::pod::keeps_running;

pub(super) fn job(job: &Value) -> Verdict {
    let status = &job["status"];

    // `FailureTarget` settles the outcome while the last pods are still being stopped.
    let failure = Condition::holding(status, "Failed")
        .or_else(|| Condition::holding(status, "FailureTarget"));
    if let Some(failure) = failure {
        Verdict::failed(failure.explanation())
    } else if Condition::holding(status, "Complete").is_some() {
        Verdict::healthy("complete")
    } else if job["spec"]["suspend"].is_true() {
        Verdict::held("suspended", "set `spec.suspend` to false to let it run")
    } else {
        let [active, succeeded, failed] =
            ["active", "succeeded", "failed"].map(|key| status[key].count());
        Verdict::progressing(format!(
            "{active} running, {succeeded} succeeded, {failed} failed"
        ))
    }
}

/// Never waited for: its next run may be a month away, and its last one used an earlier spec.
pub(super) fn cron_job(cron_job: &Value) -> Verdict {
    let status = &cron_job["status"];
    let last_run_failed = status["active"].items().is_empty()
        && status["lastSuccessfulTime"].text() < status["lastScheduleTime"].text();

    if cron_job["spec"]["suspend"].is_true() {
        Verdict::resting("suspended")
    } else if last_run_failed {
        Verdict::advisory(Health::Degraded, "its last run did not succeed")
    } else {
        Verdict::healthy("")
    }
}

pub(super) fn pod(pod: &Value) -> Verdict {
    let status = &pod["status"];
    let phase = status["phase"].text();
    if phase == "Succeeded" {
        return Verdict::healthy("complete");
    }

    let runs_to_an_end = !keeps_running(&pod["spec"]);
    let is_ready = phase == "Running" && Condition::holding(status, "Ready").is_some();
    let is_scheduled = Condition::denied(status, "PodScheduled").is_none();

    match causes(pod, &Surroundings::default()).into_iter().next() {
        Some(cause) if phase == "Failed" || cause.persistence == Persistence::Permanent => {
            Verdict::failed(cause.message)
        }
        _ if phase == "Failed" => Verdict::failed(first_text([status["message"].text(), "failed"])),
        Some(cause) if is_scheduled => Verdict::degraded(cause.message),
        // An autoscaler may be adding a node.
        Some(cause) => Verdict::progressing(cause.message),
        None if is_ready && runs_to_an_end => Verdict::progressing("running, and not yet complete"),
        None if is_ready => Verdict::healthy("ready"),
        None if phase == "Running" => Verdict::progressing("running, and not yet ready"),
        None => Verdict::progressing("starting"),
    }
}
