//! Turns files into the objects of a release. Nothing here touches a target.

pub mod compose;
pub mod manifests;
mod scalar;
pub mod yaml;
