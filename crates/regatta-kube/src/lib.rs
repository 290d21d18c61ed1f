//! The driver for Kubernetes: it observes a cluster, tries and makes changes, watches health, and
//! keeps the release record in Secrets.

mod api;
mod cluster;
mod deferred;
mod discovery;
mod facts;
mod field_set;
#[cfg(test)]
mod fuzz;
mod handover;
mod helm;
mod home;
mod hook;
mod kubeconfig;
pub mod leases;
mod logs;
mod make;
mod marks;
mod memo;
mod metadata;
mod objects;
mod observe;
mod refusal;
mod release;
mod rights;
mod schema;
mod shape;
mod shared;
mod store;
mod watch;

pub use cluster::{Cluster, Foreseen, Home, Opening, Settings};
pub use kubeconfig::{Context, Contexts, IN_CLUSTER};
pub use marks::PEOPLE;
pub use release::Release;
