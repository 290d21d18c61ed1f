//! Reads the logs of many releases at once. One that cannot be read holds up no other.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use regatta_core::logs::Mode;
use regatta_core::object::ObjectId;
use regatta_core::plan::Address;
use regatta_core::printable::listed;
use regatta_core::{Error, Result};
use regatta_engine::logs::{Heard, Hearing, Query, Reader};
use regatta_kube::Opening;
use tokio::sync::Semaphore;

use crate::open::TARGETS_AT_ONCE;
use crate::{Fleet, Key, Selection};

/// What the targets had at first sight.
#[derive(Default)]
struct Tally {
    unseen_targets: usize,
    has_failures: bool,
    has_logs: bool,
    /// Of the releases that exist.
    workloads: Option<BTreeSet<ObjectId>>,
    /// A release that does not.
    missing: Option<Address>,
}

impl Fleet {
    /// Fails only if the selection or the query means nothing. All else is heard.
    pub async fn logs(&self, selection: &Selection, hearing: Hearing) -> Result<()> {
        let mut targets = BTreeMap::<usize, Vec<Key>>::new();
        for key in selection.keys(&self.project) {
            targets.entry(key.target).or_default().push(key);
        }
        let tally = RefCell::new(Tally {
            unseen_targets: targets.len(),
            ..Tally::default()
        });
        let turns = Semaphore::new(TARGETS_AT_ONCE);
        let hear = |(target, keys)| Box::pin(self.hear(target, keys, &hearing, &turns, &tally));
        let targets = stream::iter(targets).map(Ok);
        targets.try_for_each_concurrent(None, hear).await
    }

    async fn hear(
        &self,
        target: usize,
        keys: Vec<Key>,
        hearing: &Hearing,
        turns: &Semaphore,
        tally: &RefCell<Tally>,
    ) -> Result<()> {
        let (turn, visit) = (turns.acquire().await, self.call_on(target));
        let opened = keys
            .iter()
            .map(|key| visit.open_record(key.app, Opening::Read));
        let opened = join_all(opened).await;
        let begun = opened.iter().map(async |opened| {
            let driver = &*opened.as_ref().map_err(Error::clone)?.driver;
            Ok((driver.address(), Reader::open(driver, hearing).await?))
        });

        let mut readers = Vec::new();
        for (&key, begun) in keys.iter().zip(join_all(begun).await) {
            match begun {
                Ok((address, reader)) => {
                    tally.borrow_mut().count(address, &reader);
                    readers.push(reader);
                }
                Err(error) if self.is_one_release() => return Err(error),
                Err(error) => {
                    tally.borrow_mut().has_failures = true;
                    hearing.tell(Heard::Trouble(self.address(key), error)).await;
                }
            }
        }
        let note = tally.borrow_mut().close_target(&hearing.query)?;
        if let Some(note) = note {
            hearing.tell(Heard::Note(note.to_owned())).await;
        }

        // A target that is followed would never give its turn back.
        let _turn = (hearing.query.mode != Mode::Follow).then_some(turn);
        join_all(readers.iter().map(Reader::run)).await;
        Ok(())
    }
}

impl Tally {
    fn count(&mut self, address: &Address, reader: &Reader) {
        self.has_logs |= reader.has_logs();
        match reader.workloads() {
            Some(workloads) => self.workloads.get_or_insert_default().extend(workloads),
            None => drop(self.missing.get_or_insert_with(|| address.clone())),
        }
    }

    /// After the last target, says why nothing will be printed.
    fn close_target(&mut self, query: &Query) -> Result<Option<&'static str>> {
        self.unseen_targets -= 1;
        if self.unseen_targets > 0 || self.has_failures {
            return Ok(None);
        }
        let Some(workloads) = &self.workloads else {
            return self
                .missing
                .as_ref()
                .map_or(Ok(None), |it| Err(it.missing()));
        };
        let is_idle = |word: &&String| !workloads.iter().any(|id| Query::names(word, id));
        if let Some(word) = query.workloads.iter().find(is_idle) {
            let known: BTreeSet<String> = workloads.iter().map(ObjectId::handle).collect();
            let hint = match listed(&Vec::from_iter(known)) {
                known if known.is_empty() => "nothing in the release has containers".to_owned(),
                known => format!("the workloads are {known}"),
            };
            return Err(Error::new(format!("no workload matches `{word}`")).hint(hint));
        }
        Ok((!self.has_logs).then_some(match query.mode {
            Mode::Previous => "no container has restarted",
            Mode::Current | Mode::Follow => "no container has started; `regatta status` says why",
        }))
    }
}
