//! Splits the targets among the replicas of a server, so that no two work on one at once.
//!
//! Each replica renews a Lease of its own. A target's Lease only names its holder, and is free
//! once the holder's Lease is gone. A replica that cannot renew stops its work after 10 s. The
//! others delete its Lease when they have seen it unchanged for 15 s, by compare-and-swap, so it
//! cannot come back except under a new identity that holds nothing. No clocks are compared.

mod claim;
mod keeper;
mod ledger;
mod split;
mod vigil;

use std::collections::BTreeSet;
use std::sync::Arc;

use regatta_core::Result;
use regatta_kube::Cluster;
use regatta_kube::leases::Leases;
use tokio::sync::watch;

pub use self::claim::Claim;
use self::keeper::Keeper;
use self::ledger::Ledger;

/// The targets that this replica serves. Clones are the same share.
#[derive(Clone)]
pub struct Share {
    ledger: Arc<Ledger>,
    keeper: Option<Arc<Keeper>>,
}

impl Share {
    /// Every target, with no request to anyone.
    pub fn alone() -> Self {
        Self {
            ledger: Arc::new(Ledger::alone()),
            keeper: None,
        }
    }

    /// Joins the replicas of the project `group`, holding nothing yet. `me` is for people to read,
    /// and need not be unique. The future keeps the Leases while it is polled, and never ends.
    pub async fn join(
        cluster: Arc<Cluster>,
        namespace: &str,
        group: &str,
        me: &str,
    ) -> Result<(Self, impl Future<Output = ()> + use<>)> {
        let ledger = Arc::new(Ledger::among_replicas());
        let leases = Leases::new(&cluster, namespace, group)?;
        let keeper = Arc::new(Keeper::join(leases, Arc::clone(&ledger), me).await?);
        let share = Self {
            ledger,
            keeper: Some(Arc::clone(&keeper)),
        };
        Ok((share, async move { keeper.keep().await }))
    }

    pub fn is_shared(&self) -> bool {
        self.keeper.is_some()
    }

    /// Names all targets of the project. Claims on any other are revoked.
    pub fn want(&self, targets: Vec<String>) {
        let has_changed = self.ledger.want(BTreeSet::from_iter(targets));
        if let Some(keeper) = self.keeper.as_ref().filter(|_| has_changed) {
            keeper.hurry();
        }
    }

    /// The targets that can be claimed.
    pub fn held(&self) -> watch::Receiver<BTreeSet<String>> {
        self.ledger.watch()
    }

    /// `None` unless this replica holds `target`. A target may have several claims.
    pub fn claim(&self, target: &str) -> Option<Claim> {
        Claim::new(&self.ledger, target)
    }

    /// Revokes every claim, waits until all are dropped, and frees the targets for the others.
    pub async fn leave(&self) {
        self.ledger.close();
        self.ledger.until_idle().await;
        if let Some(keeper) = &self.keeper {
            keeper.leave().await;
        }
    }
}
