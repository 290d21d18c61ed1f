//! One file for each thing that a person can ask for.

mod change;
mod inspect;
mod plan;
mod render;

pub use change::{apply, destroy, rollback};
pub use inspect::{health, history, status};
pub use plan::plan;
pub use render::render;
