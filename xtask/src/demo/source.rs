//! A copy of an example for the demo to edit, so that the checkout stays as it is.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::cargo;

/// The file, a text in it, and what that becomes.
pub type Edit = (&'static str, &'static str, &'static str);

pub struct Source {
    name: &'static str,
    copy: PathBuf,
}

impl Source {
    pub fn copy(name: &'static str, into: &Path) -> Result<Self> {
        let copy = into.join(name);
        fs::create_dir(&copy)?;
        for file in fs::read_dir(cargo::workspace().join("examples").join(name))? {
            let file = file?;
            fs::write(copy.join(file.file_name()), fs::read(file.path())?)?;
        }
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
