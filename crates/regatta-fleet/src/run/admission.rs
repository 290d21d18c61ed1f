//! Decides whether a release may have its turn, and counts what came of it against its wave.

use regatta_core::driver::Depth;
use regatta_core::wave::{Prospect, Wave};
use regatta_engine::Waiting;

use super::{Ending, Leg, Run, Seat, Tally};
use crate::assessed::Fallback;
use crate::course::{Course, Need, Obstacle, Severity, dependencies, dependents};
use crate::{Aim, Company, Key, Outline, Planned};

impl Run<'_> {
    pub(super) async fn admit(&self, seat: Seat, at: usize) {
        let release = &self.rollout.releases[at];
        if let (true, Ok(outline), Some(refusal)) = (
            self.fleet.settings.served,
            &release.outline,
            release.refusal(),
        ) {
            let asked = Box::pin(self.ask(release, outline, refusal.summary())).await;
            return self.settle(seat, at, asked.unwrap_or_else(Ending::Failed));
        }
        if let Some(error) = release.outline.as_ref().err().or(release.refusal()) {
            return self.settle(seat, at, Ending::Failed(error.clone()));
        }
        let _slot = self.legs[seat.leg].slots.acquire().await;
        let Some(obstacle) = self.obstacle(seat, release) else {
            let ending = Box::pin(self.turn(at, Some(seat))).await;

            if ending.error().is_some() && release.outline.as_ref().is_ok_and(Outline::had_worked) {
                self.tally().broken_by_others.insert(at);
            }
            return self.settle(seat, at, ending);
        };
        self.tally().obstacles.insert(seat.key, obstacle.clone());
        let is_reached = obstacle.severity != Severity::Failure
            && !self.tally().shut.contains_key(&seat.key.app);
        let hold = (release.outline.as_ref().ok()).and_then(|it| it.hold.clone());
        let ending = match hold {
            Some(hold) if is_reached => Ending::Held(hold),
            _ if release.has_changes() => Ending::Blocked(obstacle),
            _ => Ending::Untouched,
        };
        self.end(at, ending);
    }

    /// What keeps a release from its turn: an earlier wave, a dependency, or its wave's budget.
    fn obstacle(&self, seat: Seat, release: &Planned) -> Option<Obstacle> {
        if self.terms.waiting == Waiting::DryRun {
            return None;
        }
        let Tally {
            obstacles,
            shut,
            budgets,
            of_apps,
            ..
        } = &mut *self.tally();
        let of = |key: Key| match self.rollout.witnesses.get(&key) {
            Some(witness) => witness.obstacle(None),
            None => obstacles.get(&key).cloned(),
        };
        let needed = |need: Need| match need {
            Need::Release(key) => of(key),
            Need::App(app) => (of_apps.entry(app))
                .or_insert_with(|| need.keys(&self.fleet.project).find_map(of))
                .clone(),
        };
        let spent = || {
            let (Leg { course, wave, .. }, budget) = (&self.legs[seat.leg], &budgets[seat.leg]);
            let is_barred = release.has_changes() && !budget.admits(seat.position);
            let culprit = course
                .keys(wave)
                .nth(budget.culprit().filter(|_| is_barred)?)?;
            let earlier = || Obstacle::failure(&self.fleet.address(culprit), "in an earlier run");
            Some(of(culprit).unwrap_or_else(earlier))
        };
        (shut.get(&seat.key.app).cloned())
            .or_else(|| self.needs(seat.key).into_iter().find_map(needed))
            .or_else(spent)
            .or_else(|| self.legs[seat.leg].crowding(seat, release))
    }

    pub(super) fn needs(&self, key: Key) -> Vec<Need> {
        match self.rollout.order.aim {
            Aim::Apply => dependencies(&self.fleet.project, key).collect(),
            Aim::Destroy => dependents(&self.fleet.project, key).collect(),
            Aim::Rollback(_) => Vec::new(),
        }
    }

    /// Without a wait, a wave that has nothing left to do still has to work before the next one goes.
    pub(super) async fn look_back(&self, seat: Seat) {
        let Leg {
            wave, is_followed, ..
        } = &self.legs[seat.leg];
        let is_own =
            self.planned.contains_key(&seat.key) && !self.tally().obstacles.contains_key(&seat.key);
        if *is_followed && is_own && !self.rollout.order.skips_gates {
            let (_slot, visit) = (
                self.slots.acquire().await,
                self.fleet.call_on(seat.key.target),
            );
            let found = visit
                .assess(seat.key.app, Fallback::None, Depth::Quick)
                .await;
            let found = found.obstacle(Some(wave.rule));
            self.tally()
                .obstacles
                .extend(found.map(|it| (seat.key, it)));
        }
    }

    /// A release that is not selected counts as it stands.
    pub(super) fn witness(&self, seat: Seat) {
        let Leg {
            wave, is_under_way, ..
        } = &self.legs[seat.leg];
        let rule = Some(wave.rule).filter(|_| *is_under_way);
        let found = (self.rollout.witnesses.get(&seat.key)).and_then(|it| it.obstacle(rule));
        self.tally()
            .obstacles
            .extend(found.map(|obstacle| (seat.key, obstacle)));
    }

    /// Of a wave's unfinished targets only the first `parallel` may run. Every process counts alike.
    pub(super) fn frontier(&self, course: &Course, wave: &Wave) -> Option<usize> {
        let is_theirs = |key| {
            let witness = self
                .rollout
                .witnesses
                .get(&key)
                .filter(|it| it.hold.is_none());
            witness
                .and_then(|it| it.obstacle(None))
                .is_some_and(|it| it.severity == Severity::Hold)
        };
        let is_ours = |key| {
            let outline = self.release(key).and_then(|it| it.outline.as_ref().ok());
            outline.is_some_and(|it| it.writes && it.hold.is_none())
        };
        let is_shared =
            self.rollout.order.company == Company::Partners && course.keys(wave).any(is_theirs);
        let mut unfinished = course
            .keys(wave)
            .enumerate()
            .filter(|&(_, key)| is_ours(key) || is_theirs(key));
        unfinished
            .nth(wave.parallel)
            .filter(|_| is_shared)
            .map(|(position, _)| position)
    }

    pub(super) fn prospect(&self, key: Key) -> Prospect {
        match (
            self.release(key).map(|it| &it.outline),
            self.rollout.witnesses.get(&key),
        ) {
            (Some(Ok(outline)), _) if outline.refusal.is_some() && !self.fleet.settings.served => {
                Prospect::Doomed
            }
            (Some(Ok(outline)), _) if outline.past.has_failed => Prospect::Failed,
            (Some(Err(_)), _) => Prospect::Doomed,
            (None, Some(witness)) if witness.status.is_err() => Prospect::Doomed,
            (None, Some(witness))
                if witness
                    .obstacle(None)
                    .is_some_and(|it| it.severity == Severity::Failure) =>
            {
                Prospect::Failed
            }
            _ => Prospect::Fine,
        }
    }

    /// Counts what came of a release's own turn or soak.
    pub(super) fn settle(&self, seat: Seat, at: usize, ending: Ending) {
        let obstacle = ending.obstacle(&self.rollout.releases[at].address);
        let mut tally = self.tally();
        match obstacle.as_ref().map(|it| it.severity) {
            None => tally.budgets[seat.leg].note(seat.position, false),
            Some(Severity::Failure) => tally.budgets[seat.leg].note(seat.position, true),
            Some(_) => {}
        }
        tally
            .obstacles
            .extend(obstacle.map(|obstacle| (seat.key, obstacle)));
        drop(tally);
        self.end(at, ending);
    }
}

impl Leg<'_> {
    fn crowding(&self, seat: Seat, release: &Planned) -> Option<Obstacle> {
        let is_behind =
            release.has_changes() && self.frontier.is_some_and(|it| seat.position >= it);
        is_behind.then(|| {
            Obstacle::delay(&release.address, "earlier targets of its wave go first").general()
        })
    }
}
