//! Keeps one watch on each target, and reads again the releases that something has happened to.

use std::collections::HashMap;
use std::time::Duration;

use regatta_core::target::Access;
use regatta_fleet::Key;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, sleep_until};

use super::backoff::Backoff;
use super::stage::Stage;
use super::{Event, Reconciler};

const TARGETS_AT_ONCE: usize = 48;
/// One write often comes with others, and one reading then serves them all.
const GATHER: Duration = Duration::from_millis(20);
/// Reading a release that has a new version costs as much as planning it, so its rollout goes first.
const HEAD_START: Duration = Duration::from_secs(1);
const SLOWEST_RETRY: Duration = Duration::from_secs(15);

/// By target.
#[derive(Default)]
pub struct Lookouts {
    posts: HashMap<String, Post>,
    outages: HashMap<String, Backoff>,
}

struct Post {
    /// What it was set up for: how the target is reached, and whether this replica serves it.
    terms: (Access, bool),
    task: JoinHandle<()>,
}

impl Drop for Post {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Lookouts {
    pub fn dismiss(&mut self) {
        self.posts.clear();
    }
}

impl Reconciler {
    /// Of a target that another replica serves, only the records are watched.
    pub(super) fn post_lookouts(&mut self, stage: &Stage) {
        let project = stage.project();
        let terms = |at: usize| {
            (
                project.targets[at].access.clone(),
                self.held.contains(&project.targets[at].name),
            )
        };
        let Lookouts { posts, outages } = &mut self.lookouts;
        posts.retain(|name, post| stage.target(name).is_some_and(|at| terms(at) == post.terms));
        outages.retain(|name, _| stage.target(name).is_some());
        for &at in &stage.visible {
            let name = project.targets[at].name.clone();
            if posts.contains_key(&name) {
                continue;
            }
            let (fleet, mailbox, outage) = (
                stage.edition.fleet.clone(),
                self.mailbox.clone(),
                outages.get(&name).copied(),
            );
            let (target, terms) = (name.clone(), terms(at));
            let is_served = terms.1;
            let watch = async move {
                if let Some(outage) = outage {
                    sleep_until(outage.until).await;
                }
                let lookout = fleet.lookout(at, outage.is_some()).await;
                // The watch may outlast this edition of the project, and must not keep it in memory.
                drop(fleet);
                let error = match lookout {
                    Ok(lookout) => {
                        if outage.is_some() {
                            mailbox.post(Event::Stirred(target.clone(), None));
                        }
                        let stirred = |app: &str, namespace: &str| {
                            mailbox.post(Event::Stirred(
                                target.clone(),
                                Some((app.to_owned(), namespace.to_owned())),
                            ));
                        };
                        lookout.keep(is_served, stirred).await
                    }
                    Err(error) => error,
                };
                mailbox.post(Event::Lost(target, error));
            };
            posts.insert(
                name,
                Post {
                    terms,
                    task: spawn_local(Box::pin(watch)),
                },
            );
        }
    }

    pub(super) fn note_outage(&mut self, target: &str) {
        let Lookouts { posts, outages } = &mut self.lookouts;
        posts.remove(target);
        let backoff = Backoff::after(outages.remove(target), Instant::now(), SLOWEST_RETRY);
        outages.insert(target.to_owned(), backoff);
    }

    /// One reading at a time for each target, so that a later one is never overtaken by an earlier one.
    pub(super) fn read(&self, stage: &mut Stage) {
        let free = stage
            .unread
            .keys()
            .copied()
            .filter(|target| !stage.reading.contains_key(target));
        let targets: Vec<usize> = free
            .take(TARGETS_AT_ONCE.saturating_sub(stage.reading.len()))
            .collect();
        let mut start = Instant::now() + GATHER;
        if !self.dispatcher.running.is_empty() {
            start = start.max(stage.since + HEAD_START);
        }
        for target in targets {
            let apps = stage.unread.remove(&target).unwrap_or_default();
            let keys: Vec<Key> = apps.iter().map(|&app| Key { target, app }).collect();
            stage.reading.insert(target, apps);
            let (edition, number, mailbox) =
                (stage.edition.clone(), stage.number, self.mailbox.clone());
            spawn_local(Box::pin(async move {
                sleep_until(start).await;
                let releases = edition.fleet.assess(&keys).await;
                mailbox.post(Event::Read {
                    number,
                    target,
                    releases,
                });
            }));
        }
    }
}
