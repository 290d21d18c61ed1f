//! What is packed with a binary, and where it goes under a prefix such as /usr.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::platform::Platform;
use super::tarball::{self, File};
use super::{VERSION, notices};
use crate::{cargo, process};

pub const PROGRAM: &str = "bin/regatta";

/// The same on every platform.
pub struct Contents {
    bash: Vec<u8>,
    fish: Vec<u8>,
    zsh: Vec<u8>,
    /// By the name of the file.
    pages: BTreeMap<String, Vec<u8>>,
    readme: Vec<u8>,
    licence: Vec<u8>,
    notices: Vec<u8>,
}

impl Contents {
    /// The completions and the manual come from the binary, so that they describe exactly it.
    pub fn gather(binary: &Path) -> Result<Self> {
        let regatta = || Command::new(binary);
        let version = process::output(regatta().arg("--version"))?;
        ensure!(
            version.trim() == format!("regatta {VERSION}"),
            "{} is {}, and this checkout is regatta {VERSION}",
            binary.display(),
            version.trim()
        );

        let folder = tempfile::tempdir()?;
        process::output(regatta().arg("manual").arg(folder.path()))?;
        let mut pages = BTreeMap::new();
        for entry in fs::read_dir(folder.path())? {
            let entry = entry?;
            let name = entry.file_name().display().to_string();
            pages.insert(name, fs::read(entry.path())?);
        }
        let completions =
            |shell| process::output(regatta().args(["completions", shell])).map(String::into_bytes);
        Ok(Self {
            bash: completions("bash")?,
            fish: completions("fish")?,
            zsh: completions("zsh")?,
            pages,
            readme: fs::read(cargo::workspace().join("README.md"))?,
            licence: fs::read(cargo::workspace().join("LICENSE"))?,
            notices: notices::gather()?.into_bytes(),
        })
    }

    /// Laid out as a prefix, so that unpacking it into one installs it.
    pub fn archive(&self, platform: Platform, program: &[u8]) -> Result<Vec<u8>> {
        let mut files = self.everywhere(program);
        files.push(File::new("share/zsh/site-functions/_regatta", &self.zsh));
        files.push(File::new("share/doc/regatta/LICENSE", &self.licence));
        for (name, page) in &self.pages {
            files.push(File::new(format!("share/man/man1/{name}"), page));
        }
        tarball::pack(&platform.folder(), &files)
    }

    pub fn for_debian<'a>(&'a self, program: &'a [u8]) -> Result<Vec<File<'a>>> {
        let mut files = self.everywhere(program);
        files.push(File::new(
            "share/zsh/vendor-completions/_regatta",
            &self.zsh,
        ));
        files.push(File::new("share/doc/regatta/copyright", &self.licence));
        for (name, page) in &self.pages {
            let path = format!("share/man/man1/{name}.gz");
            files.push(File::new(path, tarball::gzip(page)?));
        }
        Ok(files)
    }

    fn everywhere<'a>(&'a self, program: &'a [u8]) -> Vec<File<'a>> {
        vec![
            File::new(PROGRAM, program).executable(),
            File::new("share/bash-completion/completions/regatta", &self.bash),
            File::new("share/fish/vendor_completions.d/regatta.fish", &self.fish),
            File::new("share/doc/regatta/README.md", &self.readme),
            File::new("share/doc/regatta/NOTICES", &self.notices),
        ]
    }
}
