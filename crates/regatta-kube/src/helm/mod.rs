//! Reads the record that Helm keeps of a release, so that the release can be taken over.

mod archive;

use std::collections::{BTreeMap, HashSet};
use std::io::Read;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use regatta_core::desired::Desired;
use regatta_core::hook;
use regatta_core::object::{Object, items, text};
use regatta_core::packing::Unplaced;
use regatta_core::path::FieldPath;
use regatta_core::record::{Entry, Role};
use regatta_core::survey::Predecessor;
use regatta_core::{Error, Result};
use regatta_source::{manifests, yaml};
use serde_json::Value;

pub use self::archive::{Archive, fate};
use crate::api::{Api, Failure, Request};
use crate::cluster::Cluster;
use crate::memo::Memo;
use crate::metadata::{Metadata, Partial};
use crate::release::Release;
use crate::store;

/// Helm finds its Secrets by the label `owner` with this value.
const HELM: &str = "helm";
pub const RELEASE_NAME: &str = "meta.helm.sh/release-name";
const RELEASE_NAMESPACE: &str = "meta.helm.sh/release-namespace";
const GZIP: [u8; 2] = [0x1f, 0x8b];

/// The names of Helm's releases, by namespace.
pub type Releases = Memo<String, Arc<HashSet<String>>>;

/// One of the Secrets in which Helm stores a revision each.
struct Revision {
    release: String,
    number: u32,
    status: String,
    secret: Metadata,
}

impl Cluster {
    /// False for a user who may not list Secrets there, and so could not use Helm either.
    pub async fn has_helm_release(&self, namespace: &str, name: &str) -> Result<bool> {
        let list = async {
            let all = match revisions(&self.api, namespace, format!("owner={HELM}")).await {
                Err(failure) if failure.is(403) => Vec::new(),
                listed => listed?,
            };
            let newest: BTreeMap<_, _> =
                all.into_iter().map(|it| (it.release, it.status)).collect();
            let installed = newest
                .into_iter()
                .filter(|(_, status)| status != "uninstalled");
            Ok(Arc::new(installed.map(|(name, _)| name).collect()))
        };
        let names = self.helm_releases.get(namespace.to_owned(), list).await?;
        Ok(names.contains(name))
    }
}

/// Its contents are those that were last deployed. A later upgrade that failed may have left objects too.
pub async fn predecessor(release: &Release, name: &str) -> Result<Option<Predecessor>> {
    if !(release
        .cluster
        .has_helm_release(&release.owner.namespace, name))
    .await?
    {
        return Ok(None);
    }
    let history = idle_history(release, name).await?;
    let Some(newest) = history.last() else {
        return Ok(None);
    };
    let deployed = history.iter().rfind(|it| it.status == "deployed");
    let imported = deployed.unwrap_or(newest);
    let (desired, info) = read(release, imported).await?;

    let mut inventory = BTreeMap::new();
    let mut list = |contents: &Desired| {
        for (objects, role) in [
            (&contents.hooks, Role::Hook),
            (&contents.objects, Role::Object),
        ] {
            let entry = |it: &Arc<Object>| {
                (
                    it.id.clone(),
                    Entry::new(it.id.clone(), it.api_version(), role),
                )
            };
            inventory.extend(objects.iter().map(entry));
        }
    };
    for failed in history.iter().filter(|it| it.number > imported.number) {
        list(&read(release, failed).await?.0);
    }
    list(&desired);
    let inherit = |entry| Entry {
        inherited: Some(name.to_owned()),
        ..entry
    };
    let entries = inventory
        .into_values()
        .chain([archive::entry(release, name)]);
    Ok(Some(Predecessor {
        name: format!("revision {} of the Helm release {name}", imported.number),
        desired,
        deployed: text(&info["last_deployed"]).parse().ok(),
        has_succeeded: deployed.is_some(),
        is_settled: newest.status == "deployed",
        inventory: entries.map(inherit).collect(),
    }))
}

/// Whether `live` is still the one that the Helm release made for `entry`. Helm leaves no marks on hooks.
pub fn is_inherited(entry: &Entry, live: &Metadata, home: &str) -> bool {
    let annotation = |key| live.annotations.get(key).map(String::as_str);
    let Some(name) = entry
        .inherited
        .as_deref()
        .filter(|_| live.owner().is_none())
    else {
        return false;
    };
    match (annotation(RELEASE_NAME), annotation(RELEASE_NAMESPACE)) {
        (None, None) => entry.role == Role::Hook && annotation(hook::ANNOTATION).is_some(),
        marks => marks == (Some(name), Some(home)),
    }
}

/// The marks that Helm adds to what a chart renders.
pub fn is_mark(path: &FieldPath) -> bool {
    path.starts_with(&["metadata", "labels", "app.kubernetes.io/managed-by"])
        || [RELEASE_NAME, RELEASE_NAMESPACE]
            .iter()
            .any(|key| path.starts_with(&["metadata", "annotations", key]))
}

/// Fails while Helm is at work on the release.
async fn idle_history(release: &Release, name: &str) -> Result<Vec<Revision>> {
    let namespace = &release.owner.namespace;
    let history = revisions(
        release.api(),
        namespace,
        format!("owner={HELM},name={name}"),
    )
    .await?;
    let is_busy = |it: &&Revision| it.status.starts_with("pending") || it.status == "uninstalling";
    let Some(Revision { status, secret, .. }) = history.last().filter(is_busy) else {
        return Ok(history);
    };
    Err(Error::new(format!(
        "the Helm release {name} is {status}, and cannot be taken over now"
    ))
    .hint(format!(
        "wait for Helm to finish; if it has died, run `helm rollback {name} -n {namespace}`, \
             or delete the Secret {}",
        secret.name
    )))
}

/// Oldest first.
async fn revisions(api: &Api, namespace: &str, selector: String) -> Result<Vec<Revision>, Failure> {
    let revision = |Partial { metadata }| {
        let label = |key| metadata.labels.get(key).cloned();
        let (release, number) = (label("name")?, label("version")?.parse().ok()?);
        let status = label("status")?;
        (metadata.name == format!("sh.helm.release.v1.{release}.v{number}")).then_some(Revision {
            release,
            number,
            status,
            secret: metadata,
        })
    };
    let secrets = store::labelled(api, namespace, selector).await?;
    let mut revisions: Vec<_> = secrets.into_iter().filter_map(revision).collect();
    revisions.sort_by_key(|revision| revision.number);
    Ok(revisions)
}

/// A revision's contents, and its `info`.
async fn read(release: &Release, revision: &Revision) -> Result<(Desired, Value)> {
    let Metadata {
        namespace, name, ..
    } = &revision.secret;
    let read = async {
        let request = Request::get(store::secrets().path(namespace, name));
        let secret: Value = release.api().send(&request).await?.json()?;
        let mut stored =
            decode(text(&secret["data"]["release"])).ok_or_else(|| Error::new("it is damaged"))?;
        let mut contents = Unplaced {
            objects: objects(name, &stored["manifest"])?,
            ..Unplaced::default()
        };
        for hook in items(&stored["hooks"]) {
            contents
                .hooks
                .extend(objects(name, &hook["manifest"]).unwrap_or_default());
        }
        // What remains without an event is a test. Those may have generated names, hence no error above.
        contents
            .hooks
            .retain(|hook| hook::events(hook).next().is_some());
        Ok((release.place(contents)?, stored["info"].take()))
    };
    read.await.map_err(|error: Error| {
        error.context(format!(
            "cannot import Helm's record, Secret {namespace}/{name}"
        ))
    })
}

/// Helm encodes compressed JSON in base64, and the Secret encodes that again.
fn decode(data: &str) -> Option<Value> {
    let bytes = BASE64_STANDARD
        .decode(BASE64_STANDARD.decode(data).ok()?)
        .ok()?;
    let mut json = Vec::new();
    if bytes.starts_with(&GZIP) {
        flate2::bufread::GzDecoder::new(&bytes[..])
            .read_to_end(&mut json)
            .ok()?;
    } else {
        json = bytes;
    }
    serde_json::from_slice(&json).ok().filter(Value::is_object)
}

fn objects(file: &str, manifest: &Value) -> Result<Vec<Object>> {
    let documents = yaml::read(file, text(manifest).as_bytes(), &mut Vec::new())?;
    let documents = documents.into_iter().flat_map(manifests::unlist);
    documents
        .map(|it| Object::new(it.value, it.origin))
        .collect()
}
