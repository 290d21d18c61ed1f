//! Tells a refused dry run that another change of the plan may put right from a plain error.

use regatta_core::object::{Object, ObjectId};
use regatta_core::order::{self, is_handler};
use regatta_core::survey::Trial;
use regatta_core::{Error, Result, hook};

use super::{Observer, Subject};
use crate::api::{Failure, Status};
use crate::{home, refusal, schema};

pub fn blocked_by(by: Vec<ObjectId>, error: Error) -> Result<Trial> {
    if by.is_empty() {
        Err(error)
    } else {
        Ok(Trial::Blocked { by, error })
    }
}

impl Observer<'_> {
    /// What a failed dry run comes to: an error, or one that another change may put right.
    pub(super) fn blocked(
        &self,
        subject: &Subject,
        failure: Failure,
        displaces: &[ObjectId],
    ) -> Result<Trial> {
        let object = &subject.object;
        let Some(status) = failure.status().filter(|status| !status.is_missing_right()) else {
            return Err(failure.into());
        };
        // The trial is marked as still to come along with the values.
        if refusal::is_about_unknowns(object, &failure) {
            return Ok(Trial::Passed);
        }
        let mut by = self.possible_cures(&object.id, status);
        let is_taken = status
            .details
            .causes
            .iter()
            .any(|cause| cause.message.contains("already allocated"));
        if is_taken || status.is_denial() {
            by.extend_from_slice(displaces);
        }
        let is_about_the_schema = status.is_malformed() || status.names_invalid_fields();
        let definition = self.definition(&object.id).filter(|_| is_about_the_schema);
        let error = refusal::explain(object, failure);
        match definition {
            Some(definition) => {
                schema::check(object, definition.object)?;
                Ok(definition.trial(by, error))
            }
            None => blocked_by(by, error),
        }
    }

    /// The hooks that may create anything at all.
    pub(super) fn running_hooks(&self) -> impl Iterator<Item = ObjectId> {
        let ids = self.desired.hooks.iter().map(|hook| hook.id.clone());
        ids.filter(hook::runs_to_an_end)
    }

    fn possible_cures(&self, id: &ObjectId, status: &Status) -> Vec<ObjectId> {
        let before = |id: &ObjectId| {
            self.edges
                .get(id)
                .into_iter()
                .flatten()
                .map(|edge| edge.after.clone())
        };
        let mut cures: Vec<ObjectId> = before(id).collect();
        if status.is_unreachable_webhook() || status.code == 503 {
            // The handler, its server, and what its server is configured with.
            cures.retain(is_handler);
            for _ in 0..2 {
                cures.extend(cures.iter().flat_map(before).collect::<Vec<_>>());
            }
        } else if status.is_denial() {
            cures.retain(is_handler);
        } else if matches!(status.code, 403 | 404) {
            cures.retain(|cure| {
                !["ConfigMap", "Secret", "PersistentVolumeClaim"].contains(&cure.kind.as_str())
            });
            let applies = |quota: &&ObjectId| quota.namespace == id.namespace && *quota != id;
            cures.extend(self.quotas.iter().copied().filter(applies).cloned());
            if status.message.contains("not found") || status.message.contains("was found") {
                cures.extend(self.running_hooks().filter(|hook| hook != id));
            }
            if status.message.contains("PodSecurity")
                && id.namespace == self.release.owner.namespace
            {
                cures.push(home::id(self.release));
            }
        } else {
            cures.clear();
        }
        cures
    }

    /// The retired objects that hold a port or a route that `object` asks for.
    pub(super) fn displaced_by(&self, object: &Object) -> Vec<ObjectId> {
        let claims = order::exclusive_claims(&object.id, object.body());
        let mut holders: Vec<ObjectId> = claims
            .iter()
            .filter_map(|claim| self.holders.get(claim))
            .flatten()
            .cloned()
            .collect();
        holders.sort();
        holders.dedup();
        holders
    }
}
