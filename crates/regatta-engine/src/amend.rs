//! Writes to a record outside a run: gates, and what a soak finds out.

use std::time::Duration;

use futures::TryStreamExt;
use jiff::Timestamp;
use regatta_core::gate::Gates;
use regatta_core::plan::Plan;
use regatta_core::record::{AfterSteps, Outcome, Record, Revision};
use regatta_core::status::is_unready;
use regatta_core::{Error, Result};
use tokio::time::timeout;

use crate::Engine;

/// A lock is renewed every few seconds, so a swap that keeps losing has another cause.
const MOST_TRIES: usize = 20;

impl Engine<'_> {
    /// Also while a run holds the lock, which takes the new gates up. Gives whether
    /// anything changed, and the gates as they are now.
    pub async fn edit_gates(
        &self,
        project: Option<&str>,
        edit: impl Fn(&mut Gates),
    ) -> Result<(bool, Gates)> {
        self.amend(|record| {
            let before = record.gates.clone();
            edit(&mut record.gates);
            if record.gates != before && record.project.is_none() {
                record.project = project.map(str::to_owned);
            }
        })
        .await
    }

    /// Notes that revision `number` is healthy from now on, or why it no longer is.
    pub async fn note_health(&self, number: u32, trouble: Option<&str>) -> Result<()> {
        let edit = |revision: &mut Revision| {
            revision.outcome = trouble.map_or(Outcome::Healthy, |_| Outcome::Failed);
            revision.healthy_since = trouble.is_none().then(|| self.driver.now());
            trouble
                .unwrap_or_default()
                .clone_into(&mut revision.message);
        };
        self.amend_revision(number, edit).await
    }

    pub async fn note_steps_passed(&self, number: u32) -> Result<()> {
        let edit = |revision: &mut Revision| revision.after_steps = Some(AfterSteps::Passed);
        self.amend_revision(number, edit).await
    }

    /// The revision fails with them.
    pub async fn note_steps_failed(&self, number: u32, why: &str) -> Result<()> {
        let edit = |revision: &mut Revision| {
            (revision.outcome, revision.healthy_since) = (Outcome::Failed, None);
            revision.after_steps = Some(AfterSteps::Failed);
            why.clone_into(&mut revision.message);
        };
        self.amend_revision(number, edit).await
    }

    /// Watches until `end`, by the target's clock, and looks once even if that has passed. Gives
    /// the reason as soon as an object does not work.
    pub async fn trouble_before(&self, plan: &Plan, end: Timestamp) -> Result<Option<String>> {
        let mut sightings = self.driver.watch(plan.watched.clone());
        let mut batch = sightings.try_next().await?;
        while let Some(seen) = batch {
            if let Some(unready) = seen.into_iter().find(is_unready) {
                let unready = unready.masked(&plan.mask);
                return Ok(Some(format!("{}: {}", unready.id, unready.why())));
            }
            let left = Duration::try_from(end.duration_since(self.driver.now()));
            let next = timeout(left.unwrap_or_default(), sightings.try_next());
            batch = next.await.unwrap_or(Ok(None))?;
        }
        Ok(None)
    }

    /// Unless another run has moved on from revision `number`, or is about to.
    async fn amend_revision(&self, number: u32, edit: impl Fn(&mut Revision)) -> Result<()> {
        let edit = |record: &mut Record| {
            if record.holder(self.driver.now()).is_none()
                && let Some(last) = record.revisions.last_mut()
                && last.number == number
            {
                edit(last);
            }
        };
        self.amend(edit).await.map(drop)
    }

    async fn amend(&self, edit: impl Fn(&mut Record)) -> Result<(bool, Gates)> {
        for _ in 0..MOST_TRIES {
            let (before, token) = match self.driver.read_record().await? {
                Some(stored) => (stored.record, Some(stored.token)),
                None => (self.driver.new_record(), None),
            };
            let mut record = before.clone();
            edit(&mut record);
            if record == before {
                return Ok((false, record.gates));
            }
            let swapped = self.driver.swap_record(&record, token.as_ref()).await?;
            if swapped.is_some() {
                return Ok((true, record.gates));
            }
        }
        Err(Error::new("the release's record keeps changing").hint("run this again"))
    }
}
