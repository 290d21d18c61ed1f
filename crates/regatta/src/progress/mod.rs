//! Shows a run as it goes: one release object by object, and a fleet release by release.

mod fleet;
mod live;
mod release;

use std::sync::{Mutex, MutexGuard, PoisonError};

use regatta_core::plan::Address;
use regatta_engine::{Event, Reporter};
use regatta_fleet::{Ending, Fleet, Listener, Notice, Rollout};
use regatta_workflow::{Label, Observer};

use self::fleet::Board;
use self::release::Details;
use crate::arguments::Output;
use crate::{terminal, view};

pub struct Progress {
    output: Output,
    mode: Mutex<Mode>,
}

enum Mode {
    Release(Box<Details>),
    Fleet(Board),
}

impl Progress {
    pub fn new(output: Output) -> Self {
        let mode = Mode::Release(Box::default()).into();
        Self { output, mode }
    }

    pub fn begin(&self, fleet: &Fleet, rollout: &Rollout, dry_run: bool) {
        *self.mode() = if fleet.is_one_release() {
            let mut details = Box::<Details>::default();
            details.dry_run = dry_run;
            Mode::Release(details)
        } else {
            Mode::Fleet(Board::new(rollout, dry_run))
        };
    }

    pub fn end(&self) {
        *self.mode() = Mode::Release(Box::default());
    }

    /// One release's plan and its end are results, and stand between the lines of progress.
    fn result(&self, text: &str) {
        if self.output == Output::Text {
            drop(terminal::print(text));
        }
    }

    fn mode(&self) -> MutexGuard<'_, Mode> {
        self.mode.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Reporter for Progress {
    fn report(&self, release: &Address, event: Event<'_>) {
        match &mut *self.mode() {
            Mode::Release(details) => details.report(event),
            Mode::Fleet(board) => board.report(release, event),
        }
    }
}

impl Observer for Progress {
    fn step(&self, label: Label<'_>, event: regatta_workflow::Event<'_>) {
        if let regatta_workflow::Event::Planned(fleet, rollout) = event {
            self.begin(fleet, rollout, false);
        }
        let Some(text) = view::workflow::event(label, event) else {
            return;
        };
        match &*self.mode() {
            Mode::Fleet(board) => board.live.say(&text),
            Mode::Release(_) => terminal::say(&format!("{text}\n")),
        }
    }
}

impl Listener for Progress {
    fn notice(&self, notice: Notice<'_>) {
        if let Notice::Step {
            app, label, event, ..
        } = notice
        {
            let step = &format!("{app}: {}", label.step);
            return self.step(Label { step, ..label }, event);
        }
        let dry_run = match &mut *self.mode() {
            Mode::Fleet(board) => return board.notice(notice),
            Mode::Release(details) => details.dry_run,
        };
        match notice {
            Notice::Building { services, platform } => {
                terminal::say(&format!("{}\n", building(services, platform)));
            }
            Notice::RollingBack { .. } => terminal::say("\nRolling back.\n"),
            Notice::Undoing(release) => {
                let outline = release.outline.iter();
                outline
                    .for_each(|outline| self.result(&view::plan::plan(&release.address, outline)));
            }
            Notice::Undone {
                ending: Ending::Failed(error),
                ..
            } => terminal::say(&view::error(error)),
            Notice::Ended { release, ending } | Notice::Undone { release, ending } => {
                match (ending, &release.outline) {
                    (Ending::Ran(ran), Ok(outline)) => {
                        ran.error
                            .iter()
                            .for_each(|error| terminal::say(&view::error(error)));
                        self.result(&view::ending::release(
                            &release.address,
                            outline,
                            ran,
                            dry_run,
                        ));
                    }
                    (Ending::Held(hold), _) => {
                        self.result(&format!("\n{}", view::ending::held(hold)));
                    }
                    (Ending::Blocked(obstacle), _) => {
                        terminal::say(&view::error(&regatta_core::Error::new(&obstacle.why)));
                    }
                    _ => {}
                }
            }
            Notice::Wave { .. }
            | Notice::Step { .. }
            | Notice::Soaking { .. }
            | Notice::Soaked(_)
            | Notice::Spared(_)
            | Notice::HealthLost { .. } => {}
        }
    }
}

fn building(services: &[String], platform: Option<&str>) -> String {
    let platform = platform.map(|it| format!(" for {it}")).unwrap_or_default();
    view::paint(
        anstyle::Style::new(),
        format!("building {}{platform}", services.join(", ")),
    )
}
