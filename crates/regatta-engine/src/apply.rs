//! Runs a plan: one write to lock the record and open a revision, the steps, one write to close it.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use regatta_core::error::Category;
use regatta_core::health::Outlook;
use regatta_core::object::ObjectId;
use regatta_core::plan::{Counts, Plan};
use regatta_core::record::{AfterSteps, Outcome, Purpose, Record};
use regatta_core::status::is_unready;
use regatta_core::wait::Sighting;
use regatta_core::{Error, Result};

use crate::bookkeeping::{Bookkeeping, bookkeeping};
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
    /// A person had the run pass a gate that was shut, which the history shows.
    pub skips_gates: bool,
    /// If it changes anything, the steps after its wave have yet to pass.
    pub owes_steps: bool,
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
    /// An object did not work when the run began.
    pub found_unready: bool,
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
        let found_unready = first.iter().any(is_unready);
        let mut tally = Tally::default();
        if !waits {
            tally.holds = remaining_holds(plan, &first)?;
        }

        let lock = if bookkeeping == Bookkeeping::Nothing {
            None
        } else {
            // Once the record lists it, no later run would import it.
            if let Some(predecessor) = &plan.predecessor {
                self.driver.save_revision(1, &predecessor.desired).await?;
            }
            let mut record = self.opened(prepared, bookkeeping, waits.then_some(&first));
            if let Some(revision) = record.revisions.last_mut() {
                revision.skipped_gates |= options.skips_gates;
                if options.owes_steps && !prepared.plan.changes.is_empty() {
                    revision.after_steps = Some(AfterSteps::Owed);
                }
            }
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
        let monitor = waits.then(|| Monitor::new(*self, plan, last, first));
        let steps = Steps {
            engine: *self,
            plan,
            graph: &graph,
            lock: lock.as_ref(),
            monitor: monitor.as_ref(),
            timeout: options.timeout,
            tally: Mutex::new(tally),
        };
        let trouble = self.supervise(prepared, &steps, sightings).await;
        self.report(Event::Ended);

        let mut tally = steps
            .tally
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner);
        tally.errors.extend(trouble.err());
        let mut report = self.conclude(prepared, tally, graph.nodes().len(), waits);
        report.found_unready = found_unready;
        if let Some(lock) = &lock {
            // A lease that ran out says nothing against the revision, so it starts no rollback.
            if report.outcome == Outcome::Failed && lock.check().is_err() {
                report.outcome = Outcome::Interrupted;
            }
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

    fn conclude(&self, prepared: &Prepared, tally: Tally, steps: usize, waited: bool) -> Report {
        let Tally {
            mut progress,
            errors,
            holds,
            passed,
        } = tally;
        let plan = &prepared.plan;
        progress.resize(plan.changes.len(), Progress::Skipped);
        let made = (plan.changes.iter().zip(&progress))
            .filter(|(_, progress)| matches!(progress, Progress::Made(_)));
        let counts = Counts::new(made.map(|(change, _)| &change.preview), plan.unchanged);
        let mut error = Error::all(errors).err();
        let is_done = passed == steps && holds.is_empty();
        let outcome = match &error {
            None if is_done && waited => Outcome::Healthy,
            None if is_done => Outcome::Applied,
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
            found_unready: false,
        }
    }
}

/// Changing nothing does not make a success of a release that failed or is held, even without a
/// wait. Fails if it is still unhealthy, and else gives what a person still has to do.
fn remaining_holds(plan: &Plan, sightings: &[Sighting]) -> Result<Vec<(ObjectId, String)>> {
    let (mut holds, mut errors) = (Vec::new(), Vec::new());
    for sighting in sightings.iter().filter(|sighting| is_unready(sighting)) {
        let sighting = sighting.clone().masked(&plan.mask);
        if let Outlook::Held(action) = sighting.verdict.outlook {
            holds.push((sighting.id, action));
        } else {
            let why = sighting.why();
            let message = format!("nothing changed, and it is still not healthy: {why}");
            errors.push(Error::of(Category::Unhealthy, message).about(&sighting.id));
        }
    }
    Error::all(errors).map(|()| holds)
}
