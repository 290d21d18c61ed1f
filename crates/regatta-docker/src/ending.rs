//! Tells a container whose work is done from one that was stopped. Both can exit with 0.

use std::time::Duration;

use jiff::Timestamp;
use regatta_core::Result;
use regatta_core::object::text;
use serde_json::json;

use crate::container::{Container, ENDING};
use crate::engine::{Engine, Request};

/// Without a healthcheck, a container has to stay up this long. One that ends sooner is a job.
pub const SETTLING: Duration = Duration::from_secs(2);
/// A busy engine notes an event this long after it happened.
const LATEST_EVENT: Duration = Duration::from_secs(10);
/// The engine's time is known to the second.
const CLOCK_ERROR: Duration = Duration::from_secs(1);

/// Whether a container's work has an end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Never,
    /// It may be a job or a server.
    Possible,
    /// It is a job, whose end nothing waits for.
    Expected,
    Awaited,
}

impl Ending {
    pub fn label(self) -> &'static str {
        match self {
            Self::Never => "never",
            Self::Possible => "possible",
            Self::Expected => "expected",
            Self::Awaited => "awaited",
        }
    }

    /// As it was when the container was made.
    pub fn of(container: &Container) -> Self {
        let mut all = [Self::Possible, Self::Expected, Self::Awaited].into_iter();
        let labelled = all.find(|it| it.label() == container.label(ENDING));
        labelled.unwrap_or(Self::Never)
    }

    /// The engine keeps only its last 256 events, and none over a restart. Without them, what may
    /// have been a server counts as stopped: leaving it down is worse than running a job again.
    pub async fn is_reached_by(self, container: &Container, engine: &Engine) -> Result<bool> {
        if self == Self::Never || container.status() != "exited" || container.exit_code() != 0 {
            return Ok(false);
        }
        let [started, finished]: [Timestamp; 2] = ["StartedAt", "FinishedAt"].map(|key| {
            text(&container.body["State"][key])
                .parse()
                .unwrap_or_default()
        });
        // An engine may date the end of a quick job before its start.
        let finished = finished.max(started);
        let needs_proof =
            self == Self::Possible && finished.duration_since(started).unsigned_abs() >= SETTLING;
        // Asked about a time to come, the engine waits for it. Only a proof is worth that.
        let present = engine.now() + CLOCK_ERROR * u32::from(needs_proof);
        let noted = finished.checked_add(LATEST_EVENT).unwrap_or(finished);
        let until = noted.min(present).max(finished);
        let events = last_events(engine, container.id(), started, until).await?;
        Ok(events.iter().all(|it| it == "die") && !(needs_proof && events.is_empty()))
    }
}

/// What the engine remembers of how a container ended.
async fn last_events(
    engine: &Engine,
    id: &str,
    since: Timestamp,
    until: Timestamp,
) -> Result<Vec<String>> {
    let stamp = |time: Timestamp| format!("{}.{:09}", time.as_second(), time.subsec_nanosecond());
    let request = Request::get(&["events"])
        .filters(&json!({"container": [id], "event": ["kill", "stop", "die"]}))
        .query("since", stamp(since))
        .query("until", stamp(until));
    let reply = engine.send(request).await?;
    Ok(reply
        .stream()
        .map(|it| text(&it["Action"]).to_owned())
        .collect())
}
