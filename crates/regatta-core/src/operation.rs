//! What is done to the containers of a service, and in which order.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

/// One step of a change to a service, as the plan shows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Operation {
    pub kind: Kind,
    pub container: String,
    pub host: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    PreDeploy,
    Run,
    Start,
    ReplaceStartFirst,
    ReplaceStopFirst,
    UpdateInPlace,
    /// A later operation removes it. Until then it can be started again.
    Stop,
    Remove,
}

impl Kind {
    pub fn words(self) -> &'static str {
        match self {
            Self::PreDeploy => "pre-deploy",
            Self::Run => "run",
            Self::Start => "start",
            Self::ReplaceStartFirst => "replace (start-first)",
            Self::ReplaceStopFirst => "replace (stop-first)",
            Self::UpdateInPlace => "update (in place)",
            Self::Stop => "stop",
            Self::Remove => "remove",
        }
    }

    pub fn replaces(self) -> bool {
        matches!(self, Self::ReplaceStartFirst | Self::ReplaceStopFirst)
    }

    pub fn creates(self) -> bool {
        self == Self::Run || self.replaces()
    }
}

/// How a live container compares with its service. An earlier variant is a better one to keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    Exact,
    Adjustable,
    Outdated,
}

/// An earlier variant is a better one to keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Condition {
    Running,
    /// It ran to its end, as it was meant to.
    Completed,
    Stopped,
    /// It is unhealthy or keeps crashing, so it is not up to date whatever it was made from.
    Failed,
}

#[derive(Clone, Copy, Debug)]
pub struct Replica {
    pub host: usize,
    /// The number in its name.
    pub slot: usize,
    pub fit: Fit,
    pub condition: Condition,
    /// It and its successor cannot run at the same time.
    pub must_stop_first: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Step {
    pub kind: Kind,
    pub host: usize,
    pub slot: usize,
    /// The position of the live replica that it acts on.
    pub replica: Option<usize>,
}

/// The steps from `live` to `wanted[host]` replicas on each host. Capacity is added before any is
/// taken away, except where a surplus replica stands in the way.
pub fn steps(live: &[Replica], wanted: &[usize]) -> Vec<Step> {
    let mut ranked: Vec<usize> = (0..live.len()).collect();
    ranked.sort_by_key(|&at| {
        let Replica {
            condition,
            fit,
            slot,
            ..
        } = live[at];
        (
            condition > Condition::Completed,
            condition == Condition::Failed,
            fit,
            slot,
        )
    });
    let (mut missing, mut taken) = (wanted.to_vec(), HashSet::new());
    let (mut staying, mut surplus) = (Vec::new(), Vec::new());
    for at in ranked {
        let Replica { host, slot, .. } = live[at];
        if missing[host] > 0 && taken.insert(slot) {
            missing[host] -= 1;
            staying.push(at);
        } else {
            surplus.push(at);
        }
    }
    staying.sort_by_key(|&at| live[at].slot);

    let on = |kind, at: usize| Step {
        kind,
        host: live[at].host,
        slot: live[at].slot,
        replica: Some(at),
    };
    let hosts = missing
        .iter()
        .enumerate()
        .flat_map(|(host, &count)| std::iter::repeat_n(host, count));
    let free_slots = (1..).filter(|slot| !taken.contains(slot));
    let mut steps: Vec<Step> = hosts
        .zip(free_slots)
        .map(|(host, slot)| Step {
            kind: Kind::Run,
            host,
            slot,
            replica: None,
        })
        .collect();
    steps.extend(
        staying
            .iter()
            .filter_map(|&at| Some(on(kind_for(live[at])?, at))),
    );
    // A new replica beside an old one that needs to be alone would be no better than a start-first.
    if steps.iter().any(|step| step.kind == Kind::ReplaceStopFirst) {
        steps.sort_by_key(|step| step.kind == Kind::Run);
    }

    let starts_any = steps.iter().any(|step| step.kind != Kind::UpdateInPlace);
    let in_the_way = |at: &&usize| {
        starts_any && live[**at].must_stop_first && live[**at].condition != Condition::Stopped
    };
    let clearing = surplus
        .iter()
        .filter(in_the_way)
        .map(|&at| on(Kind::Stop, at));
    clearing
        .chain(steps)
        .chain(surplus.iter().map(|&at| on(Kind::Remove, at)))
        .collect()
}

fn kind_for(replica: Replica) -> Option<Kind> {
    match (replica.fit, replica.condition) {
        (Fit::Outdated, _) | (_, Condition::Failed) if replica.must_stop_first => {
            Some(Kind::ReplaceStopFirst)
        }
        (Fit::Outdated, _) | (_, Condition::Failed) => Some(Kind::ReplaceStartFirst),
        (_, Condition::Stopped) => Some(Kind::Start),
        (Fit::Adjustable, _) => Some(Kind::UpdateInPlace),
        (Fit::Exact, _) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::Condition::{Failed, Running};
    use super::Fit::{Exact, Outdated};
    use super::*;

    fn replica(host: usize, slot: usize, fit: Fit, condition: Condition) -> Replica {
        Replica {
            host,
            slot,
            fit,
            condition,
            must_stop_first: false,
        }
    }

    fn plan(live: &[Replica], wanted: &[usize]) -> Vec<(Kind, Option<usize>)> {
        steps(live, wanted)
            .iter()
            .map(|step| (step.kind, step.replica))
            .collect()
    }

    #[test]
    fn a_replica_that_moves_runs_before_the_old_one_goes() {
        assert_eq!(
            plan(&[replica(0, 1, Exact, Running)], &[0, 1]),
            [(Kind::Run, None), (Kind::Remove, Some(0))]
        );
    }

    #[test]
    fn of_two_containers_that_a_killed_run_left_the_working_one_stays() {
        let old = replica(0, 1, Outdated, Running);
        assert_eq!(
            plan(&[old, replica(0, 1, Exact, Running)], &[1]),
            [(Kind::Remove, Some(0))]
        );
        let after_a_crash = plan(&[old, replica(0, 1, Exact, Failed)], &[1]);
        assert_eq!(
            after_a_crash,
            [(Kind::ReplaceStartFirst, Some(0)), (Kind::Remove, Some(1))]
        );
    }

    #[test]
    fn a_surplus_writer_stops_before_another_starts() {
        let writer = |slot| Replica {
            must_stop_first: true,
            ..replica(0, slot, Outdated, Running)
        };
        let expected = [
            (Kind::Stop, Some(1)),
            (Kind::ReplaceStopFirst, Some(0)),
            (Kind::Remove, Some(1)),
        ];
        assert_eq!(plan(&[writer(1), writer(2)], &[1]), expected);
    }
}
