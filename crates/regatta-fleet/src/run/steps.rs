//! The steps of a wave: those before its first change, and those beside its soak.

use std::sync::Arc;

use futures::future::join_all;
use regatta_core::digest::Digest;
use regatta_core::record::{AfterSteps, Outcome, Revision};
use regatta_core::{Error, Result};
use regatta_engine::Waiting;

use super::soak::still_there;
use super::{Ending, Leg, Ran, Run, Seat, Tally};
use crate::course::{Obstacle, Severity};
use crate::open::Opened;
use crate::{Aim, Assessed, Caller, Key, StepsTurn};

/// A release that has become healthy, as its record has it.
struct Proband {
    seat: Seat,
    at: usize,
    ran: Box<Ran>,
    opened: Arc<Opened>,
    revision: Revision,
}

impl Run<'_> {
    pub(super) fn runs_steps(&self) -> bool {
        let order = &self.rollout.order;
        order.aim == Aim::Apply && !order.skips_gates && self.terms.waiting == Waiting::ForHealth
    }

    /// For a release that is about to change. The first to come runs the steps, and the others wait.
    /// `None` if there was nothing to wait for.
    pub(super) async fn steps_before(&self, leg: usize, version: Digest) -> Option<Result<()>> {
        let Leg {
            course,
            wave,
            before,
            ..
        } = &self.legs[leg];
        let has_begun = |key: Key| match self.release(key) {
            Some(release) => (release.outline.as_ref()).is_ok_and(|it| it.past.has_begun),
            None => (self.rollout.witnesses.get(&key)).is_some_and(|it| it.has_begun(version)),
        };
        if !self.runs_steps()
            || wave.rule.before.is_empty()
            || matches!(before.get(), Some(Ok(())))
            || course.keys(wave).any(has_begun)
        {
            return None;
        }
        let turn = StepsTurn {
            steps: &wave.rule.before,
            app: course.app,
            wave: &wave.rule.name,
            version,
            targets: &wave.targets,
            soak_left: None,
        };
        Some(
            before
                .get_or_init(|| self.run_steps(leg, "before", turn))
                .await
                .clone(),
        )
    }

    /// For those of the wave's releases that are healthy and have not passed them yet.
    pub(super) async fn steps_after(&self, leg: usize) {
        let Leg {
            course,
            wave,
            is_under_way,
            halt,
            ..
        } = &self.legs[leg];
        if !self.runs_steps() || self.has_failed(leg) || self.tally().shut.contains_key(&course.app)
        {
            return;
        }
        let seats =
            (course.keys(wave).enumerate()).map(|(position, key)| Seat { key, leg, position });
        let found = join_all(seats.map(|seat| self.proband(seat))).await;
        let mut probands: Vec<Proband> = found.into_iter().flatten().collect();
        probands.retain(|it| match it.revision.after_steps {
            Some(state) => state != AfterSteps::Passed,
            None => *is_under_way,
        });
        let Some(first) = probands.first() else {
            return;
        };
        let targets: Vec<usize> = probands.iter().map(|it| it.seat.key.target).collect();
        let turn = StepsTurn {
            steps: &wave.rule.after,
            app: course.app,
            wave: &wave.rule.name,
            version: first.revision.version,
            targets: &targets,
            // Whatever of it has gone by, no step was looking.
            soak_left: Some(wave.rule.soak.unwrap_or_default()),
        };
        let passed = self.run_steps(leg, "after", turn).await;
        match passed {
            Ok(()) => {
                let note = async |it: &Proband| {
                    let engine = self.fleet.engine(&*it.opened.driver);
                    if let Err(error) = engine.note_steps_passed(it.revision.number).await {
                        self.settle(it.seat, it.at, Ending::Failed(error));
                    }
                };
                join_all(probands.iter().map(note)).await;
                let keys = probands.iter().map(|it| it.seat.key);
                self.tally().passed_steps.extend(keys);
            }
            Err(_) if self.fleet.caller.cancel.is_cancelled() => {
                for it in probands {
                    self.settle(it.seat, it.at, Ending::interrupted());
                }
            }
            // The wave has lost its health meanwhile, which is the failure that counts.
            Err(_) if halt.is_cancelled() => {}
            Err(error) => {
                halt.cancel();
                self.refute(probands, error).await;
            }
        }
    }

    /// A failure of the steps after a wave in an earlier run, unless this one has made up for it.
    pub(super) fn refuted(&self, leg: usize, tally: &Tally) -> Option<Obstacle> {
        let (leg, order) = (&self.legs[leg], &self.rollout.order);
        let rule = leg.wave.rule;
        if order.aim != Aim::Apply || order.skips_gates || !leg.is_followed || rule.after.is_empty()
        {
            return None;
        }
        let has_failed = |key: &Key| match self.release(*key) {
            Some(release) => (release.outline.as_ref()).is_ok_and(|it| it.past.has_failed_steps),
            None => (self.rollout.witnesses.get(key)).is_some_and(Assessed::has_failed_steps),
        };
        let mut open = (leg.course.keys(leg.wave)).filter(|key| !tally.passed_steps.contains(key));
        let address = self.fleet.address(open.find(has_failed)?);
        Some(Obstacle::failed_steps(&address, &rule.name))
    }

    /// Whether more of the wave's releases have failed than it tolerates.
    pub(super) fn has_failed(&self, leg: usize) -> bool {
        let (Leg { course, wave, .. }, tally) = (&self.legs[leg], self.tally());
        let found = course
            .keys(wave)
            .filter_map(|key| tally.obstacles.get(&key));
        found.filter(|it| it.severity == Severity::Failure).count() > wave.tolerate
    }

    async fn proband(&self, seat: Seat) -> Option<Proband> {
        let at = *self.planned.get(&seat.key)?;
        let Some(Ending::Ran(ran)) = self.tally().endings.get(&at).cloned() else {
            return None;
        };
        let release = &self.rollout.releases[at];
        let outline = release
            .outline
            .as_ref()
            .ok()
            .filter(|_| ran.outcome == Outcome::Healthy)?;
        let reading = async {
            let opened = self.reopen(release, outline, true, false).await?;
            let stored = opened.driver.read_record().await?;
            let revision = still_there(stored.as_ref().map(|it| &it.record), outline)?.clone();
            Ok(Proband {
                seat,
                at,
                ran,
                opened,
                revision,
            })
        };
        let found: Result<Proband> = Box::pin(reading).await;
        found
            .map_err(|error| self.settle(seat, at, Ending::Failed(error)))
            .ok()
    }

    /// A failure stops the rollout, whatever the wave tolerates.
    async fn run_steps(&self, leg: usize, when: &str, turn: StepsTurn<'_>) -> Result<()> {
        let (app, wave, halt) = (turn.app, turn.wave, &self.legs[leg].halt);
        let fleet = self.fleet.called_by(Caller {
            cancel: halt.clone(),
            ..self.fleet.caller.clone()
        });
        let ran = fleet.wave_steps()?.run(&fleet, turn).await;
        let ran = ran.map_err(|error| error.context(format!("{when} wave {wave}")));
        if let Err(error) = &ran
            && !halt.is_cancelled()
        {
            let why = format!(
                "{} failed: {}",
                fleet.project.apps[app].name,
                error.summary()
            );
            let (mut tally, severity) = (self.tally(), Severity::Failure);
            tally.shut.insert(app, Obstacle { severity, why });
            tally.stopped_by_steps.insert(app);
        }
        ran
    }

    /// The records say so too, for whoever continues the rollout.
    async fn refute(&self, probands: Vec<Proband>, error: Error) {
        let why = error.summary();
        let note = async |it: &Proband| {
            let engine = self.fleet.engine(&*it.opened.driver);
            engine.note_steps_failed(it.revision.number, &why).await
        };
        let noted = join_all(probands.iter().map(note)).await;
        let error = (noted.into_iter().filter_map(Result::err)).fold(error, Error::and);
        for it in probands {
            // Steps that were added later are no reason to take a settled version back.
            let is_new =
                (self.rollout.releases[it.at].outline.as_ref()).is_ok_and(|it| it.past.is_new);
            if it.revision.after_steps.is_none() && !is_new {
                self.settle(it.seat, it.at, Ending::Failed(error.clone()));
                continue;
            }
            self.settle(it.seat, it.at, it.ran.failed(error.clone()));
        }
    }
}
