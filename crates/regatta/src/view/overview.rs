//! The status of a fleet: a table of apps by targets, and below it all that is not ready.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;

use regatta_core::digest::Digest;
use regatta_core::printable::{line, listed};
use regatta_core::status::State;
use regatta_fleet::{Assessed, Overview};

use super::rollout::leftovers;
use super::status::{state, status};
use super::{BOLD, FAINT, WARN, grouped, joined, paint, releases, table};

/// Without a terminal to measure.
const WIDTH: usize = 160;

pub fn overview(overview: &Overview) -> String {
    let all = &overview.releases[..];
    let mut parts = match all {
        [only] => vec![detail(only)],
        _ => vec![grid(all).unwrap_or_else(|| tally(all)), troubles(all)],
    };
    let mut rest = String::new();
    for why in grouped(&overview.obstacles, |(_, it)| &it.why).keys() {
        let _ = writeln!(rest, "{} {}", paint(WARN, "held up:"), line(why));
    }
    parts.push(rest + &leftovers(&overview.leftovers));
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

pub fn detail(release: &Assessed) -> String {
    match &release.status {
        Ok(found) => status(release, found),
        Err(_) => troubles(std::slice::from_ref(release)),
    }
}

/// `None` if the targets do not fit side by side.
fn grid(all: &[Assessed]) -> Option<String> {
    let width = console::Term::stdout()
        .size_checked()
        .map_or(WIDTH, |(_, width)| width.into());
    let targets: BTreeMap<_, _> = all
        .iter()
        .map(|it| (it.key.target, &it.address.target))
        .collect();
    let header = ["APP", "VERSION"]
        .into_iter()
        .chain(targets.values().map(|it| it.as_str()));
    let mut rows = vec![header.map(|title| paint(FAINT, title)).collect::<Vec<_>>()];
    for of_app in all.chunk_by(|a, b| a.key.app == b.key.app) {
        let states: HashMap<_, _> = of_app
            .iter()
            .map(|it| (it.key.target, it.state()))
            .collect();
        let cell = |target| {
            states
                .get(target)
                .map_or_else(|| paint(FAINT, "-"), |&it| state(it))
        };
        rows.push(
            lead(of_app)
                .into_iter()
                .chain(targets.keys().map(cell))
                .collect(),
        );
    }
    Some(table(&rows)).filter(|text| {
        text.lines()
            .all(|row| console::measure_text_width(row) <= width)
    })
}

/// For each app, how many targets are in each state.
fn tally(all: &[Assessed]) -> String {
    let mut rows = vec![
        ["APP", "VERSION", "TARGETS"]
            .map(|title| paint(FAINT, title))
            .to_vec(),
    ];
    for of_app in all.chunk_by(|a, b| a.key.app == b.key.app) {
        let mut states = grouped(of_app, |it| it.state());
        states.sort_keys();
        let states = states
            .iter()
            .rev()
            .map(|(&it, all)| format!("{} {}", all.len(), state(it)));
        rows.push(lead(of_app).into_iter().chain([joined(states)]).collect());
    }
    table(&rows)
}

fn lead(of_app: &[Assessed]) -> [String; 2] {
    let live = || of_app.iter().find_map(Assessed::live_version);
    let version = of_app.iter().find_map(|it| it.version).or_else(live);
    [
        paint(BOLD, &of_app[0].address.app),
        version.map_or("-".to_owned(), Digest::short),
    ]
}

fn troubles(all: &[Assessed]) -> String {
    let notable = all
        .iter()
        .filter(|it| it.state() != State::Ready || it.hold.is_some() || it.owes_steps);
    let groups = grouped(notable, |it| {
        // An outage is the target's, whatever the app.
        let app = Some(it.key.app).filter(|_| it.state() != State::Unreachable);
        let versions = it
            .waiting_version()
            .map(|waiting| (it.live_version(), waiting));
        // The number of a revision would set every target apart.
        let is_behind = it.state() == State::OutOfSync && it.ahead.is_none();
        let message = if is_behind {
            "the source has changed".to_owned()
        } else {
            it.message()
        };
        (app, it.state(), versions, message)
    });
    let mut text = String::new();
    for ((_, found, versions, message), all) in groups {
        let versions = versions.map(|(live, waiting)| {
            let live = live.map_or("nothing".to_owned(), Digest::short);
            paint(
                FAINT,
                format!("  (has {live}, {} is waiting)", waiting.short()),
            )
        });
        let names = paint(BOLD, releases(all.iter().map(|it| &it.address)));
        let _ = writeln!(
            text,
            "{names}  {}{}",
            state(found),
            versions.unwrap_or_default()
        );
        let drifted = all
            .iter()
            .flat_map(|it| &it.status)
            .flat_map(|it| &it.departures.drifted);
        let drifted: Vec<_> = grouped(drifted, |it| it.id.to_string())
            .into_keys()
            .collect();
        let drifted = (!drifted.is_empty()).then(|| format!("drifted: {}", listed(&drifted)));
        for row in [message].into_iter().chain(drifted) {
            let _ = writeln!(text, "  {}", line(&row));
        }
    }
    text
}
