//! Looks at a project's files for what Compose would misread, or refuse in unclear words.

use std::path::{Path, PathBuf};

use regatta_core::object::{entries, items};
use regatta_core::{Error, Result};
use serde_json::Value;

use super::program::Files;
use crate::{manifests, text, tree, yaml};

/// Compose expands aliases until the memory is gone. It alters a variable that is not UTF-8 without
/// a word, and quotes a line of UTF-16 with the secret in it. Included files are not looked at, nor
/// is an `env_file` with a variable in its path.
pub(super) fn check(files: &Files, env_files: &[PathBuf]) -> Result<()> {
    let beside = |name: &str| files.main().with_file_name("").join(name);
    let mut with_variables = match env_files {
        [] => vec![beside(".env")],
        given => given.to_vec(),
    };
    // Reading a pipe would use it up.
    for file in files.paths.iter().filter(|file| file.is_file()) {
        for document in yaml::preview(&manifests::place(file).file, &tree::read(file)?)? {
            with_variables.extend(named_in(&document.value).map(beside));
        }
    }
    with_variables.retain(|file| file.is_file());
    with_variables.sort();
    with_variables.dedup();
    Error::all(with_variables.iter().filter_map(|it| check_one(it).err()))
}

/// Adds the likely cause to Compose's refusal.
pub(super) fn explain(refusal: Error, files: &Files) -> Error {
    (files.paths.iter())
        .filter_map(|file| tree::flaw(file))
        .fold(refusal, Error::and)
}

fn check_one(file: &Path) -> Result<()> {
    text::check_utf_8(&manifests::place(file).file, &tree::read(file)?, "Compose")
}

fn named_in(project: &Value) -> impl Iterator<Item = &str> {
    let written = entries(&project["services"])
        .flat_map(|(_, service)| [&service["env_file"], &service["label_file"]]);
    written
        .flat_map(|one_or_more| items(one_or_more).iter().chain([one_or_more]))
        .filter_map(|entry| entry.as_str().or(entry["path"].as_str()))
}
