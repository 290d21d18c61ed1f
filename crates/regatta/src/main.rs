//! The `regatta` command: arguments, prompts, progress, text and JSON.

mod arguments;
mod commands;
mod hosts;
mod invocation;
mod json;
mod progress;
mod saved_plan;
mod target;
mod terminal;
mod view;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::Parser;
use regatta_core::error::Category;
use regatta_core::{Error, Result};
use regatta_engine::CancellationToken;
use tokio::signal::unix::{SignalKind, signal};

use crate::arguments::{Cli, Command, Output};
use crate::invocation::Invocation;

/// The exit statuses, which scripts rely on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    ChangesPending = 3,
    Held = 4,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let invocation = Invocation::new(cli.output);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let result = runtime
        .map_err(|error| Error::new(format!("cannot start: {error}")))
        .and_then(|runtime| {
            let result = runtime.block_on(async {
                stop_on_signal(invocation.cancel.clone())?;
                run(cli.command, &invocation).await
            });
            // A thread may still be blocked on standard input.
            runtime.shutdown_background();
            result
        });
    let exit = result.unwrap_or_else(|error| {
        terminal::say(&view::error(&error));
        if cli.output == Output::Json {
            drop(terminal::print_json(&json::failure(
                invocation.address(),
                &error,
            )));
        }
        if error.is(Category::Usage) {
            Exit::Usage
        } else {
            Exit::Failed
        }
    });
    ExitCode::from(exit as u8)
}

async fn run(command: Command, invocation: &Invocation) -> Result<Exit> {
    match command {
        Command::Plan(arguments) => {
            invocation
                .unless_stopped(commands::plan(arguments, invocation))
                .await
        }
        Command::Apply(arguments) => Box::pin(commands::apply(arguments, invocation)).await,
        Command::Status(arguments) => commands::status(arguments, invocation).await,
        Command::Render(arguments) => {
            invocation
                .unless_stopped(commands::render(arguments, invocation))
                .await
        }
        Command::History(arguments) => {
            invocation
                .unless_stopped(commands::history(arguments, invocation))
                .await
        }
        Command::Rollback(arguments) => Box::pin(commands::rollback(arguments, invocation)).await,
        Command::Destroy(arguments) => Box::pin(commands::destroy(arguments, invocation)).await,
        Command::Health(arguments) => {
            invocation
                .unless_stopped(commands::health(arguments, invocation))
                .await
        }
    }
}

/// The first signal lets a run close its record and free its lock. The second does not wait.
fn stop_on_signal(cancel: CancellationToken) -> Result<()> {
    let listen = |kind| {
        signal(kind).map_err(|error| Error::new(format!("cannot listen for signals: {error}")))
    };
    let (mut interrupt, mut terminate) = (
        listen(SignalKind::interrupt())?,
        listen(SignalKind::terminate())?,
    );
    // Under `nohup` there is no terminal, and a hang-up is to be ignored.
    let mut hang_up = std::io::stderr()
        .is_terminal()
        .then(|| listen(SignalKind::hangup()))
        .transpose()?;
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
                // A closing terminal sends it twice, and that is no impatience.
                Some(()) = async { hang_up.as_mut()?.recv().await } => {
                    cancel.cancel();
                    continue;
                }
            }
            if cancel.is_cancelled() {
                std::process::exit(Exit::Failed as i32);
            }
            cancel.cancel();
        }
    });
    Ok(())
}
