//! Kills one of two replicas in the middle of a rollout, and looks for targets served twice.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::Value;

use super::Finding;
use super::single::next_write;
use super::site::{PATIENCE, Site, items};
use crate::bench::report;
use crate::process;

const NAMESPACE: &str = "replicas";

pub fn takeover(site: &mut Site) -> Result<Vec<Finding>> {
    let (apis, targets) = (&site.servers.apis, &site.servers.far);
    anyhow::ensure!(targets.len() > 1, "a takeover needs two clusters");
    apis[0].create_namespace(NAMESPACE)?;
    let mut events = apis[0].watch(&format!(
        "/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases"
    ))?;
    let (sender, history) = mpsc::channel();
    thread::spawn(move || events.try_for_each(|event| sender.send(event)));

    let flags = ["--replicas-namespace", NAMESPACE];
    let survivor = site.serve("survivor", &flags)?;
    survivor.await_board("every target", |it| served(it).len() == targets.len())?;
    let victim = site.serve("victim", &flags)?;
    let (mut doubled, mut theirs) = (BTreeSet::new(), BTreeSet::new());
    process::until("an even split", PATIENCE, || {
        // Targets move only to the newcomer, so one that the other has later, both had.
        theirs = served(&victim.board()?);
        let ours = served(&survivor.board()?);
        doubled.extend(ours.intersection(&theirs).cloned());
        Ok(ours.len() + theirs.len() == targets.len() && ours.len().abs_diff(theirs.len()) <= 1)
    })?;
    site.await_rollout(&victim)?;

    let cluster = targets.iter().position(|it| theirs.contains(it));
    let write = next_write(
        site,
        &apis[cluster.context("the second replica got no target")?],
    )?;
    site.commit_next()?;
    victim.notify()?;
    write
        .moment(PATIENCE)?
        .context("the second replica wrote nothing")?;
    drop(victim);

    let start = Instant::now();
    survivor.notify()?;
    survivor.await_board("every target", |it| served(it).len() == targets.len())?;
    let held = start.elapsed().as_secs_f64();
    site.await_rollout(&survivor)?;
    let finished = start.elapsed().as_secs_f64();
    site.servers.expect(&site.project)?;
    doubled.extend(taken_from_the_living(history.try_iter()));

    Ok(vec![
        Finding {
            figure: "from a kill until the other replica holds every target".into(),
            result: report::seconds(held),
            goal: None,
        },
        Finding {
            figure: "until it has finished the rollout that was cut short".into(),
            result: report::seconds(finished),
            goal: Some(("30 s", finished <= 30.0)),
        },
        Finding {
            figure: "targets that two replicas served at once".into(),
            result: doubled.len().to_string(),
            goal: Some(("0", doubled.is_empty())),
        },
    ])
}

fn served(board: &Value) -> BTreeSet<String> {
    let own = items(&board["targets"]).filter(|target| target["isServedHere"] == true);
    own.map(|target| text(&target["name"])).collect()
}

/// The targets whose Lease went straight to another replica while its holder still had its own.
fn taken_from_the_living(events: impl Iterator<Item = Value>) -> BTreeSet<String> {
    let (mut living, mut holders, mut taken) = (BTreeSet::new(), BTreeMap::new(), BTreeSet::new());
    for event in events {
        let lease = &event["object"];
        let holder = text(&lease["spec"]["holderIdentity"]);
        let target = lease["metadata"]["annotations"]["regatta.dev/target"].as_str();
        match (target.map(str::to_owned), event["type"] == "DELETED") {
            (None, true) => drop(living.remove(&holder)),
            (None, false) => drop(living.insert(holder)),
            (Some(target), true) => drop(holders.remove(&target)),
            (Some(target), false) => {
                let last = holders.insert(target.clone(), holder.clone());
                if last.is_some_and(|last| last != holder && living.contains(&last)) {
                    taken.insert(target);
                }
            }
        }
    }
    taken
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn event(kind: &str, holder: &str, target: Option<&str>) -> Value {
        let metadata = json!({"annotations": {"regatta.dev/target": target}});
        json!({"type": kind, "object": {"metadata": metadata, "spec": {"holderIdentity": holder}}})
    }

    #[test]
    fn a_target_counts_as_taken_unless_it_was_freed_or_its_holder_is_gone() {
        let events = [
            event("ADDED", "a", None),
            event("ADDED", "a", Some("stolen")),
            event("ADDED", "a", Some("freed")),
            event("ADDED", "a", Some("orphaned")),
            event("MODIFIED", "b", Some("stolen")),
            event("DELETED", "a", Some("freed")),
            event("ADDED", "b", Some("freed")),
            event("DELETED", "a", None),
            event("MODIFIED", "b", Some("orphaned")),
        ];
        assert!(
            taken_from_the_living(events.into_iter())
                .iter()
                .eq(["stolen"])
        );
    }
}
