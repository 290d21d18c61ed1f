//! Follows a branch or a tag: fetches its newest commit alone, and writes out that commit's files.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use regatta_core::{Error, Result};
use regatta_fleet::blocking;
use regatta_source::bounds::UNFETCHED;
use walkdir::WalkDir;
use wildmatch::WildMatch;

use super::Follow;
use super::address::Address;
use super::program::Git;
use super::store::{Checkout, Store};
use super::tags::Version;
use crate::board::Commit;

const ASKING: Duration = Duration::from_secs(30);
const WORKING: Duration = Duration::from_mins(5);
/// Old commits pile up in the private repository, so it is begun again after so many fetches.
pub(super) const MOST_FETCHES: usize = 32;
const FOLLOWED: &str = "refs/followed";

pub(super) struct Repository {
    address: Address,
    follow: Follow,
    /// How many more the private repository takes.
    fetches_left: usize,
    given: Option<Given>,
}

struct Given {
    /// What the reference pointed to, which for an annotated tag is not the commit.
    object: String,
    commit: String,
}

struct Reference {
    name: String,
    object: String,
}

pub(super) fn is_bare(folder: &Path) -> bool {
    folder.join("HEAD").is_file() && folder.join("objects").is_dir() && folder.join("refs").is_dir()
}

impl Repository {
    pub fn new(address: Address, follow: Follow) -> Result<Self> {
        if let Follow::Branch(name) = &follow
            && (name.is_empty()
                || name.starts_with('-')
                || name.contains(|c: char| c.is_control() || " ~^:?*[\\".contains(c)))
        {
            return Err(Error::usage(format!("`{name}` is not a branch's name"))
                .hint("name one branch, such as main"));
        }
        Ok(Self {
            address,
            follow,
            fetches_left: 0,
            given: None,
        })
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    pub async fn look(&mut self, store: &Arc<Store>) -> Result<Option<(Checkout, Commit)>> {
        let newest = self.newest(store).await?;
        if (self.given.as_ref()).is_some_and(|given| given.object == newest.object) {
            return Ok(None);
        }
        // A run of Git that fails or is cut short may leave its locks behind.
        let fetches_left = match std::mem::take(&mut self.fetches_left) {
            0 => begin(store, &newest).await.map(|()| MOST_FETCHES)?,
            left => left,
        };
        let (object, commit) = self.fetch(store, &newest).await?;
        let is_new = (self.given.as_ref()).is_none_or(|given| given.commit != commit.id);
        let checkout = if is_new {
            Some(self.check_out(store, &commit).await?)
        } else {
            None
        };
        self.fetches_left = fetches_left - 1;
        self.given = Some(Given {
            object,
            commit: commit.id.clone(),
        });
        Ok(checkout.map(|checkout| (checkout, commit)))
    }

    async fn newest(&self, store: &Store) -> Result<Reference> {
        let address = self.address.to_string();
        let name = match &self.follow {
            Follow::DefaultBranch => "HEAD".to_owned(),
            Follow::Branch(branch) => format!("refs/heads/{branch}"),
            Follow::Tag(glob) => format!("refs/tags/{glob}"),
        };
        let (words, missing, hint): (&[&str], _, _) = match &self.follow {
            Follow::DefaultBranch => (
                &["ls-remote", "--", &address, &name],
                "default branch".to_owned(),
                "push a commit, or pass --branch",
            ),
            Follow::Branch(branch) => (
                &["ls-remote", "--heads", "--", &address, &name],
                format!("branch {branch}"),
                "push it, or correct --branch",
            ),
            Follow::Tag(glob) => (
                &["ls-remote", "--tags", "--refs", "--", &address],
                format!("tag that matches {glob}"),
                "push one, or correct --tag",
            ),
        };
        let (listed, name) = (self.ask(store, words, ASKING).await?, WildMatch::new(&name));
        let newest = (listed.lines())
            .filter_map(|line| line.split_once('\t'))
            .filter(|(_, found)| name.matches(found))
            .max_by_key(|(_, found)| Version::of(found));
        let (object, name) =
            newest.ok_or_else(|| Error::new(format!("{address} has no {missing}")).hint(hint))?;
        Ok(Reference {
            name: name.to_owned(),
            object: object.to_owned(),
        })
    }

    /// The reference may have moved on meanwhile, so this also gives the object that came.
    async fn fetch(&self, store: &Store, wanted: &Reference) -> Result<(String, Commit)> {
        let words = [
            "fetch",
            "--quiet",
            "--depth=1",
            // One pack is written much sooner than a file for each object.
            "--keep",
            "--no-tags",
            "--no-recurse-submodules",
            "--",
            &self.address.to_string(),
            &format!("+{}:{FOLLOWED}", wanted.name),
        ];
        self.ask(store, &words, WORKING).await?;

        let git = || Git::local(&store.repository());
        let describe = ["log", "-1", "--format=%H%n%ct%n%an%n%s", FOLLOWED, "--"];
        let (object, described) = tokio::try_join!(
            git().run(&["rev-parse", "--verify", FOLLOWED], ASKING),
            git().run(&describe, ASKING)
        )?;
        let commit = commit(&described).ok_or_else(|| {
            Error::new(format!("{} is not a commit", wanted.name)).hint("point it at one")
        })?;
        Ok((object.trim().to_owned(), commit))
    }

    async fn ask(&self, store: &Store, words: &[&str], limit: Duration) -> Result<String> {
        let git = Git::remote(&store.repository(), &self.address);
        git.run(words, limit).await.map_err(|error| {
            (error.context(format!("cannot read {}", self.address)))
                .hint("check that `git ls-remote` reads it for this user, without a prompt")
        })
    }

    async fn check_out(&self, store: &Arc<Store>, commit: &Commit) -> Result<Checkout> {
        let checkout = store.checkout(self.address.name().as_ref())?;
        let git = Git::local(&store.repository()).in_work_tree(checkout.path());
        git.run(&["read-tree", "--reset", "-u", &commit.id], WORKING)
            .await
            .map_err(|error| error.context(format!("cannot check out {}", commit.id)))?;
        let store = Arc::clone(store);
        blocking(move || {
            // With it, Git would take the files of the next commit to be there already.
            fs::remove_file(store.repository().join("index"))
                .and_then(|()| mark_unfetched(checkout.path()))
                .map_err(|error| store.unwritable(&error))?;
            Ok(checkout)
        })
        .await
    }
}

/// Makes the private repository anew, with the hash function of the one that `sample` is from.
async fn begin(store: &Arc<Store>, sample: &Reference) -> Result<()> {
    const SHA_1_DIGITS: usize = 40;
    let format = match sample.object.len() {
        SHA_1_DIGITS => "--object-format=sha1",
        _ => "--object-format=sha256",
    };
    let (git, store) = (Git::local(&store.repository()), Arc::clone(store));
    blocking(move || store.discard_repository()).await?;
    let words = ["init", "--quiet", "--bare", "--template=", format];
    git.run(&words, ASKING).await.map(drop)
}

fn commit(described: &str) -> Option<Commit> {
    const LONGEST: usize = 500;
    let mut lines = (described.lines()).map(|line| &line[..line.floor_char_boundary(LONGEST)]);
    let (id, seconds) = (lines.next()?, lines.next()?);
    let time = (seconds.parse().ok()).and_then(|seconds| Timestamp::from_second(seconds).ok());
    Some(Commit {
        id: id.to_owned(),
        time: time.unwrap_or_default(),
        author: lines.next().unwrap_or_default().to_owned(),
        subject: lines.next().unwrap_or_default().to_owned(),
    })
}

/// A submodule's empty folder would have its objects pruned, and the pointer to a large file would
/// be shipped in the file's place. As links that lead nowhere, they fail the apps that need them.
fn mark_unfetched(checkout: &Path) -> io::Result<()> {
    const POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";
    const LARGEST_POINTER: u64 = 1024;
    for entry in WalkDir::new(checkout).min_depth(1).contents_first(true) {
        let entry = entry?;
        let (path, kind) = (entry.path(), entry.file_type());
        // Git keeps no empty folders of any other kind.
        if kind.is_dir() && path.read_dir()?.next().is_none() {
            fs::remove_dir(path)?;
        } else if kind.is_file()
            && entry.metadata()?.len() < LARGEST_POINTER
            && fs::read(path)?.starts_with(POINTER)
        {
            fs::remove_file(path)?;
        } else {
            continue;
        }
        symlink(UNFETCHED, path)?;
    }
    Ok(())
}
