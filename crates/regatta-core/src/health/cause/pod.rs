//! Finds what keeps one pod from running: no node, no volume, or one of its containers.

use serde_json::Value;

use super::container::Container;
use super::event::{Event, Events};
use super::{Finding, wording};
use crate::health::object::{Condition, Field, first_text};

/// A pod that is well has no cause, whatever its history and its events say.
pub(super) fn is_well(pod: &Value) -> bool {
    let status = &pod["status"];
    status["phase"] == "Succeeded"
        || (status["phase"] == "Running" && Condition::holding(status, "Ready").is_some())
}

pub(super) fn findings(pod: &Value, claims: &[&Value], events: &Events) -> Vec<Finding> {
    let status = &pod["status"];

    if let Some(reason) = status["reason"]
        .as_str()
        .filter(|_| status["phase"] == "Failed")
    {
        let summary = format!("stopped by its node ({reason})");
        return vec![
            Finding::new(summary).because(wording::first_sentence(status["message"].text())),
        ];
    }
    if pod["spec"]["nodeName"].is_null() && Container::all(pod).next().is_none() {
        return unscheduled(pod, claims, events);
    }

    let mut findings: Vec<_> = Container::all(pod)
        .flat_map(|container| container.findings(events))
        .collect();
    if findings.is_empty() && is_being_set_up(pod) {
        findings = setup_failures(pod, events);
    }
    // Two containers may fail to pull one image, which is still one pod.
    findings.sort_by(|a, b| a.summary.cmp(&b.summary));
    findings.dedup_by(|a, b| a.summary == b.summary);
    findings
}

fn unscheduled(pod: &Value, claims: &[&Value], events: &Events) -> Vec<Finding> {
    let refusal = Condition::denied(&pod["status"], "PodScheduled");
    let blames_claim = refusal.is_some_and(|it| it.message().contains("unbound"));

    let unbound: Vec<_> = pod["spec"]["volumes"]
        .items()
        .iter()
        .filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str())
        .filter_map(|name| {
            claims
                .iter()
                .find(|claim| claim["metadata"]["name"] == name)
        })
        .filter(|claim| claim["status"]["phase"] != "Bound")
        .filter_map(|claim| {
            // Unless someone complains, the claim is only waiting for this pod to get a node.
            let complaint = events.latest(claim, |_| true);
            (blames_claim || complaint.is_some()).then(|| {
                let name = wording::general(claim["metadata"]["name"].text(), pod);
                Finding::new(format!("PersistentVolumeClaim {name} is not bound"))
                    .because(wording::general(complaint.map_or("", Event::message), pod))
            })
        })
        .collect();

    match refusal {
        Some(refusal) if unbound.is_empty() => {
            let why = wording::scheduling(first_text([refusal.message(), refusal.reason()]), pod);
            vec![Finding::new("cannot be scheduled").because(why)]
        }
        _ => unbound,
    }
}

/// Volumes and the network come before any container, so one that has started proves them.
fn is_being_set_up(pod: &Value) -> bool {
    let status = &pod["status"];
    status["phase"] == "Pending"
        && Condition::holding(status, "PodReadyToStartContainers").is_none()
        && Container::all(pod).all(|container| container.has_not_begun())
}

fn setup_failures(pod: &Value, events: &Events) -> Vec<Finding> {
    let is_about_volume =
        |event: Event| matches!(event.reason(), "FailedMount" | "FailedAttachVolume");
    let is_about_sandbox = |event: Event| event.reason() == "FailedCreatePodSandBox";

    let Some(latest) = events.latest(pod, |event| {
        is_about_volume(event) || is_about_sandbox(event)
    }) else {
        return Vec::new();
    };
    if is_about_sandbox(latest) {
        return vec![
            Finding::new("cannot set up the pod's sandbox")
                .because(wording::innermost(latest.message(), pod)),
        ];
    }

    // The kubelet also reports that it is tired of waiting, which adds nothing to a reason.
    let mut failures: Vec<_> = events
        .about(pod)
        .filter(|&event| is_about_volume(event) && !event.message().contains("timed out waiting"))
        .collect();
    if failures.is_empty() {
        failures.push(latest);
    }
    failures
        .into_iter()
        .map(|event| Finding::new(wording::mount(event.message(), pod)))
        .collect()
}
