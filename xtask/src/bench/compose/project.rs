//! Finds Compose projects, and makes a copy of one that the lab can plan.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::Write as _;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::lab::images;

const FILES: [&str; 4] = [
    "compose.yaml",
    "compose.yml",
    "docker-compose.yml",
    "docker-compose.yaml",
];

/// Compose reads the first of these that exists.
const OVERRIDES: [&str; 4] = [
    "compose.override.yml",
    "compose.override.yaml",
    "docker-compose.override.yml",
    "docker-compose.override.yaml",
];

pub const PLACEHOLDER: &str = "placeholder";

/// The folders with a Compose file, in name order. What lies within one is part of it.
pub fn find(folder: &Path) -> Result<Vec<PathBuf>> {
    if FILES.iter().any(|file| folder.join(file).is_file()) {
        return Ok(vec![folder.to_owned()]);
    }
    let mut projects = Vec::new();
    let entries = fs::read_dir(folder);
    for entry in entries.with_context(|| format!("could not read {}", folder.display()))? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            projects.extend(find(&entry.path())?);
        }
    }
    projects.sort();
    Ok(projects)
}

/// A project as `docker compose config` gives it.
pub struct Model(pub Value);

impl Model {
    /// Adds an override, so that the project's own file is read as its author wrote it. No
    /// registry is asked, not even for a platform that the lab's image lacks.
    pub fn use_lab_images(&self, folder: &Path) -> Result<()> {
        let mut text = String::from("\n---\nservices:\n");
        for (name, _) in self.entries("services") {
            writeln!(
                text,
                "  {}: {{image: \"{}\", build: !reset null, pull_policy: never}}",
                json!(name),
                images::WEB_1
            )?;
        }
        let mut files = OVERRIDES.iter().map(|file| folder.join(file));
        let file = files
            .find(|it| it.exists())
            .unwrap_or(folder.join(OVERRIDES[1]));
        let mut file = File::options().create(true).append(true).open(file)?;
        Ok(file.write_all(text.as_bytes())?)
    }

    /// Creates the missing files of secrets and configs, but none outside `scratch`.
    pub fn create_placeholders(&self, scratch: &Path) -> Result<()> {
        for file in self.sources("file").map(Path::new) {
            let climbs = file.components().any(|it| it == Component::ParentDir);
            if file.starts_with(scratch) && !climbs && !file.exists() {
                fs::create_dir_all(file.parent().unwrap_or(scratch))?;
                fs::write(file, PLACEHOLDER)?;
            }
        }
        Ok(())
    }

    /// The variables that secrets and configs take their values from.
    pub fn secret_variables(&self) -> impl Iterator<Item = &str> {
        self.sources("environment")
    }

    /// The names of the `networks` or `volumes` that must exist beforehand.
    pub fn external(&self, section: &str) -> impl Iterator<Item = &str> {
        let external = self
            .entries(section)
            .filter(|(_, it)| it["external"] == true);
        external.map(|(key, it)| it["name"].as_str().unwrap_or(key))
    }

    fn sources(&self, key: &str) -> impl Iterator<Item = &str> {
        let all = self.entries("secrets").chain(self.entries("configs"));
        all.filter_map(move |(_, it)| it[key].as_str())
    }

    fn entries(&self, section: &str) -> impl Iterator<Item = (&String, &Value)> {
        self.0[section].as_object().into_iter().flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_stay_within_the_scratch_folder() {
        let root = tempfile::tempdir().unwrap();
        let path = |name| root.path().join(name);
        fs::create_dir(path("scratch")).unwrap();
        let model = Model(json!({"secrets": {
            "inside": {"file": path("scratch/db/password")},
            "outside": {"file": path("outside")},
            "climbing": {"file": path("scratch/../outside")},
        }}));
        model.create_placeholders(&path("scratch")).unwrap();
        assert!(path("scratch/db/password").exists());
        assert!(!path("outside").exists());
    }
}
