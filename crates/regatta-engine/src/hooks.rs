//! Runs a chart's hooks: waits for each to end, deletes them by their policies, and notes in the
//! record which events are done.

use futures::{TryStreamExt, stream};
use regatta_core::desired::Desired;
use regatta_core::error::Category;
use regatta_core::health::{Outlook, Persistence};
use regatta_core::hook;
use regatta_core::packing;
use regatta_core::plan::Change;
use regatta_core::record::{Purpose, Record};
use regatta_core::span::Span;
use regatta_core::wait::{Explanation, Sighting, Standing};
use regatta_core::{Error, Result};
use tokio::time::{Instant, timeout_at};

use crate::monitor::Sightings;
use crate::steps::{Progress, Steps};
use crate::{Engine, Event};

impl Engine<'_> {
    /// The newest stored contents of a release that has hooks, and nothing for any other.
    pub(crate) async fn contents_with_hooks(&self, record: Option<&Record>) -> Result<Desired> {
        let record = record.filter(|record| record.hooks.is_some());
        let revisions = record.map_or(&[][..], |record| &record.revisions);
        let mut contents = Ok(Desired::default());
        for revision in (revisions.iter().rev()).filter(|it| it.purpose != Purpose::Destroy) {
            contents = self.driver.load_revision(revision.number).await;
            // A run that was killed before it stored its contents has changed nothing.
            match &contents {
                Err(error) if packing::is_not_stored(error) => contents = Ok(Desired::default()),
                _ => break,
            }
        }
        contents
    }
}

impl Steps<'_> {
    /// Makes a hook's change and, for a Job or a Pod, waits for its end. False if it was interrupted.
    pub(crate) async fn run_hook(&self, change: &Change) -> Result<bool> {
        let entries = change
            .entry
            .iter()
            .filter(|entry| hook::runs_to_an_end(&entry.id));
        let entries: Vec<_> = entries.cloned().collect();
        if entries.is_empty() {
            return self.write(change).await.map(|_| true);
        }
        // Watching first misses nothing of a Job that deletes itself as it ends.
        let mut sightings = self.engine.driver.watch(entries);
        sightings.try_next().await?;
        let uid = self.write(change).await?.stamp.map(|stamp| stamp.uid);
        let end = self.until_it_ends(sightings, uid.as_deref());
        let ended = self.engine.cancel.run_until_cancelled(end).await;
        ended.transpose().map(|ended| ended.is_some())
    }

    /// Unlike a workload, a hook may crash as often as its own limits allow.
    async fn until_it_ends(&self, sightings: Sightings<'_>, uid: Option<&str>) -> Result<()> {
        let deadline = Instant::now() + self.timeout;
        let mut sightings = (sightings
            .map_ok(|batch| stream::iter(batch.into_iter().map(Ok::<_, Error>))))
        .try_flatten();
        let mut latest: Option<Sighting> = None;
        while let Ok(Some(next)) = timeout_at(deadline, sightings.try_next())
            .await
            .map(Result::transpose)
        {
            let seen = next?;
            if seen.stamp.as_ref().map(|stamp| stamp.uid.as_str()) != uid {
                match latest {
                    Some(_) => return Err(failure("was deleted before it ended", None)),
                    // Its namesake from an earlier run.
                    None => continue,
                }
            }
            let is_lasting = |it: &Explanation| it.cause.persistence == Persistence::Permanent;
            if seen.verdict.outlook == Outlook::Done {
                return Ok(());
            }
            if seen.verdict.outlook == Outlook::Hopeless || seen.explanations.iter().any(is_lasting)
            {
                return Err(failure("failed", Some(&seen)));
            }
            self.report_waiting(&seen);
            latest = Some(seen);
        }
        let late = format!("is not done after {}", Span(self.timeout));
        Err(failure(&late, latest.as_ref()))
    }

    /// Without the logs, which come with the error if there is one.
    fn report_waiting(&self, seen: &Sighting) {
        let mut sighting = seen.clone().masked(&self.plan.mask);
        (sighting.explanations.iter_mut()).for_each(|explanation| explanation.logs.clear());
        self.engine.report(Event::Seen {
            sighting: &sighting,
            standing: &Standing::Waiting,
        });
    }

    /// Ends an event whose hooks have all succeeded.
    pub(crate) async fn conclude(&self, event: hook::Event) -> Result<()> {
        let Some(lock) = self.lock else {
            return Ok(());
        };
        self.clear_hooks(event).await?;
        lock.note(|record| {
            if let Some(agenda) = &mut record.hooks {
                agenda.owed.retain(|owed| *owed != event);
            }
        })
        .await
    }

    /// Deletes the hooks of `event` whose policy covers how they ended, the last one first.
    pub(crate) async fn clear_hooks(&self, event: hook::Event) -> Result<()> {
        let progress = self.tally().progress.clone();
        for (change, progress) in self.plan.changes.iter().zip(progress).rev() {
            let goes = match progress {
                Progress::Made(_) => change.policy.after_success,
                Progress::Failed => change.policy.after_failure,
                Progress::Skipped | Progress::Started => false,
            };
            if goes && change.preview.hook == Some(event) {
                self.check_lock()?;
                let cleared = self.engine.driver.clear_hook(change).await;
                cleared.map_err(|error| {
                    error
                        .context("cannot delete the hook")
                        .about(&change.preview.id)
                })?;
            }
        }
        Ok(())
    }
}

fn failure(how: &str, seen: Option<&Sighting>) -> Error {
    let why = seen
        .map(|seen| format!(": {}", seen.why()))
        .unwrap_or_default();
    let mut logs = seen
        .iter()
        .flat_map(|seen| &seen.explanations)
        .map(|it| &it.logs[..]);
    Error::of(Category::Unhealthy, format!("the hook {how}{why}"))
        .with_log(logs.find(|lines| !lines.is_empty()).unwrap_or_default())
        .hint("put the cause right and run this again, which runs the unfinished hooks again")
}
