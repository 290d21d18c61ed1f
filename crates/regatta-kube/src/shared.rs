//! Reads that the releases on one cluster make together while they are planned: one list of
//! records, and one list for each kind, across all namespaces.
//!
//! A user who may not list across namespaces gets `None` here, and each release reads for itself.

use std::collections::HashMap;
use std::sync::Arc;

use regatta_core::Result;
use regatta_core::driver::Stored;

use crate::api::{Api, Failure, Request};
use crate::discovery::Resource;
use crate::marks::{self, Owner};
use crate::memo::Memo;
use crate::metadata::{Metadata, Partial};
use crate::store;

/// A record that cannot be read is an error of its release alone.
pub type Records = Arc<HashMap<Owner, Result<Stored>>>;
/// By their owner and their namespace.
type Objects = Arc<HashMap<(Owner, String), Vec<Metadata>>>;

pub struct Shared {
    project: String,
    apps: Vec<String>,
    records: Memo<String, Option<Records>>,
    objects: Memo<String, Option<Objects>>,
}

impl Shared {
    pub fn new(project: &str, apps: Vec<String>) -> Self {
        Self {
            project: project.to_owned(),
            apps,
            records: Memo::default(),
            objects: Memo::default(),
        }
    }

    pub async fn of_project(&self, api: &Api) -> Result<Option<Records>> {
        self.records(api, format!("{}={}", store::PROJECT, self.project))
            .await
    }

    /// Every record that has the name of `app`, whatever its project. `None` for a stranger.
    pub async fn namesakes(&self, api: &Api, app: &str) -> Result<Option<Records>> {
        if !self.apps.iter().any(|known| known == app) {
            return Ok(None);
        }
        self.records(
            api,
            format!("{} in ({})", store::RECORD_OF, self.apps.join(",")),
        )
        .await
    }

    /// Records among which that of `owner` is, if it has one.
    pub async fn around(&self, api: &Api, owner: &Owner) -> Result<Option<Records>> {
        match self.of_project(api).await? {
            Some(ours) if !ours.contains_key(owner) => self.namesakes(api, &owner.app).await,
            found => Ok(found),
        }
    }

    async fn records(&self, api: &Api, selector: String) -> Result<Option<Records>> {
        let list = async { unless_refused(store::all(api, selector.clone()).await.map(Arc::new)) };
        self.records.get(selector.clone(), list).await
    }

    /// The objects of one kind in `namespace` that have the marks of `owner`.
    pub async fn objects(
        &self,
        api: &Api,
        resource: &Resource,
        namespace: &str,
        owner: &Owner,
    ) -> Result<Option<Vec<Metadata>>> {
        if self.apps.len() < 2 || !self.apps.contains(&owner.app) {
            return Ok(None);
        }
        let collection = resource.collection("");
        let list = async {
            let request = Request::get(&collection)
                .query("labelSelector", marks::selector_of_any(&self.apps))
                .metadata_only()
                .optional();
            let listed = api.list::<Partial>(&request).await;
            unless_refused(listed.map(|listing| by_owner(listing.items)))
        };
        let all = self.objects.get(collection.clone(), list).await?;
        let key = (owner.clone(), namespace.to_owned());
        Ok(all.map(|all| all.get(&key).cloned().unwrap_or_default()))
    }
}

fn by_owner(objects: Vec<Partial>) -> Objects {
    let mut owned = HashMap::<_, Vec<_>>::new();
    for Partial { metadata } in objects {
        if let Some(owner) = metadata.owner() {
            let key = (owner, metadata.namespace.clone());
            owned.entry(key).or_default().push(metadata);
        }
    }
    Arc::new(owned)
}

fn unless_refused<T>(listed: Result<T, Failure>) -> Result<Option<T>> {
    match listed {
        Err(Failure::Refused(_)) => Ok(None),
        other => Ok(Some(other?)),
    }
}
