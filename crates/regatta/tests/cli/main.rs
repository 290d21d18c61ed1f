//! Runs the `regatta` binary against the lab's real clusters. Start them with `cargo xtask test`.

mod lifecycle;
mod scene;
