//! The command line of `cargo xtask lab`.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Result, ensure};
use clap::{Args, Subcommand};

use super::home::Home;
use super::{Lab, Layout, keeper};
use crate::process;

const DEFAULT_NAME: &str = "background";

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
    /// What to run in a fresh lab, which ends with it [default: a shell].
    #[arg(last = true)]
    command: Vec<OsString>,
}

#[derive(Subcommand)]
enum Action {
    /// Start a lab that stays up in the background.
    Up(Background),
    /// Run a command in the background lab.
    Run {
        #[command(flatten)]
        lab: Background,
        /// What to run [default: a shell].
        #[arg(last = true)]
        command: Vec<OsString>,
    },
    /// Stop the background lab and delete its files.
    Down(Background),
    #[command(hide = true)]
    Keep {
        home: PathBuf,
        #[arg(long)]
        until_eof: bool,
    },
}

#[derive(Args)]
struct Background {
    /// Which background lab, so that several can be up.
    #[arg(long, env = "REGATTA_LAB_NAME", default_value = DEFAULT_NAME, value_parser = folder_name)]
    name: String,
}

/// The name becomes a folder that is deleted with the lab, and part of the paths of sockets.
fn folder_name(name: &str) -> Result<String> {
    let is_plain = |it: char| it.is_ascii_alphanumeric() || it == '-';
    ensure!(
        (1..=16).contains(&name.len()) && name.chars().all(is_plain),
        "a name is 1 to 16 letters, digits and hyphens"
    );
    Ok(name.to_owned())
}

impl Arguments {
    pub fn run(self) -> Result<ExitCode> {
        match self.action {
            None => return run_in(&Lab::start(&Layout::standard())?, &self.command),
            Some(Action::Run { lab, command }) => {
                return run_in(&Lab::visit_background(&lab.name)?, &command);
            }
            Some(Action::Up(Background { name })) => {
                if Lab::background_is_up(&name)? {
                    eprintln!("The lab is already up.");
                } else {
                    Lab::start_background(&name, &Layout::standard())?;
                }
                let which = if name == DEFAULT_NAME {
                    String::new()
                } else {
                    format!(" --name {name}")
                };
                eprintln!(
                    "Enter it with `cargo xtask lab run{which}`; end it with `cargo xtask lab down{which}`."
                );
            }
            Some(Action::Down(lab)) => Lab::stop_background(&lab.name)?,
            Some(Action::Keep { home, until_eof }) => keeper::keep(&Home::at(home), until_eof)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn run_in(lab: &Lab, words: &[OsString]) -> Result<ExitCode> {
    let mut command = if let [program, arguments @ ..] = words {
        let mut command = Command::new(program);
        command.args(arguments);
        command
    } else {
        eprintln!("This shell is in the lab. Leave it with `exit`.");
        Command::new(env::var_os("SHELL").unwrap_or_else(|| "sh".into()))
    };
    process::status(lab.configure(&mut command)).map(process::exit_code)
}
