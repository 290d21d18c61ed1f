//! One app that the command line describes, with no file.

use std::path::PathBuf;
use std::sync::Arc;

use regatta_core::digest::Digest;
use regatta_core::target::{Labels, Target};
use regatta_core::{Error, Result};
use serde_json::json;

use crate::project::{App, Definition, Project, Vars};
use crate::recipe::{Location, Recipe, Source};
use crate::render::Renderer;
use crate::values;

pub struct Single {
    location: Location,
    /// `None` if only the app's record is meant.
    recipe: Option<Recipe>,
}

impl Single {
    /// `files` and `set` are Helm's `--values` and `--set`.
    pub fn new(
        source: Option<Source>,
        location: Location,
        files: &[PathBuf],
        set: &[String],
    ) -> Result<Self> {
        let mut recipe = source.map(|source| Recipe::new(source, location.clone()));
        match recipe.as_mut().filter(|recipe| recipe.is_chart()) {
            Some(recipe) => {
                for file in files {
                    values::merge(&mut recipe.values, values::read(file)?);
                }
                recipe.set = set.to_vec();
            }
            None if files.is_empty() && set.is_empty() => {}
            None => {
                return Err(Error::usage("--values and --set are for a Helm chart")
                    .hint("name the chart's folder or archive, or leave them out"));
            }
        }
        Ok(Self { location, recipe })
    }

    /// `targets` are in name order.
    pub fn project(self, name: String, targets: Vec<Target>) -> Project {
        let app = App {
            name,
            labels: Labels::new(),
            depends_on: Vec::new(),
            targets: (0..targets.len()).collect(),
            paused: false,
            strategy: Arc::default(),
            definition: Box::new(self),
        };
        Project {
            targets,
            apps: vec![app],
            ..Project::default()
        }
    }
}

impl Definition for Single {
    fn location(&self, _: &Target, _: &Vars) -> Result<Location> {
        Ok(self.location.clone())
    }

    fn recipe(&self, _: &Target, _: &Vars, _: &Renderer) -> Result<Recipe> {
        let missing = || Error::usage("the app has no source").hint("name its file or folder");
        self.recipe.clone().ok_or_else(missing)
    }

    /// Only a chart can give each target other objects.
    fn version(&self, _: &Vars, renderer: &Renderer) -> Result<Option<Digest>> {
        let Some(recipe) = self.recipe.as_ref().filter(|recipe| recipe.is_chart()) else {
            return Ok(None);
        };
        let chart = renderer.digest(&recipe.source)?;
        Ok(Some(Digest::of(&json!([chart, recipe.values, recipe.set]))))
    }
}
