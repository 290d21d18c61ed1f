//! The settings of an app or of one of its overrides, checked and with their expressions compiled.

use std::time::Duration;

use regatta_core::expression::spliced;
use regatta_core::ignore::Ignore;
use regatta_core::object::entries;
use regatta_core::origin::{Origin, Place};
use regatta_core::path::FieldPath;
use regatta_core::reference::OBJECTS;
use regatta_core::selector::Selector;
use regatta_core::span::Span;
use regatta_core::{Error, Result};
use serde_json::{Map, Value, json};

use super::findings::{Findings, each, suggestion};
use super::format::{self, Texts};
use super::inputs::Inputs;
use super::kind::Kind;
use super::spelling::Spellings;
use crate::template::{Reference, SECRETS, TARGET, Template, VARS};
use crate::yaml;

pub(super) const APP: &str = "app";
pub(super) const VARIABLES: [&str; 4] = [APP, SECRETS, TARGET, VARS];

pub(super) struct Layer {
    pub selector: Selector,
    /// Of the app or the override.
    pub origin: Origin,
    /// The keys that it has.
    pub keys: Vec<String>,
    pub references: Vec<Reference>,
    pub path: Option<Phrase>,
    pub helm: Option<Helm>,
    pub namespace: Option<Phrase>,
    pub namespace_labels: Vec<(Phrase, Phrase)>,
    pub namespace_annotations: Vec<(Phrase, Phrase)>,
    pub release_name: Option<Phrase>,
    pub values_files: Vec<Phrase>,
    pub values: Option<Values>,
    pub patches: Vec<Patch>,
    pub ignore: Vec<Ignore>,
    pub expressions: Option<bool>,
    pub correct_drift: Option<bool>,
    pub timeout: Option<Duration>,
    pub files: Option<Vec<Phrase>>,
    pub profiles: Option<Vec<Phrase>>,
    pub env_files: Option<Vec<Phrase>>,
}

/// Text that is shown and recorded as it is, and so refers to no secret.
pub(super) struct Phrase {
    template: Template,
    pub place: Place,
}

pub(super) struct Helm {
    pub chart: Option<Phrase>,
    pub repo: Option<Phrase>,
    pub version: Option<Phrase>,
}

pub(super) struct Values {
    typed: Template,
    as_text: Template,
    pub keys: Vec<String>,
}

pub(super) struct Patch {
    pub target: Option<Vec<(String, Phrase)>>,
    pub body: PatchBody,
    pub place: Place,
}

pub(super) enum PatchBody {
    Inline(Template),
    File(Phrase),
}

impl Phrase {
    pub fn text(&self, variables: &Map<String, Value>) -> Result<String> {
        let value = self.template.evaluate(variables, &mut Vec::new())?;
        spliced(&value).map_err(|error| error.at(&self.place))
    }

    pub fn is_fixed(&self) -> bool {
        self.template.references().is_empty()
    }

    pub fn depends_on_target(&self) -> bool {
        (self.template.references().iter()).any(|reference| reference.variable() == TARGET)
    }
}

impl Values {
    /// Compose's variables are text, so `1.10` has to stay what it is.
    pub fn template(&self, kind: Kind) -> &Template {
        match kind {
            Kind::Compose => &self.as_text,
            Kind::Objects | Kind::Chart => &self.typed,
        }
    }
}

impl Layer {
    /// All that says which source it gives.
    pub fn locators(&self) -> impl Iterator<Item = &Phrase> {
        let helm = self.helm.iter();
        let helm = helm.flat_map(|it| [&it.chart, &it.repo, &it.version]);
        let lists = [&self.files, &self.profiles, &self.env_files];
        (helm.chain([&self.path]).flatten()).chain(lists.into_iter().flatten().flatten())
    }

    pub fn patch_files(&self) -> impl Iterator<Item = &Phrase> {
        self.patches.iter().filter_map(|patch| match &patch.body {
            PatchBody::File(file) => Some(file),
            PatchBody::Inline(_) => None,
        })
    }

    pub fn place(&self, key: &str) -> Place {
        self.origin.within(&FieldPath::of(&[key])).place().clone()
    }
}

/// What has a mistake is reported, and left out of the layer.
pub(super) struct Compiler<'a> {
    spellings: &'a Spellings,
    inputs: &'a Inputs,
    findings: &'a mut Findings,
    references: Vec<Reference>,
}

impl<'a> Compiler<'a> {
    pub fn new(spellings: &'a Spellings, inputs: &'a Inputs, findings: &'a mut Findings) -> Self {
        Self {
            spellings,
            inputs,
            findings,
            references: Vec::new(),
        }
    }

    pub fn layer(
        &mut self,
        selector: Option<&String>,
        it: &format::Settings,
        at: &FieldPath,
    ) -> Layer {
        if it.helm.is_some() && (it.path.is_some() || it.files.is_some()) {
            let error = Error::new("`helm` cannot go with `path` or `files`");
            let hint = "keep `path` for a chart in a folder, and `helm` for one in a repository";
            self.findings.error(&at.field("helm"), error.hint(hint));
        }
        let timeout: Option<Span> = self.findings.parse(at, "timeout", it.timeout.as_ref());
        let keys = entries(self.spellings.written(at)).filter(|(_, value)| !value.is_null());
        Layer {
            selector: (self.findings.parse(at, "where", selector)).unwrap_or_default(),
            origin: self.findings.origin(at),
            keys: keys.map(|(key, _)| key.clone()).collect(),
            path: self.optional(at, "path", it.path.as_ref()),
            helm: (it.helm.as_ref()).map(|helm| self.helm(helm, &at.field("helm"))),
            namespace: self.optional(at, "namespace", it.namespace.as_ref()),
            namespace_labels: self.pairs(at, "namespaceLabels", it.namespace_labels.as_ref()),
            namespace_annotations: self.pairs(
                at,
                "namespaceAnnotations",
                it.namespace_annotations.as_ref(),
            ),
            release_name: self.optional(at, "releaseName", it.release_name.as_ref()),
            values_files: (self.list(at, "valuesFiles", it.values_files.as_deref()))
                .unwrap_or_default(),
            values: (it.values.as_ref().filter(|it| !it.is_empty()))
                .and_then(|it| self.values(it, &at.field("values"))),
            patches: each(it.patches.as_deref().unwrap_or(&[]), &at.field("patches"))
                .filter_map(|(path, patch)| self.patch(patch, &path))
                .collect(),
            ignore: each(it.ignore.as_deref().unwrap_or(&[]), &at.field("ignore"))
                .filter_map(|(path, rule)| {
                    self.findings.keep(&path, rule.parse().map_err(Error::new))
                })
                .collect(),
            expressions: it.expressions,
            correct_drift: it.correct_drift,
            timeout: timeout.map(|span| span.0),
            files: self.list(at, "files", it.files.as_deref()),
            profiles: self.list(at, "profiles", it.profiles.as_deref()),
            env_files: self.list(at, "envFiles", it.env_files.as_deref()),
            references: std::mem::take(&mut self.references),
        }
    }

    fn helm(&mut self, helm: &format::Helm, at: &FieldPath) -> Helm {
        Helm {
            chart: self.optional(at, "chart", helm.chart.as_ref()),
            repo: self.optional(at, "repo", helm.repo.as_ref()),
            version: self.optional(at, "version", helm.version.as_ref().map(|text| &text.0)),
        }
    }

    fn values(&mut self, written: &Map<String, Value>, at: &FieldPath) -> Option<Values> {
        let as_text = self.template(&written.clone().into(), at)?;
        let typed = self.spellings.typed(at);
        let typed = Template::compile(typed, &VARIABLES, &self.findings.origin(at));
        Some(Values {
            typed: self.findings.keep(at, typed)?,
            as_text,
            keys: written.keys().cloned().collect(),
        })
    }

    fn patch(&mut self, patch: &format::Patch, at: &FieldPath) -> Option<Patch> {
        let target = patch.target.as_ref().map(|target| {
            let at = at.field("target");
            entries(&json!(target))
                .filter_map(|(key, it)| {
                    Some((key.clone(), self.phrase(it.as_str()?, &at.field(key))?))
                })
                .collect()
        });
        let body = match (&patch.inline, &patch.path) {
            (Some(_), None) => PatchBody::Inline(self.inline_patch(&at.field("patch"))?),
            (None, Some(file)) => PatchBody::File(self.phrase(file, &at.field("path"))?),
            _ => {
                let error = Error::new("a patch needs exactly one of `patch` and `path`");
                let hint = "write it out under `patch`, or name its file with `path`";
                self.findings.error(at, error.hint(hint));
                return None;
            }
        };
        Some(Patch {
            target,
            body,
            place: self.findings.place(at),
        })
    }

    /// Text is parsed before its expressions are filled in, so that no value can change its form.
    fn inline_patch(&mut self, at: &FieldPath) -> Option<Template> {
        let parsed = match self.spellings.typed(at) {
            Value::String(text) => yaml::read("", text.as_bytes(), &mut Vec::new())
                .map(|documents| documents.into_iter().map(|it| it.value).collect()),
            value => Ok(vec![value.clone()]),
        };
        let error = match parsed.as_deref() {
            Ok([patch @ (Value::Object(_) | Value::Array(_))]) => {
                return self.template_with(&[OBJECTS], patch, at);
            }
            Ok(_) => Error::new("`patch` must be one map, or one list of operations"),
            Err(error) => {
                let why = error.problems().first().map_or("", |it| &it.message);
                Error::new(format!("in the text of this patch, {why}"))
            }
        };
        self.findings.error(at, error);
        None
    }

    fn optional(&mut self, at: &FieldPath, key: &str, text: Option<&String>) -> Option<Phrase> {
        self.phrase(text?, &at.field(key))
    }

    fn list(&mut self, at: &FieldPath, key: &str, texts: Option<&[String]>) -> Option<Vec<Phrase>> {
        let phrases = each(texts?, &at.field(key)).filter_map(|(at, text)| self.phrase(text, &at));
        Some(phrases.collect())
    }

    fn pairs(&mut self, at: &FieldPath, key: &str, texts: Option<&Texts>) -> Vec<(Phrase, Phrase)> {
        let at = at.field(key);
        let pair = |(key, text): (&String, &format::Text)| {
            let at = at.field(key);
            self.phrase(key, &at).zip(self.phrase(&text.0, &at))
        };
        texts.into_iter().flatten().filter_map(pair).collect()
    }

    fn phrase(&mut self, text: &str, at: &FieldPath) -> Option<Phrase> {
        let template = self.template(&text.into(), at)?;
        if (template.references().iter()).any(|reference| reference.variable() == SECRETS) {
            let error = Error::new("a secret cannot be used here, where it would be shown");
            let hint = "use secrets in `values` and `patches`, and `vars` anywhere else";
            self.findings.error(at, error.hint(hint));
            return None;
        }
        let place = self.findings.place(at);
        Some(Phrase { template, place })
    }

    fn template(&mut self, value: &Value, at: &FieldPath) -> Option<Template> {
        self.template_with(&[], value, at)
    }

    fn template_with(&mut self, more: &[&str], value: &Value, at: &FieldPath) -> Option<Template> {
        let known = [&VARIABLES, more].concat();
        let template = Template::compile(value, &known, &self.findings.origin(at));
        let template = self.findings.keep(at, template)?;
        for reference in template.references() {
            let checked = check_field(reference).and_then(|()| self.inputs.check(reference));
            self.findings.keep(at, checked);
            self.references.push(reference.clone());
        }
        Some(template)
    }
}

fn check_field(reference: &Reference) -> Result<()> {
    let variable = reference.variable();
    let fields: &[&str] = match variable {
        TARGET => &["groups", "labels", "name"],
        APP => &["labels", "name"],
        _ => return Ok(()),
    };
    match reference.field().filter(|field| !fields.contains(field)) {
        None => Ok(()),
        Some(field) => Err(Error::new(format!("`{variable}` has no field `{field}`"))
            .at(&reference.place)
            .hint(suggestion(field, fields, "fields"))),
    }
}
