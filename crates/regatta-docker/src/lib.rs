//! The driver for Docker hosts. It needs nothing on them but the engine: it runs containers,
//! keeps a Caddy in front of them, and stores the release record in the labels of volumes.

mod container;
mod ending;
mod endpoint;
mod engine;
mod files;
#[cfg(test)]
mod fuzz;
mod host;
mod images;
mod keys;
mod logs;
mod lookout;
mod observe;
mod pinning;
mod proxy;
mod readiness;
mod registry;
mod release;
mod resources;
mod rollout;
mod scratch;
mod service;
mod store;
mod swarm;
mod task;
mod translate;
mod watch;

pub use endpoint::Endpoint;
pub use pinning::{Built, Tags};
pub use release::{Release, Settings};
