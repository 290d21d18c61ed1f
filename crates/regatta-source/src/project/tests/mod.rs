//! Projects in temporary folders, read as the command line reads them.

mod drafts;
mod fuzz;
mod mistakes;
mod recipes;
mod structure;
mod versions;

use regatta_core::digest::Digest;
use tempfile::TempDir;

use super::*;

const MAP: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: web}}";
const TARGETS: &str = "name: acme
targets:
  staging: {context: staging, labels: {env: staging}}
  stores: {contexts: 'store-*', labels: {env: prod, tier: edge}}
  office: {hosts: [ssh://box-1], domain: office.example.com, labels: {env: dev}}
";
const SOURCES: [(&str, &str); 4] = [
    ("plain/map.yaml", MAP),
    (
        "chart/Chart.yaml",
        "{apiVersion: v2, name: web, version: 1.0.0}",
    ),
    ("chart/templates/map.yaml", MAP),
    ("site/compose.yaml", "services: {web: {image: web}}"),
];

struct Checkout(TempDir);

fn contexts() -> Surroundings {
    Surroundings::Contexts {
        names: ["staging", "store-2", "store-1", "other"]
            .map(String::from)
            .into(),
        current: Some("staging".to_owned()),
    }
}

fn vars(pairs: &[(&str, &str)]) -> Vars {
    (pairs
        .iter()
        .map(|&(name, value)| (name.into(), value.into())))
    .collect()
}

fn app<'a>(project: &'a Project, name: &str) -> &'a App {
    project.apps.iter().find(|app| app.name == name).unwrap()
}

fn target<'a>(project: &'a Project, name: &str) -> &'a Target {
    project.targets.iter().find(|it| it.name == name).unwrap()
}

fn targets_of<'a>(project: &'a Project, name: &str) -> Vec<&'a str> {
    let positions = app(project, name).targets.iter();
    positions.map(|&at| &*project.targets[at].name).collect()
}

impl Checkout {
    fn empty() -> Self {
        Self(tempfile::Builder::new().prefix("Shop_").tempdir().unwrap())
    }

    /// The usual sources, and this `regatta.yaml`.
    fn of(text: &str) -> Self {
        Self::empty().with(&SOURCES).with(&[("regatta.yaml", text)])
    }

    /// The usual targets too.
    fn with_targets(rest: &str) -> Self {
        Self::of(&[TARGETS, rest].concat())
    }

    fn with(self, files: &[(&str, &str)]) -> Self {
        for (name, text) in files {
            let file = self.0.path().join(name);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, text).unwrap();
        }
        self
    }

    fn read_in(&self, surroundings: &Surroundings) -> Result<Project> {
        Project::read(&Project::find(self.0.path()).unwrap(), surroundings)
    }

    fn read(&self) -> Project {
        self.read_in(&contexts()).unwrap()
    }

    /// Of the app `web`.
    fn recipe(&self, on: &str, given: &[(&str, &str)]) -> Result<Recipe> {
        let project = self.read();
        let definition = &app(&project, "web").definition;
        definition.recipe(target(&project, on), &vars(given), &Renderer::default())
    }

    /// Of the app `web`.
    fn version(&self, given: &[(&str, &str)]) -> Result<Digest> {
        let project = self.read();
        let version = app(&project, "web")
            .definition
            .version(&vars(given), &Renderer::default());
        version.map(Option::unwrap)
    }

    fn notes(&self) -> Vec<String> {
        let notes = self.read().notes.into_iter();
        notes
            .map(|it| it.split_once(".yaml:").unwrap().1.into())
            .collect()
    }
}

/// One line for each problem: `LINE: MESSAGE | HINT`.
fn problems<T>(result: Result<T>) -> Vec<String> {
    let error = result.err().unwrap();
    let problems = error.problems().iter().map(|it| {
        let line = it.place.as_ref().and_then(|place| place.line).unwrap_or(0);
        format!(
            "{line}: {} | {}",
            it.message,
            it.hint.as_deref().unwrap_or("")
        )
    });
    problems.collect()
}

#[track_caller]
fn assert_start(found: &[String], expected: &[&str]) {
    let is_alike = found
        .iter()
        .zip(expected)
        .all(|(it, start)| it.starts_with(start));
    assert!(is_alike && found.len() == expected.len(), "{found:#?}");
}
