//! The dry run of one step on one target. A result that cannot be known makes every step that
//! refers to it unknown too, and a failure stops nothing, so that one pass shows it all.

use std::time::Duration;

use regatta_core::error::Category;
use regatta_core::objects::Mode;
use regatta_core::printable::listed;
use regatta_core::run::StepState;
use regatta_core::span::Span;
use regatta_core::{Error, Result};
use tokio::time::timeout;

use super::results::Known;
use super::{Execution, Flow, Job};
use crate::event::Event;
use crate::script::When;

const LONGEST_TRIAL: Duration = Duration::from_mins(5);

impl<'a> Execution<'a> {
    pub(super) async fn try_out(&self, job: Job<'a>, flow: Flow) -> Flow {
        let tried = timeout(LONGEST_TRIAL, self.trial(job, flow)).await;
        let late = |_| {
            Err(Error::new(format!(
                "its dry run did not end within {}",
                Span(LONGEST_TRIAL)
            )))
        };
        match tried.unwrap_or_else(late) {
            Ok(flow) => flow,
            Err(error) => {
                self.fail(job, error);
                Flow::Uncertain
            }
        }
    }

    async fn trial(&self, job: Job<'a>, flow: Flow) -> Result<Flow> {
        let (secrets, variables) = (&self.session.secrets, self.variables(job).await?);
        let unknown = self.unknown(job, &job.action.references);
        let is_decided =
            (job.action.guards.iter()).all(|it| self.unknown(job, it.references()).is_empty());
        if is_decided && !self.is_wanted(job, &variables)? {
            self.settle(job, StepState::Skipped, "its `if` is false");
            return Ok(Flow::Clear);
        }
        let (evaluated, gaps) = secrets.attempt(&job.action.template, &variables);
        secrets.learn(&evaluated);
        self.tell(
            job,
            Event::Started(&secrets.hide(&job.action.preview(evaluated, &gaps))),
        );

        let is_contingent =
            (self.script.lineage(job.at)).any(|at| self.script.steps[at].when == When::Failure);
        if is_contingent || !unknown.is_empty() {
            let of_guards = job
                .action
                .guards
                .iter()
                .flat_map(|it| secrets.attempt(it, &variables).1);
            let errors = gaps.into_iter().chain(of_guards).map(|gap| gap.error);
            Error::all(errors.filter(|error| error.is(Category::Unset)))
                .map_err(|error| self.with_remedy(job, error))?;
            let why = if is_contingent {
                "only after a failure".to_owned()
            } else {
                format!("known after {}", listed(&unknown))
            };
            self.settle(job, StepState::Pending, &why);
            return Ok(Flow::Uncertain);
        }

        let kind = self.fill(job, &variables)?;
        let mode = if flow == Flow::Clear {
            Mode::Try
        } else {
            Mode::TryEarly
        };
        let context = self.context(job, variables, mode);
        let result = kind.dry_run(&context).await?;
        self.settle(job, StepState::Pending, &context.last_progress.take());
        let Some(result) = result else {
            return Ok(Flow::Uncertain);
        };
        secrets.learn(&result);
        drop(self.results[job.task].set(Known::whole(result)));
        Ok(if context.has_changes.get() {
            Flow::Uncertain
        } else {
            Flow::Clear
        })
    }
}
