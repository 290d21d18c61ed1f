//! The driver for Kubernetes: it observes a cluster, tries and makes changes, watches health, and
//! keeps the release record in Secrets.

mod api;
mod cluster;
mod discovery;
mod field_set;
mod handover;
mod kubeconfig;
mod make;
mod marks;
mod metadata;
mod observe;
mod refusal;
mod release;
mod schema;
mod shape;
mod store;
mod watch;

pub use cluster::{Cluster, Home, Opening, Settings};
pub use kubeconfig::Context;
pub use marks::{PEOPLE, dns_label};
pub use release::Release;
