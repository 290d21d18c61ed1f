//! Compose projects on the lab's real Docker hosts.

mod lifecycle;
mod site;
mod data;
mod parity;
mod pins;
mod placement;
mod preview;
mod reading;
mod shipping;
mod commands;
mod dependencies;
mod ingress;
mod record;
mod remote;
mod serving;
mod swarm;
mod traffic;
mod updating;
mod web;
