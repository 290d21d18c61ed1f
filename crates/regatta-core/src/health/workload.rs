//! The health of kinds that keep replicas running.
//!
//! A workload is healthy when its controller has seen this spec, enough replicas are updated and
//! available, and no old one is left.

use serde_json::Value;

use super::object::{Condition, Field, annotation, desired_replicas, first_text, is_unobserved};
use super::rollout::{self, Phase};
use super::{Health, Outlook, Verdict};
use crate::pod;

/// Whether its pods count as available the moment they start, and so also between crashes.
pub fn is_unprobed(object: &Value) -> bool {
    let spec = pod::spec(object);
    let containers = spec["containers"].items();
    let has_probe = |container: &Value| {
        container["readinessProbe"].is_object() || container["startupProbe"].is_object()
    };
    !containers.is_empty()
        && !containers.iter().any(has_probe)
        && pod::keeps_running(spec)
        && object["spec"]["replicas"] != 0
        && object["spec"]["minReadySeconds"].count() == 0
}

pub(super) fn deployment(deployment: &Value) -> Verdict {
    let status = &deployment["status"];
    let rollout = rollout::of_deployment(deployment);
    let replicas = Replicas {
        desired: rollout.desired,
        to_update: rollout.desired,
        existing: status["replicas"].count(),
        updated: rollout.updated,
        available: rollout.available,
    };

    match rollout.phase {
        Phase::Applying => Verdict::unobserved(),
        Phase::Stalled if missed_its_deadline(deployment) => Verdict::failed(rollout.detail),
        Phase::Stalled => Verdict::degraded(rollout.detail),
        Phase::Paused if rollout.active => Verdict::held(
            format!(
                "paused with {}/{} updated",
                rollout.updated, rollout.desired
            ),
            format!(
                "resume it with `kubectl rollout resume deployment/{}`",
                address(deployment)
            ),
        ),
        Phase::Paused if replicas.shortfall().is_none() => {
            Verdict::resting("paused, with nothing to roll out")
        }
        _ => replicas.verdict_unless_refused(status),
    }
}

pub(super) fn stateful_set(set: &Value) -> Verdict {
    if is_unobserved(set) {
        return Verdict::unobserved();
    }
    let status = &set["status"];
    let rollout = rollout::of_stateful_set(set);

    // With a single revision, old controllers count its pods as current and not as updated.
    let has_one_revision = status["currentRevision"] == status["updateRevision"];
    let current = if has_one_revision {
        status["currentReplicas"].count()
    } else {
        0
    };
    let replicas = Replicas {
        desired: rollout.desired,
        to_update: (rollout.desired - rollout::partition(set)).max(0),
        existing: status["replicas"].count(),
        updated: rollout.updated.max(current),
        // Unlike the ready count, this one honours `minReadySeconds`.
        available: status
            .get("availableReplicas")
            .map_or(rollout.ready, Field::count),
    };

    if rollout::updates_on_delete(set) {
        replicas.verdict_on_delete()
    } else if rollout.phase == Phase::PartitionReached && replicas.shortfall().is_none() {
        Verdict::healthy(format!(
            "partition reached with {}/{} updated; \
             lower `spec.updateStrategy.rollingUpdate.partition` to update the rest",
            replicas.updated, replicas.desired
        ))
    } else {
        replicas.verdict()
    }
}

pub(super) fn daemon_set(set: &Value) -> Verdict {
    // With no status, the desired count of zero would pass for "no node matches".
    if is_unobserved(set) || set["status"]["desiredNumberScheduled"].is_null() {
        return Verdict::unobserved();
    }
    let rollout = rollout::of_daemon_set(set);
    let replicas = Replicas {
        desired: rollout.desired,
        to_update: rollout.desired,
        existing: set["status"]["currentNumberScheduled"].count(),
        updated: rollout.updated,
        available: rollout.available,
    };

    if rollout.desired == 0 {
        Verdict::healthy("no node matches")
    } else if rollout::updates_on_delete(set) {
        replicas.verdict_on_delete()
    } else {
        replicas.verdict()
    }
}

/// Also a `ReplicationController`, which has the same status.
pub(super) fn replica_set(set: &Value) -> Verdict {
    if is_unobserved(set) {
        return Verdict::unobserved();
    }
    let status = &set["status"];
    let replicas = Replicas {
        desired: desired_replicas(set),
        to_update: 0,
        existing: status["replicas"].count(),
        updated: status["replicas"].count(),
        available: status["availableReplicas"].count(),
    };
    replicas.verdict_unless_refused(status)
}

pub(super) fn argo_rollout(object: &Value) -> Verdict {
    let status = &object["status"];
    let rollout = rollout::of_argo(object);

    let template_generation = annotation(object, "rollout.argoproj.io/workload-generation");
    let template_unobserved = !object["spec"]["workloadRef"].is_null()
        && template_generation != status["workloadObservedGeneration"].text();
    let reports_phase = !status["phase"].text().is_empty();
    if template_unobserved || (rollout.phase == Phase::Applying && reports_phase) {
        return Verdict::unobserved();
    }

    if rollout.phase == Phase::Stalled {
        // A spec is also invalid while a Service or a template that it names is still to come.
        let invalid = Condition::holding(status, "InvalidSpec").is_some();
        return if invalid {
            Verdict::degraded(rollout.detail)
        } else {
            Verdict::failed(rollout.detail)
        };
    }
    if rollout.phase == Phase::Paused
        || object["spec"]["paused"].is_true()
        || !status["pauseConditions"].items().is_empty()
    {
        return argo_pause(object, rollout.detail);
    }

    let is_promoted = [
        &status["stableRS"],
        &status["canary"]["stableRS"],
        &status["blueGreen"]["activeSelector"],
    ]
    .into_iter()
    .all(|stable| stable.text().is_empty() || *stable == status["currentPodHash"]);
    let is_settled = is_promoted && status["replicas"].count() <= rollout.updated;
    if rollout.phase == Phase::Idle && (reports_phase || is_settled) {
        Verdict::healthy(rollout.detail)
    } else {
        Verdict::progressing(first_text([
            &rollout.detail,
            "waiting for the new revision to be promoted",
        ]))
    }
}

fn argo_pause(object: &Value, detail: String) -> Verdict {
    let blue_green = &object["spec"]["strategy"]["blueGreen"];
    let step_is_timed = rollout::current_step(object).is_some_and(|(_, step)| {
        let duration = &step["pause"]["duration"];
        !duration.is_null() && duration != ""
    });
    let promotes_itself = blue_green.is_object() && blue_green["autoPromotionEnabled"] != false;
    let is_inconclusive = object["status"]["pauseConditions"]
        .items()
        .iter()
        .any(|pause| pause["reason"].text().starts_with("Inconclusive"));

    if (step_is_timed || promotes_itself) && !is_inconclusive && !object["spec"]["paused"].is_true()
    {
        Verdict::new(Health::Suspended, Outlook::Wait, detail)
    } else {
        let action = format!(
            "promote it with `kubectl argo rollouts promote {}`",
            address(object)
        );
        Verdict::held(first_text([&detail, "paused"]), action)
    }
}

/// Whether the progress deadline passed for this spec. After a return to an earlier revision, the
/// controller reports the new generation while still showing the timeout of the one it left.
fn missed_its_deadline(deployment: &Value) -> bool {
    let Some(condition) = Condition::find(&deployment["status"], "Progressing") else {
        return false;
    };
    // The API writes these times in UTC to the second, so they sort as text.
    let timed_out = condition.0["lastUpdateTime"].text();
    let written_since = deployment["metadata"]["managedFields"]
        .items()
        .iter()
        .any(|write| write["subresource"].is_null() && write["time"].text() > timed_out);

    condition.reason() == "ProgressDeadlineExceeded" && !written_since
}

/// The object as `kubectl` takes it.
fn address(object: &Value) -> String {
    let name = object["metadata"]["name"].text();
    match object["metadata"]["namespace"].text() {
        "" => name.to_owned(),
        namespace => format!("{name} -n {namespace}"),
    }
}

/// What a workload has, against its goal.
struct Replicas {
    desired: i64,
    /// Fewer than `desired` under a partition.
    to_update: i64,
    existing: i64,
    updated: i64,
    available: i64,
}

impl Replicas {
    fn shortfall(&self) -> Option<String> {
        let Self {
            desired,
            to_update,
            existing,
            updated,
            available,
        } = *self;
        if updated < to_update {
            Some(format!(
                "{updated}/{to_update} updated, {available} available"
            ))
        } else if available < desired {
            Some(format!("{available}/{desired} available"))
        } else if existing > desired {
            Some(format!("{} left to stop", pods(existing - desired)))
        } else {
            None
        }
    }

    fn verdict(&self) -> Verdict {
        match self.shortfall() {
            Some(shortfall) => Verdict::progressing(shortfall),
            None if self.desired == 0 => Verdict::healthy("scaled to zero"),
            None => Verdict::healthy(format!("{}/{} available", self.available, self.desired)),
        }
    }

    /// Degraded if it falls short while quota or admission refuses its pods.
    fn verdict_unless_refused(&self, status: &Value) -> Verdict {
        match (
            self.shortfall(),
            Condition::holding(status, "ReplicaFailure"),
        ) {
            // The condition's message names a new pod at every attempt, so `causes` rewords it.
            (Some(shortfall), Some(_)) => {
                Verdict::degraded(format!("{shortfall}; its pods are refused"))
            }
            _ => self.verdict(),
        }
    }

    /// Old pods that work are healthy, but the change has not reached them and never will by itself.
    fn verdict_on_delete(&self) -> Verdict {
        let old = self.existing.min(self.desired) - self.updated;
        if old <= 0 {
            return self.verdict();
        }
        let health = if self.available < self.desired {
            Health::Progressing
        } else {
            Health::Healthy
        };
        Verdict::new(
            health,
            Outlook::Held(format!(
                "delete {} of the old revision; `OnDelete` replaces none by itself",
                pods(old)
            )),
            format!(
                "{}/{} updated, {} available",
                self.updated, self.desired, self.available
            ),
        )
    }
}

fn pods(count: i64) -> String {
    if count == 1 {
        "1 pod".to_owned()
    } else {
        format!("{count} pods")
    }
}
