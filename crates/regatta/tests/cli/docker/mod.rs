//! Compose projects on the lab's real Docker hosts.

mod lifecycle;
mod site;
