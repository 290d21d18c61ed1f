//! The right to work on one target, and how it ends.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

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

    /// Whether the replica has lost its Lease. Another may then be at work already, so nothing more
    /// may be written, not even to wind up. After any other revocation the target stays with this
    /// replica until the claim is dropped.
    pub fn is_lost(&self) -> bool {
        self.ledger.notice_lapse();
        self.grant.loss.is_cancelled()
    }

    /// Ends when the work has to stop. Poll it before the work, as a `biased` select does.
    pub async fn revoked(&self) {
        self.until(&self.grant.revocation).await;
    }

    /// Ends when [`Self::is_lost`], and the work has to be dropped where it stands.
    pub async fn lost(&self) {
        self.until(&self.grant.loss).await;
    }

    async fn until(&self, end: &CancellationToken) {
        let mut ended = pin!(end.cancelled());
        poll_fn(|context| {
            self.ledger.notice_lapse();
            ended.as_mut().poll(context)
        })
        .await;
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.ledger.end_work(&self.target);
    }
}
