//! Turns files into the objects of a release. Nothing here touches a target.

pub mod bounds;
pub mod compose;
mod fleet;
pub mod manifests;
pub mod prerequisite;
mod program;
pub mod project;
pub mod recipe;
pub mod render;
mod scalar;
pub mod single;
pub mod template;
mod text;
mod tree;
pub mod values;
pub mod yaml;
