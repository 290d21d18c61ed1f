//! Reads how a release is doing: its record, its drift and its health. It writes nothing.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use regatta_core::Result;
use regatta_core::desired::Desired;
use regatta_core::driver::{Depth, Token};
use regatta_core::mask::Mask;
use regatta_core::object::ObjectId;
use regatta_core::plan::Plan;
use regatta_core::record::{Entry, Purpose, Record, Revision};
use regatta_core::status::{Departures, Facts, State};
use regatta_core::survey::{Finding, Observation};
use regatta_core::wait::Sighting;
use tokio::time::{Instant, timeout_at};

use crate::Engine;

/// While watching, health comes by itself. The record and drift are read this often.
const REFRESH: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Status {
    pub state: State,
    pub message: String,
    pub revision: Option<Revision>,
    pub record: Option<Record>,
    /// Of the record.
    pub token: Option<Token>,
    /// The source has changes for it, whatever else its state says.
    pub is_behind: bool,
    pub sightings: Vec<Sighting>,
    pub departures: Departures,
    pub kept: Vec<ObjectId>,
}

/// All of a status but health.
#[derive(Default)]
struct Reading {
    record: Option<Record>,
    token: Option<Token>,
    departures: Departures,
    source_moved: bool,
    watched: Vec<Entry>,
    mask: Mask,
}

impl Engine<'_> {
    /// Shows the status, and again whenever it may have changed, until `show` returns false.
    pub async fn status(
        &self,
        source: Option<&Desired>,
        depth: Depth,
        mut show: impl FnMut(Status) -> bool,
    ) -> Result<()> {
        let mut contents = None;
        let mut reading = self.read(source, depth, &mut contents).await?;
        loop {
            let watched = reading.watched.clone();
            let mut stream = self.driver.watch(watched.clone());
            let mut batch = stream.try_next().await?;
            let mut sightings = BTreeMap::new();
            let mut refresh = Instant::now() + REFRESH;
            while reading
                .watched
                .iter()
                .map(|entry| &entry.id)
                .eq(watched.iter().map(|entry| &entry.id))
            {
                sightings.extend(
                    batch
                        .take()
                        .into_iter()
                        .flatten()
                        .map(|seen| (seen.id.clone(), seen.masked(&reading.mask))),
                );
                if !show(self.describe(&reading, sightings.values().cloned().collect())) {
                    return Ok(());
                }
                if let Ok(next) = timeout_at(refresh, stream.try_next()).await {
                    batch = next?;
                }
                if Instant::now() >= refresh {
                    reading = self.read(source, depth, &mut contents).await?;
                    refresh = Instant::now() + REFRESH;
                }
            }
        }
    }

    /// The state, given all of `facts` but health, which is looked at if it decides.
    pub async fn state(
        &self,
        plan: &Plan,
        record: Option<&Record>,
        facts: Facts<'_>,
    ) -> (State, String) {
        let now = self.driver.now();
        let without_health = facts.state(record, now);
        if !matches!(without_health.0, State::Ready | State::Drifted) {
            return without_health;
        }
        match self.look(&plan.watched, &plan.mask).await {
            Ok(sightings) => Facts {
                sightings: &sightings,
                ..facts
            }
            .state(record, now),
            Err(error) => (
                State::NotReady,
                format!("its health is unknown: {}", error.summary()),
            ),
        }
    }

    /// The health of `entries` at this moment.
    async fn look(&self, entries: &[Entry], mask: &Mask) -> Result<Vec<Sighting>> {
        let first = self
            .driver
            .watch(entries.to_vec())
            .try_next()
            .await?
            .unwrap_or_default();
        Ok(first
            .into_iter()
            .map(|sighting| sighting.masked(mask))
            .collect())
    }

    /// Oldest first.
    pub async fn history(&self) -> Result<Vec<Revision>> {
        let stored = self.driver.read_record().await?;
        let history = stored.map(|stored| stored.record.history(self.driver.now()));
        history
            .filter(|revisions| !revisions.is_empty())
            .ok_or_else(|| self.driver.address().missing())
    }

    /// `contents` remembers the revision that was loaded last.
    async fn read(
        &self,
        source: Option<&Desired>,
        depth: Depth,
        contents: &mut Option<(u32, Arc<Desired>)>,
    ) -> Result<Reading> {
        let stored = self.driver.read_record().await?;
        let (record, token) = stored.map(|it| (it.record, it.token)).unzip();
        let Some((inventory, current)) = record
            .as_ref()
            .and_then(|record| Some((&record.inventory, record.current()?)))
        else {
            return Ok(Reading {
                record,
                token,
                ..Reading::default()
            });
        };
        let moved_source = source.filter(|source| source.contents() != current.inputs().1);
        if (source.is_none() || moved_source.is_some())
            && contents
                .as_ref()
                .is_none_or(|(number, _)| *number != current.number)
        {
            *contents = match self.driver.load_revision(current.number).await {
                Ok(desired) => Some((current.number, Arc::new(desired))),
                // Such a revision has no contents, or none yet.
                Err(_) if current.purpose == Purpose::Destroy || !current.outcome.is_success() => {
                    let departures = Departures {
                        unfinished: true,
                        ..Departures::default()
                    };
                    let source_moved = source.is_some_and(|it| it.version() != current.version);
                    return Ok(Reading {
                        record,
                        token,
                        departures,
                        source_moved,
                        ..Reading::default()
                    });
                }
                Err(error) => return Err(error),
            };
        }
        let stored = contents.as_ref().map(|(_, desired)| desired.as_ref());
        let nothing = Desired::default();
        let revision = source
            .filter(|_| moved_source.is_none())
            .or(stored)
            .unwrap_or(&nothing);
        let mut survey = self.driver.observe(revision, inventory, depth).await?;
        if (survey.declared.iter()).any(|seen| !matches!(seen.finding, Finding::Same)) {
            for former in self.with_former_secrets(record.as_ref(), revision).await {
                survey.mask.learn_release(&former);
            }
        }

        // A source that is written differently and means the same has not moved.
        let declared = source.and_then(|source| source.provenance.version);
        let mut source_moved = declared.is_some_and(|version| version != current.version);
        if let Some(source) = moved_source.filter(|_| !source_moved) {
            let compared = self.driver.observe(source, inventory, Depth::Quick).await?;
            let before: HashSet<_> = revision
                .objects
                .iter()
                .map(|object| object.digest())
                .collect();
            let is_change = |seen: &Observation| {
                !seen.is_chore
                    && !matches!(seen.finding, Finding::Same)
                    && !before.contains(&seen.object.digest())
            };
            let hooks =
                |of: &Desired| -> HashSet<_> { of.hooks.iter().map(|it| it.digest()).collect() };
            source_moved = source.objects.len() != revision.objects.len()
                || source.home != revision.home
                || hooks(source) != hooks(revision)
                || compared.declared.iter().any(is_change);
        }
        Ok(Reading {
            departures: Departures::of(&survey, inventory),
            source_moved,
            watched: survey
                .declared
                .into_iter()
                .map(|seen| seen.entry)
                .filter(|entry| entry.watched)
                .collect(),
            mask: survey.mask,
            record,
            token,
        })
    }

    fn describe(&self, reading: &Reading, sightings: Vec<Sighting>) -> Status {
        let (record, departures, now) = (
            reading.record.as_ref(),
            &reading.departures,
            self.driver.now(),
        );
        let drifted = !departures.drifted.is_empty() || departures.unfinished;
        let (state, message) = Facts {
            source_moved: reading.source_moved,
            drifted,
            sightings: &sightings,
        }
        .state(record, now);
        let inventory = record.into_iter().flat_map(|record| &record.inventory);
        Status {
            state,
            message,
            revision: record.and_then(|record| record.history(now).pop()),
            sightings,
            record: record.cloned(),
            token: reading.token.clone(),
            is_behind: reading.source_moved,
            departures: departures.clone(),
            kept: inventory
                .filter(|entry| entry.kept)
                .map(|entry| entry.id.clone())
                .collect(),
        }
    }
}
