//! `regatta plan`.

use std::path::Path;
use std::sync::Arc;

use regatta_core::planner::Permits;
use regatta_core::status::Facts;
use regatta_core::{Error, Result};
use regatta_engine::{Intent, Request};
use regatta_kube::Opening;
use regatta_source::manifests::STANDARD_INPUT;

use crate::arguments::{self, Comparison, Output};
use crate::invocation::{Invocation, Source, here_unless};
use crate::saved_plan::SavedPlan;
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
    let (driver, source) = invocation
        .open(&release, &path, &comparison.ignore, Opening::Apply)
        .await?;
    let engine = invocation.engine(&*driver);
    let request = request(&source, &comparison, guards.added_to(Permits::default()));
    let prepared = source.complete(engine.plan(&request, None).await)?;
    let plan = &prepared.plan;

    if let Some(file) = &out {
        SavedPlan::new(
            &path,
            &release,
            comparison,
            request.permits,
            prepared.bind(),
        )
        .write(file)?;
    }
    match invocation.output {
        Output::Text => terminal::print(&view::plan::plan(plan))?,
        Output::Json => {
            let release = json::planned(
                plan,
                prepared.record(),
                None,
                &engine
                    .state(plan, prepared.record(), Facts::of_plan(plan))
                    .await,
            );
            terminal::print_json(&json::document(plan.counts(), &[release], None))?;
        }
    }
    if let Some(refusal) = &plan.refusal {
        terminal::say(&view::warning(
            &refusal.clone().context("apply would refuse"),
        ));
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
    Ok(if exit_code && !plan.changes.is_empty() {
        Exit::ChangesPending
    } else {
        Exit::Done
    })
}

pub fn request(source: &Source, comparison: &Comparison, permits: Permits) -> Request {
    Request {
        depth: comparison.depth(),
        ..Request::new(Intent::Apply(Arc::clone(&source.desired)), permits)
    }
}
