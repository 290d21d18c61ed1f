//! What is remembered of a release's plan until its turn comes. A fleet has too many to keep whole.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use regatta_core::Error;
use regatta_core::binding::Binding;
use regatta_core::digest::Digest;
use regatta_core::gate::{Hold, Pause};
use regatta_core::plan::{Counts, Kept, Preview, Verb};
use regatta_core::record::{Purpose, Record, Revision};
use regatta_core::status::State;
use regatta_engine::Prepared;
use serde_json::json;

use crate::open::Opened;

pub struct Outline {
    pub purpose: Purpose,
    pub version: Digest,
    pub binding: Binding,
    /// A digest of the objects that are created, of which a preview shows only the names.
    pub created: Digest,
    pub unchanged: usize,
    pub kept: Vec<Kept>,
    pub notes: Vec<String>,
    pub refusal: Option<Error>,
    /// Whether a run would write anything, if only to the record.
    pub writes: bool,
    /// The number and the version of the revision that the target has.
    pub live: Option<(u32, Digest)>,
    pub state: (State, String),
    /// What would keep it from changing now.
    pub hold: Option<Hold>,
    pub(crate) past: Past,
    /// Kept for Docker hosts, whose images are built and pinned once, and as far as memory allows.
    pub(crate) opened: Option<Arc<Opened>>,
    pub(crate) prepared: Mutex<Option<Box<Prepared>>>,
}

/// What the record said, as far as the rest of the rollout depends on it.
#[derive(Default)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "each holds regardless of the others"
)]
pub struct Past {
    pub has_failed: bool,
    /// The steps after its wave have failed for this version.
    pub has_failed_steps: bool,
    /// It has at least begun to change to this version, with these secrets.
    pub has_begun: bool,
    /// The version of the last revision that succeeded.
    pub settled: Option<Digest>,
    /// The target is to get other inputs than it has, as opposed to a repair.
    pub is_new: bool,
    pub pauses: Vec<Pause>,
}

/// Equal lists of changes, each stored once.
#[derive(Default)]
pub struct Lists(Mutex<HashMap<Digest, Arc<[Preview]>>>);

impl Outline {
    pub(crate) fn new(prepared: &Prepared, state: (State, String), lists: &Lists) -> Self {
        let (plan, record) = (&prepared.plan, prepared.record());
        let current = record.and_then(Record::current);
        let mut binding = prepared.bind();
        binding.changes = lists.share(binding.changes);
        let new = (plan.changes.iter()).filter(|it| it.preview.action.verb() == Verb::Create);
        let created = new.filter_map(|change| change.entry.as_ref()?.digest);
        let is_new = current.map(Revision::inputs) != Some((plan.version, plan.desired.contents()));
        let past = |record: &Record| Past {
            has_failed: record.has_failed_at(plan.version),
            has_failed_steps: record.has_failed_steps_at(plan.version),
            has_begun: !is_new && record.has_changed_to(plan.version),
            settled: (record.revisions.iter())
                .rfind(|revision| revision.outcome.is_success())
                .map(|revision| revision.version),
            is_new,
            pauses: record.gates.pauses.clone(),
        };
        Self {
            purpose: plan.purpose,
            version: plan.version,
            binding,
            created: Digest::of(&json!(created.collect::<Vec<_>>())),
            unchanged: plan.unchanged,
            kept: plan.kept.clone(),
            notes: plan.notes.clone(),
            refusal: plan.refusal.clone(),
            writes: prepared.writes(),
            live: current.map(|revision| (revision.number, revision.version)),
            state,
            hold: None,
            past: record.map(past).unwrap_or_default(),
            opened: None,
            prepared: Mutex::default(),
        }
    }

    /// Releases with equal changes have the very same list.
    pub fn changes(&self) -> &Arc<[Preview]> {
        &self.binding.changes
    }

    /// Whether these very inputs have succeeded on the target, so that any change is a repair.
    pub(crate) fn had_worked(&self) -> bool {
        !self.past.is_new && self.past.settled == Some(self.version)
    }

    pub fn counts(&self) -> Counts {
        Counts::new(self.changes().iter(), self.unchanged)
    }
}

impl Lists {
    fn share(&self, changes: Arc<[Preview]>) -> Arc<[Preview]> {
        let mut lists = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        Arc::clone(lists.entry(Digest::of(&json!(changes))).or_insert(changes))
    }
}
