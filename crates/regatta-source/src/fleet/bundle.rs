//! One folder with a `fleet.yaml`, as the definition of an app.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use regatta_core::digest::{Digest, Digester};
use regatta_core::origin::Place;
use regatta_core::target::Target;
use regatta_core::{Error, Result};

use super::matcher::Matcher;
use super::options::{Helm, Layer, Options};
use super::{layout, overlays, templates, within};
use crate::manifests;
use crate::project::{Definition, Vars};
use crate::recipe::{
    CHART_FILE, Chart, KUSTOMIZATIONS, Kustomization, Location, Patch, Recipe, Source,
};
use crate::render::Renderer;
use crate::render::memo::Memo;
use crate::tree::{self, Dialect};
use crate::values::{self, Values};

pub(super) struct Bundle {
    pub name: String,
    pub folder: PathBuf,
    pub place: Place,
    pub options: Options,
    pub customizations: Vec<Customization>,
    /// Every customization that matches applies, and not only the first.
    pub takes_all_matches: bool,
    /// Of the keys that decide what a target gets.
    pub digest: Digest,
    pub cache: Cache,
}

pub(super) struct Customization {
    pub matcher: Matcher,
    pub is_left_out: bool,
    pub options: Options,
}

#[derive(Default)]
pub(super) struct Cache {
    files: OnceLock<Result<Vec<PathBuf>>>,
    /// By the positions of the customizations that apply.
    recipes: Memo<Vec<usize>, Result<Arc<Recipe>>>,
}

impl Bundle {
    pub fn goes_to(&self, target: &Target) -> bool {
        let mut matches = self.matches(target).into_iter();
        !matches.any(|at| self.customizations[at].is_left_out)
    }

    /// The bundle's own options, and those with each one customization.
    pub fn variants(&self) -> impl Iterator<Item = Options> {
        let deployed = self.customizations.iter().filter(|it| !it.is_left_out);
        let each = deployed.map(|it| self.options.clone().with(&it.options));
        std::iter::once(self.options.clone()).chain(each)
    }

    fn matches(&self, target: &Target) -> Vec<usize> {
        let all = (0..self.customizations.len())
            .filter(|&at| self.customizations[at].matcher.matches(target));
        all.take(if self.takes_all_matches {
            usize::MAX
        } else {
            1
        })
        .collect()
    }

    fn options(&self, matches: &[usize]) -> Options {
        let each = matches.iter().map(|&at| &self.customizations[at].options);
        each.fold(self.options.clone(), Options::with)
    }

    fn locate(&self, options: &Options) -> Location {
        let namespace = options
            .namespace
            .as_ref()
            .or(options.default_namespace.as_ref());
        Location {
            release_name: options
                .helm
                .release_name
                .as_ref()
                .unwrap_or(&self.name)
                .clone(),
            namespace: Some(namespace.map_or("default", String::as_str).to_owned()),
        }
    }

    /// Paths within the folder, without those of other bundles and those that only configure this one.
    fn files(&self) -> Result<&[PathBuf]> {
        let files = self.cache.files.get_or_init(|| {
            let mut files = tree::files(&self.folder, Dialect::Fleet)?;
            let is_a_bundle = |file: &&PathBuf| layout::is_a_bundle(&self.folder.join(file));
            let nested = files
                .iter()
                .filter(is_a_bundle)
                .filter_map(|file| file.parent());
            let nested: Vec<PathBuf> = nested
                .filter(|it| *it != Path::new(""))
                .map(Path::to_owned)
                .collect();
            let variants: Vec<Options> = self.variants().collect();
            files.retain(|file| {
                let path = self.folder.join(file);
                !(nested.iter().any(|folder| file.starts_with(folder))
                    || manifests::is_no_manifest(&path)
                    || variants
                        .iter()
                        .flat_map(Options::values_files)
                        .any(|it| *it == path))
            });
            Ok(files)
        });
        files.as_deref().map_err(Error::clone)
    }

    /// As in Fleet, hidden files and charts that lie among them do not count.
    fn manifests(&self) -> Result<Vec<&Path>> {
        let files = self.files()?.iter().map(PathBuf::as_path);
        // A link that is broken may have led to a folder, whose objects would be pruned.
        for link in files.clone().filter(|it| it.extension().is_none()) {
            let link = self.folder.join(link);
            crate::bounds::check(&link)?;
            link.metadata()
                .map_err(|it| manifests::unreadable(&it).at(&manifests::place(&link)))?;
        }
        let charts = files.clone().filter(|file| file.ends_with(CHART_FILE));
        let charts: Vec<&Path> = charts.filter_map(Path::parent).collect();
        let counts = |file: &&Path| {
            manifests::has_manifest_extension(file)
                && !tree::is_hidden(file)
                && !charts.iter().any(|chart| file.starts_with(chart))
        };
        Ok(files.filter(counts).collect())
    }

    fn contents(&self, files: &[impl AsRef<Path>]) -> Result<Digest> {
        let mut digester = Digester::default();
        for file in files.iter().map(AsRef::as_ref) {
            let content = tree::read(&self.folder.join(file))?;
            if !(tree::is_hidden(file) || manifests::is_a_saved_plan(&content)) {
                digester
                    .text(&file.to_string_lossy())
                    .digest(Digest::of_bytes(&content));
            }
        }
        Ok(digester.finish())
    }

    pub fn chart(&self, helm: &Helm) -> Result<Option<Chart>> {
        let remote = |chart: &String, repo: Option<&String>| Chart::Remote {
            chart: chart.clone(),
            repo: repo.cloned(),
            version: helm.version.clone(),
        };
        let has_a_scheme = |it: &String| {
            ["oci://", "https://", "http://"]
                .iter()
                .any(|scheme| it.starts_with(scheme))
        };
        let path = match (&helm.chart, &helm.repo) {
            (Some(chart), _) if has_a_scheme(chart) => return Ok(Some(remote(chart, None))),
            (Some(chart), Some(repo)) => return Ok(Some(remote(chart, Some(repo)))),
            (None, Some(repo)) => return Ok(Some(remote(repo, None))),
            (Some(chart), None) => within(&self.folder, chart),
            (None, None) if self.folder.join(CHART_FILE).is_file() => self.folder.clone(),
            (None, None) => return Ok(None),
        };
        crate::bounds::check(&path)?;
        if !path.exists() {
            return Err(
                Error::new(format!("there is no chart at {}", path.display()))
                    .hint("name a folder, a chart in a `repo`, or an oci:// or https:// address"),
            );
        }
        let has_rules = || Ok(self.files()?.iter().any(|it| it.ends_with(".fleetignore")));
        let is_inside = path.starts_with(&self.folder) && !path.iter().any(|it| it == "..");
        if !(path.is_dir() && is_inside && has_rules()?) {
            return Ok(Some(Chart::Local(path)));
        }
        let kept = tree::files(&self.folder, Dialect::Fleet)?.into_iter();
        let files =
            kept.filter_map(|it| Some(self.folder.join(it).strip_prefix(&path).ok()?.to_owned()));
        Ok(Some(Chart::Partial {
            files: files.collect(),
            folder: path,
        }))
    }

    /// The folder of the kustomization, within the bundle.
    pub fn kustomization(&self, options: &Options) -> Option<PathBuf> {
        let dir = within(
            Path::new(""),
            options.kustomize_dir.as_deref().unwrap_or_default(),
        );
        let has = |name: &&str| self.folder.join(&dir).join(name).is_file();
        KUSTOMIZATIONS.iter().any(has).then_some(dir)
    }

    fn source(&self, options: &Options) -> Result<(Source, Vec<Patch>, Option<Kustomization>)> {
        match (
            self.chart(&options.helm)?,
            self.kustomization(options),
            &options.kustomize_dir,
        ) {
            (Some(chart), None, _) => Ok((Source::Chart(chart), Vec::new(), None)),
            (Some(chart), Some(dir), _) => {
                let kustomization = Kustomization {
                    root: self.folder.clone(),
                    files: self.files()?.into(),
                    digest: self.contents(self.files()?)?,
                    dir,
                };
                Ok((Source::Chart(chart), Vec::new(), Some(kustomization)))
            }
            (None, Some(dir), _) => {
                Ok((Source::Kustomize(self.folder.join(dir)), Vec::new(), None))
            }
            // Fleet would apply every file of the bundle, those of all overlays at once.
            (None, None, Some(dir)) => {
                Err(Error::new(format!("there is no kustomization in {dir}"))
                    .hint("correct `kustomize.dir`"))
            }
            (None, None, None) => {
                let (files, patches) =
                    overlays::resolve(&self.folder, &self.manifests()?, &options.overlays)?;
                Ok((Source::Files(files), patches, None))
            }
        }
    }

    /// All but the templates, which differ between targets with the same customizations.
    fn draft(&self, options: &Options) -> Result<Recipe> {
        let (source, patches, kustomization) = self.source(options)?;
        let mut recipe = Recipe::new(source, self.locate(options));
        if matches!(recipe.source, Source::Chart(_)) {
            recipe.values = merged(&options.helm.layers)?;
            recipe.values_from.clone_from(&options.helm.values_from);
        }
        Ok(Recipe {
            home: options.home.clone(),
            kustomization,
            patches,
            confinement: options.namespace.clone(),
            ignore: options.ignore.clone(),
            correct_drift: options.correct_drift == Some(true),
            timeout: options.helm.timeout,
            ..recipe
        })
    }
}

impl Definition for Bundle {
    fn location(&self, target: &Target, _: &Vars) -> Result<Location> {
        Ok(self.locate(&self.options(&self.matches(target))))
    }

    fn recipe(&self, target: &Target, _: &Vars, _: &Renderer) -> Result<Recipe> {
        let here = |error: Error| error.at(&self.place);
        let matches = self.matches(target);
        let options = self.options(&matches);
        let draft = self
            .cache
            .recipes
            .get(&matches, || self.draft(&options).map(Arc::new));
        let mut recipe = Recipe::clone(&*draft.map_err(here)?);
        if matches!(recipe.source, Source::Chart(_)) {
            recipe.values = templates::fill(recipe.values, &options.helm, target).map_err(here)?;
        }
        Ok(recipe)
    }

    /// A file that is missing or broken fails only the targets that need it, so it counts as empty.
    fn version(&self, _: &Vars, renderer: &Renderer) -> Result<Option<Digest>> {
        let mut digester = Digester::default();
        digester.digest(self.digest);
        let mut has_manifests = false;
        for options in self.variants() {
            let values = options
                .values_files()
                .filter_map(|file| values::read(file).ok());
            digester.json(&values.collect());
            let Ok((source, _, kustomization)) = self.source(&options) else {
                has_manifests |= !options.overlays.is_empty();
                continue;
            };
            let digest = match source {
                Source::Files(_) => {
                    has_manifests = true;
                    None
                }
                // A network's failure would come and go, and the version with it.
                Source::Chart(Chart::Remote { .. }) => Some(
                    renderer
                        .digest(&source)
                        .map_err(|error| error.at(&self.place))?,
                ),
                _ => renderer.digest(&source).ok(),
            };
            let digests = digest.into_iter().chain(kustomization.map(|it| it.digest));
            digests.fold(&mut digester, Digester::digest);
        }
        if has_manifests {
            digester.digest(self.contents(&self.manifests()?)?);
        }
        Ok(Some(digester.finish()))
    }
}

fn merged(layers: &[Layer]) -> Result<Values> {
    let mut merged = Values::new();
    for layer in layers {
        let over = match layer {
            Layer::Inline(values) => values.clone(),
            Layer::File(file) => values::read(file)?,
        };
        values::merge(&mut merged, over);
    }
    Ok(merged)
}
