//! `regatta approve`, `pause` and `resume`.

use std::fmt::Write;
use std::path::Path;

use regatta_core::gate::Hold;
use regatta_core::printable::line;
use regatta_core::{Error, Result};
use regatta_fleet::{Gated, Gating};
use regatta_source::project::Project;
use serde_json::json;

use super::workflow;
use crate::arguments::{self, Gate, Output};
use crate::invocation::Invocation;
use crate::subject::Wanted;
use crate::{Exit, json, terminal, view};

pub async fn approve(arguments: arguments::Approve, invocation: &Invocation) -> Result<Exit> {
    let gating = Gating::Approve(arguments.approved);
    set(arguments.gate, &gating, false, invocation).await
}

pub async fn pause(arguments: arguments::Pause, invocation: &Invocation) -> Result<Exit> {
    let gating = Gating::Pause(arguments.reason);
    set(arguments.gate, &gating, false, invocation).await
}

pub async fn resume(arguments: arguments::Resume, invocation: &Invocation) -> Result<Exit> {
    set(arguments.gate, &Gating::Resume, arguments.yes, invocation).await
}

async fn set(mut gate: Gate, gating: &Gating, yes: bool, invocation: &Invocation) -> Result<Exit> {
    let is_bare =
        gate.wave.is_none() && gate.release.app.is_empty() && gate.release.target.is_empty();
    // As `end` and `runs` take it: a word that is no path, beside a project.
    if is_bare && gate.run.is_none() && Project::find(Path::new(".")).is_some() {
        gate.run = (gate.path.take_if(|path| !path.exists())).map(|it| it.display().to_string());
    }
    if let Some(word) = &gate.run {
        return Box::pin(workflow::gate(word, &gate, gating, yes, invocation)).await;
    }
    let wanted = Wanted::new(&gate.release, gate.path.as_deref());
    let subject = invocation.subject(wanted, true).await?;
    let all = subject
        .fleet
        .gate_all(&subject.selection, gate.wave.as_deref(), gating)
        .await?;
    let is_about_releases = match gating {
        Gating::Resume => all.iter().any(|it| matches!(it.result, Ok((true, _)))),
        Gating::Approve(version) => version.is_some() || !all.is_empty(),
        Gating::Pause(_) => !all.is_empty(),
    };
    if is_bare
        && !is_about_releases
        && let Some((home, run)) = workflow::sole_run(&subject.fleet, gating).await?
    {
        return Box::pin(workflow::act(home, run, gating, yes, invocation)).await;
    }
    if all.is_empty() {
        return Err(match gating {
            Gating::Approve(_) => Error::new("no wave waits for an approval of this version")
                .hint("`regatta status` shows what waits; to approve a wave ahead of time, name it with --wave"),
            _ => Error::new("there is no such release").hint("check --app, --target and --wave"),
        });
    }
    let errors = || {
        all.iter()
            .filter_map(|it| Some((&it.address, it.result.as_ref().err()?)))
    };
    if invocation.output == Output::Json {
        let release = |gated: &Gated| {
            let mut release = json!(gated.address);
            if let Ok((changed, gates)) = &gated.result {
                (release["changed"], release["gates"]) = (json!(changed), json!(gates));
            }
            release
        };
        let rest = json!({"errors": json::errors(errors())});
        terminal::print_json(&json::document(all.iter().map(release), rest))?;
    } else {
        let mut text = String::new();
        let outcomes = all
            .iter()
            .filter_map(|it| Some((outcome(it, gating)?, &it.address)));
        for (outcome, releases) in view::grouped(outcomes, |(outcome, _)| outcome.clone()) {
            let releases = view::paint(view::BOLD, view::releases(releases.iter().map(|it| it.1)));
            let _ = writeln!(text, "{releases}: {}", line(&outcome));
        }
        terminal::print(&text)?;
        if !matches!(gating, Gating::Pause(_))
            && all.iter().any(|it| matches!(it.result, Ok((true, _))))
        {
            terminal::say("`regatta apply` continues the rollout.\n");
        }
    }
    Ok(Exit::after(errors()))
}

fn outcome(release: &Gated, gating: &Gating) -> Option<String> {
    let (changed, gates) = release.result.as_ref().ok()?;
    Some(match (gating, &release.approved, gates.pauses.first()) {
        (_, Some((None, version)), _) => {
            format!("approved the deletions of version {}", version.short())
        }
        (_, Some((Some(wave), version)), _) => {
            format!("approved version {} for wave {wave}", version.short())
        }
        (Gating::Resume, _, Some(pause)) => {
            let (hold, scope) = (Hold::Paused(pause.clone()), pause.scope);
            format!("{hold}; lift that with --{scope} alone")
        }
        (Gating::Resume, ..) if *changed => "resumed".to_owned(),
        (Gating::Resume, ..) => "was not paused".to_owned(),
        _ => "paused".to_owned(),
    })
}
