//! Shows Regatta at work on the examples, in a fresh lab.

mod compose;
mod fleet;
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
    Fleet,
}

pub fn run(only: Option<Part>) -> Result<()> {
    let regatta = cargo::build_regatta("dev")?;
    let parts = Part::value_variants().iter();
    for part in parts.filter(|&&part| only.is_none_or(|only| only == part)) {
        match part {
            Part::Kubernetes => kubernetes::run(&regatta)?,
            Part::Docker if lab::can_run_node() => compose::run(&regatta)?,
            Part::Docker => {
                println!("\nThe Docker part was skipped: it runs a real engine, which needs root.");
            }
            Part::Fleet => fleet::run(&regatta)?,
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

/// Checks a Deployment in the namespace `shop`, so that the demo fails if it tells a false story.
fn expect_image(lab: &Lab, context: &str, deployment: &str, expected: &str) -> Result<()> {
    let path = format!("/apis/apps/v1/namespaces/shop/deployments/{deployment}");
    let live = lab.api(context)?.get(&path)?;
    let image = &live["spec"]["template"]["spec"]["containers"][0]["image"];
    ensure!(
        image == expected,
        "{deployment} on {context} has the image {image}, not {expected}"
    );
    Ok(())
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
