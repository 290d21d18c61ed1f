//! The preview of a run, the lines of its steps, how it ended, and the list of runs.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt::Write;
use std::time::Duration;

use regatta_core::Error;
use regatta_core::plan;
use regatta_core::printable::{count, line, listed};
use regatta_core::run::{Ask, Run, RunState, StepState, Task};
use regatta_core::span::Span;
use regatta_workflow::{Event, Failure, Home, Label, Launch, Observer};
use serde_json::{Value, json};

use super::plan::{change_tree, unchecked_notes};
use super::{
    BAD, BOLD, FAINT, GOOD, WARN, grouped, joined, note, paint, rollout, seconds, table, time,
};

/// Gathers what a dry run tells, to show it in the order of the file.
#[derive(Default)]
pub struct Preview(RefCell<HashMap<(String, Option<String>), Foreseen>>);

#[derive(Clone, Default)]
struct Foreseen {
    summary: String,
    changes: Vec<plan::Preview>,
    /// The plan of a `deploy`, as text and as JSON.
    rollout: String,
    releases: Vec<Value>,
}

impl Observer for Preview {
    fn step(&self, Label { step, target }: Label<'_>, event: Event<'_>) {
        let mut all = self.0.borrow_mut();
        let foreseen = all
            .entry((step.to_owned(), target.map(str::to_owned)))
            .or_default();
        match event {
            Event::Started(summary) => summary.clone_into(&mut foreseen.summary),
            Event::Changed(change) => foreseen.changes.push(change.clone()),
            Event::Planned(fleet, planned) => {
                foreseen.rollout = rollout::plan(fleet, planned);
                let releases = planned.releases.iter();
                foreseen.releases = releases
                    .map(|it| regatta_fleet::json::planned(it, None))
                    .collect();
            }
            Event::Progress(_) | Event::Retrying { .. } | Event::Ended(_) => {}
        }
    }
}

impl Preview {
    /// `foreseen` is the run as the dry run left it. Targets that get the same are shown once.
    pub fn text(&self, home: &Home<'_>, launch: &Launch<'_>, foreseen: &Run) -> String {
        let vars = foreseen
            .vars
            .iter()
            .map(|(name, value)| format!("{name}={value}"));
        let about = joined(home.workflow.description.clone().into_iter().chain(vars));
        let heading = format!(
            "{}  {}",
            paint(BOLD, home.id(foreseen)),
            paint(FAINT, about)
        );
        let mut text = format!("{}\n", heading.trim_end());

        let tasks = foreseen.steps.iter().zip(launch.needs());
        let alike = grouped(tasks, |(task, needs)| {
            (task.name.clone(), self.body(task, needs))
        });
        for ((name, (sign, body)), all) in alike {
            let targets: Vec<_> = all
                .iter()
                .filter_map(|(task, _)| task.target.as_ref())
                .collect();
            let arrow = if targets.is_empty() { "" } else { " → " };
            let (name, targets) = (paint(BOLD, name), paint(BOLD, listed(&targets)));
            let _ = write!(text, "{sign} {name}{arrow}{targets}  {body}");
        }
        text.extend(launch.notes.iter().map(|it| note(it)));
        text
    }

    /// Makes the JSON of a run that of its dry run.
    pub fn add_to(&self, run: &mut Value) {
        (run["state"], run["dryRun"]) = (json!("pending"), json!(true));
        for step in run["steps"].as_array_mut().into_iter().flatten() {
            let foreseen = self.of(
                step["name"].as_str().unwrap_or_default(),
                step["target"].as_str(),
            );
            step["summary"] = json!(foreseen.summary);
            (step["changes"], step["releases"]) =
                (json!(foreseen.changes), json!(foreseen.releases));
        }
    }

    fn of(&self, step: &str, target: Option<&str>) -> Foreseen {
        let key = (step.to_owned(), target.map(str::to_owned));
        self.0.borrow().get(&key).cloned().unwrap_or_default()
    }

    fn body(&self, task: &Task, needs: &[&str]) -> (String, String) {
        if task.state.is_finished() {
            return (
                sign(task.state),
                format!("{}\n", paint(FAINT, standing(task))),
            );
        }
        let foreseen = self.of(&task.name, task.target.as_deref());
        let after = (!needs.is_empty()).then(|| format!("after {}", listed(needs)));
        let message = Some(task.message.clone()).filter(|_| task.state != StepState::Failed);
        let remarks = paint(FAINT, joined(after.into_iter().chain(message)));
        let first = format!("{}  {remarks}", line(&foreseen.summary));
        let unchecked = unchecked_notes(&foreseen.changes);
        let changes = foreseen.changes.iter().map(change_tree);
        let changes = changes.chain(unchecked.iter().map(|it| note(it)));
        let details = changes.collect::<String>() + &foreseen.rollout;
        let details = details.lines().map(|row| format!("    {row}"));
        let rows = std::iter::once(first).chain(details);
        let state = if task.state == StepState::Failed {
            task.state
        } else {
            StepState::Running
        };
        (
            sign(state),
            rows.fold(String::new(), |text, row| text + row.trim_end() + "\n"),
        )
    }
}

/// The line for something that a step at work tells, if it is worth one.
pub fn event(Label { step, target }: Label<'_>, event: Event<'_>) -> Option<String> {
    let (sign, text) = match event {
        Event::Started(summary) => (sign(StepState::Running), line(summary).into_owned()),
        Event::Progress(text) => (paint(FAINT, "…"), line(text).into_owned()),
        Event::Changed(change) => {
            let verb = super::verb(change.action.verb(), "d");
            (
                " ".to_owned(),
                format!("{verb} {}", super::name(&change.id)),
            )
        }
        Event::Retrying { after, error } => {
            let text = format!("{}; trying again in {}", error.summary(), Span(after));
            (paint(WARN, "!"), line(&text).into_owned())
        }
        Event::Ended(task) if task.state == StepState::Succeeded => {
            (sign(task.state), paint(FAINT, took(task)))
        }
        Event::Ended(task) => (sign(task.state), line(&standing(task)).into_owned()),
        Event::Planned(..) => return None,
    };
    let target = target.map(|name| format!(" → {name}")).unwrap_or_default();
    Some(format!(
        "{sign} {}  {text}",
        paint(BOLD, format!("{step}{target}"))
    ))
}

/// Each error once, with all the targets that have it.
pub fn failures(all: &[Failure], show: impl Fn(&Error) -> String) -> String {
    let alike = grouped(all, |it| (&it.step, it.error.to_string()));
    let text = |all: &Vec<&Failure>| {
        let targets: Vec<_> = all.iter().filter_map(|it| it.target.as_ref()).collect();
        let on = if targets.is_empty() { "" } else { " on " };
        let step = format!("step {}{on}{}", all[0].step, listed(&targets));
        show(&all[0].error.clone().context(step))
    };
    alike.values().map(text).collect()
}

/// The last lines of a run: how it ended, and what continues it.
pub fn closing(home: &Home<'_>, run: &Run, took: Duration) -> String {
    let how = match run.state {
        RunState::Succeeded | RunState::Failed => run.state.word().to_owned(),
        RunState::Held | RunState::Running => format!("is {}", run.state.word()),
        RunState::Interrupted => "was interrupted".to_owned(),
        RunState::Ended => format!("was {}", run.message),
    };
    let how = paint(
        style(run.state).bold(),
        format!("Run {} {how}", home.id(run)),
    );

    format!(
        "\n{}\n{}",
        joined([how, tally(run), seconds(took)]),
        remedy(home, run)
    )
}

/// The runs of one workflow, and the steps of the last of them.
pub fn runs(home: &Home<'_>, runs: &[Run]) -> String {
    let (name, address) = (paint(BOLD, &home.workflow.name), home.driver().address());
    let Some(last) = runs.last() else {
        return format!("{name}  {}\n", paint(FAINT, "has never run"));
    };
    let header = |titles: &[&str]| titles.iter().map(|title| paint(FAINT, title)).collect();
    let row = |run: &Run| {
        let vars = run
            .vars
            .iter()
            .map(|(name, value)| format!("{name}={value}"));
        let what = joined([tally(run)].into_iter().chain(vars));
        let state = paint(style(run.state), run.state.word());
        vec![
            home.id(run),
            state,
            time(run.started),
            line(&run.by).into_owned(),
            line(&what).into_owned(),
        ]
    };
    let mut rows = vec![header(&["RUN", "STATE", "STARTED", "BY", "WHAT"])];
    rows.extend(runs.iter().map(row));
    let step = |task: &Task| {
        let name = format!("{} {}", sign(task.state), line(&task.to_string()));
        let attempts = (task.attempts > 1).then(|| count(task.attempts as usize, "attempt"));
        let message =
            line(&joined(attempts.into_iter().chain([task.message.clone()]))).into_owned();
        vec![
            name,
            line(&task.kind).into_owned(),
            task.state.word().to_owned(),
            took(task),
            message,
        ]
    };
    let mut steps = vec![header(&[
        &format!("STEPS OF {}", home.id(last)),
        "KIND",
        "STATE",
        "TOOK",
        "WHAT",
    ])];
    steps.extend(last.steps.iter().map(step));

    let kept = paint(FAINT, format!("(recorded {})", address.whereabouts()));
    let mut text = format!("{name} {kept}\n{}\n{}", table(&rows), table(&steps));
    if home.open_run(Some(last.number)).is_ok() {
        let pauses = home
            .signals()
            .iter()
            .filter(|it| matches!(it.ask, Ask::Pause { .. }));
        let pauses = pauses
            .map(ToString::to_string)
            .filter(|it| *it != last.message);
        text.extend(pauses.map(|pause| note(&pause)));
        text += &remedy(home, last);
    }
    text
}

fn remedy(home: &Home<'_>, run: &Run) -> String {
    let name = &home.workflow.name;
    let resume = format!("`regatta resume --run {name}`");
    match run.state {
        RunState::Held => {
            let approve = match home.unapproved(run)[..] {
                [] => String::new(),
                _ => format!("`regatta approve --run {name}`, then "),
            };
            format!(
                "{} {}; run {approve}{resume}\n",
                paint(WARN, "held:"),
                line(&run.message)
            )
        }
        RunState::Failed | RunState::Interrupted => {
            format!("{resume} continues at the steps that have not finished.\n")
        }
        RunState::Running | RunState::Succeeded | RunState::Ended => String::new(),
    }
}

fn tally(run: &Run) -> String {
    let states = grouped(&run.steps, |task| task.state.word());
    let counts = states
        .iter()
        .map(|(word, all)| format!("{} {word}", all.len()));
    format!("steps: {}", counts.collect::<Vec<_>>().join(", "))
}

fn standing(task: &Task) -> String {
    match (task.state, task.message.as_str()) {
        (StepState::Succeeded, _) | (_, "") => task.state.word().to_owned(),
        (StepState::Skipped, why) => format!("skipped, because {why}"),
        (_, message) => message.to_owned(),
    }
}

fn took(task: &Task) -> String {
    let took = task
        .finished
        .zip(task.started)
        .map(|(end, start)| end.duration_since(start));
    took.map(|it| format!("{:.1} s", it.as_secs_f64()))
        .unwrap_or_default()
}

fn sign(state: StepState) -> String {
    match state {
        StepState::Running => "▸".to_owned(),
        StepState::Succeeded => paint(GOOD, "✓"),
        StepState::Failed | StepState::Interrupted => paint(BAD, "✗"),
        StepState::Held => paint(WARN, "‖"),
        StepState::Pending | StepState::Skipped => paint(FAINT, "·"),
    }
}

fn style(state: RunState) -> anstyle::Style {
    match state {
        RunState::Succeeded => GOOD,
        RunState::Failed | RunState::Interrupted => BAD,
        RunState::Running | RunState::Held | RunState::Ended => WARN,
    }
}
