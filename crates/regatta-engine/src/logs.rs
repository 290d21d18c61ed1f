//! Reads the logs of one release, and keeps up with its containers and its secrets. It writes nothing.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use regatta_core::digest::Digest;
use regatta_core::driver::{Driver, Stored, Token};
use regatta_core::logs::{Line, Log, Mode, Splitter, Window, is_workload};
use regatta_core::mask::Mask;
use regatta_core::object::{Handle, ObjectId};
use regatta_core::plan::Address;
use regatta_core::record::{Purpose, Record};
use regatta_core::{Error, Result};
use tokio::sync::{Semaphore, mpsc};

/// How often new containers are looked for. Their logs are read from the start, so none is lost.
const POLL: Duration = Duration::from_secs(2);
const MOST_READ_AT_ONCE: usize = 64;
/// Each holds a connection, and over ssh a process.
const MOST_FOLLOWED: usize = 500;

pub struct Query {
    pub mode: Mode,
    /// Each as `NAME` or `KIND/NAME`. None means all.
    pub workloads: Vec<String>,
    /// For each container that is there at the start.
    pub tail: Option<u32>,
    pub since: Option<Duration>,
}

pub enum Heard {
    Lines(Address, Arc<Log>, Vec<Line>),
    /// Everything else goes on.
    Trouble(Address, Error),
    Note(String),
}

/// What the readers of all releases share.
pub struct Hearing {
    pub query: Query,
    /// A slow receiver slows the readers, so that nothing piles up.
    heard: mpsc::Sender<Heard>,
    places: Semaphore,
}

pub struct Reader<'a> {
    driver: &'a dyn Driver,
    hearing: &'a Hearing,
    known: RefCell<Known>,
    first: Vec<Arc<Log>>,
    /// By the ID of a log.
    bookmarks: RefCell<HashMap<String, Bookmark>>,
}

/// What has been learned from the release's record.
#[derive(Default)]
struct Known {
    /// `None` if there is no record.
    token: Option<Token>,
    workloads: Vec<ObjectId>,
    mask: Mask,
    /// The contents whose secrets the mask has.
    contents: HashSet<Digest>,
}

/// How far a log has been read.
#[derive(Clone, Default)]
struct Bookmark {
    is_open: bool,
    tail: Option<u32>,
    seen: Option<Timestamp>,
    /// The end that it was read to.
    end: Option<String>,
}

impl Query {
    pub fn picks(&self, id: &ObjectId) -> bool {
        self.workloads.is_empty() || self.workloads.iter().any(|word| Self::names(word, id))
    }

    pub fn names(word: &str, id: &ObjectId) -> bool {
        word == id.name || word.parse().is_ok_and(|handle: Handle| handle.names(id))
    }
}

impl Hearing {
    pub fn new(query: Query, heard: mpsc::Sender<Heard>) -> Self {
        let places = Semaphore::new(match query.mode {
            Mode::Follow => MOST_FOLLOWED,
            Mode::Current | Mode::Previous => MOST_READ_AT_ONCE,
        });
        Self {
            query,
            heard,
            places,
        }
    }

    pub async fn tell(&self, heard: Heard) {
        drop(self.heard.send(heard).await);
    }
}

impl<'a> Reader<'a> {
    pub async fn open(driver: &'a dyn Driver, hearing: &'a Hearing) -> Result<Self> {
        let mut reader = Self {
            driver,
            hearing,
            known: RefCell::default(),
            first: Vec::new(),
            bookmarks: RefCell::default(),
        };
        reader.learn().await?;
        reader.first = reader.look(hearing.query.tail).await?;
        Ok(reader)
    }

    /// Picked or not. `None` if there is no such release.
    pub fn workloads(&self) -> Option<Vec<ObjectId>> {
        let known = self.known.borrow();
        known.token.as_ref().map(|_| known.workloads.clone())
    }

    pub fn has_logs(&self) -> bool {
        !self.first.is_empty()
    }

    /// Does not end if the query follows.
    pub async fn run(&self) {
        let query = &self.hearing.query;
        let since = (query.since).and_then(|span| self.driver.now().checked_sub(span).ok());
        let look_again = async |()| {
            tokio::time::sleep(POLL).await;
            let due = self.look(None).await;
            if let Err(error) = &due {
                self.complain(error.clone()).await;
            }
            Some((futures::stream::iter(due.unwrap_or_default()), ()))
        };
        let later = (query.mode == Mode::Follow).then(|| futures::stream::unfold((), look_again));
        let later = futures::stream::iter(later).flatten().flatten();
        let due = futures::stream::iter(self.first.clone()).chain(later);
        due.for_each_concurrent(None, |log| Box::pin(self.hear(log, since)))
            .await;
    }

    /// The logs that are not being read, and may have more. New ones get `tail`.
    async fn look(&self, tail: Option<u32>) -> Result<Vec<Arc<Log>>> {
        let query = &self.hearing.query;
        let mut workloads = self.known.borrow().workloads.clone();
        workloads.retain(|id| query.picks(id));
        let mut logs = self.driver.logs().list(&workloads, query.mode).await?;
        // A revision is stored before its containers start, so now the secrets of all are known.
        self.learn().await?;

        let mut bookmarks = self.bookmarks.borrow_mut();
        let listed: HashSet<&String> = logs.iter().map(|log| &log.id).collect();
        bookmarks.retain(|id, _| listed.contains(id));
        logs.retain(|log| {
            let bookmark = bookmarks.entry(log.id.clone()).or_insert(Bookmark {
                tail,
                ..Bookmark::default()
            });
            let is_due = !bookmark.is_open && (log.end.is_none() || log.end != bookmark.end);
            bookmark.is_open |= is_due;
            is_due
        });
        Ok(logs.into_iter().map(Arc::new).collect())
    }

    /// Old lines may hold the secrets of any revision, so those of all are hidden.
    async fn learn(&self) -> Result<()> {
        let Some(Stored { record, token }) = self.driver.read_record().await? else {
            return Ok(());
        };
        self.learn_revisions(&record).await?;
        if self.known.borrow().token.as_ref() == Some(&token) {
            return Ok(());
        }
        let ids = || record.inventory.iter().map(|entry| entry.id.clone());
        // The cluster may have put values into them that no source has.
        let secrets: Vec<ObjectId> = ids().filter(ObjectId::is_secret).collect();
        let secrets = self.driver.logs().live_secrets(&secrets).await?;

        let mut known = self.known.borrow_mut();
        for secret in &secrets {
            known.mask.learn(secret);
        }
        known.mask.hide_each_line();
        (known.token, known.workloads) = (Some(token), ids().filter(is_workload).collect());
        Ok(())
    }

    async fn learn_revisions(&self, record: &Record) -> Result<()> {
        let revisions = record.revisions.iter().rev();
        for revision in revisions.filter(|it| it.purpose != Purpose::Destroy) {
            let (_, contents) = revision.inputs();
            if self.known.borrow().contents.contains(&contents) {
                continue;
            }
            let desired = match self.driver.load_revision(revision.number).await {
                Ok(desired) => desired,
                // Its run has not stored it yet, or ended before that. Then it has changed nothing.
                Err(error) if is_not_stored(&error) && !revision.outcome.is_success() => continue,
                Err(error) => return Err(error.context("cannot tell which secrets to hide")),
            };
            let mut known = self.known.borrow_mut();
            if known.contents.is_empty() {
                known.mask = Mask::of(&desired);
            } else {
                known.mask.learn_release(&desired);
            }
            known.mask.hide_each_line();
            known.contents.insert(contents);
        }
        Ok(())
    }

    async fn hear(&self, log: Arc<Log>, since: Option<Timestamp>) {
        let Hearing { query, places, .. } = self.hearing;
        if query.mode == Mode::Follow && places.available_permits() == 0 {
            let note = format!(
                "only {MOST_FOLLOWED} containers are followed at once; \
                 pick fewer with --app, --target or --workload"
            );
            self.hearing.tell(Heard::Note(note)).await;
        }
        let _place = places.acquire().await;

        let bookmark = self.bookmarks.borrow().get(&log.id).cloned();
        let (mut bookmark, began) = (bookmark.unwrap_or_default(), self.driver.now());
        match self.read(&log, since, &mut bookmark).await {
            Ok(()) => {
                // What a tail of 0 has passed over must not come with the next reading.
                bookmark.seen = bookmark.seen.or(bookmark.tail.map(|_| began));
                bookmark.end.clone_from(&log.end);
            }
            Err(error) => {
                let doing = format!("cannot read the log of {}", log.name);
                self.complain(error.context(doing)).await;
            }
        }
        bookmark.is_open = false;
        self.bookmarks.borrow_mut().insert(log.id.clone(), bookmark);
    }

    /// After a restart or a lost connection, it goes on from the bookmark.
    async fn read(
        &self,
        log: &Arc<Log>,
        since: Option<Timestamp>,
        bookmark: &mut Bookmark,
    ) -> Result<()> {
        let (mode, after) = (self.hearing.query.mode, bookmark.seen);
        let tail = bookmark.tail.filter(|_| after.is_none());
        // Docker would count from the end of the whole log, not from the end of the earlier runs.
        let own_tail = tail.filter(|_| mode == Mode::Previous);
        let window = Window {
            mode,
            tail: tail.filter(|_| own_tail.is_none()),
            since: after.or(since),
        };
        let mut chunks = self.driver.logs().open(log, window).await?;
        let (mut splitter, mut lines) = (Splitter::default(), Vec::new());
        loop {
            let chunk = chunks.try_next().await?;
            match &chunk {
                Some(chunk) => lines.extend(splitter.push(chunk, &self.known.borrow().mask)),
                None => lines.extend(splitter.finish(&self.known.borrow().mask)),
            }
            if let Some(tail) = own_tail {
                lines.drain(..lines.len().saturating_sub(tail as usize));
            }
            if own_tail.is_none() || chunk.is_none() {
                lines.retain(|line| after.is_none() || line.time > after);
                bookmark.seen = (lines.iter().map(|it| it.time)).fold(bookmark.seen, Option::max);
                let (address, lines) = (self.driver.address(), std::mem::take(&mut lines));
                let heard = Heard::Lines(address.clone(), Arc::clone(log), lines);
                self.hearing.tell(heard).await;
            }
            if chunk.is_none() {
                return Ok(());
            }
        }
    }

    async fn complain(&self, error: Error) {
        let error = error.masked(&self.known.borrow().mask);
        let address = self.driver.address().clone();
        self.hearing.tell(Heard::Trouble(address, error)).await;
    }
}

fn is_not_stored(error: &Error) -> bool {
    (error.to_string()).ends_with(&regatta_core::packing::not_stored().to_string())
}
