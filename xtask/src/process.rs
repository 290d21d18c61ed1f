//! Runs other programs, and waits in a way that Ctrl-C can end.
//!
//! A signal only sets a flag. Every wait turns that flag into an error, so the stack unwinds as
//! it does for any failure, and the lab's destructor cleans up.

use std::env;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitCode, ExitStatus, Output, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

const POLL: Duration = Duration::from_millis(50);

/// How long a program may take to end by itself after an interruption.
const GRACE: Duration = Duration::from_secs(5);

/// The number of the signal that arrived, or 0.
static SIGNAL: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

static XTASK: LazyLock<PathBuf> =
    LazyLock::new(|| env::current_exe().unwrap_or_else(|_| "xtask".into()));

/// Catches the signals that ask a program to end. Call it first.
pub fn prepare() -> Result<()> {
    // A build may replace this executable, after which the kernel no longer knows its path.
    LazyLock::force(&XTASK);
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
        signal_hook::flag::register_usize(signal as i32, Arc::clone(&SIGNAL), signal as usize)?;
    }
    Ok(())
}

/// A command that runs this program again.
pub fn xtask() -> Command {
    Command::new(&*XTASK)
}

fn interruption() -> Option<Signal> {
    let number = i32::try_from(SIGNAL.load(Ordering::Relaxed)).ok()?;
    Signal::try_from(number).ok()
}

pub fn ensure_not_interrupted() -> Result<()> {
    ensure!(interruption().is_none(), "interrupted");
    Ok(())
}

pub fn interrupted_exit_code() -> Option<ExitCode> {
    interruption().map(|signal| ExitCode::from(128 + signal as u8))
}

/// The status as a shell would report it.
pub fn exit_code(status: ExitStatus) -> ExitCode {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    code.and_then(|code| u8::try_from(code).ok())
        .map_or(ExitCode::FAILURE, ExitCode::from)
}

/// Polls until `holds`, which may also give up with an error of its own.
pub fn until(what: &str, limit: Duration, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !holds()? {
        ensure_not_interrupted()?;
        ensure!(
            start.elapsed() < limit,
            "gave up waiting for {what} after {} s",
            limit.as_secs()
        );
        thread::sleep(POLL);
    }
    Ok(())
}

pub fn pid(child: &Child) -> Pid {
    Pid::from_raw(child.id().cast_signed())
}

pub fn spawn(command: &mut Command) -> Result<Child> {
    ensure_not_interrupted()?;
    command
        .spawn()
        .with_context(|| format!("could not run {}", command.get_program().display()))
}

/// Calls `wait`, which blocks until the child has ended, and passes an interruption on to it.
fn attend<T>(child: Pid, wait: impl FnOnce() -> std::io::Result<T>) -> Result<T> {
    let (waiting, done) = mpsc::channel::<()>();
    let outcome = thread::scope(|scope| {
        scope.spawn(move || {
            let runs_after = |time| done.recv_timeout(time) == Err(RecvTimeoutError::Timeout);
            while runs_after(POLL) {
                let Some(signal) = interruption() else {
                    continue;
                };
                // The terminal gave Ctrl-C to the child as well, and a second means "at once".
                if signal != Signal::SIGINT {
                    let _ = kill(child, signal);
                }
                if runs_after(GRACE) {
                    let _ = kill(child, Signal::SIGKILL);
                }
            }
        });
        let _waiting = waiting;
        wait()
    });
    ensure_not_interrupted()?;
    Ok(outcome?)
}

/// Runs the command to its end, whatever its status.
pub fn status(command: &mut Command) -> Result<ExitStatus> {
    let mut child = spawn(command)?;
    attend(pid(&child), || child.wait())
}

/// Waits for the child, and collects what it wrote to pipes.
pub fn finish(child: Child) -> Result<Output> {
    attend(pid(&child), || child.wait_with_output())
}

/// Runs the command out of sight and returns its standard output. It must succeed.
pub fn output(command: &mut Command) -> Result<String> {
    command.stdin(Stdio::null());
    let child = spawn(command.stdout(Stdio::piped()).stderr(Stdio::piped()))?;
    let output = finish(child)?;
    ensure!(
        output.status.success(),
        "`{}` failed ({}):\n{}",
        describe(command),
        output.status,
        String::from_utf8_lossy(&output.stderr).trim_end()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The command as one would type it.
pub fn describe(command: &Command) -> String {
    let program = Path::new(command.get_program()).file_name();
    let words = program.into_iter().chain(command.get_args());
    let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
    words.join(" ")
}
