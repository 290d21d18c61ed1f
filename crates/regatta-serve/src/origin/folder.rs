//! Follows a plain folder: tells changes from the files' metadata, and copies it when it is at rest.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use regatta_core::{Error, Result};
use regatta_fleet::blocking;
use walkdir::{DirEntry, WalkDir};

use super::store::{Checkout, Store};

/// How long nothing may change before the folder counts as written.
const REST: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Folder {
    path: PathBuf,
    given: Option<Stamp>,
}

/// Stands for the names, sizes and times of all files.
#[derive(Clone, Copy, PartialEq)]
struct Stamp(u64);

/// The folder with its links resolved, since a link to it may be moved to another at any time.
struct Tree {
    top: PathBuf,
    store: Arc<Store>,
}

impl Folder {
    pub fn new(path: PathBuf) -> Self {
        Self { path, given: None }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub async fn look(&mut self, store: &Arc<Store>) -> Result<Option<Checkout>> {
        let start = Instant::now();
        let mut before = None;
        loop {
            let now = self.with_tree(store, Tree::stamp).await?;
            if now.is_some() && now == self.given {
                return Ok(None);
            }
            if let Some(stamp) = now.filter(|_| now == before) {
                let copy = self.with_tree(store, move |tree| tree.copy(stamp)).await?;
                if copy.is_some() {
                    self.given = now;
                    return Ok(copy);
                }
            }
            if start.elapsed() > PATIENCE {
                let shown = self.path.display();
                return Err(Error::new(format!("the files in {shown} keep changing"))
                    .hint("move logs and other files that are always written to out of it"));
            }
            before = now;
            tokio::time::sleep(REST).await;
        }
    }

    /// `None` if a file vanished under `work`.
    async fn with_tree<T: Send + 'static>(
        &self,
        store: &Arc<Store>,
        work: impl FnOnce(&Tree) -> io::Result<Option<T>> + Send + 'static,
    ) -> Result<Option<T>> {
        let (path, store) = (self.path.clone(), Arc::clone(store));
        blocking(move || {
            let failed = |error| {
                Error::new(format!("cannot copy {}: {error}", path.display()))
                    .hint("check that all of it can be read, and that the state folder has room")
            };
            let top = path.canonicalize().map_err(failed)?;
            if top == store.state_dir() {
                return Err(Error::usage("the source is the state folder")
                    .hint("pass --state-dir with a folder of its own"));
            }
            match work(&Tree { top, store }) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
                done => done.map_err(failed),
            }
        })
        .await
    }
}

impl Tree {
    fn entries(&self) -> impl Iterator<Item = io::Result<DirEntry>> {
        let walk = WalkDir::new(&self.top).min_depth(1).sort_by_file_name();
        (walk.into_iter())
            .filter_entry(|it| it.file_name() != ".git" && it.path() != self.store.state_dir())
            .map(|entry| Ok(entry?))
    }

    fn stamp(&self) -> io::Result<Option<Stamp>> {
        let mut hasher = DefaultHasher::new();
        for entry in self.entries() {
            let entry = entry?;
            entry.path().hash(&mut hasher);
            if !entry.file_type().is_dir() {
                // Unlike the time of the last write, that of the last change cannot be set back.
                let found = entry.metadata()?;
                (found.ino(), found.len(), found.ctime(), found.ctime_nsec()).hash(&mut hasher);
            }
        }
        Ok(Some(Stamp(hasher.finish())))
    }

    /// `None` if the folder has moved on from `stamp` by the end.
    fn copy(&self, stamp: Stamp) -> io::Result<Option<Checkout>> {
        let name = self.top.file_name().unwrap_or("source".as_ref());
        let checkout = self.store.checkout(name).map_err(io::Error::other)?;
        let copy_of = |path: &Path| {
            let inside = path.strip_prefix(&self.top);
            inside.map_or(path.to_owned(), |inside| checkout.path().join(inside))
        };
        for entry in self.entries() {
            let entry = entry?;
            let (original, kind) = (entry.path(), entry.file_type());
            let copied = if kind.is_dir() {
                fs::create_dir(copy_of(original))
            } else if kind.is_symlink() {
                symlink(copy_of(&original.read_link()?), copy_of(original))
            } else if kind.is_file() {
                fs::copy(original, copy_of(original)).map(drop)
            } else {
                continue;
            };
            copied.map_err(|error| {
                io::Error::new(error.kind(), format!("{}: {error}", original.display()))
            })?;
        }
        Ok((self.stamp()? == Some(stamp)).then_some(checkout))
    }
}
