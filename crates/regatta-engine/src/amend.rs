//! Writes to a record outside a run: gates, and what a soak finds out.

use std::time::Duration;

use futures::TryStreamExt;
use jiff::Timestamp;
use regatta_core::gate::Gates;
use regatta_core::plan::Plan;
use regatta_core::record::{AfterSteps, Outcome, Record};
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
        let edit = |record: &mut Record| {
            let now = self.driver.now();
            if record.holder(now).is_none()
                && let Some(last) = record.revisions.last_mut()
                && last.number == number
            {
                last.outcome = trouble.map_or(Outcome::Healthy, |_| Outcome::Failed);
                last.healthy_since = trouble.is_none().then_some(now);
                trouble.unwrap_or_default().clone_into(&mut last.message);
            }
        };
        self.amend(edit).await.map(drop)
    }

    pub async fn note_steps_passed(&self, number: u32) -> Result<()> {
        let edit = |record: &mut Record| {
            if record.holder(self.driver.now()).is_none()
                && let Some(last) = record.revisions.last_mut()
                && last.number == number
            {
                last.after_steps = Some(AfterSteps::Passed);
            }
        };
        self.amend(edit).await.map(drop)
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
