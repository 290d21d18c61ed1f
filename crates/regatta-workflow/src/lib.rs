//! Checks and runs steps: those of a workflow, and those before and after a wave.
//!
//! Nothing here prints. A new kind of step is a file in [`steps`] and a line in its list.

mod event;
mod journal;
mod secrets;
mod session;
pub mod steps;
pub mod web;

pub use crate::event::{Event, Label, Observer};
