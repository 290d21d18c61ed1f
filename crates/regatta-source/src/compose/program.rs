//! Finds a Compose project, and runs Compose on it, so that a file means what it means there.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use regatta_core::origin::Place;
use regatta_core::{Error, Result};
use serde_json::Value;

use super::{Options, Variables, screening, variables};
use crate::prerequisite::Prerequisite;
use crate::program::{self, Scratch};
use crate::{bounds, manifests};

/// In the order in which Compose prefers them.
const NAMES: [&str; 4] = [
    "compose.yaml",
    "compose.yml",
    "docker-compose.yml",
    "docker-compose.yaml",
];
const PROGRAMS: [(&str, &[&str]); 2] = [("docker", &["compose"]), ("docker-compose", &[])];

/// The files of a project.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Files {
    /// The main file, and the override that Compose would add to it.
    pub(super) paths: Vec<PathBuf>,
}

/// Compose, set up for one project.
pub struct Program {
    pub(super) files: Files,
    flags: Vec<OsString>,
    env_files: Vec<PathBuf>,
    variables: Variables,
    folder: Option<PathBuf>,
}

pub(super) struct Printed {
    pub output: Vec<u8>,
    pub warnings: String,
}

impl Files {
    /// `Some` if `path` is a Compose file, or a folder with one.
    pub fn find(path: &Path) -> Option<Self> {
        if !path.is_dir() {
            return is_compose_file(path).then(|| Self {
                paths: vec![path.to_owned()],
            });
        }
        let entries: Vec<PathBuf> = path
            .read_dir()
            .ok()?
            .filter_map(|entry| Some(entry.ok()?.path()))
            .collect();
        let named = |name: &str| {
            entries
                .iter()
                .find(|entry| {
                    entry
                        .file_name()
                        .is_some_and(|found| found.eq_ignore_ascii_case(name))
                })
                .cloned()
        };
        let main = NAMES.into_iter().find_map(named);
        if let Some(listed) = variables::setting("COMPOSE_FILE", path, &[]) {
            let separator = variables::setting("COMPOSE_PATH_SEPARATOR", path, &[]);
            let paths: Vec<PathBuf> = (listed.split(separator.as_deref().unwrap_or(":")))
                .map(|file| path.join(file))
                .collect();
            // A mistake in the list is for Compose to refuse. The usual files never stand in.
            let is_there = |file: &PathBuf| !bounds::admit(file) || file.is_file();
            return (main.is_some() || paths.iter().any(is_there)).then_some(Self { paths });
        }
        let main = main?;
        let overlay = NAMES
            .into_iter()
            .find_map(|name| named(&name.replace('.', ".override.")));
        Some(Self {
            paths: std::iter::once(main).chain(overlay).collect(),
        })
    }

    /// The main file, and those that are laid over it. `None` if there is none.
    pub fn listed(paths: Vec<PathBuf>) -> Option<Self> {
        (!paths.is_empty()).then_some(Self { paths })
    }

    pub(super) fn main(&self) -> &Path {
        &self.paths[0]
    }

    pub(super) fn folder(&self) -> PathBuf {
        let absolute = std::path::absolute(self.main()).unwrap_or_default();
        let folder = absolute.parent().unwrap_or(&absolute);
        folder.canonicalize().unwrap_or_else(|_| folder.to_owned())
    }

    pub(super) fn place(&self) -> Place {
        manifests::place(self.main())
    }
}

/// Manifests have a `kind`, and never a `services` at the top.
fn is_compose_file(file: &Path) -> bool {
    const LARGEST: u64 = 4 << 20;
    let has_name = file
        .file_name()
        .is_some_and(|found| NAMES.iter().any(|name| found.eq_ignore_ascii_case(name)));
    let has_services = || {
        let bytes = bounds::read(file).unwrap_or_default();
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let has = |key: &str| text.lines().any(|line| line.starts_with(key));
        !has("kind:") && has("services:")
    };
    has_name
        || (file
            .metadata()
            .is_ok_and(|found| found.is_file() && found.len() < LARGEST)
            && has_services())
}

impl Program {
    pub(super) fn new(files: Files, options: &Options) -> Self {
        let mut flags: Vec<OsString> = Vec::new();
        if let Some(app) = &options.app {
            flags.extend(["--project-name".into(), app.into()]);
        }
        for profile in &options.profiles {
            flags.extend(["--profile".into(), profile.into()]);
        }
        let env_files: Vec<PathBuf> = options.env_files.iter().map(|it| absolute(it)).collect();
        for file in &env_files {
            flags.extend(["--env-file".into(), file.into()]);
        }
        let program = Self {
            files,
            flags,
            env_files,
            variables: options.variables.clone(),
            folder: None,
        };
        if bounds::are_set() {
            return program.in_its_folder();
        }
        program
    }

    /// Runs in the project's folder, where paths that it is told not to resolve still lead somewhere.
    pub(super) fn in_its_folder(&self) -> Self {
        Self {
            files: Files {
                paths: self.files.paths.iter().map(|it| absolute(it)).collect(),
            },
            flags: self.flags.clone(),
            env_files: self.env_files.clone(),
            variables: self.variables.clone(),
            folder: Some(self.files.folder()),
        }
    }

    pub(super) fn json(
        &self,
        words: &[&str],
        variables: &[(&str, String)],
        input: Option<&Value>,
    ) -> Result<(Value, String)> {
        let Printed { output, warnings } =
            self.run(&[words, &["--format", "json"]].concat(), variables, input)?;
        let value = serde_json::from_slice(&output)
            .ok()
            .filter(Value::is_object);
        let value = value.ok_or_else(|| {
            Error::new("Compose printed no JSON").hint("Regatta needs Compose 2.24 or later")
        })?;
        Ok((value, warnings))
    }

    /// `input` is merged in as a last file.
    pub(super) fn run(
        &self,
        words: &[&str],
        variables: &[(&str, String)],
        input: Option<&Value>,
    ) -> Result<Printed> {
        bounds::compose::check(&self.files.paths, &self.env_files)
            .map_err(|error| error.at(&self.files.place()))?;
        screening::check(&self.files, &self.env_files)?;
        let input_text = input.map(Value::to_string).unwrap_or_default();
        self.complete(&input_text, |program, start| {
            let mut command = bounds::compose::command(program);
            command
                .args(start)
                .args(&self.flags)
                .envs(&self.variables.values)
                .envs(variables.iter().cloned());
            if let Some(folder) = &self.folder {
                command.current_dir(folder);
                // No shell has set it, and `${PWD}/data` would be `/data` on the host.
                command.envs(bounds::are_set().then_some(("PWD", folder)));
            }
            let files = self.files.paths.iter().map(PathBuf::as_path);
            for file in files.chain(input.map(|_| Path::new("-"))) {
                command.arg("--file").arg(file);
            }
            command.args(words);
            command
        })
    }

    /// Like [`Self::run`], for `words` that reach an engine and registries.
    pub(super) fn build(&self, words: &[&str], variables: &[(&str, String)]) -> Result<()> {
        if !bounds::are_set() {
            return self.run(words, variables, None).map(drop);
        }
        let (mut settled, _) = self.json(&["config"], &[], None)?;
        variables::unescape(&mut settled);
        let (granted, scratch) = (variables::granted(self, &settled)?, Scratch::new()?);
        let project = bounds::build::project(&settled, &granted, &scratch)
            .map_err(|error| error.at(&self.files.place()))?;
        let built = self.complete(&project.to_string(), |program, start| {
            let mut command = bounds::build::command(program);
            command.args(start).args(["--file", "-"]).args(words);
            // No `.env` lies there.
            command.current_dir(scratch.path());
            command.envs(variables.iter().cloned());
            command
        });
        built.map(drop)
    }

    /// Runs what `command` makes of the first of the programs that is installed.
    fn complete(&self, input: &str, command: impl Fn(&str, &[&str]) -> Command) -> Result<Printed> {
        for (program, start) in PROGRAMS {
            let Some(ran) = program::run(&mut command(program, start), input.as_bytes())? else {
                continue;
            };
            let warnings = String::from_utf8_lossy(&ran.stderr).into_owned();
            if ran.status.success() {
                return Ok(Printed {
                    output: ran.stdout,
                    warnings,
                });
            }
            // Without the plugin, `docker` takes Compose's flags for its own.
            if program == "docker" && !has_plugin() {
                continue;
            }
            let printed = [String::from_utf8_lossy(&ran.stdout).as_ref(), &warnings].join("\n");
            let last = program::last_words(&self.variables.mask().text(&printed));
            let refusal = Error::new(format!("Compose says: {last}")).at(&self.files.place());
            return Err(screening::explain(refusal, &self.files));
        }
        Err(
            Error::new("a Compose file needs Docker Compose, which is not installed")
                .hint(Prerequisite::Compose.how_to_install()),
        )
    }
}

fn absolute(path: &Path) -> PathBuf {
    std::path::absolute(path).unwrap_or_else(|_| path.to_owned())
}

fn has_plugin() -> bool {
    bounds::compose::command("docker")
        .args(["compose", "version"])
        .output()
        .is_ok_and(|ran| ran.status.success())
}
