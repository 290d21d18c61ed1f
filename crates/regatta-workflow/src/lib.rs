//! Checks and runs steps: those of a workflow, and those before and after a wave.
//!
//! Nothing here prints. A new kind of step is a file in `steps/` and a line in its list.

mod event;
mod execution;
mod home;
mod journal;
mod launch;
mod script;
mod secrets;
mod session;
mod steps;
mod waves;
pub mod web;

pub use crate::event::{Event, Label, Observer};
pub use crate::execution::Failure;
pub use crate::home::{Home, find};
pub use crate::launch::{Checked, Launch, Outcome};
pub use crate::script::schema;
pub use crate::waves::Waves;
