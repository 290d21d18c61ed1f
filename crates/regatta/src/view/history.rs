//! The history of one release by revision, and of a fleet by version.

use regatta_core::plan::Address;
use regatta_core::printable::{line, listed};
use regatta_core::record::{Outcome, Purpose, Revision};
use regatta_fleet::Recorded;

use super::{BAD, BOLD, FAINT, GOOD, WARN, grouped, heading, joined, made, paint, table, time};

pub fn revisions(address: &Address, revisions: &[Revision]) -> String {
    let header = ["REVISION", "VERSION", "STARTED", "OUTCOME", "BY", "WHAT"]
        .map(|title| paint(FAINT, title));
    let row = |revision: &Revision| {
        let purpose = match revision.purpose {
            Purpose::Apply => String::new(),
            Purpose::Rollback { to } => format!("rollback to {to}"),
            Purpose::Destroy => "destroy".to_owned(),
        };
        let what = [
            purpose,
            made(revision.counts),
            remarks(revision),
            line(&revision.message).into_owned(),
        ];
        vec![
            revision.number.to_string(),
            revision.version.short(),
            time(revision.started),
            outcome(revision.outcome),
            line(&revision.by).into_owned(),
            joined(what),
        ]
    };
    let rows: Vec<_> = std::iter::once(header.to_vec())
        .chain(revisions.iter().map(row))
        .collect();
    format!("{}\n{}", heading(address, ""), table(&rows))
}

/// For one app: each version in the order in which it first came, and what became of it.
pub fn versions(records: &[Recorded]) -> String {
    let mut all: Vec<(&Recorded, &Revision)> = (records.iter())
        .flat_map(|record| record.revisions().iter().map(move |it| (record, it)))
        .collect();
    all.sort_by_key(|(_, revision)| revision.started);
    let header =
        ["VERSION", "STARTED", "BY", "OUTCOMES", "NOW ON", "WHAT"].map(|it| paint(FAINT, it));
    let mut rows = vec![header.to_vec()];
    for (version, revisions) in grouped(all, |(_, revision)| revision.version) {
        let first = revisions[0].1;
        let by_target = grouped(&revisions, |(record, _)| record.key);
        let outcomes = by_target
            .values()
            .filter_map(|all| Some(all.last()?.1.outcome));
        let outcomes = grouped(outcomes, |it| it.word());
        let outcomes = outcomes
            .values()
            .map(|all| format!("{} {}", all.len(), outcome(all[0])));
        let has_it = |record: &&Recorded| {
            record
                .revisions()
                .last()
                .is_some_and(|it| it.version == version)
        };
        let live: Vec<_> = records
            .iter()
            .filter(has_it)
            .map(|it| &it.address.target)
            .collect();
        let is_return = |(_, it): &(_, &Revision)| matches!(it.purpose, Purpose::Rollback { .. });
        let returned = revisions
            .iter()
            .any(is_return)
            .then(|| "rolled back to".to_owned());
        let notable = revisions
            .iter()
            .map(|it| it.1)
            .find(|it| it.skipped_gates)
            .unwrap_or(first);
        rows.push(vec![
            version.short(),
            time(first.started),
            line(&first.by).into_owned(),
            joined(outcomes),
            line(&listed(&live)).into_owned(),
            joined([remarks(notable)].into_iter().chain(returned)),
        ]);
    }
    let app = records
        .first()
        .map(|it| paint(BOLD, &it.address.app))
        .unwrap_or_default();
    match rows.len() {
        1 if records.iter().any(|it| it.record.is_err()) => {
            format!("{app} is on no target that could be read\n")
        }
        1 => format!("{app} has not been deployed\n"),
        _ => format!("{app}\n{}", table(&rows)),
    }
}

fn outcome(outcome: Outcome) -> String {
    let style = match outcome {
        Outcome::Healthy | Outcome::Applied => GOOD,
        Outcome::Failed | Outcome::Interrupted => BAD,
        Outcome::Applying | Outcome::Held => WARN,
    };
    paint(style, outcome.word())
}

fn remarks(revision: &Revision) -> String {
    let vars = (revision.provenance.vars.iter())
        .map(|(key, value)| line(&format!("{key}={value}")).into_owned());
    let commit = (revision.provenance.commit.as_ref())
        .map(|it| format!("commit {}", line(it.get(..8).unwrap_or(it))));
    joined(
        commit
            .into_iter()
            .chain(vars)
            .chain(revision.skipped_gates.then(|| paint(WARN, "skipped gates"))),
    )
}
