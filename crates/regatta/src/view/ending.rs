//! How a run ended: that of one release, and that of a fleet.

use std::fmt::Write;
use std::time::Duration;

use regatta_core::gate::{Hold, Scope};
use regatta_core::plan::{Address, Counts};
use regatta_core::printable::line;
use regatta_core::record::{Outcome, Purpose};
use regatta_fleet::{Aim, Ended, Ending, Outline, Ran, Rollout, Severity};

use super::{
    BAD, BOLD, FAINT, GOOD, WARN, counts, grouped, joined, made, paint, releases, seconds,
};

/// The last line of a run: how it ended, and what was really done.
pub fn release(address: &Address, outline: &Outline, ran: &Ran, dry_run: bool) -> String {
    let subject = (ran.revision).map_or("The release".to_owned(), |it| format!("Revision {it}"));
    let is_destroy = outline.purpose == Purpose::Destroy;
    let (style, how) = match ran.outcome {
        _ if dry_run => (BOLD, "Dry run, nothing was written".to_owned()),
        Outcome::Applied | Outcome::Healthy if is_destroy && ran.had_record => {
            (GOOD, "Destroyed".to_owned())
        }
        Outcome::Applied | Outcome::Healthy if is_destroy => (
            WARN,
            format!(
                "There is no release {} {}",
                address.app,
                address.whereabouts()
            ),
        ),
        Outcome::Applied if ran.changes.is_empty() => return String::new(),
        Outcome::Applied => (GOOD, format!("{subject} applied")),
        Outcome::Healthy => (GOOD, format!("{subject} is healthy")),
        Outcome::Held => (WARN, format!("{subject} is held")),
        Outcome::Failed if ran.changes.is_empty() => (BAD, format!("{subject} is not healthy")),
        Outcome::Failed => (BAD, format!("{subject} failed")),
        Outcome::Interrupted | Outcome::Applying => (BAD, format!("{subject} was interrupted")),
    };
    let has_changes = !ran.changes.is_empty();
    let left = ran.changes.len().saturating_sub(ran.counts.changes());
    let kept = outline.kept.len();
    let parts = [
        Some(paint(style.bold(), how)),
        has_changes.then(|| counts(ran.counts, "d")),
        (left > 0).then(|| format!("{left} not made")),
        (has_changes && kept > 0).then(|| format!("{kept} kept")),
        Some(seconds(ran.took)),
    ];
    let gap = if has_changes { "\n" } else { "" };
    let mut text = format!("{gap}{}\n", joined(parts.into_iter().flatten()));
    for hold in &ran.holds {
        let _ = writeln!(text, "  {}", line(hold));
    }
    text
}

/// The last lines of a rollout: what did not get its turn and why, and what was done.
pub fn rollout(
    rollout: &Rollout,
    ended: &[Ended],
    done: Counts,
    dry_run: bool,
    took: Duration,
) -> String {
    let all = || rollout.releases.iter().zip(ended);
    let mut text = String::from("\n");
    let held = all().filter_map(|(it, ended)| match &ended.ending {
        Ending::Held(hold) => Some((&it.address, self::held(hold))),
        _ => None,
    });
    for (why, all) in grouped(held, |(_, why)| why.clone()) {
        let _ = write!(
            text,
            "{} {}  {why}",
            paint(WARN, "‖"),
            paint(BOLD, releases(all.iter().map(|it| it.0)))
        );
    }
    let blocked = all().filter_map(|(it, ended)| match &ended.ending {
        Ending::Blocked(obstacle) => Some((&it.address, &obstacle.why)),
        _ => None,
    });
    for (why, all) in grouped(blocked, |(_, why)| *why) {
        let all = paint(BOLD, releases(all.iter().map(|it| it.0)));
        let _ = writeln!(
            text,
            "· {all}  {}",
            paint(FAINT, format!("not reached, because {why}"))
        );
    }
    let worst = all()
        .filter_map(|(it, ended)| ended.ending.obstacle(&it.address))
        .map(|it| it.severity)
        .max();
    let (style, how) = match (worst, &rollout.order.aim) {
        (Some(Severity::Failure), _) => (BAD, "Failed"),
        _ if dry_run => (BOLD, "Dry run, nothing was written"),
        (Some(_), _) => (WARN, "Held"),
        (None, _) if done.changes() == 0 => return String::new(),
        (None, Aim::Apply) => (GOOD, "Rolled out"),
        (None, Aim::Rollback(_)) => (GOOD, "Rolled back"),
        (None, Aim::Destroy) => (GOOD, "Destroyed"),
    };
    let words = all().filter_map(|(_, Ended { ending, undone })| {
        Some(match (ending, undone) {
            (_, Some((_, Ending::Ran(ran)))) if ran.outcome.is_success() => "rolled back",
            (Ending::Ran(ran), _) if ran.changes.is_empty() && ran.outcome.is_success() => {
                return None;
            }
            (Ending::Ran(_), _) if dry_run => "tried",
            (Ending::Ran(ran), _) if ran.revision.is_none() && ran.outcome.is_success() => {
                "destroyed"
            }
            (Ending::Ran(ran), _) => ran.outcome.word(),
            (Ending::Untouched, _) => return None,
            (Ending::Held(_), _) => "held",
            (Ending::Blocked(_), _) => "not reached",
            (Ending::Failed(_) | Ending::Overtaken, _) => "failed",
        })
    });
    let words = grouped(words, |word| *word);
    let words: Vec<_> = words
        .iter()
        .map(|(word, all)| format!("{} {word}", all.len()))
        .collect();
    let releases = if words.is_empty() {
        String::new()
    } else {
        format!("releases: {}", words.join(", "))
    };
    text + &joined([
        paint(style.bold(), how),
        releases,
        made(done),
        seconds(took),
    ]) + "\n"
}

/// Why a release is held, and what lifts that.
pub fn held(hold: &Hold) -> String {
    let remedy = match hold {
        Hold::Approval { wave, .. } => {
            format!("run `regatta approve --wave {wave}`, then apply again")
        }
        Hold::Paused(pause) => {
            let flags = match pause.scope {
                Scope::Release => "--app NAME --target NAME".to_owned(),
                scope => format!("--{scope} NAME"),
            };
            format!("run `regatta resume {flags}`, then apply again")
        }
        Hold::Deletion(_) => "run `regatta approve`, or pass --allow-mass-delete".to_owned(),
        Hold::PausedInFile(_) => "take `paused` out, then apply again".to_owned(),
        Hold::Schedule { .. } => "apply again then".to_owned(),
    };
    format!(
        "{} {}; {}\n",
        paint(WARN, "held:"),
        line(&hold.to_string()),
        line(&remedy)
    )
}
