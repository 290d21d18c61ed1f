//! Takes in what came of a job, and tells of it.

use std::collections::HashMap;

use regatta_core::Result;
use regatta_core::digest::Digest;
use regatta_core::printable::count;
use regatta_fleet::{Key, Severity};
use tokio::time::Instant;

use super::Reconciler;
use super::backoff::Backoff;
use super::job::{Finding, Purpose};
use super::loading::{problems, shortened};
use super::stage::Stage;
use crate::notify::{News, Outcome};

impl Reconciler {
    pub(super) fn finish(&mut self, stage: &mut Stage, number: u64, found: Result<Vec<Finding>>) {
        let Some(job) = self.dispatcher.running.remove(&number) else {
            return;
        };
        let (project, snapshot) = (stage.project(), stage.edition.snapshot.clone());
        let (findings, failure) = match found {
            Ok(findings) => (findings, None),
            Err(error) => (
                Vec::new(),
                problems(&error, Some(&snapshot)).into_iter().next(),
            ),
        };
        let mut by_app = HashMap::<&String, Vec<&Finding>>::new();
        for finding in &findings {
            by_app
                .entry(&finding.address.app)
                .or_default()
                .push(finding);
        }
        for (app, name) in project.apps.iter().map(|it| &it.name).enumerate() {
            let Some(&version) = job.apps.get(name) else {
                continue;
            };
            let own = by_app.remove(name).unwrap_or_default();
            for finding in &own {
                let Some(target) = stage.target(&finding.address.target) else {
                    continue;
                };
                let key = Key { target, app };
                stage.errors.remove(&key);
                stage.errors.extend(
                    finding
                        .error
                        .as_ref()
                        .map(|it| (key, shortened(it, Some(&snapshot)))),
                );
            }
            let touched = stage.keys([app]).into_iter();
            for key in touched.filter(|key| {
                job.target
                    .as_ref()
                    .is_none_or(|it| *it == project.targets[key.target].name)
            }) {
                stage.doubt(key);
            }
            stage.stirred.insert(app);
            let changed = own.iter().filter(|it| it.has_changed).count();
            if job.purpose == Purpose::Repair {
                self.board.counters.drift_repairs += changed as u64;
                continue;
            }
            let earlier = self.dispatcher.retries.remove(name);
            if own.is_empty()
                || job.cancel.is_cancelled()
                || own.iter().any(|it| it.error.is_some())
            {
                let backoff = Backoff::after(earlier, Instant::now(), self.options.interval);
                self.dispatcher.retries.insert(name.clone(), backoff);
            }
            let obstacle = own
                .iter()
                .filter_map(|it| it.obstacle.as_ref())
                .rev()
                .max_by_key(|it| it.severity);
            let verb = if matches!(job.purpose, Purpose::Rollback(_)) {
                "rolled back"
            } else {
                "rolled out"
            };
            let (outcome, message) = match (&failure, obstacle) {
                _ if job.cancel.is_cancelled() => continue,
                (Some(failure), _) => (Outcome::Failed, failure.clone()),
                (_, Some(it)) if it.severity == Severity::Failure => {
                    (Outcome::Failed, shortened(&it.why, Some(&snapshot)))
                }
                // What waits for a person or a schedule is told once the releases have been read.
                (_, None) if changed > 0 => (
                    Outcome::Done,
                    format!("{name} is {verb} on {}", count(changed, "target")),
                ),
                _ => continue,
            };
            self.announce(stage, name, version, job.commit.clone(), outcome, message);
        }
    }

    pub(super) fn announce(
        &mut self,
        stage: &Stage,
        app: &str,
        version: Option<Digest>,
        commit: Option<String>,
        outcome: Outcome,
        message: String,
    ) {
        let news = News {
            project: self.board.project.clone(),
            app: app.to_owned(),
            commit: commit.or_else(|| stage.edition.snapshot.commit_id()),
            version,
            outcome,
            message,
        };
        if self.notifier.tell(news) {
            *self
                .board
                .counters
                .rollouts
                .entry(outcome.word())
                .or_default() += 1;
        }
    }
}
