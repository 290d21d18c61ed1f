//! Decides what becomes of the things that the record lists and the source does not.

use std::collections::HashSet;

use serde_json::Value;

use super::Planner;
use crate::digest::Digest;
use crate::error::{Error, Result};
use crate::object::{Object, ObjectId};
use crate::order::deletion_rank;
use crate::plan::{Action, Change, Kept, Plan, Preview, Stage};
use crate::record::{Entry, Purpose, Role};
use crate::survey::{Fate, Pending, Retired};

impl Planner<'_> {
    pub(super) fn retire(
        &self,
        Retired { entry, fate }: Retired,
        plan: &mut Plan,
    ) -> Result<Option<Change>> {
        let (id, is_destroying) = (entry.id.clone(), self.purpose == Purpose::Destroy);
        let (precious, basis, operations, payload) = match fate {
            Fate::Gone => return Ok(None),
            Fate::Refused(error) => return Err(error.about(&id)),
            Fate::Unknown(reason) => {
                plan.notes
                    .push(format!("{id} is not deleted and stays on record: {reason}"));
                plan.inventory.push(entry);
                return Ok(None);
            }
            Fate::Dormant(_) if !is_destroying => {
                plan.inventory.push(Entry {
                    inherited: None,
                    ..entry
                });
                return Ok(None);
            }
            Fate::Dormant(payload) => (None, Digest::of(&Value::Null), Vec::new(), payload),
            Fate::Edited(_, pending) if is_destroying && entry.role == Role::Archive => {
                (None, pending.basis, Vec::new(), pending.payload)
            }
            Fate::Edited(object, pending) => {
                return self.edit(entry, &object, *pending, plan).map(Some);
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
        let stage = if entry.role.is_object() && !id.is_namespace() {
            Stage::Prune(deletion_rank(&id))
        } else {
            Stage::Finish(deletion_rank(&id))
        };
        plan.inventory.push(entry);
        let preview = Preview {
            action: Action::Delete,
            id,
            unchecked: None,
            notes: precious.into_iter().collect(),
            operations,
            hook: None,
        };
        Ok(Some(Change::new(preview, stage, basis, payload)))
    }

    fn edit(
        &self,
        entry: Entry,
        object: &Object,
        pending: Pending,
        plan: &mut Plan,
    ) -> Result<Change> {
        let preview = self.preview(object, &pending, None, &HashSet::new(), &plan.mask);
        let preview = preview.map_err(|error| error.about(&entry.id))?;
        let stage = match (entry.role, self.purpose) {
            (Role::Archive, _) | (_, Purpose::Destroy) => Stage::Finish(0),
            _ => Stage::Prepare,
        };
        let archived = (entry.role == Role::Archive).then(|| Entry {
            inherited: None,
            ..entry.clone()
        });
        plan.inventory.push(entry);
        Ok(Change {
            entry: archived,
            ..Change::new(preview, stage, pending.basis, pending.payload)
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
}
