//! `regatta apply`, `rollback` and `destroy`: show a plan, ask, run it, and say what came of it.

use std::time::Instant;

use regatta_core::plan::Counts;
use regatta_core::planner::Permits;
use regatta_core::printable::count;
use regatta_core::wave::OnFailure;
use regatta_core::{Error, Result};
use regatta_engine::Waiting;
use regatta_fleet::{
    Aim, DEFAULT_TIMEOUT, Ended, Ending, Order, Planned, Rollout, Severity, Terms,
};
use serde_json::json;

use super::plan::{order, planned};
use crate::arguments::{self, Comparison, Output, Run};
use crate::invocation::{Invocation, here_unless};
use crate::saved_plan::SavedPlan;
use crate::subject::{Subject, Wanted};
use crate::{Exit, json, terminal, view};

pub async fn apply(arguments: arguments::Apply, invocation: &Invocation) -> Result<Exit> {
    let arguments::Apply {
        path,
        run,
        on_failure,
        mut release,
        mut comparison,
        mut guards,
    } = arguments;
    let (mut path, mut permits, mut bindings) = (here_unless(path), Permits::default(), None);
    if let Some(saved) = SavedPlan::read(&path)? {
        saved.settle(&mut release, &comparison)?;
        saved.source()?.clone_into(&mut path);
        guards.prune_leftovers = saved.prunes_leftovers;
        (comparison, permits, bindings) = (saved.comparison, saved.permits, Some(saved.releases));
    }
    let wanted = Wanted {
        ignore: &comparison.ignore,
        ..Wanted::new(&release, Some(&path))
    };
    let subject = invocation.subject(wanted, true).await?;
    let order = Order {
        bindings,
        ..order(&comparison, guards, permits)
    };
    let on_failure = on_failure.map(|action| match action {
        arguments::OnFailure::Stop => OnFailure::Stop,
        arguments::OnFailure::Rollback => OnFailure::Rollback,
    });
    Operation {
        invocation,
        subject,
        run,
        on_failure,
    }
    .carry_out(order)
    .await
}

pub async fn rollback(arguments: arguments::Rollback, invocation: &Invocation) -> Result<Exit> {
    let arguments::Rollback {
        path,
        to,
        all,
        ignore,
        run,
        release,
        guards,
    } = arguments;
    let wanted = Wanted {
        ignore: &ignore,
        ..Wanted::new(&release, path.as_deref())
    };
    let subject = invocation.subject(wanted, true).await?;
    if subject.fleet.project.apps.len() > 1 && !subject.selection.names_apps && !all {
        return Err(
            Error::usage("there are several apps to roll back").hint("pass --app NAME, or --all")
        );
    }
    let order = Order {
        aim: Aim::Rollback(to.unwrap_or_default()),
        ..order(&Comparison::default(), guards, Permits::default())
    };
    Operation {
        invocation,
        subject,
        run,
        on_failure: None,
    }
    .carry_out(order)
    .await
}

pub async fn destroy(arguments: arguments::Destroy, invocation: &Invocation) -> Result<Exit> {
    let arguments::Destroy {
        path,
        run,
        delete_kept,
        all,
        release,
    } = arguments;
    let wanted = Wanted::new(&release, path.as_deref());
    let subject = invocation.subject(wanted, true).await?;
    if subject.fleet.project.name.is_some() && !subject.selection.names_apps && !all {
        return Err(Error::usage("say which apps to destroy").hint("pass --app NAME, or --all"));
    }
    let order = Order {
        aim: Aim::Destroy,
        permits: Permits {
            delete_kept,
            ..Permits::default()
        },
        ..Order::default()
    };
    Operation {
        invocation,
        subject,
        run,
        on_failure: None,
    }
    .carry_out(order)
    .await
}

struct Operation<'a> {
    invocation: &'a Invocation,
    subject: Subject,
    run: Run,
    on_failure: Option<OnFailure>,
}

impl Operation<'_> {
    async fn carry_out(&self, order: Order) -> Result<Exit> {
        let Self {
            invocation,
            subject,
            run,
            ..
        } = self;
        let (fleet, is_one) = (&subject.fleet, subject.fleet.is_one_release());
        let waiting = match (run.dry, run.no_wait) {
            (true, _) => Waiting::DryRun,
            (false, true) => Waiting::No,
            (false, false) => Waiting::ForHealth,
        };
        let timeout = run.timeout.map(|span| span.0);
        let order = Order {
            patience: (!run.dry).then_some(timeout.unwrap_or(DEFAULT_TIMEOUT)),
            ..order
        };
        loop {
            let rollout = invocation
                .unless_stopped(planned(subject, order.clone(), invocation))
                .await?;
            let can_change = |it: &Planned| it.has_changes() && it.refusal().is_none();
            let asks = !run.yes && !run.dry && rollout.releases.iter().any(can_change);
            self.show(|| view::rollout::plan(fleet, &rollout), asks)?;
            if let Some((_, refusal)) = rollout.refusals().next().filter(|_| is_one) {
                return Err(refusal.clone());
            }
            if waiting == Waiting::No {
                rollout.check_needs_no_waiting()?;
            }
            if asks {
                terminal::say(&view::errors(rollout.errors().chain(rollout.refusals())));
                invocation.unless_stopped(self.confirm(&rollout)).await?;
            }
            let terms = Terms {
                waiting,
                timeout,
                on_failure: self.on_failure,
                is_old: asks,
                // Nobody has seen this plan, so a new one serves as well.
                gives_way: is_one && !asks && order.bindings.is_none(),
            };
            let started = Instant::now();
            invocation.progress.begin(fleet, &rollout, run.dry);
            let ended = fleet.run(&rollout, terms).await;
            invocation.progress.end();
            match &ended?[..] {
                [
                    Ended {
                        ending: Ending::Overtaken,
                        ..
                    },
                ] => {
                    terminal::say("Another run got to this release first; planning again.\n");
                }
                [
                    Ended {
                        ending: Ending::Failed(error),
                        ..
                    },
                ] if is_one => return Err(error.clone()),
                ended => return self.finish(&rollout, ended, started),
            }
        }
    }

    /// With JSON on standard output, text is shown only to a person who is about to be asked.
    fn show(&self, text: impl Fn() -> String, before_asking: bool) -> Result<()> {
        match self.invocation.output {
            Output::Json if before_asking && self.invocation.has_person() => terminal::say(&text()),
            Output::Json => {}
            _ => terminal::print(&text())?,
        }
        Ok(())
    }

    async fn confirm(&self, rollout: &Rollout<'_>) -> Result<()> {
        let changing: Vec<_> = rollout
            .releases
            .iter()
            .filter(|it| it.has_changes())
            .collect();
        let question = match rollout.order.aim {
            Aim::Apply => "Apply these changes",
            Aim::Rollback(_) => "Roll back",
            Aim::Destroy if changing.len() == 1 => "Destroy this release",
            Aim::Destroy => "Destroy these releases",
        };
        let targets = view::grouped(changing, |it| &it.address.target);
        let targets = match targets.first() {
            Some((&only, _)) if targets.len() == 1 => only.clone(),
            _ => count(targets.len(), "target"),
        };
        let question = format!("{question} on {}", view::paint(view::BOLD, targets));
        self.invocation.confirm(&question).await
    }

    fn finish(&self, rollout: &Rollout, ended: &[Ended], started: Instant) -> Result<Exit> {
        let all = || rollout.releases.iter().zip(ended);
        let errors = || all().filter_map(|(it, ended)| Some((&it.address, ended.ending.error()?)));
        let done: Counts = all().map(|(it, ended)| ended.ending.counts(it)).sum();
        if !self.subject.fleet.is_one_release() {
            terminal::say(&view::errors(errors()));
            let closing =
                || view::ending::rollout(rollout, ended, done, self.run.dry, started.elapsed());
            self.show(closing, false)?;
        }
        if self.invocation.output == Output::Json {
            let releases = all().map(|(planned, Ended { ending, undone })| {
                let mut release = json::planned(planned, Some(ending).filter(|_| !self.run.dry));
                if let Some((undoing, ending @ Ending::Ran(_))) = undone {
                    release["rollback"] = json::planned(undoing, Some(ending));
                }
                release
            });
            let rest = json!({
                "summary": done,
                "errors": json::errors(errors()),
                "leftovers": rollout.leftovers,
                "dryRun": self.run.dry,
            });
            terminal::print_json(&json::document(releases, rest))?;
        }
        let obstacles = all().filter_map(|(it, ended)| ended.ending.obstacle(&it.address));
        Ok(match obstacles.map(|it| it.severity).max() {
            None => Exit::Done,
            Some(Severity::Failure) => Exit::Failed,
            Some(Severity::Delay | Severity::Hold) => Exit::Held,
        })
    }
}
