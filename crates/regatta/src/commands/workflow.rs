//! `regatta run`, `runs` and `end`, and `approve`, `pause` and `resume` for a run.

use std::path::{Path, PathBuf};
use std::time::Instant;

use futures::future::join_all;
use regatta_core::error::Category;
use regatta_core::printable::{line, listed};
use regatta_core::run::{Run, RunState};
use regatta_core::{Error, Result};
use regatta_fleet::{Fleet, Gating};
use regatta_source::project::Project;
use regatta_workflow::{Checked, Home, Launch, find};
use serde_json::{Value, json};

use crate::arguments::{self, Output, Release};
use crate::invocation::{Invocation, here_unless};
use crate::subject::Wanted;
use crate::view::workflow::Preview;
use crate::{Exit, json, terminal, view};

/// How far a launch may go without a person.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Consent {
    DryRun,
    Ask,
    Given,
}

pub async fn run(arguments: arguments::Start, invocation: &Invocation) -> Result<Exit> {
    invocation.fail_as(json::run::absent(&arguments.workflow, arguments.dry_run));
    let mut flags = arguments.release;
    let vars = std::mem::take(&mut flags.inputs.var).into_iter().collect();
    let fleet = project(&flags, arguments.path, invocation).await?;
    let (workflow, None) = find(&fleet.project, &arguments.workflow)? else {
        return Err(
            Error::usage(format!("{} is a run, and no workflow", arguments.workflow))
                .hint("continue it with `regatta resume --run`"),
        );
    };
    let checked = Checked::new(&fleet.project, workflow)?;
    let home = invocation
        .unless_stopped(Home::open(&fleet, workflow))
        .await?;
    let launch = Launch::start(&home, checked, vars, arguments.dry_run);
    let launch = invocation.unless_stopped(launch).await?;
    let consent = match (arguments.dry_run, arguments.yes) {
        (true, _) => Consent::DryRun,
        (false, true) => Consent::Given,
        (false, false) => Consent::Ask,
    };
    carry_out(&home, &launch, consent, invocation).await
}

pub async fn runs(arguments: arguments::Runs, invocation: &Invocation) -> Result<Exit> {
    invocation.fail_as(json!({"runs": []}));
    let is_a_path =
        |word: &String| word.starts_with(['.', '/']) || Project::find(Path::new(word)).is_some();
    let (word, path) = match (arguments.workflow, arguments.path) {
        (Some(word), None) if is_a_path(&word) => (None, Some(word.into())),
        given => given,
    };
    let fleet = project(&arguments.release, path, invocation).await?;
    let (workflows, number) = match &word {
        Some(word) => find(&fleet.project, word).map(|(only, number)| (vec![only], number))?,
        None => (Vec::from_iter(&fleet.project.workflows), None),
    };
    let (mut homes, mut errors) = (Vec::new(), Vec::new());
    for home in join_all(workflows.into_iter().map(|it| Home::open(&fleet, it))).await {
        homes.extend(home.map_err(|error| errors.push(error)).ok());
    }
    let picked = |home: &Home<'_>| {
        let mut runs = home.runs();
        runs.retain(|run| number.is_none_or(|number| run.number == number));
        runs
    };
    if let (Some(word), Some(_), [home]) = (&word, number, &homes[..])
        && picked(home).is_empty()
    {
        return Err(Error::new(format!("there is no run {word}")).hint("the last ten are kept"));
    }
    if invocation.output == Output::Json {
        let runs = homes.iter().flat_map(|home| {
            picked(home)
                .into_iter()
                .map(|run| json::run::document(home, &run))
        });
        let errors: Vec<_> = errors.iter().flat_map(Error::problems).collect();
        terminal::print_json(&json!({"runs": runs.collect::<Value>(), "errors": errors}))?;
    } else if fleet.project.workflows.is_empty() {
        terminal::say("The file has no workflows.\n");
    } else {
        let texts = homes
            .iter()
            .map(|home| view::workflow::runs(home, &picked(home)));
        terminal::print(&texts.collect::<Vec<_>>().join("\n"))?;
    }
    terminal::say(&errors.iter().map(view::error).collect::<String>());
    Ok(errors.first().map_or(Exit::Done, |_| Exit::Failed))
}

pub async fn end(arguments: arguments::End, invocation: &Invocation) -> Result<Exit> {
    invocation.fail_as(json::run::absent(&arguments.workflow, false));
    let fleet = project(&arguments.release, arguments.path, invocation).await?;
    let (mut home, run) = open_run(&fleet, &arguments.workflow).await?;
    if home.is_locked() {
        terminal::say(&format!("Waiting for run {} to stop.\n", home.id(&run)));
    }
    let outcome = match home.end(&run).await? {
        RunState::Ended => "ended".to_owned(),
        other => format!("has {} meanwhile", other.word()),
    };
    report(
        &home,
        &home.runs().pop().unwrap_or(run),
        &outcome,
        invocation,
    )
}

/// `word` names a workflow or a run.
pub async fn gate(
    word: &str,
    gate: &arguments::Gate,
    gating: &Gating,
    yes: bool,
    invocation: &Invocation,
) -> Result<Exit> {
    invocation.fail_as(json::run::absent(word, false));
    let fleet = project(&gate.release, gate.path.clone(), invocation).await?;
    let (home, run) = invocation.unless_stopped(open_run(&fleet, word)).await?;
    act(home, run, gating, yes, invocation).await
}

/// For a bare `approve` or `resume` that found nothing to do among the releases: the one run that
/// it can be meant for.
pub async fn sole_run<'a>(fleet: &'a Fleet, gating: &Gating) -> Result<Option<(Home<'a>, Run)>> {
    let homes = join_all(
        fleet
            .project
            .workflows
            .iter()
            .map(|it| Home::open(fleet, it)),
    )
    .await;
    let mut open = Vec::new();
    for home in homes {
        let home = home?;
        open.extend(home.open_run(None).ok().map(|run| (home, run)));
    }
    match gating {
        Gating::Approve(_) => open.retain(|(home, run)| !home.unapproved(run).is_empty()),
        _ if open.iter().any(|(_, run)| run.state.is_unfinished()) => {
            open.retain(|(_, run)| run.state.is_unfinished());
        }
        _ => {}
    }
    if open.len() > 1 {
        let ids: Vec<String> = open.iter().map(|(home, run)| home.id(run)).collect();
        return Err(
            Error::usage(format!("this could be meant for {}", listed(&ids)))
                .hint("pass --run NAME"),
        );
    }
    Ok(open.pop())
}

pub async fn act(
    mut home: Home<'_>,
    run: Run,
    gating: &Gating,
    yes: bool,
    invocation: &Invocation,
) -> Result<Exit> {
    let name = &home.workflow.name;
    invocation.fail_as(json::run::absent(name, false));
    let outcome = match gating {
        Gating::Approve(_) => format!("approved {}", listed(&home.approve(&run).await?)),
        Gating::Pause(reason) => home
            .pause(&run, reason)
            .await
            .map(|()| "paused".to_owned())?,
        Gating::Resume => {
            let checked = Checked::new(&home.fleet.project, home.workflow)?;
            if home.is_locked() {
                terminal::say(&format!("Waiting for the lock of run {}.\n", home.id(&run)));
            }
            invocation.unless_stopped(home.wait_for_lock(&run)).await?;
            let launch = Launch::resume(&home, checked, home.open_run(Some(run.number))?).await;
            // What was agreed to at the start needs no second answer.
            let consent = if yes || !launch.has_news {
                Consent::Given
            } else {
                Consent::Ask
            };
            return Box::pin(carry_out(&home, &launch, consent, invocation)).await;
        }
    };
    let exit = report(&home, &run, &outcome, invocation);
    terminal::say(&format!("`regatta resume --run {name}` continues it.\n"));
    exit
}

async fn project(flags: &Release, path: Option<PathBuf>, invocation: &Invocation) -> Result<Fleet> {
    if !flags.app.is_empty() || !flags.target.is_empty() {
        return Err(
            Error::usage("a workflow says itself which apps and targets it is about")
                .hint("leave out --app and --target"),
        );
    }
    if !flags.inputs.var.is_empty() {
        return Err(
            Error::usage("a run keeps the variables that it was started with")
                .hint("leave out --var"),
        );
    }
    let path = here_unless(path);
    if Project::find(&path).is_none() {
        return Err(
            Error::usage(format!("there is no regatta.yaml at {}", path.display()))
                .hint("workflows are written there; `regatta init` writes a first one"),
        );
    }
    let subject = invocation.subject(Wanted::new(flags, Some(&path)), true);
    Ok(subject.await?.fleet)
}

async fn open_run<'a>(fleet: &'a Fleet, word: &str) -> Result<(Home<'a>, Run)> {
    let (workflow, number) = find(&fleet.project, word)?;
    let home = Home::open(fleet, workflow).await?;
    home.open_run(number).map(|run| (home, run))
}

async fn carry_out(
    home: &Home<'_>,
    launch: &Launch<'_>,
    consent: Consent,
    invocation: &Invocation,
) -> Result<Exit> {
    let preview = Preview::default();
    let previewing = async { Ok(launch.preview(&preview).await) };
    let foreseen = invocation.unless_stopped(previewing).await?;
    let text = preview.text(home, launch, &foreseen.run);
    match invocation.output {
        Output::Json if consent == Consent::Ask && invocation.has_person() => terminal::say(&text),
        Output::Json => {}
        _ => terminal::print(&text)?,
    }
    if consent == Consent::DryRun {
        terminal::say(&view::workflow::failures(&foreseen.failures, view::error));
        let mut document = json::run::ending(home, &foreseen);
        preview.add_to(&mut document);
        match invocation.output {
            Output::Json => terminal::print_json(&document)?,
            _ => terminal::print(&format!(
                "\n{}\n",
                view::paint(view::BOLD, "Dry run, nothing was written")
            ))?,
        }
        return Ok(foreseen
            .failures
            .first()
            .map_or(Exit::Done, |_| Exit::Failed));
    }
    // All else may be different by the step's turn, or be what its retries and handlers are for.
    let unset = foreseen
        .failures
        .iter()
        .filter(|it| it.error.is(Category::Unset));
    Error::all(unset.map(|it| it.error.clone()))?;
    let warn = |error: &Error| view::warning(&error.clone().context("would fail now"));
    terminal::say(&view::workflow::failures(&foreseen.failures, warn));
    if consent == Consent::Ask {
        let question = format!("Run {}", view::paint(view::BOLD, &home.workflow.name));
        invocation
            .unless_stopped(invocation.confirm(&question))
            .await?;
    }

    terminal::say("\n");
    let started = Instant::now();
    let outcome = launch.go(&*invocation.progress).await;
    invocation.progress.end();
    let outcome = outcome?;
    terminal::say(&view::workflow::failures(&outcome.failures, view::error));
    match invocation.output {
        Output::Json => terminal::print_json(&json::run::ending(home, &outcome))?,
        _ => terminal::print(&view::workflow::closing(
            home,
            &outcome.run,
            started.elapsed(),
        ))?,
    }
    Ok(match outcome.run.state {
        RunState::Succeeded => Exit::Done,
        RunState::Held => Exit::Held,
        _ => Exit::Failed,
    })
}

fn report(home: &Home<'_>, run: &Run, outcome: &str, invocation: &Invocation) -> Result<Exit> {
    match invocation.output {
        Output::Json => terminal::print_json(&json::run::document(home, run))?,
        _ => terminal::print(&format!(
            "{}: {}\n",
            view::paint(view::BOLD, home.id(run)),
            line(outcome)
        ))?,
    }
    Ok(Exit::Done)
}
