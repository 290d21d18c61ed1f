//! Keeps a fleet in step with a folder or a Git repository, and shows it on a web page.
//!
//! It plans and applies only through [`regatta_fleet`], so it leaves the same records as the
//! command line.

pub mod board;
pub mod desk;
mod log;
mod notify;
pub mod origin;
mod reconcile;
pub mod replicas;
mod server;
pub mod web;

pub use crate::server::{Options, run};
