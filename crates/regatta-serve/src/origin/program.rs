//! Runs `git` so that it asks nothing, runs no hook, and ends in time.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use regatta_core::mask::Mask;
use regatta_core::{Error, Result};
use tokio::process::Command;

use super::address::{Address, Login};

const SETTINGS: [&str; 7] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    // The repository is thrown away at each start.
    "core.fsync=none",
    "gc.auto=0",
    "maintenance.auto=false",
    "http.lowSpeedLimit=1",
    "http.lowSpeedTime=30",
];
/// These would point it at another repository, or are set for the sake of a person.
const UNWANTED: [&str; 8] = [
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_CURL_VERBOSE",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
];
/// On a command line, a password would show in the list of processes.
const HELPER: &str = r#"!f() { printf 'username=%s\npassword=%s\n' "$REGATTA_GIT_USER" "$REGATTA_GIT_PASSWORD"; }; f"#;

pub(super) struct Git {
    command: Command,
    mask: Mask,
}

/// Ends Git and the programs that it has started, unless it has ended by itself.
struct Group(Option<Pid>);

impl Git {
    /// With the operator's configuration, which says how to log in.
    pub fn remote(repository: &Path, address: &Address) -> Self {
        let mut git = Self::new(repository);
        git.command.envs([
            ("GIT_TERMINAL_PROMPT", "0"),
            ("GCM_INTERACTIVE", "never"),
            // Unlike `BatchMode`, this leaves the operator's own ssh command as it is.
            ("SSH_ASKPASS_REQUIRE", "force"),
        ]);
        if std::env::var_os("SSH_ASKPASS_REQUIRE").is_none_or(|it| it != "force") {
            git.command.env("SSH_ASKPASS", "false");
        }
        if let Some(login) = &address.login {
            git.log_in(login);
        }
        git
    }

    /// With no configuration, so that a repository's attributes find no filter to run.
    pub fn local(repository: &Path) -> Self {
        let mut git = Self::new(repository);
        (git.command.env_clear())
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .envs([("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_ATTR_NOSYSTEM", "1")]);
        git
    }

    fn new(repository: &Path) -> Self {
        let mut command = Command::new("git");
        for (name, _) in std::env::vars_os() {
            let text = name.to_string_lossy();
            if UNWANTED.contains(&&*text)
                || text.starts_with("GIT_TRACE")
                || regatta_source::bounds::is_the_servers_own(&text)
            {
                command.env_remove(name);
            }
        }
        command.arg("--git-dir").arg(repository);
        command.args(SETTINGS.iter().flat_map(|setting| ["-c", setting]));
        Self {
            command,
            mask: Mask::default(),
        }
    }

    fn log_in(&mut self, login: &Login) {
        let key = format!("credential.{}.helper", login.server);
        self.mask
            .add(login.password.as_ref().unwrap_or(&login.user));
        self.command.env("REGATTA_GIT_USER", login.user.expose());
        if let Some(password) = &login.password {
            self.command.env("REGATTA_GIT_PASSWORD", password.expose());
            // The operator's own helpers would answer first, and store it.
            self.command.args(["-c", &format!("{key}=")]);
        }
        self.command.args(["-c", &format!("{key}={HELPER}")]);
    }

    pub fn in_work_tree(mut self, folder: &Path) -> Self {
        self.command.arg("--work-tree").arg(folder);
        self
    }

    /// What it prints.
    pub async fn run(mut self, words: &[&str], limit: Duration) -> Result<String> {
        let unusable = |error| {
            Error::new(format!("cannot run git: {error}"))
                .hint("install it: https://git-scm.com/downloads")
        };
        let child = (self.command.args(words))
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()
            .map_err(unusable)?;
        let id = child.id().and_then(|id| id.try_into().ok());
        let mut group = Group(id.map(Pid::from_raw));
        let Ok(ran) = tokio::time::timeout(limit, child.wait_with_output()).await else {
            let seconds = limit.as_secs();
            return Err(Error::new(format!("Git did not finish in {seconds} s")));
        };
        group.0.take();
        let ran = ran.map_err(unusable)?;
        if ran.status.success() {
            return Ok(String::from_utf8_lossy(&ran.stdout).into_owned());
        }
        let reason = reason(&String::from_utf8_lossy(&ran.stderr));
        Err(Error::new(format!("Git says: {reason}")).masked(&self.mask))
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(group) = self.0 {
            _ = killpg(group, Signal::SIGKILL);
        }
    }
}

/// Git's first paragraph. The others are advice for a person at a terminal.
fn reason(printed: &str) -> String {
    const MOST_LINES: usize = 5;
    let lines = (printed.trim().lines().map(str::trim))
        .take_while(|line| !line.is_empty())
        .filter(|line| !line.starts_with("hint:") && !line.contains("askpass"))
        .map(|line| line.trim_start_matches("fatal: "));
    lines.take(MOST_LINES).collect::<Vec<_>>().join("\n")
}
