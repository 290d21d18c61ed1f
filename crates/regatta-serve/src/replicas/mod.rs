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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::FutureExt;
    use tokio::time::Instant;

    use super::*;

    fn targets(names: &str) -> Vec<String> {
        names.split_whitespace().map(str::to_owned).collect()
    }

    /// Holds `a` as the replica `me`, with nobody to renew it.
    fn member_for(term: Duration) -> Share {
        let ledger = Arc::new(Ledger::among_replicas());
        ledger.want(BTreeSet::from_iter(targets("a b")));
        ledger.extend("me".to_owned(), Instant::now() + term);
        ledger.hold("me", targets("a"));
        Share {
            ledger,
            keeper: None,
        }
    }

    #[test]
    fn alone_it_holds_whatever_is_wanted_and_revokes_the_rest() {
        let share = Share::alone();
        share.want(targets("a b"));
        let (a, b) = (share.claim("a").unwrap(), share.claim("b").unwrap());
        share.want(targets("b c"));

        assert!(share.held().borrow().iter().eq(&targets("b c")));
        assert!(a.is_revoked() && !b.is_revoked());
        let claims = [b, a];
        assert!(Claim::any_revoked(&claims).now_or_never().is_some());
        assert!(Claim::any_lost(&claims).now_or_never().is_none());
        assert!(share.claim("a").is_none());
    }

    #[test]
    fn leaving_waits_for_the_last_claim() {
        let share = Share::alone();
        share.want(targets("a"));
        let (first, second) = (share.claim("a").unwrap(), share.claim("a").unwrap());
        let mut left = share.leave().boxed();

        drop(first);
        assert!((&mut left).now_or_never().is_none());
        assert!(second.is_revoked());
        drop(second);
        assert!(left.now_or_never().is_some());
        share.want(targets("a b"));
        assert!(share.claim("b").is_none());
    }

    #[test]
    fn the_first_poll_after_a_freeze_finds_the_claim_lost_with_no_timer() {
        let share = member_for(Duration::from_hours(1));
        let claims = [share.claim("a").unwrap()];
        let mut revoked = Claim::any_revoked(&claims).boxed();
        assert!((&mut revoked).now_or_never().is_none());

        share.ledger.extend("me".to_owned(), Instant::now());
        assert!(revoked.now_or_never().is_some());
        assert!(share.held().borrow().is_empty());

        let later = Instant::now() + Duration::from_hours(1);
        share.ledger.extend("me".to_owned(), later);
        assert!(Claim::any_lost(&claims).now_or_never().is_some());
    }

    #[test]
    fn a_lease_that_was_taken_under_an_earlier_identity_is_not_held() {
        let share = member_for(Duration::from_hours(1));
        share.ledger.hold("earlier", targets("b"));
        assert!(share.claim("b").is_none());
    }
}
