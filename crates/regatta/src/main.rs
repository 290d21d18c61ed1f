//! The `regatta` command: arguments, prompts, progress, text and JSON.

mod arguments;
mod commands;
mod health_rules;
mod invocation;
mod json;
mod progress;
#[cfg(test)]
mod reference;
mod saved_plan;
mod subject;
mod terminal;
mod view;

use std::io::IsTerminal;
use std::process::ExitCode;

use futures::future::LocalBoxFuture;
use regatta_core::error::Category;
use regatta_core::plan::Address;
use regatta_core::{Error, Result};
use regatta_engine::CancellationToken;
use tokio::signal::unix::{SignalKind, signal};

use crate::arguments::{Cli, Command, Output};
use crate::invocation::Invocation;

/// It gives freed memory back, where the C library's would keep a server at the size of its largest rollout.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// For reading files and waiting for Helm or Compose. More would only cost memory.
const MOST_THREADS: usize = 16;

/// The exit statuses, which scripts rely on.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    ChangesPending = 3,
    Held = 4,
}

impl Exit {
    /// Tells of the releases that have `failed`, if there are any.
    fn after<'a>(failed: impl Iterator<Item = (&'a Address, &'a Error)>) -> Self {
        let mut failed = failed.peekable();
        if failed.peek().is_none() {
            return Self::Done;
        }
        terminal::say(&view::errors(failed));
        Self::Failed
    }
}

fn main() -> ExitCode {
    let cli = Cli::read();
    // A fleet may need more connections than a process gets by default. Without, it fails later.
    drop(rlimit::increase_nofile_limit(u64::MAX));
    let invocation = Invocation::new(cli.output);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(MOST_THREADS)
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
            drop(terminal::print_json(&invocation.failure(&error)));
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
    if invocation.output == Output::Markdown && !matches!(command, Command::Plan(_)) {
        return Err(Error::usage("only `plan` prints Markdown").hint("use -o text or -o json"));
    }
    let work: LocalBoxFuture<_> = match command {
        // These see to their own end when they are interrupted.
        Command::Apply(it) => return Box::pin(commands::apply(it, invocation)).await,
        Command::Rollback(it) => return Box::pin(commands::rollback(it, invocation)).await,
        Command::Destroy(it) => return Box::pin(commands::destroy(it, invocation)).await,
        Command::Status(it) => return Box::pin(commands::status(it, invocation)).await,
        Command::Logs(it) => return Box::pin(commands::logs(it, invocation)).await,
        Command::Run(it) => return Box::pin(commands::run(it, invocation)).await,
        Command::Approve(it) => return Box::pin(commands::approve(it, invocation)).await,
        Command::Pause(it) => return Box::pin(commands::pause(it, invocation)).await,
        Command::Resume(it) => return Box::pin(commands::resume(it, invocation)).await,
        Command::Serve(it) => return Box::pin(commands::serve(it, invocation)).await,
        Command::Plan(it) => Box::pin(commands::plan(it, invocation)),
        Command::Doctor(it) => Box::pin(commands::doctor(it, invocation)),
        Command::Render(it) => Box::pin(commands::render(it, invocation)),
        Command::History(it) => Box::pin(commands::history(it, invocation)),
        Command::Runs(it) => Box::pin(commands::runs(it, invocation)),
        Command::End(it) => Box::pin(commands::end(it, invocation)),
        Command::Health(it) => Box::pin(commands::health(it, invocation)),
        Command::Init(it) => return commands::init(it, invocation),
        Command::Schema => return commands::schema(),
        Command::Completions(it) => return commands::completions(&it),
        Command::Manual(it) => return commands::manual(&it, invocation),
    };
    invocation.unless_stopped(work).await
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
