//! The turn of one release: it is checked against its plan and its gates, and run.

use std::sync::{Arc, PoisonError};
use std::time::Duration;

use regatta_core::Result;
use regatta_core::gate::{Deletion, Gates, Hold};
use regatta_core::record::{Outcome, Record};
use regatta_core::status::{Facts, State};
use regatta_core::target::Access;
use regatta_engine::{Attempt, Options, Prepared, Report, Waiting};
use tokio::time::Instant;

use super::{Ending, Ran, Run, Seat};
use crate::open::Opened;
use crate::{Notice, Outline, Planned};

pub const DEFAULT_TIMEOUT: Duration = Duration::from_mins(5);
/// A plan whose turn comes within this time is run as it is. Every write is conditional anyway.
const FRESH: Duration = Duration::from_secs(2);

impl Run<'_> {
    /// A leftover has no `seat`.
    pub(super) async fn turn(&self, at: usize, seat: Option<Seat>) -> Ending {
        let release = &self.rollout.releases[at];
        let outline = match &release.outline {
            Ok(outline) => outline,
            Err(error) => return Ending::Failed(error.clone()),
        };
        let is_idle = self.terms.waiting == Waiting::No && !outline.writes;
        if is_idle && !self.fleet.is_one_release() {
            return Ending::Untouched;
        }
        let _slot = self.slots.acquire().await;
        let attempt = self.attempt(release, outline, seat).await;
        attempt.unwrap_or_else(Ending::Failed)
    }

    async fn attempt(
        &self,
        release: &Planned,
        outline: &Outline,
        seat: Option<Seat>,
    ) -> Result<Ending> {
        let (fleet, order) = (self.fleet, &self.rollout.order);
        let is_dry = self.terms.waiting == Waiting::DryRun;
        let follows_changes = !is_dry && !release.foreseen.is_empty();
        let is_fresh =
            is_dry || (!self.terms.is_old && !follows_changes && self.started.elapsed() < FRESH);
        let kept = outline
            .prepared
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take();
        let mut kept = kept.filter(|_| is_fresh);
        let reopening = self.reopen(release, outline, kept.is_some(), follows_changes);
        let Some(opened) = fleet
            .caller
            .cancel
            .run_until_cancelled(reopening)
            .await
            .transpose()?
        else {
            return Ok(Ending::interrupted());
        };
        let request = order.request(fleet, release, &opened);
        loop {
            let planning = async {
                match kept.take() {
                    Some(prepared) => Ok(*prepared),
                    None => {
                        fleet
                            .prepare(&opened, &request, Some(&outline.binding), order.patience)
                            .await
                    }
                }
            };
            let Some(prepared) = fleet
                .caller
                .cancel
                .run_until_cancelled(planning)
                .await
                .transpose()?
            else {
                return Ok(Ending::interrupted());
            };
            let wave = seat.map(|seat| self.legs[seat.leg].wave);
            let gate = release.gate(fleet, wave.map(|wave| wave.rule));
            if let Some(hold) = order.hold(&gate, &opened, &prepared).filter(|_| !is_dry) {
                return Ok(Ending::Held(hold));
            }
            if let Some((seat, wave)) = seat.zip(wave)
                && !is_dry
                && !prepared.plan.changes.is_empty()
                && self.tally().begun.insert(seat.leg)
            {
                let (app, targets) = (&release.address.app, wave.targets.len());
                fleet.tell(Notice::Wave {
                    app,
                    wave: &wave.rule.name,
                    targets,
                });
            }
            if let Some(seat) = seat.filter(|_| !prepared.plan.changes.is_empty())
                && let Some(passed) = Box::pin(self.steps_before(seat.leg, outline.version)).await
            {
                if fleet.caller.cancel.is_cancelled() {
                    return Ok(Ending::interrupted());
                }
                // They took their time, so the plan and the gates are read again.
                passed?;
                continue;
            }
            // The server's repairs of drift may come every few seconds.
            let is_routine = fleet.settings.served && outline.had_worked();
            let owes_steps = self.runs_steps()
                && !is_routine
                && wave.is_some_and(|it| !it.rule.after.is_empty());
            match self.apply(&opened, &prepared, outline, owes_steps).await? {
                Ending::Overtaken if !self.terms.gives_way => {}
                ending => return Ok(ending),
            }
        }
    }

    /// Nobody is there to lift the guard against mass deletion, so the question goes on record.
    pub(super) async fn ask(
        &self,
        release: &Planned,
        outline: &Outline,
        reason: String,
    ) -> Result<Ending> {
        let opened = self.reopen(release, outline, true, false).await?;
        let (version, project) = (outline.version, self.fleet.project.name.as_deref());
        let ask = |gates: &mut Gates| {
            if gates.deletion_in(version).is_none() {
                let reason = reason.clone();
                gates.deletion = Some(Deletion {
                    version,
                    reason,
                    approved_by: None,
                });
            }
        };
        self.fleet
            .engine(&*opened.driver)
            .edit_gates(project, ask)
            .await?;
        Ok(Ending::Held(Hold::Deletion(reason)))
    }

    /// A cluster's release is rendered again, since a chart may look at what has come before it.
    pub(super) async fn reopen(
        &self,
        release: &Planned,
        outline: &Outline,
        is_current: bool,
        follows_changes: bool,
    ) -> Result<Arc<Opened>> {
        let visit = self.fleet.call_on(release.target);
        let is_cluster = matches!(visit.place().access, Access::Cluster(_));
        let is_kept = is_current || !is_cluster || self.fleet.is_one_release();
        if let Some(opened) = outline.opened.as_ref().filter(|_| is_kept) {
            return Ok(Arc::clone(opened));
        }
        if follows_changes && is_cluster {
            visit.cluster().await?.refresh_kinds().await?;
        }
        let is_dry = self.terms.waiting == Waiting::DryRun;
        let foreseen = if is_dry { &release.foreseen[..] } else { &[] };
        Ok(Arc::new(
            release
                .open(&visit, &self.rollout.order.aim, foreseen)
                .await?,
        ))
    }

    pub(super) async fn apply(
        &self,
        opened: &Opened,
        prepared: &Prepared,
        outline: &Outline,
        owes_steps: bool,
    ) -> Result<Ending> {
        let options = Options {
            waiting: self.terms.waiting,
            timeout: (self.terms.timeout.or(opened.source.timeout)).unwrap_or(DEFAULT_TIMEOUT),
            skips_gates: self.rollout.order.skips_gates,
            owes_steps,
        };
        let started = Instant::now();
        let Attempt::Ran(report) = self
            .fleet
            .engine(&*opened.driver)
            .apply(prepared, options)
            .await?
        else {
            return Ok(Ending::Overtaken);
        };
        let (took, state) = (
            started.elapsed(),
            self.state(opened, prepared, &report).await,
        );
        let previews = || prepared.plan.changes.iter().map(|change| &change.preview);
        let changes = if previews().eq(outline.changes().iter()) {
            Arc::clone(outline.changes())
        } else {
            previews().cloned().collect()
        };
        Ok(Ending::Ran(Box::new(Ran {
            outcome: report.outcome,
            changes,
            progress: report.progress,
            counts: report.counts,
            holds: report.holds,
            error: report.error,
            revision: (report.record.as_ref().and_then(Record::current)).map(|it| it.number),
            had_record: prepared.record().is_some(),
            state,
            took,
            found_unready: report.found_unready,
        })))
    }

    async fn state(
        &self,
        opened: &Opened,
        prepared: &Prepared,
        report: &Report,
    ) -> (State, String) {
        let (plan, record) = (&prepared.plan, report.record.as_ref());
        let facts = match (&report.error, report.outcome) {
            (Some(error), _) => return (State::of_error(error), error.summary()),
            (None, _) if self.terms.waiting == Waiting::DryRun => Facts::of_plan(plan, record),
            (None, Outcome::Held) => return (State::Held, report.holds.join("; ")),
            (None, _) => Facts::default(),
        };
        if self.rollout.order.wants_health && report.outcome != Outcome::Healthy {
            self.fleet
                .engine(&*opened.driver)
                .state(plan, record, facts)
                .await
        } else {
            facts.state(record, opened.driver.now())
        }
    }
}
