//! An app of `regatta.yaml`: what each of its targets gets.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use regatta_core::digest::Digest;
use regatta_core::mask::Secret;
use regatta_core::reference::OBJECTS;
use regatta_core::target::{Access, Target};
use regatta_core::{Error, Result};
use serde_json::{Map, Value, json};

use super::inputs::Inputs;
use super::kind::Kind;
use super::layer::{APP, Layer, Phrase, VARIABLES};
use super::stack::{self, Stack};
use super::{Definition, Vars};
use crate::manifests::Written;
use crate::recipe::{Location, Recipe, Source};
use crate::render::Renderer;
use crate::render::memo::Memo;
use crate::template::{self, Reference, SECRETS, TARGET, Template, VARS};
use crate::yaml::Document;

/// The variable that only an app's objects see.
const VALUES: &str = "values";

pub(super) struct WrittenApp {
    pub name: String,
    /// The value of `${{ app }}`.
    pub app: Value,
    /// Its own settings, and then each override.
    pub layers: Vec<Layer>,
    /// Of those keys that decide what its targets get.
    pub text: Digest,
    /// Those of its targets that it takes to find all of its files.
    pub probes: Vec<Target>,
    pub inputs: Arc<Inputs>,
    pub in_objects: OnceLock<Vec<Reference>>,
    pub versions: Memo<Vars, Result<Digest>>,
}

impl WrittenApp {
    /// Without a `target`, the expressions that refer to it have no value.
    pub fn stack<'a>(
        &'a self,
        layers: impl IntoIterator<Item = &'a Layer>,
        target: Option<&Target>,
        given: &Vars,
    ) -> Stack<'a> {
        let vars = self.inputs.defaults.iter().chain(given);
        let vars = vars.map(|(name, value)| (name.as_str(), value.as_str()));
        let target = target.map_or_else(|| json!({}), template::of_target);
        let variables = [
            (APP, self.app.clone()),
            (SECRETS, json!({})),
            (TARGET, target),
            (VARS, vars.collect()),
        ];
        Stack {
            layers: layers.into_iter().collect(),
            variables: Map::from_iter(variables.map(|(name, value)| (name.to_owned(), value))),
            inputs: &self.inputs,
        }
    }

    pub fn stack_for(&self, target: &Target, given: &Vars) -> Stack<'_> {
        let layers = self.layers.iter().filter(|it| it.selector.matches(target));
        self.stack(layers, Some(target), given)
    }

    pub fn has_expressions(&self) -> bool {
        (self.layers.iter()).any(|layer| layer.expressions == Some(true))
    }

    /// Whether every target gets the same source.
    pub fn has_one_source(&self) -> bool {
        let mut layers = self.layers.iter().map(Layer::locators);
        let is_own_fixed = layers
            .next()
            .is_some_and(|mut own| own.all(Phrase::is_fixed));
        is_own_fixed && layers.flatten().next().is_none()
    }

    /// What the expressions in its objects may read. Only plain manifests can be searched without
    /// being rendered, so any other source is taken to read everything.
    fn references_in_objects(&self) -> &[Reference] {
        let search = || {
            let known = [&VARIABLES[..], &[OBJECTS, VALUES]].concat();
            let mut found = Vec::new();
            for layer in self
                .layers
                .iter()
                .filter(|it| it.locators().next().is_some())
            {
                let source = self.stack([layer], None, &Vars::new()).source();
                let is_fixed = layer.locators().all(Phrase::is_fixed);
                let (true, Ok(Source::Manifests(path))) = (is_fixed, source) else {
                    return None;
                };
                for Document { value, origin } in Written::read(&path).ok()?.documents {
                    let template = Template::compile(&value, &known, &origin).ok()?;
                    found.extend_from_slice(template.references());
                }
            }
            Some(found)
        };
        let whole = |variable: &str| Reference {
            names: vec![variable.to_owned()],
            place: self.layers[0].place("expressions"),
        };
        if !self.has_expressions() {
            return &[];
        }
        (self.in_objects)
            .get_or_init(|| search().unwrap_or_else(|| vec![whole(VARS), whole(SECRETS)]))
    }

    /// Adds the secrets that the release may read to the variables, as far as they can be had.
    fn add_secrets(
        &self,
        stack: &mut Stack,
        in_objects: &[Reference],
    ) -> (Vec<Secret>, BTreeMap<String, String>) {
        let references = stack.layers.iter().flat_map(|layer| &layer.references);
        let references: Vec<&Reference> = references.chain(in_objects).collect();
        let (mut secrets, mut remedies) = (Vec::new(), BTreeMap::new());
        for (name, secret) in self.inputs.secrets(&references) {
            match secret {
                Ok(secret) => {
                    stack.variables[SECRETS][name] = secret.expose().into();
                    secrets.push(secret);
                }
                Err(remedy) => drop(remedies.insert(name.clone(), remedy)),
            }
        }
        (secrets, remedies)
    }

    fn assemble(&self, stack: &Stack, target: &Target, secrets: Vec<Secret>) -> Result<Recipe> {
        let mut recipe = Recipe::new(stack.source()?, stack.location(&self.name)?);
        let kind = Kind::of(&recipe.source);
        if !kind.runs_on(&target.access) {
            let message = format!("this app needs {}, unlike {}", kind.needs(), target.name);
            return Err(Error::new(message)
                .at(self.layers[0].origin.place())
                .hint("narrow its `where`"));
        }
        let checks = (stack.layers.iter()).map(|layer| kind.check(layer, self.has_expressions()));
        Error::all(checks.filter_map(Result::err))?;

        recipe.secrets = secrets;
        let (values, gaps) = stack.values(kind, &mut recipe.secrets)?;
        Error::all(gaps.into_iter().map(|gap| gap.error))?;
        if stack.last(|layer| layer.expressions) == Some(true) {
            let mut variables = stack.variables.clone();
            variables.insert(VALUES.to_owned(), values.clone().into());
            recipe.variables = Some(variables);
        }
        match &mut recipe.source {
            Source::Chart(_) => recipe.values = values,
            Source::Compose(_, options) => {
                options.app = Some(recipe.location.release_name.clone());
                options.variables = stack::compose_variables(values, &recipe.secrets)
                    .map_err(|error| error.at(&self.layers[0].place(VALUES)))?;
                if let Access::Hosts(hosts) = &target.access {
                    options.domain.clone_from(&hosts.domain);
                }
            }
            _ => {}
        }
        recipe.home = stack.home()?;
        recipe.patches = stack.patches(&mut recipe.secrets)?;
        recipe.ignore = (stack.layers.iter().flat_map(|layer| layer.ignore.clone())).collect();
        recipe.correct_drift = stack.last(|layer| layer.correct_drift).unwrap_or_default();
        recipe.timeout = stack.last(|layer| layer.timeout);
        Ok(recipe)
    }
}

impl Definition for WrittenApp {
    fn location(&self, target: &Target, vars: &Vars) -> Result<Location> {
        self.stack_for(target, vars).location(&self.name)
    }

    fn recipe(&self, target: &Target, vars: &Vars, _: &Renderer) -> Result<Recipe> {
        let mut stack = self.stack_for(target, vars);
        let in_objects = match stack.last(|layer| layer.expressions) {
            Some(true) => self.references_in_objects(),
            _ => &[],
        };
        Error::all(
            in_objects
                .iter()
                .filter_map(|it| self.inputs.check(it).err()),
        )?;
        let (secrets, remedies) = self.add_secrets(&mut stack, in_objects);
        let recipe = self.assemble(&stack, target, secrets);
        let recipe =
            recipe.map_err(|error| template::with_remedies(error, remedies.values().cloned()))?;
        Ok(Recipe {
            unset_secrets: remedies,
            ..recipe
        })
    }

    fn version(&self, vars: &Vars, renderer: &Renderer) -> Result<Option<Digest>> {
        let mut all = self.inputs.defaults.clone();
        all.extend(vars.clone());
        let vars = self.vars(&all);
        let version = self.versions.get(&vars, || self.digest(&vars, renderer));
        version.map(Some)
    }

    fn vars(&self, given: &Vars) -> Vars {
        let is_read = |name: &str| {
            let in_layers = self.layers.iter().flat_map(|layer| &layer.references);
            (in_layers.chain(self.references_in_objects())).any(|it| it.may_read(VARS, name))
        };
        let mut vars = given.clone();
        vars.retain(|name, _| is_read(name));
        vars
    }
}
