//! Reads `rollout` and `schedule`.

use regatta_core::Error;
use regatta_core::path::FieldPath;
use regatta_core::schedule::{Schedule, Window};
use regatta_core::span::Span;
use regatta_core::target::Target;
use regatta_core::wave::{Amount, OnFailure, Rule, Strategy};

use super::findings::{Findings, each};
use super::format::{self, OneOrMany, Text};
use super::spelling::Spellings;
use super::workflows::steps;

pub(super) fn strategy(
    written: &format::Rollout,
    path: &FieldPath,
    spellings: &Spellings,
    findings: &mut Findings,
) -> Strategy {
    let mut strategy = Strategy::default();
    if let Some(format::OnFailure::Rollback) = written.on_failure {
        strategy.on_failure = OnFailure::Rollback;
    }
    if let Some(partitions) = &written.partitions {
        let path = path.field("partitions");
        let size = positive(&path, "size", partitions.size.as_ref(), findings);
        let partitioning = &mut strategy.partitioning;
        partitioning.from = partitions.from.unwrap_or(partitioning.from);
        partitioning.size = size.unwrap_or(partitioning.size);
    }
    if let Some(waves) = &written.waves {
        strategy.rules.clear();
        for (path, wave) in each(waves, &path.field("waves")) {
            let name = &wave.name;
            if name.is_empty() || strategy.rules.iter().any(|rule| rule.name == *name) {
                let error = Error::new(format!("`{name}` cannot name this wave"));
                let hint = "give each wave a name of its own";
                findings.error(&path.field("name"), error.hint(hint));
            }
            strategy.rules.push(rule(wave, &path, spellings, findings));
        }
    }
    strategy
}

/// A slip in the `where` of a canary would send its targets into a later wave.
pub(super) fn note_idle_waves(
    strategy: &Strategy,
    targets: &[Target],
    path: &FieldPath,
    findings: &mut Findings,
) {
    for (path, rule) in each(&strategy.rules, &path.field("waves")) {
        if !targets.is_empty() && !targets.iter().any(|target| rule.selector.matches(target)) {
            findings.note(&path, format!("wave {} matches no target", rule.name));
        }
    }
}

fn rule(
    wave: &format::Wave,
    path: &FieldPath,
    spellings: &Spellings,
    findings: &mut Findings,
) -> Rule {
    let default = Rule::named(&wave.name);
    let selector = findings.parse(path, "where", wave.r#where.as_ref());
    let take = positive(path, "take", wave.take.as_ref(), findings);
    let parallel = positive(path, "parallel", wave.parallel.as_ref(), findings);
    let tolerate = findings.parse(path, "tolerate", wave.tolerate.as_ref().map(|it| &it.0));
    let soak: Option<Span> = findings.parse(path, "soak", wave.soak.as_ref());
    Rule {
        selector: selector.unwrap_or_default(),
        take: take.unwrap_or(default.take),
        parallel: parallel.unwrap_or(default.parallel),
        tolerate: tolerate.unwrap_or(default.tolerate),
        soak: soak.map(|span| span.0),
        approval: wave.approval,
        schedule: schedule(wave.schedule.as_ref(), path, findings),
        before: steps(&wave.before, &path.field("before"), spellings, findings),
        after: steps(&wave.after, &path.field("after"), spellings, findings),
        ..default
    }
}

fn positive(
    parent: &FieldPath,
    key: &str,
    written: Option<&Text>,
    findings: &mut Findings,
) -> Option<Amount> {
    let amount = findings.parse(parent, key, written.map(|text| &text.0))?;
    if let Amount::Count(0) | Amount::Percent(0) = amount {
        let error = Error::new(format!("`{key}` must be more than 0"));
        findings.error(&parent.field(key), error.hint("remove it for the default"));
        return None;
    }
    Some(amount)
}

/// The `schedule` of the target or wave at `parent`.
pub(super) fn schedule(
    written: Option<&OneOrMany<format::Window>>,
    parent: &FieldPath,
    findings: &mut Findings,
) -> Schedule {
    let windows = written.map(|windows| windows.each(&parent.field("schedule")));
    let read = |(path, window): (FieldPath, &format::Window)| {
        let lasts: Option<Span> = findings.parse(&path, "duration", Some(&window.duration));
        let lasts = lasts.map(|span| span.0).unwrap_or_default();
        // Without the zone first, so that each error is at its own key.
        let mut with = |key, zone| {
            let window = Window::new(&window.cron, lasts, zone).map_err(Error::new);
            findings.keep(&path.field(key), window)
        };
        with("cron", None)?;
        with("timeZone", window.time_zone.as_deref())
    };
    Schedule(windows.into_iter().flatten().filter_map(read).collect())
}
