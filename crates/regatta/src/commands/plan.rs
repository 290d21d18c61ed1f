//! `regatta plan`.

use std::path::Path;

use regatta_core::planner::Permits;
use regatta_core::{Error, Result};
use regatta_fleet::{Order, Planned, Rollout};
use regatta_source::manifests::STANDARD_INPUT;
use serde_json::json;

use crate::arguments::{self, Comparison, Guards, Output};
use crate::invocation::{Invocation, here_unless};
use crate::saved_plan::SavedPlan;
use crate::subject::{Subject, Wanted};
use crate::{Exit, json, terminal, view};

pub async fn plan(arguments: arguments::Plan, invocation: &Invocation) -> Result<Exit> {
    let arguments::Plan {
        path,
        out,
        exit_code,
        release,
        comparison,
        guards,
    } = arguments;
    let path = here_unless(path);
    if SavedPlan::read(&path)?.is_some() {
        return Err(Error::usage("this is a saved plan, not a source")
            .hint("`regatta apply PLAN --dry-run` shows and checks it"));
    }
    let wanted = Wanted {
        ignore: &comparison.ignore,
        ..Wanted::new(&release, Some(&path))
    };
    let subject = invocation.subject(wanted, false).await?;
    let order = Order {
        wants_identity: out.is_some(),
        ..order(&comparison, guards, Permits::default())
    };
    let rollout = planned(&subject, order, invocation).await?;
    if let Some(file) = &out {
        let project = subject.fleet.project.name.clone();
        SavedPlan::new(&path, &release, comparison, project, &rollout).write(file)?;
    }
    match invocation.output {
        Output::Text => terminal::print(&view::rollout::plan(&subject.fleet, &rollout))?,
        Output::Markdown => terminal::print(&view::markdown::plan(&subject.fleet, &rollout))?,
        Output::Json => {
            let releases = rollout.releases.iter().map(|it| json::planned(it, None));
            let rest = json!({
                "summary": rollout.counts(),
                "errors": json::errors(rollout.errors()),
                "leftovers": rollout.leftovers,
            });
            terminal::print_json(&json::document(releases, rest))?;
        }
    }
    terminal::say(&view::errors(rollout.errors()));
    for (address, refusal) in rollout.refusals() {
        let mut refusal = refusal.clone().context("apply would refuse");
        if !subject.fleet.is_one_release() {
            refusal = refusal.context(address);
        }
        terminal::say(&view::warning(&refusal));
    }
    if let Some(file) = &out {
        let input = if path == Path::new(STANDARD_INPUT) {
            ", with the same manifests on standard input"
        } else {
            ""
        };
        terminal::say(&format!(
            "Saved. Run it with `regatta apply {}`{input}.\n",
            file.display()
        ));
    }
    Ok(if rollout.errors().next().is_some() {
        Exit::Failed
    } else if exit_code && rollout.releases.iter().any(Planned::has_changes) {
        Exit::ChangesPending
    } else {
        Exit::Done
    })
}

/// `permits` are those that a saved plan has.
pub fn order(comparison: &Comparison, guards: Guards, permits: Permits) -> Order {
    Order {
        depth: comparison.depth(),
        prunes_leftovers: guards.prune_leftovers,
        skips_gates: guards.skip_gates,
        permits: guards.added_to(permits),
        ..Order::default()
    }
}

/// Where there is one release, its failure is the command's.
pub async fn planned<'a>(
    subject: &'a Subject,
    order: Order,
    invocation: &Invocation,
) -> Result<Rollout<'a>> {
    let order = Order {
        wants_health: invocation.output == Output::Json,
        ..order
    };
    let rollout = subject.fleet.plan(&subject.selection, order).await?;
    if let (true, [only]) = (subject.fleet.is_one_release(), &rollout.releases[..]) {
        invocation.remember(only.address.clone());
        only.outline.as_ref().map_err(Error::clone)?;
    }
    Ok(rollout)
}
