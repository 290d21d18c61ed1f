//! Runs the programs that formats belong to: Helm, Kustomize and Compose.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::num::NonZero;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::{Condvar, LazyLock, Mutex, PoisonError};

use regatta_core::{Error, Result};
use tempfile::TempDir;

static FREE_TURNS: LazyLock<Mutex<usize>> = LazyLock::new(|| {
    // One more than there are cores, as each program spends some of its time waiting.
    Mutex::new(std::thread::available_parallelism().map_or(1, NonZero::get) + 1)
});
static TURN_ENDED: Condvar = Condvar::new();

/// The right to run a program. A thousand renders at once would only exhaust the memory.
pub(crate) struct Turn(());

/// A temporary folder that only this user can read, since secrets pass through it.
pub(crate) struct Scratch(TempDir);

/// `None` if the program is not installed.
pub(crate) fn run(command: &mut Command, input: &[u8]) -> Result<Option<Output>> {
    match complete(command, input) {
        Ok(output) => Ok(Some(output)),
        // The search for a missing program ends with the latter if a folder on the path is closed.
        Err(error)
            if [ErrorKind::NotFound, ErrorKind::PermissionDenied].contains(&error.kind()) =>
        {
            Ok(None)
        }
        Err(error) => {
            let program = command.get_program().display();
            Err(Error::new(format!("cannot run {program}: {error}")))
        }
    }
}

fn complete(command: &mut Command, input: &[u8]) -> io::Result<Output> {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let pipe = child.stdin.take().filter(|_| !input.is_empty());
    // It may fill its own pipes before it has read everything.
    std::thread::scope(|scope| {
        if let Some(mut pipe) = pipe {
            // If it ends without reading, its own error says more.
            std::thread::Builder::new().spawn_scoped(scope, move || drop(pipe.write_all(input)))?;
        }
        child.wait_with_output()
    })
}

/// The end of what a failed program printed, without its warnings and its advice on flags.
pub(crate) fn last_words(printed: &str) -> String {
    const MOST_LINES: usize = 20;
    const NOISE: [&str; 6] = [
        "level=warn",
        "level=info",
        "# warning:",
        "warning: ",
        "use --debug flag",
        "run 'kustomize edit fix'",
    ];
    let is_noise = |line: &str| {
        let line = line.to_lowercase();
        !line.starts_with("error") && NOISE.iter().any(|noise| line.contains(noise))
    };
    let lines: Vec<&str> = (printed.lines())
        .filter(|line| !line.trim().is_empty() && !is_noise(line))
        .map(|line| {
            line.trim_start_matches("Error: ")
                .trim_start_matches("error: ")
        })
        .collect();
    lines[lines.len().saturating_sub(MOST_LINES)..].join("\n")
}

impl Turn {
    pub fn wait() -> Self {
        let free = FREE_TURNS.lock().unwrap_or_else(PoisonError::into_inner);
        let free = TURN_ENDED.wait_while(free, |free| *free == 0);
        *free.unwrap_or_else(PoisonError::into_inner) -= 1;
        Self(())
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *FREE_TURNS.lock().unwrap_or_else(PoisonError::into_inner) += 1;
        TURN_ENDED.notify_one();
    }
}

impl Scratch {
    pub fn new() -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("regatta-")
            .permissions(Permissions::from_mode(0o700))
            .rand_bytes(12)
            .tempdir_in(crate::bounds::root().map_or_else(std::env::temp_dir, Path::to_owned));
        folder.map(Self).map_err(|error| unwritable(&error))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let file = self.path().join(name);
        fs::create_dir_all(file.parent().unwrap_or(self.path()))
            .and_then(|()| fs::write(&file, content))
            .map_err(|error| unwritable(&error))?;
        Ok(file)
    }
}

fn unwritable(error: &io::Error) -> Error {
    Error::new(format!("cannot write a temporary file: {error}"))
        .hint("set TMPDIR to a folder with room")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_may_print_a_lot_before_it_has_read_its_input() {
        let input = vec![b'a'; 1 << 20];
        let ran = run(&mut Command::new("cat"), &input).unwrap().unwrap();
        assert_eq!(ran.stdout.len(), input.len());
    }
}
