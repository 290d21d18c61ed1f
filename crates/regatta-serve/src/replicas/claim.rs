//! The right to work on one target, and how it ends.

use std::future::{pending, poll_fn};
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio_util::sync::CancellationToken;

use super::ledger::{Grant, Ledger};

/// While it exists, its replica does not give the target up.
pub struct Claim {
    ledger: Arc<Ledger>,
    target: String,
    grant: Grant,
}

impl Claim {
    pub(super) fn new(ledger: &Arc<Ledger>, target: &str) -> Option<Self> {
        Some(Self {
            grant: ledger.begin_work(target)?,
            ledger: Arc::clone(ledger),
            target: target.to_owned(),
        })
    }

    /// Once true, it stays true. It reads the clock, so a process that was frozen finds out here
    /// before any timer has fired.
    pub fn is_revoked(&self) -> bool {
        self.ledger.notice_lapse();
        self.grant.revocation.is_cancelled()
    }

    /// Ends when the work has to stop. Poll it before the work, as a `biased` select does.
    pub async fn any_revoked(claims: &[Self]) {
        Self::until_any(claims, |grant| &grant.revocation).await;
    }

    /// Ends when the replica has lost its Lease. Another may then be at work already, so nothing more
    /// may be written, not even to wind up. After any other revocation a target stays with this
    /// replica until its claim is dropped.
    pub async fn any_lost(claims: &[Self]) {
        Self::until_any(claims, |grant| &grant.loss).await;
    }

    /// It is polled as often as the work is, so a poll costs the same for any number of claims.
    async fn until_any(claims: &[Self], end: fn(&Grant) -> &CancellationToken) {
        let Some(Self { ledger, .. }) = claims.first() else {
            return pending().await;
        };
        let ends = claims.iter().map(|claim| end(&claim.grant).cancelled());
        let mut ends: FuturesUnordered<_> = ends.collect();
        poll_fn(|context| {
            ledger.notice_lapse();
            ends.poll_next_unpin(context)
        })
        .await;
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.ledger.end_work(&self.target);
    }
}
