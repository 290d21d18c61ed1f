//! Tells how each service is doing, from one list of containers for each host.

use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::StreamExt;
use futures::future::try_join_all;
use futures::stream::{self, BoxStream};
use regatta_core::Result;
use regatta_core::health::{Cause, Health, Outlook, Persistence, Verdict};
use regatta_core::record::Entry;
use regatta_core::wait::{Explanation, Sighting, Stamp};
use tokio::time::{sleep, timeout};

use crate::container::Container;
use crate::ending::Ending;
use crate::host::Host;
use crate::release::Release;

const POLL: Duration = Duration::from_secs(1);

pub fn sightings(release: &Release, entries: Vec<Entry>) -> BoxStream<'_, Result<Vec<Sighting>>> {
    stream::try_unfold((entries, None), move |(entries, seen)| async move {
        let mut changes = release.changes.subscribe();
        if seen == Some(*changes.borrow_and_update()) {
            drop(timeout(POLL, changes.changed()).await);
        }
        // A change watches its own containers, and the engine has enough to do meanwhile.
        while seen.is_some() && release.at_work.load(Ordering::Relaxed) > 0 {
            sleep(Duration::from_millis(20)).await;
        }
        let sequence = *changes.borrow();
        let replicas = release.replicas().await?;
        let sight = |entry| sighting(release, entry, &replicas, sequence);
        let sightings = try_join_all(entries.iter().map(sight)).await?;
        Ok(Some((sightings, (entries, Some(sequence)))))
    })
    .boxed()
}

/// Containers have no generation, so time is told by how many changes this run has made.
pub fn stamp(sequence: u64) -> Stamp {
    Stamp {
        uid: String::new(),
        sequence,
        undated_status: None,
    }
}

async fn sighting(
    release: &Release,
    entry: &Entry,
    replicas: &[Container],
    sequence: u64,
) -> Result<Sighting> {
    let own: Vec<&Container> = replicas
        .iter()
        .filter(|container| container.service() == entry.id.name)
        .collect();
    let count =
        |holds: fn(&Container) -> bool| own.iter().filter(|container| holds(container)).count();
    let declared = release.endings().get(&entry.id.name).copied();
    let mut completed = 0;
    for container in &own {
        let ending = declared.unwrap_or_else(|| Ending::of(container));
        let engine = &release.hosts[container.host].engine;
        completed += usize::from(ending.is_reached_by(container, engine).await?);
    }
    let serving = count(Container::is_serving);
    let running = count(|container| container.status() == "running");
    let summary = format!("{serving}/{} running", own.len());

    let mut explanations = Vec::new();
    if let Some(failed) = own.iter().find(|container| container.has_failed()) {
        explanations.push(explain(&release.hosts[failed.host], failed).await);
    }
    let (health, outlook, reason) = match own.len() {
        0 => (
            Health::Unknown,
            Outlook::Wait,
            "it has no container".to_owned(),
        ),
        _ if !explanations.is_empty() => (Health::Degraded, Outlook::Hopeless, summary),
        all if completed == all => (Health::Healthy, Outlook::Done, "completed".to_owned()),
        all if serving + completed == all => (Health::Healthy, Outlook::Done, summary),
        _ if running > serving => (
            Health::Progressing,
            Outlook::Wait,
            format!("{summary}; waiting for a healthcheck"),
        ),
        // Somebody stopped it, which is drift.
        _ => (Health::Suspended, Outlook::Silent, summary),
    };
    let verdict = Verdict {
        health,
        reason,
        outlook,
        rollout: None,
    };
    Ok(Sighting {
        id: entry.id.clone(),
        stamp: (!own.is_empty()).then(|| stamp(sequence)),
        verdict,
        explanations,
        // A change has already seen its containers stay up.
        unprobed: false,
    })
}

async fn explain(host: &Host, failed: &Container) -> Explanation {
    let (name, complaint) = (failed.name(), failed.complaint());
    let cause = Cause {
        message: format!("{name} on {} {complaint}", host.name()),
        pods: 1,
        persistence: Persistence::Permanent,
        logs: None,
    };
    let logs = failed.last_lines(&host.engine).await;
    Explanation { cause, logs }
}
