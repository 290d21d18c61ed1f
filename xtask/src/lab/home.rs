//! A lab's folder, and the two locks in it that tell whether the lab is wanted and alive.
//!
//! The kernel releases a lock when its last holder ends, however it ends. So a folder whose owner
//! lock is free was abandoned, and while its process lock is held, the recorded process group is
//! still the lab's and not a stranger's that got the same number.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::{hosts, node};

const OWNER_LOCK: &str = "owner.lock";
const PROCESS_LOCK: &str = "processes.lock";
const KEEPER: &str = "keeper.pid";

/// The folder that holds the fetched programs and every lab of this user.
pub fn cache() -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("found no folder for the lab; set HOME or XDG_CACHE_HOME")?;
    let cache = base.join("regatta-lab");
    fs::create_dir_all(&cache).with_context(|| format!("could not create {}", cache.display()))?;
    Ok(cache)
}

/// Waits for this process's turn at something that all labs share. The turn lasts until the file
/// is dropped.
pub fn take_turn(name: &str) -> Result<File> {
    lock(&cache()?.join(format!("{name}.lock")))
}

#[derive(Clone)]
pub struct Home(PathBuf);

impl Home {
    pub fn at(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn named(name: &str) -> Result<Self> {
        Ok(Self(cache()?.join("labs").join(name)))
    }

    /// Sweeps abandoned labs away, and makes a folder that is owned while the file is open.
    pub fn create(name: &str) -> Result<(Self, File)> {
        // Without the turn, a sweep could find the folder between its creation and its lock.
        let _turn = take_turn("labs")?;
        let labs = cache()?.join("labs");
        fs::create_dir_all(&labs)?;
        sweep(&labs)?;

        let home = Self(labs.join(name));
        let made = DirBuilder::new().mode(0o700).create(&home.0);
        made.with_context(|| format!("could not create the lab {}", home.0.display()))?;
        fs::create_dir(home.join("logs"))?;
        let lock = lock(&home.join(OWNER_LOCK))?;
        Ok((home, lock))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.join(name);
        fs::write(&path, content).with_context(|| format!("could not write {}", path.display()))?;
        Ok(path)
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.join("kubeconfig")
    }

    pub fn log(&self, name: &str) -> PathBuf {
        self.join(format!("logs/{name}.log"))
    }

    pub fn audit_log(&self, cluster: &str) -> PathBuf {
        self.log(&format!("{cluster}-audit"))
    }

    /// The file that appears once everything in the lab answers.
    pub fn ready_mark(&self) -> PathBuf {
        self.join("ready")
    }

    pub fn is_owned(&self) -> bool {
        is_locked(&self.join(OWNER_LOCK))
    }

    /// The file that every process of the lab must inherit.
    pub fn lock_for_processes(&self) -> Result<File> {
        lock(&self.join(PROCESS_LOCK))
    }

    pub fn record_keeper(&self, keeper: Pid) -> Result<()> {
        self.write(KEEPER, keeper.to_string()).map(drop)
    }

    /// The keeper, which leads the lab's process group.
    pub fn keeper(&self) -> Result<Pid> {
        let text = fs::read_to_string(self.join(KEEPER))?;
        Ok(Pid::from_raw(text.parse()?))
    }

    /// Ends the lab's processes and deletes all that it made. Nothing in a lab is worth a
    /// graceful shutdown, which takes an API server a minute.
    pub fn demolish(&self) -> Result<()> {
        let processes = self.join(PROCESS_LOCK);
        if is_locked(&processes) {
            // The group may have ended by itself in the meantime.
            let _ = killpg(self.keeper()?, Signal::SIGKILL);
        }

        // Dying takes a moment, during which the processes still hold their cgroups and files.
        let deadline = Instant::now() + Duration::from_secs(30);
        loop {
            match self.remove_remains() {
                Err(_) if Instant::now() < deadline => thread::sleep(Duration::from_millis(20)),
                last => {
                    return last.with_context(|| format!("could not remove {}", self.0.display()));
                }
            }
        }
    }

    fn remove_remains(&self) -> io::Result<()> {
        if is_locked(&self.join(PROCESS_LOCK)) {
            return Err(io::Error::other("its processes are still running"));
        }
        node::remove_cgroups(self)?;
        hosts::remove_cgroups(self)?;
        match fs::remove_dir_all(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }
}

fn sweep(labs: &Path) -> Result<()> {
    for entry in fs::read_dir(labs)? {
        let home = Home(entry?.path());
        if !home.is_owned()
            && let Err(error) = home.demolish()
        {
            eprintln!("warning: {error:#}");
        }
    }
    Ok(())
}

fn lock(path: &Path) -> Result<File> {
    let file = File::create(path).and_then(|file| file.lock().map(|()| file));
    file.with_context(|| format!("could not lock {}", path.display()))
}

fn is_locked(path: &Path) -> bool {
    File::open(path)
        .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}
