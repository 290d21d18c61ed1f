//! Runs the workspace's tests in a fresh lab.

use std::env;
use std::ffi::OsString;
use std::process::{Command, ExitCode};

use anyhow::{Result, ensure};

use crate::lab::{self, Lab, Layout};
use crate::{cargo, process};

/// The module of tests that run real pods.
const NODE_TESTS: &str = "node::";

/// The module of tests that need Docker hosts.
const DOCKER_TESTS: &str = "docker::";

/// The modules of tests that need a browser.
const PAGE_TESTS: &str = "::page::";

/// The module of tests that need curl and jq.
const ACTION_TESTS: &str = "github_action::";

/// Set in CI, where a skipped test must not pass for a green one.
const REQUIRE_NODE: &str = "REGATTA_REQUIRE_NODE";

/// Most tests of the command line sleep until a cluster acts, so cores are not their limit.
const THREADS: (&str, &str) = ("RUST_TEST_THREADS", "12");

pub fn run(arguments: &[OsString]) -> Result<ExitCode> {
    let real_node = lab::can_run_node();
    ensure!(
        real_node || env::var_os(REQUIRE_NODE).is_none(),
        "{REQUIRE_NODE} is set, but a real node needs root with the right to create namespaces"
    );

    let mut halves = arguments.splitn(2, |argument| argument == "--");
    let for_cargo = halves.next().unwrap_or_default();
    let for_tests = halves.next().unwrap_or_default();

    // The lab has no route to a registry, so everything is fetched and built before it starts.
    let built = process::status(cargo_test(for_cargo).arg("--no-run"))?;
    if !built.success() {
        return Ok(process::exit_code(built));
    }

    if real_node {
        lab::install_browser()?;
        lab::install_action_tools()?;
    }
    let has_browser = lab::has_browser();
    let lab = Lab::start(&Layout::standard())?;
    let mut tests = cargo_test(for_cargo);
    tests.arg("--").args(for_tests);
    if env::var_os(THREADS.0).is_none() {
        tests.envs([THREADS]);
    }
    if !real_node {
        tests.args(["--skip", NODE_TESTS, "--skip", DOCKER_TESTS]);
    }
    if !has_browser {
        tests.args(["--skip", PAGE_TESTS]);
    }
    if !lab::has_action_tools() {
        tests.args(["--skip", ACTION_TESTS]);
    }
    let status = process::status(lab.configure(&mut tests))?;

    if !real_node {
        eprintln!(
            "The tests in `{NODE_TESTS}` and `{DOCKER_TESTS}` were skipped: they run real \
             containers, which needs root."
        );
    }
    if !has_browser {
        eprintln!("The tests in `{PAGE_TESTS}` were skipped: they need chromedriver on PATH.");
    }
    if !lab::has_action_tools() {
        eprintln!("The tests in `{ACTION_TESTS}` were skipped: they need curl and jq on PATH.");
    }
    Ok(process::exit_code(status))
}

fn cargo_test(arguments: &[OsString]) -> Command {
    let mut command = cargo::command();
    command.args(["test", "--workspace", "--locked", "--no-fail-fast"]);
    command.args(arguments);
    command
}
