//! Tries the hooks that are due, and decides what becomes of one that an earlier run left behind.

use std::sync::Arc;

use regatta_core::desired::Desired;
use regatta_core::digest::Digest;
use regatta_core::hook::{self, Hook};
use regatta_core::plan::Payload;
use regatta_core::record::Entry;
use regatta_core::reference::Links;
use regatta_core::survey::{Divergence, Finding, Gap, Pending, Trial, TriedHook};
use regatta_core::{Error, Result};
use serde_json::Value;

use super::draft::differences;
use super::{Inspection, Live, Observer, Subject, in_parallel, unless_unreachable};
use crate::api::Request;
use crate::helm;
use crate::hook::Run;
use crate::release::Release;

/// How a hook is written while its namesake exists.
pub enum Approach {
    Recreate,
    /// With the reason why the object has to stay, if there is one.
    Update(Option<String>),
}

pub async fn try_hooks(
    release: &Release,
    hooks: Vec<Hook>,
    desired: &Desired,
    recorded: &[Entry],
) -> Result<Vec<TriedHook>> {
    let mut observer = Observer::new(release, release.cluster.discovery(), desired);
    observer.find_edges(&Links::default());
    let observer = &observer;
    let try_one = |hook: Hook| async move {
        let recorded = recorded.iter().find(|entry| entry.id == hook.object.id);
        let pending = unless_unreachable(Box::pin(observer.try_hook(&hook, recorded)).await)?;
        Ok(TriedHook { hook, pending })
    };
    in_parallel(hooks.into_iter().map(try_one).collect()).await
}

impl Observer<'_> {
    async fn try_hook(&self, hook: &Hook, recorded: Option<&Entry>) -> Result<Pending> {
        let object = &hook.object;
        let resource =
            (self.resource(object)).ok_or_else(|| self.discovery.unknown_kind(object))?;
        let subject = Arc::new(Subject::new(Arc::clone(object), resource, &[], false));
        let run = Run::new(Arc::clone(&subject), hook.policy(), recorded.cloned());

        let is_served = self
            .discovery
            .exactly(object.api_version(), &object.id.kind)
            .is_some();
        let live = if is_served {
            Live::read(self.release, subject.path()).await?
        } else {
            None
        };
        let (gap, (trial, notes)) = match &live {
            Some(live) => (secret_gap(&subject, live), self.try_over(&run, live).await?),
            None if is_served => (Gap::Missing, outcome(self.inspect_absent(&subject).await?)),
            None => (
                Gap::Missing,
                outcome(Some(self.inspect_unserved(&subject).await?)),
            ),
        };
        Ok(Pending {
            gap,
            trial,
            // What an earlier run has left does not matter, as long as it is the release's.
            basis: Digest::of(&Value::Null),
            displaces: Vec::new(),
            notes,
            operations: Vec::new(),
            payload: Payload::new(run),
        })
    }

    async fn try_over(&self, run: &Run, live: &Live) -> Result<(Trial, Vec<String>)> {
        let (subject, manager, mut notes) = (&run.subject, &self.release.manager, Vec::new());
        let body = subject.body(self.release, &mut notes)?;
        let request = match self.approach(run, live).await? {
            Approach::Recreate => Request::create(
                subject.resource.collection(&subject.object.id.namespace),
                manager,
                &body,
            ),
            Approach::Update(reason) => {
                notes.extend(
                    reason.map(|reason| format!("is updated in place and never deleted: {reason}")),
                );
                Request::apply(subject.path(), manager, &body)
            }
        };
        match self.release.api().send(&request.dry_run()).await {
            Err(failure) if !failure.is_for_lack_of_room() => {
                Ok((self.blocked(subject, failure, &[])?, notes))
            }
            _ => Ok((Trial::Passed, notes)),
        }
    }

    /// Fails if `live` is not the release's to touch.
    pub async fn approach(&self, run: &Run, live: &Live) -> Result<Approach> {
        let (id, owner, live) = (&run.subject.object.id, &self.release.owner, &live.metadata);
        let is_inherited = |entry| helm::is_inherited(entry, live, &owner.namespace);
        let is_ours = match live.owner() {
            Some(other) => other == *owner,
            // No hook ever deletes these.
            None => {
                id.is_definition() || id.is_namespace() || run.recorded.iter().any(is_inherited)
            }
        };
        if !is_ours {
            return Err(Error::new("it exists, and is not a hook of this release")
                .hint("delete it if nothing needs it, or give the hook another name"));
        }
        // Only a new one runs.
        if hook::runs_to_an_end(id) || live.is_terminating() {
            return Ok(Approach::Recreate);
        }
        let was_a_hook = live.annotations.contains_key(hook::ANNOTATION);
        Ok(match self.why_precious(id, live).await? {
            None if run.policy.before_creation && was_a_hook => Approach::Recreate,
            reason => Approach::Update(reason),
        })
    }
}

/// With no inspection, the object has turned up meanwhile, and its run decides what becomes of it.
fn outcome(inspection: Option<Inspection>) -> (Trial, Vec<String>) {
    match inspection.map(|inspection| inspection.finding) {
        Some(Finding::Pending(pending)) => (pending.trial, pending.notes),
        _ => (Trial::Later("when it runs".to_owned()), Vec::new()),
    }
}

/// The values of a Secret that its hook would change, which a takeover has to ask about.
fn secret_gap(subject: &Subject, live: &Live) -> Gap {
    if !subject.object.id.is_secret() {
        return Gap::Missing;
    }
    let found = differences(subject, &live.body, subject.object.body()).into_iter();
    Gap::Differs {
        divergences: found
            .map(|difference| Divergence {
                difference,
                rival: None,
            })
            .collect(),
        adopted: false,
    }
}
