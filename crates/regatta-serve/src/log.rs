//! What rollouts do, as lines of the log.

use regatta_core::plan::Address;
use regatta_engine::{Event, Reporter};
use regatta_fleet::{Ending, Listener, Notice, StepEvent, StepLabel};

pub struct Log;

impl Reporter for Log {
    fn report(&self, Address { app, target, .. }: &Address, event: Event<'_>) {
        match event {
            Event::Queued { behind } => {
                tracing::info!(app, target, holder = behind.holder, "waiting for the lock");
            }
            Event::Made(change) => {
                let (action, object) = (
                    change.preview.action.verb().word(),
                    change.preview.id.to_string(),
                );
                tracing::info!(app, target, action, object, "changed");
            }
            Event::Warned(warning) => tracing::warn!(app, target, "{}", warning.summary()),
            _ => {}
        }
    }
}

impl Listener for Log {
    fn notice(&self, notice: Notice<'_>) {
        match notice {
            Notice::Wave { app, wave, targets } => {
                tracing::info!(app, wave, targets, "a wave begins");
            }
            Notice::Soaking {
                release: Address { app, target, .. },
                until,
            } => {
                tracing::info!(app, target, %until, "soaking");
            }
            Notice::HealthLost {
                release: Address { app, target, .. },
                why,
            } => tracing::warn!(app, target, "{why}"),
            Notice::Step {
                app,
                wave,
                label: StepLabel { step, target },
                event: StepEvent::Ended(task),
            } => tracing::info!(
                app,
                wave,
                step,
                target,
                state = task.state.word(),
                "{}",
                task.message
            ),
            Notice::RollingBack { app } => tracing::warn!(app, "rolling back"),
            Notice::Ended { release, ending } | Notice::Undone { release, ending } => {
                let Address { app, target, .. } = &release.address;
                match (ending.error(), ending) {
                    (Some(error), _) => tracing::error!(app, target, "{}", error.summary()),
                    (None, Ending::Ran(ran)) if !ran.changes.is_empty() => {
                        tracing::info!(
                            app,
                            target,
                            revision = ran.revision,
                            outcome = ran.outcome.word(),
                            "applied"
                        );
                    }
                    _ => {}
                }
            }
            _ => {}
        }
    }
}
