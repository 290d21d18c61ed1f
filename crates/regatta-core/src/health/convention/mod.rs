//! Guesses the health of a custom resource from the conventions that operators share.
//!
//! Each part of the status gives [`Sign`]s, and the gravest sign decides. Nothing here names a
//! vendor, and a guess never ends a wait as hopeless.

mod conditions;
mod fields;
mod words;

#[cfg(test)]
mod tests;

use serde_json::Value;

use super::Verdict;
use super::object::{Condition, Field, generation, group_and_kind, observed_generation};
use words::Phrase;

/// What one part of a status suggests. A later variant outweighs an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Meaning {
    /// A detail is in order, which is enough if nothing else speaks.
    Fine,
    /// Something is not so yet, which matters unless the object says that it is ready.
    Incomplete,
    /// Something is not so, for a reason that doesn't sound passing. It too yields to `Ready`.
    Amiss,
    Ready,
    /// The object as a whole is not ready, and doesn't say why.
    NotReady,
    /// The object as a whole is not ready, for a reason that doesn't sound passing.
    Refused,
    Busy,
    Paused,
    Broken,
}

#[derive(Debug)]
struct Sign {
    meaning: Meaning,
    reason: String,
}

impl Sign {
    fn new(meaning: Meaning, reason: impl Into<String>) -> Self {
        Self {
            meaning,
            reason: reason.into(),
        }
    }
}

/// Kinds whose names end so run once. For them "running" is not yet the goal.
const RUNS: &[&str] = &[
    "analysis",
    "backup",
    "build",
    "execution",
    "experiment",
    "job",
    "migration",
    "restore",
    "run",
    "task",
    "test",
    "workflow",
];

pub(super) fn judge(object: &Value) -> Verdict {
    let kind = Phrase::new(group_and_kind(object).1);
    let is_scheduled =
        kind.has_any(&["cron", "schedule", "scheduled"]) || !object["spec"]["schedule"].is_null();
    let runs_once = RUNS.contains(&kind.last()) && !is_scheduled;

    let mut signs = conditions::signs(object, runs_once);
    signs.extend(fields::signs(object, runs_once));
    let is_unfinished = is_stale(object)
        || signs
            .iter()
            .any(|sign| matches!(sign.meaning, Meaning::Busy | Meaning::Broken));

    if let Some(switch) = pause_switch(object) {
        let reason = format!("`{switch}` is set");
        return if is_unfinished && !is_scheduled {
            Verdict::held(
                reason,
                format!("unset `{switch}` to let the change through"),
            )
        } else {
            Verdict::resting(reason)
        };
    }
    if is_stale(object) {
        return Verdict::unobserved();
    }

    // Of equally grave signs, the first has the best reason.
    let Some(Sign { meaning, reason }) = signs.into_iter().rev().max_by_key(|sign| sign.meaning)
    else {
        if is_scheduled {
            // Like a `CronJob`, it may have nothing to report before its first run.
            return Verdict::healthy("");
        }
        let has_status = object["status"]
            .as_object()
            .is_some_and(|status| !status.is_empty());
        return Verdict::unanswered(if has_status {
            "its status does not say whether it is ready"
        } else {
            "it has no status"
        });
    };
    match meaning {
        Meaning::Fine | Meaning::Ready => Verdict::healthy(reason),
        Meaning::Incomplete | Meaning::NotReady | Meaning::Busy => Verdict::progressing(reason),
        Meaning::Amiss | Meaning::Refused | Meaning::Broken => Verdict::degraded(reason),
        Meaning::Paused if is_unfinished => Verdict::held(reason, "resume it"),
        Meaning::Paused => Verdict::resting(reason),
    }
}

/// Whether the status says that it was written for an earlier spec.
pub(super) fn is_stale(object: &Value) -> bool {
    let (status, generation) = (&object["status"], generation(object));
    if observed_generation(status).is_some_and(|observed| observed != 0 && observed < generation) {
        return true;
    }
    // Controllers may leave a side condition untouched for many generations.
    match Condition::find(status, "Ready") {
        Some(ready) => ready.predates(generation),
        None => conditions::all_predate(Condition::all(status), generation),
    }
}

/// The field or annotation by which someone told the controller to stop.
fn pause_switch(object: &Value) -> Option<String> {
    let holders = [
        "/spec",
        "/spec/strategy",
        "/spec/updateStrategy",
        "/spec/updateStrategy/rollingUpdate",
        "/spec/runPolicy",
    ];
    let field = holders.into_iter().find_map(|path| {
        let holder = object.pointer(path)?;
        let key = ["pause", "paused", "suspend", "suspended"]
            .into_iter()
            .find(|&key| holder[key].is_true())?;
        Some(format!("{}.{key}", path[1..].replace('/', ".")))
    });

    field.or_else(|| {
        let annotations = object["metadata"]["annotations"].as_object()?;
        let (key, _) = annotations
            .iter()
            .find(|(key, value)| key.ends_with("/paused") && matches!(value.text(), "" | "true"))?;
        Some(key.clone())
    })
}
