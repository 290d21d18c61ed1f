//! The programs that have to be on this machine, and whether they are.

use std::process::Command;

use regatta_core::check::{Check, Grade};

use crate::program;
use crate::recipe::{Recipe, Source};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Prerequisite {
    Helm,
    Kustomize,
    Compose,
    Ssh,
}

/// A program's name for people, and the command that makes it print its version.
type Candidate = (&'static str, &'static str, &'static [&'static str]);

impl Prerequisite {
    pub fn of(recipe: &Recipe) -> Vec<Self> {
        let reader = match recipe.source {
            Source::Chart(_) => Some(Self::Helm),
            Source::Kustomize(_) => Some(Self::Kustomize),
            Source::Compose(..) => Some(Self::Compose),
            Source::Manifests(_) | Source::Files(_) => None,
        };
        let is_patched = recipe.kustomization.is_some() || !recipe.patches.is_empty();
        let editor = is_patched.then_some(Self::Kustomize);
        reader.into_iter().chain(editor).collect()
    }

    pub(crate) fn how_to_install(self) -> &'static str {
        match self {
            Self::Helm => "install it: https://helm.sh/docs/intro/install/",
            Self::Kustomize => {
                "install either: https://kubectl.docs.kubernetes.io/installation/kustomize/"
            }
            Self::Compose => "install it: https://docs.docker.com/compose/install/",
            Self::Ssh => "install OpenSSH's client, such as the package openssh-client",
        }
    }

    /// Runs it, and so blocks.
    pub fn check(self) -> Check {
        let problem = |message: String| Check {
            grade: Grade::Problem,
            message,
            detail: String::new(),
            hint: self.how_to_install().to_owned(),
        };
        let candidates = self.candidates();
        let Some((name, printed)) = candidates.iter().find_map(ask) else {
            let mut names: Vec<&str> = candidates.iter().map(|it| it.0).collect();
            names.dedup();
            return problem(format!(
                "{} is needed, and does not run",
                names.join(" or ")
            ));
        };
        let (major, minor) = self.oldest();
        match version(&printed) {
            Some((found, number)) if number < (major, minor) => {
                problem(format!("{name} {found} is older than {major}.{minor}"))
            }
            Some((found, _)) => Check::ok(format!("{name} {found}"), ""),
            None => Check::ok(format!("{name}, of an unknown version"), ""),
        }
    }

    /// In the order in which they are tried when they are used.
    fn candidates(self) -> &'static [Candidate] {
        match self {
            Self::Helm => &[("Helm", "helm", &["version", "--short"])],
            Self::Kustomize => &[
                ("Kustomize", "kustomize", &["version"]),
                ("kubectl", "kubectl", &["version", "--client"]),
            ],
            Self::Compose => &[
                (
                    "Docker Compose",
                    "docker",
                    &["compose", "version", "--short"],
                ),
                ("Docker Compose", "docker-compose", &["version", "--short"]),
            ],
            Self::Ssh => &[("ssh", "ssh", &["-V"])],
        }
    }

    fn oldest(self) -> (u32, u32) {
        match self {
            Self::Helm => (3, 0),
            Self::Compose => (2, 24),
            Self::Kustomize | Self::Ssh => (0, 0),
        }
    }
}

/// Its name and all that it printed, if it runs.
fn ask(&(name, command, words): &Candidate) -> Option<(&'static str, String)> {
    let ran = program::run(Command::new(command).args(words), &[]).ok()??;
    let printed = String::from_utf8_lossy(&[ran.stdout, ran.stderr].concat()).into_owned();
    ran.status.success().then_some((name, printed))
}

/// The first in `text`, as it is written and as its major and minor number.
pub fn version(text: &str) -> Option<(&str, (u32, u32))> {
    let mut runs = text.split(|c: char| !c.is_ascii_digit() && c != '.');
    runs.find_map(|run| {
        let mut numbers = run.split('.').map(str::parse);
        Some((run, (numbers.next()?.ok()?, numbers.next()?.ok()?)))
    })
}
