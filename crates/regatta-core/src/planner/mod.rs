//! Decides what to do, from what a driver saw. All guards are enforced here.

mod preview;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use self::preview::fields;
use crate::desired::Desired;
use crate::error::{Error, Result};
use crate::object::{Handle, ObjectId};
use crate::order::{Edge, Until, deletion_rank};
use crate::plan::{Action, Address, Change, Kept, Plan, Preview, Stage};
use crate::printable::count;
use crate::record::{Entry, Purpose};
use crate::survey::{Fate, Finding, Gap, Observation, Retired, Survey};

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
}

impl Planner<'_> {
    /// Fails with every problem that the survey holds.
    pub fn plan(self, survey: Survey) -> Result<Plan> {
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
        let changing: HashSet<ObjectId> = (survey.declared.iter())
            .filter(|seen| !matches!(seen.finding, Finding::Same))
            .map(|seen| seen.entry.id.clone())
            .chain(deletes.iter().map(|delete| delete.preview.id.clone()))
            .collect();

        for Observation {
            object,
            mut entry,
            finding,
            mut after,
            is_chore,
            ..
        } in survey.declared
        {
            plan.watched.extend(entry.watched.then(|| entry.clone()));
            let before = recorded.get(&entry.id).copied();
            entry.adopted = before.is_some_and(|before| before.adopted);
            let pending = match finding {
                Finding::Same => {
                    plan.unchanged += 1;
                    plan.inventory.push(entry);
                    continue;
                }
                Finding::Refused(error) => {
                    errors.push(object.blame(error));
                    continue;
                }
                Finding::Pending(pending) => *pending,
            };
            entry.adopted |= matches!(pending.gap, Gap::Differs { adopted: true, .. });
            go_first(&mut deletes, &pending.displaces, &entry.id, &mut after);
            match self.preview(&object, &pending, before, &changing, &plan.mask) {
                Ok(preview) => {
                    let entry = Some(entry).filter(|_| !is_chore);
                    let digest = before.and_then(|before| before.digest);
                    plan.inventory.extend(entry.clone().map(|entry| Entry {
                        digest,
                        seal: None,
                        ..entry
                    }));
                    let (basis, payload) = (pending.basis, pending.payload);

                    plan.changes.push(Change {
                        preview,
                        stage: Stage::Write,
                        after,
                        basis,
                        entry,
                        payload,
                    });
                }
                Err(error) => errors.push(object.blame(error)),
            }
        }

        Error::all(errors).map_err(|error| error.masked(&plan.mask))?;
        plan.refusal = self.mass_deletion(deletes.len());
        plan.changes.extend(deletes);
        plan.notes.extend(self.idle_permits());
        plan.inventory.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(plan)
    }

    fn retire(&self, Retired { entry, fate }: Retired, plan: &mut Plan) -> Result<Option<Change>> {
        let id = entry.id.clone();
        let (precious, basis, operations, payload) = match fate {
            Fate::Gone => return Ok(None),
            Fate::Refused(error) => return Err(error.about(&id)),
            Fate::Unknown(reason) => {
                plan.notes
                    .push(format!("{id} is not deleted and stays on record: {reason}"));
                plan.inventory.push(entry);
                return Ok(None);
            }
            Fate::Present {
                precious,
                basis,
                operations,
                payload,
            } => (precious, basis, operations, payload),
        };
        let named = self
            .permits
            .delete_kept
            .iter()
            .any(|handle| handle.names(&id));
        // Going back to before an adoption must not delete what was there all along.
        let is_going_back = matches!(self.purpose, Purpose::Rollback { .. });
        let precious = precious.or_else(|| {
            (entry.adopted && (is_going_back || entry.kept))
                .then(|| "it was there before this release adopted it".to_owned())
        });
        if let Some(reason) = precious.clone().filter(|_| !named) {
            plan.kept.push(Kept { id, reason });
            plan.inventory.push(Entry {
                kept: true,
                watched: false,
                ..entry
            });
            return Ok(None);
        }
        if id.is_namespace() {
            self.check_namespace_is_unused(&id)?;
        }
        plan.inventory.push(entry);
        let stage = Stage::Prune(deletion_rank(&id));
        let preview = Preview {
            action: Action::Delete,
            id,
            unchecked: None,
            notes: precious.into_iter().collect(),
            operations,
        };
        Ok(Some(Change {
            preview,
            stage,
            after: Vec::new(),
            basis,
            entry: None,
            payload,
        }))
    }

    /// A misspelt name would otherwise pass for a permission that was not needed.
    fn idle_permits(&self) -> impl Iterator<Item = String> {
        let ids = || {
            self.desired
                .objects
                .iter()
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

    fn check_namespace_is_unused(&self, id: &ObjectId) -> Result<()> {
        let holds_record = id.name == self.address.namespace && self.purpose != Purpose::Destroy;
        if holds_record
            || self
                .desired
                .objects
                .iter()
                .any(|object| object.id.namespace == id.name)
        {
            let error = Error::new("the release still lives in it").about(id);
            return Err(error.hint("move the release out of it first, or use `regatta destroy`"));
        }
        Ok(())
    }

    fn mass_deletion(&self, deletes: usize) -> Option<Error> {
        let size = self.recorded.iter().filter(|entry| !entry.kept).count();
        let problem = if self.permits.mass_delete || self.purpose == Purpose::Destroy {
            return None;
        } else if self.desired.objects.is_empty() {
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
