//! Says whether a workload's rollout is moving, and how far it has come.
//!
//! This is not health: a Deployment whose pods are all updated and all crashing is "Stable".

mod argo;
mod canary_step;

#[cfg(test)]
mod tests;

use std::fmt;

use serde::Serialize;
use serde_json::Value;

use super::object::{
    Condition, Field, desired_replicas, first_text, group_and_kind, is_unobserved,
};

pub(super) use argo::{current_step, rollout as of_argo};

/// Where a rollout stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    Idle,
    Applying,
    Progressing,
    Waiting,
    Paused,
    PartitionReached,
    Stalled,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Idle => "idle",
            Self::Applying => "applying",
            Self::Progressing => "progressing",
            Self::Waiting => "waiting",
            Self::Paused => "paused",
            Self::PartitionReached => "partition-reached",
            Self::Stalled => "stalled",
        })
    }
}

/// The rollout of a `Deployment`, `StatefulSet`, `DaemonSet` or Argo `Rollout`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Rollout {
    pub phase: Phase,
    /// A change has begun and has not finished.
    pub active: bool,
    /// It moves only when a person deletes pods.
    pub manual: bool,
    pub label: &'static str,
    pub detail: String,
    pub desired: i64,
    pub updated: i64,
    pub ready: i64,
    pub available: i64,
}

impl Rollout {
    pub(super) fn of(object: &Value) -> Option<Self> {
        match group_and_kind(object) {
            ("apps", "Deployment") => Some(of_deployment(object)),
            ("apps", "StatefulSet") => Some(of_stateful_set(object)),
            ("apps", "DaemonSet") => Some(of_daemon_set(object)),
            ("argoproj.io", "Rollout") => Some(of_argo(object)),
            _ => None,
        }
    }
}

/// A workload's replicas, from which each state of its rollout is built.
#[derive(Clone, Copy)]
struct Counts {
    desired: i64,
    updated: i64,
    ready: i64,
    available: i64,
}

impl Counts {
    fn of_replicas(desired: i64, status: &Value) -> Self {
        Self {
            desired,
            updated: status["updatedReplicas"].count(),
            ready: status["readyReplicas"].count(),
            available: status["availableReplicas"].count(),
        }
    }

    fn at(self, phase: Phase, label: &'static str, detail: impl Into<String>) -> Rollout {
        Rollout {
            phase,
            active: !matches!(
                phase,
                Phase::Idle | Phase::PartitionReached | Phase::Stalled
            ),
            manual: false,
            label,
            detail: detail.into(),
            desired: self.desired,
            updated: self.updated,
            ready: self.ready,
            available: self.available,
        }
    }

    fn progress(self) -> String {
        format!(
            "{}/{} updated · {} available",
            self.updated, self.desired, self.available
        )
    }

    fn unobserved(self, kind: &str) -> Rollout {
        let detail = format!("Waiting for the {kind} controller to observe generation");
        self.at(Phase::Applying, "Applying change", detail)
    }

    fn stable(self, counted_as: &str) -> Rollout {
        let detail = format!("{}/{} {counted_as}", self.available, self.desired);
        self.at(Phase::Idle, "Stable", detail)
    }

    fn scaled_to_zero(self) -> Rollout {
        self.at(Phase::Idle, "Scaled to zero", "No replicas requested")
    }

    fn stalled(self, detail: &str) -> Rollout {
        self.at(Phase::Stalled, "Rollout stalled", detail)
    }

    fn paused(self, detail: impl Into<String>) -> Rollout {
        self.at(Phase::Paused, "Rollout paused", detail)
    }

    /// Under way as `label`, once the new revision has a replica.
    fn moving(self, label: &'static str, detail: String) -> Rollout {
        if self.updated == 0 {
            self.at(Phase::Waiting, "Waiting for new revision", detail)
        } else {
            self.at(Phase::Progressing, label, detail)
        }
    }

    fn on_delete(self, counted_as: &str) -> Rollout {
        if self.updated == self.desired && self.available == self.desired {
            return self.stable(counted_as);
        }
        let detail = format!(
            "OnDelete strategy · {}/{} updated",
            self.updated, self.desired
        );
        Rollout {
            manual: true,
            ..self.at(Phase::Waiting, "Waiting for Pod restart", detail)
        }
    }
}

pub(super) fn of_deployment(deployment: &Value) -> Rollout {
    let (spec, status) = (&deployment["spec"], &deployment["status"]);
    let counts = Counts::of_replicas(desired_replicas(deployment), status);
    let Counts {
        desired,
        updated,
        available,
        ..
    } = counts;

    if is_unobserved(deployment) {
        return counts.unobserved("Deployment");
    }
    if let Some(stall) = Condition::all(status).find(|&condition| is_stall(condition)) {
        return counts.stalled(first_text([stall.message(), "Progress deadline exceeded"]));
    }

    let replicas = status["replicas"].count();
    let has_old = replicas > updated;
    let pending = updated < desired || has_old;
    let recreates = spec["strategy"]["type"] == "Recreate";

    if spec["paused"].is_true() {
        if pending {
            counts.paused(format!("Paused at {updated}/{desired} updated"))
        } else {
            Rollout {
                active: false,
                ..counts.paused("No rollout is pending")
            }
        }
    } else if desired == 0 {
        counts.scaled_to_zero()
    } else if !pending {
        counts.stable("available")
    } else if recreates && updated == 0 && has_old {
        let detail = format!("Waiting for old replicas to stop · {available} available");
        counts.at(Phase::Waiting, "Replacing replicas", detail)
    } else if recreates {
        counts.moving("Replacing replicas", counts.progress())
    } else if updated == replicas {
        counts.moving("Scaling", counts.progress())
    } else {
        counts.moving("Rolling out", counts.progress())
    }
}

pub(super) fn of_stateful_set(set: &Value) -> Rollout {
    let status = &set["status"];
    let counts = Counts {
        available: status["readyReplicas"].count(),
        ..Counts::of_replicas(desired_replicas(set), status)
    };
    let Counts {
        desired,
        updated,
        ready,
        ..
    } = counts;

    let partition = partition(set);
    let target = (desired - partition).max(0);
    let (current, next) = (
        status["currentRevision"].text(),
        status["updateRevision"].text(),
    );
    let has_two_revisions = !current.is_empty() && !next.is_empty() && current != next;

    if is_unobserved(set) {
        counts.unobserved("StatefulSet")
    } else if desired == 0 {
        counts.scaled_to_zero()
    } else if updates_on_delete(set) {
        counts.on_delete("ready")
    } else if updated < target {
        let detail = format!("{updated}/{target} target Pods updated · {ready}/{desired} ready");
        counts.moving("Rolling out", detail)
    } else if partition > 0 && has_two_revisions {
        let detail = format!("{partition}/{desired} Pods intentionally retained");
        counts.at(Phase::PartitionReached, "Partition reached", detail)
    } else {
        counts.stable("ready")
    }
}

pub(super) fn of_daemon_set(set: &Value) -> Rollout {
    let status = &set["status"];
    let counts = Counts {
        desired: status["desiredNumberScheduled"].count(),
        updated: status["updatedNumberScheduled"].count(),
        ready: status["numberReady"].count(),
        available: status["numberAvailable"].count(),
    };

    if is_unobserved(set) {
        counts.unobserved("DaemonSet")
    } else if counts.desired == 0 {
        counts.at(Phase::Idle, "No targets", "Selector matches no nodes")
    } else if updates_on_delete(set) {
        counts.on_delete("available")
    } else if counts.updated == counts.desired {
        counts.stable("available")
    } else {
        counts.moving("Rolling out", counts.progress())
    }
}

pub(super) fn updates_on_delete(set: &Value) -> bool {
    set["spec"]["updateStrategy"]["type"] == "OnDelete"
}

/// How many of a `StatefulSet`'s pods are to keep the old revision.
pub(super) fn partition(set: &Value) -> i64 {
    set["spec"]["updateStrategy"]["rollingUpdate"]["partition"].count()
}

fn is_stall(condition: Condition) -> bool {
    condition.name() == "Progressing"
        && (condition.is_false() || condition.reason() == "ProgressDeadlineExceeded")
}
