//! The part of the state folder that holds the private repository and the snapshots.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use regatta_core::{Error, Result};
use tempfile::TempDir;

const SOURCES: &str = "sources";
const LOCK: &str = "lock";

/// Servers may share a state folder, so each holds the lock of a numbered folder in it.
pub(super) struct Store {
    state_dir: PathBuf,
    folder: PathBuf,
    snapshots: PathBuf,
    _lock: File,
}

/// A folder that is deleted with this value.
pub(super) struct Checkout {
    path: PathBuf,
    /// Its name is random, so that no checkout can name a file of another.
    around: Option<TempDir>,
    _store: Arc<Store>,
}

impl Store {
    pub fn open(state_dir: &Path) -> Result<Self> {
        Self::claim(state_dir).map_err(|error| unwritable(state_dir, &error))
    }

    fn claim(state_dir: &Path) -> io::Result<Self> {
        create(&state_dir.join(SOURCES))?;
        let state_dir = state_dir.canonicalize()?;
        let mut claimed = None;
        for number in 0_u32.. {
            let folder = state_dir.join(SOURCES).join(number.to_string());
            if claimed.is_some() && !folder.exists() {
                break;
            }
            create(&folder)?;
            let lock = File::create(folder.join(LOCK))?;
            match lock.try_lock() {
                Ok(()) => {}
                Err(TryLockError::WouldBlock) => continue,
                Err(TryLockError::Error(error)) => return Err(error),
            }
            for entry in folder.read_dir()? {
                let entry = entry?;
                if entry.file_type()?.is_dir() {
                    remove(&entry.path())?;
                }
            }
            claimed.get_or_insert((folder, lock));
        }
        let (folder, lock) = claimed.ok_or(ErrorKind::ResourceBusy)?;
        let snapshots = folder.join("snapshots");
        create(&snapshots)?;
        Ok(Self {
            state_dir,
            folder,
            snapshots,
            _lock: lock,
        })
    }

    pub fn state_dir(&self) -> &Path {
        &self.state_dir
    }

    pub fn snapshots(&self) -> &Path {
        &self.snapshots
    }

    pub fn repository(&self) -> PathBuf {
        self.folder.join("repository")
    }

    pub fn discard_repository(&self) -> Result<()> {
        remove(&self.repository()).map_err(|error| self.unwritable(&error))
    }

    /// An empty one. A Fleet bundle may be named after its folder, so `name` is the source's own.
    pub fn checkout(self: &Arc<Self>, name: &OsStr) -> Result<Checkout> {
        let around = tempfile::Builder::new()
            .prefix("")
            .rand_bytes(12)
            .tempdir_in(&self.snapshots)
            .map_err(|error| self.unwritable(&error))?;
        let path = around.path().join(name);
        create(&path).map_err(|error| self.unwritable(&error))?;
        Ok(Checkout {
            path,
            around: Some(around),
            _store: Arc::clone(self),
        })
    }

    pub fn unwritable(&self, error: &io::Error) -> Error {
        unwritable(&self.state_dir, error)
    }
}

impl Checkout {
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Checkout {
    fn drop(&mut self) {
        // Deleting a large tree would hold up the server's one thread.
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let around = self.around.take();
            runtime.spawn_blocking(move || drop(around));
        }
    }
}

/// A source may hold secrets, so only this user can enter it.
fn create(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

fn remove(folder: &Path) -> io::Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}

fn unwritable(state_dir: &Path, error: &io::Error) -> Error {
    Error::new(format!("cannot write to {}: {error}", state_dir.display()))
        .hint("pass --state-dir with a folder that has room, and that this user can write to")
}
