//! The setting of one test: a folder of manifests, a namespace of its own, and the two programs.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

/// The app that [`Scene::regatta`] names.
pub const APP: &str = "shop";

pub struct Scene {
    pub context: &'static str,
    /// No other test has it, so it also makes names of cluster-wide objects unique.
    pub namespace: String,
    folder: TempDir,
}

/// What a command did.
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Scene {
    /// On the cluster that has controllers and no node.
    pub fn new() -> Self {
        Self::on("c1")
    }

    pub fn on(context: &'static str) -> Self {
        let scene = Self::without_namespace(context);
        scene.kubectl("create namespace NS").succeeds();
        scene
    }

    pub fn without_namespace(context: &'static str) -> Self {
        lab();
        let namespace = format!("t{:010x}", fastrand::u64(..1 << 40));
        Self {
            context,
            namespace,
            folder: tempfile::tempdir().unwrap(),
        }
    }

    /// The working folder of every command.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Replaces the source. Here and in command lines, the word `NS` stands for the namespace.
    pub fn source(&self, manifests: &str) {
        self.write("app/app.yaml", manifests);
    }

    pub fn write(&self, file: &str, text: &str) {
        let path = self.folder().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, self.fill(text)).unwrap();
    }

    /// `regatta LINE`, with nothing added.
    pub fn bare(&self, line: &str) -> Command {
        self.command(env!("CARGO_BIN_EXE_regatta"), line)
    }

    /// `regatta LINE` for the scene's release.
    pub fn prepared(&self, line: &str) -> Command {
        self.bare(&format!(
            "{line} --app {APP} -n NS --context {}",
            self.context
        ))
    }

    pub fn regatta(&self, line: &str) -> Ran {
        run(&mut self.prepared(line), "")
    }

    /// Applies the source without waiting, and holds that a second plan is empty.
    #[track_caller]
    pub fn apply(&self, manifests: &str) -> Ran {
        self.apply_with(manifests, "")
    }

    #[track_caller]
    pub fn apply_with(&self, manifests: &str, flags: &str) -> Ran {
        self.source(manifests);
        let ran = self
            .regatta(&format!("apply app --yes --no-wait {flags}"))
            .succeeds();
        self.has_nothing_to_do(flags);
        ran
    }

    /// Neither the quick comparison nor the full one finds a change.
    #[track_caller]
    pub fn has_nothing_to_do(&self, flags: &str) {
        for depth in ["", "--refresh"] {
            self.regatta(&format!("plan app --exit-code {depth} {flags}"))
                .succeeds();
        }
    }

    pub fn kubectl(&self, line: &str) -> Ran {
        self.kubectl_with(line, "")
    }

    pub fn kubectl_with(&self, line: &str, input: &str) -> Ran {
        let line = format!("--context {} -n NS {line}", self.context);
        run(&mut self.command("kubectl", &line), &self.fill(input))
    }

    /// A live object, such as `deployment/web`, or null.
    pub fn live(&self, object: &str) -> Value {
        let ran = self.kubectl(&format!(
            "get {object} --ignore-not-found --show-managed-fields -o json"
        ));
        serde_json::from_str(&ran.succeeds().stdout).unwrap_or_default()
    }

    /// `line` is split at white space.
    pub fn command(&self, program: &str, line: &str) -> Command {
        let mut command = Command::new(program);
        command
            .args(self.fill(line).split_whitespace())
            .current_dir(self.folder());
        command
    }

    fn fill(&self, text: &str) -> String {
        let is_separator = |character: char| !character.is_ascii_alphanumeric();
        let fill = |part: &str| match part.trim_end_matches(is_separator) {
            "NS" => part.replace("NS", &self.namespace),
            _ => part.to_owned(),
        };
        text.split_inclusive(is_separator).map(fill).collect()
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}", self.all());
        self
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0)
    }

    /// On either stream.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.all().contains(text),
            "expected `{text}` in:\n{}",
            self.all()
        );
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(
            !self.all().contains(text),
            "did not expect `{text}` in:\n{}",
            self.all()
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error} in:\n{}", self.all()))
    }

    pub fn all(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }
}

pub fn run(command: &mut Command, input: &str) -> Ran {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    // A command that fails early does not read its input.
    drop(child.stdin.take().unwrap().write_all(input.as_bytes()));
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran {
        code: output.status.code(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

/// The lab's folder. Outside the lab, `KUBECONFIG` could be a cluster that somebody cares about.
pub fn lab() -> PathBuf {
    std::env::var_os("REGATTA_LAB")
        .expect("these tests need the lab: run `cargo xtask test`")
        .into()
}

/// Waits for something that the cluster does by itself.
#[track_caller]
pub fn until(what: &str, holds: impl FnMut() -> bool) {
    until_within(Duration::from_mins(2), what, holds);
}

#[track_caller]
pub fn until_within(limit: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + limit;
    while !holds() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}
