//! What a run writes into the record: the revision that it opens, and how it closes it.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use regatta_core::Result;
use regatta_core::desired::Provenance;
use regatta_core::health::Outlook;
use regatta_core::hook::outlasts_a_destroy;
use regatta_core::object::ObjectId;
use regatta_core::plan::{Counts, Plan};
use regatta_core::record::{Entry, Outcome, Purpose, Record, Revision};
use regatta_core::survey::Predecessor;
use regatta_core::wait::Sighting;

use crate::lock::Held;
use crate::{Engine, Prepared, Progress, Report};

/// What a run does to the record.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Bookkeeping {
    Nothing,
    /// It finishes the revision that an earlier run left unfinished.
    Complete,
    NewRevision,
}

pub fn bookkeeping(prepared: &Prepared) -> Bookkeeping {
    let plan = &prepared.plan;
    let Some(record) = prepared.record() else {
        return if plan.purpose == Purpose::Destroy {
            Bookkeeping::Nothing
        } else {
            Bookkeeping::NewRevision
        };
    };
    let listing = |inventory: &[Entry]| {
        inventory
            .iter()
            .map(|entry| (entry.id.clone(), entry.kept))
            .collect::<Vec<_>>()
    };
    if !plan.changes.is_empty()
        || listing(&plan.inventory) != listing(&record.inventory)
        || (record.current().is_some() && plan.agenda != record.hooks)
    {
        return Bookkeeping::NewRevision;
    }
    let digests = |inventory: &[Entry]| {
        inventory
            .iter()
            .map(|entry| entry.digest)
            .collect::<Vec<_>>()
    };
    let has_same_objects = digests(&plan.inventory) == digests(&record.inventory);
    let provenance = &plan.desired.provenance;
    match record.current() {
        None if plan.purpose == Purpose::Destroy => Bookkeeping::Nothing,
        Some(_) if plan.purpose == Purpose::Destroy => Bookkeeping::NewRevision,
        // Only the ignore rules are new. `status` and `rollback` take them from the revision.
        Some(last) if has_same_objects && last.version != plan.version => Bookkeeping::NewRevision,
        // Every target of a fleet names the version, also one that it changes nothing on.
        Some(last) if provenance.version.is_some() && last.version != plan.version => {
            Bookkeeping::NewRevision
        }
        Some(last)
            if provenance.project.is_some()
                && (&provenance.project, provenance.placement)
                    != (&record.project, last.provenance.placement) =>
        {
            Bookkeeping::NewRevision
        }
        Some(last) if last.outcome.is_success() => Bookkeeping::Nothing,
        Some(last) if last.version == plan.version => Bookkeeping::Complete,
        _ => Bookkeeping::NewRevision,
    }
}

fn imported(predecessor: &Predecessor, now: Timestamp) -> Revision {
    let deployed = predecessor.deployed.unwrap_or(now);
    Revision {
        number: 1,
        version: predecessor.desired.version(),
        contents: None,
        provenance: Provenance::default(),
        purpose: Purpose::Apply,
        outcome: if predecessor.has_succeeded {
            Outcome::Applied
        } else {
            Outcome::Failed
        },
        by: "helm".to_owned(),
        started: deployed,
        finished: Some(deployed),
        healthy_since: None,
        skipped_gates: false,
        after_steps: None,
        counts: Counts::default(),
        message: format!("imported from {}", predecessor.name),
    }
}

impl Prepared {
    /// Whether running it would write anything, if only to the record.
    pub fn writes(&self) -> bool {
        bookkeeping(self) != Bookkeeping::Nothing
    }
}

impl Engine<'_> {
    /// The record for the start of a run. `health` is from just before it.
    pub(crate) fn opened(
        &self,
        prepared: &Prepared,
        bookkeeping: Bookkeeping,
        health: Option<&Vec<Sighting>>,
    ) -> Record {
        let (plan, now) = (&prepared.plan, self.driver.now());
        let mut record = prepared
            .record()
            .cloned()
            .unwrap_or_else(|| self.driver.new_record());
        record.revisions = record.history(now);
        let was_watched: HashSet<_> = record
            .inventory
            .iter()
            .filter(|entry| entry.watched)
            .map(|entry| &entry.id)
            .collect();
        let works = |sightings: &Vec<Sighting>| {
            sightings.iter().all(|seen| {
                !was_watched.contains(&seen.id) || seen.verdict.outlook == Outlook::Done
            })
        };
        match record.revisions.last_mut() {
            Some(last) if bookkeeping == Bookkeeping::Complete => {
                (last.outcome, last.healthy_since) = (Outcome::Applying, None);
            }
            // Nobody waited for it, but it has turned out well, so a failure can return to it.
            Some(last) if last.outcome == Outcome::Applied && health.is_some_and(works) => {
                last.outcome = Outcome::Healthy;
            }
            _ => {}
        }
        let imported = plan.predecessor.as_deref().map(|it| imported(it, now));
        record.revisions.extend(imported);
        if bookkeeping == Bookkeeping::NewRevision {
            let contents = match plan.purpose {
                Purpose::Rollback { to } => record.revision(to).ok().and_then(|to| to.contents),
                _ => Some(plan.desired.contents()).filter(|contents| *contents != plan.version),
            };
            // An approval is used up. From here on, the revision shows that the version may be here.
            record
                .gates
                .approval
                .take_if(|it| it.version == plan.version);
            // What has not been touched has nothing new to prove.
            let healthy_since = record.current().and_then(|last| last.healthy_since);
            let inputs = (plan.version, contents.unwrap_or(plan.version));
            let is_same = |last: &&Revision| plan.changes.is_empty() || last.inputs() == inputs;
            let after_steps = record
                .current()
                .filter(is_same)
                .and_then(|last| last.after_steps);
            let provenance = plan.desired.provenance.clone();
            record.project = provenance.project.clone().or(record.project);
            record.push(Revision {
                contents,
                provenance: Provenance {
                    version: None,
                    project: None,
                    ..provenance
                },
                healthy_since: healthy_since.filter(|_| plan.changes.is_empty()),
                skipped_gates: false,
                after_steps,
                number: record.current().map_or(1, |last| last.number + 1),
                version: plan.version,
                purpose: plan.purpose,
                outcome: Outcome::Applying,
                by: self.actor.to_owned(),
                started: now,
                finished: None,
                counts: Counts::default(),
                message: String::new(),
            });
        }
        record.inventory.clone_from(&plan.inventory);
        record.hooks.clone_from(&plan.agenda);
        record
    }

    /// The record for the end of a run.
    pub(crate) fn closed(
        &self,
        mut record: Record,
        plan: &Plan,
        report: &Report,
        unready: &HashSet<ObjectId>,
    ) -> Record {
        let mut inventory: BTreeMap<_, _> = record
            .inventory
            .drain(..)
            .map(|entry| (entry.id.clone(), entry))
            .collect();
        for (change, progress) in plan.changes.iter().zip(&report.progress) {
            match (progress, &change.entry) {
                (Progress::Made(seal), Some(entry)) => inventory.insert(
                    entry.id.clone(),
                    Entry {
                        seal: *seal,
                        ..entry.clone()
                    },
                ),
                (Progress::Made(_), None) => inventory.remove(&change.preview.id),
                _ => None,
            };
        }
        // Without a seal, a Job that failed and was cleaned up runs again.
        for entry in inventory
            .values_mut()
            .filter(|entry| report.outcome == Outcome::Failed && unready.contains(&entry.id))
        {
            entry.seal = None;
        }
        if plan.purpose == Purpose::Destroy && report.outcome.is_success() {
            for hook in &plan.desired.hooks {
                let left = inventory
                    .remove(&hook.id)
                    .filter(|_| outlasts_a_destroy(hook));
                inventory.extend(left.map(|entry| {
                    (
                        hook.id.clone(),
                        Entry {
                            kept: true,
                            ..entry
                        },
                    )
                }));
            }
            record.hooks = None;
        }
        record.inventory = inventory.into_values().collect();

        if let Some(revision) = record.revisions.last_mut() {
            if report.outcome.is_success() {
                record
                    .gates
                    .deletion
                    .take_if(|it| it.version == revision.version);
            }
            revision.outcome = report.outcome;
            revision.finished = Some(self.driver.now());
            revision.healthy_since = (revision.healthy_since.or(revision.finished))
                .filter(|_| report.outcome == Outcome::Healthy);
            if revision.counts == Counts::default() {
                revision.counts = report.counts;
            }
            revision.message = match &report.error {
                Some(error) if report.outcome == Outcome::Failed => error.summary(),
                _ => report.holds.first().cloned().unwrap_or_default(),
            };
        }
        record
    }

    /// A destroyed release keeps a record only for as long as it has kept objects to remember.
    pub(crate) async fn close(
        &self,
        lock: &Held<'_>,
        mut record: Record,
    ) -> Result<Option<Record>> {
        if record
            .current()
            .is_some_and(|last| last.purpose == Purpose::Destroy && last.outcome.is_success())
        {
            self.driver.retain_revisions(&[]).await?;
            record.revisions.clear();
            if record.inventory.is_empty() || self.driver.read_record().await?.is_none() {
                return lock.delete().await.map(|()| None);
            }
        }
        lock.release(record).await.map(Some)
    }
}
