//! Reads the plain fields of a status: phase words, ready flags, error texts and replica counts.

use serde_json::Value;

use super::words::{Phrase, Tone};
use super::{Meaning, Sign};
use crate::health::object::{Field, first_text};

/// How far below the status its parts are looked for.
const MAX_DEPTH: usize = 2;

/// A key with one of these words is about the past or about a wish, and not about the present.
const NOT_THE_PRESENT: &[&str] = &[
    "conditions",
    "desired",
    "events",
    "history",
    "last",
    "previous",
    "spec",
    "target",
    "timestamps",
    "transitions",
];

const STATE_KEYS: &[&str] = &["compliant", "health", "phase", "result", "state", "status"];
const ERROR_KEYS: &[&str] = &["err", "error", "errors", "failure"];

/// Flags that are false while work goes on, and flags that are false only when it went wrong.
const READY_FLAGS: &[&str] = &["available", "ready", "synced"];
const SUCCESS_FLAGS: &[&str] = &["healthy", "pass", "succeeded", "success", "valid"];

/// Good states that an object may reach before it works.
const MILESTONES: &[&str] = &[
    "accepted",
    "configured",
    "created",
    "deployed",
    "initialized",
    "provisioned",
    "registered",
    "started",
];

/// Keys for how many replicas there should be, each with keys that must reach that number.
const COUNTS: &[(&str, &[&str])] = &[
    (
        "replicas",
        &[
            "readyReplicas",
            "availableReplicas",
            "updatedReplicas",
            "updatedReadyReplicas",
        ],
    ),
    ("desiredReplicas", &["readyReplicas", "availableReplicas"]),
    (
        "desiredNumberScheduled",
        &["numberReady", "updatedNumberScheduled"],
    ),
    ("instances", &["readyInstances"]),
    ("members", &["readyMembers"]),
    ("size", &["ready"]),
    ("desired", &["ready"]),
];

pub(super) fn signs(object: &Value, runs_once: bool) -> Vec<Sign> {
    let status = &object["status"];
    let mut signs = Vec::new();

    read(status, true, runs_once, &mut signs);
    signs.extend(counts(&object["spec"], status));
    visit_parts(status, &mut |part| {
        read(part, false, runs_once, &mut signs);
        signs.extend(counts(&Value::Null, part));
    });
    signs
}

/// Calls `visit` with each object nested in a status, such as a component, a shard or a parent.
pub(super) fn visit_parts<'a>(status: &'a Value, visit: &mut impl FnMut(&'a Value)) {
    fn descend<'a>(holder: &'a Value, depth: usize, visit: &mut impl FnMut(&'a Value)) {
        for (key, value) in holder.as_object().into_iter().flatten() {
            let parts = match value {
                Value::Array(items) => items.as_slice(),
                Value::Object(_) => std::slice::from_ref(value),
                _ => continue,
            };
            if Phrase::new(key).has_any(NOT_THE_PRESENT) {
                continue;
            }
            for part in parts {
                visit(part);
                if depth < MAX_DEPTH {
                    descend(part, depth + 1, visit);
                }
            }
        }
    }
    descend(status, 1, visit);
}

/// `is_whole` tells the status itself from one of its parts.
fn read(holder: &Value, is_whole: bool, runs_once: bool, signs: &mut Vec<Sign>) {
    for (key, value) in holder.as_object().into_iter().flatten() {
        let name = Phrase::new(key);
        if name.has_any(NOT_THE_PRESENT) {
            continue;
        }

        if STATE_KEYS.contains(&name.last()) && value.is_string() {
            // `phase` is about the whole object, and `backupPhase` about a part of it.
            let is_own =
                STATE_KEYS.contains(&name.first()) || matches!(name.first(), "current" | "overall");
            let meaning = state(value.text(), is_whole && is_own, runs_once);
            let reason = match first_text([holder["message"].text(), holder["reason"].text()]) {
                "" => format!("{key} is {}", value.text()),
                message => format!("{}: {message}", value.text()),
            };
            signs.extend(meaning.map(|meaning| Sign::new(meaning, reason)));
        } else if let Some(flag) = value.as_bool().filter(|_| is_whole) {
            signs.extend(
                flagged(&name, flag).map(|meaning| Sign::new(meaning, format!("{key} is {flag}"))),
            );
        } else if is_whole
            && name.has_any(ERROR_KEYS)
            && !name.has_any(&["domain", "domains", "time"])
        {
            signs.extend(error_text(value).map(|error| Sign::new(Meaning::Broken, error)));
        }
    }
}

fn state(text: &str, is_whole: bool, runs_once: bool) -> Option<Meaning> {
    let phrase = Phrase::new(text);
    Some(match phrase.tone()? {
        Tone::Good if runs_once && phrase.has_any(&["active", "created", "running", "started"]) => {
            Meaning::Busy
        }
        Tone::Good if is_whole && !phrase.has_any(MILESTONES) => Meaning::Ready,
        Tone::Good => Meaning::Fine,
        Tone::Lacking if is_whole => Meaning::NotReady,
        Tone::Lacking => Meaning::Incomplete,
        Tone::Busy => Meaning::Busy,
        Tone::Paused => Meaning::Paused,
        Tone::Bad => Meaning::Broken,
    })
}

fn flagged(name: &Phrase, flag: bool) -> Option<Meaning> {
    let (if_true, if_false) = if READY_FLAGS.contains(&name.first()) {
        (Meaning::Ready, Meaning::NotReady)
    } else if SUCCESS_FLAGS.contains(&name.first()) {
        (Meaning::Ready, Meaning::Refused)
    } else if name.last() == "ready" {
        (Meaning::Fine, Meaning::Incomplete)
    } else {
        return None;
    };
    Some(if flag { if_true } else { if_false })
}

/// An error may be a string, an object with a message, or a list of either.
fn error_text(error: &Value) -> Option<&str> {
    let error = error.items().first().unwrap_or(error);
    Some(first_text([error.text(), error["message"].text()])).filter(|text| !text.is_empty())
}

fn counts(spec: &Value, status: &Value) -> Option<Sign> {
    COUNTS.iter().find_map(|&(goal, progress)| {
        let goal = spec[goal].as_i64().or(status[goal].as_i64())?;
        let (reached, key) = progress
            .iter()
            .filter_map(|&key| Some((status[key].as_i64()?, key)))
            .min()?;
        // Go leaves out a zero, so updated replicas alone don't show that any is ready.
        let any_ready = progress
            .iter()
            .any(|&key| key != "updatedReplicas" && status[key].count() > 0);

        let meaning = if reached < goal {
            Meaning::Busy
        } else if any_ready || goal == 0 {
            Meaning::Fine
        } else {
            Meaning::Incomplete
        };
        Some(Sign::new(meaning, format!("{key} is {reached} of {goal}")))
    })
}
