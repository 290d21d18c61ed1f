//! Tells which releases of a project something has happened to, with one watch for the records and
//! one for each kind that they list. While nothing happens it asks for nothing else.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::{BoxStream, SelectAll};
use regatta_core::{Error, Result};
use serde_json::Value;

use super::feed::{self, Update};
use crate::api::{Failure, Request};
use crate::cluster::Cluster;
use crate::marks::{self, Owner};
use crate::store;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Collection {
    api_version: String,
    kind: String,
    /// Empty for all.
    namespace: String,
    holds_records: bool,
}

struct Lookout<'a> {
    cluster: &'a Cluster,
    project: &'a str,
    wanted: HashSet<Collection>,
    /// Those that the user may not watch across namespaces.
    confined: HashSet<Collection>,
    /// For each that is followed, the releases that it has had an object of.
    owners: HashMap<Collection, HashSet<Owner>>,
    feeds: SelectAll<BoxStream<'a, (Collection, Result<Update, Failure>)>>,
}

impl Cluster {
    /// Calls `stirred` with the app and the namespace of a release, until the cluster is lost. `namespaces` are where the
    /// records are looked for by a user who may not look everywhere.
    pub async fn keep_watch(
        &self,
        project: &str,
        namespaces: &BTreeSet<String>,
        follows_objects: bool,
        stirred: impl Fn(&str, &str),
    ) -> Error {
        let records = |namespace: &String| Collection {
            api_version: "v1".to_owned(),
            kind: "Secret".to_owned(),
            namespace: namespace.clone(),
            holds_records: true,
        };
        let default = self.default_namespace().to_owned();
        let mut lookout = Lookout {
            cluster: self,
            project,
            wanted: namespaces.iter().chain([&default]).map(records).collect(),
            confined: HashSet::new(),
            owners: HashMap::new(),
            feeds: SelectAll::new(),
        };
        let mut is_complete = false;
        loop {
            if !is_complete && let Err(error) = lookout.follow().await {
                return error;
            }
            let (collection, update) = match lookout.feeds.next().await {
                Some((collection, Ok(update))) => (collection, update),
                Some((collection, Err(failure)))
                    if failure.is(403) && !lookout.needs(&collection) =>
                {
                    is_complete = !lookout.confined.insert(collection);
                    continue;
                }
                Some((_, Err(failure))) => return failure.into(),
                None => return Error::new("there is no right to watch the releases' records"),
            };
            let known = lookout.owners.entry(collection.clone()).or_default();
            let objects = match update {
                // Whatever was there before may have gone meanwhile.
                Update::Listed(objects) => {
                    for Owner { app, namespace } in std::mem::take(known) {
                        stirred(&app, &namespace);
                    }
                    objects
                }
                Update::Changed(object) | Update::Deleted(object) => vec![object],
            };
            for object in objects {
                if let Some(owner) = collection.owner_of(&object) {
                    stirred(&owner.app, &owner.namespace);
                    known.insert(owner);
                }
                if collection.holds_records && follows_objects {
                    lookout.wanted.extend(listed_in(object));
                }
            }
            is_complete = !collection.holds_records;
        }
    }
}

impl Lookout<'_> {
    /// Whether drift would go unseen without it.
    fn needs(&self, collection: &Collection) -> bool {
        !collection.holds_records && self.wanted.contains(collection)
    }

    async fn follow(&mut self) -> Result<()> {
        let mut is_fresh = false;
        for wanted in &self.wanted {
            let everywhere = Collection {
                namespace: String::new(),
                ..wanted.clone()
            };
            let is_confined = self.confined.contains(&everywhere);
            let collection = if is_confined {
                wanted.clone()
            } else {
                everywhere
            };
            if self.owners.contains_key(&collection) {
                continue;
            }
            let find = || (self.cluster.discovery()).closest(&wanted.api_version, &wanted.kind);
            if find().is_none() && !std::mem::replace(&mut is_fresh, true) {
                self.cluster.rediscover().await?;
            }
            // A record lists an object before the definition of its kind is written.
            let Some(resource) = find() else { continue };
            let request = Request::get(resource.collection(&collection.namespace)).query(
                "labelSelector",
                if collection.holds_records {
                    format!("{}={}", store::PROJECT, self.project)
                } else {
                    marks::APP.to_owned()
                },
            );
            let feed = feed::follow(&self.cluster.api, Arc::clone(&resource), request.optional());
            self.owners.insert(collection.clone(), HashSet::new());
            (self.feeds).push(feed.map(move |update| (collection.clone(), update)).boxed());
        }
        Ok(())
    }
}

impl Collection {
    fn label(&self) -> &'static str {
        if self.holds_records {
            store::RECORD_OF
        } else {
            marks::APP
        }
    }

    fn owner_of(&self, object: &Value) -> Option<Owner> {
        let metadata = &object["metadata"];
        let namespace = if self.holds_records {
            &metadata["namespace"]
        } else {
            &metadata["labels"][marks::NAMESPACE]
        };
        Some(Owner {
            app: metadata["labels"][self.label()].as_str()?.to_owned(),
            namespace: namespace.as_str()?.to_owned(),
        })
    }
}

fn listed_in(secret: Value) -> impl Iterator<Item = Collection> {
    let record = store::record_in(secret);
    let entries = record.into_iter().flat_map(|record| record.inventory);
    entries
        .filter(|entry| entry.role.is_object() && !entry.kept)
        .map(|entry| Collection {
            api_version: entry.api_version,
            kind: entry.id.kind,
            namespace: entry.id.namespace,
            holds_records: false,
        })
}
