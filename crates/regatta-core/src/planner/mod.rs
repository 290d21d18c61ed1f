//! Decides what to do, from what a driver saw. All guards are enforced here.

mod hooks;
mod preview;
mod retire;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use self::preview::fields;
pub(crate) use self::preview::images;
use crate::desired::Desired;
use crate::error::{Error, Result};
use crate::hook::Agenda;
use crate::object::{Handle, ObjectId};
use crate::order::{Edge, Until};
use crate::plan::{Action, Address, Change, Plan, Stage};
use crate::printable::count;
use crate::record::{Entry, Purpose};
use crate::survey::{Finding, Gap, Observation, Predecessor, Survey, TriedHook};

/// Deleting fewer objects than this is never a mass deletion.
const FEWEST_IN_A_MASS: usize = 5;

/// The guards that a person has lifted.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Permits {
    pub mass_delete: bool,
    pub take_over: bool,
    pub replace: Vec<Handle>,
    pub delete_kept: Vec<Handle>,
}

pub struct Planner<'a> {
    pub address: &'a Address,
    pub purpose: Purpose,
    pub desired: Arc<Desired>,
    pub recorded: &'a [Entry],
    pub permits: &'a Permits,
    pub predecessor: Option<Arc<Predecessor>>,
}

impl Planner<'_> {
    /// Fails with every problem that the survey holds. `hooks` are those that `agenda` owes.
    pub fn plan(
        self,
        survey: Survey,
        agenda: Option<Agenda>,
        hooks: Vec<TriedHook>,
    ) -> Result<Plan> {
        let recorded: HashMap<_, _> = self
            .recorded
            .iter()
            .map(|entry| (&entry.id, entry))
            .collect();
        let mut plan = Plan {
            address: self.address.clone(),
            purpose: self.purpose,
            version: self.desired.version(),
            desired: Arc::clone(&self.desired),
            changes: Vec::new(),
            unchanged: 0,
            kept: Vec::new(),
            notes: survey.notes,
            refusal: None,
            inventory: Vec::new(),
            watched: Vec::new(),
            mask: Arc::new(survey.mask),
            agenda,
            predecessor: self.predecessor.clone(),
        };
        let mut errors = Vec::new();

        let mut deletes = Vec::new();
        for retired in survey.retired {
            match self.retire(retired, &mut plan) {
                Ok(delete) => deletes.extend(delete),
                Err(error) => errors.push(error),
            }
        }
        deletes.sort_by(|a, b| (a.stage, &a.preview.id).cmp(&(b.stage, &b.preview.id)));
        let pre_hooks: HashSet<ObjectId> = (hooks.iter())
            .filter(|tried| Stage::from(tried.hook.event) == Stage::PreHooks)
            .map(|tried| tried.hook.object.id.clone())
            .collect();
        let early: HashSet<ObjectId> = (survey.declared.iter())
            .filter(|seen| hooks::is_early(seen, &pre_hooks))
            .map(|seen| seen.entry.id.clone())
            .collect();
        let changing: HashSet<ObjectId> = (survey.declared.iter())
            .filter(|seen| !matches!(seen.finding, Finding::Same))
            .map(|seen| seen.entry.id.clone())
            .chain(deletes.iter().map(|delete| delete.preview.id.clone()))
            .chain(pre_hooks)
            .collect();

        for seen in survey.declared {
            let (object, before) = (
                Arc::clone(&seen.object),
                recorded.get(&seen.entry.id).copied(),
            );
            match self.declare(seen, before, &changing, &mut deletes, &mut plan) {
                Ok(Some(change)) if early.contains(&object.id) => plan.changes.push(Change {
                    stage: Stage::Prepare,
                    after: Vec::new(),
                    ..change
                }),
                Ok(change) => plan.changes.extend(change),
                Err(error) => errors.push(object.blame(error)),
            }
        }
        errors.extend(self.plan_hooks(hooks, (early, changing), &mut plan));

        Error::all(errors).map_err(|error| error.masked(&plan.mask))?;
        let is_object = |change: &&Change| {
            let Change { preview, .. } = change;
            preview.action == Action::Delete && recorded[&preview.id].role.is_object()
        };
        plan.refusal = self.mass_deletion(deletes.iter().filter(is_object).count());
        plan.changes.extend(deletes);
        plan.changes.sort_by_key(|change| change.stage);
        plan.notes.extend(self.idle_permits());
        plan.notes.extend(
            (self.predecessor.iter()).map(|it| format!("{} is imported as revision 1", it.name)),
        );
        plan.inventory.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(plan)
    }

    /// Lists a declared object in the plan, and gives its change if it needs one.
    fn declare(
        &self,
        seen: Observation,
        before: Option<&Entry>,
        changing: &HashSet<ObjectId>,
        deletes: &mut [Change],
        plan: &mut Plan,
    ) -> Result<Option<Change>> {
        let (mut entry, mut after) = (seen.entry, seen.after);
        plan.watched.extend(entry.watched.then(|| entry.clone()));
        entry.adopted = before.is_some_and(|before| before.adopted);
        let pending = match seen.finding {
            Finding::Same => {
                plan.unchanged += usize::from(entry.role.is_object());
                plan.inventory.push(entry);
                return Ok(None);
            }
            Finding::Refused(error) => return Err(error),
            Finding::Pending(pending) => *pending,
        };
        entry.adopted |= matches!(pending.gap, Gap::Differs { adopted: true, .. });
        go_first(deletes, &pending.displaces, &entry.id, &mut after);
        let preview = self.preview(&seen.object, &pending, before, changing, &plan.mask)?;
        let entry = Some(entry).filter(|_| !seen.is_chore);
        plan.inventory.extend(entry.clone().map(|entry| Entry {
            digest: before.and_then(|before| before.digest),
            inherited: before.and_then(|before| before.inherited.clone()),
            seal: None,
            secret: seen.object.computed().concealed.clone(),
            ..entry
        }));
        Ok(Some(Change {
            after,
            entry,
            computed: seen.object.computed().digests().collect(),
            ..Change::new(preview, Stage::Write, pending.basis, pending.payload)
        }))
    }

    /// A misspelt name would otherwise pass for a permission that was not needed.
    fn idle_permits(&self) -> impl Iterator<Item = String> {
        let ids = || {
            (self.desired.objects.iter().chain(&self.desired.hooks))
                .map(|object| &object.id)
                .chain(self.recorded.iter().map(|entry| &entry.id))
        };
        let handles = self.permits.replace.iter().chain(&self.permits.delete_kept);
        let idle = handles.filter(move |handle| !ids().any(|id| handle.names(id)));
        idle.map(|handle| {
            format!(
                "{handle} names nothing in this release; write the kind and the name as the plan does"
            )
        })
    }

    fn mass_deletion(&self, deletes: usize) -> Option<Error> {
        let counts = |entry: &&Entry| !entry.kept && entry.role.is_object();
        let size = self.recorded.iter().filter(counts).count();
        let problem = if self.permits.mass_delete || self.purpose == Purpose::Destroy {
            return None;
        } else if self.desired.objects.is_empty() && (deletes > 0 || size > 0) {
            format!(
                "the source has no objects, so this would delete {}",
                count(deletes, "object")
            )
        } else if deletes >= FEWEST_IN_A_MASS && deletes * 2 > size {
            format!("this would delete {deletes} of the release's {size} objects")
        } else {
            return None;
        };
        Some(
            Error::new(problem)
                .hint("check the path and --app; if it is meant, pass --allow-mass-delete"),
        )
    }
}

/// Moves the deletes of `holders` ahead of their successor. They still wait for all else that the
/// successor needs, so that the gap between the two is as short as it can be.
fn go_first(
    deletes: &mut [Change],
    holders: &[ObjectId],
    successor: &ObjectId,
    after: &mut Vec<Edge>,
) {
    if holders.is_empty() {
        return;
    }
    let needs = after.clone();
    for delete in deletes
        .iter_mut()
        .filter(|delete| holders.contains(&delete.preview.id))
    {
        delete.stage = Stage::Write;
        delete.after.extend(needs.iter().cloned());
        delete
            .preview
            .notes
            .push(format!("goes first, to make way for {successor}"));
        after.push(Edge {
            after: delete.preview.id.clone(),
            until: Until::Written,
        });
    }
}

#[cfg(test)]
mod tests;
