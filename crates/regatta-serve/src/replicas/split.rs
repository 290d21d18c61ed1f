//! Decides which targets a replica keeps, takes and frees. Pure.

use std::collections::{BTreeMap, BTreeSet};

use regatta_core::digest::{Digest, Digester};
use regatta_kube::leases::Roster;

#[derive(Debug, Default)]
pub struct Moves {
    /// Work on any other target has to stop.
    pub keep: BTreeSet<String>,
    pub take: Vec<String>,
    pub free: Vec<String>,
    /// Another replica holds a target that this one would take.
    pub is_waiting: bool,
}

impl Moves {
    /// Nothing is left to do until the replicas or the targets change.
    pub fn are_done(&self) -> bool {
        self.take.is_empty() && self.free.is_empty() && !self.is_waiting
    }
}

/// By this, replicas tell whether they know of the same targets.
pub fn digest(wanted: &BTreeSet<String>) -> Option<Digest> {
    let mut digester = Digester::default();
    for target in wanted {
        digester.text(target);
    }
    (!wanted.is_empty()).then(|| digester.finish())
}

pub fn moves(
    me: &str,
    wanted: &BTreeSet<String>,
    held: &BTreeSet<String>,
    roster: &Roster,
) -> Moves {
    let mut moves = Moves::default();
    if !roster.replicas.contains_key(me) {
        return moves;
    }
    let due = due(me, wanted, roster);
    let is_alive = |holder: &str| roster.replicas.contains_key(holder);

    for &target in &due {
        match roster.holdings.get(target).map(|it| it.holder.as_str()) {
            Some(holder) if holder == me && held.contains(target) => {
                moves.keep.insert(target.to_owned());
            }
            Some(holder) if holder != me && is_alive(holder) => moves.is_waiting = true,
            // Also one that names this replica, whose request to free it may still be on its way.
            _ => moves.take.push(target.to_owned()),
        }
    }
    for (target, holding) in &roster.holdings {
        let is_handed_over = holding.holder == me && !due.contains(target.as_str());
        let is_left_over = !is_alive(&holding.holder) && !wanted.contains(target);
        if is_handed_over || is_left_over {
            moves.free.push(target.clone());
        }
    }
    moves
}

/// Replicas at different commits would each leave some targets to the other. So while they
/// disagree, each keeps what it has and takes whatever is free.
fn due<'a>(me: &str, wanted: &'a BTreeSet<String>, roster: &Roster) -> BTreeSet<&'a str> {
    let mine = digest(wanted);
    let mut replicas = BTreeSet::from([me]);
    for (identity, replica) in &roster.replicas {
        if identity != me && replica.wants.is_some() {
            if replica.wants != mine {
                return wanted.iter().map(String::as_str).collect();
            }
            replicas.insert(identity);
        }
    }
    let dealt = deal(wanted, &replicas).into_iter();
    dealt
        .filter_map(|(target, replica)| (replica == me).then_some(target))
        .collect()
}

/// Rendezvous hashing with a limit on the load: shares differ by at most one, and a change of
/// the replicas or the targets leaves most targets where they are.
fn deal<'t, 'r>(
    targets: &'t BTreeSet<String>,
    replicas: &BTreeSet<&'r str>,
) -> BTreeMap<&'t str, &'r str> {
    let even = targets.len().checked_div(replicas.len()).unwrap_or(0);
    let mut spare = targets.len() - even * replicas.len();
    let mut loads: BTreeMap<_, usize> = replicas.iter().map(|&it| (it, 0)).collect();

    let mut dealt = BTreeMap::new();
    for target in targets {
        let limit = even + usize::from(spare > 0);
        let with_room = loads.iter_mut().filter(|(_, load)| **load < limit);
        let rank = |replica: &str| Digester::default().text(target).text(replica).finish();
        if let Some((&replica, load)) = with_room.max_by_key(|(replica, _)| rank(replica)) {
            *load += 1;
            spare -= usize::from(*load > even);
            dealt.insert(target.as_str(), replica);
        }
    }
    dealt
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use regatta_kube::leases::{Holding, Replica};

    use super::*;

    const REPLICAS: usize = 3;

    fn names(prefix: &str, count: usize) -> BTreeSet<String> {
        (0..count).map(|at| format!("{prefix}{at}")).collect()
    }

    fn borrowed(names: &BTreeSet<String>) -> BTreeSet<&str> {
        names.iter().map(String::as_str).collect()
    }

    /// A write that was decided on a roster, which may be long out of date when it lands.
    struct Write {
        target: String,
        seen: Option<String>,
        taker: Option<String>,
    }

    #[derive(Default)]
    struct Process {
        identity: String,
        wanted: BTreeSet<String>,
        held: BTreeSet<String>,
        sent: Vec<Write>,
    }

    /// Replicas, and a server that offers compare-and-swap.
    #[derive(Default)]
    struct World {
        roster: Roster,
        processes: [Process; REPLICAS],
        versions: usize,
    }

    #[derive(Clone, Debug)]
    enum Event {
        Decide,
        Land { which: usize, is_answered: bool },
        Want(usize),
        Announce,
        Lapse,
        Restart,
    }

    impl World {
        fn version(&mut self) -> String {
            self.versions += 1;
            self.versions.to_string()
        }

        fn happen(&mut self, at: usize, event: &Event) {
            let version = self.version();
            let (process, roster) = (&mut self.processes[at], &mut self.roster);
            match *event {
                Event::Decide => {
                    let me = &process.identity;
                    let moves = moves(me, &process.wanted, &process.held, roster);
                    process.held = moves.keep;
                    let takes = moves.take.into_iter().map(|it| (it, Some(me.clone())));
                    let frees = moves.free.into_iter().map(|it| (it, None));
                    process
                        .sent
                        .extend(takes.chain(frees).map(|(target, taker)| Write {
                            seen: roster.holdings.get(&target).map(|it| it.version.clone()),
                            target,
                            taker,
                        }));
                }
                Event::Land { .. } if process.sent.is_empty() => {}
                Event::Land { which, is_answered } => {
                    let write = process.sent.remove(which % process.sent.len());
                    let live = roster.holdings.get(&write.target).map(|it| &it.version);
                    if live != write.seen.as_ref() {
                        return;
                    }
                    let Some(holder) = write.taker else {
                        roster.holdings.remove(&write.target);
                        return;
                    };
                    if is_answered && holder == process.identity {
                        process.held.insert(write.target.clone());
                    }
                    (roster.holdings).insert(write.target, Holding { version, holder });
                }
                Event::Want(count) => process.wanted = names("t", count),
                Event::Announce => {
                    let replica = Replica {
                        version,
                        lasts: Duration::ZERO,
                        wants: digest(&process.wanted),
                    };
                    roster.replicas.insert(process.identity.clone(), replica);
                }
                Event::Lapse => process.held.clear(),
                Event::Restart => {
                    process.held.clear();
                    roster.replicas.remove(&process.identity);
                    process.identity = format!("r{at}_{version}");
                }
            }
        }

        fn after(events: &[(usize, Event)]) -> Self {
            let mut world = Self::default();
            for at in 0..REPLICAS {
                for event in [Event::Restart, Event::Want(4), Event::Announce] {
                    world.happen(at, &event);
                }
            }
            for (at, event) in events {
                world.happen(*at, event);
                let held = world.held();
                assert_eq!(held.len(), BTreeSet::from_iter(&held).len(), "{held:?}");
            }
            world
        }

        fn settle(&mut self) {
            let land = Event::Land {
                which: 0,
                is_answered: true,
            };
            (0..REPLICAS).for_each(|at| self.happen(at, &Event::Announce));
            for at in (0..REPLICAS).cycle().take(3 * REPLICAS) {
                self.happen(at, &Event::Decide);
                while !self.processes[at].sent.is_empty() {
                    self.happen(at, &land);
                }
            }
        }

        fn held(&self) -> Vec<String> {
            let all = self.processes.iter().flat_map(|it| it.held.clone());
            let mut all: Vec<_> = all.collect();
            all.sort();
            all
        }
    }

    fn history() -> impl Strategy<Value = Vec<(usize, Event)>> {
        let land = (any::<usize>(), prop::bool::weighted(0.8));
        let event = prop_oneof![
            4 => Just(Event::Decide),
            8 => land.prop_map(|(which, is_answered)| Event::Land { which, is_answered }),
            1 => (0..6usize).prop_map(Event::Want),
            2 => Just(Event::Announce),
            1 => Just(Event::Lapse),
            1 => Just(Event::Restart),
        ];
        prop::collection::vec((0..REPLICAS, event), 0..300)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_target_is_dealt_and_shares_differ_by_at_most_one(
            targets in 0..60usize,
            replicas in prop::collection::btree_set("[a-z]{1,6}", 1..8),
        ) {
            let targets = names("t", targets);
            let dealt = deal(&targets, &borrowed(&replicas));
            prop_assert_eq!(dealt.len(), targets.len());
            for replica in &replicas {
                let load = dealt.values().filter(|it| *it == replica).count();
                prop_assert!(load.abs_diff(targets.len() / replicas.len()) <= 1);
                prop_assert!(load >= targets.len() / replicas.len());
            }
        }

        #[test]
        fn no_target_is_ever_held_twice_and_each_is_served_whatever_the_replicas_know(
            events in history(),
        ) {
            let mut world = World::after(&events);
            world.settle();
            let wanted = world.processes.iter().flat_map(|it| it.wanted.clone());
            prop_assert_eq!(world.held(), Vec::from_iter(wanted.collect::<BTreeSet<_>>()));
        }

        #[test]
        fn replicas_that_agree_come_to_rest_with_even_shares_and_no_lease_left_over(
            events in history(),
        ) {
            let mut world = World::after(&events);
            (0..REPLICAS).for_each(|at| world.happen(at, &Event::Want(REPLICAS)));
            world.settle();
            prop_assert_eq!(world.roster.holdings.len(), REPLICAS);
            for Process { identity, wanted, held, .. } in &world.processes {
                prop_assert_eq!(held.len(), 1);
                prop_assert!(moves(identity, wanted, held, &world.roster).are_done());
            }
        }
    }

    #[test]
    fn a_fifth_replica_moves_little_more_than_a_fifth_of_the_targets() {
        let (targets, four, five) = (names("t", 1000), names("r", 4), names("r", 5));
        let before = deal(&targets, &borrowed(&four));
        let after = deal(&targets, &borrowed(&five));
        let moved = before
            .iter()
            .filter(|(it, was)| after[*it] != **was)
            .count();
        assert!((200..260).contains(&moved), "{moved}");
    }
}
