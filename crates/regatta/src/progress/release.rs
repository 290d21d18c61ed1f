//! Shows one release as it goes: a line for each thing that happens to one of its objects.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use regatta_core::health::Outlook;
use regatta_core::object::ObjectId;
use regatta_core::printable::line;
use regatta_core::wait::{Sighting, Standing};
use regatta_engine::Event;

use super::live::Live;
use crate::view::{self, BAD, FAINT, GOOD, WARN, paint};

#[derive(Default)]
pub struct Details {
    pub dry_run: bool,
    live: Live,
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

impl Details {
    pub fn report(&mut self, event: Event<'_>) {
        self.take(event);
        self.redraw();
    }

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
                    live: Live::start(),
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
                let hook = change.preview.hook.map(|event| format!(" ({event} hook)"));
                let remark = hook.unwrap_or_default() + remark;
                self.say(&format!(
                    "{} {}{}",
                    view::verb(verb, "d"),
                    view::name(id),
                    paint(FAINT, remark)
                ));
            }
            Event::Warned(warning) => self.say(view::warning(warning).trim_end()),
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
            Event::Ended => self.live = Live::default(),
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
        if is_news && !self.live.is_shown() {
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
        self.live.say(text);
    }

    fn redraw(&self) {
        let (done, all) = self.changes;
        let changes = (all > 0).then(|| format!("{done}/{all} changes"));
        let health =
            (self.watched > 0).then(|| format!("{}/{} healthy", self.passed.len(), self.watched));
        let rows = self.open.iter().map(|(id, how)| format!("{id}  {how}"));
        self.live
            .draw(view::joined(changes.into_iter().chain(health)), rows);
    }
}

fn unknown(sighting: &Sighting) -> String {
    match sighting.verdict.outlook {
        Outlook::Silent => format!("{}; not waited for", sighting.verdict.reason),
        _ => "its status has not changed since the update; not waited for".to_owned(),
    }
}
