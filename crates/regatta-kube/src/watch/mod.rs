//! Watches the health of a release, with one watch for each kind and namespace.
//!
//! Pods, replica sets, claims and events are followed only in namespaces where something is
//! unhealthy, to say why.

pub mod feed;
mod logs;
mod stirs;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use futures::stream::{self, BoxStream, SelectAll};
use futures::{FutureExt, StreamExt};
use regatta_core::digest::Digest;
use regatta_core::health::{self, Cause, Health, Outlook, Surroundings, Verdict};
use regatta_core::object::{ObjectId, items, text};
use regatta_core::path::FieldPath;
use regatta_core::record::Entry;
use regatta_core::wait::{Explanation, Sighting, Stamp};
use regatta_core::{Error, Result};
use serde_json::Value;

use self::feed::Update;
use self::logs::Logs;
use crate::api::{Failure, Request};
use crate::discovery::Resource;
use crate::release::Release;

/// Updates that are ready are taken together, up to this many, and judged once.
const LARGEST_BATCH: usize = 2000;
/// The kinds that tell why a workload is unhealthy.
pub const SURROUNDINGS: [(&str, &str); 4] = [
    ("v1", "Pod"),
    ("apps/v1", "ReplicaSet"),
    ("v1", "PersistentVolumeClaim"),
    ("v1", "Event"),
];

pub fn sightings(release: &Release, entries: Vec<Entry>) -> BoxStream<'_, Result<Vec<Sighting>>> {
    stream::try_unfold(Watcher::new(release, entries), |mut watcher| async move {
        Ok(Some((watcher.next().await?, watcher)))
    })
    .boxed()
}

pub fn stamp(uid: &str, generation: u64, resource_version: &str) -> Stamp {
    let sequence = if generation > 0 {
        generation
    } else {
        resource_version.parse().unwrap_or(0)
    };
    Stamp {
        uid: uid.to_owned(),
        sequence,
        undated_status: None,
    }
}

pub fn undated_status(object: &Value) -> Option<Digest> {
    let status = object
        .get("status")
        .filter(|status| status.as_object().is_some_and(|fields| !fields.is_empty()))?;
    let is_dated = |part: &Value| part.get("observedGeneration").is_some();
    (!is_dated(status) && !items(&status["conditions"]).iter().any(is_dated))
        .then(|| Digest::of(status))
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Collection {
    api_version: String,
    kind: String,
    namespace: String,
    /// It holds the release's own objects, not their surroundings.
    is_own: bool,
}

impl Collection {
    fn own(entry: &Entry) -> Self {
        let (api_version, kind, namespace) = (
            entry.api_version.clone(),
            entry.id.kind.clone(),
            entry.id.namespace.clone(),
        );
        Self {
            api_version,
            kind,
            namespace,
            is_own: true,
        }
    }

    fn around(namespace: &str) -> [Self; 4] {
        SURROUNDINGS.map(|(api_version, kind)| Self {
            api_version: api_version.to_owned(),
            kind: kind.to_owned(),
            namespace: namespace.to_owned(),
            is_own: false,
        })
    }

    fn id(&self, name: &str) -> ObjectId {
        ObjectId::new(
            regatta_core::object::group_of(&self.api_version),
            &self.kind,
            &self.namespace,
            name,
        )
    }
}

struct Watcher<'a> {
    release: &'a Release,
    wanted: BTreeMap<ObjectId, Collection>,
    feeds: SelectAll<BoxStream<'a, (Collection, Result<Update, Failure>)>>,
    objects: HashMap<Collection, BTreeMap<String, Value>>,
    /// Collections whose first list has not come yet.
    awaited: HashSet<Collection>,
    /// Objects to judge again.
    touched: BTreeSet<ObjectId>,
    reported: HashMap<ObjectId, Sighting>,
    has_reported: bool,
    logs: Logs,
}

impl<'a> Watcher<'a> {
    fn new(release: &'a Release, entries: Vec<Entry>) -> Self {
        let mut watcher = Self {
            release,
            touched: entries.iter().map(|entry| entry.id.clone()).collect(),
            wanted: entries
                .into_iter()
                .map(|entry| (entry.id.clone(), Collection::own(&entry)))
                .collect(),
            feeds: SelectAll::new(),
            objects: HashMap::new(),
            awaited: HashSet::new(),
            reported: HashMap::new(),
            has_reported: false,
            logs: Logs::default(),
        };
        for collection in watcher.wanted.values().cloned().collect::<HashSet<_>>() {
            watcher.follow(collection);
        }
        watcher
    }

    fn follow(&mut self, collection: Collection) {
        if self.objects.contains_key(&collection) {
            return;
        }
        let release = self.release;
        let feed = match release.resource(&collection.api_version, &collection.kind) {
            Some(resource) => feed::follow(
                release.api(),
                Arc::clone(&resource),
                self.request(&resource, &collection),
            ),
            None => stream::iter([Ok(Update::Listed(Vec::new()))]).boxed(),
        };
        self.objects.insert(collection.clone(), BTreeMap::new());
        self.awaited.insert(collection.clone());
        self.feeds
            .push(feed.map(move |update| (collection.clone(), update)).boxed());
    }

    fn request(&self, resource: &Resource, collection: &Collection) -> Request {
        let request = Request::get(resource.collection(&collection.namespace));
        match collection.kind.as_str() {
            _ if collection.is_own => request.query("labelSelector", self.release.owner.selector()),
            "Event" => request.query("fieldSelector", "type=Warning"),
            _ => request,
        }
    }

    async fn next(&mut self) -> Result<Vec<Sighting>> {
        loop {
            // The first report is whole. Later ones do not wait for anything.
            while !self.has_reported && !self.awaited.is_empty()
                || self.has_reported && self.touched.is_empty()
            {
                self.receive().await?;
            }
            let sightings = self.judge();
            if !self.has_reported && !self.awaited.is_empty() {
                self.touched
                    .extend(sightings.into_iter().map(|sighting| sighting.id));
                continue;
            }
            let mut sightings = self.logs.attach(self.release.api(), sightings).await;
            sightings.retain(|new| {
                self.reported.insert(new.id.clone(), new.clone()).as_ref() != Some(new)
            });
            if !std::mem::replace(&mut self.has_reported, true) || !sightings.is_empty() {
                return Ok(sightings);
            }
        }
    }

    async fn receive(&mut self) -> Result<()> {
        let Some(first) = self.feeds.next().await else {
            return std::future::pending().await;
        };
        let ready = std::iter::from_fn(|| self.feeds.next().now_or_never().flatten());
        let batch: Vec<_> = std::iter::once(first)
            .chain(ready)
            .take(LARGEST_BATCH)
            .collect();
        let mut stirred = HashSet::new();
        for (collection, update) in batch {
            self.awaited.remove(&collection);
            match update {
                Ok(update) => self.store(&collection, update),
                Err(failure) if collection.is_own => {
                    let error = Error::from(failure)
                        .context(format!("cannot watch {} objects", collection.kind));
                    return Err(error.hint("with --no-wait nothing is watched"));
                }
                // Health can be told without its causes.
                Err(_) => {}
            }
            if !collection.is_own {
                stirred.insert(collection.namespace);
            }
        }
        if stirred.is_empty() {
            return Ok(());
        }
        let unhealthy = self
            .reported
            .values()
            .filter(|sighting| needs_explaining(&sighting.verdict));
        self.touched.extend(
            unhealthy
                .filter(|sighting| stirred.contains(&sighting.id.namespace))
                .map(|sighting| sighting.id.clone()),
        );
        Ok(())
    }

    fn store(&mut self, collection: &Collection, update: Update) {
        let objects = self.objects.entry(collection.clone()).or_default();
        let name = |object: &Value| text(&object["metadata"]["name"]).to_owned();
        let mut names = Vec::new();
        match update {
            Update::Listed(listed) => {
                names.extend(objects.keys().cloned().chain(listed.iter().map(name)));
                objects.retain(|_, object| is_finished_job(object));
                objects.extend(listed.into_iter().map(|object| (name(&object), object)));
            }
            Update::Deleted(object) if !is_finished_job(&object) => {
                names.push(name(&object));
                objects.remove(&name(&object));
            }
            Update::Changed(mut object) | Update::Deleted(mut object) => {
                names.push(name(&object));
                if is_finished_job(&object) {
                    FieldPath::of(&["metadata", "deletionTimestamp"]).remove(&mut object);
                }
                objects.insert(name(&object), object);
            }
        }
        // Schemas are large, and say nothing about health.
        if collection.kind == "CustomResourceDefinition" {
            for name in &names {
                let versions = FieldPath::of(&["spec", "versions"]);
                drop(objects.get_mut(name).and_then(|it| versions.remove(it)));
            }
        }
        if collection.is_own {
            let ids = names.iter().map(|name| collection.id(name));
            self.touched
                .extend(ids.filter(|id| self.wanted.contains_key(id)));
        }
    }

    /// Judges the touched objects, and begins to follow the surroundings of the unhealthy ones.
    fn judge(&mut self) -> Vec<Sighting> {
        let mut surroundings = HashMap::new();
        let mut sightings = Vec::new();
        for id in std::mem::take(&mut self.touched) {
            let collection = self.objects.get(&self.wanted[&id]);
            let Some(object) = collection.and_then(|objects| objects.get(&id.name)) else {
                sightings.push(absence(id));
                continue;
            };
            let verdict = health::judge(object, &self.release.health_rules);
            let mut causes = Vec::new();
            if needs_explaining(&verdict) && !id.namespace.is_empty() {
                let around = surroundings
                    .entry(id.namespace.clone())
                    .or_insert_with(|| self.surroundings(&id.namespace));
                causes = health::causes(object, around);
            }
            sightings.push(sighting(id, object, verdict, causes));
        }
        let namespaces: Vec<String> = surroundings.into_keys().collect();
        for namespace in namespaces {
            for collection in Collection::around(&namespace) {
                self.follow(collection);
            }
        }
        sightings
    }

    fn surroundings(&self, namespace: &str) -> Surroundings<'_> {
        let all = |collection| {
            self.objects
                .get(&collection)
                .into_iter()
                .flat_map(BTreeMap::values)
                .collect()
        };
        let [pods, replica_sets, claims, events] = Collection::around(namespace).map(all);
        Surroundings {
            pods,
            replica_sets,
            claims,
            events,
        }
    }
}

fn sighting(id: ObjectId, object: &Value, verdict: Verdict, causes: Vec<Cause>) -> Sighting {
    let metadata = &object["metadata"];
    let mut stamp = stamp(
        text(&metadata["uid"]),
        metadata["generation"].as_u64().unwrap_or(0),
        text(&metadata["resourceVersion"]),
    );
    if id.is_custom() {
        stamp.undated_status = undated_status(object);
    }
    let without_logs = |cause| Explanation {
        cause,
        logs: Vec::new(),
    };
    Sighting {
        id,
        stamp: Some(stamp),
        verdict,
        explanations: causes.into_iter().map(without_logs).collect(),
        unprobed: health::is_unprobed(object),
    }
}

fn absence(id: ObjectId) -> Sighting {
    Sighting {
        id,
        stamp: None,
        verdict: Verdict {
            health: Health::Unknown,
            reason: "it is gone, or has lost the release's labels".to_owned(),
            outlook: Outlook::Wait,
            rollout: None,
        },
        explanations: Vec::new(),
        unprobed: false,
    }
}

fn needs_explaining(verdict: &Verdict) -> bool {
    matches!(verdict.outlook, Outlook::Wait | Outlook::Hopeless)
}

/// A Job's result stands when its time to live deletes it.
fn is_finished_job(object: &Value) -> bool {
    let is_result = |condition: &Value| {
        condition["status"] == "True"
            && (condition["type"] == "Complete" || condition["type"] == "Failed")
    };
    object["kind"] == "Job" && items(&object["status"]["conditions"]).iter().any(is_result)
}
