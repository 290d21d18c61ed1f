//! Turns a recipe into objects, doing each piece of work once for all targets that share it.

#[derive(Default)]
pub struct Renderer {}
