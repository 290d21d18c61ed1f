//! The plan of a fleet, with equal releases shown once.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::sync::Arc;

use regatta_core::fragment::Fragment;
use regatta_core::plan::Address;
use regatta_core::printable::{count, line, listed};
use regatta_core::record::Purpose;
use regatta_core::span::Span;
use regatta_core::wave::Wave;
use regatta_fleet::{Aim, Fleet, Outline, Planned, Rollout};

use super::{BAD, BOLD, FAINT, WARN, grouped, heading, joined, note, paint, plan, releases};

/// Stands for each target's own name in changes that differ by nothing else.
const EACH_TARGET: &str = "‹target›";

/// New objects that differ in more ways than this between targets are shown as one group.
const MOST_VARIANTS: usize = 4;

type Member<'a> = (&'a Planned, &'a Outline);

/// Releases of one app that get the same changes.
pub struct Group {
    pub heading: String,
    pub body: String,
}

pub fn plan(fleet: &Fleet, rollout: &Rollout) -> String {
    if let (
        true,
        [
            Planned {
                address,
                outline: Ok(outline),
                ..
            },
        ],
    ) = (fleet.is_one_release(), &rollout.releases[..])
    {
        return plan::plan(address, outline);
    }
    let mut parts: Vec<String> = (groups(rollout).iter())
        .map(|Group { heading, body }| format!("{heading}\n{body}"))
        .collect();
    parts.push(remarks(fleet, rollout));
    parts.push(summary(rollout));
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

pub fn groups(rollout: &Rollout) -> Vec<Group> {
    let shown = outlines(rollout).filter(|(_, outline)| {
        !outline.changes().is_empty() || !outline.kept.is_empty() || !outline.notes.is_empty()
    });
    let equal = grouped(shown, |(release, outline)| {
        let kept: Vec<_> = outline.kept.iter().map(|it| &it.id).collect();
        let changes = Arc::as_ptr(outline.changes());
        (
            &release.address.app,
            changes,
            kept,
            &outline.notes,
            purpose(outline),
        )
    });
    let bodies = equal.into_values().map(|members| {
        let outline = members[0].1;
        (plan::changes(outline) + &plan::notes(outline), members)
    });
    let alike = grouped(bodies, |(body, members)| {
        let (Planned { address, .. }, outline) = members[0];
        let pattern = match members.len() {
            1 => without_name(body, &address.target),
            _ => body.clone(),
        };
        (&address.app, purpose(outline), pattern)
    });
    let mut groups = Vec::new();
    for ((.., pattern), all) in alike {
        let body = if all.len() == 1 { &all[0].0 } else { &pattern };
        let members: Vec<Member> = all.iter().flat_map(|it| it.1.iter().copied()).collect();
        let variants = grouped(members.iter().copied(), |(_, outline)| outline.created);
        if variants.len() > MOST_VARIANTS {
            groups.push(Group::new(
                &members,
                body,
                "the same objects, with values of their own, on",
            ));
        } else {
            groups.extend(
                variants
                    .values()
                    .map(|it| Group::new(it, body, "the same on")),
            );
        }
    }
    groups
}

/// `eu-1` is not in `eu-10`.
fn without_name(text: &str, target: &str) -> String {
    let mut parts = text.split(target);
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |text, rest| {
        let before = console::strip_ansi_codes(&text[text.rfind('\n').unwrap_or(0)..]).into_owned();
        let goes_on =
            rest.starts_with(char::is_alphanumeric) || before.ends_with(char::is_alphanumeric);
        text + if goes_on { target } else { EACH_TARGET } + rest
    })
}

impl Group {
    fn new(members: &[Member], body: &str, likeness: &str) -> Self {
        let (Planned { address, .. }, purpose) = (members[0].0, purpose(members[0].1));
        let how_many = match members.len() {
            1 => {
                let body = body.replace(EACH_TARGET, &line(&address.target));
                return Self {
                    heading: heading(address, &purpose),
                    body,
                };
            }
            2 => "both".to_owned(),
            3 => "all three".to_owned(),
            all => format!("all {all}"),
        };
        let targets: Vec<_> = members.iter().map(|(it, _)| &it.address.target).collect();
        let remark = joined([purpose, format!("{likeness} {how_many}")]);
        let (app, targets) = (paint(BOLD, &address.app), paint(BOLD, listed(&targets)));
        Self {
            heading: format!("{app} → {targets} {}", paint(FAINT, format!("({remark})"))),
            body: body.to_owned(),
        }
    }
}

/// The waves, what is held, and what is left over.
pub fn remarks(fleet: &Fleet, rollout: &Rollout) -> String {
    let mut text = String::new();
    let changing: HashSet<_> = (rollout.releases.iter().filter(|it| it.has_changes()))
        .map(|it| it.app)
        .collect();
    let courses = (rollout.courses.iter())
        .filter(|it| rollout.order.aim == Aim::Apply && changing.contains(&Some(it.app)))
        .filter(|it| it.waves.len() > 1 || it.waves.iter().any(|wave| wave.rule.has_steps()))
        .map(|it| {
            (
                &fleet.project.apps[it.app].name,
                it.waves
                    .iter()
                    .map(|it| wave(fleet, it))
                    .collect::<Vec<_>>(),
            )
        });
    for (waves, apps) in grouped(courses, |(_, waves)| waves.clone()) {
        let apps: Vec<_> = apps.iter().map(|it| it.0).collect();
        let _ = write!(
            text,
            "{} {}\n{}",
            paint(FAINT, "waves of"),
            paint(BOLD, listed(&apps)),
            plan::tree(&waves)
        );
    }
    let held = outlines(rollout)
        .filter_map(|(it, outline)| Some((&it.address, outline.hold.as_ref()?.to_string())));
    for (hold, all) in grouped(held, |(_, hold)| hold.clone()) {
        let all = paint(BOLD, releases(all.iter().map(|it| it.0)));
        let _ = writeln!(text, "{} {all}: {}", paint(WARN, "held:"), line(&hold));
    }
    let is_renamed = |it: &Outline| {
        it.changes().is_empty() && it.live.is_some_and(|(_, live)| live != it.version)
    };
    let renamed = outlines(rollout)
        .filter(|(_, it)| it.writes && it.purpose == Purpose::Apply && is_renamed(it));
    for all in grouped(renamed, |(it, _)| it.app).values() {
        let (names, version) = (
            releases(all.iter().map(|it| &it.0.address)),
            all[0].1.version.short(),
        );
        text += &note(&format!(
            "{names}: version {version} changes nothing, and is only recorded"
        ));
    }
    text.extend(rollout.notes.iter().map(|it| note(it)));
    text + &leftovers(&rollout.leftovers)
}

pub fn leftovers(all: &[Address]) -> String {
    let mut text = String::new();
    for ((_, namespace), all) in grouped(all, |it| (&it.app, &it.namespace)) {
        let place = if namespace.is_empty() {
            String::new()
        } else {
            format!(" (namespace {namespace})")
        };
        let _ = writeln!(
            text,
            "{} {}{} is no longer in the file; `apply --prune-leftovers` destroys it",
            paint(WARN, "left over:"),
            paint(BOLD, releases(all.into_iter())),
            paint(FAINT, place),
        );
    }
    text
}

pub fn summary(rollout: &Rollout) -> String {
    let changing: Vec<_> = rollout
        .releases
        .iter()
        .filter(|it| it.has_changes())
        .collect();
    let counted = if changing.is_empty() {
        Vec::from_iter(&rollout.releases)
    } else {
        changing.clone()
    };
    let targets: HashSet<_> = counted
        .iter()
        .filter(|it| it.outline.is_ok())
        .map(|it| it.target)
        .collect();
    let mut waves = HashMap::<_, HashSet<_>>::new();
    for release in changing {
        waves.entry(release.app).or_default().insert(&release.wave);
    }
    let waves = waves
        .values()
        .map(HashSet::len)
        .max()
        .filter(|&most| most > 1);
    let waves = waves
        .map(|most| format!(" in {most} waves"))
        .unwrap_or_default();
    let kept = outlines(rollout).map(|(_, it)| it.kept.len()).sum();
    let failed = Some(rollout.errors().count()).filter(|&failed| failed > 0);
    let failed = failed.map(|failed| {
        paint(
            BAD,
            format!("{} could not be planned", count(failed, "release")),
        )
    });
    let planned = [
        plan::summary(rollout.counts(), kept),
        format!("across {}{waves}", count(targets.len(), "target")),
    ];
    let planned = planned
        .into_iter()
        .filter(|_| !targets.is_empty() || failed.is_none());
    let changes = outlines(rollout).flat_map(|(_, it)| it.changes().iter());
    format!(
        "{}\n{}",
        joined(planned.chain(failed.clone())),
        plan::operation_counts(changes)
    )
}

fn outlines<'a>(rollout: &'a Rollout) -> impl Iterator<Item = Member<'a>> + Clone {
    (rollout.releases.iter()).filter_map(|it| Some((it, it.outline.as_ref().ok()?)))
}

/// Revision numbers differ between targets.
fn purpose(outline: &Outline) -> String {
    match outline.purpose {
        Purpose::Rollback { .. } => format!("back to version {}", outline.version.short()),
        _ => plan::purpose(outline),
    }
}

fn wave(fleet: &Fleet, wave: &Wave) -> String {
    let (rule, size) = (wave.rule, wave.targets.len());
    let targets: Vec<_> = wave
        .targets
        .iter()
        .map(|&at| &fleet.project.targets[at].name)
        .collect();
    let steps = |when: &str, steps: &[Fragment]| {
        let names: Vec<_> = steps
            .iter()
            .filter_map(|it| it.written["name"].as_str())
            .collect();
        (!names.is_empty()).then(|| format!("{when} runs {}", listed(&names)))
    };
    let terms = [
        rule.approval.then(|| "after an approval".to_owned()),
        (!rule.schedule.0.is_empty()).then(|| "within its window".to_owned()),
        steps("first", &rule.before),
        (wave.partition_size < size).then(|| format!("in partitions of {}", wave.partition_size)),
        (wave.parallel < wave.partition_size.min(size))
            .then(|| format!("{} at a time", wave.parallel)),
        (wave.tolerate > 0).then(|| format!("{} may fail", wave.tolerate)),
        steps("then", &rule.after),
        rule.soak.map(|soak| format!("soaks for {}", Span(soak))),
    ];
    let terms = paint(FAINT, joined(terms.into_iter().flatten()));
    format!("{}: {}  {terms}", line(&rule.name), line(&listed(&targets)))
        .trim_end()
        .to_owned()
}
