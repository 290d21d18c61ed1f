//! One file for each thing that a person can ask for.

mod change;
mod doctor;
mod gate;
mod health;
mod history;
mod init;
mod install;
mod logs;
mod plan;
mod render;
mod serve;
mod status;
mod workflow;

pub use change::{apply, destroy, rollback};
pub use doctor::doctor;
pub use gate::{approve, pause, resume};
pub use health::health;
pub use history::history;
pub use init::{init, schema};
pub use install::{completions, manual};
pub use logs::logs;
pub use plan::plan;
pub use render::render;
pub use serve::serve;
pub use status::status;
pub use workflow::{end, run, runs};
