//! Turns what a driver found about one object into the change that a person is shown.

use std::collections::HashSet;

use super::Planner;
use crate::diff::{Difference, Edit};
use crate::error::{Error, Result};
use crate::field::{self, Drift, Field};
use crate::mask::Mask;
use crate::object::{Handle, Object, ObjectId};
use crate::path::FieldPath;
use crate::plan::{Action, Preview};
use crate::record::Entry;
use crate::reference::{Spot, UNKNOWN};
use crate::survey::{Divergence, Gap, Pending, Stake, Trial};
use crate::{compose, pod};

impl Planner<'_> {
    pub(super) fn preview(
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
                let blocker = by.iter().find(|id| changing.contains(id));
                Some(format!(
                    "after the change to {}",
                    blocker.ok_or_else(|| error.clone())?
                ))
            }
        };
        self.check_inherited_secret(object, &pending.gap, before)?;
        let mut notes = pending.notes.clone();
        if let Gap::Immutable {
            stake: Stake::Itself(Some(loss)) | Stake::Others(loss),
            ..
        } = &pending.gap
        {
            notes.push(format!("{loss}, and that is lost"));
        }
        Ok(Preview {
            action: self.action(object, pending, before, mask)?,
            id: object.id.clone(),
            unchecked,
            notes: notes
                .iter()
                .map(|note| mask.text(note).into_owned())
                .collect(),
            operations: pending.operations.clone(),
            hook: None,
        })
    }

    fn action(
        &self,
        object: &Object,
        pending: &Pending,
        before: Option<&Entry>,
        mask: &Mask,
    ) -> Result<Action> {
        let written = before.and_then(|entry| entry.digest);
        let fields =
            |divergences| fields(object, divergences, written == Some(object.digest()), mask);
        let replace = |divergences, reason: &str| Action::Replace {
            fields: fields(divergences),
            reason: mask.text(reason).into_owned(),
        };
        let is_in = |handles: &[Handle]| handles.iter().any(|handle| handle.names(&object.id));
        Ok(match &pending.gap {
            Gap::Missing => Action::Create {
                images: images(object)
                    .filter(|image| *image != UNKNOWN)
                    .map(|image| mask.text(image).into_owned())
                    .collect(),
                fields: headlines(object, mask),
                drift: written.is_some() && !object.cleans_itself_up(),
            },
            Gap::Differs {
                divergences,
                adopted,
            } if pending
                .operations
                .iter()
                .any(|operation| operation.kind.replaces()) =>
            {
                replace(
                    divergences,
                    if *adopted {
                        "adopted from Compose, with its volumes"
                    } else {
                        ""
                    },
                )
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
            Gap::OtherData {
                divergences,
                reason,
            } if is_in(&self.permits.replace) => replace(divergences, reason),
            Gap::OtherData { reason, .. } => {
                let handle = object.id.handle();
                let hint = format!(
                    "if that is meant, pass --allow-replace {handle}; the old data is not deleted"
                );
                return Err(Error::new(format!("it would get other data: {reason}")).hint(hint));
            }
            Gap::Immutable {
                divergences,
                reason,
                stake,
            } => {
                let is_allowed = match stake {
                    Stake::Nothing => true,
                    Stake::Itself(_) => is_in(&self.permits.replace),
                    Stake::Others(_) => {
                        is_in(&self.permits.replace) && is_in(&self.permits.delete_kept)
                    }
                };
                if !is_allowed {
                    return Err(needs_replacing(object, divergences, reason)
                        .hint(how_to_allow(&object.id, stake)));
                }
                replace(divergences, reason)
            }
        })
    }

    /// A chart that makes up a password makes up another when it is rendered again, and values
    /// that were given to Helm are easily forgotten.
    pub(super) fn check_inherited_secret(
        &self,
        object: &Object,
        gap: &Gap,
        before: Option<&Entry>,
    ) -> Result<()> {
        let id = &object.id;
        let (Some(release), Gap::Differs { divergences, .. } | Gap::Immutable { divergences, .. }) =
            (before.and_then(|entry| entry.inherited.as_ref()), gap)
        else {
            return Ok(());
        };
        let paths = divergences.iter().map(|it| &it.difference.path);
        let keys: Vec<String> = (paths.filter(|path| path.starts_with(&["data"])))
            .map(|path| format!("`{path}`"))
            .collect();
        let is_allowed = self.permits.replace.iter().any(|handle| handle.names(id));
        if !id.is_secret() || keys.is_empty() || is_allowed {
            return Ok(());
        }
        let (keys, handle) = (keys.join(", "), id.handle());
        Err(
            Error::new(format!("taking it over from Helm would change {keys}")).hint(format!(
                "give the chart the present values (`helm get values {release}` lists those that \
                 Helm was given); if the change is meant, pass --allow-replace {handle}"
            )),
        )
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
}

/// The fields that are worth showing of a new object.
fn headlines(object: &Object, mask: &Mask) -> Vec<Field> {
    let paths = compose::headlines()
        .into_iter()
        .filter(|_| object.id.is_compose() && object.id.kind == compose::SERVICE);
    let unknown = object.computed().unknown().map(Spot::path);
    let added = paths.chain(unknown).filter_map(|path| {
        Some(Difference {
            edit: Edit::Added(path.get(object.body())?.clone()),
            path,
        })
    });
    added
        .flat_map(|difference| field::rows(object, &difference, None, mask))
        .collect()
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
        let is_unknown = field::is_unknown(object, &difference.path);
        let drift = (by.is_some() || (source_is_same && !is_unknown)).then_some(Drift { by });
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
    Error::new(format!("it cannot be changed in place: {reason}")).at(&place)
}

fn how_to_allow(id: &ObjectId, stake: &Stake) -> String {
    let handle = id.handle();
    let plain = format!("pass --allow-replace {handle} to delete it and create it again");
    match stake {
        Stake::Nothing | Stake::Itself(None) => plain,
        Stake::Itself(Some(loss)) => format!("{loss}; if that may be lost, {plain}"),
        Stake::Others(loss) => {
            format!("{loss}; if that may be lost, {plain}, and --delete-kept {handle} too")
        }
    }
}

pub fn images(object: &Object) -> impl Iterator<Item = &str> {
    let service = Some(object.body()).filter(|_| object.id.is_compose());
    let containers = pod::containers(pod::spec(object.body())).chain(service);
    containers.filter_map(|container| container["image"].as_str())
}
