//! Reads conditions: whether each type is good or bad to have, and what its reason adds.

use serde_json::Value;

use super::words::{Phrase, Tone, tone};
use super::{Meaning, Sign, fields};
use crate::health::object::{Condition, Field, generation};

/// Types that speak for the whole object. Only the first that an object has does so.
const SUMMARIES: &[&str] = &[
    "Ready",
    "Available",
    "Healthy",
    "Succeeded",
    "Successful",
    "Complete",
    "Completed",
];

/// A type with one of these words gives advice or history, and holds for healthy objects too.
const ASIDES: &[&str] = &["deprecated", "last", "upgradeable", "warning", "warnings"];

pub(super) fn signs(object: &Value, runs_once: bool) -> Vec<Sign> {
    let (status, generation) = (&object["status"], generation(object));
    let own = latest(status);
    let summary = SUMMARIES
        .iter()
        .find_map(|name| own.iter().find(|it| it.name().eq_ignore_ascii_case(name)))
        .map(|it| it.name());

    // Routes and policies have a list for each parent, and gateways one for each listener.
    let mut of_parts = Vec::new();
    fields::visit_parts(status, &mut |part| of_parts.extend(latest(part)));

    let mut signs = Vec::new();
    if own.is_empty() && all_predate(of_parts.iter().copied(), generation) {
        signs.push(Sign::new(
            Meaning::Busy,
            "waiting for its controller to see the change",
        ));
    }
    // With `Issuing` true and `Ready` false for the same reason, that reason is the work at hand.
    let is_being_worked_on = |unmet: Condition| {
        unmet.is_false()
            && own
                .iter()
                .any(|work| is_work(*work) && work.reason() == unmet.reason())
    };

    let ranked = own.iter().map(|&it| (it, Some(it.name()) == summary));
    for (condition, is_summary) in ranked.chain(of_parts.iter().map(|&it| (it, false))) {
        if !condition.predates(generation)
            && !is_being_worked_on(condition)
            && let Some(meaning) = meaning(condition, is_summary, runs_once)
        {
            signs.push(Sign::new(meaning, describe(condition)));
        }
    }
    signs
}

/// Whether there are conditions, and all were written for an earlier spec.
pub(super) fn all_predate<'a>(
    conditions: impl Iterator<Item = Condition<'a>>,
    generation: i64,
) -> bool {
    let mut conditions = conditions.peekable();
    conditions.peek().is_some() && conditions.all(|condition| condition.predates(generation))
}

/// The conditions that are in force. Some operators append where they should replace, and some
/// keep a log of the states that they have been in, each of them "true".
fn latest(status: &Value) -> Vec<Condition<'_>> {
    let mut latest: Vec<Condition> = Vec::new();
    for condition in Condition::all(status) {
        latest.retain(|earlier| earlier.name() != condition.name());
        latest.push(condition);
    }

    let has_repeats = latest.len() < Condition::all(status).count();
    let names_states = latest.iter().any(|it| it.name() == "ready");
    if (has_repeats || names_states) && latest.iter().all(|it| it.is_true()) {
        latest.drain(..latest.len() - 1);
    }
    latest
}

fn meaning(condition: Condition, is_summary: bool, runs_once: bool) -> Option<Meaning> {
    let name = Phrase::new(condition.name());
    if name.has_any(ASIDES) {
        return None;
    }
    let reason = tone(condition.reason());

    match name.tone() {
        Some(Tone::Bad) => condition.is_true().then_some(Meaning::Broken),
        Some(Tone::Paused) => condition.is_true().then_some(Meaning::Paused),
        Some(Tone::Lacking) => condition.is_true().then(|| unmet(condition, true)),
        Some(Tone::Busy) if is_work(condition) => Some(work(condition, runs_once)),
        Some(Tone::Good) if condition.is_true() => Some(match reason {
            Some(Tone::Bad) if is_summary => Meaning::Broken,
            _ if is_summary => Meaning::Ready,
            Some(Tone::Busy) => Meaning::Incomplete,
            // Operators built on Ansible are `Running` while they work, and `Successful` after.
            _ if condition.name() == "Running"
                && (runs_once || condition.reason() == "Running") =>
            {
                Meaning::Incomplete
            }
            _ => Meaning::Fine,
        }),
        Some(Tone::Good) => Some(unmet(condition, is_summary)),
        // The type has no polarity, so only the reason can tell.
        Some(Tone::Busy) | None => match reason? {
            Tone::Good if condition.is_true() => Some(Meaning::Fine),
            Tone::Bad if condition.name() == "Progressing" => Some(Meaning::Broken),
            Tone::Bad => Some(Meaning::Amiss),
            Tone::Busy if !condition.is_true() => Some(Meaning::Incomplete),
            _ => None,
        },
    }
}

/// Whether it says that work is under way, as `Reconciling` does and `PodsScheduled` does not.
fn is_work(condition: Condition) -> bool {
    let name = Phrase::new(condition.name());
    condition.is_true() && name.tone() == Some(Tone::Busy) && !name.last().ends_with("ed")
}

fn work(condition: Condition, runs_once: bool) -> Meaning {
    let reason = Phrase::new(condition.reason());
    let is_a_step = runs_once
        || condition.reason() == "Running"
        || reason.has_any(&["created", "started", "updated"]);
    match reason.tone() {
        // As on a Deployment, `Progressing` may stay true after the work is done.
        Some(Tone::Good) if !is_a_step => Meaning::Fine,
        Some(Tone::Paused) => Meaning::Paused,
        Some(Tone::Bad) if reason.has_any(&["error", "failed", "failure"]) => Meaning::Broken,
        _ => Meaning::Busy,
    }
}

/// What it means that something good is not so.
fn unmet(condition: Condition, is_summary: bool) -> Meaning {
    let stated = tone(condition.0["status"].text());
    let is_undecided = !condition.is_false() && !condition.is_true() && stated != Some(Tone::Bad);
    let is_informational = condition.0["severity"] == "Info";

    let reason = if condition.0["severity"] == "Error" {
        Some(Tone::Bad)
    } else {
        tone(condition.reason())
    };
    let hint = match (reason, tone(condition.message())) {
        (Some(Tone::Lacking | Tone::Good) | None, told @ Some(Tone::Bad | Tone::Busy)) => told,
        _ => reason,
    };
    // `Accepted` being false is a refusal even with no reason given, unlike `Ready` being false.
    let is_bare = condition.explanation() == condition.name()
        && tone(&format!("not {}", condition.name())) != Some(Tone::Bad);
    let sounds_passing = is_undecided
        || is_informational
        || is_bare
        || matches!(hint, Some(Tone::Busy | Tone::Lacking));

    match (is_summary, sounds_passing) {
        (true, _) if hint == Some(Tone::Paused) => Meaning::Paused,
        (true, true) => Meaning::NotReady,
        (true, false) if hint == Some(Tone::Bad) => Meaning::Broken,
        (true, false) => Meaning::Refused,
        (false, true) => Meaning::Incomplete,
        (false, false) if reason == Some(Tone::Bad) => Meaning::Broken,
        (false, false) => Meaning::Amiss,
    }
}

fn describe(condition: Condition) -> String {
    let name = condition.name();
    let state = if condition.is_true() {
        name.to_owned()
    } else if condition.is_false() {
        format!("not {name}")
    } else {
        format!("{name} is undecided")
    };
    match condition.explanation() {
        explanation if explanation == name => state,
        explanation => format!("{state}: {explanation}"),
    }
}
