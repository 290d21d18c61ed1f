//! Finds why an object is unhealthy, from its newest pods, its claims and its events.
//!
//! A message is the identity of a cause: it is the same for every pod that shares the cause, and
//! stays the same while the kubelet retries, so that it can be printed once.

mod container;
mod event;
mod pod;
mod revision;
mod wording;

#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::Value;

use super::object::{Condition, Field, desired_replicas, group_and_kind, is_deleting};
use event::Events;
use revision::Revision;

/// What is in an object's namespace. None of it has to be about the object.
#[derive(Clone, Debug, Default)]
pub struct Surroundings<'a> {
    pub pods: Vec<&'a Value>,
    pub replica_sets: Vec<&'a Value>,
    pub claims: Vec<&'a Value>,
    /// Warning events, as `core/v1` serves them.
    pub events: Vec<&'a Value>,
}

/// One thing that is wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    pub message: String,
    /// How many pods have it. Zero if it is about no pod, as when pods can't be created.
    pub pods: usize,
    pub persistence: Persistence,
    pub logs: Option<LogSource>,
}

/// How likely a cause is to go away by itself. A later variant is less likely to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Persistence {
    /// It may clear by itself.
    Passing,
    /// It keeps recurring, so it will stay unless something else in the release cures it.
    Repeated,
    /// Only a new spec can clear it.
    Permanent,
}

/// The container whose last lines explain a cause.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LogSource {
    pub pod: String,
    pub container: String,
    /// The lines are those of the run before the present one.
    pub previous: bool,
    pub restarts: i64,
}

/// What is wrong with the newest revision of `object`, the most persistent cause first.
pub fn causes(object: &Value, around: &Surroundings) -> Vec<Cause> {
    let revision = Revision::newest(object, around);
    let troubled: Vec<_> = revision
        .pods
        .iter()
        .copied()
        .filter(|pod| !pod::is_well(pod))
        .collect();
    let events = Events::new(&around.events);

    let mut findings = Vec::new();
    for pod in troubled {
        findings.extend(
            pod::findings(pod, &around.claims, &events)
                .into_iter()
                .map(|it| (it, 1)),
        );
    }
    let own = [
        refusal(object, &revision, &events),
        blocked_by_old_pod(object, &revision),
        unprovided(object, &events),
    ];
    findings.extend(own.into_iter().flatten().map(|it| (it, 0)));

    let mut causes = merge(findings);
    if group_and_kind(object) == ("batch", "Job") {
        // A Job declares how often it may crash, and fails by itself after that.
        for crash in causes.iter_mut().filter(|cause| cause.logs.is_some()) {
            crash.persistence = Persistence::Passing;
        }
    }
    causes.sort_by_key(|cause| Reverse((cause.persistence, cause.pods)));
    causes
}

/// One thing that is wrong with one pod or object.
struct Finding {
    /// Findings with the same summary are one cause.
    summary: String,
    /// What only some of the pods may know at a given moment.
    detail: Option<String>,
    persistence: Persistence,
    logs: Option<LogSource>,
}

impl Finding {
    fn new(summary: impl Into<String>) -> Self {
        Self {
            summary: summary.into(),
            detail: None,
            persistence: Persistence::Passing,
            logs: None,
        }
    }

    fn because(self, detail: impl Into<String>) -> Self {
        Self {
            detail: Some(detail.into()).filter(|detail| !detail.is_empty()),
            ..self
        }
    }

    fn lasting(self, persistence: Persistence) -> Self {
        Self {
            persistence,
            ..self
        }
    }
}

/// Each finding comes with the number of pods that it is about. Their order has no effect.
fn merge(findings: Vec<(Finding, usize)>) -> Vec<Cause> {
    let mut groups: BTreeMap<String, Vec<(Finding, usize)>> = BTreeMap::new();
    for (finding, pods) in findings {
        groups
            .entry(finding.summary.clone())
            .or_default()
            .push((finding, pods));
    }

    let merge_group = |(summary, group): (String, Vec<(Finding, usize)>)| {
        let findings = || group.iter().map(|(finding, _)| finding);
        Cause {
            message: match findings().filter_map(|it| it.detail.as_ref()).min() {
                Some(detail) => format!("{summary}: {detail}"),
                None => summary,
            },
            pods: group.iter().map(|(_, pods)| pods).sum(),
            persistence: findings()
                .map(|it| it.persistence)
                .max()
                .unwrap_or(Persistence::Passing),
            logs: findings()
                .filter_map(|it| it.logs.as_ref())
                .min_by_key(|logs| (Reverse(logs.restarts), &logs.pod))
                .cloned(),
        }
    };
    groups.into_iter().map(merge_group).collect()
}

/// Quota or admission keeps the controller from creating pods.
fn refusal(object: &Value, revision: &Revision, events: &Events) -> Option<Finding> {
    let creator = revision.creator?;
    let status = &creator["status"];

    let lacks_pods = match group_and_kind(creator) {
        ("apps", "StatefulSet") => status["replicas"].count() < desired_replicas(object),
        ("apps", "DaemonSet") => {
            status["currentNumberScheduled"].count() < status["desiredNumberScheduled"].count()
        }
        ("batch", "Job") => status["active"].count() < object["spec"]["parallelism"].count().max(1),
        _ => false,
    };
    let message = if let Some(failure) = Condition::holding(status, "ReplicaFailure") {
        failure.message()
    } else if lacks_pods {
        // These kinds have no condition for it. A pod made since the event shows that it is over.
        let event = events.latest(creator, |event| event.reason() == "FailedCreate")?;
        let is_over = revision
            .pods
            .iter()
            .any(|pod| event.is_before(&pod["metadata"]["creationTimestamp"]));
        (!is_over).then_some(event.message())?
    } else {
        return None;
    };
    Some(Finding::new("cannot create pods").because(wording::refusal(message)))
}

/// An ordered `StatefulSet` replaces no pod while one is unready, even if that one is the reason
/// for the change. So a fix or a rollback never arrives by itself.
fn blocked_by_old_pod(object: &Value, revision: &Revision) -> Option<Finding> {
    let is_ordered = group_and_kind(object) == ("apps", "StatefulSet")
        && object["spec"]["podManagementPolicy"] != "Parallel";
    let is_broken =
        |pod: &&Value| !is_deleting(pod) && !pod::findings(pod, &[], &Events::new(&[])).is_empty();

    (is_ordered && revision.old_pods.iter().any(is_broken)).then(|| {
        Finding::new(
            "a broken pod of an earlier revision blocks the rollout; \
                 delete that pod to have it replaced",
        )
    })
}

/// A claim has no volume, or a load balancer no address, and its controller has said why.
fn unprovided(object: &Value, events: &Events) -> Option<Finding> {
    let status = &object["status"];
    let summary = match group_and_kind(object) {
        ("", "PersistentVolumeClaim") if status["phase"] != "Bound" => "cannot get a volume",
        ("", "Service") | ("networking.k8s.io", "Ingress")
            if status["loadBalancer"]["ingress"].items().is_empty() =>
        {
            "cannot get an address"
        }
        _ => return None,
    };
    let event = events.latest(object, |_| true)?;
    Some(Finding::new(summary).because(wording::general(event.message(), &Value::Null)))
}
