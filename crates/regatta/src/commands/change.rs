//! `regatta apply`, `rollback` and `destroy`: show a plan, ask, run it, and say what came of it.

use std::path::Path;
use std::time::Instant;

use regatta_core::binding::Binding;

use regatta_core::error::Category;
use regatta_core::plan::Plan;
use regatta_core::planner::Permits;
use regatta_core::record::{Outcome, Purpose};
use regatta_core::status::{Facts, State};
use regatta_core::{Error, Result};
use regatta_engine::{Attempt, Engine, Intent, Options, Prepared, Report, Request, Waiting};
use regatta_kube::Opening;
use serde_json::Value;

use crate::arguments::{self, OnFailure, Output, Run};
use crate::invocation::{Invocation, Source, here_unless};
use crate::saved_plan::SavedPlan;
use crate::{Exit, json, terminal, view};

pub async fn apply(arguments: arguments::Apply, invocation: &Invocation) -> Result<Exit> {
    let arguments::Apply {
        path,
        run,
        on_failure,
        mut release,
        mut comparison,
        guards,
    } = arguments;
    let (mut path, mut permits, mut binding) = (here_unless(path), Permits::default(), None);
    if let Some(saved) = SavedPlan::read(&path)? {
        saved.settle(&mut release, &comparison)?;
        saved.source()?.clone_into(&mut path);
        (comparison, permits, binding) = (saved.comparison, saved.permits, Some(saved.release));
    }
    let opening = invocation.open(&release, &path, &comparison.ignore, Opening::Apply);
    let (driver, source) = invocation.unless_stopped(opening).await?;
    let request = super::plan::request(&source, &comparison, guards.added_to(permits));
    let operation = Operation {
        invocation,
        engine: invocation.engine(&*driver),
        run,
        source: Some(&source),
    };

    let ran = operation.carry_out(&request, binding).await?;
    let goes_back =
        on_failure == OnFailure::Rollback && ran.report.outcome == Outcome::Failed && !run.dry;
    let recovery = if goes_back {
        operation.recover(&ran).await
    } else {
        None
    };
    operation.finish(&ran, recovery.as_ref()).await
}

pub async fn rollback(arguments: arguments::Rollback, invocation: &Invocation) -> Result<Exit> {
    let arguments::Rollback {
        path,
        to,
        ignore,
        run,
        release,
        guards,
    } = arguments;
    let permits = guards.added_to(Permits::default());
    let request = Request {
        ignore,
        ..Request::new(Intent::Rollback(to), permits)
    };
    from_record(invocation, &release, path.as_deref(), run, &request).await
}

pub async fn destroy(arguments: arguments::Destroy, invocation: &Invocation) -> Result<Exit> {
    let arguments::Destroy {
        path,
        run,
        delete_kept,
        release,
    } = arguments;
    let request = Request::new(
        Intent::Destroy,
        Permits {
            delete_kept,
            ..Permits::default()
        },
    );
    from_record(invocation, &release, path.as_deref(), run, &request).await
}

async fn from_record(
    invocation: &Invocation,
    release: &arguments::Release,
    path: Option<&Path>,
    run: Run,
    request: &Request,
) -> Result<Exit> {
    let driver = invocation
        .unless_stopped(invocation.open_record(release, path, Opening::Change))
        .await?;
    let operation = Operation {
        invocation,
        engine: invocation.engine(&*driver),
        run,
        source: None,
    };
    let ran = operation.carry_out(request, None).await?;
    operation.finish(&ran, None).await
}

#[derive(Clone, Copy)]
struct Operation<'a> {
    invocation: &'a Invocation,
    engine: Engine<'a>,
    run: Run,
    source: Option<&'a Source>,
}

struct Ran {
    prepared: Prepared,
    report: Report,
}

impl Operation<'_> {
    /// With a `binding`, only what it shows is done.
    async fn carry_out(&self, request: &Request, mut binding: Option<Binding>) -> Result<Ran> {
        let Run {
            yes,
            dry: dry_run,
            no_wait,
            timeout,
        } = self.run;
        let waiting = match (dry_run, no_wait) {
            (true, _) => Waiting::DryRun,
            (false, true) => Waiting::No,
            (false, false) => Waiting::ForHealth,
        };
        if dry_run {
            self.invocation.progress().mark_as_dry_run();
        }
        let mut is_confirmed = false;
        loop {
            let prepared = self
                .invocation
                .unless_stopped(self.plan(request, binding.as_ref()))
                .await?;
            let plan = &prepared.plan;
            if !is_confirmed {
                self.show(&view::plan::plan(plan), !yes && !dry_run)?;
            }
            if !(yes
                || dry_run
                || is_confirmed
                || plan.changes.is_empty()
                || plan.refusal.is_some())
            {
                // The answer may take long, so the plan is checked again after it.
                let shown = prepared.bind();
                self.invocation.unless_stopped(self.confirm(plan)).await?;
                (binding, is_confirmed) = (Some(shown), true);
                continue;
            }
            let started = Instant::now();
            if let Attempt::Ran(report) = self
                .engine
                .apply(&prepared, Options { waiting, timeout, skips_gates: false })
                .await?
            {
                report
                    .error
                    .iter()
                    .for_each(|error| terminal::say(&view::error(error)));
                self.show(
                    &view::closing(&prepared, &report, dry_run, started.elapsed()),
                    false,
                )?;
                return Ok(Ran {
                    prepared,
                    report: *report,
                });
            }
            terminal::say("Another run got to this release first; planning again.\n");
        }
    }

    async fn plan(&self, request: &Request, binding: Option<&Binding>) -> Result<Prepared> {
        // A source with errors will not be applied, so it need not wait for its turn.
        let is_broken = self.source.is_some_and(|source| !source.errors.is_empty());
        let patience = (!self.run.dry && !is_broken).then_some(self.run.timeout);
        let planned = match binding {
            Some(binding) => self.engine.plan_within(binding, request, patience).await,
            None => self.engine.plan(request, patience).await,
        };
        match self.source {
            Some(source) => source.complete(planned),
            None => planned,
        }
    }

    /// With JSON on standard output, text is shown only to a person who is about to be asked.
    fn show(&self, text: &str, before_asking: bool) -> Result<()> {
        match self.invocation.output {
            Output::Text => terminal::print(text)?,
            Output::Json if before_asking && self.invocation.has_person() => terminal::say(text),
            Output::Json => {}
        }
        Ok(())
    }

    async fn confirm(&self, plan: &Plan) -> Result<()> {
        if !self.invocation.has_person() {
            return Err(Error::usage(
                "there is no terminal to ask for confirmation, so nothing was changed",
            )
            .hint("pass --yes to make these changes"));
        }
        let question = match plan.purpose {
            Purpose::Apply => "Apply these changes",
            Purpose::Rollback { .. } => "Roll back",
            Purpose::Destroy => "Destroy this release",
        };
        let target = view::paint(view::BOLD, &plan.address.target);
        match terminal::ask(&format!("\n{question} on {target}? [y/N] "))
            .await?
            .to_lowercase()
            .as_str()
        {
            "y" | "yes" => Ok(()),
            _ => Err(Error::new("not confirmed; nothing was changed")),
        }
    }

    async fn recover(&self, failed: &Ran) -> Option<Ran> {
        let request = Request::undoing(&failed.prepared.plan);
        terminal::say("\nRolling back.\n");
        let operation = Self {
            run: Run {
                yes: true,
                ..self.run
            },
            source: None,
            ..*self
        };
        let recovery = operation.carry_out(&request, None).await;
        recovery
            .inspect_err(|error| {
                terminal::say(&view::error(&error.clone().context("cannot roll back")));
            })
            .ok()
    }

    async fn finish(&self, ran: &Ran, recovery: Option<&Ran>) -> Result<Exit> {
        let report = &ran.report;
        if self.invocation.output == Output::Json {
            let mut release = self.as_json(ran).await;
            if let Some(recovery) = recovery {
                release["rollback"] = self.as_json(recovery).await;
            }
            let mut document = json::document(report.counts, &[release], report.error.as_ref());
            document["dryRun"] = self.run.dry.into();
            terminal::print_json(&document)?;
        }
        Ok(match report.outcome {
            Outcome::Applied | Outcome::Healthy => Exit::Done,
            Outcome::Held => Exit::Held,
            _ => Exit::Failed,
        })
    }

    async fn as_json(&self, Ran { prepared, report }: &Ran) -> Value {
        let (plan, record) = (&prepared.plan, report.record.as_ref());
        let state = match (&report.error, report.outcome) {
            (Some(error), _) if error.is(Category::Unreachable) => {
                (State::Unreachable, error.summary())
            }
            (Some(error), _) => (State::Failed, error.summary()),
            (None, _) if self.run.dry => {
                self.engine.state(plan, record, Facts::of_plan(plan)).await
            }
            (None, Outcome::Held) => (State::Held, report.holds.join("; ")),
            (None, Outcome::Healthy) => Facts::default().state(record, self.engine.driver.now()),
            (None, _) => self.engine.state(plan, record, Facts::default()).await,
        };
        json::planned(plan, record, Some(report).filter(|_| !self.run.dry), &state)
    }
}
