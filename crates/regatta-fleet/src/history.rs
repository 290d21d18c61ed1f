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
use crate::{Course, Fleet, Key};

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
    /// The record, if there is one and it could be read.
    pub(crate) fn found(&self) -> Option<&Record> {
        self.record.as_ref().ok()?.as_ref()
    }

    pub fn revisions(&self) -> &[Revision] {
        self.found().map_or(&[], |record| &record.revisions)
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
        notes: &mut Vec<String>,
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
            if let Destination::Version(start) = destination {
                found.extend(to_version(of_app, start));
            } else {
                self.check_first_is_read(of_app)?;
                found.extend(
                    suspects(of_app, notes)?
                        .into_iter()
                        .map(|key| (key, Ok(None))),
                );
            }
        }
        if found.is_empty() {
            return Err(
                Error::new("there is no release to roll back").hint("check --app and --target")
            );
        }
        Ok(found)
    }

    /// The target that goes first may be the only one with the newest version, and be down because of it.
    fn check_first_is_read(&self, records: &[Recorded]) -> Result<()> {
        let course = Course::of(&self.project, records[0].key.app)?;
        let mut keys = course.all_keys();
        let first = keys.find_map(|key| records.binary_search_by_key(&key, |it| it.key).ok());
        let Some(Recorded {
            address,
            record: Err(error),
            ..
        }) = first.map(|at| &records[at])
        else {
            return Ok(());
        };
        let message = format!(
            "{address} goes first and cannot be read, so the newest version is not known: {}",
            error.summary()
        );
        Err(Error::new(message).hint("name the version to go back to with --to"))
    }
}

/// What a rollback leaves: a version, or within one version other contents, as after a new secret.
#[derive(Clone, Copy, PartialEq)]
struct Suspect {
    version: Digest,
    is_within_version: bool,
}

/// The releases that have what came last or, while a rollback has not reached every target, what
/// that is leaving. Those that have never had anything else stay, with a note.
fn suspects(all: &[Recorded], notes: &mut Vec<String>) -> Result<Vec<Key>> {
    let readable = || all.iter().filter_map(|it| Some((it, it.found()?)));
    let is_rollback = |it: &Revision| matches!(it.purpose, Purpose::Rollback { .. });
    let suspect = |record: &Record| {
        let (before, first) = record.last_step()?;
        let is_within_version = before.is_some_and(|it| it.version == first.version);
        let version = before
            .filter(|_| is_rollback(first))
            .unwrap_or(first)
            .version;
        Some(Suspect {
            version,
            is_within_version,
        })
    };
    let newest =
        readable().max_by_key(|(_, record)| record.last_step().map(|(_, first)| first.started));
    let Some((bad, (_, newest))) = newest.and_then(|it| Some((suspect(it.1)?, it.1.last_step()?)))
    else {
        return Ok(Vec::new());
    };
    let has_it = |record: &Record| match (record.last_step(), record.current()) {
        (Some((_, first)), Some(last)) if is_rollback(first) && !last.outcome.is_success() => {
            suspect(record) == Some(bad)
        }
        (Some((_, first)), _) if bad.is_within_version => {
            !is_rollback(first) && suspect(record) == Some(bad)
        }
        (_, last) => last.is_some_and(|last| last.version == bad.version),
    };
    let (movable, stuck): (Vec<_>, Vec<_>) = readable()
        .filter(|(_, record)| has_it(record))
        .partition(|(_, record)| record.previous_good().is_some());
    if movable.is_empty() {
        let (app, version) = (&all[0].address.app, bad.version.short());
        let message = if is_rollback(newest) {
            format!("{app} has been rolled back from version {version} already")
        } else {
            format!("{app} has no earlier good revision to go back to")
        };
        return Err(Error::new(message).hint("name a version from `regatta history` with --to"));
    }
    let stay = |(release, _): &(&Recorded, _)| {
        format!("{} stays, as it has had nothing else", release.address)
    };
    notes.extend(stuck.iter().map(stay));
    Ok(movable.iter().map(|(release, _)| release.key).collect())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_destination_is_a_number_or_the_start_of_a_digest() {
        regatta_fuzz::mutate(&["12", "3FA9c01d"], |text| match text.parse() {
            Ok(Destination::Revision(number)) => assert_eq!(text.parse(), Ok(number)),
            Ok(Destination::Version(start)) => assert!(start.eq_ignore_ascii_case(text)),
            other => assert!(other.is_err()),
        });
    }
}
