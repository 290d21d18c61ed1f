//! The version of an app: a digest of all that any of its targets can get.

use std::collections::BTreeMap;

use regatta_core::Result;
use regatta_core::digest::{Digest, Digester};
use regatta_core::target::Target;
use serde_json::json;

use super::Vars;
use super::definition::WrittenApp;
use super::kind::Kind;
use super::layer::{Layer, Phrase};
use super::stack::{self, Stack};
use crate::recipe::{Chart, Source};
use crate::render::Renderer;

/// For a variable of Compose that is secret or differs between targets. It passes for a port, a
/// count, a tag and a name.
const ANY_VALUE: &str = "1";

impl WrittenApp {
    /// `vars` are those that it refers to.
    ///
    /// A broken file that only some targets get is left out, so that only those fail.
    pub fn digest(&self, vars: &Vars, renderer: &Renderer) -> Result<Digest> {
        let mut digester = Digester::default();
        digester.digest(self.text).json(&json!(vars));
        let (mut has_a_source, mut first_error) = (false, None);
        for (at, layer) in self.layers.iter().enumerate() {
            for (names, stack) in self.variants(at, vars) {
                let files = self.files_digest(layer, &stack);
                if at == 0 && !self.has_files_by_target() {
                    files.clone()?;
                }
                let source = match stack.source() {
                    // The next run may reach the repository, and must not get another version.
                    Ok(source @ Source::Chart(Chart::Remote { .. })) => {
                        Ok(renderer.digest(&source)?)
                    }
                    Ok(source @ Source::Compose(..)) => {
                        self.compose_digest(&source, &stack, vars, renderer)
                    }
                    source => source.and_then(|source| renderer.digest(&source)),
                };
                digester.json(&json!([at, names, files.ok(), source.as_ref().ok()]));
                has_a_source |= source.is_ok();
                first_error = first_error.or(source.err());
            }
        }
        match first_error {
            Some(error) if !has_a_source => Err(error),
            _ => Ok(digester.finish()),
        }
    }

    /// Whether it takes its targets to tell which files it has.
    pub fn has_files_by_target(&self) -> bool {
        (self.layers.iter().flat_map(file_names)).any(Phrase::depends_on_target)
    }

    /// The layer at `at` over the app's own, once for each set of files that they come to name.
    fn variants(&self, at: usize, vars: &Vars) -> BTreeMap<Vec<Option<String>>, Stack<'_>> {
        let layer = &self.layers[at];
        let layers = || self.layers[..at.min(1)].iter().chain([layer]);
        let phrases = || layers().flat_map(file_names);
        let targets: Vec<Option<&Target>> = if phrases().any(Phrase::depends_on_target) {
            let matching = self.probes.iter().filter(|it| layer.selector.matches(it));
            matching.map(Some).collect()
        } else {
            vec![None]
        };
        let variant = |target| {
            let stack = self.stack(layers(), target, vars);
            let names = phrases().map(|it| it.text(&stack.variables).ok());
            (names.collect(), stack)
        };
        targets.into_iter().map(variant).collect()
    }

    fn files_digest(&self, layer: &Layer, stack: &Stack) -> Result<Digest> {
        let mut digester = Digester::default();
        for file in &layer.values_files {
            digester.json(&json!(*self.inputs.values(&stack.file(file)?)?));
        }
        for file in layer.patch_files() {
            digester.json(&self.inputs.documents(&stack.file(file)?)?.into());
        }
        Ok(digester.finish())
    }

    fn compose_digest(
        &self,
        source: &Source,
        stack: &Stack,
        vars: &Vars,
        renderer: &Renderer,
    ) -> Result<Digest> {
        let with_values_of = |stack: &Stack| {
            let (mut values, gaps) = stack.values(Kind::Compose, &mut Vec::new())?;
            let unknown = gaps.iter().filter_map(|gap| gap.path.last_field());
            values.extend(unknown.map(|name| (name.to_owned(), ANY_VALUE.into())));
            let mut source = source.clone();
            if let Source::Compose(_, options) = &mut source {
                options.variables = stack::compose_variables(values, &[])?;
            }
            renderer.digest(&source)
        };
        // Compose checks the values that it fills in, so it may insist on those of a real target.
        with_values_of(&self.stack(stack.layers.iter().copied(), None, vars)).or_else(|error| {
            with_values_of(&self.stack_for(self.probes.first().ok_or(error)?, vars))
        })
    }
}

fn file_names(layer: &Layer) -> impl Iterator<Item = &Phrase> {
    (layer.locators().chain(&layer.values_files)).chain(layer.patch_files())
}
