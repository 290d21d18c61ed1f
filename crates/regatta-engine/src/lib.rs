//! Plans and runs releases on drivers, and tells what happens as events.
//!
//! The engine never prints, and never knows which kind of target it is working on.

mod amend;
mod apply;
mod bookkeeping;
mod event;
mod former_secrets;
mod hooks;
mod lock;
pub mod logs;
mod monitor;
mod prepare;
pub mod runner;
mod status;
mod steps;

use regatta_core::driver::Driver;
pub use tokio_util::sync::CancellationToken;

pub use crate::apply::{Attempt, Options, Report, Waiting};
pub use crate::event::{Event, Reporter};
pub use crate::lock::Held;
pub use crate::prepare::{Intent, Prepared, Request};
pub use crate::status::Status;
pub use crate::steps::Progress;

/// Works on one release.
#[derive(Clone, Copy)]
pub struct Engine<'a> {
    pub driver: &'a dyn Driver,
    pub reporter: &'a dyn Reporter,
    /// Who runs it, for the lock and the history.
    pub actor: &'a str,
    /// Asks a run to stop. It still closes its revision and frees the lock.
    pub cancel: &'a CancellationToken,
}

impl Engine<'_> {
    fn report(&self, event: Event<'_>) {
        self.reporter.report(self.driver.address(), event);
    }
}

/// Text that no other run has.
pub fn nonce() -> String {
    format!("{:032x}", fastrand::u128(..))
}
