//! Finds the bundles in a tree of folders, and names them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use regatta_core::Result;
use regatta_core::digest::Digest;
use regatta_core::printable::listed;

use crate::manifests;
use crate::recipe::Source;
use crate::tree::{self, Dialect};

/// Helm's limit on the name of a release, which is the app's unless the bundle gives one.
const LONGEST_NAME: usize = 53;

/// Whether this is a `fleet.yaml`, and not a manifest of that name.
pub(super) fn is_a_bundle(file: &Path) -> bool {
    let is_broken = || manifests::documents(file, &mut Vec::new()).is_err();
    file.file_stem()
        .is_some_and(|stem| stem.eq_ignore_ascii_case("fleet"))
        && manifests::is_configuration(file)
        && (manifests::is_no_manifest(file) || is_broken())
}

/// Whether a folder that is no chart, kustomization or Compose project has bundles further down.
pub(crate) fn has_bundles(folder: &Path) -> bool {
    matches!(Source::detect(folder), Ok(Source::Manifests(_)))
        && bundles(folder, &mut Vec::new()).is_ok_and(|found| !found.is_empty())
}

/// The `fleet.yaml` of each bundle in or under `root`, as a path within it.
pub(super) fn bundles(root: &Path, notes: &mut Vec<String>) -> Result<Vec<PathBuf>> {
    let mut files = tree::files(root, Dialect::Fleet)?;
    files.retain(|file| !tree::is_hidden(file));
    let (mut bundles, others): (Vec<_>, Vec<_>) =
        (files.into_iter()).partition(|it| is_a_bundle(&root.join(it)));
    let folders: Vec<PathBuf> = bundles.iter().map(|file| file.with_file_name("")).collect();

    let is_loose = |file: &&PathBuf| {
        manifests::has_manifest_extension(file)
            && !manifests::is_configuration(file)
            && !folders.iter().any(|folder| file.starts_with(folder))
    };
    let loose: Vec<_> = others
        .iter()
        .filter(is_loose)
        .map(|it| it.to_string_lossy())
        .collect();
    if !loose.is_empty() {
        notes.push(format!(
            "not applied, for lack of a fleet.yaml in or above the folder: {}",
            listed(&loose)
        ));
    }

    // A link to a bundle of this same tree would make two apps of one set of objects.
    let real = |file: &Path| {
        root.join(file.with_file_name(""))
            .canonicalize()
            .unwrap_or_default()
    };
    let real_root = real(Path::new(""));
    bundles.sort_by_cached_key(|file| real(file) != real_root.join(file.with_file_name("")));
    let mut seen = BTreeSet::new();
    for again in bundles.extract_if(.., |file| !seen.insert(real(file))) {
        let place = manifests::place(&root.join(again));
        notes.push(format!(
            "{place}: this is a second way to a bundle, which is read once"
        ));
    }
    bundles.sort();
    Ok(bundles)
}

/// A DNS label. Where more than slashes had to go, a digest keeps different texts apart.
pub(super) fn name(text: &str) -> String {
    let words = text.split(|c: char| !(c.is_ascii_alphanumeric() || c == '-'));
    let label = words.collect::<Vec<_>>().join("-").to_lowercase();
    let label = label.trim_matches('-');
    if label == text.replace('/', "-") && (1..=LONGEST_NAME).contains(&label.len()) {
        return label.to_owned();
    }
    let digest = &Digest::of(&text.into()).short()[..5];
    let start = &label[..label.len().min(LONGEST_NAME - digest.len() - 1)];
    format!("{}-{digest}", start.trim_end_matches('-'))
        .trim_start_matches('-')
        .to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_path_gives_a_dns_label_of_its_own() {
        assert_eq!(name("apps/shop-2"), "apps-shop-2");
        let long = "x".repeat(80);
        let paths = [
            "My_Shop",
            "my.shop",
            "my-shop",
            "店",
            "舗",
            "-",
            &long,
            &format!("{long}y"),
        ];
        let names: BTreeSet<String> = paths.iter().map(|path| name(path)).collect();
        assert_eq!(names.len(), paths.len());
        assert!(names.iter().all(|it| name(it) == *it), "{names:?}");
    }
}
