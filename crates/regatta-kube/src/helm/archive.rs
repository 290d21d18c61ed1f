//! Hides the record of a release that was taken over from Helm, by changing one label of its Secrets.

use std::sync::Arc;

use regatta_core::Result;
use regatta_core::diff::{Difference, Edit};
use regatta_core::digest::Digest;
use regatta_core::object::{Object, ObjectId};
use regatta_core::origin::Origin;
use regatta_core::path::FieldPath;
use regatta_core::plan::{Payload, Verb};
use regatta_core::record::{Entry, Role};
use regatta_core::survey::{Divergence, Fate, Gap, Pending, Trial};
use serde_json::json;

use super::{HELM, Revision, idle_history, revisions};
use crate::api::Request;
use crate::make::stale;
use crate::release::Release;
use crate::store;

const ARCHIVED: &str = "regatta";
const API_VERSION: &str = "helm.sh/v1";
/// It stands for all of the Secrets, in plans and in the record.
const KIND: &str = "HelmRecord";

/// The payload of the change that archives Helm's record, or deletes it with the release.
pub struct Archive {
    name: String,
    /// The newest revision that the plan saw, if Helm still had any.
    newest: Option<u32>,
}

pub(super) fn entry(release: &Release, name: &str) -> Entry {
    let id = ObjectId::new("helm.sh", KIND, &release.owner.namespace, name);
    Entry::new(id, API_VERSION, Role::Archive)
}

/// It costs no request once the record is archived.
pub async fn fate(release: &Release, entry: &Entry) -> Result<Fate> {
    let ObjectId {
        name, namespace, ..
    } = &entry.id;
    let history = match entry.inherited {
        Some(_) => idle_history(release, name).await?,
        None => Vec::new(),
    };
    let payload = Payload::new(Archive {
        name: name.clone(),
        newest: history.last().map(|newest| newest.number),
    });
    let Some(newest) = history.last() else {
        return Ok(Fate::Dormant(payload));
    };
    release
        .api()
        .send(&relabelling(release, newest).dry_run())
        .await?;

    let body = json!({"apiVersion": API_VERSION, "kind": KIND, "metadata": {"name": name, "namespace": namespace}});
    let difference = Difference {
        path: FieldPath::of(&["metadata", "labels", "owner"]),
        edit: Edit::Changed(HELM.into(), ARCHIVED.into()),
    };
    let pending = Pending {
        gap: Gap::Differs {
            divergences: vec![Divergence {
                difference,
                rival: None,
            }],
            adopted: false,
        },
        trial: Trial::Passed,
        basis: Digest::of(&newest.secret.uid.as_str().into()),
        displaces: Vec::new(),
        notes: vec![format!(
            "is archived last, so that `helm uninstall {name}` no longer deletes the release"
        )],
        operations: Vec::new(),
        payload,
    };
    let object = Object::new(body, Origin::named("Helm's record"))?;
    Ok(Fate::Edited(Arc::new(object), Box::new(pending)))
}

impl Archive {
    /// The newest revision goes last, so that Helm never takes an older one for the present one.
    pub async fn make(&self, release: &Release, verb: Verb) -> Result<()> {
        let (api, namespace) = (release.api(), &release.owner.namespace);
        let mut history = match self.newest {
            Some(_) => idle_history(release, &self.name).await?,
            None => Vec::new(),
        };
        if history
            .last()
            .is_some_and(|it| Some(it.number) != self.newest)
        {
            return Err(stale("Helm has changed the release since"));
        }
        if verb == Verb::Delete {
            let selector = format!("owner={ARCHIVED},name={}", self.name);
            history.splice(..0, revisions(api, namespace, selector).await?);
        }
        for revision in &history {
            if verb == Verb::Delete {
                let path = store::secrets().path(namespace, &revision.secret.name);
                store::discard(
                    api,
                    path,
                    &json!({"preconditions": {"uid": revision.secret.uid}}),
                )
                .await?;
            } else {
                api.send(&relabelling(release, revision)).await?;
            }
        }
        Ok(())
    }
}

fn relabelling(release: &Release, Revision { secret, .. }: &Revision) -> Request {
    let changes = json!({"metadata": {"uid": secret.uid, "labels": {"owner": ARCHIVED}}});
    let path = store::secrets().path(&secret.namespace, &secret.name);
    Request::merge_patch(path, &release.manager, &changes)
}
