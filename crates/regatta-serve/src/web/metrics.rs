//! The board as Prometheus metrics. Series grow with the apps, never with targets or releases.

use std::fmt;
use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, text};
use prometheus_client::encoding::{EncodeMetric, MetricEncoder};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use regatta_core::Error;
use regatta_core::status::State as ReleaseState;

use super::Site;
use super::refusal::Answer;
use crate::board::{App, Board, Remedy};
use crate::notify::Outcome;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Each has a series even at zero, so that an alert has something to compare.
const STATES: [ReleaseState; 9] = [
    ReleaseState::Unreachable,
    ReleaseState::Failed,
    ReleaseState::Applying,
    ReleaseState::Held,
    ReleaseState::Pending,
    ReleaseState::OutOfSync,
    ReleaseState::NotReady,
    ReleaseState::Drifted,
    ReleaseState::Ready,
];
const ENDINGS: [Outcome; 3] = [Outcome::Done, Outcome::Held, Outcome::Failed];

pub(super) async fn scrape(State(site): State<Site>) -> Answer<impl IntoResponse> {
    let mut registry = Registry::with_prefix("regatta");
    registry.register_collector(Box::new(Readings(site.board())));
    let mut body = String::new();
    text::encode(&mut body, &registry).map_err(|_| Error::new("cannot write the metrics"))?;
    Ok(([(header::CONTENT_TYPE, OPEN_METRICS)], body))
}

struct Readings(Arc<Board>);

impl fmt::Debug for Readings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Readings")
    }
}

impl Collector for Readings {
    fn encode(&self, mut to: DescriptorEncoder) -> fmt::Result {
        source(&self.0, &mut to)?;
        fleet(&self.0, &mut to)?;
        work(&self.0, &mut to)
    }
}

fn source(board: &Board, to: &mut DescriptorEncoder) -> fmt::Result {
    let source = &board.source;
    let help = "Whether the newest state of the source cannot be used.";
    count(source.trouble.is_some(), gauges(to, "source_broken", help)?)?;
    if let Some(checked) = source.checked {
        let help = "When the source was last looked at.";
        let metric = gauges(to, "source_checked_timestamp_seconds", help)?;
        ConstGauge::new(checked.as_second()).encode(metric)?;
    }
    if let Some(commit) = &source.commit {
        let help = "The commit that is served.";
        let mut metric = to.encode_descriptor("source", help, None, MetricType::Info)?;
        metric.encode_info(&[("commit", commit.id.as_str())])?;
    }
    Ok(())
}

fn fleet(board: &Board, to: &mut DescriptorEncoder) -> fmt::Result {
    let help = "Whether every release has been looked at once.";
    count(board.is_ready, gauges(to, "ready", help)?)?;
    let help = "Targets of the project.";
    count(board.targets.len(), gauges(to, "targets", help)?)?;
    let served = board.targets.iter().filter(|it| it.is_served_here).count();
    let help = "Targets that this replica changes.";
    count(served, gauges(to, "targets_served", help)?)?;
    let help = "Releases that the project no longer has.";
    count(board.leftovers.len(), gauges(to, "leftovers", help)?)?;

    let mut releases = gauges(to, "releases", "Releases by app and state.")?;
    for app in &board.apps {
        for state in STATES {
            let labels = [("app", app.name.as_str()), ("state", state.word())];
            let cells = app.cells.iter().filter(|cell| cell.state == state);
            count(cells.count(), releases.encode_family(&labels)?)?;
        }
    }

    let mut by_app = |name, help, value: fn(&App) -> usize| {
        let mut metric = gauges(to, name, help)?;
        board.apps.iter().try_for_each(|app| {
            let labels = [("app", app.name.as_str())];
            count(value(app), metric.encode_family(&labels)?)
        })
    };
    let help = "Releases that wait for an approval.";
    by_app("releases_awaiting_approval", help, |app| {
        let remedies = app.cells.iter().filter_map(|cell| cell.remedy);
        remedies.filter(|it| *it == Remedy::Approve).count()
    })?;
    let help = "Whether this replica is rolling the app out.";
    by_app("app_rolling", help, |app| app.is_rolling.into())
}

fn work(board: &Board, to: &mut DescriptorEncoder) -> fmt::Result {
    let counters = &board.counters;
    for (name, help, value) in [
        ("commits", "New commits.", counters.commits),
        (
            "broken_commits",
            "Commits that could not be used.",
            counters.broken_commits,
        ),
        ("drift_repairs", "Repairs of drift.", counters.drift_repairs),
    ] {
        let metric = to.encode_descriptor(name, help, None, MetricType::Counter)?;
        ConstCounter::new(value).encode(metric)?;
    }
    let help = "Rollouts by how they ended.";
    let mut rollouts = to.encode_descriptor("rollouts", help, None, MetricType::Counter)?;
    ENDINGS
        .into_iter()
        .map(Outcome::word)
        .try_for_each(|ending| {
            let value = counters.rollouts.get(ending).copied().unwrap_or(0);
            ConstCounter::new(value).encode(rollouts.encode_family(&[("ending", ending)])?)
        })
}

fn gauges<'a>(
    to: &'a mut DescriptorEncoder,
    name: &'a str,
    help: &str,
) -> Result<MetricEncoder<'a>, fmt::Error> {
    to.encode_descriptor(name, help, None, MetricType::Gauge)
}

fn count(value: impl Into<usize>, metric: MetricEncoder) -> fmt::Result {
    ConstGauge::new(i64::try_from(value.into()).unwrap_or(i64::MAX)).encode(metric)
}
