//! The project's own tasks: the lab, the tests, the demo and the benchmark.

mod cargo;
mod digest;
mod lab;
mod process;
mod suite;

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

/// Regatta's lab, tests, demo and benchmark.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run a command, or a shell, beside real Kubernetes clusters.
    Lab(lab::Arguments),
    /// Run every test in a fresh lab.
    Test {
        /// A filter, or any other arguments of `cargo test`.
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
}

fn main() -> ExitCode {
    let outcome = run(Task::parse());
    if let Some(code) = process::interrupted_exit_code() {
        return code;
    }
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(task: Task) -> Result<ExitCode> {
    process::prepare()?;
    #[expect(
        deprecated,
        reason = "the other provider, aws-lc, takes minutes to compile"
    )]
    let provider = rustls::crypto::ring::default_provider();
    provider.install_default().expect("no provider is set yet");

    match task {
        Task::Lab(arguments) => arguments.run(),
        Task::Test { arguments } => suite::run(&arguments),
    }
}
