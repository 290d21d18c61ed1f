//! Picks the pods of an object's newest revision, since older ones can't explain a new failure.

use serde_json::Value;

use super::Surroundings;
use crate::health::object::{
    Condition, Field, annotation, group_and_kind, is_deleting, is_unobserved, label,
};

#[derive(Default)]
pub(super) struct Revision<'a> {
    /// The object that creates the pods: a `ReplicaSet`, or else the workload itself.
    pub creator: Option<&'a Value>,
    pub pods: Vec<&'a Value>,
    /// The creator's pods of other revisions.
    pub old_pods: Vec<&'a Value>,
}

impl<'a> Revision<'a> {
    pub fn newest(object: &'a Value, around: &Surroundings<'a>) -> Self {
        let status = &object["status"];
        let through_replica_set = |is_newest: &dyn Fn(&Value) -> bool| {
            owned_by(object, &around.replica_sets)
                .find(|set| is_newest(set))
                .map_or_else(Self::default, |set| {
                    Self::made_by(set, around, |_| true).without_replaced_pods()
                })
        };

        match group_and_kind(object) {
            // Until the controller has seen the change, what it calls newest is the old revision.
            ("apps", _) | ("argoproj.io", "Rollout") if is_unobserved(object) => Self::default(),
            ("apps", "Deployment") => {
                let number = "deployment.kubernetes.io/revision";
                through_replica_set(&|set| annotation(set, number) == annotation(object, number))
            }
            ("argoproj.io", "Rollout") => through_replica_set(&|set| {
                status["currentPodHash"] == label(set, "rollouts-pod-template-hash")
            }),
            ("apps", "StatefulSet") => Self::made_by(object, around, |pod| {
                status["updateRevision"] == label(pod, "controller-revision-hash")
            }),
            ("apps", "DaemonSet") => {
                // Its status names no revision, but the API server still numbers its templates.
                let template = annotation(object, "deprecated.daemonset.template.generation");
                Self::made_by(object, around, |pod| {
                    label(pod, "pod-template-generation") == template
                })
            }
            ("batch", "Job") if Condition::holding(status, "Complete").is_some() => Self::default(),
            ("batch", "Job") => Self::made_by(object, around, |_| true),
            ("", "Pod") => Self {
                pods: vec![object],
                ..Self::default()
            },
            _ => Self::made_by(object, around, |_| true).without_replaced_pods(),
        }
    }

    fn made_by(
        creator: &'a Value,
        around: &Surroundings<'a>,
        is_newest: impl Fn(&Value) -> bool,
    ) -> Self {
        let (pods, old_pods) = owned_by(creator, &around.pods)
            .filter(|pod| !is_deleting(pod))
            .partition(|pod| is_newest(pod));
        Self {
            creator: Some(creator),
            pods,
            old_pods,
        }
    }

    /// An evicted pod lingers long after another has taken its place.
    fn without_replaced_pods(mut self) -> Self {
        let is_alive = |pod: &&Value| pod["status"]["phase"] != "Failed";
        if self.pods.iter().any(is_alive) {
            self.pods.retain(is_alive);
        }
        self
    }
}

fn owned_by<'a>(owner: &Value, candidates: &[&'a Value]) -> impl Iterator<Item = &'a Value> {
    let uid = owner["metadata"]["uid"].text();
    candidates.iter().copied().filter(move |candidate| {
        candidate["metadata"]["ownerReferences"]
            .items()
            .iter()
            .any(|reference| reference["uid"] == uid)
    })
}
