//! Whether an object works, and if not, why.
//!
//! [`judge`] reads one object. It asks the first of these that knows the kind: a CEL rule, the code
//! for Kubernetes' own kinds, and the conventions that operators share. [`causes`] looks around an
//! unhealthy object, at its pods and events, for what is wrong.

mod builtin;
mod cause;
mod convention;
mod job;
mod object;
mod rollout;
mod rules;
mod verdict;
mod workload;

#[cfg(test)]
mod tests;

use serde_json::Value;

pub use cause::{Cause, LogSource, Persistence, Surroundings, causes};
pub use rollout::{Phase, Rollout};
pub use rules::{Rule, RuleError, Rules};
pub use verdict::{Health, Outlook, Verdict};
pub use workload::is_unprobed;

use crate::object::is_kubernetes_group;
use object::{Field, group_and_kind, is_deleting};

/// The health of an object, from its own spec and status.
pub fn judge(object: &Value, rules: &Rules) -> Verdict {
    let (group, kind) = group_and_kind(object);

    let verdict = if kind.is_empty() {
        Verdict::new(
            Health::Unknown,
            Outlook::Silent,
            "not a Kubernetes object: it has no kind",
        )
    } else if is_deleting(object) {
        being_deleted(object)
    } else if let Some(rule) = rules.find(group, kind) {
        rule.judge(object)
    } else if let Some(judge) = builtin::judge_of(group, kind) {
        judge(object)
    } else if is_kubernetes_group(group) {
        Verdict::healthy("")
    } else {
        convention::judge(object)
    };

    Verdict {
        rollout: Rollout::of(object),
        ..verdict
    }
}

/// False if the object, as declared, is healthy as soon as it exists.
pub fn needs_watching(declared: &Value, has_status_subresource: bool, rules: &Rules) -> bool {
    let (group, kind) = group_and_kind(declared);

    if let Some(rule) = rules.find(group, kind) {
        !rule.always_passes()
    } else if (group, kind) == ("", "Service") {
        builtin::wants_load_balancer(declared)
    } else if is_kubernetes_group(group) {
        builtin::judge_of(group, kind).is_some()
    } else {
        has_status_subresource
    }
}

fn being_deleted(object: &Value) -> Verdict {
    let finalizers: Vec<_> = object["metadata"]["finalizers"]
        .items()
        .iter()
        .map(Field::text)
        .collect();
    if finalizers.is_empty() {
        Verdict::progressing("being deleted")
    } else {
        Verdict::progressing(format!(
            "being deleted; waiting for {}",
            finalizers.join(", ")
        ))
    }
}
