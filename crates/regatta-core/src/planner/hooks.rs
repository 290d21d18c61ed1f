//! Decides which hooks a run owes, and makes changes of them.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::Planner;
use crate::error::Error;
use crate::hook::{Agenda, Event};
use crate::object::ObjectId;
use crate::plan::{Change, Plan, Stage};
use crate::record::{Entry, Purpose, Record, Role};
use crate::survey::{Fate, Finding, Gap, Observation, Retired, Survey, TriedHook};

impl Planner<'_> {
    /// A release is being installed until one of its revisions has succeeded.
    pub fn agenda(&self, record: Option<&Record>, survey: &Survey) -> Option<Agenda> {
        let mut revisions = record.into_iter().flat_map(|record| &record.revisions);
        let events: &[Event] = match (self.purpose, &self.predecessor) {
            (Purpose::Destroy, _) => &Event::DELETE,
            (Purpose::Rollback { .. }, _) => &Event::ROLLBACK,
            (_, Some(before)) if before.is_settled && only_adopts(survey) => &[],
            (_, None) if !revisions.any(|it| it.outcome.is_success()) => &Event::INSTALL,
            _ => &Event::UPGRADE,
        };
        let before = record.and_then(|record| record.hooks.as_ref());
        Agenda::new(&self.desired, events, before)
    }

    /// `changing` has all that the plan changes, and `early` what it changes before the pre hooks.
    pub(super) fn plan_hooks(
        &self,
        hooks: Vec<TriedHook>,
        (mut early, changing): (HashSet<ObjectId>, HashSet<ObjectId>),
        plan: &mut Plan,
    ) -> Vec<Error> {
        let declared: HashSet<&ObjectId> = self.desired.hooks.iter().map(|it| &it.id).collect();
        let recorded: HashMap<_, _> = (self.recorded.iter())
            .filter(|entry| declared.contains(&entry.id))
            .map(|entry| (&entry.id, entry))
            .collect();
        let mut listed: BTreeMap<ObjectId, Entry> = BTreeMap::new();
        for before in recorded.values() {
            let entry = Entry {
                inherited: before.inherited.clone(),
                ..Entry::new(before.id.clone(), &before.api_version, Role::Hook)
            };
            listed.insert(entry.id.clone(), entry);
        }

        let mut errors = Vec::new();
        let mut later = Some(changing);
        for TriedHook { hook, pending } in hooks {
            let (object, stage) = (&hook.object, Stage::from(hook.event));
            early.extend(later.take_if(|_| stage > Stage::Write).unwrap_or_default());
            let before = recorded.get(&object.id).copied();
            let entry = Entry::new(object.id.clone(), object.api_version(), Role::Hook);
            let change = pending.and_then(|mut pending| {
                self.check_inherited_secret(object, &pending.gap, before)?;
                // It is shown as new whether or not an earlier run has left it behind.
                pending.gap = Gap::Missing;
                let mut preview = self.preview(object, &pending, None, &early, &plan.mask)?;
                preview.hook = Some(hook.event);
                Ok(Change {
                    entry: Some(entry.clone()),
                    policy: hook.policy(),
                    ..Change::new(preview, stage, pending.basis, pending.payload)
                })
            });
            match change {
                Ok(change) => plan.changes.push(change),
                Err(error) => errors.push(object.blame(error)),
            }
            early.insert(object.id.clone());
            listed.entry(object.id.clone()).or_insert(entry);
        }
        plan.inventory.extend(listed.into_values());
        errors
    }
}

/// Whether a change comes before `pre_hooks`, and so before every other. Helm too installs a
/// chart's definitions before its hooks.
pub(super) fn is_early(seen: &Observation, pre_hooks: &HashSet<ObjectId>) -> bool {
    let Finding::Pending(pending) = &seen.finding else {
        return false;
    };
    let id = &seen.entry.id;
    let serves =
        |hook: &ObjectId| id.is_definition() || (id.is_namespace() && hook.namespace == id.name);
    seen.entry.role == Role::Home
        || (matches!(pending.gap, Gap::Missing) && pre_hooks.iter().any(serves))
}

fn only_adopts(survey: &Survey) -> bool {
    let is_as_it_was = |seen: &Observation| match &seen.finding {
        Finding::Pending(pending) if seen.entry.role.is_object() => {
            matches!(&pending.gap, Gap::Differs { divergences, .. } if divergences.is_empty())
        }
        _ => true,
    };
    let goes = |Retired { entry, fate }: &Retired| {
        entry.role.is_object() && matches!(fate, Fate::Present { precious: None, .. })
    };
    survey.declared.iter().all(is_as_it_was) && !survey.retired.iter().any(goes)
}
