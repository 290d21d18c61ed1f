//! Follows a folder or a Git repository, and gives each new state of it as files that never change.

mod address;
mod folder;
#[cfg(test)]
mod fuzz;
mod git;
mod program;
mod store;
mod tags;
#[cfg(test)]
mod tests;

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use regatta_core::{Error, Result};

use self::address::Address;
use self::folder::Folder;
use self::git::Repository;
use self::store::{Checkout, Store};
use crate::board::Commit;

/// Which commit of a repository is the one to roll out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Follow {
    DefaultBranch,
    Branch(String),
    /// A glob. Of the tags that match it, the highest version counts.
    Tag(String),
}

pub struct Origin {
    source: Source,
    subfolder: PathBuf,
    store: Arc<Store>,
}

enum Source {
    Folder(Folder),
    Repository(Repository),
}

/// One state of the source. Its files are deleted when it is dropped.
pub struct Snapshot {
    /// With the subfolder, which this state may lack. It is a file if the location is one.
    pub folder: PathBuf,
    /// `None` for a folder.
    pub commit: Option<Commit>,
    checkout: Checkout,
}

impl Origin {
    /// Removes what a killed server has left in `state_dir`. The source is not read yet.
    pub fn new(
        location: &str,
        follow: Follow,
        subfolder: Option<&Path>,
        state_dir: &Path,
    ) -> Result<Self> {
        let mut subfolder = subfolder.map(checked).transpose()?.unwrap_or_default();
        let path = Path::new(location);
        let source = if !path.exists() || git::is_bare(path) {
            Source::Repository(Repository::new(Address::parse(location)?, follow)?)
        } else if follow != Follow::DefaultBranch {
            return Err(Error::usage(format!(
                "{location} is followed as a folder, which has no branches or tags"
            ))
            .hint("to follow its commits, write file:// and its absolute path"));
        } else {
            let mut folder = std::path::absolute(path)
                .map_err(|error| Error::new(format!("cannot find {location}: {error}")))?;
            if path.is_file() {
                subfolder = path.file_name().unwrap_or_default().into();
                folder.pop();
            }
            Source::Folder(Folder::new(folder))
        };
        Ok(Self {
            source,
            subfolder,
            store: Arc::new(Store::open(state_dir)?),
        })
    }

    /// Without credentials.
    pub fn location(&self) -> String {
        match &self.source {
            Source::Folder(folder) => folder.path().display().to_string(),
            Source::Repository(repository) => repository.address().to_string(),
        }
    }

    /// Every snapshot lies under this folder, and no other file of the state folder does.
    pub fn root(&self) -> &Path {
        self.store.snapshots()
    }

    /// `None` if nothing has changed since the last snapshot. It is safe to cancel.
    pub async fn look(&mut self) -> Result<Option<Snapshot>> {
        let found = match &mut self.source {
            Source::Folder(folder) => folder.look(&self.store).await?.map(|files| (files, None)),
            Source::Repository(repository) => {
                let found = repository.look(&self.store).await?;
                found.map(|(files, commit)| (files, Some(commit)))
            }
        };
        Ok(found.map(|(checkout, commit)| Snapshot {
            folder: checkout.path().join(&self.subfolder).components().collect(),
            commit,
            checkout,
        }))
    }
}

impl Snapshot {
    pub fn commit_id(&self) -> Option<String> {
        self.commit.as_ref().map(|commit| commit.id.clone())
    }

    /// The top of the repository or the folder. Messages read better with this left out of paths.
    pub fn top(&self) -> &Path {
        self.checkout.path()
    }
}

fn checked(subfolder: &Path) -> Result<PathBuf> {
    let stays = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    if subfolder.components().all(stays) {
        return Ok(subfolder.to_owned());
    }
    let shown = subfolder.display();
    Err(Error::usage(format!("{shown} is not within the source"))
        .hint("write the subfolder as a relative path without `..`"))
}
