//! Turns files into the objects of a release. Nothing here touches a target.

pub mod compose;
pub mod manifests;
pub mod project;
pub mod recipe;
pub mod render;
mod scalar;
pub mod yaml;
