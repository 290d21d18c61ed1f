//! Tries each way out of a checkout. Bounds hold for a whole process, so these have their own.

mod charts;
mod compose;
mod kustomize;
mod project;

use std::fmt::Write;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regatta_core::object::Object;
use regatta_core::{Error, Result};
use regatta_source::bounds::{self, Bounds};
use regatta_source::compose::Project as Composed;
use regatta_source::project::{Project, Surroundings, Vars};
use regatta_source::recipe::{Recipe, Source};
use regatta_source::render::{Facts, Renderer};
use tempfile::TempDir;

/// Every file outside the root has this in it.
const MARKER: &str = "seen-from-outside";
/// Cargo sets both of these for a test.
const ALLOWED: (&str, &str) = ("CARGO_PKG_NAME", env!("CARGO_PKG_NAME"));
const WITHHELD: (&str, &str) = ("CARGO_PKG_DESCRIPTION", env!("CARGO_PKG_DESCRIPTION"));
const LEADS_OUT: &str = "leads out of the checkout";
const CHART: &str = "{apiVersion: v2, name: web, version: 1.0.0}";
const ONE_APP: &str = "{name: acme, targets: {one: {context: one}}, apps: {web: {path: web}}}";

/// It has the folders `root` and `outside`.
static STATE: LazyLock<PathBuf> = LazyLock::new(|| {
    let state = Path::new(env!("CARGO_TARGET_TMPDIR")).join("bounds");
    _ = fs::remove_dir_all(&state);
    let outside = |name: &str, text: &str| write(&state.join("outside").join(name), text);
    outside("token", MARKER);
    outside("values.yaml", &format!("word: {MARKER}"));
    outside("vars.env", &format!("WORD={MARKER}"));
    outside("schema.json", &format!(r#"{{"const": "{MARKER}"}}"#));
    outside("manifests/map.yaml", &map(MARKER));
    outside("chart/Chart.yaml", CHART);
    outside("chart/templates/map.yaml", &map(MARKER));
    outside("base/kustomization.yaml", "resources: [map.yaml]");
    outside("base/map.yaml", &map(MARKER));
    outside(
        "compose.yaml",
        &format!("services: {{db: {{image: {MARKER}}}}}"),
    );
    fs::create_dir(state.join("root")).unwrap();
    let bounds = Bounds {
        root: state.join("root"),
        variables: vec!["CARGO_PKG_NA*".to_owned(), "REGATTA_*".to_owned()],
    };
    bounds::confine(bounds).unwrap();
    state
});

struct Checkout(TempDir);

fn map(word: &str) -> String {
    format!(
        "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: web}}, data: {{word: '{word}'}}}}"
    )
}

fn write(file: &Path, text: &str) {
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file, text).unwrap();
}

impl Checkout {
    /// `OUT` in a text is the absolute path of the folder outside, which from the top of the
    /// checkout is also `../../outside`. A text that starts with `-> ` makes a link.
    fn with(files: &[(&str, &str)]) -> Self {
        let folder = TempDir::new_in(STATE.join("root")).unwrap();
        for (name, text) in files {
            let file = folder.path().join(name);
            let text = text.replace("OUT", STATE.join("outside").to_str().unwrap());
            if let Some(target) = text.strip_prefix("-> ") {
                fs::create_dir_all(file.parent().unwrap()).unwrap();
                symlink(target, file).unwrap();
            } else {
                write(&file, &text);
            }
        }
        Self(folder)
    }

    /// Of the first app on the first target.
    fn recipe(&self, renderer: &Renderer) -> Result<Recipe> {
        let surroundings = Surroundings::Contexts {
            names: vec!["one".to_owned()],
            current: Some("one".to_owned()),
        };
        let project = Project::read(&Project::find(self.0.path()).unwrap(), &surroundings)?;
        let (app, vars) = (&project.apps[0].definition, Vars::new());
        let recipe = app.recipe(&project.targets[0], &vars, renderer)?;
        app.version(&vars, renderer)?;
        Ok(recipe)
    }

    fn composed(&self) -> Result<Composed> {
        let Source::Compose(files, options) = self.recipe(&Renderer::default())?.source else {
            panic!("this is no Compose project");
        };
        Ok(Composed::read(files, &options)?.unwrap())
    }

    /// The objects, as JSON.
    fn render(&self) -> Result<String> {
        let renderer = Renderer::default();
        let recipe = self.recipe(&renderer)?;
        let manifests = match recipe.source {
            Source::Compose(..) => self.composed()?.manifests,
            _ => (renderer.render(&recipe, &Facts::default())?.manifests).clone(),
        };
        Error::all(manifests.errors)?;
        let bodies = manifests.objects.iter().map(Object::body);
        Ok(bodies.fold(String::new(), |mut all, body| {
            _ = write!(all, "{body}");
            all
        }))
    }
}

#[track_caller]
fn rendered(files: &[(&str, &str)]) -> String {
    let objects = Checkout::with(files).render().unwrap();
    assert!(!objects.contains(MARKER), "{objects}");
    objects
}

#[track_caller]
fn refused(files: &[(&str, &str)], reason: &str) {
    let outcome = Checkout::with(files).render();
    let said = format!("{outcome:?}");
    assert!(
        outcome.is_err() && said.contains(reason),
        "{files:?}: {said}"
    );
    assert!(!said.contains(MARKER), "{files:?}: {said}");
}
