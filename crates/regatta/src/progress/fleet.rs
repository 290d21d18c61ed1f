//! Shows a rollout as it goes: a line for each wave, each release that ends, and each cause of trouble.

use std::collections::{BTreeMap, HashSet};

use regatta_core::plan::Address;
use regatta_core::printable::{count, line};
use regatta_core::record::{Outcome, Purpose};
use regatta_core::wait::Standing;
use regatta_engine::Event;
use regatta_fleet::{Ending, Notice, Planned, Rollout};

use super::building;
use super::live::Live;
use crate::view::{self, BAD, BOLD, FAINT, GOOD, WARN, paint};

pub struct Board {
    dry_run: bool,
    has_waves: bool,
    pub live: Live,
    /// The releases with changes that have not ended, and how many there were.
    left: HashSet<String>,
    all: usize,
    /// The releases that are at work, each with how it stands.
    open: BTreeMap<String, String>,
    /// Each app's causes, and each with its log lines, that have been shown on some target.
    explained: HashSet<(String, String, bool)>,
}

impl Board {
    pub fn new(rollout: &Rollout, dry_run: bool) -> Self {
        let changing = rollout.releases.iter().filter(|it| it.has_changes());
        let left: HashSet<_> = changing.map(|it| it.address.to_string()).collect();
        Self {
            dry_run,
            has_waves: rollout.courses.iter().any(|course| course.waves.len() > 1),
            live: Live::start(),
            all: left.len(),
            left,
            open: BTreeMap::new(),
            explained: HashSet::new(),
        }
    }

    pub fn report(&mut self, release: &Address, event: Event<'_>) {
        let how = match event {
            Event::Queued { behind } => {
                let how = format!("waits for {}, who holds the lock", behind.holder);
                self.say(FAINT, "…", release, &how);
                how
            }
            Event::Started(change) => format!(
                "{} {}",
                change.preview.action.verb().word(),
                change.preview.id
            ),
            Event::Seen { sighting, standing } if *standing != Standing::Healthy => {
                for explanation in &sighting.explanations {
                    let key = (
                        release.app.clone(),
                        explanation.cause.message.clone(),
                        explanation.logs.is_empty(),
                    );
                    if self.explained.insert(key) {
                        let (release, cause) =
                            (paint(BOLD, release), view::explanation(explanation, "    "));
                        let text = format!(
                            "{} {release}  {}: {cause}",
                            paint(BAD, "!"),
                            view::name(&sighting.id)
                        );
                        self.live.say(text.trim_end());
                    }
                }
                format!("{}  {}", sighting.id, sighting.verdict.reason)
            }
            Event::Warned(warning) => {
                let warning = warning.clone().context(release);
                return self.live.say(view::warning(&warning).trim_end());
            }
            Event::Ended => return self.close(release),
            _ => return,
        };
        self.open.insert(release.to_string(), how);
        self.redraw();
    }

    pub fn notice(&mut self, notice: Notice<'_>) {
        match notice {
            Notice::Building { services, platform } => self.live.say(&building(services, platform)),
            Notice::Wave { app, wave, targets } if self.has_waves => {
                let targets = paint(FAINT, format!("({})", count(targets, "target")));
                self.live.say(&format!(
                    "▸ {}: wave {} {targets}",
                    paint(BOLD, app),
                    line(wave)
                ));
            }
            Notice::Soaking { release, until } => {
                let how = format!("soaks until {}", view::time_of_day(until));
                self.say(FAINT, "…", release, &how);
                self.open.insert(release.to_string(), how);
            }
            Notice::Soaked(release) => {
                self.say(GOOD, "✓", release, "stayed healthy");
                self.close(release);
            }
            Notice::Spared(release) => {
                let Address { app, target, .. } = release;
                let how = format!(
                    "keeps this version, since it is not selected; `regatta rollback --app {app} --target {target}` takes it back"
                );
                self.say(WARN, "=", release, &how);
            }
            Notice::HealthLost { release, why } => self.say(WARN, "!", release, why),
            Notice::RollingBack { app } => self
                .live
                .say(&format!("▸ {}: rolling back", paint(BOLD, app))),
            Notice::Undone {
                release,
                ending: Ending::Failed(error),
            } => {
                self.say(
                    WARN,
                    "=",
                    &release.address,
                    &format!("stays; {}", error.summary()),
                );
            }
            Notice::Ended { release, ending } | Notice::Undone { release, ending } => {
                self.ended(release, ending);
            }
            Notice::Wave { .. } | Notice::Step { .. } | Notice::Undoing(_) => {}
        }
        self.redraw();
    }

    fn ended(&mut self, release: &Planned, ending: &Ending) {
        let address = &release.address;
        self.left.remove(&address.to_string());
        self.close(address);
        // What never got its turn is summed up at the end.
        let (Ending::Ran(ran), Ok(outline)) = (ending, &release.outline) else {
            if let (Ending::Failed(error), Ok(_)) = (ending, &release.outline) {
                self.say(BAD, "✗", address, &error.summary());
            }
            return;
        };
        let word = match (outline.purpose, ran.outcome) {
            _ if self.dry_run => "dry run".to_owned(),
            (Purpose::Destroy, outcome) if outcome.is_success() => "destroyed".to_owned(),
            (Purpose::Rollback { .. }, outcome) => {
                format!("back at {}, {}", outline.version.short(), outcome.word())
            }
            (_, outcome) => outcome.word().to_owned(),
        };
        let how = view::joined([word, view::made(ran.counts), view::seconds(ran.took)]);
        match (&ran.error, ran.outcome) {
            (Some(error), _) => self.say(BAD, "✗", address, &error.summary()),
            (None, Outcome::Held) => self.say(WARN, "‖", address, &ran.holds.join("; ")),
            _ if ran.changes.is_empty() => {}
            _ => self.live.say(&format!(
                "{} {}  {how}",
                paint(GOOD, "✓"),
                paint(BOLD, address)
            )),
        }
    }

    fn close(&mut self, release: &Address) {
        self.open.remove(&release.to_string());
        self.redraw();
    }

    fn say(&self, style: anstyle::Style, sign: &str, release: &Address, text: &str) {
        self.live.say(&format!(
            "{} {}  {}",
            paint(style, sign),
            paint(BOLD, release),
            line(text)
        ));
    }

    fn redraw(&self) {
        let rows = self
            .open
            .iter()
            .map(|(release, how)| format!("{release}  {how}"));
        self.live.draw(
            format!("{}/{} releases", self.all - self.left.len(), self.all),
            rows,
        );
    }
}
