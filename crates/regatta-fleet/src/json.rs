//! Releases as the JSON that scripts rely on. Keys may be added, and none may go.

use regatta_core::Error;
use regatta_core::plan::Address;
use regatta_core::record::Purpose;
use regatta_core::status::{State, is_unready};
use regatta_core::wait::Sighting;
use regatta_engine::Progress;
use serde_json::{Value, json};

use crate::{Assessed, Ending, Planned, Recorded, Severity};

/// Every problem, each with its release.
pub fn errors<'a>(failed: impl Iterator<Item = (&'a Address, &'a Error)>) -> Value {
    let of = |(Address { app, target, .. }, error): (&'a Address, &'a Error)| {
        error.problems().iter().map(move |problem| {
            let mut problem = json!(problem);
            (problem["app"], problem["target"]) = (json!(app), json!(target));
            problem
        })
    };
    failed.flat_map(of).collect()
}

pub fn failed(address: &Address, error: &Error) -> Value {
    release(address, None, State::of_error(error), &error.summary())
}

fn release(address: &Address, revision: Option<u32>, state: State, message: &str) -> Value {
    json!({
        "app": address.app,
        "target": address.target,
        "namespace": address.namespace,
        "revision": revision.unwrap_or(0),
        "state": state,
        "message": message,
        "changes": [],
    })
}

/// With an `ending`, it says what came of the release and of each change.
pub fn planned(planned: &Planned, ending: Option<&Ending>) -> Value {
    let outline = match &planned.outline {
        Ok(outline) => outline,
        Err(error) => return failed(&planned.address, error),
    };
    let ran = match ending {
        Some(Ending::Ran(ran)) => Some(ran),
        _ => None,
    };
    let (state, message) = match (ending, &outline.hold) {
        (Some(Ending::Ran(ran)), _) => ran.state.clone(),
        (Some(Ending::Failed(error)), _) => (State::of_error(error), error.summary()),
        (Some(Ending::Held(hold)), _) | (None, Some(hold)) => (State::Held, hold.to_string()),
        (Some(Ending::Blocked(obstacle)), _) => {
            let is_held = obstacle.severity != Severity::Failure;
            let state = if is_held {
                State::Held
            } else {
                outline.state.0
            };
            (state, format!("it waits, because {}", obstacle.why))
        }
        _ => outline.state.clone(),
    };
    let revision = ran.map_or(outline.live.map(|(number, _)| number), |ran| ran.revision);
    let mut release = release(&planned.address, revision, state, &message);
    let changes = ran.map_or(outline.changes(), |ran| &ran.changes);
    let changes = changes.iter().enumerate().map(|(at, change)| {
        let mut change = json!(change);
        if ending.is_some() {
            change["result"] = json!(match ran.and_then(|ran| ran.progress.get(at)) {
                None | Some(Progress::Skipped) => "skipped",
                Some(Progress::Started) => "unknown",
                Some(Progress::Failed) => "failed",
                Some(Progress::Made(_)) => "done",
            });
        }
        change
    });
    release["changes"] = changes.collect();
    release["kept"] = json!(outline.kept);
    release["notes"] = json!(outline.notes);
    release["wave"] = json!(planned.wave);
    if outline.purpose != Purpose::Destroy {
        release["version"] = json!(outline.version);
    }
    if let Some(refusal) = &outline.refusal {
        release["refusal"] = json!(refusal.problems().first());
    }
    release
}

pub fn status(assessed: &Assessed) -> Value {
    let (address, status) = match &assessed.status {
        Ok(status) => (&assessed.address, status),
        Err(error) => return failed(&assessed.address, error),
    };
    let revision = status.revision.as_ref();
    let mut release = release(
        address,
        revision.map(|revision| revision.number),
        assessed.state(),
        &assessed.message(),
    );
    let departures = &status.departures;
    let with = |id, key: &str, value: Value| {
        let mut object = json!(id);
        object[key] = value;
        object
    };
    release["version"] = json!(revision.map(|revision| revision.version));
    release["objects"] = status.sightings.iter().map(sighting).collect();
    release["unready"] = status
        .sightings
        .iter()
        .filter(|seen| is_unready(seen))
        .map(sighting)
        .collect();
    release["drifted"] = json!(departures.drifted);
    release["additions"] = departures
        .additions
        .iter()
        .map(|(id, addition)| with(id, "addition", json!(addition)))
        .collect();
    release["uncompared"] = departures
        .unknown
        .iter()
        .map(|(id, reason)| with(id, "reason", json!(reason)))
        .collect();
    release["kept"] = json!(status.kept);
    release["waitingVersion"] = json!(assessed.waiting_version());
    release["wave"] = json!(assessed.wave);
    release["gates"] = json!(assessed.record().map(|record| &record.gates));
    release
}

fn sighting(sighting: &Sighting) -> Value {
    let causes = sighting.explanations.iter().map(|explanation| {
        json!({"message": explanation.cause.message, "pods": explanation.cause.pods, "logs": explanation.logs})
    });
    let mut object = json!(sighting.id);
    object["health"] = json!(sighting.verdict.health);
    object["reason"] = json!(sighting.verdict.reason);
    object["rollout"] = json!(sighting.verdict.rollout);
    object["causes"] = causes.collect();
    object
}

pub fn history(record: &Recorded) -> Value {
    let mut release = json!(record.address);
    release["revisions"] = json!(record.revisions());
    release
}
