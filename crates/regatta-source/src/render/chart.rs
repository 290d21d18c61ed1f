//! Gets a chart ready for Helm, and turns what Helm prints into documents that know their template.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use regatta_core::digest::Digest;
use regatta_core::object::text;
use regatta_core::origin::{Origin, Place};
use regatta_core::{Error, Result};
use serde_json::Value;

use super::habits::Habits;
use super::helm::{self, Template};
use super::package::{DEEPEST, Dependency, Package};
use crate::bounds;
use crate::manifests::{self, Written};
use crate::program::Scratch;
use crate::recipe::Chart;
use crate::yaml::{self, Document};

const HEADER: &str = "---\n# Source: ";
const TEST_EVENTS: [&str; 3] = ["test", "test-success", "test-failure"];

/// A chart with all of its dependencies.
pub(super) struct Prepared {
    pub digest: Digest,
    pub habits: Habits,
    /// Those that its `crds/` bring.
    pub api_versions: BTreeSet<String>,
    /// What errors call it.
    shown: PathBuf,
    files: Files,
    /// They are shown only if Helm fails.
    flaws: Vec<Error>,
    notes: Vec<String>,
}

enum Files {
    InPlace(PathBuf),
    /// It was pulled, or is not all and only what its folder has. The user's folder is never written to.
    Copied(Scratch),
}

impl Prepared {
    pub fn new(chart: &Chart) -> Result<Self> {
        let mut package = fetch(chart)?;
        let is_whole = package.missing().is_empty();
        complete(&mut package, chart, 0)?;
        let files = match chart {
            // Helm would follow any link in the folder.
            Chart::Local(path) if is_whole && !bounds::are_set() => {
                let path = std::path::absolute(path);
                Files::InPlace(path.map_err(|error| manifests::unreadable(&error))?)
            }
            _ => {
                let copy = Scratch::new()?;
                for (file, content) in &package.0 {
                    // It has had its effect, and does not apply to what came from archives.
                    if file != Path::new(".helmignore") && bounds::helm::may_have(file, content) {
                        copy.write(file, content)?;
                    }
                }
                Files::Copied(copy)
            }
        };
        let templates = (package.0.iter()).filter(|(file, _)| !file.ends_with("README.md"));
        let shown = shown(chart);
        Ok(Self {
            digest: package.digest(),
            habits: templates
                .map(|(_, content)| Habits::of_text(&String::from_utf8_lossy(content)))
                .collect(),
            api_versions: package.api_versions(),
            flaws: package.flaws(&shown),
            notes: package.remarks(&shown),
            shown,
            files,
        })
    }

    /// The objects and the hooks, without the tests.
    pub fn render(&self, template: &Template) -> Result<Written> {
        let first = self.render_once(template.clone())?;
        let is_unserved = |api: &str| is_built_in(api) && !template.api_versions.contains(api);
        if !template.api_versions.contains("v1") || !apis(&first).any(is_unserved) {
            return Ok(first);
        }
        // The chart may have been misled by Helm's own list. The cluster's has no kinds that are yet
        // to come, so it stands in only if it mends the render and takes none of those away.
        let second = self.render_once(Template {
            discovers: true,
            ..template.clone()
        });
        let custom = |written: &Written| apis(written).filter(|api| !is_built_in(api)).count();
        let is_better =
            |second: &Written| !apis(second).any(is_unserved) && custom(second) >= custom(&first);
        Ok(second.ok().filter(is_better).unwrap_or(first))
    }

    fn render_once(&self, template: Template) -> Result<Written> {
        let path = match &self.files {
            Files::InPlace(path) => path,
            Files::Copied(copy) => copy.path(),
        };
        let printed = template.run(path);
        let printed = printed.map_err(|error| {
            let refusal = error.at(&manifests::place(&self.shown));
            self.flaws.iter().cloned().fold(refusal, Error::and)
        })?;

        let mut written = Written {
            notes: self.notes.clone(),
            ..Written::default()
        };
        for part in format!("\n{printed}")
            .split_inclusive(&format!("\n{HEADER}"))
            .skip(1)
        {
            let part = part.strip_suffix(HEADER).unwrap_or(part);
            let (source, body) = part.split_once('\n').unwrap_or((part, ""));
            // The path starts with the chart's name, which need not be that of its folder.
            let file = source.split_once('/').map_or(source, |(_, file)| file);
            written.add(documents(body, &manifests::place(&self.shown.join(file))))?;
        }
        written.documents.retain(|document| {
            hook_events(&document.value)
                .is_none_or(|mut events| events.any(|event| !TEST_EVENTS.contains(&&*event)))
        });
        Ok(written)
    }
}

fn apis(written: &Written) -> impl Iterator<Item = &str> {
    (written.documents.iter()).filter_map(|document| document.value["apiVersion"].as_str())
}

fn is_built_in(api: &str) -> bool {
    let (group, _) = api.split_once('/').unwrap_or_default();
    !group.contains('.') || group.ends_with(".k8s.io")
}

/// `None` for an object that is no hook.
pub(super) fn hook_events(object: &Value) -> Option<impl Iterator<Item = String>> {
    let events = text(
        object
            .pointer("/metadata/annotations")?
            .get("helm.sh/hook")?,
    );
    Some(events.split(',').map(|event| event.trim().to_lowercase()))
}

/// Lines of the output are not those of the template, so only the file is kept.
fn documents(body: &str, place: &Place) -> Result<Vec<Document>> {
    let read = yaml::read(&place.file, body.as_bytes(), &mut Vec::new());
    let mut documents = read.map_err(|error| {
        let message = error
            .problems()
            .iter()
            .map(|problem| problem.message.as_str());
        Error::new(format!(
            "in what it renders, {}",
            message.collect::<String>()
        ))
        .at(place)
        .hint("look at the output of `helm template`")
    })?;
    for document in &mut documents {
        document.origin = Origin::new(place.clone(), Vec::new());
    }
    Ok(documents)
}

fn shown(chart: &Chart) -> PathBuf {
    match chart {
        Chart::Local(path) | Chart::Partial { folder: path, .. } => path.clone(),
        Chart::Remote { chart, .. } => chart.into(),
    }
}

fn fetch(chart: &Chart) -> Result<Package> {
    match chart {
        Chart::Local(path) => Package::read(path, |_| true),
        Chart::Partial { folder, files } => Package::read(folder, |file| files.contains(file)),
        Chart::Remote {
            chart,
            repo,
            version,
        } => {
            let folder = Scratch::new()?;
            let archive = helm::pull(chart, repo.as_deref(), version.as_deref(), &folder);
            let name = chart.rsplit('/').next().unwrap_or_default();
            let archive = archive.map_err(|error| {
                error.context(format!("cannot fetch the chart {name}")).hint(
                    "check its name and version; log in with `helm repo add` or `helm registry login`",
                )
            })?;
            Package::read(&archive, |_| true)
        }
    }
}

/// Adds what `helm dependency build` would, without its need for repositories to have been added.
fn complete(package: &mut Package, chart: &Chart, depth: usize) -> Result<()> {
    let mut added = BTreeSet::new();
    for Dependency {
        name,
        repository,
        version,
    } in package.missing()
    {
        let local = repository.strip_prefix("file://");
        let subchart =
            match (chart, local) {
                (Chart::Local(folder) | Chart::Partial { folder, .. }, Some(path))
                    if folder.is_dir() && depth < DEEPEST =>
                {
                    Chart::Local(folder.join(path))
                }
                (Chart::Local(_) | Chart::Partial { .. }, None) if !repository.is_empty() => {
                    Chart::Remote {
                        chart: name,
                        repo: Some(repository),
                        version,
                    }
                }
                _ => {
                    return Err(Error::new(format!("the dependency {name} is not in charts/"))
                    .at(&manifests::place(&shown(chart)))
                    .hint("check its `repository`, and that it does not lead back to this chart"));
                }
            };
        let mut files = fetch(&subchart)?;
        complete(&mut files, &subchart, depth + 1)?;
        // Several aliases may stand for one subchart.
        let digest = files.digest();
        if added.insert(digest) {
            let folder = Path::new("charts").join(digest.to_string());
            let files = files.0.into_iter();
            package
                .0
                .extend(files.map(|(file, content)| (folder.join(file), content)));
        }
    }
    Ok(())
}
