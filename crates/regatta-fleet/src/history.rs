//! The records of a fleet, and where each release goes in a rollback.
//!
//! Revision numbers differ between targets, so a fleet goes by versions.

use std::collections::HashMap;
use std::str::FromStr;

use regatta_core::digest::Digest;
use regatta_core::plan::Address;
use regatta_core::printable::listed;
use regatta_core::record::{Purpose, Record, Revision};
use regatta_core::{Error, Result};
use regatta_kube::Opening;

use crate::open::Visit;
use crate::{Fleet, Key};

/// Fewer characters are the number of a revision.
const SHORTEST_VERSION: usize = 6;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Destination {
    #[default]
    Previous,
    Revision(u32),
    /// The start of one.
    Version(String),
}

pub struct Recorded {
    pub key: Key,
    pub address: Address,
    /// A revision whose run died says so.
    pub record: Result<Option<Record>>,
}

impl FromStr for Destination {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = if text.len() < SHORTEST_VERSION {
            text.parse().ok().map(Self::Revision)
        } else {
            let is_hex = text.chars().all(|it| it.is_ascii_hexdigit());
            is_hex.then(|| Self::Version(text.to_lowercase()))
        };
        found
            .ok_or_else(|| "write a revision or a version as `regatta history` shows it".to_owned())
    }
}

impl Recorded {
    pub fn revisions(&self) -> &[Revision] {
        match &self.record {
            Ok(Some(record)) => &record.revisions,
            _ => &[],
        }
    }
}

impl Fleet {
    pub async fn records(&self, keys: &[Key]) -> Vec<Recorded> {
        let read = async |visit: &Visit<'_>, key: Key| {
            let mut address = self.address(key);
            let record = async {
                let driver = visit.open_record(key.app, Opening::Read).await?.driver;
                address.namespace.clone_from(&driver.address().namespace);
                Ok(driver.read_record().await?.map(|stored| Record {
                    revisions: stored.record.history(driver.now()),
                    ..stored.record
                }))
            };
            let record = record.await;
            Recorded {
                key,
                address,
                record,
            }
        };
        self.visit_each(keys, read).await
    }

    /// The releases that a rollback moves, each with its revision, or `None` for the previous good one.
    pub(crate) async fn destinations(
        &self,
        keys: &[Key],
        destination: &Destination,
    ) -> Result<HashMap<Key, Result<Option<u32>>>> {
        match (keys, destination) {
            (&[key], Destination::Previous) => return Ok([(key, Ok(None))].into()),
            (&[key], &Destination::Revision(to)) => return Ok([(key, Ok(Some(to)))].into()),
            (_, Destination::Revision(_)) => {
                return Err(Error::usage("revision numbers differ between targets")
                    .hint("give --to a version from `regatta history`, or pick one --target"));
            }
            _ => {}
        }
        let (mut found, records) = (HashMap::new(), self.records(keys).await);
        for of_app in records.chunk_by(|a, b| a.key.app == b.key.app) {
            let unread =
                (of_app.iter()).filter_map(|it| Some((it.key, Err(it.record.clone().err()?))));
            found.extend(unread);
            match destination {
                Destination::Version(start) => found.extend(to_version(of_app, start)),
                _ => found.extend(holding_bad_version(of_app).map(|key| (key, Ok(None)))),
            }
        }
        if found.is_empty() {
            return Err(
                Error::new("there is no release to roll back").hint("check --app and --target")
            );
        }
        Ok(found)
    }
}

/// The version that is in question is the one that came last or, while a rollback has not reached
/// every target, the one that it is leaving.
fn holding_bad_version(records: &[Recorded]) -> impl Iterator<Item = Key> {
    let holds = |record: &Recorded, version| match record.revisions() {
        [.., left, last]
            if matches!(last.purpose, Purpose::Rollback { .. }) && !last.outcome.is_success() =>
        {
            left.version == version
        }
        all => all.last().is_some_and(|last| last.version == version),
    };
    let newest = (records.iter().map(Recorded::revisions))
        .max_by_key(|revisions| revisions.last().map(|last| last.started));
    let bad: Option<Digest> = match newest.unwrap_or_default() {
        [.., left, last]
            if matches!(last.purpose, Purpose::Rollback { .. })
                && records.iter().any(|record| holds(record, left.version)) =>
        {
            Some(left.version)
        }
        all => all.last().map(|last| last.version),
    };
    let holders = records
        .iter()
        .filter(move |record| bad.is_some_and(|bad| holds(record, bad)));
    holders.map(|record| record.key)
}

fn to_version(records: &[Recorded], start: &str) -> Vec<(Key, Result<Option<u32>>)> {
    let destination = |record: &Recorded| {
        let all = || (record.revisions().iter().rev()).filter(|it| it.purpose != Purpose::Destroy);
        let matching = || all().filter(|it| it.version.to_string().starts_with(start));
        let best = matching()
            .find(|it| it.outcome.is_success())
            .or(matching().next());
        best.map(|revision| Some(revision.number)).ok_or_else(|| {
            let mut versions: Vec<_> = all().map(|it| it.version.short()).collect();
            versions.dedup();
            Error::new(format!("there is no version {start} to go back to"))
                .hint(format!("the record has {}", listed(&versions)))
        })
    };
    let deployed = records.iter().filter(|it| !it.revisions().is_empty());
    deployed.map(|it| (it.key, destination(it))).collect()
}

/// The revision that was started last, on any target.
pub fn newest<'a>(records: impl Iterator<Item = &'a Record>) -> Option<&'a Revision> {
    records
        .filter_map(Record::current)
        .max_by_key(|it| it.started)
}
