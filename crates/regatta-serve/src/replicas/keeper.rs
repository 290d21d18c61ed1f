//! Renews this replica's Lease, puts out replicas that have expired, and makes the split's moves.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use regatta_core::digest::Digest;
use regatta_core::{Error, Result};
use regatta_kube::leases::{Leases, Replica, Roster};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::ledger::Ledger;
use super::split::{self, Moves};
use super::vigil::Vigil;

/// The others put a replica out when they have seen no renewal for this long.
const LEASE: Duration = Duration::from_secs(15);
/// A replica works for this long from sending a renewal. The rest of the Lease is for writes that
/// are on their way.
const TERM: Duration = Duration::from_secs(10);
const RENEWAL: Duration = Duration::from_secs(2);
/// While nothing changes, the targets' Leases are read only to find edits by hand.
const AUDIT: Duration = Duration::from_mins(1);
const WRITES_AT_ONCE: usize = 32;

pub struct Keeper {
    leases: Leases,
    ledger: Arc<Ledger>,
    name: String,
    is_hurried: Notify,
    has_renewed: Notify,
}

/// All that the moves depend on, apart from the targets' Leases.
#[derive(PartialEq)]
struct Situation {
    replicas: BTreeMap<String, Option<Digest>>,
    wanted: BTreeSet<String>,
    held: BTreeSet<String>,
}

/// What one round of tending leaves for the next.
#[derive(Default)]
struct Memory {
    vigil: Vigil,
    /// The last situation in which there was nothing to do.
    settled: Option<(Situation, Instant)>,
}

impl Keeper {
    /// Makes each kind of request but a delete once, so that a missing right shows at the start.
    pub async fn join(leases: Leases, ledger: Arc<Ledger>, name: &str) -> Result<Self> {
        let keeper = Self {
            leases,
            ledger,
            name: name.to_owned(),
            is_hurried: Notify::new(),
            has_renewed: Notify::new(),
        };
        keeper.leases.replicas().await?;
        keeper.renew().await?;
        Ok(keeper)
    }

    /// Renewals have a loop of their own, so that moving a thousand targets holds none up.
    pub async fn keep(&self) {
        tokio::join!(self.keep_renewing(), self.keep_tending());
    }

    pub fn hurry(&self) {
        self.is_hurried.notify_one();
    }

    /// The ledger must be closed and idle.
    pub async fn leave(&self) {
        if let Some(identity) = self.ledger.identity()
            && let Err(error) = self.leases.put_out(&identity, None).await
        {
            tracing::warn!(%error, "the other replicas will wait for this one's Lease to expire");
        }
    }

    async fn keep_renewing(&self) {
        let mut trouble = None;
        loop {
            let round = async {
                // From the start of this one, so that a slow answer adds no pause of its own.
                let next = Instant::now() + RENEWAL;
                report(&mut trouble, self.renew().await);
                drop(timeout_at(next, self.is_hurried.notified()).await);
            };
            // Wakes the claims if the term ends while a renewal hangs.
            let alarm = async {
                while let Some((_, until)) = self.ledger.term() {
                    sleep_until(until).await;
                }
                std::future::pending::<()>().await;
            };
            tokio::select! {
                () = round => {}
                () = alarm => {}
            }
        }
    }

    async fn renew(&self) -> Result<()> {
        let identity = match self.ledger.identity() {
            Some(identity) => identity,
            None if self.ledger.is_closed() => return Ok(()),
            None => {
                let identity = format!("{}_{}", self.name, &regatta_engine::nonce()[..12]);
                self.leases.enter(&identity, LEASE).await?;
                tracing::info!(%identity, "joined the replicas");
                identity
            }
        };
        let (wants, sent) = (split::digest(&self.ledger.wanted()), Instant::now());
        if self.leases.renew(&identity, wants).await? {
            self.ledger.extend(identity, sent + TERM);
            self.has_renewed.notify_one();
        } else {
            self.ledger.lose();
            if !self.ledger.is_closed() {
                tracing::warn!(%identity, "this replica's Lease is gone, so it joins anew");
            }
        }
        Ok(())
    }

    async fn keep_tending(&self) {
        let (mut memory, mut trouble) = (Memory::default(), None);
        loop {
            if timeout(TERM, self.has_renewed.notified()).await.is_err() {
                // The others may have been cut off too, and get as long again to come back.
                memory = Memory::default();
            } else if let Some((me, _)) = self.ledger.term()
                && !self.ledger.is_closed()
            {
                report(&mut trouble, self.tend(&me, &mut memory).await);
            }
        }
    }

    async fn tend(&self, me: &str, memory: &mut Memory) -> Result<()> {
        let mut replicas = self.leases.replicas().await?;
        for identity in self.put_out_expired(&replicas, &mut memory.vigil).await? {
            replicas.remove(&identity);
        }
        if let Some((situation, since)) = &memory.settled
            && *situation == self.situation(&replicas)
            && since.elapsed() < AUDIT
        {
            return Ok(());
        }
        memory.settled = None;

        // One list of both kinds, or a holder that has only just joined would seem to be gone.
        let roster = self.leases.roster().await?;
        let situation = self.situation(&roster.replicas);
        let moves = split::moves(me, &situation.wanted, &situation.held, &roster);
        self.make(me, &moves, &roster).await?;
        if moves.are_done() {
            memory.settled = Some((situation, Instant::now()));
        }
        Ok(())
    }

    async fn put_out_expired(
        &self,
        replicas: &BTreeMap<String, Replica>,
        vigil: &mut Vigil,
    ) -> Result<Vec<String>> {
        let mut gone = Vec::new();
        for (identity, Replica { version, .. }) in vigil.expired(replicas, Instant::now()) {
            if self.leases.put_out(identity, Some(version)).await? {
                tracing::warn!(identity, "a replica has expired, and its targets are free");
                gone.push(identity.to_owned());
            }
        }
        Ok(gone)
    }

    async fn make(&self, me: &str, moves: &Moves, roster: &Roster) -> Result<()> {
        self.ledger.keep_only(&moves.keep);
        // None of these can be claimed now. One that is still worked on waits for a later round.
        let is_idle = |target: &&String| !self.ledger.is_busy_with(target);

        for batch in moves.free.chunks(WRITES_AT_ONCE) {
            let frees = batch
                .iter()
                .filter(is_idle)
                .filter_map(|target| Some(self.leases.free(target, roster.holdings.get(target)?)));
            try_join_all(frees).await?;
        }

        let (mut taken, mut failures) = (Vec::new(), Vec::new());
        for batch in moves.take.chunks(WRITES_AT_ONCE) {
            let batch: Vec<&String> = batch.iter().filter(is_idle).collect();
            let writes =
                (batch.iter()).map(|it| self.leases.take(it, me, roster.holdings.get(*it)));
            for (target, outcome) in batch.iter().zip(join_all(writes).await) {
                match outcome {
                    Ok(is_taken) => taken.extend(is_taken.then(|| (*target).clone())),
                    Err(error) => failures.push(error),
                }
            }
            if !failures.is_empty() {
                break;
            }
        }
        self.ledger.hold(me, taken);
        Error::all(failures)
    }

    fn situation(&self, replicas: &BTreeMap<String, Replica>) -> Situation {
        let wants = |(identity, replica): (&String, &Replica)| (identity.clone(), replica.wants);
        Situation {
            replicas: replicas.iter().map(wants).collect(),
            wanted: self.ledger.wanted(),
            held: self.ledger.held(),
        }
    }
}

/// A failure that repeats every two seconds is logged once.
fn report(last: &mut Option<Error>, outcome: Result<()>) {
    let now = outcome.err();
    if let Some(error) = now.as_ref().filter(|_| now != *last) {
        tracing::warn!(%error, "cannot keep this replica's Leases");
    }
    *last = now;
}
