//! All that decides what one release gets, once overrides and expressions have had their effect.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use regatta_core::Result;
use regatta_core::desired::HomeMetadata;
use regatta_core::digest::Digest;
use regatta_core::ignore::Ignore;
use regatta_core::mask::Secret;
use regatta_core::reference::Formula;
use serde_json::{Map, Value};

use crate::{bounds, compose, manifests};

pub(crate) const CHART_FILE: &str = "Chart.yaml";
pub(crate) const KUSTOMIZATIONS: [&str; 3] =
    ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// Its values may be secret, so it cannot be printed.
#[derive(Clone)]
pub struct Recipe {
    pub source: Source,
    pub location: Location,
    pub home: HomeMetadata,
    /// A chart's values, merged. A null removes the chart's own default.
    pub values: Map<String, Value>,
    /// Helm's `--set` arguments, which it lays over `values`.
    pub set: Vec<String>,
    /// Values on the cluster, which are laid over the others in order.
    pub values_from: Vec<ValuesFrom>,
    pub kustomization: Option<Kustomization>,
    /// Applied to the rendered objects, in order.
    pub patches: Vec<Patch>,
    /// The namespace that every object is moved to.
    pub confinement: Option<String>,
    /// The variables of `${{ }}` in the objects. `None` leaves the objects as they are.
    pub variables: Option<Map<String, Value>>,
    pub ignore: Vec<Ignore>,
    pub secrets: Vec<Secret>,
    /// What to do about each secret that could not be had, should an object turn out to need it.
    pub unset_secrets: BTreeMap<String, String>,
    pub correct_drift: bool,
    /// Instead of the default of `--timeout`.
    pub timeout: Option<Duration>,
}

/// What is needed to find a release without rendering it.
#[derive(Clone, Debug, PartialEq)]
pub struct Location {
    /// Helm's name for the release, or the name of the Compose project.
    pub release_name: String,
    pub namespace: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Source {
    /// A file, a folder or standard input.
    Manifests(PathBuf),
    /// These files, less the documents that have no `kind`.
    Files(Vec<PathBuf>),
    Kustomize(PathBuf),
    Chart(Chart),
    Compose(compose::Files, compose::Options),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Chart {
    /// A folder or an archive.
    Local(PathBuf),
    /// Only these files within the folder.
    Partial {
        folder: PathBuf,
        files: BTreeSet<PathBuf>,
    },
    /// A name in the repository `repo` or, without one, an `oci://` or `https://` address.
    Remote {
        chart: String,
        repo: Option<String>,
        version: Option<String>,
    },
}

/// One that takes a chart's objects as its first resources.
#[derive(Clone)]
pub struct Kustomization {
    pub root: PathBuf,
    /// Its folder within `root`.
    pub dir: PathBuf,
    /// All within `root` that it may refer to.
    pub files: Arc<[PathBuf]>,
    /// Of those files.
    pub digest: Digest,
}

/// A key of a `ConfigMap` or a Secret that holds values as YAML.
#[derive(Clone, Debug)]
pub struct ValuesFrom {
    pub is_secret: bool,
    /// `None` for the release's own.
    pub namespace: Option<String>,
    pub name: String,
    pub key: String,
}

/// An entry of Kustomize's `patches`: a strategic merge patch, or a list of JSON patch operations.
#[derive(Clone)]
pub struct Patch {
    pub target: Option<Map<String, Value>>,
    pub patch: Value,
    /// For the fields of `patch` that read other objects.
    pub formulas: Vec<Formula>,
    pub place: regatta_core::origin::Place,
}

impl Source {
    /// What the files at `path` are. A chart's or a kustomization's own file stands for its folder.
    pub fn detect(path: &Path) -> Result<Self> {
        if path == Path::new(manifests::STANDARD_INPUT) {
            return Ok(Self::Manifests(path.to_owned()));
        }
        bounds::check(path)?;
        let found = path.metadata();
        let found =
            found.map_err(|error| manifests::unreadable(&error).at(&manifests::place(path)))?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let folder_with = |names: &[&str]| {
            if found.is_dir() {
                let has_one = names.iter().any(|name| path.join(name).is_file());
                return has_one.then(|| path.to_owned());
            }
            let parent = path.parent().filter(|parent| *parent != Path::new(""));
            (names.contains(&&*name)).then(|| parent.unwrap_or(Path::new(".")).to_owned())
        };
        let is_archive = found.is_file()
            && [".tgz", ".tar.gz"]
                .iter()
                .any(|end| name.to_lowercase().ends_with(end));

        Ok(if is_archive {
            Self::Chart(Chart::Local(path.to_owned()))
        } else if let Some(files) = compose::Files::find(path) {
            Self::Compose(files, compose::Options::default())
        } else if let Some(folder) = folder_with(&[CHART_FILE]) {
            Self::Chart(Chart::Local(folder))
        } else if let Some(folder) = folder_with(&KUSTOMIZATIONS) {
            Self::Kustomize(folder)
        } else {
            Self::Manifests(path.to_owned())
        })
    }
}

impl Recipe {
    pub fn is_chart(&self) -> bool {
        matches!(self.source, Source::Chart(_))
    }

    pub fn new(source: Source, location: Location) -> Self {
        Self {
            source,
            location,
            home: HomeMetadata::default(),
            values: Map::new(),
            set: Vec::new(),
            values_from: Vec::new(),
            kustomization: None,
            patches: Vec::new(),
            confinement: None,
            variables: None,
            ignore: Vec::new(),
            secrets: Vec::new(),
            unset_secrets: BTreeMap::new(),
            correct_drift: false,
            timeout: None,
        }
    }
}
