//! Holds Kustomize to the bounds. It keeps the files of a kustomization within that one's folder by
//! itself, but follows a path to another folder anywhere.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use regatta_core::{Error, Result};

use super::outline::{self, Node};
use super::{FOR_THE_NETWORK, are_set, shortened};
use crate::recipe::KUSTOMIZATIONS;

pub(crate) fn command(program: &str) -> Command {
    let mut command = super::command(program, &[FOR_THE_NETWORK, &["GIT_*"]]);
    if are_set() {
        // A remote base may name a local repository in its turn.
        command.env("GIT_ALLOW_PROTOCOL", "https:http:ssh");
        command.env("GIT_TERMINAL_PROMPT", "0");
    }
    command
}

/// Checks the kustomization in `folder`, and all those that it leads to.
pub(crate) fn check(folder: &Path) -> Result<()> {
    if !are_set() {
        return Ok(());
    }
    super::check_for_a_program(folder)?;
    let mut pending = vec![folder.to_owned(), shortened(folder)];
    let mut seen = BTreeSet::new();
    while let Some(folder) = pending.pop() {
        let Some(folder) = (folder.canonicalize().ok()).filter(|it| seen.insert(it.clone())) else {
            continue;
        };
        let files = KUSTOMIZATIONS.iter().map(|name| folder.join(name));
        for file in files.filter(|file| file.symlink_metadata().is_ok()) {
            let kustomization = outline::read(&file)?;
            // `resources`, `components`, `generators` and the rest are all lists of texts.
            let lists = kustomization.entries().into_iter().map(|(_, value)| value);
            for entry in (lists.filter(|it| matches!(it, Node::List(_)))).flat_map(Node::texts) {
                let path = shortened(&folder.join(&entry.text));
                let is_inline = entry.text.contains(['\n', '{']) && !path.exists();
                if !is_inline {
                    check_entry(&entry.text, &path).map_err(|error| error.at(&entry.place))?;
                    pending.push(path);
                }
            }
        }
    }
    Ok(())
}

fn check_entry(written: &str, path: &Path) -> Result<()> {
    if written.to_lowercase().contains("file://") {
        return Err(Error::new("this repository is on the server's own machine")
            .hint("use an https:// or ssh:// address, or move the files into this repository"));
    }
    super::check(path)
}
