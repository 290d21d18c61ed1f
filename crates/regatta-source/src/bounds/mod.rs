//! What a source may reach when its authors are not the operator: the files of its checkout, and
//! the variables that the operator allows.
//!
//! Bounds hold for the whole process, so that no reader can be called without them. Until they are
//! set, every check here passes.

pub(crate) mod build;
pub(crate) mod compose;
pub(crate) mod helm;
pub(crate) mod kustomize;
mod outline;

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use regatta_core::{Error, Result};
use wildmatch::WildMatch;

use crate::{manifests, text};

/// Where a link leads that stands for a submodule or a file of Git LFS.
pub const UNFETCHED: &str = "/dev/null/not-fetched";

/// What a program needs to reach a server, and to log in there as the operator.
const FOR_THE_NETWORK: &[&str] = &[
    "HOME",
    "PATH",
    "TMPDIR",
    "USER",
    "XDG_*",
    "DBUS_SESSION_BUS_ADDRESS",
    "SSH_AUTH_SOCK",
    "SSL_CERT_*",
    "*_PROXY",
    "*_proxy",
];
/// What the credential plugins of clusters and registries need.
const FOR_A_CLOUD: &[&str] = &["AWS_*", "AZURE_*", "CLOUDSDK_*", "GOOGLE_*"];

const ALLOWED_HOSTS: &str = "REGATTA_LOCAL_HOSTS";
/// Linux gives up after as many.
const MOST_LINKS: usize = 40;

static BOUNDS: OnceLock<Bounds> = OnceLock::new();

#[derive(Clone, Debug, PartialEq)]
pub struct Bounds {
    /// Checkouts lie under it, and temporary folders are made there. It is itself out of bounds, so
    /// a checkout cannot list the others.
    pub root: PathBuf,
    /// Globs for the names of environment variables.
    pub variables: Vec<String>,
}

/// Holds every reader in this process to `bounds`, from now on.
pub fn confine(mut bounds: Bounds) -> Result<()> {
    let root = bounds.root.canonicalize();
    bounds.root =
        root.map_err(|error| manifests::unreadable(&error).at(&manifests::place(&bounds.root)))?;
    if *BOUNDS.get_or_init(|| bounds.clone()) != bounds {
        return Err(Error::new("this process already has other bounds"));
    }
    Ok(())
}

/// Its tokens are among these, so no glob allows them.
pub fn is_the_servers_own(variable: &str) -> bool {
    variable.starts_with("REGATTA_")
}

pub(crate) fn are_set() -> bool {
    BOUNDS.get().is_some()
}

pub(crate) fn root() -> Option<&'static Path> {
    BOUNDS.get().map(|bounds| bounds.root.as_path())
}

/// Fails if `path` leads out of bounds, whether or not anything is there.
pub(crate) fn check(path: &Path) -> Result<()> {
    let Some(root) = root() else {
        return Ok(());
    };
    let shown = manifests::place(path);
    match destination(path) {
        Some(end) if end.starts_with(root) && end != root => Ok(()),
        Some(_) => {
            check_fetched(path)?;
            Err(Error::new(format!("{shown} leads out of the checkout"))
                .hint("the server reads only what is in the repository; move it there"))
        }
        None => Err(Error::new(format!("{shown} cannot be followed to its end"))
            .hint("look for links that form a loop")),
    }
}

/// For a path that a program in Go reads. Those may drop `NAME/..` before they follow links.
fn check_for_a_program(path: &Path) -> Result<()> {
    check(path).and_then(|()| check(&shortened(path)))
}

pub(crate) fn admit(path: &Path) -> bool {
    check(path).is_ok()
}

/// For a link that is passed on, and not followed.
fn check_fetched(path: &Path) -> Result<()> {
    if !are_set() || !destination(path).is_some_and(|end| end.starts_with(UNFETCHED)) {
        return Ok(());
    }
    let shown = manifests::place(path);
    Err(Error::new(format!(
        "{shown} is in a submodule or in Git LFS, which the server does not fetch"
    ))
    .hint("commit the files themselves"))
}

/// In place of [`std::fs::read`]. It also keeps to the limit on the size of a file.
pub fn read(file: &Path) -> std::io::Result<Vec<u8>> {
    if !admit(file) {
        return Err(std::io::Error::other("it leads out of the checkout"));
    }
    text::load_file(file)
}

/// Where `path` ends up once its links are followed. Unlike `canonicalize`, it need not exist.
fn destination(path: &Path) -> Option<PathBuf> {
    let mut rest = std::path::absolute(path).ok()?;
    let (mut reached, mut links) = (PathBuf::new(), 0);
    loop {
        let mut parts = rest.components();
        match parts.next() {
            None => return Some(reached),
            Some(Component::CurDir) => {}
            Some(Component::ParentDir) => _ = reached.pop(),
            Some(part) => reached.push(part),
        }
        rest = match reached.read_link() {
            Ok(_) if links == MOST_LINKS => return None,
            Ok(target) => {
                links += 1;
                reached.pop();
                target.join(parts.as_path())
            }
            // The system can follow links to a place whose full name is too long to ask about.
            Err(error) if error.kind() == std::io::ErrorKind::InvalidFilename => return None,
            Err(_) => parts.as_path().to_owned(),
        };
    }
}

/// Without any `NAME/..`.
fn shortened(path: &Path) -> PathBuf {
    let mut short = PathBuf::new();
    for part in std::path::absolute(path).unwrap_or_default().components() {
        match part {
            Component::ParentDir => _ = short.pop(),
            _ => short.push(part),
        }
    }
    short
}

pub(crate) fn allow_variable(name: &str) -> bool {
    BOUNDS
        .get()
        .is_none_or(|bounds| !is_the_servers_own(name) && matches_any(&bounds.variables, name))
}

/// What to do about a variable that is not allowed.
pub(crate) fn remedy(variable: &str) -> String {
    if is_the_servers_own(variable) {
        return format!("take it from another variable, since {variable} is the server's own");
    }
    format!("have the server's operator allow {variable} with --allow-env")
}

/// In place of [`std::env::var`].
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|_| allow_variable(name))
}

/// In place of [`Command::new`]. It gets the allowed variables, and those that match `needed`,
/// which the program must have no way of showing to a source.
fn command(program: &str, needed: &[&[&str]]) -> Command {
    if !are_set() {
        return Command::new(program);
    }
    let needed = needed.concat();
    let is_kept = |(name, _): &(OsString, OsString)| {
        name.to_str().is_some_and(|name| {
            allow_variable(name) || (matches_any(&needed, name) && !is_the_servers_own(name))
        })
    };
    let mut command = Command::new(installed(program));
    (command.env_clear()).envs(std::env::vars_os().filter(is_kept));
    command
}

/// Found here, since the program may get no `PATH`, and may run in a folder of the checkout.
fn installed(program: &str) -> PathBuf {
    let is_runnable = |file: &PathBuf| {
        (file.metadata()).is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
    };
    let folders = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&folders)
        .filter_map(|folder| std::path::absolute(folder.join(program)).ok())
        .find(is_runnable)
        .unwrap_or_else(|| Path::new("/not-installed").join(program))
}

/// Whoever may start a container on the server's own machine can read every file on it. So the
/// operator has to name a host that asks for no login there: a socket, or plain HTTP.
pub(crate) fn check_hosts(urls: &[String]) -> Result<()> {
    if !are_set() {
        return Ok(());
    }
    let setting = |name| std::env::var(name).ok().filter(|it| !it.is_empty());
    let own = setting("DOCKER_HOST");
    if urls.is_empty() && own.is_none() && setting("DOCKER_CONTEXT").is_none() {
        return Err(Error::new("the server has not been given a Docker host")
            .hint("name `hosts`, or have its operator set DOCKER_HOST or DOCKER_CONTEXT"));
    }
    let globs = setting(ALLOWED_HOSTS).unwrap_or_default();
    let globs: Vec<&str> = globs.split(',').map(str::trim).collect();
    for (number, written) in (1..).zip(urls) {
        let url = match written.split_once('=') {
            Some((name, url)) if !name.contains([':', '/']) => url,
            _ => written,
        };
        let needs_a_login = url.starts_with("ssh://") || url.starts_with("tcp://");
        let is_named =
            own.as_deref() == Some(url) || (matches_any(&globs, url) && !url.contains(".."));
        if !(needs_a_login || is_named) {
            // It is not echoed, as it may hold a password.
            return Err(Error::new(format!(
                "host number {number} may be the server's own machine"
            ))
            .hint(format!(
                "use ssh:// or tcp://, or have the server's operator add it to {ALLOWED_HOSTS}"
            )));
        }
    }
    Ok(())
}

fn matches_any(globs: &[impl AsRef<str>], text: &str) -> bool {
    (globs.iter()).any(|glob| WildMatch::new(glob.as_ref()).matches(text))
}
