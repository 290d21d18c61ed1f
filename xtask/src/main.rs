//! The project's own tasks: the lab, the tests, the demo, the benchmark and the packages.

mod bench;
mod cargo;
mod demo;
mod digest;
mod dist;
mod folder;
mod lab;
mod lint;
mod process;
mod suite;
mod traffic;
mod workload;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::workload::Workload;

/// Regatta's lab, tests, demo, benchmark and packages.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Deploy the examples, change them, and ship releases that crash.
    Demo {
        /// Show only this part.
        part: Option<demo::Part>,
    },
    /// Run a command, or a shell, beside real Kubernetes clusters and Docker hosts.
    Lab(lab::Arguments),
    /// Run every test in a fresh lab.
    Test {
        /// A filter, or any other arguments of `cargo test`.
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Check the GitHub workflows, the Action and the shell scripts.
    Lint,
    /// Build a static binary, and pack it as an archive and a .deb in target/dist.
    Dist(dist::Arguments),
    /// Measure Regatta beside kubectl, Helm and Compose.
    Bench(bench::Arguments),
    /// Print the benchmark's manifests.
    Workload {
        /// How many services, of four objects each.
        services: usize,
        namespace: String,
        #[arg(default_value_t = 0)]
        seed: u64,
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
        Task::Demo { part } => demo::run(part).map(|()| ExitCode::SUCCESS),
        Task::Lint => lint::run().map(|()| ExitCode::SUCCESS),
        Task::Dist(arguments) => arguments.run().map(|()| ExitCode::SUCCESS),
        Task::Bench(arguments) => arguments.run(),
        Task::Workload {
            services,
            namespace,
            seed,
        } => {
            let manifests = Workload::new(services, seed).manifests(&namespace);
            match io::stdout().write_all(manifests.as_bytes()) {
                Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
                _ => Ok(ExitCode::SUCCESS),
            }
        }
    }
}
