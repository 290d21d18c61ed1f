//! Carries out one step on one target: its `if`, its attempts and their time limits.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::time::Duration;

use jiff::Timestamp;
use regatta_core::objects::Mode;
use regatta_core::run::StepState;
use regatta_core::span::Span;
use regatta_core::{Error, Result};
use serde_json::{Map, Value};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Execution, Job};
use crate::event::Event;
use crate::steps::{Context, Kind, Stop};

/// After a stop, a step in flight gets this long, so that a request that was sent is not repeated.
const GRACE: Duration = Duration::from_secs(2);

/// When time is up, and which key says so.
struct Deadline {
    at: Instant,
    limit: Duration,
    group: Option<usize>,
}

enum Attempt {
    Done(Value, String),
    Stopped(Stop),
    Interrupted,
}

impl<'a> Execution<'a> {
    pub(super) async fn perform(&self, job: Job<'a>) {
        let prepared = async {
            let variables = self.variables(job).await?;
            let kind = self
                .is_wanted(job, &variables)?
                .then(|| self.fill(job, &variables));
            Ok((variables, kind.transpose()?))
        };
        let (variables, kind) = match self.stop(job).run_until_cancelled(prepared).await {
            Some(Ok((variables, Some(kind)))) => (variables, kind),
            Some(Ok(_)) => return self.settle(job, StepState::Skipped, "its `if` is false"),
            Some(Err(error)) => return self.fail(job, error),
            None => return,
        };
        self.edit(job, |task| {
            (task.state, task.started) = (StepState::Running, Some(Timestamp::now()));
        });
        self.tell(
            job,
            Event::Started(&self.session.secrets.hide(&kind.preview())),
        );

        for attempts in 1.. {
            self.edit(job, |task| task.attempts = task.attempts.saturating_add(1));
            let context = self.context(job, variables.clone(), Mode::Write);
            let error = match self.attempt(job, &*kind, &context).await {
                Attempt::Done(result, message) => {
                    return match self.keep(job, result) {
                        Ok(()) => self.settle(job, StepState::Succeeded, &message),
                        Err(error) => self.fail(job, error),
                    };
                }
                Attempt::Stopped(Stop::Held(why)) => {
                    self.edit(job, |task| task.attempts -= 1);
                    return self.settle(job, StepState::Held, &why);
                }
                Attempt::Stopped(Stop::Failed(error)) => error.masked(&self.session.secrets.mask()),
                Attempt::Interrupted => break,
            };
            let is_in_time = |delay: &Duration| {
                (self.group_deadline(job)).is_none_or(|it| Instant::now() + *delay < it.at)
            };
            let Some(after) = job.action.retry.delay_after(attempts).filter(is_in_time) else {
                return self.fail(job, error);
            };
            self.tell(
                job,
                Event::Retrying {
                    after,
                    error: &error,
                },
            );
            if self
                .stop(job)
                .run_until_cancelled(sleep(after))
                .await
                .is_none()
            {
                break;
            }
            self.session.fleet.forget_outages();
        }
        self.settle(job, StepState::Interrupted, "");
    }

    /// An `if` that has no value fails its step: skipping it would hide the mistake.
    pub(super) fn is_wanted(&self, job: Job<'_>, variables: &Map<String, Value>) -> Result<bool> {
        for guard in &job.action.guards {
            match self.session.secrets.evaluate(guard, variables) {
                Ok(Value::Bool(true)) => {}
                Ok(Value::Bool(false)) => return Ok(false),
                Ok(_) => {
                    return Err(Error::new("`if` is neither true nor false")
                        .hint("compare the value with something; variables are text"));
                }
                Err(error) => return Err(self.with_remedy(job, error).context("`if`")),
            }
        }
        Ok(true)
    }

    pub(super) fn fill(
        &self,
        job: Job<'a>,
        variables: &Map<String, Value>,
    ) -> Result<Box<dyn Kind>> {
        let secrets = &self.session.secrets;
        let known = secrets.count();
        let evaluated = secrets.evaluate(&job.action.template, variables);
        let evaluated = evaluated.map_err(|error| self.with_remedy(job, error))?;
        if secrets.learn(&evaluated) || secrets.count() > known || self.is_given_secrets(job) {
            self.edit(job, |task| task.met_secrets = true);
        }
        job.action.read(evaluated)
    }

    pub(super) fn context(
        &self,
        job: Job<'a>,
        variables: Map<String, Value>,
        mode: Mode,
    ) -> Context<'a> {
        Context {
            session: self.session,
            step: &job.step.name,
            task: job.task,
            target: job.target,
            picked: job.action.picked.as_deref(),
            variables,
            origin: &job.action.origin,
            mode,
            cancel: self.stop(job).child_token(),
            last_progress: RefCell::default(),
            has_changes: Cell::default(),
        }
    }

    async fn attempt(&self, job: Job<'_>, kind: &dyn Kind, context: &Context<'_>) -> Attempt {
        let own = job.step.timeout.or_else(|| {
            let is_covered = self.group_deadline(job).is_some();
            kind.timeout(context).filter(|_| !is_covered)
        });
        let own = own.map(|limit| Deadline {
            at: Instant::now() + limit,
            limit,
            group: None,
        });
        let deadline = (own.into_iter().chain(self.group_deadline(job))).min_by_key(|it| it.at);
        let expiry = async {
            match deadline {
                Some(deadline) => (sleep_until(deadline.at).await, deadline).1,
                None => std::future::pending().await,
            }
        };
        let mut work = pin!(kind.run(context));
        let finished = tokio::select! {
            biased;
            () = context.cancel.cancelled() => None,
            deadline = expiry => Some(Err(deadline)),
            finished = &mut work => Some(Ok(finished)),
        };
        match finished {
            Some(Ok(Ok(result))) => Attempt::Done(result, context.last_progress.take()),
            Some(Ok(Err(stop))) => Attempt::Stopped(stop),
            Some(Err(deadline)) => {
                if kind.stops_by_itself() {
                    context.cancel.cancel();
                    drop(work.await);
                }
                Attempt::Stopped(self.late(&deadline, &context.last_progress.take()).into())
            }
            None => {
                let grace = if kind.stops_by_itself() {
                    Duration::MAX
                } else {
                    GRACE
                };
                match timeout(grace, work).await {
                    Ok(Ok(result)) => Attempt::Done(result, context.last_progress.take()),
                    _ => Attempt::Interrupted,
                }
            }
        }
    }

    fn group_deadline(&self, job: Job<'_>) -> Option<Deadline> {
        let deadlines = self.script.lineage(job.at).skip(1).filter_map(|group| {
            let (limit, start) = self.script.steps[group]
                .timeout
                .zip(self.starts[group].get())?;
            Some(Deadline {
                at: start.at + limit,
                limit,
                group: Some(group),
            })
        });
        deadlines.min_by_key(|deadline| deadline.at)
    }

    fn late(&self, deadline: &Deadline, last_progress: &str) -> Error {
        let subject = match deadline.group {
            Some(group) => format!("group {}", self.script.steps[group].name),
            None => "it".to_owned(),
        };
        let colon = if last_progress.is_empty() { "" } else { ": " };
        let limit = Span(deadline.limit);
        Error::new(format!(
            "{subject} did not end within {limit}{colon}{last_progress}"
        ))
        .hint("if it only needs longer, raise `timeout`")
    }
}
