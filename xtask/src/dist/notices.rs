//! The licences of the libraries in the binary, which have to travel with it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::{cargo, process};

const HEADING: &str = "Regatta is built from Rust's standard library (MIT OR Apache-2.0) and from the libraries below, each
under its own licence.

The static Linux binary also holds the GNU C Library, under the GNU Lesser General Public License 2.1
or later: https://www.gnu.org/software/libc/. To link Regatta with another version of it, build it from source.
";

/// Each text stands once, after the libraries that have it.
pub fn gather() -> Result<String> {
    let cargo = |line: &str| process::output(cargo::command().args(line.split(' ')));
    let tree = cargo("tree --locked --package regatta --edges normal --target all --prefix none")?;
    let linked: BTreeSet<Vec<&str>> = (tree.lines())
        .map(|line| line.split(' ').take(2).collect())
        .collect();

    let metadata: Value = serde_json::from_str(&cargo("metadata --locked --format-version 1")?)?;
    let mut holders = BTreeMap::<String, BTreeSet<String>>::new();
    for package in metadata["packages"].as_array().context("no packages")? {
        let [name, version, licence, manifest] = ["name", "version", "license", "manifest_path"]
            .map(|key| package[key].as_str().unwrap_or_default());
        if package["source"].is_null() || !linked.contains(&vec![name, &format!("v{version}")]) {
            continue;
        }
        let mut texts = texts_in(&Path::new(manifest).with_file_name(""))?;
        if texts.is_empty() {
            texts.push("Their packages name their licence, and hold no text of it.".to_owned());
        }
        for text in texts {
            let holder = format!("{name} {version} ({licence})");
            holders.entry(text).or_default().insert(holder);
        }
    }

    let mut notices = HEADING.to_owned();
    for (text, holders) in holders {
        let (rule, holders) = ("=".repeat(80), Vec::from_iter(holders).join("\n"));
        writeln!(notices, "\n{rule}\n{holders}\n\n{text}")?;
    }
    Ok(notices)
}

/// Code that a library has taken from elsewhere has its licence beside it, in a subfolder.
fn texts_in(folder: &Path) -> Result<Vec<String>> {
    let mut texts = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let name = path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .to_uppercase();
        let is_a_notice = ["LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE"]
            .map(|start| name.starts_with(start));
        if path.is_dir() {
            texts.extend(texts_in(&path)?);
        } else if is_a_notice.contains(&true) && path.extension().is_none_or(|it| it != "rs") {
            texts.push(String::from_utf8_lossy(&fs::read(path)?).trim().to_owned());
        }
    }
    Ok(texts)
}
