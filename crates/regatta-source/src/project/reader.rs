//! Finds the file of a project, and reads it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use regatta_core::health::{Rule, Rules};
use regatta_core::names;
use regatta_core::origin::Origin;
use regatta_core::path::FieldPath;
use regatta_core::target::{Labels, Target};
use regatta_core::wave::Strategy;
use regatta_core::{Error, Result};

use super::apps::Unplaced;
use super::dependencies;
use super::findings::{Findings, each};
use super::inputs::Inputs;
use super::kind::Kind;
use super::spelling::Spellings;
use super::targets::{self, Groups};
use super::{Project, Surroundings, format, rollout, shape, workflows};
use crate::{bounds, fleet, manifests};

pub(super) const OWN_NAMES: [&str; 2] = ["regatta.yaml", "regatta.yml"];
pub(super) const FLEET_NAMES: [&str; 2] = ["fleet.yaml", "fleet.yml"];

/// All of a project but its apps.
pub(crate) struct Ground<'a> {
    /// The folder of the file.
    pub folder: &'a Path,
    /// In name order.
    pub targets: &'a [Target],
    /// The labels of the groups under `groups`.
    pub groups: &'a BTreeMap<String, Labels>,
    /// `None` if the file has no `rollout`.
    pub strategy: Option<&'a Arc<Strategy>>,
}

impl Project {
    /// The file of the project at `path`, unless `path` is itself the source of an app. A tree
    /// of Fleet bundles goes by the `fleet.yaml` at its root, which need not exist.
    pub fn find(path: &Path) -> Option<PathBuf> {
        if path.is_dir() && bounds::admit(path) {
            return Self::file_in(path)
                .or_else(|| fleet::has_bundles(path).then(|| path.join(FLEET_NAMES[0])));
        }
        let is_one = path.is_file()
            && top_level_keys(path).is_some_and(|keys| {
                let has = |key: &str| keys.iter().any(|found| found == key);
                !has("kind") && (manifests::is_configuration(path) || has("apps") || has("targets"))
            });
        is_one.then(|| path.to_owned())
    }

    /// The file that is in the folder itself, with no search for bundles below it.
    pub fn file_in(folder: &Path) -> Option<PathBuf> {
        file_named(folder, &OWN_NAMES).or_else(|| file_named(folder, &FLEET_NAMES))
    }

    /// Fails with all that is wrong in the file. What is wrong with the source of one app, or with
    /// one target, comes out when a release needs it.
    pub fn read(file: &Path, surroundings: &Surroundings) -> Result<Self> {
        let parent = file.parent().filter(|parent| *parent != Path::new(""));
        let folder = parent.unwrap_or(Path::new("."));
        let own = if has_name(file, &FLEET_NAMES) {
            let has_no_apps = |keys: Vec<String>| !keys.iter().any(|key| key == "apps");
            file_named(folder, &OWN_NAMES).filter(|it| top_level_keys(it).is_some_and(has_no_apps))
        } else {
            Some(file.to_owned())
        };
        let (written, spellings, findings) = match own {
            Some(own) => parse(&own)?,
            None => of_fleet(file),
        };
        assemble(&written, &spellings, folder, surroundings, findings)
    }
}

/// `names` are in order of preference, and match in any letter case.
pub(super) fn file_named(folder: &Path, names: &[&str]) -> Option<PathBuf> {
    let entries = folder.read_dir().ok()?.flatten().map(|entry| entry.path());
    let mut files: Vec<PathBuf> = entries.filter(|it| has_name(it, names)).collect();
    files.retain(|file| !file.is_dir() && Project::find(file).is_some());
    files.sort_unstable_by(|a, b| b.cmp(a));
    let find = |name| files.iter().find(|file| has_name(file, &[name])).cloned();
    names.iter().copied().find_map(find)
}

fn has_name(file: &Path, names: &[&str]) -> bool {
    let own = file.file_name().unwrap_or_default();
    names.iter().any(|name| own.eq_ignore_ascii_case(name))
}

/// Told from the lines, since it may be a large file of manifests, or one with a mistake in it.
fn top_level_keys(file: &Path) -> Option<Vec<String>> {
    const LARGEST: u64 = 16 << 20;
    if file.metadata().ok()?.len() > LARGEST && !manifests::is_configuration(file) {
        return None;
    }
    let bytes = bounds::read(file).unwrap_or_default();
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let lines = text
        .lines()
        .filter(|line| !line.starts_with([' ', '\t', '#']));
    let keys =
        lines.filter_map(|line| Some(line.split_once(':')?.0.trim_matches(['"', '\'', ' '])));
    Some(keys.map(str::to_owned).collect())
}

fn parse(file: &Path) -> Result<(format::File, Spellings, Findings)> {
    let mut notes = Vec::new();
    let (spellings, document) = Spellings::read(file, &mut notes)?;
    let place = document.origin.place().clone();
    let mut findings = Findings::new(document.origin, notes);
    let conforming = shape::conform(document.value, &format::schema(), &mut findings);
    let written: format::File =
        serde_json::from_value(conforming).map_err(|it| Error::new(it.to_string()).at(&place))?;
    let named = names::check_label(&written.name, "a project");
    findings.keep(&FieldPath::of(&["name"]), named);
    Ok((written, spellings, findings))
}

/// What stands in for the `regatta.yaml` that a `fleet.yaml` does not have.
fn of_fleet(file: &Path) -> (format::File, Spellings, Findings) {
    let written = format::File {
        name: super::UNNAMED.to_owned(),
        ..format::File::default()
    };
    let origin = Origin::named(&manifests::place(file).file);
    (
        written,
        Spellings::default(),
        Findings::new(origin, Vec::new()),
    )
}

fn assemble(
    file: &format::File,
    spellings: &Spellings,
    folder: &Path,
    surroundings: &Surroundings,
    mut findings: Findings,
) -> Result<Project> {
    let groups = Groups::read(&file.groups, &mut findings);
    let mut targets = targets::read(file.targets.as_ref(), &groups, surroundings, &mut findings);
    let path = FieldPath::of(&["rollout"]);
    let strategy = file.rollout.as_ref();
    let strategy =
        strategy.map(|it| Arc::new(rollout::strategy(it, &path, spellings, &mut findings)));
    let health = health(&file.health, &mut findings);
    let inputs = Arc::new(Inputs::read(file, folder, &mut findings));
    let unplaced: Vec<Unplaced> = (file.apps.iter().flatten())
        .map(|(name, app)| Unplaced::read((name, app), &targets, spellings, &inputs, &mut findings))
        .collect();

    let is_online = !matches!(surroundings, Surroundings::Offline(_));
    if file.targets.is_none() && is_online {
        let is_compose = |app: &Unplaced| app.kind == Some(Kind::Compose);
        if file.apps.is_some() && unplaced.iter().all(is_compose) {
            targets.clear();
        } else if targets.is_empty() {
            let error = Error::new("there are no `targets`, and no current context");
            let hint = "add `targets`, or choose a context with `kubectl config use-context`";
            findings.error(&FieldPath::default(), error.hint(hint));
        }
        if unplaced.iter().any(is_compose) {
            findings.keep(&FieldPath::default(), bounds::check_hosts(&[]));
            targets::add_docker(&mut targets, &groups);
        }
    }

    // A file may be there for its workflows alone.
    let is_for_workflows = || !file.workflows.is_empty() && !fleet::has_bundles(folder);
    let apps = if file.apps.is_some() || is_for_workflows() {
        let default = strategy.unwrap_or_default();
        let place =
            |app: Unplaced| app.place(&targets, is_online, &default, spellings, &mut findings);
        Ok(unplaced.into_iter().map(place).collect())
    } else {
        let ground = Ground {
            folder,
            targets: &targets,
            groups: &groups.labels,
            strategy: strategy.as_ref(),
        };
        fleet::apps(&ground, &mut findings.notes)
    };
    let apps = findings.keep(&FieldPath::default(), apps.and_then(dependencies::order));
    let workflows = (file.workflows.iter())
        .map(|workflow| workflows::read(workflow, spellings, &mut findings))
        .collect();
    Ok(Project {
        notes: findings.finish()?,
        name: Some(file.name.clone()),
        targets,
        apps: apps.unwrap_or_default(),
        health,
        declared_vars: file.vars.keys().cloned().collect(),
        workflows,
        inputs,
    })
}

fn health(written: &[Rule], findings: &mut Findings) -> Rules {
    let compiled =
        |rules: &[Rule]| Rules::with(rules.into()).map_err(|it| Error::new(it.to_string()));
    let path = FieldPath::of(&["health"]);
    // One by one first, for the line of each mistake.
    let sound: Vec<Rule> = each(written, &path)
        .filter(|(at, rule)| {
            findings
                .keep(at, compiled(std::slice::from_ref(rule)))
                .is_some()
        })
        .map(|(_, rule)| rule.clone())
        .collect();
    findings.keep(&path, compiled(&sound)).unwrap_or_default()
}
