//! The variables that a step's expressions see, among them the results of earlier steps.

use regatta_core::error::Category;
use regatta_core::objects::Mode;
use regatta_core::run::{Kept, StepState, Task};
use regatta_core::{Error, Result};
use regatta_source::template::{Reference, SECRETS, VARS};
use serde_json::{Map, Value, json};

use super::keeping::{covers, projection};
use super::{Execution, Job};
use crate::script::{Places, RESULT, RESULTS, STEPS, TARGET};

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
        let target = job.target.map(|at| &project.targets[at]);
        let target =
            target.map(|it| json!({"name": it.name, "labels": it.labels, "groups": it.groups}));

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
        let remedies: Vec<String> = secrets.into_iter().filter_map(|(_, it)| it.err()).collect();
        if error.is(Category::Unset) && !remedies.is_empty() {
            return error.hint(remedies.join("; "));
        }
        error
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
                let Some(result) = self.result(source).await? else {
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
    async fn result(&self, job: Job<'a>) -> Result<Option<&Value>> {
        let cell = &self.results[job.task];
        let found = match (cell.get(), self.state(job)) {
            (Some(found), _) => found,
            (None, StepState::Succeeded) => cell.get_or_init(|| Box::pin(self.restore(job))).await,
            (None, state) if self.session.setting.is_dry && state != StepState::Skipped => {
                return Ok(None);
            }
            (None, _) => return Ok(Some(&Value::Null)),
        };
        found.as_ref().map(Some).map_err(Error::clone)
    }

    /// The result of a step that succeeded before the run was resumed.
    async fn restore(&self, job: Job<'a>) -> Result<Value> {
        let (kept, wanted) = (
            self.session.journal.run().steps[job.task].result.clone(),
            self.wanted(job),
        );
        if let Some(Kept::Fields { paths, value }) = &kept
            && covers(paths, &wanted)
        {
            return Ok(value.clone());
        }
        let is_withheld = kept == Some(Kept::Withheld);
        let recalled = async {
            let variables = self.variables(job).await?;
            let kind = self.fill(job, &variables)?;
            kind.recall(&self.context(job, variables, Mode::Try)).await
        };
        let name = &job.step.name;
        let recalled = recalled.await;
        let recalled =
            recalled.map_err(|it| it.context(format!("cannot read the result of {name} again")))?;
        let Some(result) = recalled else {
            let why = if is_withheld {
                "it has secret values"
            } else {
                "no step referred to that part"
            };
            return Err(Error::new(format!(
                "the result of {name} was not recorded, as {why}, and cannot be read again"
            ))
            .hint("end this run, and start another"));
        };
        let (secrets, used) = (&self.session.secrets, projection(&result, &wanted));
        secrets.learn(&result);
        // Its secret came from a step that this process has not run, so it may be any part.
        if is_withheld && !secrets.are_in(&used) {
            secrets.add_all(&used);
        }
        Ok(result)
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
