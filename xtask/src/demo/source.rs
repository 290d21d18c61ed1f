//! A copy of an example for the demo to edit, so that the checkout stays as it is.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::{cargo, folder};

/// The file, a text in it, and what that becomes.
pub type Edit = (&'static str, &'static str, &'static str);

pub struct Source {
    name: &'static str,
    copy: PathBuf,
}

impl Source {
    pub fn copy(name: &'static str, into: &Path) -> Result<Self> {
        let copy = into.join(name);
        folder::copy(&cargo::workspace().join("examples").join(name), &copy)?;
        Ok(Self { name, copy })
    }

    pub fn edit(&self, (file, old, new): &Edit) -> Result<()> {
        let (name, path) = (self.name, self.copy.join(file));
        let text = fs::read_to_string(&path)?;
        ensure!(
            text.contains(old),
            "examples/{name}/{file} does not hold `{old}`"
        );
        println!("edit {name}/{file}: {old} → {new}");
        Ok(fs::write(path, text.replace(old, new))?)
    }

    pub fn remove(&self, file: &str) -> Result<()> {
        println!("remove {}/{file}", self.name);
        Ok(fs::remove_file(self.copy.join(file))?)
    }
}

/// Makes the edits and removals on a copy of the example, and panics at one that does not fit.
#[cfg(test)]
pub fn rehearse<'a>(
    example: &'static str,
    edits: impl IntoIterator<Item = &'a Edit>,
    removals: &[&str],
) {
    let folder = tempfile::tempdir().unwrap();
    let source = Source::copy(example, folder.path()).unwrap();
    for edit in edits {
        source.edit(edit).unwrap();
    }
    for file in removals {
        source.remove(file).unwrap();
    }
}
