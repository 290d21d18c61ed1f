//! Puts what the loop knows on the board.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use regatta_core::gate::Hold;
use regatta_core::status::State;
use regatta_core::target::{Access, Target};
use regatta_core::wave::{Rule, Wave};
use regatta_fleet::{Assessed, Course};
use tokio::time::Instant;

use super::Reconciler;
use super::loading::shortened;
use super::stage::{Stage, has_drifted, names_of};
use super::stance::Restraint;
use crate::board::{self, Cell, Remedy};

impl Reconciler {
    /// Only `apps` can have changed.
    pub(super) fn describe(&mut self, stage: &Stage, apps: &BTreeSet<usize>) {
        let project = stage.project();
        let target = |it: &Target| board::Target {
            name: it.name.clone(),
            labels: it.labels.clone(),
            is_cluster: !matches!(it.access, Access::Hosts(_)),
            is_served_here: self.held.contains(&it.name),
        };
        if apps.len() == project.apps.len() {
            let targets: Vec<_> = project.targets.iter().map(target).collect();
            if targets != *self.board.targets {
                self.board.targets = Arc::new(targets);
            }
        }
        let rows = std::mem::take(&mut self.board.apps);
        let mut rows: HashMap<_, _> = rows
            .into_iter()
            .map(|row| (row.name.clone(), row))
            .collect();
        for (app, it) in project.apps.iter().enumerate() {
            let row = match rows.remove(&it.name) {
                Some(row) if !apps.contains(&app) => row,
                before => {
                    let row = self.row(stage, app);
                    before
                        .filter(|before| **before == row)
                        .unwrap_or_else(|| Arc::new(row))
                }
            };
            self.board.apps.push(row);
        }
        if !self.board.is_ready {
            self.board.is_ready = stage.keys(0..project.apps.len()).len() == stage.releases.len();
        }
    }

    fn row(&self, stage: &Stage, app: usize) -> board::App {
        let project = stage.project();
        let waves = Course::of(&project, app)
            .map(|it| it.waves)
            .unwrap_or_default();
        let rules: HashMap<usize, &Rule> = (waves.iter())
            .flat_map(|wave| wave.targets.iter().map(|&target| (target, wave.rule)))
            .collect();
        let stances = stage.stances(app);
        let cell = |&(release, restraint): &(&Assessed, _)| {
            self.cell(
                stage,
                release,
                restraint,
                rules.get(&release.key.target).copied(),
            )
        };
        let cells: Vec<Cell> = stances.iter().map(cell).collect();
        let wave = |wave: &Wave| board::Wave {
            name: wave.rule.name.clone(),
            targets: wave.targets.clone(),
            parallel: wave.parallel,
            tolerate: wave.tolerate,
            soak_seconds: wave.rule.soak.map(|soak| soak.as_secs()),
            needs_approval: wave.rule.approval,
            has_schedule: !wave.rule.schedule.0.is_empty(),
        };
        let restrained = stances
            .iter()
            .zip(&cells)
            .find(|((release, restraint), _)| {
                restraint.is_some_and(|it| it != Restraint::Failed)
                    || stage.errors.contains_key(&release.key)
            });
        let restrained =
            restrained.map(|((release, _), cell)| format!("{}: {}", release.address, cell.message));
        let obstacle = stage.obstacles[app]
            .as_ref()
            .map(|it| shortened(&it.why, Some(&stage.edition.snapshot)));
        let it = &project.apps[app];
        board::App {
            name: it.name.clone(),
            version: stage.edition.versions[app],
            depends_on: it
                .depends_on
                .iter()
                .map(|&first| project.apps[first].name.clone())
                .collect(),
            waves: waves.iter().map(wave).collect(),
            obstacle: restrained.or(obstacle),
            is_rolling: self.dispatcher.is_rolling(&it.name),
            cells,
        }
    }

    fn cell(
        &self,
        stage: &Stage,
        release: &Assessed,
        restraint: Option<Restraint>,
        rule: Option<&Rule>,
    ) -> Cell {
        let (mut shown, mut message) = (release.state(), release.message());

        let is_fought = || {
            self.dispatcher
                .repairs
                .get(&names_of(release))
                .is_some_and(|it| it.until > Instant::now())
        };
        match (stage.errors.get(&release.key), restraint) {
            (_, Some(Restraint::Failed)) if shown == State::Failed => {}
            (_, Some(restraint @ Restraint::Failed)) => {
                (shown, message) = (State::Failed, restraint.words().to_owned());
            }
            (_, Some(restraint)) => {
                (shown, message) = (shown.min(State::Held), restraint.words().to_owned());
            }
            (Some(error), None) => (shown, message) = (shown.min(State::Failed), error.clone()),
            (None, None) if has_drifted(release) && is_fought() => {
                message += "; it was repaired just now, so the next repair waits";
            }
            (None, None) => {}
        }
        Cell {
            target: release.key.target,
            state: shown,
            message: shortened(&message, Some(&stage.edition.snapshot)),
            version: release.live_version(),
            remedy: match (&release.hold, restraint) {
                (_, Some(_)) | (Some(Hold::Paused(_)), _) => Some(Remedy::Resume),
                (Some(Hold::Approval { .. } | Hold::Deletion(_)), _) => Some(Remedy::Approve),
                _ => None,
            },
            soaks_until: rule.and_then(|rule| release.soaks_until(rule)),
        }
    }
}
