//! Lists the kinds that have a judge in code, and judges those that run no pods.

use serde_json::Value;

use super::object::{Condition, Field, annotation, first_text, is_unobserved};
use super::{Health, Verdict, job, workload};

pub(super) fn judge_of(group: &str, kind: &str) -> Option<fn(&Value) -> Verdict> {
    Some(match (group, kind) {
        ("apps", "Deployment") => workload::deployment,
        ("apps", "StatefulSet") => workload::stateful_set,
        ("apps", "DaemonSet") => workload::daemon_set,
        ("apps", "ReplicaSet") | ("", "ReplicationController") => workload::replica_set,
        ("argoproj.io", "Rollout") => workload::argo_rollout,
        ("batch", "Job") => job::job,
        ("batch", "CronJob") => job::cron_job,
        ("", "Pod") => job::pod,
        ("", "Service") => service,
        ("", "PersistentVolumeClaim") => claim,
        ("networking.k8s.io", "Ingress") => address,
        ("autoscaling", "HorizontalPodAutoscaler") => autoscaler,
        ("policy", "PodDisruptionBudget") => disruption_budget,
        ("apiextensions.k8s.io", "CustomResourceDefinition") => definition,
        ("apiregistration.k8s.io", "APIService") => api_service,
        _ => return None,
    })
}

pub(super) fn wants_load_balancer(service: &Value) -> bool {
    service["spec"]["type"] == "LoadBalancer"
}

fn service(service: &Value) -> Verdict {
    if wants_load_balancer(service) {
        address(service)
    } else {
        Verdict::healthy("")
    }
}

/// Many clusters have nothing that hands out addresses. The controllers that take minutes to do it
/// add a finalizer first, so without one there may be nobody to wait for.
fn address(object: &Value) -> Verdict {
    if let Some(address) = object["status"]["loadBalancer"]["ingress"].items().first() {
        Verdict::healthy(first_text([
            address["hostname"].text(),
            address["ip"].text(),
        ]))
    } else if object["metadata"]["finalizers"].items().is_empty() {
        Verdict::unanswered("no controller has given it an address")
    } else {
        Verdict::progressing("waiting for an address")
    }
}

fn claim(claim: &Value) -> Verdict {
    let provisioner = annotation(claim, "volume.kubernetes.io/storage-provisioner");
    match claim["status"]["phase"].text() {
        "Bound" => Verdict::healthy("bound"),
        "Lost" => Verdict::failed("its volume no longer exists"),
        // A pod that needs the claim does its own waiting, and names the claim as its cause.
        _ if provisioner.is_empty() => {
            Verdict::unanswered("not bound; it may be waiting for the first pod that uses it")
        }
        _ => Verdict::progressing(format!("waiting for {provisioner} to provision a volume")),
    }
}

/// Its controller looks every 15 s and metrics come later still, so only a target that can't be
/// scaled keeps a release waiting.
fn autoscaler(autoscaler: &Value) -> Verdict {
    // `autoscaling/v1` has no field for conditions.
    let annotated = serde_json::from_str(annotation(
        autoscaler,
        "autoscaling.alpha.kubernetes.io/conditions",
    ))
    .map(|conditions: Value| serde_json::json!({"conditions": conditions}));
    let status = annotated.as_ref().unwrap_or(&autoscaler["status"]);

    let unable =
        Condition::denied(status, "AbleToScale").filter(|it| it.reason().starts_with("Failed"));
    let inactive =
        Condition::denied(status, "ScalingActive").filter(|it| it.reason() != "ScalingDisabled");
    if let Some(unable) = unable {
        Verdict::degraded(unable.explanation())
    } else if let Some(inactive) = inactive {
        Verdict::advisory(Health::Degraded, inactive.explanation())
    } else if Condition::holding(status, "AbleToScale").is_some() {
        Verdict::healthy("")
    } else {
        Verdict::advisory(Health::Progressing, "it has not looked at its target yet")
    }
}

/// Never waited for: the pods that it counts belong to workloads, which are.
fn disruption_budget(budget: &Value) -> Verdict {
    let status = &budget["status"];
    let (healthy, needed) = (
        status["currentHealthy"].count(),
        status["desiredHealthy"].count(),
    );
    let failure =
        Condition::denied(status, "DisruptionAllowed").filter(|it| it.reason() == "SyncFailed");

    if status.is_null() || is_unobserved(budget) {
        Verdict::advisory(Health::Progressing, "its pods have not been counted yet")
    } else if let Some(failure) = failure {
        Verdict::advisory(Health::Degraded, failure.explanation())
    } else if healthy < needed {
        Verdict::advisory(
            Health::Degraded,
            format!("{healthy} healthy of the {needed} that it requires"),
        )
    } else {
        Verdict::healthy("")
    }
}

fn definition(definition: &Value) -> Verdict {
    let status = &definition["status"];
    if let Some(refusal) = Condition::denied(status, "NamesAccepted") {
        Verdict::failed(refusal.explanation())
    } else if Condition::holding(status, "Established").is_none() {
        Verdict::progressing("not established yet")
    } else if let Some(flaw) = Condition::holding(status, "NonStructuralSchema") {
        Verdict::advisory(Health::Degraded, flaw.explanation())
    } else {
        Verdict::healthy("established")
    }
}

fn api_service(service: &Value) -> Verdict {
    match Condition::find(&service["status"], "Available") {
        Some(available) if available.is_true() => Verdict::healthy("available"),
        Some(unavailable) => Verdict::progressing(unavailable.explanation()),
        None => Verdict::progressing("not available yet"),
    }
}
