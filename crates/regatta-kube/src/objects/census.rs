//! Finds out which of many objects exist, with two lists for a collection instead of a read each.

use std::collections::{HashMap, HashSet};

use futures::future::join_all;
use regatta_core::Result;

use super::{WORKFLOW, labelled};
use crate::api::Request;
use crate::metadata::Partial;
use crate::observe::{Live, Subject};
use crate::release::Release;

/// Fewer are read in one round trip anyway, at less cost than listing a large collection.
const FEWEST: usize = 32;

/// By path: the object, or `None` if it is absent. What is left out has to be read by itself, as
/// when the user may not list.
pub type Census = HashMap<String, Option<Live>>;

pub async fn take(release: &Release, subjects: Vec<&Subject>, workflow: &str) -> Census {
    let mut collections = HashMap::<_, Vec<_>>::new();
    for subject in subjects {
        let collection = subject.resource.collection(&subject.object.id.namespace);
        collections.entry(collection).or_default().push(subject);
    }
    collections.retain(|_, subjects| subjects.len() >= FEWEST);
    let counts: Vec<_> = (collections.values().map(|it| count(release, it, workflow))).collect();
    let counted = join_all(counts).await.into_iter().filter_map(Result::ok);
    counted.flatten().collect()
}

/// Only the workflow's own objects are fetched whole. Those of others may be large, or secret.
async fn count(release: &Release, subjects: &[&Subject], workflow: &str) -> Result<Census> {
    let (resource, namespace) = (&subjects[0].resource, &subjects[0].object.id.namespace);
    let request = Request::get(resource.collection(namespace)).metadata_only();
    let selector = format!("{WORKFLOW}={workflow}");
    let (all, own) = futures::join!(
        release.api().list::<Partial>(&request),
        labelled(release, resource, namespace, &selector)
    );
    let names: HashSet<_> = all?.items.into_iter().map(|it| it.metadata.name).collect();

    let absent = (subjects.iter()).filter(|it| !names.contains(&it.object.id.name));
    let mut census: Census = absent.map(|it| (it.path(), None)).collect();
    for body in own? {
        let live = super::live(body)?;
        census.insert(resource.path(namespace, &live.metadata.name), Some(live));
    }
    Ok(census)
}
