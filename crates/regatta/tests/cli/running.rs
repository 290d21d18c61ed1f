//! A command that runs beside its test, which reads what it has said so far and sends it signals.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::scene::{Ran, until};

pub struct Running {
    child: Child,
    output: TempDir,
}

impl Running {
    pub fn start(mut command: Command) -> Self {
        let output = tempfile::tempdir().unwrap();
        let file = |name| File::create(output.path().join(name)).unwrap();
        let child = command
            .stdin(Stdio::null())
            .stdout(file("stdout"))
            .stderr(file("stderr"))
            .spawn()
            .unwrap();
        Self { child, output }
    }

    /// Waits until it has said `text`, and fails if it ends without.
    #[track_caller]
    pub fn says(&mut self, text: &str) {
        until(&format!("it says `{text}`"), || {
            self.has_ended() || self.so_far().all().contains(text)
        });
        self.so_far().says(text);
    }

    /// `name` is such as `INT`.
    pub fn signal(&self, name: &str) {
        let line = format!("kill -{name} {}", self.child.id());
        let sent = Command::new("sh").args(["-c", &line]).status().unwrap();
        assert!(sent.success());
    }

    /// Ctrl-C.
    #[track_caller]
    pub fn interrupt(self) -> Ran {
        self.signal("INT");
        self.finish()
    }

    #[track_caller]
    pub fn finish(mut self) -> Ran {
        until("it ends", || self.has_ended());
        self.so_far()
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn so_far(&mut self) -> Ran {
        let code = self.child.try_wait().unwrap().and_then(|it| it.code());
        Ran {
            code,
            stdout: read(&self.output.path().join("stdout")),
            stderr: read(&self.output.path().join("stderr")),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the command had said:\n{}", self.so_far().all());
        }
        drop(self.child.kill());
        drop(self.child.wait());
    }
}

/// The last character may be only half written.
fn read(file: &Path) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned()
}
