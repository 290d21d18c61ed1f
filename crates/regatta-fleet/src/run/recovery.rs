//! `onFailure: rollback`: takes a failed version back from the targets that it has reached.

use std::collections::{HashMap, HashSet};

use futures::future::join_all;
use regatta_core::Result;
use regatta_core::record::Outcome;
use regatta_core::status::State;
use regatta_core::wave::OnFailure;
use regatta_engine::{Intent, Request, Waiting};

use super::{Ending, Run};
use crate::course::{Course, Severity};
use crate::outline::Lists;
use crate::{Aim, Notice, Outline, Planned};

impl Run<'_> {
    /// By position among the rollout's releases.
    pub(super) async fn recover(&self) -> HashMap<usize, (Planned, Ending)> {
        let mut undone = HashMap::new();
        if self.rollout.order.aim != Aim::Apply || self.terms.waiting == Waiting::DryRun {
            return undone;
        }
        // An app goes back before those that it depends on.
        for course in self.rollout.courses.iter().rev() {
            let (app, reached) = (&self.fleet.project.apps[course.app], self.to_undo(course));
            let wanted = self.terms.on_failure.unwrap_or(app.strategy.on_failure);
            if wanted == OnFailure::Stop
                || reached.is_empty()
                || self.fleet.caller.cancel.is_cancelled()
            {
                continue;
            }
            self.fleet.tell(Notice::RollingBack { app: &app.name });
            let undo = async |(at, has_failed)| {
                (at, self.undo(&self.rollout.releases[at], has_failed).await)
            };
            let spreads = self.tally().shut.contains_key(&course.app);
            undone.extend(join_all(reached.into_iter().map(undo)).await);
            let witnesses = course.all_keys();
            for other in witnesses.filter_map(|key| self.rollout.witnesses.get(&key)) {
                if spreads && other.version.is_some() && other.live_version() == other.version {
                    self.fleet.tell(Notice::Spared(&other.address));
                }
            }
        }
        undone
    }

    /// An approval must not let a version in again that has been taken back.
    pub(super) async fn withdraw_approvals(&self, undone: &HashMap<usize, (Planned, Ending)>) {
        let is_rollback = matches!(self.rollout.order.aim, Aim::Rollback(_))
            && self.terms.waiting != Waiting::DryRun;
        let left = |(at, release): (usize, &Planned)| {
            let outline = release.outline.as_ref().ok()?;
            let version = if is_rollback {
                outline.live?.1
            } else {
                undone.get(&at).map(|_| outline.version)?
            };
            Some((release.app?, version))
        };
        let left: HashSet<_> = self
            .rollout
            .releases
            .iter()
            .enumerate()
            .filter_map(left)
            .collect();
        for (app, version) in left {
            self.fleet.withdraw(app, version).await;
        }
    }

    /// The releases that go back, each with whether it failed itself. Within the budget those are
    /// the only ones. A target that was merely unreachable says nothing against the version.
    fn to_undo(&self, course: &Course) -> Vec<(usize, bool)> {
        let tally = self.tally();
        let keys = course.all_keys();
        let all: Vec<(usize, &Outline, Option<Outcome>)> = keys
            .filter_map(|key| {
                let at = *self.planned.get(&key)?;
                let outcome = match tally.endings.get(&at) {
                    Some(Ending::Ran(ran)) => Some(ran.outcome),
                    _ => None,
                };
                Some((
                    at,
                    self.rollout.releases[at].outline.as_ref().ok()?,
                    outcome,
                ))
            })
            .collect();
        let is_stopped = (tally.shut.get(&course.app))
            .is_some_and(|it| it.severity == Severity::Failure)
            && (tally.stopped_by_steps.contains(&course.app)
                || all.iter().any(|(at, _, outcome)| {
                    *outcome == Some(Outcome::Failed) && !tally.broken_by_others.contains(at)
                }));
        // If every target has long had this version, a failure is no reason to move the others.
        let is_rolling_out =
            (all.iter()).any(|(_, it, _)| it.past.settled.is_some_and(|was| was != it.version));
        let reached = all.into_iter().filter_map(|(at, outline, outcome)| {
            let had_it = outline
                .live
                .is_some_and(|(_, live)| live == outline.version);
            let got_it = outcome.is_some() && outline.past.is_new;
            let has_failed = outcome == Some(Outcome::Failed);
            (has_failed || (is_stopped && (got_it || (had_it && is_rolling_out))))
                .then_some((at, has_failed))
        });
        reached.collect()
    }

    async fn undo(&self, release: &Planned, has_failed: bool) -> (Planned, Ending) {
        let mut undoing = Planned::new(release.app, release.target, release.address.clone());
        let _slot = self.slots.acquire().await;
        let ending = Box::pin(self.go_back(release, has_failed, &mut undoing)).await;
        let ending =
            ending.unwrap_or_else(|error| Ending::Failed(error.context("cannot roll back")));
        self.fleet.tell(Notice::Undone {
            release: &undoing,
            ending: &ending,
        });
        (undoing, ending)
    }

    async fn go_back(
        &self,
        release: &Planned,
        has_failed: bool,
        undoing: &mut Planned,
    ) -> Result<Ending> {
        let outline = release.outline.as_ref().map_err(Clone::clone)?;
        let opened = self.reopen(release, outline, true, false).await?;
        let mut request = Request::undoing(outline.changes());
        if !has_failed {
            request.intent = Intent::Rollback(None);
        }
        loop {
            let prepared = self
                .fleet
                .prepare(&opened, &request, None, self.rollout.order.patience)
                .await?;
            let state = (State::Failed, String::new());
            undoing.outline = Ok(Outline::new(&prepared, state, &Lists::default()));
            self.fleet.tell(Notice::Undoing(undoing));
            match self.apply(&opened, &prepared, outline, false).await? {
                Ending::Overtaken => {}
                ending => return Ok(ending),
            }
        }
    }
}
