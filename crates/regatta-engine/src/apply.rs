//! Runs a plan: one write to lock the record and open a revision, the steps, one write to close it.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use regatta_core::error::Category;
use regatta_core::health::Outlook;
use regatta_core::object::ObjectId;
use regatta_core::plan::{Counts, Plan};
use regatta_core::record::{Entry, Outcome, Purpose, Record, Revision};
use regatta_core::status::is_unready;
use regatta_core::wait::Sighting;
use regatta_core::{Error, Result};

use crate::lock::Held;
use crate::monitor::{Monitor, Sightings};
use crate::steps::{self, Progress, Steps, Tally};
use crate::{Engine, Event, Prepared};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Waiting {
    ForHealth,
    No,
    /// Nothing is locked, written or waited for.
    DryRun,
}

#[derive(Clone, Copy)]
pub struct Options {
    pub waiting: Waiting,
    pub timeout: Duration,
}

pub enum Attempt {
    Ran(Box<Report>),
    /// Another run wrote the record after this plan was made. Nothing was changed.
    Overtaken,
}

pub struct Report {
    /// The record as the run left it.
    pub record: Option<Record>,
    pub outcome: Outcome,
    /// What was really done.
    pub counts: Counts,
    /// For each change of the plan.
    pub progress: Vec<Progress>,
    /// What a person has to do, if the release is held.
    pub holds: Vec<String>,
    pub error: Option<Error>,
}

/// What a run does to the record.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Bookkeeping {
    Nothing,
    /// It finishes the revision that an earlier run left unfinished.
    Complete,
    NewRevision,
}

impl Engine<'_> {
    /// An `Err` means that nothing was written. A run that failed later says so in its report.
    pub async fn apply(&self, prepared: &Prepared, options: Options) -> Result<Attempt> {
        let plan = &prepared.plan;
        if let Some(refusal) = &plan.refusal {
            return Err(refusal.clone());
        }
        let waits = options.waiting == Waiting::ForHealth;
        let graph = steps::graph(plan, waits)?;
        let bookkeeping = if options.waiting == Waiting::DryRun {
            Bookkeeping::Nothing
        } else {
            bookkeeping(prepared)
        };
        let last = prepared
            .record()
            .and_then(Record::current)
            .map(|revision| revision.outcome);

        // Watching first shows a missing right before anything is written, and misses no event.
        let was_unhealthy = bookkeeping == Bookkeeping::Complete
            && matches!(last, Some(Outcome::Failed | Outcome::Held));
        let mut sightings: Sightings = if waits || was_unhealthy {
            self.driver.watch(plan.watched.clone())
        } else {
            stream::empty().boxed()
        };
        let first = sightings.try_next().await?.unwrap_or_default();
        if !waits {
            still_unhealthy(plan, &first)?;
        }

        let lock = if bookkeeping == Bookkeeping::Nothing {
            None
        } else {
            let record = self.opened(prepared, bookkeeping, waits.then_some(&first));
            let token = prepared.stored.as_ref().map(|stored| stored.token.clone());
            let Some(lock) = Held::take(self.driver, self.actor, record, token).await? else {
                return Ok(Attempt::Overtaken);
            };
            Some(lock)
        };

        self.report(Event::Began {
            changes: plan.changes.len(),
            watched: if waits { plan.watched.len() } else { 0 },
        });
        let monitor = waits.then(|| Monitor::new(*self, plan, first));
        // What an earlier run wrote may only just have begun to help.
        if let Some(monitor) = monitor
            .as_ref()
            .filter(|_| !matches!(last, Some(Outcome::Healthy | Outcome::Failed)))
        {
            monitor.be_patient();
        }
        let steps = Steps {
            engine: *self,
            plan,
            graph: &graph,
            lock: lock.as_ref(),
            monitor: monitor.as_ref(),
            timeout: options.timeout,
            tally: Mutex::default(),
        };
        let trouble = self.supervise(prepared, &steps, sightings).await;
        self.report(Event::Ended);

        let mut tally = steps
            .tally
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner);
        tally.errors.extend(trouble.err());
        let mut report = self.conclude(prepared, tally, graph.nodes().len(), waits);
        if let Some(lock) = &lock {
            let unready = monitor.as_ref().map(Monitor::unready).unwrap_or_default();
            let record = self.closed(
                lock.record(),
                plan,
                &report,
                &unready.into_iter().map(|(id, _)| id).collect(),
            );
            match self.close(lock, record).await {
                Ok(record) => report.record = record,
                Err(error) => {
                    report.record = Some(lock.record());
                    report.outcome = Outcome::Interrupted;
                    report.error = report.error.or(Some(error));
                }
            }
        }
        Ok(Attempt::Ran(Box::new(report)))
    }

    /// Runs the steps for as long as the lock holds, with the watch beside them.
    async fn supervise(
        &self,
        prepared: &Prepared,
        steps: &Steps<'_>,
        sightings: Sightings<'_>,
    ) -> Result<()> {
        let lost = async {
            match steps.lock {
                Some(lock) => lock.keep().await,
                None => std::future::pending().await,
            }
        };
        let watching = async {
            match steps.monitor {
                Some(monitor) => monitor.follow(sightings).await,
                None => std::future::pending().await,
            }
        };
        let work = async {
            let Some(record) = steps.lock.map(Held::record) else {
                steps.run().await;
                return Ok(());
            };
            let numbers: Vec<u32> = record
                .revisions
                .iter()
                .map(|revision| revision.number)
                .collect();
            let forgot_some = prepared.record().is_some_and(|before| {
                before
                    .revisions
                    .iter()
                    .any(|old| !numbers.contains(&old.number))
            });
            let forget = async {
                if forgot_some {
                    self.driver.retain_revisions(&numbers).await
                } else {
                    Ok(())
                }
            };
            let save_and_run = async {
                // A revision that is live must be one that can be gone back to.
                if let Some(revision) = record
                    .current()
                    .filter(|revision| revision.purpose != Purpose::Destroy)
                {
                    self.driver
                        .save_revision(revision.number, &prepared.plan.desired)
                        .await?;
                }
                steps.run().await;
                Ok(())
            };
            // Old contents that stay for now do no harm, and the next sweep takes them.
            let (ran, _) = futures::join!(save_and_run, forget);
            ran
        };
        tokio::select! {
            biased;
            error = lost => Err(error),
            ran = work => ran,
            never = watching => match never {},
        }
    }

    /// The record for the start of a run. `health` is from just before it.
    fn opened(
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
            Some(last) if bookkeeping == Bookkeeping::Complete => last.outcome = Outcome::Applying,
            // Nobody waited for it, but it has turned out well, so a failure can return to it.
            Some(last) if last.outcome == Outcome::Applied && health.is_some_and(works) => {
                last.outcome = Outcome::Healthy;
            }
            _ => {}
        }
        if bookkeeping == Bookkeeping::NewRevision {
            record.push(Revision {
                number: record.current().map_or(1, |last| last.number + 1),
                version: plan.desired.version(),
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
        record
    }

    fn conclude(&self, prepared: &Prepared, tally: Tally, steps: usize, waited: bool) -> Report {
        let Tally {
            mut progress,
            errors,
            holds,
            passed,
        } = tally;
        let plan = &prepared.plan;
        progress.resize(plan.changes.len(), Progress::Skipped);
        let mut counts = Counts {
            unchanged: plan.unchanged,
            ..Counts::default()
        };
        for (change, _) in plan
            .changes
            .iter()
            .zip(&progress)
            .filter(|(_, progress)| matches!(progress, Progress::Made(_)))
        {
            counts.add(change.preview.action.verb());
        }
        let mut error = Error::all(errors).err();
        let outcome = match &error {
            None if passed == steps && waited => Outcome::Healthy,
            None if passed == steps => Outcome::Applied,
            None if self.cancel.is_cancelled() => {
                error = Some(Error::new("interrupted").hint("run it again to continue"));
                Outcome::Interrupted
            }
            None => Outcome::Held,
            Some(_) => Outcome::Failed,
        };
        let holds = holds
            .into_iter()
            .map(|(id, action)| format!("{id}: {action}"))
            .collect();
        Report {
            record: prepared.record().cloned(),
            outcome,
            counts,
            progress,
            holds,
            error,
        }
    }

    /// The record for the end of a run.
    fn closed(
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
        record.inventory = inventory.into_values().collect();

        if let Some(revision) = record.revisions.last_mut() {
            revision.outcome = report.outcome;
            revision.finished = Some(self.driver.now());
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
    async fn close(&self, lock: &Held<'_>, mut record: Record) -> Result<Option<Record>> {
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
        record.lock = None;
        lock.release(record.clone()).await.map(|()| Some(record))
    }
}

fn bookkeeping(prepared: &Prepared) -> Bookkeeping {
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
    if !plan.changes.is_empty() || listing(&plan.inventory) != listing(&record.inventory) {
        return Bookkeeping::NewRevision;
    }
    match record.current() {
        None if plan.purpose == Purpose::Destroy => Bookkeeping::Nothing,
        Some(_) if plan.purpose == Purpose::Destroy => Bookkeeping::NewRevision,
        Some(last) if last.outcome.is_success() => Bookkeeping::Nothing,
        Some(last) if last.version == plan.desired.version() => Bookkeeping::Complete,
        _ => Bookkeeping::NewRevision,
    }
}

/// Changing nothing does not make a success of a release that failed, even without a wait.
fn still_unhealthy(plan: &Plan, sightings: &[Sighting]) -> Result<()> {
    let unready = sightings.iter().filter(|sighting| is_unready(sighting));
    let error = |sighting: &Sighting| {
        Error::of(
            Category::Unhealthy,
            format!(
                "nothing changed, and it is still not healthy: {}",
                sighting.why()
            ),
        )
        .about(&sighting.id)
    };
    Error::all(unready.map(error)).map_err(|error| error.masked(&plan.mask))
}
