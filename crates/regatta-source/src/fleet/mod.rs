//! Translates a repository that was written for Fleet into apps. Nothing else knows of `fleet.yaml`.

mod bundle;
mod fields;
mod layout;
mod matcher;
mod options;
mod overlays;
mod rollout;
mod templates;

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use regatta_core::digest::Digest;
use regatta_core::origin::{Origin, Place};
use regatta_core::printable::listed;
use regatta_core::target::Access;
use regatta_core::{Error, Result};
use serde_json::{Map, Value};

use self::bundle::{Bundle, Cache, Customization};
use self::fields::{Fields, Unused};
pub(crate) use self::layout::has_bundles;
use self::matcher::Matcher;
use self::options::Options;
use crate::manifests;
use crate::project::App;
use crate::project::dependencies::{Need, Unordered};
use crate::project::reader::Ground;
use crate::yaml::Document;

/// Keys that decide when and where a bundle goes, and not what it is. They are no part of its version.
const CIRCUMSTANCES: [&str; 6] = [
    "correctDrift",
    "dependsOn",
    "labels",
    "overrideTargets",
    "paused",
    "rolloutStrategy",
];

/// An app whose dependencies have yet to be looked up. Unlike in `regatta.yaml`, they may be absent.
struct Entry {
    app: App,
    place: Place,
    needs: Vec<(Need, Place)>,
}

/// One app for each bundle in or under the project's folder.
pub(crate) fn apps(ground: &Ground, notes: &mut Vec<String>) -> Result<Vec<Unordered>> {
    let unused = Unused::default();
    let (mut entries, mut errors) = (Vec::<Entry>::new(), Vec::new());
    for file in layout::bundles(ground.folder, notes)? {
        match entry(ground, &file, &unused, notes) {
            Ok(entry) => {
                let namesake = entries.iter().find(|it| it.app.name == entry.app.name);
                errors.extend(namesake.map(|first| {
                    Error::new(format!("{} is named {} too", first.place, first.app.name))
                        .at(&entry.place)
                        .hint("give one of the two bundles another `name`")
                }));
                entries.push(entry);
            }
            Err(error) => errors.push(error),
        }
    }
    // Without a bundle's name and labels, those that depend on it would go ahead.
    Error::all(errors)?;
    if entries.is_empty() {
        return Err(Error::new("there are no apps").hint("list them under `apps`"));
    }
    let needs: Vec<_> = (0..entries.len())
        .map(|at| present(at, &entries, notes))
        .collect();
    notes.extend(fields::notes(unused));
    let unordered = |(Entry { app, .. }, needs)| Unordered { app, needs };
    Ok(entries.into_iter().zip(needs).map(unordered).collect())
}

fn entry(ground: &Ground, file: &Path, unused: &Unused, notes: &mut Vec<String>) -> Result<Entry> {
    let inside = file.parent().unwrap_or(Path::new(""));
    let (folder, file) = (ground.folder.join(inside), ground.folder.join(file));
    let place = manifests::place(&file);
    let (entries, origin) = document(&file, notes)?;
    let mut contents = entries.clone();
    contents.retain(|key, _| !CIRCUMSTANCES.iter().any(|it| key.eq_ignore_ascii_case(it)));
    let mut fields = Fields::new(entries, origin, unused);

    let options = Options::read(&mut fields, &folder)?;
    let mode = fields.parsed(
        "targetCustomizationMode",
        "FirstMatch or AllMatches",
        |it| {
            ["FirstMatch", "AllMatches"]
                .contains(&it)
                .then_some(it == "AllMatches")
        },
    )?;
    // The root's own name comes last, as it may be another in each checkout.
    let name = (fields.text("name")?)
        .or_else(|| Some(inside.to_string_lossy().into_owned()).filter(|it| !it.is_empty()))
        .or_else(|| options.helm.release_name.clone())
        .or_else(|| {
            Some(
                folder
                    .canonicalize()
                    .ok()?
                    .file_name()?
                    .to_str()?
                    .to_owned(),
            )
        });
    let bundle = Bundle {
        name: layout::name(&name.unwrap_or_default()),
        customizations: customizations(&mut fields, &folder, ground)?,
        takes_all_matches: mode == Some(true),
        digest: Digest::of(&contents.into()),
        cache: Cache::default(),
        place: place.clone(),
        folder,
        options,
    };
    notes.extend(remarks(&bundle).map(|remark| format!("{place}: {remark}")));

    let mut targets = targets(&bundle, &mut fields, ground)?;
    let mut strategy = ground.strategy.cloned().unwrap_or_default();
    if let Some(written) = fields.section("rolloutStrategy")? {
        strategy = Arc::new(rollout::read(written, ground)?);
        let has_no_wave = |at: &mut usize| {
            !strategy
                .rules
                .iter()
                .any(|it| it.selector.matches(&ground.targets[*at]))
        };
        let left = targets.extract_if(.., has_no_wave);
        let left: Vec<_> = left.map(|at| &ground.targets[at].name).collect();
        if !left.is_empty() {
            let left = listed(&left);
            notes.push(format!(
                "{place}: no partition takes {left}, so it does not go there"
            ));
        }
    }
    let app = App {
        name: bundle.name.clone(),
        labels: fields.labels("labels")?,
        depends_on: Vec::new(),
        targets,
        paused: fields.flag("paused")?,
        strategy,
        definition: Box::new(bundle),
    };
    let needs = needs(&mut fields)?;
    Ok(Entry { app, place, needs })
}

fn targets(bundle: &Bundle, fields: &mut Fields, ground: &Ground) -> Result<Vec<usize>> {
    let is_restricted = fields.has("overrideTargets");
    let mut allowed = Vec::new();
    for mut entry in fields.sections("overrideTargets")? {
        entry.text("name")?;
        allowed.push(Matcher::read(&mut entry, ground)?);
    }
    let gets_it = |&at: &usize| {
        let target = &ground.targets[at];
        !matches!(target.access, Access::Hosts(_))
            && (!is_restricted || allowed.iter().any(|it| it.matches(target)))
            && bundle.goes_to(target)
    };
    Ok((0..ground.targets.len()).filter(gets_it).collect())
}

fn document(file: &Path, notes: &mut Vec<String>) -> Result<(Map<String, Value>, Origin)> {
    let mut documents = manifests::documents(file, notes)?.into_iter();
    match (documents.next(), documents.next()) {
        (None, _) => Ok((Map::new(), Origin::new(manifests::place(file), Vec::new()))),
        (
            Some(Document {
                value: Value::Object(entries),
                origin,
            }),
            None,
        ) => Ok((entries, origin)),
        (Some(first), second) => Err(Error::new("a fleet.yaml is one map of keys and values")
            .at(second.unwrap_or(first).origin.place())
            .hint("move anything else to a file of its own")),
    }
}

fn customizations(
    fields: &mut Fields,
    folder: &Path,
    ground: &Ground,
) -> Result<Vec<Customization>> {
    let mut written = fields.sections("targets")?;
    written.extend(fields.sections("targetCustomizations")?);
    let read = |mut fields: Fields| {
        // It is only for the reader.
        fields.text("name")?;
        Ok(Customization {
            matcher: Matcher::read(&mut fields, ground)?,
            is_left_out: fields.flag("doNotDeploy")?,
            options: Options::read(&mut fields, folder)?,
        })
    };
    written.into_iter().map(read).collect()
}

/// What is written down and has no effect, or not the one that it has in Fleet.
fn remarks(bundle: &Bundle) -> impl Iterator<Item = String> {
    let mut remarks = BTreeSet::new();
    for options in bundle.variants() {
        let is_a_chart = !matches!(bundle.chart(&options.helm), Ok(None));
        let has_kustomization = bundle.kustomization(&options).is_some();
        if let Some(dir) = options
            .kustomize_dir
            .filter(|_| is_a_chart && !has_kustomization)
        {
            remarks.insert(format!(
                "there is no kustomization in {dir}, so the chart is applied as it is"
            ));
        }
        for overlay in &options.overlays {
            if is_a_chart || has_kustomization {
                remarks.insert(
                    "`yaml.overlays` has no effect on a chart or a kustomization".to_owned(),
                );
            } else if !bundle.folder.join(overlays::FOLDER).join(overlay).is_dir() {
                remarks.insert(format!("there is no {}/{overlay}", overlays::FOLDER));
            }
        }
        if !is_a_chart && !has_kustomization && bundle.folder.join("templates").is_dir() {
            remarks.insert("without a Chart.yaml, templates/ holds plain manifests".to_owned());
        }
    }
    remarks.into_iter()
}

fn needs(fields: &mut Fields) -> Result<Vec<(Need, Place)>> {
    let mut needs = Vec::new();
    for mut entry in fields.sections("dependsOn")? {
        let name = entry.text("name")?.map(Need::Named);
        let labels = matcher::selector(&mut entry, "selector")?.map(Need::Labelled);
        needs.extend(name.into_iter().chain(labels).map(|it| (it, entry.place())));
    }
    Ok(needs)
}

/// The needs of the entry at `own` that some other entry meets.
fn present(own: usize, entries: &[Entry], notes: &mut Vec<String>) -> Vec<(Need, Place)> {
    let others = || {
        (0..entries.len())
            .filter(|&at| at != own)
            .map(|at| &entries[at].app)
    };
    let mut present = Vec::new();
    for (need, place) in &entries[own].needs {
        let met = match need {
            // Fleet puts the name of the repository before that of the path.
            Need::Named(name) => others()
                .filter(|app| format!("-{name}").ends_with(&format!("-{}", app.name)))
                .max_by_key(|app| app.name.len())
                .map(|app| Need::Named(app.name.clone())),
            Need::Labelled(selector) => others()
                .any(|app| selector.matches_labels(&app.labels))
                .then(|| Need::Labelled(selector.clone())),
        };
        match met {
            Some(need) => present.push((need, place.clone())),
            None => notes.push(format!(
                "{place}: the bundle that this depends on is not here, and is not awaited"
            )),
        }
    }
    present
}

/// A path in a `fleet.yaml` starts at its folder, even with a slash in front.
fn within(folder: &Path, written: &str) -> PathBuf {
    let parts = Path::new(written).components();
    let parts = parts.filter(|it| matches!(it, Component::Normal(_) | Component::ParentDir));
    parts.fold(folder.to_owned(), |path, part| path.join(part))
}
