//! The variables that a step's expressions see, among them the results of earlier steps.

use regatta_core::run::{StepState, Task};
use regatta_core::{Error, Result};
use regatta_source::template::{self, Reference, SECRETS, TARGET, VARS};
use serde_json::{Map, Value, json};

use super::keeping::Path;
use super::{Execution, Job};
use crate::script::{Places, RESULT, RESULTS, STEPS};

/// The result of a step.
pub(super) struct Known {
    pub value: Value,
    /// Secret values in it that a resumed run could not get back, and why.
    pub lost: Vec<(Path, Error)>,
}

impl Known {
    pub fn whole(value: Value) -> Self {
        let lost = Vec::new();
        Self { value, lost }
    }
}

impl<'a> Execution<'a> {
    /// Only what `job` refers to is looked up.
    pub(super) async fn variables(&self, job: Job<'a>) -> Result<Map<String, Value>> {
        let (session, references) = (self.session, &job.action.references);
        let project = &session.fleet.project;
        let mut vars = project.inputs.defaults.clone();
        vars.extend(session.journal.run().vars.clone());
        let mut secrets = Map::new();
        for (name, secret) in project.inputs.secrets(&Vec::from_iter(references)) {
            if let Ok(secret) = secret {
                secrets.insert(name.clone(), secret.expose().into());
                session.secrets.add(secret);
            }
        }
        let target = job
            .target
            .map(|at| template::of_target(&project.targets[at]));

        let mut variables = session.setting.variables.clone();
        variables.extend([
            (VARS.to_owned(), json!(vars)),
            (SECRETS.to_owned(), secrets.into()),
            (TARGET.to_owned(), target.unwrap_or_default()),
            (STEPS.to_owned(), self.steps(job).await?.into()),
        ]);
        Ok(variables)
    }

    /// Says where a missing secret comes from.
    pub(super) fn with_remedy(&self, job: Job<'_>, error: Error) -> Error {
        let inputs = &self.session.fleet.project.inputs;
        let secrets = inputs.secrets(&Vec::from_iter(&job.action.references));
        template::with_remedies(error, secrets.into_iter().filter_map(|(_, it)| it.err()))
    }

    /// In a dry run: the steps among `references` that it cannot speak for.
    pub(super) fn unknown(&self, job: Job<'a>, references: &[Reference]) -> Vec<&'a str> {
        let is_known = |first: Job<'_>| {
            self.results[first.task].initialized() || self.state(first).is_finished()
        };
        let mut unknown = Vec::new();
        for (at, reference) in self.referred(references) {
            let sources = self.sources(job, at, reference);
            if sources.is_empty() || !sources.into_iter().all(is_known) {
                unknown.push(self.script.steps[at].name.as_str());
            }
        }
        unknown.sort_unstable();
        unknown.dedup();
        unknown
    }

    async fn steps(&self, job: Job<'a>) -> Result<Map<String, Value>> {
        let mut steps = Map::new();
        for (at, reference) in self.referred(&job.action.references) {
            let step = &self.script.steps[at];
            let standing = || standing(&self.session.journal.run().steps[step.tasks.clone()]);
            let entry = steps.entry(&step.name).or_insert_with(standing);
            let wants = |field| reference.names.get(2).is_none_or(|it| it == field);
            for source in self.sources(job, at, reference) {
                let Some(result) = self.result(source, reference).await? else {
                    continue;
                };
                if let Some(target) = self.label(source).target.filter(|_| wants(RESULTS)) {
                    entry[RESULTS][target] = result.clone();
                }
                if wants(RESULT) && is_own(source, job) {
                    entry[RESULT] = result.clone();
                }
            }
        }
        Ok(steps)
    }

    fn referred<'r>(
        &self,
        references: &'r [Reference],
    ) -> impl Iterator<Item = (usize, &'r Reference)> {
        let of_steps = references.iter().filter(|it| it.variable() == STEPS);
        of_steps.filter_map(|it| Some((self.script.find(it.field()?)?, it)))
    }

    /// The tasks of step `at` whose results `reference`, which is one of `reader`, may read.
    fn sources(&self, reader: Job<'a>, at: usize, reference: &Reference) -> Vec<Job<'a>> {
        let names: Vec<&str> = reference.names[2..].iter().map(String::as_str).collect();
        let is_read = |source: &Job<'a>| match names[..] {
            [] | [RESULTS] => true,
            [RESULTS, target, ..] => self.label(*source).target == Some(target),
            [RESULT, ..] => is_own(*source, reader),
            _ => false,
        };
        self.jobs(at).filter(is_read).collect()
    }

    /// Null for a step that has not succeeded, and `None` if a dry run cannot tell.
    async fn result(&self, job: Job<'a>, reference: &Reference) -> Result<Option<&Value>> {
        let known = match (self.results[job.task].get(), self.state(job)) {
            (Some(known), _) => known,
            (None, StepState::Succeeded) => self.restored(job).await?,
            (None, state) if self.session.setting.is_dry && state != StepState::Skipped => {
                return Ok(None);
            }
            (None, _) => return Ok(Some(&Value::Null)),
        };
        let part = self.part(job, reference).unwrap_or_default();
        let mut lost = known.lost.iter();
        match lost.find(|(path, _)| path.starts_with(part) || part.starts_with(path)) {
            Some((_, why)) => Err(why.clone()),
            None => Ok(Some(&known.value)),
        }
    }

    /// Whether `job` is given `secrets`, or the result of a step that met some.
    pub(super) fn is_given_secrets(&self, job: Job<'a>) -> bool {
        let (references, run) = (&job.action.references, self.session.journal.run());
        let mut sources =
            (self.referred(references)).flat_map(|(at, it)| self.sources(job, at, it));
        references.iter().any(|it| it.variable() == SECRETS)
            || sources.any(|source| run.steps[source.task].met_secrets)
    }
}

/// Whether `reader` sees the result of `source` as `result`.
fn is_own(source: Job<'_>, reader: Job<'_>) -> bool {
    !matches!(source.action.places, Places::Each(_)) || source.target == reader.target
}

/// The `state` and the `message` of a step, from those of its tasks.
fn standing(tasks: &[Task]) -> Value {
    let by_weight = [StepState::Failed, StepState::Pending, StepState::Succeeded];
    let with = |state| tasks.iter().find(|task| task.state == state);
    let task = by_weight.into_iter().find_map(with).or(tasks.first());
    json!({"state": task.map(|it| it.state), "message": task.map(|it| &it.message)})
}
