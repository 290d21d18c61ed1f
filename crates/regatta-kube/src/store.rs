//! Keeps a release's record, and the contents of its revisions, in Secrets beside it.

mod claims;

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use regatta_core::desired::Desired;
use regatta_core::driver::{Stored, Token};
use regatta_core::object::{Object, text};
use regatta_core::packing::{
    Unplaced, damaged, not_stored, pack, pack_revision, unpack, unpack_revision,
};
use regatta_core::record::Record;
use regatta_core::{Error, Result};
use serde::Deserialize;
use serde_json::{Value, json};

pub use self::claims::Claims;
use crate::api::{Api, Failure, Request};
use crate::discovery::Resource;
use crate::marks::Owner;
use crate::metadata::{Metadata, Partial};

pub const RECORD_OF: &str = "regatta.dev/record";
pub const PROJECT: &str = "regatta.dev/project";
const REVISION_OF: &str = "regatta.dev/revision-of";
const REVISION: &str = "regatta.dev/revision";
const PARTS: &str = "regatta.dev/parts";

/// A Secret holds 1 MiB.
const LARGEST_PART: usize = 1_000_000;
/// The number of parts comes from a label, which may say anything.
const PARTS_AT_ONCE: usize = 8;

#[derive(Deserialize)]
struct Secret {
    metadata: Metadata,
    #[serde(default)]
    data: Data,
}

#[derive(Default, Deserialize)]
struct Data {
    #[serde(default, rename = "json.zst")]
    packed: String,
}

pub async fn read(api: &Api, owner: &Owner) -> Result<Option<Stored>> {
    let read = async {
        let reply = api.find(record_path(owner)).await?;
        reply.map(|reply| stored(reply.json()?)).transpose()
    };
    read.await.map_err(|error| unreadable(owner, error))
}

pub async fn all(api: &Api, selector: String) -> Result<HashMap<Owner, Result<Stored>>, Failure> {
    let request = Request::get(secrets().collection("")).query("labelSelector", selector);
    let entry = |secret: Secret| {
        let owner = Owner {
            app: secret.metadata.labels.get(RECORD_OF)?.clone(),
            namespace: secret.metadata.namespace.clone(),
        };
        // A copy under another name, such as a backup, is no record.
        (secret.metadata.name == record_name(&owner)).then(|| {
            let stored = stored(secret).map_err(|error| unreadable(&owner, error));
            (owner, stored)
        })
    };
    let secrets = api.list(&request).await?.items;
    Ok(secrets.into_iter().filter_map(entry).collect())
}

pub fn record_in(secret: Value) -> Option<Record> {
    Some(stored(serde_json::from_value(secret).ok()?).ok()?.record)
}

fn stored(secret: Secret) -> Result<Stored> {
    let (metadata, packed) = open(secret)?;
    Ok(Stored {
        record: Record::from_json(&unpack(&packed)?)?,
        token: Token(metadata.resource_version),
    })
}

fn unreadable(Owner { app, namespace }: &Owner, error: Error) -> Error {
    error.context(format!(
        "cannot read the record, Secret {namespace}/regatta.{app}"
    ))
}

pub async fn swap(
    api: &Api,
    owner: &Owner,
    record: &Record,
    expected: Option<&Token>,
) -> Result<Option<Token>, Failure> {
    let packed = pack(record)?;
    if packed.len() > LARGEST_PART {
        return Err(Error::new("its list of objects is over 1 MiB")
            .hint("split the release into several apps")
            .into());
    }
    let mut labels = json!({RECORD_OF: owner.app});
    if let Some(project) = &record.project {
        labels[PROJECT] = project.as_str().into();
    }
    let mut secret = secret(&record_name(owner), "record", &labels, &packed);
    let request = match expected {
        None => Request::create(
            secrets().collection(&owner.namespace),
            &owner.manager(),
            &secret,
        ),
        Some(Token(version)) => {
            secret["metadata"]["resourceVersion"] = version.as_str().into();
            Request::put(record_path(owner), &owner.manager(), &secret)
        }
    };
    match api.send(&request.urgent()).await {
        Ok(reply) => Ok(Some(Token(
            reply.json::<Partial>()?.metadata.resource_version,
        ))),
        Err(failure) if failure.is(409) || (failure.is(404) && expected.is_some()) => Ok(None),
        Err(failure) => Err(failure),
    }
}

pub async fn delete(api: &Api, owner: &Owner, Token(version): &Token) -> Result<()> {
    let options = json!({"preconditions": {"resourceVersion": version}});
    discard(api, record_path(owner), &options)
        .await
        .map_err(|error| error.context("cannot delete the record"))
}

pub async fn namespaces_with_record(api: &Api, app: &str) -> Result<Vec<String>> {
    let found = records(api, "", format!("{RECORD_OF}={app}")).await?;
    Ok(found.into_iter().map(|record| record.namespace).collect())
}

pub async fn apps_in(api: &Api, namespace: &str) -> Result<Vec<String>> {
    let found = records(api, namespace, RECORD_OF.to_owned()).await?;
    Ok(found
        .into_iter()
        .filter_map(|mut record| record.labels.remove(RECORD_OF))
        .collect())
}

/// Whether a declared object would overwrite a record or a revision.
pub fn is_reserved(object: &Object, owner: &Owner) -> bool {
    let name = record_name(owner);
    let is_own = object.id.name == name || object.id.name.starts_with(&format!("{name}."));
    object.id.is_secret() && (is_own || text(&object.body()["type"]).starts_with("regatta.dev/"))
}

/// None for a user who may not look there.
async fn records(api: &Api, namespace: &str, selector: String) -> Result<Vec<Metadata>> {
    match labelled(api, namespace, selector).await {
        Ok(found) => Ok(found.into_iter().map(|secret| secret.metadata).collect()),
        Err(failure) if failure.is(403) => Ok(Vec::new()),
        Err(failure) => Err(failure.into()),
    }
}

pub async fn save_revision(api: &Api, owner: &Owner, number: u32, desired: &Desired) -> Result<()> {
    let packed = pack_revision(desired)?;
    let parts = packed.chunks(LARGEST_PART);
    let labels = json!({REVISION_OF: owner.app, REVISION: number.to_string(), PARTS: parts.len().to_string()});
    let writes = parts.enumerate().map(|(part, bytes)| {
        let name = part_name(owner, number, part);
        let secret = secret(&name, "revision", &labels, bytes);
        async move {
            // The server takes many times as long over a large apply as over a create.
            let create = Request::create(
                secrets().collection(&owner.namespace),
                &owner.manager(),
                &secret,
            );
            match api.send(&create).await {
                Err(failure) if failure.is(409) => {
                    api.send(&Request::put(
                        secrets().path(&owner.namespace, &name),
                        &owner.manager(),
                        &secret,
                    ))
                    .await
                }
                other => other,
            }
        }
    });
    let saved = try_join_all(writes).await.map(drop);
    saved.map_err(|failure| Error::from(failure).context(format!("cannot store revision {number}")))
}

pub async fn load_revision(api: &Api, owner: &Owner, number: u32) -> Result<Unplaced> {
    let part = async |part| {
        let reply = api
            .find(secrets().path(&owner.namespace, &part_name(owner, number, part)))
            .await?;
        open(reply.ok_or_else(not_stored)?.json()?)
    };
    let load = async {
        let (first, mut packed) = part(0).await?;
        let parts = first
            .labels
            .get(PARTS)
            .and_then(|count| count.parse().ok())
            .unwrap_or(1);
        let mut rest = stream::iter(1..parts).map(part).buffered(PARTS_AT_ONCE);
        while let Some((_, bytes)) = rest.try_next().await? {
            packed.extend(bytes);
        }
        unpack_revision(number, &packed)
    };
    load.await
        .map_err(|error: Error| error.context(format!("cannot read revision {number}")))
}

pub async fn retain_revisions(api: &Api, owner: &Owner, numbers: &[u32]) -> Result<()> {
    let stored = labelled(
        api,
        &owner.namespace,
        format!("{REVISION_OF}={}", owner.app),
    )
    .await?;
    let is_old = |part: &&Partial| {
        let number = part
            .metadata
            .labels
            .get(REVISION)
            .and_then(|number| number.parse().ok());
        number.is_some_and(|number| !numbers.contains(&number))
    };
    let deletes = stored.iter().filter(is_old).map(async |part| {
        let options = json!({"preconditions": {"uid": part.metadata.uid}});
        discard(
            api,
            secrets().path(&owner.namespace, &part.metadata.name),
            &options,
        )
        .await
    });
    try_join_all(deletes)
        .await
        .map(drop)
        .map_err(|error| error.context("cannot delete old revisions"))
}

pub async fn labelled(
    api: &Api,
    namespace: &str,
    selector: String,
) -> Result<Vec<Partial>, Failure> {
    let request = Request::get(secrets().collection(namespace)).query("labelSelector", selector);
    Ok(api.list(&request.metadata_only()).await?.items)
}

pub async fn discard(api: &Api, path: String, options: &Value) -> Result<()> {
    match api.send(&Request::delete(path, options)).await {
        Err(failure) if !failure.is(404) => Err(failure.into()),
        _ => Ok(()),
    }
}

pub fn secrets() -> Resource {
    Resource::built_in("v1", "Secret")
}

fn record_name(owner: &Owner) -> String {
    format!("regatta.{}", owner.app)
}

fn record_path(owner: &Owner) -> String {
    secrets().path(&owner.namespace, &record_name(owner))
}

fn part_name(owner: &Owner, number: u32, part: usize) -> String {
    format!("{}.{number}.{part}", record_name(owner))
}

fn secret(name: &str, role: &str, labels: &Value, packed: &[u8]) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "type": format!("regatta.dev/{role}"),
        "metadata": {"name": name, "labels": labels},
        "data": {"json.zst": BASE64_STANDARD.encode(packed)},
    })
}

fn open(Secret { metadata, data }: Secret) -> Result<(Metadata, Vec<u8>)> {
    Ok((
        metadata,
        BASE64_STANDARD.decode(data.packed).map_err(|_| damaged())?,
    ))
}
