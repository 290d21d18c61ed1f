//! The keys that both a bundle and its customizations have, and how one is laid over the other.

use std::path::{Path, PathBuf};
use std::time::Duration;

use regatta_core::Result;
use regatta_core::desired::HomeMetadata;
use regatta_core::ignore::Ignore;
use regatta_core::target::Labels;

use super::fields::Fields;
use crate::recipe::ValuesFrom;
use crate::values::Values;

#[derive(Clone, Default)]
pub(super) struct Options {
    pub default_namespace: Option<String>,
    /// Every object goes here, whatever it says itself.
    pub namespace: Option<String>,
    pub home: HomeMetadata,
    pub overlays: Vec<String>,
    pub kustomize_dir: Option<String>,
    pub helm: Helm,
    pub ignore: Vec<Ignore>,
    pub correct_drift: Option<bool>,
}

#[derive(Clone, Default)]
pub(super) struct Helm {
    pub chart: Option<String>,
    pub repo: Option<String>,
    pub version: Option<String>,
    pub release_name: Option<String>,
    /// Weakest first.
    pub layers: Vec<Layer>,
    pub template_values: Labels,
    pub values_from: Vec<ValuesFrom>,
    pub is_verbatim: bool,
    pub timeout: Option<Duration>,
}

#[derive(Clone)]
pub(super) enum Layer {
    Inline(Values),
    File(PathBuf),
}

impl Options {
    pub fn read(fields: &mut Fields, folder: &Path) -> Result<Self> {
        let mut options = Self {
            default_namespace: fields.text("defaultNamespace")?,
            namespace: fields.text("namespace")?,
            home: HomeMetadata {
                labels: fields.labels("namespaceLabels")?,
                annotations: fields.labels("namespaceAnnotations")?,
            },
            ..Self::default()
        };
        if let Some(mut yaml) = fields.section("yaml")? {
            options.overlays = yaml.texts("overlays")?;
        }
        if let Some(mut kustomize) = fields.section("kustomize")? {
            options.kustomize_dir = kustomize.text("dir")?;
        }
        if let Some(mut helm) = fields.section("helm")? {
            options.helm = Helm::read(&mut helm, folder)?;
        }
        if let Some(mut diff) = fields.section("diff")? {
            for mut patch in diff.sections("comparePatches")? {
                options.ignore.extend(ignored(&mut patch)?);
            }
        }
        if let Some(mut drift) = fields.section("correctDrift")? {
            options.correct_drift = Some(drift.flag("enabled")?);
        }
        Ok(options)
    }

    #[must_use]
    pub fn with(mut self, over: &Self) -> Self {
        let over = over.clone();
        self.default_namespace = over.default_namespace.or(self.default_namespace);
        self.namespace = over.namespace.or(self.namespace);
        self.home.labels.extend(over.home.labels);
        self.home.annotations.extend(over.home.annotations);
        self.overlays.extend(over.overlays);
        self.kustomize_dir = over.kustomize_dir.or(self.kustomize_dir);
        self.helm = self.helm.with(over.helm);
        self.ignore.extend(over.ignore);
        self.correct_drift = over.correct_drift.or(self.correct_drift);
        self
    }

    pub fn values_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.helm.layers.iter().filter_map(|layer| match layer {
            Layer::File(file) => Some(file),
            Layer::Inline(_) => None,
        })
    }
}

impl Helm {
    fn read(fields: &mut Fields, folder: &Path) -> Result<Self> {
        let files = fields.texts("valuesFiles")?.into_iter();
        let files = files.map(|file| Layer::File(super::within(folder, &file)));
        let mut values_from = Vec::new();
        for mut entry in fields.sections("valuesFrom")? {
            for (key, is_secret) in [("configMapKeyRef", false), ("secretKeyRef", true)] {
                if let Some(mut reference) = entry.section(key)? {
                    values_from.push(ValuesFrom {
                        is_secret,
                        namespace: reference.text("namespace")?,
                        name: reference.text("name")?.unwrap_or_default(),
                        key: reference.text("key")?.unwrap_or("values.yaml".to_owned()),
                    });
                }
            }
        }
        let seconds = fields.parsed("timeoutSeconds", "a whole number", |it| {
            it.parse::<i32>().ok()
        })?;
        let seconds = seconds
            .and_then(|it| u64::try_from(it).ok())
            .filter(|it| *it > 0);
        Ok(Self {
            chart: fields.text("chart")?,
            repo: fields.text("repo")?,
            version: fields.text("version")?,
            release_name: fields.text("releaseName")?,
            layers: std::iter::once(Layer::Inline(fields.map("values")?))
                .chain(files)
                .collect(),
            template_values: fields.labels("templateValues")?,
            values_from,
            is_verbatim: fields.flag("disablePreProcess")?,
            timeout: seconds.map(Duration::from_secs),
        })
    }

    fn with(mut self, over: Self) -> Self {
        self.chart = over.chart.or(self.chart);
        self.repo = over.repo.or(self.repo);
        self.version = over.version.or(self.version);
        self.release_name = over.release_name.or(self.release_name);
        self.layers.extend(over.layers);
        self.template_values.extend(over.template_values);
        self.values_from.extend(over.values_from);
        self.is_verbatim |= over.is_verbatim;
        self.timeout = over.timeout.or(self.timeout);
        self
    }
}

/// The rules for one entry of `comparePatches`.
fn ignored(patch: &mut Fields) -> Result<Vec<Ignore>> {
    // A rule holds for every version of a kind.
    patch.text("apiVersion")?;
    let mut part = |key| {
        Ok(patch
            .text(key)?
            .filter(|it| it != ".*")
            .unwrap_or("*".to_owned()))
    };
    let [kind, namespace, name]: [Result<String>; 3] = ["kind", "namespace", "name"].map(&mut part);
    let (kind, namespace, name) = (kind?, namespace?, name?);

    let mut pointers = patch.texts("jsonPointers")?;
    for mut operation in patch.sections("operations")? {
        match (
            operation.text("op")?.unwrap_or_default().as_str(),
            operation.text("path")?,
        ) {
            ("remove", Some(pointer)) => pointers.push(pointer),
            (other, _) => operation.pass_over(&format!("op: {other}")),
        }
    }
    let is_plain = name == "*"
        || name
            .chars()
            .all(|c| c.is_alphanumeric() || "-._".contains(c));
    if !is_plain {
        patch.pass_over(&format!("name: {name}"));
        return Ok(Vec::new());
    }
    let rule = |pointer: &String| {
        let rule = format!("{kind}/{namespace}/{name}:{pointer}").parse().ok();
        if rule.is_none() {
            patch.pass_over(&format!("path: {pointer}"));
        }
        rule
    };
    Ok(pointers.iter().filter_map(rule).collect())
}
