//! Feeds a driver's sightings to the board, and lets steps wait for its decisions.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use regatta_core::mask::Mask;
use regatta_core::object::ObjectId;
use regatta_core::plan::Plan;
use regatta_core::record::Outcome;
use regatta_core::wait::{Board, Decision, Sighting, Stamp, Standing};
use regatta_core::{Error, Result};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use crate::{Engine, Event};

/// Some decisions come with time alone, such as the end of a grace.
const TICK: Duration = Duration::from_millis(100);

pub type Sightings<'a> = BoxStream<'a, Result<Vec<Sighting>>>;

pub struct Monitor<'a> {
    engine: Engine<'a>,
    mask: &'a Mask,
    started: Instant,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    board: Board,
    reported: HashMap<ObjectId, (Standing, Sighting)>,
    /// Why nothing more will be seen.
    broken: Option<Error>,
}

impl<'a> Monitor<'a> {
    /// `last` is how the run before this one ended.
    pub fn new(
        engine: Engine<'a>,
        plan: &'a Plan,
        last: Option<Outcome>,
        first: Vec<Sighting>,
    ) -> Self {
        let mut board = Board::default();
        // What a run wrote and did not see through may only just have begun to help.
        if !matches!(last, Some(Outcome::Healthy | Outcome::Failed)) {
            board.progressed(Duration::ZERO);
        }
        for entry in &plan.watched {
            board.include(entry.id.clone(), last == Some(Outcome::Healthy));
        }
        for entry in plan
            .changes
            .iter()
            .filter_map(|change| change.entry.as_ref())
            .filter(|entry| entry.watched)
        {
            board.expect(entry.id.clone());
        }
        let state = Mutex::new(State {
            board,
            ..State::default()
        });
        let monitor = Self {
            engine,
            mask: &plan.mask,
            started: Instant::now(),
            state,
            changed: Notify::new(),
        };
        monitor.take(first);
        monitor
    }

    /// Never ends. A watch that breaks fails the waits, and not the writes beside them.
    pub async fn follow(&self, mut sightings: Sightings<'_>) -> std::convert::Infallible {
        loop {
            self.publish();
            match timeout(TICK, sightings.next()).await {
                Ok(Some(Ok(batch))) => self.take(batch),
                Ok(Some(Err(error))) => self.state().broken = Some(error),
                Ok(None) => sightings = futures::stream::pending().boxed(),
                Err(_) => {}
            }
            self.changed.notify_waiters();
        }
    }

    pub fn wrote(&self, id: &ObjectId, stamp: Option<Stamp>) {
        self.state().board.wrote(id, stamp, self.started.elapsed());
    }

    /// Waits until the board has decided for one object, or for all. Never gives `Wait`.
    pub async fn decision(&self, only: Option<&ObjectId>) -> Result<Decision> {
        loop {
            let changed = self.changed.notified();
            let decision = self.state().board.decide(only, self.started.elapsed());
            if decision != Decision::Wait {
                self.publish();
                return Ok(decision);
            }
            if let Some(error) = self.state().broken.clone() {
                return Err(error);
            }
            changed.await;
        }
    }

    /// The written objects that have not passed, each with the reason.
    pub fn unready(&self) -> Vec<(ObjectId, String)> {
        let state = self.state();
        let mut unready = Vec::new();
        for (id, standing, sighting) in state.board.standings(self.started.elapsed()) {
            if let Standing::Waiting | Standing::Failing | Standing::Lost = standing {
                let why = sighting.map_or("its controller has not seen the change", Sighting::why);
                unready.push((id.clone(), why.to_owned()));
            }
        }
        unready
    }

    fn take(&self, batch: Vec<Sighting>) {
        let mut state = self.state();
        for sighting in batch {
            state
                .board
                .saw(sighting.masked(self.mask), self.started.elapsed());
        }
    }

    fn publish(&self) {
        let State {
            board, reported, ..
        } = &mut *self.state();
        for (id, standing, sighting) in board.standings(self.started.elapsed()) {
            let Some(sighting) = sighting else { continue };
            if reported
                .get(id)
                .is_none_or(|(was, seen)| *was != standing || seen != sighting)
            {
                self.engine.report(Event::Seen {
                    sighting,
                    standing: &standing,
                });
                reported.insert(id.clone(), (standing, sighting.clone()));
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
