//! The status of one release.

use std::fmt::Write;

use anstyle::Style;
use regatta_core::health::{Health, Phase, Verdict};
use regatta_core::printable::line;
use regatta_core::status::State;
use regatta_engine::Status;
use regatta_fleet::Assessed;

use super::plan::{field_rows, tree};
use super::{BAD, FAINT, GOOD, WARN, explanation, heading, name, paint, table, time};

pub fn state(state: State) -> String {
    let style = match state {
        State::Ready => GOOD,
        State::Unreachable | State::Failed => BAD,
        _ => WARN,
    };
    paint(style.bold(), state.word())
}

pub fn status(release: &Assessed, status: &Status) -> String {
    let mut text = format!(
        "{}  {}\n",
        heading(&release.address, ""),
        state(release.state())
    );
    if let Some(revision) = &status.revision {
        let (number, version) = (revision.number, revision.version.short());
        let _ = writeln!(
            text,
            "{}",
            paint(
                FAINT,
                format!(
                    "revision {number} · version {version} · {} · {}",
                    time(revision.started),
                    revision.by
                )
            )
        );
    }
    if let Some(version) = release.waiting_version() {
        let _ = writeln!(
            text,
            "{}",
            paint(FAINT, format!("version {} is waiting", version.short()))
        );
    }
    let message = release.message();
    if !message.is_empty() {
        let _ = writeln!(text, "{}", line(&message));
    }

    let rows: Vec<_> = status
        .sightings
        .iter()
        .map(|seen| health_row(name(&seen.id), &seen.verdict))
        .collect();
    if !rows.is_empty() {
        text.push('\n');
    }
    for (row, sighting) in table(&rows).lines().zip(&status.sightings) {
        let _ = writeln!(text, "{row}");
        for cause in &sighting.explanations {
            let _ = write!(text, "  {} {}", paint(BAD, '!'), explanation(cause, "    "));
        }
    }

    let mut rest = String::new();
    for drifted in &status.departures.drifted {
        let remark = match (drifted.missing, &drifted.fields[..]) {
            (true, _) => "  (deleted)",
            (false, []) if !drifted.id.is_compose() => "  (the release's labels were removed)",
            _ => "",
        };
        let _ = write!(
            rest,
            "{} {}{remark}\n{}",
            paint(WARN, "~ drifted"),
            name(&drifted.id),
            tree(&field_rows(&drifted.fields, true))
        );
    }
    for (id, addition) in &status.departures.additions {
        let _ = writeln!(
            rest,
            "{} {}: {} was added by {}, and stays",
            paint(FAINT, "note:"),
            name(id),
            line(&addition.field),
            line(&addition.by)
        );
    }
    for (id, reason) in &status.departures.unknown {
        let _ = writeln!(
            rest,
            "{} could not be compared: {}: {}",
            paint(WARN, "note:"),
            name(id),
            line(reason)
        );
    }
    for id in &status.kept {
        let _ = writeln!(rest, "= kept {}", name(id));
    }
    if rest.is_empty() {
        text
    } else {
        format!("{text}\n{rest}")
    }
}

/// The object, its health, and its rollout's phase and counts or else the reason.
pub fn health_row(name: String, verdict: &Verdict) -> Vec<String> {
    let style = match verdict.health {
        Health::Healthy => GOOD,
        Health::Degraded => BAD,
        Health::Unknown => FAINT,
        Health::Progressing | Health::Suspended => WARN,
    };
    let how = match &verdict.rollout {
        // Nothing is rolling out, which alone would read as good news.
        Some(rollout) if rollout.phase == Phase::Idle && verdict.health != Health::Healthy => {
            format!("{}; no rollout is under way", verdict.reason)
        }
        Some(rollout) if rollout.detail.is_empty() => rollout.label.to_owned(),
        Some(rollout) => format!("{}: {}", rollout.label, rollout.detail),
        None => verdict.reason.clone(),
    };
    vec![name, paint(style, verdict.health), paint(Style::new(), how)]
}
