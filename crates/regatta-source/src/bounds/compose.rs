//! Holds Compose to the bounds while it reads a project: which files it opens, and which variables
//! it has.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use regatta_core::{Error, Result};

use super::outline::{self, Node, Text};
use super::{are_set, matches_any, shortened};

/// Variables that are harmless from an operator, but can have a program load or read a file.
const RESERVED: [&str; 11] = [
    "BASH*",
    "DOCKER_CERT_PATH",
    "DOCKER_CLI_*",
    "GCONV_PATH",
    "GLIBC_*",
    "LOCPATH",
    "OTEL_*_CERTIFICATE",
    "OTEL_*_KEY",
    "PWD",
    "SSL_CERT_*",
    "XDG_*",
];
/// Links can make a cycle of includes whose paths never repeat.
const MOST_FILES: usize = 1000;
const DEEPEST: usize = 20;

/// A project can read every variable that Compose has, so it gets only the allowed ones.
pub(crate) fn command(program: &str) -> Command {
    let mut command = super::command(program, &[]);
    if !are_set() {
        return command;
    }
    // What is set here, a project's `.env` cannot set.
    command.envs([
        ("COMPOSE_ENV_FILES", ""),
        ("COMPOSE_EXPERIMENTAL_GIT_REMOTE", "false"),
        ("COMPOSE_EXPERIMENTAL_OCI_REMOTE", "false"),
    ]);
    // Compose may be a plugin in that folder.
    let settings = (std::env::var_os("DOCKER_CONFIG").map(PathBuf::from))
        .or_else(|| Some(std::env::home_dir()?.join(".docker")))
        .and_then(|folder| std::path::absolute(folder).ok());
    if let Some(folder) = settings.filter(|_| program == "docker") {
        command.arg("--config").arg(folder);
    }
    command
}

pub(crate) fn reserves(name: &str) -> bool {
    are_set() && matches_any(&RESERVED, name)
}

/// Checks every file that Compose would open to read the project. It has to run in the folder of
/// the first of `files`.
pub(crate) fn check(files: &[PathBuf], env_files: &[PathBuf]) -> Result<()> {
    let Some(main) = files.first().filter(|_| are_set()) else {
        return Ok(());
    };
    for file in files.iter().chain(env_files) {
        super::check_for_a_program(file)?;
    }
    let folders = Folders::default().entering(main.parent().unwrap_or(main))?;
    let folders = folders.entering(&shortened(main).with_file_name(""))?;
    let mut walk = Walk::default();
    (files.iter()).try_for_each(|file| walk.file(file, &folders, 0))
}

/// Where relative paths start: at the last of these, or in some versions of Compose at another.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Folders(Vec<PathBuf>);

#[derive(Default)]
struct Walk {
    seen: BTreeSet<(PathBuf, Folders)>,
}

impl Folders {
    fn entering(&self, folder: &Path) -> Result<Self> {
        super::check_for_a_program(&folder.join(".env"))?;
        let mut folders = self.0.clone();
        for folder in (folder.canonicalize().ok().into_iter()).chain([shortened(folder)]) {
            folders.retain(|known| *known != folder);
            folders.push(folder);
        }
        Ok(Self(folders))
    }

    /// All that `written` may stand for. It fails unless each of them is within bounds.
    fn resolve(&self, Text { text, place }: &Text) -> Result<Vec<PathBuf>> {
        if text.contains(['$', ':']) || text.starts_with('~') || text.starts_with("github.com/") {
            return Err(Error::new(format!(
                "the server cannot tell whether {text} is in the checkout"
            ))
            .at(place)
            .hint("write a plain relative path, and choose among files with an app's `files`"));
        }
        let mut paths: Vec<PathBuf> = self.0.iter().map(|folder| folder.join(text)).collect();
        let meant = paths.pop();
        paths.retain(|path| path.exists() || shortened(path).exists());
        paths.extend(meant);
        for path in &paths {
            super::check_for_a_program(path).map_err(|error| error.at(place))?;
        }
        Ok(paths)
    }

    fn resolve_all<'a>(&self, nodes: impl Iterator<Item = &'a Node>) -> Result<Vec<PathBuf>> {
        let each = nodes.flat_map(Node::texts).map(|text| self.resolve(text));
        Ok(each.collect::<Result<Vec<_>>>()?.concat())
    }
}

impl Walk {
    /// `depth` counts the files that have led here.
    fn file(&mut self, file: &Path, folders: &Folders, depth: usize) -> Result<()> {
        for file in [file.to_owned(), shortened(file)] {
            if !file.is_file() || !self.seen.insert((file.clone(), folders.clone())) {
                continue;
            }
            if self.seen.len() > MOST_FILES || depth > DEEPEST {
                return Err(
                    Error::new("the project's files include each other without end")
                        .at(&crate::manifests::place(&file)),
                );
            }
            for (key, section) in outline::read(&file)?.entries() {
                if key == "include" {
                    for entry in section.items() {
                        self.include(entry, folders, depth)?;
                    }
                } else if !key.starts_with("x-") {
                    self.section(section, folders, depth)?;
                }
            }
        }
        Ok(())
    }

    fn include(&mut self, entry: &Node, folders: &Folders, depth: usize) -> Result<()> {
        let mut settings = entry.get("env_file").chain(entry.get("project_directory"));
        // Older versions of Compose start these from a folder that has nothing to do with the file.
        if depth > 1
            && let Some(setting) = settings.find_map(|it| it.texts().next())
        {
            return Err(
                Error::new("the server does not follow this so deep among includes")
                    .at(&setting.place)
                    .hint("move the include up, into the main file or one that it includes"),
            );
        }
        folders.resolve_all(entry.get("env_file"))?;
        let files = folders.resolve_all(entry.get("path").chain([entry]))?;
        let mut homes = folders.resolve_all(entry.get("project_directory"))?;
        if homes.is_empty() {
            let firsts = (entry.get("path").chain([entry])).filter_map(|it| it.items().first());
            let mains = folders.resolve_all(firsts)?;
            homes.extend(mains.iter().map(|main| shortened(main).with_file_name("")));
        }
        for home in homes {
            let inner = folders.entering(&home)?;
            for file in &files {
                self.file(file, &inner, depth + 1)?;
            }
        }
        Ok(())
    }

    /// Services are not alone in having these keys, so they count at any depth.
    fn section(&mut self, node: &Node, folders: &Folders, depth: usize) -> Result<()> {
        for (key, value) in node.entries() {
            match key {
                "env_file" | "label_file" => {
                    folders.resolve_all(value.get("path").chain([value]))?;
                }
                "extends" => {
                    for file in folders.resolve_all(value.get("file"))? {
                        let inner = folders.entering(&shortened(&file).with_file_name(""))?;
                        self.file(&file, &inner, depth + 1)?;
                    }
                }
                _ => {}
            }
            self.section(value, folders, depth)?;
        }
        Ok(())
    }
}
