//! Runs the steps before and after a wave. They have no record of their own: the rollout notes
//! their outcome in its revisions.

use futures::future::LocalBoxFuture;
use regatta_core::error::Category;
use regatta_core::fragment::Fragment;
use regatta_core::run::Log;
use regatta_core::{Error, Result};
use regatta_fleet::{Fleet, Notice, StepsTurn, WaveSteps};
use regatta_source::template::{Reference, SECRETS, VARS};
use serde_json::{Map, json};
use tokio::time::Instant;

use crate::event::{Event, Label, Observer};
use crate::execution::{Execution, Failure};
use crate::journal::Journal;
use crate::launch::new_run;
use crate::script::{Owner, Script};
use crate::session::{Session, Setting};

pub struct Waves;

struct Relay<'a> {
    fleet: &'a Fleet,
    app: &'a str,
    wave: &'a str,
}

impl WaveSteps for Waves {
    fn check(&self, fleet: &Fleet, steps: &[Fragment], targets: &[usize]) -> Result<()> {
        let script = Script::compile(steps, &fleet.project, Owner::Wave(targets))?;
        let references = script.actions().flat_map(|(_, action)| &action.references);
        Error::all(references.filter_map(|reference| absence(fleet, reference)))
    }

    fn run<'a>(&'a self, fleet: &'a Fleet, turn: StepsTurn<'a>) -> LocalBoxFuture<'a, Result<()>> {
        Box::pin(run(fleet, turn))
    }
}

/// Found only at its turn, a missing input would count as a failure of the version.
fn absence(fleet: &Fleet, reference: &Reference) -> Option<Error> {
    let (inputs, name) = (&fleet.project.inputs, reference.field()?);
    let remedy = match reference.variable() {
        SECRETS => inputs.secrets(&[reference]).pop()?.1.err()?,
        VARS if !inputs.defaults.contains_key(name) && !fleet.vars().contains_key(name) => {
            format!("pass --var {name}=VALUE, or give it a default under `vars`")
        }
        _ => return None,
    };
    let message = format!("`{}.{name}` is not set", reference.variable());
    Some(
        Error::of(Category::Unset, message)
            .at(&reference.place)
            .hint(remedy),
    )
}

async fn run(fleet: &Fleet, turn: StepsTurn<'_>) -> Result<()> {
    let script = Script::compile(turn.steps, &fleet.project, Owner::Wave(turn.targets))?;
    let (app, targets) = (&fleet.project.apps[turn.app], &fleet.project.targets);
    let targets: Vec<&String> = turn.targets.iter().map(|&at| &targets[at].name).collect();
    let variables = [
        ("app", json!({"name": app.name, "labels": app.labels})),
        ("wave", json!({"name": turn.wave, "targets": targets})),
        ("version", json!(turn.version.short())),
    ];
    let setting = Setting {
        name: app.name.clone(),
        variables: Map::from_iter(variables.map(|(name, value)| (name.to_owned(), value))),
        stops_at_failure: true,
        soak_end: turn.soak_left.map(|left| Instant::now() + left),
        ..Setting::default()
    };
    let relay = Relay {
        fleet,
        app: &app.name,
        wave: turn.wave,
    };
    let journal = Journal::unstored(Log::default(), new_run(&script, fleet).await, Vec::new());
    let session = Session::new(fleet, &relay, setting, journal);
    let failures = Execution::run(&script, &session).await;

    let explained = |Failure {
                         step,
                         target,
                         error,
                     }| {
        let on = target.map(|name| format!(" on {name}")).unwrap_or_default();
        error.context(format!("step {step}{on}"))
    };
    if let Some(error) = failures.into_iter().map(explained).reduce(Error::and) {
        return Err(error);
    }
    let is_through = (session.journal.run().steps.iter()).all(|task| task.state.is_finished());
    is_through
        .then_some(())
        .ok_or_else(|| Error::new("the steps were interrupted"))
}

impl Observer for Relay<'_> {
    fn step(&self, label: Label<'_>, event: Event<'_>) {
        self.fleet.caller().listener.notice(Notice::Step {
            app: self.app,
            wave: self.wave,
            label,
            event,
        });
    }
}
