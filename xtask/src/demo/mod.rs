//! Shows Regatta at work on the examples, in a fresh lab.

mod compose;
mod kubernetes;
mod source;

use std::io::{self, IsTerminal};
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::lab::{self, Lab};
use crate::{cargo, process};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Part {
    Kubernetes,
    Docker,
}

pub fn run(only: Option<Part>) -> Result<()> {
    let regatta = cargo::build_regatta("dev")?;
    if only != Some(Part::Docker) {
        kubernetes::run(&regatta)?;
    }
    if only != Some(Part::Kubernetes) {
        if lab::can_run_node() {
            compose::run(&regatta)?;
        } else {
            println!("\nThe Docker part was skipped: it runs a real engine, which needs root.");
        }
    }
    println!("\nThat is the demo. `cargo xtask lab` opens a shell in a lab to try more in.");
    Ok(())
}

/// Where the demo types its commands.
struct Terminal<'a> {
    lab: &'a Lab,
    regatta: &'a Path,
}

impl Terminal<'_> {
    /// Shows the command and runs it. `$DOCKER_HOST` stands for the lab's first host, as it does
    /// in the lab's shell.
    fn regatta(&self, words: &str, expected: i32) -> Result<()> {
        let host = self.lab.url(lab::Host::FIRST);
        let mut command = Command::new(self.regatta);
        command
            .args(words.split(' ').map(|it| it.replace("$DOCKER_HOST", &host)))
            .current_dir(self.lab.folder());
        println!("\n{}", bold(&format!("$ regatta {words}")));
        let status = process::status(self.lab.configure(&mut command))?;
        ensure!(
            status.code() == Some(expected),
            "`regatta {words}` should have exited with {expected} ({status})"
        );
        Ok(())
    }
}

fn chapter(title: &str) {
    let rule = "─".repeat(title.len());
    println!("\n\n{}\n{rule}", bold(title));
}

fn bold(text: &str) -> String {
    if io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none() {
        format!("\x1b[1m{text}\x1b[0m")
    } else {
        text.to_owned()
    }
}
