//! Writes a first `regatta.yaml` from what a folder holds and the contexts that there are.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use regatta_core::object::{items, text};
use regatta_core::printable;
use regatta_core::{Error, Result};
use serde_json::Value;
use walkdir::WalkDir;

use super::reader::{FLEET_NAMES, OWN_NAMES, file_named};
use super::{Surroundings, targets};
use crate::recipe::{KUSTOMIZATIONS, Source};
use crate::{manifests, scalar};

const DEEPEST: usize = 6;
/// Folders that hold other people's files, or ones that are not meant to be deployed.
const PASSED_OVER: [&str; 5] = ["node_modules", "target", "testdata", "vendor", "venv"];
/// Names that say what a folder is, and not what is in it.
const GENERIC: &str = "base bases chart charts compose deploy deployment docker environments envs \
    helm k8s kubernetes kustomize manifests overlays";

const ROLLOUT: &str = "\
# Without `rollout`, one target goes first, and then the rest, 25% at a time.
# rollout:
#   waves:
#     - {name: staging, where: env=staging}
#     - {name: canary, take: 1, soak: 10m}
#     - {name: rest, parallel: 25%, approval: true}
";

/// An app that the folder seems to hold.
struct Candidate {
    /// Within the folder.
    path: PathBuf,
    source: Source,
    /// Kustomize folders on the same base, of which a target should get only one.
    alternatives: Vec<PathBuf>,
}

/// The text of a first `regatta.yaml` for `folder`. It fails if there is one already.
pub fn draft(folder: &Path, surroundings: &Surroundings) -> Result<String> {
    if let Some(file) = file_named(folder, &OWN_NAMES) {
        return Err(Error::new("this file is there already")
            .at(&manifests::place(&file))
            .hint("edit it, or move it away to start again"));
    }
    let whole = (folder.read_dir().and_then(|_| folder.canonicalize()))
        .map_err(|error| manifests::unreadable(&error).at(&manifests::place(folder)))?;
    let name = label(&whole.file_name().unwrap_or_default().to_string_lossy());
    let is_fleet = folders(folder).any(|it| file_named(&it, &FLEET_NAMES).is_some());
    let candidates = if is_fleet {
        Vec::new()
    } else {
        candidates(folder)
    };

    let is_compose = |it: &Candidate| matches!(it.source, Source::Compose(..));
    let wants_hosts = candidates.iter().any(is_compose);
    let wants_cluster = candidates.is_empty() || !candidates.iter().all(is_compose);
    let sections = [
        format!(
            "# Releases are marked with this name. Give each project its own, and keep it.\nname: {}\n",
            word(&name)
        ),
        target_section(surroundings, wants_cluster, wants_hosts),
        if is_fleet {
            "# With no `apps`, the Fleet bundles in this folder are the apps.\n".to_owned()
        } else {
            app_section(&candidates, &name)
        },
        ROLLOUT.to_owned(),
    ];
    Ok(sections.join("\n"))
}

/// Only what is current is active, so that the first `apply` reaches nothing unexpected.
fn target_section(surroundings: &Surroundings, wants_cluster: bool, wants_hosts: bool) -> String {
    let (names, current) = match surroundings {
        Surroundings::Contexts { names, current } => (&names[..], current.as_ref()),
        Surroundings::Offline(_) | Surroundings::Only(_) => (&[][..], None),
    };
    let current = current.filter(|_| wants_cluster);
    let entry = |name: &str| format!("{0}: {{context: {0}, labels: {{}}}}", word(name));
    let mut active = Vec::from_iter(current.map(|name| entry(name)));
    if wants_hosts {
        active.push(format!(
            "{}: {{hosts: []}}  # the current Docker context, or such as [ssh://deploy@box-1]",
            targets::docker_name(current)
        ));
    }
    let others = names
        .iter()
        .filter(|name| wants_cluster && Some(*name) != current);
    let mut others: Vec<String> = others.map(|name| entry(name)).collect();
    if wants_cluster && current.is_none() && others.is_empty() {
        others.push(entry("staging"));
    }

    let mut lines = vec![
        "# Where the apps go. Labels such as `env: prod` are for `where` to pick by.".to_owned(),
    ];
    if active.is_empty() {
        lines.push("# targets:".to_owned());
        lines.extend(others.iter().map(|entry| format!("#   {entry}")));
    } else {
        lines.push("targets:".to_owned());
        lines.extend(active.iter().map(|entry| format!("  {entry}")));
        lines.extend(others.iter().map(|entry| format!("  # {entry}")));
    }
    lines.join("\n") + "\n"
}

fn app_section(candidates: &[Candidate], project: &str) -> String {
    let mut lines = vec![
        "# An app goes to every target that can run it, unless it has a `where`.".to_owned(),
        "apps:".to_owned(),
    ];
    if candidates.is_empty() {
        lines.extend(["  # web:", "  #   path: ./web"].map(str::to_owned));
    }
    let mut taken = BTreeSet::new();
    for candidate in candidates {
        let stem = candidate.name().unwrap_or_else(|| project.to_owned());
        let numbered = (2..=candidates.len()).map(|number| format!("{stem}-{number}"));
        let mut names = std::iter::once(stem.clone()).chain(numbered);
        let name = names
            .find(|it| taken.insert(it.clone()))
            .unwrap_or(stem.clone());
        let what = match candidate.source {
            Source::Manifests(_) | Source::Files(_) => "manifests",
            Source::Kustomize(_) => "Kustomize",
            Source::Chart(_) => "a Helm chart",
            Source::Compose(..) => "Compose",
        };
        lines.push(format!("  {}:", word(&name)));
        lines.push(format!("    path: {}  # {what}", path(&candidate.path)));
        if !candidate.alternatives.is_empty() {
            lines.push("    # overrides:".to_owned());
        }
        for overlay in &candidate.alternatives {
            let env = label(&overlay.file_name().unwrap_or_default().to_string_lossy());
            let path = path(overlay);
            lines.push(format!("    #   - {{where: env={env}, path: {path}}}"));
        }
    }
    lines.join("\n") + "\n"
}

impl Candidate {
    fn name(&self) -> Option<String> {
        let is_generic = |name: &String| GENERIC.split_whitespace().any(|it| it == name);
        let path = match self.source {
            Source::Manifests(ref it) if it.is_file() => self.path.with_extension(""),
            _ => self.path.clone(),
        };
        let names: Vec<String> = path.iter().map(|it| label(&it.to_string_lossy())).collect();
        let before_overlays = names.into_iter().take_while(|name| name != "overlays");
        before_overlays.filter(|name| !is_generic(name)).last()
    }
}

fn folders(root: &Path) -> impl Iterator<Item = PathBuf> {
    let walk = WalkDir::new(root).max_depth(DEEPEST).sort_by_file_name();
    let is_wanted = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let is_passed_over = name.starts_with('.') || PASSED_OVER.contains(&&*name);
        entry.depth() == 0 || (entry.file_type().is_dir() && !is_passed_over)
    };
    let entries = walk.into_iter().filter_entry(is_wanted).flatten();
    entries.map(walkdir::DirEntry::into_path)
}

fn candidates(root: &Path) -> Vec<Candidate> {
    let mut found: Vec<(PathBuf, Source)> = Vec::new();
    for folder in folders(root) {
        // Compose and Kustomize name their files, so there may be other apps below them.
        let is_claimed = found.iter().any(|(outer, source)| {
            matches!(source, Source::Chart(_) | Source::Manifests(_)) && folder.starts_with(outer)
        });
        match Source::detect(&folder) {
            _ if is_claimed => {}
            Ok(Source::Manifests(_)) => found.extend(
                (manifests_in(&folder).into_iter()).map(|it| (it.clone(), Source::Manifests(it))),
            ),
            source => found.extend(source.ok().map(|source| (folder, source))),
        }
    }

    let inside = |path: &Path| path.strip_prefix(root).unwrap_or(path).to_owned();
    let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let kustomizations: BTreeMap<PathBuf, Option<Vec<PathBuf>>> = (found.iter())
        .filter(|(_, source)| matches!(source, Source::Kustomize(_)))
        .map(|(folder, _)| (folder.clone(), bases(folder)))
        .collect();
    let bases_of = |folder: &Path| kustomizations.get(folder).into_iter().flatten().flatten();
    let is_a_part = |path: &Path, source: &Source| match source {
        Source::Kustomize(_) => {
            let mut all_bases = kustomizations.values().flatten().flatten();
            kustomizations[path].is_none() || all_bases.any(|base| *base == real(path))
        }
        Source::Compose(..) => false,
        _ => kustomizations.keys().any(|folder| path.starts_with(folder)),
    };

    // The first of several overlays is the active one, which had better not be production's.
    found.retain(|(path, source)| !is_a_part(path, source));
    found.sort_by_key(|(path, _)| {
        path.file_name()
            .is_some_and(|it| it.to_string_lossy().contains("prod"))
    });
    let mut candidates: Vec<Candidate> = Vec::new();
    for (path, source) in found {
        let shares_a_base = |other: &&mut Candidate| {
            let other = root.join(&other.path);
            other.parent() == path.parent()
                && bases_of(&other).any(|base| bases_of(&path).any(|own| own == base))
        };
        match candidates.iter_mut().find(shares_a_base) {
            Some(first) => first.alternatives.push(inside(&path)),
            None => candidates.push(Candidate {
                path: inside(&path),
                source,
                alternatives: Vec::new(),
            }),
        }
    }
    candidates
}

/// The folder, if it has manifests of its own and all below it can be read as such. Otherwise
/// each of those files, since a folder with a stray file would fail as a whole.
fn manifests_in(folder: &Path) -> Vec<PathBuf> {
    let is_whole = |path: &Path| {
        manifests::read(path).is_ok_and(|read| read.errors.is_empty() && !read.objects.is_empty())
    };
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let visible = entries.filter(|it| !it.file_name().as_encoded_bytes().starts_with(b"."));
    let mut files: Vec<PathBuf> = (visible.map(|entry| entry.path()))
        .filter(|it| it.is_file() && manifests::has_manifest_extension(it) && is_whole(it))
        .collect();
    files.sort();
    if !files.is_empty() && is_whole(folder) {
        return vec![folder.to_owned()];
    }
    files
}

/// What a kustomization builds on. `None` for a component, which is nothing by itself.
fn bases(folder: &Path) -> Option<Vec<PathBuf>> {
    let read = |name| {
        manifests::documents(&folder.join(name), &mut Vec::new())
            .ok()?
            .pop()
    };
    let written = KUSTOMIZATIONS.into_iter().find_map(read);
    let written = written.map(|document| document.value).unwrap_or_default();
    let listed = ["resources", "bases"].map(|key| items(&written[key]));
    let paths = listed.into_iter().flatten().map(|it| folder.join(text(it)));
    (written["kind"] != "Component")
        .then(|| paths.filter_map(|it| it.canonicalize().ok()).collect())
}

/// The nearest name that an app or a project may have.
fn label(name: &str) -> String {
    const LONGEST: usize = 50;
    let name = name.to_lowercase();
    let words = name.split(|c: char| !c.is_ascii_alphanumeric());
    let words: Vec<&str> = words.filter(|word| !word.is_empty()).collect();
    let mut label = words.join("-");
    label.truncate(LONGEST);
    match label.trim_end_matches('-') {
        "" => "app".to_owned(),
        label => label.to_owned(),
    }
}

fn path(inside: &Path) -> String {
    let parts = inside
        .iter()
        .map(|part| format!("/{}", part.to_string_lossy()));
    word(&format!(".{}", parts.collect::<String>()).replace("${{", "$${{"))
}

/// As YAML on one line, in quotes unless it is plainly text.
fn word(text: &str) -> String {
    let is_plain = text
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
        && !text.starts_with('-')
        && scalar::resolve(text).is_ok_and(|value| value.is_string());
    if is_plain {
        return text.to_owned();
    }
    printable::json(Value::from(text).to_string())
}
