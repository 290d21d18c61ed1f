//! Lays the overrides that match a target over their app: for most keys, the last one wins.

use std::collections::BTreeMap;
use std::path::PathBuf;

use regatta_core::desired::HomeMetadata;
use regatta_core::mask::Secret;
use regatta_core::names;
use regatta_core::object::entries;
use regatta_core::path::{FieldPath, plain};
use regatta_core::target::Labels;
use regatta_core::{Error, Result};
use serde_json::{Map, Value};

use super::inputs::{self, Inputs};
use super::kind::{self, Kind};
use super::layer::{Helm, Layer, PatchBody, Phrase};
use crate::compose;
use crate::recipe::{Chart, Location, Patch, Source};
use crate::template::Gap;
use crate::values::{self, Values};

pub(super) struct Stack<'a> {
    /// The app's own settings, and then overrides.
    pub layers: Vec<&'a Layer>,
    pub variables: Map<String, Value>,
    pub inputs: &'a Inputs,
}

impl<'a> Stack<'a> {
    pub fn last<T>(&self, pick: impl Fn(&'a Layer) -> Option<T>) -> Option<T> {
        self.layers.iter().copied().rev().find_map(pick)
    }

    pub fn location(&self, app: &str) -> Result<Location> {
        let name = |phrase: Option<&Phrase>, what, check: fn(&str, &str) -> Result<()>| {
            let checked = |phrase: &Phrase| {
                let name = phrase.text(&self.variables)?;
                check(&name, what).map_err(|error| error.at(&phrase.place))?;
                Ok::<_, Error>(name)
            };
            phrase.map(checked).transpose()
        };
        let release_name = self.last(|layer| layer.release_name.as_ref());
        let namespace = self.last(|layer| layer.namespace.as_ref());
        Ok(Location {
            release_name: name(release_name, "a release", names::check_release)?
                .unwrap_or_else(|| app.to_owned()),
            namespace: name(namespace, "a namespace", names::check_label)?,
        })
    }

    pub fn home(&self) -> Result<HomeMetadata> {
        let merged = |pick: fn(&Layer) -> &[(Phrase, Phrase)]| {
            let mut last = BTreeMap::new();
            for (key, value) in self.layers.iter().flat_map(|layer| pick(layer)) {
                last.insert(key.text(&self.variables)?, value);
            }
            (last.into_iter())
                .map(|(key, value)| Ok((key, value.text(&self.variables)?)))
                .collect::<Result<Labels>>()
        };
        Ok(HomeMetadata {
            labels: merged(|layer| &layer.namespace_labels)?,
            annotations: merged(|layer| &layer.namespace_annotations)?,
        })
    }

    /// For Compose, it has neither a name nor variables yet.
    pub fn source(&self) -> Result<Source> {
        let names_one =
            |layer: &&Layer| layer.path.is_some() || layer.helm.is_some() || layer.files.is_some();
        let source = match self.last(|layer| Some(layer).filter(names_one)) {
            Some(Layer {
                files: Some(files), ..
            }) if !files.is_empty() => {
                let files = compose::Files::listed(self.files(files)?);
                files.map(|files| Source::Compose(files, compose::Options::default()))
            }
            Some(Layer {
                path: Some(path), ..
            }) => Some(self.inputs.source(&self.file(path)?)?),
            _ => self.chart()?.map(Source::Chart),
        };
        let mut source = source.ok_or_else(|| {
            let error = Error::new("this app has no source")
                .hint("give it a `path`, or `helm` with a `chart`");
            (self.layers.first().iter()).fold(error, |error, app| error.at(app.origin.place()))
        })?;
        if let Source::Compose(_, options) = &mut source {
            let profiles = self.last(|layer| layer.profiles.as_deref());
            let profiles = profiles.into_iter().flatten();
            options.profiles =
                (profiles.map(|it| it.text(&self.variables))).collect::<Result<_>>()?;
            options.env_files =
                self.files(self.last(|it| it.env_files.as_deref()).unwrap_or(&[]))?;
        }
        Ok(source)
    }

    fn chart(&self) -> Result<Option<Chart>> {
        let last = |pick: fn(&Helm) -> Option<&Phrase>| self.last(|it| pick(it.helm.as_ref()?));
        let Some(phrase) = last(|helm| helm.chart.as_ref()) else {
            return Ok(None);
        };
        let chart = phrase.text(&self.variables)?;
        if chart.starts_with(['.', '/']) {
            return Ok(Some(Chart::Local(self.file(phrase)?)));
        }
        // An override that gives a whole address leaves the app's repository behind.
        let is_an_address = chart.contains("://");
        let repo = last(|helm| helm.repo.as_ref()).filter(|_| !is_an_address);
        if repo.is_none() && !is_an_address {
            return Err(Error::new(format!("the chart `{chart}` has no `repo`"))
                .at(&phrase.place)
                .hint("add the repository's address, or start a path with ./"));
        }
        // To Helm, an empty version is the latest one.
        let text = |phrase: &Phrase| match phrase.text(&self.variables)? {
            text if text.is_empty() => Err(Error::new("this is empty")
                .at(&phrase.place)
                .hint("give it a value, or remove it")),
            text => Ok(text),
        };
        Ok(Some(Chart::Remote {
            chart,
            repo: repo.map(text).transpose()?,
            version: (last(|helm| helm.version.as_ref()).map(text)).transpose()?,
        }))
    }

    /// A value that a later layer replaces need not have one on this target.
    pub fn values(&self, kind: Kind, secrets: &mut Vec<Secret>) -> Result<(Values, Vec<Gap>)> {
        let (mut merged, mut gaps) = (Values::new(), Vec::<Gap>::new());
        for layer in &self.layers {
            let files = self.files(&layer.values_files)?;
            let files = files.iter().map(|file| self.inputs.values(file));
            let mut parts: Vec<(Value, Vec<Gap>)> = files
                .map(|values| Ok((Values::clone(&*values?).into(), Vec::new())))
                .collect::<Result<_>>()?;
            let own = layer.values.as_ref().map(|values| values.template(kind));
            parts.extend(own.map(|template| template.attempt(&self.variables, secrets)));
            for (part, its_gaps) in parts {
                gaps.retain(|gap| !replaces(&part, &gap.path));
                gaps.extend(its_gaps);
                if let Value::Object(part) = part {
                    values::merge(&mut merged, part);
                }
            }
        }
        Ok((merged, gaps))
    }

    pub fn patches(&self, secrets: &mut Vec<Secret>) -> Result<Vec<Patch>> {
        let mut patches = Vec::new();
        for written in self.layers.iter().flat_map(|layer| &layer.patches) {
            let field = |(key, phrase): &(String, Phrase)| {
                Ok::<_, Error>((key.clone(), phrase.text(&self.variables)?.into()))
            };
            let target = written.target.as_ref();
            let target: Option<Map<_, _>> =
                (target.map(|fields| fields.iter().map(field).collect())).transpose()?;
            let bodies = match &written.body {
                PatchBody::Inline(template) => vec![template.defer(&self.variables, secrets)?],
                PatchBody::File(file) => {
                    let documents = self.inputs.documents(&self.file(file)?)?;
                    documents.into_iter().map(|it| (it, Vec::new())).collect()
                }
            };
            patches.extend(bodies.into_iter().map(|(patch, formulas)| Patch {
                target: target.clone(),
                patch,
                formulas,
                place: written.place.clone(),
            }));
        }
        Ok(patches)
    }

    /// The file or folder that `phrase` names, which must exist.
    pub fn file(&self, phrase: &Phrase) -> Result<PathBuf> {
        let written = phrase.text(&self.variables)?;
        if written.is_empty() {
            let error = Error::new("this path is empty").at(&phrase.place);
            return Err(error.hint("write `.` for the folder of this file"));
        }
        let path = self.inputs.path(&written);
        inputs::exists(&path).map_err(|error| error.at(&phrase.place))?;
        Ok(path)
    }

    fn files(&self, phrases: &[Phrase]) -> Result<Vec<PathBuf>> {
        phrases.iter().map(|phrase| self.file(phrase)).collect()
    }
}

/// Whether laying `over` on top leaves nothing of what was at `path`.
fn replaces(over: &Value, path: &FieldPath) -> bool {
    let mut steps = path.steps().iter();
    std::iter::successors(Some(over), |value| steps.next()?.get(value)).any(|it| !it.is_object())
}

/// A null leaves the variable to the environment and the project's own files.
pub(super) fn compose_variables(values: Values, secrets: &[Secret]) -> Result<compose::Variables> {
    let values = Value::from(values);
    let variable = |(name, value): (&String, &Value)| {
        kind::check_variable(name)?;
        if value.is_array() || value.is_object() {
            return Err(Error::new(format!("the value of {name} must be text"))
                .hint("Compose's variables have no lists or maps"));
        }
        Ok((name.clone(), plain(value)))
    };
    let set = entries(&values).filter(|(_, value)| !value.is_null());
    Ok(compose::Variables {
        values: set.map(variable).collect::<Result<_>>()?,
        secrets: secrets.to_vec(),
    })
}
