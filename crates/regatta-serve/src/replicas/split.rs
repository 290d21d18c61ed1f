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
