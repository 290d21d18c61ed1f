//! The figures of one server: its cost at rest, its two reaction times, and its growth.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::json;

use super::Finding;
use super::server::Server;
use super::site::{PATIENCE, Site};
use crate::bench::report;
use crate::bench::watch::witness::{Sighting, seconds_between};
use crate::lab::Api;
use crate::process;

/// For what a rollout or a repair sets off, such as a last look at its releases.
const AFTERMATH: Duration = Duration::from_secs(2);
/// A change by a field manager that is no person is a conflict, and not drift.
const PERSON: &str = "kubectl-edit";
/// Memory counts as flat if it grows by less than this.
const MOST_GROWTH: f64 = 1.1;

pub fn idle(site: &Site, server: &Server, seconds: u64) -> Result<Vec<Finding>> {
    rest(5 * AFTERMATH)?;
    let earlier = site.servers.requests()?.len();
    rest(Duration::from_secs(seconds))?;
    let requests = site.servers.requests()?.split_off(earlier);
    let singles = requests.iter().filter(|it| it.is_for_one_object).count();
    let watches = requests.iter().filter(|it| it.verb == "watch").count();
    let memory = server.resident_megabytes()?;
    Ok(vec![
        Finding {
            figure: format!("requests to one cluster in {seconds} s of idling"),
            result: format!("{}, of which {watches} watches", requests.len()),
            goal: None,
        },
        Finding {
            figure: "of those, for a single object".into(),
            result: singles.to_string(),
            goal: Some(("0", singles == 0)),
        },
        Finding {
            figure: "memory when idle".into(),
            result: format!("{memory:.0} MB"),
            goal: Some(("under 100 MB", memory < 100.0)),
        },
    ])
}

/// Each sample takes another release while there is one, since repairs of the same one back off.
pub fn drift(site: &Site, server: &Server, runs: u16) -> Result<Vec<Finding>> {
    let (apis, app_count) = (&site.servers.apis, site.project.apps.len());
    let mut samples = Vec::new();
    for run in 0..usize::from(runs) {
        rest(AFTERMATH)?;
        let api = &apis[(run + run / app_count) % apis.len()];
        let collection = site.config_maps(run % app_count);
        let path = format!("{collection}/svc-0");
        let (declared, mut has_drifted) = (api.get(&path)?["data"].take(), false);
        let repair = Sighting::in_cluster(api, &collection, move |live| {
            has_drifted |= live["data"]["KEY_0"] == "drift";
            has_drifted && live["data"] == declared
        })?;

        let start = Instant::now();
        api.merge(
            &format!("{path}?fieldManager={PERSON}"),
            &json!({"data": {"KEY_0": "drift"}}),
        )?;
        let end = repair.moment(PATIENCE)?.context("drift was not repaired")?;
        samples.push(seconds_between(start, end));
        site.await_rollout(server)?;
    }
    Ok(vec![reaction("from drift to its repair", &samples)])
}

pub fn webhook(site: &mut Site, server: &Server, runs: u16) -> Result<Vec<Finding>> {
    let mut samples = Vec::new();
    for _ in 0..runs {
        rest(AFTERMATH)?;
        let writes = site.servers.apis.iter().map(|api| next_write(site, api));
        let writes = writes.collect::<Result<Vec<_>>>()?;
        site.commit_next()?;

        let start = Instant::now();
        server.notify()?;
        let mut times = Vec::new();
        for write in writes {
            let moment = write.moment(PATIENCE)?.context("a cluster got no write")?;
            times.push(seconds_between(start, moment));
        }
        // A poll can find the commit before the webhook comes, and that is no sample.
        let first = times.into_iter().reduce(f64::min);
        samples.extend(first.filter(|seconds| *seconds > 0.0));
        site.await_rollout(server)?;
    }
    Ok(vec![reaction(
        "from a webhook to the first write",
        &samples,
    )])
}

/// The first fifth is for warming up: records fill their histories, and the allocator its pools.
pub fn commits(site: &mut Site, server: &Server, commits: u16) -> Result<Vec<Finding>> {
    let mut readings = Vec::new();
    for _ in 0..commits {
        site.commit_next()?;
        server.notify()?;
        site.await_rollout(server)?;
        readings.push(server.resident_megabytes()?);
    }
    site.servers.expect(&site.project)?;

    let fifths = readings.chunks_exact(readings.len() / 5).take(5);
    let fifths = fifths.filter_map(|fifth| report::median(fifth.iter().copied()));
    let fifths: Vec<f64> = fifths.collect();
    let shown: Vec<_> = fifths.iter().map(|it| format!("{it:.0}")).collect();
    Ok(vec![Finding {
        figure: format!("memory in each fifth of {commits} commits"),
        result: format!("{} MB", shown.join(", ")),
        goal: Some(("flat", fifths[4] < fifths[1] * MOST_GROWTH)),
    }])
}

/// Looks for the next commit on one cluster.
pub fn next_write(site: &Site, api: &Api) -> Result<Sighting> {
    let collection = site.config_maps(site.next_app());
    let before = api.get(&format!("{collection}/svc-0"))?["data"].take();
    Sighting::in_cluster(api, &collection, move |live| live["data"] != before)
}

fn reaction(figure: &str, samples: &[f64]) -> Finding {
    let median = report::median(samples.iter().copied());
    let slowest = samples.iter().copied().reduce(f64::max);
    let [median, worst] =
        [median, slowest].map(|it| it.map_or(report::ABSENT.into(), report::seconds));
    Finding {
        figure: figure.into(),
        result: format!("{median}, at worst {worst}"),
        goal: Some(("1 s", slowest.is_some_and(|seconds| seconds <= 1.0))),
    }
}

fn rest(time: Duration) -> Result<()> {
    let start = Instant::now();
    process::until("time to pass", Duration::MAX, || Ok(start.elapsed() > time))
}
