//! Removes containers' cgroups, the one trace of a lab that no namespace takes with it.

use std::path::Path;
use std::{fs, io};

const ROOT: &str = "/sys/fs/cgroup";

/// Removes the cgroup and all below it, from every hierarchy that has it.
pub fn remove(cgroup: &Path) -> io::Result<()> {
    let Ok(folders) = fs::read_dir(ROOT) else {
        return Ok(());
    };
    // Version 2 has one hierarchy at the root, and version 1 has one in each folder below it.
    let hierarchies = folders.flatten().map(|entry| entry.path());
    hierarchies
        .chain([ROOT.into()])
        .map(|hierarchy| hierarchy.join(cgroup))
        .filter(|folder| folder.exists())
        .try_for_each(|folder| remove_tree(&folder))
}

/// A cgroup's files can't be deleted, and go with their folder.
fn remove_tree(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_tree(&entry.path())?;
        }
    }
    fs::remove_dir(folder)
}
