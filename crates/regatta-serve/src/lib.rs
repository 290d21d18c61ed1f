//! Keeps a fleet in step with a folder or a Git repository, and shows it on a web page.
//!
//! It plans and applies only through [`regatta_fleet`], so it leaves the same records as the
//! command line.

mod board;
mod desk;
mod log;
mod notify;
mod origin;
mod reconcile;
mod replicas;
mod server;
mod web;

pub use crate::origin::Follow;
pub use crate::replicas::{Claim, Share};
pub use crate::server::{Options, run};
