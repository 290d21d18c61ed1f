//! What a resumed run needs of the steps that have finished: their results, and their secrets.

use futures::future::join_all;
use regatta_core::mask::Secret;
use regatta_core::objects::Mode;
use regatta_core::path::plain;
use regatta_core::run::{Kept, StepState, Withheld};
use regatta_core::{Error, Result};
use serde_json::Value;

use super::keeping::{covers, salted};
use super::results::Known;
use super::{Execution, Job};

const START_ANEW: &str = "end this run, and start another";

impl<'a> Execution<'a> {
    /// Before any step can print a secret that a finished one met, or overwrite one that it read.
    /// What cannot be had again fails only the steps that refer to it.
    pub(super) async fn recall_secrets(&self) {
        let recall = async |job: Job<'a>| {
            let task = self.session.journal.run().steps[job.task].clone();
            let _slot = self.slots.acquire().await;
            if task.result.is_some_and(|kept| !kept.withheld.is_empty()) {
                drop(self.restored(job).await);
            } else if task.met_secrets {
                drop(self.recall(job).await);
            }
        };
        let jobs = (0..self.script.steps.len()).flat_map(|at| self.jobs(at));
        let finished = jobs.filter(|&job| self.state(job) == StepState::Succeeded);
        let all = join_all(finished.map(recall));
        self.session.cancel.run_until_cancelled(all).await;
    }

    /// The result of a step that succeeded before the run was resumed.
    pub(super) async fn restored(&self, job: Job<'a>) -> Result<&Known> {
        let restore = || Box::pin(self.restore(job));
        self.results[job.task].get_or_try_init(restore).await
    }

    async fn restore(&self, job: Job<'a>) -> Result<Known> {
        let kept = self.session.journal.run().steps[job.task].result.clone();
        let Some(Kept {
            paths,
            mut value,
            withheld,
        }) = kept
        else {
            return self.recall(job).await.map(Known::whole);
        };
        let is_covered = covers(&paths, &self.wanted(job));
        if is_covered && withheld.is_empty() {
            return Ok(Known::whole(value));
        }
        let mut present = self.recall(job).await;
        let mut lost = Vec::new();
        for secret in withheld {
            let found = present.as_mut().map_err(|error| error.clone());
            match found.and_then(|present| self.find_again(job, &secret, present)) {
                Ok(found) => {
                    if let Some(gap) = field(&mut value, &secret.path) {
                        *gap = found;
                    }
                }
                Err(why) => lost.push((secret.path, why)),
            }
        }
        if !is_covered {
            complete(&mut value, present?);
        }
        Ok(Known { value, lost })
    }

    /// The step's result as it would be now. On the way, its secrets are learnt.
    async fn recall(&self, job: Job<'a>) -> Result<Value> {
        let name = &job.step.name;
        let recalled = async {
            let variables = self.variables(job).await?;
            let kind = self.fill(job, &variables)?;
            kind.recall(&self.context(job, variables, Mode::Try)).await
        };
        let failed =
            |error: Error| error.context(format!("cannot read the result of {name} again"));
        let result = recalled.await.map_err(failed)?.ok_or_else(|| {
            Error::new(format!(
                "this part of the result of {name} was not recorded, and cannot be read again"
            ))
            .hint(format!(
                "a run records no secret value, and only what steps referred to; {START_ANEW}"
            ))
        })?;
        self.session.secrets.learn(&result);
        Ok(result)
    }

    fn find_again(&self, job: Job<'a>, secret: &Withheld, present: &mut Value) -> Result<Value> {
        let nonce = &self.session.journal.run().nonce;
        let found = field(present, &secret.path).filter(|it| salted(nonce, it) == secret.digest);
        let Some(found) = found else {
            let (name, path) = (&job.step.name, secret.path.join("."));
            return Err(Error::new(format!(
                "`{path}` has changed since step {name} ran, and was not recorded, as it is secret"
            ))
            .hint(format!(
                "put the old value back and resume, or {START_ANEW}"
            )));
        };
        self.session.secrets.add(Secret::new(plain(found)));
        Ok(found.clone())
    }
}

fn field<'v>(value: &'v mut Value, path: &[String]) -> Option<&'v mut Value> {
    path.iter().try_fold(value, |value, key| match value {
        Value::Array(items) => items.get_mut(key.parse::<usize>().ok()?),
        other => other.get_mut(key),
    })
}

/// Adds the fields of `present` that were not recorded. Those that were stay as they were.
fn complete(recorded: &mut Value, present: Value) {
    if let (Value::Object(recorded), Value::Object(present)) = (recorded, present) {
        for (key, value) in present {
            match recorded.get_mut(&key) {
                Some(own) => complete(own, value),
                None => drop(recorded.insert(key, value)),
            }
        }
    }
}
