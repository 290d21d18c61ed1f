//! What one replica holds, until when, and which of it is being worked on. It makes no request.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub struct Ledger {
    state: Mutex<State>,
    held: watch::Sender<BTreeSet<String>>,
    /// The number of claims on each target that has any.
    claims: watch::Sender<BTreeMap<String, usize>>,
}

struct State {
    standing: Standing,
    is_closed: bool,
    wanted: BTreeSet<String>,
    /// Each with the token that revokes its claims, a child of `loss`.
    held: BTreeMap<String, CancellationToken>,
    loss: CancellationToken,
}

enum Standing {
    Alone,
    /// The others count on this replica to stop work at `until`, unless it renews.
    Member {
        identity: String,
        until: Instant,
    },
    /// Its Lease may still be there to renew.
    Lapsed {
        identity: String,
    },
    Outside,
}

/// How a claim ends. A loss is also a revocation.
pub struct Grant {
    pub revocation: CancellationToken,
    pub loss: CancellationToken,
}

impl Ledger {
    pub fn alone() -> Self {
        Self::new(Standing::Alone)
    }

    pub fn among_replicas() -> Self {
        Self::new(Standing::Outside)
    }

    fn new(standing: Standing) -> Self {
        Self {
            state: Mutex::new(State {
                standing,
                is_closed: false,
                wanted: BTreeSet::new(),
                held: BTreeMap::new(),
                loss: CancellationToken::new(),
            }),
            held: watch::Sender::default(),
            claims: watch::Sender::default(),
        }
    }

    pub fn watch(&self) -> watch::Receiver<BTreeSet<String>> {
        self.held.subscribe()
    }

    pub fn held(&self) -> BTreeSet<String> {
        self.state().held.keys().cloned().collect()
    }

    pub fn wanted(&self) -> BTreeSet<String> {
        self.state().wanted.clone()
    }

    /// False if they were wanted already.
    pub fn want(&self, targets: BTreeSet<String>) -> bool {
        self.edit(|state| {
            state.keep_only(&targets);
            let has_changed = std::mem::replace(&mut state.wanted, targets) != state.wanted;
            if matches!(state.standing, Standing::Alone) {
                state.hold(state.wanted.clone());
            }
            has_changed
        })
    }

    /// The one whose Lease is to be renewed.
    pub fn identity(&self) -> Option<String> {
        match &self.state().standing {
            Standing::Member { identity, .. } | Standing::Lapsed { identity } => {
                Some(identity.clone())
            }
            Standing::Alone | Standing::Outside => None,
        }
    }

    /// The identity, and when work has to stop. `None` unless work may go on now.
    pub fn term(&self) -> Option<(String, Instant)> {
        match &self.state().standing {
            Standing::Member { identity, until } => Some((identity.clone(), *until)),
            _ => None,
        }
    }

    pub fn extend(&self, identity: String, until: Instant) {
        self.state().standing = Standing::Member { identity, until };
    }

    pub fn lose(&self) {
        self.edit(|state| state.lose(Standing::Outside));
    }

    pub fn notice_lapse(&self) {
        drop(self.state());
    }

    /// Adds targets whose Leases were taken for `taker`, unless that is no longer who this is.
    pub fn hold(&self, taker: &str, targets: Vec<String>) {
        self.edit(|state| {
            if matches!(&state.standing, Standing::Member { identity, .. } if identity == taker) {
                state.hold(targets);
            }
        });
    }

    pub fn keep_only(&self, targets: &BTreeSet<String>) {
        self.edit(|state| state.keep_only(targets));
    }

    /// Revokes everything, for good.
    pub fn close(&self) {
        self.edit(|state| {
            state.is_closed = true;
            state.keep_only(&BTreeSet::new());
        });
    }

    pub fn is_closed(&self) -> bool {
        self.state().is_closed
    }

    pub fn begin_work(&self, target: &str) -> Option<Grant> {
        let state = self.state();
        let grant = Grant {
            revocation: state.held.get(target)?.clone(),
            loss: state.loss.clone(),
        };
        self.claims
            .send_modify(|claims| *claims.entry(target.to_owned()).or_default() += 1);
        Some(grant)
    }

    pub fn end_work(&self, target: &str) {
        self.claims
            .send_modify(|claims| match claims.get_mut(target) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(claims.remove(target)),
            });
    }

    pub fn is_busy_with(&self, target: &str) -> bool {
        self.claims.borrow().contains_key(target)
    }

    pub async fn until_idle(&self) {
        let mut claims = self.claims.subscribe();
        drop(claims.wait_for(BTreeMap::is_empty).await);
    }

    fn edit<T>(&self, edit: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state();
        let result = edit(&mut state);
        self.publish(&state);
        result
    }

    /// Every look at the state reads the clock, so nothing depends on a timer being on time.
    fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if let Standing::Member { identity, until } = &state.standing
            && Instant::now() >= *until
        {
            tracing::warn!("this replica could not renew its Lease in time, and stops its work");
            let identity = identity.clone();
            state.lose(Standing::Lapsed { identity });
            self.publish(&state);
        }
        state
    }

    fn publish(&self, state: &State) {
        self.held.send_if_modified(|held| {
            let differs = !held.iter().eq(state.held.keys());
            if differs {
                *held = state.held.keys().cloned().collect();
            }
            differs
        });
    }
}

impl State {
    fn hold(&mut self, targets: impl IntoIterator<Item = String>) {
        for target in targets {
            if !self.is_closed && self.wanted.contains(&target) {
                let entry = self.held.entry(target);
                entry.or_insert_with(|| self.loss.child_token());
            }
        }
    }

    fn keep_only(&mut self, targets: &BTreeSet<String>) {
        let others = self.held.extract_if(.., |it, _| !targets.contains(it));
        others.for_each(|(_, revocation)| revocation.cancel());
    }

    fn lose(&mut self, standing: Standing) {
        self.standing = standing;
        self.held.clear();
        std::mem::take(&mut self.loss).cancel();
    }
}
