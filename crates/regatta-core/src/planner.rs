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
                    drift: written.is_some(),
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
        Error::all(divergences.iter().filter_map(|Divergence { difference, rival }| {
            let rival = rival.as_ref().filter(|rival| !rival.is_person && !self.permits.take_over)?;
            let (path, manager, kind) = (&difference.path, &rival.manager, &object.id.kind);
            let error = Error::new(format!("`{path}` is managed by {manager}, which set another value"));
            Some(error.at(&object.place_of(path)).hint(format!(
                "pass --take-over to set it anyway, or --ignore '{kind}:{path}' to leave it to {manager}"
            )))
        }))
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
    divergences.iter().flat_map(rows).collect()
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
mod tests {
    use serde_json::json;

    use super::*;
    use crate::desired::tests::desired;
    use crate::digest::Digest;
    use crate::object::tests::object;
    use crate::plan::Payload;

    fn entry(id: ObjectId) -> Entry {
        Entry {
            id,
            api_version: "v1".into(),
            digest: None,
            seal: None,
            watched: false,
            kept: false,
        }
    }

    fn map(name: &str) -> ObjectId {
        ObjectId::new("", "ConfigMap", "shop", name)
    }

    fn present(name: &str, precious: Option<&str>) -> Retired {
        let (basis, payload) = (Digest::of(&json!(0)), Payload::new(()));
        let precious = precious.map(str::to_owned);
        Retired {
            entry: entry(map(name)),
            fate: Fate::Present {
                precious,
                basis,
                payload,
            },
        }
    }

    fn missing(trial: Trial, displaces: Vec<ObjectId>) -> Finding {
        let (basis, payload) = (Digest::of(&json!(0)), Payload::new(()));
        let (gap, notes) = (Gap::Missing, Vec::new());
        Finding::Pending(Box::new(Pending {
            gap,
            trial,
            basis,
            displaces,
            notes,
            payload,
        }))
    }

    /// Plans config maps named by their position in `findings`.
    fn plan(findings: Vec<Finding>, retired: Vec<Retired>, permits: &Permits) -> Result<Plan> {
        let objects =
            (0..findings.len()).map(|at| object("v1", "ConfigMap", &at.to_string(), json!({})));
        let desired = Arc::new(desired(objects.collect()));
        let observe = |(object, finding): (&Arc<Object>, Finding)| Observation {
            object: Arc::clone(object),
            entry: entry(object.id.clone()),
            finding,
            after: Vec::new(),
            additions: Vec::new(),
        };
        let declared: Vec<_> = desired.objects.iter().zip(findings).map(observe).collect();
        let recorded: Vec<_> = (declared.iter().map(|seen| seen.entry.clone()))
            .chain(retired.iter().map(|retired| retired.entry.clone()))
            .collect();
        let address = Address {
            app: "shop".into(),
            target: "c".into(),
            namespace: "shop".into(),
        };
        Planner {
            address: &address,
            purpose: Purpose::Apply,
            desired,
            recorded: &recorded,
            permits,
        }
        .plan(Survey {
            declared,
            retired,
            ..Survey::default()
        })
    }

    #[test]
    fn a_mass_deletion_is_over_half_and_at_least_five_or_everything() {
        let refused = |staying: usize, leaving: usize| {
            let retired = (0..leaving)
                .map(|at| present(&format!("old-{at}"), None))
                .collect();
            let same = (0..staying).map(|_| Finding::Same).collect();
            plan(same, retired, &Permits::default())
                .unwrap()
                .refusal
                .is_some()
        };
        assert!(refused(4, 5) && refused(0, 1));
        assert!(!refused(5, 5) && !refused(1, 4));
    }

    #[test]
    fn a_precious_object_stays_on_record_until_it_is_named() {
        let run = |permits| {
            plan(
                vec![Finding::Same],
                vec![present("db", Some("data"))],
                &permits,
            )
            .unwrap()
        };
        let kept = run(Permits::default());
        assert!(kept.changes.is_empty() && kept.inventory.iter().any(|entry| entry.kept));
        let delete_kept = vec!["ConfigMap/db".parse().unwrap()];
        assert_eq!(
            run(Permits {
                delete_kept,
                ..Permits::default()
            })
            .counts()
            .delete,
            1
        );
    }

    #[test]
    fn a_failed_trial_is_put_off_only_if_its_blocker_changes() {
        let run = |blocker| {
            let trial = Trial::Blocked {
                by: vec![map("0")],
                error: Error::new("no"),
            };
            plan(
                vec![blocker, missing(trial, Vec::new())],
                Vec::new(),
                &Permits::default(),
            )
        };
        assert!(run(Finding::Same).is_err());
        let put_off = run(missing(Trial::Passed, Vec::new())).unwrap();
        assert!(put_off.changes[1].preview.unchecked.is_some());
    }

    #[test]
    fn the_holder_of_a_port_is_deleted_before_its_successor() {
        let findings = vec![missing(Trial::Passed, vec![map("holder")])];
        let retired = vec![present("holder", None), present("other", None)];
        let changes = plan(findings, retired, &Permits::default())
            .unwrap()
            .changes;
        assert_eq!(changes[0].after[0].after, map("holder"));
        assert_eq!(
            [changes[1].stage, changes[2].stage],
            [Stage::Write, Stage::Prune(3)]
        );
    }
}
