//! Turns a recipe into objects, doing each piece of work once for all targets that share it.

mod chart;
mod expressions;
pub(crate) mod habits;
pub(crate) mod helm;
mod kustomize;
pub(crate) mod memo;
mod package;
pub(crate) mod patch;
mod post;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use regatta_core::desired::ChartRender;
use regatta_core::digest::{Digest, Digester};
use regatta_core::mask::{Mask, Secret};
use regatta_core::object::Object;
use regatta_core::{Error, Result};
use serde_json::{Value, json};

use self::chart::Prepared;
use self::habits::Habits;
use self::helm::Template;
use self::memo::Memo;
use crate::compose;
use crate::manifests::{Manifests, Written};
use crate::recipe::{Chart, Recipe, Source};
use crate::template::Stash;
use crate::values::{self, Values};

/// How much memory the remembered renders may take, in bytes.
const REMEMBERED: usize = 64 << 20;

const ONE_REVISION: &str = "the chart uses `.Release.Revision`, which is always 1 here; \
    make a hook of a Job that is to run with each revision";

/// What a chart may know of its target.
#[derive(Clone, Default)]
pub struct Facts {
    pub namespace: String,
    pub kube_version: Option<String>,
    /// Both `GROUP/VERSION` and `GROUP/VERSION/KIND`.
    pub api_versions: Arc<BTreeSet<String>>,
    pub is_upgrade: bool,
    /// `None` if nothing may be asked.
    pub cluster: Option<ClusterAccess>,
    /// What [`Recipe::values_from`] refers to, in its order.
    pub cluster_values: Vec<Values>,
}

/// How Helm reaches a cluster. `None` leaves the choice to the environment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ClusterAccess {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
}

#[derive(Debug, Default)]
pub struct Rendered {
    pub manifests: Manifests,
    pub hooks: Vec<Object>,
}

#[derive(Clone, Debug)]
pub struct ChartFacts {
    pub render: ChartRender,
    /// It uses `lookup`, so equal inputs do not stand for an equal result.
    pub reads_cluster: bool,
}

/// Sees the files as they were when it first read them. All of it blocks.
pub struct Renderer {
    charts: Memo<Chart, Result<Arc<Prepared>>>,
    written: Memo<String, Result<Arc<Written>>>,
    digests: Memo<String, Result<Digest>>,
    renders: Memo<(Digest, Option<ClusterAccess>), Result<Arc<Rendered>>>,
}

impl Default for Renderer {
    fn default() -> Self {
        Self {
            charts: Memo::default(),
            written: Memo::default(),
            digests: Memo::default(),
            renders: Memo::bounded(REMEMBERED, weigh),
        }
    }
}

impl Renderer {
    /// Equal inputs give the same result, except that each cluster gets its own from a chart that
    /// uses `lookup` or chance. Compose projects are read with [`compose::Project`] instead.
    pub fn render(&self, recipe: &Recipe, facts: &Facts) -> Result<Arc<Rendered>> {
        let mut key = Digester::default();
        key.text(&identity(&recipe.source));
        // An error that one recipe's secrets were masked in is not safe for another.
        for secret in &recipe.secrets {
            key.text(secret.expose());
        }
        let mut cluster = None;
        if let Some((render, habits)) = self.judge(recipe, facts)? {
            key.json(&json!(render));
            if !habits.is_repeatable() {
                if facts.cluster.is_none() {
                    return self.render_anew(recipe, facts);
                }
                cluster.clone_from(&facts.cluster);
            }
        } else {
            key.digest(edits(recipe));
        }
        let key = (key.finish(), cluster);
        self.renders.get(&key, || self.render_anew(recipe, facts))
    }

    /// Runs Helm again, whatever it gave before.
    pub fn render_anew(&self, recipe: &Recipe, facts: &Facts) -> Result<Arc<Rendered>> {
        let masked = |error: Error| error.masked(&mask(recipe, facts));
        let mut stash = Stash::default();
        let mut written = self.edited(recipe, facts, &mut stash).map_err(masked)?;
        let mut hooks = Written::default();
        if matches!(recipe.source, Source::Chart(_)) {
            let documents = &mut written.documents;
            let found = documents.extract_if(.., |it| chart::hook_events(&it.value).is_some());
            hooks.documents = found.collect();
        }
        let [mut manifests, hooks] = [written, hooks].map(|it| expressions::objects(it, &stash));
        let errors = manifests.errors.into_iter().chain(hooks.errors);
        manifests.errors = errors.map(masked).collect();
        Ok(Arc::new(Rendered {
            manifests,
            hooks: hooks.objects,
        }))
    }

    /// What a render of the chart would depend on, without rendering it. `None` for other sources.
    pub fn chart(&self, recipe: &Recipe, facts: &Facts) -> Result<Option<ChartFacts>> {
        Ok(self
            .judge(recipe, facts)?
            .map(|(render, habits)| ChartFacts {
                render,
                reads_cluster: habits.reads_cluster,
            }))
    }

    /// Of the source's content. It is the same on every machine and in every checkout.
    pub fn digest(&self, source: &Source) -> Result<Digest> {
        self.digests.get(&identity(source), || match source {
            Source::Chart(chart) => Ok(self.prepared(chart)?.digest),
            Source::Compose(files, options) => compose::digest(files, options),
            _ => {
                let written = self.written(source)?;
                Error::all(written.errors.iter().cloned())?;
                let documents = written.documents.iter();
                let digests: BTreeSet<Digest> = documents.map(|it| Digest::of(&it.value)).collect();
                Ok(Digest::of(&json!(digests)))
            }
        })
    }

    fn prepared(&self, chart: &Chart) -> Result<Arc<Prepared>> {
        self.charts
            .get(chart, || Prepared::new(chart).map(Arc::new))
    }

    /// The documents of a source that gives the same ones to every target.
    fn written(&self, source: &Source) -> Result<Arc<Written>> {
        self.written.get(&identity(source), || {
            let written = match source {
                Source::Manifests(path) => Written::read(path),
                Source::Files(files) => Written::read_files(files).map(Written::only_objects),
                Source::Kustomize(folder) => kustomize::read(folder),
                Source::Chart(_) | Source::Compose(..) => {
                    Err(Error::new("this source has no Kubernetes manifests")
                        .hint("send a Compose project to Docker hosts"))
                }
            };
            written.map(Arc::new)
        })
    }

    fn judge(&self, recipe: &Recipe, facts: &Facts) -> Result<Option<(ChartRender, Habits)>> {
        let Source::Chart(chart) = &recipe.source else {
            return Ok(None);
        };
        let chart = self.prepared(chart);
        let chart = chart.map_err(|error| error.masked(&mask(recipe, facts)))?;
        let given = json!([values(recipe, facts), recipe.set]);
        let release_name = recipe.location.release_name.clone();

        let mut inputs = Digester::default();
        inputs
            .digest(chart.digest)
            .json(&given)
            .digest(edits(recipe));
        inputs.text(&release_name).text(&facts.namespace);
        let mut known = Digester::default();
        known.json(&json!(facts.kube_version));
        for api in facts.api_versions.union(&chart.api_versions) {
            known.text(api);
        }
        let render = ChartRender {
            release_name,
            inputs: inputs.finish(),
            facts: known.finish(),
            is_upgrade: facts.is_upgrade,
        };
        Ok(Some((render, chart.habits | Habits::of_value(&given))))
    }

    fn edited(&self, recipe: &Recipe, facts: &Facts, stash: &mut Stash) -> Result<Written> {
        let mut written = match &recipe.source {
            Source::Chart(chart) => {
                let chart = self.prepared(chart)?;
                let (_, habits) = self.judge(recipe, facts)?.unzip();
                let habits = habits.unwrap_or_default();
                let api_versions = facts.api_versions.union(&chart.api_versions);
                let mut written = chart.render(&Template {
                    release_name: &recipe.location.release_name,
                    namespace: &facts.namespace,
                    values: values(recipe, facts),
                    set: &recipe.set,
                    kube_version: facts.kube_version.as_deref(),
                    api_versions: api_versions.map(String::as_str).collect(),
                    is_upgrade: facts.is_upgrade,
                    cluster: facts.cluster.as_ref(),
                    looks_up: habits.reads_cluster,
                    discovers: false,
                })?;
                let note = habits.counts_revisions.then(|| ONE_REVISION.to_owned());
                written.notes.extend(note);
                written
            }
            source => Written::clone(&*self.written(source)?),
        };
        if recipe.variables.is_some() && matches!(recipe.source, Source::Chart(_)) {
            expressions::spare_copies(&mut written.documents, values(recipe, facts));
        }
        expressions::fill(&mut written.documents, recipe, stash)?;
        if let Some(kustomization) = &recipe.kustomization {
            written.documents = post::kustomize(written.documents, kustomization)?;
        }
        if !recipe.patches.is_empty() {
            // Regatta has better words than Kustomize for what is no object.
            Error::all(expressions::objects(written.clone(), stash).errors)?;
            let patches = expressions::patches(recipe, stash);
            written.documents = patch::apply(written.documents, &patches)?;
        }
        if let Some(namespace) = &recipe.confinement {
            post::confine(&mut written, namespace)?;
        }
        Ok(written)
    }
}

/// Tells sources apart within one run.
fn identity(source: &Source) -> String {
    format!("{source:?}")
}

/// A digest of what is done to the objects once the source has given them.
fn edits(recipe: &Recipe) -> Digest {
    let patches = recipe.patches.iter().map(|it| json!([it.target, it.patch]));
    let formulas = recipe.patches.iter().flat_map(|it| &it.formulas);
    let patches: Value = patches.chain(formulas.map(|it| json!(it))).collect();
    let kustomization = recipe.kustomization.as_ref();
    let kustomization = kustomization.map(|it| (it.digest, it.dir.to_string_lossy()));
    Digest::of(&json!([
        patches,
        recipe.variables,
        kustomization,
        recipe.confinement
    ]))
}

fn values(recipe: &Recipe, facts: &Facts) -> Values {
    let mut merged = recipe.values.clone();
    for over in &facts.cluster_values {
        values::merge(&mut merged, over.clone());
    }
    merged
}

fn mask(recipe: &Recipe, facts: &Facts) -> Mask {
    let mut mask = Mask::default();
    mask.extend(&secrets(recipe, facts));
    mask
}

/// The recipe's own, and every value that it takes from a Secret on the cluster.
pub fn secrets(recipe: &Recipe, facts: &Facts) -> Vec<Secret> {
    let mut secrets = recipe.secrets.clone();
    let fetched = recipe.values_from.iter().zip(&facts.cluster_values);
    let secret = fetched.filter(|(from, _)| from.is_secret);
    let mut pending: Vec<&Value> = secret.flat_map(|(_, values)| values.values()).collect();
    while let Some(value) = pending.pop() {
        match value {
            Value::Array(items) => pending.extend(items),
            Value::Object(fields) => pending.extend(fields.values()),
            Value::String(_) | Value::Number(_) => {
                secrets.push(Secret::new(regatta_core::path::plain(value)));
            }
            Value::Null | Value::Bool(_) => {}
        }
    }
    secrets
}

/// JSON leaves no doubt about the type of `on` or `0123`. A YAML parser reads it, but refuses or
/// changes a few characters unless they are escaped.
fn json_for_yaml(value: &Value) -> String {
    regatta_core::printable::json(value.to_string())
}

/// Roughly the bytes that a render holds on to.
fn weigh(rendered: &Result<Arc<Rendered>>) -> usize {
    const ENTRY: usize = 1024;
    /// A B-tree's node has room for eleven entries, however few it holds.
    const MAP: usize = 640;
    fn of(value: &Value) -> usize {
        size_of::<Value>()
            + match value {
                Value::String(text) => text.len(),
                Value::Array(items) => items.iter().map(of).sum(),
                Value::Object(fields) => fields.iter().fold(MAP, |sum, (key, value)| {
                    sum + size_of::<String>() + key.len() + of(value)
                }),
                _ => 0,
            }
    }
    let objects = (rendered.iter()).flat_map(|it| it.manifests.objects.iter().chain(&it.hooks));
    objects.fold(ENTRY, |sum, object| sum + ENTRY + of(object.body()))
}
