//! The command line of `cargo xtask lab`.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::Result;
use clap::{Args, Subcommand};

use super::home::Home;
use super::{Lab, Layout, keeper};
use crate::process;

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
    Up,
    /// Run a command in the background lab.
    Run {
        /// What to run [default: a shell].
        #[arg(last = true)]
        command: Vec<OsString>,
    },
    /// Stop the background lab and delete its files.
    Down,
    #[command(hide = true)]
    Keep {
        home: PathBuf,
        #[arg(long)]
        until_eof: bool,
    },
}

impl Arguments {
    pub fn run(self) -> Result<ExitCode> {
        match self.action {
            None => return run_in(&Lab::start(&Layout::standard())?, &self.command),
            Some(Action::Run { command }) => return run_in(&Lab::visit_background()?, &command),
            Some(Action::Up) => {
                if Lab::background_is_up()? {
                    eprintln!("The lab is already up.");
                } else {
                    Lab::start_background(&Layout::standard())?;
                }
                eprintln!(
                    "Enter it with `cargo xtask lab run`; end it with `cargo xtask lab down`."
                );
            }
            Some(Action::Down) => Lab::stop_background()?,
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
