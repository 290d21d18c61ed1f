//! Shows a run as it goes: a line for each thing that has happened and, in a terminal, a live
//! summary below them of what is still going on.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::IsTerminal;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use regatta_core::health::Outlook;
use regatta_core::object::ObjectId;
use regatta_core::plan::Address;
use regatta_core::printable::line;
use regatta_core::wait::{Sighting, Standing};
use regatta_engine::{Event, Reporter};

use crate::terminal;
use crate::view::{self, BAD, FAINT, GOOD, WARN, paint};

const MOST_LIVE_LINES: usize = 8;

#[derive(Default)]
pub struct Progress(Mutex<State>);

#[derive(Default)]
struct State {
    dry_run: bool,
    bar: Option<ProgressBar>,
    changes: (usize, usize),
    watched: usize,
    /// The objects that the run is busy with or waits for, each with how it stands.
    open: BTreeMap<ObjectId, String>,
    /// The objects whose health is news: those that were written, or were unhealthy.
    of_interest: HashSet<ObjectId>,
    passed: HashSet<ObjectId>,
    /// Each object's causes, and each with its log lines, that have been shown.
    explained: BTreeSet<(ObjectId, String, bool)>,
}

impl Progress {
    pub fn mark_as_dry_run(&self) {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .dry_run = true;
    }
}

impl Reporter for Progress {
    fn report(&self, _: &Address, event: Event<'_>) {
        let mut state = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        state.take(event);
        state.redraw();
    }
}

impl State {
    fn take(&mut self, event: Event<'_>) {
        match event {
            Event::Queued { behind } => {
                self.say(&format!(
                    "waiting for {}, who holds the lock on this release",
                    line(&behind.holder)
                ));
            }
            Event::Began { changes, watched } => {
                *self = Self {
                    dry_run: self.dry_run,
                    changes: (0, changes),
                    watched,
                    bar: live_bar(),
                    ..Self::default()
                };
            }
            Event::Started(change) => {
                self.open.insert(
                    change.preview.id.clone(),
                    change.preview.action.verb().word().to_owned(),
                );
            }
            Event::Made(change) => {
                let (id, verb) = (&change.preview.id, change.preview.action.verb());
                self.finish(id);
                self.of_interest.insert(id.clone());
                let remark = match (self.dry_run, &change.preview.unchecked) {
                    (false, _) => "",
                    (true, None) => " (dry run)",
                    (true, Some(_)) => " (dry run, not validated)",
                };
                self.say(&format!(
                    "{} {}{}",
                    view::verb(verb, "d"),
                    view::name(id),
                    paint(FAINT, remark)
                ));
            }
            Event::Failed(change) => {
                self.finish(&change.preview.id);
                self.say(&format!(
                    "{} {}",
                    paint(BAD, "✗ failed"),
                    view::name(&change.preview.id)
                ));
            }
            Event::Skipped { change, after } => {
                let why = after.map_or("the release is not healthy".to_owned(), |id| {
                    format!("it needs {id}")
                });
                self.say(&paint(
                    FAINT,
                    format!("· skipped {} ({why})", change.preview.id),
                ));
            }
            Event::Seen { sighting, standing } => self.seen(sighting, standing),
            Event::Ended => self
                .bar
                .take()
                .iter()
                .for_each(ProgressBar::finish_and_clear),
        }
    }

    fn finish(&mut self, id: &ObjectId) {
        self.open.remove(id);
        self.changes.0 += 1;
    }

    fn seen(&mut self, sighting: &Sighting, standing: &Standing) {
        let (id, name) = (&sighting.id, view::name(&sighting.id));
        let summary = match (standing, &sighting.verdict.outlook) {
            (Standing::Waiting, Outlook::Done) => view::joined([
                sighting.verdict.reason.clone(),
                "making sure that it lasts".to_owned(),
            ]),
            _ => sighting.verdict.reason.clone(),
        };
        let ending = match standing {
            Standing::Healthy => Some(format!(
                "{} {name}  {}",
                paint(GOOD, "✓ healthy"),
                paint(FAINT, &summary)
            )),
            Standing::Unknown => Some(format!(
                "{} {name}  {}",
                paint(WARN, "? unknown"),
                paint(FAINT, unknown(sighting))
            )),
            Standing::Held(action) => Some(format!(
                "{} {name}  {}",
                paint(WARN, "‖ held"),
                line(action)
            )),
            _ => None,
        };
        if let Some(ending) = ending {
            self.open.remove(id);
            if self.passed.insert(id.clone())
                && (self.of_interest.contains(id) || *standing != Standing::Healthy)
            {
                self.say(ending.trim_end());
            }
            return;
        }

        self.passed.remove(id);
        self.of_interest.insert(id.clone());
        let is_news = self.open.insert(id.clone(), summary.clone()).as_ref() != Some(&summary);
        if is_news && self.bar.is_none() {
            self.say(&format!("… waiting {name}  {}", line(&summary)));
        }
        for explanation in &sighting.explanations {
            let key = |with_logs| (id.clone(), explanation.cause.message.clone(), with_logs);
            let is_new = self.explained.insert(key(false));
            if (!explanation.logs.is_empty() && self.explained.insert(key(true))) || is_new {
                self.say(
                    format!(
                        "{} {name}: {}",
                        paint(BAD, "!"),
                        view::explanation(explanation, "    ")
                    )
                    .trim_end(),
                );
            }
        }
    }

    fn say(&self, text: &str) {
        let say = || terminal::say(&format!("{text}\n"));
        match &self.bar {
            Some(bar) => bar.suspend(say),
            None => say(),
        }
    }

    fn redraw(&self) {
        let Some(bar) = &self.bar else { return };
        let (done, all) = self.changes;
        let changes = (all > 0).then(|| format!("{done}/{all} changes"));
        let health =
            (self.watched > 0).then(|| format!("{}/{} healthy", self.passed.len(), self.watched));
        bar.set_prefix(view::joined(changes.into_iter().chain(health)));

        let width = usize::from(console::Term::stderr().size().1);
        let row = |(id, how): (&ObjectId, &String)| {
            format!(
                "\n  {}",
                console::truncate_str(&line(&format!("{id}  {how}")), width.saturating_sub(3), "…")
            )
        };
        let mut rows: String = self.open.iter().take(MOST_LIVE_LINES).map(row).collect();
        if self.open.len() > MOST_LIVE_LINES {
            rows.extend([format!(
                "\n  and {} more",
                self.open.len() - MOST_LIVE_LINES
            )]);
        }
        bar.set_message(rows);
    }
}

fn unknown(sighting: &Sighting) -> String {
    match sighting.verdict.outlook {
        Outlook::Silent => format!("{}; not waited for", sighting.verdict.reason),
        _ => "its status has not changed since the update; not waited for".to_owned(),
    }
}

fn live_bar() -> Option<ProgressBar> {
    if !std::io::stderr().is_terminal() || std::env::var("TERM").is_ok_and(|term| term == "dumb") {
        return None;
    }
    let style = ProgressStyle::with_template("{spinner:.cyan} {prefix} · {elapsed}{msg}").ok()?;
    let bar = ProgressBar::new_spinner().with_style(style.tick_chars("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏ "));
    bar.enable_steady_tick(Duration::from_millis(100));
    Some(bar)
}
