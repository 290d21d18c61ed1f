//! Keeps labels and annotations on a release's namespace, which the release does not own.
//!
//! They are applied under a field manager of their own, so the server knows which of them are this
//! app's, apart from those of other apps and of a Namespace in the app's source.

use std::sync::Arc;

use regatta_core::desired::{Desired, HomeMetadata};
use regatta_core::diff::{Difference, Edit};
use regatta_core::digest::Digest;
use regatta_core::object::{Object, ObjectId, entries};
use regatta_core::origin::Origin;
use regatta_core::path::FieldPath;
use regatta_core::plan::Payload;
use regatta_core::record::{Entry, Role};
use regatta_core::survey::{Divergence, Fate, Finding, Gap, Observation, Pending, Rival, Trial};
use regatta_core::{Error, Result};
use serde_json::{Value, json};

use crate::api::Request;
use crate::discovery::namespace_path;
use crate::handover::Parties;
use crate::metadata::Metadata;
use crate::observe::{Live, unless_unreachable};
use crate::release::Release;
use crate::{field_set, shape};

const SECTIONS: [&str; 2] = ["labels", "annotations"];

/// The payload of a change to them: all that the app sets.
pub struct Relabel(Value);

impl Relabel {
    pub async fn make(&self, release: &Release) -> Result<()> {
        release.api().send(&self.request(release)).await?;
        Ok(())
    }

    fn request(&self, release: &Release) -> Request {
        Request::apply(
            namespace_path(&release.owner.namespace),
            &manager(release),
            &self.0,
        )
    }
}

/// It reads as the Namespace, and its group tells it from a declared one.
pub fn id(release: &Release) -> ObjectId {
    ObjectId::new("regatta.dev", "Namespace", "", &release.owner.namespace)
}

/// `None`, at no cost, if the app sets none.
pub async fn observe(
    release: &Release,
    desired: &Desired,
    recorded: Option<&Entry>,
) -> Result<Option<Observation>> {
    if desired.home == HomeMetadata::default() {
        return Ok(None);
    }
    let object = object(release, &desired.home)?;
    let is_edited = recorded.and_then(|entry| entry.digest) != Some(object.digest());
    let finding = match unless_unreachable(compare(release, desired, &object, is_edited).await)? {
        Ok(None) => Finding::Same,
        Ok(Some(pending)) => Finding::Pending(pending),
        Err(error) => Finding::Refused(error),
    };
    Ok(Some(Observation {
        entry: Entry::of(&object, Role::Home),
        object,
        finding,
        after: Vec::new(),
        additions: Vec::new(),
        is_chore: false,
    }))
}

/// For an app that no longer sets any.
pub async fn fate(release: &Release, desired: &Desired) -> Result<Fate> {
    let object = object(release, &HomeMetadata::default())?;
    let pending = compare(release, desired, &object, true).await?;
    Ok(pending.map_or(Fate::Gone, |pending| Fate::Edited(object, pending)))
}

fn manager(release: &Release) -> String {
    format!("regatta-namespace/{}", release.owner.app)
}

fn object(release: &Release, home: &HomeMetadata) -> Result<Arc<Object>> {
    let mut body = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": release.owner.namespace}});
    for (section, values) in SECTIONS.into_iter().zip([&home.labels, &home.annotations]) {
        if !values.is_empty() {
            body["metadata"][section] = json!(values);
        }
    }
    let mut object = Object::new(
        body,
        Origin::named("the app's namespace labels and annotations"),
    )?;
    object.id = id(release);
    Ok(Arc::new(object))
}

/// The paths of the labels and annotations in `body`.
fn keys(body: &Value) -> Vec<FieldPath> {
    let of = |section| {
        entries(&body["metadata"][section])
            .map(move |(key, _)| FieldPath::of(&["metadata", section, key]))
    };
    SECTIONS.into_iter().flat_map(of).collect()
}

async fn compare(
    release: &Release,
    desired: &Desired,
    object: &Object,
    is_edited: bool,
) -> Result<Option<Box<Pending>>> {
    check_against_source(release, desired, object)?;
    let (manager, mut body) = (manager(release), object.body().clone());
    let live = Live::read(release, namespace_path(&release.owner.namespace)).await?;
    let live = live.unwrap_or(Live {
        body: Value::Null,
        metadata: Metadata::default(),
    });
    let parties = Parties {
        manager: &manager,
        people: &release.people,
        adopting: false,
    };
    let rules = desired.ignore.iter().filter(|rule| rule.covers(&object.id));
    for rule in rules.filter(|_| !live.body.is_null()) {
        shape::leave_alone(
            &mut body,
            &rule.path_in(&object.id),
            &live.body,
            &live.metadata,
            &parties,
        );
    }

    let (wanted, set) = (keys(&body), live.metadata.fields_applied_by(&manager));
    let is_ours = |path: &FieldPath| field_set::owns(&set, path, &live.body);
    let mut leaving = keys(&live.body);
    leaving.retain(|path| is_ours(path) && !wanted.contains(path));
    // A value that someone else has set too is claimed, so that it stays when they let go of it.
    let is_settled = leaving.is_empty() && (!is_edited || wanted.iter().all(is_ours));
    if is_settled
        && wanted
            .iter()
            .all(|path| path.get(&body) == path.get(&live.body))
    {
        return Ok(None);
    }

    let relabel = Relabel(body);
    let reply = release
        .api()
        .send(&relabel.request(release).dry_run())
        .await?;
    let after: Value = reply.json()?;
    let diverge = |path: &FieldPath| divergence(release, path, &live, &after);
    let divergences: Vec<Divergence> = wanted.iter().chain(&leaving).filter_map(diverge).collect();
    if is_settled && divergences.is_empty() {
        return Ok(None);
    }
    let mut notes = reply.warnings;
    if divergences.is_empty() {
        notes.push(
            "changes which labels and annotations the app sets, with no change in value".to_owned(),
        );
    }
    // Another app may set the same values in the meantime, so only values that are overwritten count.
    let overwritten = divergences
        .iter()
        .filter_map(|it| match &it.difference.edit {
            Edit::Changed(before, _) => Some(before.clone()),
            _ => None,
        });
    Ok(Some(Box::new(Pending {
        basis: Digest::of(&overwritten.collect()),
        gap: Gap::Differs {
            divergences,
            adopted: false,
        },
        trial: Trial::Passed,
        displaces: Vec::new(),
        notes,
        operations: Vec::new(),
        payload: Payload::new(relabel),
    })))
}

fn divergence(
    release: &Release,
    path: &FieldPath,
    live: &Live,
    after: &Value,
) -> Option<Divergence> {
    let edit = match (path.get(&live.body).cloned(), path.get(after).cloned()) {
        (None, Some(new)) => Edit::Added(new),
        (Some(old), None) => Edit::Removed(old),
        (Some(old), Some(new)) if old != new => Edit::Changed(old, new),
        _ => return None,
    };
    let own = [manager(release), release.manager.clone()];
    let rivals = (live.metadata.managed_fields.iter())
        .filter(|it| !own.contains(&it.manager) && field_set::owns(&it.fields(), path, &live.body))
        .map(|it| Rival {
            manager: it.manager.clone(),
            is_person: release.people.include(&it.manager),
        });
    Some(Divergence {
        difference: Difference {
            path: path.clone(),
            edit,
        },
        rival: rivals.min_by_key(|rival| rival.is_person),
    })
}

/// Two values for one key would overwrite each other on every run.
fn check_against_source(release: &Release, desired: &Desired, object: &Object) -> Result<()> {
    let id = ObjectId::namespace_named(&release.owner.namespace);
    let Some(declared) = desired.objects.iter().find(|it| it.id == id) else {
        return Ok(());
    };
    let clash = |path: FieldPath| {
        path.get(declared.body())
            .filter(|value| path.get(object.body()) != Some(value))?;
        let error = Error::new(format!(
            "the app sets `{path}` to another value than its source does"
        ));
        Some(
            error
                .at(&declared.place_of(&path))
                .hint("set it in one of the two places"),
        )
    };
    Error::all(keys(object.body()).into_iter().filter_map(clash))
}
