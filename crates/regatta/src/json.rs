//! The JSON that scripts rely on. Keys may be added, and none may go.

use regatta_core::Error;
use regatta_core::error::Category;
use regatta_core::plan::{Address, Counts, Plan};
use regatta_core::record::Record;
use regatta_core::status::{State, is_unready};
use regatta_core::wait::Sighting;
use regatta_engine::{Progress, Report, Status};
use serde_json::{Value, json};

pub fn document(summary: Counts, releases: &[Value], error: Option<&Error>) -> Value {
    json!({"summary": summary, "releases": releases, "errors": error.map_or(&[][..], Error::problems)})
}

/// For a command that failed before it had a plan.
pub fn failure(address: Option<Address>, error: &Error) -> Value {
    let state = if error.is(Category::Unreachable) {
        State::Unreachable
    } else {
        State::Failed
    };
    let release = address.map(|address| release(&address, None, state, &error.summary()));
    document(Counts::default(), release.as_slice(), Some(error))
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

/// With a `report`, each change also says what came of it.
pub fn planned(
    plan: &Plan,
    record: Option<&Record>,
    report: Option<&Report>,
    (state, message): &(State, String),
) -> Value {
    let revision = record
        .and_then(Record::current)
        .map(|revision| revision.number);
    let mut release = release(&plan.address, revision, *state, message);
    let changes = plan.changes.iter().enumerate().map(|(at, change)| {
        let mut change = json!(change.preview);
        if let Some(progress) = report.and_then(|report| report.progress.get(at)) {
            change["result"] = json!(match progress {
                Progress::Skipped => "skipped",
                Progress::Started => "unknown",
                Progress::Failed => "failed",
                Progress::Made(_) => "done",
            });
        }
        change
    });
    release["changes"] = changes.collect();
    release["kept"] = json!(plan.kept);
    release["notes"] = json!(plan.notes);
    if let Some(refusal) = &plan.refusal {
        release["refusal"] = json!(refusal.problems().first());
    }
    release
}

pub fn status(address: &Address, status: &Status) -> Value {
    let revision = status.revision.as_ref();
    let mut release = release(
        address,
        revision.map(|revision| revision.number),
        status.state,
        &status.message,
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
    json!({"releases": [release]})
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
