//! The model of a release, and every decision that needs no I/O.
//!
//! Nothing here reads a file, a socket or a clock. Drivers observe, [`planner`] decides from their
//! answers, and the engine runs the resulting [`plan::Plan`] on a [`graph`].

pub mod binding;
pub mod check;
pub mod compose;
pub mod desired;
pub mod diff;
pub mod digest;
pub mod driver;
pub mod error;
pub mod expression;
pub mod field;
pub mod fragment;
pub mod gate;
pub mod graph;
pub mod health;
pub mod hook;
pub mod ignore;
pub mod logs;
pub mod mask;
pub mod names;
pub mod object;
pub mod objects;
pub mod operation;
pub mod order;
pub mod origin;
pub mod packing;
pub mod path;
pub mod placement;
pub mod plan;
pub mod planner;
pub mod pod;
pub mod printable;
pub mod record;
pub mod reference;
pub mod run;
pub mod schedule;
pub mod selector;
pub mod span;
pub mod status;
pub mod survey;
pub mod target;
pub mod wait;
pub mod wave;

pub use error::{Error, Result};
