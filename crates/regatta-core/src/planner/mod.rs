//! Decides what to do, from what a driver saw. All guards are enforced here.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::desired::Desired;
use crate::error::{Error, Result};
use crate::field::{self, Drift, Field};
use crate::mask::Mask;
use crate::object::{Handle, Object, ObjectId};
use crate::order::{Edge, Until, deletion_rank};
use crate::path::FieldPath;
use crate::plan::{Action, Address, Change, Kept, Plan, Preview, Stage};
use crate::pod;
use crate::printable::count;
use crate::record::{Entry, Purpose};
use crate::survey::{Divergence, Fate, Finding, Gap, Observation, Pending, Retired, Survey, Trial};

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
            entry,
            finding,
            mut after,
            ..
        } in survey.declared
        {
            plan.watched.extend(entry.watched.then(|| entry.clone()));
            let before = recorded.get(&entry.id).copied();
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
            go_first(&mut deletes, &pending.displaces, &entry.id, &mut after);
            match self.preview(&object, &pending, before, &changing, &plan.mask) {
                Ok(preview) => {
                    plan.inventory.push(Entry {
                        digest: before.and_then(|before| before.digest),
                        seal: None,
                        ..entry.clone()
                    });
                    let (basis, payload) = (pending.basis, pending.payload);
                    let (stage, entry) = (Stage::Write, Some(entry));
                    plan.changes.push(Change {
                        preview,
                        stage,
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
        plan.inventory.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(plan)
    }

    fn preview(
        &self,
        object: &Object,
        pending: &Pending,
        before: Option<&Entry>,
        changing: &HashSet<ObjectId>,
        mask: &Mask,
    ) -> Result<Preview> {
        let unchecked = match &pending.trial {
            Trial::Passed => None,
            Trial::Later(until) => Some(until.clone()),
            Trial::Blocked { by, error } => {
                let blocker = by
                    .iter()
                    .find(|id| changing.contains(id))
                    .ok_or_else(|| error.clone())?;
                Some(format!("after the change to {blocker}"))
            }
        };
        let written = before.and_then(|entry| entry.digest);
        let fields =
            |divergences| fields(object, divergences, written == Some(object.digest()), mask);
        let action = match &pending.gap {
            Gap::Missing => {
                let containers = pod::containers(pod::spec(object.body()));
                let images = containers.filter_map(|container| container["image"].as_str());
                Action::Create {
                    images: images.map(|image| mask.text(image).into_owned()).collect(),
                    drift: written.is_some() && !object.cleans_itself_up(),
                }
            }
            Gap::Differs {
                divergences,
                adopted,
            } => {
                self.check_rivals(object, divergences)?;
                Action::Update {
                    fields: fields(divergences),
                    adopted: *adopted,
                }
            }
            Gap::Immutable {
                divergences,
                reason,
                disposable,
            } => {
                if !disposable
                    && !self
                        .permits
                        .replace
                        .iter()
                        .any(|handle| handle.names(&object.id))
                {
                    return Err(needs_replacing(object, divergences, reason));
                }
                Action::Replace {
                    fields: fields(divergences),
                    reason: mask.text(reason).into_owned(),
                }
            }
        };
        let notes = pending
            .notes
            .iter()
            .map(|note| mask.text(note).into_owned())
            .collect();
        Ok(Preview {
            action,
            id: object.id.clone(),
            unchecked,
            notes,
        })
    }

    fn check_rivals(&self, object: &Object, divergences: &[Divergence]) -> Result<()> {
        if self.permits.take_over {
            return Ok(());
        }
        let conflict = |Divergence { difference, rival }: &Divergence| {
            let manager = &rival.as_ref().filter(|rival| !rival.is_person)?.manager;
            let (path, kind) = (&difference.path, &object.id.kind);
            let message = format!("`{path}` is managed by {manager}, which set another value");
            let hint = format!(
                "pass --take-over to set it anyway, \
                 or --ignore '{kind}:{path}' to leave it to {manager}"
            );
            Some(Error::new(message).at(&object.place_of(path)).hint(hint))
        };
        Error::all(divergences.iter().filter_map(conflict))
    }

    fn retire(&self, Retired { entry, fate }: Retired, plan: &mut Plan) -> Result<Option<Change>> {
        let id = entry.id.clone();
        let (precious, basis, payload) = match fate {
            Fate::Gone => return Ok(None),
            Fate::Refused(error) => return Err(error.about(&id)),
            Fate::Unknown(reason) => {
                plan.notes.push(format!(
                    "{id} cannot be deleted now and stays on record: {reason}"
                ));
                plan.inventory.push(entry);
                return Ok(None);
            }
            Fate::Present {
                precious,
                basis,
                payload,
            } => (precious, basis, payload),
        };
        let named = self
            .permits
            .delete_kept
            .iter()
            .any(|handle| handle.names(&id));
        if let Some(reason) = precious.filter(|_| !named) {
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
            notes: Vec::new(),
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

/// With a source that is as it was last written, every difference is drift.
pub(crate) fn fields(
    object: &Object,
    divergences: &[Divergence],
    source_is_same: bool,
    mask: &Mask,
) -> Vec<Field> {
    let rows = |Divergence { difference, rival }: &Divergence| {
        let by = rival.as_ref().map(|rival| rival.manager.clone());
        let drift = (by.is_some() || source_is_same).then_some(Drift { by });
        field::rows(object, difference, drift.as_ref(), mask)
    };
    let mut fields: Vec<Field> = divergences.iter().flat_map(rows).collect();
    // A new image is what most readers look for.
    fields.sort_by_key(|field| !field.is_new_image());
    fields
}

fn needs_replacing(object: &Object, divergences: &[Divergence], reason: &str) -> Error {
    let paths = divergences
        .iter()
        .map(|divergence| &divergence.difference.path);
    let start = |path: &FieldPath| {
        path.steps()
            .iter()
            .take(2)
            .cloned()
            .collect::<FieldPath>()
            .to_string()
    };
    let named = paths.clone().find(|path| reason.contains(&start(path)));
    let place = named
        .or(paths.clone().next())
        .map_or_else(|| object.place().clone(), |path| object.place_of(path));
    Error::new(format!("it cannot be changed in place: {reason}"))
        .at(&place)
        .hint(format!(
            "pass --allow-replace {} to delete it and create it again",
            object.id.handle()
        ))
}

#[cfg(test)]
mod tests;
