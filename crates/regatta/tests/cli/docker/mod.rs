//! Compose projects on the lab's real Docker hosts.

mod commands;
mod continuity;
mod data;
mod dependencies;
mod doctor;
mod engines;
mod faults;
mod fleet;
mod ingress;
mod lifecycle;
mod logs;
mod parity;
mod pins;
mod placement;
mod preview;
mod reading;
mod record;
mod remote;
mod serving;
mod shipping;
pub mod site;
mod swarm;
pub mod traffic;
mod updating;
pub mod web;
